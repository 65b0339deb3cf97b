"""PyTorch code as users write it, under `jit(f)`, against the floor, eager and torch.compile."""

import functools
from typing import NamedTuple

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, copy_rate, installed
from numbajit import pytree

EAGER, COMPILE = "eager", "torch.compile"
DEVICE = "cuda"
ROWS, VOCABULARY, GRID, N = (32768, 4096), (2048, 128256), (8192, 16384), 1 << 27

torch = installed("torch")
F = installed("torch.nn.functional")


class Case(NamedTuple):
    function: object
    # For each argument, a function that makes it.
    arguments: list
    # How often the first argument must be read. A case of many small steps has None, and no floor.
    reads: int | None = 1


def bfloat16(*shape):
    return lambda: torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)


def float32(*shape):
    return lambda: torch.randn(shape, device=DEVICE)


def float8(*shape):
    return lambda: float32(*shape)().to(torch.float8_e4m3fn)


def indices(count, below):
    return lambda: torch.randint(below, (count,), device=DEVICE)


def permutation(count):
    return lambda: torch.randperm(count, device=DEVICE)


def small_tensors(count):
    return lambda: [float32(64, 16 * (1 + number % 8))() for number in range(count)]


def softmax(x):
    return torch.softmax(x, -1)


def written_rms_norm(x, gain):
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rms_norm(x, gain):
    return F.rms_norm(x, x.shape[-1:], gain, 1e-6)


def swiglu(gate, up):
    return F.silu(gate) * up


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True).float() / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


def quantise_to_float8(x):
    return (x.float() * 37.5).clamp(-448, 448).to(torch.float8_e4m3fn)


def quantise_rows_to_float8(x):
    scale = x.abs().amax(-1, keepdim=True).float() / 448
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def dequantise(x, scale):
    return (x.float() * scale).bfloat16()


def rope(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def interleaved_rope(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)


def cross_entropy(x, target):
    return F.cross_entropy(x.float(), target)


def batch_norm(x, gain, bias):
    return F.batch_norm(x, None, None, gain, bias, training=True)


def running_squares(x):
    return (x * x).cumsum(-1)


def running_squares_down(x):
    return (x * x).cumsum(0)


def running_count(x):
    return (x > 0).cumsum(-1)


def running_maximum(x):
    return x.cummax(-1).values


def positive_places(x):
    return (x > 0).nonzero()


def select(x):
    return x[x > 0] * 2


def embed(table, ids, position):
    return table[ids] * 2 + position


def embed_and_normalise(table, ids):
    return F.layer_norm(F.embedding(ids, table), table.shape[1:])


def embed_in_bags(table, ids):
    return table[ids.view(-1, 16)].sum(1)


def binned_squares(x, bins):
    return torch.zeros(1000, device=x.device).index_add(0, bins, x * x)


def laplacian(u):
    return u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u


def padded_laplacian(u):
    p = F.pad(u, (1, 1, 1, 1))
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u


def concatenate(a):
    return torch.cat([a * 2, a + 1], 1)


def diffuse(u):
    u = u.clone()
    for _ in range(200):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def descend(parameters, gradients):
    return [p - 0.1 * g for p, g in zip(parameters, gradients)]


CASES = {
    "softmax": Case(softmax, [bfloat16(*ROWS)]),
    "RMS norm, written out": Case(written_rms_norm, [bfloat16(*ROWS), bfloat16(ROWS[1])]),
    "F.rms_norm": Case(rms_norm, [bfloat16(*ROWS), bfloat16(ROWS[1])]),
    "SwiGLU": Case(swiglu, [bfloat16(*ROWS)] * 2),
    "int8 quantising by rows": Case(quantise, [bfloat16(*ROWS)]),
    "float8 quantising": Case(quantise_to_float8, [bfloat16(*ROWS)]),
    "float8 quantising by rows": Case(quantise_rows_to_float8, [bfloat16(*ROWS)]),
    "float8 dequantising by rows": Case(dequantise, [float8(*ROWS), float32(ROWS[0], 1)]),
    "RoPE with cat, 8×32×4096×128": Case(
        rope, [bfloat16(8, 32, 4096, 128), bfloat16(4096, 128), bfloat16(4096, 128)]
    ),
    "interleaved RoPE, 8×32×4096×128": Case(
        interleaved_rope, [bfloat16(8, 32, 4096, 128), bfloat16(4096, 64), bfloat16(4096, 64)]
    ),
    "softmax, 2048×128256": Case(softmax, [bfloat16(*VOCABULARY)]),
    "cross-entropy, 2048×128256": Case(
        cross_entropy, [bfloat16(*VOCABULARY), indices(*VOCABULARY)]
    ),
    "softmax, 8192×32000": Case(softmax, [bfloat16(8192, 32000)]),
    "softmax, 1024×262144": Case(softmax, [bfloat16(1024, 262144)]),
    "softmax, 64×128256": Case(softmax, [bfloat16(64, VOCABULARY[1])]),
    "softmax, float32 2048×50257": Case(softmax, [float32(2048, 50257)]),
    "cross-entropy, 4096×50257": Case(cross_entropy, [bfloat16(4096, 50257), indices(4096, 50257)]),
    "batch norm, float32 128×256×64×64, two reads": Case(
        batch_norm, [float32(128, 256, 64, 64), float32(256), float32(256)], reads=2
    ),
    "cumsum of squares, float32 2²⁷": Case(running_squares, [float32(N)]),
    "cumsum of squares, float32 32768×4096": Case(running_squares, [float32(*ROWS)]),
    "cumsum down columns, float32 32768×4096": Case(running_squares_down, [float32(*ROWS)]),
    "cumsum of short rows, float32 2²³×16": Case(running_squares, [float32(N // 16, 16)]),
    "cumsum of few long rows, float32 8×2²⁴": Case(running_squares, [float32(8, N // 8)]),
    "cumsum of a mask, float32 2²⁷": Case(running_count, [float32(N)]),
    "cummax, float32 32768×4096": Case(running_maximum, [float32(*ROWS)]),
    "nonzero, float32 2²⁷": Case(positive_places, [float32(N)]),
    "selection by a mask, float32 2²⁷": Case(select, [float32(N)]),
    "embedding, float32 2¹⁷×1024": Case(
        embed, [float32(1 << 17, 1024), permutation(1 << 17), float32(1024)]
    ),
    "embedding and layer norm": Case(
        embed_and_normalise, [bfloat16(32768, 4096), permutation(32768)]
    ),
    "embedding in bags of 16, float32 2¹⁷×1024": Case(
        embed_in_bags, [float32(1 << 17, 1024), permutation(1 << 17)]
    ),
    "index_add, float32 2²⁶ into 1000 bins": Case(
        binned_squares, [float32(N // 2), indices(N // 2, 1000)]
    ),
    "Laplacian from rolls, float32 8192×16384": Case(laplacian, [float32(*GRID)]),
    "Laplacian from a pad, float32 8192×16384": Case(padded_laplacian, [float32(*GRID)]),
    "cat of two results, float32 8192×16384": Case(concatenate, [float32(*GRID)]),
    "200 stencil steps, float32 512×512": Case(diffuse, [float32(512, 512)], reads=None),
    "p - 0.1 * g, 200 small float32 tensors": Case(descend, [small_tensors(200)] * 2, reads=None),
}


def check(actual, expected, what):
    """Stop unless a result agrees with eager's, to a share of the largest value."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"{what}: the result is {actual.dtype} {tuple(actual.shape)}")
    tolerance = 1e-3 if expected.dtype == torch.float32 else 2**-6
    if expected.dtype == torch.float8_e4m3fn:  # with which PyTorch has no arithmetic
        actual, expected, tolerance = actual.float(), expected.float(), 2**-3
    if not (actual - expected).abs().max() <= tolerance * expected.float().abs().max():
        raise AssertionError(f"{what}: the result is wrong")


def prepare(name, peers=True):
    """Compile and check a case. Return the bytes that must move, and each contender's call."""
    function, makers, reads = CASES[name]
    arguments = [make() for make in makers]
    functions = {OURS: jit(function)}
    # torch.compile unrolls many small steps, and takes minutes over them.
    if peers and reads and installed("triton"):
        torch.compiler.reset()
        functions[COMPILE] = torch.compile(function, dynamic=False)
    expected = list(pytree.leaves(function(*arguments)))
    for contender, compiled in functions.items():
        for actual, wanted in zip(pytree.leaves(compiled(*arguments)), expected, strict=True):
            check(actual, wanted, f"{name}, {contender}")
    functions[EAGER] = function
    calls = {contender: functools.partial(f, *arguments) for contender, f in functions.items()}
    if reads is None:
        return None, calls
    moved = [*arguments, *arguments[:1] * (reads - 1), *expected]
    return sum(array.nbytes for array in moved), calls


def run(options):
    if not torch:
        return []
    note = "bfloat16 and 32768×4096, unless stated. Allocating the result is included."
    ratios = [(OURS, "floor"), *[(OURS, COMPILE)] * options.peers, (OURS, EAGER)]
    table = Table("Model code", note, ratios=ratios)
    for name in CASES:
        if options.cases and not any(word.lower() in name.lower() for word in options.cases):
            continue
        moved, calls = prepare(name, options.peers)
        table.add(name, "floor", moved and moved / copy_rate())
        times = best_of_turns(calls, turns=2, seconds=0.005)
        for contender in (EAGER, COMPILE, OURS):
            if contender in times:
                table.add(name, contender, times[contender])
        del calls
        torch.cuda.empty_cache()
    return [table]

"""`jit.dot` in tiled functions: matrix products beside cuBLAS, and attention beside its peers."""

import functools
import math
import statistics

import numpy as np

import numbajit as jit
from benchmarks.measure import OURS, Table, installed, microseconds

SHAPES = (
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (8192, 14336, 4096),
    (4000, 5000, 3000),
    (3968, 5000, 3000),  # an odd number of tile rows
    (16, 14336, 4096),
)
BATCH, HEADS, TOKENS = 4, 16, 4096
TUNED = "autotuned"
_TURNS = 6


@jit.tiled
def matmul(a, b, out):
    for i, j in jit.tiles(out.shape):
        total = np.zeros_like(out[i, j], dtype=np.float32)
        for k in jit.tiles(a.shape[1]):
            total = jit.dot(a[i, k], b[k, j], total)
        out[i, j] = total


@jit.autotune(rows=[64, 128], columns=[128, 256], depth=[64, 128])
@jit.tiled
def tuned_matmul(a, b, out, rows: jit.Constexpr, columns: jit.Constexpr, depth: jit.Constexpr):
    for i, j in jit.tiles(out.shape, (rows, columns)):
        total = np.zeros_like(out[i, j], dtype=np.float32)
        for k in jit.tiles(a.shape[1], depth):
            total = jit.dot(a[i, k], b[k, j], total)
        out[i, j] = total


@jit.tiled(fastmath=True)
def linear_gelu(a, b, bias, out):
    for i, j in jit.tiles(out.shape):
        total = np.zeros_like(out[i, j], dtype=np.float32)
        for k in jit.tiles(a.shape[1]):
            total = jit.dot(a[i, k], b[k, j], total)
        x = total + bias[j]
        out[i, j] = 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


@jit.tiled(fastmath=True)
def attention(q, k, v, out, causal: jit.Constexpr):
    scale = math.log2(math.e) / np.sqrt(np.float32(q.shape[3]))
    for b, h, i in jit.tiles(q.shape[:3], (None, None, 128)):
        total = np.zeros_like(q[b, h, i], dtype=np.float32)
        top = np.full((i.stop - i.start, 1), -np.inf, np.float32)
        weight = np.zeros_like(top)
        for j in jit.tiles(i.stop if causal else k.shape[2], 128):
            scores = jit.dot(q[b, h, i], k[b, h, j].T)
            if causal and j.stop > i.start:
                is_seen = np.arange(i.start, i.stop)[:, None] >= np.arange(j.start, j.stop)
                scores = np.where(is_seen, scores, -np.inf)
            new_top = np.maximum(top, scores.max(axis=1, keepdims=True) * scale)
            p, fade, top = np.exp2(scores * scale - new_top), np.exp2(top - new_top), new_top
            weight = weight * fade + p.sum(axis=1, keepdims=True)
            total = jit.dot(p.astype(v.dtype), v[b, h, j], total * fade)
        out[b, h, i] = total / weight


def _race(table, case, operations, calls):
    """The card slows as it warms, so the contenders alternate."""
    times = {name: [] for name in calls}
    for turn in range(_TURNS):
        for name in list(calls)[:: (-1) ** turn]:
            times[name].append(microseconds(calls[name], seconds=0.005, rounds=1))
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, time in medians.items():
        table.add(f"{case}: {operations / medians[OURS] / 1e6:.0f} TFLOP/s", name, time)


def _normal(torch, *shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def _products(torch):
    note = (
        "`a @ b` in bfloat16 unless stated. The first column gives no sizes; the second is the "
        "best of eight under `autotune`. Neither side uses TF32 for float32."
    )
    table = Table("Tiled matrix products", note, ratios=[("cuBLAS", OURS), ("cuBLAS", TUNED)])
    cases = [*((shape, torch.bfloat16) for shape in SHAPES), ((4096,) * 3, torch.float32)]
    for (m, n, k), dtype in cases:
        a, b, out = (_normal(torch, *shape).to(dtype) for shape in ((m, k), (k, n), (m, n)))
        is_narrow = dtype == torch.bfloat16
        kernels = {OURS: matmul, TUNED: tuned_matmul} if is_narrow else {OURS: matmul}
        calls = {name: functools.partial(kernel, a, b, out) for name, kernel in kernels.items()}
        for call in calls.values():
            out.zero_()
            call()
            torch.testing.assert_close(out, a @ b, rtol=2**-6, atol=2**-1)
        calls["cuBLAS"] = functools.partial(torch.mm, a, b, out=torch.empty_like(out))
        _race(table, f"{'' if is_narrow else 'float32, '}{m}×{n}×{k}", 2 * m * n * k, calls)
    return table


def _fused(torch, has_peers):
    def eager(a, b, bias):
        return torch.nn.functional.gelu(torch.addmm(bias, a, b), approximate="tanh")

    peers = {"PyTorch": eager} | ({"torch.compile": torch.compile(eager)} if has_peers else {})
    note = "bfloat16, with the tanh form of GELU."
    table = Table("A tiled product with a bias and GELU", note, ratios=[([*peers][-1], OURS)])
    n = 4096
    inputs = _normal(torch, n, n), _normal(torch, n, n) / math.sqrt(n), _normal(torch, n)
    calls = {OURS: functools.partial(linear_gelu, *inputs, out := _normal(torch, n, n))}
    calls[OURS]()
    torch.testing.assert_close(out, eager(*inputs), rtol=2**-6, atol=2**-6)
    calls |= {name: functools.partial(peer, *inputs) for name, peer in peers.items()}
    _race(table, f"{n}×{n}×{n}", 2 * n**3, calls)
    return table


def _attention(torch):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def by_pytorch(backend, inputs, causal):
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal)

    backends = {"FlashAttention 2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    note = (
        f"bfloat16, {BATCH}×{HEADS} heads of {TOKENS} tokens. Triton runs the same algorithm, at "
        "the best of its sizes. The other two are PyTorch's."
    )
    peers = [*backends, *["Triton"] * bool(installed("triton"))]
    table = Table("Tiled attention", note, ratios=[(name, OURS) for name in peers])
    for width in 64, 128:
        *inputs, out = (_normal(torch, BATCH, HEADS, TOKENS, width) for _ in range(4))
        for causal in False, True:
            calls = {OURS: functools.partial(attention, *inputs, out, causal)}
            if "Triton" in peers:
                from benchmarks.triton_attention import fastest

                calls["Triton"] = fastest(*inputs, out, causal)
            expected = by_pytorch(SDPBackend.FLASH_ATTENTION, inputs, causal)
            for call in calls.values():
                out.zero_()
                call()
                torch.testing.assert_close(out, expected, rtol=2**-6, atol=2**-7)
            for name, backend in backends.items():
                calls[name] = functools.partial(by_pytorch, backend, inputs, causal)
            operations = 4 * BATCH * HEADS * TOKENS**2 * width / (1 + causal)
            _race(table, f"heads of {width}{', causal' * causal}", operations, calls)
    return table


def run(options):
    import cupy  # noqa: F401  (the clock waits through it)
    import torch

    torch.manual_seed(0)
    return [_products(torch), _fused(torch, options.peers), _attention(torch)]

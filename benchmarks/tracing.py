"""`jit(f)` on PyTorch tensors, against the memory floor, torch.compile and jax.jit."""

import functools
import time
import types

import numbajit as jit
from benchmarks.measure import (
    OURS,
    Table,
    best_of_turns,
    check,
    copy_rate,
    installed,
    microseconds,
)
from benchmarks.startup import in_new_processes

COMPILE, JAX, PLAIN = "torch.compile", "jax.jit", "undecorated"
ROWS, N = (32768, 4096), 1 << 26


def softmax(m, x):
    weights = m.exp(x - m.amax(x, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(m, x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / m.sqrt(variance + 1e-5) * gain + bias


def dot(m, x, y):
    return m.sum(x * y)


def black_scholes(m, spot, strike, years, rate=0.02, volatility=0.3):
    def cumulative(x):
        return 0.5 * (1 + m.erf(x * 0.7071067811865476))

    spread = volatility * m.sqrt(years)
    upper = (m.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * m.exp(-rate * years)
    call = spot * cumulative(upper) - discounted * cumulative(upper - spread)
    return call, call - spot + discounted


def adam(m, weights, mean, square, gradient, rate=1e-3, step=3):
    mean *= 0.9
    mean += 0.1 * gradient
    square *= 0.999
    square += 0.001 * gradient * gradient
    weights -= rate * (mean / (1 - 0.9**step)) / (m.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return weights, mean, square


def stencil(m, u):
    return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


CASES = {
    "softmax, 32768×4096": (softmax, [ROWS]),
    "layer norm, 32768×4096": (layer_norm, [ROWS, ROWS[1], ROWS[1]]),
    "sum(x * y), 2²⁷": (dot, [2 * N] * 2),
    "Black-Scholes, 2²⁶": (black_scholes, [N] * 3),
    "Adam step in place, 2²⁶": (adam, [N] * 4),
    "5-point stencil, 8192×16384": (stencil, [(8192, 16384)]),
}
OTHER_ROWS = [(1 << 22, 32), (1 << 19, 250), (1 << 17, 1001), (8192, 16384)]

_FIRST_RESULT = """
import time, torch
x = torch.rand(64, 1000, device="cuda")
expected = torch.softmax(x, -1)
torch.cuda.synchronize()
start = time.perf_counter()
{imports}
def softmax(x):
    weights = torch.exp(x - x.amax(-1, keepdim=True))
    return weights / weights.sum(-1, keepdim=True)
result = compiled(softmax)(x)
torch.cuda.synchronize()
print(time.perf_counter() - start)
assert torch.allclose(result, expected)
"""
_IMPORTS = {OURS: "from numbajit import jit as compiled", COMPILE: "compiled = torch.compile"}


def _arrays(result):
    return result if isinstance(result, tuple) else (result,)


def _on_torch(function):
    import torch

    return lambda *arrays: function(torch, *arrays)


def _contenders(function, peers):
    """Each one's function, and how it takes a tensor."""
    import torch

    found = {OURS: (jit(_on_torch(function)), torch.clone)}
    if peers and installed("triton"):
        torch.compiler.reset()
        found[COMPILE] = torch.compile(_on_torch(function), dynamic=False), torch.clone
    if peers and (jax := installed("jax")):
        names = {name: getattr(jax.numpy, name) for name in ("exp", "log", "sqrt", "sum", "amax")}
        library = types.SimpleNamespace(erf=jax.lax.erf, **names)
        found[JAX] = jax.jit(functools.partial(function, library)), jax.dlpack.from_dlpack
    return found


def _measure(table, name, function, shapes, peers):
    import cupy
    import torch

    inputs = [torch.rand(shape, device="cuda") + 0.5 for shape in shapes]
    expected = _arrays(function(torch, *map(torch.clone, inputs)))
    table.add(name, "floor", sum(array.nbytes for array in (*inputs, *expected)) / copy_rate())
    for contender, (compiled, take) in _contenders(function, peers).items():
        call = functools.partial(compiled, *map(take, inputs))
        for actual, wanted in zip(_arrays(call()), expected):
            check(actual, cupy.from_dlpack(wanted), f"{name}, {contender}")
        waiting = {"wait": installed("jax").block_until_ready} if contender == JAX else {}
        table.add(name, contender, microseconds(call, **waiting))
    torch.cuda.empty_cache()


def _overheads(peers):
    import torch

    note = "PyTorch tensors. The first result is a softmax in a new process, with empty caches."
    table = Table("The cost of `jit(f)` itself", note, ratios=[(OURS, COMPILE)] if peers else [])
    small = {
        "a cached call: softmax, 32×32": (softmax, [(32, 32)]),
        "a cached call: sum(x * y), 1024": (dot, [1024] * 2),
        "a cached call: Adam step, 1024": (adam, [1024] * 4),
    }
    for name, (function, shapes) in small.items():
        inputs = [torch.rand(shape, device="cuda") for shape in shapes]
        found = _contenders(function, peers)
        calls = {k: functools.partial(found[k][0], *inputs) for k in (OURS, COMPILE) if k in found}
        for contender, microsecond_count in best_of_turns(calls, turns=5).items():
            table.add(name, contender, microsecond_count)
    for contender in calls:
        [seconds] = in_new_processes(_FIRST_RESULT.format(imports=_IMPORTS[contender]), 1)
        table.add("the first result (ms)", contender, 1e3 * seconds)
    few, many = (_seconds_to_compile(count) for count in (100, 1000))
    table.summary = (
        f"Tracing and compiling 100 operations takes {few:.2f} s, and 1,000 take {many:.2f} s: "
        f"{many / few:.1f} times as long."
    )
    return table


class Adam:
    """It counts its steps and replaces its moments, so `jit` finds it live."""

    def __init__(self, weights):
        self.weights, self.mean, self.square, self.steps = weights * 1, weights * 0, weights * 0, 0

    def step(self, gradient):
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient * gradient
        scale = (self.square / (1 - 0.999**self.steps)).sqrt() + 1e-8
        self.weights -= 1e-3 * (self.mean / (1 - 0.9**self.steps)) / scale
        return self.weights


def _live():
    import cupy
    import torch

    note = "An Adam step as a method that changes its object, on float32 PyTorch tensors."
    table = Table("A live function", note, ratios=[(OURS, PLAIN)])
    for power in (10, 20, 22, 23, 24, 26):
        gradient = torch.rand(1 << power, device="cuda")
        steps = {OURS: jit(Adam(gradient).step), PLAIN: Adam(gradient).step}
        for _ in range(5):
            ours, theirs = (step(gradient) for step in steps.values())
            check(ours, cupy.from_dlpack(theirs), "a live Adam step")
        calls = {name: functools.partial(step, gradient) for name, step in steps.items()}
        for contender, microsecond_count in best_of_turns(calls).items():
            table.add(f"{1 << power} elements", contender, microsecond_count)
    return table


def _seconds_to_compile(count):
    """The operations are chosen at random, so that no kernel repeats or is in the cache."""
    import random

    import torch

    steps = [
        lambda x, y: x + y,
        lambda x, y: x * y,
        lambda x, y: y - x,
        lambda x, y: torch.sin(x),
        lambda x, y: torch.tanh(x),
        lambda x, y: torch.maximum(x, y),
    ]
    chosen = random.choices(steps, k=count)

    def chain(x, y):
        for step in chosen:
            x = step(x, y)
        return x

    x, y = torch.rand(2, 4096, device="cuda")
    start = time.perf_counter()
    result = jit(chain)(x, y)
    seconds = time.perf_counter() - start
    assert torch.allclose(result, chain(x, y), atol=1e-3), "the chain's result is wrong"
    return seconds


def run(options):
    if not installed("torch"):
        return []
    note = "Float32, on PyTorch tensors. Allocating the result is included."
    table = Table("Traced functions", note, ratios=[(OURS, "floor")])
    for name, (function, shapes) in CASES.items():
        _measure(table, name, function, shapes, options.peers)
    for shape in OTHER_ROWS:
        _measure(table, f"softmax, {shape[0]}×{shape[1]}", softmax, [shape], options.peers)
    return [table, _overheads(options.peers), _live()]

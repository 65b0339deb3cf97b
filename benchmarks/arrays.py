"""Elementwise functions and reductions, against the memory floor and each installed peer."""

import functools
import math
import sys
import warnings
from typing import Any, NamedTuple

import numbajit as jit
from benchmarks.measure import OURS, Table, check, copy_rate, installed, microseconds

N = 1 << 27


class Formula(NamedTuple):
    # Takes a library's namespace, and gives the function of elements or of whole arrays.
    python: Any
    cuda_c: str


ADD = Formula(lambda m: lambda x, y: x + y, "x + y")
HYPOT_AND_WAVES = Formula(
    lambda m: lambda x, y: m.sqrt(x * x + y * y) + m.sin(x) * m.cos(y),
    "sqrt(x * x + y * y) + sin(x) * cos(y)",
)
SQUARE = Formula(lambda m: lambda x: x * x, "x * x")


def _damped_wave(m):
    def damped_wave(x, y, z, w):
        inner = x * y + z * w
        radius = m.sqrt(inner * inner + 1.0)
        return m.sin(radius) * m.exp(-radius * 0.1)

    return damped_wave


_RADIUS = "sqrt((x * y + z * w) * (x * y + z * w) + 1.0f)"
DAMPED_WAVE = Formula(_damped_wave, f"sin({_RADIUS}) * exp(-{_RADIUS} * 0.1f)")


class Case(NamedTuple):
    formula: Formula
    # The inputs, from a function that makes random arrays.
    inputs: Any
    # A tuple of axes for a reduction.
    axes: Any = None
    has_views: bool = False


def _squares(shape, axes):
    return Case(SQUARE, lambda new: [new(shape)], axes)


MATRIX = 8192, 16384
CASES = {
    "add": Case(ADD, lambda new: [new(N), new(N)]),
    "add float16": Case(ADD, lambda new: [new(N, "float16"), new(N, "float16")]),
    "add uint8, 2²⁸": Case(ADD, lambda new: [new(2 * N, "uint8"), new(2 * N, "uint8")]),
    "sqrt(x² + y²) + sin x cos y": Case(HYPOT_AND_WAVES, lambda new: [new(N), new(N)]),
    "damped wave of four inputs": Case(DAMPED_WAVE, lambda new: [new(N) for _ in range(4)]),
    "8192×16384 plus a row": Case(ADD, lambda new: [new(MATRIX), new(MATRIX[1])]),
    "column plus row": Case(ADD, lambda new: [new((MATRIX[0], 1)), new(MATRIX[1])]),
    "matrix plus transposed matrix": Case(
        ADD, lambda new: [new(MATRIX), new(MATRIX[::-1]).T], has_views=True
    ),
    "add, one input off alignment": Case(ADD, lambda new: [new(N), new(N + 1)[1:]], has_views=True),
    "sum of squares, all": _squares(N, (0,)),
    "the same, 8192×16384, axis 0": _squares(MATRIX, (0,)),
    "8192×16384, axis 1": _squares(MATRIX, (1,)),
    "2²⁵×3, axis 0": _squares((1 << 25, 3), (0,)),
    "2²⁵×3, axis 1": _squares((1 << 25, 3), (1,)),
    "3×2²⁵, axis 1": _squares((3, 1 << 25), (1,)),
    "512×512×512, axis 1": _squares((512, 512, 512), (1,)),
}


def _whole_arrays(case, namespace):
    function = case.formula.python(namespace)
    return function if case.axes is None else lambda *arrays: function(*arrays).sum(case.axes)


def _ours(case, inputs):
    function = case.formula.python(jit)
    if case.axes is None:
        return functools.partial(jit.elementwise(function), *inputs)
    return functools.partial(jit.reduction(function), *inputs, axis=case.axes)


def _cupy(case, inputs):
    import cupy

    parameters, text = ", ".join(f"T {name}" for name in "xyzw"[: len(inputs)]), case.formula.cuda_c
    if case.axes is None:
        return functools.partial(cupy.ElementwiseKernel(parameters, "T r", f"r = {text}"), *inputs)
    kernel = cupy.ReductionKernel(parameters, "T r", text, "a + b", "r = a", "0")
    return functools.partial(kernel, *inputs, axis=case.axes)


def _torch(case, inputs, compiled=False):
    import torch

    function = _whole_arrays(case, torch)
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    return functools.partial(function, *map(torch.from_dlpack, inputs))


def _jax(case, inputs):
    import jax

    if case.has_views:
        return None
    return functools.partial(
        jax.jit(_whole_arrays(case, jax.numpy)), *map(jax.dlpack.from_dlpack, inputs)
    )


def _numba(case, inputs):
    """`@vectorize`, on the float32 cases. Its `@reduce` has neither a map nor an axis."""
    import cupy

    import numbajit.extending  # noqa: F401  (imports numba-cuda in a way that works under NumPy 2.5)

    from numba import cuda  # isort: skip

    if case.axes or case.has_views or any(a.dtype != "float32" or a.shape != (N,) for a in inputs):
        return None
    warnings.filterwarnings("ignore", module="numba")
    signature = f"float32({', '.join(['float32'] * len(inputs))})"
    function = case.formula.python(math)
    function.__name__ = function.__qualname__ = "element"  # it pastes the name into source text
    ufunc = cuda.vectorize([signature], target="cuda")(function)
    out = cupy.empty_like(inputs[0])
    views = [cuda.as_cuda_array(array, sync=False) for array in (*inputs, out)]
    return lambda: (ufunc(*views[:-1], out=views[-1]), out)[1]


PEERS = {
    "CuPy": ("cupy", _cupy),
    "PyTorch": ("torch", _torch),
    "torch.compile": ("triton", functools.partial(_torch, compiled=True)),
    "jax.jit": ("jax", _jax),
    "numba-cuda": ("numba_cuda", _numba),
}


def _time_of_peer(contender, make, case, inputs, expected):
    try:
        if (call := make(case, inputs)) is None:
            return None
        check(call(), expected, contender, 1e-2)
    except Exception as problem:
        print(f"  {contender} failed: {problem}", file=sys.stderr)
        return None
    if contender == "jax.jit":
        return microseconds(call, wait=lambda result: result.block_until_ready())
    return microseconds(call)


def run(options):
    import cupy

    def new(shape, dtype="float32"):
        return (
            cupy.random.random_sample(shape, "float32") * (100 if dtype == "uint8" else 1)
        ).astype(dtype)

    note = "Float32 and 2²⁷ elements unless stated. Allocating the result is included."
    table = Table("Elementwise functions and reductions", note, ratios=[(OURS, "floor")])
    peers = {
        name: make for name, (module, make) in PEERS.items() if options.peers and installed(module)
    }
    for name, case in CASES.items():
        inputs = case.inputs(new)
        expected = case.formula.python(cupy)(*inputs)
        if case.axes:
            expected = expected.sum(case.axes, "float64").astype("float32")
        table.add(name, "floor", sum(array.nbytes for array in (*inputs, expected)) / copy_rate())
        call = _ours(case, inputs)
        check(call(), expected, name)
        table.add(name, OURS, microseconds(call))
        for contender, make in peers.items():
            table.add(name, contender, _time_of_peer(contender, make, case, inputs, expected))
    return table

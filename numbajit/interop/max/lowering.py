"""Writes a program as a MAX graph, and mends where MAX's operations differ from NumPy's.

MAX takes subnormal numbers for zero, both as operands and as results. No operation can mend that,
so the graph also finds out whether it has happened.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from max.dtype import DType
from max.graph import DeviceRef, Graph, TensorType, ops

from numbajit.interop.max.program import MaxProgram, MaxStep

# The integers as which the graph reads a float's bits.
_BITS = {"float32": "int32", "float64": "int64"}
_ONES = [np.ones((), dtype) for dtype in _BITS]
_PLAIN = {
    **{name: getattr(ops, name) for name in ("sqrt", "sin", "cos", "log1p", "floor", "ceil")},
    **{
        name: getattr(ops, name) for name in ("trunc", "where", "equal", "greater", "greater_equal")
    },
    **dict.fromkeys(("logical_and", "bitwise_and"), ops.logical_and),
    **dict.fromkeys(("logical_or", "bitwise_or"), ops.logical_or),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), ops.logical_xor),
    **dict.fromkeys(("logical_not", "invert"), ops.logical_not),
    "negative": ops.negate,
    "absolute": ops.abs,
    "rint": ops.round,
    "isnan": ops.is_nan,
    "isinf": ops.is_inf,
    "isfinite": lambda x: ~(ops.is_nan(x) | ops.is_inf(x)),
    "less": lambda x, y: ops.greater(y, x),
    "less_equal": lambda x, y: ops.greater_equal(y, x),
    # MAX's own is false for a NaN.
    "not_equal": lambda x, y: ops.logical_not(ops.equal(x, y)),
}


def graph_of(program: MaxProgram) -> Any:
    """It takes what `arguments` gives. After the program's outputs come flags, each of which is
    nonzero if a subnormal number was lost."""
    inputs = [step for step in program.steps if step.name == "input"]
    kinds = [(step.dtype, _shape(step)) for step in inputs]
    kinds += [(_BITS[dtype], shape) for dtype, shape in kinds if dtype in _BITS]
    kinds += [(dtype, []) for dtype in _BITS]
    types = [TensorType(getattr(DType, dtype), shape, DeviceRef.CPU()) for dtype, shape in kinds]
    with Graph("numbajit", input_types=types) as graph:
        given, values = iter(graph.inputs), list[Any]()
        lowering = _Lowering(graph.inputs[-len(_ONES) :])
        for bits in graph.inputs[len(inputs) : -len(_ONES)]:
            lowering.watch_input(bits)
        for step in program.steps:
            operands = [values[each] for each in step.operands]
            values.append(next(given) if step.name == "input" else lowering.value(step, operands))
        graph.output(*(values[each] for each in program.outputs), *lowering.flags())
    return graph


def arguments(inputs: Sequence[Any]) -> list[Any]:
    return [*inputs, *(x.view(f"i{x.itemsize}") for x in inputs if x.dtype.kind == "f"), *_ONES]


def _shape(step: MaxStep) -> list[str]:
    return [f"n{dimension}" for dimension in step.dimensions]


def _like(x: Any, number: Any) -> Any:
    constant = ops.constant(np.array([number], x.dtype.name), x.dtype, DeviceRef.CPU())
    return ops.reshape(constant, [])


def _is_float(x: Any) -> bool:
    return x.dtype.name in _BITS


def _is_zero(x: Any) -> Any:
    return ops.equal(x, _like(x, 0))


def _reduced(function: Any, x: Any, axes: Sequence[int]) -> Any:
    for axis in reversed(axes):
        x = ops.squeeze(function(x, axis=axis), axis)
    return x


class _Lowering:
    def __init__(self, ones: Sequence[Any]) -> None:
        self._ones = {one.dtype: one for one in ones}
        # By shape, the tests of whether an element has lost a subnormal number.
        self._losses: dict[str, list[Any]] = {}

    def flags(self) -> list[Any]:
        joined = (functools.reduce(ops.logical_or, each) for each in self._losses.values())
        return [_reduced(ops.max, ops.cast(x, DType.int32), range(x.rank)) for x in joined]

    def _watch(self, is_lost: Any) -> None:
        self._losses.setdefault(str(is_lost.shape), []).append(is_lost)

    def watch_input(self, bits: Any) -> None:
        floats = np.finfo(bits.dtype.name.replace("int", "float"))
        for zero in (0, -1 << floats.bits - 1):
            self._watch(
                (bits > _like(bits, zero)) & (_like(bits, zero + (1 << floats.nmant)) > bits)
            )

    def _unless(self, result: Any, is_truly_zero: Any) -> Any:
        self._watch(_is_zero(result) & ~is_truly_zero)
        return result

    def _opaque(self, x: Any) -> Any:
        """`x` times a 1 that MAX cannot see. It then neither takes `x - x` for 0, though `x` may
        be a NaN, nor fuses a product with a sum."""
        return x * self._ones[x.dtype] if _is_float(x) else x

    def value(self, step: MaxStep, operands: list[Any]) -> Any:
        name, x, dtype = step.name, operands[0], getattr(DType, step.dtype)
        if name == "broadcast":
            return ops.broadcast_to(functools.reduce(ops.unsqueeze, step.axes, x), _shape(step))
        if name == "transpose":
            return ops.permute(x, list(step.axes))
        if name == "cast":
            return self._cast(x, dtype)
        if step.axes:
            return self._cast(self._reduction(name, x, step.axes), dtype)
        if len(operands) == 2:
            operands = [x, self._opaque(operands[1])]
        function = _PLAIN.get(name) or getattr(self, f"_{name}")
        return self._cast(function(*operands), dtype)

    def _cast(self, x: Any, dtype: Any) -> Any:
        if x.dtype == dtype:
            return x
        if dtype == DType.bool:
            return ~_is_zero(x)
        if (x.dtype, dtype) == (DType.float64, DType.float32):
            return self._unless(ops.cast(x, dtype), _like(x, 2.0**-150) >= ops.abs(x))
        return ops.cast(x, dtype)

    def _add(self, x: Any, y: Any) -> Any:
        return self._unless(x + y, ops.equal(x, -y)) if _is_float(x) else x + y

    def _subtract(self, x: Any, y: Any) -> Any:
        return self._unless(x - y, ops.equal(x, y)) if _is_float(x) else x - y

    def _multiply(self, x: Any, y: Any) -> Any:
        if not _is_float(x):
            return x * y
        return self._opaque(self._unless(x * y, _is_zero(x) | _is_zero(y)))

    def _square(self, x: Any) -> Any:
        return self._multiply(x, x)

    def _divide(self, x: Any, y: Any) -> Any:
        return self._unless(x / y, _is_zero(x) | ops.is_inf(y))

    def _reciprocal(self, x: Any) -> Any:
        return self._divide(self._ones[x.dtype], self._opaque(x))

    def _maximum(self, x: Any, y: Any) -> Any:
        return ops.where((x > y) | ops.is_nan(x), x, y) if _is_float(x) else ops.max(x, y)

    def _minimum(self, x: Any, y: Any) -> Any:
        return ops.where((y > x) | ops.is_nan(x), x, y) if _is_float(x) else ops.min(x, y)

    def _exp(self, x: Any) -> Any:
        """MAX's float32 `exp` overflows early. Its float64 one is good enough for float32."""
        wide = ops.cast(x, DType.float64)
        return ops.where(ops.is_nan(x), wide, ops.exp(wide))

    def _log(self, x: Any) -> Any:
        wide = ops.cast(x, DType.float64)
        return ops.where(ops.is_nan(x), wide, ops.log(wide))

    def _divisor(self, y: Any) -> Any:
        """1 in place of 0 and -1, by which a CPU may not divide."""
        return ops.where(_is_zero(y) | ops.equal(y, _like(y, -1)), _like(y, 1), y)

    def _remainder(self, x: Any, y: Any) -> Any:
        return ops.mod(x, self._divisor(y))

    def _floor_divide(self, x: Any, y: Any) -> Any:
        divisor = self._divisor(y)
        return ops.where(ops.equal(divisor, y), ops.floor_div(x, divisor), x * y)

    def _reduction(self, name: str, x: Any, axes: Sequence[int]) -> Any:
        if x.dtype == DType.bool:
            x = ops.cast(x, DType.int32)
        if name == "sum" and x.dtype == DType.float64:
            # The larger numbers are all multiples of the least normal one, and so are their sums.
            self._watch((_like(x, 2.0**-970) > ops.abs(x)) & ~_is_zero(x))
        if name == "sum" and x.dtype == DType.float32:
            x = ops.cast(x, DType.float64)
        total = _reduced(getattr(ops, name), x, axes)
        if name == "sum" or not _is_float(x):
            return total
        # MAX's extremes drop a NaN, and start from a finite number where NumPy's may end infinite.
        worst = _like(x, -np.inf if name == "max" else np.inf)
        ranks = ops.cast(~ops.equal(x, worst), DType.int32) + ops.cast(ops.is_nan(x), DType.int32)
        rank = _reduced(ops.max, ranks, axes)
        unless_nan = ops.where(_is_zero(rank), worst, total)
        return ops.where(rank > _like(rank, 1), _like(x, np.nan), unless_nan)

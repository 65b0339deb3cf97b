"""`cumsum` and its kin, in each library's spellings."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import RESHAPE, StridedLayout, ViewOp
from numbajit.dtypes import DType
from numbajit.primitives.control import if_then_else
from numbajit.schedules.combiner import Combiner, named_combiner
from numbajit.schedules.scan_program import for_scanning
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node, Scanning
from numbajit.tracing.maps import MEANINGS
from numbajit.tracing.ops import operations, shaping, writes
from numbajit.tracing.ops.operations import cast_node
from numbajit.tracing.ops.writes import into

_NAMED = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}
# The other associative ufuncs, and the kinds of number for which they are.
_OTHERS = {
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), "b"),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), "biu"),
    **dict.fromkeys(("fmin", "fmax"), "iuf"),
    **dict.fromkeys(("logaddexp", "logaddexp2"), "f"),
}


class ScannedAxes:
    """An array's shape, and the axis along which it is scanned. With None, all are, in C order."""

    def __init__(self, trace: Trace, layout: StridedLayout, axis: Any, *direction: bool) -> None:
        """`direction` is whether the scan is exclusive, and whether it is reverse."""
        self.trace, self.shape, self.direction = trace, layout.shape, direction
        if not self.shape or not layout.size:
            raise Unfusable
        ndim, self.is_flat = len(self.shape), axis is None
        self.axes = tuple(
            range(ndim) if axis is None else shaping.axes_of(shaping.integer(axis), ndim)
        )

    def combined(self, combiner: Combiner, nodes: Sequence[Node], part: int = 0) -> Node:
        scanning = Scanning(combiner, self.axes, part, *self.direction)
        return self.trace.node("scan", nodes, scanning, self.shape, combiner.types[part])

    def positions(self) -> Node:
        layout = StridedLayout.counting(self.shape, self.axes)
        return self.trace.node("index", (), None, self.shape, dtypes.int64, layout)

    def result(self, node: Node, order: Sequence[int] | None = None) -> ArrayTracer:
        if self.is_flat and len(self.shape) > 1:
            flat, order = (math.prod(self.shape),), None
            node = self.trace.node("view", [node], ViewOp(RESHAPE, flat), flat, node.dtype)
        return self.trace.new(node, order)


def _array(trace: Trace, x: Any) -> ArrayTracer:
    return operations.operands_of(trace, [x])[0]


def _accumulator(trace: Trace, dtype: DType) -> DType:
    """The type of the library's own running totals."""
    if dtype.kind not in "fc":
        return dtype
    name, is_on_host = trace.dialect.module_name, not trace.memory.has_warps
    if name == "numpy" and is_on_host:
        return dtype
    is_doubled = name == "torch" and is_on_host and not dtype.is_half
    return dtypes.promote(dtype, dtypes.float64 if is_doubled else dtypes.float32)


def _combiner(ufunc: str, dtype: DType) -> Combiner:
    if ufunc in _NAMED:
        if dtype.kind == ("b" if ufunc in ("add", "multiply") else "c"):
            raise Unfusable
        return for_scanning(named_combiner(_NAMED[ufunc], dtype))
    if dtype.kind not in _OTHERS[ufunc]:
        raise Unfusable
    return Combiner(ufunc, MEANINGS[ufunc].function, (dtype,), None)


def _scanned(
    trace: Trace, ufunc: str, asking: Any, x: Any, axis: Any, dtype: Any, is_reverse: bool = False
) -> ArrayTracer:
    """The running totals of a ufunc. `asking` is the library's function, on one axis."""
    x, dialect = _array(trace, x), trace.dialect
    along = ScannedAxes(trace, x._layout, axis, False, is_reverse)
    asked = None if dtype is None else dialect.dtype(dtype)
    result = dialect.result(asking, [x._kind], asked)
    loses_a_part = x._dtype.kind == "c" != result.dtype.kind
    if loses_a_part or not dialect.casts_like_numpy(x._dtype, result.dtype):
        raise Unfusable
    wide = result.dtype if ufunc in ("minimum", "maximum") else _accumulator(trace, result.dtype)
    node = cast_node(trace, trace.array_node(x), result.dtype)
    node = cast_node(trace, along.combined(_combiner(ufunc, wide), [node]), result.dtype)
    made = along.result(node, dialect.order([x._layout]) if dialect.reduces_in_order else None)
    made._is_weak = result.is_weak
    return made


@functools.cache
def _on_first_axis(module: str, name: str) -> Callable[..., Any]:
    return lambda x, **options: getattr(sys.modules[module], name)(x, 0, **options)


def _numpy(
    name: str, trace: Trace, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    ufunc, a = "add" if name.endswith("sum") else "multiply", _array(trace, a)
    if name.startswith("nan") and a._dtype.kind in "fc":
        is_nan = operations.mapped(trace, "isnan", a)
        order, a = a._layout.order, operations.mapped(trace, "where", is_nan, ufunc != "add", a)
        a = operations.converted(trace, a, a._dtype, order)
    # CuPy's types are found on NumPy's arrays.
    module = trace.dialect.module_name.replace("cupy", "numpy")
    asking = _on_first_axis(module, name.removeprefix("nan"))
    return _into(trace, out, lambda: _scanned(trace, ufunc, asking, a, axis, dtype))


def _into(trace: Trace, out: Any, compute: Callable[[], ArrayTracer]) -> Any:
    def of_one_type() -> ArrayTracer:
        # The libraries would accumulate in the type of `out`.
        if (made := compute())._dtype is not trace.own(out)._dtype:
            raise Unfusable
        return made

    if out is not None and not isinstance(trace.own(out), ArrayTracer):
        raise Unfusable
    return compute() if out is None else into(trace, out, of_one_type)


def _cumulative(
    name: str, trace: Trace, x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    if axis is None and len(_array(trace, x)._shape) > 1:
        raise Unfusable
    return _numpy(name, trace, x, axis, dtype, out)


def _accumulate(
    ufunc: Any, trace: Trace, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    if axis is None:
        raise Unfusable
    [out] = out if isinstance(out, tuple) else [out]
    name = ufunc.__name__
    return _into(trace, out, lambda: _scanned(trace, name, ufunc.accumulate, array, axis, dtype))


def _lax(
    ufunc: str, name: str, trace: Trace, operand: Any, axis: Any = 0, reverse: Any = False
) -> Any:
    if type(axis) is not int or axis < 0 or type(reverse) is not bool:
        raise Unfusable
    return _scanned(trace, ufunc, _on_first_axis("jax.lax", name), operand, axis, None, reverse)


def _dimension(dim: Any, axis: Any) -> int:
    if (dim is None) == (axis is None):
        raise Unfusable
    return shaping.integer(axis if dim is None else dim)


def _torch(
    ufunc: str,
    name: str,
    trace: Trace,
    input: Any,
    dim: Any = None,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    asking, dim = _on_first_axis("torch", name), _dimension(dim, axis)
    writes.require_apart(trace, out, [input])
    return _into(trace, out, lambda: _scanned(trace, ufunc, asking, input, dim, dtype))


def _torch_in_place(spelling: Any, trace: Trace, x: ArrayTracer, dim: Any) -> Any:
    return spelling(trace, x, dim, dtype=trace.dialect.native(x._dtype), out=x)


def _last_largest(earlier: tuple[Any, Any], later: tuple[Any, Any]) -> Any:
    return if_then_else((later[0] >= earlier[0]) | (later[0] != later[0]), later, earlier)


def _last_smallest(earlier: tuple[Any, Any], later: tuple[Any, Any]) -> Any:
    return if_then_else((later[0] <= earlier[0]) | (later[0] != later[0]), later, earlier)


def _extremes(op: str, trace: Trace, input: Any, dim: Any = None, *, axis: Any = None) -> Any:
    """PyTorch's values and indices. NaN is the best of all, and of equals the last one is."""
    x = _array(trace, input)
    along = ScannedAxes(trace, x._layout, _dimension(dim, axis))
    if x._dtype.kind == "c" or (x._dtype.kind == "u" and x._dtype.itemsize > 1):
        raise Unfusable
    index = dtypes.int32 if dtypes.int32.holds(x._layout.size) else dtypes.int64
    function = _last_smallest if op == "min" else _last_largest
    combiner = Combiner(f"cum{op}", function, (x._dtype, index), None, is_tuple=True)
    nodes = trace.array_node(x), along.positions()
    values, places = (along.combined(combiner, nodes, part) for part in range(2))
    both = along.result(values), along.result(cast_node(trace, places, dtypes.int64))
    return getattr(sys.modules["torch"].return_types, f"cum{op}")(both)


_UFUNCS = {"cumsum": "add", "cumprod": "multiply"}
NUMPY_METHODS: dict[str, Any] = {name: partial(_numpy, name) for name in _UFUNCS}
_NUMPY: dict[str, Any] = {
    **{prefix + name: partial(_numpy, prefix + name) for name in _UFUNCS for prefix in ("", "nan")},
    **{f"cumulative_{op}": partial(_cumulative, f"cum{op}") for op in ("sum", "prod")},
}
_LAX = _UFUNCS | {"cummin": "minimum", "cummax": "maximum", "cumlogsumexp": "logaddexp"}
_TORCH: dict[str, Any] = {
    **{n: partial(_torch, u, n) for n, u in (_UFUNCS | {"logcumsumexp": "logaddexp"}).items()},
    **{f"cum{op}": partial(_extremes, op) for op in ("min", "max")},
}
TORCH_METHODS = _TORCH | {f"{name}_": partial(_torch_in_place, _TORCH[name]) for name in _UFUNCS}
# For each library's arrays, the modules whose scans take them.
_FUNCTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "numpy": {"numpy": _NUMPY},
    "cupy": dict.fromkeys(("cupy", "numpy"), _NUMPY),
    "torch": {"torch": _TORCH},
    "jax.numpy": {
        "jax.numpy": _NUMPY,
        "jax.lax": {n: partial(_lax, u, n) for n, u in _LAX.items()},
    },
}


def spelling_of(trace: Trace, name: str, function: Any) -> Any:
    """The spelling of a library's function, if that is a scan."""
    own = trace.dialect.module_name
    if name == "accumulate":
        owner = getattr(function, "__self__", None)
        for ufunc in (*_NAMED, *_OTHERS) if own == "numpy" else ("add", "multiply"):
            if own in ("numpy", "cupy") and owner is getattr(sys.modules[own], ufunc):
                return partial(_accumulate, getattr(np, ufunc))
    for module, spellings in _FUNCTIONS[own].items():
        if name in spellings and getattr(sys.modules.get(module), name, None) is function:
            return spellings[name]
    return None

"""Reductions of stand-ins, and the row-wise functions that are made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import BROADCAST, RESHAPE, Shape, StridedLayout, ViewOp
from numbajit.dtypes import DType
from numbajit.primitives.control import if_then_else
from numbajit.request import Static
from numbajit.schedules.combiner import Combiner, named_combiner
from numbajit.tracing import one_pass
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node, Reducing
from numbajit.tracing.ops import operations, shaping
from numbajit.tracing.ops.operations import cast_node, map_node

# A GPU holds a row up to this long in registers. A CPU reads twice faster than it updates moments.
_LONGEST_TWO_PASS_ROW = 1 << 16
_MOST_SEARCHED_ON_HOST = 1 << 14


def _first_largest(first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    return _first_best(second[0] > first[0], first, second)


def _first_smallest(first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    return _first_best(second[0] < first[0], first, second)


def _first_best(is_better: Any, first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    """The better of two values with their positions. NaN is the best of all."""
    (x, i), (y, j) = first, second
    is_better |= (y != y) & (x == x)
    is_tied = (x == y) | ((x != x) & (y != y))
    return if_then_else(is_better | (is_tied & (j < i)), second, first)


class ReducedAxes:
    """An array's shape, and the axes along which it is reduced."""

    def __init__(self, trace: Trace, layout: StridedLayout, axis: Any) -> None:
        self.trace, self.shape, self.order = trace, layout.shape, layout.order
        ndim = len(self.shape)
        self.axes = tuple(sorted(range(ndim) if axis is None else shaping.axes_of(axis, ndim)))
        if not self.axes or not layout.size:
            raise Unfusable
        self.length = math.prod(self.shape[axis] for axis in self.axes)
        self.kept = tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape))

    def combined(self, combiner: Combiner, nodes: Sequence[Node], part: int = 0) -> Node:
        reducing = Reducing(combiner, self.axes, part)
        return self.trace.node("reduce", nodes, reducing, self.kept, combiner.types[part])

    def total(self, op: str, node: Node, dtype: DType) -> Node:
        return self.combined(named_combiner(op, dtype), [node])

    def mean(self, node: Node, dtype: DType) -> Node:
        return self._per_element(self.total("sum", node, dtype), dtype, 0)

    def _per_element(self, total: Node, dtype: DType, correction: Any) -> Node:
        count = self.trace.constant_slot(max(self.length - correction, 0))
        self.trace.names[count] = "count"
        return map_node(self.trace, "divide", [total, Node("scalar", (), count)], dtype)

    def moments(self, node: Node, dtype: DType, correction: Any = 0) -> tuple[Node, Node, Node]:
        """The mean, each element's deviation from it, and the variance."""
        mean = self.mean(node, dtype)
        deviations = map_node(self.trace, "subtract", [node, self.spread(mean)], dtype)
        if self.length > _LONGEST_TWO_PASS_ROW and self.trace.memory.has_warps:
            rest = (Node("constant", (), Static(number)) for number in one_pass.MOMENTS_OF_ONE)
            combiner = one_pass.variance_combiner(dtype)
            total = self.combined(combiner, [node, *rest], one_pass.SQUARES)
        else:
            squares = map_node(self.trace, "multiply", [deviations] * 2, dtype)
            total = self.total("sum", squares, dtype)
        total.derived("squared deviations", node, deviations)
        return mean, deviations, self._per_element(total, dtype, correction)

    def positions(self) -> Node:
        """Each element's flat index along the axes."""
        layout = StridedLayout.counting(self.shape, self.axes)
        return self.trace.node("index", (), None, self.shape, dtypes.int64, layout)

    def spread(self, node: Node) -> Node:
        return self.trace.node(
            "view", [node], ViewOp(BROADCAST, self.shape), self.shape, node.dtype
        )

    def result(self, node: Node, dtype: DType, keepdims: Any, is_weak: bool = False) -> ArrayTracer:
        node, order = cast_node(self.trace, node, dtype), self.order
        if not keepdims:
            axes = [axis for axis in range(len(self.shape)) if axis not in self.axes]
            shape = tuple(self.shape[axis] for axis in axes)
            node = self.trace.node("view", [node], ViewOp(RESHAPE, shape), shape, dtype)
            order = tuple(axes.index(axis) for axis in order if axis in axes)
        return self.trace.new(node, order, is_weak)


def library_order(trace: Trace, x: ArrayTracer) -> Shape | None:
    """The order in memory of the axes of the library's own reduction of `x`."""
    return trace.dialect.order([x._layout]) if trace.dialect.reduces_in_order else None


def reduced(
    trace: Trace,
    name: str,
    x: Any,
    axis: Any = None,
    keepdims: Any = False,
    dtype: Any = None,
    correction: Any = 0,
) -> ArrayTracer:
    """Trace the reduction that NumPy calls `name`. `correction` is the `ddof` of a variance."""
    [x] = operations.operands_of(trace, [x])
    rows, asked = (
        ReducedAxes(trace, x._layout, axis),
        None if dtype is None else trace.dialect.dtype(dtype),
    )
    result = trace.dialect.result(name, [x._kind], asked)
    source, dtype, wide = x._dtype, result.dtype, dtypes.sum_accumulator(x._dtype, result.dtype)
    is_averaging = name in ("mean", "var", "std")
    if source.kind == "c" and (name not in ("sum", "prod", "mean") or dtype.kind != "c"):
        raise Unfusable
    if (is_averaging and dtype.kind not in "fc") or type(correction) not in (int, float):
        raise Unfusable
    keepdims, node = bool(keepdims), trace.array_node(x)
    if asked:
        node = cast_node(trace, node, asked)
    if name in ("any", "all"):
        node = cast_node(trace, node, dtypes.bool_)
        node = rows.total("max" if name == "any" else "min", node, dtypes.bool_)
    elif name in ("argmin", "argmax"):
        if _is_quicker_in_numpy(trace, rows):
            raise Unfusable
        node = _best(rows, name[3:], node, source, part=1)
    elif name == "mean":
        node = rows.mean(node, wide)
    elif is_averaging:
        *_, node = rows.moments(node, wide, correction)
        node = map_node(trace, "sqrt", [node], wide).derived("root") if name == "std" else node
    else:
        node = rows.total(name, node, wide if name in ("sum", "prod") or dtype.is_half else dtype)
    order = None if name.startswith("arg") else library_order(trace, x)
    rows.order = order or tuple(range(len(rows.shape)))
    return rows.result(node, dtype, keepdims, result.is_weak)


def _is_quicker_in_numpy(trace: Trace, rows: ReducedAxes) -> bool:
    """NumPy's search along memory is several times as quick as a CPU's kernel."""
    is_large = math.prod(rows.shape) > _MOST_SEARCHED_ON_HOST
    is_numpys = trace.dialect.has_scalars and not trace.memory.has_warps
    return is_numpys and is_large and rows.order[-1] in rows.axes


def _best(rows: ReducedAxes, op: str, node: Node, dtype: DType, part: int) -> Node:
    # Narrow positions take half the shuffles.
    index = dtypes.int32 if dtypes.int32.holds(rows.length) else dtypes.int64
    function = _first_smallest if op == "min" else _first_largest
    neutral = dtype.extremes[op == "min"], index.limits[1]
    combiner = Combiner(f"arg{op}", function, (dtype, index), neutral, is_tuple=True)
    return rows.combined(combiner, [node, rows.positions()], part)


def _floats(trace: Trace, x: Any, axis: Any) -> tuple[ArrayTracer, ReducedAxes, Node, DType]:
    [x] = operations.operands_of(trace, [x])
    if x._dtype.kind != "f":
        raise Unfusable
    rows, wide = ReducedAxes(trace, x._layout, axis), dtypes.sum_accumulator(x._dtype)
    return x, rows, cast_node(trace, trace.array_node(x), wide), wide


def softmax(trace: Trace, x: Any, axis: Any, is_logarithm: bool) -> ArrayTracer:
    x, rows, source, wide = _floats(trace, x, axis)
    node = source
    largest = rows.spread(rows.total("max", node, wide))
    shifted = map_node(trace, "subtract", [node, largest], wide)
    weights = map_node(trace, "exp", [shifted], wide)
    total = rows.total("sum", weights, wide)
    if is_logarithm:
        total = rows.spread(map_node(trace, "log", [total], wide))
        node = map_node(trace, "subtract", [shifted, total], wide)
    else:
        if x._dtype.is_half and rows.length > one_pass.LONGEST_PLAIN_ROW and trace.memory.has_warps:
            # These are computed again for the result, whose 16 bits need no exact product.
            factor = Node("constant", (), Static(one_pass.LOG2_E))
            powers = map_node(trace, "multiply", [shifted, factor], wide)
            weights = map_node(trace, "exp2", [powers], wide)
        scale = rows.spread(map_node(trace, "reciprocal", [total], wide))
        node = map_node(trace, "multiply", [weights, scale], wide)
    name = "log_softmax" if is_logarithm else "softmax"
    node = cast_node(trace, node, x._dtype).derived(name, source, attribute=rows.axes)
    return trace.new(node, library_order(trace, x))

"""The pass that takes a long row's `max(x)` and `sum(exp(x - max(x)))` in one sweep."""

from __future__ import annotations

import math

from numbajit import dtypes
from numbajit.arrays.strided import StridedLayout
from numbajit.dtypes import DType
from numbajit.request import Static
from numbajit.schedules.combiner import named_combiner
from numbajit.tracing import one_pass
from numbajit.tracing.graph import ArrayGraph, Node, Reducing, reached
from numbajit.tracing.maps import Map


def with_online_softmax(graph: ArrayGraph) -> ArrayGraph:
    """The graph must have its common parts merged."""
    maxima = {total: found for total in graph.of_kind("reduce") if (found := _maximum_in(total))}
    if not maxima:
        return graph
    types = {maximum: total.dtype for total, maximum in maxima.items()}
    new: dict[Node, Node] = {}
    weights: dict[Node, Node] = {}
    for node in graph:
        own = node.on(new[operand] for operand in node.operands)
        if dtype := types.get(node):
            own, weights[node] = _maximum_and_sum(own, dtype)
        elif node in maxima and node.dtype is types[maxima[node]]:
            own = weights[maxima[node]]
        new[node] = own
    return ArrayGraph(reached(new[store] for store in graph.of_kind("store")))


def _maximum_and_sum(maximum: Node, dtype: DType) -> tuple[Node, Node]:
    def mapped(name: str, *operands: Node, result: DType | None = dtype) -> Node:
        return Node("map", operands, Map(name, (None,) * len(operands)), maximum.shape, result)

    def total(part: int) -> Node:
        reducing = Reducing(one_pass.softmax_combiner(dtype), maximum.attribute.axes, part)
        return Node("reduce", operands, reducing, maximum.shape, dtype)

    ones = (Node("constant", (), Static(number)) for number in one_pass.WEIGHT_OF_ONE)
    operands = *maximum.operands, *ones
    largest, weight = total(one_pass.LARGEST), total(one_pass.WEIGHT)
    # Unless the maximum is finite, the plain formula subtracts it from itself and gets NaN.
    weight = mapped("add", weight, mapped("subtract", largest, largest))
    is_cast = maximum.dtype is not dtype
    return mapped("cast", largest, result=maximum.dtype) if is_cast else largest, weight


def _maximum_in(total: Node) -> Node | None:
    """The node of `max(x)`, if a total is `sum(exp(x - max(x)))` along long rows."""
    reducing, weights, dtype = total.attribute, total.operands[0], total.dtype
    if dtype not in (dtypes.float32, dtypes.float64) or not _is_named(reducing, "sum"):
        return None
    if math.prod(weights.shape[axis] for axis in reducing.axes) <= one_pass.LONGEST_PLAIN_ROW:
        return None
    if not (_is_map(weights, "exp", dtype) and _is_map(weights.operands[0], "subtract", dtype)):
        return None
    x, maximum = map(_before_widening, weights.operands[0].operands)
    views = []
    while maximum.kind == "view":
        views.append(maximum.attribute)
        maximum = _before_widening(maximum.operands[0])
    if maximum.kind != "reduce" or not _is_named(maximum.attribute, "max"):
        return None
    if maximum.attribute.axes != reducing.axes or _before_widening(maximum.operands[0]) is not x:
        return None
    if not (_widens(x.dtype, maximum.dtype) and _widens(x.dtype, dtype)):
        return None
    # Each element must meet the maximum of its own row.
    seen: StridedLayout | None = StridedLayout.dense(maximum.shape)
    for view in reversed(views):
        seen = seen and seen.viewed(view)
    return maximum if seen == StridedLayout.dense(maximum.shape).broadcast(x.shape) else None


def _is_named(reducing: Reducing, name: str) -> bool:
    return reducing.combiner == named_combiner(name, reducing.combiner.types[0])


def _is_map(node: Node, name: str, dtype: DType | None) -> bool:
    """Whether a node applies a function in `dtype`, with no step that rounds to fewer bits."""
    if node.kind != "map" or node.attribute.name != name or node.dtype is not dtype:
        return False
    return set(node.attribute.casts) <= {None, dtype}


def _widens(source: DType | None, target: DType | None) -> bool:
    """Whether every float of one type is one of another."""
    if source is None or target is None or not source.kind == target.kind == "f":
        return False
    return source is target or source.itemsize < target.itemsize


def _before_widening(node: Node) -> Node:
    while _is_map(node, "cast", node.dtype) and _widens(node.operands[0].dtype, node.dtype):
        node = node.operands[0]
    return node

"""The passes that make a graph smaller."""

from __future__ import annotations

from collections import Counter
from typing import Any

from numbajit.arrays.strided import RESHAPE, ViewOp
from numbajit.request import constant_key
from numbajit.tracing.graph import ArrayGraph, Node, reached
from numbajit.tracing.passes.online import with_online_softmax
from numbajit.tracing.passes.recomputing import with_sparse_gathers_apart

# For an operation, the positions at which a constant changes nothing, and that constant. Adding 0
# is not among them, since it turns -0.0 into 0.0.
_NEUTRAL = {"multiply": ((0, 1), 1), "divide": ((1,), 1), "power": ((1,), 1), "subtract": ((1,), 0)}


def simplified(graph: ArrayGraph) -> ArrayGraph:
    merged = with_common_parts_merged(with_constants_folded(graph))
    lean = with_rows_unflattened(without_dead_code(merged))
    return with_sparse_gathers_apart(with_online_softmax(lean))


def without_dead_code(graph: ArrayGraph) -> ArrayGraph:
    return ArrayGraph(reached(graph.of_kind("store")))


def with_common_parts_merged(graph: ArrayGraph) -> ArrayGraph:
    seen: dict[Any, Node] = {}

    def merged(node: Node) -> Node:
        key = node.kind, node.operands, node.attribute, node.shape, node.dtype, node.layout
        return seen.setdefault(key, node)

    return graph.rewritten(merged)


def with_rows_unflattened(graph: ArrayGraph) -> ArrayGraph:
    """Write `x.reshape(-1, n).sum(0)` as a sum over the leading axes, so that it has the shape of
    the other work on `x`, and can join that."""
    uses = Counter(operand for node in graph for operand in node.operands)
    axes = {node: found for node in graph.of_kind("reduce") if (found := _flattened(node))}
    axes = {node: found for node, found in axes.items() if uses[node.operands[0]] == 1}
    if not axes:
        return graph
    new: dict[Node, Node] = {}
    for node in graph:
        new[node] = node.on(new[operand] for operand in node.operands)
        if count := axes.get(node):
            x = new[node.operands[0].operands[0]]
            reducing = node.attribute._replace(axes=tuple(range(count)))
            total = Node("reduce", (x,), reducing, (1,) * count + x.shape[count:], node.dtype)
            new[node] = Node("view", (total,), ViewOp(RESHAPE, node.shape), node.shape, node.dtype)
    return ArrayGraph(reached(new[store] for store in graph.of_kind("store")))


def _flattened(total: Node) -> int:
    """How many leading axes a reshape has merged into the first, if only that one is reduced."""
    rows, *others = total.operands
    if others or total.attribute.axes != (0,) or rows.kind != "view" or not rows.shape[1:]:
        return 0
    shape = rows.operands[0].shape
    count = len(shape) - len(rows.shape) + 1
    is_merged = rows.attribute.kind == RESHAPE and count > 1 and shape[count:] == rows.shape[1:]
    return count if is_merged else 0


def with_constants_folded(graph: ArrayGraph) -> ArrayGraph:
    """Drop operations that change nothing. The compiler computes those of constants alone."""

    def folded(node: Node) -> Node:
        if node.kind != "map" or node.dtype is None or node.dtype.kind == "c":
            return node
        name, operands = node.attribute.name, node.operands
        kept = operands[0] if name == "cast" else None
        positions, neutral = _NEUTRAL.get(name, ((), None))
        for position in positions:
            if _is_constant(operands[position], neutral):
                kept = operands[1 - position]
        is_same = kept and not kept.is_number and kept.dtype is node.dtype
        return kept if kept and is_same else node

    return graph.rewritten(folded)


def _is_constant(node: Node, number: Any) -> bool:
    spellings = constant_key(number), constant_key(float(number))
    return node.kind == "constant" and node.attribute.key in spellings

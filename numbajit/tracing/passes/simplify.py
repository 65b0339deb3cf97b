"""The passes that make a graph smaller."""

from __future__ import annotations

from typing import Any

from numbajit.request import constant_key
from numbajit.tracing.graph import ArrayGraph, Node, reached
from numbajit.tracing.passes.online import with_online_softmax
from numbajit.tracing.passes.recomputing import with_sparse_gathers_apart

# For an operation, the positions at which a constant changes nothing, and that constant. Adding 0
# is not among them, since it turns -0.0 into 0.0.
_NEUTRAL = {"multiply": ((0, 1), 1), "divide": ((1,), 1), "power": ((1,), 1), "subtract": ((1,), 0)}


def simplified(graph: ArrayGraph) -> ArrayGraph:
    merged = with_common_parts_merged(with_constants_folded(graph))
    return with_sparse_gathers_apart(with_online_softmax(without_dead_code(merged)))


def without_dead_code(graph: ArrayGraph) -> ArrayGraph:
    return ArrayGraph(reached(graph.of_kind("store")))


def with_common_parts_merged(graph: ArrayGraph) -> ArrayGraph:
    seen: dict[Any, Node] = {}

    def merged(node: Node) -> Node:
        key = node.kind, node.operands, node.attribute, node.shape, node.dtype, node.layout
        return seen.setdefault(key, node)

    return graph.rewritten(merged)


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

"""The pass that lets a gather of few elements compute them anew, so that none need be stored."""

from __future__ import annotations

import math

from numbajit.arrays.strided import RESHAPE
from numbajit.tracing.graph import ArrayGraph, Node, reached

# A gather is sparse if its source has this many times its elements.
_SPARSE = 8
_MOST_COPIED_NODES = 64


def with_sparse_gathers_apart(graph: ArrayGraph) -> ArrayGraph:
    """Give each sparse gather its own copy of the maps and views that it reads through."""
    if not any(map(_is_sparse, graph)):
        return graph
    stored = {store.operands[0] for store in graph.of_kind("store")}

    def is_shared(node: Node) -> bool:
        # A reshape may need its operand stored, and a copy would store that twice.
        is_copied = node.kind == "map" or (node.kind == "view" and node.attribute.kind != RESHAPE)
        return not is_copied or node in stored

    new: dict[Node, Node] = {}
    for node in graph:
        operands = [new[operand] for operand in node.operands]
        own = reached(node.operands[:1], is_shared) if _is_sparse(node) else []
        if 0 < len(own) <= _MOST_COPIED_NODES:
            copies: dict[Node, Node] = {}
            for each in own:
                copies[each] = (
                    new[each]
                    if is_shared(each)
                    else each.on(map(copies.__getitem__, each.operands))
                )
            operands[0] = copies[node.operands[0]]
        new[node] = node.on(operands)
    return ArrayGraph(reached(new[store] for store in graph.of_kind("store")))


def _is_sparse(node: Node) -> bool:
    is_gather = node.kind == "gather"
    return is_gather and _SPARSE * math.prod(node.shape) <= math.prod(node.operands[0].shape)

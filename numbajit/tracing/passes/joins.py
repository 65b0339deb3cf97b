"""The pass that stores a join of costly, equal pieces as those pieces, side by side in one kernel.

Each element of a join computes every piece. Apart, each is computed once, and they share work.
"""

from __future__ import annotations

import math
import operator

from numbajit.arrays.strided import INDEX, StridedLayout, ViewOp
from numbajit.tracing.graph import ArrayGraph, Node, reached
from numbajit.tracing.maps import COSTLY

# Shorter runs of memory would be written in narrow stores.
_SHORTEST_RUN = 32
_TESTS = {"less": operator.lt, "greater_equal": operator.ge}


def with_costly_joins_in_pieces(graph: ArrayGraph) -> ArrayGraph:
    if not any(node.kind == "index" and node.attribute for node in graph):
        return graph
    stores = graph.of_kind("store")
    users: dict[Node, list[Node]] = {}
    for node in graph:
        for operand in node.operands:
            users.setdefault(operand, []).append(node)
    new = [each for store in stores for each in _pieces(store, users) or [store]]
    return graph if new == stores else ArrayGraph(reached(new))


def _pieces(store: Node, users: dict[Node, list[Node]]) -> list[Node] | None:
    target, shape = store.attribute, store.shape
    if not target.is_new:
        return None

    def is_beyond(node: Node) -> bool:
        """Whether a node is other than a map that only this store needs."""
        return node.kind != "map" or not (_is_test(node) or len(users[node]) == 1)

    nodes = reached(store.operands, is_beyond)
    places = [node for node in nodes if node.kind == "index" and node.attribute]
    cuts = sorted({cut for node in places for cut in node.attribute})
    layouts = {node.layout for node in places}
    axes = [a for a in range(len(shape)) if layouts == {StridedLayout.counting(shape, [a])}]
    if not axes or cuts[0] <= 0 or cuts != [*range(cuts[0], shape[axes[0]], cuts[0])]:
        return None
    [axis], length = axes, cuts[0]
    if shape[axis] % length or length * target.layout.strides[axis] < _SHORTEST_RUN:
        return None
    if not _gain([node.operands[0] for node in nodes if node.kind == "gather"]):
        return None
    inner, stores = {node for node in nodes if not is_beyond(node)}, []
    for start in range(0, shape[axis], length):
        piece = _Piece(inner, shape, axis, range(start, start + length))
        layout, value = target.layout.viewed(piece.view), piece.of(store.operands[0])
        part = target._replace(layout=layout, is_whole=False)
        stores.append(Node("store", (value,), part, value.shape, store.dtype, store.layout))
    return stores


def _is_test(node: Node) -> bool:
    return node.dtype is not None and node.dtype.kind == "b"


def _gain(pieces: list[Node]) -> bool:
    """Whether several pieces are costly, and all read one array, so that one kernel takes them."""
    costly, arrays = 0, []
    for piece in pieces:
        nodes = reached([piece], lambda node: node.kind not in ("map", "view"))
        whole = [node for node in nodes if math.prod(node.shape) >= math.prod(piece.shape)]
        costly += any(n.kind == "map" and n.attribute.meaning.cost >= COSTLY for n in whole)
        arrays.append({node for node in whole if node.kind == "array"})
    return costly > 1 and bool(set.intersection(*arrays))


class _Piece:
    """The part of some nodes that lies between two cuts along an axis."""

    def __init__(self, inner: set[Node], shape: tuple[int, ...], axis: int, span: range) -> None:
        self._inner, self._start = inner, span.start
        self._spans = tuple(span if a == axis else range(n) for a, n in enumerate(shape))
        self._shape, self.view = tuple(map(len, self._spans)), ViewOp(INDEX, self._spans)
        self._found: dict[Node, Node] = {}

    def of(self, node: Node) -> Node:
        if node not in self._found:
            self._found[node] = node if node.is_number else self._made(node)
        return self._found[node]

    def _made(self, node: Node) -> Node:
        if node.kind == "gather" and self._is_moved_whole(node):
            return node.operands[0]
        if node not in self._inner:
            return Node("view", (node,), self.view, self._shape, node.dtype)
        if node.attribute.name == "where" and (holds := self._holds(node.operands[0])) is not None:
            chosen = node.operands[1 if holds else 2]
            cast = node.attribute._replace(name="cast", casts=(node.dtype,))
            return Node("map", (self.of(chosen),), cast, self._shape, node.dtype)
        return node.on(map(self.of, node.operands), self._shape)

    def _is_moved_whole(self, gather: Node) -> bool:
        places, starts, axes, *_ = gather.attribute
        is_plain = not axes and places == tuple(range(len(self._shape)))
        is_here = starts == tuple(-span.start for span in self._spans)
        return is_plain and is_here and gather.operands[0].shape == self._shape

    def _holds(self, test: Node) -> bool | None:
        """What a test of positions gives throughout the piece, or None for any other test."""
        if test.kind != "map" or len(test.operands) != 2:
            return None
        (first, second), name = test.operands, test.attribute.name
        if name == "bitwise_and":
            both = self._holds(first), self._holds(second)
            return None if None in both else all(both)
        is_at_a_cut = second.kind == "size" and first.kind == "index" and first.attribute
        if name in _TESTS and is_at_a_cut and second.attribute in first.attribute:
            return bool(_TESTS[name](self._start, second.attribute))
        return None

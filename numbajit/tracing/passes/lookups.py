"""Pushes a gather down a folded tree, so that each of its loads becomes a lookup."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.arrays.view import offset_range
from numbajit.dtypes import DType
from numbajit.request import Static
from numbajit.tracing.graph import Gathering, Node, offset_type, reached, size_node
from numbajit.tracing.maps import CALL, Map


def takes_any_value(tree: Node) -> bool:
    """Whether a tree can neither fail nor hang on the arbitrary values outside a mask."""
    nodes = reached([tree], lambda node: node.kind in ("load", "address"))
    return not any(
        node.attribute.name in (CALL, "asserted")
        or (node.attribute.name == "power" and node.dtype and node.dtype.is_integer)
        for node in nodes
        if node.kind == "map"
    )


def gathered(tree: Node, gathering: Gathering, shape: Shape, operands: Sequence[Node]) -> Node:
    """The tree of a gather, from those of its source and of its other operands."""
    return _Pushing(gathering, shape, operands).pushed(tree)


class _Pushing:
    def __init__(self, gathering: Gathering, shape: Shape, operands: Sequence[Node]) -> None:
        self.gathering, self.shape = gathering, shape
        self.indices = list(zip(gathering.axes, operands, strict=False))
        self.masks = list(operands[len(gathering.axes) :])
        self.done: dict[Node, Node] = {}

    def pushed(self, tree: Node) -> Node:
        if tree.is_number:
            return tree
        if tree not in self.done:
            if tree.kind == "load":
                made = (
                    self._position(tree) if tree.operands[0].kind == "index" else self._read(tree)
                )
            elif tree.kind == "lookup":
                address, shift, *masks = tree.operands
                shifts = [] if shift.kind == "constant" else [self.pushed(shift)]
                made = self._lookup(address, shifts, [*map(self.pushed, masks)], tree.attribute)
            else:
                made = tree.on(map(self.pushed, tree.operands), self.shape)
            self.done[tree] = made
        return self.done[tree]

    def _placed(self, kind: str, source: Node, layout: StridedLayout) -> Node:
        return Node(
            kind, (source,), self.gathering.placed(layout, self.shape), self.shape, source.dtype
        )

    def _map(self, name: str, dtype: DType, first: Node, second: Node) -> Node:
        return Node("map", (first, second), Map(name, (dtype, dtype)), self.shape, dtype)

    def _shifts(self, layout: StridedLayout, dtype: DType) -> list[Node]:
        steps = ((index, layout.strides[axis]) for axis, index in self.indices)
        return [
            index if step == 1 else self._map("multiply", dtype, index, size_node(step, dtype))
            for index, step in steps
            if step
        ]

    def _position(self, load: Node) -> Node:
        source, layout = load.operands[0], load.attribute
        assert load.dtype is not None
        if shifts := self._shifts(layout, load.dtype):  # which may carry it over a cut
            source = Node("index", (), None, source.shape, source.dtype, source.layout)
        add = functools.partial(self._map, "add", load.dtype)
        return functools.reduce(add, shifts, self._placed("load", source, layout))

    def _read(self, load: Node) -> Node:
        layout, (places, starts, axes, *_) = load.attribute, self.gathering
        ends = (
            start + (1 if p is None else self.shape[p])
            for p, start in zip(places, starts, strict=True)
        )
        stays_inside = all(
            axis not in axes and starts[axis] >= 0 and end <= layout.shape[axis]
            for axis, end in enumerate(ends)
            if layout.strides[axis]
        )
        if stays_inside:
            return self._placed("load", load.operands[0], layout)
        return self._lookup(load, [], [], 0)

    def _lookup(self, read: Node, shifts: list[Node], masks: list[Node], multiple: int) -> Node:
        source, layout = read.operands[0], read.attribute
        assert source.layout is not None
        low, high = offset_range(source.layout.shape, source.layout.strides)
        dtype = offset_type(high - low)
        shifts, masks = shifts + self._shifts(layout, dtype), masks + self.masks
        steps = (layout.strides[axis] * self.gathering.multiple for axis in self.gathering.axes)
        shift = Node("constant", (), Static(0))
        if shifts:
            shift = functools.reduce(functools.partial(self._map, "add", dtype), shifts)
        if masks:
            both = functools.partial(self._map, "bitwise_and", dtypes.bool_)
            masks = [functools.reduce(both, masks)]
        operands = self._placed("address", source, layout), shift, *masks
        return Node("lookup", operands, math.gcd(multiple, *steps), self.shape, source.dtype)

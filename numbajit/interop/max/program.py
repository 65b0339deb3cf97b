"""Writes the chosen nodes as a program that names no shape and no number, so many calls share it.

Axes of length 1 are left out. Every other axis is a *dimension*, and two are the same one only if
some operation needs them to be.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbajit.arrays.strided import BROADCAST, TRANSPOSE, Shape, StridedLayout
from numbajit.interop.max.operations import spelling_of
from numbajit.tape import Slots
from numbajit.tracing.graph import Node

# It gives one input, from a call's slots.
Feed = Callable[[Slots], Any]


class MaxStep(NamedTuple):
    # "input", "cast", "broadcast", "transpose", or a name in the tables of `operations`.
    name: str
    operands: tuple[int, ...]
    dtype: str
    dimensions: Shape
    # Those that a reduction drops or a broadcast adds, or the order of a transpose.
    axes: Shape = ()


class MaxProgram(NamedTuple):
    steps: tuple[MaxStep, ...]
    outputs: tuple[int, ...]


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent != 1]


class ProgramWriter:
    """`place_of` gives the slot and the layout of a node that is in memory when MAX starts."""

    def __init__(
        self,
        values: Slots,
        place_of: Callable[[Node], tuple[int, StridedLayout]],
        reader: Callable[[int, StridedLayout, str], Feed],
    ) -> None:
        self._values, self._place_of, self._reader = values, place_of, reader
        self._steps: list[MaxStep] = []
        self._known: dict[Any, int] = {}
        # For each dimension: its extent, and one that it is the same as, or else itself.
        self._extents: list[int] = []
        self._parents: list[int] = []
        self.feeds: list[Feed] = []
        self.reads: dict[int, None] = {}

    def add(self, node: Node) -> None:
        """Its chosen operands must have been added."""
        write = {"map": self._map, "reduce": self._reduce, "view": self._view}[node.kind]
        self._known[node] = write(node)

    def program(self, outputs: Sequence[Node]) -> MaxProgram:
        inputs = (step for step in self._steps if step.name == "input")
        given = {self._root(each) for step in inputs for each in step.dimensions}
        # MAX learns an extent only from an input, and no array has one that a broadcast made up.
        for root in sorted({*map(self._root, range(len(self._parents)))} - given):
            self._input(_blank(self._extents[root]), "uint8", (root,))
        steps = (x._replace(dimensions=tuple(map(self._root, x.dimensions))) for x in self._steps)
        return MaxProgram(tuple(steps), tuple(self._known[node] for node in outputs))

    def _step(self, *fields: Any) -> int:
        self._steps.append(MaxStep(*fields))
        return len(self._steps) - 1

    def _input(self, feed: Feed, dtype: str, dimensions: Shape) -> int:
        self.feeds.append(feed)
        return self._step("input", (), dtype, dimensions)

    def _new_dimension(self, extent: int) -> int:
        self._extents.append(extent)
        self._parents.append(len(self._parents))
        return self._parents[-1]

    def _root(self, dimension: int) -> int:
        while self._parents[dimension] != dimension:
            dimension = self._parents[dimension]
        return dimension

    def _operand(self, node: Node, dtype: str | None = None) -> int:
        if node.is_number:
            assert dtype is not None
            return self._number(node, dtype)
        if node not in self._known:
            self._known[node] = self._array(node)
        return self._cast(self._known[node], dtype)

    def _number(self, node: Node, dtype: str) -> int:
        """Even a constant is an input, since MAX would rewrite `x / 3` or `x + 0` inexactly."""
        if (node, dtype) not in self._known:
            if node.kind == "scalar":
                self.reads[node.attribute] = None
            self._known[node, dtype] = self._input(_number_feed(node, dtype), dtype, ())
        return self._known[node, dtype]

    def _array(self, node: Node) -> int:
        slot, layout = self._place_of(node)
        stored, dtype = layout.distinct, str(node.dtype)
        axes = long_axes(stored.shape)
        shape, strides = (tuple(part[axis] for axis in axes) for part in stored[:2])
        key = slot, StridedLayout(shape, strides, stored.offset), dtype
        if key not in self._known:
            self.reads[slot] = None
            dimensions = tuple(map(self._new_dimension, shape))
            self._known[key] = self._input(self._reader(*key), dtype, dimensions)
        return self._broadcast(self._known[key], stored.shape, layout.shape)

    def _cast(self, value: int, dtype: str | None) -> int:
        step = self._steps[value]
        if dtype in (None, step.dtype):
            return value
        return self._step("cast", (value,), dtype, step.dimensions)

    def _broadcast(self, value: int, old: Shape, new: Shape) -> int:
        old, step = (1,) * (len(new) - len(old)) + old, self._steps[value]
        own, axes = iter(step.dimensions), long_axes(new)
        added = tuple(place for place, axis in enumerate(axes) if old[axis] == 1)
        dimensions = tuple(self._new_dimension(new[a]) if old[a] == 1 else next(own) for a in axes)
        return self._step("broadcast", (value,), step.dtype, dimensions, added) if added else value

    def _map(self, node: Node) -> int:
        name, nodes, types = spelling_of(node, self._values)
        operands = tuple(map(self._operand, nodes, types))
        dimensions = max((self._steps[each].dimensions for each in operands), key=len)
        for each in operands:
            for pair in zip(self._steps[each].dimensions, dimensions, strict=False):
                first, second = sorted(map(self._root, pair))
                self._parents[second] = first
        if name == "cast":
            return self._cast(operands[0], str(node.dtype))
        return self._step(name, operands, str(node.dtype), dimensions)

    def _reduce(self, node: Node) -> int:
        [source], reducing = node.operands, node.attribute
        value = self._operand(source, str(node.dtype))
        axes = tuple(n for n, axis in enumerate(long_axes(source.shape)) if axis in reducing.axes)
        kept = tuple(each for n, each in enumerate(self._steps[value].dimensions) if n not in axes)
        return self._step(reducing.combiner.name, (value,), str(node.dtype), kept, axes)

    def _view(self, node: Node) -> int:
        [source], view = node.operands, node.attribute
        step = self._steps[value := self._known[source]]
        if view.kind == BROADCAST:
            return self._broadcast(value, source.shape, node.shape)
        if view.kind != TRANSPOSE:  # only axes of length 1 come or go
            return value
        axes = long_axes(source.shape)
        order = tuple(axes.index(axis) for axis in view.argument if axis in axes)
        if order == tuple(sorted(order)):
            return value
        dimensions = tuple(step.dimensions[axis] for axis in order)
        return self._step("transpose", (value,), step.dtype, dimensions, order)


def _blank(extent: int) -> Feed:
    return lambda values: np.empty(extent, "uint8")


def _number_feed(node: Node, dtype: str) -> Feed:
    """It raises OverflowError for a Python integer that does not fit."""

    def converted(number: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.array(number, dtype)

    attribute = node.attribute
    if node.kind == "scalar":
        return lambda values: converted(values[attribute])
    number = attribute.value if node.kind == "constant" else attribute
    return lambda values: converted(number)

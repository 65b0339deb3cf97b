"""The loop nest of a call, on the host: its dimensions, and how each operand moves along them."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.backends.contract import Geometry
from numbajit.dtypes import DType
from numbajit.request import SMALL, ScalarSpec, Static
from numbajit.runtime.plan import ALIGNMENT, Buffer, Step
from numbajit.schedules.indexing import FIXED, INDEX, SCALAR, Axes, Divisor, Walker

_MOST_OPERATIONS = 2000


class Dimension(NamedTuple):
    extent: int
    # One for each operand, in elements.
    strides: tuple[int, ...]


class Operand(NamedTuple):
    """A `Buffer` that is walked, the integer at which `index()` starts, or a fixed value."""

    value: Any
    kind: str

    @property
    def itemsize(self) -> int:
        return int(self.value.dtype.itemsize) if self.kind == SCALAR else 0

    def moved(self, offset: int) -> Operand:
        if self.kind == SCALAR:
            return self._replace(value=self.value._replace(offset=self.value.offset + offset))
        return self._replace(value=self.value + offset) if self.kind == INDEX else self

    def misalignment(self, width: int, offset: int = 0) -> int:
        """How many bytes after a boundary for `width` elements the one at `offset` lies."""
        start = self.value.remainder + (self.value.offset + offset) * self.itemsize
        return int(start % min(ALIGNMENT, width * self.itemsize))


Group = list[Dimension]


def size(group: Sequence[Dimension]) -> int:
    return math.prod(dimension.extent for dimension in group)


def ceiling(count: int, each: int) -> int:
    return -(-count // each)


def power_of_two_from(number: int) -> int:
    """The least power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


def most_copies(operations: int) -> int:
    """How often a thread's code may repeat a function, past which only the compiler is slowed."""
    return power_of_two_from(_MOST_OPERATIONS // (2 * operations + 2))


def footprint(dimensions: Sequence[Dimension], operand: int) -> int:
    """How many distinct elements an operand has."""
    return size([dimension for dimension in dimensions if dimension.strides[operand]])


def largest_first(dimensions: Group, operands: list[Operand]) -> list[int]:
    """The numbers of the operands that are arrays, by their bytes."""
    arrays = (k for k, operand in enumerate(operands) if operand.kind == SCALAR)
    return sorted(arrays, key=lambda k: -footprint(dimensions, k) * operands[k].itemsize)


def pace(dimension: Dimension, leaders: Sequence[int]) -> float:
    """How far a dimension moves through memory, for the first of `leaders` that moves at all."""
    return next((abs(dimension.strides[k]) for k in leaders if dimension.strides[k]), math.inf)


def simplified(
    dimensions: Group, operands: list[Operand], leaders: Sequence[int]
) -> tuple[Group, list[Operand]]:
    """The same loop, reordered to walk `leaders` forwards through memory in few dimensions."""
    merged: Group = []
    for extent, strides in sorted(dimensions, key=lambda dimension: -pace(dimension, leaders)):
        if extent == 1:
            continue
        if next((strides[k] for k in leaders if strides[k]), 0) < 0:
            operands = [o.moved((extent - 1) * s) for o, s in zip(operands, strides, strict=True)]
            strides = tuple(-stride for stride in strides)
        if merged and merged[-1].strides == tuple(extent * stride for stride in strides):
            extent *= merged.pop().extent
        merged.append(Dimension(extent, strides))
    return padded(merged, len(operands)), operands


def is_vector(operands: Sequence[Operand], number: int, group: Group, width: int) -> bool:
    """Whether an array lies in aligned packs of `width` along the last of a loop's dimensions."""
    *others, along = group
    return (
        operands[number].kind == SCALAR
        and along.strides[number] == 1
        and along.extent % width == 0
        and not operands[number].misalignment(width)
        and all(d.strides[number] % width == 0 for d in others if d.extent > 1)
    )


def padded(group: Group, operands: int) -> Group:
    return group or [Dimension(1, (0,) * operands)]


class Writer:
    """Builds a step's arguments. Its arithmetic is 32 bits wide if every offset fits."""

    def __init__(
        self,
        dimensions: Sequence[Dimension],
        operands: Sequence[Operand],
        narrowest: DType = dtypes.int32,
    ) -> None:
        self.operands = operands
        spans = (
            sum((d.extent - 1) * abs(d.strides[k]) for d in dimensions)
            + (operand.value if operand.kind == INDEX else 0)
            for k, operand in enumerate(operands)
        )
        self.index_type: DType = (
            narrowest if max(size(dimensions), *spans) < SMALL else dtypes.int64
        )

    def axes(self, extents: Sequence[int]) -> Axes:
        return Axes(math.prod(extents), tuple(map(self._divisor, extents[1:])))

    def axes_of(self, group: Sequence[Dimension]) -> Axes:
        return self.axes([dimension.extent for dimension in group])

    def _divisor(self, extent: int) -> Divisor:
        bits, shift = self.index_type.bits, (extent - 1).bit_length()
        multiplier = (((1 << shift) - extent) << bits) // extent + 1
        return Divisor(extent, multiplier - (multiplier >> bits - 1 << bits), shift)

    def walker(
        self,
        number: int,
        groups: Sequence[Sequence[Dimension]],
        kind: str | None = None,
        fast: Collection[int] = (),
    ) -> Walker:
        """In the groups numbered `fast`, a last stride of 0, 1 or -1 is compiled in."""
        value, own_kind = self.operands[number]
        if own_kind == FIXED:
            return Walker(value, (), FIXED)
        strides: list[list[Any]] = [
            [dimension.strides[number] for dimension in group] for group in groups
        ]
        for group in fast:
            if abs(strides[group][-1]) <= 1:
                strides[group][-1] = Static(strides[group][-1])
        data = value._replace(shape=(), strides=()) if isinstance(value, Buffer) else value
        return Walker(data, tuple(map(tuple, strides)), kind or own_kind)

    def walkers(
        self,
        groups: Sequence[Sequence[Dimension]],
        fast: Collection[int],
        kind: str | None = None,
        chosen: Collection[int] = (),
    ) -> tuple[Walker, ...]:
        """A walker for each operand. Those numbered in `chosen` are read as `kind`."""
        kinds = (kind if k in chosen else None for k in range(len(self.operands)))
        return tuple(self.walker(k, groups, own, fast) for k, own in enumerate(kinds))

    def step(
        self,
        function: Any,
        arguments: tuple[Any, ...],
        blocks: int,
        threads: int,
        resident_blocks: int = 0,
    ) -> Step:
        geometry = Geometry((blocks, 1, 1), (threads, 1, 1))
        step = Step(function, arguments, geometry, ScalarSpec(self.index_type), small_grid=False)
        return step._replace(resident_blocks=resident_blocks)

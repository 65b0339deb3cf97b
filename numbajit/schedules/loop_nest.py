"""The loop nest of a call, on the host: its dimensions, and how each operand moves along them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.backends.contract import Geometry
from numbajit.dtypes import DType
from numbajit.request import SMALL, ScalarSpec, Static
from numbajit.runtime.plan import ALIGNMENT, Buffer, Scalar, Step
from numbajit.schedules.indexing import (
    FIXED,
    INDEX,
    LANES,
    SCALAR,
    STEADY,
    VECTOR,
    Axes,
    Cursor,
    Divisor,
    Values,
)
from numbajit.schedules.program import Program

_MOST_OPERATIONS = 2000


class Dimension(NamedTuple):
    extent: int
    # One for each operand, in elements.
    strides: tuple[int, ...]


class Table(Buffer):
    """An array that lookups read. A kernel gets only its pointer."""


class Lane(NamedTuple):
    """What is known of a lookup, which reads a table at some positions plus a shift."""

    # The numbers of sources: the table, and those that decide the shift and the mask.
    table: int
    deciding: tuple[int, ...]
    # A divisor of every shift.
    multiple: int
    is_masked: bool


class Positions(NamedTuple):
    """A layout whose offsets are an operand's values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    # If only the stretch in which a position lies matters: the positions where stretches begin.
    cuts: tuple[int, ...] | None = None
    # If they are a lookup's.
    lane: Lane | None = None


class Operand(NamedTuple):
    """A `Buffer` of elements, the `Positions` or layout of `index()`, or a fixed value."""

    value: Any
    kind: str = SCALAR

    @property
    def itemsize(self) -> int:
        return int(self.value.dtype.itemsize) if self.kind == SCALAR else 0

    @property
    def cuts(self) -> tuple[int, ...] | None:
        return self.value.cuts if isinstance(self.value, Positions) else None

    @property
    def lane(self) -> Lane | None:
        return self.value.lane if isinstance(self.value, Positions) else None

    def moved(self, offset: int) -> Operand:
        if self.kind == FIXED:
            return self
        return self._replace(value=self.value._replace(offset=self.value.offset + offset))

    def misalignment(self, width: int, offset: int = 0) -> int:
        """How many bytes after a boundary for `width` elements the one at `offset` lies."""
        start = self.value.remainder + (self.value.offset + offset) * self.itemsize
        return int(start % min(ALIGNMENT, width * self.itemsize))


def operand_of(value: Any) -> Operand:
    """How a program reads an argument that is not raw."""
    # Marking an array as read-only, or a number as small, would compile a second kernel in vain.
    if isinstance(value, Buffer):
        return Operand(value._replace(readonly=False))
    if isinstance(value, Scalar):
        value = value._replace(spec=value.spec._replace(small=False))
    return Operand(value, FIXED)


Group = list[Dimension]


class LoopNest(NamedTuple):
    """A program's loops. The operands are its sources and then its outputs. No group is empty."""

    program: Program
    # About how many instructions the program takes for an element.
    operations: int
    kept: Group
    reduced: Group
    operands: list[Operand]

    @property
    def dimensions(self) -> Group:
        return self.kept + self.reduced

    @property
    def sources(self) -> int:
        return len(self.program.sources)

    @property
    def most_copies(self) -> int:
        """How often a thread's code may repeat the program, past which only compiling slows."""
        return power_of_two_from(_MOST_OPERATIONS // (2 * self.operations + 2))

    @property
    def tables(self) -> Group:
        """The kept dimensions along which the outputs for columns differ."""
        return [d for d in self.kept if self.program.column_outputs and d.strides[-1]]

    @property
    def accumulator_bytes(self) -> int:
        return sum(dtype.itemsize for dtype in self.program.reducing[0].types)

    @property
    def leaders(self) -> list[int]:
        """The numbers of the source arrays, largest first."""
        return largest_first(self.dimensions, self.operands[: self.sources])

    @property
    def streams(self) -> list[int]:
        """The leaders, with each lookup of runs in place of its indices."""
        deciding = _deciding(self.operands)
        return [k for k in self.leaders if k not in deciding] + _runs(self.operands)

    @property
    def itemsizes(self) -> list[int]:
        """The size of an element of each stream."""
        operands = (self.operands[k] for k in self.streams)
        arrays = (self.operands[o.lane.table] if o.lane else o for o in operands)
        return [array.value.dtype.itemsize for array in arrays]

    def pace(self, dimension: Dimension) -> float:
        return _pace_of_all(dimension, self.operands, self.leaders)

    @property
    def reduces_fastest(self) -> bool:
        """Whether the dimension that is densest in memory is a reduced one."""
        reduced, kept = (self.pace(group[-1]) for group in (self.reduced, self.kept))
        return self.reduced[-1].extent > 1 and (reduced <= kept or self.kept[-1].extent == 1)


class ReductionSchedule:
    """One pass. The reduced dimensions may be split into parts, each with outputs of its own."""

    # How many blocks there are for each part.
    groups: int
    # Parts are added until there are this many blocks, but no block gets fewer bytes than this.
    wanted_blocks: int
    least_block_bytes: int

    def usable_parts(self, wanted: int) -> int:
        return wanted

    def step(self, nest: LoopNest, parts: Dimension) -> Step:
        """The launch for the nest that the schedule was made for, perhaps with other outputs."""
        raise NotImplementedError


def split_runs(runs: int, parts: int) -> tuple[int, int]:
    """Into how many parts to cut the runs of a reduction, and each run."""
    return (parts, 1) if parts <= runs else (runs, parts // runs)


def size(group: Sequence[Dimension]) -> int:
    return math.prod(dimension.extent for dimension in group)


def ceiling(count: int, each: int) -> int:
    return -(-count // each)


def power_of_two_from(number: int) -> int:
    """The least power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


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


def _runs(operands: Sequence[Operand]) -> list[int]:
    """The numbers of the lookups that read runs of neighbours, such as a table's rows."""
    return [k for k, o in enumerate(operands) if o.lane and 1 in map(abs, o.value.strides)]


def _deciding(operands: Sequence[Operand]) -> set[int]:
    """The numbers of the sources that tell where such runs lie."""
    return {n for k in _runs(operands) for n in operands[k].value.lane.deciding}


def _pace_of_all(dimension: Dimension, operands: list[Operand], leaders: Sequence[int]) -> float:
    """Like `pace`, but runs count as arrays, and a step among their indices is a long one."""
    deciding = _deciding(operands)
    own = pace(dimension, [*(k for k in leaders if k not in deciding), *_runs(operands)])
    return own if own < math.inf else pace(dimension, leaders) * SMALL


def simplified(
    dimensions: Group, operands: list[Operand], leaders: Sequence[int]
) -> tuple[Group, list[Operand]]:
    """The same loop, reordered to walk `leaders` forwards through memory in few dimensions."""
    merged: Group = []
    if leaders:
        dimensions = sorted(dimensions, key=lambda each: -_pace_of_all(each, operands, leaders))
    for extent, strides in dimensions:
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


def wide_lookups(operands: Sequence[Operand], group: Group, width: int) -> dict[int, str]:
    """The kinds of cursor with which lookups read aligned packs of `width` in one access each."""
    *others, along = group
    if width == 1 or along.extent % width:
        return {}

    def is_aligned(k: int, starts: Sequence[int]) -> bool:
        distances = [start - operands[k].value.offset for start in starts]
        distances += (d.strides[k] for d in others if d.extent > 1)
        return along.strides[k] == 1 and not math.gcd(*distances) % width

    steady = [k for k, o in enumerate(operands) if o.cuts is not None and is_aligned(k, o.cuts)]
    kinds = dict.fromkeys(steady, STEADY)
    for k, operand in enumerate(operands):
        if (lane := operand.lane) and is_aligned(k, [0]) and not lane.multiple % width:
            table = operands[lane.table].value
            pack_bytes = width * table.dtype.itemsize
            fits = pack_bytes <= min(ALIGNMENT, table.byte_range[1])
            is_uniform = all(n in steady or not along.strides[n] for n in lane.deciding)
            if fits and is_uniform and not table.remainder % pack_bytes:
                kinds[k] = LANES
    return kinds


def padded(group: Group, operands: int) -> Group:
    return group or [Dimension(1, (0,) * operands)]


class StepWriter:
    """Writes a loop nest as a step, whose arithmetic is 32 bits wide if every offset fits."""

    def __init__(self, nest: LoopNest, narrowest: DType = dtypes.int32) -> None:
        self.nest, dimensions = nest, nest.dimensions
        spans = (
            sum((d.extent - 1) * abs(d.strides[k]) for d in dimensions)
            + (abs(operand.value.offset) if operand.kind == INDEX else 0)
            for k, operand in enumerate(nest.operands)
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

    def cursor(
        self,
        number: int,
        groups: Sequence[Sequence[Dimension]],
        kind: str | None = None,
        fast: Collection[int] = (),
    ) -> Cursor:
        """An operand's cursor. In the `fast` groups, a last stride of 0, 1 or -1 is compiled in."""
        value, own_kind = self.nest.operands[number]
        if own_kind == FIXED:
            is_table = isinstance(value, Table)
            return Cursor(value._replace(shape=(), strides=()) if is_table else value, (), FIXED)
        strides: list[list[Any]] = [[d.strides[number] for d in group] for group in groups]
        for group in fast:
            if abs(strides[group][-1]) <= 1:
                strides[group][-1] = Static(strides[group][-1])
        data = value._replace(shape=(), strides=()) if own_kind == SCALAR else value.offset
        return Cursor(data, tuple(map(tuple, strides)), kind or own_kind)

    def cursors(
        self,
        groups: Sequence[Group],
        fast: Collection[int],
        vectors: Collection[int] = (),
        kinds: Mapping[int, str] | None = None,
    ) -> list[Cursor]:
        """A cursor for each operand. Those numbered in `vectors` move whole packs at once, and
        `kinds` has those of positions."""
        count = len(self.nest.operands)
        groups = [padded(group, count) for group in groups]
        kinds = {**dict.fromkeys(vectors, VECTOR), **(kinds or {})}
        return [self.cursor(k, groups, kinds.get(k), fast) for k in range(count)]

    def step(
        self,
        function: Any,
        cursors: list[Cursor],
        rest: Values,
        blocks: int,
        threads: int = 1,
        shares_cursors: bool = False,
    ) -> Step:
        """Launch `function(program, sources, targets, *rest)`.

        With `shares_cursors`, a source that is also a target is given as that target's number. LLVM
        vectorises an update in place only if it sees that both have the same strides.
        """
        sources: list[Any] = cursors[: self.nest.sources]
        targets = cursors[self.nest.sources :]
        if shares_cursors:
            sources = [Static(targets.index(x)) if x in targets else x for x in sources]
        arguments = Static(self.nest.program), tuple(sources), tuple(targets), *rest
        geometry = Geometry((blocks, 1, 1), (threads, 1, 1))
        return Step(function, arguments, geometry, ScalarSpec(self.index_type), small_grid=False)

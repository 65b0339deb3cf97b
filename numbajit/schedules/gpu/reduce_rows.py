"""GPU reductions of long rows: a team of neighbouring threads reads along each row."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import misalignment
from numbajit.request import Static
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.gpu.reduction import Batches, GpuSchedule, team_total
from numbajit.schedules.indexing import (
    THREADS,
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    offsets,
    read_all,
    read_pack,
    thread_number,
    upto,
    write_all,
)
from numbajit.schedules.loop_nest import (
    Dimension,
    LoopNest,
    StepWriter,
    ceiling,
    power_of_two_from,
    split_runs,
)
from numbajit.schedules.program import Program, empty, finish, fold

# A row is long from either of these on.
LONG_ROW_BYTES = 256
LONG_ROW_ELEMENTS = 96
# The groups of strides that each cursor has.
KEPT, PART, RUNS, ROW = range(4)


class RowGrid(NamedTuple):
    blocks: Axes
    kept: Axes
    # The reduced dimensions but for the last, and that one's extent.
    runs: Axes
    length: int
    # The threads that share an output: 2 ** `lane_bits` along a row, and 2 ** `team_bits` in all.
    lane_bits: int
    team_bits: int
    # How many of a row's packs, and how many runs, are one block's.
    block_packs: int
    block_runs: int


class RowLoads(NamedTuple):
    width: int
    batches: Batches
    # The number of a source whose rows may start off alignment, if there is one.
    anchor: int | None


def _batch(row: Values, first: Any, apart: Any, last: Any, width: int, count: int) -> Values:
    """Packs that start `apart` elements apart, and which count: with `last`, those up to there."""
    packs: Values = ()
    counts: Values = ()
    for number in upto(count):
        start = first + number * apart
        counts += (last is None or start <= last,)
        # Past the end the last pack is read again, as a branch would delay the load.
        at = start if last is None else min(start, last)
        packs += (read_pack(row, ROW, offsets(row, ROW, (at,)), width),)
    return packs, counts


@unroll(1)
def _add_row(
    program: Program,
    total: Values,
    row: Values,
    lane: Any,
    part: Any,
    grid: RowGrid,
    loads: RowLoads,
) -> Values:
    """Add a thread's share of a row."""
    width, (whole, last), anchor = loads
    length, lanes = grid.length, 1 << grid.lane_bits
    head = 0 if anchor is None else min(-misalignment(row[anchor].data, width) % width, length)
    packs, apart = (length - head) // width, lanes * width
    at = head + (part * grid.block_packs + lane) * width
    final = head + (min((part + 1) * grid.block_packs, packs) - 1) * width
    while whole and at + (whole - 1) * apart <= final:
        total = fold(program, total, *_batch(row, at, apart, None, width, whole))
        at += whole * apart
    while at <= final:
        total = fold(program, total, *_batch(row, at, apart, final, width, last))
        at += last * apart
    if anchor is not None and part == 0:
        while lane < length - packs * width:
            edge = if_then_else(lane < head, lane, lane + packs * width)
            total = fold(program, total, ((read_all(row, ROW, (edge,)),),), (True,))
            lane += lanes
    return total


@unroll(1)
def along_rows(
    program: Program, sources: Values, targets: Values, grid: RowGrid, loads: RowLoads
) -> None:
    group, run_part, row_part = block_coordinates(grid.blocks)
    thread, members = thread_number(grid.length), 1 << grid.team_bits
    output, member = group * THREADS + thread >> grid.team_bits, thread & members - 1
    [sweep] = program.reducing
    place, total = coordinates(grid.kept, output), empty(sweep)
    if output < grid.kept.size:
        inputs, lane = moved(sources, KEPT, place), thread & (1 << grid.lane_bits) - 1
        run = run_part * grid.block_runs + (member >> grid.lane_bits)
        while run < min((run_part + 1) * grid.block_runs, grid.runs.size):
            row = moved(inputs, RUNS, coordinates(grid.runs, run))
            total = _add_row(program, total, row, lane, row_part, grid, loads)
            run += members >> grid.lane_bits
    total = team_total(sweep, total, thread, members, THREADS)
    if member == 0 and output < grid.kept.size:
        part = run_part * grid.blocks.divisors[1].extent + row_part
        write_all(moved(targets, PART, (part,)), KEPT, place, finish(program, sources, total))


def _is_one_row(nest: LoopNest) -> bool:
    """Whether all is one row, a common case that takes the same kernel at every length."""
    return loop_nest.size(nest.kept) * len(nest.reduced) == 1


def suits(nest: LoopNest) -> bool:
    extent = nest.reduced[-1].extent
    itemsize = max(nest.itemsizes, default=1)
    is_long = extent >= LONG_ROW_ELEMENTS or extent * itemsize >= LONG_ROW_BYTES
    return (nest.reduces_fastest and is_long) or _is_one_row(nest)


class RowSchedule(GpuSchedule):
    def __init__(self, nest: LoopNest) -> None:
        super().__init__(nest)
        *runs, row = nest.reduced
        self.runs = loop_nest.size(runs)
        self.width, self.vectors, self.anchor = self._vectors(nest)
        packs = max(1, row.extent // self.width)
        # Enough lanes to read whole sectors, and more as long as each still has many packs.
        least = min(ceiling(packs, 4), ceiling(64, self.width * self.element_bytes))
        batch = self.batch_for(1, self.width)
        self.batches, many = Batches(batch, min(batch, 4)), max(16, 2 * batch)
        self.lanes = min(THREADS, power_of_two_from(max(least, packs // many)))
        together = max(1, min(self.runs, self.runs * ceiling(packs, self.lanes) // many))
        if loop_nest.size(nest.kept) * self.lanes * together < THREADS * self.wanted_blocks // 8:
            self.lanes = min(THREADS, max(self.lanes, power_of_two_from(packs // 4)))
            together = self.runs
        self.members = min(THREADS, self.lanes * power_of_two_from(together))
        self.groups = ceiling(loop_nest.size(nest.kept) * self.members, THREADS)

    def _vectors(self, nest: LoopNest) -> tuple[int, list[int], int | None]:
        """The width of a pack, the operands whose packs are one load, and the anchor."""
        *others, row = nest.dimensions
        if not nest.streams or row.strides[leader := nest.streams[0]] != 1:
            return 1, [], None
        if nest.operands[leader].lane:
            is_wide = leader in loop_nest.wide_lookups(nest.operands, nest.dimensions, self.widest)
            return self.widest if is_wide else 1, [], None

        def phase(k: int, width: int) -> tuple[float, ...]:
            """Where each row of an operand starts, modulo a pack."""
            start = nest.operands[k].misalignment(width) / nest.operands[k].itemsize
            return start, *(d.strides[k] % width for d in others if d.extent > 1)

        def is_even(width: int) -> bool:
            return not (is_one_row or any(phase(leader, width)) or row.extent % width)

        width, is_one_row = self.widest, _is_one_row(nest)
        while width > 1 and not (is_one_row or is_even(width)) and row.extent < 8 * width:
            width //= 2
        if width == 1 or not phase(leader, width)[0].is_integer():
            return 1, [], None
        alike = [k for k in nest.leaders if phase(k, width) == phase(leader, width)]
        return width, [k for k in alike if row.strides[k] == 1], None if is_even(width) else leader

    def _split(self, parts: int) -> tuple[int, int]:
        return split_runs(ceiling(self.runs, self.members // self.lanes), parts)

    def usable_parts(self, wanted: int) -> int:
        return math.prod(self._split(wanted))

    def step(self, nest: LoopNest, parts: Dimension) -> Step:
        *runs, row = nest.reduced
        run_parts, row_parts = self._split(parts.extent)
        writer = StepWriter(nest)
        aligned = self.width if self.anchor is None else 1
        wide = loop_nest.wide_lookups(nest.operands, nest.dimensions, aligned)
        cursors = writer.cursors([nest.kept, [parts], runs, [row]], [ROW], self.vectors, wide)
        # Whole rounds of the team, so that every part but the last starts aligned and ends full.
        round_packs = self.lanes * max(self.batches)
        grid = RowGrid(
            writer.axes([self.groups, run_parts, row_parts]),
            writer.axes_of(nest.kept),
            writer.axes_of(runs),
            row.extent,
            self.lanes.bit_length() - 1,
            self.members.bit_length() - 1,
            ceiling(row.extent // self.width, row_parts * round_packs) * round_packs,
            ceiling(self.runs, run_parts),
        )
        loads = Static(RowLoads(self.width, self.batches, self.anchor))
        step = writer.step(along_rows, cursors, (grid, loads), grid.blocks.size, THREADS)
        return step._replace(resident_blocks=self.resident_blocks)

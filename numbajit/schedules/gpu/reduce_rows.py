"""GPU reductions of long rows: a team of neighbouring threads reads along each row."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import misalignment, shuffle_xor
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import Static
from numbajit.runtime.plan import Step
from numbajit.schedules import accumulating, loop_nest
from numbajit.schedules.accumulating import Reducer, combine, empty, finish, fold, lift
from numbajit.schedules.gpu.reduction import WARP, Batches, GpuSchedule
from numbajit.schedules.indexing import (
    THREADS,
    VECTOR,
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
from numbajit.schedules.loop_nest import Dimension, Writer, ceiling, power_of_two_from
from numbajit.schedules.reducing import Reduction, split_runs

# A row is long from either of these on.
LONG_ROW_BYTES = 256
LONG_ROW_ELEMENTS = 96
# The groups of strides that each walker has.
KEPT, PART, RUNS, ROW = range(4)


class Layout(NamedTuple):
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


class Reading(NamedTuple):
    width: int
    batches: Batches
    # The number of a source whose rows may start off alignment, if there is one.
    anchor: int | None


def _fold_batch(
    reducer: Reducer, row: Values, first: Any, apart: Any, last: Any, width: int, count: int
) -> Values:
    """Packs that start `apart` elements apart. With `last`, only those that start up to there."""
    packs: Values = ()
    counts: Values = ()
    for number in upto(count):
        start = first + number * apart
        counts += (last is None or start <= last,)
        # Past the end the last pack is read again, as a branch would delay the load.
        at = start if last is None else min(start, last)
        packs += (read_pack(row, ROW, offsets(row, ROW, (at,)), width),)
    return fold(reducer, packs, counts)


@unroll(1)
def _add_row(
    reducer: Reducer,
    total: Values,
    row: Values,
    lane: Any,
    part: Any,
    layout: Layout,
    reading: Reading,
) -> Values:
    """Add a thread's share of a row."""
    width, (whole, last), anchor = reading
    length, lanes = layout.length, 1 << layout.lane_bits
    head = 0 if anchor is None else min(-misalignment(row[anchor].data, width) % width, length)
    packs, apart = (length - head) // width, lanes * width
    at = head + (part * layout.block_packs + lane) * width
    final = head + (min((part + 1) * layout.block_packs, packs) - 1) * width
    while whole and at + (whole - 1) * apart <= final:
        total = combine(reducer, total, _fold_batch(reducer, row, at, apart, None, width, whole))
        at += whole * apart
    while at <= final:
        total = combine(reducer, total, _fold_batch(reducer, row, at, apart, final, width, last))
        at += last * apart
    if anchor is not None and part == 0:
        while lane < length - packs * width:
            edge = if_then_else(lane < head, lane, lane + packs * width)
            total = combine(reducer, total, lift(reducer, read_all(row, ROW, (edge,))))
            lane += lanes
    return total


@unroll(1)
def _combine_team(reducer: Reducer, total: Values, thread: Any, members: Any) -> Values:
    """The first thread of each team gets the team's total."""
    distance = min(members, WARP) >> 1
    while distance > 0:
        total = combine(reducer, total, shuffle_xor(total, distance))
        distance >>= 1
    if members > WARP:
        warps = accumulating.allocate(shared_memory, THREADS // WARP, total)
        if thread % WARP == 0:
            accumulating.put(warps, thread // WARP, total)
        syncthreads()
        if thread & (members - 1) == 0:
            for other in range(1, members // WARP):
                total = combine(reducer, total, accumulating.get(warps, thread // WARP + other))
    return total


@unroll(1)
def along_rows(
    reducer: Reducer, sources: Values, targets: Values, layout: Layout, reading: Reading
) -> None:
    group, run_part, row_part = block_coordinates(layout.blocks)
    thread, members = thread_number(layout.length), 1 << layout.team_bits
    output, member = group * THREADS + thread >> layout.team_bits, thread & members - 1
    place, total = coordinates(layout.kept, output), empty(reducer)
    if output < layout.kept.size:
        sources, lane = moved(sources, KEPT, place), thread & (1 << layout.lane_bits) - 1
        run = run_part * layout.block_runs + (member >> layout.lane_bits)
        while run < min((run_part + 1) * layout.block_runs, layout.runs.size):
            row = moved(sources, RUNS, coordinates(layout.runs, run))
            total = _add_row(reducer, total, row, lane, row_part, layout, reading)
            run += members >> layout.lane_bits
    total = _combine_team(reducer, total, thread, members)
    if member == 0 and output < layout.kept.size:
        part = run_part * layout.blocks.divisors[1].extent + row_part
        write_all(moved(targets, PART, (part,)), KEPT, place, finish(reducer, total))


def _is_one_row(work: Reduction) -> bool:
    """This common case takes the same kernel at every length."""
    return loop_nest.size(work.kept) * len(work.reduced) == 1


def suits(work: Reduction) -> bool:
    extent = work.reduced[-1].extent
    itemsize = max((work.operands[k].itemsize for k in work.leaders), default=1)
    is_long = extent >= LONG_ROW_ELEMENTS or extent * itemsize >= LONG_ROW_BYTES
    return (work.reduces_fastest and is_long) or _is_one_row(work)


class Rows(GpuSchedule):
    def __init__(self, work: Reduction) -> None:
        super().__init__(work)
        *runs, row = work.reduced
        self.runs = loop_nest.size(runs)
        self.width, self.vectors, self.anchor = self._vectors(work)
        packs = max(1, row.extent // self.width)
        # Enough lanes to read whole sectors, and more as long as each still has many packs.
        least = min(ceiling(packs, 4), ceiling(64, self.width * self.element_bytes))
        batch = self.batch_for(1, self.width)
        self.batches, many = Batches(batch, min(batch, 4)), max(16, 2 * batch)
        self.lanes = min(THREADS, power_of_two_from(max(least, packs // many)))
        together = max(1, min(self.runs, self.runs * ceiling(packs, self.lanes) // many))
        if loop_nest.size(work.kept) * self.lanes * together < THREADS * self.wanted_blocks // 8:
            self.lanes = min(THREADS, max(self.lanes, power_of_two_from(packs // 4)))
            together = self.runs
        self.members = min(THREADS, self.lanes * power_of_two_from(together))
        self.groups = ceiling(loop_nest.size(work.kept) * self.members, THREADS)

    def _vectors(self, work: Reduction) -> tuple[int, list[int], int | None]:
        """The width of a pack, the operands whose packs are one load, and the anchor."""
        *others, row = [*work.kept, *work.reduced]
        if not work.leaders or row.strides[leader := work.leaders[0]] != 1:
            return 1, [], None

        def phase(k: int, width: int) -> tuple[float, ...]:
            """Where each row of an operand starts, modulo a pack."""
            start = work.operands[k].misalignment(width) / work.operands[k].itemsize
            return start, *(d.strides[k] % width for d in others if d.extent > 1)

        def is_even(width: int) -> bool:
            return not (is_one_row or any(phase(leader, width)) or row.extent % width)

        width, is_one_row = self.widest, _is_one_row(work)
        while width > 1 and not (is_one_row or is_even(width)) and row.extent < 8 * width:
            width //= 2
        if width == 1 or not phase(leader, width)[0].is_integer():
            return 1, [], None
        alike = [k for k in work.leaders if phase(k, width) == phase(leader, width)]
        return width, [k for k in alike if row.strides[k] == 1], None if is_even(width) else leader

    def _split(self, parts: int) -> tuple[int, int]:
        return split_runs(ceiling(self.runs, self.members // self.lanes), parts)

    def usable_parts(self, wanted: int) -> int:
        return math.prod(self._split(wanted))

    def step(self, reducer: Reducer, work: Reduction, parts: Dimension) -> Step:
        *outer, row = work.reduced
        runs = loop_nest.padded(outer, len(work.operands))
        run_parts, row_parts = self._split(parts.extent)
        writer = Writer([*work.kept, *work.reduced], work.operands)
        walkers = writer.walkers([work.kept, [parts], runs, [row]], [ROW], VECTOR, self.vectors)
        # Whole rounds of the team, so that every part but the last starts aligned and ends full.
        round_packs = self.lanes * max(self.batches)
        layout = Layout(
            writer.axes([self.groups, run_parts, row_parts]),
            writer.axes_of(work.kept),
            writer.axes_of(runs),
            row.extent,
            self.lanes.bit_length() - 1,
            self.members.bit_length() - 1,
            ceiling(row.extent // self.width, row_parts * round_packs) * round_packs,
            ceiling(self.runs, run_parts),
        )
        reading = Static(Reading(self.width, self.batches, self.anchor))
        arguments = reducer, walkers[: work.sources], walkers[work.sources :], layout, reading
        return writer.step(along_rows, arguments, layout.blocks.size, THREADS, self.resident_blocks)

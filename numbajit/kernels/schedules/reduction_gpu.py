"""Reductions on a GPU. Neighbouring threads read along a row, or across columns.

No atomics are used, and the order of combination depends only on the layout, so results repeat.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbajit.artifact import Static
from numbajit.kernels.schedules import accumulating, space
from numbajit.kernels.schedules.accumulating import Reducer, combine, empty, finish, get, lift, put
from numbajit.kernels.schedules.reducing import Reduction, Schedule, split_runs
from numbajit.kernels.schedules.space import Dimension, Writer, ceiling, power_of_two_from
from numbajit.kernels.schedules.walking import (
    THREADS,
    VECTOR,
    Axes,
    Values,
    block_coordinates,
    column,
    coordinates,
    moved,
    offset,
    read_all,
    read_run,
    thread_number,
    upto,
    write_all,
)
from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import misalignment, shuffle_xor
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.runtime.plan import ALIGNMENT, Step

WARP = 32
WANTED_BLOCKS = 4096
LEAST_BLOCK_BYTES = 32 << 10
# A thread loads up to this much, in up to this many elements, before it uses any.
BYTES_IN_FLIGHT = 64
MOST_IN_FLIGHT = 32
# A row that is no longer than this is one thread's work.
SHORT_ROW = 8
# The groups of strides that each walker has.
KEPT, PART, RUNS, ROW = range(4)
REDUCED = RUNS


class Team(NamedTuple):
    """The threads that share an output: 2 ** `row_bits` along a row, and 2 ** `bits` in all."""

    row_bits: int
    bits: int


class Share(NamedTuple):
    """How a block's part is cut from a row's packs, and from the rows."""

    row_parts: int
    packs: int
    runs: int


def _lift_pack(reducer: Reducer, packs: Values, width: int) -> Values:
    total = lift(reducer, column(packs, 0))
    for number in upto(width)[1:]:
        total = combine(reducer, total, lift(reducer, column(packs, number)))
    return total


def _read_packs(sources: Values, group: int, starts: Values, width: int) -> Values:
    packs: Values = ()
    for source, start in zip(sources, starts):
        packs += (read_run(source, group, start, width),)
    return packs


def _offsets(sources: Values, group: int, place: Values) -> Values:
    found: Values = ()
    for source in sources:
        found += (offset(source, group, place),)
    return found


@unroll(1)
def _add_row(
    reducer: Reducer,
    total: Values,
    row: Values,
    length: Any,
    lane: Any,
    lanes: Any,
    part: Any,
    share: Share,
    width: int,
    batch: int,
    anchor: Any,
) -> Values:
    """Add a thread's share of a row. `anchor` numbers a source whose rows may be off alignment."""
    head = 0 if anchor is None else min(-misalignment(row[anchor].data, width) % width, length)
    packs = (length - head) // width
    pack, end = part * share.packs + lane, min((part + 1) * share.packs, packs)
    while pack < end:
        loaded: Values = ()
        for number in upto(batch):
            # Past the end the last pack is read again and ignored, as a branch would delay the load.
            first = head + min(pack + number * lanes, end - 1) * width
            loaded += (_read_packs(row, ROW, _offsets(row, ROW, (first,)), width),)
        for number in upto(batch):
            grown = combine(reducer, total, _lift_pack(reducer, loaded[number], width))
            total = if_then_else(number == 0 or pack + number * lanes < end, grown, total)
        pack += batch * lanes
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
            put(warps, thread // WARP, total)
        syncthreads()
        if thread & (members - 1) == 0:
            for other in range(1, members // WARP):
                total = combine(reducer, total, get(warps, thread // WARP + other))
    return total


@unroll(1)
def along_rows(
    reducer: Reducer,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    runs: Axes,
    length: Any,
    team: Team,
    share: Share,
    width: int,
    batch: int,
    anchor: Any,
) -> None:
    group, run_part, row_part = block_coordinates(blocks)
    thread, lanes, members = thread_number(length), 1 << team.row_bits, 1 << team.bits
    output, member = group * THREADS + thread >> team.bits, thread & members - 1
    place, total = coordinates(kept, output), empty(reducer)
    if output < kept.size:
        sources = moved(sources, KEPT, place)
        run, end = (
            run_part * share.runs + (member >> team.row_bits),
            min((run_part + 1) * share.runs, runs.size),
        )
        while run < end:
            row = moved(sources, RUNS, coordinates(runs, run))
            total = _add_row(
                reducer,
                total,
                row,
                length,
                thread & lanes - 1,
                lanes,
                row_part,
                share,
                width,
                batch,
                anchor,
            )
            run += members >> team.row_bits
    total = _combine_team(reducer, total, thread, members)
    if member == 0 and output < kept.size:
        part = run_part * share.row_parts + row_part
        write_all(moved(targets, PART, (part,)), KEPT, place, finish(reducer, total))


@unroll(1)
def _combine_depth(
    reducer: Reducer, totals: Values, thread: Any, level: Any, depth: Any, lanes: Any
) -> Values:
    """Combine the threads that lie `lanes` apart, into those at level 0."""
    shared = accumulating.allocate(shared_memory, (len(totals), THREADS), totals[0])
    while depth > 1:
        half = depth + 1 >> 1
        if half <= level < depth:
            for number, total in enumerate(totals):
                put(shared, (number, thread), total)
        syncthreads()
        if level + half < depth:
            grown: Values = ()
            for number, total in enumerate(totals):
                grown += (combine(reducer, total, get(shared, (number, thread + half * lanes))),)
            totals = grown
        depth = half
    return totals


def _read_columns(columns: Values, place: Values, width: int) -> Values:
    """The inputs for each of a thread's outputs, at one place in the reduced dimensions."""
    inputs: Values = ()
    if len(columns) == width:
        for sources in columns:
            inputs += (read_all(sources, REDUCED, place),)
        return inputs
    packs = _read_packs(columns[0], KEPT, _offsets(columns[0], REDUCED, place), width)
    for number in upto(width):
        inputs += (column(packs, number),)
    return inputs


@unroll(1)
def across_columns(
    reducer: Reducer,
    sources: Values,
    targets: Values,
    blocks: Axes,
    threads: Axes,
    teams: Any,
    kept: Axes,
    reduced: Axes,
    share: Any,
    width: int,
    adjacent: bool,
    batch: int,
    is_deep: bool,
) -> None:
    """A thread has `width` outputs: `adjacent` ones, or ones a row of lanes apart."""
    group, part = block_coordinates(blocks)
    thread = thread_number(share)
    team, level, lane = coordinates(threads, thread)
    depth, lanes = threads.divisors[0].extent, threads.divisors[1].extent
    first = (group * teams + team) * lanes * width + (lane * width if adjacent else lane)
    apart, columns = 1 if adjacent else lanes, ()
    for number in upto(1 if adjacent else width):
        # Threads past the last output read that one's inputs again, and store nothing.
        output = min(first + number * apart, kept.size - (width if adjacent else 1))
        columns += (moved(sources, KEPT, coordinates(kept, output)),)  # type: ignore[assignment]
    totals = (empty(reducer),) * width
    at, end = part * share + level, min((part + 1) * share, reduced.size)
    while at < end:
        loaded: Values = ()
        for step in upto(batch):
            loaded += (
                _read_columns(
                    columns, coordinates(reduced, min(at + step * depth, end - 1)), width
                ),
            )
        for step in upto(batch):
            grown: Values = ()
            for total, inputs in zip(totals, loaded[step]):
                grown += (combine(reducer, total, lift(reducer, inputs)),)
            totals = if_then_else(step == 0 or at + step * depth < end, grown, totals)
        at += batch * depth
    if is_deep:
        totals = _combine_depth(reducer, totals, thread, level, depth, lanes)
    for number, total in enumerate(totals):
        if level == 0 and first + number * apart < kept.size:
            place = coordinates(kept, first + number * apart)
            write_all(moved(targets, PART, (part,)), KEPT, place, finish(reducer, total))


class _OnGpu(Schedule):
    def __init__(self, work: Reduction) -> None:
        self.wanted_blocks, self.least_block_bytes = WANTED_BLOCKS, LEAST_BLOCK_BYTES
        self.element_bytes = sum(work.operands[k].itemsize for k in work.leaders) or 1
        self.widest = ALIGNMENT // max(
            (work.operands[k].itemsize for k in work.leaders), default=ALIGNMENT
        )

    def batch_for(self, width: int, steps: int) -> int:
        """How many loads of `width` elements a thread makes at once, if it makes `steps` in all."""
        wanted = power_of_two_from(ceiling(BYTES_IN_FLIGHT, width * self.element_bytes))
        return max(1, min(wanted, MOST_IN_FLIGHT // width, 8, power_of_two_from(steps)))


class _Rows(_OnGpu):
    def __init__(self, work: Reduction) -> None:
        super().__init__(work)
        *runs, row = work.reduced
        others, self.runs = work.kept + runs, space.size(runs)
        self.width, self.vectors, self.anchor = 1, [], None
        leader = work.leaders[0] if work.leaders else None
        if leader is not None and row.strides[leader] == 1:
            self._choose_vectors(work, leader, row, [d for d in others if d.extent > 1])
        packs = max(1, row.extent // self.width)
        # Enough lanes to read whole sectors, and more as long as each still has several packs.
        least = min(power_of_two_from(packs), ceiling(64, self.width * self.element_bytes))
        self.lanes = min(THREADS, max(power_of_two_from(least), power_of_two_from(packs // 16)))
        self.members = min(
            THREADS, self.lanes * power_of_two_from(self.runs * ceiling(packs, self.lanes) // 16)
        )
        self.members = min(self.members, self.lanes * power_of_two_from(self.runs))
        if space.size(work.kept) * self.members < THREADS * WANTED_BLOCKS // 8:  # too few threads
            self.lanes = min(THREADS, max(self.lanes, power_of_two_from(packs // 4)))
            self.members = min(THREADS, self.lanes * power_of_two_from(self.runs))
        self.batch = self.batch_for(self.width, max(4, ceiling(packs, self.lanes)))
        self.groups = ceiling(space.size(work.kept) * self.members, THREADS)

    def _choose_vectors(
        self, work: Reduction, leader: int, row: Dimension, others: list[Dimension]
    ) -> None:
        def phase(k: int, width: int) -> tuple[float, ...]:
            """Where each row of an operand starts, modulo a pack."""
            start = work.operands[k].misalignment(width) / work.operands[k].itemsize
            return start, *(dimension.strides[k] % width for dimension in others)

        def is_even(width: int) -> bool:
            return not any(phase(leader, width)) and row.extent % width == 0

        width = self.widest
        while width > 1 and not is_even(width) and row.extent < 8 * width:
            width //= 2
        if width > 1 and phase(leader, width)[0].is_integer():
            self.width, self.anchor = width, None if is_even(width) else leader
            self.vectors = [
                k
                for k in work.leaders
                if row.strides[k] == 1 and phase(k, width) == phase(leader, width)
            ]

    def _split(self, parts: int) -> tuple[int, int]:
        return split_runs(ceiling(self.runs, self.members // self.lanes), parts)

    def usable_parts(self, wanted: int) -> int:
        return math.prod(self._split(wanted))

    def step(self, reducer: Reducer, work: Reduction, parts: Dimension) -> Step:
        *outer, row = work.reduced
        runs, (run_parts, row_parts) = (
            space.padded(outer, len(work.operands)),
            self._split(parts.extent),
        )
        writer = Writer([*work.kept, *work.reduced], work.operands)
        groups = [work.kept, [parts], runs, [row]]
        walkers = tuple(
            writer.walker(k, groups, VECTOR if k in self.vectors else None, fast=[ROW])
            for k in range(len(work.operands))
        )
        # Whole rounds of the team, so that every part but the last starts aligned and ends full.
        packs = ceiling(ceiling(row.extent // self.width, row_parts), self.lanes) * self.lanes
        blocks = writer.axes([self.groups, run_parts, row_parts])
        layout = (
            *(blocks, writer.axes_of(work.kept), writer.axes_of(runs), row.extent),
            Team(self.lanes.bit_length() - 1, self.members.bit_length() - 1),
            Share(row_parts, packs, ceiling(self.runs, run_parts)),
            *map(Static, (self.width, self.batch, self.anchor)),
        )
        return writer.step(
            along_rows,
            (reducer, walkers[: work.sources], walkers[work.sources :], *layout),
            blocks.size,
            THREADS,
        )


class _Columns(_OnGpu):
    def __init__(self, work: Reduction) -> None:
        super().__init__(work)
        inner, outputs, rows = work.kept[-1], space.size(work.kept), space.size(work.reduced)
        most = max(1, power_of_two_from(64 // work.accumulator_bytes + 1) // 2)
        self.width = min(self.widest, most)
        while self.width > 1 and not (work.leaders and self._is_vector(work, work.leaders[0])):
            self.width //= 2
        self.adjacent = self.width > 1 and self.width * self.element_bytes >= 4
        self.vectors = [k for k in work.leaders if self.adjacent and self._is_vector(work, k)]
        if not self.adjacent:
            is_wide = inner.extent >= 4 * WARP or (rows <= 4 * SHORT_ROW and outputs >= 4 * THREADS)
            self.width = min(most, 4) if is_wide else 1
        packs = ceiling(inner.extent, self.width if self.adjacent else 1)
        self.lanes = packs if packs <= 2 * WARP else WARP
        # Deep enough to fill cache lines when the columns are few, and deeper while the threads
        # are too few and each would still have several rows.
        row_bytes = self.lanes * self.element_bytes * (self.width if self.adjacent else 1)
        to_fill = ceiling(128, row_bytes) if rows > SHORT_ROW else 1
        to_occupy = min(rows // 8, ceiling(THREADS * WANTED_BLOCKS * self.width, outputs))
        self.depth = max(1, min(THREADS // self.lanes, rows, max(to_fill, to_occupy)))
        if self.depth == 1:
            self.lanes = THREADS
        self.teams = min(
            THREADS // (self.lanes * self.depth), ceiling(outputs, self.lanes * self.width)
        )
        self.batch = self.batch_for(self.width, max(2, ceiling(rows, self.depth)))
        self.groups = ceiling(outputs, self.teams * self.lanes * self.width)

    def _is_vector(self, work: Reduction, k: int) -> bool:
        *others, inner = [*work.reduced, *work.kept]
        rows_align = (
            all(d.strides[k] % self.width == 0 for d in others) and inner.extent % self.width == 0
        )
        return (
            inner.strides[k] == 1 and rows_align and not work.operands[k].misalignment(self.width)
        )

    def step(self, reducer: Reducer, work: Reduction, parts: Dimension) -> Step:
        writer = Writer([*work.kept, *work.reduced], work.operands)
        groups = [work.kept, [parts], work.reduced]
        walkers = tuple(
            writer.walker(k, groups, VECTOR if k in self.vectors else None, fast=[KEPT])
            for k in range(len(work.operands))
        )
        blocks, threads = (
            writer.axes([self.groups, parts.extent]),
            writer.axes([self.teams, self.depth, self.lanes]),
        )
        share = ceiling(ceiling(space.size(work.reduced), parts.extent), self.depth) * self.depth
        layout = (
            *(
                blocks,
                threads,
                self.teams,
                writer.axes_of(work.kept),
                writer.axes_of(work.reduced),
                share,
            ),
            *map(Static, (self.width, self.adjacent, self.batch, self.depth > 1)),
        )
        return writer.step(
            across_columns,
            (reducer, walkers[: work.sources], walkers[work.sources :], *layout),
            blocks.size,
            threads.size,
        )


def schedule(work: Reduction) -> Schedule:
    is_row = work.reduces_fastest and (
        work.reduced[-1].extent > SHORT_ROW or space.size(work.kept) * len(work.reduced) == 1
    )
    return _Rows(work) if is_row else _Columns(work)

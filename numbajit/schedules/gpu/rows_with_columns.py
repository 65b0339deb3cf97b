"""Fused kernels that go over each row and also total the columns, on a GPU.

There are only as many blocks as run at once, and each team takes one row in each *turn*. A thread
has the same columns in every row, so their totals stay in its registers until the last turn.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.control import unroll
from numbajit.primitives.internal import tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import Static
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import allocate
from numbajit.schedules.gpu.multipass_rows import (
    KEPT,
    ROW,
    RowPacks,
    Share,
    after_reducing,
    packed,
    results_of,
    whole_share,
)
from numbajit.schedules.gpu.reduce_columns import combine_levels
from numbajit.schedules.gpu.reduction import WARP
from numbajit.schedules.gpu.row_teams import Team, rounded_packs
from numbajit.schedules.indexing import (
    THREADS,
    Axes,
    Values,
    advanced,
    block_coordinates,
    column,
    coordinates,
    moved,
    offsets,
    thread_number,
    upto,
    write_all,
    write_pack,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling, power_of_two_from
from numbajit.schedules.program import (
    Program,
    Sweep,
    by_role,
    empty,
    picked,
    row_inputs,
    row_outputs,
    start_row,
    with_element,
)

# How much a thread keeps of its columns: their elements, and their totals.
_MOST_BYTES, _BYTES_WITHOUT_A_REDUCTION = 304, 96
_MOST_THREADS, _MOST_PACKS = 512, 8
# A multiprocessor's registers, and how many a thread needs beside those for its columns.
_REGISTERS, _OTHER_REGISTERS = 1 << 16, 40
# With fewer turns, the partial totals would be a large part of all that is moved.
_FEWEST_TURNS = 2
_WAVES = 4
# Levels are combined through this much shared memory for each thread.
_SHARED_BYTES = 64


class Turns(NamedTuple):
    # Without a reduction along the row, a team's blocks have nothing to do with one another.
    team: Team
    # The numbers of the sources that are read at the start of a row.
    streams: tuple[int, ...]
    # Whether that is done a turn ahead, so that memory is busy while the team computes.
    reads_ahead: bool
    # How many of a thread's totals the teams of a block combine at once.
    batch: int


def _fetched(program: Program, sources: Values, share: Share, streams: Values) -> Values:
    """A row's inputs, and what a thread holds of it before the first sweep."""

    def held(pack: Values) -> Values:
        return tuple_map(lambda number: packed(column(pack[2], number), 0), upto(len(streams)))

    packs = whole_share(picked(sources, streams), share)
    return row_inputs(program, sources, ROW), tuple_map(held, packs)


def _last_sweep(
    program: Program, known: Values, held: Values, pack: Values, targets: Values, totals: Values
) -> Values:
    """Store a pack's outputs, and return its columns' totals."""
    (exists, place, inputs), last = pack, program.last
    results = results_of(program, last, known, held, inputs)
    if exists:
        write_pack(targets, ROW, offsets(targets, ROW, place), results)
    return tuple_map(lambda total, wanted: with_element(last, total, wanted), totals, results)


def _of_block(sweep: Sweep, totals: Values, thread: Any, turns: Turns) -> Values:
    """For the block's first team: each pack's totals, combined with those of the other teams."""
    lanes, width, batch = turns.team.threads, turns.team.width, turns.batch
    shared, found = allocate(shared_memory, (batch, THREADS), totals[0][0]), ()
    for pack in totals:
        own: Values = ()
        for start in upto(width)[::batch]:
            some = pack[start : start + batch]
            own += combine_levels(
                sweep, some, shared, thread, thread // lanes, THREADS // lanes, lanes
            )
            syncthreads()
        found += (own,)  # type: ignore[assignment]
    return found


@unroll(1)
def in_turns(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    row: Axes,
    rows: int,
    zero: Any,
    turns: Turns,
) -> None:
    """`rows` is the number in each table."""
    team, streams, reads_ahead, _ = turns
    thread, (table, part, rank) = thread_number(row.size), block_coordinates(blocks)
    teams, level = max(THREADS // team.threads, 1), thread // team.threads
    share = Share(row, team, rank * team.threads + thread % team.threads, 0, row.size)
    of_elements, of_rows, partials = by_role(program, targets)

    def fetched(number: Any) -> Values:
        return _fetched(program, moved(sources, KEPT, coordinates(kept, number)), share, streams)

    parts = blocks.divisors[0].extent
    first, step, end = table * rows + part * teams, parts * teams, (table + 1) * rows
    coming = fetched(first + level)
    totals = ((empty(program.last),) * team.width,) * team.packs
    while first < end:
        number, (inputs, held) = first + level, coming
        if reads_ahead and number + step < end:
            coming = fetched(number + step)
        # A team without a row repeats its last, so that it comes to every shuffle and barrier.
        place = coordinates(kept, min(number, end - 1))
        own, known = moved(sources, KEPT, place), start_row(program, inputs)
        known, held = after_reducing(program, own, share, known, held, (thread, rank), zero)
        if len(program.reducing) == 1 and team.threads > WARP:
            syncthreads()  # the next turn's total goes through the same shared memory
        if number < end:
            outputs, grown = moved(of_elements, KEPT, place), ()
            packs = whole_share(picked(own, program.last.loads), share)
            for holding, pack, total in zip(held, packs, totals):
                grown += (_last_sweep(program, known, holding, pack, outputs, total),)  # type: ignore[assignment]
            totals = grown
            if share.member == 0:
                write_all(moved(of_rows, KEPT, place), ROW, (0,), row_outputs(program, known))
        if not reads_ahead and number + step < end:
            coming = fetched(number + step)
        first += step

    if teams > 1:
        totals = _of_block(program.last, totals, thread, turns)
    partials = advanced(partials, (table * parts + part) * row.size)
    for (exists, place, _), total in zip(whole_share((), share), totals):
        if exists and level == 0:
            write_pack(partials, ROW, offsets(partials, ROW, place), total)


class TurnSchedule:
    def __init__(self, nest: LoopNest, multiprocessors: int) -> None:
        self.packs = packs = RowPacks(nest, may_anchor=False)
        self.tables = loop_nest.size(nest.tables)
        self.rows = loop_nest.size(nest.kept) // self.tables
        total_bytes = sum(max(dtype.itemsize, 4) for dtype in nest.program.last.types)
        # A team with room to read ahead is best, unless more of its lanes would be idle.
        sizes = (copies * packs.held_bytes + total_bytes for copies in (2, 1))
        teams = (_team_for(nest, self.rows, packs.width, size) for size in sizes)
        team = min(teams, key=lambda team: team.threads * team.blocks * team.packs)
        held, totals = (team.packs * team.width * n for n in (packs.held_bytes, total_bytes))
        reads_ahead = 2 * held + totals <= _MOST_BYTES
        batch = min(team.width, power_of_two_from(_SHARED_BYTES // total_bytes + 1) // 2 or 1)
        self.turns = Turns(team, packs.streams, reads_ahead, batch)
        self.threads = max(team.threads, THREADS)
        registers = ((1 + reads_ahead) * held + totals) // 4 + _OTHER_REGISTERS
        self.resident = max(1, _REGISTERS // (registers * self.threads))
        # Every team has a row in the first turn.
        most = self.rows * team.threads // (self.threads * _FEWEST_TURNS)
        room, each = multiprocessors * self.resident, self.tables * team.blocks
        # If the blocks for one part fill much of the machine, several waves of them fill it best.
        wanted = room // each if room >= _WAVES * each else ceiling(_WAVES * room, each)
        self.parts = max(1, min(most, wanted))

    def step(self, nest: LoopNest) -> Step:
        """The launch for the nest that the schedule was made for, with its partial totals."""
        (program, _, kept, row, operands), team = nest, self.turns.team
        holding = self.packs.holding(program, self.packs.streams)
        writer = StepWriter(nest._replace(program=holding))
        partials = range(len(operands) - len(program.last.totals), len(operands))
        vectors = [*self.packs.vectors, *partials] if team.width > 1 else []
        wide = loop_nest.wide_lookups(operands, nest.dimensions, team.width)
        cursors = writer.cursors([kept, row], [ROW], vectors, wide)
        blocks = writer.axes([self.tables, self.parts, team.blocks])
        rest = blocks, writer.axes_of(kept), writer.axes_of(row), self.rows, 0, Static(self.turns)
        step = writer.step(in_turns, cursors, rest, blocks.size, self.threads)
        return step._replace(resident_blocks=self.resident)


def _team_for(nest: LoopNest, rows: int, width: int, column_bytes: int) -> Team:
    """`column_bytes` is how much of a thread's registers an element and its totals take."""
    packs = loop_nest.size(nest.reduced) // width
    room = _MOST_BYTES if nest.program.reducing else _BYTES_WITHOUT_A_REDUCTION
    most = max(1, min(room // column_bytes, nest.most_copies, _MOST_PACKS * width) // width)
    # Neighbours should read from the same sectors, and a block has no more teams than rows.
    fewest = max(min(8, packs // 2), ceiling(THREADS, rows))
    threads, blocks = power_of_two_from(max(ceiling(packs, most), fewest)), 1
    if threads > THREADS and not nest.program.reducing:
        threads, blocks = THREADS, ceiling(packs, THREADS * most)
    threads = min(threads, _MOST_THREADS)
    return Team(threads, blocks, rounded_packs(ceiling(packs, threads * blocks)), width, True)

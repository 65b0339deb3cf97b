"""Fused kernels that go over each row several times, on a GPU. A team of threads takes a row.

If the row fits the team's registers it is read once. Otherwise each pass reads it again, starting
with the end that the last one left in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.primitives.casts import uint16, uint32
from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import (
    dtype_of,
    misalignment,
    reinterpret,
    tuple_map,
)
from numbajit.request import MOST_THREADS_PER_BLOCK, Static
from numbajit.runtime.plan import ALIGNMENT, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import combine, combine_all, converted
from numbajit.schedules.gpu.reduction import LIGHT_COPIES, team_total
from numbajit.schedules.gpu.row_teams import (
    Team,
    cluster_total,
    fewer_packs,
    join_cluster,
    team_for,
)
from numbajit.schedules.indexing import (
    INDEX,
    SCALAR,
    THREADS,
    Axes,
    Values,
    block_coordinates,
    column,
    coordinates,
    moved,
    offsets,
    read_pack,
    thread_number,
    upto,
    write_all,
    write_pack,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling
from numbajit.schedules.program import (
    Instruction,
    Program,
    Sweep,
    after_sweep,
    call,
    empty,
    for_element,
    picked,
    row_inputs,
    row_outputs,
    start_row,
)
from numbajit.schedules.program_builder import holding_rows

# The groups of strides that each cursor has.
KEPT, ROW = range(2)
# From this length on, a row that is off alignment is read in aligned packs and two ragged ends.
_LONG_ROW = 2048


class Share(NamedTuple):
    """A thread's share of a row, whose packs lie from `start` up to `end`."""

    row: Axes
    team: Team
    member: Any
    start: Any
    end: Any


def _share(operands: Values, row: Axes, team: Team, member: Any) -> Share:
    if team.anchor is None:
        return Share(row, team, member, 0, row.size)
    start = -misalignment(operands[team.anchor].data, team.width) % team.width
    return Share(row, team, member, start, row.size - (row.size - start) % team.width)


def _pack(cursors: Values, row: Axes, exists: Any, position: Any, width: int) -> Values:
    place = coordinates(row, position)
    return exists, place, read_pack(cursors, ROW, offsets(cursors, ROW, place), width)


def _packs(cursors: Values, share: Share, first: Any, sure: int) -> Values:
    """For each pack: whether it exists, its place, and its inputs. The first `sure` all exist."""
    (row, team, _, _, end), packs = share, ()
    for number in upto(team.packs):
        position = first + number * team.threads * team.blocks * team.width
        # Past the end the last pack is read again, as a branch would delay the load.
        at = position if number < sure else min(position, end - team.width)
        packs += (_pack(cursors, row, number < sure or position < end, at, team.width),)  # type: ignore[assignment]
    return packs


def _ends(cursors: Values, share: Share) -> Values:
    """A pack of one element from before `start` or after `end`, if the team has an anchor."""
    row, team, member, start, end = share
    if team.anchor is None:
        return ()
    position = if_then_else(member < start, member, member - start + end)
    return (_pack(cursors, row, position < row.size, min(position, row.size - 1), 1),)


def whole_share(cursors: Values, share: Share) -> Values:
    """All the thread's packs, if its team holds the row."""
    team, first = share.team, share.start + share.member * share.team.width
    return _packs(cursors, share, first, fewer_packs(team.packs)) + _ends(cursors, share)


@unroll(1)
def _visit_packs(visit: Any, cursors: Values, share: Share, is_backwards: bool) -> None:
    """Call `visit` on the thread's packs, as many at once as it takes."""
    team = share.team
    if team.holds_row:
        visit(whole_share(cursors, share))
        return
    first = share.start + share.member * team.width
    step = team.packs * team.threads * team.blocks * team.width
    turns = (share.end - share.start) // step
    for turn in range(turns):
        at = first + (turns - 1 - turn if is_backwards else turn) * step
        visit(_packs(cursors, share, at, team.packs))
    if first + turns * step < share.end:
        visit(_packs(cursors, share, first + turns * step, 1))
    visit(_ends(cursors, share))


def packed(values: Values, zero: Any) -> Values:
    """A pack's values as a thread holds them: 16-bit ones in pairs, after their type.

    `zero` is known only at run time. Adding it keeps the compiler from seeing that the next sweep
    computes from the same values, and holding what this one made of them, at twice the size.
    """
    if len(values) == 1 or isinstance(values[0], tuple) or dtype_of(values[0]).itemsize != 2:
        return None, values
    bits = tuple_map(lambda value: uint32(reinterpret(value, dtypes.uint16)), values)
    words = tuple_map(lambda low, high: (low | high << 16) + uint32(zero), bits[::2], bits[1::2])
    return dtype_of(values[0]), words


def _unpacked(dtype: Any, words: Values) -> Values:
    if dtype is None:
        return words
    values: Values = ()
    for word in words:
        values += reinterpret(uint16(word), dtype), reinterpret(uint16(word >> 16), dtype)
    return values


def results_of(program: Program, sweep: Sweep, row: Values, held: Values, inputs: Values) -> Values:
    """What a sweep computes for each element of a pack."""
    runs = tuple_map(lambda run: _unpacked(*run), held)
    given = tuple_map(lambda n: row + column(runs, n) + inputs[n], upto(len(inputs)))
    return tuple_map(lambda values: for_element(program, sweep, values), given)


def _add(
    program: Program, sweep: Sweep, row: Values, held: Values, pack: Values, zero: Any
) -> tuple[Values, Values]:
    """Return what the thread then holds of a pack, and the pack's total."""
    results, count = results_of(program, sweep, row, held, pack[2]), len(sweep.wanted)
    elements = tuple_map(lambda values: converted(values[:count], sweep.types), results)
    kept = tuple_map(lambda n: packed(column(results, count + n), zero), upto(len(sweep.holds)))
    return kept, combine_all(sweep.combiners, elements)


def _store(program: Program, row: Values, held: Values, pack: Values, targets: Values) -> None:
    exists, place, inputs = pack
    results = results_of(program, program.last, row, held, inputs)
    if exists:
        write_pack(targets, ROW, offsets(targets, ROW, place), results)


def after_reducing(
    program: Program,
    sources: Values,
    share: Share,
    known: Values,
    held: Values,
    place: Values,
    zero: Any,
) -> tuple[Values, Values]:
    """The row's values and what the thread holds, for the last sweep. `place` has the thread's
    number in its block, and the block's in the team."""
    (thread, rank), team = place, share.team

    def reduced(position: int, sweep: Sweep) -> Values:
        total = empty(sweep)

        def add(packs: Values) -> None:
            nonlocal held, total
            for pack in packs:  # each pack's held values go from the front to the back
                holding, added = _add(program, sweep, known, held[0], pack, zero)
                total = if_then_else(pack[0], combine(sweep.combiners, total, added), total)
                held = (*held[1:], holding)

        _visit_packs(add, picked(sources, sweep.loads), share, position % 2 == 1)
        total = team_total(sweep, total, thread, team.threads, max(team.threads, THREADS))
        return cluster_total(sweep, total, thread, rank, team, position == 0)

    for position, sweep in enumerate(program.reducing):
        known = after_sweep(program, position, known, reduced(position, sweep))
    return known, held


def in_teams(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    row: Axes,
    zero: Any,
    team: Team,
) -> None:
    join_cluster(team)
    thread, (block,) = thread_number(row.size), block_coordinates(blocks)
    number = block // team.blocks * max(THREADS // team.threads, 1) + thread // team.threads
    # A team without a row repeats the last, so that it comes to every shuffle and barrier.
    place, rank = coordinates(kept, min(number, kept.size - 1)), block % team.blocks
    sources, targets = moved(sources, KEPT, place), moved(targets, KEPT, place)
    share = _share(sources + targets, row, team, rank * team.threads + thread % team.threads)
    known = start_row(program, row_inputs(program, sources, ROW))
    held = ((),) * (team.packs + (team.anchor is not None))
    known, held = after_reducing(program, sources, share, known, held, (thread, rank), zero)
    if number >= kept.size:
        return
    if split := len(program.last.wanted):

        def store(packs: Values) -> None:
            for own, pack in zip(held, packs):
                _store(program, known, own, pack, targets[:split])

        # Holding offsets or positions would take more registers than the packs' values.
        inputs = picked(sources, program.last.loads)
        if row.divisors or INDEX in column(inputs, 2):
            share = Share(row, team, share.member + zero, share.start, share.end)
        _visit_packs(store, inputs, share, len(program.reducing) % 2 == 1)
    if share.member == 0:
        write_all(targets[split:], ROW, (0,), row_outputs(program, known))


def _vectors(
    nest: LoopNest, moving: list[int], streamed: list[int], may_anchor: bool
) -> tuple[int, list[int], int | None]:
    """The width of a pack, the operands whose packs are one access, and the anchor."""
    (_, _, kept, row, operands), dimensions = nest, nest.dimensions
    largest = max((operands[k].itemsize for k in moving), default=4)
    width = min(nest.most_copies, ALIGNMENT // largest)

    def aligned(width: int) -> list[int]:
        return [k for k in moving if loop_nest.is_vector(operands, k, dimensions, width)]

    def suits(width: int) -> bool:
        return not row[-1].extent % width and set(streamed) <= set(aligned(width))

    def phase(k: int) -> tuple[float, ...]:
        """An operand's stride along its rows, and where each row starts, modulo a pack."""
        start = operands[k].misalignment(width) / operands[k].itemsize
        return row[0].strides[k], start, *(d.strides[k] % width for d in kept if d.extent > 1)

    is_long = len(row) == 1 and row[0].extent >= _LONG_ROW
    if may_anchor and streamed and is_long and not suits(width):
        stride, start, *_ = first = phase(streamed[0])
        alike = [k for k in moving if phase(k) == first]
        if width > 1 and stride == 1 and float(start).is_integer() and set(streamed) <= set(alike):
            return width, alike, streamed[0]
    while width > 1 and not suits(width):
        width //= 2
    return width, aligned(width) if width > 1 else [], None


class RowPacks:
    """How threads read a nest's rows, and what it takes to hold them."""

    def __init__(self, nest: LoopNest, may_anchor: bool = True) -> None:
        (program, _, _, row, operands), dimensions = nest, nest.dimensions
        own = enumerate(operands[: len(operands) - len(program.column_outputs)])
        moving = [k for k, o in own if o.kind == SCALAR and row[-1].strides[k]]
        streamed = [
            k for k in moving if loop_nest.footprint(dimensions, k) == loop_nest.size(dimensions)
        ]
        self.width, self.vectors, self.anchor = _vectors(nest, moving, streamed, may_anchor)
        # The numbers of the sources that have an element of their own for each of the nest's.
        self.streams = tuple(k for k in streamed if k < nest.sources)
        sizes = [operands[k].itemsize for k in self.streams]
        self._positions = [k for k, o in enumerate(operands) if o.kind == INDEX]
        self._is_packed = self.width > 1 and 2 in sizes
        self.held_bytes = sum(2 if self._is_packed and n == 2 else max(n, 4) for n in sizes) or 4

    def holding(self, program: Program, loaded: Sequence[int] = ()) -> Program:
        """The program for threads that hold their packs. Positions cost nothing to find again."""
        # A mask is worth a register only if it may come from a costly function of the user's.
        has_calls = any(getattr(step, "function", None) is call for step in program.instructions)
        sizes = (1, 2) if has_calls else (2,)

        def may_hold(step: Instruction | None) -> bool:
            """Computing a value again takes fewer registers than holding it, unless two share."""
            is_narrow = step is None or (step.dtype is not None and step.dtype.itemsize in sizes)
            return is_narrow or not self._is_packed

        return holding_rows(program, may_hold, loaded, self._positions)


def schedule(nest: LoopNest, most_cluster_blocks: int) -> Step:
    (_, _, kept, row, operands), packs = nest, RowPacks(nest)
    width, anchor, held_bytes = packs.width, packs.anchor, packs.held_bytes
    team = team_for(loop_nest.size(row), width, nest.most_copies, held_bytes, most_cluster_blocks)
    if team.holds_row:
        nest = nest._replace(program=packs.holding(nest.program))
    writer, threads = StepWriter(nest), max(team.threads, THREADS)
    wide = loop_nest.wide_lookups(operands, nest.dimensions, width if anchor is None else 1)
    cursors = writer.cursors([kept, row], [ROW], packs.vectors, wide)
    blocks = ceiling(loop_nest.size(kept) * team.threads, threads) * team.blocks
    grid = writer.axes([blocks]), writer.axes_of(kept), writer.axes_of(row)
    rest = *grid, 0, Static(team._replace(anchor=anchor))
    step = writer.step(in_teams, cursors, rest, blocks, threads)
    is_light = nest.most_copies >= LIGHT_COPIES and team.packs * width * held_bytes > 64
    resident = MOST_THREADS_PER_BLOCK // threads if is_light else 0
    return step._replace(cluster=(team.blocks, 1, 1), resident_blocks=resident)

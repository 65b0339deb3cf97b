"""Fused kernels that go over each row several times, on a GPU. A team of threads takes a row.

If the row fits the team's registers it is read once. Otherwise each pass reads it again, mostly
from the cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import compile_time, tuple_map
from numbajit.request import MOST_THREADS_PER_BLOCK, Static
from numbajit.runtime.plan import ALIGNMENT, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import combine, converted
from numbajit.schedules.gpu.reduction import team_total
from numbajit.schedules.indexing import (
    SCALAR,
    THREADS,
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    offsets,
    read_pack,
    thread_number,
    upto,
    write_all,
    write_pack,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling, power_of_two_from
from numbajit.schedules.program import (
    Program,
    Sweep,
    after_sweep,
    empty,
    for_element,
    picked,
    row_outputs,
    start_row,
)
from numbajit.schedules.program_builder import holding_rows

# The groups of strides that each cursor has.
KEPT, ROW = range(2)
# A thread holds about this many elements, or twice as many to keep a long row in registers.
_USUAL_ELEMENTS = 16
# The bytes of loaded values that fit the registers of a thread in the largest block.
_MOST_HELD_BYTES = 128
_PACK_COUNTS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32


class Team(NamedTuple):
    threads: int
    # Each thread takes this many packs at once, of `width` adjacent elements.
    packs: int
    width: int
    holds_row: bool


def _loaded(sweep: Sweep, sources: Values, row: Axes, team: Team, first: Any, sure: int) -> Values:
    """For each pack: whether it exists, its place, and its inputs. The first `sure` all exist."""
    cursors, packs = picked(sources, sweep.loads), ()
    for number in upto(team.packs):
        position = first + number * team.threads * team.width
        exists = number < sure or position < row.size
        # Past the end the last pack is read again, as a branch would delay the load.
        place = coordinates(
            row, position if number < sure else min(position, row.size - team.width)
        )
        inputs = read_pack(cursors, ROW, offsets(cursors, ROW, place), team.width)
        packs += ((exists, place, inputs),)  # type: ignore[assignment]
    return packs


@unroll(1)
def _visit_packs(
    visit: Any, sweep: Sweep, sources: Values, row: Axes, team: Team, first: Any
) -> None:
    """Call `visit` on the thread's packs, as many at once as it takes."""
    if team.holds_row:
        visit(_loaded(sweep, sources, row, team, first, _fewer_packs(team.packs)))
        return
    apart = team.threads * team.width
    while first + (team.packs - 1) * apart < row.size:
        visit(_loaded(sweep, sources, row, team, first, team.packs))
        first += team.packs * apart
    if first < row.size:
        visit(_loaded(sweep, sources, row, team, first, 1))


@compile_time
def _fewer_packs(packs: int) -> int:
    """A team that holds its row has as few packs as will do, so this many are full."""
    return max(count for count in (0, *_PACK_COUNTS) if count < packs)


def _add(
    program: Program, sweep: Sweep, row: Values, held: Values, pack: Values, total: Values
) -> tuple[Values, Values]:
    """Return what each of a pack's elements then holds, and the new total."""
    (exists, _, elements), grown, count = pack, total, len(sweep.wanted)
    holding: Values = ()
    for own, inputs in zip(held, elements):
        values = for_element(program, sweep, row + own + inputs)
        grown = combine(sweep.combiners, grown, converted(values[:count], sweep.types))
        holding += (values[count:],)
    return holding, if_then_else(exists, grown, total)


def _store(program: Program, row: Values, held: Values, pack: Values, targets: Values) -> None:
    exists, place, elements = pack
    given = tuple_map(lambda own, inputs: row + own + inputs, held, elements)
    results = tuple_map(lambda values: for_element(program, program.last, values), given)
    if exists:
        write_pack(targets, ROW, offsets(targets, ROW, place), results)


def in_teams(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    row: Axes,
    team: Team,
) -> None:
    thread = thread_number(row.size)
    number = block_coordinates(blocks)[0] * max(THREADS // team.threads, 1) + thread // team.threads
    # A team without a row repeats the last, so that it comes to every shuffle and barrier.
    place = coordinates(kept, min(number, kept.size - 1))
    sources, targets = moved(sources, KEPT, place), moved(targets, KEPT, place)
    first = thread % team.threads * team.width
    known, held = start_row(program, sources, ROW), (((),) * team.width,) * team.packs

    def reduced(sweep: Sweep) -> Values:
        total = empty(sweep)

        def add(packs: Values) -> None:
            nonlocal held, total
            for pack in packs:  # each pack's held values go from the front to the back
                holding, total = _add(program, sweep, known, held[0], pack, total)
                held = (*held[1:], holding)

        _visit_packs(add, sweep, sources, row, team, first)
        return team_total(sweep, total, thread, team.threads, max(team.threads, THREADS))

    for position, sweep in enumerate(program.reducing):
        known = after_sweep(program, position, known, reduced(sweep))
    if number >= kept.size:
        return
    if split := len(program.last.wanted):

        def store(packs: Values) -> None:
            for own, pack in zip(held, packs):
                _store(program, known, own, pack, targets[:split])

        _visit_packs(store, program.last, sources, row, team, first)
    if first == 0:
        write_all(targets[split:], ROW, (0,), row_outputs(program, known))


def _team(length: int, width: int, most_elements: int, streamed_bytes: int) -> Team:
    packs = ceiling(length, width)
    usual = max(1, min(_USUAL_ELEMENTS, most_elements) // width)
    # Short rows still get several threads, so that neighbours read from the same sectors.
    threads = max(power_of_two_from(ceiling(packs, usual)), min(8, power_of_two_from(packs // 2)))
    threads = min(threads, MOST_THREADS_PER_BLOCK)
    each = next((n for n in _PACK_COUNTS if n * threads >= packs), packs)
    if each <= usual or each * width <= min(most_elements, _MOST_HELD_BYTES // streamed_bytes):
        return Team(threads, each, width, holds_row=True)
    return Team(threads, usual, width, holds_row=False)


def schedule(nest: LoopNest, most_cluster_blocks: int) -> Step:
    (_, _, kept, row, operands), dimensions = nest, nest.dimensions
    moving = [k for k, o in enumerate(operands) if o.kind == SCALAR and row[-1].strides[k]]
    streamed = [
        k for k in moving if loop_nest.footprint(dimensions, k) == loop_nest.size(dimensions)
    ]
    widest = ALIGNMENT // max((operands[k].itemsize for k in moving), default=4)
    width = min(nest.most_copies, widest)

    def vectors(width: int) -> list[int]:
        return [k for k in moving if loop_nest.is_vector(operands, k, dimensions, width)]

    while width > 1 and (row[-1].extent % width or not set(streamed) <= set(vectors(width))):
        width //= 2
    # A 16-bit value is held in 32 bits.
    held_bytes = sum(max(operands[k].itemsize, 4) for k in streamed if k < nest.sources) or 4
    team = _team(loop_nest.size(row), width, nest.most_copies, held_bytes)
    if team.holds_row:
        nest = nest._replace(program=holding_rows(nest.program))
    writer, threads = StepWriter(nest), max(team.threads, THREADS)
    cursors = writer.cursors([kept, row], [ROW], vectors(width) if width > 1 else ())
    blocks = ceiling(loop_nest.size(kept) * team.threads, threads)
    grid = writer.axes([blocks]), writer.axes_of(kept), writer.axes_of(row), Static(team)
    return writer.step(in_teams, cursors, grid, blocks, threads)

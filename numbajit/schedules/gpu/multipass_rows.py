"""Fused kernels that go over each row several times, on a GPU. A team of threads takes a row.

If the row fits the team's registers it is read once. Otherwise each pass reads it again, mostly
from the cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import compile_time, shuffle_xor
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import MOST_THREADS_PER_BLOCK, Static
from numbajit.runtime.plan import ALIGNMENT, Step
from numbajit.schedules import accumulating, loop_nest, programs
from numbajit.schedules.accumulating import converted
from numbajit.schedules.gpu.reduction import WARP
from numbajit.schedules.indexing import (
    SCALAR,
    THREADS,
    VECTOR,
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
from numbajit.schedules.loop_nest import Group, Operand, Writer, ceiling, power_of_two_from
from numbajit.schedules.programs import Program, Stage, combined, for_element, picked

# The groups of strides that each walker has.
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


def _loaded(stage: Stage, sources: Values, row: Axes, team: Team, first: Any, sure: int) -> Values:
    """For each pack: whether it exists, its place, and its inputs. The first `sure` all exist."""
    walkers, packs = picked(sources, stage.loads), ()
    for number in upto(team.packs):
        position = first + number * team.threads * team.width
        exists = number < sure or position < row.size
        # Past the end the last pack is read again, as a branch would delay the load.
        place = coordinates(
            row, position if number < sure else min(position, row.size - team.width)
        )
        inputs = read_pack(walkers, ROW, offsets(walkers, ROW, place), team.width)
        packs += ((exists, place, inputs),)  # type: ignore[assignment]
    return packs


@unroll(1)
def _sweep(visit: Any, stage: Stage, sources: Values, row: Axes, team: Team, first: Any) -> None:
    """Call `visit` on the thread's packs, as many at once as it takes."""
    if team.holds_row:
        visit(_loaded(stage, sources, row, team, first, _fewer_packs(team.packs)))
        return
    apart = team.threads * team.width
    while first + (team.packs - 1) * apart < row.size:
        visit(_loaded(stage, sources, row, team, first, team.packs))
        first += team.packs * apart
    if first < row.size:
        visit(_loaded(stage, sources, row, team, first, 1))


@compile_time
def _fewer_packs(packs: int) -> int:
    """A team that holds its row has as few packs as will do, so this many are full."""
    return max(count for count in (0, *_PACK_COUNTS) if count < packs)


def _add(
    program: Program, stage: Stage, packs: Values, held: Values, row: Values, total: Values
) -> tuple[Values, Values]:
    """Return what is then known of each element, and the new total."""
    known: Values = ()
    for exists, _, pack in packs:
        grown = total
        for inputs in pack:
            values, wanted = for_element(program, stage, (held[len(known)], row), inputs)
            grown = combined(stage.combiners, grown, converted(wanted, stage.types))
            known += (values,)
        total = if_then_else(exists, grown, total)
    return known, total


def _store(program: Program, packs: Values, held: Values, row: Values, targets: Values) -> None:
    for number, (exists, place, pack) in enumerate(packs):
        results: Values = ()
        for inputs in pack:
            known = held[number * len(pack) + len(results)], row
            results += (for_element(program, program.last, known, inputs)[1],)
        if exists:
            write_pack(targets, ROW, offsets(targets, ROW, place), results)


def _among_lanes(stage: Stage, total: Values, lanes: int) -> Values:
    for distance in (16, 8, 4, 2, 1):
        if distance < lanes:
            total = combined(stage.combiners, total, shuffle_xor(total, distance))
    return total


def _team_total(stage: Stage, total: Values, thread: Any, threads: int) -> Values:
    """Every thread of the team gets it."""
    total, warps = _among_lanes(stage, total, threads), threads // WARP
    if warps <= 1:
        return total
    slots = accumulating.allocate(shared_memory, max(threads, THREADS) // WARP, total)
    if thread % WARP == 0:
        accumulating.put(slots, thread // WARP, total)
    syncthreads()
    own = accumulating.get(slots, thread // threads * warps + thread % warps)
    return _among_lanes(stage, own, warps)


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
    known, held = programs.start_row(program, sources, ROW), ((),) * (team.packs * team.width)

    def reduced(stage: Stage) -> Values:
        total = programs.neutral(stage)

        def add(packs: Values) -> None:
            nonlocal held, total
            more, total = _add(program, stage, packs, held, known, total)
            held = more if team.holds_row else held

        _sweep(add, stage, sources, row, team, first)
        return _team_total(stage, total, thread, team.threads)

    for position, stage in enumerate(program.stages):
        known = programs.after_stage(program, position, known, reduced(stage))
    if number >= kept.size:
        return
    if split := len(program.last.wanted):

        def store(packs: Values) -> None:
            _store(program, packs, held, known, targets[:split])

        _sweep(store, program.last, sources, row, team, first)
    if first == 0:
        write_all(targets[split:], ROW, (0,), programs.row_outputs(program, known))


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


def schedule(
    program: Program, kept: Group, row: Group, operands: list[Operand], operations: int
) -> Step:
    """The operands after the program's sources are its outputs."""
    count, dimensions = len(program.sources), kept + row
    moving = [k for k, o in enumerate(operands) if o.kind == SCALAR and row[-1].strides[k]]
    streamed = [
        k for k in moving if loop_nest.footprint(dimensions, k) == loop_nest.size(dimensions)
    ]
    most_elements = loop_nest.most_copies(operations)
    width = min(most_elements, ALIGNMENT // max((operands[k].itemsize for k in moving), default=4))

    def vectors(width: int) -> list[int]:
        return [k for k in moving if loop_nest.is_vector(operands, k, dimensions, width)]

    while width > 1 and (row[-1].extent % width or not set(streamed) <= set(vectors(width))):
        width //= 2
    # A 16-bit value is held in 32 bits.
    held_bytes = sum(max(operands[k].itemsize, 4) for k in streamed if k < count) or 4
    team = _team(loop_nest.size(row), width, most_elements, held_bytes)
    writer, threads = Writer(dimensions, operands), max(team.threads, THREADS)
    walkers = writer.walkers([kept, row], [ROW], VECTOR, vectors(width) if width > 1 else ())
    blocks = ceiling(loop_nest.size(kept) * team.threads, threads)
    layout = writer.axes([blocks]), writer.axes_of(kept), writer.axes_of(row), Static(team)
    arguments = Static(program), walkers[:count], walkers[count:], *layout
    return writer.step(in_teams, arguments, blocks, threads)

"""GPU scans across memory: neighbouring threads hold stretches of neighbouring columns."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.control import unroll
from numbajit.primitives.internal import tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import Static
from numbajit.runtime.plan import Plan, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import allocate, get, put
from numbajit.schedules.gpu import look_back
from numbajit.schedules.gpu.look_back import Board
from numbajit.schedules.indexing import (
    THREADS,
    Axes,
    Values,
    coordinates,
    moved,
    read_all,
    thread_number,
    upto,
    write_all,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling, power_of_two_from
from numbajit.schedules.program import Program, empty
from numbajit.schedules.scan_program import element_of, joined, outputs_at, total_at

_RADIX, _RADIX_BITS = 8, 3
# A warp's threads have a column each, if there are so many.
_WIDE = 32
# The groups of strides that each cursor has.
KEPT, COLUMN = range(2)


def _first_totals(program: Program, board: Board, first: Any, count: Any, column: Any) -> Values:
    """Whether `count` totals from `first` on are published, and those totals."""
    types, is_ready = program.reducing[0].types, True
    totals: Values = ()
    for number in upto(_RADIX):
        is_there, total = look_back.peek(board, first + min(number, count - 1), column, types)
        is_ready, totals = is_ready & is_there, (*totals, total)
    return is_ready, totals


@unroll(1)
def _before_tile(
    program: Program,
    board: Board,
    number: Any,
    column: Any,
    is_live: Any,
    thread: Any,
    columns: int,
) -> Values:
    """The total of the tiles above this one. Each of a column's threads looks at one level."""
    level, before = thread // columns, empty(program.reducing[0])
    found = allocate(shared_memory, THREADS, before)
    above, digit = divmod(number >> _RADIX_BITS * level, _RADIX)
    closes = (number + 1) >> _RADIX_BITS * level > above * _RADIX + _RADIX - 1
    first = look_back.entry_of(board, _RADIX_BITS, min(level, board.levels), above * _RADIX)
    is_done = not is_live or digit == 0
    while look_back.warp_waits(is_done):
        if not is_done:
            is_done, totals = _first_totals(program, board, first, digit + closes, column)
            if is_done:
                before = totals[0]
                for earlier in upto(_RADIX - 1)[1:]:
                    if earlier < digit:
                        before = joined(program, before, totals[earlier])
            if is_done and closes:
                entry = look_back.entry_of(board, _RADIX_BITS, level + 1, above)
                look_back.publish(board, entry, column, joined(program, before, totals[-1]))
    put(found, thread, before)
    syncthreads()
    total = get(found, thread % columns)
    for level in range(1, board.levels):
        total = joined(program, get(found, level * columns + thread % columns), total)
    return total


@unroll(1)
def down_columns(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    scanned: Axes,
    board: Board | None,
    columns: int,
    depth: int,
) -> None:
    """A block has `columns` columns, and each of its threads `depth` elements of one."""
    number, strip = look_back.block_place(blocks, board)
    thread, members = thread_number(scanned.size), THREADS // columns
    column, member = strip * columns + thread % columns, thread // columns
    place, is_live = coordinates(kept, min(column, kept.size - 1)), column < kept.size
    if members == 1 and not is_live:
        return  # with no barrier to come, the last column may be overwritten already
    inputs, outputs = moved(sources, KEPT, place), moved(targets, KEPT, place)
    first, nothing = (number * members + member) * depth, empty(program.reducing[0])

    def load(step: int) -> Values:
        # Past the end the last element is read again, as a branch would delay the load.
        return read_all(inputs, COLUMN, coordinates(scanned, min(first + step, scanned.size - 1)))

    loaded = tuple_map(load, upto(depth))
    elements = tuple_map(lambda values: element_of(program, values), loaded)
    total = nothing
    if members > 1:
        own, totals = nothing, allocate(shared_memory, THREADS, nothing)
        if first + depth <= scanned.size:  # or else nothing follows that needs the total
            own = elements[0]
            for element in elements[1:]:
                own = joined(program, own, element)
        put(totals, thread, own)
        syncthreads()
        for earlier in range(member):
            total = joined(program, total, get(totals, earlier * columns + thread % columns))
        if board is not None:
            if is_live and member == members - 1:
                look_back.publish(board, number, column, joined(program, total, own))
            syncthreads()  # so that no thread of this block waits before its totals are out
            above = _before_tile(program, board, number, column, is_live, thread, columns)
            total = joined(program, above, total)
    for step in upto(depth):
        if not is_live or first + step >= scanned.size:
            return
        before, total = total, joined(program, total, elements[step])
        results = outputs_at(program, loaded[step], total_at(program, before, total))
        write_all(outputs, COLUMN, coordinates(scanned, first + step), results)


def schedule(nest: LoopNest, plan: Plan, elements: int, resident_blocks: int) -> list[Step]:
    """`elements` is how many a thread may hold."""
    length, count = loop_nest.size(nest.reduced), loop_nest.size(nest.kept)
    depth = min(elements, power_of_two_from(length))
    narrowest = max(8, min(_WIDE, power_of_two_from(count)))
    columns = max(narrowest, THREADS // power_of_two_from(ceiling(length, depth)))
    tiles, board, steps = ceiling(length, THREADS // columns * depth), None, []
    if tiles > 1:
        board, clearing = look_back.new_board(nest, plan, tiles, count, _RADIX_BITS)
        assert board.levels <= THREADS // columns
        steps.append(clearing)
    writer = StepWriter(nest)
    cursors = writer.cursors([nest.kept, nest.reduced], [KEPT])
    blocks = writer.axes([tiles, ceiling(count, columns)])
    loops = blocks, writer.axes_of(nest.kept), writer.axes_of(nest.reduced)
    rest = *loops, board, Static(columns), Static(depth)
    step = writer.step(down_columns, cursors, rest, blocks.size, THREADS)
    return [*steps, step._replace(resident_blocks=resident_blocks)]

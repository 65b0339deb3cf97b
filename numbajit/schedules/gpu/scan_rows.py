"""GPU scans along memory: a team of neighbouring threads holds a tile of a row in registers."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import advance, store_vector, tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.primitives.warp import ALL_LANES, shfl_sync, shfl_up_sync
from numbajit.request import Static
from numbajit.runtime.plan import ALIGNMENT, Plan, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import allocate, get, put
from numbajit.schedules.gpu import look_back
from numbajit.schedules.gpu.look_back import Board
from numbajit.schedules.indexing import (
    SCALAR,
    THREADS,
    VECTOR,
    Axes,
    Cursor,
    Values,
    column,
    coordinates,
    moved,
    offset,
    offsets,
    read_all,
    read_pack,
    thread_number,
    upto,
    write_all,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling, power_of_two_from
from numbajit.schedules.program import Program, empty
from numbajit.schedules.scan_program import element_of, joined, outputs_at, total_at

WARP, _WARP_BITS = 32, 5
# The groups of strides that each cursor has.
KEPT, ROW = range(2)


class RowTile(NamedTuple):
    """A team is `warps` times `lanes` threads. The lanes take turns, with a pack of `width`."""

    width: int
    packs: int
    lanes: int
    warps: int
    # Whether a row's last pack may be short.
    is_ragged: bool


def _scan_lanes(program: Program, total: Values, lane: Any, lanes: int) -> Values:
    for distance in (1, 2, 4, 8, 16):
        if distance < lanes:
            earlier = shfl_up_sync(ALL_LANES, total, distance, lanes)
            if lane >= distance:
                total = joined(program, earlier, total)
    return total


def _load(row: Values, scanned: Axes, starts: Values, tile: RowTile) -> Values:
    """A thread's packs. Past the end the last is read again, as a branch would delay the load."""

    def whole(start: Any) -> Values:
        place = coordinates(scanned, min(start, scanned.size - tile.width))
        return read_pack(row, ROW, offsets(row, ROW, place), tile.width)

    def singly(start: Any) -> Values:
        places = tuple_map(lambda n: (min(start + n, scanned.size - 1),), upto(tile.width))
        return tuple_map(lambda place: read_all(row, ROW, place), places)

    if tile.is_ragged and starts[-1] + tile.width > scanned.size:
        return tuple_map(singly, starts)
    return tuple_map(whole, starts)


def _pack_total(program: Program, elements: Values, left: Any, is_ragged: bool) -> Values:
    """The total of a pack, which starts `left` elements before the row ends."""
    total = elements[0]
    for number in upto(len(elements))[1:]:
        if not is_ragged or number < left:
            total = joined(program, total, elements[number])
    return if_then_else(left > 0, total, empty(program.reducing[0]))


def _before_pack(
    program: Program, carried: Values, total: Values, lane: Any, lanes: int
) -> tuple[Values, Values]:
    """The totals before a lane's pack and after every lane's, if `carried` is that before all."""
    if lanes == 1:
        return carried, joined(program, carried, total)
    through = joined(program, carried, _scan_lanes(program, total, lane, lanes))
    before = if_then_else(lane > 0, shfl_up_sync(ALL_LANES, through, 1, lanes), carried)
    return before, shfl_sync(ALL_LANES, through, lanes - 1, lanes)


def _store_run(cursor: Cursor, place: Values, values: Values) -> None:
    start, stride = offset(cursor, ROW, place), cursor.strides[ROW][-1]
    if cursor.kind == VECTOR:
        store_vector(
            advance(cursor.data, start + min(stride, 0) * (len(values) - 1)), values[::stride]
        )
        return
    for number, value in enumerate(values):
        advance(cursor.data, start + number * stride)[()] = value


def _finish_pack(
    program: Program,
    row: Values,
    scanned: Axes,
    start: Any,
    total: Values,
    pack: Values,
    elements: Values,
    is_ragged: bool,
) -> None:
    results: Values = ()
    for number, inputs in enumerate(pack):
        before = total
        if not is_ragged or start + number < scanned.size:
            total = joined(program, total, elements[number])
        results += (outputs_at(program, inputs, total_at(program, before, total)),)
    if is_ragged and start + len(pack) > scanned.size:
        for number, values in enumerate(results[:-1]):
            if start + number < scanned.size:
                write_all(row, ROW, (start + number,), values)
        return
    place = coordinates(scanned, start)
    for number, cursor in enumerate(row):
        _store_run(cursor, place, column(results, number))


@unroll(1)
def _before_tile(
    program: Program, board: Board, number: Any, row: Any, own: Values, thread: Any
) -> Values:
    """The total of the tiles before this one. Each warp looks at one level, a lane at one total."""
    [sweep] = program.reducing
    level, lane, nothing = thread // WARP, thread % WARP, empty(sweep)
    found = allocate(shared_memory, THREADS // WARP, nothing)
    if thread == 0:
        look_back.publish(board, number, row, own)
    if level < board.levels:
        above, digit = divmod(number >> _WARP_BITS * level, WARP)
        closes = (number + 1) >> _WARP_BITS * level > above * WARP + WARP - 1
        entry = look_back.entry_of(board, _WARP_BITS, level, above * WARP + lane)
        is_own = level == 0 and lane == digit
        is_done, total = is_own or not (lane < digit or closes), nothing
        while look_back.warp_waits(is_done):
            if not is_done:
                is_done, total = look_back.peek(board, entry, row, sweep.types)
        total = if_then_else(is_own, own, if_then_else(is_done, total, nothing))
        total = _scan_lanes(program, total, lane, WARP)
        if closes and lane == WARP - 1:
            look_back.publish(
                board, look_back.entry_of(board, _WARP_BITS, level + 1, above), row, total
            )
        if lane == max(digit - 1, 0):
            put(found, level, if_then_else(digit > 0, total, nothing))
    syncthreads()
    total = get(found, 0)
    for level in range(1, board.levels):
        total = joined(program, get(found, level), total)
    return total


@unroll(1)
def along_rows(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    scanned: Axes,
    board: Board | None,
    tile: RowTile,
) -> None:
    width, packs, lanes, warps, is_ragged = tile
    number, group = look_back.block_place(blocks, board)
    thread, nothing = thread_number(scanned.size), empty(program.reducing[0])
    row, lane, warp = thread // (lanes * warps), thread % lanes, thread // lanes % warps
    row += group * (THREADS // (lanes * warps))
    if warps == 1 and row - thread % WARP // lanes >= kept.size:
        return  # with no barrier to come, the last row may be overwritten already
    place = coordinates(kept, min(row, kept.size - 1))
    first = ((number * warps + warp) * packs * lanes + lane) * width
    starts = tuple_map(lambda pack: first + pack * lanes * width, upto(packs))
    loaded = _load(moved(sources, KEPT, place), scanned, starts, tile)
    elements = tuple_map(lambda pack: tuple_map(lambda x: element_of(program, x), pack), loaded)

    befores: Values = ()
    carried = earlier = nothing
    for start, pack in zip(starts, elements):
        total = _pack_total(program, pack, scanned.size - start, is_ragged)
        before, carried = _before_pack(program, carried, total, lane, lanes)
        befores += (before,)
    if warps > 1:
        totals = allocate(shared_memory, THREADS // WARP, nothing)
        if lane == 0:
            put(totals, thread // WARP, carried)
        syncthreads()
        own = get(totals, thread // WARP - warp + min(lane, warps - 1))
        through = _scan_lanes(program, own, lane % warps if lane < warps else 0, warps)
        earlier = if_then_else(warp > 0, shfl_sync(ALL_LANES, through, max(warp - 1, 0)), nothing)
        if board is not None:
            own = shfl_sync(ALL_LANES, through, warps - 1)
            earlier = joined(
                program, _before_tile(program, board, number, row, own, thread), earlier
            )

    outputs = moved(targets, KEPT, place)
    for start, before, pack, own in zip(starts, befores, loaded, elements):
        if row < kept.size and start < scanned.size:
            total = joined(program, earlier, before) if warps > 1 else before
            _finish_pack(program, outputs, scanned, start, total, pack, own, is_ragged)


def _is_vector(nest: LoopNest, number: int, width: int) -> bool:
    *others, along = nest.dimensions
    operand, stride = nest.operands[number], along.strides[number]
    return (
        operand.kind == SCALAR
        and abs(stride) == 1
        and not operand.misalignment(width, min(stride, 0) * (width - 1))
        and all(d.strides[number] % width == 0 for d in others if d.extent > 1)
    )


def _width(nest: LoopNest, most: int) -> int:
    """The widest pack in which the outputs, and so most likely the inputs, are one access."""
    width = min(most, ALIGNMENT // max(operand.itemsize for operand in nest.operands))
    outputs, along = range(nest.sources, len(nest.operands)), nest.reduced[-1]
    while width > 1 and (
        width > along.extent
        or (nest.reduced[1:] and along.extent % width)
        or not all(_is_vector(nest, k, width) for k in outputs)
    ):
        width //= 2
    return width


def schedule(nest: LoopNest, plan: Plan, elements: int, resident_blocks: int) -> list[Step]:
    """`elements` is how many a thread may hold."""
    length, rows = loop_nest.size(nest.reduced), loop_nest.size(nest.kept)
    width = _width(nest, elements)
    # Each pack also keeps the total before it.
    most_packs = max(1, elements // max(width, 2))
    needed = power_of_two_from(ceiling(length, width))
    if rows == 1:  # which then takes the same few kernels at every length
        threads, packs = THREADS, most_packs
    else:
        threads = min(THREADS, max(min(needed, 8), needed // min(most_packs, 4)))
        packs = min(most_packs, needed // threads)
    tile = RowTile(width, packs, min(threads, WARP), ceiling(threads, WARP), bool(length % width))
    tiles, board, steps = ceiling(length, threads * packs * width), None, []
    if tiles > 1:
        board, clearing = look_back.new_board(nest, plan, tiles, rows, _WARP_BITS)
        steps.append(clearing)
    writer = StepWriter(nest)
    vectors = [k for k in range(len(nest.operands)) if width > 1 and _is_vector(nest, k, width)]
    cursors = writer.cursors([nest.kept, nest.reduced], [ROW], vectors)
    blocks = writer.axes([tiles, ceiling(rows * threads, THREADS)])
    rest = blocks, writer.axes_of(nest.kept), writer.axes_of(nest.reduced), board, Static(tile)
    step = writer.step(along_rows, cursors, rest, blocks.size, THREADS)
    return [*steps, step._replace(resident_blocks=resident_blocks)]

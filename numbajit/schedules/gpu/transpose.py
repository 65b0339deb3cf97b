"""Elementwise work on a GPU when an input lies crosswise to the output: it is turned in tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbajit.primitives.internal import advance, dtype_of, load_vector, tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import Static
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.indexing import (
    SCALAR,
    STAGED,
    THREADS,
    VECTOR,
    Axes,
    Cursor,
    Values,
    block_coordinates,
    coordinates,
    moved,
    offset,
    read_run,
    thread_number,
    upto,
    write_pack,
)
from numbajit.schedules.loop_nest import Dimension, Group, LoopNest, StepWriter, ceiling
from numbajit.schedules.program import Program, outputs_for_pack

TILE_ELEMENTS = 2048
# What it costs to cut a row, as a number of bytes.
CUT_BYTES = 16
# What an idle place in a tile costs, as a share of a used one.
IDLE_COST = 0.5
WIDEST_STEP = 32
# An input that the output interleaves fewer ways than this is read well enough without tiles.
SHORT_ROW = 8
# From this length on, a side's last tile hardly matters.
LONG_SIDE = 512
# Narrower elements move in packs of this size, which is also that of a shared memory bank.
WORD_BYTES = 4
_MOST_TILE_BYTES = 40 << 10
# The groups of strides that each cursor has.
BATCH, ACROSS, DOWN = range(3)


class TileAxes(NamedTuple):
    """The outputs lie along `across`, and the crosswise input along `down`."""

    batch: Group
    across: Group
    down: Group
    crosswise: int


class TileGrid(NamedTuple):
    blocks: Axes
    across: Axes
    down: Axes


class Tile(NamedTuple):
    wide: int
    high: int
    # How many elements one access holds in each direction.
    across_pack: int
    down_pack: int


def _spots(thread: Any, fast: int, slow: int) -> tuple[Values, ...]:
    """A thread's places in a tile, such that neighbouring threads are neighbours along `fast`.

    They form a grid, so that few rows and columns need an offset computed.
    """
    lanes = max(min(fast, WIDEST_STEP), THREADS // slow)
    spots: Values = ()
    for row in upto(slow * lanes // THREADS):
        for step in upto(fast // lanes):
            spots += ((thread % lanes + step * lanes, thread // lanes + row * (THREADS // lanes)),)
    return spots


def _starts(sources: Values, grid: TileGrid, x: Any, y: Any, tile: Tile, goes: int) -> Values:
    """Where a pack starts. Clamping rather than branching keeps all loads in flight together."""
    x = min(x, grid.across.size - (tile.across_pack if goes == ACROSS else 1))
    y = min(y, grid.down.size - (tile.down_pack if goes == DOWN else 1))
    column_at, row_at = coordinates(grid.across, x), coordinates(grid.down, y)
    return tuple_map(lambda s: offset(s, ACROSS, column_at) + offset(s, DOWN, row_at), sources)


def _shelf(y: Any, tile: Tile) -> Any:
    """Where a row is in shared memory. Neighbouring threads store to neighbouring shelves."""
    return y % tile.down_pack * (tile.high // tile.down_pack) + y // tile.down_pack


def _stage(source: Cursor, grid: TileGrid, tile: Tile, left: Any, top: Any) -> Any:
    """Copy a crosswise input's tile to shared memory."""
    dtype, pack = dtype_of(source.data), tile.down_pack
    # The padding puts each row in different banks.
    shared = shared_memory((tile.high, tile.wide + max(1, WORD_BYTES // dtype.itemsize)), dtype)
    source = Cursor(source.data, source.strides, VECTOR if pack > 1 else SCALAR)
    for step, x in _spots(thread_number(left), tile.high // pack, tile.wide):
        [start] = _starts((source,), grid, left + x, top + step * pack, tile, DOWN)
        for number, value in enumerate(read_run(source, DOWN, start, pack)):
            shared[number * (tile.high // pack) + step, x] = value
    return shared


def _read_staged(shared: Any, row: Any, x: Any, pack: int) -> Values:
    if pack * shared.dtype.itemsize <= WORD_BYTES:
        return load_vector(advance(shared[row], x), pack)
    return tuple_map(lambda number: shared[row, x + number], upto(pack))


def in_tiles(
    program: Program, sources: Values, targets: Values, grid: TileGrid, tile: Tile
) -> None:
    block, pack = block_coordinates(grid.blocks), tile.across_pack
    sources, targets = moved(sources, BATCH, block[:-2]), moved(targets, BATCH, block[:-2])
    top, left = block[-2] * tile.high, block[-1] * tile.wide
    spots = _spots(thread_number(left), tile.wide // pack, tile.high)
    held: Values = ()
    for source in sources:
        runs: Values = ()
        for step, y in () if source.kind == STAGED else spots:
            [start] = _starts((source,), grid, left + step * pack, top + y, tile, ACROSS)
            runs += (read_run(source, ACROSS, start, pack),)
        held += (_stage(source, grid, tile, left, top) if source.kind == STAGED else runs,)
    syncthreads()
    for number, (step, y) in enumerate(spots):
        x = step * pack
        starts = _starts(targets, grid, left + x, top + y, tile, ACROSS)
        if (left + x < grid.across.size) & (top + y < grid.down.size):
            runs = ()
            for source, values in zip(sources, held):
                if source.kind == STAGED:
                    runs += (_read_staged(values, _shelf(y, tile), x, pack),)
                else:
                    runs += (values[number],)
            write_pack(targets, ACROSS, starts, outputs_for_pack(program, runs, pack))


def tile_axes_for(dimensions: Group, operand: int, itemsize: int) -> TileAxes | None:
    """A tiling, if walking the output in order would scatter the reads of this input."""

    def pace(dimension: Dimension) -> float:
        return loop_nest.pace(dimension, [operand])

    fastest = min(dimensions, key=pace)
    faster_in_output = dimensions[dimensions.index(fastest) + 1 :]
    if loop_nest.size(faster_in_output) < SHORT_ROW and fastest.extent * itemsize >= 64:
        return None
    rest = list(dimensions)
    across = [rest.pop()]
    # Stop short of the input's fastest dimension, once a row of the tile is of some length.
    while rest and loop_nest.size(across) < (SHORT_ROW if rest[-1] is fastest else 32):
        across.insert(0, rest.pop())
    longest = max(abs(dimension.strides[operand]) for dimension in across)
    down: Group = []
    for dimension in sorted(rest, key=pace):
        if loop_nest.size(down) >= 32 or pace(dimension) >= (math.inf if down else longest):
            break
        down.insert(0, dimension)
    if not down or loop_nest.size(across) * loop_nest.size(down) < THREADS:
        return None
    batch = [dimension for dimension in rest if not any(dimension is chosen for chosen in down)]
    return TileAxes(batch, across, down, operand)


def _lengthened(tiling: TileAxes) -> TileAxes:
    """A short side that tiles do not divide takes in more dimensions, to leave few places idle."""
    batch, across, down = map(list, tiling[:3])
    while batch and (
        ragged := [
            g for g in (across, down) if loop_nest.size(g) < LONG_SIDE and loop_nest.size(g) % 64
        ]
    ):
        side = min(ragged, key=loop_nest.size)
        nearest = min(batch, key=lambda d: loop_nest.pace(d, [tiling.crosswise]))
        side.insert(0, batch.pop(-1 if side is across else batch.index(nearest)))
    return TileAxes(batch, across, down, tiling.crosswise)


def schedule(nest: LoopNest, tiling: TileAxes, most: int) -> Step:
    """A thread computes at most `most` elements."""
    operands, sources = nest.operands, nest.sources

    def lies_down(k: int) -> bool:
        longest = max(abs(dimension.strides[k]) for dimension in tiling.across)
        return operands[k].kind == SCALAR and 0 < abs(tiling.down[-1].strides[k]) < longest

    batch, across, down, crosswise = _lengthened(tiling)
    staged = [k for k in range(sources) if k == crosswise or lies_down(k)]
    itemsizes = operands[sources].itemsize, operands[crosswise].itemsize
    elements = min(THREADS * most, TILE_ELEMENTS * max(1, WORD_BYTES // itemsizes[1]))
    # Twice, because a narrow tile's padding can be as wide as the tile.
    while 2 * elements * sum(operands[k].itemsize for k in staged) > _MOST_TILE_BYTES:
        if elements > THREADS:
            elements //= 2
        else:
            staged.pop()
    width, height = loop_nest.size(across), loop_nest.size(down)
    wide, high = _tile_shape((width, height), itemsizes, elements)

    def pack_for(numbers: Sequence[int], loop: Group, side: int) -> int:
        widest = max((operands[k].itemsize for k in numbers), default=WORD_BYTES)
        pack = min(WORD_BYTES // widest, side, elements // THREADS)
        while pack > 1 and not all(loop_nest.is_vector(operands, k, loop, pack) for k in numbers):
            pack //= 2
        return max(pack, 1)

    loop = batch + down + across
    across_pack = pack_for(range(sources, len(operands)), loop, wide)
    tile = Tile(wide, high, across_pack, pack_for(staged, batch + across + down, high))

    def kind(k: int) -> str | None:
        is_vector = across_pack > 1 and loop_nest.is_vector(operands, k, loop, across_pack)
        return STAGED if k in staged else VECTOR if is_vector else None

    writer, groups = StepWriter(nest), [batch, across, down]
    cursors = [writer.cursor(k, groups, kind(k), [ACROSS, DOWN]) for k in range(len(operands))]
    blocks = writer.axes([*(d.extent for d in batch), ceiling(height, high), ceiling(width, wide)])
    grid = TileGrid(blocks, writer.axes_of(across), writer.axes_of(down))
    return writer.step(in_tiles, cursors, (grid, Static(tile)), blocks.size, THREADS)


def _tile_shape(
    extents: tuple[int, int], itemsizes: tuple[int, int], elements: int
) -> tuple[int, int]:
    """The sides that leave least of the tiles idle, while cutting memory into long pieces."""

    def cost(sides: tuple[int, int]) -> float:
        covered, cuts = 1.0, 0.0
        for side, extent, itemsize in zip(sides, extents, itemsizes, strict=True):
            covered *= ceiling(extent, side) * side / extent
            cuts += CUT_BYTES / (side * itemsize) if side < extent else 0
        return IDLE_COST * covered + cuts

    widths = (1 << bits for bits in reversed(range(1, elements.bit_length() - 1)))
    return min(((wide, elements // wide) for wide in widths), key=cost)

"""Elementwise work on a GPU when an input lies crosswise to the output: it is turned in tiles."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbajit.artifact import Static
from numbajit.kernels.schedules import space
from numbajit.kernels.schedules.space import Dimension, Group, Operand, Writer, ceiling
from numbajit.kernels.schedules.walking import (
    SCALAR,
    STAGED,
    THREADS,
    Axes,
    Body,
    Values,
    Walker,
    block_coordinates,
    coordinates,
    evaluate,
    moved,
    offset,
    read,
    thread_number,
    upto,
    write_all,
)
from numbajit.kernels.signature import as_tuple
from numbajit.primitives.internal import dtype_of
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.runtime.plan import Step

TILE_ELEMENTS = 2048
# What it costs to cut a row, as a number of bytes.
CUT_BYTES = 16
# What an idle place in a tile costs, as a share of a used one.
IDLE_COST = 0.5
WIDEST_STEP = 32
_MOST_TILE_BYTES = 40 << 10
# The groups of strides that each walker has.
BATCH, ACROSS, DOWN = range(3)


class Tiling(NamedTuple):
    """The outputs lie along `across`, and the crosswise input along `down`."""

    batch: Group
    across: Group
    down: Group
    crosswise: int


class Layout(NamedTuple):
    blocks: Axes
    across: Axes
    down: Axes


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


def in_tiles(
    body: Body, sources: Values, targets: Values, layout: Layout, wide: int, high: int
) -> None:
    blocks, across, down = layout
    block, thread = block_coordinates(blocks), thread_number(blocks.size)
    sources, targets = moved(sources, BATCH, block[:-2]), moved(targets, BATCH, block[:-2])
    top, left = block[-2] * high, block[-1] * wide

    # Clamping rather than branching at the edges keeps all the loads in flight together.
    def column_at(x: Any) -> Values:
        return coordinates(across, min(left + x, across.size - 1))

    def row_at(y: Any) -> Values:
        return coordinates(down, min(top + y, down.size - 1))

    def fetch(source: Walker, x: Any, y: Any) -> Any:
        return read(source, offset(source, ACROSS, column_at(x)) + offset(source, DOWN, row_at(y)))

    spots = _spots(thread, wide, high)
    held: Values = ()
    for source in sources:
        values: Any = ()
        if source.kind == STAGED:
            # The padding puts each row in different banks.
            dtype = dtype_of(source.data)
            values = shared_memory((high, wide + max(1, 4 // dtype.itemsize)), dtype)
            for y, x in _spots(thread, high, wide):
                values[y, x] = fetch(source, x, y)
        else:
            for x, y in spots:
                values += (fetch(source, x, y),)
        held += (values,)
    syncthreads()
    for number, (x, y) in enumerate(spots):
        row, place = moved(targets, DOWN, row_at(y)), column_at(x)
        if (left + x < across.size) & (top + y < down.size):
            inputs: Values = ()
            for source, values in zip(sources, held):
                inputs += (values[y, x] if source.kind == STAGED else values[number],)
            write_all(row, ACROSS, place, as_tuple(evaluate(body, inputs)))


def tiling_for(dimensions: Group, operand: int, itemsize: int) -> Tiling | None:
    """A tiling, if walking the output in order would scatter the reads of this input."""

    def pace(dimension: Dimension) -> float:
        return space.pace(dimension, [operand])

    fastest = min(dimensions, key=pace)
    if fastest is dimensions[-1] and fastest.extent * itemsize >= 64:
        return None
    rest = list(dimensions)
    across = [rest.pop()]
    # Stop short of the input's fastest dimension, once a row of the tile is of some length.
    while rest and space.size(across) < (8 if rest[-1] is fastest else 32):
        across.insert(0, rest.pop())
    longest = max(abs(dimension.strides[operand]) for dimension in across)
    down: Group = []
    for dimension in sorted(rest, key=pace):
        if space.size(down) >= 32 or pace(dimension) >= (math.inf if down else longest):
            break
        down.insert(0, dimension)
    if not down or space.size(across) * space.size(down) < THREADS:
        return None
    batch = [dimension for dimension in rest if not any(dimension is chosen for chosen in down)]
    return Tiling(batch, across, down, operand)


def schedule(body: Body, tiling: Tiling, operands: list[Operand], sources: int, most: int) -> Step:
    """A thread computes at most `most` elements."""
    batch, across, down, crosswise = tiling

    def lies_down(k: int) -> bool:
        longest = max(abs(dimension.strides[k]) for dimension in across)
        return operands[k].kind == SCALAR and 0 < abs(down[-1].strides[k]) < longest

    staged = [k for k in range(sources) if k == crosswise or lies_down(k)]
    itemsizes = operands[sources].itemsize, operands[crosswise].itemsize
    elements = min(THREADS * most, TILE_ELEMENTS * max(1, 4 // itemsizes[1]))
    # Twice, because a narrow tile's padding can be as wide as the tile.
    while 2 * elements * sum(operands[k].itemsize for k in staged) > _MOST_TILE_BYTES:
        if elements > THREADS:
            elements //= 2
        else:
            staged.pop()
    width, height = space.size(across), space.size(down)
    wide, high = _tile_shape((width, height), itemsizes, elements)
    writer = Writer(batch + across + down, operands)
    walkers = writer.walkers([batch, across, down], [ACROSS, DOWN], STAGED, staged)
    blocks = writer.axes([*(d.extent for d in batch), ceiling(height, high), ceiling(width, wide)])
    layout = Layout(blocks, writer.axes_of(across), writer.axes_of(down))
    arguments = body, walkers[:sources], walkers[sources:], layout, Static(wide), Static(high)
    return writer.step(in_tiles, arguments, blocks.size, THREADS)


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

"""Elementwise work on a CPU: each block is one thread, with a loop that LLVM vectorises."""

from __future__ import annotations

from numbajit import dtypes
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.indexing import (
    SCALAR,
    Axes,
    Body,
    Values,
    as_tuple,
    block_coordinates,
    coordinates,
    evaluate,
    moved,
    read_all,
    write_all,
)
from numbajit.schedules.loop_nest import Group, Operand, Writer

_CHUNK_ELEMENTS = 1 << 15
# A crosswise input's cache lines are used up within a tile of this many columns.
_TILE_COLUMNS = 64
_SHORT_ROW = 8


def in_chunks(
    body: Body,
    sources: Values,
    targets: Values,
    blocks: Axes,
    rows: Axes,
    length: int,
    high: int,
    wide: int,
) -> None:
    top, left = block_coordinates(blocks)
    for row in range(top * high, min((top + 1) * high, rows.size)):
        place = coordinates(rows, row)
        inputs, outputs = moved(sources, 0, place), moved(targets, 0, place)
        for at in range(left * wide, min((left + 1) * wide, length)):
            write_all(outputs, 1, (at,), as_tuple(evaluate(body, read_all(inputs, 1, (at,)))))


def schedule(
    body: Body, dimensions: Group, operands: list[Operand], targets: int, operations: int
) -> Step:
    """The last `targets` operands are the outputs."""
    *outer, inner = dimensions
    # Costlier functions get smaller chunks, so that short arrays of them still use every core.
    chunk = max(_TILE_COLUMNS * 8, min(_CHUNK_ELEMENTS, _CHUNK_ELEMENTS * 8 // (operations + 1)))
    wide = min(inner.extent, chunk)
    if outer and inner.extent < _SHORT_ROW < outer[-1].extent:
        # Rows too short to loop over: go down the columns, of a chunk that stays in the cache.
        outer[-1], inner = inner, outer[-1]
        wide = min(inner.extent, chunk // _SHORT_ROW)
    else:
        for k in (k for k, operand in enumerate(operands) if operand.kind == SCALAR):
            fastest = min(dimensions, key=lambda dimension: loop_nest.pace(dimension, [k]))
            if inner.strides[k] and fastest is not inner:
                outer = [*(d for d in outer if d is not fastest), fastest]
                wide = min(inner.extent, _TILE_COLUMNS)
                break
    rows, high = loop_nest.padded(outer, len(operands)), max(1, chunk // wide)
    writer = Writer(dimensions, operands, dtypes.int64)
    walkers = writer.walkers([rows, [inner]], fast=[1])
    blocks = writer.axes(
        [loop_nest.ceiling(loop_nest.size(rows), high), loop_nest.ceiling(inner.extent, wide)]
    )
    layout = blocks, writer.axes_of(rows), inner.extent, high, wide
    return writer.step(
        in_chunks, (body, walkers[:-targets], walkers[-targets:], *layout), blocks.size, 1
    )

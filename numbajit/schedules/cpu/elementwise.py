"""Elementwise work on a CPU: each block is one thread, with a loop that LLVM vectorises."""

from __future__ import annotations

from numbajit import dtypes
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.cpu.stretches import cursors_and_limits, joined, visit_stretches
from numbajit.schedules.indexing import (
    SCALAR,
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    share_of,
    with_targets,
    write_all,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling
from numbajit.schedules.program import Program, outputs_for

_CHUNK_ELEMENTS = 1 << 15
# A crosswise input's cache lines are used up within a tile of this many columns.
_TILE_COLUMNS = 64
# Lines that lie a multiple of these bytes apart fall into so few sets that a tile must be narrow.
_ALIASING_BYTES, _CACHE_WAYS = 1024, 8
_SHORT_ROW = 8


def in_chunks(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    rows: Axes,
    length: int,
    high: int,
    wide: int,
    limits: Values,
) -> None:
    sources = with_targets(sources, targets)
    top, left = block_coordinates(blocks)
    for row in share_of(top, high, rows.size):
        place = coordinates(rows, row)
        inputs, outputs = moved(sources, 0, place), moved(targets, 0, place)
        _compute(program, inputs, outputs, share_of(left, wide, length), limits)


def _compute(
    program: Program, sources: Values, targets: Values, share: range, limits: Values
) -> None:
    def visit(inputs: Values, stretch: range) -> None:
        for at in stretch:
            write_all(targets, 1, (at,), outputs_for(program, read_all(inputs, 1, (at,))))

    visit_stretches(visit, sources, 1, share, limits)


def schedule(nest: LoopNest) -> Step:
    _, operations, dimensions, _, operands = nest
    every = 1
    if (
        len(dimensions) > 1
        and dimensions[-1].extent < _TILE_COLUMNS
        and (both := joined(operands, dimensions))
    ):
        every, dimensions = dimensions[-1].extent, [*dimensions[:-2], both]
    *outer, inner = dimensions
    # Costlier functions get smaller chunks, so that short arrays of them still use every core.
    chunk = max(_TILE_COLUMNS * 8, min(_CHUNK_ELEMENTS, _CHUNK_ELEMENTS * 8 // (operations + 1)))
    wide = min(inner.extent, chunk)
    if outer and every == 1 and inner.extent < _SHORT_ROW < outer[-1].extent:
        # Rows too short to loop over: go down the columns, of a chunk that stays in the cache.
        outer[-1], inner = inner, outer[-1]
        wide = min(inner.extent, chunk // _SHORT_ROW)
    else:
        for k in (k for k, operand in enumerate(operands) if operand.kind == SCALAR):
            fastest = min(dimensions, key=lambda dimension: loop_nest.pace(dimension, [k]))
            if inner.strides[k] and fastest is not inner:
                outer = [*(d for d in outer if d is not fastest), fastest]
                is_aliased = not inner.strides[k] * operands[k].itemsize % _ALIASING_BYTES
                wide = min(inner.extent, _CACHE_WAYS if is_aliased else _TILE_COLUMNS)
                break
    high, writer = max(1, chunk // wide), StepWriter(nest, dtypes.int64)
    blocks = writer.axes([ceiling(loop_nest.size(outer), high), ceiling(inner.extent, wide)])
    cursors, limits = cursors_and_limits(writer, [outer, [inner]], every)
    grid = blocks, writer.axes_of(outer), inner.extent, high, wide, limits
    return writer.step(in_chunks, cursors, grid, blocks.size, shares_cursors=True)

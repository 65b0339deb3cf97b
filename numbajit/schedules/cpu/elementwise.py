"""Elementwise work on a CPU: each block is one thread, with a loop that LLVM vectorises."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import tuple_map
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.indexing import (
    LANES,
    SCALAR,
    STEADY,
    Axes,
    Cursor,
    Values,
    block_coordinates,
    coordinates,
    moved,
    offset,
    read,
    read_all,
    share_of,
    write_all,
)
from numbajit.schedules.loop_nest import Dimension, Group, LoopNest, Operand, StepWriter, ceiling
from numbajit.schedules.program import Program, outputs_for

_CHUNK_ELEMENTS = 1 << 15
# A crosswise input's cache lines are used up within a tile of this many columns.
_TILE_COLUMNS = 64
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
    stretches: Values,
) -> None:
    top, left = block_coordinates(blocks)
    for row in share_of(top, high, rows.size):
        place = coordinates(rows, row)
        inputs, outputs = moved(sources, 0, place), moved(targets, 0, place)
        if len(stretches):
            _in_stretches(program, inputs, outputs, share_of(left, wide, length), *stretches)
            continue
        for at in share_of(left, wide, length):
            write_all(outputs, 1, (at,), outputs_for(program, read_all(inputs, 1, (at,))))


def _in_stretches(
    program: Program, inputs: Values, outputs: Values, share: range, longest: int, cuts: Values
) -> None:
    """Between two cuts a lookup's shift and mask stay the same, so that its loop vectorises."""
    start = share.start
    while start < share.stop:
        end = min(share.stop, start + longest)
        for cut in cuts:
            end = if_then_else(cut > start, min(cut, end), end)
        for at in range(start, end):
            write_all(outputs, 1, (at,), outputs_for(program, _read_steadily(inputs, start, at)))
        start = end


def _read_steadily(inputs: Values, start: int, at: int) -> Values:
    def one(cursor: Cursor) -> Any:
        if cursor.kind == LANES:
            return read(cursor, start), at - start
        return read(cursor, offset(cursor, 1, (start if cursor.kind == STEADY else at,)))

    return tuple_map(one, inputs)


def schedule(nest: LoopNest) -> Step:
    _, operations, dimensions, _, operands = nest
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
    high, writer = max(1, chunk // wide), StepWriter(nest, dtypes.int64)
    blocks = writer.axes([ceiling(loop_nest.size(outer), high), ceiling(inner.extent, wide)])
    cursors = writer.cursors([outer, [inner]], fast=[1])
    kinds, stretches = _stretches(operands, outer, inner)
    cursors = [cursor._replace(kind=kinds.get(k, cursor.kind)) for k, cursor in enumerate(cursors)]
    grid = blocks, writer.axes_of(outer), inner.extent, high, wide, stretches
    return writer.step(in_chunks, cursors, grid, blocks.size)


def _stretches(
    operands: list[Operand], outer: Group, inner: Dimension
) -> tuple[dict[int, str], Values]:
    """The kinds of cursor that stretches allow, and if any: the longest stretch and the cuts."""
    kinds, cuts, longest = dict[int, str](), set[int](), inner.extent
    for k, operand in enumerate(operands):
        if operand.cuts and (step := inner.strides[k]) and not any(d.strides[k] for d in outer):
            kinds[k], first = STEADY, operand.value.offset
            cuts.update(
                ceiling(cut - first, step) if step > 0 else (first - cut) // -step + 1
                for cut in operand.cuts
            )
    for k, operand in enumerate(operands):
        if (lane := operand.lane) and lane.is_masked and inner.strides[k] == 1:
            # Outside its mask a lookup reads from the table's start, so a stretch must fit there.
            table = operands[lane.table].value
            room = table.byte_range[1] // table.dtype.itemsize
            is_steady = all(kinds.get(n) == STEADY or not inner.strides[n] for n in lane.deciding)
            if is_steady and room >= min(inner.extent, _TILE_COLUMNS):
                kinds[k], longest = LANES, min(longest, room)
    return kinds, (longest, tuple(sorted(cuts))) if kinds else ()

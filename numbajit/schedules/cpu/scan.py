"""Scans on a CPU. Each row is combined strictly in order, as NumPy does, and cores share rows."""

from __future__ import annotations

from numbajit import dtypes
from numbajit.primitives.memory import local_memory
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import allocate, get, put
from numbajit.schedules.indexing import (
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
from numbajit.schedules.program import Program, empty
from numbajit.schedules.scan_program import element_of, joined, outputs_at, total_at

_STRETCH, _COLUMN_LANES = 256, 1024
_BLOCK_ELEMENTS = 1 << 15
_FEW_COLUMNS = 4
# From this many operations on, mapping in a loop of its own pays, as LLVM vectorises that.
_COSTLY = 8
# The groups of strides that each cursor has.
KEPT, RUNS, LANES = range(3)


def _along(program: Program, total: Values, inputs: Values, outputs: Values, length: int) -> Values:
    for at in range(length):
        values = read_all(inputs, LANES, (at,))
        before, total = total, joined(program, total, element_of(program, values))
        results = outputs_at(program, values, total_at(program, before, total))
        write_all(outputs, LANES, (at,), results)
    return total


def _along_in_stages(
    program: Program, total: Values, inputs: Values, outputs: Values, length: int
) -> Values:
    held = allocate(local_memory, _STRETCH, total)
    for first in range(0, length, _STRETCH):
        count = min(_STRETCH, length - first)
        for at in range(count):
            put(held, at, element_of(program, read_all(inputs, LANES, (first + at,))))
        for at in range(count):
            before, total = total, joined(program, total, get(held, at))
            put(held, at, total_at(program, before, total))
        for at in range(count):
            results = outputs_at(program, read_all(inputs, LANES, (first + at,)), get(held, at))
            write_all(outputs, LANES, (first + at,), results)
    return total


def along_rows(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    runs: Axes,
    length: int,
    rows: int,
    is_staged: bool,
) -> None:
    sources = with_targets(sources, targets)
    along = _along_in_stages if is_staged else _along
    for row in share_of(block_coordinates(blocks)[0], rows, kept.size):
        place, total = coordinates(kept, row), empty(program.reducing[0])
        inputs, outputs = moved(sources, KEPT, place), moved(targets, KEPT, place)
        for run in range(runs.size):
            at = coordinates(runs, run)
            total = along(program, total, moved(inputs, RUNS, at), moved(outputs, RUNS, at), length)


def down_columns(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    outer: Axes,
    scanned: Axes,
    length: int,
    high: int,
    wide: int,
) -> None:
    sources = with_targets(sources, targets)
    group, strip = block_coordinates(blocks)
    nothing, columns = empty(program.reducing[0]), share_of(strip, wide, length)
    totals = allocate(local_memory, _COLUMN_LANES, nothing)
    for plane in share_of(group, high, outer.size):
        place = coordinates(outer, plane)
        for lane in range(len(columns)):
            put(totals, lane, nothing)
        for step in range(scanned.size):
            at = coordinates(scanned, step)
            inputs = moved(moved(sources, KEPT, place), RUNS, at)
            outputs = moved(moved(targets, KEPT, place), RUNS, at)
            for lane in range(len(columns)):
                values, before = read_all(inputs, LANES, (columns.start + lane,)), get(totals, lane)
                put(totals, lane, total := joined(program, before, element_of(program, values)))
                results = outputs_at(program, values, total_at(program, before, total))
                write_all(outputs, LANES, (columns.start + lane,), results)


def schedule(nest: LoopNest, is_along_memory: bool) -> Step:
    writer, length = StepWriter(nest, dtypes.int64), loop_nest.size(nest.reduced)
    *outer, inner = nest.kept
    if is_along_memory or inner.extent < _FEW_COLUMNS:
        *runs, row = nest.reduced
        rows = max(1, _BLOCK_ELEMENTS // length)
        blocks = writer.axes([ceiling(loop_nest.size(nest.kept), rows)])
        loops = writer.axes_of(nest.kept), writer.axes_of(runs), row.extent
        cursors = writer.cursors([nest.kept, runs, [row]], [LANES])
        grid = blocks, *loops, rows, nest.operations >= _COSTLY
        return writer.step(along_rows, cursors, grid, blocks.size, shares_cursors=True)
    wide = min(inner.extent, _COLUMN_LANES)
    high = max(1, _BLOCK_ELEMENTS // (wide * length))
    blocks = writer.axes([ceiling(loop_nest.size(outer), high), ceiling(inner.extent, wide)])
    loops = writer.axes_of(outer), writer.axes_of(nest.reduced), inner.extent
    cursors = writer.cursors([outer, nest.reduced, [inner]], [LANES])
    strips = blocks, *loops, high, wide
    return writer.step(down_columns, cursors, strips, blocks.size, shares_cursors=True)

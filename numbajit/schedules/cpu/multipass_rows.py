"""Fused kernels that go over each row several times, on a CPU, where it stays in the cache."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.primitives.memory import local_memory
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import allocate, combine, converted, get, put
from numbajit.schedules.cpu.reduction import clear, total_of
from numbajit.schedules.cpu.stretches import cursors_and_limits, visit_stretches
from numbajit.schedules.indexing import (
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    share_of,
    write_all,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling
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

# Independent accumulators let LLVM vectorise, and keep each sum short and so accurate.
_LANES = 256
_BLOCK_OPERATIONS = 1 << 18
# The groups of strides that each cursor has.
KEPT, RUNS, RUN = range(3)


class _Row(NamedTuple):
    runs: Axes
    length: int
    # Those of a run's stretches.
    limits: Values


def _wanted(program: Program, sweep: Sweep, sources: Values, known: Values, at: Any) -> Values:
    inputs = read_all(picked(sources, sweep.loads), RUN, (at,))
    return for_element(program, sweep, known + inputs)


def _total(program: Program, sweep: Sweep, sources: Values, known: Values, row: _Row) -> Values:
    lanes, used = allocate(local_memory, _LANES, empty(sweep)), min(row.length, _LANES)
    clear(sweep, lanes, used)

    def add(inputs: Values, stretch: range) -> None:
        for first in range(stretch.start, stretch.stop, _LANES):
            for lane in range(min(stretch.stop - first, _LANES)):
                values = _wanted(program, sweep, inputs, known, first + lane)
                values = converted(values, sweep.types)
                put(lanes, lane, combine(sweep.combiners, get(lanes, lane), values))

    for run in range(row.runs.size):
        inputs = moved(sources, RUNS, coordinates(row.runs, run))
        visit_stretches(add, inputs, RUN, range(row.length), row.limits)
    return total_of(sweep, lanes, used)


def _store(program: Program, sources: Values, targets: Values, known: Values, row: _Row) -> None:
    def store(inputs: Values, stretch: range) -> None:
        for at in stretch:
            write_all(targets, RUN, (at,), _wanted(program, program.last, inputs, known, at))

    visit_stretches(store, sources, RUN, range(row.length), row.limits)


def row_by_row(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    row: _Row,
    share: int,
) -> None:
    block, split = block_coordinates(blocks)[0], len(program.last.wanted)
    for number in share_of(block, share, kept.size):
        place = coordinates(kept, number)
        inputs, outputs = moved(sources, KEPT, place), moved(targets, KEPT, place)
        known = start_row(program, inputs, RUN)
        for position, sweep in enumerate(program.reducing):
            total = _total(program, sweep, inputs, known, row)
            known = after_sweep(program, position, known, total)
        for run in range(row.runs.size):
            place = coordinates(row.runs, run)
            read, written = moved(inputs, RUNS, place), moved(outputs[:split], RUNS, place)
            _store(program, read, written, known, row)
        write_all(outputs[split:], RUN, (0,), row_outputs(program, known))


def schedule(nest: LoopNest) -> Step:
    _, operations, kept, (*runs, run), _ = nest
    share = max(1, _BLOCK_OPERATIONS // (loop_nest.size(nest.reduced) * (operations + 1)))
    writer, blocks = StepWriter(nest, dtypes.int64), ceiling(loop_nest.size(kept), share)
    cursors, limits = cursors_and_limits(writer, [kept, runs, [run]])
    row = _Row(writer.axes_of(runs), run.extent, limits)
    grid = writer.axes([blocks]), writer.axes_of(kept), row, share
    return writer.step(row_by_row, cursors, grid, blocks)

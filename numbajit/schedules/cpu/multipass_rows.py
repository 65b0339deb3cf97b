"""Fused kernels that go over each row several times, on a CPU, where it stays in the cache."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.primitives.memory import local_memory
from numbajit.request import Static
from numbajit.runtime.plan import Step
from numbajit.schedules import accumulating, loop_nest, programs
from numbajit.schedules.accumulating import converted, get, put
from numbajit.schedules.indexing import (
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    write_all,
)
from numbajit.schedules.loop_nest import Group, Operand, Writer, ceiling
from numbajit.schedules.programs import Program, Stage, combined, for_element, picked

# Independent accumulators let LLVM vectorise, and keep each sum short and so accurate.
_LANES = 256
_BLOCK_OPERATIONS = 1 << 18
# The groups of strides that each walker has.
KEPT, RUNS, RUN = range(3)


def _wanted(program: Program, stage: Stage, sources: Values, known: Values, at: Any) -> Values:
    inputs = read_all(picked(sources, stage.loads), RUN, (at,))
    return for_element(program, stage, (known,), inputs)[1]


def _total(
    program: Program, stage: Stage, sources: Values, known: Values, runs: Axes, length: int
) -> Values:
    lanes, used = (
        accumulating.allocate(local_memory, _LANES, programs.neutral(stage)),
        min(length, _LANES),
    )
    for lane in range(used):
        put(lanes, lane, programs.neutral(stage))
    for run in range(runs.size):
        inputs = moved(sources, RUNS, coordinates(runs, run))
        for first in range(0, length, _LANES):
            for lane in range(min(length - first, _LANES)):
                values = converted(
                    _wanted(program, stage, inputs, known, first + lane), stage.types
                )
                put(lanes, lane, combined(stage.combiners, get(lanes, lane), values))
    while used > 1:
        half = (used + 1) // 2
        for lane in range(used - half):
            put(lanes, lane, combined(stage.combiners, get(lanes, lane), get(lanes, lane + half)))
        used = half
    return get(lanes, 0)


def row_by_row(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    runs: Axes,
    length: int,
    share: int,
) -> None:
    block, split = block_coordinates(blocks)[0], len(program.last.wanted)
    for number in range(block * share, min((block + 1) * share, kept.size)):
        place = coordinates(kept, number)
        inputs, outputs = moved(sources, KEPT, place), moved(targets, KEPT, place)
        known = programs.start_row(program, inputs, RUN)
        for position, stage in enumerate(program.stages):
            total = _total(program, stage, inputs, known, runs, length)
            known = programs.after_stage(program, position, known, total)
        for run in range(runs.size):
            place = coordinates(runs, run)
            read, written = moved(inputs, RUNS, place), moved(outputs[:split], RUNS, place)
            for at in range(length):
                write_all(written, RUN, (at,), _wanted(program, program.last, read, known, at))
        write_all(outputs[split:], RUN, (0,), programs.row_outputs(program, known))


def schedule(
    program: Program, kept: Group, row: Group, operands: list[Operand], operations: int
) -> Step:
    """The operands after the program's sources are its outputs."""
    count, runs = len(program.sources), loop_nest.padded(row[:-1], len(operands))
    share = max(1, _BLOCK_OPERATIONS // (loop_nest.size(row) * (operations + 1)))
    writer, blocks = (
        Writer(kept + row, operands, dtypes.int64),
        ceiling(loop_nest.size(kept), share),
    )
    walkers = writer.walkers([kept, runs, row[-1:]], fast=[RUN])
    layout = (
        writer.axes([blocks]),
        writer.axes_of(kept),
        writer.axes_of(runs),
        row[-1].extent,
        share,
    )
    return writer.step(
        row_by_row, (Static(program), walkers[:count], walkers[count:], *layout), blocks, 1
    )

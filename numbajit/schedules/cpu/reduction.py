"""Reductions on a CPU. A row of independent accumulators lets LLVM vectorise without reordering.

The parts depend on the layout and not on the number of cores, so results repeat.
"""

from __future__ import annotations

import math
from typing import Any

from numbajit import dtypes
from numbajit.primitives.internal import tuple_map
from numbajit.primitives.memory import local_memory
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import allocate, combine, get, put
from numbajit.schedules.cpu.stretches import cursors_and_limits, visit_stretches
from numbajit.schedules.indexing import (
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    share_of,
    upto,
    write_all,
)
from numbajit.schedules.loop_nest import (
    Dimension,
    LoopNest,
    ReductionSchedule,
    StepWriter,
    ceiling,
    split_runs,
)
from numbajit.schedules.program import Program, Sweep, empty, finish, fold

_ROW_LANES = 32
_LAYERS = 4
_COLUMN_LANES = 4096
_BLOCK_ELEMENTS = 1 << 16
_SHORT_ROW = 16
# The groups of strides that each cursor has.
KEPT, PART, RUNS, LANES = range(4)


def clear(sweep: Sweep, lanes: Values, count: int) -> None:
    for lane in range(count):
        put(lanes, lane, empty(sweep))


def total_of(sweep: Sweep, lanes: Values, count: int) -> Values:
    """Combine the first `count` accumulators, pairwise."""
    while count > 1:
        half = (count + 1) // 2
        for lane in range(count - half):
            put(lanes, lane, combine(sweep.combiners, get(lanes, lane), get(lanes, lane + half)))
        count = half
    return get(lanes, 0)


def _add(
    program: Program, lanes: Values, sources: Values, first: int, count: int, layers: int = 1
) -> None:
    """Add `layers` consecutive stretches of `count` elements, with one store to each lane."""
    for lane in range(count):
        pack: Values = ()
        for layer in upto(layers):
            pack += (read_all(sources, LANES, (first + layer * count + lane,)),)
        put(lanes, lane, fold(program, get(lanes, lane), (pack,), (True,)))


def along_rows(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    runs: Axes,
    length: int,
    shares: Any,
    limits: Values,
) -> None:
    group, run_part, row_part = block_coordinates(blocks)
    [sweep] = program.reducing
    lanes = allocate(local_memory, _ROW_LANES, empty(sweep))
    row = share_of(row_part, shares[2], length)
    targets = moved(targets, PART, (run_part * blocks.divisors[1].extent + row_part,))

    def add(inputs: Values, stretch: range) -> None:
        rest = stretch.stop - len(stretch) % (_LAYERS * _ROW_LANES)
        for first in range(stretch.start, rest, _LAYERS * _ROW_LANES):
            _add(program, lanes, inputs, first, _ROW_LANES, _LAYERS)
        for first in range(rest, stretch.stop, _ROW_LANES):
            _add(program, lanes, inputs, first, min(stretch.stop - first, _ROW_LANES))

    for output in share_of(group, shares[0], kept.size):
        place, used = coordinates(kept, output), max(1, min(len(row), _ROW_LANES))
        clear(sweep, lanes, used)
        for run in share_of(run_part, shares[1], runs.size):
            inputs = moved(moved(sources, KEPT, place), RUNS, coordinates(runs, run))
            visit_stretches(add, inputs, LANES, row, limits)
        write_all(targets, KEPT, place, finish(program, sources, total_of(sweep, lanes, used)))


def across_columns(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    outer: Axes,
    reduced: Axes,
    length: int,
    shares: Any,
    limits: Values,
) -> None:
    group, strip, part = block_coordinates(blocks)
    [sweep] = program.reducing
    lanes = allocate(local_memory, _COLUMN_LANES, empty(sweep))
    columns = share_of(strip, shares[1], length)

    def add(inputs: Values, stretch: range) -> None:
        own = tuple_map(lambda items: items[stretch.start - columns.start :], lanes)
        _add(program, own if len(limits) else lanes, inputs, stretch.start, len(stretch))

    for row in share_of(group, shares[0], outer.size):
        place = coordinates(outer, row)
        clear(sweep, lanes, len(columns))
        for at in share_of(part, shares[2], reduced.size):
            inputs = moved(moved(sources, KEPT, place), RUNS, coordinates(reduced, at))
            visit_stretches(add, inputs, LANES, columns, limits)
        outputs = moved(moved(targets, PART, (part,)), KEPT, place)
        for lane in range(len(columns)):
            results = finish(program, sources, get(lanes, lane))
            write_all(outputs, LANES, (columns.start + lane,), results)


class _OnCpu(ReductionSchedule):
    # Many parts also keep each sum short, and so accurate.
    wanted_blocks = 1 << 14
    least_block_bytes = 256 << 10

    @staticmethod
    def _step(function: Any, nest: LoopNest, groups: Any, counts: list[int], shares: Any) -> Step:
        writer = StepWriter(nest, dtypes.int64)
        kept, runs = writer.axes_of(groups[KEPT]), writer.axes_of(groups[RUNS])
        grid = writer.axes(counts), kept, runs, groups[LANES][0].extent, shares
        cursors, limits = cursors_and_limits(writer, groups)
        return writer.step(function, cursors, (*grid, limits), math.prod(counts))


class _Rows(_OnCpu):
    def __init__(self, nest: LoopNest) -> None:
        self.runs = loop_nest.size(nest.reduced[:-1])
        # Columns that share cache lines stay in one block.
        together = 1 if nest.reduces_fastest else nest.kept[-1].extent
        self.outputs = max(together, _BLOCK_ELEMENTS // loop_nest.size(nest.reduced))
        self.groups = ceiling(loop_nest.size(nest.kept), self.outputs)

    def usable_parts(self, wanted: int) -> int:
        return math.prod(split_runs(self.runs, wanted))

    def step(self, nest: LoopNest, parts: Dimension) -> Step:
        *runs, row = nest.reduced
        run_parts, row_parts = split_runs(self.runs, parts.extent)
        shares = self.outputs, ceiling(self.runs, run_parts), ceiling(row.extent, row_parts)
        groups = nest.kept, [parts], runs, [row]
        return self._step(along_rows, nest, groups, [self.groups, run_parts, row_parts], shares)


class _Columns(_OnCpu):
    def __init__(self, nest: LoopNest) -> None:
        *outer, inner = nest.kept
        # Short rows are read once for each of their elements, so a strip must stay in the cache.
        self.columns = min(inner.extent, _COLUMN_LANES // (8 if nest.reduces_fastest else 1))
        self.rows = max(1, _BLOCK_ELEMENTS // (self.columns * loop_nest.size(nest.reduced)))
        self.counts = [
            ceiling(loop_nest.size(outer), self.rows),
            ceiling(inner.extent, self.columns),
        ]
        self.groups = math.prod(self.counts)

    def step(self, nest: LoopNest, parts: Dimension) -> Step:
        *outer, inner = nest.kept
        shares = self.rows, self.columns, ceiling(loop_nest.size(nest.reduced), parts.extent)
        groups = outer, [parts], nest.reduced, [inner]
        return self._step(across_columns, nest, groups, [*self.counts, parts.extent], shares)


def schedule(nest: LoopNest, most_parts: int) -> ReductionSchedule:
    row, inner = nest.reduced[-1].extent, nest.kept[-1].extent
    if nest.reduces_fastest:
        return _Rows(nest) if row > min(_SHORT_ROW, inner) else _Columns(nest)
    return _Rows(nest) if inner < _SHORT_ROW // 2 < row else _Columns(nest)

"""Reductions on a CPU. A row of independent accumulators lets LLVM vectorise without reordering.

The parts depend on the layout and not on the number of cores, so results repeat.
"""

from __future__ import annotations

import math
from typing import Any

from numbajit import dtypes
from numbajit.primitives.memory import local_memory
from numbajit.runtime.plan import Step
from numbajit.schedules import accumulating, loop_nest
from numbajit.schedules.accumulating import Reducer, combine, empty, finish, fold, get, put
from numbajit.schedules.indexing import (
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    upto,
    write_all,
)
from numbajit.schedules.loop_nest import Dimension, Writer, ceiling
from numbajit.schedules.reducing import Reduction, Schedule, split_runs

_ROW_LANES = 32
_LAYERS = 4
_COLUMN_LANES = 4096
_BLOCK_ELEMENTS = 1 << 16
_SHORT_ROW = 16
# The groups of strides that each walker has.
KEPT, PART, RUNS, LANES = range(4)


def _span(number: int, each: int, total: int) -> range:
    return range(number * each, min((number + 1) * each, total))


def _clear(reducer: Reducer, lanes: Values, count: int) -> None:
    for lane in range(count):
        put(lanes, lane, empty(reducer))


def _add(
    reducer: Reducer, lanes: Values, sources: Values, first: int, count: int, layers: int = 1
) -> None:
    """Add `layers` consecutive stretches of `count` elements, with one store to each lane."""
    for lane in range(count):
        pack: Values = ()
        for layer in upto(layers):
            pack += (read_all(sources, LANES, (first + layer * count + lane,)),)
        put(lanes, lane, combine(reducer, get(lanes, lane), fold(reducer, (pack,), (True,))))


def along_rows(
    reducer: Reducer,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    runs: Axes,
    length: int,
    shares: Any,
) -> None:
    group, run_part, row_part = block_coordinates(blocks)
    lanes = accumulating.allocate(local_memory, _ROW_LANES, empty(reducer))
    row = _span(row_part, shares[2], length)
    targets = moved(targets, PART, (run_part * blocks.divisors[1].extent + row_part,))
    for output in _span(group, shares[0], kept.size):
        place, used = coordinates(kept, output), max(1, min(len(row), _ROW_LANES))
        _clear(reducer, lanes, used)
        for run in _span(run_part, shares[1], runs.size):
            inputs = moved(moved(sources, KEPT, place), RUNS, coordinates(runs, run))
            rest = row.stop - len(row) % (_LAYERS * _ROW_LANES)
            for first in range(row.start, rest, _LAYERS * _ROW_LANES):
                _add(reducer, lanes, inputs, first, _ROW_LANES, _LAYERS)
            for first in range(rest, row.stop, _ROW_LANES):
                _add(reducer, lanes, inputs, first, min(row.stop - first, _ROW_LANES))
        while used > 1:
            half = (used + 1) // 2
            for lane in range(used - half):
                put(lanes, lane, combine(reducer, get(lanes, lane), get(lanes, lane + half)))
            used = half
        write_all(targets, KEPT, place, finish(reducer, get(lanes, 0)))


def across_columns(
    reducer: Reducer,
    sources: Values,
    targets: Values,
    blocks: Axes,
    outer: Axes,
    reduced: Axes,
    length: int,
    shares: Any,
) -> None:
    group, strip, part = block_coordinates(blocks)
    lanes = accumulating.allocate(local_memory, _COLUMN_LANES, empty(reducer))
    columns = _span(strip, shares[1], length)
    for row in _span(group, shares[0], outer.size):
        place = coordinates(outer, row)
        _clear(reducer, lanes, len(columns))
        for at in _span(part, shares[2], reduced.size):
            inputs = moved(moved(sources, KEPT, place), RUNS, coordinates(reduced, at))
            _add(reducer, lanes, inputs, columns.start, len(columns))
        outputs = moved(moved(targets, PART, (part,)), KEPT, place)
        for lane in range(len(columns)):
            write_all(outputs, LANES, (columns.start + lane,), finish(reducer, get(lanes, lane)))


class _OnCpu(Schedule):
    # Many parts also keep each sum short, and so accurate.
    wanted_blocks = 1 << 14
    least_block_bytes = 256 << 10

    @staticmethod
    def _step(
        function: Any,
        reducer: Reducer,
        work: Reduction,
        groups: Any,
        counts: list[int],
        shares: tuple[int, ...],
    ) -> Step:
        writer = Writer([*work.kept, *work.reduced], work.operands, dtypes.int64)
        groups = [loop_nest.padded(group, len(work.operands)) for group in groups]
        walkers = writer.walkers(groups, fast=[LANES])
        blocks = writer.axes(counts)
        layout = (
            blocks,
            writer.axes_of(groups[KEPT]),
            writer.axes_of(groups[RUNS]),
            groups[LANES][0].extent,
            shares,
        )
        return writer.step(
            function,
            (reducer, walkers[: work.sources], walkers[work.sources :], *layout),
            blocks.size,
            1,
        )


class _Rows(_OnCpu):
    def __init__(self, work: Reduction) -> None:
        self.runs = loop_nest.size(work.reduced[:-1])
        # Columns that share cache lines stay in one block.
        together = 1 if work.reduces_fastest else work.kept[-1].extent
        self.outputs = max(together, _BLOCK_ELEMENTS // loop_nest.size(work.reduced))
        self.groups = ceiling(loop_nest.size(work.kept), self.outputs)

    def usable_parts(self, wanted: int) -> int:
        return math.prod(split_runs(self.runs, wanted))

    def step(self, reducer: Reducer, work: Reduction, parts: Dimension) -> Step:
        *runs, row = work.reduced
        run_parts, row_parts = split_runs(self.runs, parts.extent)
        shares = self.outputs, ceiling(self.runs, run_parts), ceiling(row.extent, row_parts)
        groups = work.kept, [parts], runs, [row]
        return self._step(
            along_rows, reducer, work, groups, [self.groups, run_parts, row_parts], shares
        )


class _Columns(_OnCpu):
    def __init__(self, work: Reduction) -> None:
        *outer, inner = work.kept
        # Short rows are read once for each of their elements, so a strip must stay in the cache.
        self.columns = min(inner.extent, _COLUMN_LANES // (8 if work.reduces_fastest else 1))
        self.rows = max(1, _BLOCK_ELEMENTS // (self.columns * loop_nest.size(work.reduced)))
        self.counts = [
            ceiling(loop_nest.size(outer), self.rows),
            ceiling(inner.extent, self.columns),
        ]
        self.groups = math.prod(self.counts)

    def step(self, reducer: Reducer, work: Reduction, parts: Dimension) -> Step:
        *outer, inner = work.kept
        shares = self.rows, self.columns, ceiling(loop_nest.size(work.reduced), parts.extent)
        groups = outer, [parts], work.reduced, [inner]
        return self._step(
            across_columns, reducer, work, groups, [*self.counts, parts.extent], shares
        )


def schedule(work: Reduction) -> Schedule:
    row, inner = work.reduced[-1].extent, work.kept[-1].extent
    if work.reduces_fastest:
        return _Rows(work) if row > min(_SHORT_ROW, inner) else _Columns(work)
    return _Rows(work) if inner < _SHORT_ROW // 2 < row else _Columns(work)

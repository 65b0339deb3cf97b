"""Fused kernels that go over each row several times, on a CPU, where it stays in the cache."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.primitives.base import unchanged
from numbajit.primitives.internal import advance, compile_time, run_instructions, tuple_map
from numbajit.primitives.memory import local_memory
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import allocate, combine, converted, get, put
from numbajit.schedules.cpu.reduction import clear, total_of
from numbajit.schedules.cpu.stretches import cursors_and_limits, visit_stretches
from numbajit.schedules.indexing import (
    Axes,
    Values,
    advanced,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    share_of,
    with_targets,
    write_all,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling, power_of_two_from
from numbajit.schedules.program import (
    Instruction,
    Program,
    Sweep,
    after_sweep,
    by_role,
    empty,
    for_element,
    picked,
    row_inputs,
    row_outputs,
    start_row,
    with_element,
)
from numbajit.schedules.program_builder import holding_rows

# Independent accumulators let LLVM vectorise, and keep each sum short and so accurate.
_FEWEST_LANES, _MOST_LANES, _ELEMENTS_FOR_A_LANE = 32, 256, 16
_BLOCK_OPERATIONS = 1 << 18
# A row up to this long keeps up to so many costly values of each element for later sweeps.
_LONGEST_HELD_ROW, _MOST_HELD = 1 << 14, 3
_CHEAP = operator.add, operator.sub, operator.mul, unchanged
# Rows that lie crosswise or are shorter than a vector go side by side, this many at a time.
_STRIP, _SHORT_ROW = 128, 8
# There a row has one accumulator, whose sum must stay short.
_LONGEST_ROW_IN_A_STRIP = 1 << 13
# A block that totals columns takes so many rows that its partial totals cost little, and so few
# that their sums stay short.
_FEWEST_ROWS, _MOST_ROWS = 32, 512
# The groups of strides that each cursor has.
KEPT, RUNS, RUN = range(3)


class _Row(NamedTuple):
    runs: Axes
    length: int
    # How many accumulators it has.
    lanes: int
    # Those of a run's stretches.
    limits: Values


def _wanted(program: Program, sweep: Sweep, sources: Values, known: Values, at: Any) -> Values:
    inputs = read_all(picked(sources, sweep.loads), RUN, (at,))
    return for_element(program, sweep, known + inputs)


def _add(sweep: Sweep, lanes: Values, lane: int, values: Values) -> None:
    values = converted(values[: len(sweep.wanted)], sweep.types)
    put(lanes, lane, combine(sweep.combiners, get(lanes, lane), values))


@compile_time
def _held_types(program: Program, sweep: Sweep) -> Values:
    return tuple(program.instructions[value].dtype for value in sweep.holds)


def _from(arrays: Values, at: int) -> Values:
    """Unlike an index, which might count from the end, this leaves a loop's accesses affine."""
    return tuple_map(lambda array: advance(array, at), arrays)


def _total(
    program: Program, sweep: Sweep, sources: Values, known: Values, held: Values, row: _Row
) -> Values:
    """A sweep's total, and the arrays of what it holds for the next one."""
    lanes = allocate(local_memory, _MOST_LANES, empty(sweep))
    types = _held_types(program, sweep)
    holds = tuple_map(lambda dtype: local_memory(_LONGEST_HELD_ROW, dtype), types)
    clear(sweep, lanes, _FEWEST_LANES)
    for lane in range(_FEWEST_LANES, row.lanes):
        put(lanes, lane, empty(sweep))

    def add(inputs: Values, stretch: range) -> None:
        # A range with a run-time step may raise, which would keep the kernel out of sequences.
        first = stretch.start
        while first < stretch.stop:
            for lane in range(min(stretch.stop - first, row.lanes)):
                at = first + lane
                given = known + get(_from(held, before + at), ())
                values = _wanted(program, sweep, inputs, given, at)
                put(_from(holds, before + at), (), values[len(sweep.wanted) :])
                _add(sweep, lanes, lane, values)
            first += row.lanes

    for run in range(row.runs.size):
        inputs, before = moved(sources, RUNS, coordinates(row.runs, run)), run * row.length
        visit_stretches(add, inputs, RUN, range(row.length), row.limits)
    for lane in range(_FEWEST_LANES, row.lanes, _FEWEST_LANES):
        for own in range(_FEWEST_LANES):
            put(lanes, own, combine(sweep.combiners, get(lanes, own), get(lanes, lane + own)))
    return total_of(sweep, lanes, _FEWEST_LANES), holds


def _store(
    program: Program, sources: Values, targets: Values, known: Values, held: Values, row: _Row
) -> None:
    def store(inputs: Values, stretch: range) -> None:
        for at in stretch:
            given = known + get(_from(held, before + at), ())
            values = _wanted(program, program.last, inputs, given, at)
            total = with_element(program.last, read_all(partials, RUN, (at,)), values)
            write_all(outputs + partials, RUN, (at,), values[: len(outputs)] + total)

    for run in range(row.runs.size):
        place, before = coordinates(row.runs, run), run * row.length
        outputs, _, partials = by_role(program, moved(targets, RUNS, place))
        visit_stretches(store, moved(sources, RUNS, place), RUN, range(row.length), row.limits)


def row_by_row(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    kept: Axes,
    row: _Row,
    rows: int,
    share: int,
) -> None:
    """A block takes a share of one table's `rows`."""
    sources = with_targets(sources, targets)
    (table, part), length = block_coordinates(blocks), row.runs.size * row.length
    of_elements, of_rows, partials = by_role(program, targets)
    if len(partials):
        partials = advanced(partials, (table * blocks.divisors[0].extent + part) * length)
        targets = of_elements + of_rows + partials
        for at in range(length):
            write_all(partials, RUN, (at,), empty(program.last))
    for number in share_of(part, share, rows):
        place = coordinates(kept, table * rows + number)
        inputs, outputs = moved(sources, KEPT, place), moved(targets, KEPT, place)
        known, held = start_row(program, row_inputs(program, inputs, RUN)), ()
        for position, sweep in enumerate(program.reducing):
            total, held = _total(program, sweep, inputs, known, held, row)
            known = after_sweep(program, position, known, total)
        _store(program, inputs, outputs, known, held, row)
        write_all(by_role(program, outputs)[1], RUN, (0,), row_outputs(program, known))


@compile_time
def _from_totals(program: Program, sweep: Sweep) -> tuple[int, ...]:
    """Those of a sweep's row values that an earlier sweep has given."""
    return tuple(value for value in sweep.row if value not in program.reducing[0].row)


def _known(program: Program, sweep: Sweep, sources: Values, found: Values, lane: int) -> Values:
    """A sweep's row values for one row of a strip. `found` has arrays of `_from_totals`."""
    given = program.reducing[0].row + _from_totals(program, sweep)
    inputs = row_inputs(program, moved(sources, RUN, (lane,)), RUN)
    values = start_row(program, inputs) + get(found, lane)
    return run_instructions(program.instructions, given, values, sweep.row)


def _sweep_strip(
    program: Program, position: int, sources: Values, found: Values, reduced: Axes, width: int
) -> Values:
    """The arrays that `_known` takes for the next sweep."""
    sweep, following = (*program.reducing, program.last)[position : position + 2]
    lanes = allocate(local_memory, _STRIP, empty(sweep))
    clear(sweep, lanes, width)
    for at in range(reduced.size):
        inputs = moved(sources, RUNS, coordinates(reduced, at))
        for lane in range(width):
            known = _known(program, sweep, sources, found, lane)
            _add(sweep, lanes, lane, _wanted(program, sweep, inputs, known, lane))

    def next_found(lane: int) -> Values:
        values = _known(program, sweep, sources, found, lane) + get(lanes, lane)
        given, wanted = sweep.row + sweep.totals, _from_totals(program, following)
        return run_instructions(program.instructions, given, values, wanted)

    arrays = allocate(local_memory, _STRIP, next_found(0))
    for lane in range(width):
        put(arrays, lane, next_found(lane))
    return arrays


def side_by_side(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    strips: Axes,
    reduced: Axes,
    length: int,
    share: int,
) -> None:
    """The inner loops go across a strip of rows, of which `length` lie side by side."""
    sources = with_targets(sources, targets)
    block, split = block_coordinates(blocks)[0], len(program.last.wanted)
    for number in share_of(block, share, strips.size):
        place = coordinates(strips, number)
        strip, found = share_of(place[-1], _STRIP, length), ()
        inputs = moved(moved(sources, KEPT, place[:-1]), RUN, (strip.start,))
        outputs = moved(moved(targets, KEPT, place[:-1]), RUN, (strip.start,))
        for position, _ in enumerate(program.reducing):
            found = _sweep_strip(program, position, inputs, found, reduced, len(strip))
        for at in range(reduced.size):
            place = coordinates(reduced, at)
            read, written = moved(inputs, RUNS, place), moved(outputs[:split], RUNS, place)
            for lane in range(len(strip)):
                known = _known(program, program.last, inputs, found, lane)
                write_all(written, RUN, (lane,), _wanted(program, program.last, read, known, lane))
        for lane in range(len(strip)):
            known = _known(program, program.last, inputs, found, lane)
            write_all(outputs[split:], RUN, (lane,), row_outputs(program, known))


def _is_worth_holding(step: Instruction | None) -> bool:
    return step is not None and step.dtype is not None and step.function not in _CHEAP


def _in_strips(nest: LoopNest, rows: int) -> Step:
    *outer, inner = nest.kept
    writer, share = StepWriter(nest, dtypes.int64), ceiling(rows, min(inner.extent, _STRIP))
    strips = writer.axes([*(each.extent for each in outer), ceiling(inner.extent, _STRIP)])
    blocks = ceiling(strips.size, share)
    cursors = writer.cursors([outer, nest.reduced, [inner]], [RUN])
    grid = writer.axes([blocks]), strips, writer.axes_of(nest.reduced), inner.extent, share
    return writer.step(side_by_side, cursors, grid, blocks, shares_cursors=True)


def _rows_for_a_block(nest: LoopNest) -> int:
    share = max(1, _BLOCK_OPERATIONS // (loop_nest.size(nest.reduced) * (nest.operations + 1)))
    return min(max(share, _FEWEST_ROWS), _MOST_ROWS) if nest.program.last.totals else share


def parts(nest: LoopNest) -> int:
    """How many partial totals each column gets."""
    return ceiling(
        loop_nest.size(nest.kept) // loop_nest.size(nest.tables), _rows_for_a_block(nest)
    )


def schedule(nest: LoopNest, tables: int = 1) -> Step:
    program, _, kept, (*runs, run), _ = nest
    length, share = loop_nest.size(nest.reduced), _rows_for_a_block(nest)
    is_across = not program.last.totals and (not nest.reduces_fastest or run.extent < _SHORT_ROW)
    if is_across and kept[-1].extent >= _SHORT_ROW and length <= _LONGEST_ROW_IN_A_STRIP:
        return _in_strips(nest, share)
    holding = holding_rows(program, _is_worth_holding)
    if length <= _LONGEST_HELD_ROW and sum(len(s.holds) for s in holding.reducing) <= _MOST_HELD:
        nest = nest._replace(program=holding)
    writer, rows = StepWriter(nest, dtypes.int64), loop_nest.size(kept) // tables
    blocks = writer.axes([tables, ceiling(rows, share)])
    cursors, limits = cursors_and_limits(writer, [kept, runs, [run]])
    lanes = max(power_of_two_from(length // _ELEMENTS_FOR_A_LANE), _FEWEST_LANES)
    row = _Row(writer.axes_of(runs), run.extent, min(lanes, _MOST_LANES), limits)
    grid = blocks, writer.axes_of(kept), row, rows, share
    return writer.step(row_by_row, cursors, grid, blocks.size, shares_cursors=True)

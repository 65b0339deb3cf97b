"""What a scheduled kernel computes, and the kernel-language steps that its schedules share.

A program has numbered values. A *row* is the elements that a reduction combines into one value.
A *column* is the elements that have the same place in every row of a *table*. The rows are all one
table, unless the columns' outputs also differ along some of the dimensions that count them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.dtypes import DType
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import call_with, run_instructions, tuple_map
from numbajit.schedules.combiner import Combiner, combine, combine_all, converted
from numbajit.schedules.indexing import Values, as_tuple, column, read_all, upto

# The schedules: no reduction; one, whose totals are all that is kept; or several sweeps of a row.
ELEMENTWISE, REDUCTION, ROWS = "elementwise", "reduction", "rows"


class Instruction(NamedTuple):
    function: Any
    operands: tuple[int, ...]
    # What each operand and the result are converted to. None leaves one as it is.
    casts: tuple[DType | None, ...]
    dtype: DType | None


class Callee(NamedTuple):
    """A user's function that a program calls. If it uses index(), that is the last operand."""

    function: Any
    uses_index: bool = False
    # Whether its one argument is a tuple of the operands.
    takes_tuple: bool = False


class Sweep(NamedTuple):
    """One pass over the elements."""

    # The values that are the same all along a row, and that this sweep or a later one needs.
    row: tuple[int, ...] = ()
    # The numbers of the sources to read for each element.
    loads: tuple[int, ...] = ()
    # The values that an element starts from: the row's, any that it holds, and the loaded ones.
    given: tuple[int, ...] = ()
    # The values to compute from those, and the values to hold in registers for later sweeps.
    wanted: tuple[int, ...] = ()
    holds: tuple[int, ...] = ()
    # If the wanted values are reduced: how, and for each of the accumulator's items its type, its
    # neutral value and the value that its total is.
    combiners: tuple[Combiner, ...] = ()
    types: tuple[DType, ...] = ()
    neutral: Values = ()
    totals: tuple[int, ...] = ()


class Program(NamedTuple):
    schedule: str
    # For each value: an `Instruction`, a constant in a tuple, or None if it is given.
    instructions: tuple[Any, ...]
    # The value that each source is, and the numbers of the sources that are read once for a row.
    sources: tuple[int, ...]
    row_sources: tuple[int, ...]
    reducing: tuple[Sweep, ...]
    # The last sweep computes the first outputs, and after them any values that it reduces down the
    # columns. The next outputs have one value for each row, and the rest one for each column.
    last: Sweep
    row_outputs: tuple[int, ...]
    column_outputs: tuple[int, ...] = ()


def call(callee: Callee, *values: Any) -> Values:
    """The results of a user's function, as a tuple."""
    function, uses_index, takes_tuple = callee
    if uses_index:
        result = call_with("index", int(values[-1]), function, values[:-1])
    else:
        result = call_with("index", None, function, (values,) if takes_tuple else values)
    return as_tuple(result)


def outputs_for(program: Program, inputs: Values) -> Values:
    """An elementwise program's outputs for one element."""
    return run_instructions(program.instructions, program.sources, inputs, program.last.wanted)


def outputs_for_pack(program: Program, runs: Values, width: int) -> Values:
    """The outputs for each of `width` elements, from each source's run of them."""
    return tuple_map(lambda number: outputs_for(program, column(runs, number)), upto(width))


def empty(sweep: Sweep) -> Values:
    """The accumulator that holds nothing."""
    return converted(sweep.neutral, sweep.types)


def for_element(program: Program, sweep: Sweep, given: Values) -> Values:
    """A sweep's wanted values for one element, and then those that the element holds."""
    return run_instructions(program.instructions, sweep.given, given, sweep.wanted + sweep.holds)


def _with_pack(program: Program, total: Any, pack: Values, does_count: Any) -> Values:
    """A total with one more pack. The compiler evaluates this once, and copies it for the rest."""
    [sweep] = program.reducing

    def element(inputs: Values) -> Values:
        return run_instructions(program.instructions, program.sources, inputs, sweep.wanted)

    added = combine_all(sweep.combiners, tuple_map(element, pack))
    if total is None:
        return added
    return if_then_else(does_count, combine(sweep.combiners, total, added), total)


def fold(program: Program, total: Values, packs: tuple[Values, ...], counts: Values) -> Values:
    """Add a few packs of elements to a reduction. `counts` says which count; the first must."""
    added: Any = None
    for pack, does_count in zip(packs, counts):
        added = _with_pack(program, added, pack, does_count)
    [sweep] = program.reducing
    return combine(sweep.combiners, total, converted(added, sweep.types))


def finish(program: Program, sources: Values, total: Values) -> Values:
    """A reduction's outputs for one row. Of the sources, they need only numbers."""
    given = program.reducing[0].totals
    for number in program.row_sources:
        given, total = (*given, program.sources[number]), (*total, sources[number].data)
    return run_instructions(program.instructions, given, total, program.row_outputs)


def picked(items: Values, numbers: tuple[int, ...]) -> Values:
    return tuple_map(lambda number: items[number], numbers)


def row_inputs(program: Program, sources: Values, group: int) -> Values:
    return read_all(picked(sources, program.row_sources), group, (0,))


def start_row(program: Program, inputs: Values) -> Values:
    """The first sweep's `row`, from the `row_inputs`."""
    given, sweeps = picked(program.sources, program.row_sources), (*program.reducing, program.last)
    return run_instructions(program.instructions, given, inputs, sweeps[0].row)


def after_sweep(program: Program, number: int, row: Values, total: Values) -> Values:
    """The next sweep's `row`, once this one's total is known."""
    sweep, following = (*program.reducing, program.last)[number : number + 2]
    given = sweep.row + sweep.totals
    return run_instructions(program.instructions, given, row + total, following.row)


def row_outputs(program: Program, row: Values) -> Values:
    return run_instructions(program.instructions, program.last.row, row, program.row_outputs)


def by_role(program: Program, targets: Values) -> tuple[Values, Values, Values]:
    """A row program's targets: for elements, for rows, and for the columns' partial totals."""
    elements = len(program.last.wanted) - len(program.last.totals)
    rows = elements + len(program.row_outputs)
    return targets[:elements], targets[elements:rows], targets[rows:]


def with_element(sweep: Sweep, total: Values, wanted: Values) -> Values:
    """A column's total with one more element, for which the last sweep has computed `wanted`."""
    values = converted(wanted[len(wanted) - len(total) :], sweep.types)
    return converted(combine(sweep.combiners, total, values), sweep.types)

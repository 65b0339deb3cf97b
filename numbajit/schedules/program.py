"""What a scheduled kernel computes, and the kernel-language steps that its schedules share.

A program has numbered values. Those that are known so far form a tuple with None for the rest.
A *row* is the elements that a reduction combines into one value.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.dtypes import DType
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import call_with, run_instructions
from numbajit.schedules.combiner import Combiner, combine, converted
from numbajit.schedules.indexing import Values, read_all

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

    # The values that are the same all along a row, and that can be computed from here on.
    ready: tuple[int, ...] = ()
    # The numbers of the sources to read for each element, and the values to compute from them.
    loads: tuple[int, ...] = ()
    wanted: tuple[int, ...] = ()
    # If those are reduced: how, and for each of the accumulator's items its type, its neutral
    # value and the value that its total is.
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
    # The last sweep computes the first outputs. The others have one value for each row.
    last: Sweep
    row_outputs: tuple[int, ...]


def unchanged(x: Any) -> Any:
    return x


def call(callee: Callee, *values: Any) -> Values:
    """The results of a user's function, as a tuple."""
    function, uses_index, takes_tuple = callee
    if uses_index:
        result = call_with("index", int(values[-1]), function, values[:-1])
    else:
        result = call_with("index", None, function, (values,) if takes_tuple else values)
    return result if isinstance(result, tuple) else (result,)


def outputs_for(program: Program, inputs: Values) -> Values:
    """An elementwise program's outputs for one element."""
    _, instructions, sources, _, _, last, _ = program
    return run_instructions(instructions, (), sources, inputs, last.wanted)[1]


def empty(sweep: Sweep) -> Values:
    """The accumulator that holds nothing."""
    return converted(sweep.neutral, sweep.types)


def fold(program: Program, total: Values, packs: tuple[Values, ...], counts: Values) -> Values:
    """Add a few packs of elements to a reduction. `counts` says which count; the first must."""
    instructions, sources, [sweep] = program.instructions, program.sources, program.reducing
    combiners, wanted = sweep.combiners, sweep.wanted
    added: Any = None
    for pack, does_count in zip(packs, counts):
        grown = added
        for inputs in pack:
            element = run_instructions(instructions, (), sources, inputs, wanted)[1]
            grown = element if grown is None else combine(combiners, grown, element)
        added = grown if added is None else if_then_else(does_count, grown, added)
    return combine(combiners, total, converted(added, sweep.types))


def finish(program: Program, sources: Values, total: Values) -> Values:
    """A reduction's outputs for one row. Of the sources, they need only numbers."""
    given = program.reducing[0].totals
    for number in program.row_sources:
        given, total = (*given, program.sources[number]), (*total, sources[number].data)
    return run_instructions(program.instructions, (), given, total, program.row_outputs)[1]


def picked(items: Values, numbers: tuple[int, ...]) -> Values:
    found: Values = ()
    for number in numbers:
        found += (items[number],)
    return found


def for_element(program: Program, sweep: Sweep, known: Values, inputs: Values) -> Any:
    """All that is then known, and the sweep's values. `inputs` are the sweep's loads."""
    given = picked(program.sources, sweep.loads)
    return run_instructions(program.instructions, known, given, inputs, sweep.wanted)


def start_row(program: Program, sources: Values, group: int) -> Values:
    """What is known of a row before any reduction."""
    inputs = read_all(picked(sources, program.row_sources), group, (0,))
    given, ready = picked(program.sources, program.row_sources), program.reducing[0].ready
    return run_instructions(program.instructions, (), given, inputs, ready)[0]


def after_sweep(program: Program, number: int, row: Values, total: Values) -> Values:
    """What is known of a row once a sweep's total is."""
    ready = (*program.reducing, program.last)[number + 1].ready
    given = program.reducing[number].totals
    return run_instructions(program.instructions, (row,), given, total, ready)[0]


def row_outputs(program: Program, row: Values) -> Values:
    return run_instructions(program.instructions, (row,), (), (), program.row_outputs)[1]

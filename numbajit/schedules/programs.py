"""What a fused kernel computes, and the steps on it that its schedules share.

A program has numbered values. Those that are known so far form a tuple with None for the rest.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.dtypes import DType
from numbajit.primitives.internal import run_instructions
from numbajit.schedules.accumulating import converted
from numbajit.schedules.indexing import Values, read_all


class Instruction(NamedTuple):
    function: Any
    operands: tuple[int, ...]
    # What each operand and the result are converted to. None leaves one as it is.
    casts: tuple[DType | None, ...]
    dtype: DType | None


class Stage(NamedTuple):
    """One pass over the elements."""

    # The values that are the same all along a row, and that can be computed from here on.
    ready: tuple[int, ...]
    # The numbers of the sources to read for each element, and the values to compute from them.
    loads: tuple[int, ...]
    wanted: tuple[int, ...]
    # If those are reduced: the value that each total is, or None; the functions that combine them,
    # with how many each takes; and the totals' types and neutral values.
    results: tuple[int | None, ...] = ()
    combiners: tuple[tuple[Any, int], ...] = ()
    types: tuple[DType, ...] = ()
    neutral: tuple[Any, ...] = ()


class Program(NamedTuple):
    # For each value: an `Instruction`, a constant in a tuple, or None if it is given.
    instructions: tuple[Any, ...]
    # The value that each source is, and the numbers of those that are the same all along a row.
    sources: tuple[int, ...]
    row_sources: tuple[int, ...]
    stages: tuple[Stage, ...]
    # It computes the first outputs. The others have one value for each row.
    last: Stage
    row_outputs: tuple[int, ...]


def picked(items: Values, numbers: tuple[int, ...]) -> Values:
    found: Values = ()
    for number in numbers:
        found += (items[number],)
    return found


def mapped(program: Program, stage: Stage, *inputs: Any) -> Values:
    """A stage's values for one element, from all the sources."""
    return run_instructions(program.instructions, (), program.sources, inputs, stage.wanted)[1]


def for_element(program: Program, stage: Stage, known: Values, inputs: Values) -> Any:
    """All that is then known, and the stage's values. `inputs` are the stage's loads."""
    given = picked(program.sources, stage.loads)
    return run_instructions(program.instructions, known, given, inputs, stage.wanted)


def start_row(program: Program, sources: Values, group: int) -> Values:
    """What is known of a row before any reduction."""
    inputs = read_all(picked(sources, program.row_sources), group, (0,))
    given, ready = picked(program.sources, program.row_sources), program.stages[0].ready
    return run_instructions(program.instructions, (), given, inputs, ready)[0]


def after_stage(program: Program, number: int, row: Values, totals: Values) -> Values:
    """What is known of a row once a stage's totals are."""
    ready = (*program.stages, program.last)[number + 1].ready
    results = program.stages[number].results
    return run_instructions(program.instructions, (row,), results, totals, ready)[0]


def row_outputs(program: Program, row: Values) -> Values:
    return run_instructions(program.instructions, (row,), (), (), program.row_outputs)[1]


def neutral(stage: Stage) -> Values:
    return converted(stage.neutral, stage.types)


def combined(combiners: tuple[tuple[Any, int], ...], first: Values, second: Values) -> Values:
    total: Values = ()
    for function, count in combiners:
        at = len(total)
        if count == 1:
            total += (function(first[at], second[at]),)
        else:
            total += function(first[at : at + count], second[at : at + count])
    return total

"""Builds a `Program` on the host, for `elementwise`, `reduction` and `jit(f)` alike."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.primitives.internal import assign_as
from numbajit.request import Static
from numbajit.schedules.combiner import Combiner
from numbajit.schedules.program import (
    ELEMENTWISE,
    REDUCTION,
    ROWS,
    Callee,
    Instruction,
    Program,
    Sweep,
    call,
)


class ProgramBuilder:
    """Collects a program's values, each known by its number. Equal ones are computed once."""

    def __init__(self) -> None:
        # The value of each source, by the caller's description of it.
        self.sources: dict[Any, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._instructions: list[Any] = []
        # For each value, how many reductions must finish one after another before it is known.
        self._depths: list[int] = []
        self._per_row: set[int] = set()
        self._in_memory: set[int] = set()
        self._sweeps: list[Sweep] = []
        self._down_columns = Sweep()

    def _add(self, key: Hashable, instruction: Any, is_per_row: bool, depth: int = 0) -> int:
        if (number := self._numbers.setdefault(key, len(self._depths))) == len(self._depths):
            self._instructions.append(instruction)
            self._depths.append(depth)
            self._per_row.update([number] * is_per_row)
        return number

    def source(self, description: Hashable, is_fixed: bool, is_per_row: bool = False) -> int:
        """An array's elements or their positions, or with `is_fixed` one value for all of them."""
        number = self._add(("source", description), None, is_fixed or is_per_row)
        self._in_memory.update([number] * (not is_fixed))
        return self.sources.setdefault(description, number)

    def constant(self, value: Any) -> int:
        return self._add(Static(value), (value,), True)

    def apply(
        self, function: Any, operands: Sequence[int], dtype: DType | None = None, casts: Any = None
    ) -> int:
        instruction = Instruction(function, (*operands,), casts or (None,) * len(operands), dtype)
        depth = max(self._depths[operand] for operand in operands)
        return self._add(instruction, instruction, self._per_row.issuperset(operands), depth)

    def call(self, callee: Callee, operands: Sequence[int], part: int, dtype: DType | None) -> int:
        """One of the results of a user's function."""
        results = self.apply(call, [self.constant(callee), *operands])
        return self.apply(operator.getitem, [results, self.constant(part)], dtype)

    def sources_of(self, values: Sequence[int]) -> tuple[int, ...]:
        """The numbers of the sources that some values come from."""
        return _positions([*self.sources.values()], _reached(self._instructions, values))

    def assigned(self, value: int, dtype: DType) -> int:
        """A value, converted as a store into an array would convert it."""
        return self.apply(assign_as, [value, self.constant(dtype)])

    def reduce(
        self,
        combiner: Combiner,
        values: Sequence[int],
        given: Sequence[Any],
        of_columns: bool = False,
    ) -> list[int]:
        """The totals of some values, whose own types are `given`. No element may use a column's."""
        types, neutral = combiner.types, combiner.neutral
        if neutral is None:
            values, types = (self.constant(True), *values), (dtypes.bool_, *types)
            neutral = (0,) * len(types)
        # A few small integers combine exactly, and most cheaply, as int32.
        is_small = given[0].kind in "biu" and given[0].itemsize < 4
        is_narrow = is_small and len(types) == 1 and combiner.op is not operator.mul
        wanted = tuple(map(self.assigned, values, (dtypes.int32,) if is_narrow else types))
        depth, count = max(self._depths[value] for value in wanted), len(self._depths)
        totals = tuple(
            self._add((combiner, wanted, item, of_columns), None, True, depth + 1)
            for item in range(len(types))
        )
        more = Sweep(
            wanted=wanted, combiners=(combiner,), types=types, neutral=neutral, totals=totals
        )
        if len(self._depths) > count and of_columns:
            self._down_columns = _both(self._down_columns, more)
        elif len(self._depths) > count:
            self._sweeps += [Sweep()] * (depth + 1 - len(self._sweeps))
            self._sweeps[depth] = _both(self._sweeps[depth], more)
        return list(totals[-len(combiner.types) :])

    def build(
        self,
        per_element: Sequence[int],
        per_row: Sequence[int] = (),
        per_column: Sequence[int] = (),
    ) -> Program:
        """The program whose outputs are these values."""
        instructions, sources = tuple(self._instructions), tuple(self.sources.values())
        sweeps = [*self._sweeps, _both(Sweep(wanted=tuple(per_element)), self._down_columns)]
        schedule = REDUCTION if self._sweeps else ELEMENTWISE
        once = _reached(instructions, per_row)
        revisits = self._sweeps and (self._sweeps[1:] or per_element or once & self._in_memory)
        if revisits or per_column:
            schedule, once, sweeps = ROWS, self._per_row, self._along_rows(sweeps, per_row)
        *reducing, last = sweeps
        row_sources = _positions(sources, once)
        outputs = tuple(per_row), tuple(per_column)
        return Program(schedule, instructions, sources, row_sources, (*reducing,), last, *outputs)

    def _along_rows(self, sweeps: list[Sweep], outputs: Sequence[int]) -> list[Sweep]:
        """Give each sweep its loads, and only the row's values that are still needed."""
        instructions, sources, later = self._instructions, [*self.sources.values()], outputs
        for depth, sweep in reversed(list(enumerate(sweeps))):
            ready = {value for value in self._per_row if self._depths[value] <= depth}
            used = _reached(instructions, (*sweep.wanted, *later), ready)
            later = row = tuple(sorted(used & ready))
            sweeps[depth] = _loading(sweep._replace(row=row), sources, (), used - ready)
        return sweeps


def _both(first: Sweep, second: Sweep) -> Sweep:
    return Sweep(*map(operator.add, first, second))


def holding_rows(
    program: Program,
    may_hold: Callable[[Instruction | None], bool],
    loaded: Sequence[int] = (),
    read_again: Sequence[int] = (),
) -> Program:
    """The program for threads that keep their elements' values from one sweep to the next.

    `may_hold` gets a value's instruction, or None for a load. What it refuses is computed again.
    The sources numbered in `loaded`, in rising order, are held from before the first sweep, and
    those in `read_again` never.
    """
    sweeps, computed = [*program.reducing, program.last], [{program.sources[n] for n in loaded}]
    for sweep in program.reducing:
        own = _reached(program.instructions, sweep.wanted, sweep.row).difference(sweep.row)
        own -= {program.sources[n] for n in read_again}
        computed.append(computed[-1] | {n for n in own if may_hold(program.instructions[n])})
    held: tuple[int, ...] = ()
    for number, sweep in reversed(list(enumerate(sweeps))):
        earlier, sweep = computed[number], sweep._replace(holds=held)
        used = _reached(program.instructions, sweep.wanted + held, earlier.union(sweep.row))
        held = tuple(sorted(used & earlier if number else earlier))
        sweeps[number] = _loading(sweep, program.sources, held, used.difference(held, sweep.row))
    return program._replace(reducing=tuple(sweeps[:-1]), last=sweeps[-1])


def _loading(sweep: Sweep, sources: Sequence[int], held: Sequence[int], used: set[int]) -> Sweep:
    loads = _positions(sources, used)
    return sweep._replace(loads=loads, given=(*sweep.row, *held, *(sources[n] for n in loads)))


def _positions(sources: Sequence[int], values: set[int]) -> tuple[int, ...]:
    return tuple(number for number, value in enumerate(sources) if value in values)


def in_two_passes(program: Program) -> tuple[Program, Program]:
    """A reduction as one that stores accumulators, and one that combines and finishes those.

    The second's sources are the accumulators' items, and then the first's `row_sources`.
    """
    [sweep] = program.reducing
    sources = sweep.totals + tuple(program.sources[number] for number in program.row_sources)
    second = program._replace(
        sources=sources,
        row_sources=tuple(range(len(sweep.totals), len(sources))),
        reducing=(sweep._replace(wanted=sweep.totals),),
    )
    return _pruned(program._replace(row_sources=(), row_outputs=sweep.totals)), _pruned(second)


def finishing_columns(program: Program) -> tuple[Program, tuple[int, ...]]:
    """The reduction that gives a row program's column outputs from partial totals.

    Its sources are the accumulators' items, and then those of the program's whose numbers follow.
    """
    last, outputs = program.last, program.column_outputs
    numbers = _positions(program.sources, _reached(program.instructions, outputs))
    sweep = last._replace(row=(), loads=(), given=(), wanted=last.totals)
    whole = Program(
        REDUCTION, program.instructions, program.sources, numbers, (sweep,), Sweep(), outputs
    )
    return in_two_passes(whole)[1], numbers


def _pruned(program: Program) -> Program:
    """A pass without its unused instructions, so that reductions can share its kernel."""
    instructions, ends = program.instructions, program.reducing[0].wanted + program.row_outputs
    computed = filter(None, (instructions[value] for value in _reached(instructions, ends)))
    used = {*ends, *(operand for instruction in computed for operand in instruction.operands)}
    kept = (instruction if n in used else None for n, instruction in enumerate(instructions))
    return program._replace(instructions=tuple(kept))


def _reached(
    instructions: Sequence[Any], ends: Iterable[int], stops: Container[int] = ()
) -> set[int]:
    """Some values and those that they come from, but no constant and nothing behind a stop."""
    found, waiting = set(), list(ends)
    while waiting:
        instruction = instructions[value := waiting.pop()]
        if value not in found and type(instruction) is not tuple:
            found.add(value)
            waiting += instruction.operands if instruction and value not in stops else ()
    return found

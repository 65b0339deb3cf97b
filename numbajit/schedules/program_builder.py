"""Builds a `Program` on the host, for `elementwise`, `reduction` and `jit(f)` alike."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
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
    """Each method gives the number of a value. Equal values are computed once."""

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

    def assigned(self, value: int, dtype: DType) -> int:
        """A value, converted as a store into an array would convert it."""
        return self.apply(assign_as, [value, self.constant(dtype)])

    def reduce(self, combiner: Combiner, values: Sequence[int], given: Sequence[Any]) -> list[int]:
        """The totals of some values, whose own types are `given`."""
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
            self._add((combiner, wanted, item), None, True, depth + 1) for item in range(len(types))
        )
        if len(self._depths) > count:
            self._sweeps += [Sweep()] * (depth + 1 - len(self._sweeps))
            more = Sweep((), (), wanted, (combiner,), types, neutral, totals)
            self._sweeps[depth] = Sweep(*map(operator.add, self._sweeps[depth], more))
        return list(totals[-len(combiner.types) :])

    def build(self, per_element: Sequence[int], per_row: Sequence[int] = ()) -> Program:
        """The program whose outputs are these values."""
        instructions, sources = tuple(self._instructions), tuple(self.sources.values())
        sweeps = [*self._sweeps, Sweep(wanted=tuple(per_element))]

        def among_sources(values: set[int]) -> tuple[int, ...]:
            return tuple(number for number, value in enumerate(sources) if value in values)

        once = _needed(instructions, per_row)
        schedule = REDUCTION if self._sweeps else ELEMENTWISE
        if self._sweeps and (self._sweeps[1:] or per_element or once & self._in_memory):
            schedule, once = ROWS, self._per_row
            computed = [n for n in sorted(once) if isinstance(instructions[n], Instruction)]
            sweeps = [
                sweep._replace(
                    ready=tuple(value for value in computed if self._depths[value] == depth),
                    loads=among_sources(_needed(instructions, sweep.wanted, once.__contains__)),
                )
                for depth, sweep in enumerate(sweeps)
            ]
        *reducing, last = sweeps
        return Program(
            schedule, instructions, sources, among_sources(once), (*reducing,), last, (*per_row,)
        )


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


def _pruned(program: Program) -> Program:
    """Without its unused instructions, a pass is compiled once for all reductions that share it."""
    used = _needed(program.instructions, program.reducing[0].wanted + program.row_outputs)
    kept = (each if n in used else None for n, each in enumerate(program.instructions))
    return program._replace(instructions=tuple(kept))


def _needed(
    instructions: Sequence[Any], values: Iterable[int], skips: Callable[[int], bool] | None = None
) -> set[int]:
    """Some values, and those that they are computed from, back to sources and totals."""
    found, waiting = set(), list(values)
    while waiting:
        if (value := waiting.pop()) not in found and not (skips and skips(value)):
            found.add(value)
            if isinstance(instruction := instructions[value], Instruction):
                waiting += instruction.operands
    return found

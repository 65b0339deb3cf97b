"""What a scan computes: its program, and the kernel-language steps that its schedules share.

A scan's one reducing sweep has a total at every element: that of the row up to there.
"""

from __future__ import annotations

from collections.abc import Sequence

from numbajit.primitives.internal import run_instructions
from numbajit.schedules.combiner import Combiner, combine, converted
from numbajit.schedules.indexing import Values
from numbajit.schedules.program import Program, Sweep
from numbajit.schedules.program_builder import ProgramBuilder

# The schedules, by whether they are exclusive and whether they are reverse. In an exclusive scan,
# the total at an element leaves that element out.
SCANS = {
    (False, False): "scan",
    (True, False): "exclusive scan",
    (False, True): "reverse scan",
    (True, True): "exclusive reverse scan",
}
REVERSE_SCANS = SCANS[False, True], SCANS[True, True]
_EXCLUSIVE_SCANS = SCANS[True, False], SCANS[True, True]


class ScanBuilder(ProgramBuilder):
    """With `build_scan`, what `reduce` gave are running totals. None may feed another."""

    def holds_any(self, combiner: Combiner) -> int:
        """Whether the running total of a combiner without a neutral value holds anything."""
        assert self._sweeps[0].combiners == (combiner,)
        return self._sweeps[0].totals[0]

    def build_scan(
        self, outputs: Sequence[int], is_exclusive: bool = False, is_reverse: bool = False
    ) -> Program:
        [sweep] = self._sweeps
        instructions, sources = tuple(self._instructions), tuple(self.sources.values())
        schedule = SCANS[is_exclusive, is_reverse]
        return Program(schedule, instructions, sources, (), (sweep,), Sweep(wanted=(*outputs,)), ())


def for_scanning(combiner: Combiner) -> Combiner:
    """A combiner whose neutral value changes no bit, since a scan's first result is an element."""
    kind = combiner.types[0].kind
    if combiner.name == "sum" and kind in "fc":
        return combiner._replace(neutral=(-0.0 if kind == "f" else complex(-0.0, -0.0),))
    # Multiplying by 1 + 0j would turn an infinity's other part into NaN.
    return combiner._replace(neutral=None) if combiner.name == "prod" and kind == "c" else combiner


def element_of(program: Program, inputs: Values) -> Values:
    """The accumulator that holds one element."""
    [sweep] = program.reducing
    items = run_instructions(program.instructions, program.sources, inputs, sweep.wanted)
    return converted(items, sweep.types)


def joined(program: Program, earlier: Values, later: Values) -> Values:
    [sweep] = program.reducing
    return converted(combine(sweep.combiners, earlier, later), sweep.types)


def total_at(program: Program, before: Values, through: Values) -> Values:
    """The total at an element, given those of the row before it and through it."""
    return before if program.schedule in _EXCLUSIVE_SCANS else through


def outputs_at(program: Program, inputs: Values, total: Values) -> Values:
    given = program.sources + program.reducing[0].totals
    return run_instructions(program.instructions, given, inputs + total, program.last.wanted)

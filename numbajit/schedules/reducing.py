"""What the reduction schedules share on the host."""

from __future__ import annotations

from typing import NamedTuple

from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.accumulating import Reducer
from numbajit.schedules.loop_nest import Dimension, Group, Operand


class Reduction(NamedTuple):
    """The first `sources` operands are inputs, and the rest outputs. Neither group is empty."""

    kept: Group
    reduced: Group
    operands: list[Operand]
    sources: int
    accumulator_bytes: int
    # How many elements a thread's code may handle without a loop.
    most_copies: int
    # How many sets of partial results there is room for.
    most_parts: int = 1

    @property
    def leaders(self) -> list[int]:
        """The input arrays, largest first."""
        return loop_nest.largest_first(self.kept + self.reduced, self.operands[: self.sources])

    @property
    def reduces_fastest(self) -> bool:
        """Whether the dimension that is densest in memory is a reduced one."""
        reduced, kept = (
            loop_nest.pace(group[-1], self.leaders) for group in (self.reduced, self.kept)
        )
        return self.reduced[-1].extent > 1 and (reduced <= kept or self.kept[-1].extent == 1)


class Schedule:
    """One pass. The reduced dimensions may be split into parts, each with outputs of its own."""

    # How many blocks there are for each part.
    groups: int
    # Parts are added until there are this many blocks, but no block gets fewer bytes than this.
    wanted_blocks: int
    least_block_bytes: int

    def usable_parts(self, wanted: int) -> int:
        return wanted

    def step(self, reducer: Reducer, work: Reduction, parts: Dimension) -> Step:
        """`work` is what the schedule was made for, but perhaps with other outputs."""
        raise NotImplementedError


def split_runs(runs: int, parts: int) -> tuple[int, int]:
    """Into how many parts to cut the runs of a reduction, and each run."""
    return (parts, 1) if parts <= runs else (runs, parts // runs)

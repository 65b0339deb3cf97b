"""Plans a scatter: an elementwise program whose outputs are a value and its offset in an array."""

from __future__ import annotations

from typing import NamedTuple

from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.runtime.plan import Buffer, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.cpu import scatter as cpu_scatter
from numbajit.schedules.gpu import scatter as gpu_scatter
from numbajit.schedules.indexing import FIXED, INDEX
from numbajit.schedules.loop_nest import Dimension, LoopNest, Operand
from numbajit.schedules.program import Program


class Scattering(NamedTuple):
    # "add", "min", "max" or "set"
    op: str
    # The axes along which no two values go to the same place.
    free_axes: Shape

    def __str__(self) -> str:
        return f"scatter {self.op}"


def nest_of(program: Program, operations: int, shape: Shape, sources: list[Operand]) -> LoopNest:
    """The loops keep C order, since of two values for one place the later one stays."""
    dimensions = [
        Dimension(extent, tuple(0 if o.kind == FIXED else o.value.strides[axis] for o in sources))
        for axis, extent in enumerate(shape)
    ]
    kept, operands = loop_nest.simplified(dimensions, sources, ())
    return LoopNest(program, operations, kept, loop_nest.padded([], len(sources)), operands)


def step(
    program: Program,
    operations: int,
    scattering: Scattering,
    shape: Shape,
    sources: list[Operand],
    target: Buffer,
    has_warps: bool,
) -> Step:
    """The program's offsets count from the pointer of `target`'s slot."""
    if has_warps:
        return gpu_scatter.schedule(
            nest_of(program, operations, shape, sources), scattering.op, target
        )
    # One more operand, which moves only along the free axes, keeps those apart from the others.
    free = Operand(StridedLayout.counting(shape, scattering.free_axes), INDEX)
    return cpu_scatter.schedule(
        nest_of(program, operations, shape, [*sources, free]), scattering.op, target
    )

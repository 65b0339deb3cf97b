"""Plans a scatter: an elementwise program whose outputs are a value and its offset in an array."""

from __future__ import annotations

from numbajit.arrays.strided import Shape
from numbajit.runtime.plan import Buffer, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.cpu import scatter as cpu_scatter
from numbajit.schedules.gpu import scatter as gpu_scatter
from numbajit.schedules.indexing import FIXED
from numbajit.schedules.loop_nest import Dimension, LoopNest, Operand
from numbajit.schedules.program import Program


def nest_of(program: Program, operations: int, shape: Shape, sources: list[Operand]) -> LoopNest:
    """The loops keep C order, since of two values for one place the later one stays."""
    dimensions = [
        Dimension(extent, tuple(0 if o.kind == FIXED else o.value.strides[axis] for o in sources))
        for axis, extent in enumerate(shape)
    ]
    kept, operands = loop_nest.simplified(dimensions, sources, ())
    return LoopNest(program, operations, kept, loop_nest.padded([], len(sources)), operands)


def schedule(nest: LoopNest, op: str, target: Buffer, has_warps: bool) -> Step:
    """`op` is "add", "min", "max" or "set". Offsets count from the pointer of `target`'s slot."""
    return (gpu_scatter if has_warps else cpu_scatter).schedule(nest, op, target)

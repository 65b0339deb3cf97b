"""A scatter on a CPU: one thread, in order, so that it rounds and overwrites as NumPy does."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.primitives import math
from numbajit.primitives.internal import advance
from numbajit.runtime.plan import Buffer, Step
from numbajit.schedules.indexing import Axes, Values, coordinates, moved, read_all
from numbajit.schedules.loop_nest import LoopNest, StepWriter
from numbajit.schedules.program import Program, outputs_for


def in_order(
    program: Program, sources: Values, _: Values, target: Any, op: str, rows: Axes, length: int
) -> None:
    for row in range(rows.size):
        inputs = moved(sources, 0, coordinates(rows, row))
        for at in range(length):
            value, offset = outputs_for(program, read_all(inputs, 1, (at,)))
            element = advance(target, offset)
            if op == "add":
                element[()] += value
            elif op == "set":
                element[()] = value
            else:
                element[()] = (math.min if op == "min" else math.max)(element[()], value)


def schedule(nest: LoopNest, op: str, target: Buffer) -> Step:
    *outer, inner = nest.kept
    writer, start = StepWriter(nest, dtypes.int64), target._replace(shape=(), strides=(), offset=0)
    rest = start, op, writer.axes_of(outer), inner.extent
    return writer.step(in_order, writer.cursors([outer, [inner]], fast=[1]), rest, 1)

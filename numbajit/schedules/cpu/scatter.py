"""A scatter on a CPU. Each place gets its values from one thread and in order, so that they round
and overwrite as in NumPy."""

from __future__ import annotations

from typing import Any

from numbajit import config, dtypes
from numbajit.primitives import math
from numbajit.primitives.internal import advance
from numbajit.runtime.plan import Buffer, Step
from numbajit.schedules.indexing import (
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    share_of,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling, size
from numbajit.schedules.program import Program, outputs_for

_BLOCK_ELEMENTS = 1 << 15
# Threads that share rows take strips of this many bytes, which prefetching needs.
_STRIP_BYTES = 1024
# The groups of strides that each cursor has.
FREE, ROWS, ROW = range(3)


def _update(op: str, element: Any, value: Any) -> None:
    if op == "add":
        element[()] += value
    elif op == "set":
        element[()] = value
    else:
        element[()] = (math.min if op == "min" else math.max)(element[()], value)


def in_order(
    program: Program,
    sources: Values,
    _: Values,
    target: Any,
    op: str,
    blocks: Axes,
    free: Axes,
    rows: Axes,
    length: int,
    shares: Values,
) -> None:
    part, strip = block_coordinates(blocks)
    for number in share_of(part, shares[0], free.size):
        own = moved(sources, FREE, coordinates(free, number))
        for row in range(rows.size):
            inputs = moved(own, ROWS, coordinates(rows, row))
            for at in share_of(strip, shares[1], length):
                value, offset = outputs_for(program, read_all(inputs, ROW, (at,)))
                _update(op, advance(target, offset), value)


def schedule(nest: LoopNest, op: str, target: Buffer) -> Step:
    """The last operand moves only along the dimensions that threads may share."""
    *outer, inner = nest.kept
    free, rows = [d for d in outer if d.strides[-1]], [d for d in outer if not d.strides[-1]]
    high, wide = ceiling(_BLOCK_ELEMENTS, size(rows) * inner.extent), inner.extent
    if inner.strides[-1] and not free and config.cpu_threads() > 1:
        wide = max(_STRIP_BYTES // target.dtype.itemsize, _BLOCK_ELEMENTS // size(rows))
    writer, start = StepWriter(nest, dtypes.int64), target._replace(shape=(), strides=(), offset=0)
    blocks = writer.axes([ceiling(size(free), high), ceiling(inner.extent, wide)])
    grid = blocks, writer.axes_of(free), writer.axes_of(rows), inner.extent, (high, wide)
    cursors = writer.cursors([free, rows, [inner]], fast=[ROW])
    return writer.step(in_order, cursors, (start, op, *grid), blocks.size)

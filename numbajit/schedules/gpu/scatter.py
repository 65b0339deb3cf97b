"""A scatter on a GPU, with atomics. Where many values go to few places, each block first sums its
own in bins in shared memory."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.atomics import atomic_add, atomic_max, atomic_min
from numbajit.primitives.control import unroll
from numbajit.primitives.internal import accumulate, advance, dtype_of, tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import Static
from numbajit.runtime.plan import Buffer, Step
from numbajit.schedules.gpu import elementwise
from numbajit.schedules.gpu.elementwise import NEVER, computed_packs
from numbajit.schedules.indexing import (
    THREADS,
    Axes,
    Values,
    block_coordinates,
    thread_number,
    upto,
)
from numbajit.schedules.loop_nest import LoopNest, StepWriter, ceiling
from numbajit.schedules.program import Program

# The sizes of a block's bins. Few are compiled, and the smaller leaves room for more blocks.
_BIN_BYTES = 16 << 10, 48 << 10
# Enough blocks with bins to occupy a GPU, each with at least this many values for each bin.
_BINNING_BLOCKS, _VALUES_PER_BIN = 1056, 4


def _update(op: str, element: Any, value: Any) -> None:
    if op == "set":
        element[()] = value
    elif op == "add":
        accumulate(element, value)
    else:
        (atomic_min if op == "min" else atomic_max)(element, (), value)


@unroll(1)
def _visit_share(
    visit: Any, program: Program, sources: Values, blocks: Axes, axes: Axes, shares: Values
) -> None:
    """Call `visit` with each value and offset that is this thread's."""
    width, packs, crossing = shares
    thread, each = thread_number(axes.size), THREADS * packs * width

    def visit_packs(start: Any) -> None:
        positions = tuple_map(lambda pack: start + (pack * THREADS + thread) * width, upto(packs))
        for _, _, results in computed_packs(program, sources, axes, positions, width, crossing):
            for value, offset in results:
                visit(value, offset)

    start = block_coordinates(blocks)[0] * each
    while start + each <= axes.size:
        visit_packs(start)
        start += blocks.size * each
    position = start + thread
    while position < axes.size:
        visit(*computed_packs(program, sources, axes, (position,), 1, NEVER)[0][2][0])
        position += THREADS


def directly(
    program: Program,
    sources: Values,
    _: Values,
    target: Any,
    blocks: Axes,
    axes: Axes,
    shares: Values,
    op: str,
) -> None:
    def update(value: Any, offset: Any) -> None:
        _update(op, advance(target, offset), value)

    _visit_share(update, program, sources, blocks, axes, shares)


def through_bins(
    program: Program,
    sources: Values,
    _: Values,
    target: Any,
    blocks: Axes,
    axes: Axes,
    shares: Values,
    capacity: int,
    first: int,
    count: int,
) -> None:
    bins = shared_memory(capacity, dtype_of(target))
    own = range(thread_number(count), count, THREADS)
    for number in own:
        bins[number] = 0
    syncthreads()

    def add(value: Any, offset: Any) -> None:
        atomic_add(bins, max(offset - first, 0), value)

    _visit_share(add, program, sources, blocks, axes, shares)
    syncthreads()
    for number in own:
        if bins[number] != 0:
            accumulate(advance(target, first + number), bins[number])


def schedule(nest: LoopNest, op: str, target: Buffer) -> Step:
    writer, itemsize, (low, high) = StepWriter(nest), target.dtype.itemsize, target.byte_range
    start, axes = target._replace(shape=(), strides=(), offset=0), writer.axes_of(nest.kept)
    count, room = (high - low) // itemsize, next((n for n in _BIN_BYTES if n >= high - low), 0)
    binning = min(_BINNING_BLOCKS, axes.size // (_VALUES_PER_BIN * count))
    wanted = min(_BINNING_BLOCKS // 8, ceiling(axes.size, THREADS * _VALUES_PER_BIN))
    has_bins = op == "add" and room and binning >= wanted
    # Without packs, neighbouring threads have neighbouring places, whose atomics go together.
    most = min(elementwise.MOST_ELEMENTS_PER_THREAD, nest.most_copies)
    width, packs, crossing, _, cursors = elementwise.packs_for(
        writer, most, most if has_bins else 1
    )
    shares, blocks = Static((width, packs, crossing)), ceiling(axes.size, THREADS * packs * width)
    blocks = min(blocks, binning) if has_bins else blocks
    bins = Static(room // itemsize), low // itemsize, count
    rest = start, writer.axes([blocks]), axes, shares, *(bins if has_bins else (op,))
    return writer.step(through_bins if has_bins else directly, cursors, rest, blocks, THREADS)

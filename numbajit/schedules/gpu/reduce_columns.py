"""GPU reductions of columns and of short rows: a block's threads lie as the elements do.

From the fastest to the slowest, a thread has a *lane* among neighbouring outputs, a *level* in the
reduced dimensions, and a *team* among further outputs. The levels are combined at the end.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbajit.primitives.control import unroll
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import Static
from numbajit.runtime.plan import Step
from numbajit.schedules import accumulating, loop_nest
from numbajit.schedules.accumulating import Reducer, combine, empty, finish, fold
from numbajit.schedules.gpu.reduction import WARP, Batches, GpuSchedule
from numbajit.schedules.indexing import (
    THREADS,
    VECTOR,
    Axes,
    Values,
    block_coordinates,
    column,
    coordinates,
    moved,
    offsets,
    read_pack,
    thread_number,
    upto,
    write_pack,
)
from numbajit.schedules.loop_nest import Dimension, Group, Writer, ceiling, power_of_two_from
from numbajit.schedules.reducing import Reduction

# A block should read pieces of memory of this length, and a warp whole cache lines.
PIECE_BYTES = 512
LINE_BYTES = 128
SECTOR_BYTES = 32
FEW_BLOCKS = 256
MOST_ACCUMULATOR_BYTES = 64
MOST_SPREAD = 4
# The groups of strides that each walker has. A thread stays at one place in the INNER reduced
# dimensions and steps through the OUTER ones. PACK is the dimension along which one load runs.
KEPT, PART, OUTER, INNER, PACK = range(5)


class Layout(NamedTuple):
    blocks: Axes
    # Teams, levels in the outer dimensions, levels in the inner ones, and lanes.
    threads: Axes
    teams: int
    kept: Axes
    outer: Axes
    inner: Axes
    # How much of the outer dimensions is one block's.
    share: int


class Reading(NamedTuple):
    # A load holds an element for each of `adjacent` outputs, or `run` elements for one.
    adjacent: int
    run: int
    # At each step a thread makes this many loads, for outputs that lie a block's width apart.
    spread: int
    batches: Batches
    has_levels: bool


def _moved_all(columns: Values, distance: Any) -> Values:
    result: Values = ()
    for sources in columns:
        result += (moved(sources, OUTER, (distance,)),)
    return result


def _add_batch(
    reducer: Reducer,
    totals: Values,
    columns: Values,
    at: Any,
    last: Any,
    layout: Layout,
    reading: Reading,
) -> Values:
    """Take a batch of steps. With `last`, only those up to that place count."""
    depth = layout.threads.divisors[0].extent
    loaded: Values = ()
    counts: Values = ()
    for step in upto(reading.batches.whole if last is None else reading.batches.last):
        position = at + step * depth
        counts += (last is None or position <= last,)
        if last is None and not layout.outer.divisors:
            # Moving a pointer on takes half the instructions of computing an offset.
            columns, place = _moved_all(columns, depth if step else at), (0,)
        else:
            # Past the end the last place is read again, as a branch would delay the load.
            place = coordinates(layout.outer, position if last is None else min(position, last))
        packs: Values = ()
        for sources in columns:
            starts = offsets(sources, OUTER, place)
            pack = read_pack(sources, PACK, starts, reading.adjacent * reading.run)
            for number in upto(reading.adjacent):
                packs += (pack[number :: reading.adjacent],)
        loaded += (packs,)
    grown: Values = ()
    for number, total in enumerate(totals):
        grown += (combine(reducer, total, fold(reducer, column(loaded, number), counts)),)
    return grown


@unroll(1)
def _combine_levels(
    reducer: Reducer, totals: Values, thread: Any, level: Any, depth: Any, lanes: Any
) -> Values:
    """Combine the threads that lie `lanes` apart, into those at level 0."""
    shared = accumulating.allocate(shared_memory, (len(totals), THREADS), totals[0])
    while depth > 1:
        half = depth + 1 >> 1
        if half <= level < depth:
            for number, total in enumerate(totals):
                accumulating.put(shared, (number, thread), total)
        syncthreads()
        if level + half < depth:
            grown: Values = ()
            for number, total in enumerate(totals):
                other = accumulating.get(shared, (number, thread + half * lanes))
                grown += (combine(reducer, total, other),)
            totals = grown
        depth = half
    return totals


@unroll(1)
def across_columns(
    reducer: Reducer, sources: Values, targets: Values, layout: Layout, reading: Reading
) -> None:
    adjacent, _, spread, (whole, last), has_levels = reading
    kept, (part, group) = layout.kept, block_coordinates(layout.blocks)
    thread = thread_number(kept.size)
    team, outer_level, inner_level, lane = coordinates(layout.threads, thread)
    depth, inner_depth, lanes = column(layout.threads.divisors, 0)
    sources = moved(sources, INNER, coordinates(layout.inner, inner_level))
    outputs: Values = ()
    columns: Values = ()
    for load in upto(spread):
        first = (((group * spread + load) * layout.teams + team) * lanes + lane) * adjacent
        # Threads past the last output read that one's inputs again, and store nothing.
        columns += (moved(sources, KEPT, coordinates(kept, min(first, kept.size - adjacent))),)
        outputs += (first,)

    totals = (empty(reducer),) * (spread * adjacent)
    at = part * layout.share + outer_level
    final = min((part + 1) * layout.share, layout.outer.size) - 1
    while whole and at + (whole - 1) * depth <= final:
        totals = _add_batch(reducer, totals, columns, at, None, layout, reading)
        at += whole * depth
    while at <= final:
        totals = _add_batch(reducer, totals, columns, at, final, layout, reading)
        at += last * depth

    level = outer_level * inner_depth + inner_level
    if has_levels:
        totals = _combine_levels(reducer, totals, thread, level, depth * inner_depth, lanes)
    if level == 0:
        targets = moved(targets, PART, (part,))
        for load, first in enumerate(outputs):
            if first < kept.size:
                pack: Values = ()
                for total in totals[load * adjacent : (load + 1) * adjacent]:
                    pack += (finish(reducer, total),)
                write_pack(targets, KEPT, offsets(targets, KEPT, coordinates(kept, first)), pack)


class Columns(GpuSchedule):
    def __init__(self, work: Reduction) -> None:
        super().__init__(work)
        self.most_outputs = power_of_two_from(MOST_ACCUMULATOR_BYTES // work.accumulator_bytes + 1)
        self.most_outputs = max(1, self.most_outputs // 2)
        self._choose_loads(work)
        self._choose_threads(work)
        steps, width = ceiling(self.outer_size, self.depth), self.adjacent * self.run
        # A thread with few steps keeps its loads in flight by having more outputs.
        spare = self.batch_for(1, width) // power_of_two_from(steps)
        self.spread = max(1, min(MOST_SPREAD, self.most_outputs // self.adjacent, spare))
        batch = self.batch_for(self.spread, width)
        if batch > 1 and steps >= 2 * batch:
            self.batches = Batches(batch, max(2, batch // 4))
        else:
            # One longer batch is faster than two, as its loads all wait together.
            most = max(1, self.most_copies // (self.spread * width))
            self.batches = Batches(0, min(2 * batch, most, power_of_two_from(steps)))
            self.resident_blocks = 0  # threads that never loop need numbers more than registers
        self.groups = ceiling(self.columns, self.spread * self.teams * self.lanes)

    def _choose_loads(self, work: Reduction) -> None:
        self.along_row = work.reduces_fastest
        dimensions = work.kept + work.reduced if self.along_row else work.reduced + work.kept
        width = self.widest if self.along_row else min(self.widest, self.most_outputs)
        while width > 1 and not loop_nest.is_vector(
            work.operands, work.leaders[0], dimensions, width
        ):
            width //= 2
        self.vectors = [
            k
            for k in work.leaders
            if width > 1 and loop_nest.is_vector(work.operands, k, dimensions, width)
        ]
        self.adjacent, self.run = (1, width) if self.along_row else (width, 1)
        self.columns = loop_nest.size(work.kept) // self.adjacent

    def _reduced_packs(self, work: Reduction) -> Group:
        """The reduced dimensions, counted in loads."""
        *outer, (extent, strides) = work.reduced
        row = Dimension(extent // self.run, tuple(stride * self.run for stride in strides))
        return [*outer, row] if row.extent > 1 or not outer else outer

    def _choose_threads(self, work: Reduction) -> None:
        def faster(group: Group, than: float) -> Group:
            count = 0
            while count < len(group) and loop_nest.pace(group[-1 - count], work.leaders) < than:
                count += 1
            return group[len(group) - count :]

        reduced = self._reduced_packs(work)
        load_bytes = self.adjacent * self.run * self.element_bytes
        # In memory there are neighbouring outputs, then a stretch to reduce, then more outputs.
        neighbours = faster(work.kept, loop_nest.pace(reduced[-1], work.leaders))
        further = work.kept[: len(work.kept) - len(neighbours)]
        stretch = reduced
        if further:
            stretch = faster(reduced, loop_nest.pace(further[-1], work.leaders))
        self.lanes = max(1, loop_nest.size(neighbours) // self.adjacent)
        if self.lanes > THREADS // 2:
            self.lanes = min(THREADS // 2, max(WARP, PIECE_BYTES // load_bytes))
        # If parts cannot make enough blocks, narrower and deeper blocks must.
        while (
            self.lanes * load_bytes > SECTOR_BYTES
            and self.columns * work.most_parts < self.lanes * FEW_BLOCKS
            and self.lanes * loop_nest.size(reduced) > THREADS * 8
        ):
            self.lanes = power_of_two_from(self.lanes) // 2

        # Short inner dimensions get a thread for each place, which spares a division at each step.
        self.inner = 0
        while (
            self.inner + 1 < len(reduced)
            and self.lanes * loop_nest.size(reduced[-1 - self.inner :]) <= THREADS // 4
            and loop_nest.size(reduced[: -1 - self.inner]) >= 16
        ):
            self.inner += 1
        self.outer_size = loop_nest.size(reduced[: len(reduced) - self.inner])
        self.inner_size = loop_nest.size(reduced) // self.outer_size
        room = THREADS // (self.lanes * self.inner_size)

        stretch_bytes = self.lanes * loop_nest.size(stretch) * load_bytes
        teams = min(ceiling(PIECE_BYTES, stretch_bytes), ceiling(self.columns, self.lanes))
        to_fill_lines = min(
            ceiling(LINE_BYTES, self.lanes * self.inner_size * load_bytes),
            ceiling(loop_nest.size(stretch), 4 * self.inner_size),
        )
        # Deeper while the threads are too few, and each would still have several steps.
        missing = ceiling(THREADS * self.wanted_blocks, self.columns * self.inner_size)
        to_occupy = min(missing, self.outer_size // 8, room // teams)
        self.depth = max(1, min(room, max(to_fill_lines, to_occupy)))
        self.teams = min(room // self.depth, ceiling(self.columns, self.lanes))
        if self.depth * self.inner_size == 1:
            self.lanes, self.teams = min(THREADS, self.columns), 1

    def usable_parts(self, wanted: int) -> int:
        return ceiling(self.outer_size, self._share(wanted))

    def _share(self, parts: int) -> int:
        round_size = self.depth * max(self.batches)
        return ceiling(self.outer_size, parts * round_size) * round_size

    def step(self, reducer: Reducer, work: Reduction, parts: Dimension) -> Step:
        reduced = self._reduced_packs(work)
        split = len(reduced) - self.inner
        outer, inner = reduced[:split], loop_nest.padded(reduced[split:], len(work.operands))
        along = (work.reduced if self.along_row else work.kept)[-1]
        writer = Writer([*work.kept, *work.reduced], work.operands)
        groups = [work.kept, [parts], outer, inner, [along]]
        vectors = self.vectors + [
            k
            for k in range(work.sources, len(work.operands))
            if self.adjacent > 1
            and loop_nest.is_vector(work.operands, k, [parts, *work.kept], self.adjacent)
        ]
        walkers = writer.walkers(groups, [PACK] if self.vectors else [], VECTOR, vectors)
        threads = [self.teams, self.depth, self.inner_size, self.lanes]
        layout = Layout(
            writer.axes([parts.extent, self.groups]),
            writer.axes(threads),
            self.teams,
            writer.axes_of(work.kept),
            writer.axes_of(outer),
            writer.axes_of(inner),
            self._share(parts.extent),
        )
        has_levels = self.depth * self.inner_size > 1
        reading = Static(Reading(self.adjacent, self.run, self.spread, self.batches, has_levels))
        arguments = reducer, walkers[: work.sources], walkers[work.sources :], layout, reading
        return writer.step(
            across_columns, arguments, layout.blocks.size, math.prod(threads), self.resident_blocks
        )

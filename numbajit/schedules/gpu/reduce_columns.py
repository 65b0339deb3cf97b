"""GPU reductions of columns and of short rows: a block's threads lie as the elements do.

From the fastest to the slowest, a thread has a *lane* among neighbouring outputs, a *level* in the
reduced dimensions, and a *team* among further outputs. The levels are combined at the end.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.control import unroll
from numbajit.primitives.internal import tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.request import Static
from numbajit.runtime.plan import Step
from numbajit.schedules import loop_nest
from numbajit.schedules.combiner import Combiner, allocate, combine, get, put
from numbajit.schedules.gpu.reduction import WARP, Batches, GpuSchedule
from numbajit.schedules.indexing import (
    THREADS,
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
from numbajit.schedules.loop_nest import (
    Dimension,
    Group,
    LoopNest,
    StepWriter,
    ceiling,
    power_of_two_from,
)
from numbajit.schedules.program import Program, Sweep, empty, finish, fold

# A block should read pieces of memory of this length, and a warp whole cache lines.
PIECE_BYTES = 512
LINE_BYTES = 128
SECTOR_BYTES = 32
FEW_BLOCKS = 256
MOST_ACCUMULATOR_BYTES = 64
MOST_SPREAD = 4
# The groups of strides that each cursor has. A thread stays at one place in the INNER reduced
# dimensions and steps through the OUTER ones. PACK is the dimension along which one load runs.
KEPT, PART, OUTER, INNER, PACK = range(5)


class ColumnGrid(NamedTuple):
    blocks: Axes
    # Teams, levels in the outer dimensions, levels in the inner ones, and lanes.
    threads: Axes
    teams: int
    kept: Axes
    outer: Axes
    inner: Axes
    # How much of the outer dimensions is one block's.
    share: int


class ColumnLoads(NamedTuple):
    # A load holds an element for each of `adjacent` outputs, or `run` elements for one.
    adjacent: int
    run: int
    # At each step a thread makes this many loads, for outputs that lie a block's width apart.
    spread: int
    batches: Batches
    has_levels: bool


def _moved_all(columns: Values, distance: Any) -> Values:
    return tuple_map(lambda sources: moved(sources, OUTER, (distance,)), columns)


def _joins_many(combiners: tuple[Combiner, ...]) -> bool:
    found = False
    for combiner in combiners:
        found |= combiner.op_of_many is not None
    return found


def _chained(packs: tuple[Values, ...]) -> Values:
    elements: Values = ()
    for pack in packs:
        elements += pack
    return elements


def _add_batch(
    program: Program,
    totals: Values,
    columns: Values,
    at: Any,
    last: Any,
    grid: ColumnGrid,
    loads: ColumnLoads,
) -> Values:
    """Take a batch of steps. With `last`, only those up to that place count."""
    depth = grid.threads.divisors[0].extent
    loaded: Values = ()
    counts: Values = ()
    for step in upto(loads.batches.whole if last is None else loads.batches.last):
        position = at + step * depth
        counts += (last is None or position <= last,)
        if last is None and not grid.outer.divisors:
            # Moving a pointer on takes half the instructions of computing an offset.
            columns, place = _moved_all(columns, depth if step else at), (0,)
        else:
            # Past the end the last place is read again, as a branch would delay the load.
            place = coordinates(grid.outer, position if last is None else min(position, last))
        packs: Values = ()
        for sources in columns:
            starts = offsets(sources, OUTER, place)
            pack = read_pack(sources, PACK, starts, loads.adjacent * loads.run)
            for number in upto(loads.adjacent):
                packs += (pack[number :: loads.adjacent],)
        loaded += (packs,)
    grown: Values = ()
    for number, total in enumerate(totals):
        packs = column(loaded, number)
        if last is None and _joins_many(program.reducing[0].combiners):
            packs = (_chained(packs),)
        grown += (fold(program, total, packs, counts),)
    return grown


@unroll(1)
def combine_levels(
    sweep: Sweep, totals: Values, shared: Values, thread: Any, level: Any, depth: Any, lanes: Any
) -> Values:
    """Combine the threads that lie `lanes` apart, into those at level 0. `shared` has an
    accumulator for each total and thread."""
    while depth > 1:
        half = depth + 1 >> 1
        if half <= level < depth:
            for number, total in enumerate(totals):
                put(shared, (number, thread), total)
        syncthreads()
        if level + half < depth:
            grown: Values = ()
            for number, total in enumerate(totals):
                other = get(shared, (number, thread + half * lanes))
                grown += (combine(sweep.combiners, total, other),)
            totals = grown
        depth = half
    return totals


@unroll(1)
def across_columns(
    program: Program, sources: Values, targets: Values, grid: ColumnGrid, loads: ColumnLoads
) -> None:
    adjacent, _, spread, (whole, last), has_levels = loads
    kept, (part, group) = grid.kept, block_coordinates(grid.blocks)
    thread = thread_number(kept.size)
    team, outer_level, inner_level, lane = coordinates(grid.threads, thread)
    depth, inner_depth, lanes = column(grid.threads.divisors, 0)
    sources = moved(sources, INNER, coordinates(grid.inner, inner_level))
    outputs: Values = ()
    columns: Values = ()
    for load in upto(spread):
        first = (((group * spread + load) * grid.teams + team) * lanes + lane) * adjacent
        # Threads past the last output read that one's inputs again, and store nothing.
        columns += (moved(sources, KEPT, coordinates(kept, min(first, kept.size - adjacent))),)
        outputs += (first,)

    [sweep] = program.reducing
    totals = (empty(sweep),) * (spread * adjacent)
    at = part * grid.share + outer_level
    final = min((part + 1) * grid.share, grid.outer.size) - 1
    while whole and at + (whole - 1) * depth <= final:
        totals = _add_batch(program, totals, columns, at, None, grid, loads)
        at += whole * depth
    while at <= final:
        totals = _add_batch(program, totals, columns, at, final, grid, loads)
        at += last * depth

    level = outer_level * inner_depth + inner_level
    if has_levels:
        shared = allocate(shared_memory, (len(totals), THREADS), totals[0])
        totals = combine_levels(sweep, totals, shared, thread, level, depth * inner_depth, lanes)
    if level == 0:
        targets = moved(targets, PART, (part,))
        for load, first in enumerate(outputs):
            if first < kept.size:
                own = totals[load * adjacent : (load + 1) * adjacent]
                pack = tuple_map(lambda total: finish(program, sources, total), own)
                write_pack(targets, KEPT, offsets(targets, KEPT, coordinates(kept, first)), pack)


class ColumnSchedule(GpuSchedule):
    def __init__(self, nest: LoopNest, most_parts: int) -> None:
        super().__init__(nest)
        self.most_outputs = power_of_two_from(MOST_ACCUMULATOR_BYTES // nest.accumulator_bytes + 1)
        self.most_outputs = max(1, self.most_outputs // 2)
        self._choose_loads(nest)
        self._choose_threads(nest, most_parts)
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

    def _choose_loads(self, nest: LoopNest) -> None:
        self.along_row = nest.reduces_fastest
        dimensions = nest.kept + nest.reduced if self.along_row else nest.reduced + nest.kept
        width = self.widest if self.along_row else min(self.widest, self.most_outputs)

        def has_packs(k: int, width: int) -> bool:
            is_wide = k in loop_nest.wide_lookups(nest.operands, dimensions, width)
            return is_wide or loop_nest.is_vector(nest.operands, k, dimensions, width)

        while width > 1 and not has_packs(nest.streams[0], width):
            width //= 2
        self.wide = loop_nest.wide_lookups(nest.operands, dimensions, width)
        self.vectors = [
            k
            for k in nest.leaders
            if width > 1 and loop_nest.is_vector(nest.operands, k, dimensions, width)
        ]
        self.adjacent, self.run = (1, width) if self.along_row else (width, 1)
        self.columns = loop_nest.size(nest.kept) // self.adjacent

    def _reduced_packs(self, nest: LoopNest) -> Group:
        """The reduced dimensions, counted in loads."""
        *outer, (extent, strides) = nest.reduced
        row = Dimension(extent // self.run, tuple(stride * self.run for stride in strides))
        return [*outer, row] if row.extent > 1 or not outer else outer

    def _choose_threads(self, nest: LoopNest, most_parts: int) -> None:
        def faster(group: Group, than: float) -> Group:
            count = 0
            while count < len(group) and nest.pace(group[-1 - count]) < than:
                count += 1
            return group[len(group) - count :]

        reduced = self._reduced_packs(nest)
        load_bytes = self.adjacent * self.run * self.element_bytes
        # In memory there are neighbouring outputs, then a stretch to reduce, then more outputs.
        neighbours = faster(nest.kept, nest.pace(reduced[-1]))
        further = nest.kept[: len(nest.kept) - len(neighbours)]
        stretch = reduced
        if further:
            stretch = faster(reduced, nest.pace(further[-1]))
        self.lanes = max(1, loop_nest.size(neighbours) // self.adjacent)
        if self.lanes > THREADS // 2:
            self.lanes = min(THREADS // 2, max(WARP, PIECE_BYTES // load_bytes))
        # If parts cannot make enough blocks, narrower and deeper blocks must.
        while (
            self.lanes * load_bytes > SECTOR_BYTES
            and self.columns * most_parts < self.lanes * FEW_BLOCKS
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

    def step(self, nest: LoopNest, parts: Dimension) -> Step:
        reduced = self._reduced_packs(nest)
        split = len(reduced) - self.inner
        outer, inner = reduced[:split], reduced[split:]
        along = (nest.reduced if self.along_row else nest.kept)[-1]
        writer = StepWriter(nest)
        groups = [nest.kept, [parts], outer, inner, [along]]
        vectors = self.vectors + [
            k
            for k in range(nest.sources, len(nest.operands))
            if self.adjacent > 1
            and loop_nest.is_vector(nest.operands, k, [parts, *nest.kept], self.adjacent)
        ]
        cursors = writer.cursors(
            groups, [PACK] if self.vectors or self.wide else [], vectors, self.wide
        )
        threads = [self.teams, self.depth, self.inner_size, self.lanes]
        grid = ColumnGrid(
            writer.axes([parts.extent, self.groups]),
            writer.axes(threads),
            self.teams,
            writer.axes_of(nest.kept),
            writer.axes_of(outer),
            writer.axes_of(inner),
            self._share(parts.extent),
        )
        has_levels = self.depth * self.inner_size > 1
        loads = Static(ColumnLoads(self.adjacent, self.run, self.spread, self.batches, has_levels))
        step = writer.step(
            across_columns, cursors, (grid, loads), grid.blocks.size, grid.threads.size
        )
        return step._replace(resident_blocks=self.resident_blocks)

"""The kernel that runs a function over groups, and those that form the groups on a GPU.

A row's *slot* stands for its keys, and slots rise as keys do. A row with a missing key has -1.
"""

from __future__ import annotations

import ast
import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import nulls, readers, rows, schedules, tables, terms
from numbajit.dataframe.language.dialect import DIALECT
from numbajit.dataframe.language.readers import item
from numbajit.dataframe.language.rows import UdfSpec
from numbajit.dataframe.language.schedules import THREADS, ArenaPool, OutputBuffers
from numbajit.primitives.atomics import atomic_add, atomic_cas, atomic_max, atomic_min, atomic_or
from numbajit.primitives.base import Constexpr
from numbajit.primitives.casts import cast, int32, int64, uint32
from numbajit.primitives.collectives import block_reduce
from numbajit.primitives.indexing import (
    blockDim,
    blockIdx,
    gridDim,
    lane_id,
    threadIdx,
    warp_id,
    warpsize,
)
from numbajit.primitives.internal import advance, call_with, compile_time, dtype_of, tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.records import Record, emit, staged
from numbajit.primitives.sync import syncthreads, syncwarp
from numbajit.primitives.warp import ballot_sync
from numbajit.schedules.indexing import upto
from numbajit.schedules.loop_nest import ceiling

# On a GPU, a group of more rows than this has a block to itself.
LARGE_GROUP = 1024
# The words of each type in which a block keeps its own totals.
SHARED_WORDS = 2048
# Each array of totals: its dtype, its first value, and how two combine, plainly and atomically.
TOTALS: tuple[tuple[Any, ...], ...] = (
    (dtypes.int64, 0, operator.add, atomic_add),
    (dtypes.float64, 0, operator.add, atomic_add),
    (dtypes.int64, terms.LEAST_KEY, max, atomic_max),
)
RADIX_BITS = 8
RADIX, WARPS = 1 << RADIX_BITS, THREADS // warpsize
# A thread loads this many rows before it uses any.
_DEPTH = 4


class GroupMemory(NamedTuple):
    """What a function may need beside its inputs. Each is None if it does not."""

    # The numbers of the large groups, and how many there are.
    large: Any = None
    # The totals of each slot, and each group's slot.
    totals: Any = None
    # The memory, and the number of places.
    scratch: Any = None


@compile_time
def widths(keys: tuple[str, ...]) -> tuple[int, ...]:
    """How many totals a slot has in each array. The first integer counts its rows."""
    arrays = [terms.INTEGERS, *map(terms.array_of, keys)]
    return tuple(map(arrays.count, range(len(TOTALS))))


def in_groups(
    keys: tuple[str, ...] | None,
    sites: int,
    job: UdfSpec,
    inputs: tuple[Any, ...],
    outputs: tuple[OutputBuffers, ...],
    room: ArenaPool | None,
    before: int,
    count: int,
    memory: GroupMemory,
) -> None:
    """A thread has each small group, and then a block has each large one. Bitmaps start as 0."""
    thread = blockIdx().x * blockDim().x + threadIdx().x

    def store(row: int, leaves: tuple[Any, ...]) -> None:
        bits = schedules.store(outputs, row, leaves)
        for array, bit in zip(schedules.bitmaps_of(outputs), bits):  # noqa: B905
            size = 8 * dtype_of(array).itemsize
            if bit:
                mark = cast(1, dtype_of(array)) << cast(row % size, dtype_of(array))
                atomic_or(advance(array, row // size), (), mark)

    def evaluated(group: int) -> Any:
        return rows.evaluate(
            job, rows.fetch(job, inputs, group), group, schedules.arena_of(room, thread)
        )

    def run(group: int, is_team: bool) -> None:
        totals = None
        if keys is not None:
            slot = int(item(memory.totals[1], group))
            own = lambda array, width: advance(array, slot * width)  # noqa: E731
            totals = terms.Totals(keys, tuple_map(own, memory.totals[0], widths(keys)))
        scratch = None if memory.scratch is None else (sites, *memory.scratch)
        in_full = "scratch", scratch, call_with, ("store", store, evaluated, (group,))
        leaves = call_with(
            "team",
            (threadIdx().x, THREADS) if is_team else None,
            call_with,
            ("totals", totals, call_with, in_full),
        )
        if leaves and (not is_team or threadIdx().x == 0):
            store(group, leaves)

    share = ceiling(count, gridDim().x)
    for group in range(
        blockIdx().x * share + threadIdx().x, min((blockIdx().x + 1) * share, count), blockDim().x
    ):
        if (
            memory.large is None
            or inputs[0].starts.get(group + 1) - inputs[0].starts.get(group) <= LARGE_GROUP
        ):
            run(group, False)
    if memory.large is not None:
        for number in range(blockIdx().x, memory.large[1], gridDim().x):
            if (group := int(item(memory.large[0], number))) < count:
                run(group, True)


def _own(count: int) -> range:
    return range(blockIdx().x * THREADS + threadIdx().x, count, gridDim().x * THREADS)


def fill(array: Any, value: Any, count: int) -> None:
    for at in range(blockIdx().x * blockDim().x + threadIdx().x, count, gridDim().x * blockDim().x):
        advance(array, at)[()] = cast(value, dtype_of(array))


def _each_loaded(count: int, load: Any, use: Any) -> None:
    """`use(row, load(row))` for the thread's rows, with several loads in flight."""
    for first in range(
        blockIdx().x * _DEPTH * THREADS + threadIdx().x, count, gridDim().x * _DEPTH * THREADS
    ):
        loaded: tuple[Any, ...] = ()
        for step in upto(_DEPTH):
            loaded += (load(min(first + step * THREADS, count - 1)),)
        for step, values in enumerate(loaded):
            if first + step * THREADS < count:
                use(first + step * THREADS, values)


class Ranges(Record):
    """Integer keys that lie close together. A slot has a digit for each: `key - low`."""

    sources: tuple[Any, ...]
    lows: tuple[int, ...]
    sizes: tuple[int, ...]

    def get(self, row: int) -> int:
        slot, is_valid = 0, True
        for source, low, size in zip(self.sources, self.lows, self.sizes):  # noqa: B905
            value, valid = source.get(row)
            slot, is_valid = slot * size + int(value) - low, is_valid & valid
        return slot if is_valid else -1


class Leaders(Record):
    """Any keys. Each row names one row that has the same, and that row has the slot."""

    leaders: Any
    slots: Any

    def get(self, row: int) -> int:
        leader = int(item(self.leaders, row))
        return int(item(self.slots, leader)) if leader >= 0 else -1


def find_range(source: Any, bounds: Any, count: int) -> None:
    """Lower `bounds` to a key's least value, and to the complement of its greatest."""
    least = complement = (1 << 63) - 1

    def use(row: int, loaded: Any) -> None:
        nonlocal least, complement
        if loaded[1]:
            least, complement = min(least, int(loaded[0])), min(complement, ~int(loaded[0]))

    _each_loaded(count, source.get, use)
    least, complement = block_reduce((least, complement), "min")
    if threadIdx().x == 0:
        atomic_min(advance(bounds, 0), (), least)
        atomic_min(advance(bounds, 1), (), complement)


@staged
def _keys_of(sources: tuple[Any, ...], kinds: tuple[Any, ...], row: int) -> Any:
    """A row's keys, and whether it has them all."""
    values = [readers.read(*pair, row) for pair in zip(sources, kinds, strict=True)]
    keys = tuple(nulls.parts(value)[0] for value in values)
    is_present = functools.reduce(operator.and_, map(nulls.is_present, values))
    return keys, is_present


@staged
def _hash(keys: tuple[Any, ...]) -> Any:
    return tables.hash_of(keys)


def find_leaders(
    sources: Any, kinds: Constexpr, table: Any, mask: int, leaders: Any, listed: Any, count: int
) -> None:
    """The row that claims a key's place in a hash table leads. `listed` counts and lists them."""
    for row in _own(count):
        (keys, is_present), leader = _keys_of(sources, kinds, row), -1
        place = tables.mixed(0, _hash(keys)) >> 16 & mask if is_present else 0
        while is_present and leader < 0:
            if (leader := int(item(table, place))) < 0:
                leader = int(atomic_cas(advance(table, place), (), -1, int32(row)))
            if leader < 0:
                leader = row
                advance(listed, 1 + int(atomic_add(listed, (), 1)))[()] = int32(row)
            elif _keys_of(sources, kinds, leader)[0] != keys:
                leader, place = -1, place + 1 & mask
        advance(leaders, row)[()] = int32(leader)


def take(source: Any, kind: Constexpr, positions: Any, outputs: Any, count: int) -> None:
    for at in _own(count):
        value = terms.plain(readers.read(source, kind, int(item(positions, at))))
        schedules.store(outputs, at, ((value, True),))


def scatter(positions: Any, values: Any, target: Any, count: int) -> None:
    for at in _own(count):
        advance(target, int(item(positions, at)))[()] = item(values, at)


@staged
def _addends(keys: tuple[str, ...], columns: Any, sources: tuple[Any, ...], row: int) -> Any:
    found: list[list[Any]] = [[emit(int64, 1)], [], []]
    for key in keys:
        name, *parts = ast.literal_eval(key)
        term, mask = (terms.rebuilt(each, sources, columns) for each in parts)
        stored, first, *_ = TOTALS[array := terms.array_of(key)]
        value = emit(stored, emit(terms.addend, term, dtypes.BY_NAME.get(name, stored), row, 0))
        found[array] += [emit(nulls.either, terms.holds(mask, row, 0), value, emit(stored, first))]
    return tuple(map(tuple, found))


def add_up(
    slots: Any,
    keys: Constexpr,
    columns: Constexpr,
    sources: Any,
    totals: Any,
    copies: Any,
    size: int,
    count: int,
) -> None:
    """Add each row to its slot's totals. With few slots, a block has `copies` of them first."""
    own = totals
    if copies is not None:
        own = ()
        for (dtype, first, _, _), width in zip(TOTALS, widths(keys)):  # noqa: B905
            own += (array := shared_memory(SHARED_WORDS if width else 1, dtype),)
            for at in range(threadIdx().x, len(array), THREADS):
                array[at] = first
        syncthreads()
    spread, copy = (1, 0) if copies is None else (copies, threadIdx().x % copies)

    def load(row: int) -> Any:
        return slots.get(row), call_with(
            "dialect", DIALECT, _addends, (keys, columns, sources, row)
        )

    def use(row: int, loaded: Any) -> None:
        if loaded[0] >= 0:
            for array, values, (_, _, _, atomic) in zip(own, loaded[1], TOTALS):  # noqa: B905
                for at, value in enumerate(values):
                    place = (loaded[0] * len(values) + at) * spread + copy
                    atomic(advance(array, place), (), value)

    _each_loaded(count, load, use)
    if copies is not None:
        syncthreads()
        for array, target, width, rules in zip(own, totals, widths(keys), TOTALS):  # noqa: B905
            _, _, combine, atomic = rules
            for at in range(threadIdx().x, size * width, THREADS):
                total = array[at * copies]
                for other in range(1, copies):
                    total = combine(total, array[at * copies + other])
                atomic(advance(target, at), (), total)


def mark_used(integers: Any, width: int, marks: Any, size: int) -> None:
    for slot in _own(size + 1):
        advance(marks, slot)[()] = int32(slot < size and item(integers, slot * width) > 0)


def list_used(integers: Any, width: int, groups: Any, slots: Any, counts: Any, size: int) -> None:
    """`groups` has the number of used slots before each."""
    for slot in _own(size):
        if length := item(integers, slot * width):
            advance(slots, group := int(item(groups, slot)))[()] = int32(slot)
            advance(counts, group)[()] = length


def write_keys(slots: Any, low: int, below: int, size: int, keys: Any, count: int) -> None:
    for group in _own(count):
        advance(keys, group)[()] = cast(
            low + int(item(slots, group)) // below % size, dtype_of(keys)
        )


def list_large(starts: Any, listed: Any, count: int) -> None:
    for group in _own(count):
        if item(starts, group + 1) - item(starts, group) > LARGE_GROUP:
            advance(listed, 1 + int(atomic_add(listed, (), 1)))[()] = int32(group)


class Unsorted(Record):
    """Each row's slot in the upper half of a word, and the row in the lower."""

    slots: Any
    # What a row without a slot gets, to sort last.
    size: int

    def get(self, row: int) -> int:
        slot = self.slots.get(row)
        return (slot if slot >= 0 else self.size) << 32 | row


def sort_pass(words: Any, shift: int, offsets: Any, target: Any, count: int) -> None:
    """A pass of a stable radix sort, in which each warp has a run of the words.

    Without a target it counts each warp's digits into `offsets`, which must then be summed.
    """
    lane, warp, warps = lane_id(), blockIdx().x * WARPS + warp_id(), gridDim().x * WARPS
    counters = shared_memory((WARPS, RADIX), dtypes.int32)[warp_id()]
    for digit in range(lane, RADIX, warpsize):
        counters[digit] = 0 if target is None else item(offsets, digit * warps + warp)
    syncwarp()
    share = ceiling(count, warps * warpsize * _DEPTH) * warpsize * _DEPTH
    for first in range(warp * share, min((warp + 1) * share, count), warpsize * _DEPTH):
        loaded: tuple[Any, ...] = ()
        for step in upto(_DEPTH):
            loaded += (int(words.get(min(first + step * warpsize + lane, count - 1))),)
        for step, word in enumerate(loaded):
            digit, is_real = word >> shift & RADIX - 1, first + step * warpsize + lane < count
            if target is None:
                atomic_add(counters, digit, int32(is_real))
                continue
            peers = ballot_sync(-1, is_real)
            for bit in upto(RADIX_BITS):
                ones = ballot_sync(-1, digit >> bit & 1 == 1)
                peers &= ones if digit >> bit & 1 else ~ones
            earlier = int(np.bitwise_count(peers & (uint32(1) << uint32(lane)) - uint32(1)))
            start = int(counters[digit])
            syncwarp()
            if is_real:
                advance(target, start + earlier)[()] = cast(word, dtype_of(target))
                if earlier == 0:
                    counters[digit] = int32(start + int(np.bitwise_count(peers)))
            syncwarp()
    syncwarp()
    if target is None:
        for digit in range(lane, RADIX, warpsize):
            advance(offsets, digit * warps + warp)[()] = counters[digit]

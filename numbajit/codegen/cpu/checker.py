"""Finds races, uninitialised reads and missed barriers. It is written in the kernel language.

Each element that is touched gets a cell, which holds its last write and two later accesses.
An `order` is the module that says what came first: `ordering`, or in a cluster `vector_clocks`.
"""

from __future__ import annotations

from typing import Any

from numbajit import checker_events
from numbajit.artifact import FAULT_WORDS, FIRST_FAULT_VALUE
from numbajit.checker_events import ATOMIC, COMPARING, READ, REPEATED, WRITE, packed, unpacked
from numbajit.codegen.cpu import native, ordering
from numbajit.codegen.cpu.native import (
    AT_WARP,
    BARRIER_SITE,
    FINISHED,
    MASK,
    STATE,
    words_at,
    zeroed_words,
)
from numbajit.codegen.cpu.ordering import BLOCK_START, NOW, ORDERING_WORDS
from numbajit.language.indexing import WARP

# The state's words, after those of `ordering`.
(
    _FAULT_RECORD,
    # Where the block's shared memory and its dynamic part begin and end, and when it was new.
    _SHARED,
    _DYNAMIC,
    _SHARED_END,
    _SHARED_BORN,
    _STATIC_BYTES,
    # The cell whose uninitialised read is in the fault record, and that read.
    _READ_TOO_EARLY,
    _EARLY_READ,
    _COUNTED_ROUND,
    _BUCKETS,
) = range(ORDERING_WORDS, ORDERING_WORDS + 10)
_BUCKET_BITS = 16
_STATE_WORDS = _BUCKETS + (1 << _BUCKET_BITS)
# A page has its key, the next page in its bucket, and then its cells.
_KEY, _SAME_BUCKET, _CELLS = range(3)
_CELLS_PER_PAGE, CELL_WORDS = 256, 3
# Stands in a local element's cell for the write that it has not had yet.
_UNWRITTEN = -1
_GOLDEN_RATIO = 0x61C8864680B583EB


def cell_of(state: Any, address: int, size: int) -> int:
    """The address of an element's cell."""
    page_number, position = divmod(address // size, _CELLS_PER_PAGE)
    key = page_number << 5 | size
    bucket = _BUCKETS + (key * _GOLDEN_RATIO >> 64 - _BUCKET_BITS & (1 << _BUCKET_BITS) - 1)
    page = int(state[bucket])
    while page and words_at(page, _CELLS)[_KEY] != key:
        page = int(words_at(page, _CELLS)[_SAME_BUCKET])
    if not page:
        page = zeroed_words(_CELLS + _CELLS_PER_PAGE * CELL_WORDS)
        head = words_at(page, _CELLS)
        head[_KEY], head[_SAME_BUCKET], state[bucket] = key, state[bucket], page
    return page + 8 * (_CELLS + position * CELL_WORDS)


def _can_race(first: int, second: int) -> bool:
    one, other = unpacked(first), unpacked(second)
    if WRITE in (one.kind, other.kind):
        return True
    if one.kind == REPEATED:
        return other.kind != READ
    if (one.kind == READ) == (other.kind == READ):
        return False
    read, atomic = (one, other) if one.kind == READ else (other, one)
    # A look at the element, to seed an atomic_cas or to save an atomic_max, may be stale.
    return not (atomic.kind == COMPARING and read.site < atomic.site)


def _race_with(order: Any, state: Any, access: int) -> int:
    time, _, site, thread = unpacked(access)
    return packed(order.block_at(state, time), checker_events.RACE, site, thread)


def touch(order: Any, state: Any, address: int, access: int, flags: int, is_shared: bool) -> int:
    cell, (_, kind, _, thread) = words_at(address, CELL_WORDS), unpacked(access)
    is_hidden = bool(flags & checker_events.PARTLY_HIDDEN)
    resets = False
    for latest in (unpacked(cell[1]), unpacked(cell[2])):
        is_own = latest.thread == thread and latest.top >= state[BLOCK_START]
        resets |= bool(kind == WRITE and is_own and latest.kind in (ATOMIC, COMPARING))

    def is_ordered(earlier: int) -> bool:
        return order.is_ordered(state, earlier, thread, resets, is_hidden)

    if cell[0] == _UNWRITTEN or (is_shared and unpacked(cell[0]).top < state[_SHARED_BORN]):
        record = words_at(state[_FAULT_RECORD], FAULT_WORDS)
        if kind != WRITE and not flags & checker_events.INITIALISES and not is_hidden:
            if is_shared and not record[0]:
                state[_READ_TOO_EARLY], state[_EARLY_READ] = address, access
            return packed(0, checker_events.UNINITIALISED, 0, 0)
        if address == state[_READ_TOO_EARLY] and not is_ordered(state[_EARLY_READ]):
            # The read was meant to follow this write, and a barrier is missing.
            record[FIRST_FAULT_VALUE] = _race_with(order, state, access)
        cell[0], cell[1], cell[2] = access, 0, 0
        return 0
    if (
        flags & checker_events.UNCHANGED
        and unpacked(cell[0]).kind == WRITE
        and unpacked(cell[0]).top < checker_events.IN_FLIGHT
        and not is_ordered(cell[0])
    ):
        # Threads that all store one value do not depend on their order.
        cell[0], cell[2] = access, cell[0] + packed(0, REPEATED - WRITE, 0, 0)
        return 0
    free_slot = CELL_WORDS - 1
    for slot in range(CELL_WORDS - 1, -1, -1):
        if not is_ordered(earlier := int(cell[slot])):
            if _can_race(earlier, access):
                return _race_with(order, state, earlier)
        elif slot > 0 and (not earlier or (unpacked(earlier).kind == READ) == (kind == READ)):
            free_slot, cell[slot] = slot, 0
    if kind == WRITE:
        cell[0], cell[1], cell[2] = access, 0, 0
    else:
        cell[free_slot] = access
    return 0


def is_in_shared(state: Any, address: int) -> bool:
    return bool(state[_SHARED] <= address < state[_SHARED_END])


def _access(
    order: Any, state: Any, thread: int, address: int, size: int, site: int, flags: int
) -> int:
    access = packed(state[NOW], 0, 0, thread) | site
    is_shared = is_in_shared(state, address)
    # Dynamic shared memory may be viewed as several types, so each byte has a cell.
    step = 1 if is_shared and address >= state[_DYNAMIC] else size
    finding, end = 0, address + size
    while address < end and not finding:
        finding = touch(order, state, cell_of(state, address, step), access, flags, is_shared)
        address += step
    if unpacked(site).kind >= ATOMIC:
        order.acquire(state, thread)
    return finding


def _allocate(state: Any, address: int, size: int, count: int) -> None:
    for position in range(count):
        words_at(cell_of(state, address + position * size, size), 1)[0] = _UNWRITTEN


def place_shared_memory(state: Any, start: int, dynamic: int, end: int, born: int) -> None:
    state[_SHARED], state[_DYNAMIC], state[_SHARED_END] = start, dynamic, end
    state[_SHARED_BORN], state[_READ_TOO_EARLY] = born, 0


def _enter_block(state: Any, block: int, is_new: int, static_bytes: int) -> None:
    ordering.enter_block(state, native.block_number(block))
    if is_new:
        state[_STATIC_BYTES] = static_bytes
    start = words_at(block, native.BLOCK_WORDS)[native.SHARED]
    dynamic = start + state[_STATIC_BYTES]
    end = dynamic + native.block_sizes(block)[native.DYNAMIC_BYTES]
    # A block that outlasts a grid's barrier has memory that no other block has used.
    place_shared_memory(state, start, dynamic, end, state[BLOCK_START] if is_new else 1)
    if is_new and words_at(block, native.BLOCK_WORDS)[native.TABLE]:
        for row in native.rows_of(block):
            row[BARRIER_SITE] = -1


def _count_arrivals(state: Any, block: int, thread: int, may_have_ended: int) -> int:
    """The first thread to leave a barrier sees where all the others are."""
    if state[_COUNTED_ROUND] == state[ordering.ROUND_START]:
        return 0
    state[_COUNTED_ROUND] = state[ordering.ROUND_START]
    rows, number = native.rows_of(block), native.block_number(block)
    for other in range(len(rows)):
        site = rows[other, BARRIER_SITE]
        if rows[other, STATE] == FINISHED:
            if may_have_ended:
                continue
            return packed(number, checker_events.MISSED_BARRIER, 0, other)
        if site != rows[thread, BARRIER_SITE]:
            site &= checker_events.MOST_SITES - 1
            return packed(number, checker_events.OTHER_BARRIER, site, other)
    return 0


def _report_stuck_warp(state: Any, block: int, first: int) -> None:
    """Name a lane that waits, and one that it waits for. Neither is there to raise."""
    warp = native.rows_of(block)[first : first + WARP]
    record = words_at(state[_FAULT_RECORD], FAULT_WORDS)
    for lane, row in enumerate(warp):
        for other_lane, other in enumerate(warp):
            is_with_it = other[STATE] == AT_WARP and other[MASK] == row[MASK]
            is_awaited = row[MASK] >> other_lane & 1 and other[STATE] != FINISHED and not is_with_it
            has_sites = min(row[BARRIER_SITE], other[BARRIER_SITE]) >= 0
            if row[STATE] == AT_WARP and is_awaited and has_sites and not record[0]:
                record[0] = row[BARRIER_SITE] + 1
                native.note_thread(record, block, first + lane)
                found = checker_events.OTHER_BARRIER, other[BARRIER_SITE], first + other_lane
                record[FIRST_FAULT_VALUE] = packed(native.block_number(block), *found)


def begin(blocks: int, fault_record: int) -> int:
    address, table = zeroed_words(_STATE_WORDS), zeroed_words(2 * blocks)
    state = words_at(address, _STATE_WORDS)
    state[ordering.BLOCKS], state[_FAULT_RECORD] = table, fault_record
    state[ordering.GRID_PASSED] = ordering.tick(state)
    return address


def state_of(block: int) -> Any:
    return words_at(words_at(block, native.BLOCK_WORDS)[native.CHECKER], _STATE_WORDS)


def answer_to(order: Any, block: int, thread: int, event: int, details: Any) -> int:
    """Take an event that means the same in either order."""
    state, (a, b, c, d) = state_of(block), details
    if event == checker_events.ACCESS:
        return _access(order, state, thread, a, b, c, d)
    if event == checker_events.COUNT_ARRIVALS:
        return _count_arrivals(state, block, thread, a)
    if event == checker_events.ALLOCATE:
        _allocate(state, a, b, c)
    elif event == checker_events.ARRIVE:
        native.rows_of(block)[thread, BARRIER_SITE] = a
    elif event == checker_events.STUCK:
        _report_stuck_warp(state, block, a)
    elif event == checker_events.FENCE:
        ordering.fence(state)
    return 0


def observe(block: int, thread: int, event: int, a: int, b: int, c: int, d: int) -> None:
    """Take an event of `checker_events` with its integers, and leave the answer in the block."""
    fields, answer = words_at(block, native.BLOCK_WORDS), 0
    state, round_number = state_of(block), fields[native.ROUNDS]
    if event == checker_events.BEGIN_LAUNCH:
        fields[native.CHECKER] = begin(a, b)
    elif event == checker_events.PASS_BARRIER:
        ordering.pass_barrier(state, round_number)
    elif event == checker_events.PASS_WARP:
        ordering.pass_warp(state, round_number, thread, a)
    elif event == checker_events.ENTER_BLOCK:
        _enter_block(state, block, a, b)
    elif event == checker_events.PASS_GRID:
        state[ordering.GRID_PASSED] = ordering.tick(state)
    else:
        answer = answer_to(ordering, block, thread, event, (a, b, c, d))
    fields[native.ANSWER] = answer

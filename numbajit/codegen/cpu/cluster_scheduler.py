"""Runs a cluster's warps in turn, each as far as it can go. It is written in the kernel language.

Unlike `scheduler.py`, it lets the warps of a block be at different barriers.
"""

from __future__ import annotations

from typing import Any

from numbajit import checker_events as events
from numbajit.artifact import STUCK_IN_WARP
from numbajit.codegen.cpu import cluster_state as records
from numbajit.codegen.cpu import native, pending, scheduler, transfers
from numbajit.codegen.cpu.cluster_state import (
    AWAITED,
    BLOCK_COUNT,
    EXPECTED,
    MISSING,
    PHASE,
    WAIT_SITE,
    barrier_words,
    block_of_rank,
    member,
    report_rule,
    tell,
    thread_of,
)
from numbajit.codegen.cpu.native import (
    AT_BARRIER,
    AT_PHASE,
    AT_WARP,
    BLOCK_INDEX,
    FINISHED,
    READY,
    STATE,
    block_sizes,
    call_c,
    rows_of,
    words_at,
    zeroed_words,
)
from numbajit.language.cpu_instructions import QUEUES, STORES, WRITES
from numbajit.language.indexing import WARP

# The period of the hardware's longest swizzle.
_SHARED_ALIGNMENT = 1024
# Threads that give up this often, while no other does anything, are taken to do so for ever.
_MOST_IDLE_TRIES = 1 << 14
_EVERY_GROUP = 1 << 62
# From a launch's status to its fault record, in `launch.ll`.
_RECORD_OFFSET = 48


def _new_cluster(template: int, status: int, static_bytes: int, shape: Any) -> int:
    address, blocks = zeroed_words(records.CLUSTER_WORDS), shape[0] * shape[1] * shape[2]
    cluster, threads = words_at(address, records.CLUSTER_WORDS), native.thread_count(template)
    stride = static_bytes + int(block_sizes(template)[native.DYNAMIC_BYTES]) + 8 * records.SLOTS
    stride += -stride % _SHARED_ALIGNMENT
    shared = zeroed_words((blocks * stride + _SHARED_ALIGNMENT) // 8)
    shared += -shared % _SHARED_ALIGNMENT
    cluster[records.SIZE_X], cluster[records.SIZE_Y], cluster[records.SIZE_Z] = shape
    cluster[BLOCK_COUNT], cluster[records.THREAD_COUNT] = blocks, threads
    cluster[records.SHARED_START], cluster[records.SHARED_STRIDE] = shared, stride
    cluster[records.BARRIER_TABLE] = zeroed_words(blocks * stride // 8)
    cluster[records.FIRST_BLOCK] = zeroed_words(blocks * records.MEMBER_WORDS)
    cluster[records.FAULT_RECORD] = status + _RECORD_OFFSET
    for rank in range(blocks):
        block = member(block_of_rank(cluster, rank))
        for field in range(native.BLOCK_WORDS):
            block[field] = member(template)[field]
        block[native.CLUSTER], block[records.RANK] = address, rank
        block[native.SHARED] = shared + rank * stride
        # A shuffle may read the row of any lane in the warp.
        block[native.TABLE] = zeroed_words((threads + WARP) * native.COLUMNS)
        block[records.THREADS] = zeroed_words(threads * records.THREAD_WORDS)
    return address


def _pass_phase(block: int, thread: int, row: Any, gives_up: bool) -> bool:
    """Make a thread ready if the phase that it waits for can complete, or if it gives up."""
    own = thread_of(block, thread)
    barrier = barrier_words(own[AWAITED])
    # A thread's first try does not wait, so that the checker finds code that ignores its answer.
    if member(block)[native.CHECKER] and own[records.MAY_GIVE_UP] and own[records.TRIES] == 1:
        gives_up = True
    elif barrier[PHASE] <= own[records.AWAITED_PHASE] and barrier[records.EXPECTED_BYTES]:
        pending.complete_phase(block, int(own[AWAITED]))
    row[native.OFFERED] = has_completed = barrier[PHASE] > own[records.AWAITED_PHASE]
    if has_completed:
        tell(block, thread, events.ACQUIRE, own[AWAITED])
    if is_ready := bool(has_completed or (gives_up and own[records.MAY_GIVE_UP])):
        row[STATE] = READY
    return is_ready


def _run_warp(block: int, first: int, gives_up: bool) -> bool:
    """Return whether a lane has moved."""
    warp, has_moved = rows_of(block)[first : first + WARP], False
    while True:
        if is_ready := scheduler.release_lanes(warp):
            tell(block, first, events.JOIN_LANES)
        for lane in range(len(warp)):
            if warp[lane, STATE] == AT_PHASE:
                is_ready |= _pass_phase(block, first + lane, warp[lane], gives_up and not has_moved)
        if not is_ready:
            return has_moved
        scheduler.resume_all(block, warp, READY)
        has_moved = True


def _run_block(block: int, gives_up: bool) -> bool:
    has_moved, table = False, rows_of(block)
    for first in range(0, len(table), WARP):
        has_moved |= _run_warp(block, first, gives_up)
    if scheduler.states_in(table) & ~(1 << FINISHED) != 1 << AT_BARRIER:
        return has_moved
    tell(block, 0, events.JOIN_BLOCK)
    scheduler.resume_all(block, table, AT_BARRIER)
    return True


def _pass_cluster_barrier(cluster: Any) -> bool:
    """End its phase once every thread has arrived or ended."""
    first = int(cluster[records.FIRST_BLOCK])
    barrier, some = records.barrier_in_slot(first, records.CLUSTER_SLOT), False
    for rank in range(cluster[BLOCK_COUNT]):
        for thread, row in enumerate(rows_of(block := block_of_rank(cluster, rank))):
            if thread_of(block, thread)[records.CLUSTER_ARRIVALS] > barrier_words(barrier)[PHASE]:
                some = True
            elif row[STATE] != FINISHED:
                return False
    if some:
        barrier_words(barrier)[PHASE] += 1
        tell(first, 0, events.COMPLETE_PHASE, barrier)
    return some


def _run_to_end(cluster: Any) -> None:
    tries, progress, gives_up = 0, int(cluster[records.PROGRESS]), False
    while tries < _MOST_IDLE_TRIES:
        has_moved = False
        for rank in range(cluster[BLOCK_COUNT]):
            has_moved |= _run_block(block_of_rank(cluster, rank), gives_up)
        has_moved = has_moved or _pass_cluster_barrier(cluster)
        if gives_up and not has_moved:
            return
        tries = tries + gives_up if progress == cluster[records.PROGRESS] else 0
        progress, gives_up = int(cluster[records.PROGRESS]), not has_moved


def _report_absent_lanes(block: int) -> None:
    rows = rows_of(block)
    for thread in range(len(rows)):
        own, first = thread_of(block, thread), thread - thread % WARP
        led = thread_of(block, first)[records.ELECTIONS]
        if own[records.ELECTIONS] > led and (not led or rows[first, STATE] == FINISHED):
            site = own[records.ELECTION_SITE]
            report_rule(block, thread, site, events.NO_FIRST_LANE, site)


def _report_deadlock(cluster: Any, status: int) -> None:
    """Name the barrier that is nearest to completing, as the others likely wait for that one."""
    best, chosen, other_site = 0, (0, 0), -1
    for rank in range(cluster[BLOCK_COUNT]):
        for thread, row in enumerate(rows_of(block := block_of_rank(cluster, rank))):
            if row[STATE] == AT_PHASE:
                own = thread_of(block, thread)
                barrier = barrier_words(own[AWAITED])
                nearness = 1 + int(barrier[MISSING] < barrier[EXPECTED])
                nearness += int(barrier[records.EXPECTED_BYTES] > 0 and not barrier[MISSING])
                site = int(thread_of(*chosen)[WAIT_SITE]) if best else -1
                if site != own[WAIT_SITE] and best:
                    other_site = site if nearness > best else int(own[WAIT_SITE])
                if nearness > best:
                    best, chosen = nearness, (block, thread)
    if best:
        own = thread_of(*chosen)
        barrier, site = barrier_words(own[AWAITED]), int(own[WAIT_SITE])
        if best == 3:
            pending.report_bytes(int(own[AWAITED]))
        counts = barrier[EXPECTED] - barrier[MISSING], barrier[EXPECTED]
        other_site = site if other_site < 0 else other_site
        report_rule(*chosen, site, events.NEVER_COMPLETES, other_site, *counts)
    for rank in range(cluster[BLOCK_COUNT]):
        for thread, row in enumerate(rows_of(block := block_of_rank(cluster, rank))):
            if row[STATE] == AT_WARP:
                words_at(status, 1)[0] = STUCK_IN_WARP
                tell(block, thread, events.STUCK, thread - thread % WARP)
                return


def _end_queue(queue: Any, must_be_empty: bool, step: int) -> None:
    if queue[records.FIRST] and must_be_empty:
        own = records.operation_words(queue[records.FIRST])
        block, site = own[records.ISSUING_BLOCK], own[records.WRITE_SITE]
        if member(block)[native.CHECKER]:
            report_rule(block, own[records.ISSUING_THREAD], site, events.STILL_IN_FLIGHT, site)
    pending.drain(queue, _EVERY_GROUP, step)


def _clear(cluster: Any) -> None:
    """End what nothing has waited for, and leave the records as they were at first."""
    for rank in range(cluster[BLOCK_COUNT]):
        for thread in range(cluster[records.THREAD_COUNT]):
            block = block_of_rank(cluster, rank)
            for number in range(QUEUES):
                step = transfers.SETTLE if number == WRITES else transfers.MOVE
                _end_queue(records.queue_of(block, thread, number), number == STORES, step)
            thread_of(block, thread)[:] = 0
    barrier = int(cluster[records.BARRIERS])
    while barrier:
        _end_queue(own := barrier_words(barrier), True, transfers.MOVE)
        own[EXPECTED:] = 0
        barrier = int(own[records.NEXT_BARRIER])


def run_cluster(
    parameters: int, template: int, status: int, static_bytes: int, x: int, y: int, z: int
) -> None:
    """If `template` is the first block of a cluster of this shape, run the whole of that."""
    index = block_sizes(template)[BLOCK_INDEX:]
    if index[0] % x or index[1] % y or index[2] % z:
        return
    if not member(template)[native.CLUSTER]:
        member(template)[native.CLUSTER] = _new_cluster(template, status, static_bytes, (x, y, z))
    cluster = records.cluster_of(template)
    for rank in range(x * y * z):
        own = block_sizes(block_of_rank(cluster, rank))[BLOCK_INDEX:]
        own[0], own[1] = index[0] + rank % x, index[1] + rank // x % y
        own[2] = index[2] + rank // (x * y)
    tell(cluster[records.FIRST_BLOCK], 0, events.ENTER_CLUSTER)
    for rank in range(x * y * z):
        call_c("numbajit.start_threads", "ipp", parameters, block_of_rank(cluster, rank))
    _run_to_end(cluster)
    for rank in range(x * y * z):
        _report_absent_lanes(block_of_rank(cluster, rank))
    _report_deadlock(cluster, status)
    _clear(cluster)
    tell(cluster[records.FIRST_BLOCK], 0, events.LEAVE_CLUSTER)

"""Asynchronous instructions on a CPU. It is written in the kernel language.

An operation joins a queue, and takes effect only when a thread waits for it. Every kind of barrier
but the block's own is a count of arrivals, with phases.
"""

from __future__ import annotations

from typing import Any

from numbajit import checker_events as events
from numbajit.codegen.cpu import cluster_state as records
from numbajit.codegen.cpu import native, transfers
from numbajit.codegen.cpu.cluster_state import (
    BYTES,
    EXPECTED,
    EXPECTED_BYTES,
    FIRST,
    GROUP,
    INSTRUCTION,
    MISSING,
    NEXT_OPERATION,
    OPEN_GROUP,
    PHASE,
    QUEUED_BYTES,
    SOURCE,
    TARGET,
    WATCHED_SIZE,
    WRITE_SITE,
    barrier_words,
    cluster_of,
    member,
    operation_words,
    queue_of,
    report_rule,
    tell,
    thread_of,
)
from numbajit.codegen.cpu.native import call_c, zeroed_words
from numbajit.driver.tensor_maps import CHUNK
from numbajit.language import cpu_instructions as numbers
from numbajit.language.cpu_instructions import PRODUCTS, STORES, WRITES
from numbajit.language.indexing import WARP
from numbajit.request import WARPGROUP


def _new_operation(block: int, thread: int, instruction: int, sites: int) -> int:
    cluster = cluster_of(block)
    operation = int(cluster[records.SPARE_OPERATIONS]) or zeroed_words(records.OPERATION_WORDS)
    own = operation_words(operation)
    cluster[records.SPARE_OPERATIONS], own[INSTRUCTION] = own[NEXT_OPERATION], instruction
    own[records.ISSUING_BLOCK], own[records.ISSUING_THREAD] = block, thread
    own[records.READ_SITE], own[WRITE_SITE] = divmod(sites, events.MOST_SITES)
    own[records.SIGNALLED] = 0
    return operation


def _start(operation: int, queue: Any, is_new: bool = True) -> None:
    own = operation_words(operation)
    own[GROUP] = queue[OPEN_GROUP]
    records.append(queue, operation)
    if is_new and member(own[records.ISSUING_BLOCK])[native.CHECKER]:
        transfers.take_step(operation, transfers.START)


def drain(queue: Any, before: int, step: int) -> None:
    """Take a step for the operations of the groups before the one with this number."""
    while queue[FIRST] and operation_words(queue[FIRST])[GROUP] < before:
        own = operation_words(operation := records.take_first(queue))
        transfers.take_step(operation, step)
        block = own[records.ISSUING_BLOCK]
        still_writes = own[INSTRUCTION] == numbers.STORE_BOX and step == transfers.MOVE
        if still_writes and member(block)[native.CHECKER]:
            records.append(queue_of(block, own[records.ISSUING_THREAD], WRITES), operation)
            continue
        cluster = cluster_of(block)
        own[NEXT_OPERATION] = cluster[records.SPARE_OPERATIONS]
        cluster[records.SPARE_OPERATIONS] = operation


def report_bytes(barrier: int) -> None:
    own = barrier_words(barrier)
    site = int(own[records.LAST_SITE])
    load = int(operation_words(own[FIRST])[WRITE_SITE]) if own[FIRST] else site
    who = own[records.LAST_BLOCK], own[records.LAST_THREAD]
    report_rule(*who, site, events.WRONG_BYTES, load, own[EXPECTED_BYTES], own[QUEUED_BYTES])


def complete_phase(block: int, barrier: int) -> None:
    """Let a barrier's loads arrive and end its phase, if it now has all that it waits for."""
    own = barrier_words(barrier)
    if own[MISSING] or own[QUEUED_BYTES] < own[EXPECTED_BYTES]:
        return
    if own[QUEUED_BYTES] > own[EXPECTED_BYTES]:
        report_bytes(barrier)
    drain(own, 1, transfers.MOVE)
    own[MISSING], own[EXPECTED_BYTES], own[QUEUED_BYTES] = own[EXPECTED], 0, 0
    own[PHASE] += 1
    tell(block, 0, events.COMPLETE_PHASE, barrier)


def _mbarrier(block: int, thread: int, site: int, address: int, rank: int, kind: int) -> int:
    """The mbarrier at the same place in the block of a rank, or for -1 in this block."""
    cluster = cluster_of(block)
    if rank >= 0:
        address += (rank - int(member(block)[records.RANK])) * int(cluster[records.SHARED_STRIDE])
    barrier = records.barrier_at(cluster, address)
    if kind == events.READ and not barrier_words(barrier)[EXPECTED]:
        report_rule(block, thread, site, events.NOT_INITIALISED, site)
    access = events.packed(0, kind, site, 0)
    records.report(block, thread, site, tell(block, thread, events.ACCESS, address, 1, access))
    return barrier


def _signal(block: int, thread: int, site: int, barrier: int, arrivals: int, size: int) -> None:
    own = barrier_words(barrier)
    if not own[MISSING]:
        report_rule(block, thread, site, events.ARRIVES_EARLY, own[records.LAST_SITE])
    if size or not own[EXPECTED_BYTES]:
        own[records.LAST_BLOCK], own[records.LAST_THREAD] = block, thread
        own[records.LAST_SITE] = site
    own[EXPECTED_BYTES] += size
    own[MISSING] = max(own[MISSING] - arrivals, 0)
    if not own[EXPECTED_BYTES]:
        complete_phase(block, barrier)


def _await(block: int, thread: int, site: int, barrier: int, phase: int, gives_up: int) -> None:
    own = thread_of(block, thread)
    own[records.AWAITED], own[records.AWAITED_PHASE] = barrier, phase
    own[records.WAIT_SITE], own[records.MAY_GIVE_UP] = site, gives_up
    own[records.TRIES] += gives_up


def _warpgroup_barrier(block: int, thread: int) -> int:
    return records.barrier_in_slot(block, records.FIRST_WARPGROUP_SLOT + thread // WARPGROUP)


def _meet(block: int, thread: int, site: int, number: int, threads: int) -> tuple[int, int]:
    """Prepare to arrive at a named barrier. Return it, and how many arrivals the thread makes."""
    is_named = number != numbers.WARPGROUP_BARRIER
    barrier = (
        records.barrier_in_slot(block, number) if is_named else _warpgroup_barrier(block, thread)
    )
    own, arrivals = barrier_words(barrier), 1
    if own[MISSING] == own[EXPECTED]:
        own[MISSING] = own[EXPECTED] = threads
    if own[EXPECTED] != threads or threads % WARP:
        other = own[records.LAST_SITE]
        report_rule(block, thread, site, events.OTHER_COUNT, other, threads, own[EXPECTED])
    if is_named:
        tell(block, thread, events.RELEASE, barrier)
        # A warp counts in full, and its first lane makes up for those that are not there.
        lanes = int(native.rows_of(block)[thread, native.BALLOT]) >> WARP
        if not lanes & (1 << thread % WARP) - 1:
            for lane in range(WARP):
                arrivals += ~lanes >> lane & 1
    _await(block, thread, site, barrier, own[PHASE], 0)
    return barrier, arrivals


def _start_box(block: int, thread: int, instruction: int, sites: int, given: Any) -> None:
    shared, tensor_map, watched_size, mbarrier, mask = given[:5]
    cluster, own_rank = cluster_of(block), int(member(block)[records.RANK])
    site, corner = sites % events.MOST_SITES, given[5:]
    if corner[0] * transfers.itemsize_of(tensor_map) % CHUNK:
        report_rule(block, thread, site, events.MISALIGNED_BOX, site, corner[0])
        return
    if instruction == numbers.STORE_BOX and min(corner) < 0:
        report_rule(block, thread, site, events.NEGATIVE_BOX, site, min(corner))
    for rank in range(cluster[records.BLOCK_COUNT]):
        if not (mask or 1 << own_rank) >> rank & 1:
            continue
        own = operation_words(operation := _new_operation(block, thread, instruction, sites))
        own[TARGET] = shared + (rank - own_rank) * cluster[records.SHARED_STRIDE]
        own[SOURCE], own[WATCHED_SIZE] = tensor_map, watched_size
        own[BYTES] = transfers.box_bytes(tensor_map)
        for axis, place in enumerate(corner):
            own[records.CORNER + axis] = place
        queue = queue_of(block, thread, STORES)
        if instruction == numbers.LOAD_BOX:
            barrier = _mbarrier(block, thread, site, mbarrier, int(rank), events.READ)
            own[records.SIGNALLED], queue = barrier, barrier_words(barrier)
            queue[QUEUED_BYTES] += own[BYTES]
        _start(operation, queue)


def _product_result(block: int, thread: int, site: int, address: int, size: int, item: int) -> int:
    """The address of the accumulators' newest values. A product may follow one that is pending."""
    queue, earlier = queue_of(block, thread, PRODUCTS), 0
    operation = int(queue[FIRST])
    while operation:
        own = operation_words(operation)
        if own[INSTRUCTION] == numbers.PRODUCT_RESULT and own[TARGET] == address:
            earlier = operation if own[BYTES] == size else earlier
        operation = int(own[NEXT_OPERATION])
    older = operation_words(earlier)
    if earlier and older[GROUP] == queue[OPEN_GROUP]:
        return int(older[SOURCE])
    own = operation_words(operation := _new_operation(block, thread, numbers.PRODUCT_RESULT, site))
    own[records.BUFFER] = own[records.BUFFER] or zeroed_words(numbers.MOST_RESULT_BYTES // 8)
    own[TARGET], own[SOURCE], own[BYTES] = address, own[records.BUFFER], size
    own[WATCHED_SIZE] = item
    if earlier:  # the checker sees the two as one write, which this one ends
        own[WRITE_SITE], older[WATCHED_SIZE], address = older[WRITE_SITE], 0, int(older[SOURCE])
    call_c("memcpy", "pppl", own[SOURCE], address, size)
    _start(operation, queue, not earlier)
    return int(own[SOURCE])


def perform(
    block: int, thread: int, instruction: int, site: int, a: int, b: int, c: int, d: int,
    e: int, f: int, g: int, h: int, i: int, j: int,
) -> None:  # fmt: skip
    """Take an instruction of `language/cpu_instructions.py`, and leave its answer in the block."""
    own, barrier, arrivals, size = thread_of(block, thread), 0, 0, 0
    if instruction == numbers.ELECT:
        own[records.ELECTIONS] += 1
        own[records.ELECTION_SITE] = site
    elif instruction == numbers.COPY:
        copy = operation_words(operation := _new_operation(block, thread, instruction, site))
        copy[TARGET], copy[SOURCE], copy[BYTES], copy[WATCHED_SIZE] = a, b, c, d
        _start(operation, queue_of(block, thread, numbers.COPIES))
    elif instruction in (numbers.LOAD_BOX, numbers.STORE_BOX):
        _start_box(block, thread, instruction, site, (a, b, c, d, e, f, g, h, i, j))
    elif instruction == numbers.PRODUCT_READS:
        if thread % WARPGROUP == 0:
            operation = _new_operation(block, thread, instruction, site * events.MOST_SITES)
            reads = operation_words(operation)
            reads[SOURCE], reads[BYTES] = a, b
            reads[records.SIGNALLED] = _warpgroup_barrier(block, thread)
            _start(operation, queue_of(block, thread, PRODUCTS))
    elif instruction == numbers.PRODUCT_RESULT:
        member(block)[native.ANSWER] = _product_result(block, thread, site, a, b, c)
    elif instruction == numbers.COMMIT:
        queue_of(block, thread, a)[OPEN_GROUP] += 1
    elif instruction == numbers.DRAIN:
        queue = queue_of(block, thread, STORES if a == WRITES else a)
        drain(queue, queue[OPEN_GROUP] - b, transfers.MOVE)
        if a == WRITES:
            drain(queue_of(block, thread, WRITES), queue[OPEN_GROUP] - b, transfers.SETTLE)
    elif instruction == numbers.FENCE_PROXY:
        tell(block, thread, events.FENCE_PROXY)
    elif instruction == numbers.FENCE_PRODUCTS:
        tell(block, thread, events.FENCE_PRODUCTS)
    elif instruction == numbers.INITIALISE:
        new = barrier_words(_mbarrier(block, thread, site, a, -1, events.WRITE))
        new[EXPECTED], new[MISSING], new[PHASE], new[EXPECTED_BYTES] = b, b, 0, 0
    elif instruction == numbers.SIGNAL:
        barrier, arrivals, size = _mbarrier(block, thread, site, a, d, events.READ), b, c
        if arrivals:
            tell(block, thread, events.RELEASE, barrier, site)
    elif instruction == numbers.AWAIT_PHASE:
        awaited = _mbarrier(block, thread, site, a, -1, events.READ)
        phase = int(barrier_words(awaited)[PHASE])
        _await(block, thread, site, awaited, phase - (phase + b) % 2, c)
    elif instruction == numbers.MEET:
        barrier, arrivals = _meet(block, thread, site, a, b)
    else:
        whole = records.barrier_in_slot(
            cluster_of(block)[records.FIRST_BLOCK], records.CLUSTER_SLOT
        )
        if instruction == numbers.ARRIVE_IN_CLUSTER:
            own[records.CLUSTER_ARRIVALS] += 1
            tell(block, thread, events.RELEASE, whole, -1)
        else:
            _await(block, thread, site, whole, own[records.CLUSTER_WAITS], 0)
            own[records.CLUSTER_WAITS] += 1
    if barrier:
        cluster_of(block)[records.PROGRESS] += 1
        _signal(block, thread, site, barrier, arrivals, size)

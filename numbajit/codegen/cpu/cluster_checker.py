"""The checker for clusters and asynchronous operations. It is written in the kernel language.

A pending operation marks its cells as *in flight*, which races with every access that conflicts.
The wait turns each mark into a plain access, made at that moment.
"""

from __future__ import annotations

from typing import Any

from numbajit import checker_events as events
from numbajit.checker_events import IN_FLIGHT, READ, REPEATED, WRITE, packed, unpacked
from numbajit.codegen.cpu import checker, native, ordering
from numbajit.codegen.cpu import cluster_state as records
from numbajit.codegen.cpu import vector_clocks as clocks
from numbajit.codegen.cpu.cluster_state import BLOCK_COUNT, THREAD_COUNT
from numbajit.codegen.cpu.native import BALLOT, MASK, READY, STATE, words_at
from numbajit.codegen.cpu.vector_clocks import BY_BARRIER, agent, clock_of, extra_row
from numbajit.language.cpu_instructions import COPY, PRODUCT_RESULT
from numbajit.language.indexing import WARP

# What lies above the mask of a syncwarp() in a thread's row.
_SYNCWARP = 4


def _enter_cluster(state: Any) -> None:
    cluster = clocks.cluster_in(state)
    clocks.enter_cluster(state)
    start, blocks = int(cluster[records.SHARED_START]), int(cluster[BLOCK_COUNT])
    end = start + blocks * int(cluster[records.SHARED_STRIDE])
    checker.place_shared_memory(state, start, start, end, state[ordering.BLOCK_START])
    for rank in range(blocks):
        native.rows_of(records.block_of_rank(cluster, rank))[:, native.BARRIER_SITE] = -1


def _join_threads(state: Any, first: int, count: int, lanes: int) -> None:
    """Order the threads from `first` on. Only in a warp does `lanes` leave some out."""
    rank, together = clocks.running_rank(state), extra_row(state, clocks.SCRATCH)
    rows = native.rows_of(state[ordering.RUNNING_BLOCK])
    together[:] = 0
    for is_gathered in range(2):
        for thread in range(first, first + count):
            if not lanes >> thread % WARP & 1 or rows[thread, STATE] == native.FINISHED:
                continue
            if is_gathered:
                clocks.join(clock_of(state, rank, thread), together)
            else:
                clocks.release(state, thread, together)


def _join_lanes(state: Any, block: int, first: int) -> None:
    warp, joined = native.rows_of(block)[first : first + WARP], 0
    for lane, row in enumerate(warp):
        if row[STATE] == READY and row[MASK] >> WARP == _SYNCWARP and not joined >> lane & 1:
            joined |= (lanes := int(row[BALLOT]) >> WARP)
            _join_threads(state, first, len(warp), lanes)


def _release(state: Any, thread: int, barrier: int, site: int) -> None:
    rank, home = clocks.running_rank(state), int(records.barrier_words(barrier)[records.HOME])
    if home != rank and site >= 0:
        visit = packed(clocks.now(state, rank), 0, site, thread)
        extra_row(state, clocks.VISITS + home)[agent(state, rank, thread)] = visit
    clocks.release(state, thread, clocks.clocks_of_barrier(state, barrier)[0])


def _leave_cluster(state: Any) -> None:
    """A block must not end before it knows of every arrival that others make at its mbarriers."""
    cluster = clocks.cluster_in(state)
    for rank in range(cluster[BLOCK_COUNT]):
        for place, visit in enumerate(extra_row(state, clocks.VISITS + rank)):
            time, _, site, visitor = unpacked(visit)
            is_known = time < state[ordering.BLOCK_START]
            for thread in range(0 if is_known else cluster[THREAD_COUNT]):
                is_known |= time < clock_of(state, rank, thread)[place]
            if not is_known:
                block = records.block_of_rank(cluster, time % BY_BARRIER)
                records.report_rule(block, visitor, site, events.PEER_HAS_ENDED, site, rank)


def _missing_fence(state: Any, write: int, thread: int) -> int:
    """Either the writer or the thread that starts the read must have made a proxy fence since."""
    time, _, site, writer = unpacked(write)
    fences, own = extra_row(state, clocks.FENCES), clocks.running_rank(state)
    if time & BY_BARRIER or time < fences[agent(state, own, thread)]:
        return 0
    if time < fences[agent(state, time % BY_BARRIER, writer)]:
        return 0
    return packed(clocks.block_at(state, time), events.MISSING_FENCE, site, writer)


def _unfenced_registers(state: Any, write: int, thread: int) -> int:
    """A thread's own write to a fragment needs a fence before the product that uses that."""
    time, kind, site, _ = unpacked(write)
    own = agent(state, clocks.running_rank(state), thread)
    fence = extra_row(state, clocks.PRODUCT_FENCES)[own]
    return packed(0, events.MISSING_FENCE, site, thread) if kind == WRITE and time >= fence else 0


def _end_of(state: Any, operation: Any, kind: int, site: int) -> int:
    """The access that an operation's mark becomes."""
    if not (barrier := int(operation[records.SIGNALLED])):
        time = clocks.now(state, clocks.running_rank(state))
        # A product may follow another with no fence, so its result must not pass for a write.
        kind = REPEATED if operation[records.INSTRUCTION] == PRODUCT_RESULT else kind
        return packed(time, kind, site, operation[records.ISSUING_THREAD])
    number = int(records.barrier_words(barrier)[records.SERIAL]) % clocks.BARRIER_AGENTS
    time = clocks.now(state, owner := BY_BARRIER + clocks.running_rank(state))
    clocks.clocks_of_barrier(state, barrier)[0, agent(state, owner, number)] = time + 1
    return packed(time, kind, site, number)


def _mark(state: Any, starts: bool, operation: Any, kind: int, address: int, size: int) -> None:
    is_shared, thread = checker.is_in_shared(state, address), int(operation[records.ISSUING_THREAD])
    if not (step := 1 if is_shared else int(operation[records.WATCHED_SIZE])):
        return
    site = int(operation[records.READ_SITE if kind == READ else records.WRITE_SITE])
    mark = packed(IN_FLIGHT + clocks.running_rank(state), kind, site, thread)
    ended = 0 if starts else _end_of(state, operation, kind, site)
    needs_fence = is_shared and kind == READ and operation[records.INSTRUCTION] != COPY
    for position in range(size // step):
        place = checker.cell_of(state, address + position * step, step)
        cell = words_at(place, checker.CELL_WORDS)
        if starts:
            last_write = int(cell[0])
            finding = checker.touch(clocks, state, place, mark, 0, is_shared)
            if operation[records.INSTRUCTION] == PRODUCT_RESULT and not finding:
                finding = _unfenced_registers(state, last_write, thread)
            if needs_fence and not finding:
                finding = _missing_fence(state, int(cell[0]), thread)
            records.report(state[ordering.RUNNING_BLOCK], thread, site, finding)
            continue
        for slot in range(checker.CELL_WORDS):
            if cell[slot] == mark:
                cell[slot] = ended
                break


def observe(block: int, thread: int, event: int, a: int, b: int, c: int, d: int) -> None:
    """As `checker.observe`."""
    fields, answer = words_at(block, native.BLOCK_WORDS), 0
    state = checker.state_of(block)
    if event == events.BEGIN_LAUNCH:
        fields[native.CHECKER] = checker.begin(a, b)
        return
    state[ordering.RUNNING_BLOCK] = block
    rank = clocks.running_rank(state)
    if event in (events.START_ACCESS, events.END_ACCESS):
        _mark(state, event == events.START_ACCESS, records.operation_words(a), b, c, d)
    elif event == events.RELEASE:
        _release(state, thread, a, b)
    elif event == events.COMPLETE_PHASE:
        clocks.join(clocks.clocks_of_barrier(state, a)[1], clocks.clocks_of_barrier(state, a)[0])
    elif event == events.ACQUIRE:
        clocks.join(clock_of(state, rank, thread), clocks.clocks_of_barrier(state, a)[1])
    elif event == events.JOIN_LANES:
        _join_lanes(state, block, thread)
    elif event == events.JOIN_BLOCK:
        _join_threads(state, 0, native.thread_count(block), -1)
        state[ordering.ROUND_START] = ordering.tick(state)
    elif event in (events.FENCE_PROXY, events.FENCE_PRODUCTS):
        row = clocks.FENCES if event == events.FENCE_PROXY else clocks.PRODUCT_FENCES
        extra_row(state, row)[agent(state, rank, thread)] = ordering.tick(state)
    elif event == events.ENTER_CLUSTER:
        _enter_cluster(state)
    elif event == events.LEAVE_CLUSTER:
        _leave_cluster(state)
    else:
        clocks.now(state, rank)
        answer = checker.answer_to(clocks, block, thread, event, (a, b, c, d))
    fields[native.ANSWER] = answer

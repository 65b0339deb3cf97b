"""The records of a running cluster, and how it reports a fault. They are in the kernel language.

A worker allocates them once, and uses them for each cluster that it runs.
"""

from __future__ import annotations

from typing import Any

from numbajit import checker_events
from numbajit.artifact import FAULT_WORDS, FIRST_FAULT_VALUE
from numbajit.codegen.cpu import native
from numbajit.codegen.cpu.native import BLOCK_WORDS, CLUSTER, call_c, words_at, zeroed_words
from numbajit.language.cpu_instructions import NAMED_BARRIERS, QUEUES
from numbajit.primitives.atomics import atomic_cas
from numbajit.request import MOST_THREADS_PER_BLOCK, WARPGROUP

# A cluster's words.
(
    SIZE_X,
    SIZE_Y,
    SIZE_Z,
    BLOCK_COUNT,
    THREAD_COUNT,  # in each block
    FIRST_BLOCK,
    # The blocks' shared memories lie end to end.
    SHARED_START,
    SHARED_STRIDE,
    # For each word of those, its barrier if it has been one; and the list of all barriers.
    BARRIER_TABLE,
    BARRIERS,
    BARRIER_COUNT,
    SPARE_OPERATIONS,
    FAULT_RECORD,
    # Counts the instructions that could end another thread's wait.
    PROGRESS,
    CLUSTER_WORDS,
) = range(15)
# A block's words, after those of `native`.
RANK, THREADS, MEMBER_WORDS = range(BLOCK_WORDS, BLOCK_WORDS + 3)
# The barriers that are not in shared memory are known by places just past its end.
FIRST_WARPGROUP_SLOT = NAMED_BARRIERS
CLUSTER_SLOT = FIRST_WARPGROUP_SLOT + MOST_THREADS_PER_BLOCK // WARPGROUP
SLOTS = CLUSTER_SLOT + 1

# A queue's words: its first and last operations, and the number of its open group.
FIRST, LAST, OPEN_GROUP, QUEUE_WORDS = range(4)
# A thread's words, which its queues follow.
(
    # The barrier that it waits at, the number of the phase, the site, and whether it may give up.
    AWAITED,
    AWAITED_PHASE,
    WAIT_SITE,
    MAY_GIVE_UP,
    # How many of its waits could have given up.
    TRIES,
    # How often it has let its warp's first lane act for it, and where it last did.
    ELECTIONS,
    ELECTION_SITE,
    CLUSTER_ARRIVALS,
    CLUSTER_WAITS,
    _QUEUES,
) = range(10)
THREAD_WORDS = _QUEUES + QUEUES * QUEUE_WORDS
# A barrier's words. It starts with the queue of its TMA loads.
(
    NEXT_BARRIER,
    # Its number among the cluster's barriers, and its block's rank.
    SERIAL,
    HOME,
    # The checker's clocks: of all the arrivals so far, and of those in complete phases.
    CLOCKS,
    # The arrivals that a phase needs, or 0 until it is initialised, and those that are missing.
    EXPECTED,
    MISSING,
    PHASE,
    EXPECTED_BYTES,
    QUEUED_BYTES,
    # The thread that last arrived or expected bytes: its block, its number and its site.
    LAST_BLOCK,
    LAST_THREAD,
    LAST_SITE,
    BARRIER_WORDS,
) = range(QUEUE_WORDS, QUEUE_WORDS + 13)
# A pending operation's words.
(
    NEXT_OPERATION,
    INSTRUCTION,
    GROUP,
    ISSUING_BLOCK,
    ISSUING_THREAD,
    WRITE_SITE,
    READ_SITE,
    # The barrier through which threads learn of its end, or 0 if its own thread waits for it.
    SIGNALLED,
    # Two addresses. For TMA they are the shared memory and the map.
    TARGET,
    SOURCE,
    BYTES,
    # The size of an element outside shared memory, or 0 if the checker need not see those.
    WATCHED_SIZE,
    # Memory for a product's accumulators, which stays with the record.
    BUFFER,
    CORNER,
) = range(14)
OPERATION_WORDS = CORNER + 5


def member(block: int) -> Any:
    return words_at(block, MEMBER_WORDS)


def cluster_of(block: int) -> Any:
    return words_at(member(block)[CLUSTER], CLUSTER_WORDS)


def block_of_rank(cluster: Any, rank: int) -> int:
    return int(cluster[FIRST_BLOCK]) + 8 * MEMBER_WORDS * rank


def thread_of(block: int, thread: int) -> Any:
    return words_at(member(block)[THREADS] + 8 * THREAD_WORDS * thread, THREAD_WORDS)


def queue_of(block: int, thread: int, queue: int) -> Any:
    first = THREAD_WORDS * thread + _QUEUES + QUEUE_WORDS * queue
    return words_at(member(block)[THREADS] + 8 * first, QUEUE_WORDS)


def barrier_words(barrier: int) -> Any:
    return words_at(barrier, BARRIER_WORDS)


def operation_words(operation: int) -> Any:
    return words_at(operation, OPERATION_WORDS)


def barrier_at(cluster: Any, address: int) -> int:
    offset = address - int(cluster[SHARED_START])
    entry = words_at(cluster[BARRIER_TABLE] + offset // 8 * 8, 1)
    if not entry[0]:
        entry[0] = zeroed_words(BARRIER_WORDS)
        made = barrier_words(entry[0])
        made[NEXT_BARRIER], cluster[BARRIERS] = cluster[BARRIERS], entry[0]
        made[SERIAL], made[HOME] = cluster[BARRIER_COUNT], offset // cluster[SHARED_STRIDE]
        cluster[BARRIER_COUNT] += 1
    return int(entry[0])


def barrier_in_slot(block: int, slot: int) -> int:
    cluster = cluster_of(block)
    return barrier_at(
        cluster, member(block)[native.SHARED] + cluster[SHARED_STRIDE] - 8 * (slot + 1)
    )


def append(queue: Any, operation: int) -> None:
    operation_words(operation)[NEXT_OPERATION] = 0
    if queue[FIRST]:
        operation_words(queue[LAST])[NEXT_OPERATION] = operation
    else:
        queue[FIRST] = operation
    queue[LAST] = operation


def take_first(queue: Any) -> int:
    operation = int(queue[FIRST])
    queue[FIRST] = operation_words(operation)[NEXT_OPERATION]
    return operation


def tell(
    block: int, thread: int, event: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0
) -> int:
    """Pass an event to the checker, if there is one."""
    return call_c("numbajit.tell", "lpilllll", block, thread, event, a, b, c, d)


def record_fault(
    block: int, thread: int, site: int, finding: int, rule: int, x: int, y: int
) -> None:
    """Fill in the launch's fault record, unless an earlier fault has. The threads go on."""
    record = words_at(cluster_of(block)[FAULT_RECORD], FAULT_WORDS)
    if atomic_cas(record, 0, 0, site + 1) == 0:
        native.note_thread(record, block, thread)
        for position, value in enumerate((finding, rule, x, y)):
            record[FIRST_FAULT_VALUE + position] = value


def report(block: int, thread: int, site: int, finding: int) -> None:
    if finding:
        call_c(
            "numbajit_record_fault_kernel", "vlllllllp", block, thread, site, finding, 0, 0, 0, 0
        )


def report_rule(
    block: int, thread: int, site: int, rule: int, other_site: int, x: int = 0, y: int = 0
) -> None:
    """Report one of the rules of `checker_events`, with the numbers that its message needs."""
    finding = checker_events.packed(0, checker_events.BROKEN_RULE, other_site, 0)
    call_c("numbajit_record_fault_kernel", "vlllllllp", block, thread, site, finding, rule, x, y, 0)

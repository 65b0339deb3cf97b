"""What has happened before what, in a cluster. It is written in the kernel language.

The thresholds of `ordering.py` cannot follow barriers that join only some threads. So here each
thread has a *clock*: for each *agent*, the time before which that one's accesses are ordered. An
agent is a thread, or a barrier, in whose name a TMA load or a product ends.
"""

from __future__ import annotations

from typing import Any

from numbajit.checker_events import IN_FLIGHT, unpacked
from numbajit.codegen.cpu import cluster_state as records
from numbajit.codegen.cpu import native, ordering
from numbajit.codegen.cpu.cluster_state import BLOCK_COUNT, THREAD_COUNT
from numbajit.codegen.cpu.native import words_at, zeroed_words
from numbajit.codegen.cpu.ordering import BLOCK_START, CLOCKS, NOW, RUNNING_BLOCK
from numbajit.request import MOST_BLOCKS_PER_CLUSTER

# A time's lowest bits say whose it is: a block's rank, and whether the agent is a barrier.
BY_BARRIER = MOST_BLOCKS_PER_CLUSTER
_OWNERS = 2 * BY_BARRIER
# Barriers beyond these share agents, which can only hide a fault.
BARRIER_AGENTS = 128
# The rows that follow the threads' clocks: each agent's last proxy fence, and its last fence for
# `wgmma`; one to work in; and for each block, each agent's last arrival there from another block.
FENCES, PRODUCT_FENCES, SCRATCH, VISITS = range(4)


def cluster_in(state: Any) -> Any:
    return records.cluster_of(state[RUNNING_BLOCK])


def agent(state: Any, owner: int, number: int) -> int:
    """The place in a clock of a thread or a barrier. The last place is for the latest atomic."""
    threads = int(cluster_in(state)[THREAD_COUNT])
    return (
        owner % BY_BARRIER * (threads + BARRIER_AGENTS) + (owner & BY_BARRIER and threads) + number
    )


def _width(state: Any) -> int:
    cluster = cluster_in(state)
    return int(cluster[BLOCK_COUNT] * (cluster[THREAD_COUNT] + BARRIER_AGENTS)) + 1


def _row(state: Any, number: int) -> Any:
    return words_at(state[CLOCKS] + 8 * _width(state) * number, _width(state))


def running_rank(state: Any) -> int:
    return int(records.member(state[RUNNING_BLOCK])[records.RANK])


def clock_of(state: Any, rank: int, thread: int) -> Any:
    return _row(state, rank * int(cluster_in(state)[THREAD_COUNT]) + thread)


def extra_row(state: Any, number: int) -> Any:
    return clock_of(state, int(cluster_in(state)[BLOCK_COUNT]), number)


def clocks_of_barrier(state: Any, barrier: int) -> Any:
    own = records.barrier_words(barrier)
    own[records.CLOCKS] = own[records.CLOCKS] or zeroed_words(2 * _width(state))
    return words_at(own[records.CLOCKS], 2, _width(state))


def enter_cluster(state: Any) -> None:
    """Clocks need no clearing, as all that they hold is from before the cluster's start."""
    cluster, is_first = cluster_in(state), not state[CLOCKS]
    if is_first:
        rows = int(cluster[BLOCK_COUNT] * (cluster[THREAD_COUNT] + 1)) + VISITS
        state[CLOCKS] = zeroed_words(rows * _width(state))
    ordering.enter_block(state, 0 if is_first else int(state[ordering.BLOCK_NUMBER]) + 1)


def now(state: Any, owner: int) -> int:
    state[NOW] += (owner - state[NOW]) % _OWNERS
    return int(state[NOW])


def join(target: Any, source: Any) -> None:
    for place in range(len(target)):
        target[place] = max(target[place], source[place])


def release(state: Any, thread: int, target: Any) -> None:
    """Add all that a thread of the running block has done or seen to a clock."""
    clock = clock_of(state, running_rank(state), thread)
    clock[agent(state, running_rank(state), thread)] = ordering.tick(state)
    join(target, clock)


def acquire(state: Any, thread: int) -> None:
    clock_of(state, running_rank(state), thread)[-1] = ordering.tick(state)


def block_at(state: Any, time: int) -> int:
    """The number of the block that a time belongs to."""
    cluster, rank, block, place = cluster_in(state), time % BY_BARRIER, 0, 1
    number, grid = ordering.block_at(state, time), native.block_sizes(state[RUNNING_BLOCK])
    for axis in range(3):
        side, extent = int(cluster[records.SIZE_X + axis]), int(grid[native.GRID_SIZE + axis])
        block += (number % (extent // side) * side + rank % side) * place
        number, rank, place = number // (extent // side), rank // side, place * extent
    return block


def is_ordered(state: Any, earlier: int, thread: int, resets: bool, has_acquired: bool) -> bool:
    """As `ordering.is_ordered`."""
    time, _, _, other = unpacked(earlier)
    if time >= IN_FLIGHT or not earlier:
        return not earlier
    rank, owner = running_rank(state), time % _OWNERS
    clock = clock_of(state, rank, thread)
    is_known = (owner == rank and other == thread) or time < clock[agent(state, owner, other)]
    if is_known and time >= state[BLOCK_START]:
        return True
    acquired = int(clock[-1]) if clock[-1] >= state[BLOCK_START] else 0
    return ordering.is_published(state, earlier, acquired, resets, has_acquired)

"""The checker's record of what has happened before what. It is written in the kernel language.

A checked launch runs one thread at a time, so one clock stamps every access. Each kind of
synchronisation moves a threshold, and an access is ordered if it lies below one that applies.
"""

from __future__ import annotations

from typing import Any

from numbajit.checker_events import ATOMIC, COMPARING, unpacked
from numbajit.codegen.cpu.native import words_at
from numbajit.language.indexing import WARP
from numbajit.request import MOST_THREADS_PER_BLOCK

# The words of the checker's state.
(
    NOW,
    # The scheduler's last round of resuming threads, and the time at which it began.
    ROUND,
    ROUND_START,
    # The times of the grid's last barrier, of this block's turn, and of its last barrier.
    GRID_PASSED,
    BLOCK_START,
    BLOCK_PASSED,
    # The time of the block's last atomic, and of the last one before its last barrier.
    LAST_ATOMIC,
    BLOCK_ACQUIRED,
    HAS_FENCED,
    BLOCK_NUMBER,
    # The address of a row for each block: the time of its turn, and of its last fence.
    BLOCKS,
    # For `vector_clocks.py`, to which a "block" above is a whole cluster: the address of the block
    # that is running, and of the clocks.
    RUNNING_BLOCK,
    CLOCKS,
    # For each thread, the time of its last atomic.
    _ACQUIRED,
) = range(14)
# For each thread and each lane of its warp, the time of the last syncwarp() that joined them.
_JOINED = _ACQUIRED + MOST_THREADS_PER_BLOCK
ORDERING_WORDS = _JOINED + MOST_THREADS_PER_BLOCK * WARP
_TURN, _FENCE = range(2)


def _blocks(state: Any) -> Any:
    return words_at(state[BLOCKS], state[BLOCK_NUMBER] + 1, 2)


def tick(state: Any) -> int:
    state[NOW] += 1
    return int(state[NOW])


def enter_block(state: Any, number: int) -> None:
    state[BLOCK_NUMBER] = number
    state[BLOCK_START] = state[BLOCK_PASSED] = _blocks(state)[number, _TURN] = tick(state)
    state[ROUND], state[LAST_ATOMIC], state[BLOCK_ACQUIRED] = -1, 0, 0


def _resume(state: Any, round_number: int) -> bool:
    """Return whether this thread is the first of its round."""
    is_first = state[ROUND] != round_number
    if is_first:
        state[ROUND], state[ROUND_START] = round_number, tick(state)
    return bool(is_first)


def pass_barrier(state: Any, round_number: int) -> None:
    if _resume(state, round_number):
        state[BLOCK_PASSED], state[BLOCK_ACQUIRED] = state[ROUND_START], state[LAST_ATOMIC]


def pass_warp(state: Any, round_number: int, thread: int, mask: int) -> None:
    _resume(state, round_number)
    mine, first = _JOINED + thread * WARP, thread - thread % WARP
    for lane in range(WARP):
        if mask >> lane & 1:
            theirs = _JOINED + (first + lane) * WARP
            for other in range(WARP):
                state[mine + other] = max(state[mine + other], state[theirs + other])
            state[mine + lane] = state[ROUND_START]
            state[_ACQUIRED + thread] = max(
                state[_ACQUIRED + thread], state[_ACQUIRED + first + lane]
            )


def fence(state: Any) -> None:
    """Note a fence, as publishing all that its block has done, which is more than on a GPU."""
    state[HAS_FENCED] = 1
    _blocks(state)[-1, _FENCE] = tick(state)


def acquire(state: Any, thread: int) -> None:
    state[LAST_ATOMIC] = state[_ACQUIRED + thread] = tick(state)


def block_at(state: Any, time: int) -> int:
    """The block whose turn it was at a time since the grid's last barrier."""
    blocks = _blocks(state)
    low, high = 0, len(blocks) - 1
    while low < high:
        middle = (low + high + 1) // 2
        if blocks[middle, _TURN] <= time:
            low = middle
        else:
            high = middle - 1
    return low


def is_ordered(state: Any, earlier: int, thread: int, resets: bool, has_acquired: bool) -> bool:
    """Whether an earlier access is sure to come before the one that a thread now makes.

    `resets` says that this one stores to a counter from which the thread has drawn a ticket.
    """
    time, _, _, other = unpacked(earlier)
    if time < state[GRID_PASSED]:
        return True
    if time >= state[BLOCK_START]:
        if other == thread or time < state[BLOCK_PASSED]:
            return True
        if other // WARP == thread // WARP and time < state[_JOINED + thread * WARP + other % WARP]:
            return True
    own = state[_ACQUIRED + thread]
    acquired = max(own if own >= state[BLOCK_START] else 0, state[BLOCK_ACQUIRED])
    return is_published(state, earlier, acquired, resets, has_acquired)


def is_published(state: Any, earlier: int, acquired: int, resets: bool, has_acquired: bool) -> bool:
    """Whether a fence orders an access for a thread that has seen an atomic at `acquired`."""
    time, earlier_kind, _, _ = unpacked(earlier)
    if time >= acquired and not has_acquired:
        return False
    if earlier_kind in (ATOMIC, COMPARING) and (resets or state[HAS_FENCED]) and time < acquired:
        return True
    return bool(state[HAS_FENCED] and time < _blocks(state)[block_at(state, time), _FENCE])

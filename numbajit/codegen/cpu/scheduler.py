"""Resumes suspended threads in turn. It is written in the kernel language."""

from __future__ import annotations

from typing import Any

from numbajit import checker_events
from numbajit.artifact import STUCK_IN_GRID, STUCK_IN_WARP
from numbajit.codegen.cpu.native import (
    AT_BARRIER,
    AT_GRID,
    AT_WARP,
    BALLOT,
    BLOCK_WORDS,
    COLUMNS,
    DELIVERED,
    DYNAMIC_BYTES,
    FINISHED,
    HANDLE,
    MASK,
    NEXT,
    OFFERED,
    READY,
    ROUNDS,
    SHARED,
    STATE,
    TABLE,
    block_sizes,
    call_c,
    rows_of,
    thread_count,
    words_at,
    zeroed_words,
)
from numbajit.language.indexing import WARP

SHARED_ALIGNMENT = 128


def release_lanes(warp: Any) -> bool:
    """Make ready each group of lanes that has gathered. Return whether there was one."""
    released, examined = False, 0
    for first in range(len(warp)):
        if warp[first, STATE] != AT_WARP or examined >> first & 1:
            continue
        mask, group, absent, ballot = warp[first, MASK], 0, 0, 0
        for lane in range(len(warp)):
            if warp[lane, STATE] == AT_WARP and warp[lane, MASK] == mask:
                group |= 1 << lane
                ballot |= (warp[lane, OFFERED] & 1) << lane
            elif warp[lane, STATE] != FINISHED:
                absent |= 1 << lane
        examined |= group
        if absent & mask & (1 << WARP) - 1 == 0:
            released = True
            for lane in range(len(warp)):
                if group >> lane & 1:
                    # A copy, as the lane may offer its next value before others read this one.
                    warp[lane, DELIVERED] = warp[lane, OFFERED]
                    warp[lane, BALLOT] = ballot | group << WARP
                    warp[lane, STATE] = READY
    return released


def states_in(rows: Any) -> int:
    """One bit for each state that some thread is in."""
    states = 0
    for row in range(len(rows)):
        states |= 1 << (rows[row, STATE] & 7)
    return states


def resume_all(block: int, rows: Any, state: int) -> int:
    """Resume the threads that are in a state, and return `states_in` them afterwards."""
    fields = words_at(block, BLOCK_WORDS)
    fields[ROUNDS] += 1
    # Threads that often wait never poll by themselves. A warp's rounds are too quick for one each.
    if len(rows) > WARP or fields[ROUNDS] % 16 == 0:
        call_c("numbajit.poll", "v")
    states = 0
    for row in range(len(rows)):
        if rows[row, STATE] == state:
            call_c("llvm.coro.resume", "vp", rows[row, HANDLE])
        states |= 1 << (rows[row, STATE] & 7)
    return states


def run_threads(block: int, status: int) -> None:
    """Run a block's threads until they end or wait for the grid. No barrier awaits ended ones."""
    states = states_in(table := rows_of(block))
    while states != 1 << FINISHED and not states >> AT_GRID & 1:
        if not states >> AT_WARP & 1:
            states = resume_all(block, table, AT_BARRIER)
            continue
        states = 0
        for first in range(0, len(table), WARP):
            in_warp = states_in(warp := table[first : first + WARP])
            while in_warp >> AT_WARP & 1:
                if not release_lanes(warp):
                    words_at(status, 1)[0] = STUCK_IN_WARP
                    _observe(block, checker_events.STUCK, first)
                    return
                in_warp = resume_all(block, warp, READY)
            states |= in_warp


def start_lasting_block(parameters: int, template: int, status: int, static_bytes: int) -> None:
    """Run a block in memory of its own, and add it to the list that starts at `template`."""
    # A shuffle may read the row of any lane in the warp.
    table_words = (thread_count(template) + WARP) * COLUMNS
    shared_bytes = static_bytes + int(block_sizes(template)[DYNAMIC_BYTES]) + SHARED_ALIGNMENT
    block = zeroed_words(BLOCK_WORDS + table_words + shared_bytes // 8 + 1)
    fields, original = words_at(block, BLOCK_WORDS), words_at(template, BLOCK_WORDS)
    for field in range(NEXT):
        fields[field] = original[field]
    fields[TABLE] = block + 8 * BLOCK_WORDS
    fields[SHARED] = fields[TABLE] + 8 * table_words + SHARED_ALIGNMENT & -SHARED_ALIGNMENT
    # The template needs no table, so that field holds the end of the list.
    words_at(original[TABLE] or template, BLOCK_WORDS)[NEXT] = block
    original[TABLE] = block
    call_c("numbajit.start_threads", "ipp", parameters, block)
    call_c("numbajit_run_threads_kernel", "vllp", block, status, 0)


def _next(block: int) -> int:
    return int(words_at(block, BLOCK_WORDS)[NEXT])


def _observe(block: int, event: int, detail: int = 0) -> None:
    call_c("numbajit.tell", "lpilllll", block, 0, event, detail, 0, 0, 0)


def _all_wait(template: int, status: int) -> bool:
    some, every, block = False, True, _next(template)
    while block:
        waits = bool(states_in(rows_of(block)) >> AT_GRID & 1)
        some, every, block = some or waits, every and waits, _next(block)
    if some and not every and not words_at(status, 1)[0]:
        words_at(status, 1)[0] = STUCK_IN_GRID
    return some and every


def finish_lasting_blocks(template: int, status: int) -> None:
    while _all_wait(template, status):
        _observe(template, checker_events.PASS_GRID)
        block = template
        while block := _next(block):
            _observe(block, checker_events.ENTER_BLOCK)
            resume_all(block, rows_of(block), AT_GRID)
            call_c("numbajit_run_threads_kernel", "vllp", block, status, 0)

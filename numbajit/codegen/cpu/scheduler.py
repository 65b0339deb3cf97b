"""Resumes a block's suspended threads in turn. It is written in the kernel language."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir

from numbajit import dtypes
from numbajit.artifact import ArraySpec, LaunchFacts, Request
from numbajit.compiler.instructions import BYTES, call_external
from numbajit.compiler.kernel import Lowered, lower
from numbajit.config import Options
from numbajit.extending import intrinsic, types
from numbajit.language.indexing import WARP

# The columns of a thread's row, and the values of its STATE. `waiting_thread.ll` uses the same.
STATE, MASK, OFFERED, DELIVERED, HANDLE = range(5)
FINISHED, READY, AT_BARRIER, AT_WARP = range(4)


@intrinsic
def _resume(typing_context: Any, handle: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_external(
            builder, "llvm.coro.resume", ir.VoidType(), [builder.inttoptr(arguments[0], BYTES)]
        )

    return types.none(handle), codegen


def _release_lanes(warp: Any) -> bool:
    """Make ready each group of lanes that has gathered. Return whether there was one."""
    released, examined = False, 0
    for first in range(len(warp)):
        if warp[first, STATE] != AT_WARP or examined >> first & 1:
            continue
        mask, group, absent = warp[first, MASK], 0, 0
        for lane in range(len(warp)):
            if warp[lane, STATE] == AT_WARP and warp[lane, MASK] == mask:
                group |= 1 << lane
            elif warp[lane, STATE] != FINISHED:
                absent |= 1 << lane
        examined |= group
        if absent & mask == 0:
            released = True
            for lane in range(len(warp)):
                if group >> lane & 1:
                    # A copy, as the lane may offer its next value before others read this one.
                    warp[lane, DELIVERED] = warp[lane, OFFERED]
                    warp[lane, STATE] = READY
    return released


def _states_in(rows: Any) -> int:
    """One bit for each state that some thread is in."""
    states = 0
    for row in range(len(rows)):
        states |= 1 << (rows[row, STATE] & 3)
    return states


def _resume_all(rows: Any, state: int) -> None:
    for row in range(len(rows)):
        if rows[row, STATE] == state:
            _resume(rows[row, HANDLE])


def run_to_end(table: Any, deadlocked: Any) -> None:
    """As on a GPU, a barrier does not wait for threads that have finished."""
    while (states := _states_in(table)) != 1 << FINISHED:
        if not states >> AT_WARP & 1:
            _resume_all(table, AT_BARRIER)
            continue
        for first in range(0, len(table), WARP):
            warp = table[first : first + WARP]
            while _states_in(warp) >> AT_WARP & 1:
                if not _release_lanes(warp):
                    deadlocked[()] = 1
                    return
                _resume_all(warp, READY)


@functools.cache
def lowered() -> Lowered:
    table = ArraySpec(dtypes.int64, 2, "C", small=True, readonly=False, buffer=0)
    status = table._replace(ndim=0, buffer=1)
    return lower(Request(run_to_end, (table, status), Options(), LaunchFacts(), "run_to_end"))

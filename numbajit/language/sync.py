"""Barriers, fences and the clock."""

from __future__ import annotations

from typing import Any

from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Value, describe, is_integer
from numbajit.errors import error
from numbajit.language.checks import note_wait, watched_barrier
from numbajit.language.definitions import implements
from numbajit.language.indexing import require_own_threads
from numbajit.language.scalars import operation
from numbajit.primitives import internal
from numbajit.primitives import sync as stubs
from numbajit.primitives.casts import cast, uint32
from numbajit.primitives.indexing import gridDim, lane_id, thread_in_block
from numbajit.primitives.internal import ambient, reject
from numbajit.primitives.warp import ALL_LANES


def require_whole_blocks(name: str, group: str) -> None:
    require_own_threads("barriers" if name in ("syncthreads", "syncwarp") else "warps and blocks")
    if (reason := ambient("partial_blocks")) is not None:
        reject(TypeError, name, "() needs every thread of a ", group, " to reach it, but ", reason)


@builtin
def lanes_of(evaluator: Evaluator, name: Constant, mask: Value) -> Value:
    """The mask of a warp's operation, as a uint32."""
    evaluator.apply(require_whole_blocks, name, Constant("warp"))
    if not is_integer(mask):
        raise error(
            TypeError,
            f"{name.value}() first takes a mask of lanes, such as 0xFFFFFFFF, "
            f"got {describe(mask)}.",
        )
    lanes = evaluator.apply(cast, mask, Constant(uint32))
    if evaluator.options.check:
        is_named = evaluator.apply(lambda lanes: lanes >> uint32(lane_id()) & 1, lanes)
        message = f"A lane calls {name.value}() with a mask that leaves it out:"
        evaluator.require(evaluator.truth(is_named), ValueError, message, lanes)
    note_wait(evaluator, name)
    return lanes


@implements(stubs.syncthreads)
def _syncthreads() -> None:
    require_whole_blocks("syncthreads", "block")
    watched_barrier()


@implements(stubs.syncwarp)
def _syncwarp(mask: int = ALL_LANES) -> None:
    operation("warp_barrier", lanes_of("syncwarp", mask))


@implements(internal.sync_grid)
def _sync_grid() -> None:
    stubs.syncthreads()
    if thread_in_block() == 0:
        operation("grid_barrier", gridDim().x * gridDim().y * gridDim().z)
    operation("block_barrier")
    operation("exit_on_fault")


@implements(stubs.threadfence)
def _threadfence() -> Any:
    return operation("fence")


@implements(stubs.clock64)
def _clock64() -> Any:
    return operation("clock")

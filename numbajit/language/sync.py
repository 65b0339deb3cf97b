"""Barriers, fences and the clock."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbajit.artifact import GRID_BARRIER, GRID_COUNTER
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Value, describe, is_number
from numbajit.compiler.ir.instructions import BYTES, I64, call_external, call_ptx
from numbajit.errors import error
from numbajit.extending import inline_ptx, intrinsic, overload, types
from numbajit.language.checks import note_wait, watched_barrier
from numbajit.language.indexing import require_own_threads
from numbajit.primitives import internal
from numbajit.primitives import sync as stubs
from numbajit.primitives.casts import cast, uint32
from numbajit.primitives.indexing import gridDim, lane_id, thread_in_block
from numbajit.primitives.internal import ambient, reject
from numbajit.primitives.warp import ALL_LANES

# Counts the block in, and spins until all have come. A fault ends the wait, since the thread that
# raised may be one that would have counted. $1 is the fault record, and $2 the number of blocks.
_WAIT_FOR_BLOCKS = f"""{{
.reg .u64 count, goal, fault;
.reg .pred waiting;
membar.gl;
atom.add.u64 count, [$1+{8 * GRID_COUNTER}], 1;
div.u64 goal, count, $2;
mad.lo.u64 goal, goal, $2, $2;
again:
ld.volatile.u64 count, [$1+{8 * GRID_COUNTER}];
ld.volatile.u64 fault, [$1];
setp.lt.u64 waiting, count, goal;
setp.eq.and.u64 waiting, fault, 0, waiting;
@waiting bra again;
membar.gl;
mov.u64 $0, fault;
}}"""


def _instruction(name: str, *parameters: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_external(builder, f"llvm.nvvm.{name}", ir.VoidType(), arguments)

    return types.none(*parameters), codegen


@intrinsic
def _block_barrier(typing_context: Any) -> Any:
    return _instruction("barrier0")


@intrinsic
def _warp_barrier(typing_context: Any, mask: Any) -> Any:
    return _instruction("bar.warp.sync", types.uint32)


@intrinsic
def _fence(typing_context: Any) -> Any:
    return _instruction("membar.gl")


@intrinsic
def _count_cycles(typing_context: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_external(builder, "llvm.readcyclecounter", I64, [])

    return types.int64(), codegen


_read_clock = inline_ptx("mov.u64 $0, %clock64;", "int64()", cpu=_count_cycles)


def _fault_record(builder: Any) -> Any:
    if not hasattr(builder, "unit"):
        raise error(TypeError, "Only numbajit's own kernels can wait for the whole grid.")
    return builder.bitcast(builder.function.args[-1], BYTES)


@intrinsic
def _wait_for_blocks(typing_context: Any, blocks: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        operands = [_fault_record(builder), *arguments]
        call_ptx(builder, GRID_BARRIER, _WAIT_FOR_BLOCKS, I64, operands, pure=False)

    return types.none(types.int64), codegen


@intrinsic
def _leave_after_a_fault(typing_context: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        fault = builder.load(builder.bitcast(_fault_record(builder), I64.as_pointer()))
        with builder.if_then(builder.icmp_unsigned("!=", fault, I64(0))):
            builder.ret_void()

    return types.none(), codegen


def require_whole_blocks(name: str, group: str) -> None:
    require_own_threads("barriers" if name in ("syncthreads", "syncwarp") else "warps and blocks")
    if (reason := ambient("partial_blocks")) is not None:
        reject(TypeError, name, "() needs every thread of a ", group, " to reach it, but ", reason)


@builtin
def lanes_of(evaluator: Evaluator, name: Constant, mask: Value) -> Value:
    """The mask of a warp's operation, as a uint32."""
    evaluator.apply(require_whole_blocks, name, Constant("warp"))
    if not (is_number(mask) and evaluator.builder.type_of(mask)[0].is_integer):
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


@overload(stubs.syncthreads)
def _syncthreads() -> Any:
    def syncthreads() -> None:
        require_whole_blocks("syncthreads", "block")
        watched_barrier(_block_barrier)

    return syncthreads


@overload(stubs.syncwarp)
def _syncwarp(mask: Any = None) -> Any:
    def syncwarp(mask: int = ALL_LANES) -> None:
        _warp_barrier(lanes_of("syncwarp", mask))

    return syncwarp


@overload(internal.sync_grid)
def _sync_grid() -> Any:
    def sync_grid() -> None:
        stubs.syncthreads()
        if thread_in_block() == 0:
            _wait_for_blocks(gridDim().x * gridDim().y * gridDim().z)
        _block_barrier()
        _leave_after_a_fault()

    return sync_grid


@overload(stubs.threadfence)
def _threadfence() -> Any:
    return lambda: _fence()


@overload(stubs.clock64)
def _clock64() -> Any:
    return lambda: _read_clock()

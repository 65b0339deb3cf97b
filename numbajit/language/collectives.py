"""Reductions and scans over a warp or a block of any size, written in the language itself."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.calls import builtin, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Function, Partial, Value, describe, known
from numbajit.extending import overload, types
from numbajit.language.checks import note_wait
from numbajit.language.indexing import WARP
from numbajit.language.scalars import select
from numbajit.language.sync import require_whole_blocks
from numbajit.language.warp import UP, each_number, from_lane, shuffle
from numbajit.primitives import collectives as stubs
from numbajit.primitives.casts import cast, uint32
from numbajit.primitives.indexing import thread_in_block, threads_in_block
from numbajit.primitives.internal import (
    compile_time,
    dtype_of,
    is_checked,
    is_weak,
    promoted,
    shuffle_xor,
    with_weakness,
)
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.primitives.warp import ballot_sync

_DISTANCES = 1, 2, 4, 8, 16


def _first_lanes(count: int) -> Any:
    return ~uint32(0) >> uint32(WARP - count)


def _scan_lanes(value: Any, combine: Any, lane: int, count: int) -> Any:
    """The first `count` lanes of a warp call this."""
    mask = _first_lanes(count)
    for distance in _DISTANCES:
        earlier = shuffle(UP, mask, value, distance)
        if lane >= distance:
            value = combine(earlier, value)
    return value


def _reduce_lanes(value: Any, combine: Any, commutes: bool, lane: int, count: int) -> Any:
    if count < WARP:
        return from_lane(_first_lanes(count), _scan_lanes(value, combine, lane, count), count - 1)
    for distance in _DISTANCES:
        other = shuffle_xor(value, distance)
        if not commutes:
            value, other = select(lane & distance, (other, value), (value, other))
        value = combine(value, other)
    return value


def _place() -> tuple[int, int, int]:
    """The thread's warp and lane, and how many lanes that warp has."""
    warp, lane = divmod(thread_in_block(), WARP)
    return warp, lane, min(WARP, threads_in_block() - warp * WARP)


def _warp_reduce(value: Any, combine: Any, commutes: bool) -> Any:
    return _reduce_lanes(value, combine, commutes, *_place()[1:])


def _warp_scan(value: Any, combine: Any, commutes: bool) -> Any:
    return _scan_lanes(value, combine, *_place()[1:])


def _shared_slots(like: Any, count: int) -> tuple[Any, Any]:
    """Functions that write and read `count` values in shared memory."""
    arrays = each_number(lambda x: shared_memory(count, dtype_of(x)), like)

    def write(slot: int, value: Any) -> None:
        def write_number(x: Any, array: Any) -> None:
            array[slot] = x

        each_number(write_number, value, arrays)

    def read(slot: int) -> Any:
        return each_number(lambda x, array: with_weakness(array[slot], is_weak(x)), like, arrays)

    return write, read


# Each stage has slots of its own, so a call in a loop needs no third barrier.


def _block_reduce(value: Any, combine: Any, commutes: bool) -> Any:
    warp, lane, lanes = _place()
    value = _reduce_lanes(value, combine, commutes, lane, lanes)
    write, read = _shared_slots(value, WARP + 1)
    if lane == 0:
        write(warp, value)
    syncthreads()
    warps = (threads_in_block() + WARP - 1) // WARP
    if thread_in_block() < warps:
        total = _scan_lanes(read(lane), combine, lane, warps)
        if lane == warps - 1:
            write(WARP, total)
    syncthreads()
    return read(WARP)


def _block_scan(value: Any, combine: Any, commutes: bool) -> Any:
    warp, lane, lanes = _place()
    value = _scan_lanes(value, combine, lane, lanes)
    write, read = _shared_slots(value, 2 * WARP)
    if lane == lanes - 1:
        write(warp, value)
    syncthreads()
    warps = (threads_in_block() + WARP - 1) // WARP
    if thread_in_block() < warps:
        write(WARP + lane, _scan_lanes(read(lane), combine, lane, warps))
    syncthreads()
    return combine(read(WARP + warp - 1), value) if warp > 0 else value


@builtin
def _function_of(evaluator: Evaluator, name: Constant, op: Value) -> Value:
    if isinstance(op, Function | Partial):
        return op
    given = require_known(op, f"The op of {name.value}()")
    function = stubs.function_of(given, shown=None if isinstance(given, str) else describe(op))
    return Constant(function) if isinstance(given, str) else op


@builtin
def _name_of(evaluator: Evaluator, op: Value) -> Value:
    return op if isinstance(known(op), str) else Constant(None)


_sum_accumulator = compile_time(dtypes.sum_accumulator)


def _for_summing(x: Any) -> Any:
    if is_weak(x):
        return +x
    return cast(x, _sum_accumulator(dtype_of(x)))


def _after_summing(total: Any, given: Any) -> Any:
    return cast(total, dtype_of(given)) if dtype_of(given).is_narrow_float else total


def _require_every_lane(name: str) -> None:
    mask = _first_lanes(_place()[2])
    if (present := ballot_sync(mask, True)) != mask:
        raise RuntimeError(
            f"Every lane of the warp must call {name}(), but only the lanes {present:#x} do. "
            "Call it outside the condition, with a neutral value where a thread has no data."
        )


def _define(stub: Any, group: str, collective: Any) -> None:
    name = stub.__name__

    def implementation(v: Any, op: Any = "sum") -> Any:
        require_whole_blocks(name, group)
        if is_checked() and group == "warp":
            _require_every_lane(name)
        note_wait(name)
        function, named = _function_of(name, op), _name_of(op)
        if named is None:
            return collective(v, lambda x, y: promoted(function(x, y), x)[0], False)

        def combine(x: Any, y: Any) -> Any:
            return each_number(function, x, y)

        if named in ("min", "max"):  # which of 0.0 and -0.0 wins depends on their order
            return collective(v, combine, False)
        total = collective(each_number(_for_summing, v), combine, True)
        return each_number(_after_summing, total, v)

    def definition(v: Any, op: Any = "sum") -> Any:
        return None if isinstance(op, types.UnicodeType) else implementation

    overload(stub)(definition)


_define(stubs.warp_reduce, "warp", _warp_reduce)
_define(stubs.warp_scan, "warp", _warp_scan)
_define(stubs.block_reduce, "block", _block_reduce)
_define(stubs.block_scan, "block", _block_scan)

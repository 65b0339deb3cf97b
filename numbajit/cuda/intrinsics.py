"""Barriers, fences, warp operations and bit counts, with Numba's names and types.

What needs an instruction of its own is PTX, beside a stand-in for the CPU.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbajit.primitives import warp
from numbajit.primitives.atomics import atomic_add, atomic_exch
from numbajit.primitives.casts import cast, int32, uint32, uint64
from numbajit.primitives.control import if_then_else
from numbajit.primitives.external import inline_ptx
from numbajit.primitives.indexing import lane_id, warpsize
from numbajit.primitives.internal import dtype_of, multiply_add, reinterpret, reject
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.numba_calls import call_site, float_for, lanes_at_hand, unsigned_like
from numbajit.primitives.sync import syncthreads, threadfence


def _strong(x: Any) -> Any:
    return cast(x, dtype_of(x))


def _as_float(x: Any) -> Any:
    return cast(x, float_for(dtype_of(x)))


def _bits(name: str, x: Any) -> Any:
    if dtype_of(x).kind not in "biu":
        reject(TypeError, name, "() takes an integer, got ", dtype_of(x), ".")
    return cast(x, unsigned_like(dtype_of(x)))


def _count_on_cpu(vote: Any) -> Any:
    count = shared_memory(1, int32)
    syncthreads()
    atomic_exch(count, 0, 0)  # by every thread, since any one may have ended
    syncthreads()
    atomic_add(count, 0, vote)
    syncthreads()
    return count[0]


def _match_on_cpu(mask: Any, value: Any) -> Any:
    present, same = warp.ballot_sync(mask, True), uint32(0)
    for lane in range(warpsize):
        if present >> uint32(lane) & 1:
            same |= uint32(warp.shfl_sync(mask, value, lane) == value) << uint32(lane)
    return same


def _active_on_cpu() -> Any:
    return _match_on_cpu(lanes_at_hand(), uint32(call_site()))


def _leading_zeros_on_cpu(x: Any) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        x |= x >> shift
    return np.bitwise_count(~x)


def _reversed_on_cpu(x: Any) -> Any:
    result = x & 0
    for bit in range(dtype_of(x).bits):
        result = result << 1 | x >> cast(bit, dtype_of(x)) & 1
    return result


def _for_both_widths(text: str, signature: str, stand_in: Any, pure: bool = True) -> Any:
    spelled = ((text.format(bits), signature.format(bits)) for bits in (32, 64))
    return tuple(inline_ptx(*pair, cpu=stand_in, pure=pure) for pair in spelled)


_count_in_block = inline_ptx(
    ".reg .pred vote; setp.ne.s32 vote, $1, 0; bar.red.popc.u32 $0, 0, vote",
    "int32(int32)",
    cpu=_count_on_cpu,
)
_active_lanes = inline_ptx("activemask.b32 $0", "uint32()", cpu=_active_on_cpu)
_sleep = inline_ptx("nanosleep.u32 $1", "void(uint32)", cpu=lambda nanoseconds: None)
_fence_block = inline_ptx("membar.cta", "void()", cpu=threadfence)
_fence_system = inline_ptx("membar.sys", "void()", cpu=threadfence)
_MATCH = _for_both_widths(
    "match.any.sync.b{} $0, $2, $1", "uint32(uint32, uint{})", _match_on_cpu, pure=False
)
_LEADING_ZEROS = _for_both_widths("clz.b{} $0, $1", "uint32(uint{})", _leading_zeros_on_cpu)
_REVERSED = _for_both_widths("brev.b{} $0, $1", "uint{0}(uint{0})", _reversed_on_cpu)


def syncthreads_count(predicate: Any) -> Any:
    """A barrier that returns in how many of the block's threads `predicate` is true."""
    return _count_in_block(int32(bool(predicate)))


def syncthreads_and(predicate: Any) -> Any:
    """A barrier that returns 1 if `predicate` is true in all the block's threads, or else 0."""
    return int32(syncthreads_count(not predicate) == 0)


def syncthreads_or(predicate: Any) -> Any:
    """A barrier that returns 1 if `predicate` is true in any of the block's threads, or else 0."""
    return int32(syncthreads_count(predicate) != 0)


def threadfence_block() -> None:
    """`threadfence`, as far as the threads of this block can tell."""
    _fence_block()


def threadfence_system() -> None:
    """`threadfence`, for the host and other GPUs too."""
    _fence_system()


def nanosleep(ns: Any) -> None:
    """Pause the thread for up to twice this many nanoseconds."""
    _sleep(cast(ns, uint32))


def activemask() -> Any:
    """The lanes that are running this call together, as a uint32."""
    return _active_lanes()


def lanemask_lt() -> Any:
    """The lanes below this one, as a uint32."""
    return (uint32(1) << uint32(lane_id())) - 1


def shfl_sync(mask: Any, value: Any, src_lane: Any) -> Any:
    """The `value` of lane `src_lane`."""
    return warp.shfl_sync(mask, value, src_lane)


def shfl_up_sync(mask: Any, value: Any, delta: Any) -> Any:
    """The `value` of the lane that is `delta` lower, or the caller's own if there is none."""
    return warp.shfl_up_sync(mask, value, delta)


def shfl_down_sync(mask: Any, value: Any, delta: Any) -> Any:
    """The `value` of the lane that is `delta` higher, or the caller's own if there is none."""
    return warp.shfl_down_sync(mask, value, delta)


def shfl_xor_sync(mask: Any, value: Any, lane_mask: Any) -> Any:
    """The `value` of lane `laneid ^ lane_mask`."""
    return warp.shfl_xor_sync(mask, value, lane_mask)


def ballot_sync(mask: Any, predicate: Any) -> Any:
    """An int32 with a bit set for each lane whose `predicate` is true."""
    return cast(warp.ballot_sync(mask, predicate), int32)


def eq_sync(mask: Any, predicate: Any) -> Any:
    """Whether `predicate` is true in all the lanes of `mask`, or in none."""
    return warp.all_sync(mask, predicate) | warp.all_sync(mask, not predicate)


def match_any_sync(mask: Any, value: Any) -> Any:
    """An int32 with a bit set for each lane whose `value` has the same bits as this one's."""
    bits = (
        reinterpret(value, unsigned_like(dtype_of(value)))
        if dtype_of(value).kind == "f"
        else _bits("match_any_sync", value)
    )
    return cast(_MATCH[dtype_of(value).itemsize // 8](cast(mask, uint32), bits), int32)


def match_all_sync(mask: Any, value: Any) -> Any:
    """`(mask, True)` if `value` has the same bits in all its lanes, and otherwise `(0, False)`."""
    same = match_any_sync(mask, value)
    is_uniform = same == ballot_sync(mask, True)
    return if_then_else(is_uniform, same, int32(0)), is_uniform


def popc(x: Any) -> Any:
    """How many bits of an integer are set."""
    return cast(np.bitwise_count(_bits("popc", x)), dtype_of(x))


def clz(x: Any) -> Any:
    """How many zeros lead an integer's bits."""
    dtype = dtype_of(x)
    zeros = _LEADING_ZEROS[dtype.itemsize // 8](_bits("clz", x))
    return cast(zeros - max(32 - dtype.bits, 0), dtype)


def ffs(x: Any) -> Any:
    """The position of an integer's lowest set bit, counted from 1, or 0 if there is none."""
    bits = _bits("ffs", x)
    return uint32(np.bitwise_count(bits ^ (bits - 1))) * (bits != 0)


def brev(x: Any) -> Any:
    """The bits of a uint64 in reverse, or the low 32 bits of any other integer."""
    _bits("brev", x)
    is_narrow = dtype_of(x).name != "uint64"
    return _REVERSED[0](cast(x, uint32)) if is_narrow else _REVERSED[1](cast(x, uint64))


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    return multiply_add(_as_float(a), _as_float(b), _as_float(c))


def cbrt(x: Any) -> Any:
    """The cube root."""
    return math.cbrt(_as_float(x))


def selp(predicate: Any, a: Any, b: Any) -> Any:
    """`a if predicate else b`, without a branch."""
    return np.where(predicate, _strong(a), _strong(b))


def literal_unroll(container: Any) -> Any:
    """The container itself, since a loop over a tuple is always unrolled."""
    return container

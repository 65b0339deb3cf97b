"""Barriers, and exchanging values within a warp."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbajit.compiler.instructions import I32, call_external
from numbajit.extending import intrinsic, overload, types
from numbajit.language.indexing import require_own_threads
from numbajit.language.scalars import make_complex
from numbajit.primitives import internal
from numbajit.primitives import sync as stubs
from numbajit.primitives.casts import cast, int16, int32, int64, uint32
from numbajit.primitives.internal import ambient, dtype_of, reinterpret, reject, shuffle_xor

_BUTTERFLY = 3


@intrinsic
def _block_barrier(typing_context: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_external(builder, "llvm.nvvm.barrier0", ir.VoidType(), [])

    return types.none(), codegen


@intrinsic
def _warp_barrier(typing_context: Any, mask: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_external(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), arguments)

    return types.none(types.uint32), codegen


@intrinsic
def _shuffle_word(typing_context: Any, word: Any, lane_mask: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [I32(-1), I32(_BUTTERFLY), *arguments, I32(31)]
        result = ir.LiteralStructType([I32, ir.IntType(1)])
        return builder.extract_value(
            call_external(builder, "llvm.nvvm.shfl.sync.i32", result, operands), 0
        )

    return types.int32(types.int32, types.int32), codegen


def _require_whole_blocks(name: str, group: str) -> None:
    require_own_threads("barriers")
    if (reason := ambient("partial_blocks")) is not None:
        reject(TypeError, name, "() needs every thread of a ", group, " to reach it, but ", reason)


@overload(stubs.syncthreads)
def _syncthreads() -> Any:
    def syncthreads() -> None:
        _require_whole_blocks("syncthreads", "block")
        _block_barrier()

    return syncthreads


@overload(stubs.syncwarp)
def _syncwarp(mask: Any = None) -> Any:
    def syncwarp(mask: int = 0xFFFFFFFF) -> None:
        _require_whole_blocks("syncwarp", "warp")
        _warp_barrier(cast(mask, uint32))

    return syncwarp if mask is None or isinstance(mask, types.Integer | types.Omitted) else None


@overload(internal.shuffle_xor)
def _shuffle_xor(value: Any, lane_mask: Any) -> Any:
    def of_tuple(value: Any, lane_mask: Any) -> Any:
        moved: tuple[Any, ...] = ()
        for item in value:
            moved += (shuffle_xor(item, lane_mask),)
        return moved

    def of_number(value: Any, lane_mask: Any) -> Any:
        dtype, mask = dtype_of(value), int32(lane_mask)
        if dtype.kind == "c":
            return make_complex(*of_tuple((value.real, value.imag), mask))
        if dtype.itemsize == 8:
            bits = reinterpret(value, int64)
            low, high = of_tuple((uint32(bits), int32(bits >> 32)), mask)
            return reinterpret(int64(high) << 32 | low, dtype)
        if dtype.itemsize == 4:
            return reinterpret(_shuffle_word(reinterpret(value, int32), mask), dtype)
        if dtype.itemsize == 2:
            return reinterpret(int16(_shuffle_word(int32(reinterpret(value, int16)), mask)), dtype)
        return cast(_shuffle_word(int32(value), mask), dtype)

    return of_tuple if isinstance(value, types.BaseTuple) else of_number

"""How type checkers and editors see the names whose real objects Python's types cannot describe.

Each is a class here, since only a class can be called and also serve in annotations.
"""

import builtins
import sys
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, overload

import numbajit
from numbajit.dataframe.functions import _Decorator
from numbajit.dataframe.language.nulls import NAType
from numbajit.tracing.function import TracedFunction

_P = ParamSpec("_P")
_R = TypeVar("_R")

class _Converting(Any):
    # Jedi takes a class's signature only from `__init__`.
    def __init__(self, value: Any = 0) -> None: ...

class _ScalarType(_Converting):
    name: str
    dtype: Any
    def __new__(cls, value: Any = 0) -> Any: ...

class bool(_ScalarType):
    """A dtype. Calling it converts a number to a bool."""

class int8(_ScalarType):
    """A dtype. Calling it converts a number to a signed integer of 8 bits."""

class int16(_ScalarType):
    """A dtype. Calling it converts a number to a signed integer of 16 bits."""

class int32(_ScalarType):
    """A dtype. Calling it converts a number to a signed integer of 32 bits."""

class int64(_ScalarType):
    """A dtype. Calling it converts a number to a signed integer of 64 bits."""

class uint8(_ScalarType):
    """A dtype. Calling it converts a number to an unsigned integer of 8 bits."""

class uint16(_ScalarType):
    """A dtype. Calling it converts a number to an unsigned integer of 16 bits."""

class uint32(_ScalarType):
    """A dtype. Calling it converts a number to an unsigned integer of 32 bits."""

class uint64(_ScalarType):
    """A dtype. Calling it converts a number to an unsigned integer of 64 bits."""

class float8_e4m3fn(_ScalarType):
    """A dtype. Calling it converts a number to an 8-bit float that reaches 448, and then is NaN."""

class float8_e5m2(_ScalarType):
    """A dtype. Calling it converts a number to an 8-bit float that reaches 57344, or infinity."""

class float16(_ScalarType):
    """A dtype. Calling it converts a number to a float of 16 bits."""

class bfloat16(_ScalarType):
    """A dtype. Calling it converts a number to a 16-bit float with the range of float32."""

class float32(_ScalarType):
    """A dtype. Calling it converts a number to a float of 32 bits."""

class float64(_ScalarType):
    """A dtype. Calling it converts a number to a float of 64 bits."""

class complex64(_ScalarType):
    """A dtype. Calling it converts a number to a complex number of two float32 parts."""

class complex128(_ScalarType):
    """A dtype. Calling it converts a number to a complex number of two float64 parts."""

class _Unbound(Generic[_R]):
    """Like `staticmethod`, with which mypy would forget a function's overloads."""

    def __init__(self, function: _R) -> None: ...
    def __get__(self, instance: object, owner: object) -> _R: ...

# Jedi ignores what `__new__` returns, so the base class is how it finds `explain`.
class jit(TracedFunction[..., Any]):
    """Trace a function of arrays, fuse its operations into kernels, and cache each path.

    It also has every name of the package as an attribute.
    """

    @overload
    def __new__(  # type: ignore[misc]
        cls, function: Callable[_P, _R], /, *, compile_with_MAX: builtins.bool = False
    ) -> TracedFunction[_P, _R]: ...
    @overload
    def __new__(  # type: ignore[misc]
        cls, *, compile_with_MAX: builtins.bool = False
    ) -> Callable[[Callable[_P, _R]], TracedFunction[_P, _R]]: ...

    Error: TypeAlias = numbajit.Error
    Module: TypeAlias = numbajit.Module
    bfloat16: TypeAlias = numbajit.bfloat16
    bool: TypeAlias = numbajit.bool
    complex128: TypeAlias = numbajit.complex128
    complex64: TypeAlias = numbajit.complex64
    float16: TypeAlias = numbajit.float16
    float32: TypeAlias = numbajit.float32
    float64: TypeAlias = numbajit.float64
    float8_e4m3fn: TypeAlias = numbajit.float8_e4m3fn
    float8_e5m2: TypeAlias = numbajit.float8_e5m2
    int16: TypeAlias = numbajit.int16
    int32: TypeAlias = numbajit.int32
    int64: TypeAlias = numbajit.int64
    int8: TypeAlias = numbajit.int8
    jit: TypeAlias = numbajit.jit
    uint16: TypeAlias = numbajit.uint16
    uint32: TypeAlias = numbajit.uint32
    uint64: TypeAlias = numbajit.uint64
    uint8: TypeAlias = numbajit.uint8
    Constexpr = numbajit.Constexpr
    NA: NAType
    blockDim = numbajit.blockDim
    blockIdx = numbajit.blockIdx
    cuda = numbajit.cuda
    cute = numbajit.cute
    extending = numbajit.extending
    gridDim = numbajit.gridDim
    random = numbajit.random
    threadIdx = numbajit.threadIdx
    udf: _Decorator
    warpsize = numbajit.warpsize
    __syncthreads = _Unbound(numbajit.__syncthreads)
    __syncwarp = _Unbound(numbajit.__syncwarp)
    abs = _Unbound(numbajit.abs)
    all_sync = _Unbound(numbajit.all_sync)
    any_sync = _Unbound(numbajit.any_sync)
    atomic_add = _Unbound(numbajit.atomic_add)
    atomic_and = _Unbound(numbajit.atomic_and)
    atomic_cas = _Unbound(numbajit.atomic_cas)
    atomic_dec = _Unbound(numbajit.atomic_dec)
    atomic_exch = _Unbound(numbajit.atomic_exch)
    atomic_inc = _Unbound(numbajit.atomic_inc)
    atomic_max = _Unbound(numbajit.atomic_max)
    atomic_min = _Unbound(numbajit.atomic_min)
    atomic_nanmax = _Unbound(numbajit.atomic_nanmax)
    atomic_nanmin = _Unbound(numbajit.atomic_nanmin)
    atomic_or = _Unbound(numbajit.atomic_or)
    atomic_sub = _Unbound(numbajit.atomic_sub)
    atomic_xor = _Unbound(numbajit.atomic_xor)
    ballot_sync = _Unbound(numbajit.ballot_sync)
    autotune = _Unbound(numbajit.autotune)
    benchmark = _Unbound(numbajit.benchmark)
    block_reduce = _Unbound(numbajit.block_reduce)
    block_scan = _Unbound(numbajit.block_scan)
    cast = _Unbound(numbajit.cast)
    clock64 = _Unbound(numbajit.clock64)
    const_expr = _Unbound(numbajit.const_expr)
    cos = _Unbound(numbajit.cos)
    custom_vjp = _Unbound(numbajit.custom_vjp)
    dot = _Unbound(numbajit.dot)
    elementwise = _Unbound(numbajit.elementwise)
    exp = _Unbound(numbajit.exp)
    export = _Unbound(numbajit.export)
    fma = _Unbound(numbajit.fma)
    for_loop = _Unbound(numbajit.for_loop)
    grad = _Unbound(numbajit.grad)
    grid = _Unbound(numbajit.grid)
    gridsize = _Unbound(numbajit.gridsize)
    if_then_else = _Unbound(numbajit.if_then_else)
    index = _Unbound(numbajit.index)
    isinf = _Unbound(numbajit.isinf)
    isnan = _Unbound(numbajit.isnan)
    kernel = _Unbound(numbajit.kernel)
    lane_id = _Unbound(numbajit.lane_id)
    laneid = _Unbound(numbajit.laneid)
    local_memory = _Unbound(numbajit.local_memory)
    log = _Unbound(numbajit.log)
    max = _Unbound(numbajit.max)
    min = _Unbound(numbajit.min)
    pow = _Unbound(numbajit.pow)
    range = _Unbound(numbajit.range)
    rawkernel = _Unbound(numbajit.rawkernel)
    reduction = _Unbound(numbajit.reduction)
    scan = _Unbound(numbajit.scan)
    rsqrt = _Unbound(numbajit.rsqrt)
    shared_memory = _Unbound(numbajit.shared_memory)
    shfl_down_sync = _Unbound(numbajit.shfl_down_sync)
    shfl_sync = _Unbound(numbajit.shfl_sync)
    shfl_up_sync = _Unbound(numbajit.shfl_up_sync)
    shfl_xor_sync = _Unbound(numbajit.shfl_xor_sync)
    sin = _Unbound(numbajit.sin)
    sqrt = _Unbound(numbajit.sqrt)
    syncthreads = _Unbound(numbajit.syncthreads)
    syncwarp = _Unbound(numbajit.syncwarp)
    tan = _Unbound(numbajit.tan)
    thread_id = _Unbound(numbajit.thread_id)
    threadfence = _Unbound(numbajit.threadfence)
    tiled = _Unbound(numbajit.tiled)
    tiles = _Unbound(numbajit.tiles)
    to_device = _Unbound(numbajit.to_device)
    to_host = _Unbound(numbajit.to_host)
    unroll = _Unbound(numbajit.unroll)
    value_and_grad = _Unbound(numbajit.value_and_grad)
    vjp = _Unbound(numbajit.vjp)
    warp_id = _Unbound(numbajit.warp_id)
    warp_reduce = _Unbound(numbajit.warp_reduce)
    warp_scan = _Unbound(numbajit.warp_scan)
    while_loop = _Unbound(numbajit.while_loop)

    # Type checkers skip this. Jedi does not, and it finds a docstring only through an import.
    if sys.platform == "none":
        # isort: off
        from numbajit import (
            Constexpr, Error, Module, NA, abs, all_sync, any_sync, atomic_add, atomic_and,
            atomic_cas, atomic_dec, atomic_exch, atomic_inc, atomic_max, atomic_min, atomic_or,
            atomic_sub, atomic_xor, autotune, ballot_sync, benchmark, bfloat16, blockDim, blockIdx,
            block_reduce, block_scan, bool, cast, clock64, complex128, complex64, const_expr, cos,
            cuda, cute, elementwise, exp, export, extending, float16, float32, float64, for_loop,
            grid, gridDim, gridsize, if_then_else, index, int16, int32, int64, int8, isinf, isnan,
            jit, kernel, lane_id, laneid, local_memory, log, max, min, pow, random, range,
            rawkernel, reduction, scan, shared_memory, shfl_down_sync, shfl_sync, shfl_up_sync,
            shfl_xor_sync, sin, sqrt, syncthreads, syncwarp, tan, threadIdx, thread_id, threadfence,
            to_device, to_host, udf, uint16, uint32, uint64, uint8, unroll, warp_id, warp_reduce,
            warp_scan, warpsize, while_loop, atomic_nanmax, atomic_nanmin, fma, rsqrt,
            custom_vjp, grad, value_and_grad, vjp, dot, tiled, tiles,
            float8_e4m3fn, float8_e5m2,
        )  # fmt: skip

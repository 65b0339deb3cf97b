"""Python functions as GPU kernels, which also run natively on the CPU.

The package is also the decorator that traces and fuses array code: `@jit`, or `@jit.jit`.
Importing it, and decorating functions, loads neither Numba nor any array library.
"""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing

from numbajit import random
from numbajit.arrays.transfer import to_device, to_host
from numbajit.errors import Error
from numbajit.gradients.transforms import custom_vjp, grad, value_and_grad, vjp
from numbajit.interop.import_hooks import import_after as _import_after
from numbajit.kernels.elementwise import elementwise
from numbajit.kernels.exports import export
from numbajit.kernels.module import Module
from numbajit.kernels.raw import rawkernel
from numbajit.kernels.reduction import reduction
from numbajit.kernels.scan import scan
from numbajit.kernels.sized import kernel
from numbajit.primitives.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_dec,
    atomic_exch,
    atomic_inc,
    atomic_max,
    atomic_min,
    atomic_nanmax,
    atomic_nanmin,
    atomic_or,
    atomic_sub,
    atomic_xor,
)
from numbajit.primitives.base import Constexpr, const_expr
from numbajit.primitives.casts import cast
from numbajit.primitives.collectives import block_reduce, block_scan, warp_reduce, warp_scan
from numbajit.primitives.control import for_loop, if_then_else, unroll, while_loop
from numbajit.primitives.control import range as range
from numbajit.primitives.indexing import (
    blockDim,
    blockIdx,
    grid,
    gridDim,
    gridsize,
    index,
    lane_id,
    laneid,
    thread_id,
    threadIdx,
    warp_id,
    warpsize,
)
from numbajit.primitives.math import abs as abs
from numbajit.primitives.math import cos, exp, fma, isinf, isnan, log, rsqrt, sin, sqrt, tan
from numbajit.primitives.math import max as max
from numbajit.primitives.math import min as min
from numbajit.primitives.math import pow as pow
from numbajit.primitives.memory import local_memory, shared_memory
from numbajit.primitives.sync import (
    __syncthreads,
    __syncwarp,
    clock64,
    syncthreads,
    syncwarp,
    threadfence,
)
from numbajit.primitives.tiles import dot, tiles
from numbajit.primitives.warp import (
    all_sync,
    any_sync,
    ballot_sync,
    shfl_down_sync,
    shfl_sync,
    shfl_up_sync,
    shfl_xor_sync,
)
from numbajit.profiling.measuring import benchmark
from numbajit.tile.kernel import tiled
from numbajit.tracing.function import jit as _trace
from numbajit.tuning.autotuned import autotune

if _typing.TYPE_CHECKING:
    from numbajit import cuda as cuda
    from numbajit import cute as cute
    from numbajit import extending as extending
    from numbajit._static import (
        bfloat16,
        complex64,
        complex128,
        float8_e4m3fn,
        float8_e5m2,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        jit,
        uint8,
        uint16,
        uint32,
        uint64,
    )
    from numbajit._static import bool as bool
    from numbajit.dataframe import NA, udf
else:
    from numbajit.primitives.casts import (
        bfloat16,
        complex64,
        complex128,
        float8_e4m3fn,
        float8_e5m2,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        uint8,
        uint16,
        uint32,
        uint64,
    )
    from numbajit.primitives.casts import bool as bool

__version__ = "0.4.0"


class _Package(_types.ModuleType):
    """The package is itself the tracing decorator, so `jit` is one thing however it is imported."""

    __call__ = staticmethod(_trace)

    def __reduce__(self) -> tuple[object, ...]:
        return __import__, (__name__,)


_sys.modules[__name__].__class__ = _Package
_import_after("torch._dynamo", "numbajit.interop.torch.dynamo")

# abs, bool, max, min, pow and range are public too, but `import *` must not shadow the builtins.
__all__ = [
    "NA",
    "Constexpr",
    "Error",
    "Module",
    "__syncthreads",
    "__syncwarp",
    "all_sync",
    "any_sync",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_dec",
    "atomic_exch",
    "atomic_inc",
    "atomic_max",
    "atomic_min",
    "atomic_nanmax",
    "atomic_nanmin",
    "atomic_or",
    "atomic_sub",
    "atomic_xor",
    "autotune",
    "ballot_sync",
    "benchmark",
    "bfloat16",
    "blockDim",
    "blockIdx",
    "block_reduce",
    "block_scan",
    "cast",
    "clock64",
    "complex64",
    "complex128",
    "const_expr",
    "cos",
    "custom_vjp",
    "dot",
    "elementwise",
    "exp",
    "export",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "fma",
    "for_loop",
    "grad",
    "grid",
    "gridDim",
    "gridsize",
    "if_then_else",
    "index",
    "int8",
    "int16",
    "int32",
    "int64",
    "isinf",
    "isnan",
    "jit",
    "kernel",
    "lane_id",
    "laneid",
    "local_memory",
    "log",
    "random",
    "rawkernel",
    "reduction",
    "rsqrt",
    "scan",
    "shared_memory",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "sin",
    "sqrt",
    "syncthreads",
    "syncwarp",
    "tan",
    "threadIdx",
    "thread_id",
    "threadfence",
    "tiled",
    "tiles",
    "to_device",
    "to_host",
    "udf",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unroll",
    "value_and_grad",
    "vjp",
    "warp_id",
    "warp_reduce",
    "warp_scan",
    "warpsize",
    "while_loop",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "cuda", "cute", "extending"})


# Type checkers would take any misspelt name for one that `__getattr__` supplies.
if not _typing.TYPE_CHECKING:
    jit = _sys.modules[__name__]

    def __getattr__(name: str) -> object:
        if name in ("cuda", "cute", "extending"):  # two are large, and the last imports Numba
            return _importlib.import_module(f"numbajit.{name}")
        if name in ("NA", "udf"):
            return getattr(_importlib.import_module("numbajit.dataframe"), name)
        # Inside a class, Python turns `jit.__syncthreads` into `jit._Class__syncthreads`.
        for barrier in ("__syncthreads", "__syncwarp"):
            if name.startswith("_") and name.endswith(barrier):
                return globals()[barrier]
        raise AttributeError(f"module 'numbajit' has no attribute '{name}'")

"""Numba's CUDA API on numbajit's kernels: `from numbajit import cuda` for `from numba import cuda`.

Where there is no GPU, device arrays live on the host, and kernels run there under the checker.
"""

import importlib as _importlib
import typing as _typing

from numbajit.cuda import atomic, cg, const, devicearray, local, shared, types
from numbajit.cuda import vector_types as _vector_types
from numbajit.cuda.arguments import In, InOut, Out
from numbajit.cuda.cache_hints import ldca, ldcg, ldcs, ldcv, ldlu, stcg, stcs, stwb, stwt
from numbajit.cuda.cudadrv.error import CudaSupportError
from numbajit.cuda.devices import (
    close,
    current_context,
    defer_cleanup,
    detect,
    get_current_device,
    gpus,
    is_available,
    is_bfloat16_supported,
    is_float16_supported,
    list_devices,
    profile_start,
    profile_stop,
    profiling,
    require_context,
    select_device,
)
from numbajit.cuda.dispatcher import jit
from numbajit.cuda.gufuncs import guvectorize
from numbajit.cuda.host_arrays import (
    managed_array,
    mapped,
    mapped_array,
    mapped_array_like,
    pinned,
    pinned_array,
    pinned_array_like,
)
from numbajit.cuda.intrinsics import (
    activemask,
    ballot_sync,
    brev,
    cbrt,
    clz,
    eq_sync,
    ffs,
    fma,
    lanemask_lt,
    literal_unroll,
    match_all_sync,
    match_any_sync,
    nanosleep,
    popc,
    selp,
    shfl_down_sync,
    shfl_sync,
    shfl_up_sync,
    shfl_xor_sync,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    threadfence_block,
    threadfence_system,
)
from numbajit.cuda.memory import (
    as_cuda_array,
    device_array,
    device_array_like,
    from_cuda_array_interface,
    is_cuda_array,
    to_device,
)
from numbajit.cuda.reduction import Reduce
from numbajit.cuda.streams import (
    default_stream,
    event,
    event_elapsed_time,
    external_stream,
    legacy_default_stream,
    per_thread_default_stream,
    stream,
    synchronize,
)
from numbajit.cuda.types import (
    boolean,
    complex64,
    complex128,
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
    void,
)
from numbajit.cuda.ufuncs import vectorize
from numbajit.errors import caller as _caller
from numbajit.errors import error as _error
from numbajit.primitives.indexing import (
    blockDim,
    blockIdx,
    grid,
    gridDim,
    gridsize,
    laneid,
    threadIdx,
    warpsize,
)
from numbajit.primitives.sync import syncthreads, syncwarp, threadfence
from numbajit.primitives.warp import all_sync, any_sync

reduce = Reduce

__all__ = [
    "CudaSupportError",
    "In",
    "InOut",
    "Out",
    "Reduce",
    "activemask",
    "all_sync",
    "any_sync",
    "as_cuda_array",
    "atomic",
    "ballot_sync",
    "blockDim",
    "blockIdx",
    "boolean",
    "brev",
    "cbrt",
    "cg",
    "close",
    "clz",
    "complex64",
    "complex128",
    "const",
    "current_context",
    "default_stream",
    "defer_cleanup",
    "detect",
    "device_array",
    "device_array_like",
    "devicearray",
    "eq_sync",
    "event",
    "event_elapsed_time",
    "external_stream",
    "ffs",
    "float16",
    "float32",
    "float64",
    "fma",
    "from_cuda_array_interface",
    "get_current_device",
    "gpus",
    "grid",
    "gridDim",
    "gridsize",
    "guvectorize",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_available",
    "is_bfloat16_supported",
    "is_cuda_array",
    "is_float16_supported",
    "jit",
    "laneid",
    "lanemask_lt",
    "ldca",
    "ldcg",
    "ldcs",
    "ldcv",
    "ldlu",
    "legacy_default_stream",
    "list_devices",
    "literal_unroll",
    "local",
    "managed_array",
    "mapped",
    "mapped_array",
    "mapped_array_like",
    "match_all_sync",
    "match_any_sync",
    "nanosleep",
    "per_thread_default_stream",
    "pinned",
    "pinned_array",
    "pinned_array_like",
    "popc",
    "profile_start",
    "profile_stop",
    "profiling",
    "reduce",
    "require_context",
    "select_device",
    "selp",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "stcg",
    "stcs",
    "stream",
    "stwb",
    "stwt",
    "synchronize",
    "syncthreads",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "syncwarp",
    "threadIdx",
    "threadfence",
    "threadfence_block",
    "threadfence_system",
    "to_device",
    "types",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "vectorize",
    "void",
    "warpsize",
]

_SUBMODULES = "cudadrv", "fp16", "libdevice", "random", "runtime"
_CPP = "Call CUDA C++ through jit.Module(source).device_function(name)."
_EXPORT = "Use a kernel's inspect_asm(), or jit.export for code to link elsewhere."
_ADVICE = {
    **dict.fromkeys(("declare_device", "CUSource", "PTXSource", "Cubin", "LTOIR", "Fatbin"), _CPP),
    **dict.fromkeys(("compile", "compile_ptx", "compile_all"), _EXPORT),
    **dict.fromkeys(("compile_for_current_device", "compile_ptx_for_current_device"), _EXPORT),
    "extending": "Use numbajit.extending.",
    "set_memory_manager": "Allocate with that library, and pass its arrays.",
    "simulator": "Kernels run on the CPU by themselves where there is no GPU.",
}


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES, *_vector_types.CONSTRUCTORS, *types.NAMES})


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if found := _vector_types.CONSTRUCTORS.get(name) or types.NAMES.get(name):
        return found
    if name.startswith("_"):
        raise AttributeError(name)
    advice = _ADVICE.get(
        name, "docs/porting/numba-cuda.md lists what it leaves out of Numba's API."
    )
    raise _error(AttributeError, f"numbajit.cuda has no '{name}'. {advice}", _caller())

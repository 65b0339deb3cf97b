"""Loads the driver, and turns its status codes into errors."""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import Any

from numbajit.errors import Error, error

_OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3
_UNSUPPORTED_PTX_VERSION = 222
_OUT_OF_RESOURCES = 701
# Illegal address, timeout, assertion, stack, instruction, alignment, address space, program
# counter, and general launch failure.
_FATAL = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})


@functools.cache
def driver() -> Any:
    """`cuda.bindings.driver`, initialised."""
    bindings = importlib.import_module("cuda.bindings.driver")
    try:
        [status] = bindings.cuInit(0)
    except RuntimeError:
        reason = "NVIDIA's driver (libcuda) is not installed"
    else:
        if not status:
            return bindings
        reason = f"the CUDA driver reports {status.name}"
    raise error(
        RuntimeError, f"No GPU can be used: {reason}. NumPy arrays run on the CPU without one."
    )


@functools.cache
def bare_launch() -> Any:
    """`cuLaunchKernelEx` through ctypes, which is cheaper than the bindings, given references."""
    driver()  # it finds and loads the library
    return ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx


def call(name: str, *arguments: Any) -> Any:
    """Call the driver. Return its result, or a tuple if there are several."""
    status, *results = getattr(driver(), name)(*arguments)
    if status:
        raise failure(status, name)
    return results[0] if len(results) == 1 else tuple(results)


def failure(status: Any, doing: str) -> Error:
    message = f"{doing} failed with {status.name}."
    if status in _FATAL:
        message += (
            " The CUDA context is lost, so this process must restart. The cause is a kernel that "
            "ran earlier, often through an index out of bounds: run with NUMBAJIT_CHECK=1."
        )
    elif status == _NOT_INITIALIZED:
        message += " A process that was forked after CUDA started cannot use it: use 'spawn'."
    elif status == _UNSUPPORTED_PTX_VERSION:
        message += " The PTX is too new for this driver: upgrade it, or use an older CUDA's PTX."
    elif status == _OUT_OF_RESOURCES:
        message += " A block of this size needs too many registers: use fewer threads."
    return error(MemoryError if status == _OUT_OF_MEMORY else RuntimeError, message)

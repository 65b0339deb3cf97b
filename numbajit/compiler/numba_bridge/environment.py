"""The state that numba-cuda compiles in: its lock, its registries and NVIDIA's libraries."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from numbajit.compiler.numba_bridge.numba_cuda import (
    cuda_target,
    dispatcher,
    global_compiler_lock,
    nvvm,
    replaced,
    utils,
)

# What libNVVM 12 and 13 report.
_NVVM_IR_VERSION = (2, 0, 3, 2)
# Numba holds this whenever it uses LLVM.
COMPILER_LOCK = global_compiler_lock


def typing_context() -> Any:
    """Numba's typing context with every registry loaded, which only foreign code needs."""
    cuda_target.target_context.refresh()  # which refreshes the typing context too
    return cuda_target.typing_context


def nvvm_text(module: Any) -> str:
    """An LLVM module in the older dialect that NVVM reads."""
    return nvvm.llvm_replace(str(module))


@functools.cache
def _has_nvvm() -> bool:
    try:
        nvvm.NVVM()
    except Exception:  # each layer of the bindings has its own "not found" class
        return False
    return True


@functools.cache
def libdevice() -> bytes:
    return bytes(nvvm.LibDevice().get())


@contextlib.contextmanager
def compiling(compute_capability: tuple[int, int]) -> Iterator[None]:
    """Hold Numba's compiler lock, and let it compile with no device and perhaps no libNVVM."""
    device = SimpleNamespace(compute_capability=compute_capability)
    with global_compiler_lock, contextlib.ExitStack() as stack:
        stack.enter_context(replaced(dispatcher, "get_current_device", lambda: device))
        if not _has_nvvm():
            stack.enter_context(replaced(nvvm.NVVM, "get_ir_version", lambda _: _NVVM_IR_VERSION))
        stack.enter_context(utils.numba_target_override())
        yield

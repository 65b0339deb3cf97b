"""Memory of the current GPU, or of the host where there is none."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.device_array import DeviceArray
from numbajit.arrays.view import HOST
from numbajit.driver import api, devices, streams

# What `cuMemAlloc` guarantees.
_ALIGNMENT = 256


class _Ordering:
    """Memory is allocated and freed on the default stream, which blocking streams follow."""

    has_other_streams = False


def current_device() -> int:
    return devices.current_ordinal() if devices.count() else HOST


def call_on(device: int, name: str, *arguments: Any) -> Any:
    """Call the driver with a GPU current. Without a GPU, nothing is queued and nothing is done."""
    if device == HOST:
        return None
    with devices.get(device).current():
        return api.call(name, *arguments)


def expect_other_streams() -> None:
    """From now on, memory may be used on a stream that does not follow the default one."""
    if not _Ordering.has_other_streams:
        _Ordering.has_other_streams = True
        call_on(current_device(), "cuStreamSynchronize", streams.LEGACY)


def allocate(size: int, device: int) -> tuple[int, Any]:
    """An address, and the object that keeps its memory."""
    if device == HOST:
        block = np.empty(size + _ALIGNMENT, np.uint8)
        return block.ctypes.data + -block.ctypes.data % _ALIGNMENT, block
    owner = _DeviceMemory((size,), dtypes.uint8, device)
    if _Ordering.has_other_streams:
        call_on(device, "cuStreamSynchronize", streams.LEGACY)
    return owner._pointer, owner


class _DeviceMemory(DeviceArray):
    def __del__(self, ordering: type[_Ordering] = _Ordering) -> None:
        if ordering.has_other_streams and hasattr(self, "_pointer"):
            self._other_streams.add(-1)


def note_export(owner: Any) -> None:
    """Another library may use this memory, on streams of its own."""
    if isinstance(owner, DeviceArray):
        owner._other_streams.add(-1)


def host_buffer(size: int, allocator: str, flags: int) -> Any:
    """Bytes from `cuMemHostAlloc` or `cuMemAllocManaged`, which both sides can address."""
    if (device := current_device()) == HOST:
        return np.empty(size, np.uint8)
    pointer = int(call_on(device, allocator, max(size, 1), flags))
    buffer = (ctypes.c_char * size).from_address(pointer)
    release = "cuMemFreeHost" if allocator == "cuMemHostAlloc" else "cuMemFree"
    weakref.finalize(buffer, _release, devices.get(device), release, pointer).atexit = False
    return buffer


def _release(device: devices.Device, name: str, pointer: int) -> None:
    driver = api.driver()
    if not driver.cuCtxPushCurrent(device.context)[0]:  # it fails in a forked child
        with streams.OutsideCaptures():
            getattr(driver, name)(pointer)
        driver.cuCtxPopCurrent()


def copy_bytes(device: int, target: int, source: int, size: int, stream: int) -> None:
    """Queue a copy. Either address may be the host's."""
    if size and device == HOST:
        ctypes.memmove(target, source, size)
    elif size:
        call_on(device, "cuMemcpyAsync", target, source, size, stream)

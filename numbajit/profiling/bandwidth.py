"""How fast this machine copies memory: bytes read plus bytes written, in a second."""

from __future__ import annotations

import ctypes
import functools
import statistics
from concurrent.futures import ThreadPoolExecutor

from numbajit import config
from numbajit.arrays.view import HOST
from numbajit.driver import devices, memory, streams
from numbajit.profiling import clocks

_MEBIBYTE = 1 << 20
# Of each of the two buffers, which must be too large for the caches.
_HOST_BYTES, _GPU_BYTES = 128 * _MEBIBYTE, 1024 * _MEBIBYTE


@functools.cache
def copy_rate(device: int) -> float:
    size, times = _on_host() if device == HOST else _on_gpu(devices.get(device))
    return 2 * size / statistics.median(times)


def _on_host() -> tuple[int, tuple[float, ...]]:
    """Time a copy with as many threads as a kernel gets, since one cannot keep the memory busy."""
    threads = config.cpu_threads()
    part = _HOST_BYTES // threads
    targets, sources = ([ctypes.create_string_buffer(part) for _ in range(threads)] for _ in "ts")
    parts = [part] * threads
    with ThreadPoolExecutor(threads) as pool:
        # Pages that were never written would all read as one shared page of zeros.
        list(pool.map(ctypes.memset, targets + sources, [1] * 2 * threads, parts * 2))
        times = clocks.on_host(lambda: list(pool.map(ctypes.memmove, targets, sources, parts)))
    return part * threads, times


def _on_gpu(gpu: devices.Device) -> tuple[int, tuple[float, ...]]:
    with gpu.current():
        size = min(_GPU_BYTES, max(memory.free_bytes() // 4 & -_MEBIBYTE, _MEBIBYTE))
        pointer = memory.allocate(gpu, 2 * size, streams.LEGACY)
        try:
            copy = functools.partial(memory.copy, pointer + size, pointer, size, streams.LEGACY)
            return size, clocks.on_gpu(copy, gpu, streams.LEGACY) or clocks.on_host(copy, [gpu])
        finally:
            memory.free(gpu, pointer, streams.LEGACY)
            gpu.wait()  # which makes the pool give the memory back

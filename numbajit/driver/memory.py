"""Device memory that is allocated and freed in stream order. The device must be current."""

from __future__ import annotations

import functools
from typing import Any

from numbajit.driver import streams
from numbajit.driver.api import call, driver
from numbajit.driver.devices import Device

# What the pool keeps when a stream is synchronised. The default pool would keep nothing.
_RETAINED_BYTES = 64 << 20
_GRANULE = 256


@functools.cache
def _pool(device: Device) -> Any:
    api = driver()
    properties = api.CUmemPoolProps()
    properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device.ordinal
    with streams.OutsideCaptures():  # the first use may come during one
        pool = call("cuMemPoolCreate", properties)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call("cuMemPoolSetAttribute", pool, threshold, api.cuuint64_t(_RETAINED_BYTES))
    return pool


def allocate(device: Device, size: int, stream: int) -> int:
    size = max(size + -size % _GRANULE, _GRANULE)
    if device.has_memory_pools:
        return int(call("cuMemAllocFromPoolAsync", size, _pool(device), stream))
    return int(call("cuMemAlloc", size))


def free(device: Device, pointer: int, stream: int) -> None:
    # Unchecked: this runs in finalisers and after other errors, which say more than it would.
    if device.has_memory_pools:
        driver().cuMemFreeAsync(pointer, stream)
    else:
        driver().cuMemFree(pointer)


def free_bytes() -> int:
    return int(call("cuMemGetInfo")[0])


def copy(target: int, source: int, size: int, stream: int) -> None:
    call("cuMemcpyDtoDAsync", target, source, size, stream)


def read(host: int, source: int, size: int, stream: int) -> None:
    """Copy to the host once the stream has run what is in it, and wait for that."""
    if size:
        call("cuMemcpyDtoHAsync", host, source, size, stream)
    call("cuStreamSynchronize", stream)

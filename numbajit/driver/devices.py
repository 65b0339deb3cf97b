"""The GPUs, each through its primary context, which every array library shares."""

from __future__ import annotations

import ctypes
import functools
import os

from numbajit.driver.api import call, driver, failure
from numbajit.errors import Error


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = call("cuDeviceGet", ordinal)
        major, minor = (
            self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self.arch = f"sm_{major}{minor}"
        self.most_shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.has_memory_pools = bool(self._attribute("MEMORY_POOLS_SUPPORTED"))
        self.has_clusters = major >= 9 and bool(self._attribute("CLUSTER_LAUNCH"))

    def _attribute(self, name: str) -> int:
        key = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, self._handle))

    @property
    def name(self) -> str:
        return str(call("cuDeviceGetName", 256, self._handle).partition(b"\0")[0].decode())

    @functools.cached_property
    def context(self) -> object:
        return call("cuDevicePrimaryCtxRetain", self._handle)

    def current(self) -> _Current:
        return _Current(self.context)

    def wait(self) -> None:
        """Wait until every stream of this GPU has run what is in it."""
        with self.current():
            call("cuCtxSynchronize")


class _Current:
    """Makes a context current. It is on warm paths, where a generator would cost twice as much."""

    def __init__(self, context: object) -> None:
        self._context = context

    def __enter__(self) -> None:
        if status := driver().cuCtxPushCurrent(self._context)[0]:
            raise failure(status, "cuCtxPushCurrent")

    def __exit__(self, *exception: object) -> None:
        driver().cuCtxPopCurrent()


get = functools.cache(Device)


@functools.cache
def count() -> int:
    """How many GPUs can be used: none without a driver."""
    try:
        return int(call("cuDeviceGetCount"))
    except Error:
        return 0


def in_use() -> list[Device]:
    """The GPUs on which this process has a context. Asking does not start CUDA."""
    try:
        library = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return []
    if library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())):  # nobody has called cuInit
        return []
    found = map(get, range(count()))
    return [each for each in found if call("cuDevicePrimaryCtxGetState", each._handle)[1]]


def current_ordinal() -> int:
    status, device = driver().cuCtxGetDevice()
    return 0 if status else int(device)


def can_reach(pointer: int) -> bool:
    """Whether memory is a GPU's, managed or pinned."""
    key = driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return not driver().cuPointerGetAttribute(key, pointer)[0]


def ordinal_of(pointer: int) -> int:
    if not pointer:  # an empty array
        return current_ordinal()
    key = driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", key, pointer))

"""Choosing a GPU and asking about it. Where there is none, the CPU stands in as device 0."""

from __future__ import annotations

import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from numbajit.arrays.view import HOST
from numbajit.cuda.allocation import call_on, current_device
from numbajit.cuda.streams import synchronize
from numbajit.driver import api
from numbajit.driver import devices as gpus_of_driver
from numbajit.errors import caller, error

F = TypeVar("F", bound=Callable[..., Any])

# The limits that kernels on the CPU are held to, which are an H100's.
_ON_THE_CPU = {
    "WARP_SIZE": 32,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_BLOCK_DIM_X": 1024,
    "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_GRID_DIM_X": (1 << 31) - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 << 10,
    "MAX_REGISTERS_PER_BLOCK": 1 << 16,
    "TOTAL_CONSTANT_MEMORY": 1 << 16,
    "MULTIPROCESSOR_COUNT": 132,
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "COOPERATIVE_LAUNCH": 1,
    "CAN_MAP_HOST_MEMORY": 1,
    "MANAGED_MEMORY": 1,
}


class MemoryInfo(NamedTuple):
    """A device's bytes."""

    free: int
    total: int


class NumbaDevice:
    """A device. The driver's attributes are its own, as in `device.MAX_THREADS_PER_BLOCK`.

    Inside `with device:` it is the current one.
    """

    supports_float16 = True

    def __init__(self, ordinal: int) -> None:
        self._ordinal, self.id = ordinal, max(ordinal, 0)
        self.name = "CPU" if ordinal == HOST else gpus_of_driver.get(ordinal).name

    def __getattr__(self, name: str) -> int:
        # Numba's manual has an older spelling.
        spelled = name.replace("MULTI_PROCESSOR", "MULTIPROCESSOR")
        if name.isupper() and self._ordinal != HOST:
            with contextlib.suppress(AttributeError):
                return gpus_of_driver.get(self._ordinal)._attribute(spelled)
        elif spelled in _ON_THE_CPU:
            return _ON_THE_CPU[spelled]
        raise AttributeError(f"The device has no attribute '{name}'.")

    @property
    def compute_capability(self) -> tuple[int, int]:
        return self.COMPUTE_CAPABILITY_MAJOR, self.COMPUTE_CAPABILITY_MINOR

    @property
    def supports_bfloat16(self) -> bool:
        return self.compute_capability >= (8, 0)

    @property
    def uuid(self) -> str:
        if self._ordinal == HOST:
            return f"CPU-{uuid.UUID(int=0)}"
        found = api.call("cuDeviceGetUuid", gpus_of_driver.get(self._ordinal)._handle)
        return f"GPU-{uuid.UUID(bytes=found.bytes)}"

    def reset(self) -> None:
        """Wait for the device. Its context stays, since other libraries share it."""
        call_on(self._ordinal, "cuCtxSynchronize")

    def __enter__(self) -> None:
        if self._ordinal != HOST:
            gpus_of_driver.get(self._ordinal).current().__enter__()

    def __exit__(self, *exception: object) -> None:
        if self._ordinal != HOST:
            gpus_of_driver.get(self._ordinal).current().__exit__()

    def __repr__(self) -> str:
        return f"<CUDA device {self.id} '{self.name}'>"


_device = functools.cache(NumbaDevice)


class _Devices(Sequence[NumbaDevice]):
    def __len__(self) -> int:
        return gpus_of_driver.count() or 1

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return list(self)[number]
        if not -len(self) <= number < len(self):
            message = f"There is no device {number}: cuda.gpus has {len(self)}."
            raise error(IndexError, message, caller())
        return _device(number % len(self) if gpus_of_driver.count() else HOST)

    @property
    def current(self) -> NumbaDevice:
        return get_current_device()

    @property
    def lst(self) -> list[NumbaDevice]:
        return list(self)

    def __repr__(self) -> str:
        return repr(list(self))


class PrimaryContext(NamedTuple):
    """A device's primary context."""

    device: NumbaDevice

    @property
    def deallocations(self) -> list[Any]:
        """Always empty, since memory is freed as soon as its array is dropped."""
        return []

    def get_memory_info(self) -> MemoryInfo:
        if self.device._ordinal != HOST:
            return MemoryInfo(*map(int, call_on(self.device._ordinal, "cuMemGetInfo")))
        pages = os.sysconf("SC_AVPHYS_PAGES"), os.sysconf("SC_PHYS_PAGES")
        return MemoryInfo(*(count * os.sysconf("SC_PAGE_SIZE") for count in pages))

    def synchronize(self) -> None:
        call_on(self.device._ordinal, "cuCtxSynchronize")

    def reset(self) -> None:
        self.device.reset()


gpus = _Devices()
"""All the devices."""


def is_available() -> bool:
    """Whether there is a GPU. Kernels run without one too, on the CPU."""
    return bool(gpus_of_driver.count())


def list_devices() -> Sequence[NumbaDevice]:
    """All the devices."""
    return gpus


def get_current_device() -> NumbaDevice:
    """The device on which this thread allocates."""
    return _device(current_device())


def select_device(device_id: int) -> NumbaDevice:
    """Make a device the current one of this thread."""
    device: NumbaDevice = gpus[device_id]
    if is_available():
        api.call("cuCtxSetCurrent", gpus_of_driver.get(device.id).context)
    return device


def current_context(devnum: int | None = None) -> PrimaryContext:
    """The context of the current device, after selecting `devnum` if that is given."""
    return PrimaryContext(get_current_device() if devnum is None else select_device(devnum))


def require_context(fn: F) -> F:
    """The function itself, since each call here makes the context current."""
    return fn


def close() -> None:
    """Wait for the current device. Its context stays, since other libraries share it."""
    synchronize()


def detect() -> bool:
    """Print the GPUs, and return whether there are any."""
    print(f"Found {gpus_of_driver.count()} CUDA devices")
    for device in gpus if is_available() else ():
        capability = ".".join(map(str, device.compute_capability))
        print(f"id {device.id}: {device.name}, compute capability {capability}, {device.uuid}")
    return is_available()


def is_float16_supported() -> bool:
    """Whether kernels can compute in float16, which is always so."""
    return True


def is_bfloat16_supported() -> bool:
    """Whether the current device has instructions for bfloat16."""
    return get_current_device().supports_bfloat16


@contextlib.contextmanager
def defer_cleanup() -> Iterator[None]:
    """A context that changes nothing: device memory is freed in stream order, without a wait."""
    yield


def profile_start() -> None:
    """Let NVIDIA's profiler start to collect."""
    call_on(current_device(), "cuProfilerStart")


def profile_stop() -> None:
    """Let NVIDIA's profiler stop collecting."""
    call_on(current_device(), "cuProfilerStop")


@contextlib.contextmanager
def profiling() -> Iterator[None]:
    """A context in which NVIDIA's profiler collects."""
    profile_start()
    try:
        yield
    finally:
        profile_stop()

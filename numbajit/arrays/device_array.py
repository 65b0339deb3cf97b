"""The array that we return when the caller's library is unknown, or is NumPy."""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any

from numbajit.arrays import dlpack
from numbajit.arrays.view import View, contiguous_strides
from numbajit.driver import devices, memory, streams
from numbajit.driver.api import call, driver
from numbajit.dtypes import DType
from numbajit.errors import error

_strides_of = functools.lru_cache(contiguous_strides)
# Dropped while a capture barred the default stream, on which they are freed.
_postponed: list[tuple[devices.Device, int, set[int]]] = []


def _allocate(device: devices.Device, size: int) -> int:
    streams.release_for_graphs()
    with device.current(), streams.OutsideCaptures():
        if streams.is_default_blocked():
            pointer = memory.allocate(device, size, streams.spare(device))
            call("cuStreamSynchronize", streams.spare(device))
            return pointer
        while _postponed:
            _release(*_postponed.pop())
        return memory.allocate(device, size, streams.LEGACY)


def _release(device: devices.Device, pointer: int, other_streams: set[int]) -> None:
    api = driver()
    if api.cuCtxPushCurrent(device.context)[0]:  # in a forked child
        return
    with streams.OutsideCaptures():
        if streams.is_default_blocked():
            _postponed.append((device, pointer, other_streams))
        else:
            # Other streams may still be using it, and may no longer exist to be waited for. Freeing
            # plain memory waits for the whole GPU, and unlike cuCtxSynchronize breaks no capture.
            if other_streams:
                api.cuMemFree(api.cuMemAlloc(1)[1])
            memory.free(device, pointer, streams.LEGACY)
    api.cuCtxPopCurrent()


class DeviceArray:
    """A C-contiguous array on a GPU, ordered on the default stream.

    It has no operations. Pass it to kernels, to `to_host`, or to any library's `from_dlpack`.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DType, ordinal: int) -> None:
        self.shape = shape
        self._dtype = dtype
        self._device = devices.get(ordinal)
        self._other_streams: set[int] = set()
        self._pointer = _allocate(self._device, self.nbytes)
        weakref.finalize(
            self, _release, self._device, self._pointer, self._other_streams
        ).atexit = False

    @property
    def dtype(self) -> Any:
        """The elements' NumPy dtype."""
        return self._dtype.to_numpy()

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the elements together, in bytes."""
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise error(TypeError, "A 0-d array has no length.")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self._dtype} array of shape {self.shape} on GPU {self._device.ordinal}>"

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise error(TypeError, "This array is on a GPU. Copy it with jit.to_host(array).")

    def _view(self) -> View:
        strides, ordinal = _strides_of(self.shape), self._device.ordinal
        return View(
            self._pointer, self._dtype, self.shape, strides, ordinal, False, streams.LEGACY, self
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._other_streams.add(-1)
        return {
            "version": 3,
            "data": (self._pointer if self.size else 0, False),
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "shape": self.shape,
            "strides": None,
            "stream": streams.LEGACY,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise error(
                BufferError, "This array exports only itself. Copy it with jit.to_host(array)."
            )
        if stream is not None and not streams.are_same(stream, streams.LEGACY):
            self._other_streams.add(stream)
            if stream > 0:  # -1 asks for no ordering
                with self._device.current():
                    streams.order(streams.LEGACY, stream)
        return dlpack.export(self._view(), max_version)

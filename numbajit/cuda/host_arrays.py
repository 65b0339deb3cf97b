"""NumPy arrays in memory that a GPU can reach: pinned, mapped and managed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbajit.arrays.view import HOST
from numbajit.cuda import layouts
from numbajit.cuda.allocation import call_on, current_device, host_buffer
from numbajit.cuda.devicearray import DeviceNDArray, at_address, span
from numbajit.driver import devices
from numbajit.errors import caller, error

_PORTABLE, _MAPPED, _WRITE_COMBINED = 1, 2, 4
_ATTACH_GLOBAL, _ATTACH_HOST = 1, 2


class MappedNDArray(np.ndarray[Any, Any]):
    """A NumPy array that kernels use in place. Synchronise before the host reads their results."""

    __cuda_ndarray__ = True
    stream: Any = 0

    def _on_device(self) -> DeviceNDArray:
        if (found := in_place(self)) is None:
            raise AttributeError("This array was computed from a shared one, and is the host's.")
        return found

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._on_device().__cuda_array_interface__

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        return self._on_device().copy_to_host(ary, stream)

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        self._on_device().copy_to_device(ary, stream)


class ManagedNDArray(MappedNDArray):
    """A NumPy array whose pages move to the side that uses them."""


def in_place(array: np.ndarray[Any, Any]) -> DeviceNDArray | None:
    """A device array over the same memory, for a mapped or managed array of ours or Numba's."""
    if not hasattr(type(array), "__cuda_ndarray__"):
        return None
    # What NumPy computes from such an array has its class, but not its kind of memory.
    if devices.count() and not devices.can_reach(array.ctypes.data):
        return None
    return _over(array, array.ctypes.data, getattr(array, "stream", 0))


def _over(array: np.ndarray[Any, Any], pointer: int, stream: Any) -> DeviceNDArray:
    place = pointer, array, current_device(), stream, not array.flags.writeable
    return at_address(array.shape, array.strides, array.dtype, *place)


def _allocated(shape: Any, dtype: Any, strides: Any, order: str, *allocator: Any) -> Any:
    shape, strides, dtype = layouts.described(shape, dtype, strides, order)
    buffer = host_buffer(span(shape, strides, dtype), *allocator)
    return np.ndarray(shape, dtype, buffer, strides=strides)


def _bound(array: Any, kind: type, stream: Any) -> Any:
    array = array.view(kind)
    array.stream = stream
    return array


def pinned_array(shape: Any, dtype: Any = np.float64, strides: Any = None, order: str = "C") -> Any:
    """An uninitialised NumPy array that can be copied to and from a GPU in the background."""
    return _allocated(shape, dtype, strides, order, "cuMemHostAlloc", 0)


def mapped_array(
    shape: Any,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    portable: bool = False,
    wc: bool = False,
) -> Any:
    """An uninitialised NumPy array in pinned memory, which kernels use in place."""
    flags = _MAPPED | _PORTABLE * portable | _WRITE_COMBINED * wc
    array = _allocated(shape, dtype, strides, order, "cuMemHostAlloc", flags)
    return _bound(array, MappedNDArray, stream)


def managed_array(
    shape: Any,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    attach_global: bool = True,
) -> Any:
    """An uninitialised NumPy array in unified memory, which kernels use in place."""
    flags = _ATTACH_GLOBAL if attach_global else _ATTACH_HOST
    array = _allocated(shape, dtype, strides, order, "cuMemAllocManaged", flags)
    return _bound(array, ManagedNDArray, stream)


def pinned_array_like(ary: Any) -> Any:
    """`pinned_array` with the shape, dtype and order of another array."""
    return pinned_array(ary.shape, ary.dtype, layouts.dense_like(ary))


def mapped_array_like(ary: Any, stream: Any = 0, portable: bool = False, wc: bool = False) -> Any:
    """`mapped_array` with the shape, dtype and order of another array."""
    return mapped_array(ary.shape, ary.dtype, layouts.dense_like(ary), "C", stream, portable, wc)


@contextlib.contextmanager
def _registered(array: Any, flags: int) -> Iterator[int]:
    """Pin an array, and give its address on the device."""
    if not (isinstance(array, np.ndarray) and array.flags.forc):
        raise error(ValueError, "Only a contiguous NumPy array can be pinned.", caller())
    device, start = current_device(), array.ctypes.data
    if device == HOST or not array.size:
        yield start
        return
    call_on(device, "cuMemHostRegister", start, array.nbytes, flags)
    try:
        yield int(call_on(device, "cuMemHostGetDevicePointer", start, 0)) if flags else start
    finally:
        call_on(device, "cuCtxSynchronize")
        call_on(device, "cuMemHostUnregister", start)


@contextlib.contextmanager
def pinned(*arylist: Any) -> Iterator[None]:
    """A context in which these NumPy arrays are pinned."""
    with contextlib.ExitStack() as stack:
        for array in arylist:
            stack.enter_context(_registered(array, 0))
        yield


@contextlib.contextmanager
def mapped(*arylist: Any, stream: Any = 0) -> Iterator[Any]:
    """A context that gives a device array over a NumPy array's memory, or a list for several."""
    with contextlib.ExitStack() as stack:
        views = [_over(a, stack.enter_context(_registered(a, _MAPPED)), stream) for a in arylist]
        yield views[0] if len(views) == 1 else views

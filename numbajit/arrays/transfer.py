"""Explicit copies between the host and a GPU."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.arrays import view_of
from numbajit.arrays.device_array import DeviceArray
from numbajit.arrays.view import HOST, View, offset_range
from numbajit.driver import api, devices, memory, streams
from numbajit.errors import Error, for_user


def to_device(array: Any) -> DeviceArray | Any:
    """Copy an array, or anything that NumPy makes one from, to the current GPU.

    An array that is already on a GPU is returned as it is.
    """
    try:
        found = view_of(array, "The array", any_dtype=True)
        if found and found[1].device != HOST:
            return array
        source = _as_numpy(array, found and found[1])
        source = source if source.flags.c_contiguous else source.copy(order="C")
        result = DeviceArray(
            source.shape, dtypes.resolve_element(source.dtype), devices.current_ordinal()
        )
        if source.size:
            with result._device.current():
                start = source.ctypes.data
                api.call("cuMemcpyHtoDAsync", result._pointer, start, source.nbytes, streams.LEGACY)
                # Only ordinary memory has been read by now.
                if devices.can_reach(start):
                    api.call("cuStreamSynchronize", streams.LEGACY)
        return result
    except Error as problem:
        raise for_user(problem) from None


def to_host(array: Any) -> Any:
    """Any library's array as a NumPy array. One on a GPU is copied once it is written."""
    try:
        found = view_of(array, "The array", any_dtype=True)
        return _as_numpy(array, found and found[1])
    except Error as problem:
        raise for_user(problem) from None


def _as_numpy(array: Any, view: View | None) -> Any:
    import numpy as np

    if view and view.device == HOST and view.stream:
        streams.wait(view.stream)
    return np.asarray(array) if view is None or isinstance(array, np.ndarray) else read_view(view)


def read_view(view: View) -> Any:
    """A copy as a NumPy array, once what is queued has written it."""
    import ctypes

    import numpy as np

    dtype = view.dtype.to_numpy()
    if not all(view.shape):
        return np.empty(view.shape, dtype)
    low, high = offset_range(view.shape, view.strides)
    span = np.empty(high - low + 1, dtype)
    start = view.pointer + low * dtype.itemsize
    if view.device == HOST:
        ctypes.memmove(span.ctypes.data, start, span.nbytes)
    else:
        with devices.get(view.device).current():
            memory.read(span.ctypes.data, start, span.nbytes, view.stream or streams.DEFAULT)
    strides = [stride * dtype.itemsize for stride in view.strides]
    result = np.ndarray(view.shape, dtype, span, -low * dtype.itemsize, strides)
    return result if result.size == span.size and low == 0 else result.copy()

"""Making device arrays: new ones, copies, and views of other libraries' arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbajit.arrays.view import HOST
from numbajit.cuda import layouts
from numbajit.cuda.allocation import call_on
from numbajit.cuda.devicearray import DeviceNDArray, at_address, copied, empty, on_device, on_host
from numbajit.cuda.host_arrays import in_place
from numbajit.cuda.streams import CUDAStream, handle_of
from numbajit.driver import devices
from numbajit.errors import caller, error, user_facing


@user_facing
def device_array(
    shape: Any, dtype: Any = np.float64, strides: Any = None, order: str = "C", stream: Any = 0
) -> DeviceNDArray:
    """An uninitialised array on the current device."""
    return empty(*layouts.described(shape, dtype, strides, order), stream)


def device_array_like(ary: Any, stream: Any = 0) -> DeviceNDArray:
    """`device_array` with the shape, dtype and order of another array."""
    like = ary if isinstance(ary, np.ndarray) or (found := on_device(ary, False)) is None else found
    return device_array(like.shape, like.dtype, layouts.dense_like(like), stream=stream)


@user_facing
def to_device(
    obj: Any, stream: Any = 0, copy: bool = True, to: DeviceNDArray | None = None
) -> DeviceNDArray:
    """Copy an array to the current device, or into `to`. A device array is not copied."""
    if to is not None:
        if copy:
            to.copy_to_device(obj, stream)
        return to
    if (found := on_device(obj)) is not None:
        return found
    result = copied(on_host(obj), handle_of(stream), copy)
    result.stream = stream
    return result


def is_cuda_array(obj: Any) -> bool:
    """Whether it has `__cuda_array_interface__`."""
    return isinstance(obj, DeviceNDArray) or hasattr(obj, "__cuda_array_interface__")


@user_facing
def as_cuda_array(obj: Any, sync: bool = True) -> DeviceNDArray:
    """A view of another library's device array. With `sync`, once that has been written."""
    if (found := in_place(obj) if isinstance(obj, np.ndarray) else None) is not None:
        return found
    if isinstance(obj, DeviceNDArray):
        return obj.bind(obj.stream)
    if not is_cuda_array(obj):
        message = f"Expected an array with __cuda_array_interface__, got {type(obj).__name__}."
        raise error(TypeError, f"{message} Copy it with cuda.to_device.")
    return from_cuda_array_interface(obj.__cuda_array_interface__, obj, sync)


def from_cuda_array_interface(
    desc: dict[str, Any], owner: Any = None, sync: bool = True
) -> DeviceNDArray:
    """A view of the memory that a `__cuda_array_interface__` describes. It keeps `owner` alive."""
    if desc.get("mask") is not None:
        raise error(NotImplementedError, "This array has a mask, which would be ignored.", caller())
    (pointer, readonly), shape = desc["data"], layouts.as_shape(tuple(desc["shape"]))
    is_structured = desc["typestr"][1] == "V" and desc.get("descr", [("",)])[0][0]
    dtype = layouts.as_dtype(
        getattr(owner, "dtype", desc["descr"]) if is_structured else desc["typestr"]
    )
    strides = tuple(desc.get("strides") or layouts.dense(shape, dtype.itemsize))
    device = devices.ordinal_of(pointer or 0) if devices.count() else HOST
    stream = CUDAStream(handle_of(desc["stream"])) if desc.get("stream") else 0
    if stream and sync:
        call_on(device, "cuStreamSynchronize", int(stream))
    return at_address(shape, strides, dtype, pointer or 0, owner, device, stream, readonly)

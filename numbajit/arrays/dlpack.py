"""Reads and writes DLPack capsules."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

from numbajit import dtypes
from numbajit.arrays.view import HOST, View, contiguous_strides
from numbajit.driver.streams import LEGACY
from numbajit.errors import error

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_OWN_CODES = {dtypes.bfloat16: 4, dtypes.float8_e4m3fn: 10, dtypes.float8_e5m2: 12}
_READ_ONLY, _IS_COPY = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _contents(capsule: Any) -> tuple[_Tensor, int]:
    name = _capsule_name(capsule)
    address = capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(address)
        return versioned.tensor, versioned.flags
    return _Tensor.from_address(address), 0


def view(array: Any) -> View:
    """A view whose owner is an unconsumed capsule, so that dropping it releases the array."""
    device_type, device = array.__dlpack_device__()
    if device_type not in (CPU, CUDA, PINNED, MANAGED):
        raise error(
            TypeError, f"is on DLPack device type {device_type}, not on a CPU or a CUDA GPU."
        )
    stream = LEGACY if device_type in (CUDA, MANAGED) else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    tensor, flags = _contents(capsule)
    matches = [
        dtype
        for dtype in dtypes.ALL
        if (dtype.bits, 1) == (tensor.bits, tensor.lanes) and _code(dtype) == tensor.code
    ]
    if not matches:
        message = f"has an unsupported dtype (DLPack code {tensor.code}, {tensor.bits} bits)."
        raise error(TypeError, f"{message} Convert it to {dtypes.SUPPORTED}.")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else contiguous_strides(shape)
    pointer = (tensor.data or 0) + tensor.byte_offset
    # Writes to a copy would never reach the caller.
    readonly = bool(flags & (_READ_ONLY | _IS_COPY))
    return View(
        pointer, matches[0], shape, strides, device if stream else HOST, readonly, stream, capsule
    )


def _code(dtype: dtypes.DType) -> int:
    return _OWN_CODES.get(dtype) or next(c for c, kind in _KINDS.items() if kind == dtype.kind)


def export(source: View, max_version: tuple[int, int] | None) -> Any:
    """A capsule for device memory.

    NumPy makes it, for an array at the same address that is never read, and we relabel it. That
    leaves the deleter, which may be called from any thread at any time, to NumPy's C code.
    """
    import numpy as np

    is_foreign = source.dtype in _OWN_CODES
    dtype = dtypes.of_kind("u", source.dtype.itemsize) if is_foreign else source.dtype
    interface = {
        "version": 3,
        "data": (source.pointer, False),
        "typestr": dtype.to_numpy().str,
        "shape": source.shape,
        "strides": tuple(stride * dtype.itemsize for stride in source.strides),
    }
    stand_in = np.asarray(SimpleNamespace(__array_interface__=interface, owner=source.owner))
    is_new = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    capsule = stand_in.__dlpack__(max_version=max_version) if is_new else stand_in.__dlpack__()
    tensor, _ = _contents(capsule)
    tensor.device_type, tensor.device_id, tensor.code = CUDA, source.device, _code(source.dtype)
    return capsule

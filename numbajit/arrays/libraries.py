"""The array libraries. None is imported here: an array of one shows that it already is."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbajit.arrays import dlpack
from numbajit.arrays.device_array import DeviceArray
from numbajit.arrays.pytorch import PyTorch
from numbajit.arrays.view import (
    HOST,
    Borrowed,
    Library,
    Reader,
    View,
    element_strides,
    element_type,
    is_c_order,
    permuted,
)
from numbajit.driver import devices, streams
from numbajit.dtypes import DType, Float8Type
from numbajit.errors import error

Shape = tuple[int, ...]
Allocator = Callable[[], Any]


def _like_numpy(
    empty: Callable[..., Any], dtype: DType, shape: Shape, order: Sequence[int]
) -> Allocator:
    native = dtype.to_numpy()
    if is_c_order(order):
        return functools.partial(empty, shape, native)
    return permuted(lambda stored: empty(stored, native), shape, order)


class NumPy(Library):
    name = "NumPy"
    keeps_layout = True

    def view(self, array: Any) -> View:
        if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise error(
                TypeError, "is a masked array, whose mask would be ignored. Pass .filled()."
            )
        dtype = element_type(array.dtype)
        strides = element_strides(array.shape, array.strides, dtype)
        view = View(array.ctypes.data, dtype, array.shape, strides, HOST, not array.flags.writeable)
        # What NumPy computes from a managed array has its class, but not its kind of memory.
        if _is_managed(array) and devices.can_reach(view.pointer):
            stream = streams.handle_of(getattr(array, "stream", None) or None)
            return view._replace(stream=stream or streams.LEGACY, owner=array)
        return view

    def reader(self) -> Reader:
        key = "{0}.dtype", "{0}.shape", "{0}.strides", "{0}.flags.writeable"
        return Reader("{0}.ctypes.data", key, "0", {})

    def allocator(self, dtype: DType, shape: Shape, order: Sequence[int], device: int) -> Allocator:
        return _like_numpy(importlib.import_module("numpy").empty, dtype, shape, order)


class CuPy(Library):
    name = "CuPy"
    follows_streams = keeps_layout = True

    def view(self, array: Any) -> View:
        dtype, device = element_type(array.dtype), array.data.device_id
        strides = element_strides(array.shape, array.strides, dtype)
        stream = sys.modules["cupy"].cuda.get_current_stream(device).ptr
        return View(array.data.ptr, dtype, array.shape, strides, device, False, stream)

    def reader(self) -> Reader:
        cupy = sys.modules["cupy"]
        # This private flag is several times quicker to read than `strides` or `flags`.
        has_flag = hasattr(cupy.ndarray, "_c_contiguous")
        key = ["{0}.dtype", "{0}.shape", "{0}._c_contiguous or " * has_flag + "{0}.strides"]
        if devices.count() > 1:
            key.append("{0}.data.device_id")
        names = {"current_stream": cupy.cuda.get_current_stream}
        return Reader("{0}.data.ptr", key, "current_stream(device).ptr", names)

    def allocator(self, dtype: DType, shape: Shape, order: Sequence[int], device: int) -> Allocator:
        cupy = sys.modules["cupy"]
        empty = cupy.ndarray
        if isinstance(dtype, Float8Type):  # which CuPy can view, but not allocate
            empty = lambda shape, native: cupy.ndarray(shape, "uint8").view(native)  # noqa: E731
        allocate = _like_numpy(empty, dtype, shape, order)

        def on_device() -> Any:
            with cupy.cuda.Device(device):
                return allocate()

        return allocate if devices.count() == 1 else on_device

    @contextlib.contextmanager
    def allocating_on(self, device: int, stream: int) -> Iterator[None]:
        cuda = sys.modules["cupy"].cuda
        if hasattr(cuda.Stream, "from_external"):
            external = cuda.Stream.from_external(_StreamHandle(stream))
        else:
            external = cuda.ExternalStream(stream, device)
        with cuda.Device(device), external:
            yield


class _StreamHandle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class Foreign(Library):
    """Any producer of DLPack or `__cuda_array_interface__`. Results are `DeviceArray`s."""

    name = "another library"

    def view(self, array: Any) -> View:
        if isinstance(array, DeviceArray):
            return array._view()
        if isinstance(array, Borrowed):
            return array.view
        return dlpack.view(array) if hasattr(array, "__dlpack__") else _interface_view(array)

    def allocator(self, dtype: DType, shape: Shape, order: Sequence[int], device: int) -> Allocator:
        if device == HOST:
            return NUMPY.allocator(dtype, shape, order, device)
        return functools.partial(DeviceArray, shape, dtype, device)

    def pointer(self, allocated: Any) -> int:
        return allocated._pointer if isinstance(allocated, DeviceArray) else allocated.ctypes.data


def _interface_view(array: Any) -> View:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise error(TypeError, "has a mask, which would be ignored. Fill its missing values first.")
    described = importlib.import_module("numpy").dtype(interface["typestr"])
    if described.kind == "V" and len(fields := interface.get("descr", ())) > 1:
        described = importlib.import_module("numpy.lib.format").descr_to_dtype(fields)
    # The interface has no name for bfloat16, so it appears as two untyped bytes.
    dtype = element_type(getattr(array, "dtype", described) if described.kind == "V" else described)
    shape, (pointer, readonly) = tuple(map(int, interface["shape"])), interface["data"]
    strides = element_strides(shape, interface.get("strides"), dtype)
    device = devices.ordinal_of(pointer or 0)
    return View(
        pointer or 0, dtype, shape, strides, device, readonly, interface.get("stream"), array
    )


class Numba(Library):
    name = "Numba"

    def view(self, array: Any) -> View:
        view = _interface_view(array)
        return view._replace(stream=view.stream or streams.LEGACY)

    def allocator(self, dtype: DType, shape: Shape, order: Sequence[int], device: int) -> Allocator:
        cuda, native = sys.modules["numba.cuda"], dtype.to_numpy()

        def allocate() -> Any:
            with cuda.gpus[device]:
                return cuda.device_array(shape, native)

        return allocate

    def allocating_on(self, device: int, stream: int) -> contextlib.AbstractContextManager[Any]:
        return streams.OutsideCaptures()


class Jax(Foreign):
    name = "JAX"

    def view(self, array: Any) -> View:
        if is_jax_tracer(array):
            raise error(
                TypeError,
                "is a JAX tracer, which has no memory. In JAX's transformations, only "
                "elementwise, reduction, scan and jit functions can take one.",
            )
        return dlpack.view(array)._replace(readonly=True)

    def finish(self, allocated: Any, operands: Sequence[Any] = ()) -> Any:
        jax = sys.modules["jax"]
        # Otherwise JAX would silently narrow a 64-bit result.
        with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
            if not isinstance(allocated, DeviceArray):
                # As in JAX, an array that is committed to a device commits the result to it.
                own = [each for each in operands if isinstance(each, jax.Array)]
                committed = [each for each in own if each.committed]
                [place] = (committed or own)[0].devices() if own else jax.devices("cpu")[:1]
                with jax.default_device(place):
                    return jax.device_put(allocated, place if committed else None)
            result = jax.dlpack.from_dlpack(allocated)
        allocated._other_streams.clear()  # JAX holds a buffer until it has finished with it
        return result


NUMPY, FOREIGN = NumPy(), Foreign()
_KNOWN = (
    ("numpy", "ndarray", NUMPY),
    ("cupy", "ndarray", CuPy()),
    ("torch", "Tensor", PyTorch()),
    ("jax", "Array", Jax()),
)
_NUMBA = Numba()


def library_of(value: Any) -> Library | None:
    """The library of an array, or None for anything else."""
    if type(value) is Borrowed:
        return FOREIGN
    if own := getattr(type(value), "_numbajit_library", None):  # an array of `numbajit.cuda`
        return own
    for module, class_name, library in _KNOWN:
        if isinstance(value, getattr(sys.modules.get(module), class_name, ())):
            return library
    if hasattr(type(value), "__cuda_ndarray__"):
        return _NUMBA
    if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        return FOREIGN
    return None


def reader_of(value: Any) -> Reader | None:
    """How a warm launch reads an array, unless that needs ordering with a stream of its own."""
    if type(value) is DeviceArray:
        key = "{0}._dtype", "{0}.shape", "{0}._device"
        return Reader("{0}._pointer", key, str(streams.LEGACY), {}, is_in_mode="stream is not None")
    library = library_of(value)
    return library.reader() if library and not _is_managed(value) else None


def _is_managed(value: Any) -> bool:
    """Whether it is one of Numba's managed or mapped arrays, which are NumPy's too."""
    return hasattr(type(value), "__cuda_ndarray__") and library_of(value) is NUMPY


def seen_from_gpu(gpu: int, library: Library, view: View) -> tuple[Library, View]:
    """A managed array, the only kind with a stream on the host, joins a call's device arrays."""
    if library is NUMPY and view.stream:
        return _NUMBA, view._replace(device=gpu)
    return library, view


def is_jax_tracer(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def is_dasks(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")

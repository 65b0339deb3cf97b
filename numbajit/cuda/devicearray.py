"""`DeviceNDArray`: a strided view of device memory, with Numba's slicing and copies."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from numbajit.arrays import view_of
from numbajit.arrays.strided import RESHAPE, Shape, StridedLayout, ViewOp
from numbajit.arrays.view import HOST, Library, Reader, View, element_strides, element_type
from numbajit.cuda import allocation, layouts
from numbajit.cuda.allocation import call_on, copy_bytes
from numbajit.cuda.streams import handle_of
from numbajit.driver import streams
from numbajit.dtypes import DType
from numbajit.errors import caller, error
from numbajit.kernels.elementwise import elementwise
from numbajit.primitives.base import unchanged
from numbajit.primitives.casts import cast

_copy_elements, _convert_elements = elementwise(unchanged), elementwise(lambda x, to: cast(x, to))


class _DeviceNDArrays(Library):
    """As in Numba, a launch that names no stream goes to the default one, whatever its arrays'."""

    name = "numbajit.cuda"
    follows_streams = True

    def view(self, array: DeviceNDArray) -> View:
        dtype, (*_, device, readonly) = element_type(array.dtype), array._key
        strides = element_strides(array.shape, array.strides, dtype)
        stream = None if device == HOST else streams.LEGACY
        return View(array._pointer, dtype, array.shape, strides, device, readonly, stream)

    def reader(self) -> Reader:
        return Reader("{0}._pointer", ["{0}._key"], str(streams.LEGACY), {})

    def allocator(
        self, dtype: DType, shape: Shape, order: Sequence[int], device: int
    ) -> Callable[[], Any]:
        strides = layouts.dense(shape, dtype.itemsize)
        return functools.partial(empty, shape, strides, dtype.to_numpy(), 0, device)


class DeviceNDArray:
    """An array on a GPU, or in the host's memory where there is none."""

    __slots__ = "__weakref__", "_key", "_owner", "_pointer", "dtype", "shape", "stream", "strides"
    _numbajit_library = _DeviceNDArrays()
    _key: tuple[Any, ...]
    _owner: Any
    _pointer: int
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    # The stream that its copies use when they name none.
    stream: Any

    def __new__(cls, shape: Any, strides: Any, dtype: Any, stream: Any = 0) -> DeviceNDArray:
        return empty(*layouts.described(shape, dtype, strides, "C"), stream)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def alloc_size(self) -> int:
        return span(self.shape, self.strides, self.dtype)

    @property
    def flags(self) -> dict[str, bool]:
        return {"C_CONTIGUOUS": self.is_c_contiguous(), "F_CONTIGUOUS": self.is_f_contiguous()}

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        allocation.note_export(self._owner)
        return ctypes.c_void_p(self._pointer)

    @property
    def gpu_data(self) -> NoReturn:
        message = "numbajit.cuda leaves out gpu_data. For the address, use device_ctypes_pointer."
        raise error(AttributeError, message, caller())

    def get_ipc_handle(self) -> NoReturn:
        message = "numbajit.cuda leaves out sharing arrays between processes. Use CuPy's."
        raise error(NotImplementedError, message, caller())

    @property
    def _device(self) -> int:
        return int(self._key[3])

    def is_c_contiguous(self) -> bool:
        return self._has_strides(layouts.dense(self.shape, self.dtype.itemsize))

    def is_f_contiguous(self) -> bool:
        return self._has_strides(layouts.dense(self.shape, self.dtype.itemsize, "F"))

    def _has_strides(self, strides: Shape) -> bool:
        return layouts.have_same_strides(self.shape, self.strides, strides)

    def __len__(self) -> int:
        if not self.shape:
            raise error(TypeError, "A 0-d array has no length.", caller())
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<DeviceNDArray of {self.dtype}, with shape {self.shape}>"

    def __reduce__(self) -> NoReturn:
        raise error(TypeError, "A device array cannot be pickled. Use copy_to_host().", caller())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise error(ValueError, "A device array reaches NumPy only as a copy.", caller())
        return np.asarray(self.copy_to_host(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        allocation.note_export(self._owner)
        interface = {
            "version": 3,
            "data": (self._pointer if self.size else 0, self._key[4]),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": None if self.is_c_contiguous() else self.strides,
            "stream": handle_of(self.stream) or streams.LEGACY,
        }
        return interface | ({"descr": self.dtype.descr} if self.dtype.names else {})

    def forbid_writes(self) -> None:
        """Make it an error for a kernel to write this array."""
        self._key = *self._key[:4], True

    def _viewed(
        self, shape: Shape, strides: Shape, offset: int = 0, dtype: Any = None, stream: Any = 0
    ) -> DeviceNDArray:
        layout = shape, strides, self.dtype if dtype is None else dtype
        place = self._pointer + offset, self._owner, self._device
        return at_address(*layout, *place, stream or self.stream, self._key[4])

    def bind(self, stream: Any = 0) -> DeviceNDArray:
        """The same array, whose copies use another stream."""
        bound = self._viewed(self.shape, self.strides)
        bound.stream = stream
        return bound

    def __copy__(self) -> DeviceNDArray:
        return self.bind(self.stream)

    def reshape(self, *newshape: Any, order: str = "C") -> DeviceNDArray:
        """A view with another shape."""
        given = newshape[0] if newshape and isinstance(newshape[0], tuple | list) else newshape
        shape = layouts.filled_in(given, self.size)
        if order == "A":
            order = "F" if self.is_f_contiguous() and not self.is_c_contiguous() else "C"
        if self._has_strides(layouts.dense(self.shape, self.dtype.itemsize, order)):
            return self._viewed(shape, layouts.dense(shape, self.dtype.itemsize, order))
        step = 1 if order == "C" else -1
        own = StridedLayout.of(self.shape[::step], self.strides[::step])
        if (found := own.viewed(ViewOp(RESHAPE, shape[::step]))) is None:
            message = f"This array's strides do not allow the shape {shape} without a copy."
            raise error(NotImplementedError, message, caller())
        return self._viewed(shape, found.strides[::step])

    def ravel(self, order: str = "C", stream: Any = 0) -> DeviceNDArray:
        """A view with one axis."""
        return self.reshape(self.size, order=order).bind(stream or self.stream)

    def squeeze(self, axis: Any = None, stream: Any = 0) -> DeviceNDArray:
        """A view without some axes of length 1, by default all."""
        ones = [at for at, extent in enumerate(self.shape) if extent == 1]
        dropped = ones if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, self.ndim)
        if not set(dropped) <= set(ones):
            raise error(ValueError, "Only an axis of length 1 can be squeezed out.", caller())
        index = tuple(0 if at in dropped else slice(None) for at in range(self.ndim))
        return self._sliced(index, stream)

    def view(self, dtype: Any) -> DeviceNDArray:
        """The same bytes as another type."""
        dtype, shape, strides = layouts.as_dtype(dtype), self.shape, self.strides
        if dtype.itemsize != self.dtype.itemsize:
            length, rest = divmod(math.prod(shape[-1:]) * self.dtype.itemsize, dtype.itemsize)
            if rest or not shape or not self.is_c_contiguous():
                message = f"To be viewed as {dtype}, it must be C-contiguous, with rows that fit."
                raise error(ValueError, message, caller())
            shape, strides = (*shape[:-1], length), (*strides[:-1], dtype.itemsize)
        return self._viewed(shape, strides, dtype=dtype)

    def transpose(self, axes: Sequence[int] | None = None) -> DeviceNDArray:
        """A C-contiguous copy with its axes reversed, or in the given order."""
        order = tuple(range(self.ndim)[::-1] if axes is None else axes)
        if sorted(order) != list(range(self.ndim)):
            raise error(ValueError, f"{order} is no order of {self.ndim} axes.", caller())
        if list(order) == sorted(order):
            return self
        shape, strides = (tuple(part[axis] for axis in order) for part in self._key[1:3])
        return self._viewed(shape, strides)._packed(handle_of(self.stream))

    T = property(transpose)

    def split(self, section: int, stream: Any = 0) -> Iterator[DeviceNDArray]:
        """Views of a 1-D array that have `section` elements each, but for the last."""
        if self.ndim != 1:
            raise error(ValueError, "Only a 1-D array can be split.", caller())
        return (
            self._sliced(slice(at, at + section), stream) for at in range(0, self.size, section)
        )

    def _sliced(self, index: Any, stream: Any) -> DeviceNDArray:
        if isinstance(index, str) and self.dtype.fields and index in self.dtype.fields:
            field, offset = self.dtype.fields[index][:2]
            strides = self.strides + layouts.dense(field.shape, field.base.itemsize)
            return self._viewed(self.shape + field.shape, strides, offset, field.base, stream)
        offset, shape, strides = layouts.indexed(self.shape, self.strides, index)
        return self._viewed(shape, strides, offset, stream=stream)

    def getitem(self, item: Any, stream: Any = 0) -> Any:
        """A view, or one number as a NumPy scalar."""
        found = self._sliced(item, stream)
        if found.shape or found.dtype.names:
            return found
        return found._read(handle_of(found.stream))[()]

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        """Assign a number, or an array on either side, with NumPy's broadcasting."""
        target = self._sliced(key, stream)
        handle = handle_of(target.stream)
        if (source := on_device(value)) is None:
            source = copied(_converted(value, target.dtype), handle)
        target._assign(source, handle)

    __getitem__, __setitem__ = getitem, setitem

    def _assign(self, source: DeviceNDArray, stream: int) -> None:
        """Queue a copy from another device array, which is broadcast and converted."""
        pairs = zip(source.shape[::-1], self.shape[::-1], strict=False)
        if source.ndim > self.ndim or any(given not in (1, own) for given, own in pairs):
            message = f"Cannot assign an array of shape {source.shape} to one of {self.shape}."
            raise error(ValueError, message, caller())
        if self._key[4]:
            raise error(ValueError, "This array is read-only.", caller())
        is_alike = source._key[:2] == self._key[:2] and source._has_strides(self.strides)
        is_apart = abs(source._pointer - self._pointer) >= self.nbytes
        if is_alike and is_apart and self._has_strides(layouts.dense_like(self)):
            copy_bytes(self._device, self._pointer, source._pointer, self.nbytes, stream)
        elif source.dtype == self.dtype:
            width = math.gcd(8, self.dtype.itemsize, *(self._steps() + source._steps()))
            _copy_elements(source._words(width), out=self._words(width), stream=stream or None)
        else:
            _convert_elements(source, self.dtype.type, out=self, stream=stream or None)

    def _steps(self) -> Shape:
        return self._pointer, *self.strides

    def _words(self, width: int) -> DeviceNDArray:
        """Its bytes, as integers along one more axis."""
        shape = *self.shape, self.dtype.itemsize // width
        return self._viewed(shape, (*self.strides, width), dtype=np.dtype(f"u{width}"))

    def _packed(self, stream: int, dtype: Any = None) -> DeviceNDArray:
        """A C-contiguous copy."""
        dtype = self.dtype if dtype is None else dtype
        strides = layouts.dense(self.shape, dtype.itemsize)
        result = empty(self.shape, strides, dtype, self.stream, self._device)
        result._assign(self, stream)
        return result

    def _read(self, stream: int) -> Any:
        host = self.copy_to_host(None, stream)
        call_on(self._device, "cuStreamSynchronize", stream)
        return host

    def _check_alike(self, other: Any) -> None:
        if other.dtype != self.dtype:
            message = f"Cannot copy between arrays of {self.dtype} and {other.dtype}."
            raise error(TypeError, message, caller())
        if [n for n in other.shape if n != 1] != [n for n in self.shape if n != 1]:
            message = f"Cannot copy between arrays of shapes {self.shape} and {other.shape}."
            raise error(ValueError, message, caller())

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Copy into this array from one of the same shape and dtype, on either side."""
        handle, source = handle_of(stream or self.stream), on_device(ary)
        self._check_alike(host := on_host(ary) if source is None else source)
        host = host.reshape(self.shape) if host.shape != self.shape else host
        if source is not None:
            self._assign(host, handle)
        elif self._is_dense_like(host) and not self._key[4]:
            _upload(self, host, handle)
        else:
            self._assign(copied(host, handle), handle)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """Copy into a new NumPy array, or into `ary`. A copy on a stream may finish later."""
        handle = handle_of(stream or self.stream)
        if ary is None:
            buffer = np.empty(self.nbytes, np.uint8)
            ary = np.ndarray(self.shape, self.dtype, buffer, strides=layouts.dense_like(self))
        elif not (isinstance(ary, np.ndarray) and ary.flags.writeable):
            raise error(TypeError, "copy_to_host() needs a writable NumPy array.", caller())
        self._check_alike(ary)
        if self._is_dense_like(ary):
            copy_bytes(self._device, ary.ctypes.data, self._pointer, self.nbytes, handle)
            if not handle:
                call_on(self._device, "cuStreamSynchronize", handle)
        else:
            source = self if self._has_strides(layouts.dense_like(self)) else self._packed(handle)
            ary[...] = source._read(handle).reshape(ary.shape)
        return ary

    def _is_dense_like(self, host: Any) -> bool:
        """Whether one run of bytes holds both arrays' elements, in the same order."""
        if host.shape != self.shape or not self._has_strides(host.strides):
            return False
        return bool(host.flags.forc) or self._has_strides(layouts.dense_like(self))


def on_host(value: Any, subject: str = "The array") -> Any:
    """It as a plain NumPy array, which a masked one cannot become."""
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        view_of(value, subject, any_dtype=True)  # which refuses a mask
    return np.asarray(value)


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """Numbers wrap into a narrower type, as they do in a kernel's store."""
    return np.asarray(value, dtype) if dtype.names else on_host(value).astype(dtype)


def span(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> int:
    reach = sum((extent - 1) * abs(step) for extent, step in zip(shape, strides, strict=True))
    return 0 if 0 in shape else reach + dtype.itemsize


def at_address(
    shape: Shape,
    strides: Shape,
    dtype: np.dtype[Any],
    pointer: int,
    owner: Any,
    device: int,
    stream: Any = 0,
    readonly: bool = False,
) -> DeviceNDArray:
    array = object.__new__(DeviceNDArray)
    array.shape, array.strides, array.dtype, array.stream = shape, strides, dtype, stream
    array._pointer, array._owner = pointer, owner
    # All that a warm launch compares.
    array._key = dtype, shape, strides, device, readonly
    return array


def empty(
    shape: Shape, strides: Shape, dtype: np.dtype[Any], stream: Any = 0, device: int | None = None
) -> DeviceNDArray:
    device = allocation.current_device() if device is None else device
    memory = allocation.allocate(span(shape, strides, dtype), device)
    return at_address(shape, strides, dtype, *memory, device, stream)


def _upload(target: DeviceNDArray, host: Any, stream: int) -> None:
    copy_bytes(target._device, target._pointer, host.ctypes.data, host.nbytes, stream)
    if not stream:
        call_on(target._device, "cuStreamSynchronize", stream)


def copied(host: Any, stream: int, copies: bool = True) -> DeviceNDArray:
    """A device array with the shape, order and dtype of a NumPy array, and its contents."""
    result = empty(host.shape, layouts.dense_like(host), layouts.as_dtype(host.dtype))
    if copies:
        if not result._is_dense_like(host):
            given, buffer = host, np.empty(host.nbytes, np.uint8)
            host = np.ndarray(host.shape, host.dtype, buffer, strides=result.strides)
            host[...] = given
        _upload(result, host, stream)
    return result


def on_device(value: Any, waits: bool = True) -> DeviceNDArray | None:
    """A view of any library's device array, or None for anything else."""
    if isinstance(value, DeviceNDArray):
        return value
    found = None if isinstance(value, np.ndarray | np.generic) else view_of(value, "It", True)
    if found is None or (view := found[1]).device == HOST:
        return None
    if waits and view.stream:
        call_on(view.device, "cuStreamSynchronize", view.stream)
    dtype = view.dtype.to_numpy()
    layout = view.shape, tuple(stride * dtype.itemsize for stride in view.strides), dtype
    return at_address(*layout, view.pointer, (value, view.owner), view.device, 0, view.readonly)


def is_cuda_ndarray(obj: Any) -> bool:
    """Whether it is a device array of this package."""
    return isinstance(obj, DeviceNDArray)

"""One description for every library's arrays."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.driver import streams
from numbajit.dtypes import DType
from numbajit.errors import Error, error

# The "device" of arrays in main memory. A GPU's is its ordinal.
HOST = -1


class View(NamedTuple):
    pointer: int
    dtype: DType
    shape: tuple[int, ...]
    # In elements.
    strides: tuple[int, ...]
    device: int
    readonly: bool = False
    # The stream on which the array's contents are ready, if there is one to wait for.
    stream: int | None = None
    # What keeps the memory alive.
    owner: Any = None


class Borrowed:
    """Memory that no library has an array for, such as an Arrow buffer."""

    __slots__ = ("view",)

    def __init__(self, view: View) -> None:
        self.view = view


class Reader(NamedTuple):
    """Python expressions with which a warm launch reads an array `{0}` without building a view."""

    pointer: str
    # All are equal for two arrays only if their views differ in nothing but the pointer.
    key: Sequence[str]
    # The current stream of the GPU numbered `device`.
    stream: str
    names: dict[str, Any]
    # For a library whose key is slow to build: a quick part of it, and a function that makes, from
    # some arrays, a test of whether others have the same keys. The test may wrongly say no.
    rough_key: str | None = None
    matcher: Callable[..., Callable[..., bool]] | None = None
    # A part of the key that describes the thread and no array. A matcher's test covers it.
    thread_key: str | None = None
    # True when a call needs a closer look for a reason that no key tells of.
    is_in_mode: str | None = None
    # Whether the array at `{pointer}` lacks some of the `{end}` bytes from there on.
    lacks_memory: str | None = None


class Library:
    """How to read and make one library's arrays."""

    name: str
    # Whether it has a current stream, in whose order it also reuses freed memory.
    follows_streams = False
    # Whether its results may have their axes in any order in memory.
    keeps_layout = False
    # Whether its arrays have no memory yet, so that `stage` takes the place of a launch.
    is_staged = False

    def view(self, array: Any) -> View:
        raise NotImplementedError

    def stage(self, kernel: Any, settings: Any, operands: Any) -> Any:
        raise NotImplementedError

    def reader(self) -> Reader | None:
        return None

    def write_notifier(self) -> Callable[[Sequence[Any]], None] | None:
        """A function that tells the library which of its arrays a kernel is about to write."""
        return None

    def allocator(
        self, dtype: DType, shape: tuple[int, ...], order: Sequence[int], device: int
    ) -> Callable[[], Any]:
        """A function that makes an array whose axes lie in memory in `order`, slowest first."""
        raise NotImplementedError

    def pointer(self, allocated: Any) -> int:
        return self.view(allocated).pointer

    def allocating_on(self, device: int, stream: int) -> contextlib.AbstractContextManager[Any]:
        """A context in which new arrays are safe to write on `stream`."""
        return contextlib.nullcontext()

    def after_allocating(self, stream: int) -> None:
        """Make results safe to write on `stream`. Without streams, they live on the default one."""
        streams.order(streams.LEGACY, stream)

    def finish(self, allocated: Any, operands: Sequence[Any] = ()) -> Any:
        """Hand over a result of these arrays, once the kernels that write it are queued."""
        return allocated


def contiguous_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    order = range(len(shape)) if order is None else order
    strides = {
        axis: math.prod(shape[a] for a in order[place + 1 :]) for place, axis in enumerate(order)
    }
    return tuple(strides[axis] for axis in range(len(shape)))


def offset_range(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The least and the greatest offset of an element, for a shape with no zero in it."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


@functools.lru_cache(typed=True)  # NumPy takes microseconds to name a dtype
def element_type(dtype: Any) -> DType:
    if found := dtypes.find_element(dtype):
        return found
    raise unsupported_dtype(dtype)


def unsupported_dtype(dtype: Any) -> Error:
    return error(TypeError, f"has the unsupported dtype {dtype}. Convert it to {dtypes.SUPPORTED}.")


def element_strides(
    shape: Sequence[int], byte_strides: Sequence[int] | None, dtype: DType
) -> tuple[int, ...]:
    if byte_strides is None:
        return contiguous_strides(shape)
    if any(
        stride % dtype.itemsize
        for extent, stride in zip(shape, byte_strides, strict=True)
        if extent > 1
    ):
        raise error(ValueError, "has strides that are not whole elements. Pass a contiguous copy.")
    return tuple(stride // dtype.itemsize for stride in byte_strides)


def permuted(
    make: Callable[[tuple[int, ...]], Any], shape: tuple[int, ...], order: Sequence[int]
) -> Callable[[], Any]:
    """An allocator for a library that makes C-order arrays and can transpose them."""
    stored = tuple(shape[axis] for axis in order)
    axes = tuple(list(order).index(axis) for axis in range(len(shape)))
    return lambda: make(stored).transpose(axes)


def is_c_order(order: Sequence[int]) -> bool:
    return list(order) == sorted(order)

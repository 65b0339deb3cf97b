"""Shapes and strides in bytes, as Numba's device arrays have them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import Shape
from numbajit.arrays.view import contiguous_strides
from numbajit.errors import caller, error


def as_shape(given: Any) -> Shape:
    try:
        sizes = given if isinstance(given, tuple | list) else (given,)
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        message = f"A shape is an integer or a tuple of integers, got {given!r}."
        raise error(TypeError, message, caller()) from None
    if min(shape, default=0) < 0:
        raise error(ValueError, f"A shape cannot be negative, got {given!r}.", caller())
    return shape


def as_dtype(given: Any) -> np.dtype[Any]:
    """From anything that NumPy takes for a dtype, or one of Numba's types."""
    if type(given).__module__.startswith("numba."):
        given = found.to_numpy() if (found := dtypes.find(given)) else given.dtype
    dtype: np.dtype[Any] = np.dtype(given)
    if dtype.hasobject:
        raise error(TypeError, "A device array cannot hold Python objects.", caller())
    return dtype


def dense(shape: Shape, itemsize: int, order: str | Sequence[int] = "C") -> Shape:
    """The strides of an array without gaps. `order` may list the axes from the slowest."""
    if order not in ("C", "F") and isinstance(order, str):
        raise error(ValueError, f"order must be 'C' or 'F', got {order!r}.", caller())
    axes = range(len(shape))
    axes = {"C": axes, "F": axes[::-1]}[order] if isinstance(order, str) else order  # type: ignore[assignment]
    sizes = [max(extent, 1) for extent in shape]
    return tuple(stride * itemsize for stride in contiguous_strides(sizes, axes))


def have_same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    pairs = zip(shape, first, second, strict=True)
    return 0 in shape or all(extent == 1 or one == other for extent, one, other in pairs)


def dense_like(array: Any) -> Shape:
    """Strides without gaps, with the axes in the order that they have in an array's memory."""
    shape, itemsize = tuple(array.shape), array.dtype.itemsize
    strides = getattr(array, "strides", None) or dense(shape, itemsize)
    if 0 in strides or have_same_strides(shape, strides, dense(shape, itemsize)):
        return dense(shape, itemsize)
    return dense(shape, itemsize, sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))


def indexed(shape: Shape, strides: Shape, index: Any) -> tuple[int, Shape, Shape]:
    """The offset, shape and strides of `array[index]`."""
    items = list(index) if isinstance(index, tuple) else [index]
    if (missing := len(shape) - sum(item is not None and item is not ... for item in items)) < 0:
        raise error(IndexError, f"Too many indices for a {len(shape)}-d array.", caller())
    split = next((at for at, item in enumerate(items) if item is ...), len(items))
    items[split : split + 1] = [slice(None)] * missing
    offset, kept, axes = 0, [], iter(zip(shape, strides, strict=True))
    for item in items:
        if item is None:
            kept.append((1, 0))
        elif isinstance(item, slice):
            extent, stride = next(axes)
            steps = range(extent)[item]
            offset += steps.start * stride if steps else 0
            kept.append((len(steps), steps.step * stride))
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            extent, stride = next(axes)
            if not -extent <= item < extent:
                message = f"Index {item} is out of bounds for an axis of length {extent}."
                raise error(IndexError, message, caller())
            offset += int(item) % extent * stride
        else:
            message = f"A device array takes integers and slices, got {type(item).__name__}."
            raise error(IndexError, f"{message} Use a kernel, or copy_to_host().", caller())
    return offset, tuple(extent for extent, _ in kept), tuple(stride for _, stride in kept)


def filled_in(shape: Sequence[int], size: int) -> Shape:
    """A new shape for `size` elements, in which one length may be given as -1."""
    rest = math.prod(extent for extent in shape if extent != -1)
    filled = as_shape([size // max(rest, 1) if extent == -1 else extent for extent in shape])
    if math.prod(filled) != size or list(shape).count(-1) > 1:
        raise error(ValueError, f"Cannot reshape {size} elements to {tuple(shape)}.", caller())
    return filled


def described(
    shape: Any, dtype: Any, strides: Any, order: str
) -> tuple[Shape, Shape, np.dtype[Any]]:
    """The checked shape, strides and dtype of an array to allocate."""
    shape, dtype = as_shape(shape), as_dtype(dtype)
    strides = dense(shape, dtype.itemsize, order) if strides is None else as_shape(strides)
    if len(strides) != len(shape):
        raise error(ValueError, f"The strides {strides} do not fit the shape {shape}.", caller())
    return shape, strides, dtype

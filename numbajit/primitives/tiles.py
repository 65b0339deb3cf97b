"""What a tiled function has beside NumPy. These bodies are its specification."""

from __future__ import annotations

import importlib
import itertools
import operator
from collections.abc import Iterator
from typing import Any

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.errors import error, user_facing
from numbajit.primitives.base import anywhere

# The size that an undecorated function gets if it names none.
_USUAL_SIZE = 64


def sizes_for(rank: int, is_shape: bool, size: Any) -> tuple[Any, ...]:
    """A size for each axis: an integer, None for single indices, or `...` for a rule to pick."""
    if size is ...:
        return (...,) * rank
    sizes = tuple(size) if isinstance(size, tuple | list) else (size,)
    if is_shape != isinstance(size, tuple | list) or len(sizes) != rank:
        wanted = f"a tuple of {rank}" if is_shape else "an integer or None"
        raise error(ValueError, f"For this extent the size must be {wanted}, got {size!r}.")
    for each in sizes:
        is_integer = hasattr(each, "__index__") and not isinstance(each, bool)
        if each is not None and not (is_integer and each > 0):
            raise error(ValueError, f"A tile's size must be a positive integer, got {each!r}.")
    return tuple(each and operator.index(each) for each in sizes)


@anywhere
@user_facing
def tiles(extent: Any, size: Any = ...) -> Iterator[Any]:
    """The slices that cut `extent`, an integer or a shape, into pieces of `size`.

    The last slice is short. A size of None gives integers, and without `size` a rule picks one.
    """
    is_shape = isinstance(extent, tuple | list)
    extents = tuple(extent) if is_shape else (extent,)

    def pieces(extent: int, size: Any) -> Any:
        if size is None:
            return range(extent)
        size = _USUAL_SIZE if size is ... else size
        return [slice(start, min(start + size, extent)) for start in range(0, extent, size)]

    axes = [*map(pieces, map(operator.index, extents), sizes_for(len(extents), is_shape, size))]
    return itertools.product(*axes) if is_shape else iter(axes[0])


def product_types(a: DType, b: DType, precision: Any) -> tuple[DType, DType]:
    """The type in which `dot` multiplies, and that in which it adds."""
    if precision not in (None, "tf32"):
        raise error(ValueError, f"precision must be None or 'tf32', got {precision!r}.")
    if a is not b and a.is_narrow_float and b.is_narrow_float:
        return dtypes.float32, dtypes.float32
    common = dtypes.promote(a, b)
    if common.is_narrow_float:
        return common, dtypes.float32
    return common, dtypes.int32 if common.is_integer and common.itemsize == 1 else common


@anywhere
@user_facing
def dot(a: Any, b: Any, total: Any = None, *, precision: str | None = None) -> Any:
    """`total + a @ b` of two matrices, in float32 for narrower floats and in int32 for int8.

    With `precision="tf32"`, a GPU may round float32 operands to TF32's ten bits.
    """
    numpy = importlib.import_module("numpy")
    a, b = numpy.asarray(a), numpy.asarray(b)
    if a.ndim != 2 or b.ndim != 2:
        raise error(ValueError, f"dot() takes two matrices, got shapes {a.shape} and {b.shape}.")
    dtype = product_types(dtypes.resolve(a.dtype), dtypes.resolve(b.dtype), precision)[1].to_numpy()
    product = a.astype(dtype) @ b.astype(dtype)
    return product if total is None else total + product

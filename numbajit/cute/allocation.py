"""Tensors that a kernel allocates."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.cute import pointers
from numbajit.cute.integers import is_static
from numbajit.cute.layouts import ComposedLayout, cosize, shape_of
from numbajit.cute.tensors import Tensor, as_layout, over_array
from numbajit.errors import error
from numbajit.primitives.internal import local_zeros, reserve_shared
from numbajit.primitives.records import emit, staged
from numbajit.runtime.plan import ALIGNMENT

# What TMA needs of a box, and the period of the longest swizzle that the hardware has.
_BOX_ALIGNMENT, _MOST_ALIGNMENT = 128, 1024


def _allocated(allocate: Any, layout: Any, dtype: Any, space: str) -> Tensor:
    layout = as_layout(layout)
    if not is_static(count := cosize(layout)):
        raise error(
            TypeError,
            f"Memory for the layout {layout} must have a size that is known at compile time. Cut "
            "the tensor into tiles of a constant shape, or pass it through cute.from_dlpack.",
        )
    alignment = (_shared_alignment(layout, count, dtype),) if space == pointers.SHARED else ()
    return over_array(emit(allocate, count, dtype, *alignment), layout, space)


def _shared_alignment(layout: Any, count: int, dtype: Any) -> int:
    """TMA and `wgmma` swizzle addresses, so a swizzled tensor starts where their pattern does."""
    itemsize = dtypes.resolve(dtype).itemsize
    least = _BOX_ALIGNMENT if count * itemsize >= _BOX_ALIGNMENT else ALIGNMENT
    if not isinstance(layout, ComposedLayout):
        return least
    period = itemsize << layout.inner.bits + layout.inner.base + abs(layout.inner.shift)
    return max(least, min(period, _MOST_ALIGNMENT))


@staged
def make_fragment(layout: Any, dtype: Any) -> Tensor:
    """A tensor of zeros in the thread's registers, with a constant layout or shape."""
    # Zeros cost nothing once overwritten, and let a partly copied fragment be loaded whole.
    return _allocated(local_zeros, layout, dtype, pointers.REGISTERS)


@staged
def make_fragment_like(other: Any, dtype: Any = None) -> Tensor:
    """A fragment with another tensor's shape, and by default its element type."""
    if dtype is None and not hasattr(type(other), "element_type"):
        raise error(TypeError, f"make_fragment_like() needs a dtype for {other!r}.")
    return make_fragment(shape_of(other), other.element_type if dtype is None else dtype)


@staged
def size_in_bytes(dtype: Any, layout: Any) -> Any:
    """How many bytes of memory a layout spans, with elements of `dtype`."""
    return cosize(as_layout(layout)) * dtypes.resolve(dtype).itemsize


@staged
def make_shared_tensor(layout: Any, dtype: Any) -> Tensor:
    """An uninitialised tensor that a block's threads share, with a constant layout or shape."""
    return _allocated(reserve_shared, layout, dtype, pointers.SHARED)

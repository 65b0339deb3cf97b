"""Tensors that a kernel allocates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numbajit import dtypes
from numbajit.cute import pointers
from numbajit.cute.algebra import composition
from numbajit.cute.integers import is_static
from numbajit.cute.layouts import ComposedLayout, cosize, shape_of
from numbajit.cute.pointers import BOX_ALIGNMENT
from numbajit.cute.shapes import Printable
from numbajit.cute.structs import StructLayout
from numbajit.cute.tensors import Tensor, as_layout, over_array
from numbajit.errors import error
from numbajit.primitives.internal import aligns_shared, local_zeros, reserve_shared
from numbajit.primitives.records import emit, staged
from numbajit.runtime.plan import ALIGNMENT

# The period of the longest swizzle that the hardware has.
_MOST_ALIGNMENT = 1024


def _allocated(allocate: Any, layout: Any, dtype: Any, space: str, least: int = 1) -> Tensor:
    layout = as_layout(layout)
    if not is_static(count := cosize(layout)):
        raise error(
            TypeError,
            f"Memory for the layout {layout} must have a size that is known at compile time. Cut "
            "the tensor into tiles of a constant shape, or pass it through cute.from_dlpack.",
        )
    is_shared = space == pointers.SHARED
    alignment = (max(least, _shared_alignment(layout, dtype)),) if is_shared else ()
    return over_array(emit(allocate, count, dtype, *alignment), layout, space)


def _shared_alignment(layout: Any, dtype: Any) -> int:
    """TMA and `wgmma` swizzle addresses, so a swizzled tensor starts where their pattern does."""
    itemsize = dtypes.resolve(dtype).itemsize
    if not emit(aligns_shared, False):
        return ALIGNMENT
    if not isinstance(layout, ComposedLayout):
        return BOX_ALIGNMENT
    period = itemsize * layout.inner._period
    return max(BOX_ALIGNMENT, min(period, _MOST_ALIGNMENT))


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


class SmemAllocator(Printable):
    """Hands out a kernel's shared memory. The launch is given as much as that comes to."""

    def allocate(self, struct: Any) -> Any:
        """The arrays of a `@cute.struct`."""
        if not isinstance(struct, StructLayout):
            message = f"allocate() takes a @cute.struct, got {struct!r}. Use allocate_array()."
            raise error(TypeError, message)
        ranges = (
            replace(each, pointer=self.allocate_array(each.dtype, each.count, each.alignment))
            for each in struct._ranges
        )
        return replace(struct, _ranges=tuple(ranges))

    def allocate_tensor(
        self, element_type: Any, layout: Any, byte_alignment: int = 1, swizzle: Any = None
    ) -> Tensor:
        """A shared tensor. `swizzle` goes around a plain layout."""
        if not is_static(byte_alignment) or byte_alignment < 1 or _MOST_ALIGNMENT % byte_alignment:
            message = f"byte_alignment must be a power of two up to {_MOST_ALIGNMENT}"
            raise error(ValueError, f"{message}, got {byte_alignment}.")
        if swizzle is not None:
            layout = composition(swizzle, as_layout(layout))
        return _allocated(reserve_shared, layout, element_type, pointers.SHARED, byte_alignment)

    def allocate_array(self, element_type: Any, num_elems: int = 1, byte_alignment: int = 1) -> Any:
        """The `iterator` of this many shared elements."""
        return self.allocate_tensor(element_type, num_elems, byte_alignment).iterator

    def _printed(self) -> Iterator[Any]:
        yield "SmemAllocator()"

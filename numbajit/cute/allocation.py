"""Tensors that a kernel allocates."""

from __future__ import annotations

from typing import Any

from numbajit.cute import pointers
from numbajit.cute.integers import is_static
from numbajit.cute.layouts import cosize, shape_of
from numbajit.cute.tensors import Tensor, as_layout, over_array
from numbajit.errors import error
from numbajit.primitives.internal import local_zeros, reserve_shared
from numbajit.primitives.records import emit, staged


def _allocated(allocate: Any, layout: Any, dtype: Any, space: str) -> Tensor:
    layout = as_layout(layout)
    if not is_static(count := cosize(layout)):
        raise error(
            TypeError,
            f"Memory for the layout {layout} must have a size that is known at compile time. Cut "
            "the tensor into tiles of a constant shape, or pass it through cute.from_dlpack.",
        )
    return over_array(emit(allocate, count, dtype), layout, space)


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
def make_shared_tensor(layout: Any, dtype: Any) -> Tensor:
    """An uninitialised tensor that a block's threads share, with a constant layout or shape."""
    return _allocated(reserve_shared, layout, dtype, pointers.SHARED)

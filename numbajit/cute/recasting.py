"""The same memory, with another element type or from another starting point."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from numbajit.cute import shapes
from numbajit.cute.algebra import A
from numbajit.cute.integers import is_known, is_static, multiple_of, require
from numbajit.cute.layouts import ComposedLayout, Layout, Swizzle, arranged, plain
from numbajit.cute.pointers import Pointer
from numbajit.cute.shapes import Mode, are_same
from numbajit.cute.tensors import Tensor
from numbajit.cute.values import scalar_type
from numbajit.errors import error
from numbajit.primitives.records import staged


def _rescaled(offset: Any, new: int, old: int, problem: str) -> Any:
    """A count of elements of `old` bits, in elements of `new` bits."""
    if new <= old:
        return offset * (old // new)
    if multiple_of(offset, factor := new // old) != factor:
        require(offset % factor == 0, problem)
    return offset // factor


def _recast_swizzle(swizzle: Swizzle, new: int, old: int) -> Swizzle:
    if (base := swizzle.base + old.bit_length() - new.bit_length()) < 0:
        raise error(ValueError, f"The swizzle {swizzle} would split elements of {new} bits.")
    return Swizzle(swizzle.bits, base, swizzle.shift)


def _recast_plain(layout: Layout, new: int, old: int) -> Layout:
    problem = f"The layout {layout} of {old}-bit elements does not hold whole ones of {new} bits."
    modes: list[Mode] = layout._flat
    # These modes continue one another from a stride of 1, so they are the ones that change length.
    resized: dict[int, Mode] = {}
    covered, left = 1, max(new, old) // min(new, old)
    while left > 1:
        found = [n for n, (_, step) in enumerate(modes) if are_same(step, covered)]
        found = sorted({*found} - {*resized}, key=lambda n: (are_same(modes[n][0], 1), n))
        require(bool(found), f"{problem} It needs a mode with a stride of {covered}.")
        extent = modes[found[0]][0]
        if new < old:
            resized[found[0]], left = (extent * left, 1), 1
        elif is_known(extent) and 0 < extent < left and left % extent == 0:
            resized[found[0]], covered, left = (1, 1), covered * extent, left // int(extent)
        else:
            resized[found[0]], left = (_rescaled(extent, left, 1, problem), 1), 1
    modes = [
        resized.get(n) or (extent, 0 if are_same(extent, 1) else _rescaled(step, new, old, problem))
        for n, (extent, step) in enumerate(modes)
    ]
    return Layout(*(shapes.nested_like(layout.shape, part) for part in zip(*modes, strict=True)))


@staged
def recast_layout(new_type_bits: int, old_type_bits: int, src_layout: A) -> A:
    """The layout of the same bytes, in elements of another width."""
    new, old = new_type_bits, old_type_bits
    if not all(is_static(bits) and bits > 0 and bits.bit_count() == 1 for bits in (new, old)):
        raise error(ValueError, f"The widths must be constant powers of two, got {new} and {old}.")
    layout: Any = src_layout
    if new == old:
        return src_layout
    if isinstance(layout, ComposedLayout):
        offset = _rescaled(layout.offset, new, old, f"{layout} starts inside an element.")
        swizzle = _recast_swizzle(layout.inner, new, old)
        layout = ComposedLayout(swizzle, offset, _recast_plain(layout.outer, new, old))
    else:
        layout = _recast_plain(plain(layout, "The argument of recast_layout()"), new, old)
    return layout


@staged
def recast_ptr(ptr: Any, swizzle_: Swizzle | None = None, dtype: Any = None) -> Any:
    """A tensor's `iterator`, with another element type or under a new swizzle."""
    if not isinstance(ptr, Pointer):
        raise error(TypeError, f"recast_ptr() takes a tensor's .iterator, got {ptr!r}.")
    if swizzle_ is not None and not isinstance(swizzle_, Swizzle):
        raise error(TypeError, f"Expected a swizzle, got {swizzle_!r}. Give a type as dtype=.")
    kind = ptr.dtype if dtype is None else scalar_type(dtype)
    if kind is not ptr.dtype and "bool" in (kind.name, ptr.dtype.name):
        raise error(TypeError, "A bool has no bits to recast. Use uint8.")
    new, old = kind.width, ptr.dtype.width
    problem = f"{ptr} is not aligned for {kind.name}."
    alignment, origin, offset = (
        _rescaled(each, new, old, problem) for each in (ptr.alignment, ptr.origin, ptr.offset)
    )
    swizzle = ptr.swizzle and _recast_swizzle(ptr.swizzle, new, old)
    moved = {"alignment": alignment, "origin": origin, "offset": offset}
    recast = replace(ptr, dtype=kind, swizzle=swizzle, **moved)
    return recast if swizzle_ is None or swizzle_ == swizzle else recast._swizzled(swizzle_)


@staged
def recast_tensor(src: Tensor, dtype: Any) -> Tensor:
    """The same bytes as elements of another type. The mode with a stride of 1 changes length."""
    if not isinstance(src, Tensor):
        advice = "For what load() gives, use .view(dtype)."
        raise error(TypeError, f"recast_tensor() takes a tensor, got {src!r}. {advice}")
    layout = recast_layout(scalar_type(dtype).width, src.element_type.width, src._layout)
    return Tensor(recast_ptr(src._pointer, dtype=dtype), layout)


@staged
def domain_offset(coord: Any, tensor: Tensor) -> Tensor:
    """The tensor of the same shape that starts at `coord`, which may lie outside this one."""
    layout = arranged(tensor, "domain_offset")._plain
    return tensor._around(layout, layout(shapes.integers(coord, "A coordinate")))

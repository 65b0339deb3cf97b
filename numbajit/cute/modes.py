"""Picking, adding and dropping the modes of a shape, a layout or a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbajit.cute import shapes
from numbajit.cute.algebra import A, coalesce
from numbajit.cute.integers import is_static, require
from numbajit.cute.layouts import (
    Layout,
    LayoutLike,
    arranged,
    joined,
    make_ordered_layout,
    plain,
    shape_of,
)
from numbajit.cute.shapes import Shape, are_same, text, top_level
from numbajit.cute.tiling import blocked_product
from numbajit.errors import error
from numbajit.primitives.records import staged


def _rearranged(value: Any, rearrange: Callable[[list[Any]], list[Any]]) -> Any:
    if isinstance(value, LayoutLike):
        return value._around(joined(rearrange(value._plain._modes)))
    return tuple(rearrange(list(top_level(value))))


def _item(modes: Any, number: Any, whole: Any) -> Any:
    if not (is_static(number) and 0 <= number < len(modes)):
        message = f"{text(whole)} has no mode {number}. A mode is a constant from 0 up."
        raise error(IndexError, message)
    return modes[number]


@staged
def select(value: Any, mode: Any) -> Any:
    """These modes of a shape, layout or tensor, in this order."""
    numbers = shapes.leaves(shapes.mapped(lambda number: number, mode))
    return _rearranged(value, lambda modes: [_item(modes, n, value) for n in numbers])


@staged
def get(value: Any, mode: Any) -> Any:
    """The mode at a path such as (0, 1), of a shape, layout or tensor."""
    for number in shapes.leaves(shapes.mapped(lambda number: number, mode)):
        if isinstance(value, LayoutLike):
            value = value._around(_item(value._plain._modes, number, value))
        else:
            value = _item(top_level(value), number, value)
    return value


def _padding(value: Any, item: Any, rank: int | None, modes: list[Any]) -> list[Any]:
    item = plain(item, "A new mode") if isinstance(value, LayoutLike) else item
    return [item] * (1 if rank is None else rank - len(modes))


@staged
def append(value: Any, elem: Any, up_to_rank: int | None = None) -> Any:
    """Add `elem` as the last mode, or as many times as it takes to reach a rank."""
    return _rearranged(value, lambda modes: modes + _padding(value, elem, up_to_rank, modes))


@staged
def prepend(value: Any, elem: Any, up_to_rank: int | None = None) -> Any:
    """Add `elem` as the first mode, or as many times as it takes to reach a rank."""
    return _rearranged(value, lambda modes: _padding(value, elem, up_to_rank, modes) + modes)


@staged
def slice_(value: Any, coord: Any) -> Any:
    """The modes of a shape, layout or tensor at which `coord` has None."""
    if isinstance(value, LayoutLike):
        return value._part(coord)
    if coord is None:
        return value
    if not isinstance(coord, tuple):
        return ()
    if len(coord) != len(top_level(value)):
        raise error(IndexError, f"The coordinate {text(coord)} does not fit {text(value)}.")
    pairs = zip(top_level(value), coord, strict=True)
    return tuple(kept for x, at in pairs for kept in ((x,) if at is None else slice_(x, at)))


@staged
def product_each(shape: Any) -> Shape:
    """The size of each mode."""
    return shapes.sizes_of(shape_of(shape))


@staged
def filter_zeros(layout: A) -> A:
    """Give each mode whose stride is 0 an extent of 1, so that no element is seen twice."""
    whole = arranged(layout, "filter_zeros")._plain
    extents = (1 if are_same(stride, 0) else extent for extent, stride in whole._flat)
    return layout._around(Layout(shapes.nested_like(whole.shape, extents), whole.stride))


@staged
def tile_to_shape(atom: A, trg_shape: Shape, order: Shape = None) -> A:
    """Repeat a layout, swizzled or not, until it has this shape.

    The copies follow one another along the modes in `order`, the least first.
    """
    tile = arranged(atom, "tile_to_shape")._plain
    wanted, given = shapes.sizes_of(shape_of(trg_shape)), shapes.sizes_of(tile.shape)
    problem = f"Copies of {atom} cannot make up the shape {text(trg_shape)}."
    require(len(given) <= len(wanted), problem)
    counts = []
    for extent, step in zip(wanted, (*given, *[1] * len(wanted)), strict=False):
        require(extent % step == 0, problem)
        counts.append(extent // step)
    places = make_ordered_layout(tuple(counts), 0 if order is None else order)
    return coalesce(blocked_product(atom, places), (1,) * len(wanted))

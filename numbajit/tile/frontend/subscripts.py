"""Reads and assigns parts of arrays and of computed tiles."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.updates import origins_of
from numbajit.compiler.frontend.values import (
    Constant,
    Tuple,
    Unusable,
    Value,
    is_integer,
    is_number,
    known,
)
from numbajit.errors import error
from numbajit.tile.frontend import indexing
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.frontend.operations import (
    access_to,
    converted,
    filled,
    finished,
    fitted,
    load,
    mapped,
    tile_of,
    viewed,
    with_rank,
)
from numbajit.tile.frontend.values import (
    TileRef,
    Window,
    as_window,
    dtype_of_tile,
    is_tile_like,
    is_window,
    lengths_of,
)
from numbajit.tile.ir import TileType

_STALE = Unusable(
    "{} is a reshaped or reinterpreted view of an array that has been written since. Take a "
    ".copy() of it, or make the view again."
)


def _are_adjacent(items: Sequence[Value]) -> bool:
    """Beside an index tile, NumPy takes an integer for one too."""
    flags = [is_tile_like(x) or indexing.is_table(x) or is_integer(x) for x in items]
    return sum(flag for flag, _ in itertools.groupby(flags)) <= 1


def get_item(context: TileContext, owner: Value, index: Value) -> Value:
    items = indexing.items_of(index, len(lengths_of(owner)))
    if not is_window(owner):
        return _item_of_tile(context, owner, items)
    window, indices = indexing.subscripted(context, as_window(owner), items)
    if indices or not window.lengths:
        return finished(context, load(context, window, indices, _are_adjacent(items)))
    return window.packed()


def _only_axes(lengths: Sequence[Value], items: Sequence[Value]) -> list[int | None] | None:
    """The result's axes, if an index only adds and drops axes of length 1."""
    axes, source = list[int | None](), itertools.count()
    for item in items:
        if known(item) is None or known(item) == slice(None):
            axes.append(None if known(item) is None else next(source))
        elif known(item) is not ... and not (
            is_integer(item) and known(item) in (0, -1) and known(lengths[next(source)]) == 1
        ):
            return None
    return axes


def _item_of_tile(context: TileContext, owner: Value, items: Sequence[Value]) -> Value:
    tile, indices = tile_of(context, owner), list[Any]()
    if (axes := _only_axes(tile.lengths, items)) is not None:
        part = viewed(context, tile, axes)
    else:
        window, indices = indexing.subscripted(context, indexing.tile_window(tile), items)
        access, operands, (sizes, lengths) = access_to(
            context, window, indices, _are_adjacent(items)
        )
        types = [TileType(tile.dtype, sizes)]
        part = TileRef(context.emit("take", access, [*operands, tile.handle], types)[0], lengths)
    if indices or not part.sizes:
        return finished(context, part)
    return as_view_of(context, owner, part.packed())


def as_view_of(context: TileContext, owner: Value, view: Tuple) -> Value:
    """In NumPy the two share memory, so neither may be changed while the other is held."""
    context.evaluator.aliases[view] = [owner]
    return view


def _viewed_arrays(context: TileContext, value: Value) -> set[int]:
    """The arguments of which a computed tile would be a view in NumPy."""
    if is_window(value) or type(value) is not Tuple:
        return set()
    if not is_tile_like(value):
        return {array for item in value.items for array in _viewed_arrays(context, item)}
    return {as_window(x).form.array for x in origins_of(context.evaluator, value) if is_window(x)}


def _require_no_view(context: TileContext, target: Value) -> None:
    if _viewed_arrays(context, target):
        message = "A tiled function cannot write through .reshape(), .view(), .real or .imag."
        raise error(TypeError, f"{message} Assign to a slice of the array, or take a .copy().")


def _expire_views(context: TileContext, written: int) -> None:
    """Such a view was read when it was made, but in NumPy it would show what is written now."""
    evaluator = context.evaluator
    tables: list[Any] = [frame.locals for frame in evaluator.frames]
    for table in (*tables, evaluator.cells, *evaluator.callers_cells):
        for key, held in list(table.items()):
            if any(context.may_alias(each, written) for each in _viewed_arrays(context, held)):
                table[key] = _STALE


def assigned(context: TileContext, owner: Value, index: Value, value: Value) -> Value:
    """A computed tile after `owner[index] = value`."""
    _require_no_view(context, owner)
    tile = tile_of(context, owner)
    shape, rank = (tile.sizes, tile.lengths), len(tile.sizes)
    if is_tile_like(index) and dtype_of_tile(index) is dtypes.bool_:
        if not is_number(value):
            raise error(TypeError, "Under a mask, a tile takes one number. Use np.where().")
        mask = tile_of(context, index)
        mask = with_rank(context, mask, rank, rank - len(mask.sizes))
        given = mask.packed(), filled(context, value, tile.dtype, shape).packed(), owner
        return mapped(context, np.where, given, shape=shape)[0].packed()
    items = indexing.items_of(index, rank)
    if all(known(item) in (..., slice(None)) for item in items):
        return filled(context, value, tile.dtype, shape).packed()
    window, indices = indexing.subscripted(context, indexing.tile_window(tile), items)
    access, operands, part = access_to(context, window, indices, _are_adjacent(items))
    operands += tile.handle, filled(context, value, tile.dtype, part).handle
    [handle] = context.emit("put", access, operands, [tile.handle.type])
    return TileRef(handle, tile.lengths).packed()


def store(context: TileContext, kind: str, owner: Value, index: Value, value: Value) -> None:
    """An assignment, or with the kind "add" an atomic addition."""
    items = indexing.items_of(index, len(lengths_of(owner)))
    window, indices = indexing.subscripted(context, as_window(owner), items)
    if kind == "store" and not indices and is_window(value) and _is_same(context, window, value):
        return  # as at the end of `x[i] += y`
    array: Any = context.evaluator.table_as_array(context.arrays[window.form.array])
    context.evaluator.note_write(array)
    access, operands, shape = access_to(context, window, indices, _are_adjacent(items))
    if is_number(value):
        tile = filled(context, value, dtype_of_tile(owner), shape)
    else:
        tile = fitted(
            context, converted(context, tile_of(context, value), window.form.dtype), shape
        )
    context.emit(kind, access, [*operands, tile.handle])
    _expire_views(context, window.form.array)


def _is_same(context: TileContext, window: Window, value: Value) -> bool:
    def forms(each: Window) -> Any:
        return [context.linear(context.operand(x)) for x in (*each.starts, *each.lengths)]

    other = as_window(value)
    return window.form == other.form and forms(window) == forms(other)


def in_place(context: TileContext, function: Constant, target: Value, value: Value) -> Value:
    """`target op= value`."""
    _require_no_view(context, target)
    old = tile_of(context, target)
    [new] = mapped(context, function.value, [old.packed(), value], shape=(old.sizes, old.lengths))
    if not dtypes.can_cast_same_kind(new.dtype, old.dtype):
        raise error(
            TypeError, f"The result is {new.dtype}, which cannot update {old.dtype} in place."
        )
    if not is_window(target):
        return converted(context, new, old.dtype).packed()
    store(context, "store", target, Constant(...), new.packed())
    return target

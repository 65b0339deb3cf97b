"""Reshapes and joins tiles."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.values import NONE, Constant, Tuple, Value, is_tuple, known
from numbajit.errors import error
from numbajit.tile.frontend import operations, subscripts
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.frontend.indexing import WHOLE
from numbajit.tile.frontend.library import axes_of, defines, expand_dims
from numbajit.tile.frontend.operations import filled, mapped, tile_of
from numbajit.tile.frontend.values import as_window, is_window, lengths_of, parts_of

JOINS = np.concatenate, np.stack
_ZERO = Constant(0)


def _are_equal(context: TileContext, first: Value, second: Value) -> bool:
    return context.linear(context.operand(first)) == context.linear(context.operand(second))


def _inferred(context: TileContext, old: Sequence[Value], others: Sequence[Value]) -> Value:
    """The length for which -1 stands, kept a multiple of a slice's where it is one."""
    left, divisors = list(old), []
    for length in others:
        if same := [each for each in left if _are_equal(context, each, length)]:
            left.remove(same[0])
        else:
            divisors.append(length)
    fixed = math.prod(known(each) for each in left if type(known(each)) is int)
    divisor = context.product(divisors)
    if any(known(each) == 0 for each in others):
        raise error(ValueError, "A length of -1 is ambiguous beside one of 0.")
    if type(known(divisor)) is int and fixed % known(divisor) == 0:
        varying = [each for each in left if type(known(each)) is not int]
        return context.product([*varying, Constant(fixed // known(divisor))])
    return context.compute(operator.floordiv, context.product(left), divisor)


def _unravelled(places: tuple[int, ...], new: tuple[int, ...], old: tuple[int, ...]) -> Any:
    flat, index = 0, tuple[int, ...]()
    for place, length in zip(places, new):  # noqa: B905  (kernels have no strict)
        flat = flat * length + place
    for length in old[:0:-1]:
        flat, index = flat // length, (flat % length, *index)
    return flat, *index


def _is_whole_array(value: Value) -> bool:
    if not is_window(value):
        return False
    window = as_window(value)
    is_unsliced = all(axis.size is None for axis in window.form.axes)
    return is_unsliced and all(known(start) == 0 for start in window.starts)


@defines("reshape")
def _reshape(context: TileContext, a: Value, shape: Value, *more: Value) -> Value:
    tile, items = tile_of(context, a), shape.items if is_tuple(shape) else (shape, *more)
    if _is_whole_array(a) and (len(tile.sizes) > 1 or sum(known(x) != 1 for x in items) > 1):
        raise error(TypeError, "Reshape a whole array before the call, or reshape a slice of it.")
    given = [context.integer(each, "A length") for each in items]
    new = [each if known(each) == -1 else context.size_for(each)[1] for each in given]
    if len(open_axes := [at for at, each in enumerate(new) if known(each) == -1]) > 1:
        raise error(ValueError, "Only one length can be -1.")
    for at in open_axes:
        new[at] = _inferred(context, tile.lengths, new[:at] + new[at + 1 :])
    kept = 0
    while kept < min(len(new), len(tile.sizes)) - 1 and _are_equal(
        context, new[kept], tile.lengths[kept]
    ):
        kept += 1
    old, new = tile.lengths[kept:], new[kept:]
    counts = context.product(old), context.product(new)
    had, wanted = map(known, counts)
    if type(had) is int and type(wanted) is int and had != wanted:
        raise error(ValueError, f"Cannot reshape {had} elements into {wanted}.")
    context.require_equal(*counts)
    axes = [operations.iota(context, *context.size_for(length)) for length in new]
    places = [
        operations.with_rank(context, axis, len(new), len(new) - 1 - at).packed()
        for at, axis in enumerate(axes)
    ]
    index = mapped(context, _unravelled, [Tuple(tuple(each)) for each in (places, new, old)])
    items = (*[WHOLE] * kept, *(each.packed() for each in index))
    found: Any = subscripts.get_item(context, tile.packed(), Tuple(items))
    return subscripts.as_view_of(context, a, found)


@defines("ravel")
def _ravel(context: TileContext, a: Value) -> Value:
    return _reshape(context, a, Constant(-1))


@defines("squeeze")
def _squeeze(context: TileContext, a: Value, axis: Value = NONE) -> Value:
    lengths = list(lengths_of(a))
    axes = axes_of(axis, len(lengths))
    for at in axes:
        lengths[at] = context.size_for(lengths[at])[1]
    if known(axis) is None:
        if not all(type(known(length)) is int for length in lengths):
            raise error(TypeError, "Give squeeze() an axis, as a last slice may have the length 1.")
        axes = tuple(at for at in axes if known(lengths[at]) == 1)
    if any(known(lengths[at]) != 1 for at in axes):
        raise error(ValueError, "squeeze() drops only axes whose length is always 1.")
    items = (_ZERO if at in axes else WHOLE for at in range(len(lengths)))
    return subscripts.get_item(context, a, Tuple(tuple(items)))


@defines("concatenate")
def _concatenate(context: TileContext, arrays: Value, axis: Value = _ZERO) -> Value:
    parts = [tile_of(context, each) for each in parts_of(arrays)]
    if len({len(part.sizes) for part in parts}) != 1 or known(axis) is None:
        raise error(ValueError, "concatenate() takes tiles with one number of axes, and an axis.")
    [at], ends = axes_of(axis, len(parts[0].sizes)), list[Value]([_ZERO])
    sizes, lengths = list(parts[0].sizes), list(parts[0].lengths)
    for part in parts:
        ends.append(context.compute(operator.add, ends[-1], part.lengths[at]))
        for other in set(range(len(sizes))) - {at}:
            own = part.sizes[other], part.lengths[other]
            operations.require_match(context, (sizes[other], lengths[other]), own)
    sizes[at], lengths[at] = context.size_for(ends[-1])
    dtype = functools.reduce(dtypes.promote, (part.dtype for part in parts))
    joined: Value = filled(context, _ZERO, dtype, (tuple(sizes), tuple(lengths))).packed()
    for part, start, stop in zip(parts, ends, ends[1:], strict=False):
        index = Tuple((*[WHOLE] * at, Tuple((start, stop, NONE), slice)))
        joined = subscripts.assigned(context, joined, index, part.packed())
    return joined


@defines("stack")
def _stack(context: TileContext, arrays: Value, axis: Value = _ZERO) -> Value:
    parts = (expand_dims(context, tile_of(context, x).packed(), axis) for x in parts_of(arrays))
    return _concatenate(context, Tuple(tuple(parts)), axis)

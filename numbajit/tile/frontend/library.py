"""NumPy's functions and methods on tiles. Each gets the context, and then its own arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.calls import require_known
from numbajit.compiler.frontend.values import (
    NONE,
    Constant,
    Tuple,
    Value,
    is_tuple,
    known,
)
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives.base import unchanged
from numbajit.primitives.casts import cast
from numbajit.primitives.tiles import product_types
from numbajit.tile.frontend import operations, subscripts
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.frontend.operations import (
    Shape,
    converted,
    filled,
    finished,
    mapped,
    tile_of,
    viewed,
)
from numbajit.tile.frontend.values import TileRef, as_window, dtype_of_tile, is_window, lengths_of
from numbajit.tile.ir import Sizes, TileFold, TileType

Definition = Callable[..., Value]
# These make tiles of nothing. The others apply only when an argument is a tile.
CONSTRUCTORS: dict[Any, Definition] = {}
FUNCTIONS: dict[Any, Definition] = {}
METHODS: dict[str, Definition] = {}
_FALSE, _TRUE, _ZERO, _ONE = Constant(False), Constant(True), Constant(0), Constant(1)


def defines(*names: Any) -> Callable[[Definition], Definition]:
    """A name stands for NumPy's function and for the method, where those exist."""

    def register(definition: Definition) -> Definition:
        for name in names:
            if hasattr(np.ndarray, str(name)):
                METHODS[name] = definition
            FUNCTIONS[getattr(np, name) if isinstance(name, str) else name] = definition
        return definition

    return register


def _dtype(given: Value, default: DType) -> DType:
    return default if known(given) is None else dtypes.resolve(require_known(given, "A dtype"))


def axes_of(axis: Value, rank: int) -> Sizes:
    if (given := require_known(axis, "The axis")) is None:
        return tuple(range(rank))
    given = given if isinstance(given, tuple) else (given,)
    if not all(type(each) is int and -rank <= each < rank for each in given):
        raise error(ValueError, f"The axis {known(axis)!r} is out of bounds for a {rank}-d tile.")
    if len(axes := tuple(each % rank for each in given)) != len({*axes}):
        raise error(ValueError, f"The axes {given} name one twice.")
    return axes


def _shape(context: TileContext, shape: Value) -> Shape:
    items = shape.items if is_tuple(shape) else (shape,)
    axes = [context.size_for(context.integer(item, "A tile's length")) for item in items]
    return tuple(size for size, _ in axes), tuple(length for _, length in axes)


def _full(context: TileContext, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    own = _dtype(dtype, tile_of(context, fill_value).dtype)
    return filled(context, fill_value, own, _shape(context, shape)).packed()


@defines("full_like")
def _full_like(context: TileContext, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    like = tile_of(context, a)  # nothing uses this load
    return filled(
        context, fill_value, _dtype(dtype, like.dtype), (like.sizes, like.lengths)
    ).packed()


def _define_filled(name: str, value: int) -> None:
    def new(context: TileContext, shape: Value, dtype: Value = NONE) -> Value:
        return _full(context, shape, Constant(value), Constant(_dtype(dtype, dtypes.float64)))

    def like(context: TileContext, a: Value, dtype: Value = NONE) -> Value:
        return _full_like(context, a, Constant(value), dtype)

    CONSTRUCTORS[getattr(np, name)], FUNCTIONS[getattr(np, f"{name}_like")] = new, like


def _nth(position: Any, start: int, step: int, dtype: DType) -> Any:
    return cast(start + position * step, dtype)


def _arange(
    context: TileContext, start: Value, stop: Value = NONE, step: Value = _ONE, dtype: Value = NONE
) -> Value:
    ends = (_ZERO, start) if known(stop) is None else (start, stop)
    start, stop = (context.integer(end, "In a tiled function, an end of arange()") for end in ends)
    if type(stride := require_known(step, "The step of arange()")) is not int or stride < 1:
        raise error(
            TypeError, f"In a tiled function, arange() takes a positive step, got {stride}."
        )
    size, length = context.size_for(context.compute(operator.sub, stop, start))
    if stride > 1:
        length = context.compute(operator.add, length, stride - 1)
        size, length = -(-size // stride), context.compute(operator.floordiv, length, stride)
    given = (
        operations.iota(context, size, length).packed(),
        start,
        step,
        Constant(_dtype(dtype, dtypes.int64)),
    )
    return mapped(context, _nth, given)[0].packed()


for _name, _value in (("zeros", 0), ("ones", 1), ("empty", 0)):
    _define_filled(_name, _value)
CONSTRUCTORS |= {np.full: _full, np.arange: _arange}


@defines("broadcast_to")
def _broadcast_to(context: TileContext, array: Value, shape: Value) -> Value:
    tile = tile_of(context, array)
    return filled(context, tile.packed(), tile.dtype, _shape(context, shape)).packed()


@defines("astype")
def _astype(context: TileContext, x: Value, dtype: Value, *, copy: Value = _TRUE) -> Value:
    if not require_known(copy, "copy") and _dtype(dtype, dtypes.float64) is dtype_of_tile(x):
        return x
    return mapped(context, cast, [x, Constant(_dtype(dtype, dtypes.float64))])[0].packed()


@defines("copy", "array")
def _copy(context: TileContext, a: Value, dtype: Value = NONE) -> Value:
    return _astype(context, a, Constant(_dtype(dtype, dtype_of_tile(a))))


@defines("asarray")
def _asarray(context: TileContext, a: Value, dtype: Value = NONE) -> Value:
    return a if _dtype(dtype, dtype_of_tile(a)) is dtype_of_tile(a) else _astype(context, a, dtype)


def permuted(context: TileContext, value: Value, order: Sizes) -> Value:
    if is_window(value):
        window = as_window(value)
        return window.with_axes(
            [(window.form.axes[at], window.lengths[at]) for at in order]
        ).packed()
    view = viewed(context, tile_of(context, value), order).packed()
    return subscripts.as_view_of(context, value, view)


@defines("transpose")
def transpose(context: TileContext, a: Value, *order: Value, axes: Value = NONE) -> Value:
    rank, given = len(lengths_of(a)), Tuple(order) if len(order) > 1 else (*order, axes)[0]
    found = axes_of(given, rank)[:: -1 if known(given) is None else 1]
    if len(found) != rank:
        raise error(ValueError, f"A {rank}-d tile needs {rank} axes, got {known(given)}.")
    return permuted(context, a, found)


@defines("swapaxes")
def swapaxes(context: TileContext, a: Value, axis1: Value, axis2: Value) -> Value:
    order = list(range(len(lengths_of(a))))
    [first], [second] = axes_of(axis1, len(order)), axes_of(axis2, len(order))
    order[first], order[second] = second, first
    return permuted(context, a, tuple(order))


@defines("expand_dims")
def expand_dims(context: TileContext, a: Value, axis: Value) -> Value:
    rank = len(lengths_of(a)) + (len(axis.items) if is_tuple(axis) else 1)
    new, whole = axes_of(axis, rank), Tuple((NONE, NONE, NONE), slice)
    return subscripts.get_item(
        context, a, Tuple(tuple(NONE if n in new else whole for n in range(rank)))
    )


def _folded(context: TileContext, name: str, tile: TileRef, axes: Sizes) -> TileRef:
    """With the axes kept, and in the tile's own type."""
    sizes = tuple(1 if at in axes else size for at, size in enumerate(tile.sizes))
    operands = [tile.handle, *map(context.operand, tile.lengths)]
    [handle] = context.emit("reduce", TileFold(name, axes), operands, [TileType(tile.dtype, sizes)])
    return TileRef(handle, tuple(_ONE if at in axes else x for at, x in enumerate(tile.lengths)))


def _result(
    context: TileContext, tile: TileRef, dtype: DType, axes: Sizes, keepdims: Value
) -> Value:
    kept = [at for at in range(len(tile.sizes)) if at not in axes]
    tile = converted(context, tile, dtype)
    return finished(
        context, tile if require_known(keepdims, "keepdims") else viewed(context, tile, kept)
    )


def _summed(context: TileContext, tile: TileRef, dtype: Value) -> tuple[TileRef, DType]:
    """The tile in the type in which a sum runs, and the type of the result."""
    result = _dtype(dtype, dtypes.summed_as(tile.dtype))
    tile = converted(context, tile, result)
    return converted(context, tile, dtypes.sum_accumulator(tile.dtype, result)), result


def _total(
    name: str,
    context: TileContext,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    keepdims: Value = _FALSE,
) -> Value:
    tile, result = _summed(context, tile_of(context, a), dtype)
    axes = axes_of(axis, len(tile.sizes))
    return _result(context, _folded(context, name, tile, axes), result, axes, keepdims)


def _extreme(
    name: str,
    as_type: DType | None,
    context: TileContext,
    a: Value,
    axis: Value = NONE,
    *,
    keepdims: Value = _FALSE,
) -> Value:
    tile = tile_of(context, a)
    result, axes = as_type or tile.dtype, axes_of(axis, len(tile.sizes))
    tile = converted(context, tile, dtypes.float32 if result.is_narrow_float else result)
    for length in (tile.lengths[at] for at in axes if as_type is None):  # any and all take none
        if known(length) == 0:
            raise error(ValueError, f"An empty axis has no {name}.")
        if not context.are_ordered(1, length):
            has_any = context.evaluator.truth(context.compute(operator.gt, length, 0))
            context.evaluator.require(has_any, ValueError, f"An empty axis has no {name}.")
    return _result(context, _folded(context, name, tile, axes), result, axes, keepdims)


def _mean_of(context: TileContext, tile: TileRef, axes: Sizes, ddof: Value = _ZERO) -> TileRef:
    count = context.product([tile.lengths[at] for at in axes])
    divisor = context.compute(max, context.compute(operator.sub, count, ddof), 0)
    return mapped(
        context, operator.truediv, [_folded(context, "sum", tile, axes).packed(), divisor]
    )[0]


def _averaged(context: TileContext, a: Value, dtype: Value) -> tuple[TileRef, DType]:
    tile = tile_of(context, a)
    default = tile.dtype if tile.dtype.kind in "fc" else dtypes.float64
    return _summed(context, tile, Constant(_dtype(dtype, default)))


@defines("mean")
def _mean(
    context: TileContext,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    keepdims: Value = _FALSE,
) -> Value:
    tile, result = _averaged(context, a, dtype)
    axes = axes_of(axis, len(tile.sizes))
    return _result(context, _mean_of(context, tile, axes), result, axes, keepdims)


def _squared_distance(x: Any, mean: Any) -> Any:
    return ((x - mean) * (x - mean).conjugate()).real


def _spread(
    finish: Any,
    context: TileContext,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    ddof: Value = _ZERO,
    keepdims: Value = _FALSE,
) -> Value:
    tile, result = _averaged(context, a, dtype)
    axes = axes_of(axis, len(tile.sizes))
    mean = _mean_of(context, tile, axes)
    [squares] = mapped(context, _squared_distance, [tile.packed(), mean.packed()])
    [spread] = mapped(context, finish, [_mean_of(context, squares, axes, ddof).packed()])
    return _result(context, spread, result.real, axes, keepdims)


def _candidate(x: Any, best: Any, position: Any, none: int) -> Any:
    return np.where((x == best) | (x != x), position, none)


def _position_of(
    name: str, context: TileContext, a: Value, axis: Value = NONE, *, keepdims: Value = _FALSE
) -> Value:
    tile = tile_of(context, a)
    axes, position = axes_of(axis, rank := len(tile.sizes)), _ZERO
    for at in axes:
        along = operations.iota(context, tile.sizes[at], tile.lengths[at])
        place = operations.with_rank(context, along, rank, rank - 1 - at).packed()
        position = mapped(context, _nth_of, [position, tile.lengths[at], place])[0].packed()  # type: ignore[assignment]
    best = _extreme(name, None, context, tile.packed(), axis, keepdims=_TRUE)
    none = Constant(dtypes.int32.limits[1])
    [found] = mapped(context, _candidate, [tile.packed(), best, position, none])
    return _result(context, _folded(context, "min", found, axes), dtypes.int64, axes, keepdims)


def _nth_of(outer: Any, length: int, inner: Any) -> Any:
    return cast(outer * length + inner, dtypes.int32)


def _running(
    name: str, context: TileContext, a: Value, axis: Value = NONE, dtype: Value = NONE
) -> Value:
    tile, result = _summed(context, tile_of(context, a), dtype)
    if len(axes := axes_of(axis, len(tile.sizes))) != 1:
        raise error(TypeError, f"On a {len(tile.sizes)}-d tile, cum{name}() needs an axis.")
    [handle] = context.emit("scan", TileFold(name, axes), [tile.handle], [tile.handle.type])
    return converted(context, TileRef(handle, tile.lengths), result).packed()


for _name in ("sum", "prod"):
    defines(_name)(functools.partial(_total, _name))
    defines(f"cum{_name}")(functools.partial(_running, _name))
for _name, _test in (("min", "all"), ("max", "any")):
    defines(_name, f"a{_name}")(functools.partial(_extreme, _name, None))
    defines(_test)(functools.partial(_extreme, _name, dtypes.bool_))
    defines(f"arg{_name}")(functools.partial(_position_of, _name))
defines("var")(functools.partial(_spread, unchanged))
defines("std")(functools.partial(_spread, np.sqrt))


def dot(
    context: TileContext, a: Value, b: Value, total: Value = NONE, *, precision: Value = NONE
) -> Value:
    left, right = tile_of(context, a), tile_of(context, b)
    if len(left.sizes) != 2 or len(right.sizes) != 2:
        message = f"dot() takes two matrices, got sizes {left.sizes} and {right.sizes}."
        raise error(ValueError, message)
    depths = (left.sizes[1], left.lengths[1]), (right.sizes[0], right.lengths[0])
    operations.require_match(context, *depths)
    common, dtype = product_types(left.dtype, right.dtype, require_known(precision, "precision"))
    shape = (left.sizes[0], right.sizes[1]), (left.lengths[0], right.lengths[1])
    start = None if known(total) is None else tile_of(context, total)
    if start is None or start.handle.type != TileType(dtype, shape[0]):
        zeros = filled(context, _ZERO, dtype, shape).packed()
        product = dot(context, left.packed(), right.packed(), zeros, precision=precision)
        return product if start is None else context.compute(operator.add, total, product)
    _, lengths = operations.broadcast(context, [(start.sizes, start.lengths), shape])
    operands = [*(converted(context, x, common).handle for x in (left, right)), start.handle]
    operands += map(context.operand, (*lengths, left.lengths[1]))
    [handle] = context.emit("dot", known(precision), operands, [start.handle.type])
    return TileRef(handle, lengths).packed()


@defines("dot", "matmul", operator.matmul)
def matmul(context: TileContext, a: Value, b: Value) -> Value:
    left, right = tile_of(context, a), tile_of(context, b)
    result = dtypes.promote(left.dtype, right.dtype)
    ranks = len(left.sizes), len(right.sizes)
    if ranks == (2, 2):
        product = tile_of(context, dot(context, left.packed(), right.packed()))
        return converted(context, product, result).packed()
    if not {*ranks} <= {1, 2}:
        raise error(
            TypeError, f"Tiles multiply as matrices or vectors, got {ranks[0]} and {ranks[1]} axes."
        )
    depths = (left.sizes[-1], left.lengths[-1]), (right.sizes[0], right.lengths[0])
    operations.require_match(context, *depths)
    wide = product_types(left.dtype, right.dtype, None)[1]
    left = viewed(context, left, [0, None]) if ranks == (1, 2) else left
    factors = [converted(context, each, wide).packed() for each in (left, right)]
    [terms], axes = mapped(context, operator.mul, factors), (ranks[0] - 1,)
    return _result(context, _folded(context, "sum", terms, axes), result, axes, _FALSE)


@defines("outer")
def _outer(context: TileContext, a: Value, b: Value) -> Value:
    left, right = tile_of(context, a), tile_of(context, b)
    if (len(left.sizes), len(right.sizes)) != (1, 1):
        raise error(TypeError, "On tiles, outer() takes two vectors.")
    return context.compute(operator.mul, viewed(context, left, [0, None]).packed(), right.packed())

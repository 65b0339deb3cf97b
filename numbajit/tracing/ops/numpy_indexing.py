"""NumPy's, CuPy's and `jax.numpy`'s spellings of gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.describing import is_number
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.ops import gathers, operations, rearranging, scatters, shaping, subscripts
from numbajit.tracing.ops.gathers import array, axis_of, computed, index_array
from numbajit.tracing.ops.rearranging import with_extent
from numbajit.tracing.ops.shaping import integer, integers

_ABSENT: Any = object()


def _is_number(value: Any) -> bool:
    return is_number(value) or isinstance(value, NumberTracer)


def _piece(trace: Trace, value: Any) -> ArrayTracer:
    """An array, or the one that NumPy makes of a number or a list of them."""
    is_list = type(value) in (list, tuple)
    numbers = value if is_list else [value]
    if trace.dialect.has_scalars and all(map(_is_number, numbers)):
        if len(numbers) != 1:
            return _piece(trace, breakpoints.library_call(trace, "array", np.array, (value,), {}))
        dtype = trace.dialect.dtype(type(operations.sample_of(numbers[0])))
        return operations.filled(trace, (1,) * is_list, dtype, numbers[0], None)
    if not isinstance(x := trace.own(value), ArrayTracer):
        raise Unfusable
    return x


def pieces(trace: Trace, arrays: Any) -> list[ArrayTracer]:
    if type(arrays) not in (list, tuple) or not any(
        isinstance(trace.own(x), ArrayTracer) for x in arrays
    ):
        raise Unfusable
    return [_piece(trace, x) for x in arrays]


def along_or_flat(trace: Trace, a: Any, axis: Any) -> tuple[ArrayTracer, int]:
    x = array(trace, a)
    return (
        (shaping.reshaped(trace, x, [-1]), 0) if axis is None else (x, axis_of(axis, len(x._shape)))
    )


def _concatenate(trace: Trace, arrays: Any, /, axis: Any = 0) -> ArrayTracer:
    given = pieces(trace, arrays)
    if axis is None:
        given, axis = [shaping.reshaped(trace, x, [-1]) for x in given], 0
    return rearranging.concatenated(trace, given, axis)


def _append(trace: Trace, arr: Any, values: Any, axis: Any = None) -> ArrayTracer:
    return _concatenate(trace, (arr, values), axis)


def _stack(trace: Trace, arrays: Any, axis: Any = 0) -> ArrayTracer:
    return rearranging.concatenated(trace, pieces(trace, arrays), axis, is_stack=True)


def _stacking(axis: int | None, widened: Callable[[Shape], Shape]) -> Callable[..., Any]:
    """`hstack` and its kin, which first give each array enough axes."""

    def stack(trace: Trace, tup: Any) -> ArrayTracer:
        given = [shaping.reshaped(trace, x, widened(x._shape)) for x in pieces(trace, tup)]
        along = int(len(given[0]._shape) > 1) if axis is None else axis
        return rearranging.concatenated(trace, given, along)

    return stack


def _split(is_exact: bool, trace: Trace, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    x = array(trace, ary)
    extent = x._shape[axis := axis_of(axis, len(x._shape))]
    if type(indices_or_sections) in (list, tuple):
        cuts = list(integers(indices_or_sections))
    else:
        cuts = rearranging.even_cuts(extent, parts := integer(indices_or_sections))
        if is_exact and extent % parts:
            raise Unfusable
    if not trace.dialect.is_mutable and not all(0 <= cut <= extent for cut in cuts):
        raise Unfusable
    return rearranging.split(trace, x, cuts, axis)


def unstack(trace: Trace, x: Any, /, *, axis: Any = 0) -> tuple[ArrayTracer, ...]:
    x = array(trace, x)
    before = (slice(None),) * (axis := axis_of(axis, len(x._shape)))
    return tuple(shaping.indexed(trace, x, (*before, at)) for at in range(x._shape[axis]))


def _pad(
    trace: Trace,
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = _ABSENT,
) -> ArrayTracer:
    x = gathers.array(trace, array)
    given = pad_width if type(pad_width) in (list, tuple) else [pad_width]
    is_nested = all(type(pair) in (list, tuple) for pair in given)
    pairs = list(map(integers, given if is_nested else [given]))
    widths = [pair * (2 if len(pair) == 1 else 1) for pair in pairs] * (
        len(x._shape) if len(pairs) == 1 else 1
    )
    fits = len(widths) == len(x._shape) and all(
        len(pair) == 2 and min(pair) >= 0 for pair in widths
    )
    if not (fits and widths and type(mode) is str) or (
        mode != "constant" and constant_values is not _ABSENT
    ):
        raise Unfusable
    backwards = tuple(reversed(range(len(x._shape))))
    is_fortran = x._layout.strides == StridedLayout.dense(x._shape, backwards).strides
    order = backwards if is_fortran and not shaping.is_contiguous(x) else None
    value = False if constant_values is _ABSENT else constant_values
    return rearranging.padded(trace, x, widths, mode, value, order)


def roll(trace: Trace, a: Any, shift: Any, axis: Any = None, order: Any = _ABSENT) -> ArrayTracer:
    x = array(trace, a)
    shifts, axes = (list(y) if type(y) in (list, tuple) else [y] for y in (shift, axis))
    if axis is None:
        flat = roll(trace, shaping.reshaped(trace, x, [-1]), shift, 0)
        return shaping.reshaped(trace, flat, x._shape)
    count = max(len(shifts), len(axes))
    shifts, axes = (each * count if len(each) == 1 else each for each in (shifts, axes))
    if len(shifts) != len(axes):
        raise Unfusable
    axes = [axis_of(each, len(x._shape)) for each in axes]
    return rearranging.rolled(
        trace, x, shifts, axes, x._layout.order if order is _ABSENT else order
    )


def diff(
    trace: Trace, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = _ABSENT, append: Any = _ABSENT
) -> ArrayTracer:
    x, n = array(trace, a), integer(n)
    before = (slice(None),) * (axis := axis_of(axis, len(x._shape)))
    if not 0 < n < x._shape[axis]:
        raise Unfusable
    if prepend is not _ABSENT or append is not _ABSENT:
        parts = [_piece(trace, y) for y in (prepend, x, append) if y is not _ABSENT]
        edge = with_extent(x._shape, axis, 1)
        widens = trace.dialect.module_name != "torch"
        parts = [shaping.broadcast(trace, y, edge) if widens and not y._shape else y for y in parts]
        x = rearranging.concatenated(trace, parts, axis)
    for _ in range(n):
        ends = (
            shaping.basic_index(trace, x, (*before, part)) for part in (slice(1, None), slice(-1))
        )
        x = operations.mapped(trace, "not_equal" if x._dtype is dtypes.bool_ else "subtract", *ends)
    return x


def _tile(trace: Trace, A: Any, reps: Any) -> ArrayTracer:
    if set(counts := integers(reps)) <= {1}:  # a copy, which keeps the layout
        raise Unfusable
    return rearranging.tiled(trace, array(trace, A), counts)


def repeat(trace: Trace, a: Any, repeats: Any, axis: Any = None) -> ArrayTracer:
    x, axis = along_or_flat(trace, a, axis)
    return rearranging.repeated(trace, x, integer(repeats), axis)


def _triangle(name: str, trace: Trace, m: Any, k: Any = 0) -> ArrayTracer:
    x = array(trace, m)
    order = gathers.order_like(trace, lambda module, sample: getattr(module, name)(sample), [x])
    return rearranging.triangle(trace, x, integer(k), name == "tril", order)


def _arange(trace: Trace, *limits: Any, step: Any = None, dtype: Any = None) -> ArrayTracer:
    return rearranging.progression(trace, limits, step, dtype)


def _take(
    trace: Trace, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise"
) -> ArrayTracer:
    x, axis = along_or_flat(trace, a, axis)
    index = index_array(trace, subscripts.listed(trace, indices))
    extent = x._shape[axis]
    if mode == "raise":
        return gathers.taken(trace, x, gathers.checked(trace, index, extent, wraps=True), axis)
    if mode not in ("wrap", "clip") or not trace.dialect.has_scalars:
        raise Unfusable

    def node() -> Any:
        found = operations.cast_node(trace, trace.array_node(index), dtypes.int64)
        if mode == "wrap":
            return computed(trace, "remainder", found, extent)
        return computed(trace, "minimum", computed(trace, "maximum", found, 0), extent - 1)

    return gathers.taken(trace, x, node, axis)


def matched(
    trace: Trace, arr: Any, indices: Any, axis: Any
) -> tuple[ArrayTracer, ArrayTracer, int]:
    """An array and its indices along an axis, broadcast along the other axes."""
    (x, axis), index = along_or_flat(trace, arr, axis), index_array(trace, indices)
    if len(x._shape) != len(index._shape):
        raise Unfusable
    shape = operations.broadcast_shapes(*(with_extent(y._shape, axis, 1) for y in (x, index)))
    if (wanted := with_extent(shape, axis, x._shape[axis])) != x._shape:  # else it stays writable
        x = shaping.broadcast(trace, x, wanted)
    index = shaping.broadcast(trace, index, with_extent(shape, axis, index._shape[axis]))
    return x, index, axis


def _take_along_axis(trace: Trace, arr: Any, indices: Any, axis: Any) -> ArrayTracer:
    x, index, along = matched(trace, arr, indices, axis)
    given = [x, index_array(trace, indices)]
    order = gathers.order_like(
        trace, lambda _, *samples: np.take_along_axis(*samples, along), given
    )
    return gathers.taken_along(trace, x, index, along, True, order)


def _put_along_axis(trace: Trace, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, index, axis = matched(trace, arr, indices, integer(axis))
    scatters.along(trace, x, "set", index, values, axis, wraps=True)


def _fill_diagonal(trace: Trace, a: Any, val: Any) -> None:
    """The library's is the quicker, but has no derivative."""
    x, val = array(trace, a), trace.own(val)
    length = min(x._shape, default=0)
    is_whole = getattr(val, "_shape", ()) in ((), (length,))
    if not (trace.memory.history and len(x._shape) == 2 and is_whole):
        raise Unfusable
    places = _arange(trace, length)
    subscripts.set_item(trace, x, (places, places), val)


def _bincount(trace: Trace, x: Any, /, weights: Any = None, minlength: Any = 0) -> ArrayTracer:
    index = index_array(trace, x)
    if weights is not None:
        weights = operations.converted(trace, array(trace, weights), dtypes.float64, None)
    return scatters.counts(trace, index, weights, integer(minlength))


def _subtract_at(trace: Trace, x: Any, index: Any, value: Any, /) -> None:
    if array(trace, value)._dtype is not array(trace, x)._dtype:
        raise Unfusable
    subscripts.update("add", trace, x, index, operations.mapped(trace, "negative", value))


def _flipped(axis: int, trace: Trace, m: Any) -> ArrayTracer:
    return shaping.flipped(trace, array(trace, m), axis)


# PyTorch spells these alike.
STACKS = {
    "hstack": _stacking(None, lambda shape: shape or (1,)),
    "vstack": _stacking(0, lambda shape: (1,) * (2 - len(shape)) + shape),
    "column_stack": _stacking(1, lambda shape: shape + (1,) * (2 - len(shape))),
    "dstack": _stacking(
        2, lambda shape: (1,) * (len(shape) < 2) + (shape or (1,)) + (1,) * (len(shape) < 3)
    ),
    "flipud": partial(_flipped, 0),
    "fliplr": partial(_flipped, 1),
}
METHODS: dict[str, Any] = {"take": _take, "repeat": repeat}
FUNCTIONS: dict[str, Any] = {
    **METHODS,
    **STACKS,
    **dict.fromkeys(("concatenate", "concat"), _concatenate),
    "append": _append,
    "stack": _stack,
    "split": partial(_split, True),
    "array_split": partial(_split, False),
    "unstack": unstack,
    "pad": _pad,
    "roll": lambda trace, a, shift, axis=None: roll(trace, a, shift, axis),
    "diff": diff,
    "tile": _tile,
    **{name: partial(_triangle, name) for name in ("tril", "triu")},
    "arange": _arange,
    "take_along_axis": _take_along_axis,
    "put_along_axis": _put_along_axis,
    "fill_diagonal": _fill_diagonal,
    "bincount": _bincount,
}
# For each ufunc, its method `at`.
AT: dict[str, Any] = {
    "add": partial(subscripts.update, "add"),
    "subtract": _subtract_at,
    "minimum": partial(subscripts.update, "min"),
    "maximum": partial(subscripts.update, "max"),
}

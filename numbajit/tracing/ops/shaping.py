"""Views and reshapes of stand-ins."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from numbajit.arrays.strided import (
    BROADCAST,
    INDEX,
    RESHAPE,
    TRANSPOSE,
    Shape,
    StridedLayout,
    ViewOp,
)
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Detach, NoGradView, Unfusable
from numbajit.tracing.ops import operations


def integer(value: Any) -> int:
    """An argument as an integer. A run-time number gets a guard on its value."""
    if isinstance(value, ArrayTracer | bool) or hasattr(type(value), "__len__"):
        raise Unfusable
    try:
        return operator.index(value)
    except TypeError:
        raise Unfusable from None


def integers(*given: Any) -> Shape:
    """The arguments as integers, whether they are several or one sequence."""
    return tuple(
        map(integer, given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)
    )


def axes_of(given: Any, ndim: int) -> Shape:
    axes = integers(given)
    if not all(-ndim <= axis < ndim for axis in axes) or len({a % ndim for a in axes}) < len(axes):
        raise Unfusable
    return tuple(axis % ndim for axis in axes)


def viewed(trace: Trace, x: ArrayTracer, view: ViewOp) -> ArrayTracer:
    if x._is_scalar:
        x = operations.converted(trace, x, x._dtype, None)
    if (layout := x._layout.viewed(view)) is None:
        copy = operations.converted(trace, x, x._dtype, None)
        return viewed(trace, copy, view)
    views, x._is_used = (*x._views, view), True
    if not trace.dialect.records_gradients() and (kind := _outlasting_no_grad(trace, x, views)):
        views = *views, kind(TRANSPOSE, tuple(range(len(layout.shape))))
    return trace.array_class(trace, x._storage, views, layout, x._is_weak)


def _outlasting_no_grad(
    trace: Trace, x: ArrayTracer, views: Sequence[ViewOp]
) -> type[Detach] | None:
    """What keeps a gradient from passing through a view, once gradients are recorded again."""
    memory, dialect, base = trace.memory, trace.dialect, trace.values.get(x._storage.slot)
    if dialect.has_autograd and trace.recording.note(lambda: dialect.is_tracked(base)):
        is_detached = memory.history or any(type(view) is Detach for view in views)
        return Detach if is_detached else NoGradView
    is_paused = memory.history and memory.history.is_paused
    return Detach if is_paused or memory.autograd.is_tracked else None


def basic_index(trace: Trace, x: ArrayTracer, index: Any) -> ArrayTracer:
    """The view that integers, slices, `...` and None select."""
    items = list(index) if type(index) is tuple else [index]
    used = sum(item is not None and item is not ... for item in items)
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if len(ellipses) > 1 or used > len(x._shape):
        raise Unfusable
    if any(
        isinstance(item, ArrayTracer | list) or hasattr(type(item), "__len__") for item in items
    ):
        raise Unfusable
    split = ellipses[0] if ellipses else len(items)
    items[split : split + 1] = [slice(None)] * (len(x._shape) - used)
    extents, plain = iter(x._shape), list[Any]()
    for item in items:
        if item is None:
            plain.append(None)
            continue
        if isinstance(item, slice):
            bounds = item.start, item.stop, item.step
            item = slice(*(None if bound is None else integer(bound) for bound in bounds))
            if trace.dialect.module_name == "torch" and (item.step or 1) < 0:
                raise Unfusable
        try:
            plain.append(range(next(extents))[item if isinstance(item, slice) else integer(item)])
        except (IndexError, ValueError):
            raise Unfusable from None
    return viewed(trace, x, ViewOp(INDEX, tuple(plain)))


def indexed(trace: Trace, x: ArrayTracer, index: Any) -> ArrayTracer:
    view = basic_index(trace, x, index)
    has_ellipsis = any(item is ... for item in (index if type(index) is tuple else [index]))
    if trace.dialect.has_scalars and not view._shape and not has_ellipsis:
        return trace.new(trace.array_node(view))
    return view


def transposed(trace: Trace, x: ArrayTracer, axes: Any = None) -> ArrayTracer:
    ndim = len(x._shape)
    order = tuple(reversed(range(ndim))) if axes is None else axes_of(axes, ndim)
    if len(order) != ndim or x._is_scalar:
        raise Unfusable
    return viewed(trace, x, ViewOp(TRANSPOSE, order))


def swapped(trace: Trace, x: ArrayTracer, first: Any, second: Any) -> ArrayTracer:
    order = list(range(len(x._shape)))
    [one], [other] = (axes_of(axis, len(order)) for axis in (first, second))
    order[one], order[other] = other, one
    return transposed(trace, x, order)


def moved(trace: Trace, x: ArrayTracer, source: Any, destination: Any) -> ArrayTracer:
    ndim = len(x._shape)
    sources, places = axes_of(source, ndim), axes_of(destination, ndim)
    if len(sources) != len(places):
        raise Unfusable
    rest, fixed = (
        (a for a in range(ndim) if a not in sources),
        dict(zip(places, sources, strict=True)),
    )
    return transposed(trace, x, [fixed[a] if a in fixed else next(rest) for a in range(ndim)])


def reshaped(
    trace: Trace, x: ArrayTracer, shape: Sequence[int], must_be_view: bool = False
) -> ArrayTracer:
    size, known = x._layout.size, math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) == 1 and known > 0:
        shape = [size // known if extent == -1 else extent for extent in shape]
    if math.prod(shape) != size or min(shape, default=0) < 0 or (x._is_scalar and not shape):
        raise Unfusable
    view = ViewOp(RESHAPE, tuple(shape))
    if must_be_view and x._layout.viewed(view) is None:
        raise Unfusable
    return viewed(trace, x, view)


def is_contiguous(x: ArrayTracer) -> bool:
    return x._layout._replace(offset=0) == StridedLayout.dense(x._shape) or not x._layout.size


def contiguous(trace: Trace, x: ArrayTracer) -> ArrayTracer:
    return x if is_contiguous(x) else operations.converted(trace, x, x._dtype, None)


def expanded(trace: Trace, x: ArrayTracer, axis: Any) -> ArrayTracer:
    ndim = len(x._shape) + len(added := integers(axis))
    places, own = axes_of(added, ndim), iter(x._shape)
    return reshaped(trace, x, [1 if a in places else next(own) for a in range(ndim)])


def squeezed(trace: Trace, x: ArrayTracer, axis: Any = None, is_strict: bool = True) -> ArrayTracer:
    ndim = len(x._shape)
    axes = range(ndim) if axis is None else axes_of(axis, ndim)
    if is_strict and axis is not None and any(x._shape[a] != 1 for a in axes):
        raise Unfusable
    if is_strict and not any(x._shape[a] == 1 for a in axes):
        return x
    return reshaped(trace, x, [n for a, n in enumerate(x._shape) if n != 1 or a not in axes])


def broadcast(trace: Trace, x: ArrayTracer, shape: Shape) -> ArrayTracer:
    if operations.broadcast_shapes(x._shape, shape) != shape:
        raise Unfusable
    return viewed(trace, x, ViewOp(BROADCAST, shape))


def flipped(trace: Trace, x: ArrayTracer, axis: Any = None) -> ArrayTracer:
    if trace.dialect.has_scalars and not x._shape:  # NumPy gives a scalar
        raise Unfusable
    axes = range(len(x._shape)) if axis is None else axes_of(axis, len(x._shape))
    steps = (range(n)[::-1] if a in axes else range(n) for a, n in enumerate(x._shape))
    view = viewed(trace, x, ViewOp(INDEX, tuple(steps)))
    is_copied = trace.dialect.module_name == "torch"
    return (
        operations.converted(trace, view, x._dtype, trace.dialect.copy_order(x._layout))
        if is_copied
        else view
    )

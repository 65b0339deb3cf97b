"""`x[index]`, read and written."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node
from numbajit.tracing.ops import gathers, operations, scatters, shaping, writes


def _items(index: Any) -> list[Any]:
    return list(index) if type(index) is tuple else [index]


def _is_list_of_integers(item: Any) -> bool:
    return type(item) is list and bool(item) and all(type(number) is int for number in item)


def _has_integer_arrays(trace: Trace, index: Any) -> bool:
    items = map(trace.own, _items(index))
    return any(
        _is_list_of_integers(item) or (isinstance(item, ArrayTracer) and item._dtype.is_integer)
        for item in items
    )


def listed(trace: Trace, value: Any) -> Any:
    """A list of integers as an array beside the arguments. Anything else is left as it is."""
    if (
        not _is_list_of_integers(value)
        or not trace.dialect.has_views
        or not trace.dialect.is_mutable
    ):
        return value
    options = {"device": trace.anchor.device} if trace.dialect.module_name == "torch" else {}
    convert = sys.modules[trace.dialect.module_name].asarray
    return breakpoints.library_call(trace, "asarray", convert, (value,), options)


class _Subscript:
    """An index as a view, and a gather from that whose result has `shape`."""

    def __init__(self, trace: Trace, x: ArrayTracer, index: Any) -> None:
        self.trace, items = trace, [trace.own(listed(trace, item)) for item in _items(index)]
        is_array = [isinstance(item, ArrayTracer) for item in items]
        self.arrays = [gathers.index_array(trace, i) for i in items if isinstance(i, ArrayTracer)]
        basic = [slice(None) if isinstance(item, ArrayTracer) else item for item in items]
        self.view = gathers.array(trace, shaping.basic_index(trace, x, tuple(basic)))
        skipped = len(x._shape) - sum(item is not None and item is not ... for item in items)
        # An array without axes is an integer to some libraries, and gives a view.
        if not all(each._shape for each in self.arrays) or x._is_scalar:
            raise Unfusable
        widths = [skipped if i is ... else int(i is None or isinstance(i, slice)) for i in basic]
        axes = [sum(widths[:at]) for at in range(len(items)) if is_array[at]]
        # NumPy counts integers among the arrays here, where PyTorch has applied them already.
        marks = [
            at for at, item in enumerate(items) if is_array[at] or not (widths[at] or item is ...)
        ]
        marks = axes if trace.dialect.module_name == "torch" else marks
        self.first = axes[0] if marks[-1] - marks[0] < len(marks) else 0
        if self.first != axes[0] and not skipped and any(item is ... for item in items):
            raise Unfusable
        self.common = operations.common_shape(self.arrays)
        rest = [n for axis, n in enumerate(self.view._shape) if axis not in axes]
        self.shape = *rest[: self.first], *self.common, *rest[self.first :]
        free = iter([*range(self.first), *range(self.first + len(self.common), len(self.shape))])
        self.places = [None if a in axes else next(free) for a in range(len(self.view._shape))]
        self._checked: list[Callable[[], Node]] = [
            gathers.checked(trace, each, self.view._shape[axis], wraps=True)
            for each, axis in zip(self.arrays, axes, strict=True)
        ]

    def indices(self) -> list[Node]:
        end = self.first + len(self.common)
        nodes = [node() for node in self._checked]
        return [gathers.spread(self.trace, x, self.shape, end - len(x.shape)) for x in nodes]

    def on_samples(self, module: Any, view: Any, *arrays: Any) -> Any:
        """The same gather of tiny arrays, which tells how the library lays its result out."""
        rest = iter(arrays)
        items = [next(rest) if place is None else slice(None) for place in self.places]
        if self.first < self.places.index(None):  # a leading integer brings the arrays' axes there
            return view[None][(0, *items)]
        return view[tuple(items)]


def get_item(trace: Trace, x: ArrayTracer, index: Any) -> ArrayTracer:
    if not _has_integer_arrays(trace, index):
        return shaping.indexed(trace, x, index)
    at = _Subscript(trace, x, index)
    order = gathers.order_like(trace, at.on_samples, [at.view, *at.arrays])
    source = operations.nodes_of(trace, [at.view, *at.arrays], ())[0]
    return trace.new(gathers.gathered(trace, source, at.shape, at.places, at.indices()), order)


def update(op: str, trace: Trace, x: Any, index: Any, value: Any, /) -> None:
    """`x[index] = value` for "set", and otherwise as a ufunc's `at`."""
    if not _has_integer_arrays(trace, index):
        raise Unfusable
    at = _Subscript(trace, gathers.array(trace, x), index)
    # Of two values for one place the later stays, in an order that follows these in memory.
    walked = [value, *at.arrays] if isinstance(value := trace.own(value), ArrayTracer) else []
    is_reordered = any(y._layout.order != tuple(range(len(y._shape))) for y in walked)
    if op == "set" and at.common[1:] and is_reordered:
        raise Unfusable
    scatters.scatter(trace, at.view, op, value, at.shape, at.places, at.indices)


def set_item(trace: Trace, x: ArrayTracer, index: Any, value: Any) -> None:
    if x._is_scalar:
        raise Unfusable
    if isinstance(index, ArrayTracer) and (index._dtype.kind, index._shape) == ("b", x._shape):
        writes.into(trace, x, lambda: writes.with_mask_filled(trace, x, index, value))
    elif _has_integer_arrays(trace, index):
        update("set", trace, x, index, value)
    else:
        writes.assign(trace, shaping.basic_index(trace, x, index), value)

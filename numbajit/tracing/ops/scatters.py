"""Writes to stand-ins at arrays of indices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import Shape
from numbajit.arrays.view import offset_range
from numbajit.schedules.scatter import Scattering
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Gathering, Node, offset_type
from numbajit.tracing.ops import gathers, operations, writes
from numbajit.tracing.ops.gathers import computed


def _require_fusable(trace: Trace, x: ArrayTracer, op: str, value: Any, shape: Shape) -> None:
    is_torch, is_array = trace.dialect.module_name == "torch", isinstance(value, ArrayTracer)
    has_atomics = x._dtype.kind in "iuf" and x._dtype.itemsize >= 4
    if (
        (op != "set" and not has_atomics)
        or x._storage.readonly
        or trace.memory.is_shared(x._storage)
    ):
        raise Unfusable
    writes.require_writable(trace, x)
    if gathers.forbids_atomics(trace):
        raise Unfusable
    if not is_array:
        return
    if is_torch:
        fits = value._dtype is x._dtype and value._storage is not x._storage
    elif op == "set":
        fits = value._dtype.kind != "c" or x._dtype.kind == "c"
    else:
        fits = dtypes.promote(x._dtype, value._dtype) is x._dtype
    if not fits or operations.broadcast_shapes(value._shape, shape) != shape:
        raise Unfusable


def scatter(
    trace: Trace,
    x: ArrayTracer,
    op: str,
    value: Any,
    shape: Shape,
    places: Sequence[int | None],
    indices: Callable[[], Sequence[Node]],
) -> None:
    """Combine values of `shape` into the elements of `x` that such a gather would read."""
    _require_fusable(trace, x, op, value := trace.own(value), shape)
    trace.memory.prepare_scatter(x._storage)
    if isinstance(value, ArrayTracer):
        trace.memory.read(value._storage)
    nodes, layout = indices(), x._layout
    if isinstance(value, ArrayTracer):
        values = operations.cast_node(trace, trace.array_node(value, shape), x._dtype)
    else:
        values = operations.number_as(trace, value, x._dtype, shape)
    low, high = offset_range(layout.shape, layout.strides)
    with_type = functools.partial(
        computed, trace, dtype=offset_type(abs(layout.offset) + high - low)
    )
    offsets = gathers.counted(
        trace, Gathering(tuple(places), (0,) * len(places)).placed(layout, shape)
    )
    steps = [step for step, place in zip(layout.strides, places, strict=True) if place is None]
    for index, step in zip(nodes, steps, strict=True):
        offsets = with_type(
            "add", offsets, index if step == 1 else with_type("multiply", index, step)
        )
    free = () if layout.may_overlap_itself else tuple(a for a in places if a is not None)
    node = trace.node("scatter", [values, offsets], Scattering(op, free), shape, x._dtype)
    writes.require_untracked(trace, x, node, is_whole=False)
    trace.memory.scatter(x._storage, layout, node)


def along(
    trace: Trace, x: ArrayTracer, op: str, index: ArrayTracer, value: Any, axis: int, wraps: bool
) -> None:
    """The write that matches `gathers.taken_along`."""
    node = gathers.checked(trace, index, x._shape[axis], wraps)
    places = gathers.all_but(axis, len(x._shape))
    scatter(trace, x, op, value, index._shape, places, lambda: [node()])


def counts(
    trace: Trace, index: ArrayTracer, weights: ArrayTracer | None, least: int
) -> ArrayTracer:
    """`bincount`, with the weights' type."""
    if (
        len(index._shape) != 1
        or least < 0
        or (weights is not None and weights._shape != index._shape)
    ):
        raise Unfusable
    length = gathers.measured(trace, index, 0, lambda largest: max(largest + 1, least))
    if length is None or offset_type(length) is dtypes.int64:
        raise Unfusable
    bins = operations.filled(
        trace, (length,), dtypes.int64 if weights is None else weights._dtype, 0, None
    )
    value = 1 if weights is None else weights
    scatter(trace, bins, "add", value, index._shape, [None], lambda: [trace.array_node(index)])
    return bins

"""Writes to stand-ins and to their views, and which of those are left to the library."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numbajit import dtypes
from numbajit.arrays.strided import StridedLayout
from numbajit.errors import caller, error
from numbajit.tracing.capture import parts
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Detach, Unfusable
from numbajit.tracing.graph import Node
from numbajit.tracing.ops import operations

_MOST_OVERLAP_WORK = 1000


def require_writable(trace: Trace, target: ArrayTracer) -> None:
    if not trace.dialect.is_mutable or target._is_scalar or target._layout.repeats:
        raise Unfusable
    array = trace.values.get(target._storage.slot)
    if target._is_readonly_view or trace.recording.note(
        lambda: trace.dialect.refuses_writes(array)
    ):
        raise Unfusable
    parts.share(trace, [target._storage])
    if reason := target._storage.readonly:
        raise error(ValueError, f"Cannot write to this array: {reason}.", caller())


def require_apart(trace: Trace, target: Any, operands: Iterable[Any]) -> None:
    """Leave to PyTorch a write that overlaps an operand in part.

    NumPy reads such an operand first. PyTorch raises, or else reads what it has just written.
    """
    if trace.dialect.module_name != "torch" or not isinstance(x := trace.own(target), ArrayTracer):
        return
    for y in map(trace.own, operands):
        if not isinstance(y, ArrayTracer):
            continue
        if y._storage is not x._storage:
            if trace.memory.is_shared(x._storage) and trace.memory.is_shared(y._storage):
                raise Unfusable
        elif y._layout != x._layout and _may_share_elements(x._layout, y._layout):
            raise Unfusable


def _may_share_elements(*layouts: StridedLayout) -> bool:
    # NumPy solves this from addresses and strides alone, so the views need no memory.
    origin = np.empty(1, "uint8")
    first, second = (
        as_strided(origin, (2, *shape), (offset, *strides))[1, ...]
        for shape, strides, offset in layouts
    )
    return bool(np.may_share_memory(first, second, max_work=_MOST_OVERLAP_WORK))


def assign(trace: Trace, target: ArrayTracer, value: Any) -> None:
    """`target[...] = value`"""
    require_writable(trace, target)
    storage, shape, value = target._storage, target._shape, trace.own(value)
    require_apart(trace, target, [value])
    if not isinstance(value, ArrayTracer):
        node = operations.number_as(trace, value, storage.dtype, shape)
    elif value._storage is storage and value._layout == target._layout:
        return  # as at the end of `x[1:] += 1`
    elif (
        operations.common_shape([target, value]) != shape
        or value._dtype.kind == "c" != storage.dtype.kind
    ):
        raise Unfusable
    else:
        is_one = value._is_scalar or (trace.dialect.module_name == "torch" and not value._shape)
        if is_one and operations.may_not_fit(value._dtype, storage.dtype):
            raise Unfusable
        node = operations.cast_node(trace, trace.array_node(value, shape), storage.dtype)
    _write(trace, target, node)


def _write(trace: Trace, target: ArrayTracer, node: Node) -> None:
    require_untracked(trace, target, node, is_whole=target._layout == target._storage.layout)
    if target._layout.size:
        trace.memory.write(target._storage, target._layout, node, target._views)


def require_untracked(trace: Trace, target: ArrayTracer, value: Node, is_whole: bool) -> None:
    """Leave to PyTorch a write that its autograd must see, unless it can make a new array."""
    memory, storage = trace.memory, target._storage
    if not trace.dialect.has_autograd:
        return
    is_own = not storage.exists or trace.recording.note(lambda: memory.owns(storage.slot))
    is_detached = any(isinstance(view, Detach) for view in target._views)
    if (is_detached or not (is_own and is_whole)) and memory.autograd.tracks(storage.value, value):
        raise Unfusable
    # Under no_grad, no new tensor may take the place of one that autograd knows.
    is_known = trace.dialect.is_tracked(trace.values.get(storage.slot))
    if trace.recording.note(lambda: is_known and not trace.dialect.records_gradients()):
        memory.alias(storage)


def into(trace: Trace, out: Any, compute: Callable[[], Any]) -> Any:
    """The result of `compute`, or else `out` with that result written to it."""
    if isinstance(out, tuple) and len(out) == 1:
        [out] = out
    if out is None:
        return compute()
    if not isinstance(out := trace.own(out), ArrayTracer):
        raise Unfusable
    require_writable(trace, out)
    trace.memory.prepare_write(out._storage, out._layout)
    result = compute()
    if out._shape != result._shape or not trace.dialect.can_store(result._dtype, out._dtype):
        raise Unfusable
    node = operations.cast_node(trace, trace.array_node(result), out._dtype)
    del result  # so that it is not brought into memory for its own sake
    _write(trace, out, node)
    return out


def with_mask_filled(trace: Trace, x: ArrayTracer, mask: Any, value: Any) -> ArrayTracer:
    """A C-ordered `x`, with `value` stored wherever `mask` is true."""
    mask, value = trace.own(mask), trace.own(value)
    is_mask = isinstance(mask, ArrayTracer) and mask._dtype is dtypes.bool_
    is_one_value = not isinstance(value, ArrayTracer) or not value._shape
    if not (is_mask and is_one_value) or operations.common_shape([x, mask]) != x._shape:
        raise Unfusable
    assign(trace, filling := operations.filled(trace, x._shape, x._dtype, 0, None), value)
    return operations.converted(
        trace, operations.mapped(trace, "where", mask, filling, x), x._dtype, None
    )

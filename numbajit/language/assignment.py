"""Stores into elements, slices and fields, with NumPy's answer where the two sides overlap."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend import extents
from numbajit.compiler.frontend.calls import builtin, macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.updates import IN_PLACE, UNPACK
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Array,
    Constant,
    Number,
    Tuple,
    Value,
    describe,
    indexing_advice,
    is_array_like,
    is_number,
    is_tuple,
    known,
)
from numbajit.errors import error
from numbajit.language import vectors
from numbajit.language.arrays import place_at, store
from numbajit.language.scalars import select
from numbajit.language.vectors import TOO_LONG, along_first, shape_of
from numbajit.language.views import field, field_names

_OVERLAP = f"The two sides overlap in a way that needs a copy. {TOO_LONG}"


@macro(operator.setitem)
def _set_item(evaluator: Evaluator, array: Value, index: Value, value: Value) -> Value:
    value = vectors.current(evaluator, value)
    target, positions = place_at(evaluator, array, index)
    if target.shape:
        _assign_slice(evaluator, target, value)
    elif field_names(target):
        _assign_fields(evaluator, target, evaluator.table_as_array(value))
    else:
        store(evaluator, target, (value,), False, positions)
    return NONE


@macro(setattr)
def _set_attribute(evaluator: Evaluator, owner: Value, name: Value, value: Value) -> Value:
    owner = evaluator.table_as_array(owner)
    if field_names(owner):
        return _set_item(evaluator, owner, name, value)
    if isinstance(owner, Array) and known(name) in ("real", "imag"):
        return _set_item(evaluator, evaluator.apply(getattr, owner, name), Constant(...), value)
    raise error(TypeError, "Kernels cannot set attributes or delete items. Store into an array.")


@macro(IN_PLACE)
def _in_place(evaluator: Evaluator, function: Value, target: Value, value: Value) -> Value:
    """`target op= value`, on an array or a vector. A vector gives its new value."""
    result = evaluator.call(function, [target, value])
    source, dtype = (
        known(evaluator.apply(getattr, x, Constant("dtype"))) for x in (result, target)
    )
    if not dtypes.can_cast_same_kind(source, dtype):
        raise error(TypeError, f"Cannot cast the {source} result of this update to {dtype}.")
    if isinstance(target, Array):
        _set_item(evaluator, target, Constant(...), result)
        return target
    if isinstance(target, Tuple) and target.kind is vectors.LazyArray:
        raise error(TypeError, f"{TOO_LONG} This one cannot change in place: write a loop.")
    return evaluator.apply(vectors.Vector._updated, target, Tuple(()), result)


def _assign_fields(evaluator: Evaluator, target: Array, value: Value) -> None:
    """Field by field, in order: from another structured element, a tuple, or one number."""
    count, is_copy = len(field_names(target)), getattr(value, "stored", None) is target.stored
    if isinstance(value, Array) and field_names(value) and not value.shape:
        parts: Any = [field(evaluator, value, name, is_copy) for name in field_names(value)]
    elif is_tuple(value) or is_number(value):
        parts = value.items if is_tuple(value) else [value] * count
    else:
        message = f"Cannot store {describe(value)} in a structured element."
        raise error(TypeError, message + indexing_advice(value))
    if len(parts) != count:
        raise error(
            ValueError, f"Cannot store {len(parts)} values in an element of {count} fields."
        )
    # Loading first lets the loads overlap, as no store stands between them.
    parts = [vectors.operand(evaluator, x) if isinstance(x, Array) else x for x in parts]
    for position, part in enumerate(parts):
        _set_item(evaluator, field(evaluator, target, position, is_copy), Tuple(()), part)


def _assign_slice(evaluator: Evaluator, target: Array, value: Value) -> None:
    is_structured = bool(field_names(target))
    if is_tuple(value) and not is_structured:
        value = _in_type(evaluator, value, target)
    value = value if is_tuple(value) else vectors.operand(evaluator, value)
    if value is target:
        return
    backwards: Value = Constant(False)
    if is_array_like(value) and shape_of(evaluator, value).members:
        shapes = Tuple(target.shape), shape_of(evaluator, value)
        vectors.is_small(evaluator, *shapes)
        shape = vectors.broadcast_shape(evaluator, shapes, into_first=True)
        target = evaluator.apply(_with_axes, target, Constant(len(shape.items)))  # type: ignore[assignment]
        value = value if is_structured else vectors.settled(evaluator, value)
        rivals = [x for x in vectors.arrays_in(value) if evaluator.may_overlap(target, x)]
        rivals = [x for x in rivals if x is not target]
        if rivals:
            backwards = evaluator.apply(_must_go_backwards, target, Tuple(tuple(rivals)))
    evaluator.apply(_copy, target, value, backwards)


def _in_type(evaluator: Evaluator, value: Value, target: Array) -> Value:
    """A tuple's numbers go to the array's type each by itself, and not through a common one."""
    if is_tuple(value):
        return vectors.operand(
            evaluator, Tuple(tuple(_in_type(evaluator, item, target) for item in value.items))
        )
    evaluator.check_fits(value, target.stored)
    return vectors.converted(evaluator, vectors.operand(evaluator, value), Constant(target.stored))


def _with_axes(array: Any, ndim: int) -> Any:
    return array if array.ndim == ndim else _with_axes(array[None], ndim)


def _copy(target: Any, value: Any, backwards: bool) -> None:
    length = len(target)
    for step in range(length):
        position = select(backwards, length - 1 - step, step)
        part = along_first(value, target.ndim, position)
        if target.ndim == 1:
            target[position] = part
        else:
            _copy(target[position], part, backwards)


@builtin
def _byte_strides(evaluator: Evaluator, array: Array) -> Value:
    wide = (evaluator.builder.convert(stride, dtypes.int64) for stride in array.strides)
    return Tuple(tuple(evaluator.apply(operator.mul, x, Constant(array.unit)) for x in wide))


@builtin
def _start(evaluator: Evaluator, array: Array) -> Value:
    return Number(dtypes.int64, tuple(evaluator.builder.apply("to_address", array.pointer.operand)))


@builtin
def _stored_size(evaluator: Evaluator, array: Array) -> Value:
    return Constant(array.stored.itemsize)


def _span(array: Any) -> Any:
    """The first byte, the one past the last, and 1 or -1 if addresses rise or fall in C order."""
    below = above = _start(array) * 0
    rises = falls = True
    for extent, stride in zip(array.shape[::-1], _byte_strides(array)[::-1]):  # noqa: B905
        rises &= (extent == 1) | (stride > above - below)
        falls &= (extent == 1) | (-stride > above - below)
        below, above = below + min(stride, 0) * (extent - 1), above + max(stride, 0) * (extent - 1)
    end = _start(array) + above + _stored_size(array)
    return _start(array) + below, end, select(rises, 1, select(falls, -1, 0))


def _must_go_backwards(target: Any, sources: Any) -> bool:
    """As `memmove` does, go in the direction that reads each element before it is written."""
    low, high, direction = _span(target)
    forwards = backwards = True
    for source in sources:
        first, end, _ = _span(source)
        if target.size and low < end and first < high:
            is_alike = source.shape == target.shape and _stored_size(source) == _stored_size(target)
            if is_alike and _byte_strides(source) == _byte_strides(target):
                lead = _start(source) - _start(target)
                forwards &= (lead == 0) | (lead * direction > 0)
                backwards &= (lead == 0) | (lead * direction < 0)
            elif not _falls_between(source, target):
                forwards = backwards = False
    if not (forwards or backwards):
        raise ValueError(_OVERLAP)
    return not forwards


def _falls_between(source: Any, target: Any) -> bool:
    """Whether every stride leaves the two in different bytes of a period, as two fields are."""
    period = _start(source) * 0
    for stride in _byte_strides(source) + _byte_strides(target):
        period = np.gcd(period, stride)
    gap = (_start(source) - _start(target)) % period
    return _stored_size(target) <= gap <= period - _stored_size(source)


@macro(UNPACK)
def _unpack(evaluator: Evaluator, value: Value, count: Constant) -> Value:
    value = vectors.operand(evaluator, value)
    shape: Any = shape_of(evaluator, value).members
    if not shape:
        return value
    extents.make_constant(evaluator, shape[:1])
    if (length := known(shape[0])) not in (count.value, UNKNOWN):
        raise error(ValueError, f"Cannot unpack {length} items into {count.value} variables.")
    fits = evaluator.truth(evaluator.apply(operator.eq, shape[0], count))
    evaluator.require(
        fits, ValueError, "Cannot unpack", shape[0], f"items into {count.value} variables."
    )
    return Tuple(
        tuple(evaluator.apply(operator.getitem, value, Constant(i)) for i in range(count.value))
    )

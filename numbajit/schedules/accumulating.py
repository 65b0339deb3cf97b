"""A reduction's accumulator, in the kernel language.

It is a flat tuple of numbers. With no neutral value, it starts with a flag that says whether it
holds anything yet.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from numbajit.dtypes import DType
from numbajit.primitives.casts import bool as boolean
from numbajit.primitives.casts import cast, int32
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import assign_as, dtype_of
from numbajit.schedules.indexing import Body, Values, as_tuple, evaluate


class Reducer(NamedTuple):
    # None in a second pass, whose inputs are accumulators.
    map: Body | None
    op: Any
    # One value for each of `types`, which `op` then combines one by one. None for a user's `op`.
    neutral: Any
    types: tuple[DType, ...]
    is_tuple: bool
    post: Any
    # None in a first pass, whose outputs are accumulators.
    outputs: tuple[DType, ...] | None
    # If given, `op` takes this and two whole accumulators.
    op_argument: Any = None
    # What `post` takes after the value.
    post_arguments: Values = ()


def converted(values: Values, types: tuple[DType, ...]) -> Values:
    result: Values = ()
    for value, dtype in zip(values, types):
        result += (assign_as(value, dtype),)
    return result


def empty(reducer: Reducer) -> Values:
    if reducer.neutral is None:
        return boolean(False), *converted((0,) * len(reducer.types), reducer.types)
    return converted(reducer.neutral, reducer.types)


def lift(reducer: Reducer, inputs: Values) -> Values:
    """The accumulator that holds one element."""
    if reducer.map is None:
        return inputs
    values = converted(as_tuple(evaluate(reducer.map, inputs)), reducer.types)
    return (boolean(True), *values) if reducer.neutral is None else values


def as_value(reducer: Reducer, items: Values) -> Any:
    return items if reducer.is_tuple else items[0]


def combine(reducer: Reducer, first: Values, second: Values) -> Values:
    if reducer.op_argument is not None:
        return reducer.op(reducer.op_argument, first, second)
    if reducer.neutral is not None:
        result: Values = ()
        for x, y in zip(first, second):
            result += (reducer.op(x, y),)
        return result
    if not second[0]:
        return first
    if not first[0]:
        return second
    both = reducer.op(as_value(reducer, first[1:]), as_value(reducer, second[1:]))
    return boolean(True), *converted(as_tuple(both), reducer.types)


def _lift_cheaply(reducer: Reducer, inputs: Values) -> Values:
    """Like `lift`, but small integers become int32, which is exact for a few and costs least."""
    is_plain = reducer.neutral is not None and reducer.op_argument is None
    if reducer.map is None or not is_plain or reducer.op is operator.mul:
        return lift(reducer, inputs)
    values: Values = ()
    for value, dtype in zip(as_tuple(evaluate(reducer.map, inputs)), reducer.types):
        is_small = dtype_of(value).kind in "biu" and dtype_of(value).itemsize < 4
        values += (int32(value) if is_small else assign_as(value, dtype),)
    return values


def fold(reducer: Reducer, packs: tuple[Values, ...], counts: Values) -> Values:
    """The accumulator of a few packs of elements. `counts` says which count; the first must."""
    total: Any = None
    for pack, does_count in zip(packs, counts):
        grown = total
        for inputs in pack:
            element = _lift_cheaply(reducer, inputs)
            grown = element if grown is None else combine(reducer, grown, element)
        total = grown if total is None else if_then_else(does_count, grown, total)
    return total if reducer.neutral is None else converted(total, reducer.types)


def results(reducer: Reducer, items: Values) -> Values:
    value = as_value(reducer, items)
    value = reducer.post(value, *reducer.post_arguments) if reducer.post else value
    outputs: Values = ()
    for result, dtype in zip(as_tuple(value), reducer.outputs or ()):
        outputs += (cast(result, dtype),)
    return outputs


def finish(reducer: Reducer, total: Values) -> Values:
    """What is stored for an accumulator."""
    if reducer.outputs is None:
        return total
    return results(reducer, total[1:] if reducer.neutral is None else total)


def allocate(memory: Any, shape: Any, like: Values) -> Values:
    """An array of accumulators, in `shared_memory` or `local_memory`: one array for each item."""
    arrays: Values = ()
    for item in like:
        arrays += (memory(shape, item.dtype),)
    return arrays


def get(arrays: Values, at: Any) -> Values:
    total: Values = ()
    for array in arrays:
        total += (array[at],)
    return total


def put(arrays: Values, at: Any, total: Values) -> None:
    for array, item in zip(arrays, total):
        array[at] = item

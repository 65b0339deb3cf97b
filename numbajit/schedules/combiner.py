"""How a reduction combines values. The functions of accumulators are in the kernel language.

An *accumulator* is a flat tuple of numbers: the items of one combiner after those of another.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.dtypes import DType
from numbajit.primitives.casts import bool as boolean
from numbajit.primitives.collectives import NAMED_OPS
from numbajit.primitives.internal import assign_as, tuple_map
from numbajit.schedules.indexing import Values, as_tuple


class Combiner(NamedTuple):
    name: str
    # It joins two numbers, or with `is_tuple` two tuples, of these types.
    op: Any
    types: tuple[DType, ...]
    # Without a neutral value, the first item is a flag: whether the others hold anything yet.
    neutral: Values | None
    is_tuple: bool = False
    # For tuples with a neutral value: it joins a tuple of them, more cheaply than `op` would.
    op_of_many: Any = None


def named_combiner(name: str, dtype: DType) -> Combiner:
    """The combiner of "sum", "prod", "min" or "max"."""
    least, greatest = dtype.extremes
    neutral = {"sum": 0, "prod": 1, "min": greatest, "max": least}[name]
    return Combiner(name, NAMED_OPS[name], (dtype,), (neutral,))


def converted(values: Values, types: tuple[DType, ...]) -> Values:
    return tuple_map(assign_as, values, types)


def combine(combiners: tuple[Combiner, ...], first: Values, second: Values) -> Values:
    total: Values = ()
    for _, op, types, neutral, is_tuple, _ in combiners:
        at = len(total)
        if neutral is None:
            end = at + 1 + len(types)
            total += _combine_flagged(op, types, is_tuple, first[at:end], second[at:end])
        elif is_tuple:
            total += op(first[at : at + len(types)], second[at : at + len(types)])
        else:
            total += (op(first[at], second[at]),)
    return total


def combine_all(combiners: tuple[Combiner, ...], accumulators: tuple[Values, ...]) -> Values:
    """The total of a few accumulators, of which there must be one."""
    total: Values = ()
    for combiner in combiners:
        width = len(combiner.types) + (combiner.neutral is None)
        total += _combine_all_by(combiner, _cut(accumulators, len(total), width))
    return total


def _cut(accumulators: tuple[Values, ...], start: int, width: int) -> tuple[Values, ...]:
    return tuple_map(lambda accumulator: accumulator[start : start + width], accumulators)


def _combine_all_by(combiner: Combiner, accumulators: tuple[Values, ...]) -> Any:
    if combiner.op_of_many is not None and len(accumulators) > 1:
        return combiner.op_of_many(accumulators)
    total = accumulators[0]
    for other in accumulators[1:]:
        total = combine((combiner,), total, other)
    return total


def _combine_flagged(op: Any, types: Any, is_tuple: bool, first: Values, second: Values) -> Values:
    if not second[0]:
        return first
    if not first[0]:
        return second
    both = op(first[1:], second[1:]) if is_tuple else op(first[1], second[1])
    return boolean(True), *converted(as_tuple(both), types)


def allocate(memory: Any, shape: Any, like: Values) -> Values:
    """An array of accumulators, in `shared_memory` or `local_memory`: one array for each item."""
    return tuple_map(lambda item: memory(shape, item.dtype), like)


def get(arrays: Values, at: Any) -> Values:
    return tuple_map(lambda array: array[at], arrays)


def put(arrays: Values, at: Any, total: Values) -> None:
    for array, item in zip(arrays, total):
        array[at] = item

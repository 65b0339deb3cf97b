"""The methods of arrays and slices. One thread does all the work."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.extending import overload_attribute, overload_method, types
from numbajit.language.definitions import for_any_types
from numbajit.primitives import math as functions
from numbajit.primitives.casts import cast
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import compile_time, dtype_of, is_checked, reject

# A float sum adds this many terms plainly, and compensates the rounding between such runs.
_RUN = 128
_accumulator = compile_time(dtypes.sum_accumulator)


@compile_time
def _sum_type(element: DType, asked: Any) -> DType:
    return dtypes.summed_as(element) if asked is None else dtypes.resolve(asked)


@compile_time
def _mean_type(element: DType) -> DType:
    return element if element.kind in "fc" else dtypes.float64


def _require_all_axes(name: str, array: Any, axis: Any) -> None:
    if axis is not None and not (array.ndim == 1 and axis in (0, -1)):
        reject(
            TypeError, name, "(axis=) would make an array. Index first, as in x[i].", name, "()."
        )


def _over_rows(array: Any, step: Any, state: Any) -> Any:
    if array.ndim < 2:
        return step(state, array if array.ndim else array[None])
    for part in array:
        state = _over_rows(part, step, state)
    return state


def _folded(array: Any, combine: Any, start: Any) -> Any:
    def step(value: Any, row: Any) -> Any:
        for element in row:
            value = combine(value, element)
        return value

    return _over_rows(array, step, start)


def _total(array: Any, dtype: DType) -> Any:
    """The sum, in the accumulator for `dtype`. Its error does not grow with the length."""
    zero = cast(0, _accumulator(array.dtype, dtype))

    def add(value: Any, element: Any) -> Any:
        return value + cast(cast(element, dtype), dtype_of(zero))

    def step(state: Any, row: Any) -> Any:
        total, excess = state
        for first in range(0, len(row), _RUN):
            part = -excess
            for i in range(first, min(first + _RUN, len(row))):
                part = add(part, row[i])
            before, total = total, total + part
            excess = total - before - part
            excess = if_then_else(excess - excess == 0, excess, zero)  # not if it is infinite
        return total, excess

    if dtype.kind in "biu":
        return _folded(array, add, zero)
    return _over_rows(array, step, (zero, zero))[0]


def _sum(array: Any, axis: Any = None, dtype: Any = None) -> Any:
    _require_all_axes("sum", array, axis)
    result = _sum_type(array.dtype, dtype)
    return cast(_total(array, result), result)


def _mean(array: Any, axis: Any = None) -> Any:
    _require_all_axes("mean", array, axis)
    result = _mean_type(array.dtype)
    return cast(_total(array, result) / array.size, result)


def _extreme(name: str, combine: Callable[..., Any], neutral: int) -> Callable[..., Any]:
    def extreme(array: Any, axis: Any = None) -> Any:
        _require_all_axes(name, array, axis)
        if array.dtype.kind == "c":
            reject(TypeError, "Complex numbers have no ", name, "(). Compare abs(z) in a loop.")
        if is_checked() and array.size == 0:
            raise ValueError(f"An empty array has no {name}().")
        return _folded(array, combine, cast(array.dtype.extremes[neutral], array.dtype))

    return extreme


def _test(name: str, combine: Callable[..., Any], start: bool) -> Callable[..., Any]:
    def test(array: Any, axis: Any = None) -> Any:
        _require_all_axes(name, array, axis)
        return _folded(array, lambda a, b: combine(a, b != 0), cast(start, dtypes.bool_))

    return test


def _fill(array: Any, value: Any) -> None:
    def fill_row(value: Any, row: Any) -> Any:
        for i in range(len(row)):
            row[i] = value
        return value

    _over_rows(array, fill_row, value)


for _name, _method in {
    "sum": _sum,
    "mean": _mean,
    "min": _extreme("min", functions.min, 1),
    "max": _extreme("max", functions.max, 0),
    "any": _test("any", operator.or_, False),
    "all": _test("all", operator.and_, True),
    "fill": _fill,
}.items():
    overload_method(types.Array, _name)(for_any_types(_method))
overload_attribute(types.Array, "nbytes")(for_any_types(lambda array: array.size * array.itemsize))

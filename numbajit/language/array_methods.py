"""The methods of arrays and slices. One thread does all the work."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import UNKNOWN, Array, Constant, Value, known
from numbajit.dtypes import DType
from numbajit.extending import overload_attribute, overload_method, types
from numbajit.language import views
from numbajit.language.array_functions import dot, searchsorted
from numbajit.language.definitions import for_any_types
from numbajit.language.vectors import (
    ComputedArray,
    Vector,
    copied,
    current,
    elementwise,
    shape_of,
    tabulated,
    viewing,
)
from numbajit.primitives import math as functions
from numbajit.primitives.casts import cast, int64
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import compile_time, dtype_of, is_checked, reject
from numbajit.primitives.memory import local_memory

# A float sum adds this many terms plainly, and compensates the rounding between such runs.
_RUN = 128
_accumulator = compile_time(dtypes.sum_accumulator)


@compile_time
def _sum_type(element: DType, asked: Any) -> DType:
    return dtypes.summed_as(element) if asked is None else dtypes.resolve_element(asked)


@compile_time
def _mean_type(element: DType) -> DType:
    return element if element.kind in "fcm" else dtypes.float64


@builtin
def _is_short(evaluator: Evaluator, array: Value) -> Value:
    size = known(evaluator.apply(getattr, array, Constant("size")))
    return Constant(size is not UNKNOWN and size <= _RUN)


def _require_all_axes(name: str, array: Any, axis: Any) -> None:
    if axis is not None and not (array.ndim == 1 and axis in (0, -1)):
        reject(
            TypeError, name, "(axis=) would make an array. Index first, as in x[i].", name, "()."
        )


def _over_rows(array: Any, step: Any, state: Any) -> Any:
    array = current(array)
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

    if dtype.kind in "bium" or _is_short(array):
        return _folded(array, add, zero)
    return _over_rows(array, step, (zero, zero))[0]


def _sum(array: Any, axis: Any = None, dtype: Any = None) -> Any:
    _require_all_axes("sum", array, axis)
    result = _sum_type(array.dtype, dtype)
    return cast(_total(array, result), result)


def _product(array: Any, axis: Any = None) -> Any:
    _require_all_axes("prod", array, axis)
    result = _sum_type(array.dtype, None)
    return cast(_folded(array, operator.mul, cast(1, _accumulator(array.dtype, result))), result)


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
        return _folded(array, lambda a, b: combine(a, bool(b)), cast(start, dtypes.bool_))

    return test


def _position_of(name: str, beats: Callable[..., Any], neutral: int) -> Callable[..., Any]:
    def position_of(array: Any, axis: Any = None) -> Any:
        _require_all_axes(name, array, axis)
        if array.dtype.kind == "c":
            reject(TypeError, "Complex numbers have no ", name, "(). Compare abs(z) in a loop.")
        if is_checked() and array.size == 0:
            raise ValueError(f"An empty array has no {name}().")

        def better(state: Any, element: Any) -> Any:
            best, position, count = state
            wins = (best == best) & (beats(element, best) | (element != element))  # the first NaN
            return *if_then_else(wins, (element, count), (best, position)), count + 1

        start = cast(array.dtype.extremes[neutral], array.dtype), int64(0), int64(0)
        return _folded(array, better, start)[1]

    return position_of


def _fill(array: Any, value: Any) -> None:
    if _is_computed(array):
        reject(TypeError, "fill() cannot change a computed array. Write x[:] = value.")
    array[...] = value


def _reshape(array: Any, *shape: Any) -> Any:
    if _is_computed(array):
        return viewing(array, _regrouped(_flatten(array), views.resolved_shape(array.shape, shape)))
    if not views.is_one_run(array):
        raise ValueError("This view cannot be reshaped without a copy. Call .copy() first.")
    return views.reshaped(array, shape)


def _regrouped(flat: Any, shape: Any) -> Any:
    if len(shape) < 2:
        return flat if shape else flat[0]
    step = len(flat) // shape[0]
    return tabulated(lambda i: _regrouped(flat[i * step : (i + 1) * step], shape[1:]), shape[0])


def _flatten(array: Any) -> Any:
    return Vector(_elements(copied(array)))


def _elements(vector: Any) -> Any:
    if not shape_of(vector):
        return (vector,)
    elements: Any = ()
    for item in vector._items:
        elements += _elements(item)
    return elements


def _copy(array: Any) -> Any:
    if array.dtype.kind != "V":
        return copied(array)
    made = local_memory(array.shape, array.dtype)
    made[...] = array
    return made


@builtin
def _is_computed(evaluator: Evaluator, array: Value) -> Value:
    return Constant(not isinstance(array, Array))


def _view(array: Any, dtype: Any) -> Any:
    if _is_computed(array):
        return elementwise(lambda x: views.bit_cast(x, dtype), array)
    return views.reinterpreted(array, dtype)


for _name, _method in {
    "view": _view,
    "sum": _sum,
    "prod": _product,
    "mean": _mean,
    "min": _extreme("min", functions.min, 1),
    "max": _extreme("max", functions.max, 0),
    "argmin": _position_of("argmin", operator.lt, 1),
    "argmax": _position_of("argmax", operator.gt, 0),
    "any": _test("any", operator.or_, False),
    "all": _test("all", operator.and_, True),
    "fill": _fill,
    "reshape": _reshape,
    "ravel": lambda array: _reshape(array, -1),
    "flatten": _flatten,
    "copy": _copy,
    "astype": lambda array, dtype: elementwise(lambda x: cast(x, dtype), array),
    "conj": lambda array: elementwise(lambda z: z.conjugate(), array),
    "dot": dot,
    "searchsorted": searchsorted,
}.items():
    overload_method(types.Array, _name)(for_any_types(_method))
    setattr(ComputedArray, _name, _method)
overload_attribute(types.Array, "nbytes")(for_any_types(lambda array: array.size * array.itemsize))

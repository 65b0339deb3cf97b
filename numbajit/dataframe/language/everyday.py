"""The functions of NumPy and the standard library that people use in a function of a row."""

from __future__ import annotations

import functools
import math
import operator
import statistics
import sys
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from numbajit.dataframe.language import nulls, unions
from numbajit.dataframe.language.series import Series, to_array
from numbajit.dataframe.language.strings import is_constant
from numbajit.errors import error
from numbajit.primitives.internal import give_up
from numbajit.primitives.math import fma
from numbajit.primitives.records import emit, staged

FOLLOWS_DIALECT = True


@staged
def _reduced(name: str, skips_nan: bool, data: Any, **options: Any) -> Any:
    """A function of NumPy's, which hands a Series over to its own method."""
    is_series = isinstance(data, Series) or hasattr(type(data), "_series")
    series = (
        data
        if is_series and name != "median"
        else to_array(data if not nulls.is_number(data) else (data,))
    )
    if skips_nan:
        series = to_array(series)
        series = Series(tuple(range(len(series._values))), series._values, series._kept, 0)
    options = {"ddof": 0, **options} if name in ("var", "std") else options
    return emit(emit(getattr, series, name), **options)


def _norm(data: Any) -> Any:
    return np.sqrt(np.dot(data, data))


@staged
def _as_array(data: Any) -> Any:
    is_viewed = isinstance(data, Series) or hasattr(type(data), "_as_owner")
    return emit(getattr, data, "values") if is_viewed else to_array(data)


# For a list, a tuple, a row or a Series.
OF_NUMPY: dict[Any, Any] = {np.array: to_array, np.asarray: _as_array, np.linalg.norm: _norm}
OF_NUMPY[np.dot] = lambda first, second: to_array(first).dot(second)
for _name in "sum prod mean var std median max min argmax argmin any all".split():  # noqa: SIM905
    OF_NUMPY[getattr(np, _name)] = functools.partial(_reduced, _name, False)
    if hasattr(np, f"nan{_name}"):
        OF_NUMPY[getattr(np, f"nan{_name}")] = functools.partial(_reduced, _name, True)
OF_NUMPY |= {np.amax: OF_NUMPY[np.max], np.amin: OF_NUMPY[np.min]}
OF_NUMPY[np.ptp] = lambda values: np.array(values).max() - np.array(values).min()
OF_NUMPY[np.count_nonzero] = lambda values: np.int64(sum(bool(value) for value in values))
OF_NUMPY[np.quantile] = lambda values, q: to_array(values)._quantile(q, False)
OF_NUMPY[np.percentile] = lambda values, q: np.quantile(values, q / 100)
OF_NUMPY[np.cumsum] = lambda values: _as_series(values).cumsum()


@staged
def _as_series(data: Any) -> Any:
    return data if isinstance(data, Series) or hasattr(type(data), "_series") else to_array(data)


def _average(values: Any, weights: Any = None) -> Any:
    if weights is None:
        return np.array(values).mean()
    if np.sum(weights) == 0:
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return np.dot(values, weights) / np.sum(weights)


OF_NUMPY[np.average] = _average


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    chosen = default
    for condition, choice in zip(tuple(conditions)[::-1], tuple(choices)[::-1]):  # noqa: B905
        chosen = np.where(condition, choice, chosen)
    return chosen


def _nan_to_number(x: Any, nan: float = 0.0) -> Any:
    if not isinstance(x, (float, np.floating)):
        return np.positive(x)
    largest = np.finfo(np.positive(x).dtype).max
    return np.positive(np.where(x != x, nan, np.clip(x, -largest, largest)))


def _is_close(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return np.equal(a, b) | (np.isfinite(b) & (np.abs(np.subtract(a, b)) <= atol + rtol * abs(b)))


def _factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, n + 1))


def _power(base: int, exp: int, mod: int) -> int:
    if exp < 0 or mod == 0:
        give_up(
            ValueError, "In a udf, pow() takes an exponent from 0 up, and a modulus other than 0."
        )
    result, base = 1 % mod, base % mod
    while exp:
        result = result * base % mod if exp & 1 else result
        base, exp = base * base % mod, exp >> 1
    return result


def _data(values: Any, least: int = 1) -> Any:
    if len(found := list(values)) < least:
        raise statistics.StatisticsError("There are too few values.")
    return found


def _mean(values: Any) -> Any:
    """`statistics.mean` of integers is an integer where it can be."""
    total, count = sum(data := _data(values)), len(data)
    if isinstance(total, int):
        return total // count if total % count == 0 else total / count
    if not math.isfinite(mean := total / count):
        return mean
    # It rounds only once, so what the sum and the division have lost is put back.
    high, lost = _compensated_sum(data)
    return mean + (float(fma(-float(mean), float(count), high)) + lost) / count


def _median(values: Any) -> Any:
    data = sorted(_data(values))
    middle = len(data) // 2
    return data[middle] if len(data) % 2 else (data[middle - 1] + data[middle]) / 2


def _deviation(lost: int, values: Any) -> float:
    mean = sum(data := _data(values, 1 + lost)) / len(data)
    return math.sqrt(sum((value - mean) ** 2 for value in data) / (len(data) - lost))


def _compensated_sum(values: Any) -> tuple[float, float]:
    """Neumaier's sum, which carries what each addition has rounded away."""
    total = lost = 0.0
    for value in values:
        small, large = (total, float(value)) if abs(total) < abs(value) else (float(value), total)
        total = large + small
        lost += large - total + small if math.isfinite(total) else 0.0
    return total, lost


def _bit_length(number: int) -> int:
    size, count = abs(number), 0
    while size:
        size, count = size >> 1, count + 1
    return count


_OF_NUMBERS: dict[str, Any] = {
    "is_integer": lambda x: math.isfinite(x) and bool(x == x // 1),
    "bit_length": _bit_length,
    "item": lambda x: np.array([x]).tolist()[0],
    "round": lambda x, decimals=0: np.round(x, decimals),
}
_REPLACEMENTS: dict[Any, Any] = {np.select: _select, np.nan_to_num: _nan_to_number}
_REPLACEMENTS |= {np.isclose: _is_close, math.fsum: lambda values: sum(_compensated_sum(values))}
_REPLACEMENTS |= {statistics.mean: _mean, statistics.median: _median}
_REPLACEMENTS[statistics.fmean] = lambda values: math.fsum(data := _data(values)) / len(data)
_REPLACEMENTS[statistics.stdev] = functools.partial(_deviation, 1)
_REPLACEMENTS[statistics.pstdev] = functools.partial(_deviation, 0)


@staged
def _bound(function: Any, owner: Any, name: str) -> Any:
    return MethodType(function, owner)


@staged
def _get_all(get: Any, keys: tuple[Any, ...], owner: Any) -> Any:
    found = tuple(emit(get, owner, key) for key in keys)
    return found if len(keys) > 1 else found[0]


@staged
def _call_method(name: str, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return emit(emit(getattr, owner, name), *arguments, **keywords)


def chosen(target: Any, arguments: tuple[Any, ...]) -> Any:
    """From a staged function: what stands for a call, or None."""
    if target is getattr and nulls.is_number(arguments[0]) and arguments[1] in _OF_NUMBERS:
        dtype, is_pythons = unions.number_type(arguments[0])
        number = dtype.to_numpy().type(0)
        has_it = hasattr(number.item() if is_pythons else number, arguments[1])
        return functools.partial(_bound, _OF_NUMBERS[arguments[1]]) if has_it else None
    if type(target) in (operator.itemgetter, operator.attrgetter):
        get = operator.getitem if type(target) is operator.itemgetter else getattr
        return functools.partial(_get_all, get, target.__reduce__()[1])
    if getattr(target, "__module__", None) == "random":
        message = "A udf cannot draw random numbers. Draw a column of them first, and pass that."
        raise error(TypeError, message)
    if target is pow and len(arguments) == 3:
        return _power
    if target is math.factorial and not is_constant(arguments):
        return _factorial
    name, pandas = getattr(target, "__name__", ""), sys.modules.get("pandas")
    if pandas and isinstance(target, FunctionType) and getattr(pandas.Series, name, None) is target:
        return functools.partial(_call_method, name)
    return _REPLACEMENTS.get(target)

"""NumPy's datetime64 and timedelta64. A time is a number whose one part counts ticks."""

from __future__ import annotations

import functools
import math
import operator
from fractions import Fraction
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.calls import CONVERT_TIME, builtin, macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Constant,
    Number,
    Value,
    constant,
    describe,
    is_integer,
    is_number,
    is_time,
    known,
)
from numbajit.dtypes import DType, TimeType, int64
from numbajit.errors import error
from numbajit.language.scalars import select
from numbajit.primitives.calendar import civil, first_of_month
from numbajit.primitives.casts import cast, float64
from numbajit.primitives.internal import compile_time, dtype_of

_NAT = -(1 << 63)
# NumPy takes the mean year and month of the Gregorian calendar for a duration.
_SECONDS = {"Y": 31556952, "M": 2629746, "W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}
_FRACTIONS = "ms", "us", "ns", "ps", "fs", "as"
_DAYS: Any = dtypes.resolve_element("datetime64[D]")
_MONTHS: Any = dtypes.resolve_element("datetime64[M]")


@builtin
def _ticks(evaluator: Evaluator, time: Number) -> Value:
    return Number(int64, time.parts)


@builtin
def _of_ticks(evaluator: Evaluator, ticks: Value, dtype: Constant) -> Value:
    return Number(dtype.value, evaluator.builder.convert(ticks, int64).parts)


def is_nat(time: Any) -> Any:
    return _ticks(time) == _NAT


def _tick_seconds(dtype: TimeType) -> Fraction:
    if dtype.unit in _SECONDS:
        return Fraction(dtype.count * _SECONDS[dtype.unit])
    return Fraction(dtype.count, 1000 ** (_FRACTIONS.index(dtype.unit) + 1))


@compile_time
def _ratio(source: TimeType, target: TimeType) -> tuple[int, int]:
    if "generic" in (source.unit, target.unit):
        return 1, 1
    ratio = (_tick_seconds(source) / _tick_seconds(target)).as_integer_ratio()
    if not all(map(int64.holds, ratio)):
        raise error(OverflowError, f"The units of {source} and {target} are too far apart.")
    return ratio


@compile_time
def _needs_calendar(source: TimeType, target: TimeType) -> bool:
    """Whether a datetime goes from years or months to a unit of fixed length."""
    return source.kind == "M" and source.unit in "YM" and target.unit not in ("Y", "M", "generic")


def _rescaled(ticks: Any, source: Any, target: Any) -> Any:
    if _needs_calendar(source, target):
        year, month = divmod(_rescaled(ticks, source, _MONTHS), 12)
        return _rescaled(first_of_month(year + 1970, month + 1), _DAYS, target)
    if _needs_calendar(target, source):
        year, month, _ = civil(_rescaled(ticks, source, _DAYS))
        return _rescaled((year - 1970) * 12 + month - 1, _MONTHS, target)
    numerator, denominator = _ratio(source, target)
    return ticks * numerator // denominator


def _in_unit(time: Any, target: Any) -> Any:
    ticks = _ticks(time)
    return _of_ticks(select(ticks == _NAT, _NAT, _rescaled(ticks, dtype_of(time), target)), target)


@macro(CONVERT_TIME)
def _convert(evaluator: Evaluator, value: Value, dtype: Constant) -> Value:
    """What a store allows: another unit, or a count of ticks."""
    if is_integer(value, or_bool=True):
        return _of_ticks(evaluator, value, dtype)
    if dtype.value.kind == "b":
        return evaluator.apply(operator.ne, _ticks(evaluator, value), Constant(0))
    if evaluator.builder.type_of(value)[0].kind != dtype.value.kind:
        raise error(
            TypeError,
            f"Cannot convert {describe(value)} to {dtype.value}. Use .astype(np.int64) for a "
            "time's ticks, or divide a duration by np.timedelta64(1, unit).",
        )
    return evaluator.apply(_in_unit, value, dtype)


def _of_float(count: Any, dtype: DType) -> Any:
    return _of_ticks(select(math.isfinite(count), cast(count, int64), _NAT), dtype)


def cast_time(value: Any, dtype: DType) -> Any:
    """`astype` between a time and a number."""
    if dtype_of(value).kind == "f":
        return _of_float(value, dtype)
    return cast(_ticks(value), dtype)


def _on_ticks(function: Any, x: Any, y: Any, dtype: DType) -> Any:
    ticks = function(_ticks(x), _ticks(y))
    return _of_ticks(select(is_nat(x) | is_nat(y), _NAT, ticks), dtype)


def _product(x: Any, y: Any, dtype: DType) -> Any:
    if dtype_of(x).kind != "m":
        return _product(y, x, dtype)
    if dtype_of(y).kind == "f":
        return _of_float(select(is_nat(x), math.nan, _ticks(x) * y), dtype)
    return _of_ticks(select(is_nat(x), _NAT, _ticks(x) * y), dtype)


def _quotient(function: Any, x: Any, y: Any, dtype: DType) -> Any:
    ticks = _ticks(x)
    if dtype_of(y).kind == "m":
        missing = math.nan if dtype.kind == "f" else 0
        return select(is_nat(x) | is_nat(y), missing, function(ticks, _ticks(y)))
    if dtype_of(y).kind == "f":
        return _of_float(select(is_nat(x), math.nan, float64(ticks) / y), dtype)
    # With either operator, NumPy rounds this towards zero.
    truncated = ticks // y + ((ticks % y != 0) & ((ticks < 0) != (y < 0)))
    return _of_ticks(select(is_nat(x) | (y == 0), _NAT, truncated), dtype)


def _remainder(x: Any, y: Any, dtype: DType) -> Any:
    return _on_ticks(lambda x, y: select(y == 0, _NAT, x % y), x, y, dtype)


def _compared(function: Any, x: Any, y: Any, dtype: DType) -> Any:
    return select(is_nat(x) | is_nat(y), function is operator.ne, function(_ticks(x), _ticks(y)))


_ORDER = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_ORDER |= {"eq": "equal", "ne": "not_equal"}
# Each operator's ufunc, which says what types it works in, and what it does with them.
_OPERATORS: dict[Any, tuple[Any, Any]] = {
    operator.add: (np.add, functools.partial(_on_ticks, operator.add)),
    operator.sub: (np.subtract, functools.partial(_on_ticks, operator.sub)),
    operator.mul: (np.multiply, _product),
    operator.truediv: (np.divide, functools.partial(_quotient, operator.truediv)),
    operator.floordiv: (np.floor_divide, functools.partial(_quotient, operator.floordiv)),
    operator.mod: (np.remainder, _remainder),
    **{
        (compare := getattr(operator, name)): (
            getattr(np, ufunc),
            functools.partial(_compared, compare),
        )
        for name, ufunc in _ORDER.items()
    },
}


def operate(evaluator: Evaluator, function: Any, x: Value, y: Value) -> Value | None:
    """An operator with a time on either side. None where NumPy refuses it."""
    if function not in _OPERATORS or not (is_number(x) and is_number(y)):
        return None
    builder, (ufunc, meaning) = evaluator.builder, _OPERATORS[function]
    given = (builder.type_of(value)[0].to_numpy() for value in (x, y))
    try:
        left, right, result = map(dtypes.resolve_element, ufunc.resolve_dtypes((*given, None)))
    except (TypeError, OverflowError):
        return None
    operands = builder.convert(x, left), builder.convert(y, right)
    return evaluator.apply(meaning, *operands, Constant(result))


def negated(duration: Any) -> Any:
    return _of_ticks(-_ticks(duration), dtype_of(duration))  # NaT wraps to itself


@builtin
def nat_test(evaluator: Evaluator, x: Value) -> Value:
    if not is_time(x):
        raise error(TypeError, f"isnat() takes a datetime64 or a timedelta64, got {describe(x)}.")
    return evaluator.apply(is_nat, x)


def _make(kind: type, evaluator: Evaluator, value: Value, unit: Value | None = None) -> Value:
    units = () if unit is None else (require_known(unit, "A time's unit"),)
    given = known(value)
    if isinstance(given, str) and given.lower() in ("now", "today"):
        raise error(
            ValueError, f"'{given}' would be the time of compiling. Pass it as an argument."
        )
    if given is UNKNOWN and is_time(value) and not units:
        return value
    try:
        made = constant(kind(0 if given is UNKNOWN else given, *units))
    except (TypeError, ValueError, OverflowError) as problem:
        raise error(type(problem), f"{kind.__name__}(): {problem}.") from None
    if given is UNKNOWN:
        return evaluator.builder.convert(value, evaluator.builder.type_of(made)[0])
    return made


macro(np.datetime64)(functools.partial(_make, np.datetime64))
macro(np.timedelta64)(functools.partial(_make, np.timedelta64))

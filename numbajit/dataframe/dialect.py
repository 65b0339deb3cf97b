"""What pandas' names and constants mean in a `udf`, and how its values meet where paths join."""

from __future__ import annotations

import datetime
import functools
import operator
import sys
from types import BuiltinMethodType
from typing import Any

from numbajit.dataframe import nulls, text, times
from numbajit.dataframe.nulls import NA, Nullable, Scalar, is_null
from numbajit.dataframe.text import String
from numbajit.dataframe.times import Timedelta, Timestamp
from numbajit.errors import error
from numbajit.primitives.control import if_then_else
from numbajit.primitives.records import Record, Symbol, emit, propagating, staged

_MICROSECONDS = {"days": 86400e6, "seconds": 1e6, "microseconds": 1, "milliseconds": 1e3}
_MICROSECONDS |= {"minutes": 60e6, "hours": 3600e6, "weeks": 604800e6}
_duration_of = propagating(times.duration_of)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return not isinstance(value, Symbol | Record)


def _computed(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    try:
        return function(*arguments, **keywords)
    except (TypeError, ValueError, OverflowError, IndexError) as problem:
        kind = next(k for k in type(problem).__mro__ if k.__module__ == "builtins")
        raise error(kind, f"{function.__name__}(): {problem}.".replace("..", ".")) from None


@staged
def _make_time(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if any(isinstance(each, str) and each in ("now", "today") for each in arguments):
        raise error(ValueError, "The present time would be compiled in. Pass it as an argument.")
    if _is_constant((*arguments, *keywords.values())):
        return _computed(kind, arguments, keywords)
    parts = dict(zip(_MICROSECONDS, arguments, strict=False)) | keywords
    is_duration = kind is datetime.timedelta or (kind.__name__ == "Timedelta" and not arguments)
    if not is_duration or parts.keys() - _MICROSECONDS.keys():
        raise error(
            TypeError,
            f"In a udf, {kind.__name__}() takes only constants. Add timedelta(days=n), or another "
            "unit, to a constant time.",
        )
    spans = (emit(_duration_of, count, int(_MICROSECONDS[unit])) for unit, count in parts.items())
    return functools.reduce(functools.partial(emit, operator.add), spans)


@staged
def _call_on_constant(owner: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    if _is_constant((*arguments, *keywords.values())):
        return _computed(getattr(owner, name), arguments, keywords)
    return emit(emit(getattr, text.as_string(owner), name), *arguments, **keywords)


def _blank(like: Any) -> Any:
    """What lies under a null of this type."""
    if isinstance(like, Timestamp | Timedelta):
        return type(like)(0, like._clock)
    return like._make([0] * len(like._fields)) if isinstance(like, Scalar) else False


class _Dialect:
    def function(self, target: Any) -> Any:
        pandas, numpy = sys.modules.get("pandas"), sys.modules["numpy"]
        if target in (if_then_else, numpy.where, str):
            return text.to_string if target is str else nulls.choose
        if isinstance(target, BuiltinMethodType) and isinstance(target.__self__, str):
            return functools.partial(_call_on_constant, target.__self__, target.__name__)
        if pandas and target in (pandas.isna, pandas.notna):
            return nulls.is_missing if target is pandas.isna else nulls.is_present
        kinds = datetime.date, datetime.timedelta, numpy.datetime64, numpy.timedelta64
        is_time = isinstance(target, type) and issubclass(target, kinds)
        return functools.partial(_make_time, target) if is_time else target

    def adopted(self, constant: Any) -> Any:
        if constant is getattr(sys.modules.get("pandas"), "NA", NA):
            return NA
        return constant if (found := times.from_python(constant)) is None else found

    def widened(self, value: Any, like: Any) -> Any:
        original, value, like = value, self.adopted(value), self.adopted(like)
        inner, other = nulls.parts(value)[0], nulls.parts(like)[0]
        if is_null(value) and isinstance(like, tuple):
            return (NA,) * len(like)
        if not (_is_scalar(inner) and _is_scalar(other)):
            return NotImplemented
        if is_null(value):
            if is_null(like):
                return NotImplemented if isinstance(original, nulls.NAType) else NA
            return Nullable(_blank(String(0, 0) if isinstance(other, str) else other), False)
        if isinstance(value, str) and (isinstance(other, str | String) or is_null(like)):
            value = text.as_string(value)
        elif isinstance(value, Timestamp | Timedelta) and type(other) is type(value):
            value = _in_finer_unit(value, other)
        if (is_null(like) or isinstance(like, Nullable)) and not isinstance(value, Nullable):
            return Nullable(value, True)
        return NotImplemented if value is original else value


def _is_scalar(value: Any) -> bool:
    return nulls.is_number(value) or isinstance(value, str | Scalar)


def _in_finer_unit(value: Any, other: Any) -> Any:
    if value._clock.zone != other._clock.zone:
        zones = " and ".join(each._clock.zone or "none" for each in (value, other))
        raise error(TypeError, f"A timestamp has different time zones on two paths: {zones}.")
    if (common := times.finer(value._clock, other._clock)) is value._clock:
        return value
    return type(value)(emit(times.ticks_in, value, common), common)


DIALECT = _Dialect()

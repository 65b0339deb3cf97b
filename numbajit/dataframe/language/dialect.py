"""What pandas' names and constants mean in a `udf`, and how its values meet where paths join."""

from __future__ import annotations

import datetime
import functools
import math
import sys
from types import FunctionType, UnionType
from typing import Any

import numpy as np

from numbajit.dataframe.language import (
    containers,
    dicts,
    everyday,
    group_functions,
    iterables,
    nulls,
    outer,
    searching,
    series,
    strings,
    text_functions,
    time_functions,
    times,
)
from numbajit.dataframe.language.nulls import NA, NonNumeric, Nullable, is_null
from numbajit.dataframe.language.strings import String
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp
from numbajit.errors import Error, error
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import dtype_of
from numbajit.primitives.records import Record, emit, staged

_PYTHON_CLASSES: dict[type, type] = {
    String: str,
    Date: datetime.date,
    Timestamp: datetime.datetime,
    Timedelta: datetime.timedelta,
}


def _is_of(value: Any, classes: Any) -> bool:
    """The language's own `isinstance`, which the dialect replaces only in the user's lines."""
    return isinstance(value, classes)


def _classes_of(value: Any) -> list[type]:
    """The classes in which pandas might give a function this value."""
    pandas = sys.modules.get("pandas")
    if is_null(value):
        # Not NaT's, which is a `datetime`.
        return [type(None), type(getattr(pandas, "NA", None))]
    if nulls.is_number(value):
        return [type(emit(dtype_of, value).to_numpy().type(0).item())]
    found = _PYTHON_CLASSES.get(type(value))
    return [getattr(pandas, type(value).__name__, found)] if found else []


@staged
def _is_instance(value: Any, classes: Any, /) -> Any:
    listed = classes if isinstance(classes, tuple) else (classes,)
    wanted = tuple(each for each in listed if isinstance(each, type | UnionType))

    def matches(thing: Any, *others: type) -> bool:
        actual = *_classes_of(thing), *others
        return emit(_is_of, thing, classes) or any(issubclass(each, wanted) for each in actual)

    if not isinstance(value, Nullable):
        return matches(value)
    # Among strings, pandas has NaN for a null.
    if_null = matches(NA, float) if isinstance(value._value, String) else matches(NA)
    return if_null if matches(value._value) == if_null else value._valid ^ if_null


@staged
def _refuse(function: Any, /, *arguments: Any, **keywords: Any) -> None:
    advice = "Call it on the whole column, before or after the udf."
    raise strings.refusal(f"A udf cannot call pandas' {function.__name__}(). {advice}")


def _blank(like: Any) -> Any:
    """What lies under a null of this type."""
    if isinstance(like, Timestamp | Timedelta):
        return type(like)(0, like._clock)
    return like._make([0] * len(like._fields)) if isinstance(like, NonNumeric) else False


_REPLACEMENTS: dict[Any, Any] = {
    if_then_else: nulls.choose,
    np.where: nulls.choose,
    isinstance: _is_instance,
    **iterables.ADDED,
    **searching.REPLACEMENTS,
}


def _is_collection(value: Any) -> bool:
    """Whether the language's own builtins cannot go through a value."""
    kind = type(value)
    return (
        isinstance(value, Record)
        and not hasattr(kind, "_term")
        and not nulls.may_be_null(value)
        and (isinstance(value, String) or not isinstance(value, NonNumeric))
    )


class TypedDialect:
    """Columns keep their dtypes, and nulls propagate."""

    is_dynamic = False

    def chosen(self, target: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if found := outer.chosen(target, arguments, dict(keywords)):
            return found
        first = arguments[0] if arguments else None
        if found := group_functions.chosen(target, first):
            return found
        if target in iterables.GENERALISED and (
            keywords
            or (
                len(arguments) < 3
                and _is_collection(first)
                and (len(arguments) == 1 or target is sum)
            )
        ):
            return iterables.GENERALISED[target]
        if found := everyday.chosen(target, arguments):
            return found
        if target in everyday.OF_NUMPY and (isinstance(first, tuple) or _is_collection(first)):
            return everyday.OF_NUMPY[target]
        return self.function(target)

    def recovered(
        self, target: Any, problem: Error, is_split: bool, arguments: tuple[Any, ...], keywords: Any
    ) -> Any:
        return None

    def takes_unions(self, target: Any, is_users_call: bool) -> bool:
        return True

    def construct(self, name: str) -> Any:
        return (containers.CONSTRUCTS | dicts.CONSTRUCTS)[name]

    def function(self, target: Any) -> Any:
        pandas = sys.modules.get("pandas")
        if replacement := _REPLACEMENTS.get(target) or text_functions.replacement(target):
            return replacement
        if pandas and target is pandas.Series:
            return series.to_series
        if pandas and target in (pandas.isna, pandas.notna):
            return nulls.is_missing if target is pandas.isna else nulls.is_present
        if found := time_functions.replacement(target):
            return found
        is_pandas_own = (getattr(target, "__module__", None) or "").partition(".")[0] == "pandas"
        is_python = isinstance(target, FunctionType)
        return functools.partial(_refuse, target) if is_pandas_own and is_python else target

    def adopted(self, constant: Any) -> Any:
        if constant is getattr(sys.modules.get("pandas"), "NA", NA):
            return NA
        if (found := outer.adopted(constant)) is None:
            found = time_functions.adopted(constant)
        return constant if found is None else found

    def literal(self, text: str) -> Any:
        return text_functions.ConstantString(text)

    def widened(self, value: Any, like: Any) -> Any:
        if (found := containers.widened(value, like)) is not NotImplemented:
            return found
        original, value, like = value, self.adopted(value), self.adopted(like)
        value, like = _nan_as_null(value, like), _nan_as_null(like, value)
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
            value = strings.as_string(value)
        elif isinstance(inner, Timestamp | Timedelta) and type(other) is type(inner):
            value = _in_finer_unit(value, other)
        if (is_null(like) or isinstance(like, Nullable)) and not isinstance(value, Nullable):
            return Nullable(value, True)
        return NotImplemented if value is original else value


def _is_scalar(value: Any) -> bool:
    return nulls.is_number(value) or isinstance(value, str | NonNumeric)


def _nan_as_null(value: Any, like: Any) -> Any:
    """pandas' users write `np.nan` for a missing string or time."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return NA if is_nan and isinstance(nulls.parts(like)[0], str | NonNumeric) else value


def _in_finer_unit(value: Any, other: Any) -> Any:
    time, valid = nulls.parts(value)
    if time._clock.zone != other._clock.zone:
        zones = " and ".join(each._clock.zone or "none" for each in (time, other))
        raise error(TypeError, f"A timestamp has different time zones on two paths: {zones}.")
    if (common := times.finer(time._clock, other._clock)) is time._clock:
        return value
    time = type(time)(time._ticks * valid, time._clock)  # what lies under a null must not overflow
    time = type(time)(emit(times.ticks_in, time, common), common)
    return Nullable(time, valid) if isinstance(value, Nullable) else time


DIALECT = TypedDialect()

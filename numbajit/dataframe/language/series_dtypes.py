"""The one dtype that the values of a row, a Series or an array are converted to."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import containers, dicts, modes, nulls, unions
from numbajit.dataframe.language.statistics import inexact
from numbajit.dataframe.language.strings import String, refusal
from numbajit.dataframe.language.times import Timedelta, Timestamp
from numbajit.dataframe.language.unions import takes_unions
from numbajit.primitives.records import OneOf, Record, emit, staged

FOLLOWS_DIALECT = True


class ZeroDim(Record):
    """An array with no axes."""

    _holds_values = True
    _value: Any
    # How many characters its dtype has room for. It is 0 for numbers, and -1 for objects.
    _width: int

    @staged
    def __bool__(self) -> Any:
        return emit(containers.call, bool, (self._value,), dicts.to_dict())

    @staged
    def item(self) -> Any:
        return unions.for_each(self._value, as_python)

    tolist = item


def unboxed(value: Any) -> Any:
    return value._value if isinstance(value, ZeroDim) else value


def _kind(value: Any) -> str:
    """NumPy's letter for a number's kind, "n" for None, and "O" for anything else."""
    if nulls.is_number(value):
        return str(unions.number_type(value)[0].kind)
    return "n" if value is None else "O"


def kinds_of(values: tuple[Any, ...]) -> set[str]:
    """From a staged function: the kinds that some values may have."""
    return {_kind(x) for value in values for _, x in unions.alternatives(value)}


def values_of(items: tuple[Any, ...]) -> list[Any]:
    """From a staged function: every alternative that is not a blank."""
    options = (x for item in items for _, x in unions.alternatives(item))
    return [x for x in options if not unions.name_of_blank(x)]


@takes_unions
@staged
def without_blanks(value: Any) -> Any:
    """A value that is dropped where it is blank, with another alternative in that place."""
    if not (isinstance(value, OneOf) and (present := values_of((value,)))):
        return value
    flags = [flag for flag, x in unions.alternatives(value) if not unions.name_of_blank(x)][:-1]
    is_last = functools.reduce(operator.or_, flags, False) ^ True
    return unions.one_of([*zip((*flags, is_last), present, strict=True)])


def _has(kinds: str, values: tuple[Any, ...], kept: tuple[Any, ...]) -> Any:
    """Whether a value that is kept is of one of these kinds."""
    found: Any = False
    for value, is_kept in zip(values, kept, strict=True):
        if is_kept is True and kinds_of((value,)) <= {*kinds}:
            return True
        flags = (flag for flag, x in unions.alternatives(value) if _kind(x) in kinds)
        found = functools.reduce(operator.or_, (flag & is_kept for flag in flags), found)
    return found


@staged
def of_one_type(values: tuple[Any, ...], kept: Any = None, is_array: bool = False) -> Any:
    """Numbers meet in one dtype. So do bools in an array, and in a Series None, as NaN."""
    kinds, numeric = kinds_of(values), set("iufb" if is_array else "iufn")
    is_dynamic = not all(map(nulls.is_number, values))
    if not (kinds <= numeric or kinds == {"b"}) or kinds <= {"n"}:
        return values
    if is_dynamic and not emit(modes.library):
        return values
    numbers = (x for value in values for _, x in unions.alternatives(value) if x is not None)
    types = {unions.number_type(number)[0] for number in numbers}
    wide = functools.reduce(dtypes.promote, types)
    if not is_dynamic:
        return tuple(emit(wide, value) for value in values)
    kept = kept or (True,) * len(values)
    narrow = functools.reduce(dtypes.promote, {x for x in types if x.kind != "f"} or types)
    wide = inexact(wide)
    is_wide, has_number = _has("fn", values, kept), _has("iufb", values, kept)

    def converted(item: Any) -> Any:
        if item is None:
            return emit(unions.either, has_number, emit(wide, math.nan), None)
        if _kind(item) == "f":
            return emit(wide, item)
        return emit(unions.either, is_wide, emit(wide, item), emit(narrow, item))

    return tuple(unions.for_each(value, converted) for value in values)


def _family(value: Any) -> Any:
    """A blank's name, or a key that the values of one dtype of strings or times share."""
    if isinstance(value, Timestamp | Timedelta):
        return type(value), value._clock.zone
    return str if isinstance(value, str | String) else unions.name_of_blank(value)


@staged
def with_one_blank(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """A Series of strings and blanks has NaN for each blank, and one of times has NaT.

    NaN and None alone are floats.
    """
    if not emit(modes.library):
        return values
    items = [[(flag, _family(x)) for flag, x in unions.alternatives(value)] for value in values]

    def flags(*families: Any) -> list[Any]:
        found = ([flag for flag, own in item if own in families] for item in items)
        return [
            len(each) == len(item) or functools.reduce(operator.or_, each, False)
            for each, item in zip(found, items, strict=True)
        ]

    def settled(applies: Any, blank: Any, replaced: Any, item: Any) -> Any:
        is_other = item is not blank and unions.name_of_blank(item) in replaced
        return emit(unions.either, applies, blank, item) if is_other else item

    families = dict.fromkeys(own for item in items for _, own in item)
    for family in (x for x in families if x in (str, unions.NAN) or isinstance(x, tuple)):
        is_time = isinstance(family, tuple)
        own = (family, unions.PANDAS_NAT) if is_time else (family,)
        replaced = unions.NONE, unions.NAN, *[unions.PANDAS_NA] * (family != unions.NAN)
        if any(each is False for each in flags(*own, *replaced)):
            continue
        applies = functools.reduce(operator.or_, flags(*own))
        applies = functools.reduce(operator.and_, flags(*own, *replaced), applies)
        blank = unions.blank_named(unions.PANDAS_NAT if is_time else unions.NAN)
        blank = np.float64(blank) if family == unions.NAN else blank
        use = functools.partial(settled, applies, blank, replaced)
        values = tuple(unions.for_each(value, use) for value in values)
    return values


def _whole_if_it_can_be(number: Any, dtype: Any, may_widen: bool) -> Any:
    if number % 1 == 0 and dtype.limits[0] <= number < dtype.limits[1] + 1.0:
        return dtype(number)
    return number if may_widen or number != number else _refuse_value()


def _refuse_value() -> None:
    raise TypeError("The value is invalid for the dtype of the row.")


@takes_unions
@staged
def stored_in(series: Any, value: Any, may_widen: bool = True) -> Any:
    """What a Series makes of a value that is put into it, unless it holds objects."""
    dtype, blank, kinds = series._dtype(), series._blank(), kinds_of(series._values)
    if not ((dtype or blank) and emit(modes.library)):
        return value

    def converted(item: Any) -> Any:
        if isinstance(item, ZeroDim) and not may_widen:
            return unions.for_each(item._value, converted)
        if unions.name_of_blank(item) in (unions.NONE, unions.NAN) and (blank or dtype.kind != "b"):
            return unions.blank_named(blank) if blank else emit(inexact(dtype), math.nan)
        if not dtype:
            own = {unions.kind_of(each) for each in values_of(series._values)}
            fits = may_widen or unions.name_of_blank(item) or unions.kind_of(item) in own
            return item if fits else emit(_refuse_value)
        if not nulls.is_number(item) or (_kind(item) == "b") != (dtype.kind == "b"):
            return item if may_widen or unions.name_of_blank(item) else emit(_refuse_value)
        if not kinds & {*"iu"}:
            return emit(dtype, item)
        whole = dtypes.int64 if dtype.kind == "f" else dtype
        if _kind(item) != "f" and whole is dtypes.int64:
            return emit(whole, item)
        return emit(_whole_if_it_can_be, item, whole, may_widen or "f" in kinds)

    return unions.for_each(value, converted)


@staged
def as_python(value: Any) -> Any:
    if not (nulls.is_number(value) and emit(modes.library)) or unions.number_type(value)[1]:
        return value
    return emit({"b": bool, "f": float}.get(_kind(value), int), value)


def _require_finite(number: Any) -> None:
    if not math.isfinite(number):
        raise ValueError("Cannot convert non-finite values (NA or inf) to integer")


def _parsed(kind: Any, value: Any) -> Any:
    return kind(value)


@staged
def as_type(value: Any, kind: Any, is_in_series: bool) -> Any:
    """A value after `astype`."""
    if kind in (str, "str"):
        return emit(_parsed, str, value)
    dtype = dtypes.find(np.dtype(kind)) if kind in (bool, int, float) else dtypes.find(kind)
    if dtype is None:
        raise refusal(f"In a udf, astype() takes str or one of NumPy's numbers, got {kind!r}.")
    if isinstance(value, str | String):
        value = emit(_parsed, {"b": bool, "f": float}.get(dtype.kind, int), value)
    if dtype.is_integer and _kind(value) == "f" and is_in_series:
        emit(_require_finite, value)
    return emit(dtype, value)

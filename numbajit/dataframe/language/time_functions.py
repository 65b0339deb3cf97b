"""What the functions and classes that make a time mean in a `udf`."""

from __future__ import annotations

import datetime
import functools
import operator
import sys
import time
from typing import Any

import numpy as np

from numbajit.dataframe.language import (
    expressions,
    modes,
    outer,
    time_parsing,
    time_parts,
    times,
    unions,
)
from numbajit.dataframe.language.calendars import DAY_SECONDS
from numbajit.dataframe.language.formatting import computed
from numbajit.dataframe.language.nulls import NA, Nullable, is_number, only_if
from numbajit.dataframe.language.strings import String, is_constant, refusal
from numbajit.dataframe.language.time_parts import TimeOfDay
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp, clock
from numbajit.primitives.internal import dtype_of, give_up
from numbajit.primitives.records import emit, propagating, staged

_MICROSECONDS = {"days": 86400e6, "seconds": 1e6, "microseconds": 1, "milliseconds": 1e3}
_MICROSECONDS |= {"minutes": 60e6, "hours": 3600e6, "weeks": 604800e6}
_PARTS = "year", "month", "day", "hour", "minute", "second", "microsecond"
_OFFSETS = {"years", "months", "weeks", "days", "hours", "minutes", "seconds"}
# Even of constants, these must be made as records.
_RECORDS_ONLY = "DateOffset", "relativedelta", "MonthEnd", "MonthBegin"
_PRESENT = "now", "today"
_duration_of = propagating(times.duration_of)


def _not_a_time() -> Any:
    return NA if emit(modes.library) is None else sys.modules["pandas"].NaT


def _timedelta(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    parts = dict(zip(_MICROSECONDS, arguments, strict=False)) | keywords
    if parts.keys() - _MICROSECONDS.keys():
        return None
    unit = times.plain_clock(None) if kind is datetime.timedelta else times.MICROSECONDS
    spans = (emit(_duration_of, n, int(_MICROSECONDS[name]), unit) for name, n in parts.items())
    return functools.reduce(functools.partial(emit, operator.add), spans)


def _pandas_timedelta(kind: Any, value: Any = None, unit: Any = None, **keywords: Any) -> Any:
    if value is None:
        return _timedelta(kind, **keywords)
    if isinstance(value, Timedelta) and not keywords:
        return Timedelta(value._ticks, clock(value._clock.unit, None))
    if keywords or not (is_number(value) and is_constant(unit)):
        return None
    one = times.from_python(computed(kind, 1, *[unit] * bool(unit)))
    if emit(dtype_of, value).kind == "f" and kind is np.timedelta64:
        return None
    if emit(dtype_of, value).kind != "f":
        return emit(operator.mul, one, value)
    nanoseconds = one._ticks * 10**9 // one._clock.per_second
    given = value, nanoseconds, len(str(nanoseconds)) - 1
    return unions.branch(
        value == value, lambda: emit(times.fractional_duration, *given), _not_a_time
    )


def _timestamp(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    zone = keywords.pop("tzinfo", None)
    if keywords.keys() - set(_PARTS) or len(arguments) > len(_PARTS) or not is_constant(zone):
        return None
    own = times.plain_clock(None) if kind is datetime.datetime else times.MICROSECONDS
    return emit(time_parts.make_timestamp, times.in_zone(own, zone), *arguments, **keywords)


def _from_iso(unit: Any, text: String, has_time: bool = True) -> Timestamp:
    seconds, nanoseconds, is_valid = time_parsing.iso(text, has_time)
    if not is_valid:
        give_up(
            ValueError,
            "Without a format, a udf reads only a valid YYYY-MM-DD HH:MM:SS.ffffff, or the "
            "start of one. Give the format.",
        )
    return times.on_the_wall(seconds, nanoseconds, unit)


def _by_pandas_format(text: String, template: str, coerces: bool) -> tuple[Timestamp, bool]:
    seconds, nanoseconds, is_valid = time_parsing.by_format(text, template)
    if not is_valid:
        # pandas has some words of its own, takes a leap second, and reads nanoseconds.
        is_word = text in ("", "now", "today") or text.lower() in ("nat", "nan")  # type: ignore[attr-defined]
        if is_word or "%f" in template or ("%S" in template and text.endswith(("60", "61"))):
            give_up(ValueError, "The string is not a time in the format " + template + ".")
        if not coerces:
            raise ValueError("The string is not a time in the format " + template + ".")
    return times.on_the_wall(seconds * is_valid, nanoseconds, times.MICROSECONDS), is_valid


def _to_datetime(kind: Any, value: Any = None, /, *others: Any, **keywords: Any) -> Any:
    if others or value is None:
        return _timestamp(kind, *[value] * bool(others), *others, **keywords)
    template, errors = keywords.pop("format", None), keywords.pop("errors", "raise")
    unit = keywords.pop("unit", None)
    if keywords or errors not in ("raise", "coerce") or template in ("mixed", "ISO8601"):
        return None
    if isinstance(value, Timestamp):
        return Timestamp(value._ticks, clock(value._clock.unit, value._clock.zone))
    if isinstance(value, Date):
        return Timestamp(value._days * DAY_SECONDS, clock("s", None))
    if is_number(value) and template is None and emit(dtype_of, value).kind in "iu":
        epoch = Timestamp(0, clock("s", None))
        return emit(
            operator.add, epoch, _pandas_timedelta(sys.modules["pandas"].Timedelta, value, unit)
        )
    if not isinstance(value, String) or unit:
        return None
    if template is None:
        return emit(_from_iso, times.MICROSECONDS, value)
    found, is_valid = emit(_by_pandas_format, value, template, errors == "coerce")
    return emit(unions.either, is_valid, found, _not_a_time()) if errors == "coerce" else found


def _from_seconds(seconds: Any, unit: Any) -> Timestamp:
    """`datetime.fromtimestamp` rounds the fraction alone."""
    whole_seconds = times.fitted(float(seconds) * 10**6, seconds)
    return Timestamp(whole_seconds * 10**6 + round(float(seconds - whole_seconds) * 1e6), unit)


def _is_on_utc() -> bool:
    """On the host."""
    return time.tzname == ("UTC", "UTC") and not time.timezone


def _require_utc(is_on_utc: bool) -> None:
    if not is_on_utc:
        give_up(ValueError, "In a udf, fromtimestamp() needs tz=, unless the machine is on UTC.")


def _from_timestamp(kind: Any, seconds: Any, tz: Any = None) -> Any:
    if tz is None:
        emit(_require_utc, outer.on_host(_is_on_utc))
    return emit(_from_seconds, seconds, times.in_zone(times.plain_clock(None), tz))


def _offset(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if len(arguments) == 2 and kind.__name__ == "relativedelta" and not keywords:
        return emit(time_parts.gap_between, *arguments)
    if arguments or not keywords or keywords.keys() - _OFFSETS:
        raise refusal(f"In a udf, {kind.__name__}() takes only {', '.join(sorted(_OFFSETS))}.")
    return emit(time_parts.make_offset, kind.__name__ == "DateOffset", **keywords)


def _compiled(function: Any, *leading: Any) -> Any:
    return lambda kind, /, *arguments, **keywords: emit(function, *leading, *arguments, **keywords)


_PLAIN = times.plain_clock(None)
# By its package and its qualified name: what makes a time of values that vary by row, or None.
_MAKERS: dict[tuple[str, str], Any] = {
    ("datetime", "date"): _compiled(time_parts.make_date),
    ("datetime", "time"): _compiled(time_parts.make_time),
    ("datetime", "datetime"): _timestamp,
    ("datetime", "timedelta"): _timedelta,
    ("datetime", "date.fromordinal"): _compiled(time_parts.from_ordinal),
    ("datetime", "date.fromisoformat"): _compiled(lambda s: _from_iso(_PLAIN, s, False).date()),
    ("datetime", "datetime.fromisoformat"): _compiled(_from_iso, _PLAIN),
    ("datetime", "datetime.strptime"): _compiled(time_parsing.strptime),
    ("datetime", "datetime.combine"): _compiled(time_parts.combined, _PLAIN),
    ("datetime", "datetime.fromtimestamp"): _from_timestamp,
    ("datetime", "datetime.utcfromtimestamp"): _compiled(lambda x: _from_seconds(x, _PLAIN)),
    ("calendar", "monthrange"): _compiled(time_parts.month_range),
    ("pandas", "Timestamp"): _to_datetime,
    ("pandas", "to_datetime"): _to_datetime,
    ("pandas", "Timedelta"): _pandas_timedelta,
    ("pandas", "to_timedelta"): _pandas_timedelta,
    ("numpy", "timedelta64"): _pandas_timedelta,
    ("numpy", "datetime64"): lambda *arguments, **keywords: None,
    ("pandas", "DateOffset"): _offset,
    ("pandas", "MonthEnd"): _compiled(time_parts.make_month_edge, True),
    ("pandas", "MonthBegin"): _compiled(time_parts.make_month_edge, False),
    ("dateutil", "relativedelta"): _offset,
}


@staged
def _make(target: Any, name: str, maker: Any, /, *arguments: Any, **keywords: Any) -> Any:
    given = *arguments, *keywords.values()
    if maker is None or any(isinstance(each, str) and each in _PRESENT for each in arguments[:1]):
        return outer.on_host(expressions.named(_package(target), name), *arguments, **keywords)
    if is_constant(given) and name not in _RECORDS_ONLY:
        return computed(target, *arguments, **keywords)
    if arguments and isinstance(first := arguments[0], Nullable):
        rest = functools.partial(_make, target, name, maker, first._value, *arguments[1:])
        return only_if(first._valid, functools.partial(rest, **keywords))
    if (made := maker(target, *arguments, **keywords)) is None:
        named = f" with {', '.join(f'{each}=' for each in keywords)}" * bool(keywords)
        advice = " Give format= alone." * (name == "to_datetime")
        raise refusal(f"A udf cannot call {name}(){named} on these values of a row.{advice}")
    return made


@staged
def _call_method(name: str, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return emit(emit(getattr, owner, name), *arguments, **keywords)


def _package(target: Any) -> str:
    owner = getattr(target, "__self__", None) or getattr(target, "__objclass__", target)
    return (getattr(owner, "__module__", None) or "").partition(".")[0]


def replacement(target: Any) -> Any:
    """What stands for a function in a udf, or None if it makes no time."""
    package, name = _package(target), getattr(target, "__qualname__", "")
    if package == "datetime" and hasattr(target, "__objclass__"):  # as in datetime.strftime(t, ...)
        return functools.partial(_call_method, target.__name__)
    is_present = package in ("datetime", "pandas") and name.endswith((".now", ".today", ".utcnow"))
    if is_present or (package, name) in _MAKERS:
        return functools.partial(_make, target, name, _MAKERS.get((package, name)))
    return None


def adopted(constant: Any) -> Any:
    """The record for a constant time of any sort, or None."""
    if type(constant) is datetime.time and constant.tzinfo is None:
        seconds = (60 * constant.hour + constant.minute) * 60 + constant.second
        return TimeOfDay(seconds * 10**6 + constant.microsecond)
    return times.from_python(constant)

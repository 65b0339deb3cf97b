"""The Gregorian calendar and time zones, in the kernel language. Days count from 1970."""

from __future__ import annotations

import datetime
import functools
import importlib
import re
import zoneinfo
from typing import Any

from numbajit.dataframe.language.unicode import how_many_up_to
from numbajit.errors import error
from numbajit.primitives import control
from numbajit.primitives.calendar import civil as civil
from numbajit.primitives.calendar import first_of_month
from numbajit.primitives.internal import compile_time, give_up

DAY_SECONDS = 86400
# Zones change only between these times: none did before 1840, and tables end with 2262.
_FIRST_CHANGE, _LAST_CHANGE = -47500 * DAY_SECONDS, 107000 * DAY_SECONDS


def new_year(year: int) -> int:
    return first_of_month(year, 1)


def days_of(year: int, month: int, day: int) -> int:
    """The inverse of `civil`."""
    return first_of_month(year, month) + day - 1


def is_leap(year: int) -> bool:
    return new_year(year + 1) - new_year(year) == 366


def month_length(year: int, month: int) -> int:
    return 28 + is_leap(year) if month == 2 else 30 + (month + month // 8) % 2


def zone_name(zone: datetime.tzinfo) -> str:
    """A time zone's name, as Arrow spells it."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is None:
        raise error(TypeError, f"The time zone {zone!r} has no name. Use a zoneinfo.ZoneInfo.")
    hours, minutes = divmod(abs(int(offset.total_seconds())) // 60, 60)
    return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


@functools.cache
def _changes(name: str) -> tuple[Any, Any]:
    """The times at which a zone's offset changes, and the offsets before, between and after."""
    if match := re.fullmatch(r"([+-])(\d\d):?(\d\d)|UTC", name):
        sign, hours, minutes = match.groups("0")
        return None, (-60 if sign == "-" else 60) * (60 * int(hours) + int(minutes))
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError):
        raise error(ValueError, f"The time zone '{name}' is unknown: pip install tzdata.") from None

    def offset_at(seconds: int) -> int:
        offset = datetime.datetime.fromtimestamp(seconds, zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    times, offsets = [], [offset_at(_FIRST_CHANGE)]
    for day in range(_FIRST_CHANGE, _LAST_CHANGE, DAY_SECONDS):
        if (offset := offset_at(day)) != offsets[-1]:
            before, after = day - DAY_SECONDS, day
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (before, middle) if offset_at(middle) == offset else (middle, after)
            times.append(after)
            offsets.append(offset)
    array = importlib.import_module("numpy").array
    return (array(times), array(offsets)) if times else (None, offsets[0])


@compile_time
def _table(zone: str | None) -> tuple[Any, Any]:
    return _changes(zone or "UTC")


def local_seconds(seconds: int, zone: str | None) -> int:
    times, offsets = _table(zone)
    if times is None:
        return seconds + offsets
    if seconds >= _LAST_CHANGE:
        give_up(OverflowError, "A time after the year 2262 has no fields in a time zone.")
    return seconds + int(offsets[how_many_up_to(times, seconds)])


def utc_seconds(local: int, zone: str | None, takes_earlier: bool) -> int:
    """The time at which a zone's wall clock shows so many seconds."""
    if _table(zone)[0] is None:
        return local - _table(zone)[1]
    found, count = 0, 0
    for near in control.range(
        local + DAY_SECONDS, local - 2 * DAY_SECONDS, -2 * DAY_SECONDS, unroll=1
    ):
        guess = local - (local_seconds(near, zone) - near)
        if local_seconds(guess, zone) == local and (not count or guess != found):
            found, count = guess, count + 1
    if not count or (count > 1 and not takes_earlier):
        give_up(ValueError, "The clocks of the time zone skip this time, or show it twice.")
    return found

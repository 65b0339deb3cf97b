"""Times as text: `strftime`, `isoformat`, `str` and the names of days and months."""

from __future__ import annotations

import calendar
import datetime
import re
from typing import Any

from numbajit.dataframe.language import outer, times, utf8
from numbajit.dataframe.language.calendars import DAY_SECONDS
from numbajit.dataframe.language.digits import ZERO
from numbajit.dataframe.language.formatting import formatted, joined
from numbajit.dataframe.language.strings import String, as_string, extends, kept, refusal
from numbajit.dataframe.language.time_parts import TimeOfDay
from numbajit.dataframe.language.times import Date, OnADay, Timedelta, Timestamp
from numbajit.primitives.casts import uint64
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import emit, staged
from numbajit.schedules.indexing import upto

DIRECTIVE = re.compile(r"%(-?)(.?)", re.DOTALL)
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "D": "%m/%d/%y", "R": "%H:%M", "h": "%b"}
# Each number's width, and what computes it from a time's day or its time of day.
_OF_THE_DAY: dict[str, tuple[int, Any]] = {
    "Y": (len(datetime.date(1, 1, 1).strftime("%Y")), lambda day: day.year),
    "G": (len(datetime.date(1, 1, 4).strftime("%G")), lambda day: day.isocalendar().year),
    "y": (2, lambda day: day.year % 100),
    "m": (2, lambda day: day.month),
    "d": (2, lambda day: day.day),
    "e": (2, lambda day: day.day),
    "j": (3, lambda day: day.day_of_year),
    "w": (1, lambda day: day.isoweekday() % 7),
    "u": (1, lambda day: day.isoweekday()),
    "U": (2, lambda day: (day.day_of_year + 6 - day.isoweekday() % 7) // 7),
    "W": (2, lambda day: (day.day_of_year + 6 - day.weekday()) // 7),
    "V": (2, lambda day: day.week),
}
_OF_THE_TIME: dict[str, tuple[int, Any]] = {
    "H": (2, lambda time: time.hour),
    "I": (2, lambda time: (time.hour + 11) % 12 + 1),
    "M": (2, lambda time: time.minute),
    "S": (2, lambda time: time.second),
    "f": (6, lambda time: time.microsecond),
}
_POSITIONS: dict[str, Any] = {
    **dict.fromkeys("aA", lambda day, time: day.weekday()),
    **dict.fromkeys("bB", lambda day, time: day.month - 1),
    "p": lambda day, time: time.hour // 12,
}
_ENGLISH_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_ENGLISH_MONTHS = (
    "January February March April May June July August September October November December"
)


def local_names(directive: str) -> list[str]:
    """On the host: what a directive gives for each day, month or half of a day, in the locale."""
    if directive == "p":
        return [datetime.time(hour).strftime("%p") for hour in (0, 12)]
    names: dict[str, Any] = {
        "a": calendar.day_abbr,
        "A": calendar.day_name,
        "b": calendar.month_abbr,
    }
    return [name for name in names.get(directive, calendar.month_name) if name]


def expanded(template: Any) -> str:
    if not isinstance(template, str):
        raise refusal("In a udf, the format of a time must be a constant.")
    return DIRECTIVE.sub(lambda found: _SHORTHANDS.get(found[2], found[0]), template)


def _padded(number: int, width: int, fill: int = ZERO, most: int = 0) -> String:
    """A number from 0 that has at most `width` digits, or `most`."""
    end, size = utf8.reserve(count := max(width, most)) + count, width
    for at in upto(count):
        is_shown = (at == 0) | (number > 0)
        utf8.put(end - 1 - at, if_then_else(is_shown, ZERO + number % 10, fill))
        size, number = size + (is_shown if at >= width else 0), int(uint64(number) // 10)
    return kept(end - size, end)


def _in_range(day: Date) -> Date:
    if not 1 <= day.year <= 9999:
        give_up(OverflowError, "Only a time from the year 1 to 9999 can be written as text.")
    return day


def _zone_offset(time: Any, separator: str) -> String:
    offset = time._seconds - time._ticks // time._clock.per_second
    minutes, seconds = divmod(abs(offset), 60)
    text = ("-" if offset < 0 else "+") + _padded(minutes // 60, 2)
    text = text + separator + _padded(minutes % 60, 2)
    return text + separator + _padded(seconds, 2) if seconds else text


@staged
def _strftime(value: Any, format: Any) -> Any:
    template, pieces, end = expanded(format), list[Any](), 0
    day: Any = Date(-25567)  # a time of day is on 1 January 1900
    time: Any = value if isinstance(value, TimeOfDay) else TimeOfDay(0)
    if isinstance(value, OnADay):
        day = emit(_in_range, Date(emit(getattr, value, "_day")))
        time = emit(value.time) if isinstance(value, Timestamp) else time  # type: ignore[attr-defined]
    zone = value._clock.zone if isinstance(value, Timestamp) else None
    for found in DIRECTIVE.finditer(template):
        pieces.append(template[end : found.start()])
        is_bare, letter, end = found[1], found[2], found.end()
        if (letter in _OF_THE_DAY or letter in _OF_THE_TIME) and found[0] != "%-f":
            width, compute = _OF_THE_DAY.get(letter) or _OF_THE_TIME[letter]
            number = emit(compute, day if letter in _OF_THE_DAY else time)
            fill = 0x20 if letter == "e" else ZERO
            pieces.append(
                emit(_padded, number, 1 if is_bare else width, fill, 4 if letter in "YG" else width)
            )
        elif letter in _POSITIONS:
            pieces.append(outer.on_host(local_names, letter)[emit(_POSITIONS[letter], day, time)])
        elif letter == "z":
            pieces.append(emit(_zone_offset, value, "") if zone else "")
        elif letter == "%" or (letter == "Z" and zone in (None, "UTC")):
            pieces.append("%" if letter == "%" else zone or "")
        else:
            raise refusal(f"In a udf, strftime() does not take {found[0]}.")
    return joined(*pieces, template[end:])


def _fraction(nanoseconds: int) -> String:
    if nanoseconds % 1000:
        return "." + _padded(nanoseconds, 9)
    return "." + _padded(nanoseconds // 1000, 6) if nanoseconds else as_string("")


@staged
def _word(words: str, position: Any) -> Any:
    width = max(map(len, words.split()))
    padded = as_string("".join(word.ljust(width) for word in words.split()))
    return emit(String(padded._start + width * position, width).rstrip)


@extends
class _Days(OnADay):
    def strftime(self, format: str) -> String:
        return _strftime(self, format)

    def day_name(self) -> String:
        return _word(_ENGLISH_DAYS, self.weekday())

    def month_name(self) -> String:
        return _word(_ENGLISH_MONTHS, self.month - 1)


@extends
class _DateText(Date):
    def isoformat(self) -> String:
        return _padded(_in_range(self).year, 4) + _strftime(self, "-%m-%d")

    _as_text = isoformat


@extends
class _TimesOfDay(TimeOfDay):
    def strftime(self, format: str) -> String:
        return _strftime(self, format)

    def isoformat(self) -> String:
        return _strftime(self, "%T") + _fraction(1000 * self.microsecond)

    _as_text = isoformat


@extends
class _TimestampText(Timestamp):
    def isoformat(self, sep: str = "T") -> String:
        text = self.date().isoformat() + sep + _strftime(self.time(), "%T")  # type: ignore[attr-defined]
        text += _fraction(times.nanoseconds_of(self))
        return text if self._clock.zone is None else text + _zone_offset(self, ":")

    def _as_text(self) -> String:
        return self.isoformat(" ")


@extends
class _DurationText(Timedelta):
    def _as_text(self) -> String:
        days, time = self.days, TimeOfDay(self.seconds % DAY_SECONDS * 10**6)
        if times.is_plain(self):
            text = formatted(days) + (" day, " if abs(days) == 1 else " days, ") if days else ""
            text += _strftime(time, "%-H:%M:%S")
        else:
            text = formatted(days) + (" days +" if days < 0 else " days ") + _strftime(time, "%T")
        return text + _fraction(times.nanoseconds_of(self))

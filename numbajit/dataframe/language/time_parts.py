"""Dates and timestamps from their parts, and the members that take one apart or move it."""

from __future__ import annotations

import re
from typing import Any

from numbajit.dataframe.language import calendars, times
from numbajit.dataframe.language.calendars import DAY_SECONDS
from numbajit.dataframe.language.nulls import NonNumeric, Ordered
from numbajit.dataframe.language.strings import extends, refusal, whole
from numbajit.dataframe.language.times import Clock, Date, OnADay, Timedelta, Timestamp
from numbajit.primitives.internal import compile_time, reject
from numbajit.primitives.records import propagating, staged

_BILLION, _ORDINAL_OF_1970 = 10**9, 719163
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": _BILLION, "min": 60 * _BILLION}
_NANOSECONDS |= {"h": 3600 * _BILLION, "D": DAY_SECONDS * _BILLION}


class IsoDate(NonNumeric):
    year: int
    week: int
    weekday: int

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: Any) -> Any:
        return (self.year, self.week, self.weekday)[index]

    def _sequence(self) -> tuple[int, int, int]:
        return self.year, self.week, self.weekday


class TimeOfDay(Ordered):
    _microseconds: int

    def _compared(self, compare: Any, other: Any) -> Any:
        if not isinstance(other, TimeOfDay):
            return NotImplemented
        return compare(self._microseconds, other._microseconds)

    @property
    def hour(self) -> int:
        return self._microseconds // (3600 * 10**6)

    @property
    def minute(self) -> int:
        return self._microseconds // (60 * 10**6) % 60

    @property
    def second(self) -> int:
        return self._microseconds // 10**6 % 60

    @property
    def microsecond(self) -> int:
        return self._microseconds % 10**6


@staged
def _is_nat(value: Any) -> bool:
    return type(value).__name__ == "NaTType"


def _as_pandas(time: Timestamp) -> Timestamp:
    own = times.finer(time._clock, times.MICROSECONDS) if time._clock.is_plain else time._clock
    return Timestamp(time._ticks, own)


class Offset(NonNumeric):
    """`pd.DateOffset` or `relativedelta`: months, and then time on the wall clock."""

    _months: int
    _seconds: int
    _is_pandas: bool = False

    def __neg__(self) -> Offset:
        return Offset(-self._months, -self._seconds, self._is_pandas)

    def __radd__(self, time: Any) -> Any:
        if not isinstance(time, Timestamp):
            return time if _is_nat(time) else NotImplemented
        time = _as_pandas(time) if self._is_pandas else time
        year, month, day = calendars.civil(time._day)
        year, month = divmod(12 * year + month - 1 + self._months, 12)
        moved = make_date(year, month + 1, min(day, calendars.month_length(year, month + 1)))
        seconds = time._seconds + (moved._days - time._day) * DAY_SECONDS + self._seconds
        return times.on_the_wall(seconds, times.nanoseconds_of(time), time._clock)

    __add__ = __radd__

    def __rsub__(self, time: Any) -> Any:
        return (-self).__radd__(time)


class MonthEdge(NonNumeric):
    """`pd.offsets.MonthEnd` or `MonthBegin`."""

    _count: int
    _is_end: bool

    def __radd__(self, time: Any) -> Any:
        if not isinstance(time, Timestamp):
            return time if _is_nat(time) else NotImplemented
        year, month, day = calendars.civil(time._day)
        if self._is_end:
            count = self._count - (self._count > 0 and day < calendars.month_length(year, month))
        else:
            count = self._count + (self._count <= 0 and day > 1)
        year, month = divmod(12 * year + month - 1 + count, 12)
        day = calendars.month_length(year, month + 1) if self._is_end else 1
        return _as_pandas(time).replace(year, month + 1, day)  # type: ignore[attr-defined]

    __add__ = __radd__

    def __rsub__(self, time: Any) -> Any:
        return MonthEdge(-self._count, self._is_end).__radd__(time)


@propagating
def make_month_edge(is_end: bool, n: Any = 1) -> MonthEdge:
    return MonthEdge(whole(n), is_end)


class CalendarGap(NonNumeric):
    """`relativedelta(later, earlier)`."""

    years: int
    months: int
    days: int


def _as_timestamp(time: Any) -> Timestamp:
    return combined(times.MICROSECONDS, time, TimeOfDay(0)) if isinstance(time, Date) else time


@propagating
def gap_between(later: Any, earlier: Any) -> CalendarGap:
    later, earlier = _as_timestamp(later), _as_timestamp(earlier)
    sign = -1 if later < earlier else 1
    months = 12 * (later.year - earlier.year) + later.month - earlier.month
    reached = Offset(months, 0).__radd__(earlier)
    months -= sign * (later > reached if sign < 0 else later < reached)
    rest = later - Offset(months, 0).__radd__(earlier)
    days = abs(rest.days * DAY_SECONDS + rest.seconds) // DAY_SECONDS
    return CalendarGap(sign * (abs(months) // 12), sign * (abs(months) % 12), sign * days)


@propagating
def make_offset(
    is_pandas: bool,
    *,
    years: Any = 0,
    months: Any = 0,
    weeks: Any = 0,
    days: Any = 0,
    hours: Any = 0,
    minutes: Any = 0,
    seconds: Any = 0,
) -> Offset:
    hours = (7 * whole(weeks) + whole(days)) * 24 + whole(hours)
    return Offset(
        12 * whole(years) + whole(months),
        (60 * hours + whole(minutes)) * 60 + whole(seconds),
        is_pandas,
    )


@propagating
def make_date(year: Any, month: Any, day: Any) -> Date:
    year, month, day = whole(year), whole(month), whole(day)
    if not (
        1 <= year <= 9999 and 1 <= month <= 12 and 1 <= day <= calendars.month_length(year, month)
    ):
        raise ValueError(f"There is no day {day} of month {month} in the year {year}.")
    return Date(calendars.days_of(year, month, day))


@propagating
def make_time(hour: Any = 0, minute: Any = 0, second: Any = 0, microsecond: Any = 0) -> TimeOfDay:
    hour, minute, second, microsecond = (
        whole(hour),
        whole(minute),
        whole(second),
        whole(microsecond),
    )
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60 and 0 <= microsecond < 10**6):
        raise ValueError("An hour, a minute, a second or a microsecond is out of range.")
    return TimeOfDay(((60 * hour + minute) * 60 + second) * 10**6 + microsecond)


@propagating
def combined(clock: Clock, date: Any, time: TimeOfDay) -> Timestamp:
    seconds, microseconds = divmod(time._microseconds, 10**6)
    return times.on_the_wall(date._day * DAY_SECONDS + seconds, 1000 * microseconds, clock)


@propagating
def make_timestamp(
    clock: Clock,
    year: Any,
    month: Any,
    day: Any,
    hour: Any = 0,
    minute: Any = 0,
    second: Any = 0,
    microsecond: Any = 0,
) -> Timestamp:
    return combined(
        clock, make_date(year, month, day), make_time(hour, minute, second, microsecond)
    )


@propagating
def from_ordinal(ordinal: Any) -> Date:
    return make_date(*calendars.civil(whole(ordinal) - _ORDINAL_OF_1970))


@propagating
def month_range(year: Any, month: Any) -> tuple[int, int]:
    first = make_date(year, month, 1)
    return first.weekday(), first.days_in_month


def _given(new: Any, old: int) -> Any:
    return old if new is None else new


@compile_time
def _period(frequency: Any, clock: Clock) -> int:
    """A fixed frequency such as "15min", in a clock's ticks."""
    found = re.fullmatch(r"(\d*)(\w+)", frequency) if isinstance(frequency, str) else None
    if not found or found[2] not in _NANOSECONDS:
        raise refusal(f"In a udf, a frequency is a constant multiple of {', '.join(_NANOSECONDS)}.")
    ticks, rest = divmod(int(found[1] or 1) * _NANOSECONDS[found[2]] * clock.per_second, _BILLION)
    if rest or not ticks:
        raise refusal(f"The frequency {frequency!r} is finer than the timestamps' unit.")
    return ticks


@extends
class _Calendar(OnADay):
    def isocalendar(self) -> IsoDate:
        thursday = self._day - self.day_of_week + 3
        year = calendars.civil(thursday)[0]
        return IsoDate(year, (thursday - calendars.new_year(year)) // 7 + 1, self.isoweekday())

    @property
    def week(self) -> int:
        return self.isocalendar().week

    weekofyear = week

    @property
    def daysinmonth(self) -> int:
        return self.days_in_month

    @property
    def is_month_start(self) -> bool:
        return self.day == 1

    @property
    def is_month_end(self) -> bool:
        return self.day == self.days_in_month

    @property
    def is_quarter_start(self) -> bool:
        return self.is_month_start and self.month % 3 == 1

    @property
    def is_quarter_end(self) -> bool:
        return self.is_month_end and self.month % 3 == 0

    @property
    def is_year_start(self) -> bool:
        return self.day_of_year == 1

    @property
    def is_year_end(self) -> bool:
        return self.day_of_year == 365 + self.is_leap_year

    def toordinal(self) -> int:
        return self._day + _ORDINAL_OF_1970

    def _with_date(self, year: Any, month: Any, day: Any) -> Date:
        old = calendars.civil(self._day)
        return make_date(_given(year, old[0]), _given(month, old[1]), _given(day, old[2]))


@extends
class _Dates(Date):
    def replace(self, year: Any = None, month: Any = None, day: Any = None) -> Date:
        return self._with_date(year, month, day)  # type: ignore[attr-defined]


@extends
class _Timestamps(Timestamp):
    def time(self) -> TimeOfDay:
        return TimeOfDay(self._seconds % DAY_SECONDS * 10**6 + self.microsecond)

    def replace(
        self,
        year: Any = None,
        month: Any = None,
        day: Any = None,
        hour: Any = None,
        minute: Any = None,
        second: Any = None,
        microsecond: Any = None,
        *,
        tzinfo: Any = ...,
    ) -> Timestamp:
        if tzinfo is not ... and tzinfo is not None:
            reject(NotImplementedError, "In a udf, replace() can only remove a time zone.")
        date = self._with_date(year, month, day)  # type: ignore[attr-defined]
        time = make_time(
            _given(hour, self.hour),
            _given(minute, self.minute),
            _given(second, self.second),
            _given(microsecond, self.microsecond),
        )
        clock = self._clock if microsecond is None else times.finer(self._clock, times.MICROSECONDS)
        seconds, microseconds = divmod(time._microseconds, 10**6)
        return times.on_the_wall(
            date._days * DAY_SECONDS + seconds,
            1000 * microseconds + self.nanosecond,
            times.without_zone(clock) if tzinfo is None else clock,
        )

    def normalize(self) -> Timestamp:
        return times.on_the_wall(self._day * DAY_SECONDS, 0, self._clock)

    def _rounded(self, frequency: str, goes_up: Any) -> Timestamp:
        per_second, period = self._clock.per_second, _period(frequency, self._clock)
        periods, rest = divmod(self._seconds * per_second + self._ticks % per_second, period)
        seconds, ticks = divmod((periods + goes_up(periods, rest, period)) * period, per_second)
        return times.on_the_wall(seconds, ticks * (_BILLION // per_second), self._clock)

    def floor(self, freq: str) -> Timestamp:
        return self._rounded(freq, lambda periods, rest, period: 0)

    def ceil(self, freq: str) -> Timestamp:
        return self._rounded(freq, lambda periods, rest, period: rest > 0)

    def round(self, freq: str) -> Timestamp:
        return self._rounded(freq, lambda periods, rest, period: 2 * rest + periods % 2 > period)

    @property
    def value(self) -> int:
        return times.ticks_in(self, times.NANOSECONDS)

    def timestamp(self) -> float:
        if self._clock.zone is None and times.is_plain(self):
            reject(
                NotImplementedError,
                "A naive datetime's timestamp() depends on the machine's time zone. "
                "Subtract datetime(1970, 1, 1) instead.",
            )
        exact = self._ticks / self._clock.per_second
        return exact if self._clock.per_second <= 10**6 else round(exact, 6)

    def to_pydatetime(self) -> Timestamp:
        seconds, ticks = divmod(self._ticks, self._clock.per_second)
        microseconds = ticks * 10**6 // self._clock.per_second
        return Timestamp(seconds * 10**6 + microseconds, times.plain_clock(self._clock.zone))

    def tz_convert(self, tz: Any) -> Timestamp:
        if self._clock.zone is None:
            reject(TypeError, "A timestamp without a time zone cannot be converted to one.")
        return Timestamp(self._ticks, times.in_zone(self._clock, tz))

    astimezone = tz_convert

    def tz_localize(self, tz: Any) -> Timestamp:
        if self._clock.zone is not None and tz is not None:
            reject(TypeError, "The timestamp has a time zone already. Use tz_convert().")
        clock = times.in_zone(self._clock, tz)
        return times.on_the_wall(self._seconds, times.nanoseconds_of(self), clock)


@extends
class _Durations(Timedelta):
    @property
    def value(self) -> int:
        return times.ticks_in(self, times.NANOSECONDS)

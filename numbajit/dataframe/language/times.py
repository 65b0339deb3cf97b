"""Timestamps, dates and durations in kernels, with the fields that pandas gives them."""

from __future__ import annotations

import datetime
import functools
import math
import operator
from typing import Any

from numbajit.dataframe.language import calendars, modes
from numbajit.dataframe.language.calendars import DAY_SECONDS
from numbajit.dataframe.language.nulls import NA, Ordered, is_number
from numbajit.errors import error
from numbajit.primitives.internal import compile_time, dtype_of, give_up, reject
from numbajit.primitives.records import staged

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LIMIT = 2.0**63
_OVERFLOW = "A timestamp or a duration does not fit 64 bits in its unit."
_EPOCH = datetime.datetime(1970, 1, 1)


class Clock:
    """A unit and a time zone. The compiler sees one constant, which paths cannot blend."""

    def __init__(self, unit: str, zone: str | None, package: str) -> None:
        self.unit, self.zone, self.per_second = unit, zone, _PER_SECOND[unit]
        # Whose classes its times are of.
        self.package, self.is_plain = package, package == "datetime"


_clock = functools.cache(Clock)


def clock(unit: Any, zone: str | None, package: str = "pandas") -> Clock:
    return _clock(unit, zone, package)


@compile_time
def plain_clock(zone: str | None) -> Clock:
    return clock("us", zone, "datetime")


MICROSECONDS, NANOSECONDS, _PLAIN = clock("us", None), clock("ns", None), plain_clock(None)


@compile_time
def finer(first: Clock, second: Clock) -> Clock:
    """The clock with the finer unit of the two, and the first one's zone."""
    unit = max(first.unit, second.unit, key=_PER_SECOND.__getitem__)
    return clock(unit, first.zone, first.package if first.package == second.package else "pandas")


@compile_time
def without_zone(zoned: Clock) -> Clock:
    return clock(zoned.unit, None, zoned.package)


@compile_time
def in_zone(old: Clock, zone: Any) -> Clock:
    if not isinstance(zone, str | datetime.tzinfo | None):
        raise error(NotImplementedError, "In a udf, a time zone must be a constant.")
    name = calendars.zone_name(zone) if isinstance(zone, datetime.tzinfo) else zone
    return clock(old.unit, name, old.package)


def is_plain(time: Any) -> bool:
    """Whether a time follows Python's rules. pyarrow turns to pandas for nanoseconds."""
    library, unit = modes.library(), time._clock.unit
    return (
        time._clock.is_plain or library == modes.POLARS or (library == modes.ARROW and unit != "ns")
    )


@staged
def _is_number(value: Any) -> bool:
    return is_number(value)


def fitted(estimate: float, ticks: Any) -> int:
    if not abs(estimate) < _LIMIT:
        give_up(OverflowError, _OVERFLOW)
    return int(ticks)


def _times(ticks: int, factor: Any) -> int:
    product = float(ticks) * float(factor)
    return fitted(product, product if dtype_of(factor).kind == "f" else ticks * int(factor))


def _sum(first: int, second: int) -> int:
    return fitted(float(first) + float(second), first + second)


def _divisor(number: Any) -> Any:
    if number == 0:
        raise ZeroDivisionError("A duration is divided by zero.")
    return float(number) if dtype_of(number).kind == "f" else int(number)


def ticks_in(value: Any, target: Clock) -> int:
    factor = target.per_second // value._clock.per_second
    return value._ticks if factor == 1 else _times(value._ticks, factor)


def _aligned(first: Any, second: Any) -> tuple[int, int, Clock]:
    is_mixed = (first._clock.zone is None) != (second._clock.zone is None)
    if is_mixed and isinstance(second, Timestamp):
        reject(TypeError, "One of these timestamps has a time zone, and the other has none.")
    common = finer(first._clock, second._clock)
    if _share_a_wall_clock(first, second):
        first, second = _as_naive(first), _as_naive(second)
    return ticks_in(first, common), ticks_in(second, common), common


def _share_a_wall_clock(first: Any, second: Any) -> bool:
    """Python adds to a datetime, and subtracts one in the same zone, by the wall clock."""
    zone = first._clock.zone
    is_same = isinstance(second, Timedelta) or second._clock.zone == zone
    return zone is not None and is_same and is_plain(first) and is_plain(second)


def _as_naive(time: Any) -> Any:
    if isinstance(time, Timedelta):
        return time
    per_second = time._clock.per_second
    return Timestamp(
        time._seconds * per_second + time._ticks % per_second, without_zone(time._clock)
    )


def on_the_wall(
    seconds: int, nanoseconds: int, own: Clock, takes_earlier: bool = False
) -> Timestamp:
    """The timestamp at which a clock shows this time."""
    ticks = _times(calendars.utc_seconds(seconds, own.zone, takes_earlier), own.per_second)
    return Timestamp(ticks + nanoseconds // (10**9 // own.per_second), own)


class Timedelta(Ordered):
    _ticks: int
    _clock: Clock

    def _compared(self, compare: Any, other: Any) -> Any:
        return (
            compare(*_aligned(self, other)[:2]) if isinstance(other, Timedelta) else NotImplemented
        )

    @property
    def days(self) -> int:
        return self._ticks // (DAY_SECONDS * self._clock.per_second)

    @property
    def seconds(self) -> int:
        return self._ticks // self._clock.per_second % DAY_SECONDS

    @property
    def microseconds(self) -> int:
        return nanoseconds_of(self) // 1000

    @property
    def nanoseconds(self) -> int:
        return nanoseconds_of(self) % 1000

    def total_seconds(self) -> float:
        return self._ticks / self._clock.per_second

    def __bool__(self) -> bool:
        return self._ticks != 0

    def __neg__(self) -> Timedelta:
        return Timedelta(-self._ticks, self._clock)

    def __abs__(self) -> Timedelta:
        return Timedelta(abs(self._ticks), self._clock)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Timedelta):
            return NotImplemented
        first, second, common = _aligned(self, other)
        return Timedelta(_sum(first, second), common)

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, Timedelta) else NotImplemented

    def __mul__(self, factor: Any) -> Any:
        if not _is_number(factor):
            return NotImplemented
        if is_plain(self) and dtype_of(factor).kind == "f":
            return _nearest(_in_microseconds(self) * float(factor))
        return Timedelta(_times(self._ticks, factor), self._clock)

    __rmul__ = __mul__

    def _divided(self, divide: Any, other: Any) -> Any:
        if isinstance(other, Timedelta):
            first, second, _ = _aligned(self, other)
            return divide(first, _divisor(second))
        if not _is_number(other):
            return NotImplemented
        if is_plain(self) and divide is operator.truediv:
            return _nearest(_in_microseconds(self) / _divisor(other))
        quotient = divide(
            _in_microseconds(self) if is_plain(self) else self._ticks, _divisor(other)
        )
        if is_plain(self):
            return Timedelta(fitted(float(quotient), quotient), _PLAIN)
        return Timedelta(fitted(float(quotient), quotient), self._clock)

    def __truediv__(self, other: Any) -> Any:
        return self._divided(operator.truediv, other)

    def __floordiv__(self, other: Any) -> Any:
        return self._divided(operator.floordiv, other)

    def __mod__(self, other: Any) -> Any:
        if not isinstance(other, Timedelta):
            return NotImplemented
        first, second, common = _aligned(self, other)
        return Timedelta(first % _divisor(second), common)


def _in_microseconds(span: Timedelta) -> int:
    return span._ticks // 1000 if span._clock.unit == "ns" else ticks_in(span, _PLAIN)


def _nearest(microseconds: float, own: Clock = _PLAIN) -> Timedelta:
    return Timedelta(fitted(microseconds, round(microseconds)), own)


def nanoseconds_of(value: Any) -> int:
    """A time's nanoseconds past its last whole second."""
    per_second = value._clock.per_second
    return value._ticks % per_second * (10**9 // per_second)


class OnADay(Ordered):
    @property
    def _day(self) -> int:
        raise NotImplementedError

    @property
    def year(self) -> int:
        return calendars.civil(self._day)[0]

    @property
    def month(self) -> int:
        return calendars.civil(self._day)[1]

    @property
    def day(self) -> int:
        return calendars.civil(self._day)[2]

    @property
    def quarter(self) -> int:
        return (self.month + 2) // 3

    @property
    def day_of_week(self) -> int:
        return (self._day + 3) % 7

    @property
    def day_of_year(self) -> int:
        return self._day - calendars.new_year(self.year) + 1

    dayofweek, dayofyear = day_of_week, day_of_year

    @property
    def is_leap_year(self) -> bool:
        return calendars.is_leap(self.year)

    @property
    def days_in_month(self) -> int:
        return calendars.month_length(*calendars.civil(self._day)[:2])

    def weekday(self) -> int:
        return self.day_of_week

    def isoweekday(self) -> int:
        return self.day_of_week + 1


class Date(OnADay):
    _days: int

    @property
    def _day(self) -> int:
        return self._days

    def _compared(self, compare: Any, other: Any) -> Any:
        return compare(self._days, other._days) if isinstance(other, Date) else NotImplemented

    def _later(self, days: int) -> Date:
        if abs(self._days + days) >= 1 << 31:
            give_up(OverflowError, "A date does not fit 32 bits.")
        return Date(self._days + days)

    def __add__(self, other: Any) -> Any:
        return self._later(other.days) if isinstance(other, Timedelta) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Date):
            return Timedelta(_times(self._days - other._days, DAY_SECONDS * 10**6), _PLAIN)
        return self._later(-other.days) if isinstance(other, Timedelta) else NotImplemented


class Timestamp(OnADay):
    _ticks: int
    _clock: Clock

    @property
    def _seconds(self) -> int:
        """The seconds since 1970 on the zone's wall clock."""
        return calendars.local_seconds(self._ticks // self._clock.per_second, self._clock.zone)

    @property
    def _day(self) -> int:
        return self._seconds // DAY_SECONDS

    def _compared(self, compare: Any, other: Any) -> Any:
        return (
            compare(*_aligned(self, other)[:2]) if isinstance(other, Timestamp) else NotImplemented
        )

    @property
    def hour(self) -> int:
        return self._seconds // 3600 % 24

    @property
    def minute(self) -> int:
        return self._seconds // 60 % 60

    @property
    def second(self) -> int:
        return self._seconds % 60

    @property
    def microsecond(self) -> int:
        return nanoseconds_of(self) // 1000

    @property
    def nanosecond(self) -> int:
        return nanoseconds_of(self) % 1000

    def date(self) -> Date:
        return Date(self._day)

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, Timedelta):
            return NotImplemented
        first, second, common = _aligned(self, other)
        time = Timestamp(_sum(first, second), common)
        if _share_a_wall_clock(self, other):
            return on_the_wall(time._ticks // common.per_second, nanoseconds_of(time), common, True)
        return time

    def _operand(self, span: Timedelta) -> Timedelta:
        """Python's datetime takes pandas' duration for a timedelta, which has no nanoseconds."""
        if modes.library() is not None and is_plain(self) and not is_plain(span):
            return Timedelta(_in_microseconds(span), _PLAIN)
        return span

    def __add__(self, other: Any) -> Any:
        return (
            self.__radd__(self._operand(other)) if isinstance(other, Timedelta) else NotImplemented
        )

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Timestamp):
            first, second, common = _aligned(self, other)
            return Timedelta(_sum(first, -second), without_zone(common))
        return self + -self._operand(other) if isinstance(other, Timedelta) else NotImplemented


def is_numpys_time(value: Any) -> bool:
    return isinstance(value, Timestamp | Timedelta) and value._clock.package == "numpy"


def from_python(value: Any) -> Any:
    """The record for a time of Python, NumPy or pandas. None for anything else."""
    if type(value).__name__ in ("datetime64", "timedelta64"):
        return _from_numpy(value, None, "numpy")
    if not isinstance(value, datetime.date | datetime.timedelta):
        return None
    if type(value).__name__ == "NaTType":
        return NA
    tzinfo = getattr(value, "tzinfo", None)
    zone = tzinfo and calendars.zone_name(tzinfo)
    if hasattr(value, "asm8"):
        return _from_numpy(value.asm8, zone, "pandas")
    if isinstance(value, datetime.timedelta):
        return Timedelta(value // value.resolution, _PLAIN)
    if not isinstance(value, datetime.datetime):
        return Date((value - _EPOCH.date()).days)
    since = value.replace(tzinfo=None) - _EPOCH - (value.utcoffset() or datetime.timedelta())
    return Timestamp(since // since.resolution, plain_clock(zone))


def _from_numpy(value: Any, zone: str | None, package: str) -> Any:
    if value != value:
        return NA
    name, _, unit = str(value.dtype).rstrip("]").partition("[")
    if unit in ("ps", "fs", "as") or (name == "timedelta64" and unit in ("Y", "M", "")):
        raise error(ValueError, f"The unit of {value!r} must be from weeks to nanoseconds.")
    unit = unit if unit in _PER_SECOND else "s"
    ticks = int(value.astype(f"{name}[{unit}]").astype("int64"))
    return (Timestamp if name == "datetime64" else Timedelta)(ticks, clock(unit, zone, package))


def duration_of(count: Any, microseconds: int, own: Clock) -> Timedelta:
    """A part of `timedelta(...)` that is known only at run time."""
    if dtype_of(count).kind != "f":
        return Timedelta(_times(microseconds, count), own)
    if math.isnan(count):
        raise ValueError("A duration cannot be NaN.")
    return _nearest(float(count) * microseconds, own)


def fractional_duration(count: float, nanoseconds: int, places: int) -> Timedelta:
    """`pd.Timedelta(count, unit)`, which rounds the fraction to so many places first."""
    whole = fitted(float(count) * nanoseconds, count)
    fraction = round(float(count) - whole, places) if places else 0.0
    return Timedelta(whole * nanoseconds + int(fraction * nanoseconds), NANOSECONDS)

"""Times to and from text and from their parts, against `datetime` and pandas."""

import calendar
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import numbajit as jit

pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")


def moments(count=3000):
    rng = np.random.default_rng(0)
    ticks = rng.integers(-(3 * 10**15), 5 * 10**15, count)
    ticks -= ticks % 10 ** rng.choice([0, 3, 6], count)
    return [datetime(1970, 1, 1) + timedelta(microseconds=n) for n in ticks.tolist()]


def disagreements(arrow, function, *columns):
    found = arrow(jit.udf(function, mode="python"), *map(pa.array, columns)).to_pylist()
    return [(x, got) for x, got in zip(zip(*columns), found) if got != function(*x)][:3]


@pytest.mark.parametrize(
    "function",
    [
        lambda t: t.strftime("%-H %y %j %a %B %I%p %e %w %U %W %G-%V-%u %z%%"),
        lambda t: f"{t}|{t - datetime(2000, 1, 1)}",
    ],
)
def test_times_are_written_as_python_writes_them(arrow, function):
    assert disagreements(arrow, function, moments()) == []


@pytest.mark.parametrize("form", ["%Y%m%d%H%M", "%d %b %y, %I:%M:%S.%f %p", "%A %j/%Y"])
def test_strptime_takes_and_refuses_what_pythons_does(arrow, form):
    def parsed(s):
        try:
            return datetime.strptime(s, form)
        except ValueError:
            return None

    rng, texts = np.random.default_rng(1), [t.strftime(form) for t in moments(2000)]
    for text, at, new in zip(
        texts[:], rng.integers(0, 14, 2000), rng.choice([*"0139 x", ""], 2000)
    ):
        texts += [text[:at] + new + text[at + 1 :], text[:at] + text[at + 2 :], text.upper()]
    assert disagreements(arrow, parsed, texts) == []


def test_times_from_their_parts(arrow):
    def made(year, month, day):
        try:
            found = datetime.combine(date(year, month, day), time(day % 24)).replace(minute=month)
        except ValueError:
            return None
        days = calendar.monthrange(year, month)[1] + found.isocalendar().week
        return datetime.fromisoformat(found.isoformat()) + timedelta(days, day) / 7

    rng = np.random.default_rng(2)
    columns = (rng.integers(0, limit, 3000).tolist() for limit in (9999, 14, 33))
    assert disagreements(arrow, made, *columns) == []


def test_python_adds_to_the_wall_clock_and_pandas_does_not():
    pl = pytest.importorskip("polars")
    noon = datetime(2025, 3, 29, 12, tzinfo=ZoneInfo("Europe/Oslo"))
    later = lambda t: (t + timedelta(days=1)).hour * 100 + (t + timedelta(days=1) - t).seconds
    assert jit.udf(later, mode="python")(pl.Series([noon])).to_list() == [later(noon)] == [1200]
    assert pd.Series([noon]).map(later, engine=jit.udf).tolist() == [1300]


@pytest.mark.parametrize(
    "function",
    [
        lambda t: t.floor("15min") + pd.DateOffset(months=1, days=2) + pd.offsets.MonthEnd(0),
        lambda t: t is pd.NaT or f"{t.day_name()}{t.month_name()}{t.week}{t.is_month_end}",
        lambda t: str(t.round("h") - pd.Timestamp("2001-01-01")),
        lambda t: t is pd.NaT or t.time() > time(9, 30) or t.date() > date.today(),
        lambda t: pd.to_datetime(str(t)[:9], format="%Y-%m-%d", errors="coerce") if t == t else t,
        lambda t: t.tz_localize(UTC).tz_convert("Asia/Kolkata").isoformat(),
    ],
)
def test_pandas_own_members(function):
    series = pd.Series([*moments(300), None])
    pd.testing.assert_series_equal(series.map(function, engine=jit.udf), series.map(function))


def test_errors_name_the_row_and_the_cause():
    texts = pd.Series(["2001-02-03", "3 Feb 2001"])
    with pytest.raises(ValueError, match=r"Row 1: time data '3 Feb 2001' does not match"):
        texts.map(lambda s: datetime.strptime(s, "%Y-%m-%d"), engine=jit.udf)
    with pytest.raises(ValueError, match=r"Row 1: Without a format"):
        texts.map(pd.to_datetime, engine=jit.udf)

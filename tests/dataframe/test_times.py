"""Timestamps, dates and durations, against pandas' scalars."""

import datetime

import numpy as np
import pytest

import numbajit as jit

pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")


def field(choice, t):
    fields = t.year, t.month, t.day, t.hour, t.minute, t.second, t.microsecond, t.nanosecond
    fields += t.day_of_week, t.day_of_year, t.quarter, t.days_in_month, t.is_leap_year
    fields += t.date().isoweekday(), (t.date() - datetime.date(2000, 2, 29)).days
    return int(fields[choice])


@pytest.mark.parametrize(
    ("unit", "zone", "years"),
    [("s", None, 1900), ("ns", "America/New_York", 90), ("ms", "+05:30", 200)],
)
def test_fields_agree_with_pandas(arrow, unit, zone, years):
    rng = np.random.default_rng(years)
    reach = years * 31_556_952 * {"s": 1, "ms": 10**3, "ns": 10**9}[unit]
    times = pa.array(rng.integers(-reach, reach, 3000), pa.timestamp(unit, zone))
    choices = rng.integers(0, 15, len(times))
    expected = list(map(field, choices, times.to_pandas()))
    assert arrow(field, pa.array(choices), times).to_pylist() == expected


def test_local_time_changes_at_the_right_second(arrow):
    times = pd.date_range("2021-03-28 00:59:58", periods=4, freq="s", tz="UTC")
    local = pa.array(times.tz_convert("Europe/Berlin"))
    assert arrow(lambda t: t.hour, local).to_pylist() == [1, 1, 3, 3]


START = pd.Timestamp("2020-01-01 00:00:00.000000001")


def moved(t, span, n, limit):
    if t is pd.NaT:
        return pd.NaT
    if t > limit:
        return datetime.datetime(2031, 5, 6)
    return max(t - span * n + datetime.timedelta(hours=n, minutes=0.5), START) + abs(span) / 4


def compared(t, span, n, limit):
    gap = limit - t
    parts = gap.days + gap.seconds + gap.microseconds + gap // span + (gap % span).total_seconds()
    return parts + gap / pd.Timedelta(days=n + 1) + (span > np.timedelta64(1, "D"))


@pytest.mark.parametrize("function", [moved, compared])
def test_arithmetic_agrees_with_pandas(arrow, function):
    rng, limit = np.random.default_rng(0), pd.Timestamp("2021-06-01")
    times = pa.array(
        rng.integers(157e10, 165e10, 300), pa.timestamp("ms"), mask=rng.random(300) < 0.2
    )
    spans, counts = (
        pa.array(rng.integers(1, 10**5, 300) * 4, pa.duration("s")),
        rng.integers(0, 9, 300),
    )
    expected = [
        None if t is pd.NaT else function(t, span, int(n), limit)
        for t, span, n in zip(times.to_pandas(), spans.to_pandas(), counts)
    ]
    found = arrow(function, times, spans, pa.array(counts), limit).to_pylist()
    if function is compared:
        np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol=1e-13)
    else:
        assert found == expected


def test_nullable_times_meet_plain_ones(arrow):
    def chosen(t, k):
        if k < 2:
            return t if k else START
        return np.nan if k > 2 or t == START else datetime.timedelta(days=1) + t

    day = pd.Timestamp("2020-01-01").as_unit("s")
    times = pa.array(pd.Series([day, pd.NaT, day, day]))  # NaT leaves the least int64 under it
    expected = [START, None, day + pd.Timedelta(days=1), None]
    assert arrow(chosen, times, pa.array(range(4))).to_pylist() == expected


def test_dates(arrow):
    days = [datetime.date(1969, 12, 31), None, datetime.date(2024, 2, 28)]
    later = lambda d: d + datetime.timedelta(days=1, hours=5)
    for storage in (pa.date32(), pa.date64()):
        assert arrow(later, pa.array(days, storage)).to_pylist() == [d and later(d) for d in days]


def test_what_does_not_fit_or_match_is_refused(arrow):
    far = pa.array([None, datetime.datetime(2500, 1, 1)])
    with pytest.raises(OverflowError, match="does not fit 64 bits"):
        arrow(lambda t: t > START, far)
    with pytest.raises(TypeError, match="has a time zone, and the other has none"):
        arrow(lambda t: t - START, far.cast(pa.timestamp("us", "UTC")))
    assert jit.udf(lambda t: t + pd.Timedelta(1))(far[:1]).to_pylist() == [None]


def test_equal_constants_in_another_unit_or_zone_are_told_apart():
    first, rows = jit.udf(lambda n, given: given[0]), pa.array([0])
    noon = pd.Timestamp("2020-01-01 12:00", tz="UTC")
    for constant in (np.timedelta64(1, "D"), np.timedelta64(1, "h"), noon, noon.tz_convert("CET")):
        [found] = first(rows, (constant,)).to_pandas()
        assert found == constant
        assert str(getattr(found, "tz", "")) == str(getattr(constant, "tz", ""))

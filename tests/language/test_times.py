"""datetime64 and timedelta64 give NumPy's values and units, NaT included."""

import operator

import numpy as np
import pytest
from language.harness import assert_like_numpy, define, quietly, refusal

import numbajit as jit

TICKS = np.array([0, 1, -1, 7, -13, 59, 365, -800, 20_000, np.iinfo("i8").min])
COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge


def assert_elementwise(device, function, *inputs):
    expected = quietly(function, *inputs)
    given = [device.put(x) if isinstance(x, np.ndarray) else x for x in inputs]
    for number, found in enumerate(jit.elementwise(function)(*given)):
        np.testing.assert_array_equal(device.get(found), expected[number], str(number), strict=True)


@pytest.mark.parametrize(("first", "second"), [("s", "s"), ("D", "5ms"), ("M", "h"), ("W", "Y")])
def test_datetimes(device, first, second):
    def several(a, b, span):
        results = a - b, a + span, span + b, b - span, np.maximum(a, b), np.fmin(a, b)
        for compare in COMPARISONS:
            results += (compare(a, b),)
        return *results, np.isnat(a), np.where(a < b, a, b), a.astype(b.dtype), a.astype("int64")

    a, b = TICKS.view(f"M8[{first}]")[:, None], TICKS.view(f"M8[{second}]")
    a, b = np.broadcast_arrays(a, b)
    assert_elementwise(device, several, a, b, np.timedelta64(36, "h"))


@pytest.mark.parametrize(("first", "second"), [("ns", "ns"), ("m", "us"), ("Y", "M")])
def test_timedeltas(device, first, second):
    def several(a, b, n, x):
        pairs = a + b, a - b, a / b, a // b, a % b, a < b, a != b, -a, abs(a), a + 1, a > 0
        return *pairs, a * n, n * a, a * x, a / n, a // n, a / x, a * 0.5, np.minimum(a, b)

    a, b = np.broadcast_arrays(TICKS.view(f"m8[{first}]")[:, None], TICKS.view(f"m8[{second}]"))
    x = np.array([0, 1.5, -0.3, np.nan, np.inf, 2, -2, 1e3, 7, 0.1])
    assert_elementwise(device, several, a, b, np.arange(-4, 6, dtype="int16"), x)


def test_changing_units_follows_the_calendar(device):
    def several(t):
        months = t.astype("datetime64[M]")
        return months, t.astype("M8[Y]"), t.astype("M8[W]"), months.astype("M8[s]"), t - months

    seconds = np.random.default_rng(0).integers(-(10**11), 10**11, 500)
    assert_elementwise(device, several, seconds.view("M8[s]"))


def test_in_a_raw_kernel(device):
    epoch = np.datetime64("1970-01-03")

    def several(t, spans, counts, n):
        total = np.timedelta64(0, "s")
        for span in spans[:-1]:
            total += span
        spans[0], spans[1], spans[2] = total, spans[1:5].sum(), np.timedelta64(n, "h")
        counts[:] = np.searchsorted(np.array((epoch, t[8])), t[3]), t[:-1].argmax(), t.argmin()
        t[0], t[1], t[2] = t[:-1].max(), np.datetime64("NaT"), epoch if spans[3] else t[4]
        t[5:7] += spans[5:7] * 2

    arrays = TICKS.view("M8[m]"), TICKS.view("m8[ms]"), np.zeros(3, "int64")
    assert_like_numpy(device, several, *arrays, 3, check=True)


def test_a_time_as_an_argument_keeps_its_value_and_unit(device):
    shift, t = jit.elementwise(lambda t, span: t + span), TICKS.view("M8[s]")
    for span in (np.timedelta64(2, "s"), np.timedelta64(3, "s"), np.timedelta64(3, "ms")):
        np.testing.assert_array_equal(device.get(shift(device.put(t), span)), t + span, strict=True)


@pytest.mark.parametrize("name", ["min", "max", "sum"])
def test_reductions(scheduled, name):
    spans = np.random.default_rng(0).integers(-999, 999, (3, 700)).view("m8[s]")
    spans[1, 500] = "NaT"
    found = jit.reduction(lambda x: x, op=name)(scheduled.put(spans), axis=1)
    np.testing.assert_array_equal(jit.to_host(found), getattr(spans, name)(axis=1), strict=True)


@pytest.mark.parametrize(
    "line",
    [
        "t[0] = t[0] + t[1]",
        "t[0] = t[0] - t[1]",
        "t[0] = t[0] * 2",
        "t[0] = 1.5",
        "x[0] = t[0]",
        "x[0] = t[0] > 5",
        "x[0] = np.sqrt(t[0] - t[1])",
        "x[0] = min(t[0], 1.5)",
        "t[0] += np.timedelta64(1, 'M')",
        "print(t[0])",
        "jit.atomic_add(t, 0, 1)",
    ],
)
def test_refusals(device, line):
    launch = jit.rawkernel(define(f"def kernel(t, x): {line}"))[1, 1]
    assert "64[s]" in refusal(
        TypeError, launch, device.put(TICKS.view("M8[s]")), device.zeros(1, "f8")
    )

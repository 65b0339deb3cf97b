"""Formats, and numbers to and from text, against Python's own."""

import math
import re
from decimal import Decimal, localcontext

import numpy as np
import pytest
from oracle import EFFORT

import numbajit as jit

pa = pytest.importorskip("pyarrow")

EDGES = [0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, 2.0**-1022, 1.7976931348623157e308]
EDGES += [0.5, 1.5, 2.5, 2.675, 0.125, -0.001, 999.9995, 99999.5, 1e22, 1e23, 2.0**53, 9.5, 0.05]


def floats(rng, count):
    """Of any bits, of everyday sizes, with few digits, at ties, and at each power."""
    any_bits = rng.integers(0, 1 << 64, count, "uint64").view("float64")
    everyday = rng.normal(size=count) * 10.0 ** rng.integers(-7, 19, count)
    short = rng.integers(-(10**6), 10**6, count) / 10.0 ** rng.integers(0, 7, count)
    ties = rng.integers(-4000, 4000, count) / 2.0 ** rng.integers(0, 9, count)
    powers = [2.0**n for n in range(-1074, 1024)] + [float(f"1e{n}") for n in range(-323, 309)]
    return [*np.concatenate([any_bits, everyday, short, ties]).tolist(), *powers, *EDGES]


def disagreements(arrow, function, *columns):
    found = arrow(function, *map(pa.array, columns)).to_pylist()
    cases = zip(zip(*columns), found)
    return [(x, got, function(*x)) for x, got in cases if repr(got) != repr(function(*x))][:3]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: str(x),
        lambda x: f"{x:+012,.3f}|{x:*^z9.0%}",
        lambda x: f"{x:#.3g}|{x:.4}",
        lambda x: "%.25f%% %-9.0E" % (x, x),  # noqa: UP031
    ],
)
def test_floats_have_pythons_digits(arrow, function):
    assert disagreements(arrow, function, floats(np.random.default_rng(1), 3000 * EFFORT)) == []


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_narrow_float_has_numpys_digits(arrow, dtype):
    bits = np.random.default_rng(2).integers(0, 256, 1 << 17, "uint8")
    values = np.concatenate([bits.view(dtype), np.array([1e-4, 0.1, 1000, 999], dtype)])
    both = lambda x: str(x) + f" {x}"
    assert arrow(both, pa.array(values)).to_pylist() == list(map(both, values))


def integers(n, s):
    text = f"{n:05d}|{n:+010,d}|{n:_b}|{n > 0}|{s!r}"
    return text + "{1:é^4.2}{0}{{}}".format(hex(n), s) + "%.3d" % (n % 999 / 2)  # noqa: UP030, UP031, UP032


def test_integers_and_strings_in_formats(arrow):
    rng = np.random.default_rng(3)
    numbers = rng.integers(-(1 << 63), 1 << 63, 3000) >> rng.integers(0, 64, 3000)
    numbers = [*numbers.tolist(), -(1 << 63), (1 << 63) - 1, 0]
    strings = rng.choice(["", "é", "it's", "a\"b'\\", "tab\t\n", "中文字"], len(numbers)).tolist()
    assert disagreements(arrow, integers, numbers, strings) == []


def test_floats_are_read_exactly(arrow):
    rng = np.random.default_rng(4)
    numbers = floats(rng, 3000 * EFFORT)
    texts = [form.format(x) for x in numbers for form in ("{}", " {:+.3E}\n", "{:.25g}")]
    with localcontext(prec=1200):
        for x in filter(math.isfinite, numbers[::5]):
            halfway = (Decimal(x) + Decimal(math.nextafter(x, 0))) / 2
            texts += [str(halfway), str(halfway.next_plus()), f"{halfway:.30e}"]
    texts += ["1e999", "-1e-999", "1.8e308", "Infinity", "-NaN", "1_0.0_1e0_1", "٣.٢", ".5", "5."]
    texts += ["9007199254740993", "0" * 30 + "1", "1e" + "9" * 30, "2.4703282292062328e-324"]
    assert disagreements(arrow, lambda s: float(s), texts) == []


def test_integers_are_read_in_any_base(arrow):
    texts = ["0", " -12 ", "+1_000", "007", "١٢", "\u20035", str(-(1 << 63)), str((1 << 63) - 1)]
    assert disagreements(arrow, lambda s: int(s), texts) == []
    assert disagreements(arrow, lambda s: int(s, 16), ["ff", "-0X_1f", "0b1", "0"]) == []
    for text in (str(1 << 63), str(1 << 64), "9" * 30):
        with pytest.raises(OverflowError, match="does not fit 64 bits"):
            arrow(lambda s: int(s), pa.array([text]))


@pytest.mark.parametrize("text", ["", " ", "1 2", "1__0", "_1", "-", "1e", "1,5", "€5", "1.2.3"])
def test_text_that_is_no_number_raises(arrow, text):
    for convert in (int, float):
        with pytest.raises(ValueError, match="is not a"):
            arrow(convert, pa.array(["1", text]))


def test_a_null_gives_a_null(arrow):
    label = lambda n, s: f"{n:03d}-{s}" + "%s" % s + "{}".format(n)  # noqa: UP031, UP032
    found = arrow(label, pa.array([1, None, 3]), pa.array(["a", "b", None]))
    assert found.to_pylist() == ["001-aa1", None, None]


def test_an_f_string_in_an_exception_keeps_its_numbers(arrow):
    def checked(x, s):
        if x < 0:
            raise ValueError(f"{s:>3} has {x:.1f}")
        return x

    with pytest.raises(ValueError, match=r"\.\.\. has -2\.0"):
        arrow(checked, pa.array([1.0, -2.0]), pa.array(["a", "b"]))


PATTERN = re.compile("a+")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda s: bool(re.search("a", s)), "regular expressions"),
        (lambda s: PATTERN.sub("", s), "regular expressions"),
        (lambda s: f"{s:>{len(s)}}", "must be a constant"),
        (lambda s: s.format(1), "must be a constant"),
    ],
)
def test_refusals_name_their_cause(function, cause):
    with pytest.raises(NotImplementedError, match=cause):
        jit.udf(function)(pa.array(["a"]))

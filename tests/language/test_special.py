"""Special functions keep the bounds in docs/reference/numbers.md, against mpmath and SciPy."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from language.harness import define, quietly, refusal, run
from oracle import EFFORT, assert_same

import numbajit as jit

special = pytest.importorskip("scipy.special")
mpmath = pytest.importorskip("mpmath")

COUNT = 40 * EFFORT
_PAGE = (Path(__file__).parents[2] / "docs/reference/numbers.md").read_text(encoding="utf-8")
_ROWS = re.findall(r"^\| (`[^|]*)\|" + r" (\d+) \|" * 4 + "$", _PAGE, re.MULTILINE)
BOUNDS = {name: cells for names, *cells in _ROWS for name in re.findall(r"`(.*?)`", names)}


def _solved(function, start, y):
    """By logarithms, since `findroot` takes a tiny residual for a root."""
    return mpmath.findroot(lambda x: mpmath.log(function(x) / y), start(float(y)))


def spread(low, high):
    return lambda rng: rng.uniform(low, high, 2 * COUNT)


def fractions(rng):
    tails = 2.0 ** rng.uniform(-120, -1, COUNT // 2), 1 - 2.0 ** rng.uniform(-23, -1, COUNT // 2)
    return np.concatenate([rng.uniform(0.001, 0.999, COUNT), *tails])


def magnitudes(rng):
    return np.concatenate([rng.uniform(0.01, 10, COUNT), 2.0 ** rng.uniform(-10, 12, COUNT)])


def signed(draw):
    return lambda rng: (x := draw(rng)) * rng.choice([-1, 1], len(x))


# Each function in a kernel, in mpmath, and where it is tried.
FUNCTIONS = {
    "rsqrt": (jit.rsqrt, lambda x: 1 / mpmath.sqrt(x), magnitudes),
    "exp10": (special.exp10, lambda x: 10**x, spread(-35, 35)),
    "erfinv": (special.erfinv, mpmath.erfinv, signed(fractions)),
    "erfcinv": (special.erfcinv, lambda y: _solved(mpmath.erfc, special.erfcinv, y), fractions),
    "erfcx": (special.erfcx, lambda x: mpmath.exp(x * x) * mpmath.erfc(x), spread(-9, 40)),
    "ndtr": (special.ndtr, mpmath.ncdf, spread(-12, 6)),
    "ndtri": (special.ndtri, lambda p: _solved(mpmath.ncdf, special.ndtri, p), fractions),
    "expit": (special.expit, lambda x: 1 / (1 + mpmath.exp(-x)), spread(-40, 20)),
    "logit": (special.logit, lambda p: mpmath.log(p / (1 - p)), fractions),
    "i0": (special.i0, lambda x: mpmath.besseli(0, x), spread(-50, 50)),
    "i1": (special.i1, lambda x: mpmath.besseli(1, x), spread(-50, 50)),
    "j0": (special.j0, mpmath.j0, signed(magnitudes)),
    "j1": (special.j1, mpmath.j1, signed(magnitudes)),
    "y0": (special.y0, lambda x: mpmath.bessely(0, x), magnitudes),
    "y1": (special.y1, lambda x: mpmath.bessely(1, x), magnitudes),
    "jn": (lambda x: special.jn(-3, x), lambda x: mpmath.besselj(-3, x), signed(magnitudes)),
    "yn": (lambda x: special.yn(4, x), lambda x: mpmath.bessely(4, x), magnitudes),
}
EDGES = [0.0, -0.0, 0.5, 1, -1, 2, 3, -3, 1e-30, 1000, -1000, np.inf, -np.inf, np.nan]


def greatest_error(name, x, found):
    """In ULP. A function that oscillates has, for a result below 1, the ULP of 1."""
    errors = []
    with mpmath.workdps(35):
        for given, value in zip(x.tolist(), found.tolist()):
            exact = FUNCTIONS[name][1](mpmath.mpf(given))
            size = max(abs(float(exact)), name[0] in "jy")
            errors.append(float(abs(value - exact)) / float(np.spacing(x.dtype.type(size))))
    return np.max(errors)


def evaluated(device, x):
    """Each function on its row of `x`."""
    functions = tuple(function for function, *_ in FUNCTIONS.values())

    @jit.rawkernel
    def evaluate(x):
        for row, function in enumerate(functions):
            x[row, jit.blockIdx().x] = function(x[row, jit.blockIdx().x])

    evaluate[x.shape[1], 1](results := device.put(x))
    return device.get(results)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy(device, dtype):
    rng = np.random.default_rng(0)
    x = np.array([draw(rng) for *_, draw in FUNCTIONS.values()], dtype)
    errors = dict(zip(FUNCTIONS, map(greatest_error, FUNCTIONS, x, evaluated(device, x))))
    print({name: round(float(error), 1) for name, error in errors.items()})
    column = 2 * device.is_gpu + (dtype == "float64")
    assert not {name: e for name, e in errors.items() if not e <= int(BOUNDS[name][column])}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_ends_of_the_domains_are_scipys(device, dtype):
    x = np.tile(np.array(EDGES, dtype), (len(FUNCTIONS), 1))
    for (name, (function, *_)), row, found in zip(FUNCTIONS.items(), x, evaluated(device, x)):
        expected = quietly(lambda f, row: f(row.astype(float)).astype(dtype), function, row)
        # SciPy gives NaN for a Bessel function's limit at infinity.
        kept = ~np.isinf(row) | (name[0] not in "ijy")
        tiny = 1e-5 if name[0] in "jy" else 0
        np.testing.assert_allclose(found[kept], expected[kept], 1e-5, tiny, err_msg=name)


def test_types(device):
    @jit.elementwise
    def several(x):
        return special.erfinv(x), special.expit(x), special.j0(x), np.i0(x)

    for given, dtype in (("float16", "float16"), ("float32", "float32"), ("int32", "float64")):
        results = [device.get(each) for each in several(device.zeros(2, given))]
        assert [each.dtype for each in results] == [dtype] * 4
        np.testing.assert_allclose([each[0] for each in results], [0, 0.5, 1, 1], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fma_rounds_once(device, dtype):
    x, y = np.random.default_rng(0).normal(size=(2, 50)).astype(dtype)
    exact = [Fraction(a) * Fraction(b) - Fraction(p) for a, b, p in np.c_[x, y, x * y].tolist()]
    found = jit.elementwise(lambda x, y: jit.fma(x, y, -(x * y)))(device.put(x), device.put(y))
    assert_same(found, np.array([*map(float, exact)], dtype))


def test_rsqrt_outside_kernels_and_under_jit(device):
    assert (jit.rsqrt(4), quietly(jit.rsqrt, 0.0)) == (0.5, np.inf)
    x = np.array([0.25, 4, 16], "float32")
    np.testing.assert_allclose(device.get(jit(jit.rsqrt)(device.put(x))), [2, 0.5, 0.25], 1e-6)


@pytest.mark.parametrize("call", ["special.jv(0.5, x)", "special.erfinv(x * 1j)"])
def test_refusals(device, call):
    kernel = define(f"def kernel(out, x): out[0] = {call}", special=special)
    assert re.search("integer|real", refusal(TypeError, run, device, kernel, 1.0))

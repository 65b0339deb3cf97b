"""The CPU's vectorised math functions, against NumPy in a wider type."""

import numpy as np
import pytest

from numbajit import jit

ULPS = {"exp": 1, "log": 1, "tanh": 2, "hypot": 1, "sin": 1, "cos": 1}
ULPS |= {"exp2": 1, "expm1": 1, "log1p": 1}


def samples(dtype, seed):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    size = 100_000
    any_bits = np.frombuffer(rng.bytes(size * info.bits // 8), dtype)
    edges = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, np.log(info.max)]
    edges += [np.log(info.smallest_subnormal), *(np.pi / 2 * np.arange(500))]
    edges = rng.permutation([*edges, *np.negative(edges)] * 20).astype(dtype)
    spreads = (rng.normal(centre, scale, size) for centre, scale in [(0, 1), (1, 0.01), (0, 300)])
    return np.concatenate([any_bits, edges, *spreads], dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ULPS)
def test_accuracy(name, dtype):
    function = getattr(np, name)
    given = [samples(dtype, seed) for seed in range(function.nin)]
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.longdouble) for x in given)).astype(dtype)
        actual = jit(lambda *xs: function(*xs))(*given)
    np.testing.assert_array_equal(np.isnan(actual), is_nan := np.isnan(expected))
    whole = dtype.replace("float", "int")
    distances = abs(actual[~is_nan].view(whole).astype(object) - expected[~is_nan].view(whole))
    assert distances.max() <= ULPS[name]


def test_erf():
    erf = pytest.importorskip("scipy.special", reason="needs SciPy").erf
    with np.errstate(all="ignore"):
        expected = erf((x := samples("float32", 0)).astype("float64")).astype("float32")
    np.testing.assert_array_equal(np.isnan(actual := jit(lambda x: erf(x))(x)), is_nan := x != x)
    np.testing.assert_array_max_ulp(actual[~is_nan], expected[~is_nan], 1)

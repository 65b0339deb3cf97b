"""The CPU's vectorised loops, and their math functions against NumPy in a wider type."""

import re

import numpy as np
import pytest

from numbajit import jit
from numbajit.codegen import cpu
from tests.tracing.comparing import compare, floats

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


def test_an_update_in_place_needs_no_test_for_overlaps(monkeypatch):
    """A test of an array against itself would fail, and send the loop down its scalar path."""
    texts, generate = [], cpu.generate

    def recording(*args):
        texts.append((made := generate(*args))[1])
        return made

    def step(u, v, w):
        u += 0.375 * v
        v -= 0.375 * w
        w *= u

    monkeypatch.setattr(cpu, "generate", recording)
    compare(step, lambda x: x[:, 1:], *(floats(5, 71, seed=n) for n in range(3)), kernels=1)
    [llvm] = texts
    assert re.search(r"store <\d+ x float>", llvm)
    # LLVM 20 still tests the three pairs of different arrays, and those tests pass.
    assert len(re.findall(r"%(?:found\.conflict|diff\.check)\d* =", llvm)) <= 3


def test_a_slow_map_is_computed_once_for_each_of_its_own_elements():
    def function(m, v):
        waves = np.sin(m)
        return m * (v - v.mean()) ** 4 + v % 0.3, waves[1:] - waves[:-1]

    traced = compare(function, np.asarray, m := floats(40, 40), v := floats(40))
    listing = str(traced.explain(m, v))
    assert re.findall(r"(\[[\d, ]*\]) = (power|remainder|sin)", listing) == [
        ("[40, 40]", "sin"),
        ("[40]", "power"),
        ("[40]", "remainder"),
    ]

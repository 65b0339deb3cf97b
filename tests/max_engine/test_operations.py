"""Every operation and type that MAX may take gives NumPy's result on awkward values.

Each graph is slow to compile, so a test has all its cases in one.
"""

import operator

import numpy as np
import pytest

import numbajit as jit
from numbajit.interop.max.operations import LONGEST_FLOAT64_SUM, MAPS, REDUCTIONS, TYPES

FLOATS = "float32", "float64"
# These are within one unit in the last place. All else is exact.
ROUNDED = "exp", "log", "log1p", "sin", "cos"
# Of two zeros, these may pick either.
PICKING = "maximum", "minimum", "max", "min"
# What a compiler gets wrong if it takes floats for real numbers.
REWRITTEN = {
    "a product and a sum": lambda x, y: (x + 1) * (y + 2) + x,
    "a sum and its inverse": lambda x, y: (x + 3 + y) - y,
    "a constant divisor": lambda x, y: x / 3,
    "a root as divisor": lambda x, y: y / np.sqrt(abs(x)),
    "plus zero": lambda x, y: x + 0,
    "times zero": lambda x, y: x * 0,
    "minus itself": lambda x, y: (x + y) - (y + x),
    "by itself": lambda x, y: x / x,
    "unlike itself": lambda x, y: x != x,
    "there and back": lambda x, y: (x * 1.1).astype("float32").astype("float64"),
    "a square": lambda x, y: y**2,
}
ON_INTEGERS = {
    "narrowed and widened": lambda x, y: (x + 1).astype("int32").astype("int64"),
    "through bool": lambda x, y: (x - 1).astype(bool).astype("int64"),
    "past the greatest": lambda x, y: x + 2 > x,
    "a large number": lambda x, y: x < 1 << 40,
    "a true division": operator.truediv,
    "with a float": lambda x, y: x * 0.1,
}


def _pairs(dtype):
    """Each awkward value with each other, and random ones. None leads to a subnormal number."""
    rng, count = np.random.default_rng(0), 20_001
    if dtype == "bool":
        return rng.random((2, count)) < 0.5
    if dtype in FLOATS:
        large = 4 * np.finfo(dtype).max ** 0.5
        values = [0, 1, 0.5, 1.5, 2.5, 3, 0.1, 1e-9, 87, 2**24 + 1, 2**31, 1e10, large, np.inf]
        values = [*values, *(-float(x) for x in values), 88.5, 89, np.nan]
        rest = rng.uniform(-1, 1, (2, count)) * 10 ** rng.uniform(-3, 1.9, (2, count))
    else:
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, -1, 2, -2, 7, -7, least, least + 1, greatest, greatest - 1]
        rest = rng.integers(least, greatest, (2, count)) >> rng.integers(0, 60, (2, count))
    grid = np.reshape(np.meshgrid(*[np.array(values, dtype)] * 2), (2, -1))
    return np.concatenate([grid, rest.astype(dtype)], axis=1)


def _maps(arrays):
    found = {}
    for dtype, (x, y) in arrays.items():
        for name, types in MAPS.items():
            if dtype in types and name not in ("where", "cast"):
                ufunc = getattr(np, name)
                found[name, dtype] = ufunc(*(x, y)[: ufunc.nin])
        found["where", dtype] = np.where(x, y, x)
        for other in TYPES:
            if other != dtype and not (dtype in FLOATS and other.startswith("int")):
                found[other, dtype] = x.astype(other)
        cases = REWRITTEN if dtype in FLOATS else {} if dtype == "bool" else ON_INTEGERS
        for name, case in cases.items():
            found[name, dtype] = case(x, y)
    return found


def _is_wrong(name, ours, theirs, ulps=0):
    if (type(ours), ours.dtype, ours.shape) != (type(theirs), theirs.dtype, theirs.shape):
        return np.True_
    is_right = (ours == theirs) | ((ours != ours) & (theirs != theirs))
    if theirs.dtype.kind == "f":
        is_right |= abs(ours - theirs) <= ulps * np.spacing(abs(theirs))
        if name not in PICKING:
            is_right &= (np.signbit(ours) == np.signbit(theirs)) | (theirs != theirs)
    return ~is_right


def _wrong_maps(traced, arrays):
    found, expected, wrong = traced(arrays), _maps(arrays), {}
    for (name, dtype), ours in found.items():
        x, y = arrays[dtype]
        theirs = expected[name, dtype]
        if name in ROUNDED:
            theirs = getattr(np, name)(x.astype("longdouble")).astype(dtype)
        if (at := _is_wrong(name, ours, theirs, name in ROUNDED)).any():
            wrong[name, dtype] = [each[at][:3] for each in (x, y, ours, theirs)]
    return wrong


def test_the_maps(runs):
    traced, arrays = jit(_maps, compile_with_MAX=True), {x: (*_pairs(x),) for x in TYPES}
    assert [step.kind for step in traced.explain(arrays).steps] == ["MAX graph"]
    assert _wrong_maps(traced, arrays) == {}
    # Short arrays take the loops' scalar ends.
    for start in range(0, 120, 3):
        few = {
            dtype: tuple(x[start::240][:3].copy() for x in pair) for dtype, pair in arrays.items()
        }
        assert _wrong_maps(traced, few) == {}
    assert len(set(runs)) == 1 and not isinstance(runs[0], str)


def _reductions(arrays):
    return {
        (name, dtype, axis): getattr(x, name)(axis)
        for dtype, x in arrays.items()
        for name in (*REDUCTIONS, *["any", "all"] * (dtype == "bool"))
        if not (name == "prod" and dtype in FLOATS)
        for axis in ((0, 2), 1)
    }


def test_the_reductions(runs):
    traced, rng = jit(_reductions, compile_with_MAX=True), np.random.default_rng(0)
    for shape in [(2, 2, 2), (3, 37, 5), (70, 3, 33)] * 8:
        arrays = {"bool": rng.random(shape) < rng.choice([0.02, 0.98])}
        for dtype in TYPES[1:]:
            awkward = _pairs(dtype)[0, :11]
            if dtype in FLOATS:  # their sums are exact in any order
                awkward = np.array([-0.0, 0, 1, -2.5, np.inf, -np.inf, np.nan], dtype)
            arrays[dtype] = rng.choice(rng.choice(awkward, rng.integers(1, 4)), shape)
        found, expected = traced(arrays), _reductions(arrays)
        assert [key for key in found if _is_wrong(key[0], found[key], expected[key]).any()] == []
    assert [step.kind for step in traced.explain(arrays).steps] == ["MAX graph"]

    arrays["float32"] = np.full((1000, 2, 1000), 0.1, "float32")
    arrays["float64"] = np.full((2, 2, LONGEST_FLOAT64_SUM // 2), 0.1)
    found = traced(arrays)
    np.testing.assert_allclose(found["sum", "float32", (0, 2)], 1e5, 1e-7)
    np.testing.assert_allclose(found["sum", "float64", (0, 2)], LONGEST_FLOAT64_SUM / 10, 1e-13)
    assert len(set(runs)) == 1 and not isinstance(runs[0], str)


def _underflowing(a, b, c, d, e, f, g, h, narrowed, power, summed, compared, number):
    results = a + b, c - d, e * f, g / h, narrowed.astype("float32"), np.exp(power)
    return *results, summed.sum(), compared > number


def test_a_subnormal_number_is_never_lost(runs):
    traced, tiny = jit(_underflowing, compile_with_MAX=True), np.finfo("float64").tiny
    dtypes = ["float64"] * 4 + ["float32"] * 4 + ["float64", "float32", "float64", "float32"]
    cases = [
        {0: 1.5 * tiny, 1: -tiny},
        {2: 1.5 * tiny, 3: tiny},
        {4: 1e-20, 5: 1e-20},
        {6: 1e-20, 7: 1e20},
        {8: 1e-40},
        {9: -100},
        {10: [1.5 * tiny, -tiny]},
        {11: 1e-45},
        {11: -1e-39},
        {0: 5e-324},
        {12: -1e-40},
    ]
    for case in [{}, *cases]:
        arguments = [np.full(50, position == 7, dtype) for position, dtype in enumerate(dtypes)]
        for position in case.keys() - {12}:
            arguments[position][20:22] = case[position]
        arguments.append(case.get(12, 0.0))
        if case:
            with pytest.warns(RuntimeWarning, match="MAX would take a subnormal number for zero"):
                found = traced(*arguments)
        else:
            found = traced(*arguments)
        assert isinstance(runs[-1], str) == bool(case)
        for ours, theirs in zip(found, _underflowing(*arguments)):
            assert not _is_wrong("", ours, theirs).any(), case

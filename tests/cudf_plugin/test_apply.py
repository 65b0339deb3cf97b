"""Our functions inside cuDF's `apply`. `.ci/cudf` runs these."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from oracle import run_python

import numbajit as jit
from numbajit.compiler.numba_bridge.numba_cuda import NUMBA_ERRORS
from numbajit.extending import overload, types

X = np.ma.array([0.25, -7.0, 4.0, 2.5, np.nan, 9.0, 1.0], mask=[0, 1, 0, 0, 0, 1, 0], dtype="f4")
N = np.ma.array([3, 1, -5, 2, 7, 0, 27], mask=[0, 0, 1, 0, 0, 1, 0], dtype="int32")
FRAME = {"x": X, "n": N}
EITHER = X.mask | N.mask


def assert_column(result, values, nulls):
    assert result.dtype == values.dtype
    np.testing.assert_array_equal(result.mask, nulls)
    valid = ~result.mask
    np.testing.assert_allclose(result.data[valid], np.asarray(values)[valid], rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["sqrt", "exp", "log", "sin", "cos", "tan", "abs", "isnan", "isinf"]
)
def test_math_of_one_value(apply, name):
    function = getattr(jit, name)
    assert_column(apply(lambda x: function(x), X), getattr(np, name)(X.filled(1)), X.mask)


@pytest.mark.parametrize(
    ("function", "ufunc"), [(jit.min, np.minimum), (jit.max, np.maximum), (jit.pow, np.power)]
)
def test_math_of_two_values(apply, function, ufunc):
    x, n = X.filled(1), N.filled(1)
    assert_column(apply(lambda row: function(row["x"], row["n"]), FRAME), ufunc(x, n), EITHER)
    assert_column(apply(lambda n: function(2, n), N), ufunc(np.int64(2), n), N.mask)
    assert_column(apply(lambda x, y: function(x, y), X, 1.5), ufunc(x, np.float64(1.5)), X.mask)


def test_a_column_without_nulls(apply):
    x = np.arange(70.0)
    assert_column(apply(lambda x: jit.sqrt(x) + 1, x), np.sqrt(x) + 1, False)


@pytest.mark.parametrize("name", ["bool", "int8", "uint16", "int64", "float32", "float64"])
def test_casts(apply, name):
    kind, numbers = getattr(jit, name), N * np.int32(37)
    expected = numbers.data.astype(name)
    assert_column(apply(lambda n: kind(n), numbers), expected, N.mask)
    assert_column(apply(lambda n: jit.cast(n, kind), numbers), expected, N.mask)


def test_scalar_types_keep_their_other_uses(apply):
    def through_memory(x):
        cell = jit.local_memory(1, jit.float32)
        cell[0] = jit.float32(2.5)
        return jit.max(jit.cast(x, dtype=np.float32), cell[0]) * jit.int8(2.9)

    assert_column(apply(through_memory, X), np.maximum(X.data, 2.5) * 2, X.mask)
    with pytest.raises(NUMBA_ERRORS, match="Casting Masked"):
        apply(lambda x: np.float64(x), X)


def test_if_then_else_has_the_validity_of_what_it_chooses(apply):
    rows = np.indices((2, 2, 2, 2)).reshape(4, -1).astype(bool)
    test = np.ma.array(rows[0], mask=rows[1])
    a, b = np.ma.array(np.arange(16), mask=rows[2]), np.ma.array(np.arange(16) / 4, mask=rows[3])
    frame = {"test": test, "a": a, "b": b}
    result = apply(lambda row: jit.if_then_else(row["test"], row["a"], row["b"]), frame)
    nulls = test.mask | np.where(test.data, a.mask, b.mask)
    assert_column(result, np.where(test.data, a.data, b.data), nulls)

    def second_of_a_pair(row):
        return jit.if_then_else(row["test"], (row["b"], row["a"]), (row["a"], -1))[1]

    nulls = test.mask | test.data & a.mask
    assert_column(apply(second_of_a_pair, frame), np.where(test.data, a.data, -1), nulls)


def test_na(apply, cudf):
    na = cudf.NA
    filled = apply(lambda n: jit.if_then_else(n is na, -1, n), N)
    assert_column(filled, N.filled(-1).astype("int64"), False)
    small = apply(lambda n: jit.if_then_else(n < 5, n, na), N)
    assert_column(small, N.data, N.mask | (N.data >= 5))
    assert_column(apply(lambda x: jit.max(x, na), X), X.data, True)


@jit.rawkernel(device=True)
def collatz_steps(n):
    steps = 0
    while n != 1:  # for ever, on the 0 and the -5 that lie under N's nulls
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def test_a_function_never_runs_on_a_null(apply):
    steps = np.array([7, 0, 0, 1, 16, 0, 111])
    assert_column(apply(lambda n: collatz_steps(n), N), steps, N.mask)


def test_a_call_that_raises_gives_a_null(apply):
    @jit.rawkernel(device=True)
    def small(n):
        if n >= 5:
            raise ValueError("too large")
        return n

    assert_column(apply(lambda n: small(n), N), N.data, N.mask | (N.data >= 5))


class Polar(NamedTuple):
    radius: float
    angle: float


@jit.rawkernel(device=True)
def polar(point, scale=1):
    return Polar(scale * math.hypot(*point), math.atan2(point[1], point[0]))


def test_tuples_keywords_and_defaults(apply):
    def both(row):
        radius, _ = polar((row["x"], row["n"]), scale=3)
        return radius + polar((row["x"], 1.0)).angle

    x = X.data.astype("float64")
    assert_column(apply(both, FRAME), 3 * np.hypot(x, N.data) + np.arctan2(1, x), EITHER)


def test_elementwise_functions(apply):
    @jit.elementwise
    def tenth(x):
        return x * 0.1

    @jit.elementwise("T a, T b -> T, T")
    def divide(a, b):
        return a // b, a % b

    assert_column(apply(lambda x: tenth(x), X), X.data * 0.1, X.mask)
    remainders = apply(lambda row: divide(row["x"], row["n"])[1], FRAME)
    assert_column(remainders, X.data % N.filled(1), EITHER)


def halve(x): ...


def test_a_users_overload(apply):
    overload(halve)(lambda x: (lambda x: x >> 1) if x == types.int32 else None)
    assert_column(apply(lambda n: halve(n), N), N.data >> 1, N.mask)


def test_other_kinds_of_column_are_refused(apply):
    with pytest.raises(NUMBA_ERRORS, match=r"only numbers and bools, got datetime64\[s\]"):
        apply(lambda day: collatz_steps(day), np.zeros(2, "datetime64[s]"))


@pytest.mark.parametrize("first", ["cudf", "numbajit"])
def test_either_may_be_imported_first(cudf, first, tmp_path):
    script = f"""
import sys, {first}
import numbajit as jit
from numbajit.compiler.numba_bridge.environment import compiling
from numbajit.compiler.numba_bridge.numba_cuda import cuda, types

def result_for(type_):
    with compiling((9, 0)):
        function = lambda x: jit.sqrt(jit.float32(x))
        return cuda.compile_ptx(function, (type_,), device=True, cc=(9, 0))[1]

print(result_for(types.int64), "cudf" in sys.modules)
from cudf.core.udf.masked_typing import MaskedType
print(result_for(MaskedType(types.int64)))
"""
    printed = run_python(script, tmp_path).split()
    assert printed == ["float32", str(first == "cudf"), "Masked(float32)"]

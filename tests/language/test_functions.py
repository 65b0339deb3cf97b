"""Calls, closures, compile-time values and exceptions."""

import enum
import functools
import math

import numpy as np
import pytest
from language.harness import assert_like_python, define, line_of, refusal, run

import numbajit as jit

X = np.array([3, -1, 4])


class Way(enum.Enum):
    UP = 1
    DOWN = 2


class Settings:
    scale = 3

    def scaled(self, x):
        return self.scale * x


class TooLarge(ValueError):
    pass


def affine(x, scale=2, /, shift=0.5, *rest, sign=1):
    return sign * (x * scale + shift) + len(rest)


def test_arguments_bind_as_in_python(device):
    tripled, method = functools.partial(affine, sign=3), Settings().scaled

    def kernel(out, n):
        def inner(a, b=n + 1, *, c=2 * n, d=1) -> tuple[int, float]:
            return a + b, c * d

        pair = n, 4
        out[0], out[1], out[2] = affine(n), affine(n, 3, shift=1), affine(n, 1, 2, 3, 4, sign=-1)
        out[3], out[4], out[5] = affine(*pair), affine(*pair, 7, sign=n), tripled(n)
        out[6], out[7] = inner(1)
        out[8], out[9] = inner(*pair, c=5, d=6 if n else 7)
        out[10], out[11] = method(n), (lambda *items, k=2: items[k])(*pair, 9)

    assert_like_python(device, kernel, (0,), (5,), dtype="float64")


def test_closures_share_variables(device):
    def kernel(out, n):
        total = 0

        def add_twice(amount):
            nonlocal total
            total += amount
            total += amount

        def nested():
            def innermost():
                nonlocal total
                total *= 3

            innermost()
            return total

        def counter():
            count = 0

            def bump():
                nonlocal count
                count += 1
                return count

            return bump

        add_twice(n)
        out[0], out[1], out[2] = total, total + nested() + total, total
        first, second, late = counter(), counter(), lambda: n
        for _ in range(n):
            first()
        n += 10
        out[3], out[4], out[5] = first(), second(), late()
        readers = ()
        for i in range(3):
            readers += (lambda bound=i: 10 * bound + i,)  # noqa: B023
        out[6] = readers[0]() + readers[1]()

    assert_like_python(device, kernel, (0,), (4,))


def test_device_functions_and_kernels_can_be_called(device):
    @jit.rawkernel(device=True)
    def extremes(x):
        return min(x), max(x)

    @jit.rawkernel
    def store(out, position, value):
        out[position] = value

    @jit.elementwise("T x, T y -> T")
    def gap(x, y):
        return y - x

    def kernel(out, x):
        store(out, 0, gap(*extremes(x)))
        store(out, 1, gap(*extremes(jit.cast(x, jit.float32)[:2])) / 8)

    assert run(device, kernel, X, dtype="float64", size=2) == [5, 0.5]


def test_recursion_to_a_constant_depth(device):
    def power(x, n):
        return 1 if n == 0 else x * power(x, n - 1)

    def kernel(out, x):
        out[0] = power(x, 10)

    assert run(device, kernel, 3) == [3**10]


def test_constexpr_parameters(device, builds):
    @jit.rawkernel
    def kernel(out, shape: jit.Constexpr, dtype: jit.Constexpr, then: jit.Constexpr = None):
        scratch = jit.local_memory(shape, dtype)
        if jit.const_expr(isinstance(shape, tuple)):
            scratch[0, 0] = 2.5
            value = scratch[0, 0]
        else:
            scratch[0] = 2.5
            value = scratch[0] + (100 if dtype == jit.int32 else 0)
        out[0] = scratch.size + (value if then is None else then(value))

    def result(*arguments):
        out = device.zeros(1, "float64")
        kernel[1, 1](out, *arguments)
        return device.get(out)[0]

    assert result(4, np.int32) == 106
    assert result((2, 3), jit.float32, lambda x: -x) == 3.5
    assert result(5, "float64", math.floor) == 7
    compiled = len(builds)
    assert (result(4, np.int32), len(builds)) == (106, compiled)


def test_a_dead_branch_is_never_typed(device):
    way, limit = Way.UP, 10

    def kernel(out, x, optional):
        if way is Way.DOWN or limit > 1000:
            out[0] = undefined(x + "text")  # noqa: F821
        if x.ndim == 2:
            out[0] = x[0, 0]
        elif x.dtype.kind == "c":
            out[0] = [x]
        else:
            out[0] = x[0] if optional is None else optional[0]
        for _ in range(0):
            x.missing()
        out[1] = limit > 5 or x.missing

    assert run(device, kernel, X, None, size=2) == [3, 1]


def test_a_kernel_needs_no_source_file(device):
    source = """
        def helper(x):
            return x + OFFSET

        def kernel(out, n):
            out[0] = helper(n)
    """
    assert run(device, define(source, OFFSET=3), 4) == [7]


def test_raise_ends_the_launch_with_the_users_line(device):
    def validate(value):
        if value > 100:
            raise TooLarge("over {100}:", value)

    @jit.rawkernel
    def kernel(x):
        i = jit.thread_id()
        validate(x[i])
        if x[i] < 0:
            raise IndexError
        x[i] += 1

    def launch(*values):
        x = device.put(np.array(values))
        kernel[2, 2](x)
        return device.get(x).tolist()

    text = refusal(TooLarge, launch, 1, 2, 3, 400)
    assert "over {100}: 400" in text
    assert "thread (1, 0, 0) of block (1, 0, 0)" in text
    assert f'"{__file__}", line {line_of(kernel, "validate(")}, in kernel' in text
    assert f"line {line_of(validate, 'raise')}, in validate" in text
    assert "raise IndexError" in refusal(IndexError, launch, -1, -1, -1, -1)
    assert launch(1, 2, 3, 4) == [2, 3, 4, 5]


def test_assert(device):
    source = """
        def kernel(out, n):
            assert n != 1
            assert n != 2, f"not {LIMIT}"
            jit.syncthreads()
            out[0] = n
    """
    kernel, out = jit.rawkernel(define(source, LIMIT=2)), device.zeros(1, "int64")
    assert "line 3" in refusal(AssertionError, kernel[1, 1], out, 1)
    assert "not 2" in refusal(AssertionError, kernel[1, 1], out, 2)
    assert device.get(out)[0] == 0
    kernel[1, 1](out, 3)
    assert device.get(out)[0] == 3


def test_an_assert_that_pytest_rewrote_says_so(device, pytestconfig):
    def kernel(out, n):
        assert n > 0

    if pytestconfig.getoption("assertmode") != "rewrite":
        pytest.skip("needs pytest's rewriting of assert")
    text = refusal(TypeError, run, device, kernel, 1)
    assert "pytest has rewritten this 'assert'" in text
    assert f"line {line_of(kernel, 'assert')}" in text

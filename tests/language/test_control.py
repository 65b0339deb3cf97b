"""Python's loops and branches, and the functions that stand for them."""

import itertools
import re

import numpy as np
import pytest
from language.harness import Case, assert_like_python, check, define, pairs, refusal, run
from oracle import assert_same

import numbajit as jit

X = np.array([3, -1, 4, 1, 5, 9, 2])


def test_ranges(device):
    def walk(out, start, stop, step):
        for i in range(start, stop, step):
            out[0] = out[0] * 3 + i
        for i in reversed(range(start, stop, step)):
            out[1] = out[1] * 3 + i
        steps = range(start, stop, step)
        out[2], out[3], out[4] = len(steps), 4 in steps, 1 if steps else 2
        for i in range(stop):
            out[5] += i
            i += 100

    bounds = [np.int32(value) for value in (-7, 0, 4, 11)]
    assert_like_python(device, walk, *itertools.product(bounds, bounds, map(np.int8, (1, 3, -2))))


def test_a_zero_step_raises(device):
    def walk(out, step):
        for i in range(0, 3, step):
            out[0] += i

    assert "step of range() must not be zero" in refusal(ValueError, run, device, walk, 0)


def test_break_continue_and_else(device):
    def search(out, x, wanted):
        for i in range(len(x)):
            if x[i] < 0:
                continue
            if x[i] == wanted:
                out[0] = i
                break
        else:
            out[0] = -1
        while wanted < 6:
            wanted += 1
            if wanted == 3:
                continue
            if wanted == 5:
                break
            out[1] += wanted
        else:
            out[2] = 1
        for item in x:
            out[3] = item
            break
        for k in range(50):
            last = k * k
        out[4] = k + last
        match wanted:
            case 5 | 6:
                out[5] = 1
            case _:
                out[5] = 2

    assert_like_python(device, search, *[(X, wanted) for wanted in (-1, 0, 4, 5, 7)])


def test_loops_over_tuples_arrays_and_iterators(device):
    def walk(out, x, matrix, n):
        for weight, item in zip((1, 2.5), x):
            out[0] += weight * item
        for item, weight in zip(x, (1, 2.5)):
            out[1] += weight * item
        for i, (first, second) in enumerate(zip(x, reversed(x)), n):
            out[2] += i * first - second
        for row in matrix:
            for item in row[::-1]:
                out[3] = out[3] * 2 + item
        out[4], out[5], out[6] = sum(x), any(x[:0]), all(x)
        out[7], out[8], out[9] = n in x, n not in (1, 2), n in {4, 6}

    matrix = np.arange(6).reshape(2, 3)
    assert_like_python(device, walk, (X, matrix, 4), (X[:1], matrix, 1), dtype="float64")


def test_a_loop_with_a_long_body(device):
    body = "".join(f"\n        total = total * 3 % 1009 + i * {n}" for n in range(60))
    source = f"def kernel(out, n):\n    total = 0\n    for i in range(n):{body}\n    out[0] = total"
    assert_like_python(device, define(source), (0,), (5,))


def test_conditions_short_circuit(device):
    def kernel(out, x, i):
        def noted(value):
            out[0] += 1
            return value

        out[1] = i < len(x) and noted(x[i])
        out[2] = noted(i) or noted(7)
        out[3] = 0 < noted(i) <= noted(3)
        out[4] = (i, 2) < (2, x[0])

    assert_like_python(device, kernel, (X, 0), (X, 2), (X, 10**6))


def test_if_then_else_is_np_where(device):
    choose = lambda x, y: jit.if_then_else(x > y, x, y)
    inputs = [pairs("int8", "uint8"), pairs("float16", "float32"), pairs("bool", "bool")]
    check(device, [Case(choose, values) for values in inputs])

    def both_sides(out, n):
        first, second = jit.if_then_else(n, (1, 2), (jit.atomic_add(out, 0, 1), 4))
        out[1], out[2] = first, second

    assert run(device, both_sides, 1, size=3) == [1, 1, 2]


def test_if_then_else_and_cast_outside_kernels():
    assert_same(jit.if_then_else(X > 2, X, 0.5), np.where(X > 2, X, 0.5))
    assert repr(jit.if_then_else(False, 1, 2)) == "2"
    assert_same(jit.cast(X, jit.float32), X.astype("float32"))
    assert repr(jit.cast(2.9, jit.int32)) == repr(jit.int32(2.9)) == repr(np.int32(2))
    assert np.zeros(1, jit.uint64).dtype == np.uint64


def test_loop_forms_in_kernels_and_outside(device):
    def kernel(out, x, n):
        total, steps = 0, 0

        def add(i):
            nonlocal total
            total += x[i]
            jit.for_loop(0, i, 2, lambda j: count(j))

        def count(j):
            out[2] += j

        @jit.unroll(4)
        def halve():
            nonlocal n, steps
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1

        jit.for_loop(len(x) - 1, -1, -1, add)
        jit.while_loop(lambda: n != 1, halve)
        out[0], out[1] = total, steps

    assert_like_python(device, kernel, (X, 27), (X[:0], 1))


def test_unrolling_changes_no_result(device):
    @jit.unroll(8)
    def kernel(out, n):
        for i in range(n):
            if i == 13:
                break
            out[0] = out[0] * 2 + i
        for i in range(5):
            out[1] = out[1] * 2 + i

    assert_like_python(device, kernel, *[(n,) for n in (0, 1, 8, 9, 20)])


@pytest.mark.parametrize("count", [1, 8])
def test_unroll_reaches_the_gpu_compiler(compiler, count):
    @jit.unroll(count)
    def with_statement(x, n):
        for i in range(n):
            x[0] = x[0] * x[i] + 1

    def with_form(x, n):
        @jit.unroll(count)
        def body(i):
            x[0] = x[0] * x[i] + 1

        jit.for_loop(0, n, 1, body)

    for function in (with_statement, with_form):
        ptx = jit.rawkernel(function).compile(X.astype("float32"), 5, arch="sm_90").ptx
        copies = len(re.findall(r"fma\.rn\.f32", ptx))
        assert copies == 1 if count == 1 else copies >= count


@pytest.mark.parametrize("count", [0, -1, 2.0, None])
def test_unroll_needs_a_count(count):
    assert "takes a constant count of 1 or more" in refusal(ValueError, jit.unroll, count)

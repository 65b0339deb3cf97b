"""Weak scalars, variables where paths meet, and mode="cuda"."""

import math
import warnings

import numpy as np
import pytest
from language.harness import BFLOAT16, Case, check, define, edges, line_of, refusal, run
from oracle import assert_same

import numbajit as jit

F32 = np.array([0.1, 2, -4.5], "float32")
U8 = np.array([200, 100, 7], "uint8")


def test_literals_are_weak(device):
    functions = [lambda x: x + True, lambda x: 3 - x, lambda x: x * 0.1, lambda x: x * 2j]
    dtypes = ["bool", "int8", "uint32", "int64", "float16", "float32", "float64", "complex64"]
    inputs = [edges(dtype)[:9] for dtype in dtypes]
    cases = [Case(function, (x,)) for function in functions for x in inputs]
    halves = edges("bfloat16")
    cases.append(Case(lambda x: x * 0.1, (halves,), lambda x: x * np.array(0.1, BFLOAT16)))
    check(device, cases)


def test_what_is_weak_and_what_is_not(device):
    @jit.rawkernel
    def kernel(out, u8, f32, n, scale, flag, strong):
        i = jit.thread_id()
        weak_integers = (
            *(n, flag, i, jit.threadIdx().x, jit.gridDim().y, jit.lane_id(), jit.warp_id()),
            *(u8.shape[0], u8.size, len(u8), int(u8[0]), round(f32[0]), math.floor(f32[0])),
            *(n * i - 1, jit.max(i, 2), abs(n), jit.abs(n), jit.if_then_else(f32[0] > 0, 1, n)),
        )
        weak_floats = scale, float(f32[0]), n / 2, jit.sqrt(n), math.sin(scale), math.exp(u8[0])
        for value in weak_integers:
            out[0] += (value + u8[0]).dtype != jit.uint8
        for counter in range(n):
            out[0] += (counter + u8[0]).dtype != jit.uint8
        for value in weak_floats:
            out[1] += (value * f32[0]).dtype != jit.float32
        for value in (strong, jit.float64(1), jit.cast(n, float), np.sqrt(n), np.add(scale, 1)):
            out[2] += (value * f32[0]).dtype != jit.float64
        for value in (math.sin(f32[0]), jit.exp(f32[0]), math.pow(f32[0], 2), np.add(f32[0], 1)):
            out[3] += value.dtype != jit.float32

    out = device.zeros(4, "int64")
    kernel[1, 1](out, device.put(U8), device.put(F32), 3, 0.5, True, np.float64(2))
    assert device.get(out).tolist() == [0, 0, 0, 0]


def test_arithmetic_among_weak_values_is_pythons(device):
    def among(out, n, x, flag):
        out[0], out[1], out[2], out[3] = n * n * n, n / 7, -n // 7, -n % 7
        out[4], out[5], out[6], out[7] = flag + flag, -flag, x * 0.1, n**-1
        out[8], out[9], out[10], out[11] = 10**30 // 10**29, x // 0.75, n << 33, x**2 + n

    expected = np.zeros(12)
    among(expected, 2**20, 2.5, True)
    actual = run(device, among, 2**20, 2.5, True, dtype="float64", size=12)
    assert actual == expected.tolist()


def test_inputs_that_other_compilers_got_wrong(device):
    @jit.rawkernel
    def kernel(floats, integers, unsigned, f32, f64, u64, u8, i32, u32, i64, i16, flags, factor):
        for i in range(2):
            scaled = f32[i] * (0.5 * factor)
            floats[i] = scaled if scaled.dtype == jit.float32 else -1
        floats[2], floats[3] = f64[0] * 1e60, float(u8[2])
        floats[4], floats[5] = jit.max(f64[1], 4), jit.max(4, f64[1])
        floats[6] = factor / (f64[0] - 1)
        flags[1] = True
        value = u64[0]
        if flags[0]:
            value -= 7
        unsigned[0] = value
        shifted = u8[0] << u8[1]
        integers[0], integers[1] = shifted, shifted.dtype == jit.uint8
        integers[2], integers[3], integers[4] = i32[0] < u32[0], i64[0] // i64[1], i64[0] % i64[1]
        integers[5], integers[6], integers[7] = i64[2] ** i64[3], int(flags[0]), i16[0]

    given = {
        "float32": [2, 4],
        "float64": [1, np.nan],
        "uint64": [2**60 + 10],
        "uint8": [192, 1, 250],
        "int32": [-2],
        "uint32": [9],
        "int64": [-9, 4, 3, 39],
        "int16": [-5],
        "bool": [True, False],
    }
    inputs = [device.put(np.array(values, dtype)) for dtype, values in given.items()]
    outputs = device.zeros(7, "float64"), device.zeros(8, "int64"), device.zeros(1, "uint64")
    kernel[1, 1](*outputs, *inputs, 3.0)
    assert_same(outputs[0], [3, 6, 1e60, 250, np.nan, np.nan, np.inf])
    assert_same(outputs[1], [128, 1, 1, -3, 3, 4052555153018976267, 1, -5])
    assert_same(outputs[2], np.array([2**60 + 3], "uint64"))
    assert_same(inputs[-1], [True, True])


def test_a_variable_has_the_promoted_type_where_paths_meet(device):
    def branches(x, y):
        if x > 1:
            value = x
        else:
            value = y
        return value

    def early_return(x):
        if x > 1:
            return 1
        return x

    def accumulate(x):
        total = 0.0
        for _ in range(20):
            total += x
        return total

    def through_another_variable(x):
        newer = older = 0
        for _ in range(20):
            older, newer = newer, x
        return older

    def in_a_tuple(x, y):
        return ((x, 1) if x > 1 else (0.5, y))[0]

    i8, i32 = U8.astype("int8"), U8.astype("int32")
    where = lambda x, y: np.where(x > 1, x, y)
    cases = [
        *(Case(branches, inputs, where) for inputs in [(i8, U8), (F32, i32), (F32, F32 * 1j)]),
        *(Case(early_return, (x,), lambda x: np.where(x > 1, 1, x)) for x in (F32, U8)),
        Case(accumulate, (F32,)),
        Case(accumulate, (i32,)),
        Case(through_another_variable, (F32,)),
        Case(in_a_tuple, (F32, i32), lambda x, y: np.where(x > 1, x, 0.5)),
    ]
    check(device, cases)


def test_a_narrow_accumulator_warns(device):
    def narrow(out, x):
        acc = 0
        for i in range(len(x)):
            acc += x[i]
        out[0] = acc

    with pytest.warns(RuntimeWarning) as caught:
        assert run(device, narrow, np.full(9, 200, "uint8")) == [8]
    [text] = [str(warning.message) for warning in caught]
    assert "'acc' starts as a Python number and becomes uint8" in text
    assert "jit.int32(...)" in text
    assert (caught[0].filename, caught[0].lineno) == (__file__, line_of(narrow, "for i"))


def test_short_loops_closures_and_sum_warn_too(device):
    def narrow(out, x):
        unrolled = shared = 0.0
        for i in range(3):
            unrolled += x[i]

        def add(i):
            nonlocal shared
            shared += x[i]

        jit.for_loop(0, len(x), 1, add)
        out[0] = unrolled + shared + sum(x)

    with pytest.warns(RuntimeWarning, match=r"float16.*jit\.float32") as caught:
        assert run(device, narrow, np.ones(3, "float16")) == [9]
    subjects = [str(warning.message).split()[0] for warning in caught]
    assert subjects == ["'unrolled'", "'shared'", "sum()"]


def test_an_accumulator_with_a_type_does_not_warn(device):
    def typed(out, x):
        wide, narrow = jit.int32(0), jit.uint8(0)
        for i in range(len(x)):
            wide += x[i]
            narrow += x[i]
            latest = x[i]
            out[2] = latest
        out[0], out[1] = wide, narrow

    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert run(device, typed, np.full(9, 200, "uint8"), size=3) == [1800, 8, 200]


@pytest.mark.parametrize(
    "statement",
    [
        "x[0] + 300",
        "x[0] & -1",
        "x[0] = 256",
        "jit.uint8(-1)",
        "jit.max(x[0], 300)",
        "max(x[0], 300)",
        "jit.if_then_else(n, x[0], -1)",
        "out[0] = x[0] if n else 300",
    ],
)
def test_a_literal_that_does_not_fit_is_an_error(device, statement):
    kernel = define(f"def kernel(out, x, n):\n    {statement}")
    text = refusal(OverflowError, run, device, kernel, U8, 1)
    assert "does not fit uint8" in text
    assert "jit.int64(x)" in text
    assert "line 2" in text


def test_a_run_time_weak_integer_wraps_and_checks_report_it(device):
    def meet(out, x, counts, n, way):
        if way == 0:
            out[0] = x[1] + n
        elif way == 1:
            x[2] = n
        elif way == 2:
            out[0] = jit.uint8(n)
        elif way == 3:
            out[0] = jit.min(x[0], n)
        elif way == 4:
            out[0] = jit.if_then_else(way == 4, n, x[0])
        elif way == 5:
            out[0] = n if counts[0] == 0 else x[0]
        elif way == 6:
            jit.atomic_add(counts, 0, -(n // 256))
        else:
            out[0] = jit.if_then_else(way == 4, n, x[0]) + jit.cast(n, jit.uint8) + min(x[2], n)

    wrapping, checking = jit.rawkernel(meet), jit.rawkernel(check=True)(meet)

    def result(kernel, n, way):
        out = device.zeros(1, "int64")
        kernel[1, 1](out, device.put(U8), device.zeros(1, "uint32"), n, way)
        return device.get(out)[0]

    assert [result(wrapping, 300, way) for way in range(6)] == [144, 0, 44, 44, 44, 44]
    assert [result(checking, 44, way) for way in range(6)] == [144, 0, 44, 44, 44, 44]
    for way in range(6):
        assert "The integer 300 does not fit uint8." in refusal(
            OverflowError, result, checking, 300, way
        )
    assert "-1 does not fit uint32" in refusal(OverflowError, result, checking, 300, 6)
    assert result(checking, 300, 7) == 251


def test_checks_cover_a_value_that_enters_or_repeats_a_loop(device):
    @jit.rawkernel(check=True)
    def kernel(out, x, first, later):
        value = first
        for i in range(len(x)):
            value = x[i] if i == 0 else value
            if i == 1:
                value = later
                continue
        out[0] = value

    out, x = device.zeros(1, "int64"), device.put(U8.astype("uint32"))
    kernel[1, 1](out, x, 2**31, 2**31)
    assert device.get(out)[0] == 2**31
    assert "-1 does not fit" in refusal(OverflowError, kernel[1, 1], out, x, -1, 2**31)
    assert "-2 does not fit" in refusal(OverflowError, kernel[1, 1], out, x, 2**31, -2)


def test_a_dtype_equals_each_of_its_spellings(device):
    def kernel(out, x):
        for i, spelling in enumerate(("float32", "f4", "single", np.float32, "f8", ">f4", "no")):
            out[i] = x.dtype == spelling

    assert run(device, kernel, F32, size=7) == [1, 1, 1, 1, 0, 0, 0]


def test_cuda_mode_makes_python_numbers_32_bits_wide(device):
    def like_c(out, x, u8, n, scale):
        i = jit.thread_id()
        out[0] = (i + n).dtype == x.shape[0].dtype == (u8[0] + 1).dtype == jit.int32
        out[1] = scale.dtype == (n / 3).dtype == (n * 0.5).dtype == jit.sqrt(n).dtype == jit.float32
        out[2], out[3], out[4], out[5] = scale, n / 3, u8[0] + 100, u8[0] + u8[1]
        out[6], out[7], out[8] = x[1:][i - 1], -n // 2, x[1] * 0.5
        for k in range(n):
            out[9] += k

    actual = run(device, like_c, F32, U8, 7, 0.1, dtype="float64", size=10, mode="cuda")
    tenth, third = np.float32(0.1), np.float32(7) / 3
    assert actual == [1, 1, tenth, third, 300, 44, tenth, -4, 1, 21]


def test_cuda_mode_widens_for_a_literal_that_32_bits_cannot_hold(device):
    def large(out):
        out[0] = jit.thread_id() + 2**31

    assert run(device, large, mode="cuda") == [2**31]


def test_a_device_function_takes_the_callers_mode(device):
    @jit.rawkernel(device=True, mode="cuda")
    def third(n):
        return n / 3

    def kernel(out, n):
        out[0] = third(n)

    assert run(device, kernel, 1, dtype="float64") == [1 / 3]
    assert run(device, kernel, 1, dtype="float64", mode="cuda") == [np.float32(1 / 3)]

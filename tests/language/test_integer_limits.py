"""Ranges, thread indices and Python integers at the limits of their types."""

import math

import numpy as np
import pytest
from language.harness import assert_like_python, define, refusal, run

import numbajit as jit

MOST, LEAST = 2**63 - 1, -(2**63)


@pytest.mark.parametrize("unroll", [False, 4])
def test_a_range_whose_last_step_overflows(device, unroll):
    def walk(out, start, stop, step):
        count = -1
        for i in jit.range(start, stop, step, unroll=unroll):
            count += 1
            out[count] = i
            if count == 13:
                break
        out[15] = len(range(start, stop, step))

    spans = [
        *((MOST - 5, MOST, 2), (MOST - 5, MOST, 3), (1, MOST, MOST), (LEAST, MOST, 2**62)),
        *((LEAST + 5, LEAST, -3), (MOST, LEAST, LEAST), (MOST, LEAST, -(2**62)), (-1, -9, LEAST)),
        *((5, 9, MOST), (LEAST, LEAST + 1, 7), (MOST, 0, 2), (LEAST, 0, -2), (9, 0, -4)),
    ]
    assert_like_python(device, walk, *spans)


def test_a_constant_step_that_overflows(device):
    def walk(out, stop):
        for i in range(MOST - 4, stop, 3):
            out[0], out[1] = out[0] + 1, i
        for i in range(LEAST + 4, -stop, -3):
            out[2], out[3] = out[2] + 1, i
        for i in range(MOST - 4, MOST, 3):
            out[4], out[5] = out[4] + 1, i
        for i in range(0, MOST, 2**58):
            out[6], out[7] = out[6] + 1, i
        for i in reversed(range(-5, stop, 2**62)):
            out[8], out[9] = out[8] + 1, i

    assert_like_python(device, walk, (MOST,), (MOST - 1,), (7,))


def test_a_range_with_unknown_ends_is_still_unrolled(compiler):
    @jit.rawkernel
    def total(out, x, ends):
        result = 0.0
        for i in range(max(ends[0], 0), ends[1], 32):
            result += x[i]
        out[0] = result

    x = np.zeros(4, "float32")
    assert total.compile(x, x, np.zeros(2, "int64"), arch="sm_90").ptx.count("add.f32") > 1


def test_a_counted_range_that_is_longer_than_an_integer(device):
    def walk(out, step):
        for i in jit.range(LEAST, MOST, step, unroll=2):
            out[0], out[1] = out[0] + 1, i
            if out[0] == 5:
                break

    assert_like_python(device, walk, (1,), (2,), (-1,))


@pytest.mark.parametrize(("mode", "unroll"), [("numba", None), ("numpy", 4)])
def test_an_unrolled_grid_stride_loop_has_no_test_between_its_loads(compiler, mode, unroll):
    @jit.rawkernel(mode=mode)
    def total(out, x):
        result = jit.float32(0)
        for i in jit.range(jit.grid(1), len(x), jit.gridsize(1), unroll=unroll):
            result += x[i]
        out[jit.grid(1)] = result

    x = np.zeros(4, "float32")
    stretches = total.compile(x, x.copy(), arch="sm_90").ptx.split(" bra ")
    assert max(stretch.count("ld.global") for stretch in stretches) >= 4


@pytest.mark.parametrize("use", ["int(x)", "round(x)", "math.floor(x)", "len(range(x))"])
def test_checks_report_a_uint64_that_no_python_integer_holds(device, use):
    kernel = define(f"def kernel(out, x):\n    out[0] = {use}", math=math)
    assert run(device, kernel, np.uint64(MOST), check=True) == [MOST]
    text = refusal(OverflowError, run, device, kernel, np.uint64(MOST + 1), check=True)
    assert "This uint64 does not fit int64" in text
    assert "line 2" in text


def test_checks_allow_what_takes_a_whole_uint64(device):
    def kernel(out, x):
        out[0], out[1], out[2] = math.isqrt(x), math.gcd(x, 10), len(out[:x])

    assert run(device, kernel, np.uint64(2**64 - 1), size=3, check=True) == [2**32 - 1, 5, 3]


def test_more_cpu_threads_than_32_bits_count():
    @jit.kernel
    def fill(out):
        out[jit.thread_id()] = 1

    out = np.zeros(2**31 + 5, "uint8")
    fill(out)
    assert np.count_nonzero(out) == 2147483653


def test_long_steps_in_32_bits(device):
    def walk(out, stop):
        for i in range(0, stop, 2**29 + 2**28):
            out[0], out[1] = out[0] + 1, i
        i = jit.int32(stop)
        while i > -5:
            out[2], i = out[2] + 1, i - 2**30

    assert_like_python(device, walk, (2**30 - 1,), (2**31 - 1,), (7,))


def test_a_clamp_that_is_compared_with_its_limit(device):
    @jit.elementwise
    def saturates(x):
        clamped = max(min(x, 64), 0)
        return clamped, clamped == 64

    x = np.array([-5, 0, 63, 64, 65], "int32")
    clamped, is_full = map(jit.to_host, saturates(device.put(x)))
    assert np.array_equal(clamped, np.clip(x, 0, 64))
    assert np.array_equal(is_full, x >= 64)


def test_no_clamp_reaches_ptxas_beside_its_comparison(compiler):
    @jit.rawkernel
    def saturates(x):
        x[0] = clamped = max(min(x[0], 64), 0)
        x[1] = clamped == 64

    ptx = saturates.compile(np.zeros(2, "int32"), arch="sm_90").ptx
    assert "min.s32" in ptx
    assert "max.s32" not in ptx

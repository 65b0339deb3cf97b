"""Index arithmetic narrows to 32 bits where that is safe, and only there."""

import itertools

import numpy as np
from language.harness import assert_like_python

import numbajit as jit

X = np.arange(10, 17)


def test_guarded_indices_need_no_64_bit_arithmetic_or_wrapping(compiler):
    @jit.kernel(block=128)
    def stencil(x, out):
        i = jit.thread_id()
        if 0 < i < len(x) - 1:
            out[i] = x[i - 1] + x[min(i + 1, len(x) - 1)]

    ptx = stencil.compile(X.astype("float32"), X.astype("float32"), arch="sm_90").ptx
    assert "selp" not in ptx
    assert not any(f"{name}.s64" in ptx for name in ("mul.lo", "setp.lt", "setp.ge", "min"))


def test_results_just_past_32_bits(device):
    def kernel(out, a, b):
        out[0], out[1], out[2], out[3] = a + b, a + b + a, -a - b - 3, a * b
        out[4], out[5], out[6] = (-a - b - 2) // -1, (a + b + 2) >> 1, a << 2
        out[7], out[8] = (a + b + 2) % (b + 1), abs(-a - b - 2)
        out[9], out[10] = np.uint64(a) - np.uint64(b) > 0, (a | b) + (a ^ b) + 2
        total = a
        for _ in range(b % 5 + 2):
            total += b
        out[11] = total

    assert_like_python(device, kernel, *itertools.product([0, 1, 2**30 - 1], repeat=2))


def test_an_index_that_can_be_negative_still_wraps(device):
    def kernel(out, x, n, small):
        out[0], out[1], out[2] = x[n - 1], x[n % 3 - 2], x[small[0] + small[1]]
        if n != 3:
            out[3] = x[n - 3]
        if n >= 2 or n == 0:
            out[4] = x[n - 2]
        for i in range(n, -3, -1):
            out[5] = out[5] * 2 + x[i]
        i = 0
        while i > -n:
            i -= 1
            out[6] += x[i]

    small = np.array([127, 127], "int8")
    assert_like_python(device, kernel, *[(X, n, small) for n in range(6)])

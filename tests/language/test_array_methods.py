"""`x.sum()` and its kin, against NumPy's."""

import numpy as np
import pytest
from language.harness import BFLOAT16, quietly, refusal, run
from oracle import assert_same

import numbajit as jit
from numbajit.primitives.overloads import ARRAY_METHODS, OWN_MEMBERS


def assert_like_numpy(device, function, *arrays, ulps=0):
    """`function(x)` gives a tuple of numbers."""
    kernel = jit.rawkernel(_storing(function))
    for array in arrays:
        expected = [np.array([value]) for value in quietly(function, array)]
        outs, typed = tuple(device.put(np.zeros_like(e)) for e in expected), device.zeros(9, bool)
        kernel[1, 1](device.put(array), outs, typed)
        assert device.get(typed)[: len(outs)].all()
        for out, wanted in zip(outs, expected):
            assert_same(out, wanted, ulps)


def _storing(function):
    def kernel(x, outs, typed):
        for number, (out, value) in enumerate(zip(outs, function(x))):
            out[0], typed[number] = value, value.dtype == out.dtype

    return kernel


def reductions(x):
    return x.sum(), x.mean(), x.min(), x.max(), x.any(), x.all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint64", "float16", "float32"])
def test_values_and_types(device, dtype):
    values = np.random.default_rng(0).integers(0, 120, (3, 131)).astype(dtype)
    assert_like_numpy(device, reductions, values, values | True if dtype == "bool" else values + 1)


def test_slices_and_other_ranks(device):
    def parts(x):
        views = x[1], x[::-1, 1:, ::2], x[0, 1], x[:, 2, 3], x[1, 1, 1:2], x.T[1:]
        return (
            views[0].sum(),
            views[1].sum(),
            views[2].max(),
            views[3].min(axis=0),
            views[4].mean(),
            views[5].all(),
            x.sum(dtype=np.int8),
            np.int64(views[1].nbytes),
        )

    assert_like_numpy(device, parts, np.arange(-9, 51, dtype="int16").reshape(3, 4, 5))
    assert_like_numpy(device, reductions, np.array(2.5))


def test_special_values(device):
    rows = [1, np.nan, 3], [np.inf, 1, 2], [-np.inf, np.inf, 0], [3e38, 3e38, 1], [0, -0.0, 0]
    long_rows = (np.pad(np.array(row, "float32"), (0, 300), "edge") for row in rows)
    # Which of two zeros NumPy's min picks depends on the CPU, and adding 0 drops that sign.
    of_floats = lambda x: (x.sum(), x.mean(), x.min() + 0, x.max() + 0, x.any(), x.all())
    assert_like_numpy(device, of_floats, *long_rows)
    of_complex = lambda z: (z.sum(), z.mean(), z.any(), z.all())
    assert_like_numpy(device, of_complex, np.array([1j, 2 - 3j, 0, 5], "complex64"))
    of_nothing = lambda x: (x[:0].sum(), x[:0].mean(), x[:0].any(), x[:0].all())
    assert_like_numpy(device, of_nothing, np.ones(2))


def test_a_long_sum_stays_accurate(device):
    def kernel(out, x, halves):
        out[0], out[1], out[2] = x.sum(), x.mean(), halves.sum()

    x = np.full(1 << 21, 0.1, "float32")
    found = run(device, kernel, x, np.ones(4096, BFLOAT16), dtype="float64", size=3)
    np.testing.assert_allclose(found, [x.sum(dtype="float64"), 0.1, 4096], rtol=2e-6)


def test_fill_on_arguments_and_on_shared_and_local_memory(device):
    @jit.rawkernel(check=True)
    def kernel(out):
        t, shared, local = (
            jit.thread_id(),
            jit.shared_memory((2, 3), "int32"),
            jit.local_memory(4, "int8"),
        )
        shared[t].fill(t + 1)
        local.fill(100)
        jit.syncthreads()
        out[t, 1:, ::2].fill(shared.sum() + local.sum())

    out, expected = device.zeros((2, 3, 3), "int64"), np.zeros((2, 3, 3), "int64")
    expected[:, 1:, ::2] = 409
    kernel[1, 2](out)
    assert_same(out, expected)


def test_misuse(device):
    x = np.ones((2, 2), "complex64")

    def by_axis(out, x):
        x.sum(axis=1)

    def of_complex(out, x):
        x.max()

    def of_nothing(out, x):
        out[0] = out[1:].max()

    assert "Index first, as in x[i].sum()" in refusal(TypeError, run, device, by_axis, x)
    assert "Complex numbers have no max()" in refusal(TypeError, run, device, of_complex, x)
    assert "empty array has no max()" in refusal(ValueError, run, device, of_nothing, x, check=True)


def test_the_cache_knows_every_name():
    import numbajit.language  # noqa: F401

    assert set(OWN_MEMBERS) == ARRAY_METHODS

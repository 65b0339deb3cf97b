"""`cumsum` and its kin under `jit`."""

import numpy as np
import pytest
from tracing.comparing import compare, floats

import numbajit as jit

COUNTS = np.random.default_rng(0).integers(-3, 4, (5, 37))


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_a_scan_fuses_with_what_comes_before_and_after(xp, axis):
    compare(lambda x: np.sqrt((x * x).cumsum(axis)) + 1, xp.asarray, floats(20, 50), kernels=1)


def test_scans_along_one_axis_share_a_kernel(xp):
    def running_variance(x):
        count = np.isfinite(x).cumsum(1, dtype=x.dtype)
        return (x * x).cumsum(1) / count - (x.cumsum(1) / count) ** 2

    compare(running_variance, xp.asarray, floats(3, 100), kernels=1)


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x: x.cumsum(0).cumsum(1), 2),
        (lambda x: x.cumsum(1).cumsum(1), 2),
        (lambda x: x.cumsum(1) / x.sum(1, keepdims=True), 2),
        (lambda x: (y := x.cumsum(1)) / y[:, -1:], 2),
        (lambda x: x.cumsum(1).max(1), 2),
        (lambda x: x[:, ::-1].cumsum(1)[:, ::-1], None),
        (lambda x: x.T.cumsum(), 1),
        (lambda x: x.cumsum(0, out=x), 1),
        (lambda x: np.cumsum(x[:-1], 0, out=x[1:]), 1),
    ],
)
def test_scans_beside_other_work(host, function, kernels):
    compare(function, host(False).put, floats(6, 20) ** 2, kernels=kernels)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "complex64"])
def test_numpys_types(host, dtype):
    put = host(False).put
    compare(lambda x: (x.cumsum(1), np.cumprod(x[:, :5], 1)), put, COUNTS.astype(dtype), kernels=2)


def test_a_dtype_and_nan(xp):
    x = np.where(COUNTS == 0, np.nan, COUNTS)
    compare(lambda x: (np.nancumsum(x, 0), np.nancumprod(x, 0)), xp.asarray, x, kernels=1)
    compare(lambda x: (x * 50).cumsum(1, dtype="int8"), xp.asarray, COUNTS, kernels=1)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_on_the_cpu_the_bits_are_numpys(dtype):
    x = np.abs(floats(100_000, dtype=dtype)) / 4
    np.testing.assert_array_equal(jit(lambda x: x.cumsum())(x), x.cumsum())


def test_a_product_that_reaches_zero_stays_there():
    compare(lambda x: x.cumprod(), np.asarray, np.arange(500.0), kernels=1)


@pytest.mark.parametrize("has_warps", [False, True])
def test_accumulate(host, has_warps):
    def of_floats(x):
        ufuncs = np.add, np.maximum, np.minimum, np.fmax, np.logaddexp
        return [ufunc.accumulate(x, axis=1) for ufunc in ufuncs]

    def of_integers(x):
        ufuncs = np.multiply, np.bitwise_xor, np.logical_and, np.logical_or
        return [ufunc.accumulate(x) for ufunc in ufuncs]

    x = floats(3, 40)
    x[1, 9], x[2, :3] = np.nan, -np.inf
    compare(of_floats, host(has_warps).put, x, kernels=1)
    compare(of_integers, np.asarray, COUNTS, kernels=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.subtract.accumulate(x),
        lambda x: x[:0].cumsum(0),
        lambda x: x[0, 0].cumsum(),
        lambda x: x.cumsum(0, out=np.empty(x.shape)),
    ],
)
def test_what_is_left_to_numpy(function):
    compare(function, np.asarray, floats(4, 5))


def test_a_bad_axis_raises_numpys_error():
    with pytest.raises(np.exceptions.AxisError):
        jit(lambda x: x.cumsum(2))(COUNTS)


def test_long_scans_in_a_loop(device):
    def integrate(x):
        for _ in range(30):
            x = x.cumsum() % 1009
        return x

    compare(integrate, device.put, np.arange(9000))


def test_pytorch(torch_on):
    torch, x = torch_on.torch, COUNTS.astype("float32")
    x[1, [5, 9]] = np.nan

    def every(x):
        sums = torch.cumsum(x * x, dim=1), (x > 0).cumsum(1), x.cumsum(1, dtype=torch.float64)
        return *sums, (x / 2).cumprod(-1), x.logcumsumexp(1), x.cummax(1), torch.cummin(x, 1)

    compare(every, torch_on.put, x, kernels=1)
    compare(lambda x: x.bfloat16().cumsum(0).float(), torch_on.put, x, kernels=1)
    compare(lambda x: x.cumsum_(0), torch_on.put, COUNTS.astype("int16"), kernels=1)


def test_jax(jax_on):
    jnp, lax = jax_on.numpy, jax_on.jax.lax

    def every(x):
        return jnp.cumsum(x * x, 1), (x > 0).cumsum(1), lax.cummax(x, 1), lax.cumlogsumexp(x, 1)

    compare(every, jax_on.put, floats(4, 30), kernels=1)
    compare(lambda x: lax.cumsum(x, reverse=True), jax_on.put, floats(30), kernels=1)


def test_our_own_scans_fuse(xp):
    smoothed = jit.scan(op=lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), post=lambda t: t[1])(
        lambda x, weight: (1 - weight, weight * x + jit.index())
    )
    later = jit.scan(exclusive=True, reverse=True)(lambda x: x)
    first = jit.scan(identity=-1, op=lambda a, b: a, exclusive=True)(lambda x: x)
    x = floats(3, 50)
    compare(lambda x: smoothed(x * 2, 0.25) + 1, xp.asarray, x, kernels=1)
    compare(lambda x: later(x * 2, axis=None) + 1, xp.asarray, x, kernels=1)
    compare(lambda x: first(x * 2, axis=0), xp.asarray, x)

"""The 8-bit floats, against `ml_dtypes`."""

import numpy as np
import pytest

import numbajit as jit
from numbajit import dtypes

ml_dtypes = pytest.importorskip("ml_dtypes")
E4M3, E5M2, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
both_formats = pytest.mark.parametrize("dtype", [E4M3, E5M2])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def bits(array):
    return array.view(f"u{array.itemsize}")


def put(device, array):
    """CuPy's support for these types varies, so a GPU gets our own arrays."""
    return jit.to_device(array) if device.is_gpu else array.copy()


def boundaries(dtype):
    """Each value of either format, each tie between two, and the neighbours of those."""
    grids = [np.unique(np.abs(every(each).astype("f8"))) for each in (E4M3, E5M2)]
    grids = [
        np.append(grid[np.isfinite(grid)], end)
        for grid, end in zip(grids, (480, 65536), strict=True)
    ]
    ties = [(grid[1:] + grid[:-1]) / 2 for grid in grids]
    ends = [np.inf, np.nan, 1e-40, 1e-310, 1e30, 1e300]
    points = np.concatenate([*grids, *ties, ends]).astype(dtype)
    near = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    return np.concatenate([near, -near])


def rounded(values, dtype):
    """`astype`, rounded once. Before version 0.6, `ml_dtypes` took a float64 through float32."""
    if values.dtype != np.float64:
        return values.astype(dtype)
    single = values.astype("f4")
    is_even = (bits(single) % 2 == 0) & (single != values) & np.isfinite(single)
    toward = np.where(values > single, np.inf, -np.inf).astype("f4")
    return np.where(is_even, np.nextafter(single, toward), single).astype(dtype)


@pytest.mark.parametrize("source", ["f8", "f4", "f2", BFLOAT16, "i8", E4M3, E5M2])
def test_rounding_gives_the_bits_of_ml_dtypes(scheduled, source):
    if source == "i8":
        values = np.concatenate([np.arange(-70_000, 70_001), [2**63 - 1, -(2**63), 2**32]])
    else:
        values = boundaries(source) if source in ("f4", "f8") else every(source)
    convert = jit.elementwise(lambda x: (jit.float8_e4m3fn(x), jit.float8_e5m2(x)))
    for got, dtype in zip(convert(put(scheduled, values)), (E4M3, E5M2), strict=True):
        assert got.dtype == dtype
        np.testing.assert_array_equal(bits(jit.to_host(got)), bits(rounded(values, dtype)))


@both_formats
def test_widening_gives_the_bits_of_ml_dtypes(device, dtype):
    @jit.elementwise
    def widen(x):
        return jit.float16(x), jit.bfloat16(x), jit.float32(x), jit.float64(x), bool(x), int(x)

    values = every(dtype)
    *floats, truth, whole = map(jit.to_host, widen(put(device, values)))
    for got in floats:
        np.testing.assert_array_equal(bits(got), bits(values.astype(got.dtype)))
    np.testing.assert_array_equal(truth, values.astype("f4") != 0)
    finite = np.isfinite(values)
    np.testing.assert_array_equal(whole[finite], values[finite].astype("i8"))


@both_formats
def test_constants_round_as_values_do(dtype):
    own, values = dtypes.resolve(dtype), boundaries("f8")
    assert [own.bits_of(x) for x in values.tolist()] == bits(rounded(values, dtype)).tolist()
    np.testing.assert_array_equal([own.value_of(n) for n in range(256)], every(dtype).astype("f8"))


@both_formats
def test_promotion_is_that_of_ml_dtypes(dtype):
    for other in dtypes.ALL:
        expected = (np.ones(1, dtype) + np.ones(1, other.to_numpy())).dtype
        assert dtypes.promote(dtypes.resolve(dtype), other).name == expected.name


@both_formats
def test_shared_and_local_arrays_scalars_and_shuffles(device, dtype):
    @jit.rawkernel()
    def reverse(x, fill, out):
        thread = jit.threadIdx.x
        shared, own = jit.shared_memory(x.dtype, 256), jit.local_memory(x.dtype, 3)
        shared[thread] = x[thread]
        jit.syncthreads()
        own[0], own[1], own[2] = jit.shfl_xor_sync(0xFFFFFFFF, shared[255 - thread], 1), fill, 0.3
        for k in range(3):
            out[k, thread] = own[k]

    values, out = every(dtype), put(device, np.zeros((3, 256), dtype))
    reverse[1, 256](put(device, values), dtype(-1.75), out)
    expected = [values[255 - (np.arange(256) ^ 1)], *(np.full(256, x, dtype) for x in (-1.75, 0.3))]
    np.testing.assert_array_equal(bits(jit.to_host(out)), bits(np.stack(expected)))

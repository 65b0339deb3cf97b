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
    """`astype`, rounded once. Before version 0.7, `ml_dtypes` took a float64 through float32."""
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
    is_old = (np.ones(1, dtype) + np.ones(1, BFLOAT16)).dtype == np.float32
    for other in {*dtypes.ALL} - ({dtypes.bfloat16} if is_old else set()):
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


@both_formats
def test_arithmetic_rounds_as_ml_dtypes_does(device, dtype):
    def compute(x, y):
        return (
            x + y,
            x * y,
            x / y,
            -x,
            abs(x),
            np.sqrt(x),
            np.nextafter(x, y),
            x < y,
            np.isnan(x),
            np.clip(x, -999, 3),
            np.spacing(x),
        )

    x, y = (each.ravel() for each in np.meshgrid(every(dtype), every(dtype)))
    results = jit.elementwise(compute)(put(device, x), put(device, y))
    for got, expected in zip(map(jit.to_host, results), compute(x, y), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(got.astype("f4"), expected.astype("f4"))


def test_reductions_and_scans(scheduled):
    values = np.random.default_rng(0).uniform(-2, -0.5, (3, 20_000)).astype(E4M3)
    wide, x = values.astype("f4"), put(scheduled, values)
    cases = [
        (jit.reduction(op="sum")(lambda v: v)(x, axis=0), wide.sum(0)),
        (jit.scan(op="max")(lambda v: v)(x), np.maximum.accumulate(wide, 1)),
    ]
    for got, expected in cases:
        np.testing.assert_array_equal(bits(jit.to_host(got)), bits(expected.astype(E4M3)))


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_120"])
def test_a_quantising_kernel_moves_16_bytes_at_once(compiler, arch):
    quantise = jit.elementwise(lambda x: jit.float8_e4m3fn(x))
    ptx = quantise.compile(np.zeros(1 << 22, BFLOAT16), arch=arch).ptx
    assert ("cvt.rn.satfinite.e4m3x2" in ptx) == (arch != "sm_80")
    assert "ld.global.nc.v4" in ptx or "ld.global.v4" in ptx


def test_rounding_after_a_clamp(scheduled):
    @jit.elementwise
    def quantise(x):
        tight, loose = np.clip(x, -448, 448), np.clip(x, -465, 448)
        return jit.float8_e4m3fn(tight), jit.float8_e5m2(tight), jit.float8_e4m3fn(loose)

    x = boundaries("f4")
    cases = zip(quantise(put(scheduled, x)), (-448, -448, -465), strict=True)
    for got, least in cases:
        expected = np.clip(x, least, 448).astype(got.dtype)
        np.testing.assert_array_equal(jit.to_host(got).astype("f4"), expected.astype("f4"))


def test_cupy_gets_a_view_of_bytes(gpu):
    got = jit.elementwise(lambda x: jit.float8_e5m2(x))(gpu.put(x := boundaries("f4")))
    np.testing.assert_array_equal(got.view("u1").get(), bits(x.astype(E5M2)))
    back = jit.elementwise(lambda x: jit.float32(x))(got)
    np.testing.assert_array_equal(back.get(), x.astype(E5M2).astype("f4"))


def test_bit_casts_of_numbers_arrays_and_vectors(device):
    @jit.rawkernel(check=True)
    def kernel(x, codes, out):
        out[0] = x[0].view(jit.uint32)
        out[1] = (x[1].view(jit.int32) ^ 1).view(jit.float32) > x[1]
        out[2] = codes[1].view(jit.float8_e5m2)
        out[3] = x.view(jit.uint8)[7]
        out[4] = (x[:2] * 2).view(jit.int32)[1]
        out[5] = jit.float16(-2).view(jit.int16)

    x, codes, out = np.float32([-1.5, 3]), np.uint8([0, 0xC6]), device.zeros(6, "int64")
    kernel[1, 1](device.put(x), device.put(codes), out)
    expected = [x.view("u4")[0], 1, -6, x.view("u1")[7], (x * 2).view("i4")[1], -0x4000]
    assert device.get(out).tolist() == expected
    with pytest.raises(TypeError, match="Cannot view float32 as int64"):
        jit.elementwise(lambda v: v.view(jit.int64))(x)


def test_atomics_are_refused():
    with pytest.raises(TypeError, match="does not work on float8_e5m2"):
        jit.rawkernel()(lambda x: jit.atomic_add(x, 0, 1))[1, 1](np.zeros(4, E5M2))


@pytest.mark.parametrize(("dtype", "since"), [("float16", "sm_80"), (BFLOAT16, "sm_90")])
def test_16_bit_atomic_additions_round_as_sums_do(device, compiler, dtype, since):
    @jit.rawkernel()
    def add(totals, terms, olds):
        at = jit.blockIdx.x, jit.threadIdx.x
        olds[at] = jit.atomic_add(totals, at, terms[at])

    x = every(dtype)
    y = np.random.default_rng(0).permutation(x)
    y[::2] = np.roll(x, 301)[::2]  # of a like size, so that the sum must be rounded
    # Rows of odd length start and end inside a pair.
    x, y = (each[:-1].reshape(257, 255) for each in (x, y))
    totals, olds = put(device, x), put(device, np.zeros_like(x))
    add[257, 255](totals, put(device, y), olds)
    np.testing.assert_array_equal(jit.to_host(totals).astype("f4"), (x + y).astype("f4"))
    np.testing.assert_array_equal(jit.to_host(olds).astype("f4"), x.astype("f4"))
    assert "f16x2" in add.compile(x, y, x.copy(), arch=since).ptx


CPP = """
#include <cuda_fp8.h>
__device__ __nv_fp8_e5m2 twice(__nv_fp8_e4m3 x) { return __nv_fp8_e5m2(2 * float(x)); }
extern "C" __global__ void scale(const __nv_fp8_e4m3* x, __nv_fp8_e5m2 by, float* out) {
    out[threadIdx.x] = float(x[threadIdx.x]) * float(by);
}
"""


def test_cpp_kernels_and_functions(gpu):
    module, x = jit.Module(CPP), every(E4M3)
    module.kernel("scale")[1, 256](jit.to_device(x), 0.3, out := gpu.zeros(256, "f4"))
    np.testing.assert_array_equal(gpu.get(out), x.astype("f4") * float(E5M2(0.3)))
    with pytest.raises(TypeError, match="pointer to float8_e4m3fn"):
        module.kernel("scale")[1, 256](jit.to_device(every(E5M2)), 0.3, out)
    twice = module.device_function("twice", "float8_e5m2(float8_e4m3fn)")
    got = jit.to_host(jit.elementwise(lambda v: twice(v))(jit.to_device(x)))
    np.testing.assert_array_equal(got.astype("f4"), (x.astype("f4") * 2).astype(E5M2).astype("f4"))


def test_dask_arrays():
    values = np.linspace(-500, 500, 40, dtype="f4")
    chunked = pytest.importorskip("dask.array").from_array(values, 20)
    got = jit.elementwise(lambda x: jit.float8_e4m3fn(x))(chunked).compute()
    np.testing.assert_array_equal(bits(got), bits(values.astype(E4M3)))

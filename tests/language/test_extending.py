"""New functions for our kernels, and our functions in Numba's kernels."""

import math

import numpy as np
import pytest
from language.harness import define, line_of, numba_ptx, refusal, run
from oracle import assert_same

import numbajit as jit
from numbajit.compiler.numba_bridge.numba_cuda import NUMBA_ERRORS, cuda
from numbajit.extending import intrinsic, overload, overload_attribute, types
from numbajit.primitives.base import OVERLOADS
from numbajit.primitives.overloads import USERS_MEMBERS


def midpoint(x, y, bias=0):
    raise NotImplementedError


@overload(midpoint)
def _of_floats(x, y, bias=0):
    if isinstance(x, types.Float):
        return lambda x, y, bias=0: (x + y) * 0.5 + bias


@overload(midpoint)
def _of_integers(x, y, bias=0):
    if isinstance(x, types.Integer):
        return lambda x, y, bias=0: (x & y) + ((x ^ y) >> 1) + bias


@intrinsic
def count_bits(typing_context, x):
    if isinstance(x, types.Integer):
        return x(x), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def swap_ends(typing_context, array):
    def codegen(context, builder, signature, arguments):
        view = context.make_array(array)(context, builder, arguments[0])
        last = builder.gep(view.data, [builder.sub(view.nitems, view.nitems.type(1))])
        values = builder.load(view.data), builder.load(last)
        builder.store(values[1], view.data)
        builder.store(values[0], last)
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(array.dtype, 2)(array), codegen


@jit.rawkernel(device=True)
def tenth(x):
    return x * 0.1


def test_an_overload_is_chosen_by_type(device):
    def kernel(out, small, halves):
        out[0], out[1] = midpoint(small[0], small[1]), midpoint(halves[0], y=halves[1], bias=1)
        out[2] = midpoint(halves[0], 1).dtype == jit.float16

    inputs = np.array([200, 250], "uint8"), np.array([1, 2], "float16")
    assert run(device, kernel, *inputs, dtype="float64", size=3) == [225, 2.5, 1]


def test_an_overload_can_see_literals_and_be_replaced(device):
    def width(n):
        raise NotImplementedError

    @overload(width, prefer_literal=True)
    def _(n):
        fixed = n.literal_value if isinstance(n, types.IntegerLiteral) else -1
        return lambda n: fixed

    @jit.rawkernel
    def kernel(out, n):
        out[0], out[1] = width(5), width(n)

    out = device.zeros(2, "int64")
    kernel[1, 1](out, 5)
    assert_same(out, [5, -1])
    overload(width)(lambda n: lambda n: n + 1)
    kernel[1, 1](out, 5)
    assert_same(out, [6, 6])


def test_intrinsics_take_numbers_and_arrays(device):
    def kernel(out, x):
        out[0], out[1], out[3] = count_bits(x[0]), count_bits(-1), 5
        first, last = swap_ends(out)
        out[2] = 10 * first + last

    assert run(device, kernel, np.array([-1], "int8"), size=4) == [5, 64, 85, 8]


def test_types_that_nothing_covers(device):
    def with_overload(out):
        midpoint(out, 1j)

    def with_intrinsic(out):
        count_bits(0.5)

    text = refusal(TypeError, run, device, with_overload)
    assert "midpoint() does not work on arguments of these types: a 1-d int64 array" in text
    assert f"line {line_of(with_overload, 'midpoint(')}" in text
    assert "count_bits() does not work" in refusal(TypeError, run, device, with_intrinsic)


def test_numbas_device_functions_and_indices_work_in_our_kernels(device):
    @cuda.jit(device=True)
    def store_double(array, i, value):
        array[i] = 2 * value
        return value + 1

    @jit.rawkernel
    def kernel(out):
        i = cuda.grid(1)
        cuda.syncthreads()
        out[1, i] = store_double(out[0], i, cuda.threadIdx.x)

    out = device.zeros((2, 6), "int64")
    kernel[2, 3](out)
    assert_same(out, [[0, 2, 4] * 2, [1, 2, 3] * 2])


def plain_kernel(x, out, counts):
    tile = jit.shared_memory(64, jit.float32)
    scratch = jit.local_memory((2, 2), np.int32)
    t, i = jit.threadIdx().x, jit.thread_id()
    tile[t] = jit.sqrt(jit.abs(x[i]))
    scratch[1, 1] = jit.lane_id() + 32 * jit.warp_id()
    jit.syncthreads()
    jit.__syncwarp()
    mirrored = tile[jit.blockDim().x - 1 - scratch[1, 1]]
    out[i] = jit.if_then_else(jit.isnan(mirrored), jit.float32(-1), tenth(mirrored))
    jit.atomic_add(counts, 0, count_bits(jit.cast(i, jit.int32)))
    jit.atomic_max(counts, 1, midpoint(jit.min(i, 100), jit.blockIdx().x * jit.gridDim().x))
    jit.atomic_min(counts, 2, jit.int32(jit.pow(jit.max(i, 2), 2)))
    jit.atomic_sub(counts, 3, 1)
    jit.atomic_cas(counts, 4, 9, 1)


def test_primitives_compile_in_a_plain_numba_kernel(compiler):
    ptx = numba_ptx(plain_kernel, types.float32[::1], types.float32[:], types.int32[::1])
    for instruction in ("bar.sync", "bar.warp.sync", ".shared", "sqrt.rn.f32", "popc", "cas.b32"):
        assert instruction in ptx
    assert "mul.f64" not in ptx


def test_primitives_run_in_a_plain_numba_kernel(gpu):
    x = np.arange(-64, 64, dtype="float32")
    x[5] = np.nan
    out, counts = gpu.zeros(128, "float32"), gpu.put(np.array([0, 0, 9, 0, 9], "int32"))
    cuda.jit(plain_kernel)[2, 64](gpu.put(x), out, counts)
    cuda.synchronize()
    mirrored = np.sqrt(abs(x)).reshape(2, 64)[:, ::-1].ravel()
    assert_same(out, np.where(np.isnan(mirrored), -1, mirrored * 0.1), ulps=1)
    assert_same(counts, np.array([7 * 64, 51, 4, -128, 1], "int32"))


def test_numbas_own_typing_is_unchanged(compiler):
    def scale(x):
        x[0] = x[0] * 0.1

    assert "f64" not in jit.rawkernel(scale).compile(np.ones(1, "float32"), arch="sm_90").ptx
    assert "mul.f64" in numba_ptx(scale, types.float32[::1])


def test_a_misused_primitive_is_a_typing_error_in_numba(compiler):
    kernel = define("def kernel(x):\n    jit.atomic_add(x, 0, 1)")
    with pytest.raises(NUMBA_ERRORS, match="32- and 64-bit integers, not int8"):
        numba_ptx(kernel, types.int8[::1])


def test_a_users_numpy_function_or_complex_part_comes_before_the_languages(device):
    def kernel(out, x):
        out[:] = np.dot(x, x), np.matmul(x, x), x.imag, x.dot(x)

    for function in (np.dot, np.matmul):
        overload(function)(lambda x, y: lambda x, y: -x[1])
    overload_attribute(types.Array, "imag")(lambda x: lambda x: 7)
    try:
        assert run(device, kernel, np.arange(3), size=4) == [-1, -1, 7, 5]
    finally:
        del OVERLOADS[np.dot], OVERLOADS[np.matmul], USERS_MEMBERS["imag"]


def test_an_overload_of_a_builtin_changes_no_results(compiler):
    def kernel(x):
        x[0] = math.erf(x[0])

    before = numba_ptx(kernel, types.float32[::1]).count("\n")
    overload(math.erf)(lambda x: lambda x: np.float32(5))
    try:
        assert numba_ptx(kernel, types.float32[::1]).count("\n") == before
        assert "built into kernels" in refusal(TypeError, jit.rawkernel(kernel)[1, 1], np.ones(1))
    finally:
        del OVERLOADS[math.erf]

"""Thread indices, barriers, and shared and local memory."""

import numpy as np
import pytest
from language.harness import ELEMENT_TYPES, refusal, run
from oracle import assert_same

import numbajit as jit
from numbajit import __syncthreads, __syncwarp


def test_every_index(device):
    @jit.rawkernel
    def indices(out):
        everything = *jit.blockIdx(), *jit.threadIdx(), *jit.gridDim(), *jit.blockDim()
        by_name = jit.blockIdx.z, jit.threadIdx.y, jit.gridDim().x, jit.blockDim().z
        for column, value in enumerate((*everything, *by_name, jit.warp_id(), jit.lane_id())):
            out[jit.thread_id(), column] = value

    for grid, block in [((2, 3, 4), (5, 4, 3)), ((3, 1, 1), (70, 1, 1))]:
        expected = [
            (
                *(*where[::-1], *thread[::-1], *grid, *block),
                *(where[0], thread[1], grid[0], block[2], *divmod(number, 32)),
            )
            for where in np.ndindex(grid[::-1])
            for number, thread in enumerate(np.ndindex(block[::-1]))
        ]
        out = device.zeros((len(expected), 18), "int64")
        indices[grid, block](out)
        assert_same(out, expected)


def test_indices_are_signed_and_do_not_wrap_at_32_bits(device):
    @jit.rawkernel
    def kernel(out):
        i = jit.thread_id()
        out[i, 0], out[i, 1], out[i, 2] = i - 1, i * 2**30 + i * 2**30, jit.threadIdx().x << 40

    out, i = device.zeros((6, 3), "int64"), np.arange(6)
    kernel[2, 3](out)
    assert_same(out, np.stack([i - 1, i * 2**31, i % 3 << 40], axis=1))


def test_more_threads_than_32_bits_count(gpu):
    @jit.rawkernel
    def mark(out):
        if (i := jit.thread_id()) < len(out):
            out[i] = 1

    count = 2**31 + 5
    out = gpu.cupy.zeros(count, "uint8")
    mark[-(-count // 256), 256](out)
    assert int(out.sum(dtype="int64")) == 2147483653


@pytest.mark.parametrize(
    "name",
    """threadIdx blockIdx blockDim gridDim thread_id warp_id lane_id syncthreads syncwarp
    shared_memory local_memory atomic_sub atomic_min atomic_max atomic_cas""".split(),
)
def test_thread_primitives_raise_outside_a_kernel(name):
    assert f"{name}() works only inside a kernel" in refusal(RuntimeError, getattr(jit, name))


def test_outside_a_kernel_atomic_add_takes_only_numpys_arrays():
    assert (jit.atomic_add(x := np.ones(2), 1, 2), *x) == (1, 1, 3)
    assert "works only inside a kernel" in refusal(RuntimeError, jit.atomic_add, [1], 0, 2)


def test_block_barriers_order_shared_memory(device):
    @jit.rawkernel
    def running_totals(x, out):
        tile = jit.shared_memory(96, x.dtype)
        t, i = jit.threadIdx().x, jit.thread_id()
        tile[t] = x[i]
        distance = 1
        while distance < len(tile):
            jit.syncthreads()
            earlier = tile[t - distance] if t >= distance else 0
            __syncthreads()
            tile[t] += earlier
            distance *= 2
        out[i] = tile[t]

    x = np.arange(5 * 96, dtype="int32") % 7
    out = device.zeros(x.shape, "int32")
    running_totals[5, 96](device.put(x), out)
    assert_same(out, x.reshape(5, 96).cumsum(axis=1, dtype="int32").ravel())


def test_warp_barriers_with_and_without_masks(device):
    @jit.rawkernel
    def exchange(out):
        slots = jit.shared_memory((2, 32), jit.int32)[jit.warp_id()]
        lane, i = jit.lane_id(), jit.thread_id()
        slots[lane] = i
        jit.syncwarp()
        out[0, i] = slots[31 - lane]
        __syncwarp()
        if lane < 16:
            slots[lane] = -i
            __syncwarp(mask=0xFFFF)
            out[1, i] = slots[15 - lane]
        else:
            slots[lane] = 2 * i
            jit.syncwarp(0xFFFF << lane // 16 * 16)
            out[1, i] = slots[lane ^ 15]

    out, i = device.zeros((2, 128), "int64"), np.arange(128)
    exchange[2, 64](out)
    assert_same(out, [i ^ 31, np.where(i & 16, 2, -1) * (i ^ 15)])


def test_underscored_barriers_work_inside_a_class(device):
    class Holder:
        @jit.rawkernel
        def swap(out):
            t = jit.threadIdx().x
            out[t] = t
            jit.__syncthreads()
            other = out[31 - t]
            jit.__syncwarp()
            out[t] = other

    out = device.zeros(32, "int64")
    Holder.swap[1, 32](out)
    assert_same(out, np.arange(32)[::-1])


def test_a_barrier_does_not_wait_for_finished_threads(device):
    @jit.rawkernel
    def reverse(x, n):
        t = jit.threadIdx().x
        if t >= n:
            return
        value = x[n - 1 - t]
        jit.syncthreads()
        x[t] = value

    x = device.put(np.arange(40))
    reverse[1, 128](x, 40)
    assert_same(x, np.arange(40)[::-1])


def test_shared_and_local_arrays_of_every_type(device):
    @jit.rawkernel
    def rotate(outputs):
        t = jit.threadIdx().x
        for out in outputs:
            shared = jit.shared_memory((3, 1), out.dtype)
            private = jit.local_memory(shape=2, dtype=out.dtype)
            private[t % 2] = t
            shared[t, 0] = private[t % 2]
            jit.syncthreads()
            out[t] = shared[t - 1, -1]

    outputs = tuple(device.zeros(3, dtype) for dtype in ELEMENT_TYPES)
    rotate[1, 3](outputs)
    for out in outputs:
        assert_same(out, np.array([2, 0, 1]).astype(out.dtype))


def test_each_call_allocates_its_own_array(device):
    def filled(allocate, value):
        array = allocate(jit.float32, 2)
        array[0] = value
        return array

    def kernel(out):
        arrays = ()
        for number, allocate in enumerate((jit.shared_memory, jit.local_memory) * 2):
            arrays += (filled(allocate, number),)
        for number, array in enumerate(arrays):
            out[number] = array[0]

    assert run(device, kernel, size=4) == [0, 1, 2, 3]


def test_a_local_array_is_not_filled(compiler):
    """Filling it would take LLVM quadratic time, and each thread a store for every element."""

    @jit.rawkernel
    def pick(x):
        own = jit.local_memory(512, jit.int32)
        own[x[0]] = 5
        x[0] = own[x[1]]

    assert "store [512 x i32]" not in pick.compile(np.zeros(2, "int64"), arch="sm_90").llvm


def test_local_arrays_are_private_and_can_be_swapped(device):
    @jit.rawkernel
    def pascal(out, rows, width: jit.Constexpr):
        old, new = jit.local_memory(width, jit.int64), jit.local_memory(width, jit.int64)
        for k in range(width):
            old[k] = jit.thread_id() * (k == 0)
        for _ in range(rows):
            for k in range(width):
                new[k] = old[k] + (old[k - 1] if k else 0)
            old, new = new, old
            jit.syncthreads()
        for k in range(width):
            out[jit.thread_id(), k] = old[k]

    out = device.zeros((40, 6), "int64")
    pascal[2, 20](out, 5, 6)
    assert_same(out, np.outer(np.arange(40), [1, 5, 10, 10, 5, 1]))


def test_slices_of_dynamic_shared_memory_are_disjoint(device):
    @jit.rawkernel
    def kernel(out):
        memory = jit.shared_memory(None, jit.int32)
        first, second = memory[:1], memory[1:]
        first[0], second[0] = 7, 9
        out[0], out[1], out[2] = first[0], second[0], len(memory)
        out[3] = jit.shared_memory(jit.int32, None)[1]

    out = device.zeros(4, "int64")
    kernel[1, 1, None, 42](out)
    assert_same(out, [7, 9, 10, 9])


def test_48_kib_of_dynamic_shared_memory_beside_a_static_array(device):
    @jit.rawkernel
    def kernel(out):
        static, dynamic = jit.shared_memory(33, jit.uint8), jit.shared_memory(None, jit.float64)
        t = jit.threadIdx().x
        static[t] = t
        for k in range(t, len(dynamic), 33):
            dynamic[k] = k
        jit.syncthreads()
        out[t] = static[32 - t] + dynamic[t] + dynamic[-1]

    out = device.zeros(33, "float64")
    kernel[1, 33, None, 49152](out)
    assert_same(out, np.full(33, 32.0 + 6143))

"""`kernel`: each way to say how many threads run."""

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit


def report_launch(out, n=0):
    jit.atomic_add(out, 6, 1)
    if jit.thread_id() == 0:
        for number, size in enumerate((*jit.gridDim(), *jit.blockDim())):
            out[number] = size


def number_threads(out):
    out[jit.thread_id()] += jit.thread_id() + 1


@pytest.mark.parametrize(
    ("settings", "grid", "block"),
    [
        ({"grid": 3}, (3, 1, 1), (256, 1, 1)),
        ({"grid": 3, "block": 5}, (3, 1, 1), (5, 1, 1)),
        ({"grid": (2, 3), "block": [4, 5, 6]}, (2, 3, 1), (4, 5, 6)),
        ({"grid": lambda out, n: n // 2, "block": lambda out, n: n}, (5, 1, 1), (10, 1, 1)),
        ({"grid": lambda out, n: [1, out.size], "block": 2}, (1, 7, 1), (2, 1, 1)),
        ({"size": 100, "block": 32}, (4, 1, 1), (32, 1, 1)),
        ({"size": (9, 5, 3), "block": (4, 4, 2)}, (3, 2, 2), (4, 4, 2)),
        ({"size": lambda out, n: (n, n), "block": 4}, (3, 10, 1), (4, 1, 1)),
        ({"block": 4}, (2, 1, 1), (4, 1, 1)),
    ],
)
def test_whole_blocks(device, settings, grid, block):
    launch = jit.kernel(**settings)(report_launch)
    for _ in ("first", "warm"):
        out = device.zeros(7, "int64")
        assert launch(out, 10) is None
        assert_same(out, [*grid, *block, np.prod(grid + block)])


def test_the_first_positional_setting_may_be_a_function(device):
    out = device.zeros(7, "int64")
    jit.kernel(lambda out, n: n)(report_launch)(out, 2)
    assert_same(out[:4], [2, 1, 1, 256])
    jit.kernel(3, 4, 16)(report_launch)(out, 2)
    assert_same(out[:4], [3, 1, 1, 4])


@pytest.mark.parametrize("decorate", [jit.kernel, jit.kernel()])
def test_the_default_size_is_exact(device, decorate):
    launch = decorate(number_threads)
    for length in (1, 255, 256, 257, 1000, 0):
        padded = device.zeros(length + 300, "int64")
        launch(padded[:length])
        assert_same(padded, [*range(1, length + 1), *[0] * 300])


def test_a_bare_kernel_need_not_return(device):
    @jit.kernel
    def refuse(x):
        raise ValueError("never")

    with pytest.raises(ValueError, match="never"):
        refuse(device.zeros(1, "int64"))


@pytest.mark.parametrize(
    "size", [300, (5, 7), (300, 3), (3, 5, 70), (1, 1, 200), (5, 0), (129, 66_000)]
)
def test_an_exact_size_has_dense_thread_ids(device, size):
    count = int(np.prod(size))
    padded = device.zeros(count + 300, "int32")
    jit.kernel(size=size)(number_threads)(padded)
    assert_same(padded[:count], np.arange(1, count + 1, dtype="int32"))
    assert_same(padded[count:], np.zeros(300, "int32"))


def test_a_shape_of_threads_is_x_y_z(device):
    @jit.kernel(size=lambda out: out.shape[::-1])
    def place(out):
        x = jit.blockIdx().x * jit.blockDim().x + jit.threadIdx().x
        y = jit.blockIdx().y * jit.blockDim().y + jit.threadIdx().y
        z = jit.blockIdx().z * jit.blockDim().z + jit.threadIdx().z
        out[z, y, x] = jit.thread_id()

    for shape in [(3, 5, 70), (70, 5, 3), (66_000, 1, 130)]:
        out = device.zeros(shape, "int32")
        place(out)
        assert_same(out, np.arange(out.size, dtype="int32").reshape(shape))


def test_functions_get_every_argument_at_every_call(device):
    calls = []

    def size(out, first, *, count):
        calls.append((first, count))
        return count

    @jit.kernel(size=size)
    def mark(out, first=0, *, count=2):
        out[first + jit.thread_id()] += 1

    out = device.zeros(6, "int64")
    mark(out)
    mark(out, 1, count=3)
    mark(count=1, first=5, out=out)
    assert calls == [(0, 2), (1, 3), (5, 1)]
    assert_same(out, [1, 2, 1, 1, 0, 1])


def test_barriers_and_shared_memory_with_a_block(device):
    @jit.kernel(grid=1, block=lambda x: x.size, shared_mem=lambda x: x.nbytes)
    def reverse(x):
        staged, i = jit.shared_memory(None, np.int64), jit.thread_id()
        staged[i] = x[i]
        jit.syncthreads()
        x[i] = staged[staged.size - 1 - i]

    for length in (5, 100):
        x = device.put(np.arange(length))
        reverse(x)
        assert_same(x, np.arange(length)[::-1])


@pytest.mark.parametrize("barrier", [jit.syncthreads, jit.syncwarp])
def test_a_barrier_needs_a_block(device, barrier):
    def wait():
        barrier()

    @jit.kernel
    def fill(x):
        x[jit.thread_id()] = 1
        wait()

    x = device.zeros(5, "int64")
    with pytest.raises(TypeError, match=r"(?s)Give @jit.kernel a block.*barrier\(\)"):
        fill(x)
    assert_same(x, np.zeros(5, "int64"))


def test_constexpr_and_a_parameter_named_stream(device):
    @jit.kernel
    def fill(x, width: jit.Constexpr, stream):
        x[jit.thread_id()] = jit.local_memory(width, np.int8).size + stream

    x = device.zeros(3, "int64")
    for width in (2, 5):
        fill(x, width, stream=10)
        assert_same(x, [width + 10] * 3)


def test_stream_is_otherwise_the_launchs(device):
    x = device.zeros(3, "int64")
    jit.kernel(number_threads)(x, stream=device.cupy.cuda.Stream.null if device.is_gpu else None)
    assert_same(x, [1, 2, 3])


def test_it_takes_rawkernels_options(device):
    @jit.kernel(device=True)
    def tenth(i):
        return (i + 1) / 10

    @jit.kernel(size=2, mode="cuda", check=True)
    def fill(x):
        x[jit.thread_id()] = tenth(jit.thread_id())

    x = device.zeros(2, "float64")
    fill(x)
    assert_same(x, np.float32([0.1, 0.2]).tolist())
    with pytest.raises(IndexError):
        fill(x[:1])


def test_more_threads_than_int32_counts(gpu):
    @jit.kernel
    def fill(x):
        x[jit.thread_id()] = 1

    x = gpu.cupy.zeros(2**31 + 5, "uint8")
    fill(x)
    assert int(x.sum(dtype="int64")) == 2**31 + 5

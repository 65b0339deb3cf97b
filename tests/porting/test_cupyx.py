"""Kernels in `cupyx.jit`'s spelling. On a GPU, the real one runs them too."""

import importlib
import math
import pickle
import warnings

import numpy as np
import pytest
from language.harness import define, refusal
from oracle import assert_same

from numbajit.cupyx import jit
from numbajit.cupyx.jit import cg, cub


@pytest.fixture(params=["numbajit", "cupyx"])
def jit_module(request, device):
    if request.param == "numbajit":
        return jit
    if not device.is_gpu:
        pytest.skip("the real cupyx.jit needs a GPU")
    warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
    return importlib.import_module("cupyx.jit")


def test_the_spellings(device, jit_module):
    jit = jit_module

    @jit.rawkernel(device=True)
    def halved(value):
        return value * 0.5

    @jit.rawkernel()
    def mirrored(x, out, counts, size):
        tid = jit.threadIdx.x
        fixed = jit.shared_memory(np.float32, 64, alignment=32)
        dynamic = jit.shared_memory(dtype=np.float32, size=None)
        for i in range(jit.grid(1), size, jit.gridsize(1)):
            fixed[tid] = halved(x[i])
            dynamic[tid] = x[i]
            jit.syncthreads()
            total = fixed[jit.blockDim.x - 1 - tid] + dynamic[tid ^ 1]
            for k in jit.range(4, unroll=True):
                total += jit.shfl_xor_sync(0xFFFFFFFF, x[i], 1 << k, width=jit.warpsize)
            jit.syncwarp()
            out[i] = total
            jit.atomic_add(counts, (jit.laneid() % 2, x.strides[0]), 1)
            jit.syncthreads()

    x, i = np.arange(256, dtype="float32"), np.arange(256)
    expected = x[i ^ 63] / 2 + x[i ^ 1] + sum(x[i ^ 1 << k] for k in range(4))
    counts = device.zeros((2, 5), "int32")
    for launch in (
        lambda *args: mirrored((2,), (64,), args, shared_mem=256),
        lambda *args: mirrored[2, 64](*args, shared_mem=256, stream=None),
    ):
        launch(device.put(x), out := device.zeros(256, "float32"), counts, np.uint32(256))
        assert_same(out, expected)
    assert device.get(counts)[:, 4].tolist() == [256, 256]


def test_a_large_literal_is_an_int64(device, jit_module):
    jit = jit_module

    @jit.rawkernel()
    def hashed(n, out):
        i = jit.threadIdx.x
        out[0, i] = (n[i] * 2654435761) & 0xFFFFFFFF
        out[1, i] = 0xFFFFFFFF >> i

    n, out = np.array([3, -7, 2**31 - 1], "int32"), device.zeros((2, 3), "int64")
    hashed[1, 3](device.put(n), out)
    assert_same(out, [n.astype(int) * 2654435761 & 0xFFFFFFFF, 0xFFFFFFFF >> np.arange(3)])


def test_cupys_special_functions(device):
    special = pytest.importorskip("cupyx.scipy.special", reason="needs CuPy")
    rsqrt = importlib.import_module("cupyx").rsqrt
    results = jit.elementwise(lambda x: (special.erf(x), rsqrt(x)))(device.put(np.array([4.0])))
    assert_same(results[0], [math.erf(4)], ulps=2)
    assert_same(results[1], [0.5])


def test_groups_describe_the_launch(device, jit_module):
    jit = jit_module

    @jit.rawkernel()
    def describe(out):
        grid = jit.cg.this_grid()
        block = jit.cg.this_thread_block()
        row = grid.thread_rank()
        out[row, 0] = block.thread_rank()
        out[row, 1] = grid.block_rank()
        out[row, 2] = block.thread_index().y
        out[row, 3] = block.group_index().y + grid.block_index().x
        out[row, 4] = block.size() + block.num_threads() + block.dim_threads().y
        out[row, 5] = grid.size() + grid.num_threads() + grid.num_blocks() + grid.dim_blocks().y
        out[row, 6] = grid.is_valid()
        jit.cg.sync(block)
        grid.sync()

    out = device.zeros((48, 7), "int64")
    describe[(2, 3), (4, 2)](out)
    rows = [[n % 8, n // 8, n // 4 % 2, n // 16 + n // 8 % 2, 18, 105, 1] for n in range(48)]
    assert_same(out, np.array(rows))


def test_the_grid_waits_for_itself(device, jit_module):
    jit = jit_module

    @jit.rawkernel()
    def rotate(x, steps):
        grid = jit.cg.this_grid()
        i = jit.grid(1)
        for _ in range(steps):
            value = x[(i + 1001) % x.size] + 1
            grid.sync()
            x[i] = value
            grid.sync()

    x = device.put(np.arange(130 * 96))
    for _ in range(2):
        rotate[130, 96](x, 5)
    assert_same(x, np.roll(np.arange(130 * 96), -10010) + 10)


def test_a_grid_that_cannot_run_at_once_is_refused(device):
    @jit.rawkernel()
    def wait(x):
        x[0] = 1
        cg.this_grid().sync()

    x = device.zeros(1, int)
    assert "all 5000 blocks must run at once" in refusal(ValueError, wait[5000, 1024], x)
    assert device.get(x) == 0


@pytest.mark.parametrize("thread", [0, 5])
def test_a_thread_that_raises_does_not_hang_the_grid(device, thread):
    @jit.rawkernel()
    def fail(x, thread):
        while x[0] == 0:
            if jit.grid(1) == 64 + thread:
                raise ValueError("stop")
            cg.this_grid().sync()

    text = refusal(ValueError, fail[3, 64], device.zeros(1, int), thread)
    assert f"stop (in thread ({thread}, 0, 0) of block (1, 0, 0))" in text


def test_the_cpu_reports_a_block_that_never_comes():
    @jit.rawkernel()
    def leave(x):
        if jit.blockIdx.x:
            cg.this_grid().sync()

    assert "others have ended" in refusal(RuntimeError, leave[2, 4], np.zeros(1))


def test_a_cooperative_launch_is_captured(gpu):
    @jit.rawkernel()
    def count(x):
        jit.atomic_add(x, 0, 1)
        cg.this_grid().sync()
        x[1] = x[0]

    x = gpu.zeros(2, "int32")
    count[4, 32](x)
    gpu.cupy.cuda.Device().synchronize()
    with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        count[4, 32](x)
        graph = stream.end_capture()
        for _ in range(2):
            graph.launch(stream)
        stream.synchronize()
    assert gpu.get(x).tolist() == [384, 384]


def test_memcpy_async(device, jit_module):
    jit = jit_module

    @jit.rawkernel()
    def stage(x, out):
        block = jit.cg.this_thread_block()
        tile = jit.shared_memory(np.int32, 32)
        jit.cg.memcpy_async(block, tile, 2, x, (1, 3), 30 * 4)
        jit.cg.wait(block)
        out[block.thread_rank()] = tile[31 - block.thread_rank()]

    x, out = np.arange(50, dtype="int32").reshape(5, 10), device.zeros(30, "int32")
    stage[1, 30](device.put(x), out)
    assert_same(out, x.ravel()[42:12:-1])


def test_cub_reductions(device, jit_module):
    jit = jit_module
    BlockReduce = jit.cub.BlockReduce[np.int32, 96]

    @jit.rawkernel()
    def totals(x, by_warp, by_block):
        tid = jit.threadIdx.x
        WarpReduce = jit.cub.WarpReduce[np.int32]
        for_warps = jit.shared_memory(dtype=WarpReduce.TempStorage, size=3)
        for_block = jit.shared_memory(BlockReduce.TempStorage, 1)
        value = x[jit.blockIdx.x, tid]
        largest = WarpReduce(for_warps[tid // 32]).Reduce(value, jit.cub.Max())
        total = BlockReduce(for_block[0]).Sum(value)
        if tid % 32 == 0:
            by_warp[jit.blockIdx.x, tid // 32] = largest
        if tid == 0:
            by_block[jit.blockIdx.x] = total

    x = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 96), "int32")
    by_warp, by_block = device.zeros((2, 3), "int32"), device.zeros(2, "int64")
    totals[2, 96](device.put(x), by_warp, by_block)
    assert_same(by_warp, x.reshape(2, 3, 32).max(axis=2))
    assert_same(by_block, x.sum(axis=1, dtype="int32").astype("int64"))


def test_cached_code_and_the_default_mode(device):
    @jit.rawkernel()
    def third(out, n):
        out[0] = n / 3

    assert "has not run yet" in refusal(RuntimeError, lambda: third.cached_code)
    third[1, 1](out := device.zeros(1, "float64"), 1)
    assert device.get(out) == np.float32(1 / 3)
    assert (".entry" if device.is_gpu else "define") in third.cached_code
    third[1, 1](device.zeros((1,), "float32"), 1.0)
    assert list(third.cached_codes) == [("float64[:]", "int64"), ("float32[:]", "float64")]
    with pytest.warns(UserWarning, match="several types"):
        assert third.cached_code
    assert type(pickle.loads(pickle.dumps(third))) is type(third)


def test_every_name_of_the_real_module_is_here():
    real = pytest.importorskip("cupyx.jit", reason="needs CuPy")
    assert {name for name in vars(real) if name[0] != "_"} <= set(dir(jit))
    assert set(real.cg.__all__) == set(cg.__all__)
    assert all(hasattr(real.cub, name) for name in cub.__all__)


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("jit.thrust.sort(jit.thrust.seq, x.begin(), x.end())", NotImplementedError, "Thrust out"),
        ("first = x.begin()", AttributeError, "Thrust"),
        ("jit.cub.BlockReduce[np.int32]", TypeError, "Write cub.BlockReduce[dtype, threads]"),
        ("jit.threadIdX.x", AttributeError, "Did you mean 'threadIdx'"),
    ],
)
def test_what_is_left_out_says_so(line, kind, words):
    kernel = jit.rawkernel()(define(f"def kernel(x):\n    {line}", jit=jit))
    text = refusal(kind, kernel[1, 1], np.zeros(3))
    assert words in text and "line 2" in text

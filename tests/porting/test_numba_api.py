"""The host's side of `numbajit.cuda`. It runs on a GPU if there is one, and else on the CPU."""

import asyncio
import copy
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbajit as jit
from numbajit import cuda

without_a_gpu = pytest.mark.skipif(cuda.is_available(), reason="only the CPU has the checker")


@pytest.fixture(autouse=True, params=["gpu" if cuda.is_available() else "cpu"])
def _device():
    """Names the tests by where they run."""


@cuda.jit
def increment(x):
    i = cuda.grid(1)
    if i < len(x):
        x[i] += 1


INDICES = [1, -1, (1, 2), slice(1, None), (..., slice(None, None, -2)), (0, None, slice(3, 1, -1))]
INDICES += [(slice(None), 1, slice(1, 4)), slice(9, 9), (1, 2, 3), ...]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["i2", "c16", "M8[s]", "S3"])
def test_slices_read_and_write_as_numpys(order, dtype):
    host = np.arange(60).reshape(3, 4, 5).astype(dtype, order=order)
    array = cuda.to_device(host)
    assert (array.strides, array.copy_to_host().strides) == (host.strides, host.strides)
    for number, index in enumerate(INDICES):
        assert_array_equal(np.asarray(array[index]), host[index], strict=True)
        value = (np.arange(host[index].size) + number).astype(dtype).reshape(host[index].shape)
        array[index] = host[index] = value
        array[0, 1] = host[0, 1] = np.array(number).astype(dtype)
        assert_array_equal(array.copy_to_host(), host)


def test_assigning_device_arrays():
    host = np.arange(12.0).reshape(3, 4)
    array = cuda.to_device(host)
    array[1:] = array[:-1]
    array[0] = cuda.to_device(np.array([7], np.int8))
    host[1:] = host[:-1].copy()
    host[0] = 7
    assert_array_equal(array, host)


def test_views():
    host = np.arange(24, dtype=np.int32).reshape(2, 1, 12)
    array = cuda.to_device(host)
    for view in (
        lambda x: x.reshape(-1, 4),
        lambda x: x.reshape((4, 6)).reshape(4, 2, 3, order="F"),
        lambda x: x[..., ::2].reshape(2, 2, 3),
        lambda x: x.ravel()[3:],
        lambda x: x.squeeze(),
        lambda x: x.view(np.int16),
        lambda x: x.transpose((2, 0, 1)),
        copy.copy,
    ):
        assert_array_equal(view(array).copy_to_host(), view(host), strict=True)
    assert [part.shape for part in array.ravel().split(10)] == [(10,), (10,), (4,)]
    assert (len(array), array.nbytes, array.flags["C_CONTIGUOUS"]) == (2, 96, True)
    assert isinstance(array, cuda.cudadrv.devicearray.DeviceNDArray)


def test_a_view_keeps_its_memory():
    view = cuda.to_device(np.arange(1000))[500:]
    _others = [cuda.to_device(np.zeros(1000, int)) for _ in range(4)]
    assert_array_equal(view, np.arange(500, 1000))


def test_copies_between_layouts():
    host = np.arange(12.0).reshape(3, 4)
    array = cuda.device_array_like(np.asfortranarray(host))
    assert array.is_f_contiguous() and not array.is_c_contiguous()
    assert cuda.to_device(host, to=array) is array
    wide = np.zeros((3, 8))
    array.copy_to_host(wide[:, ::2])
    assert_array_equal(wide[:, ::2], host)
    assert not wide[:, 1::2].any()
    assert_array_equal(cuda.to_device(host[::-1, ::3]), host[::-1, ::3])
    assert_array_equal(cuda.to_device([1, 2]), [1, 2])
    assert cuda.to_device(np.float32(3)).copy_to_host() == 3
    assert cuda.device_array((0, 3), numba.int16).copy_to_host().dtype == np.int16


@pytest.mark.parametrize(
    ("kind", "message", "action"),
    [
        (TypeError, "float64 and float32", lambda x: x.copy_to_host(np.zeros((2, 3), "f4"))),
        (ValueError, "shapes", lambda x: x.copy_to_device(np.zeros((3, 2)))),
        (IndexError, "out of bounds", lambda x: x[2]),
        (IndexError, "Too many", lambda x: x[0, 0, 0]),
        (IndexError, "integers and slices", lambda x: x[[0, 1]]),
        (ValueError, "Cannot reshape", lambda x: x.reshape(4)),
        (NotImplementedError, "without a copy", lambda x: x[:, :2].ravel()),
        (ValueError, "Cannot assign", lambda x: x.setitem(0, np.zeros(2))),
        (TypeError, "pickled", pickle.dumps),
        (ValueError, "negative", lambda x: cuda.device_array(-1)),
        (TypeError, "Python objects", lambda x: cuda.to_device(np.array([None]))),
        (TypeError, "masked", lambda x: cuda.to_device(np.ma.array([1.0]))),
        (ValueError, "launch configuration", increment),
        (ValueError, "no blocks", lambda x: increment[0, 32](x[0])),
        (ValueError, "from 0 up", lambda x: increment.forall(-1)),
        (AttributeError, "no 'declare_device'.*jit.Module", lambda x: cuda.declare_device),
        (AttributeError, "no 'open_ipc_array'", lambda x: cuda.open_ipc_array),
        (NotImplementedError, "leaves out link=", lambda x: cuda.jit(link=["a.cu"])),
        (TypeError, "no option fast=", lambda x: cuda.jit(fast=True)),
        (ValueError, "Malformed signature", lambda x: cuda.jit("void(float33[:])")),
        (TypeError, "void return type", lambda x: cuda.jit("f4(f4)")),
        (TypeError, "1 parameter", lambda x: cuda.jit("void(f4, f4)")(lambda x: None)),
        (ValueError, "only target='cuda'", lambda x: cuda.vectorize(["f4(f4)"], target="cpu")),
        (AttributeError, "leaves out gpu_data", lambda x: x.gpu_data),
        (AttributeError, "threadIdx.x works only inside", lambda x: cuda.threadIdx.x),
        (IndexError, "no device 99", lambda x: cuda.select_device(99)),
    ],
)
def test_refusals_name_the_line(kind, message, action):
    with pytest.raises(kind, match=message) as caught:
        action(cuda.device_array((2, 3)))
    assert caught.value.locations[-1].filename == __file__


def test_host_arguments_are_copied_both_ways():
    @cuda.jit
    def shift(x, pair):
        i = cuda.grid(1)
        pair[0][i] = x[i - 1] + pair[1]

    x, base = np.arange(8), np.zeros(16, int)
    shift[1, 8](x, (x, 10))
    assert x.tolist() == [17, *range(10, 17)]
    shift[1, 8, cuda.stream()](cuda.to_device(x), (cuda.Out(base[::2]), 0))
    assert_array_equal(base, np.stack([np.roll(x, 1), x * 0], 1).ravel())
    increment[1, 8](cuda.In(x))
    assert x[0] == 17
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        increment[1, 8](x)


@pytest.mark.parametrize(
    "signature",
    [
        "void(float64[:], float32)",
        "(f8[::1], f4)",
        "double[:], float32",
        (numba.float64[:], numba.float32),
        numba.void(numba.float64[::1], numba.float32),
        cuda.void(cuda.float64[:], cuda.float32),
        ["void(i4[:], i4)", "void(f8[:], f4)"],
    ],
    ids=str,
)
def test_spellings_of_a_signature(signature):
    @cuda.jit(signature, cache=True, lineinfo=True, max_registers=64)
    def store(out, value):
        out[0] = value

    out = np.zeros(1)
    pickle.loads(pickle.dumps(store))[1, 1](out, 0.1)
    assert out[0] == float(np.float32(0.1))
    with pytest.raises(TypeError, match=r"store takes .*got \(float32\[:\], float64\)"):
        store[1, 1](np.zeros(1, np.float32), 0.1)


def test_a_tuple_in_a_signature():
    @cuda.jit("UniTuple(float32, 2)(float64)", device=True)
    def twice(x):
        return x, x

    assert cuda.vectorize(lambda x: float(twice(x)[1]))(np.array([0.1])) == np.float32(0.1)


def test_ways_to_launch():
    x, stream = cuda.to_device(np.zeros(300, int)), cuda.stream()
    for _ in range(2):
        increment[[3], (128,)](x)
        increment[3, 128, 0, 0](x)
        increment[3, 128, stream](x)
        increment[3, 128, cuda.stream()](x)
        increment.configure(3, 128, cuda.default_stream())(x)
        increment.forall(300, 32, stream)(x)
        increment.specialize(x).forall(len(x))(x)
        increment.forall(0)(x)
    assert set(x.copy_to_host()) == {14}


def test_exceptions_reach_the_caller_only_with_debug():
    def divide(x):
        if x[0] < 0:
            raise ValueError("negative")
        x[1] = 1 // x[0]

    with pytest.raises(ValueError, match="negative"):
        cuda.jit(divide, debug=True)[1, 1](np.array([-1, 5]))
    with pytest.raises(ZeroDivisionError):
        cuda.jit(divide, debug=True)[1, 1](np.array([0, 5]))
    x = np.array([[-1, 5], [0, 5]])
    for row in x:
        cuda.jit(divide, check=False)[1, 1](row)
    assert x[:, 1].tolist() == [5, 0]


@without_a_gpu
def test_the_checker_is_on_without_a_gpu(monkeypatch):
    def race(x):
        x[0] += cuda.threadIdx.x

    with pytest.raises(RuntimeError, match=r"(?s)Data race.*check=False"):
        cuda.jit(race)[1, 4](np.zeros(1))
    with pytest.raises(IndexError, match="out of bounds"):
        cuda.jit(race)[1, 1](np.zeros(0))
    monkeypatch.setenv("NUMBAJIT_CHECK", "0")
    cuda.jit(race)[1, 4](x := np.zeros(1))
    assert x[0] > 0


def test_a_missing_name_in_a_kernel():
    @cuda.jit
    def kernel():
        cuda.syncthread()

    with pytest.raises(AttributeError, match=r"(?s)no 'syncthread'.*'syncthreads'.*in kernel"):
        kernel[1, 1]()


def test_printing(capfd):
    @cuda.jit
    def show(x):
        print("value", x, cuda.threadIdx.x)

    show[1, 1](1.5)
    cuda.synchronize()
    assert capfd.readouterr().out == "value 1.500000 0\n"


def test_inspection(compiler):
    def stage(x):
        own = cuda.shared.array(8, numba.float32)
        own[cuda.threadIdx.x] = x[0]
        cuda.syncthreads()
        x[1] = own[0]

    lazy, eager = cuda.jit(stage), cuda.jit("void(f4[::1])")(stage)
    assert lazy.inspect_asm() == {}
    lazy[1, 1](np.zeros(2, np.float32))
    assert lazy.signatures == eager.signatures
    assert "bar.sync" in lazy.inspect_asm(lazy.signatures[0])
    assert ".entry" in eager.inspect_asm()[numba.float32[::1],]
    assert eager.get_shared_mem_per_block() == 32
    assert 0 < lazy.get_regs_per_thread("(f4[:],)") <= 32
    special = lazy.specialize(np.zeros(2, np.float32))
    assert special.get_shared_mem_per_block() == 32
    assert (special.specialized, lazy.specialized) == (True, False)
    lazy.compile("void(f8[:])")
    assert len(lazy.inspect_llvm()) == 2
    eager.inspect_types(text := io.StringIO())
    assert "float32[8]" in text.getvalue()


def test_stream_callbacks():
    stream, seen = cuda.stream(), []
    with stream.auto_synchronize():
        stream.add_callback(lambda *given: seen.append(given), "note")
    assert seen == [(stream, 0, "note")]

    async def wait():
        return await stream.async_done()

    assert asyncio.run(wait()) is stream


def test_pinning_and_what_is_computed_from_managed_arrays():
    host, stream = np.arange(5), cuda.stream()
    with cuda.pinned(host), stream.auto_synchronize():
        increment[1, 5, stream](array := cuda.to_device(host, stream))
        array.copy_to_host(host)
    assert host.tolist() == [1, 2, 3, 4, 5]
    managed = cuda.managed_array(4)
    managed[:] = 0
    increment[1, 4](managed[2:])
    cuda.synchronize()
    increment[1, 4](doubled := managed * 2)
    assert doubled.tolist() == [1, 1, 3, 3]


def test_device_queries(capsys):
    device = cuda.select_device(0)
    assert device is cuda.get_current_device() is cuda.gpus.current is cuda.list_devices()[0]
    assert (device.WARP_SIZE, device.MAX_THREADS_PER_BLOCK) == (32, 1024)
    assert device.compute_capability >= (7, 0) and device.MAX_THREADS_PER_MULTI_PROCESSOR >= 1024
    assert len(device.uuid) == 40 and not hasattr(device, "NO_SUCH_THING")
    with cuda.gpus[0], cuda.defer_cleanup():
        free, total = cuda.current_context().get_memory_info()
    cuda.current_context().deallocations.clear()
    assert 0 < free <= total
    assert (cuda.runtime.get_version() >= (12, 0)) == cuda.is_available()
    assert cuda.detect() == cuda.is_available() and "Found" in capsys.readouterr().out


def test_other_libraries_on_a_gpu(gpu):
    cupy = gpu.cupy
    theirs, ours = cupy.arange(6.0), cuda.to_device(np.arange(6.0))
    increment[1, 6](theirs)
    increment[1, 6](cuda.as_cuda_array(theirs)[::2])
    assert theirs.tolist() == [2, 2, 4, 4, 6, 6]
    with cupy.cuda.Stream(non_blocking=True) as other:
        increment[1, 6, cuda.external_stream(other.ptr)](ours)
        other.synchronize()
    assert cupy.asarray(ours[1:]).tolist() == [2, 3, 4, 5, 6]
    assert_array_equal(cuda.vectorize(["f8(f8, f8)"])(lambda a, b: a - b)(theirs, ours), [1, 0] * 3)


def test_our_own_kernels_take_its_arrays():
    doubled = jit.elementwise(lambda x: 2 * x)(cuda.to_device(np.arange(3)))
    assert doubled.copy_to_host().tolist() == jit.to_host(doubled).tolist() == [0, 2, 4]


def test_vectorize():
    @cuda.vectorize(["i4(i4, i4)", "f4(f4, f4)", "f8(f8, f8)"], target="cuda")
    def mean(x, y):
        return (x + y) / 2

    x = np.arange(6).reshape(2, 3)
    for dtype in ("i4", "f4", "f8"):
        assert_array_equal(mean(x.astype(dtype), 3), ((x + 3) / 2).astype(dtype), strict=True)
    assert_array_equal(mean(x.astype("i2"), x[0].astype("i2")), (x + x[0]) // 2)
    assert_array_equal(mean(1.0, 2.0), np.array([1.5]), strict=True)
    assert_array_equal(mean([1.0, 3.0], [3.0, 3.0]), [2, 3])
    out, stream = np.zeros((2, 3)), cuda.stream()
    assert mean(cuda.to_device(x / 1), x / 1, out=out, stream=stream) is out
    assert_array_equal(out, x)
    assert_array_equal(mean(x / 1, cuda.to_device(out)).copy_to_host(), x)
    assert mean(np.zeros(0), 1).shape == (0,)
    with pytest.raises(TypeError, match="No matching version"):
        mean(x * 1j, x)
    with pytest.raises(ValueError, match="do not broadcast"):
        mean(np.zeros(2), np.zeros(3))


def test_guvectorize():
    @cuda.guvectorize(
        ["f4[:], f4[:], f4[:], f4[:]", "f8[:], f8[:], f8[:], f8[:]"], "(n),(n),()->()"
    )
    def dot(x, y, scale, out):
        out[0] = 0
        for a, b in zip(x, y):
            out[0] += a * b * scale[0]

    x, y = np.arange(24.0).reshape(2, 1, 3, 4), np.arange(20.0).reshape(5, 1, 4)
    assert_array_equal(dot(x, y, [1, 2, 3]), (x * y).sum(-1) * [1, 2, 3], strict=True)
    assert_array_equal(
        dot(x[0, 0, 0].astype("f4"), np.ones(4, "f4"), 2), np.float32(12), strict=True
    )
    turned, out = cuda.to_device(x.astype("i4"))[..., ::-1], cuda.device_array((2, 1, 3))
    assert dot(turned, x, 1.0, out=out) is out
    assert_array_equal(out, (x[..., ::-1] * x).sum(-1))
    host = np.zeros((2, 1, 3))
    assert dot(x, x, 1.0, host) is host
    assert_array_equal(host, (x * x).sum(-1))
    assert dot(np.zeros((0, 4)), np.zeros(4), 1.0).shape == (0,)
    for arguments in ((x, y[..., :3], 1.0), (x, x, [1, 2]), (1.0, 1.0, 1.0)):
        with pytest.raises(ValueError, match="do not fit the layout"):
            dot(*arguments)
    with pytest.raises(ValueError, match="should have"):
        dot(x, x, 1.0, out=np.zeros(6))
    with pytest.raises(NameError, match="dimension m"):
        cuda.guvectorize("f4[:], f4[:]", "(n)->(m)")(lambda x, out: None)


def test_reduce():
    total = cuda.reduce(lambda a, b: a + b)
    assert_array_equal(total(np.full(300, 1, np.uint8), init=2), np.uint8(46), strict=True)
    assert total(np.zeros(0), init=3) == 3
    assert total(cuda.to_device(np.arange(9.0))[::2], stream=cuda.stream()) == 20


def test_cache_hints_and_wide_bits():
    @cuda.jit
    def kernel(x, halves, out):
        cuda.stcg(out, (0, 0), cuda.ldca(x, 0) + cuda.ldcv(x, -1))
        cuda.stwt(out, (0, 1), cuda.ldcs(halves, 1))
        cuda.stcs(halves, 0, 2.5)
        out[1, 0] = cuda.brev(numba.uint64(x[1])) >> 60
        out[1, 1] = cuda.clz(numba.uint8(x[0])) + 100 * cuda.ffs(x[1] << 40)

    halves, out = np.array([0, 7], np.float16), np.zeros((2, 2))
    kernel[1, 1](np.array([3, 2]), halves, out)
    assert (out.tolist(), halves[0]) == ([[5, 7], [4, 4206]], 2.5)


def test_threads_may_end_before_a_barrier():
    @cuda.jit
    def mirror(x):
        own, t = cuda.shared.array(64, numba.int64), cuda.threadIdx.x
        if t >= len(x):
            return
        own[t] = x[t]
        count = cuda.syncthreads_count(x[t] > 9)
        cuda.syncthreads()
        x[t] = own[len(x) - 1 - t] + count

    mirror[1, 64](x := np.arange(40))
    assert_array_equal(x, np.arange(40)[::-1] + 30)


def test_what_numbas_kernels_can_call():
    halve = numba.vectorize(["i4(i4)"])(lambda x: x / 2)

    @cuda.jit
    def kernel(x, sums, out):
        np.add(x[:, None], x, sums)
        for i in numba.prange(2):
            out[i] = halve(x[i])
        out[2], out[3] = numba.float32(1).view(np.uint32), numba.int8(-2).bit_count()
        out[4] = (x[0] > 0) is True

    x, sums, out = np.array([3, 8]), np.zeros((2, 2)), np.zeros(5)
    kernel[1, 1](x, sums, out)
    assert_array_equal(sums, x[:, None] + x)
    assert out.tolist() == [1, 4, np.float32(1).view(np.uint32), 7, 1]


def test_views_and_walks():
    key = b"abc"

    def walk(x, pair, out):
        for index in np.ndindex(x.shape):
            out[0] = 2 * out[0] + x[index]
        for (row, _), value in np.ndenumerate(x.T):
            out[1] = 2 * out[1] + row * value
        x.flat[-2] = 9
        for at, value in enumerate(x.T.flat):
            out[2] += at * value
            pair[at % 2][at // 2] = key[at % len(key)] - ord("a")
        out[3], out[4] = x.view(np.uint8)[1, 4], x.view(np.float32)[0, 1]

    found = []
    for run in (cuda.jit(walk)[1, 1], walk):
        x, pair, out = np.arange(6, dtype="i4").reshape(2, 3), np.zeros((2, 3)), np.zeros(5)
        run(x, tuple(pair), out)
        found.append([x.tolist(), pair.tolist(), out.tolist()])
    assert found[0] == found[1]


def test_dynamic_shared_memory_as_two_types():
    @cuda.jit
    def kernel(out):
        memory = numba.cuda.shared.array(0, np.uint8)
        memory[:8].view(numba.float32)[numba.cuda.grid(1)] = 1
        for at in numba.literal_unroll((2, 3)):
            out[at - 2] = memory[at]

    kernel[1, 1, 0, 16](out := np.zeros(2))
    assert out.tolist() == np.ones(1, np.float32).view(np.uint8)[2:].tolist()


def test_no_copy_drops_a_mask():
    masked, array = np.ma.array([1.0, 2], mask=[0, 1]), cuda.device_array(2)
    unused = cuda.guvectorize("void(f8[:], f8[:])", "(n)->()")(lambda x, out: None)
    assign = lambda value: array.setitem(..., value)
    for upload in (cuda.to_device, array.copy_to_device, assign, unused, increment[1, 2]):
        with pytest.raises(TypeError, match="mask would be ignored"):
            upload(masked)


def test_a_global_device_array():
    table = cuda.to_device(np.arange(3.0))

    @cuda.jit
    def kernel(x, out):
        out[0] = x[2]
        table[2] += len(table)
        out[1] = x[2]

    for first in (2, 5):
        kernel[1, 1](table, out := np.zeros(2))
        assert out.tolist() == [first, first + 3]
    table = cuda.to_device(np.zeros(3))
    with pytest.raises(RuntimeError, match="Numba would keep the old value"):
        kernel[1, 1](table, out)


def _unpacks(x):
    _, _ = cuda.grid(1)


@pytest.mark.parametrize(
    ("message", "body"),
    [
        (r"cuda.shared.array\(\) must be.*array\(0", lambda x: cuda.shared.array(len(x), "int8")),
        ("cuda.random", lambda x: np.random.rand()),
        ("cuda.vectorize", lambda x: x[0]),
        ("Cannot unpack int into 2", _unpacks),
        ("cuda.device_array works only on the host", lambda x: cuda.device_array(3)),
        ("cannot launch another", lambda x: increment[1, 1](x)),
        (r"Take its \.x", lambda x: x[cuda.threadIdx]),
    ],
)
def test_errors_use_numbas_names(message, body):
    with pytest.raises(jit.Error, match=message):
        cuda.jit(body)[1, 1](np.zeros(1))


def test_a_record_is_passed_by_reference():
    @cuda.jit
    def bump(record):
        record.count += 1

    records = np.zeros(2, [("mass", "f4"), ("count", "i8")])
    bump[1, 1](records[1])
    bump[1, 1]((array := cuda.to_device(records))[1])
    array[0]["mass"] = 2.5
    assert (array.copy_to_host().tolist(), array[1]["count"]) == ([(2.5, 0), (0, 2)], 2)


def test_activemask_tells_branches_apart():
    @cuda.jit
    def kernel(out):
        if cuda.laneid < 8:
            out[cuda.laneid] = cuda.activemask()
        else:
            cuda.atomic.add(out, cuda.laneid, cuda.activemask())

    kernel[1, 32](out := np.zeros(32, np.uint32))
    assert out.tolist() == [0xFF] * 8 + [0xFFFFFF00] * 24


def test_a_launch_from_the_cache_imports_no_numba(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(
        """
import sys
import numpy as np
from numbajit import cuda
from numbajit.cuda import float32, vectorize
from numbajit.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

@cuda.jit("float32(float32)", device=True)
def half(x):
    return x / 2

@cuda.jit("void(float32[:])")
def fill(x):
    own = cuda.shared.array(1, float32)
    own[0] = half(3)
    cuda.atomic.max(x, 0, own[0])

@cuda.jit
def draw(states, x):
    x[0] += xoroshiro128p_uniform_float32(states, 0) < 2

fill[1, 1](x := np.zeros(1, np.float32))
draw[1, 1](create_xoroshiro128p_states(1, 0), x)
print(vectorize([float32(float32)])(lambda x: half(x))(x), "numba" in sys.modules)
"""
    )
    environment = os.environ | {"PYTHONPATH": str(Path(jit.__file__).parent.parent)}
    run = [sys.executable, script]
    outputs = [subprocess.check_output(run, env=environment, text=True) for _ in range(2)]
    assert outputs == ["[1.25] True\n", "[1.25] False\n"]


def test_a_kernel_with_an_njit_helper_is_cached(builds, empty_cache):
    for factor in (2, 2, 3):
        helper = numba.njit(eval(f"lambda x: x * {factor}"))
        scale = cuda.vectorize(["i8(i8)"])(lambda x: helper(x))  # noqa: B023
        assert scale(np.array([5])) == 5 * factor
    assert len(builds) == 2

"""Launches follow the caller's stream, and never wait for the device."""

import gc
import time
import weakref

import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit
from numbajit.runtime import programs

_SLOW_FILL = """extern "C" __global__ void fill(float* x, int n, float value) {
  long long start = clock64();
  while (clock64() - start < 100000000) {}
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = value;
}"""


@jit.rawkernel
def increment(x):
    x[jit.thread_id()] += 1


@jit.elementwise
def add(x, y):
    return x + y


@jit.reduction
def total(x):
    return x


@pytest.fixture
def cupy(gpu):
    return gpu.cupy


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def fill_slowly(cupy):
    """Takes about 50 ms, on CuPy's current stream."""
    kernel = cupy.RawKernel(_SLOW_FILL, "fill")
    kernel.compile()
    return lambda x, value: kernel((1,), (256,), (x, np.int32(x.size), np.float32(value)))


@pytest.fixture
def x(cupy):
    """Zeros, on which the kernels have already been compiled."""
    x = cupy.zeros(256, "float32")
    increment[1, 256](x), add(x, 1), add(x, x), total(x)
    x.fill(0)
    cupy.cuda.runtime.deviceSynchronize()
    return x


def test_cupys_current_stream(cupy, fill_slowly, x):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        fill_slowly(x, 6)
        increment[1, 256](x)
        results = add(x, 1), total(x)
        assert not stream.done
        assert_same(x, np.full(256, 7, "float32"))
        assert (results[0].get()[0], results[1].get()) == (8, 7 * 256)


def test_pytorchs_current_stream(cupy, torch, fill_slowly, x):
    tensor, stream = torch.from_dlpack(x), torch.cuda.Stream()
    for value in (6, 16):  # cold, then warm
        with cupy.cuda.Stream.from_external(stream):
            fill_slowly(x, value)
        with torch.cuda.stream(stream):
            increment[1, 256](tensor)
            assert add(tensor, 1).tolist() == [value + 2] * 256


def _named_streams():
    from cuda.bindings import driver
    from cuda.core import Device
    from numba import cuda

    class Protocol:
        def __init__(self, stream):
            self.__cuda_stream__ = lambda: (0, stream.ptr)

    def from_core(stream):
        Device().set_current()
        return Device().create_stream(stream)

    return {
        "cupy": lambda stream: stream,
        "torch": lambda stream: pytest.importorskip("torch").cuda.ExternalStream(stream.ptr),
        "numba": lambda stream: cuda.external_stream(stream.ptr),
        "cuda.core": from_core,
        "CUstream": lambda stream: driver.CUstream(stream.ptr),
        "protocol": Protocol,
    }


@pytest.mark.parametrize("kind", ["cupy", "torch", "numba", "cuda.core", "CUstream", "protocol"])
def test_a_named_stream(cupy, fill_slowly, x, kind):
    stream = cupy.cuda.Stream(non_blocking=True)
    named = _named_streams()[kind](stream)
    with stream:
        fill_slowly(x, 5)
    increment[1, 256, named](x)
    increment((1,), (256,), (x,), stream=named)
    added, summed = add(x, 1, stream=named), total(x, stream=named)
    stream.synchronize()
    assert (x.get()[9], added.get()[9], summed.get()) == (7, 8, 7 * 256)


def test_results_for_a_named_stream_do_not_reuse_memory_that_another_is_writing(
    cupy, fill_slowly, x
):
    stream, doomed = cupy.cuda.Stream(non_blocking=True), cupy.empty_like(x)
    fill_slowly(doomed, 99)
    del doomed
    result = add(x, 1, stream=stream)
    cupy.cuda.runtime.deviceSynchronize()
    assert_same(result, np.ones(256, "float32"))


def test_libraries_in_one_call_are_ordered_both_ways_without_a_sync(cupy, torch, fill_slowly, x):
    tensor = torch.ones(256, device="cuda")
    add(tensor, x, out=x)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, torch.cuda.stream(torch.cuda.Stream()):
        fill_slowly(x, 6)
        add(tensor, x, out=x)
        assert not stream.done
        assert_same(x.get(), np.full(256, 7, "float32"))


class Produced:
    """A foreign array whose contents are still being written on a stream of its own."""

    def __init__(self, array, stream):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": stream.ptr}


def test_a_foreign_array_is_waited_for_and_kept_alive(cupy, fill_slowly, x):
    stream, other = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    add(Produced(x, stream), 1)
    with stream:
        fill_slowly(x, 6)
    foreign = Produced(x, stream)
    result, alive = add(foreign, 1, stream=other), weakref.ref(foreign)
    del foreign
    assert alive() is not None
    assert_same(result, np.full(256, 7, "float32"))
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        gc.collect()
        if alive() is None:
            break
        time.sleep(0.01)
    assert alive() is None


def test_scratch_memory_under_concurrent_streams(cupy):
    arrays = [cupy.full(1 << 22, value, "int32") for value in range(4)]
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in arrays]
    cupy.cuda.runtime.deviceSynchronize()
    results = []
    for _ in range(50):
        for array, stream in zip(arrays, streams):
            with stream:
                results.append(total(array))
    cupy.cuda.runtime.deviceSynchronize()
    assert [int(result) for result in results] == [value << 22 for value in range(4)] * 50


def test_graph_capture(cupy, x):
    large, summed = cupy.ones(1 << 20, "float32"), cupy.zeros((), "float32")
    total(large, out=summed)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        increment[1, 256](x)
        total(large, out=summed)
        graph = stream.end_capture()
        for _ in range(3):
            large += 1
            graph.launch()
        assert_same(x, np.full(256, 3, "float32"))
        assert summed.get() == 4 << 20


def test_pytorch_graph_capture(torch):
    x = torch.ones(1 << 20, device="cuda")
    total(add(x, x))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = total(add(x, x))
    x.fill_(3)
    graph.replay()
    assert result.item() == 6 << 20


def test_a_pinned_array_can_be_refilled_as_soon_as_it_is_copied(cupy, fill_slowly, x):
    import cupyx

    pinned = cupyx.zeros_pinned(1 << 20, "float32")
    jit.to_device(pinned)
    fill_slowly(x, 1)
    copy = jit.to_device(pinned)
    pinned[:] = 9
    assert not jit.to_host(copy).any()


def _to_numba(array):
    from numba import cuda

    return cuda.to_device(array)


@pytest.mark.parametrize("non_blocking", [True, False])
@pytest.mark.parametrize("put", [jit.to_device, _to_numba], ids=["numbajit", "numba"])
def test_graph_capture_on_arrays_of_the_default_stream(cupy, put, non_blocking):
    x, summed = put(np.zeros(256, "float32")), put(np.zeros((1,), "float32"))
    stream = cupy.cuda.Stream(non_blocking=non_blocking)

    def launch():
        increment[1, 256, stream](x)
        total(add(x, x, stream=stream), out=summed, keepdims=True, stream=stream)
        return add(x, 1, stream=stream)

    launch()
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    result = launch()
    graph = stream.end_capture()
    # These would take the memory of the sum's input, if the graph did not hold it.
    others = [put(np.full(256, 5, "float32")) for _ in range(8)]
    for _ in range(3):
        graph.launch(stream)
    stream.synchronize()
    assert (jit.to_host(result)[9], jit.to_host(summed)[0]) == (5, 8 * 256)
    assert all(jit.to_host(other)[9] == 5 for other in others)


@pytest.mark.parametrize("non_blocking", [True, False])
@pytest.mark.parametrize("is_exported", [True, False])
def test_dropping_an_array_leaves_a_capture_alone(cupy, x, non_blocking, is_exported):
    doomed = jit.to_device(np.ones(256))
    if is_exported:
        cupy.asarray(doomed)
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        del doomed
        increment[1, 256](x)
        stream.end_capture().launch()
        assert_same(x, np.ones(256, "float32"))


def test_an_array_that_another_stream_is_writing_is_not_reused(cupy, fill_slowly):
    doomed = jit.to_device(np.ones(256, "float32"))
    with cupy.cuda.Stream(non_blocking=True):
        fill_slowly(cupy.asarray(doomed), 7)
    del doomed
    fresh = jit.to_device(np.zeros(256, "float32"))
    cupy.cuda.runtime.deviceSynchronize()
    assert not jit.to_host(fresh).any()


def test_a_graph_holds_its_arrays_and_kernels_for_as_long_as_it_exists(cupy, empty_cache):
    kernel, x = jit.rawkernel(increment.py_func), jit.to_device(np.zeros(256, "float32"))
    stream = cupy.cuda.Stream(non_blocking=True)
    kernel[1, 256](x)
    stream.begin_capture()
    kernel[1, 256, stream](x)
    graph, array = stream.end_capture(), weakref.ref(x)
    [(_, program, _)] = programs._Process.loaded.values()
    module = weakref.ref(program.module)
    del kernel, x, program
    programs._Process.loaded.clear()
    gc.collect()
    jit.elementwise(lambda x: x - 3)(cupy.ones(2))  # loading one module unloads the dropped
    graph.launch(stream)
    stream.synchronize()
    assert module() and jit.to_host(array())[9] == 2
    del graph
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        jit.to_device(np.ones(1))
        gc.collect()
        if array() is module() is None:
            break
        time.sleep(0.01)
    assert array() is module() is None


def test_a_kernel_that_can_raise_is_refused_during_capture(cupy, x):
    checked = jit.rawkernel(check=True)(increment.py_func)
    checked[1, 256](x)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(jit.Error, match="cannot be captured"):
            checked[1, 256](x)
        stream.end_capture()


def test_a_lost_context_is_explained(gpu, tmp_path):
    script = """
        import cupy, numbajit as jit
        @jit.rawkernel
        def wild(x, far):
            x[far] = 1
        x = cupy.zeros(4)
        wild[1, 1](x, 1 << 40)
        try:
            cupy.cuda.runtime.deviceSynchronize()
        except Exception:
            pass
        try:
            wild[1, 1](x, 1 << 40)
        except jit.Error as problem:
            print(problem, flush=True)
        import os; os._exit(0)
    """
    printed = run_python(script, tmp_path)
    assert "kernel wild failed with CUDA_ERROR_ILLEGAL_ADDRESS" in printed
    assert "context is lost" in printed


def test_bad_streams():
    with pytest.raises(jit.Error, match="Expected a CUDA stream"):
        increment[1, 1, "default"]
    with pytest.raises(jit.Error, match="Shared memory comes after the stream"):
        increment[1, 1, 4096]


def test_host_arrays_refuse_a_stream_both_cold_and_warm():
    x, elsewhere = np.zeros(1, "float32"), 1 << 40
    for _ in range(3):
        with pytest.raises(jit.Error, match="arrays are on the host"):
            add(x, 1, stream=elsewhere)
        with pytest.raises(jit.Error, match="arrays are on the host"):
            increment[1, 1, elsewhere](x)
        increment[1, 1, 0](x)
    assert_same(x, np.full(1, 3, "float32"))

"""Kernels in new processes, forked ones and many threads."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same, output_of, run_python

import numbajit as jit

# A module with a kernel of each kind. `check` runs them all against NumPy.
_KERNELS = """
import numbajit as jit
import helpers

@jit.rawkernel(device=True)
def scaled(x):
    return x * helpers.factor()

@jit.rawkernel
def raw(x):
    x[jit.thread_id()] = scaled(x[jit.thread_id()])

@jit.kernel(size=lambda x: x.size)
def sized(x):
    assert x[0] >= 0
    x[jit.thread_id()] += 1

@jit.elementwise("T x -> T")
def mapped(x):
    return scaled(x)

@jit.reduction(op=lambda a, b: a + b, post=lambda total: -total)
def reduced(x):
    return scaled(x)

KERNELS = raw, sized, mapped, reduced

def check(kernels, on_gpu, factor=10):
    import numpy as np
    raw, sized, mapped, reduced = kernels
    host = np.arange(64)
    x = jit.to_device(host) if on_gpu else host.copy()
    raw[2, 32](x)
    sized(x)
    expected = (host * factor + 1) * factor
    np.testing.assert_array_equal(jit.to_host(mapped(x)), expected)
    assert jit.to_host(reduced(x)) == -expected.sum()
    return "right"
"""


@pytest.fixture
def project(tmp_path, empty_cache):
    (tmp_path / "kernels.py").write_text(_KERNELS)
    (tmp_path / "helpers.py").write_text("def factor(): return 10")
    return tmp_path


def test_a_hit_imports_no_numba_and_an_edited_helper_misses(device, project):
    def run(factor):
        script = f"""
            import sys, kernels
            print(kernels.check(kernels.KERNELS, {device.is_gpu}, {factor}))
            heavy = {{"numba", "cuda.core", "cloudpickle", "cupy", "torch"}}
            print(*heavy & set(sys.modules))
        """
        return run_python(script, project).split()

    assert {"right", "numba"} <= set(run(10))
    assert run(10) == ["right"]
    (project / "helpers.py").write_text("def factor(): return 20")
    assert {"right", "numba"} <= set(run(20))


def test_four_processes_fill_one_cache(device, tmp_path, empty_cache):
    script = f"""
        import pathlib, sys, time, numpy as np, numbajit as jit
        if "together" in sys.argv[0]:
            import numbajit.codegen
            pathlib.Path(sys.argv[0] + ".ready").touch()
            deadline = time.monotonic() + 200
            while len(list(pathlib.Path().glob("*.ready"))) < 4 and time.monotonic() < deadline:
                time.sleep(0.01)
        x = (jit.to_device if {device.is_gpu} else np.asarray)(np.arange(4))
        results = [jit.to_host(jit.elementwise(lambda x: x * n)(x)).tolist() for n in (2, 3)]
        print(results, "numba" in sys.modules)
    """
    strict = {"PYTHONWARNINGS": "error::RuntimeWarning"}
    processes = [run_python(script, tmp_path, f"together{n}.py", False, **strict) for n in range(4)]
    expected = [(np.arange(4) * n).tolist() for n in (2, 3)]
    assert list(map(output_of, processes)) == [f"{expected} True"] * 4
    assert run_python(script, tmp_path) == f"{expected} False"
    assert not list(empty_cache.rglob("*.unfinished"))


def test_import_decorate_fork_launch(device, project):
    script = f"""
        import multiprocessing, sys, threading, kernels
        heavy = {{"numba", "llvmlite", "cuda", "numpy", "cupy", "torch", "jax"}}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
        assert threading.active_count() == 1
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(kernels.check, (kernels.KERNELS, {device.is_gpu})).get(200))
        print(kernels.check(kernels.KERNELS, {device.is_gpu}))
    """
    assert run_python(script, project).split() == ["right", "right"]


_FORKED = """
import os, signal, threading, time, numpy as np, numbajit as jit

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(120)
        os._exit(0 if work() else 1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

signal.alarm(240)  # a deadlock must not outlive the test
x = np.arange(1 << 22, dtype="float32")
"""


def test_fork_after_launching_on_several_threads(tmp_path):
    script = """
root = jit.elementwise(lambda x: jit.sqrt(x))
def works():
    right = all(np.array_equal(root(x), np.sqrt(x)) for _ in range(3))
    return right and len(os.listdir("/proc/self/task")) >= 3
def compiles():
    return np.array_equal(jit.elementwise(lambda x: -x)(x), -x)
print(works(), in_child(lambda: works() and compiles()), works())
"""
    threads = {"NUMBAJIT_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    assert run_python(_FORKED + script, tmp_path, **threads) == "True 0 True"


def test_small_arrays_start_no_thread_and_long_launches_share_the_workers(tmp_path):
    script = """
from concurrent.futures import ThreadPoolExecutor
root = jit.elementwise(lambda x: jit.sqrt(x))
root(x[:1000])
print(len(os.listdir("/proc/self/task")))
def works(n):
    part = x[: 70_000 * (n % 5 + 1)]
    return np.array_equal(root(part), np.sqrt(part))
print(all(ThreadPoolExecutor(3).map(works, range(1500))))
"""
    threads = {"NUMBAJIT_NUM_THREADS": "6", "OPENBLAS_NUM_THREADS": "1"}
    assert run_python(_FORKED + script, tmp_path, **threads).split() == ["1", "True"]


def test_fork_while_another_thread_compiles(tmp_path):
    script = """
import logging
started = threading.Event()
def slow(x): pass

@jit.extending.overload(slow)
def _(x):
    started.set()
    time.sleep(0.3)
    logging.getLogger("as Numba's modules do")
    return lambda x: x

statuses = []
for use in (lambda k: k(x), lambda k: k.compile(x, arch="cpu")):
    started.clear()
    thread = threading.Thread(target=use, args=(jit.elementwise(lambda x: slow(x)),))
    thread.start()
    started.wait()
    n = len(statuses)
    statuses.append(in_child(lambda: np.array_equal(jit.elementwise(lambda x: x + n)(x), x + n)))
    thread.join()
print(statuses)
"""
    assert run_python(_FORKED + script, tmp_path, NUMBAJIT_CACHE_MB="0") == "[0, 0]"


def test_kernels_run_in_a_spawned_child(device, project):
    script = f"""
        import multiprocessing, pickle, kernels

        def run(payload):
            return kernels.check(pickle.loads(payload), {device.is_gpu})

        if __name__ == "__main__":
            # The child imports this script, but does not get here, so it has no such names.
            exec(open("kernels.py").read())
            payloads = [pickle.dumps(kernels.KERNELS), pickle.dumps(KERNELS)]
            print(*(check(each, {device.is_gpu}) for each in (kernels.KERNELS, KERNELS)))
            payloads += [pickle.dumps(kernels.KERNELS), pickle.dumps(KERNELS)]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(*pool.map_async(run, payloads).get(200))
    """
    assert run_python(script, project).split() == ["right"] * 6


def test_overloads_and_intrinsics_travel_with_a_kernel(device, tmp_path):
    sender = """
        import pathlib, pickle, numbajit as jit
        from numbajit.extending import intrinsic, overload, types

        def inner(x): return 0
        def outer(x, n): return 0

        @intrinsic
        def seven(typing_context):
            return types.int64(), lambda context, *_: context.get_constant(types.int64, 7)

        overload(inner)(lambda x: lambda x: x + seven())

        @overload(outer, prefer_literal=True)
        def _(x, n):
            known = n.literal_value
            return lambda x, n: inner(x) * known

        pathlib.Path("kernel").write_bytes(pickle.dumps(jit.elementwise(lambda x: outer(x, 2))))
    """
    run_python(sender, tmp_path)
    kernel = pickle.loads((tmp_path / "kernel").read_bytes())
    assert_same(kernel(device.put(np.arange(3))), (np.arange(3) + 7) * 2)


def _closures(n):
    @jit.rawkernel(device=True)
    def power(x, exponent: jit.Constexpr = n):
        return x if exponent == 1 else x * power(x, exponent - 1)

    @jit.rawkernel(mode="cuda", check=True)
    def raw(x, *, dtype: jit.Constexpr = jit.int64):
        x[jit.thread_id()] = dtype(power(x[jit.thread_id()]))

    @jit.kernel(grid=lambda x: x.size // 2, block=2)
    def sized(x):
        x[jit.thread_id()] += n

    mapped = jit.elementwise("T x -> float64")(lambda x: power(x))
    return raw, sized, mapped, jit.reduction("T x -> T", identity=n)(lambda a, b: jit.max(a, b))


@pytest.mark.parametrize("copied", [lambda k: pickle.loads(pickle.dumps(k)), copy.deepcopy])
def test_closures_pickle_before_and_after_use(device, copied):
    kernels, host = _closures(3), np.arange(4)
    for _ in range(2):
        raw, sized, mapped, reduced = kernels = copied(kernels)
        x = device.put(host)
        raw[1, 4](x)
        sized(x)
        assert_same(mapped(x), (host**3 + 3.0) ** 3)
        assert_same(reduced(x), np.max(host**3 + 3))
        assert_same(reduced(x[:0]), np.int64(3))
        with pytest.raises(IndexError):
            raw[1, 5](x)


class Refusal(jit.Error):
    pass


def test_errors_pickle():
    with pytest.raises(ValueError) as caught:
        jit.elementwise(lambda x, y: x + y)(np.ones(2), np.ones(3))
    for problem in (caught.value, jit.Error("plain"), Refusal("derived")):
        again = (
            copy.copy(problem) if type(problem) is Refusal else pickle.loads(pickle.dumps(problem))
        )
        assert (type(again), str(again)) == (type(problem), str(problem))


def test_many_threads_compile_and_launch_at_once(device, empty_cache, builds):
    count, host = 8, np.arange(20_000)
    together, shared = threading.Barrier(count), jit.elementwise(lambda x, y: x + y)
    total = jit.reduction(lambda x: x)

    def work(n):
        @jit.rawkernel
        def own(x):
            x[jit.thread_id()] *= n

        x = device.put(host)
        together.wait(200)
        if n % 2:
            assert own.compile(x, arch="cpu").llvm
        own[200, 100](x)
        for step in range(30):
            # Both of these differ between the threads' calls: the types, and the values.
            y = step + 0.5 * n if n % 2 else step + n
            assert_same(shared(x, y), host * n + y)
            assert_same(total(x), np.sum(host * n))

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))
    shared_builds = [request for request in builds if request.name == "<lambda>"]
    assert len(shared_builds) == len(set(shared_builds)), "something was compiled twice"


def test_threads_race_to_the_first_compile_of_a_process(device, project):
    script = f"""
        import sys, kernels, numpy
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-4)
        with ThreadPoolExecutor(6) as pool:
            print(*pool.map(kernels.check, [kernels.KERNELS] * 6, [{device.is_gpu}] * 6))
    """
    for _ in ("compiled", "from the disk"):
        assert run_python(script, project).split() == ["right"] * 6


def test_a_kernel_loads_when_free_addresses_lie_far_apart(tmp_path):
    """CUDA reserves huge ranges, and so leaves such gaps."""
    script = """
    import ctypes, mmap
    import numpy as np, numbajit as jit
    from numbajit.backends.cpu import CpuBackend

    libc, load = ctypes.CDLL(None), CpuBackend.load
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t

    def reserve(size):
        return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

    def load_among_gaps(*args):
        start = reserve(64 << 32)
        while start < reserve(mmap.PAGESIZE) < 1 << 63:
            pass
        for gap in range(1, 64):
            libc.munmap(start + (gap << 32), mmap.PAGESIZE)
        return load(*args)

    CpuBackend.load = load_among_gaps
    print(jit.elementwise(lambda x: x * 1.5 + 2.25)(np.arange(3.0)).tolist())
    """
    assert run_python(script, tmp_path) == "[2.25, 3.75, 5.25]"

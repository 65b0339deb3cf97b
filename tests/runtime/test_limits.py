"""Past a limit comes an error, Ctrl-C stops a CPU kernel, and dropped kernels are given back.

PYTEST_DONT_REWRITE
"""

import contextlib
import io
import os
import signal
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest
from oracle import run_python

import numbajit as jit
from numbajit import host
from numbajit.cupyx.jit import cg
from numbajit.toolkit import nvrtc


def _with_local_arrays(count):
    def mark(x):
        array = jit.local_memory(1 << 16, jit.float64)
        array[int(x[0])] = 1
        return array[int(x[1])]

    @jit.rawkernel
    def hungry(x):
        for _ in jit.range(count, unroll=True):
            x[2] += mark(x)

    return hungry


def test_local_memory_is_limited_in_all(device):
    with pytest.raises(ValueError, match=r"10485760 bytes in all, and the limit on .* is \d+"):
        _with_local_arrays(20)[1, 1](device.zeros(3, "float64"))


def test_the_cpu_has_more_local_memory_than_a_gpu(compiler):
    x = np.zeros(3)
    _with_local_arrays(8)[64, 1](x)
    assert x[2] >= 8
    with pytest.raises(ValueError, match="limit on a GPU is 524288"):
        _with_local_arrays(2).compile(x, arch="sm_90")


@jit.rawkernel
def hoard(x):
    array = jit.local_memory(1 << 16, jit.float64)
    array[int(x[0])] = 1
    cg.this_grid().sync()
    x[1] = array[int(x[0])]


def test_a_grid_that_waits_must_fit_the_memory_that_is_free(monkeypatch):
    assert 0 < host.free_bytes() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    monkeypatch.setattr(host, "free_bytes", lambda: 1 << 30)
    x = np.zeros(2)
    with pytest.raises(MemoryError, match=r"270336 threads .* the limit is the 1024 MiB"):
        hoard[264, 1024](x)
    assert not x.any()
    hoard[8, 32](x)
    assert x[1] == 1


def test_memory_that_the_system_refuses_is_an_error(tmp_path):
    script = """
        import resource, numpy as np, numbajit as jit
        @jit.rawkernel
        def hoard(x):
            array = jit.local_memory(1 << 16, jit.float64)
            array[int(x[0])] = 1
            jit.syncthreads()
            x[1] = array[int(x[0])]
        @jit.rawkernel(check=True)
        def fill(x):
            for i in range(len(x)):
                x[i] = 1
        x, large = np.zeros(2), np.zeros(1 << 24, "int8")
        hoard[1, 512](x), fill[1, 1](large[:9])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), -1))
        for launch in (lambda: hoard[1, 512](x), lambda: fill[1, 1](large)):
            try:
                launch()
            except MemoryError as problem:
                print(problem.args[0].split(",")[0])
        fill[1, 1](large[: 1 << 20])  # which needs the memory of the failed launch
    """
    assert run_python(script, tmp_path) == "hoard ran out of memory\nfill ran out of memory"


def test_a_v100_is_told_to_use_cuda_12(compiler):
    if not nvrtc.version().startswith("13"):
        pytest.skip("needs the cu13 extra")
    ptx = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry e() { ret; }"
    for compile_for in (
        lambda arch: jit.elementwise(lambda x: x).compile(np.ones(2), arch=arch),
        jit.Module("__global__ void k() {}").compile,
        jit.Module.from_ptx(ptx).compile,
    ):
        with pytest.raises(RuntimeError, match=r"no longer compiles for sm_70.*\.\[cu12\]"):
            compile_for("sm_70")


def test_pip_refuses_python_3_14():
    from packaging.specifiers import SpecifierSet

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    versions = "3.10.9", "3.11.0", "3.13.9", "3.14.0"
    assert list(SpecifierSet(project["requires-python"]).filter(versions)) == ["3.11.0", "3.13.9"]


def spins(x):
    while x[0] == 0:
        pass


def sums(x):  # in a vectorised loop
    total = 0
    for i in range(0 if x[0] else 1 << 62):
        total ^= i * i
    x[1] = total


def adds_in_place(x):  # which LLVM vectorises only for a run-time stride of 1
    step = int(x[0])
    for i in range(0 if x[0] else 1 << 62):
        x[1 + i * step] += 1


def waits(x):
    while x[0] == 0:
        for _ in range(1000):
            x[1] += jit.sin(x[1])
        jit.syncthreads()


def waits_for_the_grid(x):
    while x[0] == 0:
        cg.this_grid().sync()


def prints(x):
    while x[0] == 0:
        print(x[1])


def spins_in_the_last_block(x):
    for _ in range(20000):
        x[1] += jit.sin(x[1])
    while x[0] == 0 and jit.blockIdx().x == jit.gridDim().x - 1:
        pass


def spins_with_atomics(x):
    while x[0] == 0:
        jit.atomic_add(x, 1, 1)


@contextlib.contextmanager
def _signalled(handler):
    """SIGINT comes a moment into the block, and again in case a collector's callback took it."""
    previous, ended = signal.signal(signal.SIGINT, handler), threading.Event()

    def send():
        delay = 0.2
        while not ended.wait(delay):
            os.kill(os.getpid(), signal.SIGINT)
            delay = 10

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        ended.set()
        sender.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("function", "check"),
    [
        *((f, False) for f in (spins, sums, adds_in_place, waits, waits_for_the_grid, prints)),
        (spins_in_the_last_block, False),
        (spins_with_atomics, True),
    ],
)
def test_ctrl_c_stops_an_endless_kernel(function, check):
    kernel = jit.rawkernel(function, check=check)
    for grid in (1, 16):
        kernel[grid, 32](np.ones(2))
        output = contextlib.redirect_stdout(io.StringIO())
        with pytest.raises(KeyboardInterrupt), output, _signalled(signal.default_int_handler):
            kernel[grid, 32](np.zeros(2))


def test_a_signal_handler_that_returns_lets_the_kernel_go_on():
    @jit.rawkernel
    def wait_for(x):
        while jit.atomic_add(x, 0, 0) == 0:
            pass
        x[1] = 7

    x, increment = np.zeros(2), jit.elementwise(lambda x: x + 1)
    wait_for[1, 1](np.ones(2)), increment(x[:1], out=np.zeros(1))
    with _signalled(lambda *_: increment(np.zeros(1), out=x[:1])):
        wait_for[1, 1](x)
    assert x.tolist() == [1, 7]


def test_dropped_kernels_give_their_memory_back(device, tmp_path):
    script = f"""
        import gc, numpy as np, numbajit as jit
        from numbajit.runtime import programs
        programs._MOST_SHARED = 4  # so that fewer kernels fill it
        x = {"jit.to_device" if device.is_gpu else ""}(np.zeros(8))
        def kibibytes_after(numbers):
            for number in numbers:
                @jit.rawkernel
                def fill(x):
                    x[jit.thread_id()] = number
                fill[1, 8](x)
                assert jit.to_host(x)[7] == number
                del fill
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * 4
        first = kibibytes_after(range(40))
        print((kibibytes_after(range(40, 140)) - first) / 100)
    """
    assert float(run_python(script, tmp_path)) < 25

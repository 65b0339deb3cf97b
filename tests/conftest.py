"""One test body serves every back end, through the `device` fixture.

On the CPU, each kernel that a test runs is also compiled to a cubin.
"""

import functools
import os
import tempfile

import numpy as np
import pytest

# Before anything reads them, and so that subprocesses inherit them.
_CACHE = tempfile.TemporaryDirectory(prefix="numbajit-tests-")
os.environ["NUMBAJIT_CACHE_DIR"] = _CACHE.name
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import numbajit as jit  # noqa: E402
from numbajit import codegen  # noqa: E402
from numbajit.backends.cpu import CpuBackend  # noqa: E402
from numbajit.codegen import cuda  # noqa: E402
from numbajit.compiler.ir import passes  # noqa: E402
from numbajit.compiler.ir.verify import verify  # noqa: E402
from numbajit.driver import devices  # noqa: E402
from numbajit.tracing.costs import Costs  # noqa: E402


def _verifying(optimize):
    def verified(graph):
        verify(graph)
        optimize(graph)
        verify(graph)

    return verified


passes.optimize = _verifying(passes.optimize)


@pytest.fixture(autouse=True)
def replays_small_arrays(monkeypatch):
    """`jit(f)` would leave arrays as small as the tests' to their library after the first call."""
    monkeypatch.setattr(Costs, "is_too_small", False)


@functools.cache
def has_compiler():
    return all(cuda.versions().values())


class Host:
    is_gpu = False

    def put(self, array):
        return self.view(np.array(array, order="C"), lambda a: a)

    def view(self, base, cut):
        """`cut(base)` on the device, with the same strides and offset."""
        return cut(base.copy())

    def zeros(self, shape, dtype):
        return self.put(np.zeros(shape, dtype))

    get = staticmethod(jit.to_host)


class Gpu(Host):
    is_gpu = True

    def __init__(self):
        self.cupy = pytest.importorskip("cupy", reason="the GPU tests hold their data in CuPy")

    def view(self, base, cut):
        return cut(self.cupy.asarray(base))

    def put(self, array):
        array = np.array(array, order="C")
        is_cupys = array.dtype.kind not in "mM" and not array.dtype.names
        return super().put(array) if is_cupys else jit.to_device(array)


@pytest.fixture
def gpu():
    if not devices.count():
        pytest.skip("needs an NVIDIA GPU")
    return Gpu()


@pytest.fixture
def compiler():
    if not has_compiler():
        pytest.skip("needs NVIDIA's compiler: install the cu12 or cu13 extra")


def _host(monkeypatch, has_warps):
    build = codegen.build

    def build_both(request, arch):
        built = build(request, arch)
        is_cpu_schedule = request.function.__module__.startswith("numbajit.schedules.cpu.")
        is_cpu_schedule |= request.function.__module__ == "numbajit.tile.kernel" and not has_warps
        if arch == "cpu" and has_compiler() and not is_cpu_schedule and not devices.count():
            assert build(request, "sm_90").report.cubin.startswith(b"\x7fELF")
        return built

    monkeypatch.setattr(codegen, "build", build_both)
    monkeypatch.setattr(CpuBackend, "has_warps", has_warps)
    return Host()


@pytest.fixture
def host(monkeypatch):
    return functools.partial(_host, monkeypatch)


@pytest.fixture(params=["cpu", "gpu"])
def device(request, monkeypatch):
    return request.getfixturevalue("gpu") if request.param == "gpu" else _host(monkeypatch, False)


@pytest.fixture
def hopper(device):
    """`device`, for the instructions that only sm_90 has."""
    if device.is_gpu and devices.get(0).arch != "sm_90":
        pytest.skip("needs sm_90")
    return device


@pytest.fixture(params=["cpu", "gpu-schedule-on-cpu", "gpu"])
def scheduled(request, monkeypatch):
    """Like `device`, but also runs the GPU's schedules on the CPU. Define kernels in the test."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    return _host(monkeypatch, request.param != "cpu")


@pytest.fixture
def builds(monkeypatch):
    """The requests that get compiled during a test."""
    requests, build = [], codegen.build

    def counting(request, arch):
        requests.append(request)
        return build(request, arch)

    monkeypatch.setattr(codegen, "build", counting)
    return requests


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    from numbajit.runtime import programs

    monkeypatch.setenv("NUMBAJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(programs._Process, "loaded", {})
    monkeypatch.setattr(programs._Process, "inferences", {})
    return tmp_path / "cache"

"""`k.compile` on every kind of kernel, with host arrays as the examples."""

import re

import numpy as np
import pytest

import numbajit as jit

LONG = np.zeros(1 << 20, "float32")
# Four 32-bit values, or two 64-bit ones.
SIXTEEN_BYTES = r"\.global\S*\.(v4\.[bfsu]32|v2\.[bfsu]64)"


def scale(x, factor=2):
    x[jit.thread_id()] *= factor


@pytest.mark.parametrize(
    ("kernel", "keywords"),
    [
        (jit.rawkernel(scale), {"factor": 0.5}),
        (jit.kernel(size=lambda x, factor: x.size)(scale), {}),
        (jit.elementwise(lambda x: x * 2), {"out": LONG.astype("float64"), "size": LONG.size}),
        (jit.reduction(lambda x: x * 2), {"axis": 0, "keepdims": True, "out": np.zeros(1)}),
    ],
)
def test_every_kind_compiles_without_running(compiler, kernel, keywords):
    x = np.ones(LONG.size, "float32")
    compiled = kernel.compile(x, arch="sm_90", **keywords)
    assert ".target sm_90" in compiled.ptx
    assert "define" in compiled.llvm
    assert compiled.cubin.startswith(b"\x7fELF")
    assert 0 < compiled.registers <= 255
    assert compiled.local_bytes == 0
    assert f"{compiled.shared_bytes} bytes of shared" in repr(compiled)
    assert (x == 1).all()


def test_shared_and_local_memory_are_reported(compiler):
    @jit.rawkernel
    def staged(x, count: jit.Constexpr):
        tile, own = jit.shared_memory(count, np.int32), jit.local_memory(count, np.int32)
        for i in range(x.size):
            own[x[i]] = i
        tile[jit.threadIdx().x] = own[x[0]]
        jit.syncthreads()
        x[jit.thread_id()] = tile[x[1]]

    compiled = staged.compile(np.zeros(4, "int32"), 300, arch="sm_80")
    assert ".target sm_80" in compiled.ptx
    assert compiled.shared_bytes == 1200
    assert compiled.local_bytes >= 1200


def test_compiling_for_the_cpu():
    compiled = jit.rawkernel(scale).compile(LONG, arch="cpu")
    assert "define" in compiled.llvm
    assert (compiled.ptx, compiled.cubin, compiled.registers) == ("", b"", 0)


def test_without_an_arch_it_is_the_gpus(gpu):
    assert jit.rawkernel(scale).compile(gpu.put(LONG)).cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_contiguous_elementwise_moves_16_bytes_at_a_time(compiler, dtype):
    x = np.zeros(1 << 20, dtype)
    ptx = jit.elementwise("T x, T y -> T")(lambda x, y: x + y).compile(x, x, arch="sm_90").ptx
    assert re.search("ld" + SIXTEEN_BYTES, ptx)
    assert re.search("st" + SIXTEEN_BYTES, ptx)


@pytest.mark.parametrize("axis", [None, 1])
def test_contiguous_reductions_load_16_bytes_and_shuffle(compiler, axis):
    x = LONG.reshape(256, -1)
    ptx = jit.reduction("T x -> T")(lambda x: x * x).compile(x, axis=axis, arch="sm_90").ptx
    assert re.search("ld" + SIXTEEN_BYTES, ptx)
    assert "shfl.sync" in ptx

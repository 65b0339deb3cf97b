"""The benchmarks' matrix products, at small sizes and under the checker."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from benchmarks import gemm_kernels
from benchmarks.gemm_kernels import AmpereTuning, HopperTuning, ampere_gemm, hopper_gemm
from numbajit import cute


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    for name in ("hopper_kernel", "ampere_kernel"):
        kernel = cute.kernel(check=True)(getattr(gemm_kernels, name).py_func)
        monkeypatch.setattr(gemm_kernels, name, kernel)


def check_gemm(device, gemm, dtype, shape, tuning):
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, (rows, k)).astype(dtype) for rows in (m, n))
    c = device.put(np.full((m, n), np.nan, "bfloat16"))
    operands = map(jit.to_device if device.is_gpu else np.asarray, (a, b))
    gemm(*operands, c, lambda sums: jit.max(sums, 0), tuning)
    assert_same(c, np.maximum(a.astype(float) @ b.astype(float).T, 0).astype("bfloat16"))


def test_on_wgmma(hopper):
    tuning = HopperTuning((128, 128), stages=2, blocks=2)
    check_gemm(hopper, hopper_gemm, "bfloat16", (300, 200, 136), tuning)


def test_on_wgmma_with_8_bit_floats(hopper):
    tuning = HopperTuning((64, 128), stages=2, cluster=(1, 1))
    check_gemm(hopper, hopper_gemm, "float8_e4m3fn", (70, 136, 144), tuning)


def test_a_loop_over_clusters_cannot_raise(compiler):
    """A kernel that can raise would make each launch wait."""

    @cute.kernel
    def kernel(x):
        for turn in gemm_kernels.my_turns((8, 8), HopperTuning()):
            x[turn] = 1

    host = cute.jit(lambda x: kernel(x).launch(grid=2, cluster=(2, 1, 1)))
    assert ".cas." not in host.compile(np.zeros(64), arch="sm_90").ptx


def test_on_mma_sync(device):
    check_gemm(
        device, ampere_gemm, "bfloat16", (96, 64, 128), AmpereTuning((32, 32, 32), (2, 1), band=2)
    )

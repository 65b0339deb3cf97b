"""Matrix products on tensor cores, beside cuBLAS through PyTorch."""

import functools
import math
import statistics

from benchmarks.gemm_kernels import ampere_gemm, hopper_gemm
from benchmarks.measure import OURS, Table, microseconds

SQUARES = (4096, 4096, 4096), (8192, 8192, 8192)
CASES = [
    *(("wgmma", hopper_gemm, "bfloat16", shape) for shape in (*SQUARES, (4000, 5000, 3000))),
    *(("mma.sync", ampere_gemm, "bfloat16", shape) for shape in SQUARES),
    *(("wgmma", hopper_gemm, "float8_e4m3fn", shape) for shape in SQUARES),
]
_TURNS = 8


def _cublas(torch, a, b):
    if a.itemsize > 1:
        return lambda: a @ b.T
    one = torch.ones((), device="cuda")
    return lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)


def run(options):
    import cupy  # noqa: F401
    import torch

    note = (
        "`a @ b.T` into bfloat16, on normal random inputs. The card slows as it warms, so each "
        "figure is the median of turns that alternate. cuBLAS has `use_fast_accum` for float8, "
        "which sums as `wgmma` does."
    )
    table = Table("Matrix products", note, ratios=[("cuBLAS", OURS)])
    torch.manual_seed(0)
    for instruction, gemm, dtype, (m, n, k) in CASES:
        if gemm is hopper_gemm and torch.cuda.get_device_capability() != (9, 0):
            continue
        a, b = (torch.randn(rows, k, device="cuda").to(getattr(torch, dtype)) for rows in (m, n))
        c = torch.full((m, n), math.nan, dtype=torch.bfloat16, device="cuda")
        calls = {OURS: functools.partial(gemm, a, b, c), "cuBLAS": _cublas(torch, a, b)}
        calls[OURS]()
        torch.testing.assert_close(c, calls["cuBLAS"](), rtol=2**-7, atol=2**-7)
        times = {name: [] for name in calls}
        for turn in range(_TURNS):
            for name in list(calls)[:: (-1) ** turn]:
                times[name].append(microseconds(calls[name], seconds=0.01, rounds=3))
        medians = {name: statistics.median(each) for name, each in times.items()}
        rate = 2e-6 * m * n * k / medians[OURS]
        for name, time in medians.items():
            table.add(f"`{instruction}`, {dtype}, {m}×{n}×{k}: {rate:.0f} TFLOP/s", name, time)
    return table

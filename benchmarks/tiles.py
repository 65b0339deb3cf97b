"""`jit.tiled` on work that memory limits, and the cost of its call."""

import functools

import numpy as np

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, copy_rate


@jit.tiled
def softmax(x, out):
    for i in jit.tiles(len(x)):
        row = x[i].astype(np.float32)
        e = np.exp(row - row.max(axis=1, keepdims=True))
        out[i] = e * (1 / e.sum(axis=1, keepdims=True))


@jit.tiled
def rms_norm(x, weight, out):
    for i in jit.tiles(len(x)):
        row = x[i].astype(np.float32)
        out[i] = row * jit.rsqrt((row * row).mean(axis=1, keepdims=True) + 1e-6) * weight


@jit.tiled
def transpose(x, out):
    for i, j in jit.tiles(x.shape):
        out[j, i] = x[i, j].T


@jit.tiled
def add(x, y, out):
    for i in jit.tiles(len(out)):
        out[i] = x[i] + y[i]


@jit.rawkernel
def raw_add(x, y, out):
    if (i := jit.grid(1)) < len(out):
        out[i] = x[i] + y[i]


def _kernels(torch):
    note = "bfloat16, with no sizes given."
    table = Table("Tiled kernels that memory limits", note, ratios=[(OURS, "floor")])
    functional = torch.nn.functional
    for rows, columns in (32768, 4096), (30000, 5000):
        x = torch.randn(rows, columns, device="cuda", dtype=torch.bfloat16)
        weight = torch.randn(columns, device="cuda", dtype=torch.bfloat16)
        for name, kernel, inputs, expected in (
            ("softmax", softmax, (x,), x.softmax(1)),
            ("RMS norm", rms_norm, (x, weight), functional.rms_norm(x, (columns,), weight, 1e-6)),
            ("transpose", transpose, (x,), x.T.contiguous()),
        ):
            call = functools.partial(kernel, *inputs, out := torch.zeros_like(expected))
            call()
            torch.testing.assert_close(out, expected)
            table.add(case := f"{name}, {rows}×{columns}", "floor", 2 * x.nbytes / copy_rate())
            table.add(case, OURS, best_of_turns({OURS: call})[OURS])
    return table


def _calls(torch):
    note = "An addition of 1024 elements, beside a raw kernel's launch."
    table = Table("A warm call of a tiled kernel", note, ratios=[(OURS, "raw launch")])
    x, y, out = torch.randn(3, 1024, device="cuda").unbind()
    calls = {OURS: lambda: add(x, y, out), "raw launch": lambda: raw_add[4, 256](x, y, out)}
    for name, time in best_of_turns(calls, turns=5).items():
        table.add("PyTorch tensors", name, time)
    return table


def run(options):
    import cupy  # noqa: F401  (the clock waits through it)
    import torch

    return [_kernels(torch), _calls(torch)]

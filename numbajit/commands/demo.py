"""Run three small kernels, on the GPU if there is one, and check them against NumPy."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numbajit as jit
from numbajit.commands import machine
from numbajit.driver import api, devices

_TILE = 32
_ROWS_AT_ONCE = 8
# Neither extent is a multiple of the tile, so that the edges are tested.
_SHAPE = 2000, 1500
_REPEATS = 5


@jit.elementwise("T x, T y -> T")
def distance(x: Any, y: Any) -> Any:
    return jit.sqrt(x * x + y * y)


@jit.reduction("T x -> T")
def sum_of_squares(x: Any) -> Any:
    return x * x


@jit.rawkernel
def transpose(source: Any, out: Any) -> None:
    # The spare column keeps the threads of a warp on different banks.
    tile = jit.shared_memory((_TILE, _TILE + 1), source.dtype)
    x, y = jit.threadIdx().x, jit.threadIdx().y
    left, top = jit.blockIdx().x * _TILE, jit.blockIdx().y * _TILE
    for row in range(y, _TILE, _ROWS_AT_ONCE):
        if top + row < source.shape[0] and left + x < source.shape[1]:
            tile[row, x] = source[top + row, left + x]
    jit.syncthreads()
    for row in range(y, _TILE, _ROWS_AT_ONCE):
        if left + row < out.shape[0] and top + x < out.shape[1]:
            out[left + row, top + x] = tile[x, row]


def run() -> int:
    import numpy as np

    on_gpu = _choose_device()
    put: Callable[[Any], Any] = jit.to_device if on_gpu else np.asarray
    host_x, host_y = np.random.default_rng(0).random((2, *_SHAPE), np.float32)
    x, y, flipped = map(put, (host_x, host_y, np.zeros(_SHAPE[::-1], np.float32)))
    grid = tuple(-(-extent // _TILE) for extent in _SHAPE[::-1])

    def transposed() -> Any:
        transpose[grid, (_TILE, _ROWS_AT_ONCE)](x, flipped)
        return flipped

    examples: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
        "elementwise: sqrt(x*x + y*y)": (
            lambda: distance(x, y),
            lambda: np.sqrt(host_x * host_x + host_y * host_y),
        ),
        "reduction: sum of squares": (lambda: sum_of_squares(x), lambda: np.sum(host_x * host_x)),
        "shared memory: tiled transpose": (transposed, lambda: host_x.T.copy()),
    }
    print("\n{} x {} float32 values".format(*_SHAPE).ljust(33), end="")
    print(f"{'first call':>12}{'later calls':>13}{'NumPy':>11}", flush=True)
    all_match = True
    for title, (ours, numpys) in examples.items():
        first = _seconds(ours, on_gpu)
        later = min(_seconds(ours, on_gpu) for _ in range(_REPEATS))
        reference = min(_seconds(numpys, False) for _ in range(_REPEATS))
        matches = np.allclose(jit.to_host(ours()), numpys(), rtol=1e-4, atol=0)
        all_match &= matches
        times = f"{first:>10.2f} s{later * 1e3:>10.2f} ms{reference * 1e3:>8.2f} ms"
        print(f"{title:<32}{times}   {'matches' if matches else 'DIFFERS from'} NumPy", flush=True)
    print("\nA first call compiles its kernel, or loads it from the cache of an earlier run.")
    if not on_gpu:
        print("The transpose is written for a GPU: a CPU runs a block's threads one at a time.")
    print(f"The kernels are in {__file__}")
    return 0 if all_match else 1


def _choose_device() -> bool:
    """Say where the kernels will run and why, and return whether that is a GPU."""
    reason = machine.why_no_gpu()
    if reason is None:
        device = devices.get(devices.current_ordinal())
        missing = [name for name, version in machine.compiler_versions().items() if not version]
        if not missing:
            print(f"Running on the GPU: {device.name} ({device.arch}).")
            return True
        reason = (
            f"Compiling for the {device.name} needs {' and '.join(missing)}.\n"
            + machine.how_to_get_the_compiler()
        )
    print(f"Running on the CPU.\n{reason}")
    return False


def _seconds(work: Callable[[], Any], on_gpu: bool) -> float:
    start = time.perf_counter()
    result = work()
    if on_gpu:
        with devices.get(devices.current_ordinal()).current():
            api.call("cuCtxSynchronize")
    elapsed = time.perf_counter() - start
    del result  # only now, as freeing it is no part of the work
    return elapsed

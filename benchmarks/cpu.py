"""The CPU back end, against NumPy and Numba's parallel loops."""

import numba
import numpy as np

import numbajit as jit
from benchmarks.measure import OURS, Table, best_of_turns, check

N, SIDE, TILE = 1 << 24, 1024, 32


def chain(x, y):
    return (x * y + x) * (x - y) + y


def _loop(function):
    element = numba.njit(function, inline="always")

    @numba.njit(parallel=True)
    def loop(x, y, out):
        for i in numba.prange(x.size):
            out[i] = element(x[i], y[i])

    # NumPy allocates, as it asks for huge pages and Numba does not.
    return lambda x, y: (loop(x, y, out := np.empty_like(x)), out)[1]


@numba.njit(parallel=True, fastmath=True)
def squares_in_all(x):
    total = np.float32(0)
    for i in numba.prange(x.size):
        total += x[i] * x[i]
    return total


@numba.njit(parallel=True, fastmath=True)
def squares_in_rows(x):
    out = np.empty(x.shape[0], x.dtype)
    for i in numba.prange(x.shape[0]):
        total = np.float32(0)
        for j in range(x.shape[1]):
            total += x[i, j] * x[i, j]
        out[i] = total
    return out


@numba.njit(parallel=True, fastmath=True)
def squares_in_columns(x, parts):
    partial = np.zeros((parts, x.shape[1]), x.dtype)
    for part in numba.prange(parts):
        for i in range(part * x.shape[0] // parts, (part + 1) * x.shape[0] // parts):
            for j in range(x.shape[1]):
                partial[part, j] += x[i, j] * x[i, j]
    return partial.sum(0)


@jit.rawkernel
def transpose(matrix, out):
    tile = jit.shared_memory((TILE, TILE), jit.float32)
    thread, block = jit.threadIdx(), jit.blockIdx()
    tile[thread.y, thread.x] = matrix[block.y * TILE + thread.y, block.x * TILE + thread.x]
    jit.syncthreads()
    out[block.x * TILE + thread.y, block.y * TILE + thread.x] = tile[thread.x, thread.y]


@jit.tiled
def matmul(a, b, out):
    for i, j in jit.tiles(out.shape):
        total = np.zeros_like(out[i, j])
        for k in jit.tiles(a.shape[1]):
            total = jit.dot(a[i, k], b[k, j], total)
        out[i, j] = total


def run(options):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, N), "float32")
    matrix, square = x.reshape(4096, 4096), rng.random((SIDE, SIDE), "float32")
    add, chained, squares = (
        jit.elementwise(lambda x, y: x + y),
        jit.elementwise(chain),
        jit.reduction(lambda x: x * x),
    )
    add_loop, chain_loop = _loop(lambda x, y: x + y), _loop(chain)

    def transposed():
        transpose[(SIDE // TILE,) * 2, (TILE, TILE)](square, out := np.empty_like(square))
        return out

    def squared():
        matmul(square, square, out := np.empty_like(square))
        return out

    threads = numba.get_num_threads()
    cases = {
        "add": (lambda: add(x, y), lambda: x + y, lambda: add_loop(x, y)),
        "chain of five operations": (
            lambda: chained(x, y),
            lambda: chain(x, y),
            lambda: chain_loop(x, y),
        ),
        "sum of squares": (
            lambda: squares(x),
            lambda: (x * x).sum(),
            lambda: np.float32(squares_in_all(x)),
        ),
        "the same, 4096×4096, axis 1": (
            lambda: squares(matrix, axis=1),
            lambda: (matrix * matrix).sum(1),
            lambda: squares_in_rows(matrix),
        ),
        "4096×4096, axis 0": (
            lambda: squares(matrix, axis=0),
            lambda: (matrix * matrix).sum(0),
            lambda: squares_in_columns(matrix, threads),
        ),
        "shared-memory transpose, 1024²": (transposed, lambda: square.T.copy(), None),
        "tiled matmul, 1024³": (squared, lambda: square @ square, None),
    }
    note = (
        f"Float32, 2²⁴ elements unless stated, {threads} threads. Numba is a `parallel=True` loop, "
        "with `fastmath` in the sums so that they vectorise."
    )
    table = Table("On the CPU", note, ratios=[(OURS, "NumPy"), (OURS, "Numba")])
    for name, functions in cases.items():
        calls = {
            contender: call for contender, call in zip((OURS, "NumPy", "Numba"), functions) if call
        }
        for contender, call in calls.items():
            check(
                call(),
                calls["NumPy"](),
                f"{name}, {contender}",
                1e-4 if contender == OURS else 1e-2,
            )
        for contender, time in best_of_turns(calls, wait=lambda _: None, seconds=0.1).items():
            table.add(name, contender, time)
    return table

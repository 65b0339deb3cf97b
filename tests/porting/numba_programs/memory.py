"""Shared, local and constant arrays; device, pinned and managed arrays; streams and events."""

import math

import numpy as np
from numba import float32, int32
from porting.numba_programs.data import blocks, floats, integers

TILE = 16
PADDED = TILE + 1
WEIGHTS = np.array([1, 4, 6, 4, 1], np.float32) / 16


def tiled_matrix_product(cuda, large):
    @cuda.jit
    def multiply(a, b, out):
        left = cuda.shared.array((TILE, TILE), float32)
        right = cuda.shared.array(shape=(TILE, TILE), dtype=float32)
        column, row = cuda.grid(2)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        total = float32(0)
        for start in range(0, a.shape[1], TILE):
            left[ty, tx] = right[ty, tx] = 0
            if row < a.shape[0] and start + tx < a.shape[1]:
                left[ty, tx] = a[row, start + tx]
            if column < b.shape[1] and start + ty < b.shape[0]:
                right[ty, tx] = b[start + ty, column]
            cuda.syncthreads()
            for k in range(TILE):
                total += left[ty, k] * right[k, tx]
            cuda.syncthreads()
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = total

    m, k, n = (1024, 1024, 1024) if large else (19, 35, 22)
    a, b, out = floats((m, k)), floats((k, n), seed=1), cuda.device_array((m, n), np.float32)
    grid = blocks(n, TILE), blocks(m, TILE)
    multiply[grid, (TILE, TILE)](cuda.to_device(a), cuda.to_device(b), out)
    return [out.copy_to_host()], lambda: [a @ b]


def transpose_through_a_tile(cuda, large):
    @cuda.jit
    def transpose(x, out):
        tile = cuda.shared.array((TILE, PADDED), x.dtype)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        left, top = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
        if top + ty < x.shape[0] and left + tx < x.shape[1]:
            tile[ty, tx] = x[top + ty, left + tx]
        cuda.syncthreads()
        if left + ty < out.shape[0] and top + tx < out.shape[1]:
            out[left + ty, top + tx] = tile[tx, ty]

    rows, columns = (2048, 2048) if large else (23, 40)
    x, out = floats((rows, columns)), cuda.device_array((columns, rows), np.float32)
    transpose[(blocks(columns, TILE), blocks(rows, TILE)), (TILE, TILE)](cuda.to_device(x), out)
    return [out.copy_to_host()], lambda: [x.T]


def sort_in_dynamic_shared_memory(cuda, large):
    @cuda.jit
    def sort_rows(keys, order):
        both = cuda.shared.array(0, int32)
        width, t, row = cuda.blockDim.x, cuda.threadIdx.x, cuda.blockIdx.x
        values, places = both[:width], both[width:]
        values[t], places[t] = keys[row, t], t
        cuda.syncthreads()
        run = 2
        while run <= width:
            gap = run // 2
            while gap:
                other = t ^ gap
                if other > t and (values[t] > values[other]) == (t & run == 0):
                    values[t], values[other] = values[other], values[t]
                    places[t], places[other] = places[other], places[t]
                cuda.syncthreads()
                gap //= 2
            run *= 2
        order[row, t] = places[t]

    rows, width = (4096, 256) if large else (3, 64)
    keys = np.argsort(floats((rows, width))).astype(np.int32)
    order = cuda.device_array_like(keys)
    sort_rows[rows, width, 0, 8 * width](cuda.to_device(keys), order)
    return [order.copy_to_host()], lambda: [np.argsort(keys).astype(np.int32)]


def median_in_a_local_array(cuda, large):
    @cuda.jit
    def median_of_five(x, out):
        i = cuda.grid(1)
        if i >= out.size:
            return
        window = cuda.local.array(5, np.float32)
        for k in range(5):
            at = k
            while at > 0 and window[at - 1] > x[i + k]:
                window[at] = window[at - 1]
                at -= 1
            window[at] = x[i + k]
        out[i] = window[2]

    n = 1 << 22 if large else 400
    x, out = floats(n + 4), cuda.device_array(n, np.float32)
    median_of_five[blocks(n, 256), 256](cuda.to_device(x), out)
    windows = np.lib.stride_tricks.sliding_window_view(x, 5)
    return [out.copy_to_host()], lambda: [np.median(windows, axis=1)]


def filter_with_a_constant_array(cuda, large):
    @cuda.jit
    def smooth(x, out):
        weights = cuda.const.array_like(WEIGHTS)
        i = cuda.grid(1)
        if i < out.size:
            total = float32(0)
            for k in range(len(weights)):
                total += weights[k] * x[i + k]
            out[i] = total

    n = 1 << 23 if large else 500
    x, out = floats(n + 4), cuda.device_array(n, np.float32)
    smooth[blocks(n, 256), 256](cuda.to_device(x), out)
    return [out.copy_to_host()], lambda: [np.convolve(x, WEIGHTS, "valid")]


def attraction_with_short_vectors(cuda, large):
    @cuda.jit(fastmath=True)
    def attract(bodies, out):
        i = cuda.grid(1)
        if i < len(bodies):
            here = cuda.float32x3(bodies[i, 0], bodies[i, 1], bodies[i, 2])
            x = y = z = float32(0)
            for other in range(len(bodies)):
                body = bodies[other]
                to = cuda.float32x3(body[0] - here.x, body[1] - here.y, body[2] - here.z)
                square = to.x * to.x + to.y * to.y + to.z * to.z + float32(0.01)
                pull = body[3] / (square * math.sqrt(square))
                x, y, z = x + pull * to.x, y + pull * to.y, z + pull * to.z
            out[i, 0], out[i, 1], out[i, 2] = x, y, z

    def expected():
        to = bodies[None, :, :3] - bodies[:, None, :3]
        pull = bodies[:, 3] / ((to * to).sum(2) + np.float32(0.01)) ** 1.5
        return [(pull[..., None] * to).sum(1)]

    n = 8192 if large else 40
    bodies, out = floats((n, 4)), cuda.device_array((n, 3), np.float32)
    attract[blocks(n, 64), 64](cuda.to_device(bodies), out)
    return [out.copy_to_host()], expected


def slices_of_device_arrays(cuda, large):
    @cuda.jit
    def double(x):
        column, row = cuda.grid(2)
        if row < x.shape[0] and column < x.shape[1]:
            x[row, column] *= 2

    def expected():
        x = start.copy()
        x[1::2, 2:] *= 2
        x[0], x[2, 3] = 7, -1
        x[4] = x[5]
        return [x, x[3], x.ravel()[5:9], x[1, 2], x.T, x.view(np.uint32)]

    rows, columns = (2048, 2048) if large else (6, 10)
    start = integers(100, (rows, columns))
    x = cuda.to_device(start)
    double[(blocks(columns, 32), blocks(rows, 16)), (32, 8)](x[1::2, 2:])
    x[0] = 7
    x[2, 3] = -1
    x[4].copy_to_device(x[5])
    views = x, x[3], x.reshape(rows * columns)[5:9], x[1, 2], x.T, x.view(np.uint32)
    return [np.asarray(view) for view in views], expected


def pipeline_of_streams(cuda, large):
    @cuda.jit
    def polynomial(x):
        i = cuda.grid(1)
        if i < x.size:
            x[i] = (x[i] + 2) * x[i] - 1

    n = 1 << 21 if large else 150
    given, results = cuda.pinned_array((3, n)), cuda.pinned_array((3, n))
    given[:] = floats((3, n), np.float64)
    streams, start, end = [cuda.stream() for _ in given], cuda.event(), cuda.event()
    start.record()
    parts = [cuda.to_device(row, stream) for row, stream in zip(given, streams, strict=True)]
    for part, row, stream in zip(parts, results, streams, strict=True):
        polynomial[blocks(n, 256), 256, stream](part)
        part.copy_to_host(row, stream)
        done = cuda.event(timing=False)
        done.record(stream)
        done.wait(streams[0])
    end.record(streams[0])
    end.synchronize()
    is_timed = end.query() and cuda.event_elapsed_time(start, end) > 0
    return [np.array(results), is_timed], lambda: [(given + 2) * given - 1, True]


def managed_and_mapped_arrays(cuda, large):
    @cuda.jit
    def accumulate(total, x):
        i = cuda.grid(1)
        if i < x.size:
            total[i] += x[i]

    n = 1 << 20 if large else 300
    total, mapped, plain = cuda.managed_array(n, "f4"), cuda.mapped_array(n, "f4"), floats(n)
    total[:], mapped[:] = 1, 2
    accumulate[blocks(n, 128), 128](total, mapped)
    with cuda.mapped(plain) as borrowed:
        accumulate[blocks(n, 128), 128](borrowed, total)
        cuda.synchronize()
    return [np.array(total), plain], lambda: [np.full(n, 3, "f4"), floats(n) + 3]

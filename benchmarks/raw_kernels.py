"""Eight kernels as a Python user would write them. `raw_kernels.cu` has each in CUDA C."""

import math

import numbajit as jit

TILE = 32
BINS = 256


def add(x, y, out, n):
    i = jit.thread_id()
    if i < n:
        out[i] = x[i] + y[i]


def sines(x, out, n):
    i = jit.thread_id()
    if i < n:
        total = 0.0
        for j in range(10):
            total += math.sin(x[i] * j) * math.exp(-j * 0.1)
        out[i] = total


def convolution(image, weights, out, height, width):
    x = jit.blockIdx().x * jit.blockDim().x + jit.threadIdx().x
    y = jit.blockIdx().y * jit.blockDim().y + jit.threadIdx().y
    if x >= width or y >= height:
        return
    total = 0.0
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            row = max(0, min(height - 1, y + dy))
            column = max(0, min(width - 1, x + dx))
            total += image[row, column] * weights[dy + 1, dx + 1]
    out[y, x] = total


def stencil(field, out, n):
    x = jit.blockIdx().x * jit.blockDim().x + jit.threadIdx().x
    y = jit.blockIdx().y * jit.blockDim().y + jit.threadIdx().y
    z = jit.blockIdx().z * jit.blockDim().z + jit.threadIdx().z
    if 0 < x < n - 1 and 0 < y < n - 1 and 0 < z < n - 1:
        total = 0.0
        for dz in range(-1, 2):
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    total += field[z + dz, y + dy, x + dx]
        out[z, y, x] = total / 27


def transpose(matrix, out, n):
    tile = jit.shared_memory((TILE, TILE + 1), jit.float32)
    tx, ty = jit.threadIdx().x, jit.threadIdx().y
    left, top = jit.blockIdx().x * TILE, jit.blockIdx().y * TILE
    for step in range(0, TILE, 8):
        if top + ty + step < n and left + tx < n:
            tile[ty + step, tx] = matrix[top + ty + step, left + tx]
    jit.syncthreads()
    for step in range(0, TILE, 8):
        if left + ty + step < n and top + tx < n:
            out[left + ty + step, top + tx] = tile[tx, ty + step]


def histogram(x, counts, n):
    private = jit.shared_memory(BINS, jit.int32)
    private[jit.threadIdx().x] = 0
    jit.syncthreads()
    for i in range(jit.thread_id(), n, jit.gridDim().x * jit.blockDim().x):
        jit.atomic_add(private, min(int(x[i] * BINS), BINS - 1), 1)
    jit.syncthreads()
    jit.atomic_add(counts, jit.threadIdx().x, private[jit.threadIdx().x])


def naive_matmul(a, b, out, n):
    column = jit.blockIdx().x * jit.blockDim().x + jit.threadIdx().x
    row = jit.blockIdx().y * jit.blockDim().y + jit.threadIdx().y
    if row < n and column < n:
        total = 0.0
        for k in range(n):
            total += a[row, k] * b[k, column]
        out[row, column] = total


def tiled_matmul(a, b, out, n):
    a_tile = jit.shared_memory((TILE, TILE), jit.float32)
    b_tile = jit.shared_memory((TILE, TILE), jit.float32)
    tx, ty = jit.threadIdx().x, jit.threadIdx().y
    row, column = jit.blockIdx().y * TILE + ty, jit.blockIdx().x * TILE + tx
    total = 0.0
    for start in range(0, n, TILE):
        a_tile[ty, tx] = a[row, start + tx] if row < n and start + tx < n else 0.0
        b_tile[ty, tx] = b[start + ty, column] if start + ty < n and column < n else 0.0
        jit.syncthreads()
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        jit.syncthreads()
    if row < n and column < n:
        out[row, column] = total

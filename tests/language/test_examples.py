"""Whole kernels of the kinds that people write first, on sizes that fill no block exactly."""

import numpy as np
import pytest
from language.harness import refusal
from numpy.lib.stride_tricks import sliding_window_view
from oracle import assert_same

import numbajit as jit


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("float32")


def blocks(extents, block):
    return tuple(-(-extent // along) for extent, along in zip(extents, block))


def position():
    block, size, thread = jit.blockIdx(), jit.blockDim(), jit.threadIdx()
    return block.x * size.x + thread.x, block.y * size.y + thread.y, block.z * size.z + thread.z


def test_vector_sum(device):
    @jit.rawkernel()
    def add(left, right, total, count):
        if (i := jit.thread_id()) < count:
            total[i] = left[i] + right[i]

    left, right = noise(2, 1001)
    total = device.zeros(1001, "float32")
    add[4, 256](device.put(left), device.put(right), total, 1001)
    assert_same(total, left + right)


def test_tiled_transpose(device):
    @jit.rawkernel()
    def transpose(source, target):
        side = 32
        tile = jit.shared_memory((side, side + 1), source.dtype)
        across, down, _ = jit.threadIdx()
        left, top = jit.blockIdx().x * side, jit.blockIdx().y * side
        rows, columns = source.shape
        if top + down < rows and left + across < columns:
            tile[down, across] = source[top + down, left + across]
        jit.syncthreads()
        if left + down < columns and top + across < rows:
            target[left + down, top + across] = tile[across, down]

    source, target = noise(45, 70), device.zeros((70, 45), "float32")
    transpose[blocks((70, 45), (32, 32)), (32, 32)](device.put(source), target)
    assert_same(target, source.T)


def test_histogram(device):
    @jit.rawkernel()
    def tally(samples, counts):
        if (i := jit.thread_id()) < samples.size:
            jit.atomic_add(counts, jit.min(int(samples[i] * counts.size), counts.size - 1), 1)

    samples = np.minimum(abs(noise(5003)), 1)
    counts = device.zeros(10, "int32")
    tally[20, 256](device.put(samples), counts)
    assert_same(counts, np.bincount(np.minimum((samples * 10).astype(int), 9)).astype("int32"))


def test_branches_with_a_series(device):
    @jit.rawkernel()
    def piecewise(x, y, cutoff):
        i = jit.thread_id()
        if i >= len(x):
            return
        level = 0.0
        if x[i] > cutoff:
            for harmonic in range(1, 9):
                level += jit.cos(harmonic * x[i]) * jit.exp(-0.25 * harmonic)
        else:
            level = jit.log(1 + jit.abs(x[i]))
        y[i] = level

    x, y, harmonics = noise(300), device.zeros(300, "float32"), np.arange(1, 9)
    piecewise[3, 128](device.put(x), y, 0.25)
    series = np.cos(np.outer(x, harmonics)) @ np.exp(-0.25 * harmonics)
    expected = np.where(x > 0.25, series, np.log1p(abs(x)))
    np.testing.assert_allclose(device.get(y), expected, atol=1e-5)


@pytest.mark.parametrize("side", [3, 5])
def test_convolution_with_clamped_edges(device, side):
    @jit.rawkernel()
    def convolve(image, weights, out):
        column, row, _ = position()
        height, width = image.shape

        def weighted(reach):
            total = 0.0
            for down in range(-reach, reach + 1):
                for across in range(-reach, reach + 1):
                    y = jit.min(jit.max(row + down, 0), height - 1)
                    x = jit.min(jit.max(column + across, 0), width - 1)
                    total += image[y, x] * weights[down + reach, across + reach]
            return total

        if row < height and column < width:
            out[row, column] = weighted(1) if len(weights) == 3 else weighted(len(weights) // 2)

    image, weights, out = noise(19, 37), noise(side, side), device.zeros((19, 37), "float32")
    convolve[blocks((37, 19), (16, 8)), (16, 8)](device.put(image), device.put(weights), out)
    windows = sliding_window_view(np.pad(image, side // 2, mode="edge"), (side, side))
    np.testing.assert_allclose(device.get(out), (windows * weights).sum(axis=(2, 3)), atol=1e-4)


def test_smoothing_a_volume(device):
    @jit.rawkernel()
    def smooth(volume, out):
        x, y, z = position()
        if z < volume.shape[0] and y < volume.shape[1] and x < volume.shape[2]:
            near = volume[max(z - 1, 0) : z + 2, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
            total, count = 0.0, 0
            for plane in near:
                for row in plane:
                    total += sum(row)
                    count += len(row)
            out[z, y, x] = total / count

    volume, out = noise(17, 9, 11), device.zeros((17, 9, 11), "float32")
    smooth[(2, 2, 2), (8, 8, 16)](device.put(volume), out)
    windows = sliding_window_view(np.pad(volume, 1, constant_values=np.nan), (3, 3, 3))
    np.testing.assert_allclose(device.get(out), np.nanmean(windows, axis=(3, 4, 5)), atol=1e-5)
    assert "1024" in refusal(ValueError, smooth[1, (8, 16, 16)], device.put(volume), out)


def test_marking_bad_values_through_helpers(device):
    @jit.rawkernel()
    def clean(x, out, marks):
        def is_bad(value):
            return jit.isnan(value) or jit.isinf(value)

        def compress(value):
            return jit.sqrt(jit.abs(value)) * jit.tan(0.5)

        i = jit.thread_id()
        if is_bad(x[i]):
            out[i] = -1.0 if marks else 0.0
            return
        out[i] = compress(x[i])

    x = np.array([4, np.nan, -9, -np.inf], "float32")
    for marks in (True, False):
        out = device.zeros(4, "float32")
        clean[1, 4](device.put(x), out, marks)
        good = np.sqrt(abs(x)) * np.float32(np.tan(0.5))
        assert_same(out, np.where(np.isfinite(x), good, -int(marks)), ulps=2)

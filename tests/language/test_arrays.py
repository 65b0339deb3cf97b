"""Indexing, slicing, constant tables and tuples."""

import itertools
from typing import NamedTuple

import numpy as np
from language.harness import assert_like_python, line_of, refusal, run
from oracle import assert_same

import numbajit as jit

CUBE = np.arange(60).reshape(3, 4, 5) ** 2
TABLE = np.array([[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]], "float32").T


class Point(NamedTuple):
    x: float
    y: float = 2.0


def test_indices_count_from_either_end(device):
    def read(out, x, i, j):
        out[0], out[1], out[2], out[3] = x[i, j, -1], x[i][j][i], x[..., j][i, 0], x.T[j, j, i]
        out[4], out[5] = x[None, i, :, None][0, j, 0, 0], x[np.uint8(2), np.int8(j), np.uint64(1)]
        out[6], out[7], out[8], out[9] = x.size, x.ndim, x.itemsize, x[i].shape[-1]
        out[j - 1 if j < 0 else -j - 1] += 1

    assert_like_python(device, read, *[(CUBE, i, j) for i in (-3, -1) for j in (-4, -1)])
    assert_like_python(device, read, (CUBE, 2, 3))


def test_slices_clip_as_in_numpy(device):
    @jit.rawkernel
    def summarise(out, x, bounds):
        i = jit.thread_id()
        start, stop, step = bounds[i, 0], bounds[i, 1], bounds[i, 2]
        views = x[start:stop:step], x[start::step], x[:stop:step], x[start:stop], x[::step][1:]
        for column, view in enumerate(views):
            for item in view:
                out[i, column] = out[i, column] * 10 + item

    ends = [-(2**40), -7, -6, -2, 0, 1, 5, 6, 2**40]
    bounds = np.array([*itertools.product(ends, ends, [1, 2, -1, -4, 2**40])])
    x, out = np.arange(1, 7), device.zeros((len(bounds), 5), "int64")
    summarise[len(bounds), 1](out, device.put(x), device.put(bounds))
    expected = [
        [
            int("0" + "".join(map(str, view)))
            for view in (x[a:b:c], x[a::c], x[:b:c], x[a:b], x[::c][1:])
        ]
        for a, b, c in bounds
    ]
    assert_same(out, expected)


def test_views_write_through_to_strided_arguments(device):
    def mark(x, flag):
        view = x[1, ::-2] if flag else x[:, 1]
        view[0, -1] = -1
        view.T[1, 1] += 1000

    cut = lambda base: base[::-1, :, 1:].transpose(0, 2, 1)
    kernel = jit.rawkernel(mark)
    for flag in (False, True):
        x, expected = device.view(CUBE, cut), cut(CUBE.copy())
        kernel[1, 1](x, flag)
        mark(expected, flag)
        assert_same(x, expected)


def test_a_global_array_is_a_constant_table(device):
    def look_up(out, i):
        out[0], out[1], out[2] = TABLE[i, 1], TABLE[-1][i - 1], TABLE.shape[0] + len(TABLE[0])
        for row in TABLE:
            out[3] += row[0] * 0.1

    assert_like_python(device, look_up, (0,), (2,), dtype="float32")


def test_tuples(device):
    def kernel(out, pair, point, i):
        joined = pair + (7,) * 2 + (*point, i)
        first, (second, third) = joined[0], joined[1:3]
        out[0], out[1], out[2] = first + second + third, joined[i], len(joined[::-2])
        moved = Point(y=point.x, x=i) if i > 0 else Point(1.5)
        out[3], out[4], out[5] = moved.x, moved.y, ((1, 2), (3, 4))[i % 2][1]

    calls = [((1, 2.5), Point(3.5), i) for i in (-7, -2, 0, 5)]
    assert_like_python(device, kernel, *calls, dtype="float64")


def test_checks_name_the_index_and_the_axis(device):
    @jit.rawkernel(check=True)
    def read(out, x, i, j, k):
        out[0] = x[i, j] + (1, 2)[k]

    def result(*indices):
        out = device.zeros(1, "int64")
        read[1, 1](out, device.put(CUBE[0]), *map(np.int64, indices))
        return device.get(out)[0]

    assert result(-4, 4, -1) == CUBE[0, 0, 4] + 2
    text = refusal(IndexError, result, 0, 5, 0)
    assert "Index 5 is out of bounds for axis 1 of length 5" in text
    assert f"line {line_of(read, 'out[0]')}" in text
    assert "Index -5 is out of bounds for axis 0" in refusal(IndexError, result, -5, 0, 0)
    assert "Index 4294967296 is out" in refusal(IndexError, result, 2**32, 0, 0)
    assert "Index 2 is out of bounds for a tuple" in refusal(IndexError, result, 0, 0, 2)


def test_checks_refuse_indices_that_do_not_wrap(device):
    def read(out, i):
        out[i] = 1

    text = refusal(IndexError, run, device, read, -1, mode="cuda", check=True)
    assert "Index -1 is out of bounds" in text
    assert "out of bounds" in refusal(
        IndexError, run, device, read, np.uint64(2**64 - 1), check=True
    )

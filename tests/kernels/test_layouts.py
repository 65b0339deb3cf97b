"""Seeded sweeps over shapes, strides, alignments, axes and dtypes, through every schedule."""

import numpy as np
import pytest
from oracle import EFFORT, assert_same, random_layout, random_shape, small_integers

import numbajit as jit
from numbajit.schedules import loop_nest

DTYPES = ["uint8", "int16", "float32", "float32", "int64", "float64", "complex64"]


def operand(device, rng, shape, dtype, broadcasts=False):
    stored, cut = random_layout(rng, shape, broadcasts)
    base = (
        rng.integers(0, 100, stored).astype(dtype)
        if broadcasts
        else small_integers(rng, stored, dtype)
    )
    return cut(base), device.view(base, cut)


@pytest.fixture
def sometimes_wide(monkeypatch, seed):
    """Every fourth case takes the 64-bit arithmetic that otherwise needs gigabytes."""
    if seed % 4 == 3:
        monkeypatch.setattr(loop_nest, "SMALL", 0)


@pytest.mark.parametrize("seed", range(24 * EFFORT))
def test_elementwise(scheduled, seed, sometimes_wide):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, 60_000)
    first = rng.choice(DTYPES)
    second = first if rng.random() < 0.7 else rng.choice(DTYPES)
    x, x_there = operand(scheduled, rng, shape, first, broadcasts=True)
    y, y_there = operand(scheduled, rng, shape, second, broadcasts=True)
    expected = x * 2 + y
    if seed % 3 == 0:
        both = jit.elementwise(lambda x, y: (x * 2 + y, jit.index()))
        result, positions = both(x_there, y_there)
        assert_same(positions, np.arange(expected.size).reshape(expected.shape))
    elif seed % 3 == 1:
        result = jit.elementwise(lambda x, y: x * 2 + y)(x_there, y_there)
    else:
        stored, cut = random_layout(rng, expected.shape)
        base, wanted = scheduled.zeros(stored, expected.dtype), np.zeros(stored, expected.dtype)
        result = jit.elementwise(lambda x, y: x * 2 + y)(x_there, y_there, out=cut(base))
        cut(wanted)[...] = expected
        assert_same(base, wanted)
    assert_same(result, expected)


def later_is_not_larger(a, b):
    return a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b


@pytest.mark.parametrize("seed", range(32 * EFFORT))
def test_reduction(scheduled, seed, sometimes_wide):
    rng = np.random.default_rng(1000 + seed)
    shape = random_shape(rng, 600_000)
    axis = tuple(a for a in range(len(shape)) if rng.random() < 0.5) or (
        int(rng.integers(len(shape))),
    )
    dtype = rng.choice(DTYPES[:-1])
    x, x_there = operand(scheduled, rng, shape, dtype)
    if seed % 5 == 0:
        y, y_there = operand(scheduled, rng, shape, dtype, broadcasts=True)
        result = jit.reduction(lambda x, y: x * (y % 3))(x_there, y_there, axis=axis)
        assert_same(result, (x * (y % 3)).sum(axis))
    elif seed % 5 == 1:
        argmax = jit.reduction(op=later_is_not_larger, post=lambda best: best[1])(
            lambda x: (x, jit.index())
        )
        kept = [a for a in range(len(shape)) if a not in axis]
        rows = x.transpose(*kept, *axis).reshape(*(shape[a] for a in kept), -1)
        assert_same(argmax(x_there, axis=axis), rows.argmax(-1))
    elif seed % 5 == 2:
        result = jit.reduction(op="max")(lambda x: x + 1)(x_there, axis=axis, keepdims=True)
        assert_same(result, (x + 1).max(axis, keepdims=True))
    else:
        assert_same(jit.reduction(lambda x: x)(x_there, axis=axis), x.sum(axis))

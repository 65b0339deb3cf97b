"""A program along the rows and the totals of its columns share one pass."""

import random

import numpy as np
import pytest
from oracle import EFFORT
from tracing.comparing import compare, floats

import numbajit as jit
from numbajit.tracing.passes import grouping


def rms_norm_backward(x, dy, gain):
    wide, dy = x.astype("float32"), dy.astype("float32")
    scale = 1 / np.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)
    unit, scaled = wide * scale, dy * gain
    dgain = (dy * unit).sum(0).astype(x.dtype)
    return ((scaled - unit * (scaled * unit).mean(-1, keepdims=True)) * scale).astype(
        x.dtype
    ), dgain


def layer_norm_backward(x, dy, gain, mean):
    dbias, scale = dy.sum((0, 1)), 1 / np.sqrt(((x - mean) ** 2).mean(-1, keepdims=True))
    unit, scaled = (x - mean) * scale, dy * gain
    dx = scaled - scaled.mean(-1, keepdims=True) - unit * (scaled * unit).mean(-1, keepdims=True)
    return dx * scale, (dy * unit).reshape(-1, 1024).sum(0), dbias


def relu_backward(x, dy):
    dx = np.where(x > 0, dy, 0)
    return dx, dx.mean(0)


@pytest.mark.parametrize(
    ("rows", "length", "dtype"),
    [(2203, 40, "float32"), (131, 1001, "float32"), (135, 4104, "float16")],
)
def test_a_backward_and_its_weights_gradient_are_one_pass(xp, rows, length, dtype):
    arrays = (floats(rows, length, seed=seed, dtype=dtype) for seed in range(2))
    tolerance = 2e-2 if dtype == "float16" else 5e-4
    gain = floats(length, dtype=dtype)
    compare(rms_norm_backward, xp.asarray, *arrays, gain, kernels=1, tolerance=tolerance)


def test_totals_join_the_rows_whichever_is_written_first(xp):
    x, dy = (floats(3, 50, 1024, seed=seed)[:, 1:] for seed in range(2))
    rest = floats(1024), floats(3, 49, 1)
    compare(layer_norm_backward, xp.asarray, x, dy, *rest, kernels=1, tolerance=5e-4)


@pytest.mark.parametrize("shape", [(700, 100), (130, 9000)])
def test_an_elementwise_result_and_its_columns_are_one_pass(xp, shape):
    compare(relu_backward, xp.asarray, floats(*shape), floats(*shape, seed=1), kernels=1)


def test_each_table_of_a_batch_has_totals_of_its_own(xp):
    def modulated(x, scale):
        y = (x - x.max(-1, keepdims=True)) * scale[:, None]
        return y, y.mean(1), x.sum((0, 1))

    compare(modulated, xp.asarray, floats(5, 203, 72), floats(5, 72), kernels=2, tolerance=2e-4)


def test_columns_are_totalled_apart_under_vmap(jax_on):
    x, dy = (floats(3, 300, 256, seed=seed) for seed in range(2))
    traced = jit(lambda x, dy: (dx := x * dy, dx.sum(0)))
    found = jax_on.jax.vmap(traced)(jax_on.put(x), jax_on.put(dy))
    np.testing.assert_allclose(found[1], (x * dy).sum(1), 1e-4, 1e-4)


def test_any_combiner_totals_the_columns_of_a_square(xp):
    def summary(x):
        counts = (x > 1).sum(1)
        return counts * 2, x.argmax(0), (x > 3).any(0), x.min(0) * 2, (x * counts[:, None]).max(0)

    compare(summary, xp.asarray, floats(300, 300), kernels=1)


def test_an_update_in_place_totals_the_old_and_the_new_values(xp):
    def centre(x, totals):
        before = x.sum(0)
        x -= x.mean(1, keepdims=True)
        totals[::-1] = x.max(0)
        return before

    compare(centre, xp.asarray, floats(1100, 64), floats(64), tolerance=5e-4)


SEPARATE = {
    "elements need the totals": lambda x: (y := x - x.max(1)[:, None]) - y.sum(0),
    "rows need the totals": lambda x: x.sum(1) * x.sum(0),
    "a row is one element": lambda x: (x[:, :1].sum(1), x[:, :1].max(0)),
    "the result is transposed": lambda x: (x + x.T, x.sum(0)),
}


@pytest.mark.parametrize("name", SEPARATE)
def test_what_one_pass_cannot_do_well_stays_apart(xp, name):
    x = floats(300, 300)
    traced = compare(SEPARATE[name], xp.asarray, x, tolerance=2e-3)
    assert traced.explain(xp.asarray(x)).kernel_count == 2


def test_rows_too_long_for_registers_stay_apart(host):
    host(has_warps=False)
    x = floats(128, 30_000)
    assert jit(lambda x: (x / x.max(1)[:, None], x.sum(0))).explain(x).kernel_count == 2


def _random_program(seed):
    def program(x, y, gain):
        choose, values, results = random.Random(seed).choice, [x, y], []
        for _ in range(9):
            a, b, total = choose(values), choose(values), choose([np.sum, np.max, np.min])
            step = choose(["map", "map", "row", "row", "column", "column", "both", "update"])
            if step == "map":
                values.append(np.where(a > b, a - gain, b * 3) % 17)
            elif step == "row":
                results += [along := total(a + b, -1, keepdims=True)] * choose([0, 1])
                values.append((along - b) % 19)
            elif step == "column":
                results.append(
                    total(a * b, choose([(0, 1), (0, 1), 1, 0])) * 2 + choose([1, 1, gain])
                )
            elif step == "both":
                values.append((a + total(b, (0, 1))) % 13)
            else:
                choose([x, y])[...] = a - b
        return results, values[-1]

    return program


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_a_random_program_over_rows_and_columns(xp, monkeypatch, seed):
    for name in ("ENOUGH_ROWS", "SHORT_ROW", "FEW_ELEMENTS", "ENOUGH_COLUMNS", "ENOUGH_ADJACENT"):
        monkeypatch.setattr(grouping, f"_{name}", 2)
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 4), rng.integers(3, 60), rng.choice([3, 24, 57, 260, 1100])
    x, y = rng.integers(-9, 9, (2, *shape), "int32")
    compare(_random_program(seed), xp.asarray, x, y, x[0, 0], calls=1)

"""What becomes one kernel, and that it computes what the library does."""

import math
import tracemalloc

import numpy as np
import pytest
from tracing.comparing import assert_alike, compare, floats

import numbajit as jit


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def layer_norm(x, gain, bias):
    return (x - x.mean(-1)[..., None]) / np.sqrt(x.var(-1)[..., None] + 1e-5) * gain + bias


def adam(weights, mean, square, gradient, rate, step):
    mean *= 0.9
    mean += 0.1 * gradient
    square[...] = 0.999 * square + 0.001 * gradient**2
    size = rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    weights -= size * mean / (np.sqrt(square) + 1e-8)


@pytest.mark.parametrize("length", [1, 3, 32, 100, 1001, 4096, 20_000, 70_001])
def test_softmax_is_one_kernel_for_any_length(xp, length):
    compare(softmax, xp.asarray, floats(max(2, 3000 // length), length), kernels=1, calls=1)


@pytest.mark.parametrize(
    ("shape", "axis", "kernels"),
    [((40, 50), 0, 1), ((6, 7, 8), (0, 2), 1), ((300, 300), 0, 3), ((270_000,), 0, 2)],
)
def test_softmax_along_other_axes(xp, shape, axis, kernels):
    compare(softmax, xp.asarray, floats(*shape), axis, kernels=kernels, calls=1)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_layer_norm_is_one_kernel(xp, dtype):
    arrays = floats(5, 7, 256, dtype=dtype), floats(256, dtype=dtype), floats(256, seed=1)
    compare(layer_norm, xp.asarray, *arrays, kernels=1, tolerance=20 * np.finfo(dtype).eps)


def test_an_adam_step_is_one_kernel_for_every_rate_and_step(xp, builds):
    arrays = [floats(1000, seed=seed) ** 2 for seed in range(4)]
    traced = compare(adam, xp.asarray, *arrays, 0.1, 1, kernels=1)
    builds.clear()
    for rate, step in ((0.01, 2), (1e-4, 5000)):
        compare(traced, xp.asarray, *arrays, rate, step)
    assert not builds and [tree.paths for tree in traced._trees.values()] == [1]


ONE_KERNEL = {
    "a product's sum": lambda x, y: np.sum(x * y),
    "a stencil": lambda x, y: 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]),
    "siblings": lambda x, y: {"sum": x + y, "more": [np.where(x > y, x, 0), x.clip(-1, 1)]},
    "sibling reductions": lambda x, y: (x.min(0), x.argmax(0), (x > y).any(0), x.mean(0)),
    "views of what is pending": lambda x, y: np.tanh(x + y).T[::-2, None, 3].astype("float64"),
    "reshapes": lambda x, y: (x * y).reshape(6, -1, 5).transpose(2, 0, 1) + 1,
    "a mask": lambda x, y: x.__setitem__(x < y, 0.5),
    "a row's values beside its elements": lambda x, y: (
        x / (n := abs(x).sum(1))[:, None],
        n,
        x.argmin(1),
    ),
    "a reduction that meets an array": lambda x, y: x.prod(1) + y[:, 0],
    "creation": lambda x, y: np.ones_like(x, int) + np.full_like(y, 2.5) * x + np.zeros_like(x),
    "unused work": lambda x, y: (np.exp(y).std(0), x + 1)[1],
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(xp, name):
    compare(ONE_KERNEL[name], xp.asarray, floats(30, 20), floats(30, 20, seed=1), kernels=1)


@pytest.mark.parametrize("shape", [(11, 602), (13, 1031), (4, 3, 300)], ids=str)
def test_a_stencil_on_long_rows(xp, shape):
    def laplacian(u):
        around = u[..., :-2, 1:-1] + u[..., 2:, 1:-1] + u[..., 1:-1, :-2] + u[..., 1:-1, 2:]
        return around - 4 * u[..., 1:-1, 1:-1]

    compare(laplacian, xp.asarray, floats(*shape), kernels=1, calls=1)


def test_a_reshape_that_strides_cannot_express(xp):
    compare(lambda x: (x.T + 1).reshape(-1)[::3] * 2, xp.asarray, floats(30, 20), kernels=2)


def test_updates_see_the_values_from_before_them(xp):
    def swap(x, y):
        old, columns = x.copy(), x.sum(0)
        x[...] = y + x.T
        y[...] = old
        return columns + old

    compare(swap, xp.asarray, floats(30, 30), floats(30, 30, seed=1))


def test_results_keep_their_own_shapes(xp):
    def both(vector, matrix):
        return (doubled := vector * 2), doubled + matrix

    results = compare(both, xp.asarray, floats(3), floats(2, 3))(xp.ones(3), xp.ones((2, 3)))
    assert [result.shape for result in results] == [(3,), (2, 3)]


def test_an_argument_that_is_updated_and_returned_is_the_same_object(xp):
    @jit
    def bump(x):
        x += 1
        return x, x[1:]

    x = xp.zeros(3)
    for _ in range(2):
        same, view = bump(x)
        assert same is x
    view[0] = 7
    assert x.tolist() == [2, 7, 2]


def test_equal_parts_are_computed_once():
    [step] = jit(lambda x: np.sin(x * 1) + np.sin(x)).explain(floats(4)).steps
    assert [line.split(" = ")[1].split()[0] for line in step.operations[:-1]] == ["sin", "add"]


def test_a_long_program_is_cut_into_kernels_of_bounded_size(xp):
    def chain(x, y):
        for _ in range(130):
            x = (x + y) * 0.5
        return x

    traced = compare(chain, xp.asarray, floats(50), floats(50, seed=1))
    assert all(len(step.operations) < 200 for step in traced.explain(xp.ones(5), xp.ones(5)).steps)


def test_a_new_shape_compiles_nothing(xp, builds):
    traced = compare(lambda x: x.sum(1) / x.shape[1] + len(x), xp.asarray, floats(50, 512))
    builds.clear()
    compare(traced, xp.asarray, floats(60, 512))
    assert not builds


def _in_place_on_a_product(x, w):
    y = x @ w
    y += 1
    y *= y
    return y


def _long_chain(x, w):
    y = x + 1
    for _ in range(150):
        y *= 0.5
        y += x
    return y


def _loop_with_branches(x, w):
    for _ in range(6):
        x = x @ w if x.max() > 0 else -x
        x /= abs(x).sum(0)
    return x


def _update(x, w):
    x -= x.mean(0)
    x[1:] += 1


@pytest.mark.parametrize(
    "function", [_in_place_on_a_product, _long_chain, _loop_with_branches, _update]
)
def test_peak_memory_is_no_higher(function):
    x, w = floats(40_000, 64), floats(64, 64) / 8

    def peak(call):
        given = x.copy()
        tracemalloc.start()
        try:
            result = call(given, w)
            return tracemalloc.get_traced_memory()[1], result
        finally:
            tracemalloc.stop()

    (traced := jit(function))(x.copy(), w)
    (ours, result), (theirs, expected) = peak(traced), peak(function)
    assert ours <= theirs + x.nbytes // 100  # a reduction's partial results
    assert_alike(result, expected, 1e-3)


def test_a_function_named_like_a_map_keeps_its_own_meaning():
    @jit.elementwise
    def cast(x):
        return x + 1

    compare(lambda x: cast(x) * 2, np.asarray, floats(9), kernels=1)


def test_our_kernels_fuse_with_constants_tuples_and_a_post(xp):
    @jit.elementwise
    def both(x, steps: jit.Constexpr, scale=None):
        return x + steps[0], x * steps[1] if scale is None else scale

    @jit.reduction(op=lambda a, b: a if a[0] <= b[0] else b, post=lambda best: best[::-1])
    def least(x):
        return x, jit.index()

    def gaps(x):
        shifted, scaled = both(x, (1, 3))
        place, value = least(shifted * scaled, axis=1, keepdims=True)
        return x - value, place

    compare(gaps, xp.asarray, floats(9, 300), kernels=1)

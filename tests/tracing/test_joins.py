"""A join of costly, equal pieces is stored piece by piece."""

import numpy as np
import pytest
from tracing.comparing import compare, floats

import numbajit as jit


def waves(x, y):
    return (
        np.concatenate([np.sin(x), np.cos(x), (x + y).astype("float16")], 1).astype("float64") * 2
    )


def in_two_kernels(x, y):
    xp = x.__array_namespace__() if hasattr(x, "at") else np
    return xp.concatenate([xp.exp(x - x.max(1, keepdims=True)), xp.tanh(x) - y[1:].sum()])


def masked(x, y):
    joined = np.concatenate([np.exp(x), np.tanh(x)], 0)
    return np.where(np.concatenate([y, y], 0) > 0, joined, y[0])


def unequal(x, y):
    return np.concatenate([np.exp(x), np.tanh(x[:, 3:])], 1)


def also_reduced(x, y):
    joined = np.concatenate([np.exp(x), np.tanh(x * y)], 1)
    return joined + 1, joined.sum(1)


@pytest.mark.parametrize("function", [waves, in_two_kernels, masked, unequal, also_reduced])
def test_a_join_of_costly_pieces(xp, function):
    compare(function, xp.asarray, floats(7, 40), floats(7, 40, seed=1))


def test_pieces_that_cannot_share_a_kernel_stay_joined(jax_on):
    x, y = (jax_on.put(floats(300, 1000, seed=seed)) / 30 for seed in range(2))
    traced, expected = jit(in_two_kernels), in_two_kernels(x, y)
    for function in (traced, jax_on.jax.jit(traced)):
        np.testing.assert_allclose(function(x, y), expected, 1e-4, 1e-4)


def test_pieces_that_share_their_input_are_one_kernel_of_their_own_shape(xp):
    x = floats(7, 40)
    traced = compare(lambda x: np.concatenate([np.sin(x), np.cos(x)], 1), xp.asarray, x, kernels=1)
    assert "(7, 40)" in traced.explain(xp.asarray(x)).steps[0].title


def test_many_small_joins_replay_as_a_sequence(xp):
    def joined(arrays):
        return [np.concatenate([np.sin(x), np.cos(x)]) for x in arrays]

    compare(joined, xp.asarray, [floats(32, seed=seed) for seed in range(20)])

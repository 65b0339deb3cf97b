"""Checks `jit.grad` against central differences of the plain function, in float64."""

import numpy as np

import numbajit as jit

STEP = 1e-6


def normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in shapes]


def score(results):
    """One number to which every element of every result adds, and not linearly."""
    total = 0.0
    for result in results if isinstance(results, tuple) else (results,):
        total = total + np.sin(result[None]).sum()
    return total


def differences(function, arrays):
    gradients = [np.zeros_like(x) for x in arrays]
    for number, gradient in enumerate(gradients):
        for at in np.ndindex(gradient.shape):
            for sign in (1, -1):
                moved = [x.copy() for x in arrays]
                moved[number][at] += sign * STEP
                gradient[at] += sign * function(*moved) / (2 * STEP)
    return gradients


def check(device, function, arrays, constants=(), order=1, oracle=None):
    """The constants follow the arrays. `oracle` is the function on the host, if that differs."""
    argnums = tuple(range(len(arrays)))

    def on_device(traced, values):
        return traced(*map(device.put, (*values, *constants)))

    def of_function(*args):
        return score(function(*args))

    gradient = jit.grad(of_function, argnums)
    expected = differences(lambda *xs: score((oracle or function)(*xs, *constants)), arrays)
    for got, wanted in zip(on_device(gradient, arrays), expected, strict=True):
        np.testing.assert_allclose(device.get(got), wanted, rtol=1e-6, atol=1e-7)
    if order > 1:
        second = jit.grad(lambda *args: score(gradient(*args)), argnums)
        expected = differences(
            lambda *xs: score(tuple(map(device.get, on_device(gradient, xs)))), arrays
        )
        for got, wanted in zip(on_device(second, arrays), expected, strict=True):
            np.testing.assert_allclose(device.get(got), wanted, rtol=1e-5, atol=1e-6)

"""The undecorated function is the oracle."""

import warnings

import numpy as np

import numbajit as jit
from numbajit import pytree


def floats(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def _on_host(value):
    if isinstance(value, np.generic) or not hasattr(value, "shape"):
        return value
    return jit.to_host(value.detach() if hasattr(value, "detach") else value)


def assert_alike(actual, expected, tolerance=None):
    """In structure, type, dtype, shape and value."""
    kinds = [pytree.mapped(type, nest) for nest in (actual, expected)]
    assert kinds[0] == kinds[1]
    for ours, theirs in zip(pytree.leaves(actual), pytree.leaves(expected), strict=True):
        ours, theirs = _on_host(ours), _on_host(theirs)
        if not isinstance(theirs, np.ndarray | np.generic | float):
            assert ours == theirs
            continue
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        usual = {2: 2e-2, 4: 2e-5}.get(theirs.real.dtype.itemsize, 1e-5)
        wide, margin = "complex128", usual if tolerance is None else tolerance
        np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), margin, margin)


def compare(function, put, *arguments, kernels=None, calls=2, tolerance=None):
    """A trace and then a replay return, and leave in the arguments, what the function does."""
    traced = function if hasattr(function, "explain") else jit(function)

    def fresh():
        return pytree.mapped(
            lambda x: put(x.copy("K")) if isinstance(x, np.ndarray) else x, arguments
        )

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = traced.py_func(*(theirs := fresh()))
    for _ in range(calls):
        assert_alike(traced(*(ours := fresh())), expected, tolerance)
        assert_alike(ours, theirs, tolerance)
    if kernels is not None:
        explanation = traced.explain(*fresh())
        assert explanation.kernel_count == kernels, explanation
        assert all(step.kind != "library call" for step in explanation.steps), explanation
    return traced

"""Inputs for tests, and comparisons with NumPy."""

import os
import subprocess
import sys
import textwrap

import numpy as np

import numbajit

# Raise this for a longer search: the seeds simply continue.
EFFORT = int(os.environ.get("NUMBAJIT_TEST_EFFORT", "1"))
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
REALS = ["bool", *INTEGERS, *FLOATS]
NUMBERS = [*REALS, "complex64", "complex128"]


def assert_same(actual, expected, ulps=0):
    """Equal in shape, dtype and value. Floats may differ by `ulps` units in the last place."""
    actual, expected = numbajit.to_host(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.name == "bfloat16":
        actual, expected = actual.astype("float32"), expected.astype("float32")
    if ulps and expected.dtype.kind in "fc":
        limits = np.finfo(expected.dtype)
        with np.errstate(all="ignore"):
            tolerance = {
                "rtol": ulps * float(limits.eps),
                "atol": ulps * float(limits.smallest_subnormal),
            }
            np.testing.assert_allclose(actual, expected, **tolerance)
        return
    np.testing.assert_array_equal(actual, expected)
    if expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def assert_like_py_func(device, function, *arguments, tolerance=1e-5, views=lambda *given: given):
    """`views` takes the arguments, on the host or the device, and gives those of the call."""
    expected = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    given = [device.put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    function(*views(*expected))
    numbajit.tiled(function, check=True)(*views(*given))
    for actual, wanted in zip(given, expected, strict=True):
        if isinstance(wanted, np.ndarray):
            actual, wanted = (x.astype(complex) for x in (numbajit.to_host(actual), wanted))
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance)


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        return np.array([0, 1, -2.5, 1j, 3 - 4j, -0.5 + 0.25j, -7 - 1j], dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        ordinary = [0.0, -0.0, 1, -1, 0.1, 2.5, -3.75, 7, 100]
        return np.array([*ordinary, limits.max, limits.tiny, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    wanted = [0, 1, 2, 3, 7, 9, 31, 32, 64, 100, -1, -4, -9, limits.min, limits.max, limits.max - 1]
    return np.array([value for value in wanted if value >= limits.min], dtype)


def small_integers(rng, shape, dtype):
    """Values whose sums are exact in every type."""
    return rng.integers(0, 4, shape).astype(dtype)


def random_shape(rng, most_elements):
    extents = [1, 2, 3, 4, 5, 8, 16, 17, 32, 33, 64, 100, 128, 257, 1000, 4096, 5001]
    while True:
        shape = tuple(int(rng.choice(extents)) for _ in range(rng.integers(1, 5)))
        if most_elements // 20 < np.prod(shape) <= most_elements:
            return shape


def random_layout(rng, shape, broadcasts=False):
    """The shape of a base array, and a function that cuts from it a view that fits `shape`."""
    if broadcasts and rng.random() < 0.3:
        shape = tuple(extent if rng.random() < 0.5 else 1 for extent in shape)
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    stored, cuts, is_sliced = [], [], rng.random() < 0.5
    for extent in (shape[axis] for axis in order):
        step = int(rng.choice([1, 1, 1, 1, -1, 2, -3])) if is_sliced else 1
        margin = int(rng.choice([0, 0, 1, 4])) if is_sliced else 0
        stored.append(extent * abs(step) + margin)
        cuts.append(
            slice(margin, None, step) if step > 0 else slice(extent * -step - 1, None, step)
        )
    return tuple(stored), lambda base: base[tuple(cuts)].transpose(
        tuple(map(int, np.argsort(order)))
    )


def run_python(source, folder, name="script.py", wait=True, **environment):
    """Run a script in a new process, and return what it printed."""
    path = folder / name
    path.write_text(textwrap.dedent(source))
    paths = [os.path.dirname(os.path.dirname(numbajit.__file__)), os.environ.get("PYTHONPATH", "")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(
        [sys.executable, path], cwd=folder, env=variables | environment, **options
    )
    return output_of(process) if wait else process


def output_of(process):
    printed, complaints = process.communicate(timeout=300)
    assert process.returncode == 0, complaints
    return printed.strip()

"""Rounding to decimal digits is NumPy's on elements, and Python's on Python numbers."""

import numpy as np
from language.harness import Case, assert_like_python, check, edges

import numbajit as jit


def test_python_floats_round_their_exact_value(device):
    @jit.elementwise
    def rounded(x, digits):
        return round(float(x), digits)

    rng = np.random.default_rng(0)
    digits = rng.integers(-22, 23, 4000)
    # Decimal ties, which a float holds only roughly, of every length up to the float's own.
    ties = (rng.integers(-(10 ** rng.integers(0, 18, 4000)), 10) + 0.5) / 10.0**digits
    x = np.concatenate([ties, np.resize(edges("float64"), 4000)])
    digits = np.tile(digits, 2)
    expected = np.array([*map(round, x.tolist(), digits.tolist())])
    actual = device.get(rounded(device.put(x), device.put(digits)))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(x[expected == 0]))


def test_python_integers_round_half_to_even(device):
    def kernel(out, n, digits):
        out[0], out[1], out[2] = round(n, digits), round(-n, digits), round(n, ndigits=None)
        out[3], out[4] = round(250, -2), round(2.675, 2) * 1000

    calls = (25, -1), (35, -1), (7, 3), (2**62 + 50, -2), (4 * 10**18, -19), (2**63 - 1, -400)
    assert_like_python(device, kernel, *calls)


def test_elements_round_to_a_run_time_number_of_digits(device):
    def in_numpy(x, digits):
        return np.array([np.round(x[n : n + 1], int(digits[n]))[0] for n in range(len(x))])

    cases = []
    for dtype in ("int32", "float16", "float32", "float64", "complex64"):
        x = np.array([0, 15, 25, -1234.567, 2.675, 0.125, 999.9]).astype(dtype)
        inputs = tuple(grid.ravel() for grid in np.meshgrid(x, [-25, -3, -1, 0, 2, 9, 30]))
        cases.append(Case(lambda x, n: np.around(x, decimals=n), inputs, in_numpy))
    check(device, cases)

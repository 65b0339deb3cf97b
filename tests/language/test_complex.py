"""Complex numbers and the `cmath` module. test_accuracy.py has the bounds and special values."""

import cmath
import math

import numpy as np
from language.harness import Case, check, edges, run


def test_whole_powers_multiply_at_run_time_too(device):
    base, exponent = np.meshgrid([1j, 1 + 1j, -2, 0], [0, 1, 2, 3, 4, 8, -2])
    check(device, [Case(lambda z, n: z**n + 1, (base.ravel(), exponent.ravel()))])


def test_results_that_are_finite_when_a_step_is_not(device):
    z = np.array([89 + 0.8j, 88.9 - 2.2j, 3e38 + 3e38j, 1e-45j, 1 + 1e-30j], "complex64")
    functions = np.exp, np.sinh, np.cosh, np.sqrt, np.log, np.tanh, np.arcsin, np.arctanh
    cases = [Case(f, (z[:2] if f in functions[:3] else z,), ulps=16) for f in functions]
    check(device, cases)


def test_cmath_is_weak_on_python_numbers(device):
    def kernel(out, z, n, single):
        out[0], out[1], out[2] = cmath.sqrt(-n), cmath.log(z, n), cmath.rect(n, cmath.pi / 3)
        out[3], out[4] = cmath.polar(z)
        out[5], out[6] = cmath.isclose(z, z + 1e-12j), cmath.isclose(z, n, rel_tol=0.1)
        out[7], out[8] = cmath.isinf(cmath.infj), cmath.isclose(z, 3, abs_tol=4)
        out[9] = (cmath.exp(z) * cmath.rect(n, 1) * single).dtype == np.complex64

    arguments, expected = (3 - 4j, 4, np.float32(1)), np.zeros(10, complex)
    kernel(expected, *arguments)
    np.testing.assert_allclose(
        run(device, kernel, *arguments, dtype=complex, size=10), expected, 1e-14
    )


def test_cmath_keeps_a_floats_precision(device):
    x = np.array([-4, 0.25, 9], "float32")
    cases = [
        Case(cmath.sqrt, (x,), lambda x: np.sqrt(x.astype("complex64"))),
        Case(lambda x: cmath.rect(x, 0), (x,), lambda x: x.astype("complex64")),
        Case(lambda x: cmath.rect(math.inf, x * 0).imag, (x,), lambda x: x * 0),
        Case(np.rint, (edges("complex64"),)),
    ]
    check(device, cases)

"""Each function keeps the error bound that docs/reference/numbers.md states for it."""

import cmath
import math
import operator

import numpy as np
import pytest
from language import accuracy
from language.expressions import interesting_values
from language.harness import quietly
from oracle import EFFORT

import numbajit as jit

COUNT = 150 * EFFORT
OF_ONE = {"x ** 3": lambda x: x**3, "x ** 4": lambda x: x**4}
OF_TWO = {
    **{name: getattr(np, name) for name in ("hypot", "atan2", "logaddexp", "logaddexp2")},
    "pow": operator.pow,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "log(x, base)": lambda x, base: cmath.log(x, base) if is_complex(x) else math.log(x, base),
    "rect": lambda z, w: cmath.rect(z.real, w.real),
}
# These follow NumPy's formulas, which overflow or underflow on the way for extreme operands.
FORMULAS = *accuracy.PRODUCTS, "sign", "expm1", "exp2", "rect"


def is_complex(x):
    return x.dtype in (jit.complex64, jit.complex128)


def function_of(row):
    return OF_TWO.get(row) or OF_ONE.get(row) or getattr(np, row, None) or getattr(math, row)


def reals(rng, dtype):
    """Values of each size that some algorithm treats apart, and near 1."""
    signs = rng.choice([-1, 1], COUNT)
    groups = [
        rng.uniform(-2, 2, COUNT),
        signs * 2 ** rng.uniform(-40, 40, COUNT),
        signs * (1 + rng.normal(size=COUNT) * 2 ** rng.uniform(-54, 0, COUNT)),
        rng.uniform(-1, 1, COUNT) * rng.choice([30, 200, 1500], COUNT),
    ]
    values = [*(group.astype(dtype) for group in groups), interesting_values(rng, dtype, COUNT)]
    return rng.permutation(np.concatenate(values))


def samples(rng, dtype):
    if dtype.kind != "c":
        return reals(rng, dtype.name)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.5, 1, 2, limits.max, np.inf]
    special = np.array([*sizes, *(-float(size) for size in sizes), np.nan], limits.dtype)
    angles = rng.uniform(-4, 4, COUNT)
    parts = [
        np.concatenate([grid.ravel(), on_circle(angles), reals(rng, limits.dtype.name)])
        for grid, on_circle in zip(np.meshgrid(special, special), (np.cos, np.sin))
    ]
    return np.stack(parts, axis=1).astype(limits.dtype).view(dtype)[:, 0]


def errors(row, results, inputs, is_gpu):
    """(error, bound, operands, result, expected) for each element that has a bound."""
    for result, *values in zip(results, *inputs[: 1 + (row in OF_TWO)]):
        operands = [*map(accuracy.widened, values)]
        expected = accuracy.rounded(accuracy.PRECISE[row](*operands), result.dtype)
        if result.dtype.kind == "c" and row in FORMULAS:
            sizes = np.abs([*operands, expected])
            if not ((sizes > 1e-30) & (sizes < 1e30)).all():
                continue
        bound = accuracy.bound(row, operands, result.dtype, is_gpu)
        if bound == 0 and result.dtype == np.float64:
            expected = accuracy.PRECISE[row](*values)  # a long double would round twice
        yield accuracy.distance(row, operands, result, expected), bound, values, result, expected


@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
)
def test_the_documented_bounds(device, name):
    dtype, rng = np.dtype(name), np.random.default_rng(0)
    column = "Complex" if dtype.kind == "c" else "CPU float32"
    rows = [row for row, bounds in accuracy.BOUNDS.items() if column in bounds]
    assert len(rows) > 20
    functions = tuple((function_of(row), row in OF_TWO) for row in rows)

    @jit.rawkernel
    def apply_all(out, x, y):
        i = jit.blockIdx().x
        for number, (function, takes_two) in enumerate(functions):
            out[number, i] = function(x[i], y[i]) if takes_two else function(x[i])

    x = quietly(samples, rng, dtype)
    inputs = x, rng.permutation(x)
    out = device.zeros((len(rows), len(x)), dtype)
    apply_all[len(x), 1](out, *map(device.put, inputs))

    failures = []
    for row, results in zip(rows, device.get(out)):
        found = quietly(list, errors(row, results, inputs, device.is_gpu))
        assert len(found) > COUNT
        wrong = sorted((case for case in found if case[0] > case[1]), key=lambda case: -case[0])
        failures += [
            f"{row}, one of {len(wrong)}: {error:.3g} ULP, over {bound:.3g}: {values} gave "
            f"{result!r}, expected {expected!r}"
            for error, bound, values, result, expected in wrong[:4]
        ]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)

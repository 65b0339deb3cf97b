"""Gradients of `elementwise`, `reduction` and `scan`."""

import math

import numpy as np
import pytest
from gradients.differences import check, normal
from oracle import EFFORT

import numbajit as jit
from numbajit.extending import inline_ptx

ORDER = 2 if EFFORT > 1 else 1


@jit.elementwise
def wave(x, y, terms, power: jit.Constexpr):
    total = 0.0
    for k in range(terms):
        total += math.sin(k * x) * y**power if x > 0 else x * y
    return total, x * jit.index() / 9, terms


@jit.elementwise("T x, T y, int32 n -> T")
def checked(x, y, n):
    if x > 50:
        raise ValueError("too large")
    return x * y * n


def merged(first, second):
    """Chan's update of a count, a mean and a sum of squares."""
    (m, a, s), (n, b, t) = first, second
    return m + n, (m * a + n * b) / (m + n), s + t + (b - a) ** 2 * m * n / (m + n)


@jit.reduction(op=merged, post=lambda total: (total[1], math.sqrt(total[2] / total[0] + 1)))
def moments(x, y):
    return 1, x * y, x * 0


@jit.reduction(post=lambda total: total[0] / total[1])
def weighted(x, y):
    return x * math.exp(y), math.exp(y)


@jit.reduction("T x -> T")
def log_sum(a, b):
    return np.logaddexp(a, b)


def affine(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def recurrence(**options):
    scan = jit.scan(identity=(1, 0), op=affine, post=lambda total: total[1] + total[0], **options)
    return scan(lambda decay, x: (math.tanh(decay), x))


FORWARD, BACKWARD = recurrence(), recurrence(exclusive=True, reverse=True)
earlier_squares = jit.scan(exclusive=True, post=math.sin)(lambda x: x * x)
running_largest = jit.scan(op="max", reverse=True)(lambda x, y: x * y)
CASES = {
    "elementwise": lambda x, y: (*wave(x, y, 3, 2)[:2], checked(x, y, 2)),
    "sums": lambda x, y: weighted(x, y, axis=(0, 2)),
    "operator": lambda x, y: (log_sum(x * y, axis=(0, 2), keepdims=True), log_sum(y)),
    "tuples": lambda x, y: moments(x, y, axis=1),
    "recurrence": lambda x, y: FORWARD(y, x),
    "exclusive": lambda x, y: BACKWARD(y, x, axis=None),
    "named scans": lambda x, y: (earlier_squares(x, axis=0), running_largest(x, y, axis=1)),
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(device, name):
    check(device, CASES[name], normal((2, 3, 4), (3, 1)), order=ORDER)


@pytest.mark.skipif(EFFORT == 1, reason="slow: set NUMBAJIT_TEST_EFFORT=2")
def test_long_rows_match_a_loop(scheduled):
    scan, (decay, x, g) = recurrence(), normal(*[(2, 5000)] * 3)
    by_x = g.copy()
    for i in reversed(range(4999)):
        by_x[:, i] += np.tanh(decay[:, i + 1]) * by_x[:, i + 1]
    gradient = jit.grad(lambda x, decay, g: (scan(decay, x) * g).sum())
    got = gradient(*map(scheduled.put, (x, decay, g)))
    np.testing.assert_allclose(scheduled.get(got), by_x, rtol=1e-9, atol=1e-12)


def test_the_gradients_of_tied_elements_add_up_to_one(device):
    largest = jit.reduction(op=lambda a, b: jit.max(a, b))(lambda x: x)
    got = jit.grad(lambda x: largest(x))(device.put(np.array([2.0, 1, 2, 2], np.float32)))
    assert device.get(got).tolist() == [0.25, 0, 0.25, 0.5]


def test_a_kernel_still_raises(device):
    with pytest.raises(ValueError, match="too large"):
        jit.grad(lambda x: checked(x, x, 1).sum())(device.put(np.array([1.0, 99.0])))


@pytest.mark.parametrize("name", CASES if EFFORT > 1 else ["elementwise"])
def test_called_on_tensors(device, name):
    torch = pytest.importorskip("torch")
    where = "cuda" if device.is_gpu else "cpu"
    inputs = [torch.tensor(x, device=where, requires_grad=True) for x in normal((2, 3, 4), (3, 1))]
    assert torch.autograd.gradcheck(CASES[name], inputs, fast_mode=True)
    if EFFORT > 1:
        assert torch.autograd.gradgradcheck(CASES[name], inputs, fast_mode=True)


# The CPU's stand-in has no derivative either.
squared_in_ptx = inline_ptx(
    "mul.f64 $0, $1, $1;", "float64(float64)", cpu=lambda x: (x * x).view(np.int64).view(np.float64)
)


@jit.custom_vjp
def exp_of_square(x):
    return math.exp(squared_in_ptx(x))


def _forward(x):
    return (y := exp_of_square(x)), (x, y)


exp_of_square.defvjp(_forward, lambda saved, g: (2 * saved[0] * saved[1] * g,))
scaled_pair = jit.custom_vjp(lambda n, x, y: (n * x, x * y), nondiff_argnums=[0])
scaled_pair.defvjp(
    lambda n, x, y: (scaled_pair(n, x, y), (x, y)),
    lambda n, saved, g: (n * g[0] + saved[1] * g[1], saved[0] * g[1]),
)


def test_a_custom_vjp_inside_a_kernel(device):
    kernel = jit.elementwise(lambda x, y: scaled_pair(3, exp_of_square(x / 3), y))
    check(device, lambda x, y: kernel(x, y), normal(3, 3), order=2)


def test_a_custom_vjp_inside_a_kernel_is_checked_and_may_be_replaced():
    rounded = jit.custom_vjp(lambda x: np.rint(x))
    kernel = jit.elementwise(lambda x: 3 * rounded(x))
    gradient, x = jit.grad(lambda x: kernel(x).sum()), np.array([0.3])
    assert kernel(x) == 0
    with pytest.raises(TypeError, match="has no derivative yet"):
        gradient(x)
    for backward, expected in ((lambda _, g: (g,), 3), (lambda _, g: (None,), 0)):
        rounded.defvjp(lambda x: (np.rint(x), None), backward)
        assert gradient(x) == expected
    for backward, complaint in (
        (lambda _, g: (min(g, 1.0),), "must multiply its cotangent"),
        (lambda _, g: g, "a cotangent or None for each argument"),
    ):
        rounded.defvjp(lambda x: (np.rint(x), None), backward)
        with pytest.raises(TypeError, match=complaint):
            gradient(x)


def test_what_does_not_fuse_is_refused():
    lookup = jit.elementwise("T x, raw T table -> T")(lambda x, table: x * table[0])
    with pytest.raises(TypeError, match=r"(?s)with a raw .*custom_vjp.*lookup\(x, x\)"):
        jit.grad(lambda x: lookup(x, x).sum())(*normal(3))


def test_math_functions_on_tensors(device):
    torch = pytest.importorskip("torch")
    where = "cuda" if device.is_gpu else "cpu"
    x = torch.tensor(2.0, dtype=torch.float64, device=where, requires_grad=True)
    [got] = torch.autograd.grad(jit.exp(x) + jit.float32(torch.nn.Parameter(x) * x), x)
    assert got.item() == pytest.approx(math.exp(2) + 2)

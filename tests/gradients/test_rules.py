"""Each rule gives eager's first derivative, kinks included, and passes the numerical checks.

A group of operations is one function, so that it takes few kernels.
"""

import numpy as np
import pytest
from language.harness import define
from oracle import EFFORT

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")
F = torch.nn.functional


def _each(form, names):
    return [form.format(name) for name in names.split()]


# On x and y, which lie between 0.1 and 0.9 unless kinks are tried.
ARITHMETIC = [
    *("x + y", "x - y", "x * y", "x / y", "-x", "2 / x", "x**y", "x**2", "x**3", "x**-2", "x**1.7"),
    *("x**0", "2.5**y", "x % y", "xp.fmod(x, y)", "xp.square(x)", "xp.reciprocal(x)"),
]
TRANSCENDENTAL = [
    *_each("xp.{}(x)", "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"),
    *_each("xp.{}(x)", "arcsin arccos arctan arcsinh arctanh"),
    *("xp.arccosh(x + 1)", *_each("xp.{}(x, y)", "arctan2 hypot logaddexp logaddexp2")),
]
KINKED = [
    *("abs(x)", "xp.clip(x, 0, 0.5)", "xp.clip(x, y, None)", "xp.where(x > y, x, 2 * y)"),
    *_each("xp.{}(x, y)", "maximum minimum fmax fmin copysign"),
    *_each("xp.{}(x * 3) * y", "floor ceil trunc"),
]
ACTIVATIONS = [
    *_each("F.{}(x)", "relu relu6 hardtanh leaky_relu elu celu selu silu mish softplus softsign"),
    *_each("F.{}(x)", "tanhshrink hardshrink softshrink hardswish logsigmoid gelu"),
    *("F.gelu(x, approximate='tanh')", "F.threshold(x, 0.5, 2)", "F.prelu(x, y[0])"),
    *("x.sigmoid()", "x.erf()", "x.erfc()", "F.glu(x)", "x.lerp(y, 0.3)", "x.addcmul(y, x)"),
]
REDUCTIONS = [
    *("x.sum(0)", "x.mean()", "xp.prod(x, 1)", "xp.amax(x, 1)", "xp.amin(x, 0)", "x.max()"),
    *("x - x.mean(1, keepdims=True)", "x[0] * y[:, :1]"),
]
VIEWS = [
    *("x.T", "x[1:, 2]", "x[None, ::2, 1::3]", "x.reshape(2, -1)[1]", "x.T.reshape(-1)[3:]"),
    *("xp.flip(x, (1,))[:, :2]", "xp.broadcast_to(x[0], (2, 3, 4))"),
]
ROWS = [
    *("x.softmax(1)", "x.log_softmax(0)", "x.logsumexp(1)", "x.max(1).values", "x.min(0)[0]"),
    *("x.var(1)", "x.std(0)", "x.norm(dim=1)", "x.norm(1.5, 1)", "x.norm(torch.inf, 0)"),
]
LAYERS = [
    *("F.layer_norm(x, (4,), y[0], y[1])", "F.rms_norm(x, (4,), y[0])", "F.normalize(x)"),
    *("F.group_norm(x, 2, y[0])", "F.batch_norm(x, None, None, y[0], y[1], True)"),
    "F.cross_entropy(x, classes)",
    "F.cross_entropy(x, classes, reduction='none', ignore_index=2, label_smoothing=0.1)",
    "F.cross_entropy(x, y)",
]
ONLY_NUMPY = {
    "xp.cbrt(x)": "x ** (1 / 3)",
    "xp.deg2rad(x) + xp.degrees(y)": "xp.deg2rad(x) + xp.rad2deg(y)",
    "xp.float_power(x, y)": "x**y",
    "xp.ldexp(x, 2) + xp.heaviside(x, y)": "x * 4 + 1",
    "x[::-2, ::-1]": "x.flip(0, 1)[::2]",
    "x.var(1) + xp.std(y, ddof=1)": "x.var(1, correction=0) + y.std()",
}
KINKS = [[0, 0, 0, 0], [0.5, -0.5, 1, -1], [3, -3, 6, 6], [800, -800, 0, 2]]
OTHER_KINKS = [[0, 1, -1, 0], [0.5, 2, 1, 0], [3, 3, 0, -2], [1, -1, 0.5, 2]]


def _groups(operations, size):
    """All of them with more effort, and else the first group and the fifteenth after it."""
    groups = [operations[start : start + size] for start in range(0, len(operations), size)]
    return groups if EFFORT > 1 else groups[::15]


def _function(operations, module, **names):
    """Each operation has operands of its own, so that one's NaN hides nothing."""
    lines = (
        f"    x, y = xs[{n}], ys[{n}]\n    made.append({op})" for n, op in enumerate(operations)
    )
    source = "\n".join(["def kernel(xs, ys):\n    made = []", *lines, "    return made"])
    return define(source, xp=module, F=F, torch=torch, **names)


def _smooth(seed, count):
    return list(np.random.default_rng(seed).uniform(0.1, 0.9, (count, 3, 4)))


def _weights(result):
    return np.cos(np.arange(1, 1 + np.prod(result.shape, dtype=int))).reshape(result.shape)


def _gradients(function, put, xs, ys):
    xs, ys = ([put(np.array(x, float)).requires_grad_() for x in each] for each in (xs, ys))
    results = function(xs, ys)
    weights = [put(_weights(result)) for result in results]
    found = torch.autograd.grad(results, xs + ys, weights, materialize_grads=True)
    return [x.detach().cpu().numpy() for x in (*results, *found)]


def _assert_same(found, expected, operations):
    for n, (own, wanted) in enumerate(zip(found, expected, strict=True)):
        message = operations[n % len(operations)]
        np.testing.assert_allclose(own, wanted, rtol=1e-10, atol=1e-12, err_msg=message)


@pytest.mark.parametrize(
    "operations",
    _groups(ARITHMETIC + TRANSCENDENTAL + KINKED + ACTIVATIONS, 8)
    + _groups(REDUCTIONS + VIEWS + ROWS + LAYERS, 2),
    ids=str,
)
def test_the_numerical_checks(torch_on, operations):
    classes = torch_on.put([3, 0, 2])
    parts = _function(operations, torch, classes=classes)

    def total(x, y):
        count = len(operations)
        return sum((each * (each + 1)).sum() for each in parts([x] * count, [y] * count))

    inputs = [torch_on.put(x).requires_grad_() for x in _smooth(0, 2)]
    traced = jit(total)
    assert type(traced(*inputs).grad_fn).__name__ == "FusedBackward"
    assert torch.autograd.gradcheck(traced, inputs, check_undefined_grad=False)
    assert torch.autograd.gradgradcheck(traced, inputs, check_undefined_grad=False)


@pytest.mark.parametrize(
    "operations", _groups(KINKED + ACTIVATIONS + ARITHMETIC + REDUCTIONS + ROWS, 6), ids=str
)
def test_kinks_and_ties_are_pytorchs(torch_on, operations):
    function, count = _function(operations, torch), len(operations)
    found, expected = (
        _gradients(each, torch_on.put, [KINKS] * count, [OTHER_KINKS] * count)
        for each in (jit(function), function)
    )
    _assert_same(found, expected, operations)


@pytest.mark.parametrize(
    "operations",
    _groups([*ONLY_NUMPY, *ARITHMETIC, *TRANSCENDENTAL, *KINKED, *REDUCTIONS, *VIEWS], 6),
    ids=str,
)
def test_numpys_spellings(xp, operations):
    xs, ys = _smooth(1, len(operations)), _smooth(2, len(operations))
    oracle = _function([ONLY_NUMPY.get(each, each) for each in operations], torch)
    results, pullback = jit.vjp(_function(operations, xp), *([*map(xp.array, x)] for x in (xs, ys)))
    by_x, by_y = pullback([xp.asarray(_weights(result)) for result in results])
    found = [jit.to_host(xp.asarray(x)) for x in (*results, *by_x, *by_y)]
    _assert_same(found, _gradients(oracle, torch.tensor, xs, ys), operations)

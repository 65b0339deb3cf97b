"""The derivatives of NumPy's, SciPy's and CuPy's own calls.

Programs are compared with PyTorch's autograd. Single calls, many of which PyTorch lacks, are
compared with differences of the library's own results, which also shows which triangle it reads.
"""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import EFFORT

import numbajit as jit

scipy = pytest.importorskip("scipy")


def libraries(device):
    package = "cupyx.scipy" if device.is_gpu else "scipy"
    names = {"xp": "cupy" if device.is_gpu else "numpy"}
    names |= {"special": f"{package}.special", "linalg": f"{package}.linalg"}
    modules = {key: importlib.import_module(name) for key, name in names.items()}

    def filled(matrix, values):
        modules["xp"].fill_diagonal(copy := matrix * matrix, values)
        return copy

    return modules | {"scipy": scipy, "filled": filled}


def logistic_regression(m, w, x, y):
    p = m.special.expit(x @ w)
    return -m.xp.mean(y * m.xp.log(p) + (1 - y) * m.xp.log(1 - p)) + 0.1 * m.xp.dot(w, w)


def perceptron(m, first, second, x):
    scores = m.xp.einsum("bth,hc->btc", m.xp.tanh(x @ first), second)
    return (m.special.logsumexp(scores, -1) - m.special.softmax(scores, -1)[..., 0]).mean()


def gaussian_process(m, scale, x, y, noise):
    kernel = m.xp.exp(-((x[:, None] - x) ** 2) * scale) + m.xp.diag(noise)
    root = m.xp.linalg.cholesky(kernel)
    white = m.xp.linalg.solve(root, y)
    return white @ white / 2 + m.xp.log(m.xp.diag(root)).sum()


def oscillators(m, coupling, state):
    for _ in range(3):
        state = state + 0.1 * m.xp.sin(coupling @ state)
    return m.xp.linalg.norm(state)


PROGRAMS = {
    logistic_regression: [(3,), (7, 3), (7,)],
    perceptron: [(3, 4), (4, 5), (2, 6, 3)],
    gaussian_process: [(), (5,), (5,), (5,)],
    oscillators: [(4, 4), (4,)],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_agree_with_pytorch(device, program):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.2, 0.9, shape) for shape in PROGRAMS[program]]
    tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
    loss = program(SimpleNamespace(xp=torch, special=torch.special), *tensors)
    own = SimpleNamespace(**libraries(device))
    gradient = jit.grad(lambda *given: program(own, *given), tuple(range(len(arrays))))
    for _ in range(2):
        found = gradient(*map(device.put, arrays))
    for ours, theirs in zip(found, torch.autograd.grad(loss, tensors), strict=True):
        np.testing.assert_allclose(device.get(ours), theirs, rtol=1e-9, atol=1e-12)


# Of the matrices a (3 by 4), b (4 by 3) and s (3 by 3, diagonally dominant), the vectors u (3) and
# v (4), the stack t (2 by 3 by 3, like s), and the 0-d c. All elements are positive.
CALLS = """
a @ b, t @ a, a @ v, u @ t, u @ u, t @ t, t[:1] @ t, t @ u
xp.dot(t, t), a.dot(v), xp.dot(c, a), xp.inner(t, b), xp.vdot(a, b), xp.outer(a, u)
xp.tensordot(t, s), xp.tensordot(a, b, ([0, 1], [1, 0])), xp.tensordot(u, v, 0)
xp.einsum("bii->b", t), xp.einsum("...ij,jk", t, a), xp.einsum("i,ij,j", u, a, v)
xp.einsum(a, [1, 0]), xp.einsum("ij,ij->j", a[:1], a), xp.einsum("ij,k->k", a, u)
xp.kron(u, a), xp.cross(b, u), xp.subtract.outer(u, a), xp.linalg.matrix_power(s, -3)
xp.convolve(u, v), xp.convolve(v, v, "same"), xp.correlate(v[:2], u, "same"), xp.polyval(u, a)
xp.linalg.solve(s, u), xp.linalg.solve(s, a), xp.linalg.solve(t, t * t)
xp.linalg.inv(t), xp.linalg.det(t), xp.linalg.slogdet(-s)[1], xp.linalg.pinv(a)
xp.linalg.cholesky(t), xp.linalg.eigvalsh(s, "U"), xp.linalg.eigh(t)[1] ** 2
[x**2 for x in xp.linalg.svd(a, False)], xp.linalg.svd(b, False)[0] ** 2
[x**2 for x in xp.linalg.qr(b)], linalg.expm(s / 4)
[xp.linalg.norm(a, n) for n in (None, "fro", "nuc", 1, -2, xp.inf)], xp.linalg.norm(t, 2, (1, 2))
linalg.solve_triangular(s, u, lower=True), linalg.solve_triangular(s, a, "T", unit_diagonal=True)
xp.trace(t, 1, 2, 1), s.trace(), xp.diag(u, 1), xp.diag(a, -1), t.diagonal(0, 1, 2)
xp.sort(a, 0), xp.sort(b, None), xp.median(a, 1), xp.percentile(a, 40, axis=0), xp.ptp(a)
xp.tril(t), xp.tile(u, (2, 2)), a.T.reshape(-1), a.ravel("F"), xp.repeat(u, [2, 0, 3])
xp.rot90(a), xp.meshgrid(u, v), xp.atleast_2d(u, c), xp.concatenate([u, v] * 5), xp.full(3, c)
xp.pad(u, 7, "reflect"), xp.ascontiguousarray(a.T), xp.round(a, 1) * a, xp.delete(v, 1)
xp.full_like(a, c), a.conj()
special.logsumexp(a * 900, 1), special.log_softmax(a, 0), special.logit(a), special.xlogy(u, b)
special.gammaln(a), special.gamma(a), special.digamma(a), special.betaln(u, b), special.entr(a)
special.ndtr(a), special.ndtri(a), special.log_ndtr(a), special.erfinv(a), special.erfcx(a)
special.i0(a), special.i1(a), special.j0(a), special.j1(a), special.log_expit(a), xp.sinc(a - 0.5)
xp.cov(a, v), xp.corrcoef(b, rowvar=False), xp.average(a, 0, u), xp.gradient(a, 0.5)
xp.nanmean(xp.where(a > 0.5, a, xp.nan)), xp.nanmax(a, 0), xp.nan_to_num(a), xp.add.reduce(a)
xp.interp(a, xp.cumsum(u) / 2, u * u), xp.linspace(c, u, 5), xp.trapezoid(a, v)
xp.linalg.lstsq(b, v, rcond=None)[:2], xp.nanstd(a, 1, ddof=1), filled(s, u)
xp.dot(c, c), special.gammaln(c), xp.interp(c, xp.cumsum(u) / 2, u), xp.median(v), filled(a, 2)
""".strip().splitlines()
# CuPy lacks these, or takes no lists.
ON_THE_HOST = """
xp.array([[c, 1.0], [u[0] * c, v[1]]]), xp.array([u, u], ndmin=3), xp.mean([c, u[1]]), xp.float64(c)
xp.dot([c, 2, u[0]], s), xp.linalg.slogdet([[c, 3], [u[0], 1]])[1], xp.linalg.norm([c, u[0]])
xp.block([[s, a], [b, xp.eye(4)]]), xp.insert(u, 1, c), xp.linalg.multi_dot([a, b, u])
linalg.cho_solve(linalg.cho_factor(s), u), linalg.cho_solve((s, True), a), linalg.cholesky(s, True)
xp.linalg.solve(t, a), xp.linalg.solve(s, t), xp.linalg.solve(t, u)
linalg.solve(s, a), linalg.inv(s), linalg.det(s), linalg.toeplitz(u, v), linalg.block_diag(a, u)
scipy.spatial.distance.cdist(b, s), xp.logaddexp.reduce(a), special.logsumexp(a, b=v)
scipy.stats.norm.logpdf(a, v, c), scipy.stats.norm.sf(u), xp.polynomial.polynomial.polyval(a, u)
""".strip().splitlines()


def operands():
    rng = np.random.default_rng(1)
    shapes = {"a": (3, 4), "b": (4, 3), "s": (3, 3), "t": (2, 3, 3), "u": 3, "v": 4, "c": ()}
    found = {name: rng.uniform(0.1, 0.9, shape) for name, shape in shapes.items()}
    return found | {name: found[name] + np.diag([2, 3, 4]) for name in "st"}


def flattened(nest):
    return (
        [x for part in nest for x in flattened(part)] if isinstance(nest, tuple | list) else [nest]
    )


def slope(function, point, direction, step=1e-4):
    """By differences of the fourth order."""

    def at(n):
        return function({name: x + n * step * direction[name] for name, x in point.items()})

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


# Each line compiles about twenty kernels, so only a longer search takes them all.
@pytest.mark.parametrize("calls", (CALLS + ON_THE_HOST)[:: max(1, 13 // EFFORT)])
def test_calls_agree_with_differences(device, calls):
    if device.is_gpu and calls in ON_THE_HOST:
        pytest.skip("only NumPy and SciPy have these")
    modules = libraries(device)
    function, xp = eval(f"lambda a, b, s, t, u, v, c: ({calls})", dict(modules)), modules["xp"]
    rng = np.random.default_rng(2)
    point = {name: device.put(x) for name, x in operands().items()}
    first, second = (
        {k: device.put(rng.normal(size=x.shape)) for k, x in point.items()} for _ in "12"
    )
    weights = [device.put(rng.normal(size=x.shape)) for x in flattened(function(**point))]

    def loss(given):
        pairs = zip(flattened(function(**given)), weights, strict=True)
        return sum([(xp.sin(x / 8) * weight).sum() for x, weight in pairs])

    def along(gradients, direction):
        return sum([(gradients[name] * direction[name]).sum() for name in direction])

    gradient = jit.grad(loss)
    found = along(gradient(point), first)
    assert float(found) == pytest.approx(float(slope(loss, point, first, 1e-5)), rel=1e-7)
    if EFFORT > 1:
        found = along(jit.grad(lambda given: along(gradient(given), first))(point), second)
        expected = slope(lambda given: along(gradient(given), first), point, second, 1e-5)
        assert float(found) == pytest.approx(float(expected), rel=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: np.unwrap(a), "unwrap has no derivative"),
        (lambda a: np.pad(a, 1, "mean"), "pad has no derivative with mode='mean'"),
        (lambda a: np.pad(a, 1, constant_values=a[0, 0]), "pad has no derivative for this arg"),
        (lambda a: scipy.linalg.solve(a, a, assume_a="sym"), "solve has no derivative with these"),
    ],
)
def test_a_call_without_a_rule_is_named(function, message):
    with pytest.raises(jit.Error, match=message):
        jit.grad(lambda a: function(a).sum())(np.eye(2) + 1)

"""`grad`, `value_and_grad`, `vjp` and `custom_vjp`: their arguments, nesting and refusals."""

import inspect
import math
import pickle

import numpy as np
import pytest

import numbajit as jit

X = np.linspace(0.2, 1.3, 6)


def close(found, expected):
    found = found.detach().cpu().numpy() if hasattr(found, "detach") else found
    found = found if isinstance(found, np.generic) else jit.to_host(found)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def energy(x):
    return (x * x * x).sum()


def test_trees_argnums_and_aux(xp):
    def loss(parameters, count, x):
        y = parameters["w"] * x + parameters["rest"][0]
        return (y * y).sum() * count, {"y": y}

    traced = jit.value_and_grad(loss, (0, -1), has_aux=True)
    for shift in (0.5, 2.0):
        w, x = xp.asarray(X, "float32"), xp.asarray(X[::-1], "float32")
        (value, aux), (by_parameters, by_x) = traced({"w": w, "rest": [shift, None, x]}, 3, x)
        y = X * X[::-1] + shift
        close(value, 3 * (y * y).sum())
        close(aux["y"], y)
        close(by_parameters["w"], 6 * y * X[::-1])
        close(by_parameters["rest"][0], 6 * y.sum())
        close(by_parameters["rest"][2], 0 * X)
        close(by_x, 6 * y * X)
        assert by_parameters["rest"][1] is None
        assert value.dtype == by_x.dtype == "float32"


def test_floats_alone_and_nesting():
    def f(t):
        return math.sin(t) * t if t > 0 else t**3

    second = jit.grad(jit.grad(f))
    close(second(1.0), 2 * math.cos(1) - math.sin(1))
    close(second(-2.0), -12)
    close(jit.grad(second)(-2.0), 6)
    # The inner gradient must not take the outer variable for its own.
    close(jit.grad(lambda x: x * jit.grad(lambda y: x * y * y)(x))(3.0), 54)


def test_inside_and_around_jit(xp):
    calls = []

    @jit
    def step(x):
        calls.append(0)
        x -= 0.1 * jit.grad(jit(energy))(x)

    x, expected = xp.array(X), X.copy()
    for _ in range(3):
        step(x)
        expected -= 0.3 * expected**2
    close(x, expected)
    assert (
        len(calls) == 1 == step.explain(x).kernel_count == jit.grad(energy).explain(x).kernel_count
    )
    close(pickle.loads(pickle.dumps(jit.grad(energy)))(x), 3 * expected**2)


def test_gradients_share_no_memory():
    x, g = X.copy(), X.copy()
    first, second = jit.vjp(lambda a, b: a + b, x, x)[1](g)
    first += 1
    close(second, X)
    close(g, X)


def test_an_array_that_changes_after_its_use():
    def f(x, scale):
        total = (x * scale).sum()
        scale[:3] = 0
        scale.sort()
        return total + (x * x * scale).sum()

    traced, changed = jit.grad(f), np.sort(np.where(np.arange(6) < 3, 0, X[::-1]))
    for _ in range(2):
        close(traced(X, scale := X[::-1].copy()), X[::-1] + 2 * X * changed)
        close(scale, changed)


def test_a_long_loop_is_never_skipped_or_left_to_the_library():
    def f(x):
        for _ in range(60):
            x = x * 1.01
        return x.sum()

    close(jit.grad(f)(X), np.full(6, 1.01**60))


def test_vjp_keeps_what_the_forward_drew():
    generator = np.random.default_rng(0)

    def noisy(x):
        return x * generator.random(6), "aux"

    for _ in range(2):
        y, pullback, aux = jit.vjp(noisy, X, has_aux=True)
        close(pullback(X)[0], y)
        assert aux == "aux"
    with pytest.raises(ValueError, match=r"cotangent has \(2,\) where the shape \(6,\)"):
        pullback(X[:2])


@jit.rawkernel()
def _powers(x, n, out):
    if (i := jit.grid(1)) < x.size:
        out[i] = x[i] ** n


def _power(x, n):
    out = x * 0
    _powers[1, 32](x, n, out)
    return out


power = jit.custom_vjp(_power, nondiff_argnums=(1,))
power.defvjp(lambda x, n: (power(x, n), x), lambda n, x, g: (g * n * power(x, n - 1),))


def test_custom_vjp_of_a_raw_kernel(xp):
    x, f = xp.array(X), jit.grad(lambda x: power(2 * x, n=3).sum())
    close(f(x), 24 * X**2)
    close(jit.grad(lambda x: f(x).sum())(x), 48 * X)
    close(jit.vjp(lambda x: power(x, 2), x)[1](x)[0], 2 * X * X)


def test_custom_vjp_under_pytorch(torch_on):
    torch, x = torch_on.torch, torch_on.put(X).requires_grad_()
    for f in (lambda x: power(2 * x, 3), jit(lambda x: power(2 * x, 3))):
        [first] = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        close(first, 24 * X**2)
        close(torch.autograd.grad(first.sum(), x)[0], 48 * X)


def test_a_custom_vjp_must_be_given_all_that_takes_a_gradient(torch_on):
    def scaled(x, factor):
        own = jit.custom_vjp(lambda x: x * factor)
        own.defvjp(lambda x: (x * factor, None), lambda _, g: (g * factor,))
        return own(x).sum()

    x = torch_on.put(X)
    close(jit.grad(scaled)(x, x), X)
    with pytest.raises(TypeError, match="Pass that as an argument"):
        jit.grad(scaled, (0, 1))(x, x)
    with pytest.raises(TypeError, match="Pass it as one"):
        scaled(x.requires_grad_(), x * 2)


def test_pytorchs_ways_to_stop_a_gradient(torch_on):
    def f(x):
        with torch_on.torch.no_grad():
            scale, head = x * 2, x[:1]
        return (x * scale * x.detach() * head).sum()

    close(jit.grad(f)(torch_on.put(X)), 2 * X * X * X[0])
    with torch_on.torch.no_grad():
        close(jit.grad(f)(torch_on.put(X)), 2 * X * X * X[0])


def test_errors_for_invalid_values_do_not_stop_a_gradient():
    with np.errstate(all="raise"):
        close(jit.grad(energy)(X), 3 * X * X)


def _written_by_a_library(x):
    out = np.zeros(6)
    np.copyto(out, np.unwrap(x))
    return out.sum()


def _changes_its_argument(x):
    x[0] = 1
    return x.sum()


def _stored_and_read_unseen(x, kept=np.zeros(6)):  # noqa: B008
    kept[...] = x
    return pickle.loads(pickle.dumps(kept)).sum()


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (lambda x: x * 2, r"shape \(6,\), and must be one float"),
        (lambda x: x.argmax(), "int64 .* must be one float"),
        (lambda x: float(x[0]) * x[1], "Python number"),
        (lambda x: x[0].item() * x[1], "Python number"),
        (lambda x: sum(x.tolist()) * x[1], "Python number"),
        (lambda x: math.gamma(x[0]) * x[1], "Python number"),
        (lambda x: np.poly1d(x)(2.0) * x[1], "another object"),
        (lambda x: np.unwrap(x).sum(), "unwrap has no derivative"),
        (lambda x: abs(x * 1j).sum(), "complex"),
        (lambda x: np.fft.fft(x).real.sum(), "complex"),
        (lambda x: np.apply_along_axis(lambda row: row, 0, x).sum(), "cannot be followed"),
        (lambda x: _power(x, 2).sum(), "_powers writes to its arguments"),
        (_written_by_a_library, "copyto writes to its arguments"),
        (_changes_its_argument, "change a copy"),
        (_stored_and_read_unseen, "cannot be followed"),
    ],
)
def test_what_has_no_gradient_is_refused_at_the_users_line(f, text):
    with pytest.raises(jit.Error, match=text) as caught:
        jit.grad(f)(X.copy())
    assert caught.value.locations[-1].filename == inspect.getfile(energy)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (3, "asked for an int"),
        (np.arange(3), "an array of int64"),
        ({"name": "x", "w": X}, "a str"),
        (X * 1j, "complex128"),
        (X.view(np.recarray), "not recarray"),
    ],
)
def test_arguments_that_have_no_gradient(given, text):
    with pytest.raises(TypeError, match=text):
        jit.grad(energy)(given)


def test_what_no_gradient_reaches_may_be_anything():
    def f(x):
        try:
            jit.grad(lambda y: y)(x)
        except TypeError:
            print(f"{x[0]:.1f}", np.unwrap(x).sum() > 0)
        return (x * x).sum() * int(x[-1]) * (np.unwrap(x)[0] > 0)

    close(jit.grad(f)(X), 2 * X)


@pytest.mark.parametrize("positions", [(-1,), 1, ("n",)])
def test_nondiff_argnums_are_positions_from_the_start(positions):
    with pytest.raises(TypeError, match="nondiff_argnums must be a tuple of positions"):
        jit.custom_vjp(_power, positions)

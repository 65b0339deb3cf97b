"""Kernels under JAX's derivatives, compared with the same functions in `jax.numpy`."""

import numpy as np
import pytest

import numbajit as jit

jnp = pytest.importorskip("jax.numpy")


@jit.elementwise
def wave(x, w, n):
    return (jit.sin(x * w) if x > 0 else x * x) * n, x > 0


def plain_wave(x, w, n):
    return jnp.where(x > 0, jnp.sin(x * w), x * x) * n, x > 0


@jit.reduction(post=jit.sqrt)
def length(x):
    return x * x


def plain_length(x, axis=None):
    return jnp.sqrt((x * x).sum(axis))


@pytest.fixture
def agree(jax):
    """Compares `make(ours)` with `make(theirs)` on random arrays of some shapes, in float64."""

    def compare(make, ours, theirs, *shapes):
        rng = np.random.default_rng(0)
        arrays = [jnp.asarray(rng.normal(size=shape)) for shape in shapes]
        found, expected = (jax.tree.leaves(make(*each)(*arrays)) for each in (ours, theirs))
        for pair in zip(found, expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-10, atol=1e-11, strict=True)

    with jax.enable_x64(True):
        yield compare


def loss_of(wave, length):
    return lambda x, w: (length(wave(x, w, 2)[0], axis=-1) ** 3).sum()


TRANSFORMS = {
    "eager": lambda jax, f: jax.value_and_grad(f, (0, 1)),
    "traced": lambda jax, f: jax.jit(jax.grad(jit.jit(f), (0, 1))),
    "vmap of grad": lambda jax, f: jax.jit(jax.vmap(jax.grad(f, (0, 1)), (0, None))),
    "grad of vmap": lambda jax, f: jax.grad(
        lambda x, w: jax.vmap(f, (0, None))(x, w).sum(), (0, 1)
    ),
    "grad of grad": lambda jax, f: jax.jit(jax.grad(lambda x, w: jax.grad(f)(x, w).sum(), 1)),
    "hessian": lambda jax, f: jax.jit(jax.hessian(f, 1)),
    "jvp": lambda jax, f: lambda x, w: jax.jvp(f, (x, w), (x + 1, w)),
    "scan": lambda jax, f: jax.grad(
        lambda x, w: jax.lax.scan(lambda w, row: (w + jax.checkpoint(f)(row, w), None), w, x)[0][0]
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_compositions(jax, agree, name):
    def make(*functions):
        return TRANSFORMS[name](jax, loss_of(*functions))

    agree(make, (wave, length), (plain_wave, plain_length), (3, 5), (5,))


def test_a_batch_of_gradients_through_custom_operators(jax, agree):
    @jit.scan(op=lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), post=lambda total: total[1])
    def recurrence(decay, x):
        return decay, x

    def plain_recurrence(decay, x):
        return jax.lax.scan(lambda y, pair: (y * pair[0] + pair[1],) * 2, 0.0, (decay, x))[1]

    def make(recurrence, largest):
        return jax.jit(
            jax.vmap(jax.grad(lambda a, x: largest(recurrence(a, x)), (0, 1)), (None, 0))
        )

    largest = jit.reduction(op=lambda a, b: max(a, b))(lambda x: x)
    agree(make, (recurrence, largest), (plain_recurrence, jnp.max), (9,), (4, 9))


def test_a_backward_that_totals_columns_keeps_a_batch_apart(jax, agree):
    def make(scaled):
        gradient = jax.grad(lambda *args: (scaled(*args) ** 2).sum(), (0, 1))
        return jax.jit(jax.vmap(gradient, (0, None, 0)))

    def scaled(x, column, factor):
        return x * column * factor

    agree(make, (jit.elementwise(scaled),), (scaled,), (2, 1030, 64), (64,), (2, 1, 1))


def test_a_python_number_stays_weak_and_gets_a_gradient(jax):
    x = jnp.arange(4, dtype="bfloat16")
    value, slope = jax.value_and_grad(lambda w: wave(x, w, 1)[0].sum())(0.0)
    assert (value.dtype, slope.dtype, slope) == ("bfloat16", "float32", 6)


def test_numbajits_transforms_hand_over_to_jax(jax):
    @jit.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))

    def loss(x):
        return (clipped(x) * jnp.arange(3)).sum() + x @ x

    x = jnp.ones(3)
    for gradient in (
        jax.grad(loss),
        jax.grad(jit.jit(loss)),
        jax.jit(jit.grad(loss)),
        jit.grad(loss),
    ):
        assert gradient(x).tolist() == [2, 3, 3]
    assert jax.jit(lambda x: jit.vjp(loss, x)[1](2.0))(x)[0].tolist() == [4, 5, 5]


def test_what_has_no_derivative_is_an_error(jax):
    opaque = jit.extending.inline_ptx("mov.f32 $0, $1;", "float32(float32)", cpu=lambda x: x)
    with pytest.raises(jit.Error, match=r"derivative[\s\S]*test_jax_gradients"):
        jax.grad(lambda x: jit.elementwise(lambda x: opaque(x))(x).sum())(jnp.ones(3))

"""Kernels and traced functions inside `jax.jit` and `jax.vmap`."""

import numpy as np
import pytest
from oracle import assert_same, run_python

import numbajit as jit

jnp = pytest.importorskip("jax.numpy")


@jit.elementwise
def axpy(a, x, y):
    return a * x + y


@jit.reduction
def dot(x, y):
    return x * y


@jit.reduction(op=lambda a, b: a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b)
def argmax(x):
    return x, jit.index()


@jit.scan
def cumsum(x):
    return x


@jit.elementwise("int32 i, raw T table -> T")
def take(i, table):
    return table[i]


def integers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(0, 4, shape).astype(dtype)


def launches(jax, function, *args):
    text = jax.jit(function).lower(*args).as_text()
    assert "stablehlo.while" not in text
    return text.count("custom_call @xla_buffer_python")


def test_every_kind_of_kernel_runs_among_xlas_operations(jax):
    def f(p):
        y = axpy(2, p["x"] + 1, p["row"])
        return {"dot": dot(y, p["x"], axis=0) - 1, "rest": (argmax(y, axis=1), cumsum(y * 2))}

    x, row = integers(37, 131), integers(131)
    found, y = jax.jit(f)({"x": x, "row": row}), 2 * (x + 1) + row
    assert_same(found["dot"], (y * x).sum(0) - 1)
    assert_same(found["rest"][0][0], y.max(1))
    assert_same(found["rest"][0][1], y.argmax(1))
    assert_same(found["rest"][1], (y * 2).cumsum(1))


def test_scratch_memory_in_a_loop_whose_inputs_move(jax):
    def step(total, x):
        running = cumsum(x + 1)
        return total + dot(x, x), running[::1000]

    loop = jax.jit(lambda xs: jax.lax.scan(step, jnp.float32(0), xs))
    for turn in range(3):
        xs = integers(4, 300_001) + turn % 2
        total, running = loop(xs)
        assert_same(total, np.float32((xs * xs).sum(dtype="float64")))
        assert_same(running, (xs + 1).cumsum(1)[:, ::1000])


@pytest.mark.parametrize("compiled", [False, True])
def test_vmap_is_one_launch(jax, compiled):
    x, y, index = integers(5, 3, 7), integers(7), integers(3, 6, dtype="int32")
    vmap = jax.vmap
    cases = [
        (vmap(axpy, (None, 1, None)), (np.float32(3), x, y), (3 * x + y).swapaxes(0, 1)),
        (vmap(vmap(dot, (0, None)), (None, 0)), (x[0], x[:, 0]), x[:, 0] @ x[0].T),
        (vmap(lambda a: argmax(a)[1]), (x,), x.reshape(5, -1).argmax(1)),
        (vmap(lambda a: cumsum(a, axis=None)), (x,), x.reshape(5, -1).cumsum(1)),
        (vmap(take, (0, None)), (index, y), y[index]),
        (vmap(vmap(take), (None, 0)), (index, x), np.take_along_axis(x, index[None], 2)),
    ]
    for function, args, expected in cases:
        assert launches(jax, function, *args) == 1
        assert_same((jax.jit(function) if compiled else function)(*args), expected)


def test_empty_arrays_and_batches(jax):
    assert_same(jax.jit(dot)(integers(0), integers(0)), np.float32(0))
    assert_same(jax.vmap(dot)(integers(0, 3), integers(0, 3)), integers(0))


@pytest.mark.parametrize("x64", [False, True])
def test_types_are_those_of_a_plain_call(jax, x64):
    decayed = jit.elementwise(lambda x, rate: x * (1 - rate))
    scaled = jit.reduction("T x, T a -> T")(lambda x, a: x * a)
    with jax.enable_x64(x64):
        x = jnp.asarray(integers(9), "bfloat16")
        for function, args in (decayed, (x, 0.999)), (scaled, (x, 2.0)), (dot, (x > 1, x > 0)):
            assert_same(jax.jit(function)(*args), np.asarray(function(*args)))
        assert jax.jit(decayed)(x, 0.999).dtype == "bfloat16"
        assert jax.jit(decayed)(2.0, 0.5).dtype == jnp.asarray(2.0).dtype


def test_a_cast_that_numpy_cannot_do_works_undecorated():
    x = jnp.asarray([1.001, -2.5, 300.7], "float32")
    found = jit.bfloat16(x)
    assert found.dtype == jnp.bfloat16 and (found == x.astype(jnp.bfloat16)).all()


def test_a_traced_function_is_left_to_xla_but_its_kernels_run(jax):
    weights = jnp.asarray(integers(4, 4))

    @jit.jit
    def f(x):
        y = jit.if_then_else(x > 1, jit.exp(x), jit.max(jit.rsqrt(x + 1), 0.75))
        return axpy(2, jit.float32(jit.cast(4 * y, "int16")) @ weights, x)

    x = jnp.asarray(integers(3, 4))
    expected = np.asarray(f(x))
    assert launches(jax, f, x) == 1
    # The last has no tracer among its arguments, and yet each operation gives one.
    for found in jax.jit(f)(x), jax.vmap(f)(x), jax.jit(lambda: f(x))():
        assert_same(found, expected, ulps=4)


def test_globals_are_read_as_by_jaxs_own_functions(jax):
    factor = 2
    scale = jit.elementwise(lambda x: factor * x)
    compiled, x = jax.jit(lambda x: scale(x)), integers(2, 3)
    assert_same(compiled(x), 2 * x)
    assert_same(jax.vmap(scale)(x), 2 * x)
    factor = 3
    assert_same(compiled(x), 2 * x)
    assert_same(jax.vmap(scale)(x), 3 * x)
    assert_same(jax.jit(lambda x: scale(x))(x), 3 * x)


def test_an_exception_in_a_kernel_reaches_the_caller(jax):
    @jit.elementwise
    def checked(x):
        if x > 2:
            raise ValueError("too large")
        return x

    compiled = jax.jit(checked)
    assert_same(compiled(jnp.ones(3)), np.ones(3, "float32"))
    with pytest.raises(Exception, match="too large"):
        compiled(jnp.full(3, 4, "float32")).block_until_ready()


def test_refusals(jax):
    @jit.rawkernel
    def raw(x):
        pass

    @jit.elementwise
    def power(x, n: jit.Constexpr):
        return x**n

    x = jnp.ones(3)
    for function, message in [
        (lambda x: raw[1, 1](x), "Argument 'x' is a JAX tracer"),
        (lambda x: axpy(1, x, x, out=x), "cannot take out="),
        (lambda x: power(x, x[0]), "Argument 'n' is Constexpr, but JAX is tracing it"),
        (lambda x: axpy(1, x, x[:2]), "do not broadcast"),
        (lambda x: axpy(1, x, jax.random.key(0)), "not an array of numbers"),
    ]:
        with pytest.raises(jit.Error, match=message):
            jax.jit(function)(x)


def test_sharded_arrays(tmp_path):
    program = """
        import os
        os.environ["JAX_PLATFORMS"], os.environ["JAX_NUM_CPU_DEVICES"] = "cpu", "2"
        import jax, numpy as np, numbajit as jit

        times = jit.elementwise(lambda x, w: x * w)
        mesh, P = jax.sharding.Mesh(jax.devices(), ["rows"]), jax.P
        x, w = np.arange(12.0).reshape(4, 3), np.arange(3.0)
        sharded = jax.device_put(x, jax.NamedSharding(mesh, P("rows")))
        mapped = jax.shard_map(times, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
        for f in times, mapped:
            assert (jax.jit(f)(sharded, w) == x * w).all()
            assert (jax.jit(jax.grad(lambda w: f(sharded, w).sum()))(w) == x.sum(0)).all()
        with jax.set_mesh(jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,))):
            gradient = jax.grad(lambda x: times(x, w).sum())(jax.device_put(x, P("rows")))
            assert (np.asarray(gradient) == w).all()
    """
    run_python(program, tmp_path)

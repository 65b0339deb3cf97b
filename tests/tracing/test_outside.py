"""What a traced body reads from, and does to, the world outside it."""

import dataclasses
import tracemalloc
import types

import numpy as np
import pytest
from tracing.comparing import assert_alike, compare, floats

import numbajit as jit


def alike_over_time(scenario):
    """`scenario(decorator)` gives the same with `jit` as with a decorator that does nothing."""
    assert_alike(scenario(jit), scenario(lambda function: function))


def test_arrays_in_attributes_containers_and_defaults_stay_current(xp):
    def scenario(decorator):
        table, default = {"rows": [xp.ones(3)]}, xp.ones(3)

        class Base:
            def shifted(self, x):
                edge = xp.zeros(3)
                edge[1:] = x[:-1] if isinstance(x, xp.ndarray) else 0
                return edge

        class Model(Base):
            def __init__(self):
                self.weights, self.part = xp.ones(3), types.SimpleNamespace(bias=xp.arange(3.0))

            @property
            def doubled(self):
                return self.weights * 2

            @decorator
            def step(self, x, extra=default):
                self.weights *= 0.5
                sums = [row.sum() for rows in table.values() for row in rows]
                return (
                    super().shifted(x) * self.doubled + xp.exp(self.part.bias) + sum(sums) * extra
                )

        model, results = Model(), []
        for change in (
            lambda: None,
            lambda: model.part.bias.fill(2),
            lambda: table["rows"][0].fill(3),
            lambda: table["rows"].append(xp.ones(2)),
            lambda: default.fill(7),
            lambda: setattr(model.part, "bias", xp.zeros(3)),
        ):
            change()
            results.append(model.step(xp.arange(3.0)))
        return results, model.weights

    alike_over_time(scenario)


def test_a_counter_that_the_body_uses_is_never_stale():
    def scenario(decorator):
        class Schedule:
            steps = 0

            @decorator
            def decayed(self, x):
                self.steps += 1
                return x / self.steps

        schedule = Schedule()
        return [schedule.decayed(np.ones(2)) for _ in range(3)]

    alike_over_time(scenario)


def test_arrays_that_the_body_makes_may_change(xp):
    def ramp(x):
        steps = xp.linspace(0, 1, 3)
        for _ in range(3):
            x = x + steps
            steps += 1
        return x, steps

    compare(ramp, xp.asarray, floats(3))


def test_random_numbers_are_drawn_in_every_call():
    def scenario(decorator):
        outer = np.random.default_rng(1)

        @decorator
        def noisy(x, given):
            fixed = np.random.default_rng(5).random(3)
            return x + given.normal(size=3) * outer.random(), fixed, np.random.rand(2)

        @decorator
        def seeded(x):
            np.random.seed(4)
            return x + np.random.rand()

        np.random.seed(0)
        results = [noisy(np.ones(3), np.random.default_rng(seed)) for seed in range(3)]
        return results + [seeded(np.ones(3)) for _ in range(2)]

    alike_over_time(scenario)


def test_arrays_that_the_body_makes_are_released():
    @jit
    def walk(x):
        for _ in range(20):
            x = x + np.random.rand(len(x))
        return x

    walk(x := np.zeros(200_000))
    tracemalloc.start()
    walk(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.1 * x.nbytes


def test_exceptions_act_as_in_the_plain_function():
    def scenario(decorator):
        @decorator
        def risky(x, divisor):
            x += 1
            if divisor < 0:
                raise LookupError
            try:
                return x * (1 / divisor)
            except ZeroDivisionError:
                return x

        x = np.zeros(2)
        results = [risky(x, divisor).copy() for divisor in (2.0, 0.0, 4.0)]
        with pytest.raises(LookupError):
            risky(x, -1.0)
        return results, x

    alike_over_time(scenario)


def test_an_argument_that_is_given_twice_is_one_object():
    traced, x = jit(lambda a, b: a * 2 if a is b else a - b), np.ones(2)
    assert [traced(x, other)[0] for other in (x, x.copy(), x)] == [2, 0, 2]


def test_a_part_of_a_complex_array_cannot_go_stale():
    def doubled(z):
        real = z.real
        z *= 2
        return real + 0

    compare(doubled, np.asarray, np.ones(2, complex))


def test_gradients_and_modules_of_pytorch(torch_on):
    torch = torch_on.torch

    def scenario(decorator):
        torch.manual_seed(0)
        layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(1.0), torch.nn.Tanh())
        x = torch_on.put(floats(2, 4))
        layers, shared = layers.to(x.device), np.ones(4, "float32")
        layers[0](x).sum().backward()

        @decorator
        def step(x, rate):
            for parameter in layers.parameters():
                parameter.data -= rate * parameter.grad
            layers[0].bias.grad.zero_()
            return layers(x) * torch.as_tensor(shared, device=x.device)

        with torch.no_grad():
            results = [step(x, 0.1), step(x, 0.2)]
            layers.eval()
            return results, step(x, 0.1), [p.grad for p in layers.parameters()], shared

    alike_over_time(scenario)


def test_pytorchs_settings_and_reshapes(torch_on):
    torch, x = torch_on.torch, torch_on.put(floats(2, 2))
    product = jit(lambda x: (x @ x).sum())

    def casting(x):
        with torch.autocast(x.device.type):
            return x @ x

    assert product(x).dtype == torch.float32
    with torch.autocast(x.device.type):
        assert_alike(product(x), product.py_func(x))
    traced = jit(casting)
    for _ in range(4):
        assert_alike(traced(x), casting(x))
    traced = jit(reshaping := lambda x: ((y := x * 2).unsqueeze_(0), y + 1, x.t_() + 1, x)[1:])
    for _ in range(4):
        assert_alike(traced(x.clone()), reshaping(x.clone()))
    traced = jit(resizing := lambda x, out: (torch.add(x, x, out=out) is out, out + 1))
    for _ in range(4):
        assert_alike(traced(x, x.new_empty(0)), resizing(x, x.new_empty(0)))


def test_values_at_the_libraries_edges(torch_on, jax_on):
    def of_torch(x, z):
        large = torch_on.torch.tensor([2**25 + 1, 3], device=x.device)
        return large.masked_fill(x < 0, 0.0), x.lerp(x * 0 + 0.5, 1.0), z.conj() * z

    def of_jax(x, key):
        noise = jax_on.jax.random.normal(key, x.shape)
        return jax_on.jax.tree.map(lambda leaf: leaf + noise, [x, x]), x.astype("uint8")

    x = np.array([1e10, -1], "float32")
    compare(of_torch, torch_on.put, x, np.array([1 + 2j], "complex64"))
    traced = jit(of_jax)
    for seed in range(2):
        given = jax_on.put(np.array([-1, 300], "float32")), jax_on.jax.random.key(seed)
        assert_alike(traced(*given), of_jax(*given))


def test_equal_settings_of_different_types_do_not_share_a_trace():
    settings = dataclasses.make_dataclass("Settings", ["factor"], frozen=True)

    def scenario(decorator):
        scaled = decorator(lambda x, given: x * given.factor)
        return [scaled(np.arange(3), settings(factor)) for factor in (1, 1.0, True)]

    alike_over_time(scenario)

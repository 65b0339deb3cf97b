"""The gradients of random programs, with views, updates and branches, are PyTorch's."""

import itertools
import random
from functools import partial

import numpy as np
import pytest
from language.harness import define
from oracle import EFFORT

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")

# NumPy, CuPy and PyTorch all take these.
VIEWS = [
    *("{x}.swapaxes(0, -1)", "{x}[1:]", "{x}[..., ::2]", "{x}[None]", "{x}[-1:]", "{x}[..., 1:2]"),
    *("({x} + 0).reshape(-1)", "xp.flip({x}, ({axis},)) + 0"),
]
VALUES = [
    *("{x} + {y}", "{x} - {y} * n", "xp.tanh({x} * {y})", "xp.maximum({x}, {y})", "xp.sin({x})"),
    *("xp.where({x} > {y}, {x}, {k})", "abs({x}) / (1 + {y}**2)", "{x}.clip(-0.5, 0.7)", "{x} * 1"),
    *("xp.zeros_like({x}) + {k}", "({x} < {y}) * {x}", "{x}.sum({axis}, keepdims=True)"),
    *("{x} - xp.amax({x}, {axis}, keepdims=True)", "{x} * {y}.mean()", "xp.exp(-{x} * {x})"),
    *("{x} + int({y}.max())", "{x} * ({y}.argmax({axis}).sum() % 3)"),
]
OTHERS = [
    *("{x} @ {y}.swapaxes(0, -1) / 4", "xp.concatenate([{x}, {y}], {axis})", "{x}.cumsum({axis})"),
    *("xp.roll({x}, {k}, {axis})", "{x}[({y} > 0).sum(-1) % len({x})]"),
]
UPDATES = [
    *("{x} += {y} * 1", "{x} *= 0.5", "{x}[...] = {y} * 2", "{x}[1:] = {x}[:-1] + 1", "{x}[0] = n"),
    *("{x}[{x} > 0.5] = {k}", "{x}[..., ::2] -= {y}.mean()", "{x}[-1] *= {y}[0] + 0"),
]
CONDITIONS = ["{x}.sum() > 0.01", "n > 0.5", "({x} > {y} + 0.5).any()"]
NAMES = "abcde"


def _arguments(seed, data_seed):
    layout, data = random.Random(seed), np.random.default_rng([seed, data_seed])
    rows, columns = layout.choice([(4, 6), (6, 6), (2, 130), (70, 4)])
    shapes = [(rows, columns), (rows, columns), layout.choice([(columns,), (rows, 1)])]
    arrays = [np.asarray(data.normal(size=shape), order=layout.choice("CCF")) for shape in shapes]
    return *arrays, float(data.random())


def _by_autograd(function, put, arguments):
    *arrays, n = arguments
    tensors = [put(x).requires_grad_() for x in arrays]
    value = function(*tensors, n)
    found = value, *torch.autograd.grad(value, tensors, materialize_grads=True)
    return [x.detach().cpu().numpy() for x in found]


def _program(seed, length=9):
    """Each line is kept only if NumPy and PyTorch's autograd take it on every path."""
    rng, lines = random.Random(seed), ["a, b, c, d, e = p * 1, q + 0, r - 1, p * q, q / 2"]

    def filled(templates):
        numbers = {"k": rng.randint(-2, 3), "axis": rng.choice([0, -1])}
        return rng.choice(templates).format(x=rng.choice(NAMES), y=rng.choice(NAMES), **numbers)

    def statement():
        if rng.random() < 0.35:
            return filled(UPDATES)
        return f"{rng.choice(NAMES)} = {filled(rng.choice([VIEWS, VALUES, VALUES, OTHERS]))}"

    def source(lines):
        ending = "return sum(xp.sin(x + 1).sum() for x in (a, b, c, d, e, p[0]))"
        return "def kernel(p, q, r, n):\n    " + "\n".join([*lines, ending]).replace("\n", "\n    ")

    while len(lines) < length:
        line = statement()
        if rng.random() < 0.2:
            line = f"if {filled(CONDITIONS)}:\n    {line}\nelse:\n    {statement()}"
        tried = source(
            [*lines, line, "assert all(0 < len(x.ravel()) < 9999 for x in (a, b, c, d, e))"]
        )
        try:
            for data_seed in range(3):
                value = define(tried, xp=np)(*_arguments(seed, data_seed))
                oracle = define(tried, xp=torch)
                assert np.isclose(
                    _by_autograd(oracle, torch.tensor, _arguments(seed, data_seed))[0], value
                )
        except (ValueError, TypeError, IndexError, RuntimeError, AssertionError):
            continue
        lines.append(line)
    print(source(lines))  # shown if it fails
    return source(lines)


def _compare(source, seed, computed, data_seeds=(0, 1, 2, 0)):
    for data_seed in data_seeds:
        arguments = _arguments(seed, data_seed)
        expected = _by_autograd(define(source, xp=torch), torch.tensor, arguments)
        for found, wanted in zip(computed(arguments), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-9)


def _by_grad(xp, function):
    def computed(arguments):
        value, gradients = function(*map(xp.asarray, arguments[:3]), arguments[3])
        return [jit.to_host(xp.asarray(x)) for x in (value, *gradients)]

    return computed


@pytest.mark.parametrize("seed", range(EFFORT))
def test_grad(xp, seed):
    source = _program(seed)
    _compare(source, seed, _by_grad(xp, jit.value_and_grad(define(source, xp=xp), (0, 1, 2))))


@pytest.mark.parametrize("seed", range(100, 100 + EFFORT))
def test_vjp_and_a_live_function(seed):
    program, calls = define(source := _program(seed), xp=np), itertools.count()

    def live(p, q, r, n):
        return next(calls) * 0 + program(p, q, r, n)

    def split(p, q, r, n):
        value, pullback = jit.vjp(program, p, q, r, n)
        p[...] = 0  # the pullback must not notice
        return value, pullback(1.0)[:3]

    _compare(source, seed, _by_grad(np, jit.value_and_grad(live, (0, 1, 2))), (0, 1, 0, 2, 1, 2))
    if seed % 2:
        _compare(source, seed, _by_grad(np, split))


@pytest.mark.parametrize("seed", range(200, 200 + EFFORT))
def test_pytorchs_autograd(torch_on, seed):
    program, calls = define(source := _program(seed), xp=torch), itertools.count()
    traced = jit((lambda *given: next(calls) * 0 + program(*given)) if seed % 2 else program)
    _compare(source, seed, lambda arguments: _by_autograd(traced, torch_on.put, arguments))


@pytest.mark.skipif(EFFORT == 1, reason="needs NUMBAJIT_TEST_EFFORT")
@pytest.mark.parametrize("seed", range(300, 300 + EFFORT))
def test_second_derivatives(seed):
    source = _program(seed, length=5)
    program, oracle = define(source, xp=np), define(source, xp=torch)

    def slope(p, q, r, n):
        return np.sin(jit.grad(program)(p, q, r, n)).sum()

    def eager_slope(function, p, *rest):
        return torch.autograd.grad(function(p, *rest), p, create_graph=True)[0].sin().sum()

    expected = _by_autograd(
        partial(eager_slope, oracle), torch.tensor, given := _arguments(seed, 0)
    )
    for found in (
        _by_grad(np, jit.value_and_grad(slope, (0, 1, 2)))(given),
        _by_autograd(partial(eager_slope, jit(oracle)), torch.tensor, given),
    ):
        for own, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, wanted, rtol=1e-7, atol=1e-8)

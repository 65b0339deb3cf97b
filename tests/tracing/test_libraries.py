"""Each library's spellings fuse, and give that library's types and values."""

import itertools
import math

import numpy as np
import pytest
from tracing.comparing import compare, floats

import numbajit as jit

DTYPES = ["bool", "uint8", "int32", "float16", "float32"]


def _mixtures(m, x, y, n):
    return [
        *(x + y, x * 0.3, x / y, x * n, y + 1, x > y, x == n, x * y[0], m.maximum(x, y)),
        *(m.where(x > 0, y, 2.5), m.sqrt(x), x.sum(), y.prod(), (x * 1.0).mean(), x.any()),
    ]


def _samples(first, second):
    return np.array([0, 1, 3, 2]).astype(first), np.array([2, 1, 1, 3]).astype(second), 3


@pytest.mark.parametrize("types", list(itertools.combinations(DTYPES, 2))[::2], ids="-".join)
def test_numpys_and_cupys_types(xp, types):
    compare(lambda *given: _mixtures(xp, *given), xp.asarray, *_samples(*types), calls=1)


@pytest.mark.parametrize("types", list(itertools.combinations(DTYPES, 2))[1::2], ids="-".join)
def test_pytorchs_types(torch_on, types):
    torch = torch_on.torch
    compare(lambda *given: _mixtures(torch, *given), torch_on.put, *_samples(*types), calls=1)


@pytest.mark.parametrize("types", [("bool", "int32"), ("uint8", "float16"), ("int32", "float32")])
def test_jaxs_types(jax_on, types):
    numpy = jax_on.numpy
    compare(lambda *given: _mixtures(numpy, *given), jax_on.put, *_samples(*types), calls=1)


def test_the_functions_of_numpy_and_cupy(xp):
    def spelled(x):
        same = x.__array_namespace__() if xp is np else xp.get_array_module(x)
        y = xp.moveaxis(xp.expand_dims(xp.flip(x, 0), 0), 0, 1).squeeze(1).swapaxes(0, 1)
        y = xp.clip(same.hypot(y.T, xp.broadcast_to(x[0], x.shape)), 0.5, None)
        xp.multiply(x, xp.round(y), out=(z := xp.empty_like(x)))
        return xp.std(z, axis=1, ddof=1), xp.argmin(y, 1), xp.all(z, axis=1), xp.amax(z, 1)

    compare(spelled, xp.asarray, floats(5, 40), kernels=1)


def test_argmax_takes_the_first_and_nan_wins(xp):
    x = np.round(floats(40, 300))
    x[3, [17, 200]] = np.nan
    compare(lambda x: (x.argmax(1), x.argmin(0), x.T.argmax(), x.max(1)), xp.asarray, x)


def test_complex_numbers(xp):
    def spelled(z, x):
        return (z * z.conj() + x).real, abs(z) + z.imag, (z / 2j).mean(0), np.tanh(z), z.var()

    compare(spelled, xp.asarray, floats(4, 5) + 1j * floats(4, 5, seed=1), floats(5))


def test_numpys_scalars_do_not_change_in_place():
    def spelled(x):
        first, total, view = x[0], x.sum(), x[0, ...]
        kept = total
        total += 1
        x[0] = 9
        return first, kept, total, view, np.where(total > 0, 1, 2), x.dot(x) + 1

    compare(spelled, np.asarray, floats(4))


def test_pytorchs_spellings(torch_on):
    torch = torch_on.torch
    functional = torch.nn.functional

    def rows(x, gain):
        y = functional.layer_norm(functional.gelu(x), x.shape[-1:], gain, eps=1e-3)
        y = torch.softmax(y.relu() + x.var(dim=-1, keepdim=True), dim=-1).clamp(min=0.001)
        return y, x.max(dim=1), torch.mean(torch.erf(x).masked_fill(x < 0, 2), dim=1)

    def views(x, gain):
        y = x.view(5, 4, -1).permute(2, 0, 1).unsqueeze(1).transpose(0, 3).squeeze(1)
        return (y.flatten(1, 1).double() * gain[: x.size(0), None].expand(4, -1, 10)).to(torch.half)

    def adam(p, m, v, g, rate, step):
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p.addcdiv_(m, (v.sqrt() / math.sqrt(1 - 0.999**step)).add_(1e-8), value=-rate)
        p.add_(p, alpha=-rate * 0.01)

    def unfused(x, gain):
        y = torch.cat([x @ x.T, x], dim=1).sort(dim=1).values[:, ::2] // 1
        return y, torch.equal(x, x), x.sign(), torch.zeros(2, device=x.device) + x.std().item()

    compare(rows, torch_on.put, floats(5, 40), floats(40), kernels=1)
    compare(views, torch_on.put, floats(5, 40), floats(40), kernels=1)
    compare(unfused, torch_on.put, floats(5, 40), floats(40))
    arrays = [floats(50, seed=seed) ** 2 for seed in range(4)]
    traced = compare(adam, torch_on.put, *arrays, 0.1, 1, kernels=1)
    compare(traced, torch_on.put, *arrays, 0.2, 7)


def test_pytorchs_reductions_take_numpys_keywords(torch_on):
    def reduced(x):
        return (x + 1).sum(axis=1, keepdims=True), x.var(axis=1), x.max(axis=1, keepdims=True)

    compare(reduced, torch_on.put, floats(9, 4))
    with pytest.raises(TypeError, match="axis"):
        jit(lambda x: x.sum(dim=0, axis=1))(torch_on.put(floats(9, 4)))


def test_pytorchs_bfloat16_and_gradients(torch_on):
    torch, traced = torch_on.torch, jit(lambda x: (x * 0.3 + 1).sum(0))
    compare(traced, lambda x: torch_on.put(x).bfloat16(), floats(9, 4))
    x = torch_on.put(floats(9, 4)).requires_grad_()
    with torch.no_grad():
        assert torch.allclose(traced(x), traced.py_func(x))
    assert torch.allclose(*torch.autograd.grad(traced(x).sum(), x), torch.full_like(x, 0.3))
    with pytest.raises(jit.Error, match="Convert arrays outside"):
        jit(lambda x, y: x + y)(x.detach(), np.ones(4))


def test_jaxs_spellings(jax_on):
    jax, numpy = jax_on.jax, jax_on.numpy

    def fusing(x):
        y = x
        y += 1  # makes a new array
        return jax.nn.softmax(numpy.tanh(y) * x) + numpy.var(x, axis=1, keepdims=True), x.argmax(1)

    def unfused(x):
        return numpy.sort(x.at[0].set(2.0) @ x.T) + 1 if x.sum() > 0 else x.T

    compare(fusing, jax_on.put, floats(5, 40), kernels=1)
    traced = compare(unfused, jax_on.put, abs(floats(5, 40)), tolerance=1e-2)
    compare(traced, jax_on.put, -abs(floats(5, 40)))


def _assert_same_powers(function, *args):
    with np.errstate(invalid="ignore"):
        for got, expected in zip(jit(function)(*args), function(*args), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-3)
            assert got.dtype == expected.dtype
            assert (np.signbit(got) == np.signbit(expected))[np.asarray(expected) == 0].all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_power_to_a_half_is_a_root_only_where_numpys_is(dtype):
    def powers(x, p, q):
        return x**p, np.power(x, p), x**q, x ** (p + 1), x**0.5, np.power(x, 0.5), x[0] ** 0.5

    _assert_same_powers(powers, np.array([-np.inf, -0.0, -1, 4], dtype), 0.5, np.array(0.5, dtype))


def test_a_power_to_a_half_is_no_root_in_jax():
    jax = pytest.importorskip("jax", reason="needs JAX")
    x = jax.device_put(np.float32([-np.inf, -0.0, -1, 4]), jax.devices("cpu")[0])
    _assert_same_powers(lambda x, p: (x**0.5, x**p), x, 0.5)


def test_a_broadcast_view_stays_read_only():
    def views(x):
        same, wide = np.broadcast_to(x + 1, (3,)), np.broadcast_to(x + 2, (2, 3))
        bits = np.broadcast_to(x + 3, (3,)).view("int64")
        return same, wide[0], np.broadcast_to(x + 1j, (3,)).real, bits

    traced, x = jit(views), np.arange(3.0)
    for _ in range(2):
        for got, expected in zip(traced(x), views(x), strict=True):
            np.testing.assert_array_equal(got, expected)
            assert not got.flags.writeable and not expected.flags.writeable


def test_a_write_to_an_inference_tensor_raises(torch_on):
    torch = torch_on.torch

    def to_its_own(x):
        with torch.inference_mode():
            y = x * 2
        y[1:] = 0

    with torch.inference_mode():
        x = torch_on.put(floats(3))
        expected = x + 1
        assert torch.equal(jit(lambda x: x.add_(1))(x), expected)
    for function in (lambda x: x.add_(1), to_its_own):
        with pytest.raises(RuntimeError, match="inference tensor"):
            jit(function)(x)


def test_a_view_from_no_grad_requires_a_gradient_and_passes_none(torch_on):
    torch = torch_on.torch

    def function(p):
        with torch.no_grad():
            view, detached = p[1:], p.detach()[1:]
        return view, view.clone(), detached.clone(), view * p[1:]

    traced = jit(function)
    for _ in range(2):
        ours, theirs = (torch_on.put(np.float32([1, 2, 3])).requires_grad_() for _ in range(2))
        got, expected = traced(ours), function(theirs)
        assert [x.requires_grad for x in got] == [x.requires_grad for x in expected]
        for results in (got, expected):
            (results[1] + results[3]).sum().backward()
        assert torch.equal(ours.grad, theirs.grad)

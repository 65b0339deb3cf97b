"""Loads and stores that are not affine fuse, and give what the library gives."""

import numpy as np
import pytest
from language.harness import define
from tracing.comparing import assert_alike, compare

import numbajit as jit
from numbajit import pytree

# Each with the number of its kernels. `x` and `y` are 6 by 16, `i` has 5 indices below 6, and `k`
# has the shape of `x`.
NUMPY = {
    "xp.concatenate([x * 2, x + 1], 1)": 1,
    "xp.concatenate((x[:, :3], k, y[:, :0], y[:, ::-1]), axis=-1) * 2": 1,
    "xp.concatenate([x.T, y.T])[::-1, 1:] + 1": 1,
    "xp.concatenate([x, y]).sum(0)": 1,
    "(lambda z: z - z.max(1, keepdims=True))(xp.concatenate([x, -y], 1))": 1,
    "x * y + xp.concatenate(xp.split(-x, 2, -1)[::-1], -1)": 1,
    "xp.stack([x[:, ::2] - 1, x[:, 1::2] + 1], -1).reshape(6, 16) * y": 1,
    "xp.hstack([x[0], y[1]]), xp.vstack([x[0], y]), xp.column_stack([x[0], y[0]])": 3,
    "[part + 1 for part in xp.array_split(x, 4)]": 2,
    "(lambda p: p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])(xp.pad(x, 1))": 1,
    "xp.pad(x.T, ((0, 2), (4, 1)), constant_values=3)": 1,
    "xp.pad(x, (2, 3), 'edge') + xp.pad(y, (2, 3), 'reflect')": 1,
    "xp.pad(x, 5, 'symmetric') + xp.pad(y, 5, mode='wrap')": 1,
    "xp.roll(x, 1, 0) + xp.roll(x, -1, 0) + xp.roll(x, 1, 1) + xp.roll(x, -4, 1) - 4 * x": 1,
    "xp.roll(xp.roll(x.T, (3, 8), (0, 1)), 20, 0)[::-2], xp.roll(y, 7) + 1": 2,
    "xp.diff(x, 2, 0) * 2, xp.diff(k > 2)": 3,
    "xp.tile(x, (2, 1, 2)) + 1, xp.tile(y[0], 11) * 2": 2,
    "xp.repeat(x, 3, 1).sum(1) + y.repeat(2, 0)[3:9, 0]": 1,
    "xp.tril(x, 2) - xp.triu(y, -1), xp.tril(x.T)": 2,
    "x * xp.arange(16) + xp.arange(30, -18, -3, dtype='float32')": 1,
    "x[i] * 2 + y[0]": 1,
    "(x + y)[:, i - 6]": 1,
    "x[i[:, None], k[:5]].max(1)": 1,
    "x.reshape(2, 3, 16)[i % 2, :, i], x.reshape(2, 3, 16)[1, :, i]": 1,
    "x[..., None, k[:2]], x[i[i]]": 2,
    "x[xp.arange(6), y.argmax(1)]": 1,
    "xp.take(x, k) + 1, x.take(i, axis=1)": 2,
    "xp.take_along_axis(x - 1, k, 0), xp.take_along_axis(x, k[:1, :3], axis=1)": 2,
    "xp.roll(xp.concatenate([x[i], y]), 2, 0)[i + 3]": 1,
    "xp.bincount(k.ravel()), xp.bincount(i, x[0, :5] * 2, minlength=9)": 4,
}
NUMPY_UPDATES = [
    "x[i[:3]] = y[:3] * 2",
    "x[:, i] = 7",
    "x[::-1][i[:3], 2:] += x[:3, 2:]",
    "x[...] = xp.roll(x, 1, 0) + xp.roll(x, 1, 1)",
    "x += x[k, k]",
    "z = x + 1; xp.add.at(x, (k, k.T[:, :1].T), y * y); y[...] = z",
    "xp.add.at(k[2], k, 1)",
    "xp.maximum.at(x[1], k, y); xp.minimum.at(x[2], k, y)",
    "z = xp.zeros(6, 'float32'); xp.add.at(z, k, x); y[:, 0] = z",
]
PYTORCH = {
    "torch.cat([x * 2, x + 1], 1)": 1,
    "torch.cat((x.t(), k.t()), dim=0).softmax(-1)": 1,
    "x * y + torch.cat([-half for half in x.chunk(2, -1)[::-1]], -1)": 1,
    "torch.stack(x.unbind(0)[:3], 1) + 1, torch.vstack([x, y[0]])": 2,
    "[part * 2 for part in (*x.split(4), *torch.split(y, [1, 15], 1), x.narrow(1, -3, 2))]": 5,
    "F.pad(x, (1, -2, 0, 3), value=2.5) * 2": 1,
    "[F.pad(x[None], (2, 1, 1, 0), mode) for mode in ('reflect', 'replicate', 'circular')]": 1,
    "x.roll(1, 0) + torch.roll(y, (2, -3), (0, 1)) + x.flip(1), x.t().roll(5)": 3,
    "torch.diff(x, dim=0, prepend=y[:1])": 1,
    "x.repeat(2, 1, 3) + 1, x.t().tile(2), y.repeat_interleave(2, dim=0) * 2": 3,
    "x.tril() + torch.triu(y, 3)": 1,
    "x * torch.arange(0, 32, 2, device=x.device).float()": 1,
    "x[i - 3] * 2 + y[0], x.t()[:, i], x.view(2, 3, 16)[1, :, i]": 3,
    "F.embedding(k, x, padding_idx=0).sum(1)": 1,
    "F.layer_norm(torch.embedding(x, i) + y[1], (16,))": 1,
    "x.softmax(1).gather(1, k[:, :1]) * 2": 1,
    "torch.gather(x, 0, k[:4, :9]), x.index_select(1, i), x.take(k - 3)": 3,
    "F.one_hot(i, 8) * 2, F.one_hot(k)": 2,
    "x.index_add(0, i, y[:5] * 2, alpha=3)": 2,
    "torch.zeros_like(x).scatter_add(1, k, y * y), x.scatter(1, k[:, :2], 4.0)": 4,
    "torch.bincount(i), k[0].bincount(x[0], minlength=10)": 4,
}


def arguments(dtype="float32"):
    whole = np.random.default_rng(0).integers
    x, y = (whole(-9, 9, (6, 16)).astype(dtype) for _ in range(2))
    return x, y, np.array([4, 0, 3, 3, 1]), whole(0, 6, (6, 16))


def function_of(body, **names):
    return define(f"def kernel(x, y, i, k):\n    {body}", **names)


def assert_same_strides(traced, given):
    def layout(x):
        steps = x.stride() if hasattr(x, "stride") else x.strides
        return [step for step, extent in zip(steps, x.shape, strict=True) if extent > 1]

    assert pytree.mapped(layout, traced(*given)) == pytree.mapped(layout, traced.py_func(*given))


@pytest.mark.parametrize(("expression", "kernels"), NUMPY.items())
def test_numpys_spelling(xp, expression, kernels):
    function = function_of(f"return {expression}", xp=xp)
    traced = compare(function, xp.asarray, *arguments(), kernels=kernels)
    assert_same_strides(traced, list(map(xp.asarray, arguments())))


@pytest.mark.parametrize("statement", NUMPY_UPDATES)
def test_an_update(xp, statement):
    traced, ours, theirs = jit(function_of(statement, xp=xp)), arguments(), arguments()
    ours = list(map(xp.asarray, ours))
    assert all(step.kind == "kernel" for step in traced.explain(*ours).steps)
    traced(*ours), function_of(statement, xp=np)(*theirs)
    assert_alike(list(map(jit.to_host, ours)), list(theirs), 0)


@pytest.mark.parametrize(("expression", "kernels"), PYTORCH.items())
def test_pytorchs_spelling(torch_on, expression, kernels):
    torch = torch_on.torch
    function = function_of(f"return {expression}", torch=torch, F=torch.nn.functional)
    traced = compare(function, torch_on.put, *arguments(), kernels=kernels)
    assert_same_strides(traced, list(map(torch_on.put, arguments())))

"""Random chains of gathers, scatters, selections and scans, against PyTorch's autograd."""

import random

import pytest
from oracle import EFFORT

import numbajit as jit

torch = pytest.importorskip("torch")

# Each keeps the shape (4, 6). `a` and `b` are earlier values, and `{}` a small integer.
STEPS = [
    "a.roll({}, 0) * b",
    "a.roll(({}, -1), (1, 0)).sin()",
    "torch.cat([a[:, :{} + 1], b, a], 1)[:, 1:7]",
    "torch.stack([a, b], 1).reshape(8, 6)[::2] + b",
    "pad(a, (1, {}, -1, 1))[:, :6] + b",
    "pad(a[None], ({}, 2), 'reflect')[0, :, -6:]",
    "pad(a[None], (2, {}), 'circular')[0, :, :6] * b",
    "pad(a[None], (2, {}), 'replicate')[0, :, :6]",
    "a[:2].repeat(2, 1) * b[:, :2].repeat_interleave(3, 1)",
    "a.gather(1, index) - b",
    "a.gather(1, index[:, {}, None]) * b",
    "a.gather(0, index[:1] % 4) + b",
    "a.T[index[:, {}]].T.reshape(4, 4)[:, index[0] % 4]",
    "a[torch.arange(4, device=a.device), index[:, {}]][:, None] * b",
    "a.index_add(1, index[{}], b)",
    "a.scatter_add(1, index, b.cos())",
    "a.T.clone().index_copy(0, index[0].argsort()[:2], b.T[:2]).T",
    "a[a > -9].reshape(4, 6) * b[b > b.min()].mean()",
    "a + b[index[:, {}] < 9].cos()",
    "a.cumsum({} % 2).sin()",
    "a.cos().cumprod({} % 2)",
    "a.T.logcumsumexp({} % 2).T",
    "a.cummax({} % 2)[0] - b.cummin(1)[0]",
    "a.tril({}) + b.flip(0).diff(dim=1, prepend=a[:, :1])",
    "smooth(a, b[{}])",
    "a * length(b, axis={} % 2, keepdims=True)",
    "decayed(a, b, axis={} % 2)",
]
KERNELS = {
    "smooth": jit.elementwise(lambda x, y: jit.sin(x) * y if x > y else x),
    "length": jit.reduction(op=lambda a, b: jit.sqrt(a * a + b * b))(lambda x: x * x + 1),
    "decayed": jit.scan(op=lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), post=lambda t: t[1])(
        lambda x, y: (jit.cos(x), y)
    ),
}


def decayed(x, y, axis):
    totals = [y.select(axis, 0)]
    for at in range(1, x.shape[axis]):
        totals.append(totals[-1] * x.select(axis, at).cos() + y.select(axis, at))
    return torch.stack(totals, axis)


PLAIN = {
    "smooth": lambda x, y: torch.where(x > y, x.sin() * y, x),
    "length": lambda x, axis, keepdims: (x * x + 1).norm(dim=axis, keepdim=keepdims),
    "decayed": decayed,
}


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_random_chains(device, seed):
    rng, where = random.Random(seed), "cuda" if device.is_gpu else "cpu"
    steps = [rng.choice(STEPS).format(rng.randrange(4)) for _ in range(3)]
    body = "".join(f"    a, b = {step}, {rng.choice('ab')} + x\n" for step in steps)
    source = f"def f(x, y, index):\n    a, b = x, y\n{body}    return (a * b).sin().sum()"

    def defined(kernels):
        exec(source, scope := {"torch": torch, "pad": torch.nn.functional.pad, **kernels})
        return scope["f"]

    torch.manual_seed(seed)
    x, y = torch.randn(4, 6, dtype=torch.float64), torch.randn(6, 4, dtype=torch.float64).T
    x, y, index = x.to(where), y.to(where), torch.randint(6, (4, 6)).to(where)
    tracked = x.clone().requires_grad_(), y.clone().requires_grad_()
    expected = torch.autograd.grad(defined(PLAIN)(*tracked, index), tracked, materialize_grads=True)
    if seed % 2:
        got = jit.grad(defined(KERNELS), (0, 1))(x, y, index)
    else:
        result = jit(defined(KERNELS))(*tracked, index)
        got = torch.autograd.grad(result, tracked, materialize_grads=True)
    torch.testing.assert_close(got, expected, msg=lambda text: f"{text}\n{source}")

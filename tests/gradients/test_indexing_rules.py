"""Gradients of gathers, scatters, selections and the libraries' scans."""

import numpy as np
import pytest
from gradients.differences import check, normal
from oracle import EFFORT

import numbajit as jit

ORDER = 2 if EFFORT > 1 else 1
INDEX, LABELS = np.array([3, 0, 3, -1, 1, 3]), np.array([4, 0, 2, 2])


def pads(x, y, index, labels):
    modes = "constant", "edge", "wrap", "reflect", "symmetric"
    return tuple([np.pad(x, ((1, 2), (3, 0)), mode) * (n + 1) for n, mode in enumerate(modes)])


def added(x, y, index, labels):
    z = x * 2
    np.add.at(z, index, y[0] * x[index])
    return z


def assigned(x, y, index, labels):
    z = (x * x).T
    z[labels[:3], 1:] = y.T[:3]
    z[index[:2], 0] = 1.0
    return z * z[0]


def extremes(x, y, index, labels):
    z = x + 0
    np.maximum.at(z, labels[:3] // 2, y)
    np.minimum.at(z, labels[1:], y + 1)
    return z


def masked_writes(x, y, index, labels):
    z = x * 1.5
    z[x > 0] = np.log(x[x > 0])
    z[labels == 2] = y[:2]
    chosen = y[y > 0]
    chosen[0] = x[0, 0]
    return z, chosen


CASES = {
    "joins": lambda x, y, i, k: (
        np.concatenate([x, y, x * x]),
        np.stack([x[:3], y], -1) * y[..., None],
    ),
    "pads": pads,
    "rolls": lambda x, y, i, k: (np.roll(x, (1, -2), (0, 1)) * x, np.roll(y, 4) * y),
    "copies": lambda x, y, i, k: (
        np.tile(x, (3, 2)) * np.repeat(np.repeat(y, 4, 0), 2, 1),
        np.tril(x),
    ),
    "lookups": lambda x, y, i, k: (x[i] * y[0], x[:, i] * 2, x[i[:4], k], np.take(y, i)),
    "one from each row": lambda x, y, i, k: (
        np.take_along_axis(x, k[:, None], 1),
        np.bincount(k, x[:, 0]),
    ),
    "counted rows": lambda x, y, i, k: x[np.arange(3), k[:3]] * y[:, 0],
    "added": added,
    "assigned": assigned,
    "extremes": extremes,
    "pending selections": lambda x, y, i, k: (np.sqrt(x[x > 0]).mean(), (y * x[:3])[y < 0].max()),
    "selections": lambda x, y, i, k: (
        np.cumsum(x[x > 0] * y[0, 0]),
        x[k == 2] * y[:2],
        y[np.nonzero(y > 0)],
        y[y > 9] * x[0, 0],
    ),
    "masked writes": masked_writes,
    "scans": lambda x, y, i, k: (
        np.cumsum(x, 0),
        np.cumsum(y),
        np.cumprod(x * (k[:, None] > 0), 0),
    ),
    "accumulations": lambda x, y, i, k: (np.maximum.accumulate(x, 1), np.logaddexp.accumulate(y)),
}
# These use NumPy's own `arange`, or methods that CuPy's ufuncs lack.
ONLY_NUMPYS = "counted rows", "accumulations", "extremes"


@pytest.mark.parametrize("name", CASES)
def test_against_differences(device, name):
    if device.is_gpu and name in ONLY_NUMPYS:
        pytest.skip("this case is written for NumPy")
    check(device, CASES[name], normal((4, 5), (3, 5)), (INDEX, LABELS), ORDER)


def test_a_shift_that_changes_between_calls(device):
    [x] = normal(5)
    gradient = jit.grad(lambda x, w, shift: (np.roll(x, shift) * w).sum())
    for shift in (2, 0, -1):
        got = gradient(device.put(x), device.put(x), shift)
        np.testing.assert_array_equal(device.get(got), np.roll(x, -shift))


def test_transposes_that_are_no_scatter_fuse():
    def function(x, labels):
        joined = np.pad(np.concatenate([np.roll(x, 1, 1), x], 1), 1, "reflect")
        picked = np.take_along_axis(x, labels[:, None], 1)[:, 0] * x[np.arange(4), labels]
        return (joined * joined).sum() + picked.sum()

    assert "scatter" not in str(jit.grad(function).explain(*normal((4, 5)), LABELS))


def test_a_mask_must_fit():
    with pytest.raises(IndexError, match="boolean index did not match"):
        jit.grad(lambda x: x[x[:3, 0] > 0].sum())(*normal((4, 2)))


def torch_cases(torch):
    functional = torch.nn.functional
    return {
        "rearranging": lambda x, y, i, k: (
            torch.cat([x, y]).roll(2, 0).repeat(1, 2).repeat_interleave(2, 0),
            functional.pad(x, (2, -1, 0, 1)),
            functional.pad(y[None], (2, 1), "reflect"),
        ),
        "gathers": lambda x, y, i, k: (
            x.gather(1, k[:3, None]),
            x.gather(0, i.abs().reshape(3, 2)),
            y.index_select(1, k),
            functional.embedding(i.abs(), x),
        ),
        "scatters": lambda x, y, i, k: (x.index_add(0, k[1:], y), x.masked_select(x > 0)),
        "scans": lambda x, y, i, k: (x.cumsum(1), y.cumprod(0), x.cummax(0)[0], y.logcumsumexp(1)),
    }


@pytest.mark.parametrize("name", ["gathers", "rearranging", "scatters", "scans"][: EFFORT**2])
def test_under_pytorch(device, name):
    torch = pytest.importorskip("torch")
    where = "cuda" if device.is_gpu else "cpu"
    inputs = [torch.tensor(x, device=where, requires_grad=True) for x in normal((4, 5), (3, 5))]
    inputs += [torch.tensor(x, device=where) for x in (INDEX, LABELS)]
    function = jit(torch_cases(torch)[name])
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)
    if EFFORT > 1:
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


def test_ties_zeros_and_padding_follow_pytorch(device):
    torch = pytest.importorskip("torch")
    where = "cuda" if device.is_gpu else "cpu"

    def function(x, index):
        rows = torch.nn.functional.embedding(index, x, padding_idx=-2)
        return (x.cummax(1)[0] * x.cummin(0)[0] + x.cumprod(1)).sum() + rows.exp().sum()

    x = torch.tensor([[1.0, 1, 0, 2], [1, 0, 0, 3], [2, 2, 2, 2]], device=where, requires_grad=True)
    index = torch.tensor([1, 0, 1, 2], device=where)
    [expected] = torch.autograd.grad(function(x, index), x)
    torch.testing.assert_close(torch.autograd.grad(jit(function)(x, index), x)[0], expected)
    torch.testing.assert_close(jit.grad(function)(x.detach(), index), expected)


def test_of_two_values_for_one_place_only_the_one_that_stays_has_a_gradient():
    def total(values, index):
        z = values * 0
        z[index] = values
        return z.sum()

    values, index = np.array([1.0, 2, 4]), np.array([0, 0, 1])
    steps = [total(values + step, index) - total(values, index) for step in np.eye(3)]
    assert jit.grad(total)(values, index).tolist() == steps == [0, 1, 1]

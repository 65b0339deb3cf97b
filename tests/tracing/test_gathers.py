"""Loads and stores that are not affine fuse, and give what the library gives."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from language.harness import define
from tracing.comparing import assert_alike, compare, floats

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
    "xp.pad(x.reshape(4, 8, 3), ((1, 0), (2, 3), (0, 0)), 'edge')[:, ::-1] * 2": 1,
    "xp.tile(xp.pad(xp.roll(x.reshape(4, 8, 3), 2, 1), ((0, 0), (2, 1), (0, 0))), (2, 2, 1))": 1,
    "xp.diff(x, 2, 0) * 2, xp.diff(k > 2)": 3,
    "xp.tile(x, (2, 1, 2)) + 1, xp.tile(y[0], 11) * 2": 2,
    "xp.repeat(x, 3, 1).sum(1) + y.repeat(2, 0)[3:9, 0]": 1,
    "xp.tril(x, 2) - xp.triu(y, -1), xp.tril(x.T)": 2,
    "x * xp.arange(16) + xp.arange(30, -18, -3, dtype='float32')": 1,
    "xp.arange(16.0) * x, k + xp.arange(1, 33, step=2)": 2,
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
    "x.index_copy(1, i[:3], y[:, :3] * torch.arange(3.0, device=x.device))": 2,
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


@pytest.mark.parametrize(
    "expression",
    [
        "xp.concatenate([x * 2, k], 1) + xp.roll(xp.tile(y, 2), 3, 1)",
        "xp.pad(xp.diff(xp.stack(xp.split(x, 2)), axis=1), 1, 'edge') * xp.arange(18)",
        "xp.tril(xp.repeat(x, 2, 0))",
    ],
)
def test_jaxs_spelling(jax_on, expression):
    function = function_of(f"return {expression}", xp=jax_on.numpy)
    compare(function, jax_on.put, *arguments(), kernels=1)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex64"])
def test_any_type_of_element(xp, dtype):
    def function(x, y, i, k):
        y[i[:3]] = x[:3]
        return xp.concatenate([xp.roll(xp.tril(x), 8, 1), xp.pad(y[i], ((1, 0), (0, 0)))], 1)

    compare(function, xp.asarray, *arguments(dtype), kernels=2)


def test_numbers_and_lists_among_the_arrays():
    def function(x, shift):
        edges = np.concatenate(([0], x[0], [shift])), np.diff(x, prepend=0.5), np.append(x, [1, 2])
        return edges, x[:, [2, 0, -1]], np.roll(x, shift, 0), x.take([9, -20], mode="clip")

    traced = jit(function)
    for shift in (1, -8, 3):
        compare(traced, np.asarray, floats(5, 3), shift)


@pytest.mark.parametrize(("count", "bins"), [(50_001, 100), (50_001, 5000), (3000, 20_000)])
def test_many_values_into_bins(xp, count, bins):
    def function(totals, index, x):
        xp.add.at(totals[::-1], index, x * x)
        return xp.bincount(index, minlength=bins)

    index = np.random.default_rng(0).integers(0, bins, count)
    compare(function, xp.asarray, np.ones(bins, "float32"), index, (index % 5).astype("float32"))


@pytest.mark.parametrize("shape", [(300, 1100), (700, 3, 50)])
def test_threads_share_a_large_scatter_and_keep_its_order(shape):
    def function(x, y, rows, columns):
        np.add.at(x, rows, y)
        y[:, columns] = x * 2

    x, whole = floats(*shape), np.random.default_rng(0).integers
    indices = (whole(0, extent, extent) for extent in shape[:2])
    compare(function, np.asarray, x, floats(*shape, seed=1), *indices, kernels=2, tolerance=0)


def test_of_two_values_for_one_place_the_later_stays():
    def function(x, index, values):
        x[0][index.T] = values.T[::-1]
        x[1][index[::-1]] = values[:, ::-1]
        x[2][index[::-1, 0]] = values[::-1, 0]

    index = np.random.default_rng(0).integers(-5, 5, (300, 200))
    compare(function, np.asarray, floats(3, 5), index, floats(300, 200), tolerance=0)


def test_pieces_are_views_and_the_rest_are_copies(xp):
    x = xp.arange(12.0).reshape(3, 4)
    function = lambda x, i: (xp.split(x, 2, 1)[1], xp.concatenate([x]), xp.roll(x, 0, 0), x[i])
    piece, *copies = jit(function)(x, xp.arange(3))
    x += 1
    assert (piece == x[:, 2:]).all()
    assert all((copy == x - 1).all() for copy in copies)


def test_an_argument_that_overlaps_the_table(xp):
    def function(x, part, i):
        part[...] = x[i]
        xp.add.at(part, i % 2, x[:4])

    ours, theirs, i = xp.arange(6.0), np.arange(6.0), np.array([5, 1, 2, 0])
    jit(function)(ours, ours[1:5], xp.asarray(i))
    theirs[1:5] = theirs[i]
    np.add.at(theirs[1:5], i % 2, theirs[:4].copy())
    assert jit.to_host(ours).tolist() == theirs.tolist()


def _assert_fails_alike(function, put, bad):
    """In a first call and in a replay: the same error, after the same writes."""
    for good_calls in (0, 2):
        traced, outcomes = jit(function), []
        for _ in range(good_calls):
            traced(*map(put, arguments()))
        for call in (traced, function):
            x, y, i, k = arguments()
            i[2] = k[2, 1] = bad
            given = list(map(put, (x, y, i, k)))
            with pytest.raises((IndexError, ValueError, RuntimeError)) as caught:
                call(*given)
            outcomes.append((caught.type, str(caught.value), given))
        assert_alike(*outcomes)


@pytest.mark.parametrize(
    ("statement", "bad"),
    [
        ("x[i][:1]", 6),
        ("x[:, i]", -17),
        ("x[i + 1] = 0", 5),
        ("np.take(x, k)", 2**40),
        ("np.take_along_axis(x, k, 0)", 6),
        ("np.add.at(x, i, 1)", -(2**63)),
        ("np.bincount(i)", -1),
        ("x[np.arange(7)] if i[2] > 5 else 0", 6),
    ],
)
def test_a_bad_index_raises_numpys_error_at_its_line(statement, bad):
    _assert_fails_alike(function_of(f"y += 1; {statement}; y += 1", np=np), np.asarray, bad)


@pytest.mark.parametrize(
    ("statement", "bad"),
    [
        ("x[i]", 6),
        ("F.embedding(i, x)", -1),
        ("x.gather(1, k)", -1),
        ("x.index_select(0, i)", 6),
        ("F.one_hot(i, 6)", 6),
        ("x.index_add(0, i, y[:5])", 6),
        ("x.scatter_add(0, k, y)", -1),
    ],
)
def test_a_bad_index_raises_pytorchs_error_at_its_line(statement, bad):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    function = function_of(f"y += 1; {statement}; y += 1", F=torch.nn.functional)
    _assert_fails_alike(function, torch.tensor, bad)


def test_the_body_can_catch_a_bad_index():
    @jit
    def rows_or_none(x, i):
        try:
            return x[i] * 2
        except IndexError:
            return None

    for i in ([0, 1], [0, 3], [-3, 2]):
        compare(rows_or_none, np.asarray, floats(3, 4), np.array(i))


def test_cupys_indices_wrap_around(gpu):
    x, _, i, _ = arguments()
    compare(lambda x, i: x[i * 5 - 9] + 1, gpu.cupy.asarray, x, i, kernels=1)


def test_a_bad_index_on_pytorchs_gpu_is_a_device_side_assert(gpu):
    pytest.importorskip("torch", reason="needs PyTorch")
    script = "import torch; from numbajit import jit; x = torch.ones(4, 8, device='cuda')\n"
    script += "print(jit(lambda x, i: x[i] * 2)(x, torch.tensor([1, 4], device='cuda')).sum())"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode and "device-side assert" in ended.stderr


def test_another_shape_needs_no_new_kernel(empty_cache, builds):
    traced = jit(lambda x, i: np.concatenate([np.roll(x, 1, 1)[i], x[i] * 2], 1))
    traced(floats(50, 37), np.arange(20))
    count = len(builds)
    compare(traced, np.asarray, floats(90, 41), np.arange(30))
    assert len(builds) == count


@pytest.mark.parametrize(
    "body",
    [
        "x[i] += 1",
        "x[i] = y",
        "np.add.at(x, i, y)",
        "x[...] = np.roll(x, 1, 0)",
        "return np.tile(x, 10)",
        "return np.stack([x, y], -1).reshape(len(x), -1)",
        "return np.exp(x)[i[:5]], x[i].sum(0)",
        "return np.bincount(k.ravel(), x.ravel())",
    ],
)
def test_peak_memory_is_no_higher(body):
    function, i = function_of(body, np=np), np.arange(4000)[::-1]
    given = floats(4000, 64), floats(4000, 64, seed=1), i, np.tile(i % 7, (64, 1))

    def peak(call):
        call(*given)
        tracemalloc.start()
        try:
            call(*given)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(jit(function)) <= peak(function) + given[0].nbytes // 100

"""Selection by a mask and `nonzero` under `jit`, whose lengths change from call to call."""

import copy
import tracemalloc

import numpy as np
import pytest
from tracing.comparing import assert_alike, compare, floats

import numbajit as jit
from numbajit.tracing.capture.trace import Trace


@pytest.fixture
def traces(monkeypatch):
    """An item for each trace that is started."""
    started, start = [], Trace.__init__
    monkeypatch.setattr(Trace, "__init__", lambda *args: started.append(start(*args)))
    return started


def at_many_lengths(function, put, traces, builds, shape=(40, 30), kernels=None):
    """The results are right for any share of positive elements, with one trace in all."""
    x = floats(*shape)
    traced = compare(function, put, x, kernels=kernels, calls=1)
    counts = len(traces), len(builds)
    for shift in (-1, 0.5, 9):
        compare(traced, put, x + np.float32(shift), calls=1)
    assert (len(traces), len(builds)) == counts


@pytest.mark.parametrize("shape", [(1,), (9000,), (70, 50)], ids=str)
def test_work_after_a_selection_fuses(xp, traces, builds, shape):
    at_many_lengths(lambda x: x[x > 0] * 2, xp.asarray, traces, builds, shape, kernels=2)


@pytest.mark.parametrize("dtype", ["bool", "complex128"])
def test_none_and_all_of_any_type(xp, dtype):
    x, traced = floats(2000).astype(dtype), jit(lambda x, mask: x[mask])
    for mask in (np.zeros(2000, bool), np.ones(2000, bool), np.arange(2000) == 1999):
        compare(traced, xp.asarray, x, mask, calls=1)


def test_elements_come_in_c_order(xp):
    compare(lambda x, y: x.T[x.T > y][::2], xp.asarray, floats(45, 70), floats(45))
    compare(lambda x: x[::-1, 1:][x[:, 1:] > 0], xp.asarray, floats(45, 70), kernels=2)


def test_nonzero(xp, traces, builds):
    def every(x):
        return np.nonzero(x > 0), np.flatnonzero(np.maximum(x, 0)), np.where(x[0] > 0)[0] + 1

    at_many_lengths(every, xp.asarray, traces, builds, kernels=7)


def _updated(x):
    x[x > 0] += 1
    x[x < 0] = x[x < 0] * 3
    return x


def _written_meanwhile(x):
    kept = x[x > 0]
    x *= 2
    x[0] = 7
    return kept, np.sort(x[1]), kept * 2


def _changed_through_a_view(x):
    kept = x[x > 0]
    view = kept[1:]
    kept += 1
    view *= 2
    return kept


def _counted(x):
    kept = x[x > 0]
    return kept.sum() / len(kept), kept.size, kept.shape[0], kept.ndim, kept.dtype.name


def _scattered(x):
    rows, columns = np.nonzero(x > 0)
    result = np.zeros_like(x)
    result[rows, columns] = x[rows, columns] + rows
    return result


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x: x[x > 0] * (x + 1)[x > 0], 2),
        (lambda x: np.extract(x > 0, x).astype("float64"), 2),
        (lambda x: np.compress(x[0] > -1, x[1]), 2),
        (lambda x: (x[x > 0].sum(), x[x > 0].mean(), np.max(x[x > 0]), (x[x > 0] < 2).all()), None),
        (lambda x: x[x > 0] - x[x > 0].mean(), None),
        (lambda x: x[x > x.min()], None),
        (_updated, 1),
        (_written_meanwhile, None),
        (_changed_through_a_view, None),
        (_counted, None),
        (_scattered, None),
        (lambda x: np.diff(np.sort(x[x > 0])).cumsum(), None),
        (lambda x: np.concatenate([x[x > 0], x[x < -1]]) * 2, None),
        (lambda x: x - x[x[:, 0] > -1].mean(0), None),
        (lambda x: x[:, x[0] > 0] * 2, None),
        (lambda x: np.unique(np.round(x)), None),
        (lambda x: np.argwhere(x > 0), None),
        (lambda x: (5.0 in x[x > 0], np.exp(x[x > 0]).sum()), None),
    ],
)
def test_nothing_is_traced_anew(traces, builds, function, kernels):
    at_many_lengths(function, np.asarray, traces, builds, kernels=kernels)


def test_a_reduction_of_a_selection_is_one_kernel(xp):
    compare(lambda x: (x[x > 0] ** 2).sum(), xp.asarray, floats(3000), kernels=1)


def test_a_selection_reaches_code_that_is_not_traced():
    compare(lambda x: copy.copy(x[x > 0]) + 1, np.asarray, floats(30))


def test_a_mask_and_values_that_read_no_array(device):
    compare(lambda x: (x[np.ones_like(x, bool)], np.ones_like(x)[x > 0]), device.put, floats(30))


def test_a_selection_may_be_reshaped_in_place():
    def column(x):
        kept = x[x > 0]
        kept.shape = -1, 1
        return kept, kept.ndim

    compare(column, np.asarray, floats(30))


def test_in_a_loop(device):
    def relax(x):
        for _ in range(40):
            x[x > 1] -= 0.1
            x += x[x < 0].sum() * 1e-3 + len(x[x > 0]) * 1e-4
        return x

    compare(relax, device.put, floats(40, dtype="float64"))


def test_what_is_not_selected_cannot_raise(xp):
    def raised(base, exponent):
        mask = exponent > 0
        base[mask] = base[mask] ** exponent[mask]
        return base[mask] ** exponent[mask], (2 ** exponent[mask]).sum()

    compare(raised, xp.asarray, np.arange(6), np.arange(-3, 3))


def test_errors_are_numpys():
    traced = jit(lambda x: x[x > 0].max())
    assert traced(np.arange(3.0)) == 2
    with pytest.raises(ValueError, match="zero-size"):
        traced(-np.arange(3.0))
    with pytest.raises(IndexError, match="boolean index did not match"):
        jit(lambda x: x[x[1:] > 0])(np.arange(3.0))
    with pytest.raises(ValueError, match="broadcast"):
        jit(lambda x: x[x > 0] + x[x > 2])(np.arange(5.0))


def test_python_may_branch_on_a_length_and_loop_over_the_elements():
    @jit
    def total(x):
        kept = x[x > 0]
        return sum(float(value) for value in kept) if len(kept) else None

    assert [total(np.array(x)) for x in ([1.0, -2, 3], [-1.0] * 3, [5.0, 0, 0])] == [4, None, 5]


def test_our_own_functions_take_a_selection(torch_on):
    squared = jit.elementwise(lambda x: x * x)
    traced = jit(lambda x: (squared(x[x > 0]), jit.exp(x[x > 0].flip(0))))
    for x in (torch_on.put(floats(20, seed=seed)) for seed in range(2)):
        assert_alike(traced(x), (x[x > 0] ** 2, x[x > 0].flip(0).exp()))


def test_in_a_live_function(traces, builds):
    seen = []

    def logged(x):
        seen.append(len(seen))
        return x[x > 0] * 2, np.nonzero(x > 0)

    traced = jit(logged)
    counts = []
    for shift in np.arange(-1, 2, 0.5, dtype="float32"):
        compare(traced, np.asarray, floats(50) + shift, calls=1)
        counts.append((len(traces), len(builds)))
    assert counts[-1] == counts[2], counts  # the first calls find out that it is live


def test_selections_that_are_dropped_are_freed():
    @jit
    def medians(x):
        return [np.median(x[x > limit]) for limit in (-9.0, -8.0, -7.0, -6.0, -5.0, -4.0)]

    medians(x := floats(200_000))
    tracemalloc.start()
    medians(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * x.nbytes


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x: x[x > 0].relu().double() * 2, 2),
        (lambda x: x.masked_select(x[0] > -1), 2),
        (lambda x: (x > 0).nonzero(as_tuple=True), 3),
        (lambda x: ((x[0] > 0).nonzero(), (x > 0).nonzero()), None),
        (lambda x: (x[x > 0].mean(), x[x > 0].numel(), x[x > 0].shape[0], x[x > 0].size(0)), None),
        (lambda x: (*x[x > 0].shape, *x[x > 0].size()), None),
        (_updated, 1),
    ],
)
def test_pytorch(torch_on, traces, builds, function, kernels):
    at_many_lengths(function, torch_on.put, traces, builds, kernels=kernels)


def test_a_shape_that_is_returned_is_pytorchs(torch_on):
    shape = jit(lambda x: x[x > 0].shape)(torch_on.put(np.arange(4.0)))
    assert type(shape) is torch_on.torch.Size and shape == (3,)


def test_a_long_selection(gpu):
    x = gpu.cupy.random.default_rng(0).standard_normal(30_000_001, dtype="float32")
    assert gpu.cupy.array_equal(jit(lambda x: x[x > 0] * 2)(x), x[x > 0] * 2)

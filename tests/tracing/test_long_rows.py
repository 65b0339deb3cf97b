"""Rows as long as a vocabulary: one-pass totals, rows held in 16 bits, ragged ends and clusters."""

import numpy as np
import pytest
from tracing.comparing import assert_alike, compare, floats

import numbajit as jit
from numbajit.backends.cpu import CpuBackend
from numbajit.schedules.gpu import multipass_rows
from numbajit.tracing.one_pass import LONGEST_PLAIN_ROW

LONG = LONGEST_PLAIN_ROW + 8


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def log_sum_exp(x):
    largest = x.max(-1)
    return largest, np.log(np.exp(x - largest[:, None]).sum(-1)) + largest


def _awkward_rows(length, dtype):
    x = 10 * floats(10, length, dtype=dtype)
    x[0, : length - 3] = x[1] = x[2, 1::2] = -np.inf
    x[3, 5] = x[4, -1] = x[4, 0] = np.inf
    x[5, length // 2] = np.nan
    x[6] = np.finfo(dtype).min
    x[7, :100], x[7, -9] = np.finfo(dtype).min, np.finfo(dtype).max
    x[8] = np.sort(x[8]) + 1000
    return x


@pytest.mark.parametrize(
    ("function", "dtype"), [(softmax, "float32"), (log_sum_exp, "float32"), (softmax, "float64")]
)
def test_the_maximum_and_the_sum_take_one_pass(xp, function, dtype):
    x = _awkward_rows(LONG + 3, dtype)
    traced = compare(function, xp.asarray, x, kernels=1, calls=1)
    text = str(traced.explain(xp.asarray(x)))
    assert "max and sum of exp" in text
    assert "= sum" not in text


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.exp(x - y.max(1, keepdims=True)).sum(1),
        lambda x, y: np.exp(x - x.max(1)[::-1, None]).sum(1),
        lambda x, y: np.exp(x - x.max()).sum(1),
        lambda x, y: np.exp(x - x.min(1, keepdims=True)).sum(1),
        lambda x, y: np.exp(x.max(1, keepdims=True) - x).sum(1),
        lambda x, y: np.exp(x - x.astype("float16").max(1, keepdims=True)).sum(1),
    ],
)
def test_other_sums_of_exponentials_are_left_alone(function):
    x, y = floats(2, LONG), floats(2, LONG, seed=1)
    assert "max and sum" not in str(compare(function, np.asarray, x, y, calls=1).explain(x, y))


@pytest.fixture
def teams(monkeypatch):
    """The teams that a test's kernels are planned with."""
    found, team_for = [], multipass_rows.team_for
    monkeypatch.setattr(
        multipass_rows, "team_for", lambda *sizes: found.append(team_for(*sizes)) or found[-1]
    )
    return found


def _normalised(x, gain):
    wide = x.astype("float32")
    centred = wide - wide.mean(-1, keepdims=True)
    largest = abs(centred).max(-1, keepdims=True)
    return (centred / largest * gain).astype(x.dtype), largest


# The length, the dtype, how far off alignment the rows start, and the most blocks in a cluster.
_ROWS = {
    "packed": (4096, "float16", 0, 8, (1, True)),
    "ragged": (5003, "float16", 0, 8, (1, True)),
    "shifted": (4096, "float32", 1, 8, (1, True)),
    "a cluster": (128256, "float16", 0, 8, (8, True)),
    "a ragged cluster": (20011, "float32", 0, 8, (3, True)),
    "no clusters": (70001, "float16", 0, 1, (1, False)),
    "too long for a cluster": (70001, "float32", 0, 2, (2, False)),
}


@pytest.mark.parametrize("name", _ROWS)
@pytest.mark.parametrize("xp", ["gpu-schedule-on-cpu", "cupy-gpu"], indirect=True)
def test_each_kind_of_team(xp, monkeypatch, teams, name):
    length, dtype, shift, most_blocks, expected = _ROWS[name]
    backend = jit.backends.for_device(jit.arrays.view_of(xp.ones(1), "It")[1].device)
    if backend.most_cluster_blocks < most_blocks:
        pytest.skip("needs a GPU with clusters")
    monkeypatch.setattr(backend, "most_cluster_blocks", most_blocks)
    x, gain = floats(3, length, dtype=dtype) + 5, floats(length)

    def put(array):
        memory = xp.asarray(np.concatenate([array.ravel()[:shift], array.ravel()]))
        return memory[shift:].reshape(array.shape)

    def in_place(x, gain):
        x[...], largest = _normalised(x, gain)
        return largest

    function = in_place if shift else _normalised
    compare(function, put, x, gain, kernels=1, calls=1, tolerance=2e-3 if "16" in dtype else None)
    assert (teams[0].blocks, teams[0].holds_row) == expected


def test_the_checker_finds_no_fault_in_a_cluster(host, monkeypatch, teams):
    host(has_warps=True)
    monkeypatch.setenv("NUMBAJIT_CHECK", "1")
    compare(softmax, np.asarray, floats(2, 20011), calls=1)
    assert 1 < teams[0].blocks <= CpuBackend.most_cluster_blocks


def test_a_long_rows_variance_keeps_its_digits(xp):
    x = floats(6, 70001)
    x[0] += 1e4
    x[1, 777], x[2, -1], x[3, 0], x[4] = 1e4, -np.inf, np.nan, 3e37
    with np.errstate(invalid="ignore"):
        expected = x.astype("float64").var(1, ddof=1).astype("float32")
    count = 4 if xp is np and not CpuBackend.has_warps else 6  # two passes overflow, as in NumPy
    actual = jit(lambda x: x.var(1, ddof=1))(xp.asarray(x))
    assert_alike(jit.to_host(actual)[:count], expected[:count])


def _scaled_in_place(x, peaks, axes):
    weights = np.exp(np.tanh(x) - x.mean(axes, keepdims=True))
    peaks += weights.max(axes, keepdims=True)
    x *= weights / weights.sum(axes, keepdims=True) * peaks


@pytest.mark.parametrize(("shape", "axes"), [((3, 5, 300), (1,)), ((3, 9, 400), (0, 2))])
def test_a_cpus_rows_side_by_side_and_in_several_runs(shape, axes):
    x = floats(*shape)
    compare(_scaled_in_place, np.asarray, x, x.max(axes, keepdims=True), axes, kernels=1, calls=1)

"""What the adapter gives to MAX, with NumPy in the engine's place. `.ci/max` tests the real one."""

import copy
import functools
import itertools
import os
import pickle
import sys

import numpy as np
import pytest
from language.harness import define, refusal
from oracle import EFFORT
from tracing.comparing import assert_alike, compare, floats
from tracing.test_random_programs import _arguments, _program, _program_with_gathers

import numbajit as jit
from numbajit.interop import max as adapter
from numbajit.interop.max import engine

with_max = jit(compile_with_MAX=True)


def _interpreted(program, inputs):
    given, values, extents = iter(inputs), [], {}
    for step, array in zip((x for x in program.steps if x.name == "input"), inputs, strict=True):
        assert array.flags.c_contiguous and array.dtype == step.dtype
        extents |= zip(step.dimensions, array.shape, strict=True)
    for name, operands, dtype, dimensions, axes in program.steps:
        x, shape = [values[n] for n in operands], tuple(extents[n] for n in dimensions)
        if name in ("input", "cast"):
            value = x[0] if x else next(given)
        elif name == "broadcast":
            value = np.broadcast_to(np.expand_dims(*x, axes), shape)
        else:
            with np.errstate(all="ignore"):
                value = getattr(np, name)(*x, *[axes] * bool(axes))
        values.append(np.asarray(value).astype(dtype))
        assert values[-1].shape == shape
    return [values[n] for n in program.outputs]


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(adapter, "require_max", lambda: None)


@pytest.fixture
def runs(installed, monkeypatch):
    """The program of each run."""
    found = []

    def run(program, inputs, name):
        found.append(program)
        return _interpreted(program, inputs)

    monkeypatch.setattr(engine, "run", run)
    return found


def _steps(function, *arguments):
    """For each step, its kind, or why MAX has not taken it."""
    steps = with_max(function).explain(*arguments).steps
    return [step.title.partition("not in MAX: ")[2] or step.kind for step in steps]


def norm(x, scale=2.0):
    return np.sqrt((x * x).sum(-1)) * scale


def test_without_max_the_decorator_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "max", None)
    monkeypatch.delitem(sys.modules, "max.graph", raising=False)
    monkeypatch.setattr(os, "environ", {"MODULAR_TELEMETRY_ENABLED": "false"})
    assert "pip install max" in refusal(ImportError, jit, norm, compile_with_MAX=True)
    assert os.environ["MODULAR_CRASH_REPORTING_ENABLED"] == "0"
    assert os.environ["MODULAR_TELEMETRY_ENABLED"] == "false"


def test_explain_says_what_stays_and_why(installed):
    x, wide = floats(4, 6), floats(4, 6, dtype="float64")
    assert _steps(norm, x) == ["MAX graph"]
    assert "1 MAX graph, 0 kernels" in str(with_max(norm).explain(x))
    assert "MAX" not in str(jit(norm).explain(x))
    assert _steps(lambda x: x + 1, x) == ["too few operations"]
    assert _steps(lambda x: np.tanh(x * 2 + 1), x) == ["tanh"]
    assert _steps(lambda x: x * x + 1, x.astype("complex64")) == ["complex64"]
    assert _steps(lambda x: np.tanh(norm(np.exp(x))), wide) == ["float64 exp", "MAX graph", "tanh"]
    assert _steps(lambda x: x.__iadd__(x * 2), x) == ["MAX graph", "a write in place"]
    assert _steps(lambda x: (x * x).sum(), np.ones(5000)) == [
        "a float64 sum of more than 4096 elements"
    ]


def test_explain_runs_nothing_in_max(runs):
    def branching(x):
        y = (x * 2 + 1) @ x.T
        return y * 2 + 1 if y.sum() > 0 else np.tanh(y)

    steps = _steps(branching, np.ones((3, 3)))
    assert steps[0] == steps[-1] == "MAX graph" and not runs


def test_a_long_graph_is_cut_short(runs, monkeypatch):
    def unrolled(x):
        for step in range(4):
            x = x - x.sum(0) * step
        return x

    monkeypatch.setattr("numbajit.interop.max.partition.MOST_OPERATIONS", 7)
    assert _steps(unrolled, floats(3, 5)) == ["MAX graph", "more than 7 operations"]
    compare(with_max(unrolled), np.asarray, floats(3, 5))
    assert sum(step.name in ("sum", "multiply", "subtract") for step in runs[0].steps) == 7


def test_arrays_on_a_gpu_stay_with_our_kernels(installed, gpu):
    reasons = set(_steps(norm, gpu.put(floats(4, 6))))
    assert reasons == {"the arrays are on a GPU, where MAX is untested"}


def test_one_program_serves_other_shapes_layouts_and_numbers(runs):
    traced = with_max(norm)
    for x, scale in [(floats(4, 6), 0.5), (floats(5, 5), 3), (floats(9, 4)[::2].T, 1.0)]:
        compare(traced, np.asarray, x, scale)
    assert len(runs) == 6 and len(set(runs)) == 1
    assert traced(x).flags.owndata and traced(x).flags.writeable


def test_small_arrays_stay_in_max(runs, monkeypatch):
    monkeypatch.setattr("numbajit.tracing.costs.Costs.is_too_small", True)
    compare(with_max(norm), np.asarray, floats(2, 3), calls=3)
    calls = itertools.count()
    compare(with_max(lambda x: (next(calls), norm(x))[1]), np.asarray, floats(2, 3), calls=5)
    assert len(runs) == 8


def test_an_integer_that_does_not_fit_is_not_wrapped(runs):
    traced, x = with_max(lambda x, n: x * 2 < n), np.arange(3)
    assert traced(x, 1).tolist() == [True, False, False]
    with pytest.warns(RuntimeWarning, match="so large an integer"):
        assert traced(x, 1 << 63).all()


def test_a_loop(runs):
    def relaxed(x):
        for _ in range(200):
            x = x * 0.5 + 1
        return x

    compare(with_max(relaxed), np.asarray, floats(8))
    assert 0 < len(set(runs)) <= 3


def test_the_outermost_jit_decides_but_a_gradient_inherits(runs):
    x, inner = floats(6), with_max(norm)
    assert [step.kind for step in jit(lambda x: inner(x)).explain(x).steps] == ["kernel"]
    assert _steps(lambda x: jit(norm)(x), x) == ["MAX graph"]
    assert_alike(jit.grad(inner)(x), 4 * x / norm(x))
    assert runs


def test_tensors(runs):
    torch = pytest.importorskip("torch")
    traced, x = with_max(lambda x: (x * x + 1).sum(0)), torch.tensor(floats(4, 6))
    compare(traced, torch.tensor, floats(4, 6))
    assert len(runs) == 2 and traced(x).untyped_storage().resizable()
    assert _steps(traced.py_func, x.requires_grad_()) == ["PyTorch's autograd is recording"]
    with torch.no_grad():
        assert_alike(traced(x), traced.py_func(x))
    layer = pickle.loads(pickle.dumps(with_max(torch.nn.Softmax(-1))))
    assert "1 MAX graph" in str(layer.explain(x.detach()))


def test_copies_keep_the_option(installed):
    for traced in (with_max(lambda x: x * x + 1), with_max(functools.partial(norm, scale=3))):
        for made in (pickle.loads(pickle.dumps(traced)), copy.deepcopy(traced)):
            assert "1 MAX graph" in str(made.explain(floats(4, 6)))


def test_a_failure_is_reported_and_our_kernels_take_over(installed, monkeypatch, capsys):
    def broken():
        raise RuntimeError("no\nroom")

    monkeypatch.setattr(engine, "_session", broken)
    monkeypatch.setattr(engine, "_MODELS", {})
    traced, x = with_max(norm), floats(4, 6)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=r"MAX failed to compile .*no room") as caught:
            assert_alike(traced(x), norm(x))
        assert caught[0].filename == __file__
    assert capsys.readouterr().err.count("compiling a graph of norm with MAX") == 1


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_a_random_program(runs, seed):
    print(source := _program_with_gathers(seed) if seed % 2 else _program(seed, 10))
    traced = with_max(define(source, xp=np))
    for data_seed in (0, 1, 2, 0):
        compare(traced, np.asarray, *_arguments(seed, data_seed), calls=1, tolerance=0)

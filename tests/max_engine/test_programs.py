"""Whole functions on MAX equal themselves undecorated."""

import itertools
import multiprocessing

import numpy as np
import pytest
from language.harness import define
from tracing.comparing import assert_alike, compare, floats
from tracing.test_random_programs import VALUES, _arguments, _program

import numbajit as jit


def dot(args):
    return np.sum(args[0] * args[1])


def test_a_list_of_arrays(runs):
    traced = jit(dot, compile_with_MAX=True)
    assert traced([np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0, 6.0])]) == 32
    x = floats(1001, dtype="float64")
    x.flags.writeable = False
    for pair in ([x[1:], x[:-1]], [x[::-2], x[::2]], [x[None, :7], x[7:14]]):
        assert_alike(traced(pair), dot(pair), 1e-13)
    assert len(runs) == 4 and len(set(runs)) == 1 and not isinstance(runs[0], str)


def test_a_forked_process_does_not_wait_for_threads_that_it_lacks(runs):
    traced, pair = jit(dot, compile_with_MAX=True), [np.ones(5), np.ones(5)]
    assert traced(pair) == 5

    def child():
        with pytest.warns(RuntimeWarning, match="MAX cannot run in a forked process"):
            assert traced(pair) == 5

    (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
    process.join(120)
    assert process.exitcode == 0


def test_a_branch_on_arrays_and_tensors(runs):
    @jit(compile_with_MAX=True)
    def step(weights, x, rate):
        errors = (x * weights).sum(1) - 1
        if errors.max() > 0:
            weights -= rate * (x * errors[:, None]).sum(0)
        return errors

    for rows, sign, rate in [(5, 1, 0.1), (5, 0, 0.1), (9, 1, 0.3), (4, 1, 0.01)]:
        compare(step, np.asarray, sign * abs(floats(4)), abs(floats(rows, 4)), rate)
    assert len(runs) == 14 and len(set(runs)) == 2 and not any(type(x) is str for x in runs)
    torch = pytest.importorskip("torch")
    compare(step, torch.tensor, abs(floats(4)), abs(floats(5, 4)), 0.1)
    assert len(runs) == 18 and not any(type(x) is str for x in runs)


def test_views_of_results(runs):
    def views(x, y):
        z = x * 2 + y
        spread = np.broadcast_to(z.sum(0), (7, *z.shape[1:]))
        return z, z, z.transpose(2, 0, 3, 1) + 1, spread.sum(0), (z.T - 1).max(1), (x.T + 1).copy()

    traced, x, y = jit(views, compile_with_MAX=True), floats(2, 3, 4, 5), floats(4, 1)
    compare(traced, np.asarray, x, y)
    assert [step.kind for step in traced.explain(x, y).steps] == ["MAX graph"]
    assert [a.strides for a in traced(x, y)] == [a.strides for a in views(x, y)]
    assert not any(type(x) is str for x in runs)


@pytest.mark.parametrize("first_seed", [0, 1000])
def test_random_programs(runs, first_seed):
    """Each breakpoint would cost a compile, so these have none, and several share a function."""
    values = [x for x in VALUES if not any(word in x for word in ("sort", "int(", "[[", "cumsum"))]
    updates = ["{x} = {x} - {y} * {k}"]
    sources = ((seed, _program(seed, 7, values, updates)) for seed in itertools.count(first_seed))
    chosen = dict(itertools.islice((x for x in sources if "if " not in x[1]), 10))
    print(*chosen.values(), sep="\n")  # shown if it fails
    programs = [define(source, xp=np) for source in chosen.values()]
    traced = jit(lambda given: [f(*x) for f, x in zip(programs, given)], compile_with_MAX=True)
    for data_seed in range(4):
        given = [_arguments(seed, data_seed) for seed in chosen]
        compare(traced, np.asarray, given, calls=1, tolerance=0)
    assert runs and not any(type(x) is str for x in runs)
    assert max(len(program.steps) for program in runs) > 40

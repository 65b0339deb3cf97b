"""The work of tracing, fusing and planning grows in proportion to the program."""

import cProfile
import pstats

import numpy as np
import pytest

import numbajit as jit
from numbajit.runtime import launches


def along_rows(x, count):
    for _ in range(count):
        x = x - x.mean(-1, keepdims=True)
    return x


def along_columns(x, count):
    for _ in range(count):
        weights = np.exp(x - x.max(0))
        x = weights / weights.sum(0)
    return x


def side_by_side(x, count):
    return [(x * (number + 2)).sum() for number in range(count)]


def one_on_another(x, count):
    total = x.sum()
    for _ in range(count):
        total = total + (x * total).max()
    return total


def in_place(x, count):
    for row in range(count):
        x[row] /= x[row].sum()


@pytest.mark.parametrize(
    "function", [along_rows, along_columns, side_by_side, one_on_another, in_place]
)
def test_ten_times_the_reductions_take_ten_times_the_calls(monkeypatch, function, patient):
    prepare, planned = launches.prepare, []

    def without_compiling(name, plan, *rest):
        planned.extend(plan.steps)
        plan.steps.clear()
        return prepare(name, plan, *rest)

    def calls_for(count):
        planned.clear()
        profile = cProfile.Profile()
        profile.runcall(jit(lambda x: function(x, count)), np.ones((400, 4000), "float32"))
        assert planned
        return pstats.Stats(profile).total_calls

    monkeypatch.setattr(launches, "prepare", without_compiling)
    calls_for(1)  # which imports the tracer
    assert calls_for(200) <= 12 * calls_for(20)

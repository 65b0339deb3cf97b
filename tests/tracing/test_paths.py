"""Breakpoints, guards, replays, and what cannot be traced."""

import math
import pickle
import threading
import types
import xml.dom.minidom
from typing import NamedTuple

import numpy as np
import pytest
from language.harness import line_of
from tracing.comparing import assert_alike, compare, floats

import numbajit as jit

SCALE = 2
CALLS = 0


def test_the_package_is_the_decorator_and_takes_lists():
    from numbajit import jit as decorator

    x, y = np.array([1.0, 2, 3]), np.array([4.0, 5, 6])
    assert decorator(lambda args: np.sum(args[0] * args[1]))([x, y]) == 32
    assert pickle.loads(pickle.dumps(decorator()(lambda x: jit.sqrt(x * x))))(x).tolist() == [
        1,
        2,
        3,
    ]


def test_a_known_path_does_not_run_the_body(xp, builds):
    bodies = []

    @jit
    def branching(x):
        bodies.append(None)
        x += 1
        y = x * 3
        return y + 1 if y.sum() > 0 else y - 1

    for start, expected, traces in ((1, 7, 1), (2, 10, 1), (-3, -7, 2), (-5, -13, 2), (0, 4, 2)):
        builds.clear()
        x = xp.full(4, start, "float32")
        assert branching(x).tolist() == [expected] * 4
        assert x.tolist() == [start + 1] * 4  # once, though the body may have run again
        assert len(bodies) == traces and len(builds) <= (2 if start == 1 else start == -3)


def test_a_while_loop_shares_its_kernels(xp, builds):
    def halve(x):
        steps = 0
        while abs(x).max() > 1:
            x, steps = x / 2, steps + 1
        return x, steps

    traced = compare(halve, xp.asarray, floats(100) * 4)
    builds.clear()
    for scale in (100, 3, 0.1, 1e6, 100):
        compare(traced, xp.asarray, floats(100) * scale)
    assert not builds


def test_values_read_from_the_data_stay_current(xp, capsys):
    bodies = []

    def read(x):
        bodies.append(None)
        total, largest = float(x.sum()), x.max().item()
        print("largest", largest)
        return x / total + math.floor(largest), total, int(x[0]), x[:2].tolist()

    traced = jit(read)
    for seed in range(4):
        x = xp.asarray(floats(9, seed=seed) * 10)
        assert_alike(traced(x), read(x))
        ours, theirs = capsys.readouterr().out.splitlines()
        assert ours == theirs
    assert len(bodies) == 4 + 1


def test_a_function_that_keeps_making_paths_goes_live():
    traced = jit(lambda x: (x * 2, f"{x.sum():.1f}"))
    for n in range(80):
        assert_alike(traced(np.full(2, n / 2)), (np.full(2, float(n)), f"{n}.0"))
    assert "live: it keeps taking new paths" in str(traced.explain(np.ones(2)))


def test_numbers_decide_paths_only_where_python_needs_them(xp):
    def step(x, rate, axis, count):
        for _ in range(count):
            x = x * rate if rate > 0 and isinstance(rate, float) else x + 2**rate
        return x.sum(axis), isinstance(x, xp.ndarray), max(rate, 0)

    traced = compare(step, xp.asarray, floats(4, 5), 0.5, 0, 2, kernels=1)
    for numbers in (
        (0.25, 0, 2),
        (-0.5, 0, 2),
        (0.5, 1, 3),
        (3, 1, 1),
        (-3, 1, 1),
        (np.float32(2), 0, 1),
    ):
        compare(traced, xp.asarray, floats(4, 5), *numbers)


def test_an_integer_that_does_not_fit_raises_as_in_numpy():
    traced, x = jit(lambda x, n: (x + n, x < n)), np.arange(3, dtype="uint8")
    assert traced(x, 5)[0].tolist() == [5, 6, 7]
    with pytest.raises(OverflowError):
        traced(x, 300)


def test_rebinding_what_the_body_reads_traces_again(monkeypatch):
    options = types.SimpleNamespace(shift=1)

    class Model:
        power = 1

        @jit
        def apply(self, x):
            global CALLS
            CALLS += 1
            return x**self.power * SCALE + options.shift

    model, x = Model(), np.array([3.0])
    monkeypatch.setitem(globals(), "CALLS", 0)
    results = [model.apply(x), model.apply(x)]
    monkeypatch.setitem(globals(), "SCALE", 10)
    results.append(model.apply(x))
    options.shift = 5
    results.append(model.apply(x))
    model.power = 2
    assert [*results, model.apply(x)] == [7, 7, 31, 35, 95] and CALLS == 5


def test_arrays_from_outside_and_from_inside(xp):
    table = xp.ones(3)

    @jit
    def mixed(x):
        made, counted = xp.zeros(3), xp.arange(3.0)
        made += x * (table * 2)
        counted[1:] += 1
        return made, counted, xp.random.rand(3)

    first = mixed(xp.ones(3))
    table[:] = 5
    second = mixed(xp.ones(3))
    assert [r.tolist() for r in (*first[:2], *second[:2])] == [
        [2] * 3,
        [0, 2, 3],
        [10] * 3,
        [0, 2, 3],
    ]
    assert (first[2] != second[2]).all()


LIBRARY_CALLS = {
    "matmul": lambda m, x, y: m.tanh((x * 2) @ y.T + 1) - x.sum(),
    "sort": lambda m, x, y: m.sort(x + y, axis=0)[::-1] * 2,
    "sorting in place": lambda m, x, y: (before := x + 0, x.sort(), x - before)[2],
    "indices": lambda m, x, y: x[m.argsort(y[:, 0])[:3], 1:] + 1,
    "a mask": lambda m, x, y: (x[x > y] * 2).sum(),
    "scattering": lambda m, x, y: (x * 1, x.__setitem__((x[:, 0] > 0, 2), 7), x + y),
    "joining": lambda m, x, y: m.concatenate([x + 1, y]).cumsum(0),
    "a view from the library": lambda m, x, y: (
        a := m.split(x, 2)[1],
        b := x * 2,
        a.__iadd__(1),
        x + b,
    ),
    "two results": lambda m, x, y: m.modf(x * 3)[0] + m.linalg.norm(y),
    "nothing": lambda m, x, y: (x[:0] + 1).sum(0),
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_what_cannot_fuse_runs_in_the_library(xp, name):
    traced = jit(lambda x, y: LIBRARY_CALLS[name](xp, x, y))
    for seed in range(3):
        compare(traced, xp.asarray, floats(6, 5, seed=seed), floats(6, 5, seed=9), calls=1)


def test_our_own_kernels(xp):
    @jit.elementwise
    def parts(x, shift, bits: jit.Constexpr):
        return x + shift, jit.index() >> bits

    @jit.reduction(op=lambda a, b: a if a[0] >= b[0] else b, post=lambda best: best[1])
    def best(x):
        return x, jit.index()

    norm = jit.reduction(post=jit.sqrt)(lambda x: x * x)

    @jit.rawkernel
    def add_rank(x, n):
        x[jit.blockIdx.x, 0] += jit.blockIdx.x + n

    def fused(x, shift):
        moved, halves = parts(jit.if_then_else(x > 0, jit.exp(x), 0.5), shift, 1)
        return jit.float64(moved) / norm(moved, axis=1, keepdims=True) + halves, best(moved, axis=1)

    def launching(x, n):
        y = x * 2
        add_rank[n, 1](y, n)
        parts(y, 1.0, 0, out=(x, x.astype("int64")))
        return y + jit(lambda z: z * n)(x)

    if xp is np:
        compare(fused, xp.asarray, floats(6, 50), 1.5, kernels=1)
    else:  # outside a trace, a scalar type takes only host arrays
        assert_alike(
            jit.to_host(jit(fused)(xp.asarray(floats(6, 50)), 1.5)[0]), fused(floats(6, 50), 1.5)[0]
        )
    traced = compare(launching, xp.asarray, floats(6, 5), 6)
    compare(traced, xp.asarray, floats(6, 5), 2)


def test_arguments_that_overlap(xp):
    def update(a, b):
        early = b * 2
        a += 1
        a[1:] = a[:-1] + b[1:]
        return early + b

    traced = jit(update)
    for cut in (lambda x: (x[:4], x[4:]), lambda x: (x[:4], x[2:6]), lambda x: (x[:4], x[:4])) * 2:
        ours, theirs = xp.arange(8.0), xp.arange(8.0)
        assert_alike((traced(*cut(ours)), ours), (update(*cut(theirs)), theirs))


def test_an_error_in_a_library_call_can_be_caught_on_any_call():
    @jit
    def invert(x):
        x *= 2
        try:
            return np.linalg.inv(x)
        except np.linalg.LinAlgError:
            return x + 1

    for value, expected in ((1.0, 0.5), (0.0, 1.0), (2.0, 0.25), (0.0, 1.0)):
        assert invert(np.full((1, 1), value)) == expected


def test_threads_share_a_function():
    traced, results = jit(lambda x: x + 1 if x.sum() > 10 else x - 1), {}

    def work(n):
        results[n] = [traced(np.full(3, n))[0] for _ in range(20)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: [n + 1 if n > 3 else n - 1] * 20 for n in range(8)}


class Pair(NamedTuple):
    first: object
    second: object


def test_nests_keywords_and_other_libraries_arrays():
    def nested(given, *, scale, label):
        return Pair({label: given["pair"].first * scale}, [given["pair"].second.T, None, 3])

    traced, given = jit(nested), {"pair": Pair(floats(2), floats(2, 3))}
    for scale in (2, 3):
        assert_alike(traced(given, scale=scale, label="a"), nested(given, scale=scale, label="a"))
    assert jit(lambda a, b: a + b)(1, 2) == 3


def test_an_array_of_no_known_library(gpu):
    x = floats(4, 5)
    doubled, total = jit(lambda x: (np.abs(x.T)[1:] * 2, x.sum(0)))(jit.to_device(x))
    assert_alike([jit.to_host(doubled), jit.to_host(total)], [np.abs(x.T)[1:] * 2, x.sum(0)])


def test_a_stand_in_that_escapes_in_a_generator_raises():
    rows = jit(lambda x: (x[n] + 1 for n in range(2)))(np.ones(2))
    with pytest.raises(RuntimeError, match="means nothing outside") as caught:
        next(rows)
    assert __file__ in str(caught.value)


def _becoming_text(x):
    x.dtype = "S8"  # here


def _misspelling(x):
    return x.summ()  # here


@pytest.mark.parametrize(
    ("function", "words"),
    [(_becoming_text, "no kernel can take"), (_misspelling, "no attribute 'summ'")],
)
def test_what_cannot_be_traced_names_its_line(function, words):
    with pytest.raises(jit.Error, match=words) as caught:
        jit(function)(np.ones(3))
    assert f"line {line_of(function, '# here')}," in str(caught.value)


@pytest.mark.parametrize("dtype", ["U1", ">i4", "longdouble", "object"])
def test_an_argument_that_no_kernel_takes_is_left_to_numpy(dtype):
    traced = jit(lambda x, labels: x[labels == labels[0]].sum() * 2)
    for kind in (dtype, "int32", dtype):
        assert traced(np.arange(4.0), np.array([1, 2, 2, 1]).astype(kind)) == 6


def test_bad_arguments_and_bad_operations():
    with pytest.raises(ValueError, match="could not be broadcast"):
        jit(lambda x, y: x + y)(np.ones(2), np.ones(3))


def test_explain_shows_each_step_and_changes_nothing():
    @jit
    def update(x, w):
        x *= 2
        if x.sum() > 0:
            x = x @ w
        return x + 1

    x = np.ones((2, 2))
    explanation = update.explain(x, np.eye(2))
    assert (x == 1).all() and explanation.kernel_count == 2
    first, branch, product, last = explanation.steps
    assert (first.kind, first.reads, first.writes[0]) == ("kernel", ("x",), "x")
    assert (branch.kind, branch.location.line) == ("breakpoint", line_of(update, "if x"))
    assert (product.title, product.reads, last.reads) == ("matmul", ("x", "w"), product.writes)
    assert "2 kernels, 1 library call, 1 breakpoint" in str(explanation)
    assert "if x.sum() > 0:" in str(explanation)
    drawing = xml.dom.minidom.parseString(explanation._repr_svg_())
    assert len(drawing.getElementsByTagName("rect")) == 6


def test_explain_names_nested_arguments_by_their_paths():
    x, y, z = np.ones((3, 5))
    function = jit(lambda layers, *more: layers[1]["bias"] + layers[1]["gain"] * more[0])
    [step] = function.explain(["first", {"gain": x, "bias": y}], z).steps
    assert {*step.reads} == {"layers[1]['bias']", "layers[1]['gain']", "args[0]"}

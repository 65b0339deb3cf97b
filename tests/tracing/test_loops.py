"""Loops: turns that repeat, launches that run as a sequence, and loops that are left untraced."""

import collections
import contextlib
import itertools
import random
import threading
import warnings

import numpy as np
import pytest

import numbajit as jit
from numbajit.kernels.fused import FusedKernel
from numbajit.runtime import sequences
from numbajit.tracing import costs
from numbajit.tracing.capture.trace import Trace
from tests.oracle import EFFORT
from tests.tracing.comparing import assert_alike, compare, floats


@pytest.fixture
def operations(monkeypatch):
    """It grows by an item for each operation that is traced."""
    done, perform = [], Trace.perform
    monkeypatch.setattr(Trace, "perform", lambda *args: done.append(None) or perform(*args))
    return done


@pytest.fixture
def joined(monkeypatch):
    """The length of each sequence that is made."""
    lengths, make = [], sequences.sequence
    monkeypatch.setattr(
        sequences, "sequence", lambda b, run: lengths.append(len(run)) or make(b, run)
    )
    return lengths


@pytest.fixture
def impatient(monkeypatch):
    """Tracing stops at the first loop that has turned a few times."""
    monkeypatch.setattr(costs.Costs, "is_too_long", property(lambda self: self.turns > 4))


def in_place(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate / 4 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def anew(u, rate, steps):
    v = u * 0
    for step in range(steps):  # noqa: B007
        u, v = u - rate * v, v + rate * (u - u.mean())
    return u, v, step


def three_buffers(u, rate, steps):
    before, now, after = u, u * 1, u * 0
    for _ in range(steps):
        after[1:] = rate * now[:-1] + (1 - rate) * before[1:]
        before, now, after = now, after, before
    return before, now, after


def nested_in_containers(u, rate, steps):
    state = {"pair": [u, u * 2]}

    def advance():
        first, second = state["pair"]
        state["pair"] = [second, rate * first + (1 - rate) * second]

    for _ in range(3):
        for _ in range(steps):
            advance()
    return state


@pytest.mark.parametrize("function", [in_place, anew, three_buffers, nested_in_containers])
def test_turns_that_do_the_same_are_traced_once(xp, function, operations, joined, patient):
    traced, counts = jit(function), []
    for steps in (61, 704):
        operations.clear()
        for rate in (0.125, 0.03125):
            compare(traced, xp.asarray, floats(40, dtype="float64"), rate, steps)
        counts.append(len(operations))
    assert counts[1] < 1.5 * counts[0]
    assert max(joined) > 100


def counting(u, steps):
    count = 0
    for _ in range(steps):
        count += 1
        u = u * 0.5 + count
    return u


def reading_the_counter(u, steps):
    for step in range(steps):
        u[step % 7] += u[0] * 0.01
    return u


def collecting(u, steps):
    history = []
    for _ in range(steps):
        history.append(u := u * 0.5 + 1)
    return history


def counting_in_a_closure(u, steps):
    def counter():
        count = 0

        def bump():
            nonlocal count
            return (count := count + 1)

        return bump

    bump = counter()
    for _ in range(steps):
        u = u * 0.5 + bump()
    return u


def stepping_an_iterator(u, steps):
    numbers = iter(range(1000))
    for _ in range(steps):
        u = u * 0.5 + next(numbers)
    return u


def driven_by(source, u, steps):
    for _ in range(steps):
        u = u * 0.5 + source()
    return u


def popping_through_a_method(u, steps):
    numbers = list(range(steps))
    return driven_by(numbers.pop, u, steps), len(numbers)


def counting_through_a_method(u, steps):
    return driven_by(itertools.count().__next__, u, steps)


def counting_in_a_traced_function(u, steps):
    numbers = list(range(steps))
    return driven_by(jit(lambda: numbers.pop()), u, steps)


def keeping_time(u, steps, dt=np.float64(0.5)):  # noqa: B008
    time = u[0] * 0
    for _ in range(steps):
        time = time + dt
        u = u * 0.5 + time
    return u, time


def cycling_through_four(u, steps):
    ring = collections.deque([u, u * 2, u * 3, u * 4])
    for _ in range(steps):
        ring.rotate()
        ring[0] *= 0.99
    return list(ring)


def reading_the_last_turn_late(u, steps):
    for _ in range(steps):
        change = u * 0.125
        u = u - change
    return change


@pytest.mark.parametrize(
    "function",
    [
        counting,
        reading_the_counter,
        collecting,
        counting_in_a_closure,
        stepping_an_iterator,
        popping_through_a_method,
        counting_through_a_method,
        counting_in_a_traced_function,
        keeping_time,
        cycling_through_four,
        reading_the_last_turn_late,
    ],
)
def test_turns_that_differ_are_not_skipped(function, patient):
    compare(function, np.asarray, floats(7, dtype="float64"), 47)


def test_turns_that_write_outside_are_not_skipped(patient):
    class Counter:
        pass

    def function(u):
        counter.turns = 0
        for _ in range(40):
            counter.turns += 1
            log.append("turn")
            u = u * 0.5
        return u

    counter, log = Counter(), []
    jit(function)(np.ones(3))
    assert (counter.turns, len(log)) == (40, 40)


def test_a_new_path_after_a_repeated_loop(xp, patient):
    def function(u):
        for _ in range(50):
            u[1:] = 0.5 * (u[1:] + u[:-1])
        return u * 2 if u.sum() > 0 else u - 1

    traced = jit(function)
    for sign in (1, -1, 1):
        compare(traced, xp.asarray, sign * (floats(20) + 9))


def test_explain_counts_repeated_kernels():
    explanation = jit(in_place).explain(u := floats(40), 0.1, 100)
    assert explanation.kernel_count == 100
    assert "repeat: the last 6 steps, 15 more times" in str(explanation)
    assert "repeat" in explanation._repr_svg_()
    assert_alike(u, floats(40))


def test_a_sequence_follows_its_arguments(xp, joined):
    def function(x, y, scale, count):
        for row in range(8):
            y[row] = x[row] * scale + y[row - 1].sum() + count
        return y.sum(0)

    traced, base = jit(function), floats(200)
    for start, other, scale, count in [
        (0, 96, 1.5, 1),
        (1, 99, -0.5, -2),
        (0, 5, 2.0, 1 << 40),
    ] * 2:
        results = []
        for contender in (traced, function):
            memory = xp.asarray(base.copy())
            x, y = (memory[at : at + 72].reshape(8, 9) for at in (start, other))
            results.append((contender(x, y, scale, count), memory))
        assert_alike(*results)
    assert joined


def test_sequences_on_several_threads(xp, patient):
    traced, found = jit(anew), {}
    traced(xp.ones(50), 0.1, 100)

    def work(number):
        found[number] = [traced(xp.arange(50.0) * number, 0.1, 100) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    for number in range(3):
        assert_alike(found[number], [anew(xp.arange(50.0) * number, 0.1, 100)] * 20)


def test_a_sequence_in_the_users_graph(gpu, patient):
    cupy, traced = gpu.cupy, jit(in_place)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        u, expected = cupy.asarray(floats(300)), cupy.asarray(floats(300))
        for _ in range(2):
            traced(u, 0.5, 60)
        stream.begin_capture()
        traced(u, 0.5, 60)
        graph = stream.end_capture()
        graph.launch(stream)
        graph.launch(stream)
        assert_alike(u.get(), in_place(expected, 0.5, 240).get(), 1e-4)


SHAPES = [(1 + 37 * n % 90, 1 + n % 5) for n in range(70)] + [(70001,), ()]


def descend(parameters, gradients, rate):
    return [p - rate * g for p, g in zip(parameters, gradients, strict=True)]


def descend_in_place(parameters, gradients, rate):
    scale = rate / abs(gradients[0]).sum()
    for p, g in zip(parameters, gradients, strict=True):
        p -= scale * g


@pytest.mark.parametrize("function", [descend, descend_in_place])
def test_many_small_arrays(xp, function, monkeypatch):
    from numbajit.runtime import launches

    plans, prepare = [], launches.prepare
    monkeypatch.setattr(launches, "prepare", lambda *args: plans.append(args) or prepare(*args))
    traced = jit(function)
    for seed in range(2):
        lists = [[floats(*shape, seed=seed + n) for shape in SHAPES[:-1]] for n in (0, 5)]
        compare(traced, xp.asarray, *lists, 0.5 + seed)
    _, plan, _, _, backend, _ = plans[-1]
    assert plan.is_sequence
    assert len(plan.steps) < 10 or not backend.has_warps


def test_many_small_tensors(torch_on):
    traced = jit(descend_in_place)
    for dtype, step in [("float32", 1), ("float32", 1), ("float64", 1), ("float32", -1)]:
        lists = [[floats(*shape, seed=n, dtype=dtype) for shape in SHAPES[::step]] for n in (0, 5)]
        compare(traced, torch_on.put, *lists, 0.5)
    parameters, gradients = ([torch_on.put(x) for x in each] for each in lists)
    traced(parameters, gradients, 0.5)
    assert all(p._version for p in parameters)
    assert not any(g._version for g in gradients)
    parameters[20].requires_grad_()
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        traced(parameters, gradients, 0.5)


def by_elements(x, y):
    table = np.zeros((len(x) + 1, len(y) + 1))
    for i, a in enumerate(x * 2):  # here
        for j, b in enumerate(y):
            table[i + 1, j + 1] = max(table[i, j] + a * b, table[i, j + 1], table[i + 1, j])
    return table * 2


def with_every_kind_of_exit(x, y):
    total, at = x.sum(), 0
    while at < 40:
        at += 1
        if at % 3 == 0:
            continue
        try:
            with contextlib.suppress(IndexError):
                x[at] += y[at % 4]
            total += 1 // (at % 7)
        except ZeroDivisionError:
            total -= x[0]
        if at > 30:
            break
    else:
        total = None
    for row in (x * 2, y * 3):
        for value in row:
            if value > 1e9:
                return None
    return total, x + 1


def in_comprehensions(x, y):
    scale = y.sum()
    return np.hypot(x * 2, np.array([sum([a * b * scale for b in y]) for a in x]))


def in_a_helper(x, y):
    def update(k):
        nonlocal total
        for j in range(4):
            total = total + kept[0][j] * k
            x[k] += 1

    total, kept = x * 0, [y * 2]
    before = x * 3
    return before + [update(k) for k in range(9)].count(None) + total + x


def from_a_generator(x, y):
    def states():
        for _ in range(12):
            x[1:] += x[:-1] * 0.1
            yield x * 2

    total = 0
    for state in states():
        total += state[3] + x[2]
        x[0] += 1
    return total


def by_builtins(x, y):
    scale, doubled = y.sum(), x * 2
    total = sum(doubled) + max(x + 1) + sum(x[k] * scale for k in range(len(x)))
    doubled[0] = total
    return np.array(sorted(doubled)), doubled.T.shape, [*map(float, doubled)], jit.exp(doubled / 99)


def raising_half_way(x, y):
    x *= 2
    for k in range(100):
        x[k] += y[0]


@pytest.mark.parametrize(
    "function",
    [
        by_elements,
        with_every_kind_of_exit,
        in_comprehensions,
        in_a_helper,
        from_a_generator,
        by_builtins,
    ],
)
def test_a_loop_that_is_left_untraced(function, impatient):
    with pytest.warns(RuntimeWarning, match="runs undecorated"):
        compare(function, np.asarray, floats(9, dtype="float64"), floats(4, dtype="float64"))


def test_an_untraced_loop_that_raises(impatient):
    with pytest.raises(IndexError):
        jit(raising_half_way)(x := np.ones(9), np.ones(4))
    assert x.tolist() == [3] * 9


def test_tracing_stops_where_it_cannot_pay(operations):
    traced, x = jit(by_elements), floats(120)
    with pytest.warns(RuntimeWarning, match="by_elements has a loop of many steps") as caught:
        compare(traced, np.asarray, x, x)
    assert len(operations) < 3000
    assert caught[0].filename == __file__
    assert caught[0].lineno - by_elements.__code__.co_firstlineno in (2, 3)
    operations.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        compare(traced, np.asarray, x[:50], x[:70])
    assert not operations
    assert "undecorated: it has a loop" in str(traced.explain(x, x))


@pytest.mark.parametrize("function", [lambda x: sum(x * 2), lambda x: sum(v * x[0] for v in x)])
def test_tracing_stops_inside_a_builtin(function, operations):
    with pytest.warns(RuntimeWarning, match="runs undecorated"):
        compare(function, np.asarray, floats(50_000, dtype="float64"))
    assert len(operations) < 5000


def test_large_arrays_are_traced_though_small_ones_were_not(operations):
    def function(x):
        for _ in range(40):
            x = x / float(abs(x).max()) + 1
        return x

    traced = jit(function)
    with pytest.warns(RuntimeWarning, match="runs undecorated"):
        compare(traced, np.asarray, floats(5))
    compare(traced, np.asarray, x := floats(1 << 18))
    assert not traced.explain(x).is_live


def test_a_loop_that_keeps_ending_elsewhere_is_left_untraced(monkeypatch):
    def halved(x):
        while x.max() > 1:
            x = x * 0.5
        return x

    monkeypatch.setitem(costs._LARGE_TRACE, True, 50e3)
    traced, x = jit(halved), np.ones(1 << 17)
    with pytest.warns(RuntimeWarning, match="runs undecorated"):
        for power in range(20, 30):
            assert_alike(traced(x * 2**power), x)


def test_shapes_that_never_return_stop_being_traced():
    traces = []
    traced = jit(lambda x: (traces.append(None), x * 2)[1])
    calls = [floats(length) for length in (*range(10, 50), 45, 45, 45)]
    for x in calls:
        assert_alike(traced(x), x * 2)
    assert len(traced._trees) == 13
    assert len(traces) == 41


def test_an_index_that_never_returns_stops_being_traced():
    def decode(cache, position):
        cache[position] = cache[:position].sum() + 1

    traced, ours, plain = jit(decode), np.zeros(60), np.zeros(60)
    with pytest.warns(RuntimeWarning, match="runs undecorated"):
        for position in range(60):
            traced(ours, position)
            decode(plain, position)
    assert_alike(ours, plain)


STATEMENTS = [
    "{0} = {1} * 0.5 + {2} * 0.25",
    "{0}, {1} = {1}, {0}",
    "{0}[1:] = 0.5 * ({1}[:-1] + {2}[1:])",
    "{0} *= 0.75",
    "{0} += rate * {1}",
    "{0} = {1}",
    "{0} = {1}[::-1]",
    "{0} = {1} - rate * {2}.mean()",
    "{0} = np.empty_like({1}); {0}[...] = {2} * rate",
    "{0}[0] = {1}[-1] + rate",
    "held[0], {0} = {1}, held[0]",
    "rate = 1 - rate",
    "outer[::2] = {0}[::2] * 0.5; {1} = {1} * 0.5 + outer * rate",
]


@pytest.mark.parametrize("seed", range(12 * EFFORT))
def test_a_random_loop(seed, patient):
    rng = random.Random(seed)
    turn = [rng.choice(STATEMENTS).format(*rng.sample("abc", 3)) for _ in range(rng.randint(1, 4))]
    lines = ["def loop(a, b, rate):", "c = a + b; held = [c * 2]; first = c"]
    lines += [f"for _ in range({rng.randint(24, 90)}):", *(f"    {line}" for line in turn)]
    lines += [f"return {', '.join(rng.sample(['a', 'b', 'c', 'held', 'first'], 3))}, a is b"]
    outcomes = []
    for decorate in (jit, lambda function: function):
        exec("\n    ".join(lines), names := {"np": np, "outer": np.ones(11)})
        function = decorate(names["loop"])
        for call in range(3):
            given = [floats(11, seed=call + n, dtype="float64") for n in (0, 9)]
            outcomes.append((function(*given, 0.125 * (call + 1)), given, names["outer"].copy()))
    assert_alike(outcomes[:3], outcomes[3:])


def test_small_arrays_go_to_the_library_after_one_trace(monkeypatch):
    def function(x, length):
        return (np.arange(length) * scale + x[0]).sum()

    monkeypatch.undo()
    launches, launcher = [], FusedKernel.launcher
    monkeypatch.setattr(FusedKernel, "launcher", lambda x: launches.append(x) or launcher(x))
    traced, x, scale = jit(function), floats(3, dtype="float64"), 0.5
    assert "undecorated after the first call" in str(traced.explain(x, 5))
    are_fused = []
    for length in (5, 5, 9, 10**6, 10**6, 10**6):
        launches.clear()
        assert_alike(traced(x, length), function(x, length))
        are_fused.append(bool(launches))
    assert are_fused == [True, False, False, False, True, True]


def test_primitives_work_where_a_loop_is_left_untraced(torch_on, impatient):
    torch = torch_on.torch

    def function(x, exp, rsqrt, widened, at_least):
        for k in range(9):
            x[k] += 1
        return exp(x), rsqrt(abs(x)), widened(x), at_least(x, 1)

    ours, theirs = (torch_on.put(floats(9)).bfloat16() for _ in range(2))
    traced = jit(lambda x: function(x, jit.exp, jit.rsqrt, jit.float32, jit.max))
    with pytest.warns(RuntimeWarning, match="runs undecorated"):
        for _ in range(2):
            expected = function(theirs, torch.exp, torch.rsqrt, torch.Tensor.float, torch.clamp_min)
            torch.testing.assert_close(traced(ours), expected)

"""A decorated function equals the plain one in every call, whatever state it reads or changes.

Each scenario takes a decorator, builds its own state, and yields what it can see after each call.
"""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import gc
import heapq
import itertools
import json
import logging
import math
import numbers
import operator
import os
import pickle
import random
import sys
import types
import warnings
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from language.harness import line_of
from tracing.comparing import assert_alike

import numbajit as jit

GAIN, TABLE, LAST = 2, np.ones(2), None
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def pair(first=1.0, second=3.0):
    return np.array([first, second])


def changing(function, *changes):
    """Two calls before each change and after the last, so that both trace and replay are seen."""
    for change in (*changes, lambda: None):
        yield function(pair())
        yield function(pair(11, 13))
        change()


def repeated(function, seen=lambda: None, calls=5):
    for n in range(calls):
        yield function(pair(n, 2 * n + 1)), seen()


def setting(owner, name, value):
    return lambda: setattr(owner, name, value)


def storing(container, key, value):
    return lambda: operator.setitem(container, key, value)


@pytest.fixture(autouse=True)
def own_globals(monkeypatch):
    for name in ("GAIN", "TABLE", "LAST"):
        monkeypatch.setitem(globals(), name, globals()[name])
    monkeypatch.setenv("NUMBAJIT_TEST_GAIN", "2")


def reset():
    globals().update(GAIN=2, TABLE=np.ones(2), LAST=None)
    os.environ["NUMBAJIT_TEST_GAIN"] = "2"
    random.seed(0)
    np.random.seed(0)


@scenario
def a_mean_that_the_first_call_stores(decorator):
    class Centre:
        is_fitted = False

        @decorator
        def __call__(self, x):
            if not self.is_fitted:
                self.mean, self.is_fitted = x.mean(), True
            return x - self.mean

    yield from changing(Centre(), lambda: None)


@scenario
def an_attribute_that_is_absent(decorator):
    owner = type("Owner", (), {})()
    function = decorator(lambda x: x * getattr(owner, "scale", 1) + hasattr(owner, "shift"))
    changes = setting(owner, "scale", 4), setting(type(owner), "shift", 0)
    yield from changing(function, *changes, lambda: delattr(owner, "scale"))


@scenario
def items_of_containers(decorator):
    settings, steps, tags = {"rate": 1, "inner": {"k": [2]}}, [1, 2], {"a"}

    @decorator
    def function(x):
        for step in steps:
            x = x + step
        return x * settings["rate"] * settings["inner"]["k"][-1] + settings.get("b", 0) + len(tags)

    yield from changing(
        function,
        storing(settings, "rate", 0.1),
        lambda: settings["inner"]["k"].append(7),
        storing(settings, "b", 5),
        steps.pop,
        lambda: tags.add("b"),
    )


@scenario
def containers_in_builtins(decorator):
    weights, names = {"a": pair(), "b": pair(2, 2)}, ["x", "y"]

    @decorator
    def function(x):
        total = sum(weights.values()) + sum(w * n for n, w in enumerate(weights.values()))
        best = max(weights, key=lambda name: weights[name].sum())
        return x * total, best, "-".join(names), f"{names}", sorted(map(len, names)), "z" in names

    changes = lambda: weights["a"].fill(9), storing(weights, "c", pair()), storing(names, 1, "z")
    yield from changing(function, *changes)


@scenario
def a_nonlocal_counter(decorator):
    count = 0

    @decorator
    def function(x):
        nonlocal count
        count += 1
        return x * count

    yield from repeated(function, lambda: count)


@scenario
def a_base_method_that_reads_a_global(decorator):
    class Base:
        def apply(self, x):
            return x * GAIN

    class Derived(Base):
        def apply(self, x):
            return super().apply(x) + 1

    replacing = setting(Base, "apply", lambda self, x: -x)
    yield from changing(decorator(Derived().apply), storing(globals(), "GAIN", 5), replacing)


@scenario
def a_value_that_is_copied_to_a_log(decorator):
    args, log = types.SimpleNamespace(lr=2), types.SimpleNamespace()

    @decorator
    def function(x):
        log.lr = args.lr
        return x * args.lr

    for result in changing(function, setting(args, "lr", 5), setting(log, "lr", 0)):
        yield result, log.lr


@scenario
def members_of_classes(decorator):
    class Base:
        offset = 1

    class Other:
        offset = 7

    class Model(Base):
        __slots__ = ("slot",)
        scale = property(lambda self: GAIN)
        halved = staticmethod(lambda x: x / 2)
        shifted = classmethod(lambda cls, x: x + cls.offset)

        def __getitem__(self, n):
            return n * self.slot

    model = Model()
    model.slot = 3
    yield from changing(
        decorator(lambda x: model.shifted(Model.halved(x)) * model.scale + model[2]),
        storing(globals(), "GAIN", 3),
        setting(Model, "scale", property(lambda self: 10)),
        setting(Model, "halved", staticmethod(lambda x: x / 4)),
        setting(model, "slot", 4),
        setting(model, "shifted", abs),
        lambda: delattr(model, "shifted"),
        setting(Base, "offset", 2),
    )


@scenario
def helpers_that_are_held_in_data(decorator):
    def shifted(x, by=1):
        return x + TABLE + by

    helpers, named = (shifted,), {"f": functools.partial(shifted, by=2)}
    yield from changing(
        decorator(lambda x: helpers[0](x) * named["f"](x)),
        lambda: TABLE.fill(4),
        storing(globals(), "TABLE", pair()),
        setting(shifted, "__defaults__", (8,)),
        storing(named["f"].keywords, "by", 3),
        setting(shifted, "__code__", (lambda x, by: x - by).__code__),
    )


@scenario
def objects_that_the_body_makes(decorator):
    @dataclasses.dataclass(frozen=True)
    class Dual:
        value: object
        slope: object

        def __mul__(self, other):
            return Dual(self.value * other.value, self.slope * other.value * GAIN)

    class Point(NamedTuple):
        x: object

    function = decorator(lambda x: (Dual(x, 1) * Dual(Point(x + 1).x, 0)).slope)
    yield from changing(function, storing(globals(), "GAIN", 3))
    for dual, _ in repeated(decorator(lambda x: Dual(x * 2, [types.SimpleNamespace(y=x + 1)]))):
        yield dual.value, dual.slope[0].y
    for shifted, _ in repeated(decorator(lambda x: (lambda y: lambda z: y + z)(x * 2))):
        yield shifted(1)


@scenario
def the_environment_and_modules(decorator):
    sys.modules["_gains"] = module = types.ModuleType("_gains")
    module.gain = 1

    @decorator
    def function(x):
        from _gains import gain

        return x * float(os.environ["NUMBAJIT_TEST_GAIN"]) + gain + bool(os.getenv("NO_SUCH"))

    changes = storing(os.environ, "NUMBAJIT_TEST_GAIN", "7"), setting(module, "gain", 3)
    yield from changing(function, *changes, storing(globals(), "float", lambda text: 0))
    del sys.modules["_gains"], globals()["float"]


@scenario
def draws_and_iterators(decorator):
    stats = pytest.importorskip("scipy.stats")
    counter, own, stream = itertools.count(), random.Random(1), (pair(n) for n in range(99))
    for draw in (random.random, own.random, stats.norm.rvs, counter.__next__, lambda: next(stream)):
        yield from repeated(decorator(lambda x, draw=draw: x + draw()))


@scenario
def arrays_that_are_stored_outside(decorator):
    holder, kept, history = types.SimpleNamespace(w=pair()), pair(), []
    window, cache = collections.deque(maxlen=2), collections.defaultdict(list)

    @decorator
    def function(x):
        global LAST
        nonlocal kept
        holder.w, kept, LAST = holder.w + x, kept * 2 + x, {"x": (x - 1,)}
        history.append(float(x.sum()))
        window.append(x * 3)
        cache[len(history) % 2].append(x[::-1])
        return sum(window) + holder.w

    yield from repeated(function, lambda: (holder.w, kept, LAST, history, [*window], [*cache[1]]))


@scenario
def arguments_that_are_changed(decorator):
    @decorator
    def function(x, state):
        state["total"] = state["total"] + x
        state["steps"] += 1
        state["seen"].append(x * 2)
        return state

    state = {"total": pair(), "steps": 0, "seen": []}
    for n in range(4):
        yield function(pair(n), state) is state, state
    unchanged = decorator(lambda x, items: (x + items[0], items))
    yield [unchanged(pair(), items)[1] is items for items in ([1], [2], [3])]


@scenario
def code_that_cannot_be_seen(decorator):
    weights, heap = pair(), []
    doubling = functools.lru_cache(maxsize=0)(lambda: weights.__imul__(2))

    @decorator
    def function(x):
        before = x * weights
        doubling()
        heapq.heappush(heap, float(before.sum()))
        logging.getLogger("numbajit.test").debug("%s", before)
        view = np.frombuffer(memoryview(y := x + 1))
        early = y * 1
        view += 1
        rows = np.apply_along_axis(lambda row: row + y, 0, x)
        return before + weights, json.dumps(x.tolist()), early, y, rows, copy.deepcopy([y])

    yield from repeated(function, lambda: heap)


@scenario
def hashes_and_descriptors(decorator):
    class Key:
        def __hash__(self):
            return GAIN

    class Settings(dict):
        __getattr__ = dict.__getitem__

    class Lazy:
        @functools.cached_property
        def table(self):
            return np.arange(2.0) * GAIN

    key, settings, lazy, mode = Key(), Settings(rate=1), Lazy(), enum.Enum("Mode", "A B").A
    changes = (
        storing(globals(), "GAIN", 3),
        storing(settings, "rate", 2),
        lambda: vars(lazy).clear(),
    )
    yield from changing(decorator(lambda x: x + hash((key,)) % 7), changes[0])
    yield from changing(decorator(lambda x: x * settings.rate + lazy.table + mode.value), *changes)


@scenario
def contexts_and_generators(decorator):
    state = types.SimpleNamespace(scale=1, exits=0)

    @contextlib.contextmanager
    def scaled(factor):
        old, state.scale = state.scale, factor
        try:
            yield factor
        finally:
            state.scale, state.exits = old, state.exits + 1

    def terms(x):
        yield x * GAIN
        yield from (x + n for n in range(2))

    @decorator
    def function(x):
        with scaled(3) as factor, contextlib.suppress(KeyError):
            x = x * state.scale + factor
            return {}["absent"]
        first, *rest = terms(x)
        return first * rest[-1]

    yield from repeated(function, lambda: state.exits)


@scenario
def type_tests_of_numbers_and_arrays(decorator):
    @functools.singledispatch
    def kind_of(value):
        return "other"

    kind_of.register(int, lambda value: "int")

    @decorator
    def function(x, n):
        match n, x:
            case int(), np.ndarray(ndim=1):
                found = "int"
            case float(value), _:
                found = value
            case _:
                found = None
        tests = isinstance(n, numbers.Integral), type(n) is float, np.isscalar(n), kind_of(n)
        names = n.__class__.__name__, type(x + n).__name__, type(x.sum()).__name__
        return x * n, found, tests, names, hasattr(n, "shape"), isinstance(x[0], float)

    for n in (2, 3, 2.5, 3.5, np.float32(1), np.float64(2), np.int8(3)):
        yield function(pair(), n)


@scenario
def floating_point_errors(decorator):
    def guarded(x):
        try:
            return 1 / x
        except (FloatingPointError, RuntimeWarning):
            return x - 1

    def inside(x):
        with np.errstate(all="raise"):
            return guarded(x * 1) * 2

    traced, traced_inside = decorator(guarded), decorator(inside)
    for first in (1, 0, 2, 0, 0, 4):
        yield traced_inside(pair(first))
        with np.errstate(all="ignore"):
            yield traced(pair(first))
        with np.errstate(divide="raise"):
            yield traced(pair(first))
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            yield traced(pair(first))


@scenario
def exceptions_half_way(decorator):
    state = types.SimpleNamespace(calls=0)

    def update(x, n):
        x += 1
        x[0] = x[n] * math.sqrt(n + 1)
        if n == 1:
            raise KeyError(x * 2)
        x *= 2

    def counted(x, n):
        state.calls += 1
        update(x, n)

    for function in map(decorator, (update, counted)):
        x = pair()
        for n in (0, 0, 0, 5, -2, 1, 0, 1):
            try:
                function(x, n)
            except (IndexError, ValueError, KeyError) as problem:
                yield type(problem).__name__, problem.args[: n == 1]
            yield x, state.calls


@scenario
def objects_among_the_arguments(decorator):
    @dataclasses.dataclass
    class Settings:
        rate: float

    class Equal:
        __eq__, __hash__ = lambda self, other: True, lambda self: 0

        def __init__(self, rate):
            self.rate = rate

    function, settings = decorator(lambda x, given, tags: x * given.rate + len(tags)), Settings(1)
    for given in (settings, settings, Settings(2), Equal(3), Equal(4), settings):
        yield function(pair(), given, {1})
        settings.rate += 1
    is_table = decorator(lambda x: x + (x is TABLE))
    yield [is_table(x) for x in (pair(), pair(), TABLE, pair())]


class Scaler:
    def __init__(self, decorator):
        self.gain, self.apply = 2, decorator(self.scaled)

    def scaled(self, x):
        return x * self.gain


@scenario
def copies_of_an_object_with_a_decorated_method(decorator):
    first = Scaler(decorator)
    for other in (first, copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        other.gain += 1
        yield other.apply(pair()), first.apply(pair())


@scenario
def frozen_arguments(decorator):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        size: int
        scale: dataclasses.InitVar[float]

        def __post_init__(self, scale):
            object.__setattr__(self, "gain", scale)

    function = decorator(lambda x, given: (x * given.gain, given))
    for scale in (1.0, 1.0, 2.0, 3.0):
        result, returned = function(pair(), given := Settings(1, scale))
        yield result, returned is given


@scenario
def iterators_and_methods_that_are_returned(decorator):
    @decorator
    def function(x):
        y, stored.items = x * 2, iter([x + 1])
        return {"a": y}.values(), enumerate([y]), zip(*[(y, 1), (x, 2)]), map(abs, (y,)), y.dot

    stored = types.SimpleNamespace()
    for (*iterators, method), _ in repeated(function):
        yield [*map(list, iterators)], method(pair()), list(stored.items)


@scenario
def code_that_looks_at_its_caller(decorator):
    class Bar:
        def setup(self, total):
            self.total = total

        __init__ = functools.partialmethod(setup, 3)

    pandas, logger, records = pytest.importorskip("pandas"), logging.Logger("caller"), []
    logger.addFilter(lambda record: records.append(record.funcName))
    frame = pandas.DataFrame({"a": [1, 5]})

    @decorator
    def function(x):
        limit = Bar().total  # noqa: F841
        logger.warning("%s", x)
        return x * len(frame.query("a > @limit"))

    yield from repeated(function, lambda: records)


@scenario
def objects_of_the_libraries(decorator):
    linalg, rng = pytest.importorskip("scipy.sparse.linalg"), np.random.default_rng(0)
    matrix, outside = np.eye(2), [pair(n) for n in range(4)]
    linear, records = linalg.aslinearoperator(matrix), np.rec.fromarrays([pair()], names="a")

    def shuffling(x):
        np.random.shuffle(order := [0, 1])
        rng.shuffle(outside)
        return x[order] + outside[0]

    def applying(x):
        matrix[0] += 1
        return linear @ x + records.a

    yield from repeated(decorator(shuffling), lambda: outside)
    yield from repeated(decorator(applying))


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_call_equals_the_plain_functions(name):
    runs = []
    for decorator in (jit, lambda function: function):
        reset()
        runs.append([copy.deepcopy(seen) for seen in SCENARIOS[name](decorator)])
    for ours, theirs in zip(*runs, strict=True):
        assert_alike(ours, theirs)


def test_a_body_that_only_reads_is_skipped_again_after_each_change():
    class Model:
        def __init__(self):
            self.parts, self.options = [np.ones(2)], {"gain": 2}

        @jit
        def apply(self, x):
            bodies.append(None)
            self.is_used = True
            if not hasattr(self, "shift"):
                self.shift = x * 0
            with np.errstate(all="ignore"):
                return sum(self.parts) * x * self.options["gain"] + self.shift

    model, bodies = Model(), []
    for gain, traces in ((2, 2), (3, 3), (4, 4)):
        model.options["gain"] = gain
        assert [model.apply(pair())[1] for _ in range(4)] == [3 * gain] * 4
        assert len(bodies) == traces


def test_explain_names_the_line_that_makes_a_function_live_and_changes_nothing():
    state = types.SimpleNamespace(steps=0, history=[])

    def step(x):
        state.steps += 1  # here
        state.history.append(x * 2)
        return x * state.steps

    explanation = jit(step).explain(pair())
    assert explanation.is_live and (state.steps, state.history) == (0, [])
    assert "live: it both reads and changes .steps" in str(explanation)
    assert f"line {line_of(step, '# here')}," in str(explanation)
    assert not jit(lambda x: x * state.steps).explain(pair()).is_live


def test_a_live_function_reuses_its_record_and_its_kernels(xp, builds, monkeypatch):
    from numbajit.tracing.capture.trace import Trace

    def scenario(decorator, before_the_last):
        state = types.SimpleNamespace(steps=10, mean=xp.zeros(5))

        @decorator
        def step(x):
            state.steps += 1
            state.mean = 0.9 * state.mean + x / state.steps
            return x - state.mean if state.steps % 2 else (x @ x) * state.mean

        results = [step(xp.arange(5.0) + n) for n in range(6)]
        before_the_last()
        return results + [step(xp.arange(5.0) * n) for n in range(6)], state.mean

    def forbid_tracing():
        builds.clear()
        monkeypatch.setattr(Trace, "__init__", None)

    assert_alike(scenario(jit, forbid_tracing), scenario(lambda f: f, lambda: None))
    assert not builds


def test_a_live_function_that_never_repeats_itself_warns_once():
    counter = itertools.count(1)
    traced = jit(lambda x: np.sort(x[: next(counter)]))
    with pytest.warns(RuntimeWarning, match="runs undecorated") as caught:
        assert [len(traced(np.ones(200))) for _ in range(90)] == list(range(1, 91))
    assert [warning.filename for warning in caught] == [__file__]


def test_debuggers_and_profilers_see_the_body():
    def body(x):
        y = x + 1  # here
        return y * 2

    for install, installed in ((sys.settrace, sys.gettrace), (sys.setprofile, sys.getprofile)):
        events, earlier = [], installed()

        def watch(frame, event, argument, events=events):
            if frame.f_code.co_name == "body":
                events.append((event, frame.f_lineno))
                return watch

        install(watch)
        try:
            is_live = jit(body).explain(pair()).is_live
            assert installed() is watch
        finally:
            install(earlier)
        assert not is_live and ("return", line_of(body, "# here") + 1) in events


def test_layers_and_their_hooks(torch_on):
    torch = torch_on.torch

    def scenario(decorator):
        torch.manual_seed(0)
        x = torch_on.put(np.ones((3, 2), "float32"))
        layer = torch.nn.Identity()
        model = torch.nn.Sequential(layer, torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        model, plus_one, kept = decorator(model.to(x.device)), decorator(lambda x: layer(x) + 1), []
        without_gradients = decorator(torch.no_grad()(lambda x: model(x) * model_weight))
        model_weight, results = model.state_dict(keep_vars=True)["2.weight"], []
        for change in (
            lambda: None,
            lambda: layer.register_forward_hook(lambda module, given, result: result * 10),
            model.eval,
            lambda: layer.register_forward_hook(lambda module, given, result: kept.append(result)),
        ):
            change()
            with torch.no_grad():
                results += [(plus_one(x), model(x.cumsum(0) * n)) for n in range(3)]
            results.append(without_gradients(x.cumsum(0)))
        return results, kept, dict(model.state_dict())

    assert_alike(scenario(jit), scenario(lambda function: function), 1e-3)


def test_a_fused_function_of_ours_sees_rebinding_and_raises_in_its_place():
    def scenario(decorator):
        reset()
        scaled = jit.elementwise(lambda x: x * GAIN)

        @jit.elementwise
        def positive(x):
            if x < 0:
                raise ValueError("negative")
            return x

        @decorator
        def update(x):
            x -= 1
            with contextlib.suppress(ValueError):
                positive(x)
                x *= 2
            return scaled(x) + 1

        results = []
        for gain, first in ((2, 3), (2, 3), (0.5, 3), (3, 3), (0.5, 0), (2, 0), (2, 3)):
            globals()["GAIN"] = gain
            results.append((update(x := np.array([first, 5])), x))
        return results

    assert_alike(scenario(jit), scenario(lambda function: function))


def test_a_returned_part_of_a_complex_array_is_a_view_of_it(xp):
    traced = jit(lambda z: (z[::-1].imag[1:], (w := z * 2), w.real))
    for _ in range(2):
        imaginary, doubled, real = traced(z := xp.asarray([1 + 2j, 3 + 4j]))
        imaginary += 1
        real += 1
        assert (z.tolist(), doubled.tolist()) == ([1 + 3j, 3 + 4j], [3 + 4j, 7 + 8j])


def test_a_traced_method_does_not_keep_its_objects_alive():
    @dataclasses.dataclass
    class Model:
        weights: object

        @jit
        def apply(self, x):
            return x * self.weights, self

    for n in range(3):
        model = Model(pair(n))
        assert [model.apply(pair())[0][0] for _ in range(2)] == [n, n]
        references = weakref.ref(model), weakref.ref(model.weights)
        del model
        gc.collect()
        gc.collect()
        assert [reference() is None for reference in references] == [True, True]


def test_a_traced_layer_is_a_layer(torch_on):
    torch, x = torch_on.torch, torch_on.put(np.ones((2, 2), "float32"))

    def scenario(decorator):
        torch.manual_seed(0)
        child = decorator(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(1.0)))
        parent = decorator(torch.nn.Sequential(child, torch.nn.Tanh()).to(x.device))
        with torch.no_grad():
            results = [parent(x), parent.eval() is parent, parent(x), child[:1](x), len(child)]
            twins = copy.deepcopy(parent), pickle.loads(pickle.dumps(parent))
            child[0].bias += 1
            results += [each(x) for each in (*twins, parent, child)]
            results += [decorator(torch.inference_mode()(lambda x: child(x) * 2))(x)]
        return results, dict(parent.state_dict()), child.training

    assert_alike(scenario(jit), scenario(lambda function: function))


def test_jax_transforms_a_traced_function_and_weak_types_stay_weak(jax_on):
    jax, traced = jax_on.jax, jit(lambda x: (x * x).sum())
    x = jax_on.put(np.array([1, 2], "float32"))
    assert_alike(jax.jit(jax.grad(traced))(x), 2 * x)
    doubled = jit(lambda weak: weak * 2)
    for _ in range(2):
        assert (
            doubled(jax_on.put(jax_on.numpy.asarray(2.0))) * x.astype("float16")
        ).dtype == "float16"


def test_an_array_subclass_keeps_its_own_rules():
    class Loud(np.ndarray):
        def __mul__(self, other):
            return "multiplied"

    assert jit(lambda x: x * 2)(pair().view(Loud)) == "multiplied"


def test_a_parameters_data_can_be_replaced(torch_on):
    torch = torch_on.torch

    def scenario(decorator):
        average = torch.nn.Parameter(torch_on.put(np.ones(2, "float32")))

        @decorator
        def update(x):
            before = average.data
            average.data = average.data * 0.5 + x
            average.data -= 1
            return average - before

        with torch.no_grad():
            return [update(torch_on.put(np.full(2, n, "float32"))) for n in range(5)], average.data

    assert_alike(scenario(jit), scenario(lambda function: function))


def test_a_returned_view_of_a_temporary_has_the_librarys_strides(xp):
    def views(x):
        return (x * 2)[:, ::2], (x + 1)[1:].T, (x - 1)[::-1]

    x = xp.arange(12.0).reshape(3, 4)
    ours, theirs = jit(views)(x), views(x)
    assert_alike(ours, theirs)
    assert [view.strides for view in ours] == [view.strides for view in theirs]


def test_pytrees_of_any_depth_are_replayed(jax_on):
    class Layer(NamedTuple):
        weights: object

    def step(params, rate):
        updated = jax_on.jax.tree.map(lambda leaf: leaf * rate, params)
        return updated, params["model"]["layers"][0].weights.sum()

    params = {"model": {"layers": [Layer(jax_on.put(np.ones(2, "float32")))]}}
    assert not jit(step).explain(params, 0.5).is_live
    assert_alike(jit(step)(params, 0.5), step(params, 0.5))


def test_cupys_streams_kernels_and_draws(gpu):
    cupy = gpu.cupy
    squared = cupy.ElementwiseKernel("T x", "T y", "y = x * x")

    def scenario(decorator):
        cupy.random.seed(0)
        state, stream, rng = (
            types.SimpleNamespace(seen=[]),
            cupy.cuda.Stream(),
            cupy.random.RandomState(1),
        )

        def pure(x):
            xp = cupy.get_array_module(x)
            noise = rng.rand(2) + xp.random.rand(2) + xp.asarray(TABLE) * xp.float32(2)
            return xp.concatenate([squared(x) + noise, xp.zeros(2)]), isinstance(x, cupy.ndarray)

        def impure(x):
            y = x * 2
            with stream:
                z = cupy.sqrt(y) + 1
            stream.synchronize()
            state.seen.append((z.get(), cupy.asnumpy(y), float(z.sum())))
            return z + len(state.seen)

        functions = decorator(pure), decorator(impure)
        results = [f(cupy.asarray(pair(n))) for n in range(5) for f in functions]
        return results, state.seen, functions[0]

    *ours, traced = scenario(jit)
    assert_alike(ours, list(scenario(lambda function: function)[:2]))
    assert not traced.explain(cupy.ones(2)).is_live


def test_mapped_files_are_read_and_written(tmp_path):
    np.save(path := tmp_path / "rows.npy", np.zeros((2, 2)))
    mapped, name = np.load(path, mmap_mode="r+"), str(path)

    @jit
    def update(x):
        mapped[0] = x + mapped[0]
        mapped.flush()
        np.asarray(np.load(name, mmap_mode="r+"))[1] += x * 2

    add = jit.elementwise(lambda x, y: x + y)
    for calls in range(1, 4):
        update(pair())
        assert np.load(path).tolist() == [[calls, 3 * calls], [2 * calls, 6 * calls]]
        assert add(pair(), mapped[0]).tolist() == [calls + 1, 3 * calls + 3]


def test_tensors_own_attributes_and_nested_tensors(torch_on):
    torch = torch_on.torch

    def scenario(decorator):
        torch.manual_seed(0)
        weights, x, tagged = (torch_on.put(np.ones(2, "float32")) for _ in range(3))
        scaled = decorator(lambda x: x * getattr(weights, "scale", 1) + hasattr(x, "tag"))
        tagged.tag, results = None, [scaled(x), scaled(x)]
        results.append(scaled(tagged))
        weights.scale = 5
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        encoder = decorator(torch.nn.TransformerEncoder(layer, 1).eval().to(x.device))
        tokens, padding = torch.rand(2, 5, 8).to(x.device), torch.arange(5).expand(2, 5) > 2
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            results += [encoder(tokens, src_key_padding_mask=padding.to(x.device)) for _ in "abc"]
        return results, scaled(x)

    assert_alike(scenario(jit), scenario(lambda function: function), 1e-3)


def test_settings_that_change_after_a_trace(jax_on, torch_on):
    jax, torch = jax_on.jax, torch_on.torch
    traced, x = jit(lambda x, y: jax.numpy.log(x - 5) + y), jax_on.put(np.ones((2, 2), "float32"))
    y = jax_on.put(np.ones(2, "int32"))
    traced(x, y)
    for setting, problem in (
        (jax.debug_nans(True), FloatingPointError),
        (jax.numpy_rank_promotion("raise"), ValueError),
        (jax.numpy_dtype_promotion("strict"), ValueError),
    ):
        with setting, pytest.raises(problem):
            traced(x, y)
    making, tensor = jit(lambda x: torch.ones(2) + 1), torch_on.put(np.ones(2))
    assert making(tensor).device.type == "cpu"
    with torch.device("meta"):
        assert making(tensor).device.type == "meta"

"""A kernel that has run gives the plain function's value after a class or an object is changed."""

import builtins
import itertools
import sys

import numpy as np
import pytest

import numbajit as jit
from numbajit.runtime.programs import Programs

_WORLD = """
G = 3
class Base:
    N = 3
    def inherited(self): return 3
    def overridden(self): return G
class Other:
    N = 5
    def inherited(self): return 5
    def overridden(self): return 5
    def method(self): return 5
    computed = property(lambda self: 5.5)
class Middle(Base): pass
class Model(Middle):
    def method(self): return 3
    def overridden(self): return super().overridden()
    def __call__(self): return 3
    def __len__(self): return 3
    def times(self, n): return n * self.N
    static = staticmethod(lambda: 3)
    of_class = classmethod(lambda cls: 3)
    computed = property(lambda self: self.N + 0.5)
    through_super = property(lambda self: super(Model, self).overridden() + 0.5)
    table = property(lambda self: np.full(2, self.N))
    twice, thrice = functools.partialmethod(times, 2), functools.partialmethod(times, 3)
    cached = functools.cached_property(lambda self: self.N + 0.5)
class Slotted:
    __slots__ = ("n",)
class Keys(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
class Wrapping(dict):
    def __getattr__(self, name):
        return Wrapping(self[name]) if type(self[name]) is dict else self[name]
class Settings(dict): pass
class Stored:
    def __init__(self): vars(self)["entries"] = {"n": 3}
    def __getattr__(self, name): return self.entries.get(name, 3)
    def __setattr__(self, name, value): self.entries[name] = value
class Made:
    def __init__(self): self.n = G
class Shape(jit.extending.Record):
    def inherited(self): return 3
class Point(Shape):
    x: int
    def method(self): return 3
    def __neg__(self): return 3
    static = staticmethod(lambda: 3)
    of_class = classmethod(lambda cls: 3)
    computed = property(lambda self: 3)
class Mode(enum.Enum):
    A = 1
    def method(self): return 3
    computed = property(lambda self: 3)
class Partial(functools.partial): pass
model, slotted, keys, settings, stored = Model(), Slotted(), Keys(n=3), Settings(), Stored()
wrapping, point, shadowing = Wrapping(inner={"n": 3}), Point(1), Model()
slotted.n = settings.n = 3
shadowing.N, shadowing.method = 7, lambda: 7
partial, ordered = Partial(lambda: G), collections.OrderedDict(f=lambda: G)
helpers.N, helpers.__getattr__ = 3, lambda name: getattr(Base, name[5:])
args, log = types.SimpleNamespace(lr=3), types.SimpleNamespace(lr=0)
def copy():
    log.lr = args.lr
    return log.lr
def imported():
    from helpers import N
    return N
"""
_FIVE = "lambda *_: 5"
# An object, what is read from it, and an edit that changes the result.
_IN_KERNELS = {
    "method": ("model", ".method()", f"Model.method = {_FIVE}"),
    "static method": ("model", ".static()", f"Model.static = staticmethod({_FIVE})"),
    "class method": ("Model", ".of_class()", f"Model.of_class = classmethod({_FIVE})"),
    "property": ("model", ".computed", f"Model.computed = property({_FIVE})"),
    "property's input": ("model", ".computed", "model.N = 5"),
    "property to value": ("model", ".computed", "Model.computed = 5"),
    "property of an array": ("model", ".table[0]", "Model.table = np.full(2, 5)"),
    "cached property": ("model", ".cached", "del model.cached; model.N = 5"),
    "partial method": (
        "model",
        ".twice()",
        "Model.twice = vars(Model)['thrice']",
    ),
    "base's method": ("model", ".inherited()", f"Base.inherited = {_FIVE}"),
    "base's attribute": ("model", ".N", "Base.N = 5"),
    "new override": ("model", ".inherited()", f"Middle.inherited = {_FIVE}"),
    "global behind super": ("model", ".through_super", "G = 5"),
    "shadowed attribute": ("model", ".N", "model.N = 5"),
    "shadowed method": ("model", ".method()", f"model.method = {_FIVE}"),
    "deleted attribute": ("shadowing", ".N", "del shadowing.N"),
    "deleted method": ("shadowing", ".method()", "del shadowing.method"),
    "class of a method": ("model", ".method()", "model.__class__ = Other"),
    "class of a property": ("model", ".computed", "model.__class__ = Other"),
    "bases": ("model", ".inherited()", "Model.__bases__ = (Other,)"),
    "slot": ("slotted", ".n", "slotted.n = 5"),
    "dict subclass": ("settings", ".n", "settings.n = 5"),
    "keys as attributes": ("keys", ".n", "keys.n = 5"),
    "__getattr__": ("stored", ".n", "stored.n = 5"),
    "partial's subclass": ("partial", "()", "G = 5"),
    "record's method": ("point", ".method()", f"Point.method = {_FIVE}"),
    "record's static method": ("point", ".static()", f"Point.static = staticmethod({_FIVE})"),
    "record's class method": ("point", ".of_class()", f"Point.of_class = classmethod({_FIVE})"),
    "record's property": ("Point(1)", ".computed", f"Point.computed = property({_FIVE})"),
    "record's base": ("Point(1)", ".inherited()", f"Shape.inherited = {_FIVE}"),
    "enum's method": ("Mode.A", ".method()", f"Mode.method = {_FIVE}"),
    "enum's property": ("Mode.A", ".computed", f"Mode.computed = property({_FIVE})"),
}
_KERNEL_CASES = {
    **{name: (holder + read, edit) for name, (holder, read, edit) in _IN_KERNELS.items()},
    **{
        f"{name}, passed on": (f"(lambda it: it{read})({holder})", edit)
        for name, (holder, read, edit) in _IN_KERNELS.items()
    },
    "module's __getattr__": ("helpers.lazy_N", "Base.N = 5"),
    "wrapped keys": ("wrapping.inner.n", "wrapping['inner']['n'] = 5"),
    "record's operator": ("-point", f"Point.__neg__ = {_FIVE}"),
    "isinstance": ("3 + isinstance(model, Other)", "model.__class__ = Other"),
    "isinstance of a base": ("3 + isinstance(model, Other)", "Middle.__bases__ = (Other,)"),
    "name in builtins": ("EVERYWHERE", "import builtins; builtins.EVERYWHERE = 5"),
}
# What only Python itself can run, as in an overload or a `cute.jit` function.
_HOST_CASES = {
    "assigned elsewhere": ("copy()", "args.lr = 5"),
    "super's global": ("model.overridden()", "G = 5"),
    "super's method": ("model.overridden()", f"Base.overridden = {_FIVE}"),
    "super's new override": ("model.overridden()", f"Middle.overridden = {_FIVE}"),
    "super's bases": ("model.overridden()", "Model.__bases__ = (Other,)"),
    "__call__": ("model()", f"Model.__call__ = {_FIVE}"),
    "__len__": ("len(model)", f"Model.__len__ = {_FIVE}"),
    "constructor": ("Made().n", "G = 5"),
    "absent attribute": ("getattr(model, 'scale', 3)", "model.scale = 5"),
    "helper in a container": ("ordered['f']()", "G = 5"),
    "import": ("imported()", "helpers.N = 5"),
}


@pytest.fixture
def world(new_notebook, monkeypatch):
    notebook = new_notebook()
    monkeypatch.setitem(sys.modules, "helpers", notebook.module.helpers)
    monkeypatch.setattr(builtins, "EVERYWHERE", 3, raising=False)
    notebook.run(_WORLD)
    return notebook


def _assert_follows(world, launch, edit):
    before = world.module.read()
    assert [launch(), launch()] == [before] * 2
    world.run(edit)
    found = [launch(), launch()]
    assert found == [world.module.read()] * 2 != [before] * 2


def _launcher(device, call):
    def launch():
        call(out := device.zeros(1, "float64"))
        return device.get(out)[0]

    return launch


@pytest.mark.parametrize("name", _KERNEL_CASES)
def test_a_kernel_sees_it(name, world, device):
    expression, edit = _KERNEL_CASES[name]
    k = world.run(f"def read(): return {expression}\n@jit.rawkernel\ndef k(out): out[0] = read()").k
    _assert_follows(world, _launcher(device, lambda out: k[1, 1](out)), edit)


_ON_HOST = {
    "cute.jit": """
        from numbajit import cute
        @cute.kernel
        def fill(out, n): out[0] = n
        @cute.jit
        def call(out): fill(out, read()).launch()
    """,
    "overload": """
        def stub(): pass
        jit.extending.overload(stub)(lambda: (lambda n: lambda: n)(read()))
        @jit.rawkernel
        def k(out): out[0] = stub()
        call = lambda out: k[1, 1](out)
    """,
}


@pytest.mark.parametrize(
    ("door", "name"),
    [*itertools.product(["cute.jit"], _KERNEL_CASES), *itertools.product(_ON_HOST, _HOST_CASES)],
)
def test_code_that_runs_on_the_host_sees_it(door, name, world, device):
    expression, edit = (_KERNEL_CASES | _HOST_CASES)[name]
    world.run(f"def read(): return {expression}")
    _assert_follows(world, _launcher(device, world.run(_ON_HOST[door]).call), edit)


_DOORS = {
    "kernel": "@jit.kernel()\ndef call(out): out[jit.thread_id()] = read()",
    "elementwise": "k = jit.elementwise(lambda x: x + read()); call = lambda out: k(out, out=out)",
    "reduction": "k = jit.reduction(lambda x: x + read())\ndef call(out): out[0] = k(out)",
    "cute.kernel": "from numbajit import cute\n@cute.kernel\ndef k(out): out[0] = read()\n"
    "call = lambda out: k(out).launch()",
}


@pytest.mark.parametrize("name", ["method", "property, passed on", "keys as attributes"])
@pytest.mark.parametrize("door", [*_DOORS, "udf"])
def test_every_kind_of_kernel_sees_it(door, name, world, device):
    expression, edit = _KERNEL_CASES[name]
    read = world.run(f"def read(): return {expression}").read
    if door == "udf":
        column = pytest.importorskip("pyarrow", reason="needs pyarrow").array([0.0])
        udf = jit.udf(lambda x: x + read())
        _assert_follows(world, lambda: udf(column)[0].as_py(), edit)
    else:
        _assert_follows(world, _launcher(device, world.run(_DOORS[door]).call), edit)


@pytest.mark.parametrize(
    ("expression", "edit"),
    [
        ("getattr(model, ('N', 'M')[0])", "model.N = 5"),
        ("(lambda it: it.unset)(stored)", "stored.unset = 5"),
    ],
)
def test_the_compiler_notes_what_it_reads(expression, edit, world, device):
    k = world.run(f"def read(): return {expression}\n@jit.rawkernel\ndef k(out): out[0] = read()").k
    _assert_follows(world, _launcher(device, lambda out: k[1, 1](out)), edit)


def test_an_attribute_that_is_gone_is_reported(world, device):
    k = world.run("@jit.rawkernel\ndef k(out): out[0] = settings.n").k
    launch = _launcher(device, lambda out: k[1, 1](out))
    assert [launch(), launch()] == [3, 3]
    world.run("del settings.n")
    with pytest.raises(jit.Error, match="'n'"):
        launch()


@pytest.mark.parametrize("door", _ON_HOST)
def test_code_that_counts_its_calls_is_not_run_again(door, world, device):
    module = world.run("""
        count = 0
        def read():
            global count
            count, log.lr = count + 1, log.lr + 1
            return 3
    """)
    launch = _launcher(device, world.run(_ON_HOST[door]).call)
    assert launch() == 3
    counts = module.count, module.log.lr
    assert (launch(), launch(), module.count, module.log.lr) == (3, 3, *counts)


def test_an_object_that_answers_every_name_with_another(world):
    module = world.run("""
        class Lazy:
            scale = 3
            def __getattr__(self, name):
                if name.startswith("_"):
                    raise AttributeError(name)
                return Lazy()
            @property
            def factor(self):
                return self.scale * hasattr(self, "left") * hasattr(self, "right")
        lazy = Lazy()
        def scaled(options, x): return options.factor * x
        f = jit.elementwise(lambda x: scaled(lazy, x))
    """)
    assert module.f(np.arange(2)).tolist() == [0, 3]
    module.lazy.scale = 5
    assert module.f(np.arange(2)).tolist() == [0, 5]


def test_an_ordinary_kernel_has_a_guard_only_for_each_name(world, monkeypatch):
    loaded, load = [], Programs.load
    monkeypatch.setattr(
        Programs, "load", lambda *a, **named: loaded.append(load(*a, **named)) or loaded[-1]
    )
    k = world.run("@jit.rawkernel\ndef k(out): out[0] = abs(math.floor(G)) + args.lr").k
    k[1, 1](np.zeros(1))
    names = {guard.name for guard in loaded[0].guards}
    assert names == {"abs", "math", "G", "args", "lr", "__code__", k.py_func}

"""After an edit, neither an old kernel nor a new process gives the old result."""

import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest
from oracle import assert_same

import numbajit as jit
from numbajit import codegen


class Case(NamedTuple):
    """After `setup` and `edit`, in which `$` stands for a number, `expression` is that number."""

    expression: str
    edit: str
    setup: str = ""
    is_cached: bool = True
    # A change in place is seen only by a kernel that is compiled afterwards.
    in_place: bool = False


_OVERLOAD = "jit.extending.overload({})(lambda x: lambda x: $)"
_INTRINSIC = """
@jit.extending.intrinsic
def f(typing_context):
    int64 = jit.extending.types.int64
    return int64(), lambda context, builder, signature, values: context.get_constant(int64, $)
"""
_OBJECT = """
class Model:
    def direct(self): return G
    def indirect(self): return self.direct()
    @classmethod
    def of_class(cls): return cls.N
    @staticmethod
    def static(): return G
    @property
    def computed(self): return G * 1.0
model = Model()
"""
_ENUM = "class Mode(enum.Enum):\n    A = 1\n    def weight(self): return G\nmode = Mode.A"
_CLOSURE = """
def make():
    n = 0
    def assign(value):
        nonlocal n
        n = value
    return lambda: n, assign
f, assign = make()
"""
_READS_G = "define_in(helpers, 'def f(): return G')"

CASES = {
    "global": Case("G", "G = $"),
    "NumPy scalar": Case("G", "G = np.float32($)"),
    "tuple": Case("G[1][0]", "G = (0, ($,))"),
    "named tuple": Case("G.n", "G = P($)", "P = collections.namedtuple('P', 'n')"),
    "named tuple's default": Case("P().n", "P = collections.namedtuple('P', 'n', defaults=[$])"),
    "array": Case("G[2]", "G = np.full(3, $)"),
    "array in place": Case("G[2]", "G[2] = $", "G = np.zeros(3)", in_place=True),
    "shadowed builtin": Case("abs(3)", "if $ != 3: abs = lambda x: $"),
    "helper": Case("f()", "def f(): return $"),
    "helper's helper": Case("f()", "def g(): return $", "def f(): return g()"),
    "global of an inner function": Case("(lambda: G)()", "G = $"),
    "device function": Case("f()", "f = jit.rawkernel(device=True)(lambda: $)"),
    "elementwise callee": Case("f(1)", "G = $", "f = jit.elementwise('T x -> T')(lambda x: G)"),
    "py_func": Case("f.py_func(1)", "G = $", "f = jit.reduction(lambda x: G)"),
    "default": Case("f()", "def f(n=$): return n"),
    "keyword default": Case("f()", "def f(*, n=$): return n"),
    "global of a default": Case("f()", "G = $", "def f(g=lambda: G): return g()"),
    "reloaded code": Case("f()", "f.__code__ = (lambda: $).__code__", "f = lambda: 0"),
    "reloaded default": Case("f()", "f.__defaults__ = ($,)", "def f(n=0): return n"),
    "closure": Case("f()", "f = (lambda n: lambda: n)($)"),
    "closure cell": Case("f()", "assign($)", _CLOSURE),
    "partial": Case("f()", "f = functools.partial(lambda a, b: a * b, 1, b=$)"),
    "tuple of helpers": Case("fs[0]()", "G = $", "fs = (lambda: G,)"),
    "disguised helper": Case("f(1)", "f = functools.wraps(math.sqrt)(lambda x: $)"),
    "function attribute": Case("(lambda g: g.n)(f)", "f.n = $", "f = lambda: 0"),
    "module attribute": Case("helpers.N", "helpers.N = $"),
    "submodule attribute": Case("helpers.inner.N", "helpers.inner.N = $"),
    "module's helper": Case("helpers.f()", "define_in(helpers, 'def f(): return $')"),
    "global of a module's helper": Case("f()", "helpers.G = $", f"{_READS_G}; f = helpers.f"),
    "module passed around": Case("(lambda m: m.f())(helpers)", "helpers.G = $", _READS_G, False),
    "getattr": Case("getattr(helpers, 'f')()", "helpers.G = $", _READS_G, False),
    "namespace": Case("config.n", "config = types.SimpleNamespace(n=$)"),
    "object's attribute": Case("model.n", "model.n = $", _OBJECT),
    "class attribute": Case("Model.N", "Model.N = $", _OBJECT),
    "static method": Case("Model.static()", "G = $", _OBJECT),
    "class method": Case("Model.of_class()", "Model.N = $", _OBJECT, False),
    "method": Case("model.direct()", "G = $", _OBJECT, False),
    "method's method": Case("model.indirect()", "G = $", _OBJECT, False),
    "property": Case("model.computed", "G = $", _OBJECT),
    "enum": Case("Mode.A.value", "Mode = enum.Enum('Mode', {'A': $})"),
    "integer enum": Case("Mode.A", "Mode = enum.IntEnum('Mode', {'A': $})"),
    "enum's method": Case("(lambda m: m.weight())(mode)", "G = $", _ENUM),
    "overload": Case("f(1)", _OVERLOAD.format("f"), "def f(x): pass"),
    "first overload": Case("f(1)", f"if $ != 3: {_OVERLOAD.format('f')}", "f = lambda x: 3"),
    "overload of NumPy": Case("np.ptp(1)", _OVERLOAD.format("np.ptp")),
    "overload of a ufunc": Case("np.fabs(3.0)", f"if $ != 3: {_OVERLOAD.format('np.fabs')}"),
    "overload of a primitive": Case("jit.sqrt(9.0)", f"if $ != 3: {_OVERLOAD.format('jit.sqrt')}"),
    "table of an overload": Case(
        "f(1)",
        "table = {'n': [$]}",
        "def f(x): pass\n"
        "jit.extending.overload(f)(lambda x: (lambda n: lambda x: n)(table['n'][0]))",
    ),
    "intrinsic": Case("f()", _INTRINSIC),
}


def _launched(kernel, device):
    out = device.zeros(1, "float64")
    kernel[1, 1](out)
    return device.get(out)[0]


@pytest.mark.parametrize("name", CASES)
def test_an_edit_is_seen(name, device, new_notebook, builds):
    case = CASES[name]

    def start(number):
        notebook = new_notebook()
        notebook.run(case.setup)
        notebook.run(case.edit.replace("$", str(number)))
        return notebook, notebook.run(f"@jit.rawkernel\ndef k(out): out[0] = {case.expression}").k

    notebook, old = start(3)
    assert [_launched(old, device) for _ in range(2)] == [3, 3]
    assert len(builds) == 1
    notebook.run(case.edit.replace("$", "5"))
    assert _launched(old, device) == (3 if case.in_place else 5)
    assert _launched(jit.rawkernel(old.py_func), device) == 5
    assert _launched(start(7)[1], device) == 7
    builds.clear()
    assert _launched(start(3)[1], device) == 3
    assert len(builds) == (0 if case.is_cached else 1)


def _filled(launch):
    def call(x):
        launch(x)
        return x

    return call


_WRITES = "def body(x): x[jit.thread_id()] *= helper()\n"
# How each is made from `helper`, and what it computes when that returns `n`.
_KINDS = {
    "rawkernel": (
        _WRITES + "k = jit.rawkernel(body); f = filled(lambda x: k[1, 4](x))",
        np.multiply,
    ),
    "kernel": (_WRITES + "f = filled(jit.kernel()(body))", np.multiply),
    "elementwise": ("f = jit.elementwise(lambda x: x * helper())", np.multiply),
    "signature": ("f = jit.elementwise('T x -> T')(lambda x: x * helper())", np.multiply),
    "in place": (
        "k = jit.elementwise(lambda x: x * helper()); f = lambda x: k(x, out=x)",
        np.multiply,
    ),
    "function argument": (
        "k = jit.elementwise(lambda x, g: x * g()); g = lambda: helper(); f = lambda x: k(x, g)",
        np.multiply,
    ),
    "map": ("f = jit.reduction(lambda x: x * helper())", lambda x, n: np.sum(x * n)),
    "op": (
        "f = jit.reduction(op=lambda a, b: a + b + helper())(lambda x: x)",
        lambda x, n: x.sum() + 3 * n,
    ),
    "combiner": (
        "f = jit.reduction('T x -> T')(lambda a, b: a + b + helper())",
        lambda x, n: x.sum() + 3 * n,
    ),
    "post": (
        "f = jit.reduction(post=lambda s: s * helper())(lambda x: x)",
        lambda x, n: x.sum() * n,
    ),
}


@pytest.mark.parametrize("kind", _KINDS)
def test_every_kind_of_kernel_follows_its_callees_globals(kind, device, new_notebook, builds):
    (source, reference), x, notebook = _KINDS[kind], np.arange(1.0, 5.0), new_notebook()
    notebook.module.filled = _filled
    notebook.run("helpers.N = 3\ndef helper(): return helpers.N")
    f = notebook.run(source).f
    for cell, n in [("", 3), ("helpers.N = 5", 5), ("def helper(): return 7", 7)]:
        notebook.run(cell)
        for _ in range(2):  # the second call takes the warm path
            assert_same(f(device.put(x)), reference(x, n))
    builds.clear()
    notebook.run("helpers.N = 3\ndef helper(): return helpers.N")
    assert_same(f(device.put(x)), reference(x, 3))
    assert not builds


def test_a_rebound_global_changes_the_results_type(device, new_notebook):
    notebook, x = new_notebook(), np.arange(4, dtype="int32")
    f = notebook.run("f = jit.elementwise(lambda x: x * G)").f
    for notebook.module.G in (2, 0.5, 2):
        for given in (x, x[:0]):
            assert_same(f(device.put(given)), given * notebook.module.G)


def test_a_global_may_be_missing_between_calls(device, new_notebook):
    notebook = new_notebook()
    k = notebook.run("@jit.rawkernel\ndef k(out): out[0] = G").k
    for number in (3, 5):
        with pytest.raises(NameError, match="G"):
            _launched(k, device)
        notebook.run(f"G = {number}")
        assert _launched(k, device) == number
        notebook.run("del G")


def test_an_argument_that_changes_its_type(device, empty_cache):
    add, x = jit.elementwise(lambda x, y: x + y), np.array([10])
    for y in (2, 0.25, 2):
        assert_same(add(device.put(x), y), x + y)


def test_constexprs_differ_by_type_and_by_bits(device, restart):
    def scale(x, n: jit.Constexpr):
        return x * n

    def scale_by_item(x, pair: jit.Constexpr):
        return x * pair[0]

    x = np.array([True])
    values = [1, 1.0, True, 0.0, -0.0, np.float32(0), np.float32(-0.0), np.int8(1)]
    for _ in ("compiled", "from the disk"):
        restart()
        direct, nested = jit.elementwise(scale), jit.elementwise(scale_by_item)
        for n in values:
            assert_same(direct(device.put(x), n), x * n)
        for n in values[:5]:
            assert_same(nested(device.put(x), (n,)), x * n)


def test_options_are_part_of_the_key(device, restart, monkeypatch):
    def square(x, n):
        x[n // 70000] = n * n

    x = device.zeros(2, "int64")
    for mode, dtype in [("numpy", "int64"), ("cuda", "int32")]:
        jit.rawkernel(mode=mode)(square)[1, 1](x, 70000)
        assert device.get(x)[1] == np.square(np.array([70000], dtype))[0]
    jit.rawkernel(square)[1, 1](x[:1], 70000)  # past the view's end, but inside `x`
    with pytest.raises(IndexError):
        jit.rawkernel(check=True)(square)[1, 1](x[:1], 70000)
    monkeypatch.setenv("NUMBAJIT_CHECK", "1")
    with pytest.raises(IndexError):
        jit.rawkernel(square)[1, 1](x[:1], 70000)


def test_an_error_has_the_present_line_and_class(device, new_notebook):
    cell = "class Oops(Exception): pass\n@jit.rawkernel\ndef k(out): raise Oops('no')"
    notebook = new_notebook()
    for blank_lines, restarts in [(0, False), (0, False), (4, False), (4, True), (9, True)]:
        notebook = new_notebook() if restarts else notebook
        module = notebook.run("\n" * blank_lines + cell)
        with pytest.raises(module.Oops, match=f"line {blank_lines + 3}, in k"):
            _launched(module.k, device)


def test_an_error_has_its_own_class_after_another_takes_the_name(device, new_notebook):
    notebook = new_notebook()
    notebook.run("make = lambda kind: jit.rawkernel(lambda out: fail(kind))")
    notebook.run("def fail(kind): raise kind('no')\nclass Oops(Exception): pass")
    old = notebook.module.Oops
    for kind in (notebook.run("class Oops(Exception): pass").Oops, old):
        with pytest.raises(kind):
            _launched(notebook.module.make(kind), device)


def test_a_warning_is_repeated_by_a_hit(device, restart, builds):
    def total(x):
        acc = 0
        for i in range(x.size):
            acc += x[i]
        x[0] = acc

    for _ in range(2):
        restart()
        with pytest.warns(Warning, match="uint8"):
            jit.rawkernel(total)[1, 1](device.zeros(9, "uint8"))
    assert len(builds) == 1


def test_numbas_own_functions_are_never_cached(device, new_notebook, empty_cache):
    for number in (3, 5):
        notebook = new_notebook()
        notebook.run(f"from numba import cuda\nf = cuda.jit(device=True)(lambda: {number})")
        assert (
            _launched(notebook.run("@jit.rawkernel\ndef k(out): out[0] = f()").k, device) == number
        )
    assert not list(empty_cache.rglob("*.entry"))


@pytest.mark.parametrize(
    "read", ["with open(path) as f: n = int(f.read())", "import os; n = int(os.environ['N'])"]
)
def test_an_overload_that_reads_the_world_is_never_cached(
    read, device, new_notebook, tmp_path, monkeypatch
):
    for number in (3, 5):
        monkeypatch.setenv("N", str(number))
        notebook = new_notebook()
        notebook.module.path = str(tmp_path / "n")
        (tmp_path / "n").write_text(str(number))
        notebook.run(
            f"def f(): pass\n@jit.extending.overload(f)\ndef _():\n {read}\n return lambda: n"
        )
        assert (
            _launched(notebook.run("@jit.rawkernel\ndef k(out): out[0] = f()").k, device) == number
        )


def test_an_overload_may_count_its_calls(device, new_notebook):
    module = new_notebook().run("""
        def f(): pass
        log, counter = [], types.SimpleNamespace(calls=0)
        @jit.extending.overload(f)
        def _():
            log.append("typed")
            counter.calls = counter.calls + 1
            return lambda: 3
        @jit.rawkernel
        def k(out): out[0] = f()
    """)
    assert _launched(module.k, device) == 3
    calls = module.counter.calls
    assert (_launched(module.k, device), module.counter.calls) == (3, calls)


def test_a_global_rebound_during_a_compile_spoils_no_entry(device, new_notebook, monkeypatch):
    cell = "G = 3\n@jit.rawkernel\ndef k(out): out[0] = G"
    build = codegen.build

    def interrupted(request, arch):
        other = threading.Thread(target=setattr, args=(sys.modules["notebook"], "G", 5))
        other.start()
        other.join()
        return build(request, arch)

    with monkeypatch.context() as patch:
        patch.setattr(codegen, "build", interrupted)
        assert _launched(new_notebook().run(cell).k, device) == 5
    assert _launched(new_notebook().run(cell).k, device) == 3


def test_a_broken_kernel_fails_each_time_until_it_is_mended(device, new_notebook):
    notebook, out = new_notebook(), device.put([7, 7])
    k = notebook.run("f = lambda: {}\n@jit.rawkernel\ndef k(out):\n out[0] = 1\n out[1] = f()").k
    for _ in range(2):
        with pytest.raises(jit.Error):
            k[1, 1](out)
        assert_same(out, [7, 7])
    notebook.run("f = lambda: 2")
    with pytest.raises(jit.Error, match="1024"):
        k[1, 2048](out)
    assert_same(out, [7, 7])
    k[1, 1](out)
    assert_same(out, [1, 2])

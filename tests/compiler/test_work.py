"""How the evaluator's work grows with a program. It is counted, not timed."""

import collections

import numpy as np
import pytest
from oracle import run_python

import numbajit as jit
from numbajit.backends.cpu import CpuBackend
from numbajit.compiler.frontend.specializations import Specializations
from numbajit.compiler.frontend.statements import Frame

pytestmark = pytest.mark.usefixtures("empty_cache")


def defined(*lines, **names):
    exec("\n".join(lines), names := {"jit": jit, **names})
    return names["f"]


@pytest.fixture
def statements(monkeypatch):
    """How many statements were evaluated, by the name of their function."""
    counts, execute = collections.Counter(), Frame.execute

    def counting(frame, block):
        counts[frame.function.code.co_name] += len(block)
        execute(frame, block)

    monkeypatch.setattr(Frame, "execute", counting)
    return counts


def branches(count):
    tests = (f" if v > {n}: t += v * {n}" for n in range(count))
    f, x = defined("def f(v):", " t = 0", *tests, " return t"), np.array([0, 9, 500])
    assert jit.elementwise(f)(x).tolist() == [*map(f, x)]


def arguments(count):
    names, out = [f"a{n}" for n in range(count)], np.zeros(1)
    f = defined(f"def f(out, {', '.join(names)}):", *(f" out[0] += {a}[0]" for a in names))
    jit.rawkernel(f)[1, 1](out, *(np.full(1, n) for n in range(count)))
    assert out[0] == sum(range(count))


def columns(count):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({f"c{n}": [n, None] for n in range(count)})
    f = defined(f"def f(row): return {' + '.join(f'row.{name}' for name in table.column_names)}")
    assert jit.udf(f)(table).to_pylist() == [sum(range(count)), None]


def reductions(count):
    f = defined(f"def f(x): return {', '.join(f'(x * {n + 2}).sum()' for n in range(count))}")
    assert jit(f)(np.arange(9)) == f(np.arange(9))


@pytest.mark.parametrize(
    ("program", "size"), [(branches, 30), (arguments, 30), (columns, 10), (reductions, 4)]
)
def test_work_grows_in_proportion(statements, program, size):
    program(size)
    small = statements.total()
    program(10 * size)
    assert 0 < statements.total() - small <= 12 * small


@pytest.mark.parametrize("extent", ["x.size", "17", "5"])
def test_nested_loops_evaluate_their_body_a_few_times(monkeypatch, extent):
    def mark(value):
        return value

    calls, call = [], Specializations.call

    def counting(self, function, *others):
        calls.append(function.code)
        return call(self, function, *others)

    monkeypatch.setattr(Specializations, "call", counting)
    lines = [f"{' ' * n}t{n} = 0.0\n{' ' * n}for i{n} in range({extent}):" for n in range(1, 7)]
    sums = [f"{' ' * (n + 1)}t{n} += t{n + 1}" for n in range(5, 0, -1)]
    f = defined("def f(x):", *lines, "       t6 += mark(x[0])", *sums, " x[1] = t1", mark=mark)
    x = np.array([2**-10, 0], "float32")
    jit.rawkernel(f)[1, 1](x)
    assert x[1] == pytest.approx(eval(extent) ** 6 * 2**-10, rel=1e-5)
    # The three innermost loops of 5 steps are unrolled.
    assert 0 < calls.count(mark.__code__) <= 8 * (5**3 if extent == "5" else 1)


def test_a_loop_that_is_entered_with_other_types_settles_anew(device):
    @jit.rawkernel
    def kernel(x, out):
        scale = 0.1
        for _ in range(x.size):
            total = 0
            for _ in range(x.size):
                total += scale * jit.int8(3)  # float64 until `scale` is known to be float32
            out[0], scale = total, x[0]

    x, out = np.full(2, 0.1, "float32"), device.zeros(1, "float64")
    kernel[1, 1](device.put(x), out)
    assert device.get(out)[0] == float(x[0] * np.int8(3) * 2)


def test_a_reduction_evaluates_its_function_once(monkeypatch, statements):
    monkeypatch.setattr(CpuBackend, "has_warps", True)

    def square(x):
        return x * x

    jit.elementwise(square)(np.ones(4, "float64"))
    once = statements.pop("square")
    assert jit.reduction(square)(np.ones(5000, "float32")) == 5000
    assert statements["square"] == once


def test_calls_with_one_signature_keep_their_own_values(device):
    def pick(pair, flag):
        for _ in range(flag):
            pair = pair[1], pair[0] + 1
        return pair if flag else (pair[0], pair[0])

    def f(a, b):
        total = 0
        for pair in ((a, a), (a, b), (b, a), (a, 2), (b, 3)):
            for flag in (a, b, 0, 1):
                first, second = pick(pair, flag)
                total = (total * 3 + first - 2 * second) % 1009
        return total

    a, b = np.arange(12) // 4, np.arange(12) % 4
    result = jit.elementwise(f)(device.put(a), device.put(b))
    assert device.get(result).tolist() == [*map(f, a.tolist(), b.tolist())]


def test_a_fault_names_the_call_that_raised():
    def inverse(v):
        if v == 0:
            raise ZeroDivisionError
        return 1 / v

    @jit.rawkernel
    def kernel(x):
        x[0] = inverse(x[0])
        x[1] = inverse(x[1])

    with pytest.raises(ZeroDivisionError, match=r"x\[1\] = inverse"):
        kernel[1, 1](np.array([1.0, 0.0]))


def test_each_call_allocates_its_own_memory(device):
    def boxed(value):
        box = jit.local_memory(1, np.int64)
        box[0] = value
        return box

    def f(x):
        boxes = ()
        for value in (x + 1, x + 2):
            boxes += (boxed(value),)
        return boxes[0][0] * 10 + boxes[1][0]

    assert device.get(jit.elementwise(f)(device.put([0, 1]))).tolist() == [12, 23]


def test_a_udf_keeps_only_the_columns_that_it_reads():
    pd = pytest.importorskip("pandas", minversion="3")
    frame = pd.DataFrame({f"c{n}": [n, 1] for n in range(30)})
    frame["c11"], frame["c13"] = [object(), {}], pd.array([1, None], "int64[pyarrow]")
    names = tuple(frame.columns[::2][:10])

    def total(row):
        result = 0
        for name in names:
            result += row[name]
        return result

    pd.testing.assert_series_equal(jit.udf(total)(frame), frame.apply(total, axis=1))


def test_only_foreign_code_loads_numbas_registries(tmp_path):
    script = """
        import sys, numpy as np, numbajit as jit
        assert jit.reduction(lambda x: jit.exp(x))(np.zeros(9, "float16")) == 9
        assert "numba.cuda.cudaimpl" not in sys.modules
        from numba.cuda import libdevice
        assert jit.elementwise(lambda x: libdevice.fabs(x))(-np.ones(1)) == 1
    """
    run_python(script, tmp_path)

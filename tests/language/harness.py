"""Runs many small functions in one kernel, since compiling is what takes the time."""

import inspect
import textwrap
import traceback
import warnings
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import pytest
from oracle import NUMBERS, assert_same, edge_values

import numbajit as jit
from numbajit.compiler.numba_bridge.environment import compiling
from numbajit.compiler.numba_bridge.numba_cuda import cuda, types
from numbajit.errors import is_ours

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
ELEMENT_TYPES = [*NUMBERS, "bfloat16"]


class Case(NamedTuple):
    """`function` takes one element of each input. The oracle gets the whole arrays."""

    function: Any
    inputs: tuple
    oracle: Any = None
    ulps: int = 0

    def __str__(self):
        code = getattr(self.function, "__code__", None)
        name = f"line {code.co_firstlineno}" if code else self.function.__name__
        return f"{name} on {', '.join(array.dtype.name for array in self.inputs)}"


def edges(dtype):
    if dtype == "bfloat16":
        values = [0.0, -0.0, 1, -1, 0.1, 2.5, -3.75, 7, 3e38, 2e-38, np.inf, -np.inf, np.nan]
        return np.array(values, BFLOAT16)
    return edge_values(dtype)


def pairs(first, second):
    """Each edge value of one type beside each of the other."""
    x, y = np.meshgrid(edges(first), edges(second))
    return x.ravel(), y.ravel()


def quietly(function, *arguments):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def check(device, cases, **options):
    """Assert that each case gives in a kernel the values and dtype that it gives in NumPy."""
    length = max(len(case.inputs[0]) for case in cases)
    sources, rows, plan, expected = {}, {}, [], []

    def place(table, values):
        column = table.setdefault(values.dtype, [])
        column.append(np.resize(values, length))
        return list(table).index(values.dtype), len(column) - 1

    for case in cases:
        wanted = np.asarray(quietly(case.oracle or case.function, *case.inputs))
        expected.append(np.resize(wanted, length))
        reads = tuple(place(sources, values) for values in case.inputs)
        plan.append((case.function, reads, place(rows, wanted)))
    plan = tuple(plan)

    @jit.rawkernel(**options)
    def run_all(inputs, outputs, has_right_type):
        i = jit.blockIdx().x
        for number, (function, reads, (target, row)) in enumerate(plan):
            arguments = ()
            for source, position in reads:
                arguments += (inputs[source][position, i],)
            result = function(*arguments)
            outputs[target][row, i] = result
            if i == 0:
                has_right_type[number] = result.dtype == outputs[target].dtype

    inputs = tuple(device.put(np.stack(column)) for column in sources.values())
    outputs = tuple(device.zeros((len(column), length), dtype) for dtype, column in rows.items())
    has_right_type = device.zeros(len(cases), bool)
    run_all[length, 1](inputs, outputs, has_right_type)

    results, failures = [device.get(output) for output in outputs], []
    for case, (*_, (target, row)), wanted, is_right in zip(
        cases, plan, expected, device.get(has_right_type)
    ):
        try:
            assert is_right, f"the result is not {wanted.dtype}"
            assert_same(results[target][row], wanted, case.ulps)
        except AssertionError as problem:
            failures.append(f"{case}: {problem}")
    assert not failures, "\n".join(failures)


def run(device, function, *arguments, dtype="int64", size=1, **options):
    """Launch `function(out, *arguments)` on one thread, and return `out` as a list."""
    out = device.zeros(size, dtype)
    arguments = [device.put(a) if isinstance(a, np.ndarray) else a for a in arguments]
    jit.rawkernel(**options)(function)[1, 1](out, *arguments)
    return device.get(out).tolist()


def assert_like_python(device, function, *calls, dtype="int64", size=16):
    """`function(out, *arguments)` fills `out` in a kernel as it does when Python runs it."""
    kernel = jit.rawkernel(function)
    for arguments in calls or [()]:
        out, expected = device.zeros(size, dtype), np.zeros(size, dtype)
        kernel[1, 1](out, *[device.put(a) if isinstance(a, np.ndarray) else a for a in arguments])
        quietly(function, expected, *arguments)
        assert_same(out, expected)


def define(source, filename="<typed in>", **names):
    """The function `kernel` of some source text, which no file holds and pytest cannot rewrite."""
    namespace = {"__name__": "typed_in", "jit": jit, "np": np, **names}
    exec(compile(textwrap.dedent(source), filename, "exec"), namespace)
    return namespace["kernel"]


def refusal(kind, call, *arguments, **keywords):
    """The text of the error that a call raises, which must be short and hide the compiler."""
    with pytest.raises(jit.Error) as caught:
        call(*arguments, **keywords)
    problem = caught.value
    assert isinstance(problem, kind), repr(problem)
    frames = traceback.extract_tb(problem.__traceback__)
    assert sum(is_ours(frame.filename) for frame in frames) <= 4
    assert not any("/compiler/" in frame.filename and is_ours(frame.filename) for frame in frames)
    assert len(str(problem).splitlines()) <= 8
    return str(problem)


def line_of(function, text):
    """The number of the line of a function that has `text` in it."""
    lines, first = inspect.getsourcelines(getattr(function, "py_func", function))
    return first + next(number for number, line in enumerate(lines) if text in line)


def numba_ptx(function, *arguments):
    with compiling((9, 0)):
        return cuda.compile_ptx(function, types.void(*arguments), cc=(9, 0))[0]


def assert_like_numpy(device, function, *arguments, rtol=0, **options):
    """`function(*arguments)` leaves its arrays in one thread of a kernel as it does in Python."""
    expected = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    found = [device.put(a) if isinstance(a, np.ndarray) else a for a in arguments]
    quietly(function, *expected)
    jit.rawkernel(**options)(function)[1, 1](*found)
    for ours, theirs in zip(found, expected):
        if isinstance(theirs, np.ndarray) and rtol:
            np.testing.assert_allclose(device.get(ours), theirs, rtol)
        elif isinstance(theirs, np.ndarray):
            np.testing.assert_array_equal(device.get(ours), theirs, strict=True)

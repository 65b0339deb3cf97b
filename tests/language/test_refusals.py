"""What a kernel cannot run gets a short error: the user's line, the cause and the fix."""

import collections
import math
import textwrap
from typing import NamedTuple

import numpy as np
import pytest
from language.harness import define, line_of, refusal, run

import numbajit as jit
from numbajit.compiler.numba_bridge.numba_cuda import cuda


class Vector(NamedTuple):
    x: float

    def __add__(self, other):
        return Vector(self.x + other.x)


class Doubled(collections.namedtuple("Doubled", "x")):
    def __new__(cls, x):
        return super().__new__(cls, 2 * x)


NAMES = {
    "math": math,
    "cuda": cuda,
    "Vector": Vector,
    "Doubled": Doubled,
    "TABLE": np.ones(2),
    "LIST": [1],
}
# A body, the error's class, and its words with " | " for gaps. The last line is the one at fault,
# unless another is marked.
PYTHON = [
    ("print(x)", TypeError, "cannot turn a 1-d float32 array into text | x[i]"),
    ("print(f'{n:,}')", ValueError, "cannot print with the format ',' | as in '+8.3f'"),
    ("print(f'{x[0]:d}')", ValueError, "Unknown format code 'd'"),
    ("print(f'{n:{n}}')", TypeError, "specification must be known at compile time"),
    ("print(*(n,) * 33)", ValueError, "32 run-time integers | several calls"),
    ("out[0] = [n, 1][0]", TypeError, "cannot use lists | jit.local_memory"),
    ("out[0] = LIST[0]", TypeError, "cannot read a list | tuple or a NumPy array"),
    ("out[0] = {1: n}[1]", TypeError, "cannot use dicts | tuple or an array"),
    ("out[0] = n in {n, 1}", TypeError, "sets | tuple"),
    ("f = lambda **named: 1; f()", TypeError, "**kwargs"),
    ("out[0] = sum(i for i in x)", TypeError, "generators | 'for' loop"),
    ("out[0] = [i for i in x][0]", TypeError, "comprehensions | 'for' loop"),
    ("with x: pass", TypeError, "'try' or 'with' | 'if'"),
    ("try: n += 1 # here\nexcept Exception: pass", TypeError, "'try' or 'with' | 'if'"),
    ("import os", TypeError, "cannot import | outside the function"),
    ("global g; g = n", TypeError, "assign to a global | array argument"),
    ("class C: pass", TypeError, "cannot define classes | NamedTuple"),
    ("a, *rest = 1, 2", TypeError, "'*rest' | Slice the tuple"),
    ("match n, n:\n case (1, k): pass", TypeError, "'match' only literals | 'if'"),
    ("x.size = 1", TypeError, "cannot set attributes | Store into an array"),
    ("raise ValueError from None", TypeError, "'raise ... from' | Leave out"),
    ("raise ValueError(str(n))", TypeError, "run-time values | f-string"),
    ("raise ValueError((n,) * 10)", TypeError, "at most 9 run-time numbers"),
    ("raise n", TypeError, "only an exception class"),
    ("def f(k):\n if k: f(k - 1) # here\nf(n)", RecursionError, "f() | write a loop"),
    ("def f(k):\n for i in range(2): f(k) # here\nf(n)", RecursionError, "cannot recurse"),
    ("out[0] = Vector(n).x", TypeError, "Vector defines __add__ | write a function"),
    ("out[0] = Doubled(n).x", TypeError, "Doubled has a constructor | write a function"),
    ("z = zip(x, x)\nfor a in z: pass\nfor a in z: pass", TypeError, "used up | again"),
]
VARIABLES = [
    ("out[0] = lenn(x)", NameError, "'lenn' is not defined | Did you mean 'len'?"),
    ("jit.sqr(n)", AttributeError, "no attribute 'sqr' | Did you mean 'sqrt'?"),
    ("x.sort()", AttributeError, "1-d float32 array has no attribute 'sort' | It has shape"),
    ("if n: v = 1\nout[0] = v", UnboundLocalError, "'v' may be unassigned | every path"),
    ("for i in range(n): pass\nout[0] = i", UnboundLocalError, "'i' may be unassigned"),
    ("v = n\nif n: v = x\nout[0] = v", TypeError, "'v' is | on one path | same kind of value"),
    ("t = ()\nfor i in x:\n t += (i,)", TypeError, "'t' is a tuple of 0 on one path"),
    ("a, b = 1, 2, n", ValueError, "Cannot unpack a tuple of 3 into 2"),
    ("f = min if n else max\nf(1, 2)", TypeError, "depends on the path | each branch"),
    ("def f():\n if n: return 1\nout[0] = f()", TypeError, "The result of f() is None on one"),
    ("n()", TypeError, "Cannot call int"),
    ("(lambda a: a)(1, b=2)", TypeError, "<lambda>(a): got an unexpected keyword argument 'b'"),
    ("out[0] = jit.thread_id", TypeError, "Expected a number, got the function thread_id"),
    ("jit.const_expr(n)", TypeError, "known at compile time | jit.Constexpr"),
]
NUMBERS = [
    ("x[0] & 1", TypeError, "Cannot apply & to float32 and int"),
    ("(x[0] > 0) - (x[1] > 0)", TypeError, "Cannot apply - to bool and bool | int()"),
    ("n * 1j < 2", TypeError, "no order | abs() or .real"),
    ("min(1j, 2j)", TypeError, "no order"),
    ("out[0] = n * 1j", TypeError, "Cannot convert a complex number | .real"),
    ("n * 10**30", OverflowError, "does not fit int64 | jit.float64(x)"),
    ("n is n", TypeError, "'is' compares only with None | =="),
    ("range(x[0])", TypeError, "must be an integer, got float32 | int()"),
    ("jit.float32(n, 1)", TypeError, "float32() takes one number"),
    ("jit.cast(n, str)", TypeError, "not a supported dtype | float32"),
    ("jit.sqrt(n, n)", TypeError, "sqrt(x): too many positional arguments"),
    ("round(n, 0.5)", TypeError, "number of digits must be an integer, got float"),
    ("math.factorial(n)", TypeError, "math.factorial() must be known at compile time"),
    ("np.cbrt(n * 1j)", TypeError, "cbrt() does not work on complex128"),
    ("math.fsum(x)", TypeError, "cannot call fsum() | write it as a loop"),
    ("np.sinc(n)", TypeError, "cannot call sinc()"),
    ("pow(n, 2, 5)", TypeError, "pow() cannot take 3 positional arguments"),
    ("isinstance(n, 3)", TypeError, "takes a class"),
    ("jit.to_host(x)", TypeError, "cannot call to_host() | outside the kernel"),
]
ARRAYS = [
    ("out[0] = x * 2", TypeError, "got a computed array | x[i]"),
    ("if x: pass", TypeError, "needs a number | x[i]"),
    ("x[n / 2]", IndexError, "must be an integer or a slice, got float | //"),
    ("x[: n / 2]", TypeError, "A slice takes integers or None, got float | //"),
    ("x[::0]", ValueError, "step of a slice must not be zero"),
    ("x[0, 0]", IndexError, "Too many indices: 2 for a 1-d float32 array"),
    ("x[..., ...]", IndexError, "only one '...'"),
    ("(1, 2)[::0]", ValueError, "step of a slice must not be zero"),
    ("out[0] = x[None]", TypeError, "got a 2-d float32 array | x[i, j]"),
    ("x.sort()", AttributeError, "no attribute 'sort' | It has shape"),
    ("jit.shared_memory(2)", TypeError, "one shape and one dtype | (256, jit.float32)"),
    ("jit.atomic_add(x, ..., 1)", IndexError, "updates one element | in a loop"),
    ("(1, 2)[2 * len(TABLE)]", IndexError, "Index 4 is out of bounds for a tuple of length 2"),
    ("x.shape[0] = 1", TypeError, "Tuples cannot change | jit.local_memory"),
    ("TABLE[0] = 1", ValueError, "constant from outside | Pass it as an argument"),
    ("jit.cast(x, int)[0] = 1", ValueError, "view made by cast()"),
    ("jit.float64(x)", TypeError, "takes a number | jit.cast(array, dtype)"),
    ("np.arange(3)", TypeError, "cannot allocate | jit.local_memory"),
    ("np.sort(x)", TypeError, "cannot call sort() | write it as a loop"),
    ("jit.shared_memory(n, float)", TypeError, "known at compile time | jit.Constexpr"),
    ("jit.local_memory((2, -1), float)", ValueError, "integers from 0 up, got (2, -1)"),
    ("jit.local_memory(10**6, float)", ValueError, "over a thread's limit | scratch array"),
    (
        "old = x\nfor i in range(n):\n new = jit.local_memory(1, x.dtype)\n"
        " new[0] = old[0] # here\n old = new",
        TypeError,
        "'old' is an array that an earlier pass | before the loop",
    ),
    ("jit.atomic_add(out, 0, 0.5)", TypeError, "truncate a float into int64 | int()"),
    ("jit.atomic_max(jit.shared_memory(1, 'int8'), 0, 1)", TypeError, "64-bit integers, not int8"),
    ("jit.atomic_add(jit.local_memory(1, int), 0, 1)", TypeError, "local_memory() | assignment"),
    ("jit.index()", TypeError, "@jit.elementwise | thread_id()"),
]
THREADS = [
    ("jit.grid(4)", ValueError, "1, 2 or 3 dimensions, got 4"),
    ("jit.shfl_sync(x[0], 0, 1)", TypeError, "first takes a mask of lanes, such as 0xFFFFFFFF"),
    ("jit.shfl_sync(x[0], 0)", TypeError, "shfl_sync(mask, var, val_id, width): missing"),
    ("jit.shfl_up_sync(-1, n, 1, 5)", ValueError, "1, 2, 4, 8, 16 or 32, got 5"),
    ("jit.shfl_up_sync(-1, n, 0.5)", TypeError, "integer lane and width, got float"),
    ("jit.block_reduce(x)", TypeError, "only numbers and tuples | 1-d float32 array"),
    ("jit.warp_scan(n, 'mean')", ValueError, "'min', 'max' or a function, got 'mean'"),
    ("jit.atomic_or(x, 0, 1)", TypeError, "32- and 64-bit integers, not float32"),
    ("jit.shared_memory(2, int, 3)", ValueError, "power of two up to 128, got 3"),
    ("jit.range(n, unroll=n)", TypeError, "unroll count of range() must be known"),
    ("jit.random.uniform(n, x[0])", TypeError, "an integer or a tuple of two, got float32"),
    ("jit.random.normal(1, n, int)", TypeError, "needs a float dtype, got int64"),
    ("jit.random.bits(2**70, n)", OverflowError, "64 bits, too few"),
    ("print('%d' % n)", TypeError, "Cannot apply % to str and int | f-string"),
    ("print('{}'.format(n))", TypeError, "cannot call format() | f-string"),
    ("cuda.shared.array(4, np.int32)", TypeError, "cuda.shared.array() | jit.shared_memory()"),
    ("cuda.atomic.add(out, 0, 1)", TypeError, "cuda.atomic.add() | jit.atomic_add()"),
    ("np.random.rand()", TypeError, "cannot call rand() | jit.random"),
]


@pytest.mark.parametrize(
    ("body", "kind", "words"), [*PYTHON, *VARIABLES, *NUMBERS, *ARRAYS, *THREADS]
)
def test_wording(device, tmp_path, body, kind, words):
    source = "def kernel(out, x, n):\n" + textwrap.indent(body, "    ")
    (path := tmp_path / "mine.py").write_text(source)
    kernel = define(source, str(path), **NAMES)
    text = refusal(kind, run, device, kernel, np.ones(3, "float32"), 2)
    for phrase in words.split(" | "):
        assert phrase in text
    line = source.partition("# here")[0].count("\n") + 1
    assert f'File "{path}", line {line}' in text
    assert source.splitlines()[line - 1].strip() in text


def test_an_error_shows_each_calling_line(device):
    def inner(x):
        return x.missing

    def outer(out):
        out[0] = inner(out)

    assert refusal(AttributeError, run, device, outer).splitlines()[1:] == [
        f'  File "{__file__}", line {line_of(outer, "inner(")}, in outer',
        "    out[0] = inner(out)",
        f'  File "{__file__}", line {line_of(inner, "return")}, in inner',
        "    return x.missing",
    ]


def test_a_kernel_cannot_return_a_value_or_change_its_surroundings(device):
    count = 0

    def returning(out):
        return out[0]

    def counting(out):
        nonlocal count
        count += 1

    assert "returns a value. Write results to an array" in refusal(
        TypeError, run, device, returning
    )
    assert "'count' belongs to a function outside" in refusal(TypeError, run, device, counting)


def test_too_much_static_shared_memory(device):
    def kernel(out):
        jit.shared_memory(6145, jit.float64)[0] = 1

    text = refusal(ValueError, run, device, kernel)
    assert "49160 bytes of shared memory" in text
    assert "shared_memory(None, dtype)" in text

"""`mode="numba"` against Numba's own type inference, and against `numba.njit` for the values."""

import cmath
import itertools
import math
import operator
import warnings

import numba
import numpy as np
import pytest
from numba.cuda import types
from numba.cuda.descriptor import cuda_target

import numbajit as jit
from numbajit import codegen, cuda, dtypes
from numbajit.config import Options
from numbajit.request import LaunchFacts, Request, ScalarSpec

INTEGERS = ["bool", "int8", "int32", "int64", "uint8", "uint16", "uint32", "uint64", int]
REALS = [*INTEGERS, "float32", "float64", float]
NUMBERS = [*REALS, "complex64", "complex128"]
CASES = [
    *((f, NUMBERS, 2) for f in (operator.add, operator.mul, operator.truediv, operator.pow)),
    *((f, REALS, 2) for f in (operator.floordiv, operator.mod, min, math.hypot, math.fmod)),
    *((f, INTEGERS, 2) for f in (operator.and_, operator.xor, operator.lshift, operator.rshift)),
    *((f, NUMBERS[1:], 1) for f in (operator.neg, operator.pos, abs)),
    *((f, REALS[1:], 1) for f in (int, float, complex, round, math.sqrt, math.floor, math.ceil)),
    (operator.invert, INTEGERS, 1),
    (np.sqrt, NUMBERS, 1),
    (complex, ["float32", "float64", "int32", float], 2),
    (math.pow, ["float32", "float64", "int32", float, int], 2),
]
# Numba ranks its signatures by their casts, which makes this one a float32.
ODDITIES = {(operator.pow, "bool", "int32")}
if numba.version_info.short < (0, 68):  # it may have no minimum of a bool and a number
    ODDITIES |= {(min, *pair) for kind in REALS[1:] for pair in (("bool", kind), (kind, "bool"))}


def ours(function, kinds):
    specs = [ScalarSpec(dtypes.resolve(kind), weak=isinstance(kind, type)) for kind in kinds]
    request = Request(function, tuple(specs), Options("numba"), LaunchFacts(), "probe")
    return codegen.infer(request)[0].result


def numbas_type(kind):
    return getattr(types, dtypes.resolve(kind).name.replace("bool", "boolean"))


@pytest.fixture(scope="module")
def context():
    cuda_target.typing_context.refresh()
    cuda_target.target_context.refresh()
    return cuda_target.typing_context


@pytest.mark.parametrize(
    ("function", "kinds", "count"), CASES, ids=lambda x: getattr(x, "__name__", "")
)
def test_result_types(context, function, kinds, count):
    found, expected = {}, {}
    for given in itertools.product(kinds, repeat=count):
        if (function, *given) not in ODDITIES:
            callee = context.resolve_value_type(function)
            signature = context.resolve_function_type(callee, [*map(numbas_type, given)], {})
            expected[given] = signature.return_type.name
            found[given] = ours(lambda *x: function(*x), given)
    assert found == expected


def test_types_where_paths_meet(context):
    for given in itertools.product(NUMBERS, repeat=2):
        unified = context.unify_pairs(*map(numbas_type, given))
        assert ours(lambda x, y, c: x if c else y, (*given, "bool")) == unified.name, given


def arithmetic(x, y, out):
    out[0], out[1], out[2], out[3] = x + y, x - y, x * y * 1000003, -x
    out[4], out[5], out[6] = x // y, x % y, x**3
    out[7], out[8], out[9] = x << 33, y >> 3, ~x & y
    out[10], out[11] = x / y * 4, y ** (x % 3 - 1)
    seed = 1
    for _ in range(9):
        seed = seed * 6364136223846793005 + 1
    out[12], out[13] = seed, np.uint8(x) + np.int8(y - 300)


@pytest.mark.parametrize("pair", ["i1 i1", "u1 u4", "i4 u4", "u8 i4", "i8 i8"])
def test_integer_values(device, pair):
    @jit.rawkernel(mode="numba", check=True)
    def kernel(x, y, out):
        i = jit.grid(1)
        arithmetic(x[i], y[i], out[i])

    numbers = np.random.default_rng(0).integers(-(1 << 31), 1 << 31, (2, 40)) | 1
    x, y = (row.astype(dtype) for row, dtype in zip(numbers, pair.split(), strict=True))
    x = x >> 33 if pair == "u8 i4" else x
    expected, out = np.zeros((40, 14), np.int64), device.zeros((40, 14), np.int64)
    compiled = numba.njit(arithmetic)
    for row in zip(x, y, expected, strict=True):
        compiled(*row)
    kernel[1, 40](device.put(x), device.put(y), out)
    np.testing.assert_array_equal(device.get(out), expected)


def test_a_device_function_keeps_numbas_types_in_any_kernel():
    @cuda.jit(device=True)
    def double(x, times=2):
        return x * times

    found = jit.elementwise(lambda x: (double(x, times=3), x * 3))(np.array([200], np.uint8))
    assert [(each.dtype, each[0]) for each in found] == [(np.int64, 600), (np.uint8, 88)]


def test_an_njit_helper_keeps_its_signature():
    third = numba.njit("float32(float32)")(lambda x: x / 3)
    apply = cuda.vectorize(["f8(f8)"])(lambda x: third(x))
    assert apply(np.array([1.0])).tolist() == [third(1.0)]


def loops(u, q, f, out):
    digest, least = 14695981039346656037, 0xFFFFFFFFFFFFFFFF
    for byte in u:
        digest = np.uint64((digest ^ byte) * np.uint64(1099511628211))
        least = q[0] if byte < 9 else least
    for step in range(u[2]):
        digest = digest * u[0] + step
    out[0], out[1], out[2] = (
        digest & 0xFFFF,
        least & 0xFFFF,
        (1 << 63, 0xF123456789ABCDEF)[u[2] - 2] & 255,
    )
    small, single, last = u[0], f[0], 1
    for at in range(2):
        out[3 + at] = small - u[1]
        small, single, last = small + 1, single * f[at] + 0.5, f[at]
    out[5], out[6], out[7] = single, last / f[0], np.maximum(f[0], 0) / f[1]
    ratio = f[1]
    for at in (8, 9):
        out[at], ratio = ratio / f[0], 0.5


def test_a_variable_has_one_type_in_a_loop():
    u, q = np.array([200, 250, 3], np.uint8), np.array([(1 << 63) + 5], np.uint64)
    f = np.array([0.3, 0.7], np.float32)
    numba.njit(loops)(u, q, f, expected := np.zeros(10))
    cuda.jit(loops)[1, 1](u, q, f, out := np.zeros(10))
    np.testing.assert_allclose(out, expected, 1e-14)


def position(x, wanted):
    for at in range(len(x)):
        if x[at] == wanted:
            return at, wanted / 2
    return None


def sign(x):
    if x > 0:
        return 1
    if x < 0:
        return -1


def searches(x, out):
    best = None
    for at in range(len(x)):
        if (found := position(x, at)) is not None:
            out[at, 0], out[at, 1] = found
        if best is None or x[at] > best:
            best = x[at]
        out[at, 2], out[at, 3] = best, (not sign(x[at])) + 2 * (sign(x[at]) != 1)
    out[0, 4] = x[sign(x[0])] * sign(x[1])
    out[1, 4] = sign(x[-1]) + 1


def test_a_number_may_be_none(device):
    x, expected = np.array([2, -1, 3, 0]), np.zeros((4, 5))
    with pytest.raises(TypeError):
        searches(x, expected)
    out = device.zeros((4, 5), np.float64)
    with pytest.raises(TypeError, match="is None"):
        jit.rawkernel(mode="numba")(searches)[1, 1](device.put(x), out)
    np.testing.assert_array_equal(device.get(out), expected)
    assert cuda.vectorize(["i4(f8)"])(sign)(np.array([-2.0, 3.0])).tolist() == [-1, 1]


def unsigned_arithmetic(u, q, out):
    out[0], out[1], out[2] = (u[0] - u[1]) / 2, q[0] / len(u), -3 / q[0]
    out[3], out[4], out[5] = np.add(u[0], u[1]), (u + u)[0], (u[:2] - u[1])[0]
    out[6], out[7] = np.multiply(u[0], 2), np.negative(u[0])
    out[8], out[9] = divmod(u[0], -7)[0], pow(u[0], u[2])
    out[10], out[11] = divmod(q[0], 16)[1], (u[:2] - u[1:]).sum()


def test_unsigned_division_and_narrow_ufuncs():
    u, q = np.array([200, 250, 3], np.uint8), np.array([(1 << 63) + 5], np.uint64)
    numba.njit(unsigned_arithmetic)(u, q, expected := np.zeros(12))
    cuda.jit(unsigned_arithmetic)[1, 1](u, q, out := np.zeros(12))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("source", ["f4", "f8"])
def test_floats_saturate_as_on_a_gpu(device, source):
    @jit.rawkernel(mode="numba")
    def convert(x, small, out):
        i = jit.grid(1)
        small[i] = x[i]
        out[0, i], out[1, i], out[2, i] = np.int16(x[i]), np.uint32(x[i]), np.uint64(x[i]) >> 32

    x = device.put(np.array([-70000.5, -1.5, 200.2, 300.7, 70000.5, 5e9], source))
    small, out = device.zeros(6, "u1"), device.zeros((3, 6), "i8")
    convert[1, 6](x, small, out)
    # What numba-cuda gives on an H100.
    assert device.get(small).tolist() == [0, 0, 200, 44, 255, 255]
    assert device.get(out).tolist() == [
        [-32768, -1, 200, 300, 32767, 32767],
        [0, 0, 200, 300, 70000, (1 << 32) - 1],
        [0, 0, 0, 0, 0, 1],
    ]


def test_stores_wrap():
    @cuda.jit
    def store(x, records):
        x[0] = records[0].code = cuda.grid(1) + 300
        x[1:] = cuda.grid(1) - 1, 0x1FF

    x, records = np.zeros(3, np.uint8), np.zeros(1, [("code", "u1")])
    store[1, 1](x, records)
    assert (x.tolist(), records["code"][0]) == ([44, 255, 255], 44)


def test_no_warning_of_a_narrow_total():
    @cuda.jit
    def total(x, out):
        found = 0
        for value in x:
            found += value
        out[0], out[1], out[2] = found, sum(x), x.sum()

    out = np.zeros(3)
    with warnings.catch_warnings(action="error"):
        total[1, 1](np.full(100, 200, np.uint8), out)
    assert out.tolist() == [20000] * 3


SIZES, VERBOSE = (1, 2, 3), False


def first_or_half(x, wanted):
    return x if wanted else 0.5


def test_a_branch_that_numba_keeps_widens_its_variables(device):
    def make(called, inlined):
        def branches(f, out):
            kept = dropped = in_loop = after_loop = f[0]
            if len(SIZES) == 2:
                kept = 0.5
            if VERBOSE or f.ndim == 2:
                dropped = 0.5
            for at in range(len(f)):
                in_loop = in_loop / f[at]
                if f is None:
                    in_loop = 0.5
            for at in range(2):
                if at == 5:
                    after_loop = 0.5
                    break
            out[0], out[1], out[2], out[3] = kept / f[1], dropped / f[1], in_loop, after_loop / f[1]
            out[4], out[5] = called(f[0], True) / f[1], inlined(f[0], True) / f[1]

        return branches

    def helpers(decorator):
        return (decorator(inline=how)(first_or_half) for how in ("never", "always"))

    f, out = np.array([0.3, 0.7], np.float32), device.zeros(6, np.float64)
    numba.njit(make(*helpers(numba.njit)))(f, expected := np.zeros(6))
    jit.rawkernel(mode="numba")(make(*helpers(cuda.jit)))[1, 1](device.put(f), out)
    np.testing.assert_array_equal(device.get(out), expected)


@pytest.mark.parametrize(
    ("module", "name", "count"),
    [(cmath, "sqrt", 1), (numba.cuda, "cbrt", 1), (numba.cuda, "fma", 3)],
)
def test_narrow_integers_become_float32(context, module, name, count):
    callee = context.resolve_getattr(context.resolve_value_type(module), name)
    own = getattr(cuda if module is numba.cuda else module, name)
    for kind in ("int8", "uint16", "int32", int):
        signature = context.resolve_function_type(callee, [numbas_type(kind)] * count, {})
        assert ours(lambda *x: own(*x), [kind] * count) == signature.return_type.name


def test_edges_of_arithmetic(device):
    @jit.rawkernel(mode="numba")
    def edges(x, whole, out):
        nan, inf, huge, zero = x[0], x[1], x[2], int(x[3])
        whole[0], whole[1], whole[2], whole[3] = int(nan), round(nan), nan, zero**-1
        out[0], out[1], out[2] = 1 % inf, round(huge, 2), round(np.float32(x[4]), 2)
        out[3], out[4], out[5] = -x[4] % 2, -x[4] // 2, 1 // (x[3] + 0.1)

    x = device.put(np.array([np.nan, np.inf, 1e20, 0, 2.675]))
    whole, out = device.zeros(4, "i8"), device.zeros(6, "f8")
    edges[1, 1](x, whole, out)
    # As the instructions in numba-cuda's PTX define them.
    assert device.get(whole).tolist() == [-1 << 63] * 4
    expected = [np.nan, 2.0**63 / 100, np.float32(2.67), -2.675 % 2, -2, 9]
    np.testing.assert_array_equal(device.get(out), expected)


def test_a_rebound_global_never_shows():
    step = 1.5

    def add(x):
        x[0] += step

    eager, lazy, x = cuda.jit("void(f8[:])")(add), cuda.jit(add), np.zeros(1)
    lazy[1, 1](x)
    step = float("1.5")
    lazy[1, 1](x)
    step = 10
    eager[1, 1](x)
    for block in (1, 2):
        with pytest.raises(RuntimeError, match="Numba would keep the old value"):
            lazy[1, block](x)
    assert x[0] == 4.5


def test_a_signature_also_fixes_what_helpers_and_tables_hold():
    step, table, x = 1.5, np.ones(1), np.zeros(1)
    lazy = cuda.jit(lambda: step, device=True)
    eager = cuda.jit("f8()", device=True)(lambda: step + table[0])

    @cuda.jit("void(f8[:])")
    def keeps(x):
        x[0] = eager()

    @cuda.jit("void(f8[:])")
    def refuses(x):
        x[0] = lazy()

    add = cuda.vectorize("f8(f8)")(lambda x: x + lazy())
    step, table[0] = 10.0, 20
    keeps[1, 1](x)
    assert x[0] == 2.5
    for call in (refuses[1, 1], refuses[1, 1], add):
        with pytest.raises(RuntimeError, match="Numba would keep the old value"):
            call(x)
    step = float("1.5")
    refuses[1, 1](x)
    assert add(x).tolist() == [3]

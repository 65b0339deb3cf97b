"""The math functions: ours, the `math` module's, NumPy's, and the builtins on numbers."""

import math

import numpy as np
import pytest
from language.harness import Case, assert_like_python, check, edges, pairs, quietly, run
from oracle import assert_same

import numbajit as jit

OURS = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tan")},
    "abs": np.abs,
    "isnan": np.isnan,
    "isinf": np.isinf,
}
OURS_OF_TWO = {"min": np.minimum, "max": np.maximum, "pow": np.power}
X = np.array([0.1, 0.5, 0.75, 1.5, 2.5, 7, -0.3, -2.5], "float32")


@pytest.mark.parametrize("dtype", ["int8", "int32", "float16", "bfloat16", "float32", "float64"])
def test_our_functions_are_numpys(device, dtype):
    x, y = pairs(dtype, dtype)
    cases = [Case(getattr(jit, name), (x,), oracle, ulps=4) for name, oracle in OURS.items()]
    y = np.maximum(y, 0) if "int" in dtype else y
    for name, oracle in OURS_OF_TWO.items():
        cases.append(Case(getattr(jit, name), (x, y), oracle, ulps=4))
    check(device, cases)


def test_our_functions_on_complex_numbers(device):
    z = (edges("complex64"),)
    check(device, [Case(getattr(jit, name), z, oracle, ulps=8) for name, oracle in OURS.items()])


def test_our_functions_outside_kernels():
    for name, oracle in OURS.items():
        assert_same(quietly(getattr(jit, name), X), quietly(oracle, X))
        result = getattr(jit, name)(2)
        assert result == oracle(2)
        assert type(result) in (bool, int, float)
    for name, oracle in OURS_OF_TWO.items():
        assert_same(getattr(jit, name)(X, 2), oracle(X, 2))
    assert math.isnan(jit.max(4, math.nan))
    assert (jit.pow(2, -1), jit.pow(2, 3)) == (0.5, 8)
    assert (jit.pow(2, 70), jit.abs(-(2**70)), jit.sqrt(2**70)) == (2**70, 2**70, 2**35)


def test_constants_fold_to_the_same_results(device):
    def constants(out):
        out[0], out[1], out[2] = jit.sqrt(2), jit.sin(jit.float32(1)), jit.exp(jit.float16(1))
        out[3], out[4], out[5] = jit.max(1, 2.5), jit.abs(-3), jit.pow(2, -2)
        out[6], out[7], out[8] = jit.log(0), jit.isnan(math.nan), jit.float32(0.1) * 3
        out[9], out[10] = jit.uint8(200) + jit.uint8(100), jit.int8(-128) // jit.int8(-1)

    assert_like_python(device, constants, dtype="float64")


def test_fastmath_stays_close(device):
    functions = [jit.sin, jit.cos, jit.exp, jit.log, jit.sqrt, lambda x: 1 / x + x**1.5]
    check(device, [Case(function, (X[:5],), ulps=64) for function in functions], fastmath=True)


def test_ufuncs_of_one_number(device):
    inexact = """cbrt exp2 expm1 log2 log10 log1p sinh cosh tanh arcsin arccos arctan arcsinh
        arccosh arctanh degrees deg2rad reciprocal"""
    exact = "floor ceil trunc rint round fabs sign signbit square isfinite logical_not conjugate"
    x, n = edges("float32"), edges("int16")
    cases = [Case(getattr(np, name), (x,), ulps=4) for name in inexact.split()]
    cases += [Case(getattr(np, name), (v,)) for name in exact.split() for v in (x, n)]
    cases += [Case(function, (edges("bool"),)) for function in (np.square, np.conjugate)]
    cases += [Case(function, (edges("complex64"),), ulps=4) for function in (np.sign, np.imag)]
    cases += [Case(np.degrees, (v,), ulps=1) for v in (edges("float16"), n)]
    # Before NumPy 2.1, rounding an integer gave a float.
    keeps_integers = np.floor(n).dtype == n.dtype
    rounding = (np.floor, np.ceil, np.trunc)
    check(device, [case for case in cases if keeps_integers or case.function not in rounding])


def test_ufuncs_of_two_numbers(device):
    floats, integers = pairs("float32", "float32"), pairs("int8", "uint8")
    names = "hypot arctan2 copysign fmod fmin fmax logaddexp logical_and logical_xor less subtract"
    cases = [Case(getattr(np, n), v, ulps=4) for n in names.split() for v in (floats, integers)]
    cases += [Case(np.gcd, integers), Case(np.lcm, integers), Case(np.nextafter, floats)]
    cases += [
        Case(np.ldexp, pairs("float32", "int32")),
        Case(lambda x, y: np.where(x > y, x, 0.5), floats),
        Case(lambda x, y: np.clip(x, -1, y), floats, ulps=1),
        Case(lambda x, y: np.clip(x, None, 2.5), integers),
    ]
    check(device, cases)


def test_clip_promotes_its_three_operands_together(device):
    cases = [
        Case(lambda x, y: np.clip(x, 300, y), pairs("uint8", "int32")),
        Case(lambda x, y: np.clip(x, 0.5, y), pairs("uint8", "float16")),
        Case(lambda x, y: np.clip(x, y, jit.float16(50)), pairs("int8", "uint8")),
        Case(lambda x, y: np.clip(x, y, 300), pairs("uint8", "int32")),
    ]
    check(device, cases)


def test_neighbouring_floats(device):
    cases = []
    for dtype in ("float16", "bfloat16"):
        x = np.arange(0, 1 << 16, 61, dtype="uint16").view(dtype)
        x = np.concatenate([x, edges(dtype)[2:]])
        cases += [Case(np.nextafter, (x, x[::-1])), Case(np.spacing, (x,))]
    check(device, cases)


def test_fmod_wraps_a_weak_integer_before_it_takes_the_sign(device):
    def kernel(out, n, x):
        out[0] = np.fmod(n, x)

    assert run(device, kernel, -1, np.uint16(29)) == [65535 % 29]


def test_a_remainder_of_nan_is_nan(device):
    cases = [
        Case(lambda n: n % math.nan, (edges("int8"),)),
        Case(lambda x: np.isnan(np.fmod(np.clip(x, -1, 1), 2)), (edges("float32"),)),
    ]
    check(device, cases)


def test_a_constant_base_loses_no_accuracy(device):
    x = np.linspace(-40, 40, 201, dtype="float32")
    exact = lambda x: (8 ** x.astype("float64")).astype("float32")
    check(device, [Case(lambda x: 8**x, (x,), exact, ulps=4)])


def test_a_float16_takes_the_sign_of_a_float64(device):
    x, y = pairs("float16", "float64")
    inputs = x[y == y], y[y == y]
    narrowed = lambda x, y: jit.float16(jit.float32(np.copysign(jit.float64(x), y)))
    cases = [
        Case(lambda x, y: np.copysign(x, jit.float16(y)), inputs),
        Case(lambda x, y: np.modf(jit.float16(y))[0], inputs),
        Case(narrowed, inputs),
    ]
    check(device, cases)


def test_ufuncs_take_an_integer_past_int64_beside_a_weak_float(device):
    def kernel(out, x):
        out[0], out[1] = np.add(x, 2**64), np.less(x, 10**30)

    assert_like_python(device, kernel, (0.5,), dtype="float64")


def test_a_logarithms_base_is_widened_first(device):
    x, base = np.array([8.0, 1e10]), np.array([2, 10], "float16")
    check(device, [Case(math.log, (x, base), lambda *_: np.array([3.0, 10.0]), ulps=4)])


def test_a_python_bool_has_the_parts_of_an_int(device):
    def kernel(out, flag, yes):
        out[0], out[1], out[2] = flag.real + yes, flag.conjugate() + yes, flag.imag - yes

    assert_like_python(device, kernel, (True, np.True_))


def test_cupys_ufuncs_are_numpys(device):
    cupy = pytest.importorskip("cupy")
    x, y = pairs("float32", "float32")
    cases = [
        Case(cupy.heaviside, (x, y), np.heaviside),
        Case(cupy.float_power, (x, y), np.float_power, ulps=4),
        Case(cupy.fix, (x,), np.trunc),
        Case(cupy.bitwise_count, (edges("int64"),), np.bitwise_count),
        Case(lambda x: cupy.frexp(x)[1], (x,), lambda x: np.frexp(x)[1]),
        Case(lambda x, y: cupy.divmod(x, y)[1], (x, y), np.remainder),
    ]
    check(device, cases)


@pytest.mark.skipif(not hasattr(math, "fma"), reason="needs Python 3.13")
def test_fma_rounds_once(device):
    def kernel(out, x):
        out[0] = math.fma(x, x, -(x * x))

    assert_like_python(device, kernel, (0.1,), dtype="float64")


def test_the_math_module_keeps_a_floats_type(device):
    of_one = "atan asinh cbrt erf erfc gamma lgamma expm1 fabs degrees radians tanh"
    of_two = "atan2 copysign fmod hypot remainder"
    functions = [(getattr(math, name), (X,)) for name in of_one.split()]
    functions += [(getattr(math, name), (X, X[::-1])) for name in of_two.split()]
    functions += [
        (lambda x: math.log(abs(x), 2.0), (X,)),
        (lambda x: math.hypot(x, x, 1), (X,)),
        (lambda x: math.modf(x)[0] - math.modf(x)[1], (X,)),
        (lambda x: math.ldexp(x, -3), (X,)),
    ]

    def in_python(function):
        return lambda *inputs: np.array([*map(function, *inputs)], "float32")

    check(device, [Case(f, inputs, in_python(f), ulps=16) for f, inputs in functions])


def test_the_math_module_on_python_numbers(device):
    def floats(out, x):
        out[0], out[1] = math.frexp(x)
        out[2], out[3] = math.modf(x)
        out[4], out[5], out[6] = math.isnan(x), math.isinf(x), math.isfinite(x)
        out[7], out[8] = math.isclose(x, -2.5 - 1e-12), math.isclose(x, 0, abs_tol=1e-3)
        if abs(x) < 100:
            out[9], out[10], out[11], out[12] = math.floor(x), math.ceil(x), math.trunc(x), round(x)

    values = 0.0, -2.5, 3.5, 5e-324, 1e300, -math.inf, math.nan
    assert_like_python(device, floats, *[(x,) for x in values], dtype="float64")

    def integers(out, n):
        out[0], out[1], out[2] = math.isqrt(n), math.gcd(n, -12, 18), math.lcm(n % 1000, 6)
        out[3], out[4] = math.prod((n % 7, 2, 3)), math.factorial(5) + math.comb(5, 2)
        out[5], out[6] = math.floor(n), round(n)

    values = 0, 15, 16, 2**52 - 1, (2**31 + 1) ** 2 - 1, (2**31 + 1) ** 2, 2**63 - 1
    assert_like_python(device, integers, *[(n,) for n in values])

    def unsigned(out, n):
        out[0], out[1], out[2] = math.isqrt(n), math.gcd(n, -15), math.gcd(n, n >> 32)
        out[3], out[4] = len(out[:n]), len(out[n:])

    values = 0, 9, 2**63, (2**32 - 1) ** 2 - 1, 2**64 - 1
    assert_like_python(device, unsigned, *[(np.uint64(n),) for n in values])


def test_builtin_min_and_max_are_pythons(device):
    def floats(out, x, y):
        out[0], out[1], out[2] = min(x, y), max(x, y), max(y, 1, x)
        out[3], out[4] = min((x, y)), max((x, 1), (y, 2))[1]

    calls = (math.nan, 4.0), (4.0, math.nan), (1.0, 2.0), (0.0, -0.0), (2.0, 2.0)
    assert_like_python(device, floats, *calls, dtype="float64")

    def integers(out, small, large, n):
        out[0], out[1], out[2] = min(small[0], n), max(-n, small[0]), min(small[0], 300)
        out[3], out[4], out[5] = max(large[0], -n), min(small), max(small[1:])

    small, large = np.array([100, 7, 9], "uint8"), np.array([5], "uint64")
    assert_like_python(device, integers, (small, large, 300), (small, large, 3))


def test_limits_of_a_dtype(device):
    def limits(out, x):
        out[0], out[1] = np.finfo(x.dtype).eps, np.iinfo(jit.int16).min
        out[2] = x.dtype == np.dtype("float32")

    assert run(device, limits, X, dtype="float64", size=3) == [2**-23, -(2**15), 1]

"""Operators, comparisons and casts give NumPy's values and dtypes."""

import functools
import operator

import numpy as np
import pytest
from language.harness import ELEMENT_TYPES, Case, check, edges, pairs, quietly, refusal, run
from oracle import INTEGERS, REALS, assert_same

import numbajit as jit

ORDERS = [operator.lt, operator.le, operator.gt, operator.ge]
EXACT = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod),
    *(operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor),
    *(operator.eq, operator.ne, *ORDERS),
]
UNARY = [operator.neg, operator.pos, operator.invert, abs]
MIXED = [
    ("int8", "uint8"),
    ("uint32", "int32"),
    ("int64", "uint64"),
    ("uint64", "int8"),
    ("bool", "int16"),
    ("int16", "float16"),
    ("float32", "int32"),
    ("uint8", "bfloat16"),
    ("bfloat16", "float32"),
    ("float64", "complex64"),
]


def allowed(functions, *inputs):
    """A case for each function that NumPy accepts, other than ordering complex numbers."""
    is_complex = any(values.dtype.kind == "c" for values in inputs)
    for function in functions:
        try:
            quietly(function, *inputs)
        except TypeError:
            continue
        if not (is_complex and function in ORDERS):
            yield Case(function, inputs, ulps=4 * is_complex)


def moderate(*inputs):
    """The elements that are finite and far from overflowing in every input."""
    keep = np.logical_and.reduce([(abs(x) < 200) & ((abs(x) > 1e-3) | (x == 0)) for x in inputs])
    return tuple(x[keep] for x in inputs)


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_operands_of_one_type(device, dtype):
    x, y = pairs(dtype, dtype)
    cases = [*allowed(EXACT, x, y), *allowed(UNARY, x)]
    exponents = np.maximum(y, 0) if dtype in INTEGERS else y
    cases.append(Case(operator.pow, (x, exponents), ulps=32 if "complex" in dtype else 4))
    check(device, cases)


@pytest.mark.parametrize(("first", "second"), MIXED)
def test_operands_of_two_types(device, first, second):
    inputs = pairs(first, second)
    # A GPU's fused multiply-add overflows later than NumPy's complex product does.
    check(device, [*allowed(EXACT, *(moderate(*inputs) if "complex" in second else inputs))])


def test_integers_compare_exactly(device):
    near = np.array([2**53, 2**53 + 1, 2**63 - 1, 2**63 - 2])
    x, y = (grid.ravel() for grid in np.meshgrid(near, near.astype("uint64") + np.uint64(1)))
    small = edges("uint8")
    constants = [
        Case(lambda x: x < 256, (small,)),
        Case(lambda x: x == -1, (small,)),
        Case(lambda x: x >= -1, (small,)),
        Case(lambda x: x != 10**30, (small,)),
        Case(lambda x: x < 2**63, (edges("int64"),)),
        Case(lambda x: x >= 2**63, (edges("uint64"),)),
    ]
    check(device, [*allowed([operator.eq, *ORDERS], x, y), *constants])


def test_constant_exponents(device):
    cases = []
    for dtype in ("int8", "uint64", "float16", "float32", "complex64"):
        x = edges(dtype)
        powers = [lambda x: x**0, lambda x: x**1, lambda x: x**2, lambda x: x**3, lambda x: x**9]
        if dtype not in INTEGERS:
            powers += [lambda x: x**-1, lambda x: x**0.5, lambda x: x**-2.5, lambda x: 2**x]
        cases += [Case(power, (x,), ulps=16) for power in powers]
    check(device, cases)


def test_a_negative_integer_power_raises(device):
    def power(out, base, exponent):
        out[0] = base[0] ** exponent[0]

    assert run(device, power, np.array([2]), np.array([5])) == [32]
    text = refusal(ValueError, run, device, power, np.array([2]), np.array([-1]))
    assert "negative integer powers are not allowed. Use a float base." in text


@pytest.mark.parametrize("sources", [ELEMENT_TYPES[at::3] for at in range(3)], ids="-".join)
def test_casts_between_all_types(device, sources):
    cases = []
    for source in sources:
        for target in ELEMENT_TYPES:
            x = edges(source)
            if "complex" in source and target not in ("bool", "complex64", "complex128"):
                continue
            if "float" in source and target in INTEGERS:
                # NumPy's result depends on the CPU when the value does not fit.
                x = x[quietly(lambda x=x, t=target: (abs(x) <= 100) & ((x >= 0) | (t[0] == "i")))]
            convert = functools.partial(jit.cast, dtype=np.dtype(target))
            convert.__name__ = f"cast to {target}"
            cases.append(Case(convert, (x,), lambda x, target=target: x.astype(target)))
    check(device, cases)


def test_narrowing_floats_rounds_once_to_even(device):
    every_half = np.arange(0, 0x7C00, 37, dtype="uint16").view("float16")
    halfway = (every_half.astype("float64") + np.nextafter(every_half, np.inf)) / 2
    near = np.concatenate([halfway, halfway * (1 + 2**-40), halfway * (1 - 2**-40)])
    ties = (np.arange(0, 0x7F80, 13, dtype="uint32") << 16 | 0x8000).view("float32")
    cases = [
        Case(lambda x: jit.float16(x), (near,)),
        Case(lambda x: jit.float16(x), (near.astype("float32"),)),
        Case(lambda x: jit.bfloat16(x), (ties,)),
        Case(lambda x: jit.float32(x), (every_half,)),
    ]
    check(device, cases)


def test_floats_that_do_not_fit_an_integer(device):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 300.5, -1.5], "float32")
    results = {
        "int32": [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 300, -1],
        "int64": [0, 2**63 - 1, -(2**63), 2**63 - 1, -(2**63), 300, -1],
        "uint64": [0, 2**64 - 1, 2**63, 2**64 - 1, 2**63, 300, 2**64 - 1],
        "uint8": [0, 255, 0, 255, 0, 44, 255],
    }
    cases = [
        Case(getattr(jit, name).dtype.type, (values,), lambda _, n=name: np.array(results[n], n))
        for name in results
        for values in (x, x.astype("float64"))
    ]
    check(device, cases)


def test_stores_convert_as_item_assignment_does(device):
    @jit.rawkernel
    def store(outputs, x, flag):
        for out in outputs:
            out[0], out[1], out[2], out[3] = x[0], flag[0], 7, 2.5

    x, flag = np.array([99.75]), np.array([True])
    outputs = tuple(device.zeros(4, dtype) for dtype in [*REALS, "complex64"])
    store[1, 1](outputs, device.put(x), device.put(flag))
    for out in outputs:
        expected = np.zeros(4, out.dtype)
        store.py_func((expected,), x, flag)
        assert_same(out, expected)


def test_cast_of_an_array_converts_on_load(device):
    def through_views(out, x):
        halves = jit.cast(x, jit.float32)
        out[0], out[1] = halves[0] / 2, jit.cast(halves[1:], "uint8")[-1]
        out[2], out[3] = halves.dtype == np.float32, len(halves)

    assert run(device, through_views, np.array([5, 300]), dtype="f8", size=4) == [2.5, 44, 1, 2]


def test_cast_wraps_a_constant(device):
    def wrapping(out):
        out[0], out[1] = jit.cast(300, jit.uint8), jit.cast(-1, jit.uint32)
        out[2], out[3] = jit.cast(-(2**64) - 5, jit.int64), jit.cast(-2.9, int)

    assert run(device, wrapping, size=4) == [44, 2**32 - 1, -5, -2]


def test_truth_and_parts(device):
    cases = []
    for dtype in ("int8", "float16", "float64", "complex64"):
        x = (edges(dtype),)
        cases += [
            Case(lambda x: not x, x, np.logical_not),
            Case(lambda x: 1 if x else 2, x, lambda x: np.where(x, 1, 2)),
            Case(lambda x: x.real, x),
            Case(lambda x: x.imag, x),
            Case(lambda x: x.conjugate(), x),
            Case(lambda x: x.astype(np.complex128), x),
        ]
    check(device, cases)

"""What NumPy or Python gives for one element of each kind of operation.

A weak value is a Python number here, and any other is a NumPy scalar. A model raises where a kernel
must refuse. It departs from NumPy only as docs/reference/numbers.md says.
"""

import math

import numpy as np
from language import accuracy
from language.accuracy import is_complex
from language.harness import BFLOAT16

REFUSALS = TypeError, OverflowError, ValueError


class Unspecified(Exception):
    """The manual allows more than one result."""


class Literal(int):
    """A Python integer that is known at compile time, and so must not wrap."""


def is_weak(value):
    return not isinstance(value, np.generic)


def kind_of(value):
    return "f" if type(value) is BFLOAT16.type else np.result_type(type(unmarked(value))).kind


def unmarked(value):
    return int(value) if type(value) is Literal else value


def _wrapped(number, dtype):
    return np.uint64(number % 2**64).astype(dtype)


def _wrapping(function, values):
    """Where NumPy raises for a run-time Python integer, a kernel wraps it."""
    plain = [*map(unmarked, values)]
    try:
        return function(*plain)
    except OverflowError:
        common = np.result_type(*plain)
        pairs = zip(values, plain)
        return function(*(_wrapped(v, common).item() if type(v) is int else p for v, p in pairs))


def on_arrays(function, *values):
    arrays = [value if is_weak(value) else np.array([value]) for value in values]
    return np.ravel(_wrapping(function, arrays))[0]


def on_scalars(function, *values):
    return _wrapping(function, values)


def as_numpy(call, function, *values):
    return call(function, *values)


def weakly(call, function, *values):
    """Python numbers act as int64, float64 and complex128, and give a Python number."""
    if not all(map(is_weak, values)):
        return call(function, *values)
    values = [int(value) if type(value) is bool else value for value in values]
    first = next((n for n, value in enumerate(values) if type(value) is not Literal), 0)
    values[first] = np.array(unmarked(values[first]))[()]
    return call(function, *values).item()


def keeping_bools(call, function, *values):
    if all(type(value) is bool for value in values):
        return bool(function(*values))
    return weakly(call, function, *values)


def as_power(call, function, base, exponent):
    if type(exponent) is Literal and exponent < 0 and is_weak(base):
        exponent = float(exponent)
    return weakly(call, function, base, exponent)


def as_math(call, function, *values):
    _no_complex(*values)
    return weakly(call, function, *(v if kind_of(v) == "f" else float(v) for v in values))


def as_cmath(call, function, *values):
    as_complex = (
        complex(v) if is_weak(v) or kind_of(v) in "biu" else v.astype(np.result_type(v, 1j))
        for v in values
    )
    return weakly(call, function, *as_complex)


def as_python(call, function, *values):
    return function(*values)


def giving(kind, family):
    return lambda *arguments: kind(family(*arguments))


def _no_complex(*values):
    if any(np.iscomplexobj(value) for value in values):
        raise TypeError("a kernel does not order complex numbers, or drop a part of one")


def only_real(function):
    return lambda *values: _no_complex(*values) or function(*values)


def by_sign(function):
    def on_a_number(*values):
        if values[-1] != values[-1]:
            raise Unspecified("the sign of a NaN")
        return function(*values)

    return on_a_number


def in_type_of_operands(function):
    def compute(*values):
        dtype = np.result_type(*values)
        return dtype.type(function(*(accuracy.widened(dtype.type(np.ravel(v)[0])) for v in values)))

    return compute


def reciprocal(x):
    if kind_of(np.ravel(x)[0]) in "biu":
        raise TypeError("a kernel refuses to truncate")
    return np.reciprocal(x)


def ldexp(x, exponent):
    if np.asarray(exponent).dtype.kind in "iuO":
        exponent = np.int64(max(-(2**20), min(int(np.ravel(exponent)[0]), 2**20)))
    return np.ldexp(np.int64(x) if type(x) is int else x, exponent)


def of_an_angle(ufunc):
    def convert(x):
        if np.iscomplexobj(x):
            raise Unspecified("a kernel scales both parts")
        return ufunc(x)

    return convert


def where(condition, x, y):
    dtype = np.result_type(unmarked(x), unmarked(y))
    x, y = (construct(value, dtype.name) for value in (x, y))
    return np.where(unmarked(condition), x, y)[()]


def clip(a, low, high):
    _no_complex(a, low, high)
    a = np.array([unmarked(a)])
    dtype = np.result_type(a, unmarked(low), unmarked(high))

    def fitted(bound, clamp, end):
        if not (isinstance(bound, int) and dtype.kind in "iu"):
            return unmarked(bound)
        return construct(clamp(bound, getattr(np.iinfo(dtype), end)), dtype.name).item()

    return np.clip(a, fitted(low, max, "min"), fitted(high, min, "max"))[0]


def astype(value, name):
    dtype = np.dtype(name)
    if dtype.kind not in "bc":
        _no_complex(value)
    if dtype.kind not in "iu":
        return np.array(unmarked(value)).astype(dtype)[()]
    if kind_of(value) != "f":
        return _wrapped(int(value), dtype)
    number = 0 if value != value else int(np.clip(float(value), -1e30, 1e30))
    bits = 64 if dtype.itemsize == 8 or name == "uint32" else 32
    most = 2**64 - 1 if name == "uint64" else 2 ** (bits - 1) - 1
    return _wrapped(max(-(2 ** (bits - 1)), min(number, most)), dtype)


def construct(value, name):
    return np.dtype(name).type(int(value)) if type(value) is Literal else astype(value, name)


def python_int(value):
    return astype(value, "int64").item()


def extreme(choose):
    def model(x, y):
        _no_complex(x, y)
        dtype = np.result_type(unmarked(x), unmarked(y))
        if dtype.kind == "f":
            x, y = dtype.type(unmarked(x)), dtype.type(unmarked(y))
        winner = choose(x, y)
        if type(winner) is int and dtype.kind in "iu":  # it wraps, and then may lose
            other = y if winner is x else x
            winner = choose(_wrapped(winner, dtype), unmarked(other))
        return construct(winner, dtype.name)

    return lambda *values: model(*values).item() if all(map(is_weak, values)) else model(*values)


def builtin_round(x, digits):
    _no_complex(x)
    if is_weak(x):
        result = round(unmarked(x), digits)
        return python_int(result) if type(result) is int else result
    if kind_of(x) == "b":
        raise TypeError("NumPy's bool has no __round__")
    return numpy_round(x, digits)


def numpy_round(x, digits):
    x = np.array(unmarked(x))[()]
    if x.dtype.kind in "iu" and digits < 0:
        return astype(np.round(np.float64(x), digits), x.dtype.name)
    return np.round(np.array([x]), digits)[0]


def of_integers(function):
    def model(*values):
        if any(kind_of(value) not in "biu" for value in values):
            raise TypeError("not an integer")
        return python_int(function(*map(int, values)))

    return model


def whole(function):
    return only_real(lambda x: python_int(function(x) if kind_of(x) == "f" else x))


def ulp(x):
    size = abs(np.ravel(x)[0])
    if np.isinf(size):
        return size
    return np.spacing(size if size != np.finfo(size).max else np.nextafter(size, 0 * size))


def is_same(actual, expected, any_zero=False):
    if is_complex(expected):
        return is_same(actual.real, expected.real) and is_same(actual.imag, expected.imag)
    if actual != expected:
        return actual != actual and expected != expected
    return any_zero or math.copysign(1, actual) == math.copysign(1, expected)

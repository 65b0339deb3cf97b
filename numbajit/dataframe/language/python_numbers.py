"""Python's own arithmetic, with its errors. A NumPy scalar keeps the language's rules."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import nulls, unions
from numbajit.primitives.casts import int64, uint64
from numbajit.primitives.internal import dtype_of, give_up, is_weak, multiply_high
from numbajit.primitives.records import Symbol

_LEAST, _LIMIT = -(1 << 63), 2.0**63
_HALF, _EXACT = 1 << 31, 1 << 53
_TOO_LARGE = "An integer does not fit 64 bits. Convert it with float() first."


def _is_integer(x: Any) -> bool:
    return dtype_of(x).kind != "f"


def _are_small(x: int, y: int) -> bool:
    """Whether no sum or product can overflow. The compiler sees that for a narrow column."""
    return (x >= -_HALF) & (x < _HALF) & (y >= -_HALF) & (y < _HALF)


def _fits(holds: bool, value: int) -> int:
    if not holds:
        give_up(OverflowError, _TOO_LARGE)
    return value


def _add(x: int, y: int) -> int:
    return _fits(_are_small(x, y) | ((x ^ (x + y)) & (y ^ (x + y)) >= 0), x + y)


def _subtract(x: int, y: int) -> int:
    return _fits(_are_small(x, y) | ((x ^ y) & (x ^ (x - y)) >= 0), x - y)


def _multiply(x: int, y: int) -> int:
    if _are_small(x, y):
        return x * y
    high = int(int64(multiply_high(uint64(x), uint64(y)))) - (x >> 63 & y) - (y >> 63 & x)
    return _fits(high == x * y >> 63, x * y)


def _shift_left(x: int, count: int) -> int:
    if count < 0:
        raise ValueError("negative shift count")
    return _fits(x == 0 or (count < 64 and x << count >> count == x), x << count)


def _shift_right(x: int, count: int) -> int:
    if count < 0:
        raise ValueError("negative shift count")
    return x >> min(count, 63)


def _on_integers(checked: Any, plain: Any, x: Any, y: Any) -> Any:
    return checked(int(x), int(y)) if _is_integer(x) and _is_integer(y) else plain(x, y)


def _dividing(divide: Any, x: Any, y: Any) -> Any:
    if y == 0:
        raise ZeroDivisionError("division by zero")
    if divide is not operator.truediv and divide is not operator.mod and _is_integer(x):
        _fits(not _is_integer(y) or x != _LEAST or y != -1, 0)
    if divide is operator.truediv and _is_integer(x) and _is_integer(y):
        is_exact = (x >= -_EXACT) & (x <= _EXACT) & (y >= -_EXACT) & (y <= _EXACT)
        return x / y if is_exact else _nearest_quotient(int(x), int(y))
    return divide(x, y)


def _nearest_quotient(x: int, y: int) -> float:
    """Long division, for integers that a float cannot hold: Python rounds only once."""
    divisor, scale = uint64(abs(y)), -1.0 if (x < 0) != (y < 0) else 1.0
    quotient, rest = divmod(uint64(abs(x)), divisor)
    while rest != 0 and quotient < 4 * _EXACT:
        bit = uint64(rest + rest >= divisor)
        quotient, rest, scale = quotient + quotient + bit, rest + rest - bit * divisor, scale / 2
    return float(quotient | uint64(rest != 0)) * scale


def _integer_power(base: int, exponent: int) -> int:
    result = 1
    while exponent > 0:
        result = _multiply(result, base) if exponent & 1 else result
        exponent >>= 1
        base = _multiply(base, base) if exponent else base
    return result


def _float_power(x: float, y: float) -> float:
    if y < 0 and x == 0 and math.isfinite(y):
        raise ZeroDivisionError("zero cannot be raised to a negative power")
    if y != y // 1 and x < 0 and math.isfinite(x) and math.isfinite(y):
        give_up(ValueError, "A negative number to a fractional power is complex.")
    result = math.inf if y == 0.5 and x == -math.inf else x**y
    if math.isinf(result) and math.isfinite(x) and math.isfinite(y):
        raise OverflowError("The result of ** is out of range.")
    return result


def _power(x: Any, y: Any) -> Any:
    if not (_is_integer(x) and _is_integer(y)):
        return _float_power(float(x), float(y))
    is_whole = y >= 0
    whole = _integer_power(int(x), int(y)) if is_whole else 0
    fraction = 0.0 if is_whole else _float_power(float(x), float(y))
    return unions.either(is_whole, whole, fraction)


def _compare_exactly(compare: Any, x: Any, y: Any) -> bool:
    """Past 2**53, an integer is not equal to the float that it rounds to."""
    if _is_integer(x) == _is_integer(y) or float(x) != float(y) or abs(float(x)) < 2.0**53:
        return bool(compare(x, y))
    if float(x) >= _LIMIT:
        return bool(compare(not _is_integer(x), not _is_integer(y)))
    return bool(compare(int(x), int(y)))


def _negating(function: Any, x: Any) -> Any:
    return function(_fits(x != _LEAST, int(x)) if _is_integer(x) else x)


def _to_integer(function: Any, x: Any) -> int:
    if not _is_integer(x):
        if x != x:
            raise ValueError("cannot convert float NaN to integer")
        if math.isinf(x):
            raise OverflowError("cannot convert float infinity to integer")
        _fits(-_LIMIT <= float(x) < _LIMIT, 0)
    return int(function(float(x))) if not _is_integer(x) else int(_fits(x < -_LEAST, x))


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _to_integer(round, number)
    if _is_integer(number) and is_weak(number) and ndigits < 0:
        _fits(abs(float(number)) < _LIMIT / 2, 0)
    return round(number, ndigits)


def _of_math(function: Any, pole: type[Exception], *given: Any) -> float:
    """`math` raises where its result is not a number, or is infinite, and its arguments are not."""
    floats: tuple[float, ...] = ()
    has_nan, is_finite = False, True
    for x in given:
        floats += (float(x),)
        has_nan, is_finite = has_nan | (x != x), is_finite & math.isfinite(x)
    result = function(*floats)
    if function is math.log and len(floats) == 2:
        _of_math(math.log, ValueError, floats[0])
        _dividing(operator.truediv, 1.0, _of_math(math.log, ValueError, floats[1]))
        return result
    if result != result and not has_nan:
        raise ValueError("math domain error")
    if math.isinf(result) and is_finite and function is not math.hypot:
        if pole is ValueError or floats[0] == 0:
            raise ValueError("math domain error")
        raise OverflowError("math range error")
    return result


def _with_numpy_integer(function: Any, x: Any, y: Any) -> Any:
    """NumPy refuses a Python integer that the other operand's type cannot hold."""
    number, dtype = (x, dtype_of(y)) if is_weak(x) else (y, dtype_of(x))
    if (
        dtype.is_integer
        and _is_integer(number)
        and not dtype.limits[0] <= number <= dtype.limits[1]
    ):
        raise OverflowError(f"Python integer {number} out of bounds for {dtype.name}")
    return function(x, y)


def _to_numpy_integer(dtype: Any, x: Any) -> Any:
    """NumPy checks one of Python's numbers that it converts, though not one of its own."""
    if not dtype.limits[0] <= (number := _to_integer(int, x)) <= dtype.limits[1]:
        raise OverflowError(f"Python integer {number} out of bounds for {dtype.name}")
    return dtype(number)


_partial = functools.partial
_CHECKED: dict[Any, Any] = {operator.add: _add, operator.sub: _subtract, operator.mul: _multiply}
_CHECKED |= {operator.lshift: _shift_left, operator.rshift: _shift_right}
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod, divmod
_WITH_POLES = "log log2 log10 log1p atanh sqrt sin cos tan asin acos acosh fmod"
_OVERFLOWING = "exp exp2 expm1 sinh cosh pow gamma lgamma hypot atan atan2 tanh asinh fabs cbrt erf"

# For operands that are all Python's own numbers.
_ON_PYTHON: dict[Any, Any] = {f: _partial(_on_integers, ours, f) for f, ours in _CHECKED.items()}
_ON_PYTHON |= {function: _partial(_dividing, function) for function in _DIVISIONS}
_ON_PYTHON |= {function: _partial(_negating, function) for function in (operator.neg, abs)}
_ON_PYTHON |= {operator.pow: _power, pow: _power}
# For NumPy's scalars too.
_ON_ANY: dict[Any, Any] = {round: _round}
_ON_ANY |= {f: _partial(_to_integer, f) for f in (int, math.floor, math.ceil, math.trunc)}
for _names, _pole in ((_WITH_POLES, ValueError), (_OVERFLOWING, OverflowError)):
    _ON_ANY |= {(f := getattr(math, n)): _partial(_of_math, f, _pole) for n in _names.split()}


def meaning(function: Any, numbers: tuple[Any, ...]) -> Any:
    """From a staged function: what a call on numbers alone means, or None for the language's."""
    if function in nulls.COMPARISONS:
        types = {unions.number_type(number) for number in numbers}
        is_mixed = types == {(dtypes.int64, True), (dtypes.float64, True)}
        is_small = any(not isinstance(x, Symbol) and not abs(x) >= 1 << 53 for x in numbers)
        fits = all(type(x) is not int or dtypes.int64.holds(x) for x in numbers)
        return _partial(_compare_exactly, function) if is_mixed and fits and not is_small else None
    is_numpys = isinstance(function, type) and issubclass(function, np.integer)
    if is_numpys and isinstance(numbers[0], Symbol) and unions.number_type(numbers[0])[1]:
        return _partial(_to_numpy_integer, dtypes.find(function))
    if function in _ON_ANY or function not in _ON_PYTHON or len(numbers) > 2:
        return _ON_ANY.get(function)
    weak = {unions.number_type(number)[1] for number in numbers}
    if len(weak) == 2 and function is not operator.truediv:
        return _partial(_with_numpy_integer, function)
    return _ON_PYTHON[function] if weak == {True} else None

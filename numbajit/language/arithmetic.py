"""The operators that take more than one instruction, written in the language itself.

Their operands already have one type, which is not a 16-bit float.
"""

from __future__ import annotations

import math
from typing import Any

from numbajit.language.scalars import make_complex, select
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import dtype_of


def float_remainder(x: Any, y: Any) -> Any:
    rest = math.fmod(x, y)
    if rest == 0:
        return math.copysign(rest, y)
    return select((rest < 0) != (y < 0), rest + y, rest)


def float_floor_divide(x: Any, y: Any) -> Any:
    if y == 0:
        return x / y
    # Removing the remainder first makes the quotient a whole number, but for rounding.
    rest = math.fmod(x, y)
    quotient = (x - rest) / y
    if rest != 0 and (rest < 0) != (y < 0):
        quotient -= 1
    if quotient == 0:
        return math.copysign(quotient, x / y)
    whole = quotient - float_remainder(quotient, cast(1, dtype_of(x)))
    return select(math.isinf(quotient), quotient, select(quotient - whole > 0.5, whole + 1, whole))


def integer_power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed. Use a float base.")
    return power_by_squaring(base, exponent)


def power_by_squaring(base: Any, exponent: Any) -> Any:
    result = cast(1, dtype_of(base))
    while exponent > 0:
        result = select(exponent & 1, result * base, result)
        base *= base
        exponent >>= 1
    return result


def greatest_common_divisor(x: Any, y: Any) -> Any:
    while y != 0:
        x, y = y, x % y
    return abs(x)


def least_common_multiple(x: Any, y: Any) -> Any:
    return abs(x) // greatest_common_divisor(x, y) * abs(y)


def constant_power(base: Any, exponent: int) -> Any:
    if exponent == 0:
        return cast(1, dtype_of(base))
    if exponent == 1:
        return base
    half = constant_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def complex_add(x: Any, y: Any) -> Any:
    return make_complex(x.real + y.real, x.imag + y.imag)


def complex_subtract(x: Any, y: Any) -> Any:
    return make_complex(x.real - y.real, x.imag - y.imag)


def complex_multiply(x: Any, y: Any) -> Any:
    return make_complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def complex_divide(x: Any, y: Any) -> Any:
    """Smith's method, which scales by the larger part so that no square overflows."""
    if abs(y.real) >= abs(y.imag):
        if y.real == 0:
            return make_complex(x.real / abs(y.real), x.imag / abs(y.real))
        ratio = y.imag / y.real
        scale = 1 / (y.real + y.imag * ratio)
        return make_complex((x.real + x.imag * ratio) * scale, (x.imag - x.real * ratio) * scale)
    ratio = y.real / y.imag
    scale = 1 / (y.imag + y.real * ratio)
    return make_complex((x.real * ratio + x.imag) * scale, (x.imag * ratio - x.real) * scale)

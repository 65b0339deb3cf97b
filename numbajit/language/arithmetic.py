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


def complex_power(base: Any, exponent: Any) -> Any:
    if exponent == 0:
        return cast(1, dtype_of(base))
    if base == 0:
        return select(exponent.real > 0, base * 0, make_complex(base.real / 0, base.real / 0))
    return complex_exp(exponent * complex_log(base))


def complex_exp(z: Any) -> Any:
    size = math.exp(z.real)
    return make_complex(
        size * math.cos(z.imag), select(z.imag == 0, z.imag, size * math.sin(z.imag))
    )


def complex_log(z: Any) -> Any:
    return make_complex(math.log(abs(z)), math.atan2(z.imag, z.real))


def complex_sqrt(z: Any) -> Any:
    if z == 0 or math.isinf(z.imag):
        return make_complex(abs(z.imag), z.imag)
    larger = math.sqrt(abs(z.real) / 2 + abs(z / 2))
    smaller = abs(z.imag) / (2 * larger)
    if z.real >= 0:
        return make_complex(larger, math.copysign(smaller, z.imag))
    return make_complex(smaller, math.copysign(larger, z.imag))


def complex_sin(z: Any) -> Any:
    return make_complex(math.sin(z.real) * math.cosh(z.imag), math.cos(z.real) * math.sinh(z.imag))


def complex_cos(z: Any) -> Any:
    return make_complex(math.cos(z.real) * math.cosh(z.imag), -math.sin(z.real) * math.sinh(z.imag))


def complex_tan(z: Any) -> Any:
    # In terms of tan and tanh, which do not overflow as the quotient of sin and cos would.
    across, up = math.tan(z.real), math.tanh(z.imag)
    shrink = 1 / math.cosh(z.imag)
    scale = 1 + (across * up) ** 2
    return make_complex(across * shrink * shrink / scale, up * (1 + across * across) / scale)

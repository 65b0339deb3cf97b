"""The elementary functions of complex numbers, written in the language itself.

They have C's branch cuts, infinities and signed zeros, as NumPy's do. Operands are never weak.
"""

from __future__ import annotations

import math
from typing import Any

from numbajit.language.arithmetic import power_by_squaring
from numbajit.language.scalars import make_complex, select
from numbajit.primitives.casts import cast, int32
from numbajit.primitives.internal import compile_time, dtype_of

_LOG_2 = math.log(2)
# A square past this swallows 1 in either precision, yet is far from overflowing.
_LARGE = 2.0**30
# Multiplying by this makes any subnormal number normal. It is an even power, to have a root.
_LIFT = 54
# tanh is 1 from here on, to the last bit.
_FLAT = 20
# NumPy multiplies out whole exponents below this.
MOST_MULTIPLICATIONS = 100


def _swapped(z: Any) -> Any:
    return make_complex(z.imag, z.real)


def _scaled(z: Any, factor: Any) -> Any:
    return make_complex(z.real * factor, z.imag * factor)


def _exceeds(z: Any, limit: float) -> Any:
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def _zero_for_nan(value: Any, condition: Any) -> Any:
    """Where a factor is exactly zero, so is the product, whatever the other factor."""
    return select(condition & (value != value), 0, value)


@compile_time
def _safe_exponent(itemsize: int) -> tuple[int, float]:
    """A round number whose exponential is finite, and that exponential."""
    exponent = 64 if itemsize == 4 else 512
    return exponent, math.exp(exponent)


def _times_exp(z: Any, x: Any, factor: float) -> Any:
    """`z * factor * exp(x)`, which may be finite when `exp(x)` is not."""
    step, growth = _safe_exponent(dtype_of(x).itemsize)
    if x > step:
        z, x = _scaled(z, growth * factor), x - step
        if x > step:
            z, x = _scaled(z, growth), x - step
        return _scaled(z, math.exp(x))
    return _scaled(z, math.exp(x) * factor)


def exp(z: Any) -> Any:
    x, y = z.real, z.imag
    if math.isinf(x) and not math.isfinite(y):
        return make_complex(select(x < 0, 0, x), select(x < 0, 0, y - y))
    result = _times_exp(make_complex(math.cos(y), math.sin(y)), x, 1.0)
    return make_complex(result.real, select(y == 0, y, result.imag))


def expm1(z: Any) -> Any:
    x, y = z.real, z.imag
    half = math.sin(y / 2)
    return make_complex(math.expm1(x) * math.cos(y) - 2 * half * half, math.exp(x) * math.sin(y))


def _log_abs(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    larger, smaller = select(x < y, (y, x), (x, y))
    if 0.5 < larger < 2:  # rounding |z| would lose a logarithm near 0
        return math.log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2
    if larger > 2.0**100:
        z, shift = _scaled(z, 0.5), cast(_LOG_2, dtype_of(x))
    elif larger < 2.0**-100:
        z, shift = _scaled(z, 2.0**_LIFT), cast(-_LIFT * _LOG_2, dtype_of(x))
    else:
        shift = cast(0, dtype_of(x))
    return math.log(abs(z)) + shift


def log(z: Any) -> Any:
    return make_complex(_log_abs(z), math.atan2(z.imag, z.real))


def log1p(z: Any) -> Any:
    x, y = z.real, z.imag
    if abs(x) < 0.5 and abs(y) < 0.5:
        return make_complex(math.log1p(x * (2 + x) + y * y) / 2, math.atan2(y, 1 + x))
    return log(make_complex(1 + x, y))


def sqrt(z: Any) -> Any:
    x, y = z.real, z.imag
    if z == 0 or math.isinf(y):
        return make_complex(abs(y), y)
    # Scaled so that the sum neither overflows nor is subnormal.
    is_large = _exceeds(z, 1)
    near = _scaled(z, cast(select(is_large, 0.25, 2.0**_LIFT), dtype_of(x)))
    back = cast(select(is_large, 2.0, 2.0 ** -(_LIFT // 2)), dtype_of(x))
    larger = math.sqrt((abs(near.real) + abs(near)) / 2) * back
    smaller = abs(y) / (2 * larger)
    real, imag = select(x >= 0, (larger, smaller), (smaller, larger))
    return make_complex(real, math.copysign(imag, y))


def _hyperbolic(x: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """`a * cosh(x)` and `b * sinh(x)`."""
    if abs(x) > _safe_exponent(dtype_of(x).itemsize)[0]:
        both = _times_exp(make_complex(a, select(x < 0, -b, b)), abs(x), 0.5)
        return both.real, both.imag
    return a * math.cosh(x), b * math.sinh(x)


def cosh(z: Any) -> Any:
    x, y = z.real, z.imag
    real, imag = _hyperbolic(x, math.cos(y), math.sin(y))
    real = select(math.isinf(x) & (real != real), abs(x), real)
    return make_complex(real, select(y == 0, y * math.copysign(1, x), _zero_for_nan(imag, x == 0)))


def sinh(z: Any) -> Any:
    x, y = z.real, z.imag
    imag, real = _hyperbolic(x, math.sin(y), math.cos(y))
    real = select((math.isinf(x) | (x == 0)) & (real != real), x, real)
    return make_complex(real, select(y == 0, y, imag))


def tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    sine, cosine = math.sin(y), math.cos(y)
    if abs(x) > _FLAT:
        if math.isinf(x) or math.isfinite(y):
            decay = math.exp(-abs(x))
            imag = _zero_for_nan(4 * sine * cosine * decay * decay, True)
            return make_complex(math.copysign(1, x), imag)
        return make_complex(sine, sine)
    # A sum of squares, so nothing cancels near the poles.
    rise = math.sinh(x)
    size = rise * rise + cosine * cosine
    real, imag = rise * math.cosh(x) / size, sine * cosine / size
    return make_complex(select(x == 0, x, real), select(y == 0, y, imag))


def _roots_about_one(z: Any) -> tuple[Any, Any]:
    """The roots of 1 - z and 1 + z, from which Kahan's formulas lose nothing at the cuts."""
    return sqrt(make_complex(1 - z.real, -z.imag)), sqrt(make_complex(1 + z.real, z.imag))


def _arcsine_height(z: Any, below: Any, above: Any) -> Any:
    if _exceeds(z, _LARGE):
        return math.copysign(_log_abs(z) + _LOG_2, z.imag)
    return math.asinh(below.real * above.imag - below.imag * above.real)


def asin(z: Any) -> Any:
    below, above = _roots_about_one(z)
    across = below.real * above.real - below.imag * above.imag
    angle = math.atan2(z.real, select(_exceeds(z, _LARGE), abs(z.imag), across))
    return make_complex(select(z.real == 0, z.real, angle), _arcsine_height(z, below, above))


def acos(z: Any) -> Any:
    below, above = _roots_about_one(z)
    is_large = _exceeds(z, _LARGE)
    up, across = select(is_large, (abs(z.imag), z.real), (below.real, above.real))
    angle = math.atan2(up, across)
    angle = select(z.real == 0, math.pi / 2, select(is_large, angle, 2 * angle))
    return make_complex(angle, -_arcsine_height(z, below, above))


def acosh(z: Any) -> Any:
    turned = acos(z)
    return make_complex(abs(turned.imag), math.copysign(turned.real, z.imag))


def atanh(z: Any) -> Any:
    x, y = abs(z.real), z.imag
    if _exceeds(z, _LARGE):
        half = abs(_scaled(z, 0.5))
        # This is 1 / z, and a quarter turn.
        real, gap = select(math.isinf(half), (0, 0), (x / half / 4 / half, y / half / 4 / half))
        imag = select(y != y, y, math.copysign(math.pi / 2, y) - gap)
    else:
        if x == 1 and abs(y) < 1 / _LARGE:  # its square may underflow
            real = (_LOG_2 - math.log(abs(y))) / 2
        else:
            real = select(x == 0, x, math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4)
        imag = math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return make_complex(math.copysign(real, z.real), imag)


def power(base: Any, exponent: Any) -> Any:
    if exponent == 0:
        return cast(1, dtype_of(base))
    if base == 0:
        return cast(select(exponent.real > 0, 0j, complex(math.nan, math.nan)), dtype_of(base))
    if abs(exponent.real) < MOST_MULTIPLICATIONS and exponent == (count := int32(exponent.real)):
        product = power_by_squaring(base, abs(count))
        return product if count > 0 else 1 / product
    return exp(exponent * log(base))


def sign(z: Any) -> Any:
    x, y, size = z.real, z.imag, abs(z)
    if size == 0:
        return make_complex(size, size)
    if math.isinf(size) and not (math.isinf(x) and math.isinf(y)):
        if math.isinf(x):
            return make_complex(math.copysign(1, x), 0)
        if math.isinf(y):
            return make_complex(0, math.copysign(1, y))
        return _direction(_scaled(z, 0.5))
    return _direction(z)


def _direction(z: Any) -> Any:
    size = abs(z)
    return make_complex(z.real / size, z.imag / size)


def reciprocal(z: Any) -> Any:
    x, y = z.real, z.imag
    if abs(y) <= abs(x):
        ratio = y / x
        size = x + y * ratio
        return make_complex(1 / size, -ratio / size)
    ratio = x / y
    size = x * ratio + y
    return make_complex(ratio / size, -1 / size)


# By their names in C.
FUNCTIONS = {
    **{f.__name__: f for f in (sqrt, exp, expm1, log, log1p, sinh, cosh, tanh)},
    **{f.__name__: f for f in (asin, acos, acosh, atanh)},
    "exp2": lambda z: exp(_scaled(z, _LOG_2)),
    "log2": lambda z: _scaled(log(z), math.log2(math.e)),
    "log10": lambda z: _scaled(log(z), math.log10(math.e)),
    "sin": lambda z: _swapped(sinh(_swapped(z))),
    "cos": lambda z: cosh(make_complex(-z.imag, z.real)),
    "tan": lambda z: _swapped(tanh(_swapped(z))),
    "asinh": lambda z: _swapped(asin(_swapped(z))),
    "atan": lambda z: _swapped(atanh(_swapped(z))),
}

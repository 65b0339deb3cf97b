"""Arithmetic whose answers on Numba's CUDA target are not NumPy's, in the kernel language."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from numbajit.dtypes import int64
from numbajit.language.arithmetic import power_by_squaring
from numbajit.language.numba_casts import saturating
from numbajit.language.scalars import select
from numbajit.primitives.casts import cast, float64
from numbajit.primitives.internal import compile_time, dtype_of, multiply_add

# The greatest power of ten that a float64 holds exactly.
_EXACT_DIGITS = 22
_converter: Any = compile_time(lambda source: saturating(source, int64))


def _truncated_remainder(x: Any, y: Any) -> Any:
    """NVVM divides once, which loses digits if the quotient is huge, and gives NaN for y = inf."""
    rest = multiply_add(-np.floor(abs(x) / abs(y)), abs(y), abs(x))
    return select(x < 0, -rest, rest)


def remainder(x: Any, y: Any) -> Any:
    rest = _truncated_remainder(x, y)
    return select((rest < 0) != (y < 0), rest + y, rest) if rest else math.copysign(rest, y)


def floor_divide(x: Any, y: Any) -> Any:
    if y == 0:
        return x / y
    rest = _truncated_remainder(x, y)
    quotient = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0)))
    if quotient == 0:
        return math.copysign(quotient, x / y)
    whole = np.floor(quotient)
    return select(quotient - whole > 0.5, whole + 1, whole)


FLOAT_DIVISIONS = {operator.mod: remainder, operator.floordiv: floor_divide}


def power(base: Any, exponent: Any, raises: bool) -> Any:
    """To an integer exponent."""
    result = power_by_squaring(base, abs(exponent))
    if dtype_of(base).kind == "f":
        return 1 / result if exponent < 0 else result
    if exponent < 0 and base == 0:
        if raises:
            raise ZeroDivisionError("0 cannot be raised to a negative power")
        return cast(cast(-1 << 63, int64), dtype_of(base))
    return select((exponent < 0) & (abs(base) != 1), 0, result)


def nearest_integer(x: Any) -> Any:
    return _converter(dtype_of(x))(np.rint(x))


def rounded(x: Any, digits: Any) -> Any:
    """Numba scales in float64, and rounds through an int64."""
    count = abs(cast(digits, int64))
    excess = max(count - _EXACT_DIGITS, 0) if digits > 0 else 0
    first = power_by_squaring(float64(10), excess if excess else count)
    second = 10.0**_EXACT_DIGITS if excess else 1.0
    scaled = float64(x) / first if digits < 0 else float64(x) * first * second
    if not math.isfinite(scaled):
        return x
    whole = float64(nearest_integer(scaled))
    return cast(whole * first if digits < 0 else whole / second / first, dtype_of(x))

"""`round` and `np.round`, to a whole number or to some decimal digits."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    Constant,
    Value,
    describe,
    indexing_advice,
    is_number,
    is_python_number,
    known,
)
from numbajit.errors import error
from numbajit.language.builtins import python_integer
from numbajit.language.math import elementary
from numbajit.language.scalars import finished, make_complex, select
from numbajit.primitives.casts import cast, float64, int64, uint64
from numbajit.primitives.internal import dtype_of, reject, with_weakness

# The first power of ten that no float64 holds, and the last that a uint64 does.
_MOST_FLOAT_DIGITS, _MOST_INTEGER_DIGITS = 309, 19


def _power_of_ten(digits: int) -> Any:
    """`10.0 ** abs(digits)`, multiplied up as NumPy does it. It is exact to 22 digits."""
    power = float64(1)
    for _ in range(abs(max(-_MOST_FLOAT_DIGITS, min(digits, _MOST_FLOAT_DIGITS)))):
        power *= 10
    return power


def _like_numpy(x: Any, digits: int) -> Any:
    kind = dtype_of(x).kind
    if kind == "b":
        reject(TypeError, "Cannot round a bool to some digits. Convert it with int().")
    if kind == "c":
        return make_complex(_like_numpy(x.real, digits), _like_numpy(x.imag, digits))
    if kind != "f":
        return x if digits >= 0 else cast(_like_numpy(float64(x), digits), dtype_of(x))
    power = cast(_power_of_ten(digits), dtype_of(x))
    return np.rint(x * power) / power if digits >= 0 else np.rint(x / power) * power


def _python_float(number: float, digits: int) -> float:
    """Python rounds the exact value, so a product that only rounds to a tie is not one."""
    x, power = float64(number), _power_of_ten(digits)
    whole = np.rint(x * power if digits >= 0 else x / power)

    def excess(over: Any) -> Any:
        if digits >= 0:
            return elementary("fma", x, power, -over)
        return elementary("fma", -over, power, x)

    if abs(whole) < 2.0**52:  # past this, `whole + 0.5` is not a float
        whole += int(excess(whole + 0.5) > 0) - int(excess(whole - 0.5) < 0)
    if whole == 0:
        x = math.copysign(whole, x)
    elif abs(whole) < 2.0**53:
        x = whole / power if digits >= 0 else whole * power
    return with_weakness(x, True)


def _python_integer(number: int, digits: int) -> int:
    if digits >= 0:
        return int(number)
    if digits < -_MOST_INTEGER_DIGITS:
        return 0
    size, power = cast(abs(int64(number)), uint64), uint64(10) ** cast(-digits, uint64)
    units, rest = divmod(size, power)
    units += (rest > power - rest) | ((rest == power - rest) & (units % 2 == 1))
    rounded = cast(units * power, int64)
    return with_weakness(select(number < 0, -rounded, rounded), True)


def _to_whole(number: Any) -> int:
    return int(number if dtype_of(number).kind in "biu" else elementary("rint", number))


def _digits(evaluator: Evaluator, value: Value) -> Value:
    return python_integer(evaluator, value, "The number of digits")


@macro(round)
def _round(evaluator: Evaluator, number: Value, ndigits: Value = NONE) -> Value:
    builder = evaluator.builder
    if not is_number(number) or builder.type_of(number)[0].kind == "c":
        message = f"round() needs a real number, got {describe(number)}.{indexing_advice(number)}"
        raise error(TypeError, message)
    if known(ndigits) is None:
        return evaluator.apply(_to_whole, number)
    (dtype, weak), digits = builder.type_of(number), _digits(evaluator, ndigits)
    if not weak:
        return evaluator.apply(_like_numpy, number, digits)
    if is_python_number(number) and is_python_number(digits):
        with contextlib.suppress(OverflowError):
            return Constant(round(known(number), max(known(digits), -_MOST_FLOAT_DIGITS)))
    return evaluator.apply(_python_float if dtype.kind == "f" else _python_integer, number, digits)


@macro(np.round, np.around)
def _numpy_round(evaluator: Evaluator, a: Value, decimals: Value | None = None) -> Value:
    dtype, _ = evaluator.builder.type_of(a)
    number = finished(evaluator.builder, a, dtype, weak=False)
    digits = _digits(evaluator, decimals or Constant(0))
    if known(digits) != 0:
        return evaluator.apply(_like_numpy, number, digits)
    return number if dtype.is_integer else evaluator.apply(np.rint, number)

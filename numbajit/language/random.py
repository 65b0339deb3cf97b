"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the distributions made from it.

The two back ends' math libraries round differently, so `normal` uses only exact operations. It
fuses each product into its sum itself, which leaves the GPU's compiler nothing else to fuse.
"""

from __future__ import annotations

import math
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.calls import builtin, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    Constant,
    Value,
    describe,
    is_integer,
    is_tuple,
)
from numbajit.errors import error
from numbajit.language.definitions import implements
from numbajit.primitives import random as stubs
from numbajit.primitives.casts import cast, float32, int32, int64, uint32, uint64
from numbajit.primitives.internal import (
    compile_time,
    dtype_of,
    multiply_add,
    multiply_high,
    reinterpret,
)

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_PRECISION = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


def _halves(number: Any) -> tuple[Any, Any]:
    wide = cast(number, uint64)
    return uint32(wide), uint32(wide >> 32)


def philox(seed: Any, low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
    """The four random words of a 64-bit key and a 128-bit counter."""
    a, b, c, d = *_halves(low), *_halves(high)
    first_key, second_key = _halves(seed)
    first, second = uint32(_MULTIPLIERS[0]), uint32(_MULTIPLIERS[1])
    for _ in tuple(range(_ROUNDS)):
        a, b, c, d = (
            multiply_high(second, c) ^ b ^ first_key,
            second * c,
            multiply_high(first, a) ^ d ^ second_key,
            first * a,
        )
        first_key, second_key = first_key + _KEY_STEPS[0], second_key + _KEY_STEPS[1]
    return a, b, c, d


@builtin
def _words(evaluator: Evaluator, seed: Value, counter: Value) -> Value:
    parts = counter.items if is_tuple(counter) else (counter,)
    for value in (seed, *(parts if len(parts) in (1, 2) else [counter])):
        if not is_integer(value):
            raise error(
                TypeError,
                "A seed is an integer, and a counter is an integer or a tuple of two, "
                f"got {describe(value)}.",
            )
        if isinstance(value, Constant) and not -(1 << 63) <= value.value < 1 << 64:
            raise error(OverflowError, f"A seed or counter has 64 bits, too few for {value.value}.")
    return evaluator.apply(philox, seed, *(*parts, Constant(0))[:2])


@builtin
def _result_type(evaluator: Evaluator, name: Constant, dtype: Value) -> Value:
    found = dtypes.resolve(require_known(dtype, f"The dtype of random.{name.value}()"))
    is_right, wanted = (
        (found.is_integer, "an integer") if name.value == "bits" else (found.kind == "f", "a float")
    )
    if not is_right:
        raise error(TypeError, f"random.{name.value}() needs {wanted} dtype, got {found}.")
    return Constant(found)


def _joined(low: Any, high: Any) -> Any:
    return uint64(high) << 32 | low


@compile_time
def _precision(dtype: dtypes.DType) -> int:
    return dtype.mantissa_bits + 1 if isinstance(dtype, dtypes.Float8Type) else _PRECISION[dtype]


@implements(stubs.bits)
def _bits(seed: Any, counter: Any, dtype: Any = uint32) -> Any:
    return cast(_joined(*_words(seed, counter)[:2]), _result_type("bits", dtype))


@implements(stubs.uniform)
def _uniform(seed: Any, counter: Any, dtype: Any = float32) -> Any:
    dtype = _result_type("uniform", dtype)
    a, b, _, _ = _words(seed, counter)
    digits = _precision(dtype)
    if dtype.itemsize == 8:
        return cast(_joined(a, b) >> 64 - digits, dtype) * 2.0**-digits
    return cast(float32(a >> 32 - digits) * 2.0**-digits, dtype)


def _odd_series(x: Any, coefficients: tuple[float, ...]) -> Any:
    dtype = dtype_of(x)
    square, total = x * x, cast(coefficients[-1], dtype)
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, square, cast(coefficient, dtype))
    return total * x


# Taylor series, of 2 atanh(x) and of sin(x pi / 2). The first 7 terms are enough for float32.
_LOGARITHM = tuple(2 / power for power in range(1, 25, 2))
_SINE = tuple(
    (-1) ** n * (math.pi / 2) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(12)
)


def _logarithm(x: Any, terms: int) -> Any:
    dtype = dtype_of(x)
    integer, shift = (int64 if dtype.itemsize == 8 else int32), _precision(dtype) - 1
    # Take out the power of two that leaves a factor between the roots of 1/2 and of 2.
    bits = reinterpret(x, integer)
    exponent = (bits - reinterpret(cast(0.5**0.5, dtype), integer)) >> shift
    factor = reinterpret(bits - (exponent << shift), dtype)
    rest = _odd_series((factor - 1) / (factor + 1), _LOGARITHM[:terms])
    return multiply_add(cast(exponent, dtype), cast(math.log(2), dtype), rest)


@implements(stubs.normal)
def _normal(seed: Any, counter: Any, dtype: Any = float32) -> Any:
    """Box and Muller's method. Half a turn of the sine gives each value as often as a whole one."""
    dtype = _result_type("normal", dtype)
    a, b, c, d = _words(seed, counter)
    if dtype.itemsize == 8:
        area, terms = cast(_joined(a, b) | 1, dtype) * 2.0**-64, 12
        angle = cast(int64(_joined(c, d) | 1), dtype) * 2.0**-63
    else:
        area, angle, terms = float32(a | 1) * 2.0**-32, float32(int32(b | 1)) * 2.0**-31, 7
    radius = math.sqrt(-2 * _logarithm(area, terms))
    return cast(radius * _odd_series(angle, _SINE[:terms]), dtype)

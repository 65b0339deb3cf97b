"""The `math` module, on numbers."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Constant,
    Number,
    Value,
    constant,
    describe,
    is_number,
    known,
)
from numbajit.compiler.ir.operations import MATH
from numbajit.errors import error
from numbajit.language.arithmetic import greatest_common_divisor, least_common_multiple
from numbajit.language.builtins import accumulated, python_integer
from numbajit.language.math import (
    elementary,
    fraction_and_whole,
    is_finite,
    is_infinite,
    is_nan,
    mantissa_and_exponent,
    scaled,
)
from numbajit.language.scalars import finished, select, working
from numbajit.primitives.casts import cast, float64, uint64


def python_floats(evaluator: Evaluator, name: str, values: tuple[Value, ...]) -> list[Value]:
    """`math` takes integers as Python floats, and leaves other floats as they are."""
    builder = evaluator.builder
    for value in values:
        if not is_number(value) or builder.type_of(value)[0].kind == "c":
            raise error(TypeError, f"{name}() takes real numbers, got {describe(value)}.")
    return [v if builder.type_of(v)[0].kind == "f" else evaluator.apply(float, v) for v in values]


def log_to_base(evaluator: Evaluator, x: Value, base: Value) -> Value:
    """`log(x) / log(base)`, in at least the result's precision. A weak logarithm stays weak."""
    builder = evaluator.builder
    dtype, weak = builder.common_type(x, base)
    operands = (v if builder.type_of(v)[1] else working(builder, v, dtype) for v in (x, base))
    logarithms = [evaluator.apply(elementary, Constant("log"), value) for value in operands]
    return finished(builder, evaluator.apply(operator.truediv, *logarithms), dtype, weak)


def _elementary(name: str, evaluator: Evaluator, *values: Value) -> Value:
    floats = python_floats(evaluator, f"math.{name}", values)
    if name == "log" and len(values) == 2:
        return log_to_base(evaluator, *floats)
    if name == "hypot" and len(values) == 1:
        return evaluator.apply(abs, *floats)
    if name == "hypot" and len(values) > 2:
        return functools.reduce(functools.partial(_elementary, name, evaluator), floats)
    if name not in ("floor", "ceil", "trunc"):
        return evaluator.apply(elementary, Constant(name), *floats)
    if floats != list(values) and len(values) == 1:
        return evaluator.apply(int, *values)
    return evaluator.apply(int, evaluator.apply(elementary, Constant(name), *values))


def _of_float(name: str, function: Any, evaluator: Evaluator, x: Value) -> Value:
    return evaluator.apply(function, *python_floats(evaluator, f"math.{name}", (x,)))


def _whole_number(evaluator: Evaluator, value: Value, what: str) -> Value:
    """A Python integer, or a uint64, which a weak integer may not hold."""
    if isinstance(value, Number) and value.dtype is dtypes.uint64:
        return value
    return python_integer(evaluator, value, what)


def _of_integers(
    name: str, function: Any, start: int, evaluator: Evaluator, *given: Value
) -> Value:
    result: Value = Constant(start)
    numbers = [_whole_number(evaluator, value, f"An argument of math.{name}()") for value in given]
    is_unsigned = [evaluator.builder.type_of(value)[0] is dtypes.uint64 for value in given]
    for number, unsigned in zip(numbers, is_unsigned, strict=True):
        if any(is_unsigned) and not unsigned:
            number = evaluator.apply(lambda n: cast(abs(n), uint64), number)
        result = evaluator.apply(function, result, number)
    return evaluator.apply(int, result)


def _of_constants(function: Any, evaluator: Evaluator, *values: Value) -> Value:
    what = f"An argument of math.{function.__name__}()"
    numbers = [require_known(value, what) for value in values]
    try:
        return constant(function(*numbers))
    except (TypeError, ValueError, OverflowError) as problem:
        raise error(type(problem), f"math.{function.__name__}(): {problem}.") from None


def _unit_in_last_place(x: Any) -> Any:
    size = abs(x)
    above = math.nextafter(size, math.inf)
    gap = select(is_infinite(above), size - math.nextafter(size, 0), above - size)
    return select(is_infinite(x), size, gap)


def _integer_root(n: int) -> int:
    if n < 0:
        raise ValueError("isqrt() needs an integer from 0 up, got", n)
    # Rounding `n` to a float moves the root by less than one.
    root = min(uint64(math.sqrt(float64(n))), (1 << 32) - 1)
    root -= root * root > n
    return int(root + (uint64(n) - root * root > 2 * root))


def _is_close(x: Any, y: Any, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    if is_infinite(x) or is_infinite(y):
        return x == y
    return abs(x - y) <= max(float(rel_tol) * max(abs(x), abs(y)), float(abs_tol))


def are_close(kind: type, evaluator: Evaluator, a: Value, b: Value, **tolerances: Value) -> Value:
    """`isclose` of two numbers, each taken as a Python number of this kind."""
    numbers = [evaluator.apply(kind, value) for value in (a, b)]
    return evaluator.call(Constant(_is_close), numbers, tolerances)


for _name in MATH:
    if _function := getattr(math, "gamma" if _name == "tgamma" else _name, None):
        macro(_function)(functools.partial(_elementary, _name))
for _name, _function in {
    "isnan": lambda x: bool(is_nan(x)),
    "isinf": lambda x: bool(is_infinite(x)),
    "isfinite": lambda x: bool(is_finite(x)),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "modf": fraction_and_whole,
    "frexp": mantissa_and_exponent,
    "ulp": _unit_in_last_place,
}.items():
    macro(getattr(math, _name))(functools.partial(_of_float, _name, _function))
for _function in (math.factorial, math.comb, math.perm):
    macro(_function)(functools.partial(_of_constants, _function))
macro(math.isclose)(functools.partial(are_close, float))
macro(math.gcd)(functools.partial(_of_integers, "gcd", greatest_common_divisor, 0))
macro(math.lcm)(functools.partial(_of_integers, "lcm", least_common_multiple, 1))


@macro(math.isqrt)
def _isqrt(evaluator: Evaluator, n: Value) -> Value:
    number = _whole_number(evaluator, n, "The argument of math.isqrt()")
    if known(number) is not UNKNOWN:
        return _of_constants(math.isqrt, evaluator, number)
    return evaluator.apply(_integer_root, number)


@macro(math.ldexp)
def _ldexp(evaluator: Evaluator, x: Value, i: Value) -> Value:
    return evaluator.apply(scaled, *python_floats(evaluator, "math.ldexp", (x,)), i)


@macro(math.prod)
def _prod(evaluator: Evaluator, iterable: Value, *, start: Value | None = None) -> Value:
    return accumulated(evaluator, "math.prod", operator.mul, iterable, start or Constant(1))

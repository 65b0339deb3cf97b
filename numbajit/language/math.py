"""The math functions. Real ones come from libdevice, which the CPU back end maps to libm."""

from __future__ import annotations

import math
import operator
import re
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Constant,
    Number,
    Tuple,
    Value,
    describe,
    is_number,
    known,
    literal,
)
from numbajit.compiler.ir.operations import MATH
from numbajit.dtypes import DType
from numbajit.errors import error, plural
from numbajit.extending import overload, types
from numbajit.language import complex_math
from numbajit.language.scalars import (
    finished,
    in_common_type,
    of_operand,
    operation,
    select,
    working,
)
from numbajit.primitives import math as stubs
from numbajit.primitives.base import Primitive
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import (
    assign_as,
    dtype_of,
    is_weak,
    reinterpret,
    with_weakness,
)

# The ufunc of each math function that has one. NumPy's `remainder` is not C's.
UFUNCS = {
    name: {"pow": "power"}.get(name) or re.sub("^a", "arc", name)
    for name in MATH
    if name not in ("erf", "erfc", "tgamma", "lgamma", "remainder", "logb", "fma")
}
_SCALARS = types.Number, types.Boolean, types.NPDatetime, types.NPTimedelta


def _inexact_type(builder: Builder, values: tuple[Value, ...]) -> tuple[DType, bool]:
    dtype, weak = builder.common_type(*values)
    if dtype.kind in "fc":
        return dtype, weak
    if weak:
        return builder.weak_type("f"), weak
    # Each integer takes the float that holds it: int8 with uint8 is float16, though int16 is not.
    given = [builder.type_of(value) for value in values]
    if any(is_weak for _, is_weak in given):
        return dtypes.inexact(dtype), weak
    return dtypes.result_type(dtypes.inexact(own) for own, _ in given), weak


@builtin
def as_floats(evaluator: Evaluator, name: Constant, *values: Value) -> Tuple:
    """Real numbers in the type in which a ufunc of floats takes them."""
    builder = evaluator.builder
    dtype, weak = _inexact_type(builder, values)
    if dtype.kind == "c":
        raise error(TypeError, f"{name.value}() does not work on {dtype}.")
    return Tuple(tuple(finished(builder, value, dtype, weak) for value in values))


def next_narrow(x: Any, y: Any) -> Any:
    # Away from zero, neighbours have consecutive bits.
    word = dtypes.int16 if dtype_of(x).is_half else dtypes.int8
    bits = reinterpret(x, word)
    step = cast(select((x < y) == (x > 0), 1, -1), word)
    least = cast(select(y > 0, 1, 1 + word.limits[0]), word)
    moved = reinterpret(select(x == 0, least, bits + step), dtype_of(x))
    return select(is_nan(x) | is_nan(y), x + y, select(x == y, y, moved))


@builtin
def elementary(evaluator: Evaluator, function: Constant, *values: Value) -> Value:
    """A function of `MATH`, typed as its ufunc is. It is weak on weak arguments."""
    builder, name = evaluator.builder, function.value
    if len(values) != MATH[name] or not all(map(is_number, values)):
        wanted = plural(MATH[name], "number")
        given = " and ".join(map(describe, values)) or "nothing"
        raise error(TypeError, f"{name}() takes {wanted}, got {given}.")
    dtype, weak = _inexact_type(builder, values)
    operands = [working(builder, value, dtype) for value in values]
    if dtype.kind == "c" and name not in complex_math.FUNCTIONS:
        raise error(TypeError, f"{name}() does not work on {dtype}.")
    constants, wide = [known(operand) for operand in operands], operands[0].dtype
    result: Value
    if dtype.kind == "c":
        result = evaluator.apply(complex_math.FUNCTIONS[name], *operands)
    elif dtype.is_narrow_float and name == "nextafter":
        result = evaluator.apply(next_narrow, *(builder.convert(v, dtype) for v in values))
    elif (ufunc := UFUNCS.get(name)) and all(value is not UNKNOWN for value in constants):
        with np.errstate(all="ignore"):
            result = literal(wide, getattr(np, ufunc)(*constants, dtype=wide.name).item())
    else:
        result = operation(evaluator, function, *operands)
    return finished(builder, result, dtype, weak)


@builtin
def scaled(evaluator: Evaluator, x: Value, exponent: Value) -> Value:
    """`x * 2 ** exponent`, rounded once."""
    builder = evaluator.builder
    if builder.type_of(exponent)[0].kind not in "biu":
        raise error(TypeError, f"ldexp() takes an integer exponent, got {describe(exponent)}.")
    [x] = as_floats(evaluator, Constant("ldexp"), x).items
    dtype, weak = builder.type_of(x)
    exponent = evaluator.apply(lambda n: max(-(1 << 16), int(min(n, 1 << 16))), exponent)
    result = operation(evaluator, Constant("ldexp"), working(builder, x, dtype), exponent)
    return finished(builder, result, dtype, weak)


def fraction_and_whole(x: Any) -> Any:
    [x] = as_floats("modf", x)
    whole = elementary("trunc", x)
    return math.copysign(select(is_infinite(x), 0, x - whole), x), whole


def mantissa_and_exponent(x: Any) -> Any:
    [x] = as_floats("frexp", x)
    exponent = select(is_finite(x) & (x != 0), int(elementary("logb", x)) + 1, 0)
    return scaled(x, -exponent), exponent


@builtin
def _integer_extreme(evaluator: Evaluator, name: Constant, x: Number, y: Number) -> Value:
    chosen = {"min": "and", "max": "or"}[name.value] if x.dtype.kind == "b" else name.value
    operand = evaluator.builder.compute(chosen, x.operand, y.operand)
    return of_operand(evaluator.builder, operand, x.weak)


@builtin
def extreme_or_nan(evaluator: Evaluator, name: Constant, x: Value, y: Value) -> Value:
    """A GPU has an instruction for this, in float32."""
    builder, (dtype, weak) = evaluator.builder, evaluator.builder.type_of(x)
    if dtype is not dtypes.float32 or UNKNOWN not in (known(x), known(y)):
        return evaluator.apply(_selected, name, x, y, Constant(True))
    return finished(builder, operation(evaluator, Constant(f"{name.value}imum"), x, y), dtype, weak)


def _selected(name: str, x: Any, y: Any, keep_nan: bool) -> Any:
    beats = y < x if name == "min" else y > x
    return select(beats | (y != y) if keep_nan else beats, y, x)


def extreme(name: str, x: Any, y: Any, keep_nan: bool) -> Any:
    """The "min" or "max" of two numbers. Without `keep_nan`, `x` wins if either is NaN."""
    x, y = in_common_type(x, y)
    if dtype_of(x).kind in "biu":
        return _integer_extreme(name, x, y)
    return extreme_or_nan(name, x, y) if keep_nan else _selected(name, x, y, False)


def absolute(x: Any) -> Any:
    kind = dtype_of(x).kind
    if kind == "c":
        return math.hypot(x.real, x.imag)
    if dtype_of(x).is_narrow_float:  # with no conversion to float32 and back
        word = dtypes.int16 if dtype_of(x).is_half else dtypes.int8
        return reinterpret(reinterpret(x, word) & word.limits[1], dtype_of(x))
    if kind == "f":
        return math.fabs(x)
    if kind in "mM":
        return select(x < 0, -x, x)
    if kind == "i":
        return with_weakness(assign_as(extreme("max", x, -x, False), dtype_of(x)), is_weak(x))
    return +x if is_weak(x) else x


def is_nan(x: Any) -> Any:
    return x != x


def is_infinite(x: Any) -> Any:
    if dtype_of(x).kind in "biumM":
        return (x != x) & False
    return (abs(x.real) == math.inf) | (abs(x.imag) == math.inf)


def is_finite(x: Any) -> Any:
    return (is_nan(x) | is_infinite(x)) ^ True


def _define(stub: Primitive[..., Any], implementation: Any) -> None:
    """Overload a stub of one or two numbers."""

    def all_numbers(*operands: Any) -> bool:
        return all(isinstance(operand, _SCALARS) for operand in operands)

    if stub.__wrapped__.__code__.co_argcount == 1:
        overload(stub)(lambda x: implementation if all_numbers(x) else None)
    else:
        overload(stub)(lambda x, y: implementation if all_numbers(x, y) else None)


_define(stubs.sqrt, lambda x: elementary("sqrt", x))
_define(stubs.exp, lambda x: elementary("exp", x))
_define(stubs.log, lambda x: elementary("log", x))
_define(stubs.sin, lambda x: elementary("sin", x))
_define(stubs.cos, lambda x: elementary("cos", x))
_define(stubs.tan, lambda x: elementary("tan", x))
_define(stubs.pow, lambda x, y: operator.pow(x, y))
_define(stubs.abs, absolute)
_define(stubs.min, lambda x, y: extreme("min", x, y, True))
_define(stubs.max, lambda x, y: extreme("max", x, y, True))
_define(stubs.isnan, is_nan)
_define(stubs.isinf, is_infinite)

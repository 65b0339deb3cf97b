"""The `math` module, and the ufuncs of NumPy and CuPy, on numbers."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from numbajit.compiler import foreign
from numbajit.compiler.calls import CALL_UFUNC, macro
from numbajit.compiler.evaluator import Evaluator
from numbajit.compiler.values import Constant, Value, describe, is_number
from numbajit.errors import error
from numbajit.language.math import FUNCTIONS, elementary, extreme, is_infinite, is_nan
from numbajit.language.scalars import finished, select
from numbajit.primitives import math as stubs
from numbajit.primitives.internal import dtype_of


def _python_floats(evaluator: Evaluator, name: str, values: tuple[Value, ...]) -> list[Value]:
    """`math` takes integers as Python floats, and leaves other floats as they are."""
    builder = evaluator.builder
    for value in values:
        if not is_number(value) or builder.type_of(value)[0].kind == "c":
            raise error(TypeError, f"math.{name}() takes real numbers, got {describe(value)}.")
    return [v if builder.type_of(v)[0].kind == "f" else evaluator.apply(float, v) for v in values]


def _math_function(name: str, evaluator: Evaluator, *values: Value) -> Value:
    floats = _python_floats(evaluator, name, values)
    if name == "log" and len(values) == 2:
        return evaluator.apply(operator.truediv, *(evaluator.apply(math.log, v) for v in floats))
    if name not in ("floor", "ceil", "trunc"):
        return evaluator.apply(elementary, Constant(name), *floats)
    if floats != list(values) and len(values) == 1:
        return evaluator.apply(int, *values)
    return evaluator.apply(int, evaluator.apply(elementary, Constant(name), *values))


def _on_python_float(name: str, function: Any, evaluator: Evaluator, x: Value) -> Value:
    return evaluator.apply(function, *_python_floats(evaluator, name, (x,)))


def _is_finite(x: Any) -> Any:
    return (is_nan(x) | is_infinite(x)) ^ True


for _name in FUNCTIONS:
    if _function := getattr(math, "gamma" if _name == "tgamma" else _name, None):
        macro(_function)(functools.partial(_math_function, _name))
for _name, _function in {
    "isnan": lambda x: bool(is_nan(x)),
    "isinf": lambda x: bool(is_infinite(x)),
    "isfinite": lambda x: bool(_is_finite(x)),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
}.items():
    macro(getattr(math, _name))(functools.partial(_on_python_float, _name, _function))


def _rounding(name: str, x: Any) -> Any:
    return x if dtype_of(x).kind in "biu" else elementary(name, x)


def _fmod(x: Any, y: Any) -> Any:
    if dtype_of(x + y).kind == "f":
        return elementary("fmod", x, y)
    rest = x % y
    return select((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _sign(x: Any) -> Any:
    one = dtype_of(x).type(1)
    return select(x > 0, one, select(x < 0, -one, abs(x)))


def _ignoring_nan(name: str, x: Any, y: Any) -> Any:
    return select(x != x, y, extreme(name, x, y, False))


_UFUNCS: dict[str, Any] = {
    **{ufunc: functools.partial(elementary, name) for name, ufunc in FUNCTIONS.items() if ufunc},
    **{name: functools.partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "true_divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": _fmod,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "square": lambda x: x**2 if dtype_of(x).kind != "b" else x**x * x,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": lambda x, y: bool(x) & bool(y),
    "logical_or": lambda x, y: bool(x) | bool(y),
    "logical_xor": lambda x, y: bool(x) ^ bool(y),
    "logical_not": operator.not_,
    "absolute": stubs.abs,
    "minimum": stubs.min,
    "maximum": stubs.max,
    "fmin": functools.partial(_ignoring_nan, "min"),
    "fmax": functools.partial(_ignoring_nan, "max"),
    "sign": _sign,
    "conjugate": lambda x: x.conjugate(),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": _is_finite,
}


def _strong(evaluator: Evaluator, value: Value) -> Value:
    return finished(evaluator.builder, value, evaluator.builder.type_of(value)[0], weak=False)


@macro(CALL_UFUNC)
def _call_ufunc(evaluator: Evaluator, ufunc: Constant, *values: Value, **keywords: Value) -> Value:
    name = ufunc.value.__name__.removeprefix("cupy_")
    if name not in _UFUNCS:
        raise foreign.unsupported(ufunc.value)
    if keywords or len(values) != ufunc.value.nin or not all(map(is_number, values)):
        raise error(
            TypeError,
            f"In a kernel, {name}() takes {ufunc.value.nin} numbers and nothing else, "
            f"got {', '.join(map(describe, [*values, *keywords.values()]))}.",
        )
    if evaluator.builder.common_type(*values)[1]:
        values = tuple(_strong(evaluator, value) for value in values)
    return _strong(evaluator, evaluator.apply(_UFUNCS[name], *values))


@macro(np.where)
def _where(evaluator: Evaluator, condition: Value, x: Value, y: Value) -> Value:
    return _strong(evaluator, evaluator.apply(select, condition, x, y))

"""NumPy's functions of numbers and dtypes, and CuPy's ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler import foreign
from numbajit.compiler.calls import CALL_UFUNC, macro, require_known
from numbajit.compiler.evaluator import Evaluator
from numbajit.compiler.values import Constant, Value, describe, is_number
from numbajit.dtypes import DType
from numbajit.errors import error, plural
from numbajit.language.arithmetic import greatest_common_divisor, least_common_multiple
from numbajit.language.math import (
    FUNCTIONS,
    elementary,
    extreme,
    is_finite,
    is_infinite,
    is_nan,
    scaled,
)
from numbajit.language.scalars import finished, select
from numbajit.primitives import math as stubs
from numbajit.primitives.casts import cast, float32, int8
from numbajit.primitives.internal import compile_time, dtype_of, promoted, reject


def _rounding(name: str, x: Any) -> Any:
    return x if dtype_of(x).kind in "biu" else elementary(name, x)


def _fmod(x: Any, y: Any) -> Any:
    if dtype_of(x + y).kind == "f":
        return elementary("fmod", x, y)
    rest = x % y
    return select((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _sign(x: Any) -> Any:
    if dtype_of(x).kind == "c":
        return x if x == 0 else x / abs(x)
    one = cast(1, dtype_of(x))
    return select(x > 0, one, select(x < 0, -one, abs(x)))


def _ignoring_nan(name: str, x: Any, y: Any) -> Any:
    return select(x != x, y, extreme(name, x, y, False))


def _at_least_int8(x: Any) -> Any:
    return int8(x) if dtype_of(x).kind == "b" else x


@compile_time
def _inexact(dtype: DType) -> DType:
    return dtypes.inexact(dtype)


def _times(factor: float, x: Any) -> Any:
    dtype = _inexact(dtype_of(x))
    return cast((float32(x) if dtype.is_half else x) * factor, dtype)


def _reciprocal(x: Any) -> Any:
    if dtype_of(x).kind in "biu":
        reject(TypeError, "reciprocal() of an integer truncates. Write 1 / x or 1 // x.")
    return 1 / x


def _log_add_exp(x: Any, y: Any) -> Any:
    dtype = dtype_of(elementary("hypot", x, y))
    x, y = cast(x, dtype), cast(y, dtype)
    if dtype.is_half:
        return cast(_log_add_exp(float32(x), float32(y)), dtype)
    gap = select(x == y, 0, abs(x - y))  # equal infinities have no difference
    return stubs.max(x, y) + math.log1p(math.exp(-gap))


def _on_integers(function: Any, x: Any, y: Any) -> Any:
    x, y = promoted(x, y)
    if not dtype_of(x).is_integer:
        reject(TypeError, "gcd() and lcm() take integers, got ", dtype_of(x), ".")
    return function(x, y)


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
    "square": lambda x: _at_least_int8(x) * x,
    "reciprocal": _reciprocal,
    "gcd": functools.partial(_on_integers, greatest_common_divisor),
    "lcm": functools.partial(_on_integers, least_common_multiple),
    "ldexp": scaled,
    "logaddexp": _log_add_exp,
    "signbit": lambda x: math.copysign(1, x) < 0,
    **dict.fromkeys(("degrees", "rad2deg"), functools.partial(_times, 180 / math.pi)),
    **dict.fromkeys(("radians", "deg2rad"), functools.partial(_times, math.pi / 180)),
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
    "conjugate": lambda x: _at_least_int8(x).conjugate(),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": is_finite,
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
            f"In a kernel, {name}() takes {plural(ufunc.value.nin, 'number')} and nothing else, "
            f"got {', '.join(map(describe, [*values, *keywords.values()]))}.",
        )
    if evaluator.builder.common_type(*values)[1]:
        values = tuple(_strong(evaluator, value) for value in values)
    return _strong(evaluator, evaluator.apply(_UFUNCS[name], *values))


@macro(np.where)
def _where(evaluator: Evaluator, condition: Value, x: Value, y: Value) -> Value:
    return _strong(evaluator, evaluator.apply(select, condition, x, y))


def _clipped(x: Any, low: Any, high: Any) -> Any:
    # Like the builtins, and unlike np.maximum, this ignores a Python integer past the type's end.
    if low is not None:
        x = (
            max(x, low)
            if dtype_of(x).is_integer and dtype_of(low).is_integer
            else stubs.max(x, low)
        )
    if high is not None:
        x = (
            min(x, high)
            if dtype_of(x).is_integer and dtype_of(high).is_integer
            else stubs.min(x, high)
        )
    return x


@macro(np.clip)
def _clip(evaluator: Evaluator, a: Value, a_min: Value, a_max: Value) -> Value:
    return evaluator.apply(_clipped, _strong(evaluator, a), a_min, a_max)


@macro(np.round)
def _round(evaluator: Evaluator, a: Value) -> Value:
    number = _strong(evaluator, a)
    is_integer = evaluator.builder.type_of(number)[0].is_integer
    return number if is_integer else evaluator.apply(np.rint, number)


def _part(name: str, evaluator: Evaluator, val: Value) -> Value:
    return evaluator.apply(getattr, evaluator.builder.number(val), Constant(name))


macro(np.real)(functools.partial(_part, "real"))
macro(np.imag)(functools.partial(_part, "imag"))


def _dtype(value: Value) -> DType:
    return dtypes.resolve(require_known(value, "The dtype"))


def _limits(function: Any, kinds: str, evaluator: Evaluator, dtype: Value) -> Value:
    found = _dtype(dtype)
    if found.kind not in kinds or found is dtypes.bfloat16:
        raise error(ValueError, f"{function.__name__}() does not work on {found}.")
    return Constant(function(found.to_numpy()))


macro(np.finfo)(functools.partial(_limits, np.finfo, "fc"))
macro(np.iinfo)(functools.partial(_limits, np.iinfo, "iu"))
macro(np.dtype)(lambda evaluator, dtype: Constant(_dtype(dtype)))

"""NumPy's functions of numbers and dtypes, and CuPy's ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.calls import CALL_UFUNC, macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Tuple, Value, describe, is_number, known
from numbajit.compiler.numba_bridge import foreign
from numbajit.dtypes import DType
from numbajit.errors import error, plural
from numbajit.language import complex_math, special, times
from numbajit.language.arithmetic import greatest_common_divisor, least_common_multiple
from numbajit.language.math import (
    UFUNCS,
    as_floats,
    elementary,
    extreme,
    fraction_and_whole,
    is_finite,
    is_infinite,
    is_nan,
    mantissa_and_exponent,
    scaled,
)
from numbajit.language.scalars import finished, in_common_type, make_complex, operation, select
from numbajit.primitives import math as stubs
from numbajit.primitives.casts import (
    cast,
    complex128,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
    uint64,
)
from numbajit.primitives.internal import compile_time, dtype_of, reject


def _rounding(name: str, x: Any) -> Any:
    return x if dtype_of(x).kind in "biu" else elementary(name, x)


def _fmod(x: Any, y: Any) -> Any:
    x, y = in_common_type(x, y)
    if dtype_of(x).kind == "f":
        return elementary("fmod", x, y)
    rest = x % y
    return select((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _sign(x: Any) -> Any:
    if dtype_of(x).kind == "c":
        return complex_math.sign(x)
    one = cast(1, dtype_of(x))
    return select(x > 0, one, select(x < 0, -one, abs(x)))


def _ignoring_nan(name: str, x: Any, y: Any) -> Any:
    return select(x != x, y, extreme(name, x, y, False))


def _at_least_int8(x: Any) -> Any:
    return int8(x) if dtype_of(x).kind == "b" else x


_inexact = compile_time(dtypes.inexact)


def _times(factor: float, x: Any) -> Any:
    dtype = _inexact(dtype_of(x))
    return cast((float32(x) if dtype.is_narrow_float else x) * factor, dtype)


def _reciprocal(x: Any) -> Any:
    if dtype_of(x).kind in "biu":
        reject(TypeError, "reciprocal() of an integer truncates. Write 1 / x or 1 // x.")
    return complex_math.reciprocal(x) if dtype_of(x).kind == "c" else 1 / x


def log_of_sum(name: str, x: Any, y: Any) -> Any:
    x, y = as_floats(name, x, y)
    if dtype_of(x).is_narrow_float:
        return cast(log_of_sum(name, float32(x), float32(y)), dtype_of(x))
    gap = select(x == y, 0, abs(x - y))  # equal infinities have no difference
    if name == "logaddexp":
        return stubs.max(x, y) + math.log1p(math.exp(-gap))
    return stubs.max(x, y) + select(gap == 0, 1, math.log1p(math.exp2(-gap)) * math.log2(math.e))


def _heaviside(x: Any, at_zero: Any) -> Any:
    x, at_zero = as_floats("heaviside", x, at_zero)
    return select(x == 0, at_zero, select(x != x, x, x > 0))


def _float_power(x: Any, y: Any) -> Any:
    if dtype_of(x).kind == "c" or dtype_of(y).kind == "c":
        return complex128(x) ** complex128(y)
    return math.pow(float64(x), float64(y))


def _frexp(x: Any) -> Any:
    mantissa, exponent = mantissa_and_exponent(x)
    return mantissa, int32(exponent)


def _spacing(x: Any) -> Any:
    [x] = as_floats("spacing", x)
    # NumPy steps a float16 upwards, and other floats away from zero.
    if dtype_of(x) is dtypes.float16:
        side = cast(1, dtype_of(x))
    else:
        side = x if dtype_of(x).is_narrow_float else select(x == 0, 0, x)
    following = elementary("nextafter", x, math.copysign(dtype_of(x).extremes[1], side))
    return select(is_infinite(x) | (following == x), math.nan, following - x)


def _bitwise_count(x: Any) -> Any:
    if dtype_of(x).kind not in "biu":
        reject(TypeError, "bitwise_count() takes an integer, got ", dtype_of(x), ".")
    return uint8(operation("popcount", abs(int64(x)) if dtype_of(x).kind == "i" else uint64(x)))


def _rint(x: Any) -> Any:
    if dtype_of(x).kind == "c":
        return make_complex(_rint(x.real), _rint(x.imag))
    return elementary("rint", x)


def _on_integers(function: Any, x: Any, y: Any) -> Any:
    x, y = in_common_type(x, y)
    if not dtype_of(x).is_integer:
        reject(TypeError, "gcd() and lcm() take integers, got ", dtype_of(x), ".")
    return function(x, y)


_MEANINGS: dict[str, Any] = {
    **{ufunc: functools.partial(elementary, name) for name, ufunc in UFUNCS.items()},
    **{name: functools.partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    "fix": functools.partial(_rounding, "trunc"),
    "rint": _rint,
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
    "ldexp": lambda x, n: scaled(cast(x, bool) if dtype_of(x).kind == "b" else x, n),
    "frexp": _frexp,
    "modf": fraction_and_whole,
    "divmod": divmod,
    "spacing": _spacing,
    "heaviside": _heaviside,
    "float_power": _float_power,
    "bitwise_count": _bitwise_count,
    **{name: functools.partial(log_of_sum, name) for name in ("logaddexp", "logaddexp2")},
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
    # These are SciPy's and cupyx's.
    **{name: functools.partial(elementary, name) for name in ("erf", "erfc")},
    "gamma": functools.partial(elementary, "tgamma"),
    "gammaln": functools.partial(elementary, "lgamma"),
    **special.UFUNCS,
    "rsqrt": stubs.rsqrt,
    "isnat": times.nat_test,
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": is_finite,
}


def _strong(evaluator: Evaluator, value: Value) -> Value:
    if isinstance(value, Tuple):
        return value.with_members([_strong(evaluator, item) for item in value.items])
    return finished(evaluator.builder, value, evaluator.builder.type_of(value)[0], weak=False)


@macro(CALL_UFUNC)
def _call_ufunc(evaluator: Evaluator, ufunc: Constant, *values: Value, **keywords: Value) -> Value:
    name = ufunc.value.__name__.removeprefix("cupy_").removeprefix("cupyx_scipy_special_")
    if name not in _MEANINGS:
        raise foreign.unsupported(ufunc.value)
    if keywords or len(values) != ufunc.value.nin or not all(map(is_number, values)):
        raise error(
            TypeError,
            f"In a kernel, {name}() takes {plural(ufunc.value.nin, 'number')} and nothing else, "
            f"got {', '.join(map(describe, [*values, *keywords.values()]))}.",
        )
    if all(evaluator.builder.type_of(value)[1] for value in values):
        # An integer past int64 stays weak, to take the type of the other operand.
        is_wide = [type(n := known(v)) is int and not dtypes.int64.holds(n) for v in values]
        pairs = zip(values, is_wide, strict=True)
        values = tuple(
            v if wide and not all(is_wide) else _strong(evaluator, v) for v, wide in pairs
        )
    return _strong(evaluator, evaluator.apply(_MEANINGS[name], *values))


@macro(np.where)
def _where(evaluator: Evaluator, condition: Value, x: Value, y: Value) -> Value:
    return _strong(evaluator, evaluator.apply(select, condition, x, y))


def bounded(name: str, x: Any, bound: Any) -> Any:
    # Like the builtins, and unlike np.maximum, this ignores a Python integer past the type's end.
    if dtype_of(x).is_integer:
        return max(x, bound) if name == "max" else min(x, bound)
    return extreme(name, x, bound, True)


def _clipped(a: Any, low: Any, high: Any, dtype: DType) -> Any:
    x = cast(a, dtype) if low is None else bounded("max", cast(a, dtype), low)
    if high is None:
        return x
    if dtype_of(a).is_integer and dtype is not dtype_of(a) and isinstance(high, int):
        # NumPy drops a limit that `a` cannot pass, even if `low` does.
        return select(high >= dtype_of(a).limits[1], x, bounded("min", x, high))
    return bounded("min", x, high)


@macro(np.clip)
def _clip(evaluator: Evaluator, a: Value, a_min: Value, a_max: Value) -> Value:
    a = _strong(evaluator, a)
    given = (value for value in (a, a_min, a_max) if known(value) is not None)
    dtype, _ = evaluator.builder.common_type(*given)
    if isinstance(dtype, dtypes.Float8Type):  # as in ml_dtypes, where no limit then overflows
        dtype = dtypes.float32
    return evaluator.apply(_clipped, a, a_min, a_max, Constant(dtype))


@macro(np.angle)
def _angle(evaluator: Evaluator, z: Value) -> Value:
    return evaluator.apply(_argument, _strong(evaluator, z))


def _argument(z: Any) -> Any:
    return np.arctan2(z.imag if dtype_of(z).kind == "c" else 0, z.real)


macro(np.i0)(lambda evaluator, x: _strong(evaluator, evaluator.apply(_MEANINGS["i0"], x)))
macro(np.fix)(lambda evaluator, x: evaluator.apply(np.trunc, x))


def _part(name: str, evaluator: Evaluator, val: Value) -> Value:
    return evaluator.apply(getattr, evaluator.builder.number(val), Constant(name))


macro(np.real)(functools.partial(_part, "real"))
macro(np.imag)(functools.partial(_part, "imag"))


def _dtype(value: Value) -> DType:
    return dtypes.resolve_element(require_known(value, "The dtype"))


def _limits(function: Any, kinds: str, evaluator: Evaluator, dtype: Value) -> Value:
    found = _dtype(dtype)
    if found.kind not in kinds or found in dtypes.ML_DTYPES:
        raise error(ValueError, f"{function.__name__}() does not work on {found}.")
    return Constant(function(found.to_numpy()))


macro(np.finfo)(functools.partial(_limits, np.finfo, "fc"))
macro(np.iinfo)(functools.partial(_limits, np.iinfo, "iu"))
macro(np.dtype)(lambda evaluator, dtype: Constant(_dtype(dtype)))

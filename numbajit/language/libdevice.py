"""Calls of libdevice by name, and what the CPU runs in their place."""

from __future__ import annotations

import functools
import math
import operator
import re
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Number, Tuple, Value
from numbajit.compiler.ir.operations import MATH
from numbajit.errors import error, plural
from numbajit.language.casts import convert
from numbajit.language.math import elementary
from numbajit.language.scalars import operation, select
from numbajit.language.special import ON_CPU, special
from numbajit.primitives.casts import cast, float16, float32, float64, int32, int64, uint32, uint64
from numbajit.primitives.derivatives import DIFFERENTIATING
from numbajit.primitives.internal import dtype_of, multiply_add, multiply_high, reinterpret
from numbajit.primitives.libdevice import call_libdevice

_TYPES = {"d": "float64", "f": "float32", "l": "int64", "i": "int32", "h": "int16"}
_C_TYPES = {"double": "float64", "float": "float32", "int": "int32", "uint": "uint32"}
_C_TYPES |= {"ll": "int64", "ull": "uint64"}
_TO_WHOLE = {"d": "floor", "n": "rint", "u": "ceil", "z": "trunc"}


def _directed(mode: str, nearest: Any, excess: Any) -> Any:
    """Round in a direction. `excess` has the sign of the exact result less the nearest one."""
    if excess < 0 and (mode == "d" or (mode == "z" and nearest > 0)):
        return math.nextafter(nearest, -math.inf)
    if excess > 0 and (mode == "u" or (mode == "z" and nearest < 0)):
        return math.nextafter(nearest, math.inf)
    return nearest


def _add(mode: str, x: Any, y: Any) -> Any:
    large, small = select(abs(x) < abs(y), (y, x), (x, y))
    total = -(-x - y) if mode == "d" else x + y  # rounding down, a sum that cancels is -0
    return _directed(mode, total, small - (total - large))


# These find their error among the mantissas, where it cannot underflow.


def _multiply(mode: str, x: Any, y: Any) -> Any:
    (left, first), (right, second) = math.frexp(x), math.frexp(y)
    return _directed(mode, x * y, multiply_add(left, right, -math.ldexp(x * y, -first - second)))


def _divide(mode: str, x: Any, y: Any) -> Any:
    (top, first), (bottom, second) = math.frexp(x), math.frexp(y)
    rest = multiply_add(-math.ldexp(x / y, second - first), bottom, top)
    return _directed(mode, x / y, rest * bottom)


def _root(mode: str, x: Any) -> Any:
    half = math.frexp(x)[1] >> 1
    scaled = math.ldexp(math.sqrt(x), -half)
    return _directed(mode, math.sqrt(x), multiply_add(-scaled, scaled, math.ldexp(x, -2 * half)))


def _to_float(mode: str, source: Any, target: Any, given: Any) -> Any:
    x = cast(given, source)
    nearest = cast(x, target)
    if source.kind == "f":
        return _directed(mode, nearest, x - nearest)
    back = cast(nearest, source)
    is_past_the_end = float64(nearest) >= 2.0 ** (source.bits - (source.kind == "i"))
    return _directed(mode, nearest, select(is_past_the_end | (x < back), -1, int(x > back)))


def _to_integer(rounding: str, target: Any, x: Any) -> Any:
    """It saturates. A NaN gives 0 from 32 bits to 32, and otherwise only the top bit."""
    whole, (least, greatest) = float64(elementary(rounding, x)), target.limits
    if x != x:
        return cast(0 if dtype_of(x).bits + target.bits == 64 else 1 << target.bits - 1, target)
    return cast(min(max(whole, float(least)), float(greatest)), target)


def _round_away(x: Any) -> Any:
    whole = elementary("trunc", x)
    return math.copysign(whole + (abs(x - whole) >= 0.5) * math.copysign(1.0, x), x)


def _leading_zeros(x: Any) -> Any:
    bits = uint64(x) if dtype_of(x).bits == 64 else uint64(uint32(x))
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return dtype_of(x).bits - int32(operation("popcount", bits))


def _reversed_bits(x: Any) -> Any:
    result = x & 0
    for position in range(dtype_of(x).bits):
        result = result << 1 | x >> position & 1
    return result


def _permuted_bytes(x: Any, y: Any, selector: Any) -> Any:
    both, result = int64(y) << 32 | uint32(x), 0
    for place in range(4):
        result |= (both >> 8 * (selector >> 4 * place & 7) & 255) << 8 * place
    return result


def _exponent(x: Any) -> Any:
    return select(x != x, dtypes.int32.limits[0], int32(elementary("logb", x)))


def _signed_high(x: Any, y: Any) -> Any:
    return multiply_high(x, y) - select(x < 0, y, 0) - select(y < 0, x, 0)


def _as_unsigned(function: Any, dtype: Any = uint32) -> Any:
    return lambda x, y, *rest: function(dtype(x), dtype(y), *rest)


_ROUNDED: dict[str, Any] = {
    "add": _add,
    "sub": lambda mode, x, y: _add(mode, x, -y),
    "mul": _multiply,
    "div": _divide,
    "rcp": lambda mode, x: _divide(mode, cast(1, dtype_of(x)), x),
    "sqrt": _root,
}
_INTEGERS: dict[str, Any] = {
    "min": min,
    "max": max,
    "hadd": lambda x, y: int64(x) + y >> 1,
    "rhadd": lambda x, y: int64(x) + y + 1 >> 1,
    "sad": lambda x, y, z: abs(int64(x) - y) + z,
}
# A function of float32 goes by the name of the one of float64.
_FUNCTIONS: dict[str, Any] = {
    **{name: functools.partial(elementary, name) for name in MATH},
    **{name: functools.partial(special, name) for name in ON_CPU},
    **{name: functools.partial(special, name) for name in ("j0", "j1", "jn", "y0", "y1", "yn")},
    **_INTEGERS,
    **{f"u{name}": _as_unsigned(function) for name, function in _INTEGERS.items()},
    "llmin": min,
    "llmax": max,
    "ullmin": _as_unsigned(min, uint64),
    "ullmax": _as_unsigned(max, uint64),
    **dict.fromkeys(("abs", "llabs"), abs),
    **dict.fromkeys(("clz", "clzll"), _leading_zeros),
    **dict.fromkeys(("brev", "brevll"), _reversed_bits),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: dtype_of(x).bits - _leading_zeros(x & -x)),
    **dict.fromkeys(("popc", "popcll"), lambda x: operation("popcount", x)),
    **dict.fromkeys(("mulhi", "mul64hi"), _signed_high),
    **dict.fromkeys(("umulhi", "umul64hi"), multiply_high),
    "mul24": lambda x, y: (x << 8 >> 8) * (y << 8 >> 8),
    "umul24": lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF),
    "byte_perm": _permuted_bytes,
    **dict.fromkeys(("fma_rn", "fmaf_rn"), multiply_add),
    **dict.fromkeys(("ldexp", "scalbn"), math.ldexp),
    **dict.fromkeys(("finite", "isfinited"), math.isfinite),
    **dict.fromkeys(("isinf", "isinfd"), math.isinf),
    **dict.fromkeys(("isnan", "isnand"), math.isnan),
    **dict.fromkeys(("signbit", "signbitd"), np.signbit),
    "nearbyint": np.rint,
    "round": _round_away,
    "llrint": functools.partial(_to_integer, "rint", dtypes.int64),
    "llround": lambda x: _to_integer("trunc", dtypes.int64, _round_away(x)),
    "ilogb": _exponent,
    "fmin": np.fmin,
    "fmax": np.fmax,
    "fdim": lambda x, y: select(x <= y, 0, x - y),
    "fdivide": operator.truediv,
    "powi": lambda x, n: math.pow(float64(x), float64(n)),
    "saturate": lambda x: select(x > 0, min(x, 1), 0),
    "frsqrt_rn": functools.partial(special, "rsqrt"),
    "float_as_int": lambda x: reinterpret(x, int32),
    "int_as_float": lambda x: reinterpret(x, float32),
    "double_as_longlong": lambda x: reinterpret(x, int64),
    "longlong_as_double": lambda x: reinterpret(x, float64),
    "double2hiint": lambda x: reinterpret(x, int64) >> 32,
    "double2loint": lambda x: reinterpret(x, int64),
    "hiloint2double": lambda high, low: reinterpret(int64(high) << 32 | uint32(low), float64),
    "float2half_rn": lambda x: reinterpret(float16(x), dtypes.int16),
    "half2float": lambda bits: reinterpret(bits, float16),
}


def _on_cpu(name: str) -> Any:
    name = name.removeprefix("fast_")
    if found := _FUNCTIONS.get(name) or _FUNCTIONS.get(name.removesuffix("f")):
        return found
    stem, mode = name[:-3], name[-1]
    if not (conversion := re.fullmatch(r"(\w+)2(\w+)", stem)):
        return functools.partial(_ROUNDED[stem[1:]], mode)
    source, target = (dtypes.BY_NAME[_C_TYPES[each]] for each in conversion.groups())
    if target.kind == "f":
        return functools.partial(_to_float, mode, source, target)
    return functools.partial(_to_integer, _TO_WHOLE[mode], target)


@macro(call_libdevice)
def _call(
    evaluator: Evaluator, name: Constant, parameters: Constant, result: Constant, values: Tuple
) -> Value:
    if len(values.items) != len(parameters.value):
        wanted = plural(len(parameters.value), "number")
        raise error(TypeError, f"{name.value}() takes {wanted}, got {len(values.items)}.")
    builder, dtype = evaluator.builder, dtypes.BY_NAME[_TYPES[result.value]]
    pairs = zip(values.items, parameters.value, strict=True)
    numbers = [convert(evaluator, value, Constant(_TYPES[code])) for value, code in pairs]
    # The CPU's definitions are made of operations that have derivatives.
    if evaluator.arch == "cpu" or DIFFERENTIATING in evaluator.ambient:
        return builder.convert(evaluator.apply(_on_cpu(name.value), *numbers), dtype)
    operands = [builder.number(number).operand for number in numbers]
    return Number(dtype, tuple(builder.emit("libdevice", operands, [dtype], name.value)))

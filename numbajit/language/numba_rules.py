"""`mode="numba"`: the types and answers that Numba's CUDA target gives the user's code.

A rule wraps a macro, which it gets as `plain`. Most only convert its operands. The language's own
code keeps NumPy's rules.
"""

from __future__ import annotations

import cmath
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend import text
from numbajit.compiler.frontend.calls import CALL_DTYPE, CALL_UFUNC, numba_rule
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.merging import unsigned_if_wide
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Array,
    Constant,
    Number,
    Partial,
    Tuple,
    TypedRange,
    Value,
    is_integer,
    is_number,
    is_python_number,
    known,
)
from numbajit.dtypes import DType, bool_, float32, float64, int32, int64, uint64
from numbajit.errors import error
from numbajit.language import arithmetic, numba_arithmetic
from numbajit.language.flat import FlatView
from numbajit.language.indexing import DIMENSIONS
from numbajit.language.math import elementary
from numbajit.language.numba_casts import before_storing
from numbajit.language.scalars import make_complex
from numbajit.language.views import field, field_names, reinterpreted
from numbajit.primitives.casts import cast
from numbajit.primitives.external import inline_ptx
from numbajit.primitives.indexing import lane_id
from numbajit.primitives.internal import dtype_of, reinterpret, reject
from numbajit.primitives.numba_calls import beside_a_float, float_for, unsigned_like

Plain = Callable[..., Value]

_BITWISE = operator.and_, operator.or_, operator.xor
_SHIFTS = operator.lshift, operator.rshift
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
_HOST_MODULES = [
    f"numbajit.cuda.{name}" for name in ("devices", "host_arrays", "memory", "streams")
]
_MOST_MULTIPLIED = 1 << 16
# One instruction, where a comparison that skips NaN takes three.
_FLOAT_EXTREMES = {
    (function, dtype): inline_ptx(
        f"{function.__name__}.f{dtype.bits} $0, $1, $2",
        f"{dtype}({dtype}, {dtype})",
        cpu=stand_in,
        pure=True,
    )
    for function, stand_in in ((min, np.fmin), (max, np.fmax))
    for dtype in (float32, float64)
}


def strong(evaluator: Evaluator, value: Value) -> Value:
    """Numba has no weak numbers: Python's have 64 bits, as any others may."""
    if not is_number(value):
        return value
    dtype, weak = evaluator.builder.type_of(value)
    if not weak:
        return value
    if type(held := known(value)) is int and not int64.holds(held):
        return evaluator.builder.convert(value, uint64)
    size = {"b": 1, "c": 16}.get(dtype.kind, 8)
    return evaluator.builder.convert(value, dtypes.of_kind(dtype.kind, size))


def _as(evaluator: Evaluator, value: Value, dtype: DType) -> Number:
    return evaluator.builder.convert(strong(evaluator, value), dtype)


def numbas_type(evaluator: Evaluator, value: Value) -> DType:
    return evaluator.builder.type_of(strong(evaluator, value))[0]


def _machine_word(*types: DType) -> DType:
    return uint64 if all(dtype.kind == "u" for dtype in types) else int64


def _binary(function: Any, plain: Plain, evaluator: Evaluator, x: Value, y: Value) -> Value:
    if not (is_number(x) and is_number(y)):
        return plain(evaluator, _strong_beside(evaluator, x, y), _strong_beside(evaluator, y, x))
    left, right = numbas_type(evaluator, x), numbas_type(evaluator, y)
    if function in _DIVISIONS and evaluator.options.errors == "python":
        evaluator.require(evaluator.truth(y), ZeroDivisionError, "division by zero")
    if function is operator.pow and right.kind in "biu" and left.kind != "c":
        result = _integer_power(evaluator, x, y)
    else:
        if left.kind in "biu" and right.kind in "biu":
            if function is operator.truediv:
                left = right = float64
            elif not (function in _BITWISE and left is right is bool_):
                left = right = _machine_word(left, *(() if function in _SHIFTS else (right,)))
        elif {left, right} == {dtypes.float16, dtypes.uint8}:
            left = right = float32
        elif left.kind in "fc" or right.kind in "fc":
            left, right = beside_a_float(left), beside_a_float(right)
        operands = _as(evaluator, x, left), _as(evaluator, y, right)
        on_floats = numba_arithmetic.FLOAT_DIVISIONS.get(function)
        is_constant = UNKNOWN not in (known(x), known(y))
        if on_floats and not is_constant and dtypes.promote(left, right) in (float32, float64):
            result = evaluator.apply(on_floats, *_floats(evaluator, operands))
        else:
            result = plain(evaluator, *operands)
    # Python's constants stay such, for shapes and the items of tuples.
    is_folded = is_python_number(x) and is_python_number(y) and known(result) is not UNKNOWN
    return (
        Constant(known(result))
        if is_folded and numbas_type(evaluator, result) != uint64
        else result
    )


def _operate(function: Any, evaluator: Evaluator, x: Value, y: Value) -> Value:
    return _binary(function, lambda _, *values: evaluator.apply(function, *values), evaluator, x, y)


def _strong_beside(evaluator: Evaluator, value: Value, other: Value) -> Value:
    """A number that meets an array is strong. One that repeats a tuple must stay a constant."""
    is_sequence = isinstance(other, Constant) or (type(other) is Tuple and other.kind is tuple)
    return value if is_sequence else strong(evaluator, value)


def _integer_power(evaluator: Evaluator, base: Value, exponent: Value) -> Value:
    dtype = numbas_type(evaluator, base)
    dtype = _machine_word(dtype, numbas_type(evaluator, exponent)) if dtype.kind != "f" else dtype
    base = _as(evaluator, base, float32 if dtype.is_narrow_float else dtype)
    if (power := known(exponent)) is not UNKNOWN and 0 <= power <= _MOST_MULTIPLIED:
        return evaluator.apply(arithmetic.constant_power, base, Constant(int(power)))
    word = _machine_word(numbas_type(evaluator, exponent)) if dtype.kind == "f" else int64
    raises = Constant(evaluator.options.errors == "python")
    return evaluator.apply(numba_arithmetic.power, base, _as(evaluator, exponent, word), raises)


def _with_strong_operands(plain: Plain, evaluator: Evaluator, *values: Value, **named: Any) -> Any:
    if all(isinstance(value, Constant) for value in values if is_number(value)):
        return plain(evaluator, *values, **named)
    return plain(evaluator, *(strong(evaluator, value) for value in values), **named)


def _comparison(plain: Plain, evaluator: Evaluator, x: Value, y: Value) -> Value:
    if is_integer(x, or_bool=True) and is_integer(y, or_bool=True):
        return plain(evaluator, x, y)
    return _with_strong_operands(plain, evaluator, x, y)


def _unary(plain: Plain, evaluator: Evaluator, x: Value) -> Value:
    if isinstance(x, Number) and x.dtype.kind in "biu":
        # Numba widens the result and not the operand, so `~x` of a uint8 stays below 256.
        narrow = _as(evaluator, x, int64) if x.dtype is bool_ else x
        return _as(evaluator, plain(evaluator, narrow), _machine_word(x.dtype))
    return plain(evaluator, x)


@numba_rule(operator.invert)
def _invert(plain: Plain, evaluator: Evaluator, x: Value) -> Value:
    if is_number(x) and numbas_type(evaluator, x) is bool_:
        return plain(evaluator, strong(evaluator, x))
    return _unary(plain, evaluator, x)


@numba_rule(operator.setitem, setattr)
def _store(plain: Plain, evaluator: Evaluator, owner: Value, place: Value, value: Value) -> Value:
    """A Python integer that does not fit wraps, as any int64 would."""
    if type(value) is Tuple and value.kind is tuple:
        value = value.with_members([strong(evaluator, item) for item in value.items])
    value = strong(evaluator, value)
    if isinstance(owner, Array):
        is_field = isinstance(name := known(place), str) and name in field_names(owner)
        dtype = field(evaluator, owner, name).dtype if is_field else owner.dtype
        value = before_storing(evaluator, value, dtype)
    return plain(evaluator, owner, place, value)


@numba_rule(operator.getitem)
def _get_item(plain: Plain, evaluator: Evaluator, owner: Value, index: Value) -> Value:
    return plain(evaluator, unsigned_if_wide(owner), index)


@numba_rule(CALL_DTYPE)
def _call_dtype(plain: Plain, evaluator: Evaluator, *values: Value, **named: Value) -> Value:
    dtype, *numbers = (strong(evaluator, value) for value in values)
    # A constant is left to fold, since it may be a shape.
    converted = (
        x if known(x) is not UNKNOWN else before_storing(evaluator, x, known(dtype))
        for x in numbers
    )
    return plain(evaluator, dtype, *converted, **named)


@numba_rule(CALL_UFUNC)
def _call_ufunc(plain: Plain, evaluator: Evaluator, *values: Value, **named: Value) -> Value:
    if any(isinstance(v, Number) and v.dtype is float32 for v in values):
        # Beside a float, Numba's ufuncs take an integer of any width as the narrowest float.
        is_scaling = known(values[0]) is np.ldexp
        values = tuple(
            _as(evaluator, v, float32) if is_integer(v) and not is_scaling else v for v in values
        )
    result = _with_strong_operands(plain, evaluator, *values, **named)
    if (
        isinstance(result, Number) and result.dtype.is_narrow_float
    ):  # Numba's ufuncs start at float32
        widened = (_as(evaluator, v, float32) if is_number(v) else v for v in values)
        return plain(evaluator, *widened, **named)
    return result


def _is(function: Any, plain: Plain, evaluator: Evaluator, x: Value, y: Value) -> Value:
    if all(is_number(value) and numbas_type(evaluator, value) is bool_ for value in (x, y)):
        return evaluator.apply(function, x, y)
    return plain(evaluator, x, y)


def _keeping(kinds: str, plain: Plain, evaluator: Evaluator, *values: Value) -> Value:
    """`int` and `float` leave a number of their kind as narrow as it is."""
    if len(values) == 1 and isinstance(x := values[0], Number) and x.dtype.kind in kinds:
        return x
    if "i" in kinds and len(values) == 1 and known(values[0]) is UNKNOWN:
        values = (before_storing(evaluator, values[0], int64),)
    return plain(evaluator, *values)


@numba_rule(round)
def _round(plain: Plain, evaluator: Evaluator, number: Value, ndigits: Value = NONE) -> Value:
    if not (_is_float(number) and numbas_type(evaluator, number) in (float32, float64)):
        return plain(evaluator, number, ndigits)
    if is_integer(ndigits):
        return evaluator.apply(numba_arithmetic.rounded, strong(evaluator, number), ndigits)
    if known(ndigits) is None and known(number) is UNKNOWN:
        return evaluator.apply(numba_arithmetic.nearest_integer, number)
    return plain(evaluator, number, ndigits)


@numba_rule(complex)
def _complex(plain: Plain, evaluator: Evaluator, *parts: Value, **named: Value) -> Value:
    if parts and not named and all(isinstance(p, Number) and p.dtype is float32 for p in parts):
        return make_complex(evaluator, *(*parts, Constant(0))[:2])
    return plain(evaluator, *parts, **named)


def _extreme(function: Any, plain: Plain, evaluator: Evaluator, *values: Value) -> Value:
    if len(values) == 1 and type(values[0]) is Tuple and len(values[0].items) > 1:
        values = values[0].items
    if len(values) < 2 or not all(map(is_number, values)) or all(map(is_python_number, values)):
        return plain(evaluator, *values)
    values = tuple(strong(evaluator, value) for value in values)
    types = [numbas_type(evaluator, value) for value in values]
    if len(values) == 2 and set(types) <= {float32, float64}:
        return evaluator.apply(_FLOAT_EXTREMES[function, dtypes.promote(*types)], *values)
    return plain(evaluator, *values)


@numba_rule(sum)
def _sum(plain: Plain, evaluator: Evaluator, iterable: Value, start: Value | None = None) -> Value:
    return plain(evaluator, iterable, strong(evaluator, start or Constant(0)))


@numba_rule(range)
def _range(plain: Plain, evaluator: Evaluator, *bounds: Value) -> Value:
    """Numba counts in the type of the bounds. It truncates a float, such as `math.ceil` gives."""
    span: Any = plain(evaluator, *(_as(evaluator, b, int64) if _is_float(b) else b for b in bounds))
    types = [numbas_type(evaluator, bound) for bound in bounds]
    if _machine_word(*types) is uint64 or types.count(uint64) > 1:
        return TypedRange(span.items, range, uint64)
    is_narrow = all(dtypes.promote(dtype, int32) is int32 for dtype in types)
    return TypedRange(span.items, range, int32) if is_narrow else span


def _is_float(value: Value) -> bool:
    return value.dtype.kind == "f" if isinstance(value, Number) else type(known(value)) is float


def _floats(evaluator: Evaluator, values: tuple[Value, ...]) -> list[Value]:
    types = [numbas_type(evaluator, value) for value in values]
    has_float = any(dtype.kind in "fc" for dtype in types)
    dtype = dtypes.result_type([*map(beside_a_float, types)]) if has_float else float64
    return [_as(evaluator, value, dtype) for value in values]


def _real_function(plain: Plain, evaluator: Evaluator, *values: Value) -> Value:
    if all(map(is_python_number, values)) or not all(map(is_number, values)):
        return plain(evaluator, *values)
    return plain(evaluator, *_floats(evaluator, values))


def _of_floats_only(plain: Plain, evaluator: Evaluator, *values: Value) -> Value:
    """Numba has no loop of these for integers, so the narrow ones become float32."""
    if not all(map(is_number, values)) or all(map(is_python_number, values)):
        return plain(evaluator, *values)
    dtype = float_for(*(numbas_type(evaluator, value) for value in values))
    return plain(evaluator, *(_as(evaluator, value, dtype) for value in values))


def _rounding(name: str, plain: Plain, evaluator: Evaluator, x: Value) -> Value:
    """On Numba's CUDA target these give floats."""
    if not is_number(x):
        return plain(evaluator, x)
    return elementary(evaluator, Constant(name), *_floats(evaluator, (x,)))


@numba_rule(math.pow)
def _math_pow(plain: Plain, evaluator: Evaluator, x: Value, y: Value) -> Value:
    if _is_float(x) and isinstance(y, Number) and dtypes.promote(y.dtype, int32) is int32:
        return _integer_power(evaluator, x, y)
    if is_integer(x, or_bool=True) and isinstance(y, Number) and y.dtype is int32:
        dtype = float_for(numbas_type(evaluator, x))
        return _integer_power(evaluator, _as(evaluator, x, dtype), y)
    return _of_floats_only(plain, evaluator, x, y)


@numba_rule(divmod)
def _divmod(plain: Plain, evaluator: Evaluator, x: Value, y: Value) -> Value:
    if is_integer(x) and is_integer(y):
        common = dtypes.promote(numbas_type(evaluator, x), numbas_type(evaluator, y))
        x = _as(evaluator, x, common) if common is float64 else x  # uint64 beside a signed type
    return Tuple(
        tuple(_operate(each, evaluator, x, y) for each in (operator.floordiv, operator.mod))
    )


@numba_rule(pow)
def _pow(plain: Plain, evaluator: Evaluator, base: Value, exp: Value) -> Value:
    return _operate(operator.pow, evaluator, base, exp)


@numba_rule(print)
def _print(plain: Plain, evaluator: Evaluator, *values: Value, **named: Value) -> Value:
    """Numba shows a float with six decimals."""
    shown = (text.formatted(evaluator, [(v, Constant("f"))]) if _is_float(v) else v for v in values)
    return plain(evaluator, *shown, **named)


def _view(x: Any, dtype: Any) -> Any:
    if (
        dtype_of(x).itemsize != np.dtype(dtype).itemsize
        or "c" in dtype_of(x).kind + np.dtype(dtype).kind
    ):
        reject(TypeError, "view() takes a real type of the size of ", dtype_of(x), ".")
    return reinterpret(x, dtype)


def _bit_count(x: Any) -> Any:
    return cast(np.bitwise_count(_view(x, unsigned_like(dtype_of(x)))), dtype_of(x))


_METHODS = {"view": _view, "bit_count": _bit_count}


@numba_rule(getattr)
def _get_attribute(plain: Plain, evaluator: Evaluator, owner: Value, name: Value) -> Value:
    if is_number(owner) and (method := _METHODS.get(known(name))):
        return Partial(Constant(method), (strong(evaluator, owner),))
    if known(name) in ("flat", "view") and isinstance(
        array := evaluator.table_as_array(owner), Array
    ):
        if known(name) == "flat":
            return evaluator.apply(FlatView, array)
        return Partial(Constant(reinterpreted), (array,))
    # `numba.cuda.grid(1)` in a kernel of ours means our own.
    ours = sys.modules.get("numbajit.cuda")
    if ours and known(owner) is sys.modules["numba.cuda"] and known(name) in ours.__all__:
        owner = Constant(ours)
    found = plain(evaluator, owner, name)
    if _is_cuda_module(owner) and getattr(known(found), "__module__", None) in _HOST_MODULES:
        message = f"cuda.{known(name)} works only on the host. Use it before or after the launch."
        raise error(TypeError, message)
    if known(name) == "laneid" and known(found) is lane_id and _is_cuda_module(owner):
        return _as(evaluator, evaluator.apply(lane_id), int32)
    is_register = isinstance(owner, Constant) and any(owner.value is stub for stub in DIMENSIONS)
    return _as(evaluator, found, int32) if is_register and is_number(found) else found


def _is_cuda_module(value: Value) -> bool:
    return getattr(known(value), "__name__", None) == "numbajit.cuda"


_function: Any
for _function in (operator.add, operator.sub, operator.mul, operator.pow):
    numba_rule(_function)(functools.partial(_binary, _function))
for _function in (*_DIVISIONS, *_BITWISE, *_SHIFTS):
    numba_rule(_function)(functools.partial(_binary, _function))
for _function in (math.floor, math.ceil, math.trunc):
    numba_rule(_function)(functools.partial(_rounding, _function.__name__))
for _function in (min, max):
    numba_rule(_function)(functools.partial(_extreme, _function))
numba_rule(operator.is_)(functools.partial(_is, operator.eq))
numba_rule(operator.is_not)(functools.partial(_is, operator.ne))
numba_rule(*_COMPARISONS)(_comparison)
numba_rule(operator.neg, operator.pos)(_unary)
numba_rule(int)(functools.partial(_keeping, "iu"))
numba_rule(float)(functools.partial(_keeping, "f"))
numba_rule(np.where, np.clip, cmath.rect)(_with_strong_operands)
numba_rule(math.atan2, math.hypot)(_real_function)
numba_rule(math.copysign, math.fmod, math.remainder, math.nextafter)(_of_floats_only)
numba_rule(cmath.sqrt, cmath.exp, cmath.log, cmath.sin, cmath.cos, cmath.tan)(_of_floats_only)
numba_rule(cmath.asin, cmath.acos, cmath.atan, cmath.asinh, cmath.atanh)(_of_floats_only)

"""The derivative of each of the graph's operations, and of the functions that need their own.

A function needs its own if it approximates, works on bits, or treats a kink or a tie otherwise than
PyTorch's derivative does. Rules are in the kernel language, and so can be differentiated in turn.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from numbajit.compiler.frontend.calls import builtin, when_differentiated
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Array,
    Constant,
    Number,
    Value,
    is_number,
    known,
)
from numbajit.compiler.ir.graph import Call
from numbajit.language import arithmetic, complex_math, ufuncs
from numbajit.language import math as real_math
from numbajit.language import special as special_math
from numbajit.language.math import elementary, scaled
from numbajit.language.scalars import in_common_type, select
from numbajit.language.special import special
from numbajit.primitives import math as stubs
from numbajit.primitives.casts import cast, float64
from numbajit.primitives.derivatives import DIFFERENTIATING
from numbajit.primitives.external import call_external_code
from numbajit.primitives.internal import dtype_of

_LOG_2, _LOG_10 = math.log(2), math.log(10)
_ERF_SLOPE, _ROOT_TWO_PI = 2 / math.sqrt(math.pi), math.sqrt(2 * math.pi)
# B(2k) / 2k for the Bernoulli numbers, last first, and where that series reaches full precision.
_DIGAMMA_SERIES = 1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12
_DIGAMMA_START = 12.0


@builtin
def at_depth(evaluator: Evaluator, depth: Constant, function: Value, *arguments: Value) -> Value:
    """Call a function that `depth` passes will differentiate."""
    outer = evaluator.ambient
    evaluator.ambient = {name: value for name, value in outer.items() if name != DIFFERENTIATING}
    evaluator.ambient |= {DIFFERENTIATING: depth} if depth.value else {}
    try:
        return evaluator.call(function, arguments)
    finally:
        evaluator.ambient = outer


@builtin
def derived(evaluator: Evaluator, value: Value, rule: Constant, *inputs: Value) -> Value:
    """The same number, whose derivative by each input is what `rule(value, *inputs)` gives."""
    builder = evaluator.builder
    if all(known(each) is not UNKNOWN for each in (value, *inputs)):
        return value
    number = builder.number(value)
    operands = [number.operand, *(builder.number(each).operand for each in inputs)]
    [made] = builder.emit("derived", operands, [number.dtype], rule.value)
    return Number(number.dtype, (made,), number.weak)


@builtin
def _opaque(evaluator: Evaluator, value: Value, name: Value, *inputs: Value) -> Value:
    """The same number, which no derivative can pass through."""
    builder = evaluator.builder
    if not isinstance(value, Number):
        return value
    numbers = [value, *(builder.number(each) for each in inputs if is_number(each))]
    operands = [part for number in numbers for part in number.parts]
    operands += [each.pointer.operand for each in inputs if isinstance(each, Array)]
    count = len(value.parts)
    call = Call(lambda context, llvm_builder, values: values[:count], True, known(name))
    made = builder.emit("call", operands, [value.dtype.real] * count, call)
    return Number(value.dtype, tuple(made), value.weak)


def _sign(x: Any) -> Any:
    return cast(x > 0, dtype_of(x)) - cast(x < 0, dtype_of(x))


def _digamma(given: Any) -> Any:
    x, total = float64(given), float64(0)
    if x <= 0:
        rest = x - elementary("rint", x)
        if rest == 0:
            return select(x == 0, -1 / x, math.nan)
        x, total = 1 - x, -math.pi / math.tan(math.pi * rest)
    while x < _DIGAMMA_START:
        x, total = x + 1, total - 1 / x
    series, ratio = float64(0), 1 / (x * x)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) * ratio
    return total + math.log(x) - 0.5 / x - series


def _of_power(result: Any, x: Any, y: Any) -> Any:
    by_base = select(y == 0, 0, y * x ** (y - 1))
    return by_base, select((x == 0) & (y >= 0), 0, result * math.log(x))


def _of_angle(result: Any, y: Any, x: Any) -> Any:
    radius = math.hypot(x, y)
    return select(radius == 0, (0, 0), (x / radius / radius, -y / radius / radius))


def _whole_quotient(result: Any, x: Any, y: Any) -> Any:
    """The rule of any remainder, which is `x` less a whole number of `y`."""
    return 1, -elementary("rint", (x - result) / y)


RULES: dict[str, Any] = {
    "convert": lambda result, x: 1,
    "neg": lambda result, x: -1,
    "add": lambda result, x, y: (1, 1),
    "sub": lambda result, x, y: (1, -1),
    "mul": lambda result, x, y: (y, x),
    "div": lambda result, x, y: (1 / y, -result / y),
    "fma": lambda result, x, y, z: (y, x, 1),
    "fabs": lambda result, x: _sign(x),
    "sqrt": lambda result, x: 0.5 / result,
    "cbrt": lambda result, x: 1 / (3 * result * result),
    "exp": lambda result, x: result,
    **dict.fromkeys(("exp2", "exp2_ftz"), lambda result, x: result * _LOG_2),
    "expm1": lambda result, x: math.exp(x),
    "log": lambda result, x: 1 / x,
    "log2": lambda result, x: 1 / (x * _LOG_2),
    "log10": lambda result, x: 1 / (x * _LOG_10),
    "log1p": lambda result, x: 1 / (1 + x),
    "erf": lambda result, x: _ERF_SLOPE * math.exp(-x * x),
    "erfc": lambda result, x: -_ERF_SLOPE * math.exp(-x * x),
    "tgamma": lambda result, x: result * _digamma(x),
    "lgamma": lambda result, x: _digamma(x),
    "sin": lambda result, x: math.cos(x),
    "cos": lambda result, x: -math.sin(x),
    "tan": lambda result, x: 1 + result * result,
    "sinh": lambda result, x: math.cosh(x),
    "cosh": lambda result, x: math.sinh(x),
    "tanh": lambda result, x: 1 - result * result,
    "asin": lambda result, x: 1 / math.sqrt((1 - x) * (1 + x)),
    "acos": lambda result, x: -1 / math.sqrt((1 - x) * (1 + x)),
    "atan": lambda result, x: 1 / (1 + x * x),
    "asinh": lambda result, x: 1 / math.hypot(x, 1),
    "acosh": lambda result, x: 1 / (math.sqrt(x - 1) * math.sqrt(x + 1)),
    "atanh": lambda result, x: 1 / ((1 - x) * (1 + x)),
    "hypot": lambda result, x, y: (x / result, y / result),
    **dict.fromkeys(("fmod", "remainder"), _whole_quotient),
    "copysign": lambda result, x, y: _sign(x) * _sign(result),
    "atan2": _of_angle,
    "pow": _of_power,
    "nextafter": lambda result, x, y: 1,
    "ldexp": lambda result, x, n: scaled(cast(1, dtype_of(x)), n),
}


def _of_i1(result: Any, x: Any) -> Any:
    square = x * x
    near_zero = 1 / 2 + square * (3 / 16 + square * (5 / 384 + square * (7 / 18432)))
    return select(abs(x) < 0.03, near_zero, special("cyl_bessel_i0", x) - result / x)


def _of_bessel(name: str, result: Any, n: Any, x: Any) -> Any:
    below = special(name, abs(n - 1), x)
    return None, (select(n == 0, -below, below) - special(name, n + 1, x)) / 2


# By libdevice's names.
_SPECIAL_RULES: dict[str, Any] = {
    "rsqrt": lambda result, x: -0.5 * result * result * result,
    "rcbrt": lambda result, x: result**4 / -3,
    "exp10": lambda result, x: result * _LOG_10,
    "sinpi": lambda result, x: math.pi * special("cospi", x),
    "cospi": lambda result, x: -math.pi * special("sinpi", x),
    "erfinv": lambda result, x: math.exp(result * result) / _ERF_SLOPE,
    "erfcinv": lambda result, x: math.exp(result * result) / -_ERF_SLOPE,
    "erfcx": lambda result, x: 2 * x * result - _ERF_SLOPE,
    "normcdf": lambda result, x: math.exp(-0.5 * x * x) / _ROOT_TWO_PI,
    "normcdfinv": lambda result, x: math.exp(0.5 * result * result) * _ROOT_TWO_PI,
    "cyl_bessel_i0": lambda result, x: special("cyl_bessel_i1", x),
    "cyl_bessel_i1": _of_i1,
    "j0": lambda result, x: -special("j1", x),
    "y0": lambda result, x: -special("y1", x),
    "j1": lambda result, x: _of_bessel("jn", result, 1, x)[1],
    "y1": lambda result, x: _of_bessel("yn", result, 1, x)[1],
    **{name: functools.partial(_of_bessel, name) for name in ("jn", "yn")},
}


@builtin
def _special_rule(evaluator: Evaluator, name: Constant) -> Value:
    return Constant(_SPECIAL_RULES[name.value])


@when_differentiated(special)
def _special(original: Any, name: str, *values: Any) -> Any:
    return derived(at_depth(0, original, name, *values), _special_rule(name), *values)


def _with_rule(rule: Any, original: Any, *values: Any) -> Any:
    result = at_depth(0, original, *values)
    is_real = dtype_of(values[0]).kind == "f"
    return derived(result, rule, *values) if is_real else result


def _of_expit(result: Any, x: Any) -> Any:
    return result * special_math.expit(-x)


for _function, _rule in {
    real_math.absolute: RULES["fabs"],
    stubs.abs: RULES["fabs"],
    real_math.next_narrow: RULES["nextafter"],
    arithmetic.float_remainder: _whole_quotient,
    arithmetic.float_floor_divide: lambda result, x, y: None,
    special_math.expit: _of_expit,
}.items():
    when_differentiated(_function)(functools.partial(_with_rule, _rule))


def _of_extreme(result: Any, x: Any, y: Any) -> Any:
    """Equals share the derivative, and beside a NaN both have all of it."""
    share = cast(select(x == y, 0.5, 1), dtype_of(x))
    is_x, is_y = ((x == result) | (result != result)), ((y == result) | (result != result))
    return select(is_x, share, 0), select(is_y, share, 0)


@when_differentiated(real_math.extreme_or_nan)
def _extreme(original: Any, name: str, x: Any, y: Any) -> Any:
    return derived(at_depth(0, original, name, x, y), _of_extreme, x, y)


@when_differentiated(ufuncs.bounded)
def _bounded(original: Any, name: str, x: Any, bound: Any) -> Any:
    """Unlike `maximum`, `clip` leaves the whole derivative to a value that equals its bound."""
    if dtype_of(x).kind != "f":
        return at_depth(0, original, name, x, bound)
    x, bound = in_common_type(x, bound)
    return select((x < bound if name == "max" else x > bound) | (bound != bound), bound, x)


def _of_log_of_sum(scale: float, result: Any, x: Any, y: Any) -> Any:
    gap = (x - y) * scale
    # Equal infinities have no difference.
    gap = select((x == y) & (gap != gap), 0, gap)
    return special_math.expit(gap), special_math.expit(-gap)


_OF_LOGADDEXP, _OF_LOGADDEXP2 = (functools.partial(_of_log_of_sum, x) for x in (1.0, _LOG_2))


@when_differentiated(ufuncs.log_of_sum)
def _log_of_sum(original: Any, name: str, x: Any, y: Any) -> Any:
    rule = _OF_LOGADDEXP if name == "logaddexp" else _OF_LOGADDEXP2
    return derived(at_depth(0, original, name, x, y), rule, *real_math.as_floats(name, x, y))


_OF_FRACTION = RULES["convert"]


@when_differentiated(real_math.fraction_and_whole)
def _fraction_and_whole(original: Any, x: Any) -> Any:
    fraction, whole = at_depth(0, original, x)
    return derived(fraction, _OF_FRACTION, x), whole


@when_differentiated(call_external_code)
def _external(original: Any, name: str, prototype: Any, code: Any, cpu: Any, given: Any) -> Any:
    """A CPU's stand-in has a derivative, but the two back ends must refuse the same programs."""
    return _opaque(at_depth(0, original, name, prototype, code, cpu, given), name, *given)


def _complex(name: str, original: Any, *values: Any) -> Any:
    return _opaque(at_depth(0, original, *values), name, *values)


# These take short cuts on the axes, where the derivatives of their steps would be wrong.
_COMPLEX = {f.__name__: f for f in (complex_math.power, complex_math.sign, complex_math.reciprocal)}
for _name, _function in (complex_math.FUNCTIONS | _COMPLEX).items():
    when_differentiated(_function)(functools.partial(_complex, f"{_name}() on a complex number"))

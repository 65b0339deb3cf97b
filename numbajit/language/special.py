"""Special functions: libdevice's on a GPU, and on the CPU the C library's or our own in float64."""

from __future__ import annotations

import math
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Number, Value, describe, is_integer, known
from numbajit.errors import error
from numbajit.language.definitions import implements
from numbajit.language.math import as_floats, elementary
from numbajit.language.math_module import python_floats
from numbajit.language.scalars import finished, select, working
from numbajit.primitives import math as stubs
from numbajit.primitives.casts import cast, float32
from numbajit.primitives.internal import dtype_of, is_weak, multiply_add, with_weakness

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
# The square root of one half, as a float and the rest.
_ROOT_HALF, _ROOT_HALF_REST = 0.7071067811865476, -4.833646656726457e-17
# From here on `erfc` underflows, and the asymptotic series of I0 and I1 reach full precision.
_FAR = 26.0
_NEWTON_STEPS = 5


def _scaled_erfc(x: float) -> float:
    if x > _FAR:
        total, ratio = 1.0, 0.5 / x / x
        for k in range(15, 0, -2):
            total = 1 - k * ratio * total
        return total / (2 * _HALF_ROOT_PI) / x
    x = max(x, -_FAR - 2)
    square = x * x
    return math.exp(square) * (math.erfc(x) * (1 + multiply_add(x, x, -square)))


def _inverse_erf_centre(y: float) -> float:
    x = y * _HALF_ROOT_PI
    for _ in range(_NEWTON_STEPS):
        x -= (math.erf(x) - y) * _HALF_ROOT_PI * math.exp(x * x)
    return math.copysign(x, y)


def _inverse_erfc_tail(y: float) -> float:
    """Newton's method on the logarithm, which is nearly a parabola and cannot underflow."""
    if y == 0:
        return math.inf
    target = math.log(y)
    x = math.sqrt(-target - 0.5 * math.log(-math.pi * target))
    for _ in range(_NEWTON_STEPS):
        scaled = _scaled_erfc(x)
        excess = math.log(math.erfc(x) / y) if x < 1 else math.log(scaled) - target - x * x
        x += excess * scaled * _HALF_ROOT_PI
    return x


def _inverse_erfc(y: float) -> float:
    if 0.5 <= y <= 1.5:
        return _inverse_erf_centre(1 - y)
    return math.copysign(_inverse_erfc_tail(min(y, 2 - y)), 1 - y)


def _inverse_erf(y: float) -> float:
    if abs(y) <= 0.5:
        return _inverse_erf_centre(y)
    return math.copysign(_inverse_erfc_tail(1 - abs(y)), y)


def _normal_cdf(x: float) -> float:
    x = min(max(-x, -2 * _FAR), 2 * _FAR)
    # In the tail, `erfc` magnifies its argument's rounding a thousand times.
    scaled = x * _ROOT_HALF
    lost = multiply_add(x, _ROOT_HALF, -scaled) + x * _ROOT_HALF_REST
    return 0.5 * math.erfc(scaled) * (1 - 2 * max(scaled, 0.0) * lost)


def _modified_bessel(order: int, x: float) -> float:
    size, term, total = min(abs(x), 1000.0), 1.0, 1.0
    if size > _FAR:
        for k in range(20, 0, -1):
            total = 1 + total * ((2 * k - 1) ** 2 - 4 * order) / (8 * k * size)
        half = math.exp(size / 2)
        total = total / math.sqrt(2 * math.pi * size) * half * half
        return math.copysign(total, x) if order else total
    k = 0
    while term > total * 2.0**-56:
        k += 1
        term = term * size * size / (4 * k * (k + order))
        total += term
    return total * (x / 2 if order else 1.0) if x == x else x


def _of_half_turns(quarters: int, x: float) -> float:
    """The sine of `x` half turns plus some quarter turns."""
    rest = math.fmod(x, 2.0)
    nearest = elementary("rint", 2 * rest)
    angle, quadrant = (rest - nearest / 2) * math.pi, int(nearest) + quarters
    if angle == 0 and not quadrant & 1:
        return 0.0 if quarters else math.copysign(0.0, x)
    result = math.cos(angle) if quadrant & 1 else math.sin(angle)
    return -result if quadrant & 2 else result


# By libdevice's names. The C library has the other Bessel functions.
ON_CPU: dict[str, Any] = {
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "rcbrt": lambda x: 1 / math.cbrt(x),
    "exp10": lambda x: math.pow(10.0, x),
    "sinpi": lambda x: _of_half_turns(0, x),
    "cospi": lambda x: _of_half_turns(1, x),
    "erfinv": _inverse_erf,
    "erfcinv": _inverse_erfc,
    "erfcx": _scaled_erfc,
    "normcdf": _normal_cdf,
    "normcdfinv": lambda p: 0.0 - math.sqrt(2) * _inverse_erfc(2 * p),
    "cyl_bessel_i0": lambda x: _modified_bessel(0, x),
    "cyl_bessel_i1": lambda x: _modified_bessel(1, x),
}


@builtin
def special(evaluator: Evaluator, name: Constant, *values: Value) -> Value:
    """A function of libdevice's, typed by its last argument. Any other is an integer order."""
    builder, (*orders, given) = evaluator.builder, values
    [x] = python_floats(evaluator, name.value, (given,))
    dtype, weak = builder.type_of(x)
    is_cpu = evaluator.arch == "cpu"
    number = working(builder, x, dtypes.float64 if is_cpu else dtype)
    if is_cpu and name.value in ON_CPU:
        return finished(builder, evaluator.apply(ON_CPU[name.value], number), dtype, weak)
    operands = [builder.convert(order, dtypes.int32).operand for order in orders]
    symbol = name.value + "f" * (number.dtype is dtypes.float32)
    results = builder.emit("libdevice", [*operands, number.operand], [number.dtype], symbol)
    return finished(builder, Number(number.dtype, tuple(results)), dtype, weak)


@builtin
def _whole_order(evaluator: Evaluator, order: Value) -> Value:
    if not (is_integer(order) or (type(held := known(order)) is float and held.is_integer())):
        message = f"In a kernel, a Bessel function's order is an integer, got {describe(order)}."
        raise error(TypeError, message)
    return evaluator.apply(int, order)


def _bessel(name: str, order: Any, x: Any) -> Any:
    n = _whole_order(order)
    result = special(name, abs(n), x)
    if name == "jn" and result != result and abs(x) < 1:  # libdevice's recurrence overflows near 0
        first_term = math.pow(float(x) / 2, abs(n)) / math.gamma(abs(n) + 1)
        result = with_weakness(cast(first_term, dtype_of(result)), is_weak(result))
    if name == "yn":  # libdevice's has the wrong sign at -0.0
        result = select(x == 0, -math.inf, result)
    return select((n < 0) & (n % 2 == 1), -result, result)


def _in_float32_at_least(function: Any, x: Any) -> Any:
    dtype = dtype_of(special("rsqrt", x))
    return cast(function(float32(x) if dtype.is_narrow_float else cast(x, dtype)), dtype)


def expit(x: Any) -> Any:
    small = math.exp(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


def _logit(p: Any) -> Any:
    # Near one half, the quotient's rounding would be all that is left of its logarithm.
    return 2 * math.atanh(2 * p - 1) if 0.25 <= p <= 0.75 else math.log(p / (1 - p))


def _named(name: str) -> Any:
    return lambda x: special(name, x)


_RENAMED = {"ndtr": "normcdf", "ndtri": "normcdfinv", "i0": "cyl_bessel_i0", "i1": "cyl_bessel_i1"}
_SAME = "exp10", "erfinv", "erfcinv", "erfcx", "j0", "j1", "y0", "y1"
# By the names of SciPy's and cupyx's ufuncs.
UFUNCS: dict[str, Any] = {
    **{name: _named(_RENAMED.get(name, name)) for name in (*_SAME, *_RENAMED)},
    "jv": lambda order, x: _bessel("jn", order, x),
    **dict.fromkeys(("yn", "yv"), lambda order, x: _bessel("yn", order, x)),
    "expit": lambda x: _in_float32_at_least(expit, x),
    "logit": lambda x: _in_float32_at_least(_logit, x),
}


@implements(stubs.rsqrt)
def _rsqrt(x: Any) -> Any:
    return special("rsqrt", *as_floats("rsqrt", x))


@implements(stubs.fma)
def _fma(x: Any, y: Any, z: Any) -> Any:
    return elementary("fma", x, y, z)

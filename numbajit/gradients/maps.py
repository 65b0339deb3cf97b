"""The rules of the functions of elements. At a kink or a tie, each gives what PyTorch does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numbajit.arrays.strided import BROADCAST
from numbajit.gradients.rules import RULES, BackwardStep, rule

_LOG_2, _LOG_10 = math.log(2), math.log(10)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _equal(a: Any, b: Any) -> Any:
    return a.apply("equal", b)


def _logistic(x: Any) -> Any:
    return x.apply("sigmoid")


def _silu(g: Any, y: Any, x: Any) -> Any:
    share = _logistic(x)
    return g * share * (1 + x * (1 - share))


def _gelu(g: Any, y: Any, x: Any) -> Any:
    below = 0.5 * (1 + (x * 0.5**0.5).apply("erf"))
    return g * (below + x * (x * x * -0.5).apply("exp") * (2 * math.pi) ** -0.5)


def _arctan2(g: Any, y: Any, a: Any, b: Any) -> Any:
    squares = a * a + b * b
    scale = g / _equal(squares, 0).choose(1, squares)
    return scale * b, -scale * a


def _larger(g: Any, a: Any, b: Any) -> Any:
    """The cotangents of `maximum(a, b)`. Ties share, and beside a NaN both get all."""
    share = _equal(a, b).choose(g * 0.5, g)
    return (a < b).choose(0, share), (a > b).choose(0, share)


def _unless_nan(g: Any, is_first: Any, b: Any) -> Any:
    is_nan = b.apply("isnan")
    return is_nan.choose(g, is_first.choose(g, 0)), is_nan.choose(0, is_first.choose(0, g))


def _times(factor: float) -> Callable[..., Any]:
    return lambda g, y, x: g * factor


# Each takes the cotangent, the result and the operands.
_OF_ONE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("cast", "positive", "conjugate"), lambda g, y, x: g),
    **dict.fromkeys(("absolute", "fabs"), lambda g, y, x: g * x.apply("sign")),
    **dict.fromkeys(("deg2rad", "radians"), _times(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _times(180 / math.pi)),
    "negative": lambda g, y, x: -g,
    "square": lambda g, y, x: g * (2 * x),
    "reciprocal": lambda g, y, x: -g * (y * y),
    "sqrt": lambda g, y, x: g / (2 * y),
    "rsqrt": lambda g, y, x: -0.5 * g * (y * y * y),
    "cbrt": lambda g, y, x: g / (3 * y * y),
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * y * _LOG_2,
    "expm1": lambda g, y, x: g * (y + 1),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / (x * _LOG_2),
    "log10": lambda g, y, x: g / (x * _LOG_10),
    "log1p": lambda g, y, x: g / (x + 1),
    "sin": lambda g, y, x: g * x.apply("cos"),
    "cos": lambda g, y, x: g * -x.apply("sin"),
    "tan": lambda g, y, x: g * (1 + y * y),
    "sinh": lambda g, y, x: g * x.apply("cosh"),
    "cosh": lambda g, y, x: g * x.apply("sinh"),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "arcsin": lambda g, y, x: g * (1 - x * x).apply("rsqrt"),
    "arccos": lambda g, y, x: -g * (1 - x * x).apply("rsqrt"),
    "arctan": lambda g, y, x: g / (x * x + 1),
    "arcsinh": lambda g, y, x: g * (x * x + 1).apply("rsqrt"),
    "arccosh": lambda g, y, x: g * (x * x - 1).apply("rsqrt"),
    "arctanh": lambda g, y, x: g / (1 - x * x),
    "erf": lambda g, y, x: g * _ERF_SLOPE * (-(x * x)).apply("exp"),
    "erfc": lambda g, y, x: g * -_ERF_SLOPE * (-(x * x)).apply("exp"),
    "sigmoid": lambda g, y, x: g * (1 - y) * y,
    "silu": _silu,
    "gelu": _gelu,
    # Parts of formulas, whose steps would overflow, or have kinks where the whole has none.
    "softplus": lambda g, y, x: g * _logistic(x),
    "logsigmoid": lambda g, y, x: g * _logistic(-x),
    "root": lambda g, y, x: _equal(y, 0).choose(0, g / (2 * _equal(y, 0).choose(1, y))),
}
_OF_SEVERAL: dict[str, Callable[..., Any]] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "where": lambda g, y, test, a, b: (None, test.choose(g, 0), test.choose(0, g)),
    **dict.fromkeys(
        ("remainder", "signed_remainder"), lambda g, y, a, b: (g, -g * a.apply("floor_divide", b))
    ),
    "fmod": lambda g, y, a, b: (g, -g * (a / b).apply("trunc")),
    "maximum": lambda g, y, a, b: _larger(g, a, b),
    "minimum": lambda g, y, a, b: _larger(g, b, a),
    "fmax": lambda g, y, a, b: _unless_nan(g, a >= b, b),
    "fmin": lambda g, y, a, b: _unless_nan(g, a <= b, b),
    "copysign": lambda g, y, a, b: (g * a.apply("sign") * y.apply("sign"), g * 0),
    "nextafter": lambda g, y, a, b: (g, g * 0),
    "heaviside": lambda g, y, a, b: (g * 0, _equal(a, 0).choose(g, 0)),
    "ldexp": lambda g, y, a, n: (g * n.apply("exp2"), None),
    "hypot": lambda g, y, a, b: (g * (a / y), g * (b / y)),
    "arctan2": _arctan2,
    "logaddexp": lambda g, y, a, b: (g * _logistic(a - b), g * _logistic(b - a)),
    "logaddexp2": lambda g, y, a, b: (
        g * _logistic((a - b) * _LOG_2),
        g * _logistic((b - a) * _LOG_2),
    ),
    "expm1 unless positive": lambda g, y, a, x: (g * (x > 0).choose(0, a).apply("exp"), None),
}
for _name, _rule in _OF_ONE.items():
    RULES[_name] = lambda step, g, of=_rule: [of(g, step.result, *step.operands)]  # type: ignore[misc]
for _name, _rule in _OF_SEVERAL.items():
    RULES[_name] = lambda step, g, of=_rule: of(g, step.result, *step.operands)  # type: ignore[misc]


@rule("floor", "ceil", "trunc", "rint", "sign", "floor_divide", "spacing")
def _steps(step: BackwardStep, g: Any) -> Any:
    return [step.filled(0, step.node.shape)] * len(step.operands)


@rule("divide")
def _divide(step: BackwardStep, g: Any) -> Any:
    a, b = step.operands
    if b.node.kind != "view" or b.node.attribute.kind != BROADCAST:
        return g / b, -g * (a / b / b)
    # Many elements share one reciprocal. A tiny divisor is scaled first, as its own would overflow.
    b = step.of(b.node.operands[0])
    scale = (abs(b) < 2.0**-100).choose(2.0**64, 1)
    reciprocal = 1 / (b * scale)
    return g * scale * reciprocal, g * (a * scale * reciprocal * scale * -reciprocal)


@rule("power", "float_power")
def _power(step: BackwardStep, g: Any) -> Any:
    base, exponent = step.operands
    if exponent.node.kind == "constant":
        power = exponent.node.attribute.value
        lowered = base if power == 2 else base ** (power - 1)
        return g * (power * lowered) if power else step.filled(0, step.node.shape), None
    is_flat = _equal(exponent, 0)
    by_base = is_flat.choose(0, g * (exponent * base ** (exponent - 1)))
    is_zero = _equal(base, 0).choose(exponent, -1) >= 0
    return by_base, g * is_zero.choose(0, step.result * is_zero.choose(1, base).apply("log"))


@rule("clamp")
def _clamp(step: BackwardStep, g: Any) -> Any:
    """At the limit, all goes to the value."""
    x, limit = step.operands if step.attribute == "maximum" else step.operands[::-1]
    return (x >= limit).choose(g, 0), (x < limit).choose(g, 0)


@rule("rectify")
def _rectify(step: BackwardStep, g: Any) -> Any:
    """At the limit, which is a number, nothing passes. The result tells where that is."""
    y, limit = step.result, step.operands[1]
    return (y <= limit if step.attribute == "maximum" else y >= limit).choose(0, g), None

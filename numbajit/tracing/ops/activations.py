"""PyTorch's activations, as a table of formulas, and the dropout that does nothing."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.ops import operations, shaping, writes
from numbajit.tracing.ops.formulas import (
    Expression,
    Formula,
    flag,
    floats,
    is_on_gpu,
    leave_to_cpu_library,
    require,
)
from numbajit.tracing.ops.numpy_api import Spelling, attempt

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772848170429916717, 1.0507009873554804934193349852946


def _exponential_unit(
    x: Expression, alpha: Expression | float, scale: float, exponent: Expression
) -> Any:
    power = exponent.apply("expm1").derived("expm1 unless positive", exponent, x)
    return (x > 0).choose(x * scale, power * alpha * scale)


def _softplus(x: Expression) -> Expression:
    return x.apply("exp").apply("log1p").derived("softplus", x)


def _shrunk(x: Expression, limit: Expression, outside: Expression) -> Any:
    return (abs(x) <= limit).choose(0, outside)


def _rounded_on_gpu(number: Expression) -> Expression:
    return number.rounded() if is_on_gpu(number.formula.trace) else number


def _softshrink(x: Expression, lambd: Any = 0.5) -> Any:
    limit = _rounded_on_gpu(lambd)
    return _shrunk(x, limit, x - limit.apply("copysign", x))


def _tanh_gelu(x: Expression) -> Any:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
    return 0.5 * x * (1 + inner.apply("tanh"))


# Each takes PyTorch's parameters, as expressions.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "relu6": lambda x: x.clamped(0, 6),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: x.clamped(min_val, max_val),
    "leaky_relu": lambda x, negative_slope=0.01: (x > 0).choose(x, x * negative_slope),
    "elu": lambda x, alpha=1.0: _exponential_unit(x, alpha, 1, x),
    "celu": lambda x, alpha=1.0: _exponential_unit(x, alpha, 1, x / alpha),
    "selu": lambda x: _exponential_unit(x, _SELU_ALPHA, _SELU_SCALE, x),
    "silu": lambda x: x.apply("silu"),
    "mish": lambda x: x * _softplus(x).apply("tanh"),
    "softplus": lambda x, beta=1.0, threshold=20.0: (x * beta > threshold).choose(
        x, _softplus(x * beta) / beta
    ),
    "softsign": lambda x: x / (abs(x) + 1).rounded(),
    "tanhshrink": lambda x: x - x.apply("tanh").rounded(),
    "hardshrink": lambda x, lambd=0.5: _shrunk(x, lambd.rounded(), x),
    "softshrink": _softshrink,
    "hardsigmoid": lambda x: (x + 3).clamped(0, 6) / 6,
    "hardswish": lambda x: x * (x + 3).clamped(0, 6) / 6,
    "logsigmoid": lambda x: (x.apply("minimum", 0) - _softplus(-abs(x))).derived("logsigmoid", x),
    "threshold": lambda x, threshold, value: (x <= _rounded_on_gpu(threshold)).choose(value, x),
}
# What PyTorch demands of the parameters.
_CONDITIONS: dict[str, Callable[..., Any]] = {
    "hardtanh": operator.le,
    "celu": lambda alpha: 0 < abs(alpha) < math.inf,
    "softshrink": lambda lambd: 0 <= lambd < math.inf,
}
_CAN_WORK_IN_PLACE = "relu relu6 hardtanh leaky_relu rrelu elu celu selu silu mish hardsigmoid"
_CAN_WORK_IN_PLACE += " hardswish threshold"


def _fits(limit: float, number: Any) -> bool:
    return not limit < abs(number) < math.inf


def _activated(trace: Trace, formula: Callable[..., Any], input: Any, *numbers: Any) -> ArrayTracer:
    x = floats(trace, input)
    # PyTorch refuses some numbers that overflow the tensor's type.
    limit = 3.38e38 if x._dtype is dtypes.bfloat16 else float(np.finfo(x._dtype.name).max)
    for number in numbers:
        require(trace, _fits, limit, number)
    result: Expression = formula(*Formula(trace, x._dtype).expressions(x, *numbers))
    is_contiguous = formula is _FORMULAS["logsigmoid"] and not is_on_gpu(trace)
    return result.array(None if is_contiguous else operations.result_order(trace, [x], x._shape))


def _spelling(name: str) -> Callable[..., Any]:
    """A formula as PyTorch's function, which has the same parameters."""
    formula, condition = _FORMULAS[name], _CONDITIONS.get(name)
    _, *own = inspect.signature(formula).parameters.values()
    leading = (
        inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in ("_", "input")
    )
    signature = inspect.Signature([*leading, *own])

    def spelling(*args: Any, **kwargs: Any) -> ArrayTracer:
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        trace, x, *numbers = bound.args
        if condition:
            require(trace, condition, *numbers)
        return _activated(trace, formula, x, *numbers)

    spelling.__signature__ = signature  # type: ignore[attr-defined]
    return spelling


def _relu(trace: Trace, input: Any) -> ArrayTracer:
    if not isinstance(x := trace.own(input), ArrayTracer) or x._dtype is dtypes.bool_:
        raise Unfusable
    return operations.clipped(trace, x, 0, None, "rectify")


def _gelu(trace: Trace, input: Any, *, approximate: Any = "none") -> ArrayTracer:
    if type(approximate) is not str or approximate not in ("none", "tanh"):
        raise Unfusable
    if approximate == "tanh":
        return _activated(trace, _tanh_gelu, input)
    leave_to_cpu_library(trace, floats(trace, input))
    return operations.special(trace, "gelu", input)


def _rrelu(
    trace: Trace, input: Any, lower: Any = 1 / 8, upper: Any = 1 / 3, training: Any = False
) -> ArrayTracer:
    if flag(training):
        raise Unfusable
    require(trace, lambda lower, upper: -math.inf < lower <= upper < math.inf, lower, upper)
    slope = operations.on_numbers(trace, lambda lower, upper: (lower + upper) / 2, lower, upper)
    result = _activated(trace, _FORMULAS["leaky_relu"], input, slope)
    return shaping.contiguous(trace, result)


def _prelu(trace: Trace, input: Any, weight: Any) -> ArrayTracer:
    x, slopes = floats(trace, input), floats(trace, weight)
    count, shape = slopes._layout.size, x._shape
    if slopes._dtype is not x._dtype or slopes._shape[1:] or count not in (1, *shape[1:2]):
        raise Unfusable
    value, slope = Formula(trace, x._dtype).expressions(x, slopes)
    slope = slope.reshaped(*(count if axis == 1 else 1 for axis in range(len(shape))))
    result: Expression = (value > 0).choose(value, slope * value)
    return result.array(operations.result_order(trace, [x], shape))


def _glu(trace: Trace, input: Any, dim: Any = -1) -> ArrayTracer:
    x = floats(trace, input)
    [axis] = shaping.axes_of(shaping.integer(dim), len(x._shape))
    middle, is_odd = divmod(x._shape[axis], 2)
    if is_odd:
        raise Unfusable
    cuts = (slice(middle), slice(middle, None))
    halves = [shaping.basic_index(trace, x, (*[slice(None)] * axis, cut)) for cut in cuts]
    value, gate = Formula(trace, x._dtype).expressions(*halves)
    result: Expression = value * gate.apply("sigmoid")
    return result.array(operations.result_order(trace, halves, halves[0]._shape))


def _with_inplace(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a spelling the last parameter that `torch.nn.functional` adds."""
    count = len(inspect.signature(function).parameters) - 2

    def either(trace: Trace, /, input: Any, *args: Any, **kwargs: Any) -> Any:
        flags = args[count:] + ((kwargs.pop("inplace"),) if "inplace" in kwargs else ())
        if flags[1:]:
            raise Unfusable
        compute = partial(attempt, function, trace, (input, *args[:count]), kwargs)
        return writes.into(trace, input if flags and flag(flags[0]) else None, compute)

    return either


def _dropout(
    ndim: int | None, trace: Trace, input: Any, p: Any, training: Any, inplace: Any = False
) -> ArrayTracer:
    """With another number of axes than `ndim`, PyTorch warns, raises or gives a view."""
    if not isinstance(x := trace.own(input), ArrayTracer) or ndim not in (None, len(x._shape)):
        raise Unfusable
    flag(inplace)
    require(trace, (lambda p: p == 0) if flag(training) else (lambda p: 0 <= p <= 1), p)
    return x


def _nn_dropout(ndim: int | None, trains: bool) -> Callable[..., Any]:
    return lambda trace, input, p=0.5, training=trains, inplace=False: _dropout(
        ndim, trace, input, p, training, inplace
    )


# These have the same parameters in `torch`, if it has them, as a tensor's methods do.
ELEMENTWISE: Spelling = {
    **{name: _spelling(name) for name in _FORMULAS},
    "relu": _relu,
    "gelu": _gelu,
    "rrelu": _rrelu,
    "prelu": _prelu,
}
FUNCTIONS: Spelling = {
    "dropout": lambda trace, input, p, train: _dropout(None, trace, input, p, train),
}
NN_FUNCTIONS: Spelling = {
    **{name: _with_inplace(ELEMENTWISE[name]) for name in _CAN_WORK_IN_PLACE.split()},
    "glu": _glu,
    "dropout": _nn_dropout(None, True),
    **{f"dropout{count}d": _nn_dropout(count + 2, True) for count in (1, 2, 3)},
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), _nn_dropout(None, False)),
}

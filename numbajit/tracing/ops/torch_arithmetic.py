"""PyTorch's arithmetic on floats, with the rounding steps of its eager kernels.

Those compute a 16-bit float in float32, and round once. What varies, by operation and by device,
is whether a number is first rounded to 16 bits, and which products are fused into a sum.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.maps import OPERATORS
from numbajit.tracing.ops import operations
from numbajit.tracing.ops.formulas import Expression, Formula, is_on_gpu, require_real
from numbajit.tracing.ops.operations import mapped, on_numbers

# PyTorch has a formula of its own for each of these exponents.
_SPECIAL_EXPONENTS = 2, 3, -1, -2, 0.5, -0.5


class _Elementwise(Formula):
    """Several steps on some operands, which together are one elementwise function of PyTorch's."""

    def __init__(self, trace: Trace, function: Any, *values: Any, count: int = 3) -> None:
        """The first `count` values get an expression, converted to the result's type."""
        self._operands = operations.operands_of(trace, values)
        self._shape = operations.common_shape(self._operands)
        super().__init__(trace, operations.result_of(trace, function, self._operands).dtype)
        expressions = self.expressions(*self._operands[:count])
        self.given = [x if x.node.is_number else x.rounded() for x in expressions]

    def number(self, number: Any) -> Any:
        require_real(number)
        return self.expressions(number)[0]

    def result(self, value: Expression) -> ArrayTracer:
        return value.array(operations.result_order(self.trace, self._operands, self._shape))


def _is_one(number: Any) -> bool:
    """Whether a factor is the default, which is not the same as a run-time number that is 1."""
    return type(number) is int and number == 1


def operated(trace: Trace, name: str, *values: Any) -> ArrayTracer:
    """One of Python's operators, by its ufunc's name."""
    first, *rest = operands = operations.operands_of(trace, values)
    if rest and not isinstance(first, ArrayTracer):  # a reflected method of the tensor runs
        if name == "divide":
            return computed(trace, "multiply", computed(trace, "reciprocal", *rest), first)
        if name == "multiply":
            operands.reverse()
    return computed(trace, name, *operands, function=OPERATORS.get(name))


def computed(trace: Trace, name: str, *values: Any, function: Any = None) -> ArrayTracer:
    """A ufunc, by NumPy's name. `function` is PyTorch's spelling, which gives the result's type."""
    operands = operations.operands_of(trace, values)
    dtype = operations.result_of(trace, function or name, operands).dtype
    first, last = operands[0], operands[-1]
    if name == "conjugate" and dtype.kind == "c":
        raise Unfusable  # PyTorch gives a view
    if name in ("positive", "conjugate"):
        return first
    if dtype.kind != "f":
        return mapped(trace, name, *operands, function=function)
    on_gpu = is_on_gpu(trace)
    numbers = [position for position, x in enumerate(operands) if not isinstance(x, ArrayTracer)]
    if name == "power" and numbers == [1] and on_numbers(trace, _is_special, last):
        return _power(trace, first, float(last))
    if name == "power" and numbers == [0]:  # its result is contiguous, whatever the exponent is
        operands[1] = operations.converted(trace, last, last._dtype, None)
    if name == "floor_divide" and (dtype.is_half or (on_gpu and numbers)):
        raise Unfusable  # each step is rounded, or the divisor is inverted
    if name == "remainder":
        name, function = "signed_remainder", function or operator.mod
    if on_gpu and name == "divide" and numbers == [1]:
        return _times_inverse(trace, first, last)
    if on_gpu:
        unrounded = numbers if name in ("add", "subtract", "multiply") else []
    else:
        is_one_value = 1 in numbers or math.prod(getattr(last, "_shape", ())) == 1
        unrounded = [1] if name in ("multiply", "divide") and is_one_value else []
    return mapped(trace, name, *operands, function=function, unrounded=unrounded)


def _times_inverse(trace: Trace, dividend: ArrayTracer, divisor: Any) -> ArrayTracer:
    formula = _Elementwise(trace, operator.truediv, dividend, divisor)
    x, number = formula.given
    is_literal = number.node.kind == "constant"
    inverse = trace.number_node(on_numbers(trace, _inverse, divisor), is_literal)
    return formula.result(x * Expression(formula, inverse))


def _inverse(number: float) -> float:
    return 1 / float(number) if number else math.copysign(math.inf, number)


def _is_special(exponent: float) -> bool:
    return bool(exponent in _SPECIAL_EXPONENTS)


def _power(trace: Trace, base: ArrayTracer, exponent: float) -> ArrayTracer:
    formula = _Elementwise(trace, operator.pow, base, exponent, count=1)
    [x] = formula.given
    is_general = formula.dtype is dtypes.float16 and not is_on_gpu(trace)
    if abs(exponent) == 0.5 and is_general:
        raise Unfusable  # a true power, which differs from a root at -0.0 and -inf
    if name := {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}.get(exponent):
        return formula.result(x.apply(name))
    square = x * x if is_general else (x * x).rounded()
    if exponent == 2:
        return formula.result(square)
    if exponent == 3:
        return formula.result(square * x)
    power = Expression(formula, trace.number_node(exponent, is_compiled_in=True))
    return formula.result(square.apply("reciprocal").derived("power", x, power))


def scaled_sum(name: str, trace: Trace, input: Any, other: Any, *, alpha: Any = 1) -> ArrayTracer:
    """PyTorch's `add` and `sub`, which scale `other` by `alpha`."""
    if _is_one(alpha):
        return computed(trace, name, input, other)
    formula = _Elementwise(trace, name, input, other)
    if formula.dtype.is_half and not is_on_gpu(trace):
        raise Unfusable  # the CPU rounds the product, but only where its loop is not vectorised
    factor = formula.number(alpha)
    if name == "subtract":
        factor = formula.number(on_numbers(trace, operator.neg, alpha))
    return formula.result(factor.apply("fma", *formula.given[::-1]))


def product_sum(
    name: str, trace: Trace, input: Any, tensor1: Any, tensor2: Any, *, value: Any = 1
) -> ArrayTracer:
    """PyTorch's `addcmul` and `addcdiv`, which add a scaled product or quotient."""
    formula = _Elementwise(trace, name, input, tensor1, tensor2)
    (total, x, y), factor = formula.given, formula.number(value)
    if is_on_gpu(trace):
        if name == "addcmul" and on_numbers(trace, operator.eq, value, 1):
            return formula.result(x.apply("fma", y, total))
        return formula.result(factor.apply("fma", x * y if name == "addcmul" else x / y, total))
    x *= factor
    return formula.result(x.apply("fma", y, total) if name == "addcmul" else total + x / y)


def lerp(trace: Trace, input: Any, end: Any, weight: Any) -> ArrayTracer:
    """An interpolation, taken from the nearer end so that both ends are exact."""
    formula = _Elementwise(trace, "lerp", input, end, weight, count=2)
    (start, stop), share = formula.given, formula.number(weight := trace.own(weight))
    distance = stop - start
    if not abs(weight) < 0.5:
        rounded: Callable[[Any], Any] = float if formula.wide is dtypes.float64 else np.float32
        rest = on_numbers(trace, _less_one, weight, rounded, is_on_gpu(trace))
        start, share = stop, formula.number(rest)
    return formula.result(share.apply("fma", distance, start))


def _less_one(weight: float, rounded: Callable[[Any], Any], on_gpu: bool) -> float:
    """`weight - 1`. The devices differ in the sign of a zero."""
    weight = float(rounded(weight))
    return -(1 - weight) if on_gpu else weight - 1

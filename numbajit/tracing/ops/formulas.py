"""Writes one operation of a library as several nodes, with Python's operators.

A formula computes in the type that the library computes in, and rounds only where it says so.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import BROADCAST, RESHAPE, Shape, ViewOp
from numbajit.dtypes import DType
from numbajit.request import Static
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import CONSTANT, Node
from numbajit.tracing.maps import Map
from numbajit.tracing.ops import operations
from numbajit.tracing.ops.reductions import ReducedAxes

_TESTS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isinf", "isnan"}
# On up to this many elements, a call costs more than its arithmetic.
_FEW_ELEMENTS = 1 << 13


class Expression:
    """A value in a formula. It broadcasts, and a Python number beside it is compiled in."""

    def __init__(self, formula: Formula, node: Node) -> None:
        self.formula, self.node = formula, node

    def apply(self, name: str, /, *others: Any) -> Expression:
        """A function of `tracing/maps.py`."""
        return self.formula.apply(name, self, *others)

    def _reflected(self, name: str, other: Any) -> Expression:
        return self.formula.apply(name, other, self)

    __add__ = partialmethod(apply, "add")
    __sub__ = partialmethod(apply, "subtract")
    __mul__ = partialmethod(apply, "multiply")
    __truediv__ = partialmethod(apply, "divide")
    __pow__ = partialmethod(apply, "power")
    __radd__ = partialmethod(_reflected, "add")
    __rsub__ = partialmethod(_reflected, "subtract")
    __rmul__ = partialmethod(_reflected, "multiply")
    __rtruediv__ = partialmethod(_reflected, "divide")
    __lt__ = partialmethod(apply, "less")
    __le__ = partialmethod(apply, "less_equal")
    __gt__ = partialmethod(apply, "greater")
    __ge__ = partialmethod(apply, "greater_equal")
    __neg__ = partialmethod(apply, "negative")
    __abs__ = partialmethod(apply, "absolute")

    def choose(self, if_true: Any, if_false: Any) -> Expression:
        return self.formula.apply("where", self, if_true, if_false)

    def clamped(self, low: Any, high: Any) -> Expression:
        raised = self.apply("maximum", low).derived("rectify", attribute="maximum")
        return raised.apply("minimum", high).derived("rectify", attribute="minimum")

    def derived(self, name: str, *operands: Expression, attribute: Any = None) -> Expression:
        """Give a new value the rule for its gradient."""
        self.node.derived(name, *(each.node for each in operands), attribute=attribute)
        return self

    def detached(self) -> Expression:
        """The same value, which passes no gradient on."""
        copy = self.node.on(self.node.operands)
        copy.derivation = CONSTANT
        return Expression(self.formula, copy)

    def rounded(self, dtype: DType | None = None) -> Expression:
        """The value as the library stores it between two of its own kernels."""
        formula = self.formula
        return Expression(
            formula, operations.cast_node(formula.trace, self.node, dtype or formula.dtype)
        )

    def viewed(self, kind: str, shape: Shape) -> Expression:
        if self.node.is_number or self.node.shape == shape:
            return self
        view = self.formula.trace.node(
            "view", [self.node], ViewOp(kind, shape), shape, self.node.dtype
        )
        return Expression(self.formula, view)

    def reshaped(self, *shape: int) -> Expression:
        return self.viewed(RESHAPE, shape)

    def total(self, op: str, rows: ReducedAxes) -> Expression:
        return Expression(self.formula, rows.total(op, self.node, self.formula.wide))

    def mean(self, rows: ReducedAxes) -> Expression:
        return Expression(self.formula, rows.mean(self.node, self.formula.wide))

    def moments(self, rows: ReducedAxes) -> list[Expression]:
        """The mean, each element's deviation from it, and the variance."""
        return [
            Expression(self.formula, node) for node in rows.moments(self.node, self.formula.wide)
        ]

    def array(self, order: Shape | None = None, dtype: DType | None = None) -> ArrayTracer:
        return self.formula.trace.new(self.rounded(dtype).node, order)


class Formula:
    def __init__(self, trace: Trace, dtype: DType) -> None:
        """`dtype` is the result's."""
        if dtype.kind != "f":
            raise Unfusable
        self.trace, self.dtype, self.wide = trace, dtype, trace.dialect.computes_in(dtype)

    def expressions(self, *values: Any) -> list[Any]:
        """An expression for each array or real number, and None for None.

        All of a formula's arrays must come in one call, as reading one can outdate another's node.
        """
        trace, given = self.trace, [self.trace.own(value) for value in values]
        for value in given:
            if isinstance(value, ArrayTracer):
                trace.memory.read(value._storage)
            elif value is not None:
                require_real(value)
        return [None if value is None else Expression(self, self._node(value)) for value in given]

    def _node(self, value: Any) -> Node:
        is_array = isinstance(value, ArrayTracer)
        return self.trace.array_node(value) if is_array else self.trace.number_node(value)

    def apply(self, name: str, *operands: Any) -> Expression:
        expressions = [
            x if isinstance(x, Expression) else Expression(self, Node("constant", (), Static(x)))
            for x in operands
        ]
        shape = np.broadcast_shapes(*(each.node.shape for each in expressions))
        nodes = [each.viewed(BROADCAST, shape).node for each in expressions]
        casts = None if name == "where" else self.wide, *(self.wide,) * (len(nodes) - 1)
        dtype = dtypes.bool_ if name in _TESTS else self.wide
        return Expression(self, self.trace.node("map", nodes, Map(name, casts), shape, dtype))


def floats(trace: Trace, value: Any) -> ArrayTracer:
    """An argument that must be an array of floats."""
    if not isinstance(x := trace.own(value), ArrayTracer) or x._dtype.kind != "f":
        raise Unfusable
    return x


def require_real(number: Any) -> None:
    sample = operations.sample_of(number)
    is_integer = isinstance(sample, int | np.integer) and dtypes.int64.holds(int(sample))
    if not (is_integer or isinstance(sample, float | np.floating | np.bool_)):
        raise Unfusable


def require(trace: Trace, test: Callable[..., Any], *numbers: Any) -> None:
    """Leave a call to the library unless some numbers pass a test, in every call."""
    for number in numbers:
        require_real(number)
    if not operations.on_numbers(trace, test, *numbers):
        raise Unfusable


def flag(value: Any) -> bool:
    """An argument that must be a bool, since PyTorch refuses anything else."""
    if type(value) is not bool:
        raise Unfusable
    return value


def is_on_gpu(trace: Trace) -> bool:
    return bool(trace.anchor.is_cuda)


def leave_to_cpu_library(trace: Trace, x: ArrayTracer) -> None:
    """For a function at which PyTorch's CPU kernel beats a fused one by more than a pass saves."""
    if x._layout.size > _FEW_ELEMENTS and not trace.memory.has_warps:
        raise Unfusable


def require_float32_totals(trace: Trace, dtype: DType | None) -> None:
    """Leave to PyTorch a reduction whose totals it rounds to 16 bits, as it does on the CPU."""
    if dtype and dtype.is_half and not is_on_gpu(trace):
        raise Unfusable

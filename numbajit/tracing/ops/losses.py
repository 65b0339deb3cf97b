"""PyTorch's classification losses, as formulas over a gather and a few sums."""

from __future__ import annotations

import operator
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import RESHAPE, StridedLayout
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node
from numbajit.tracing.ops import gathers, operations, reductions, shaping
from numbajit.tracing.ops.formulas import (
    Expression,
    Formula,
    floats,
    require,
    require_float32_totals,
)
from numbajit.tracing.ops.numpy_api import Spelling
from numbajit.tracing.ops.reductions import ReducedAxes


def _before_flattening(node: Node) -> Node | None:
    """Rows as they were before a reshape merged their leading axes, which may have taken a copy."""
    if node.kind == "map" and node.attribute.name == "cast" and not node.operands[0].is_number:
        earlier = _before_flattening(node.operands[0])
        return earlier and node.on([earlier], earlier.shape)
    is_reshape = node.kind == "view" and node.attribute.kind == RESHAPE
    return (
        node.operands[0] if is_reshape and node.operands[0].shape[-1:] == node.shape[1:] else None
    )


class _Loss:
    """What the losses share: their arguments' checks, the classes' axis, and the reduction."""

    def __init__(self, trace: Trace, input: Any, weight: Any, reduction: Any, *legacy: Any) -> None:
        self.trace, self.x = trace, floats(trace, input)
        shape, dtype = self.x._shape, self.x._dtype
        is_known = type(reduction) is str and reduction in ("none", "sum", "mean")
        if not is_known or not shape or any(option is not None for option in legacy):
            raise Unfusable
        require_float32_totals(trace, dtype)
        self.reduction, self.axis, self.given = reduction, min(1, len(shape) - 1), shape
        self.samples = shape[: self.axis] + shape[self.axis + 1 :]
        if len(shape) == 2 and (earlier := _before_flattening(trace.array_node(self.x))):
            self.x, self.axis = trace.new(earlier), len(earlier.shape) - 1
        self.formula = Formula(trace, dtype)
        self.rows = ReducedAxes(trace, self.x._layout, self.axis)
        self.weight = None if weight is None else floats(trace, weight)
        wanted = (self.rows.length,), dtype
        if self.weight is not None and (self.weight._shape, self.weight._dtype) != wanted:
            raise Unfusable

    def weighted(self, values: Expression, weight: Expression | None) -> Any:
        if weight is None:
            return values
        trailing = (1,) * (len(self.x._shape) - self.axis - 1)
        return (values * weight.reshaped(self.rows.length, *trailing)).rounded()

    def total(self, values: Expression) -> Expression:
        shape = values.node.shape
        return values.total("sum", ReducedAxes(self.trace, StridedLayout.dense(shape), None))

    def result(self, values: Expression) -> ArrayTracer:
        return values.reshaped(*self.samples if self.reduction == "none" else ()).array()

    def of_classes(self, logs: ArrayTracer, target: Any, ignored: Any, smoothing: Any = 0) -> Any:
        """The loss for the classes' numbers, given the logarithms of the probabilities."""
        trace, classes = self.trace, gathers.array(self.trace, target)
        if (classes._shape, classes._dtype) != (self.samples, dtypes.int64):
            raise Unfusable
        classes = shaping.reshaped(trace, classes, self.rows.kept)
        counts = operations.mapped(trace, "not_equal", classes, shaping.integer(ignored))
        classes = operations.mapped(trace, "where", counts, classes, 0)
        checked = gathers.checked(trace, classes, self.rows.length, wraps=False)
        is_smooth = operations.on_numbers(trace, operator.gt, smoothing, 0)
        values, weight, counted, share = self.formula.expressions(
            logs, self.weight, counts, smoothing
        )
        index = checked()
        picked = gathers.along(trace, values.node, index, self.axis)
        if (softmax := values.node.derivation) and softmax[::2] == ("log_softmax", (self.axis,)):
            picked.derived("picked", *softmax.operands, values.node, index, attribute=self.axis)
        losses = -Expression(self.formula, picked)
        own: Any = 1
        if weight:
            node = gathers.gathered(trace, weight.node, index.shape, [None], [index])
            losses = (losses * (own := Expression(self.formula, node))).rounded()
        losses, count = counted.choose(losses, 0), self.total(counted.choose(own, 0))
        if self.reduction != "none":
            losses = self.total(losses) / count if self.reduction == "mean" else self.total(losses)
        if not is_smooth:
            return self.result(losses)
        spread = self.weighted(values, weight).total("sum", self.rows).rounded()
        spread = counted.choose(-spread, 0)
        if self.reduction != "none":
            spread = self.total(spread).rounded()
        if self.reduction == "mean":
            spread = (spread / count.rounded()).rounded()
        [length] = self.formula.expressions(self.rows.length)
        kept = ((1 - share) * losses.rounded()).rounded()
        return self.result(kept + (spread * (share / length)).rounded())

    def of_probabilities(self, logs: ArrayTracer, target: ArrayTracer, smoothing: Any) -> Any:
        if target._dtype is not logs._dtype:
            raise Unfusable
        is_smooth = operations.on_numbers(self.trace, operator.gt, smoothing, 0)
        sizes = self.rows.length, target._layout.size // self.rows.length
        values, wanted, weight, share, length, count = self.formula.expressions(
            logs, target, self.weight, smoothing, *sizes
        )
        if is_smooth:
            wanted = ((wanted * (1 - share)).rounded() + share / length).rounded()
        losses = self.weighted((values * wanted).rounded(), weight).total("sum", self.rows)
        if self.reduction != "none":
            losses = self.total(losses).rounded()
        return self.result(-losses / count if self.reduction == "mean" else -losses)


def _nll_loss(
    trace: Trace,
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: Any = -100,
    reduce: Any = None,
    reduction: Any = "mean",
) -> Any:
    loss = _Loss(trace, input, weight, reduction, size_average, reduce)
    return loss.of_classes(loss.x, target, ignore_index)


def _cross_entropy(
    trace: Trace,
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: Any = -100,
    reduce: Any = None,
    reduction: Any = "mean",
    label_smoothing: Any = 0.0,
) -> Any:
    loss = _Loss(trace, input, weight, reduction, size_average, reduce)
    require(trace, lambda share: 0 <= share <= 1, label_smoothing)
    target = gathers.array(trace, target)
    logs = reductions.softmax(trace, loss.x, loss.axis, is_logarithm=True)
    if target._shape != loss.given:
        return loss.of_classes(logs, target, ignore_index, label_smoothing)
    if shaping.integer(ignore_index) >= 0:
        raise Unfusable
    return loss.of_probabilities(
        logs, shaping.reshaped(trace, target, logs._shape), label_smoothing
    )


NN_FUNCTIONS: Spelling = {"nll_loss": _nll_loss, "cross_entropy": _cross_entropy}

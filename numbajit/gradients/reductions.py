"""The rules of the built-in reductions, and of the formulas that work on whole rows."""

from __future__ import annotations

from typing import Any

from numbajit.gradients.rules import BackwardStep, rule
from numbajit.gradients.scans import scanned
from numbajit.schedules.combiner import named_combiner
from numbajit.tracing.graph import Scanning
from numbajit.tracing.ops import gathers


def _rows(step: BackwardStep, axes: Any) -> Any:
    return step.rows(step.node.sources[0].shape, axes)


def _is_at(step: BackwardStep, index: Any, axis: int) -> Any:
    """Whether each element of the first operand is the one that its row's index names."""
    rows = _rows(step, axis)
    at, wanted = gathers.positions(step.trace, rows.shape, axis), index.reshaped(*rows.kept)
    return step.of(gathers.computed(step.trace, "equal", at, rows.spread(wanted.node)))


@rule("reduce sum")
def _sum(step: BackwardStep, g: Any) -> Any:
    return [g]


@rule("reduce max", "reduce min")
def _extreme(step: BackwardStep, g: Any) -> Any:
    """Ties share equally."""
    [x] = step.operands
    is_best = x.apply("isnan").choose(1, x.apply("equal", step.result))
    return [g / is_best.total("sum", _rows(step, step.attribute.axes)) * is_best]


@rule("chosen")
def _chosen(step: BackwardStep, g: Any) -> Any:
    """An extreme that comes with its position, which takes all."""
    axis = step.attribute % len(step.node.sources[0].shape)
    return _is_at(step, step.operands[1], axis).choose(g.reshaped(*_rows(step, axis).kept), 0), None


@rule("reduce prod")
def _product(step: BackwardStep, g: Any) -> Any:
    """The product of the others, with no division by zero."""
    [x], rows = step.operands, _rows(step, step.attribute.axes)
    # Only higher derivatives compute these scans, which are right for any number of zeros.
    forward = Scanning(named_combiner("prod", step.formula.wide), step.attribute.axes, 0, True)
    [before], [after] = (
        scanned(step, each, [x.rounded(step.formula.wide)], [0])
        for each in (forward, forward._replace(is_reverse=True))
    )
    exact, is_zero = before * after, x.apply("equal", 0)
    factors, zeros = is_zero.choose(1, x), is_zero.choose(1, 0).total("sum", rows) - is_zero
    others = (zeros < 1).choose(factors.total("prod", rows) / factors, 0)
    return [g * others.derived("same", exact)]


@rule("squared deviations")
def _squared_deviations(step: BackwardStep, g: Any) -> Any:
    """The deviations add up to 0, so nothing passes through their mean."""
    return 2 * g * step.operands[1], None


@rule("norm")
def _norm(step: BackwardStep, g: Any) -> Any:
    (x, power), y = step.operands, step.result
    is_zero = x.apply("equal", 0)
    ratio = is_zero.choose(1, abs(x)) / y.apply("equal", 0).choose(1, y)
    return is_zero.choose(0, g * x.apply("sign") * ratio ** (power - 1)), None


@rule("logsumexp")
def _logsumexp(step: BackwardStep, g: Any) -> Any:
    return [g * (step.operands[0] - step.result).apply("exp")]


@rule("softmax")
def _softmax(step: BackwardStep, g: Any) -> Any:
    y = step.result
    return [y * (g - (g * y).total("sum", _rows(step, step.attribute)))]


@rule("log_softmax")
def _log_softmax(step: BackwardStep, g: Any) -> Any:
    return [g - step.result.apply("exp") * g.total("sum", _rows(step, step.attribute))]


@rule("picked")
def _picked(step: BackwardStep, g: Any) -> Any:
    """One element of each row of a `log_softmax`, as in a cross-entropy. It needs no sum."""
    _, logs, index = step.operands
    is_picked = _is_at(step, index, step.attribute)
    if step.node.sources[1] in step.variables:
        return None, is_picked.choose(g, 0), None
    return g * (is_picked - logs.apply("exp")), None, None


@rule("standardized")
def _standardized(step: BackwardStep, g: Any) -> Any:
    """A row less its mean, times the second operand, which is the inverse of its spread."""
    y, rows = step.result, _rows(step, step.attribute)
    return step.operands[1] * (g - g.mean(rows) - y * (g * y).mean(rows)), None

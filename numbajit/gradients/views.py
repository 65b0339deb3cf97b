"""The rules of views, and of writes through them."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import (
    BROADCAST,
    INDEX,
    RESHAPE,
    TRANSPOSE,
    Shape,
    StridedLayout,
    ViewOp,
)
from numbajit.gradients.rules import BackwardStep, rule
from numbajit.tracing.graph import Gathering, Node
from numbajit.tracing.ops import gathers
from numbajit.tracing.ops.formulas import Expression


def _shape_after(shape: Shape, view: ViewOp) -> Shape:
    layout = StridedLayout.dense(shape).viewed(view)
    assert layout is not None
    return layout.shape


def viewed(step: BackwardStep, value: Expression, view: ViewOp) -> Expression:
    node = value.node
    shape = _shape_after(node.shape, view)
    return step.of(step.trace.node("view", [node], view, shape, node.dtype))


def _unviewed(step: BackwardStep, g: Expression, view: ViewOp, shape: Shape) -> Expression:
    """The cotangent of an array of some shape, from that of its view."""
    if view.kind == TRANSPOSE:
        order = tuple(map(view.argument.index, range(len(shape))))
        return g if order == tuple(sorted(order)) else viewed(step, g, ViewOp(TRANSPOSE, order))
    if view.kind == BROADCAST:
        wide = g.node.shape
        padded = (1,) * (len(wide) - len(shape)) + shape
        axes = [axis for axis, n in enumerate(wide) if n != padded[axis]]
        g = g.total("sum", step.rows(wide, axes)) if axes else g
    return embedded(step, g, view, shape) if view.kind == INDEX else g.viewed(RESHAPE, shape)


def embedded(step: BackwardStep, g: Expression, view: ViewOp, shape: Shape) -> Expression:
    """Zeros, with `g` where an index would read."""
    trace, items = step.trace, [x for x in view.argument if x is not None]
    spans = [range(x, x + 1) if isinstance(x, int) else x for x in items]
    source = g.reshaped(*map(len, spans))
    if any(span.step < 0 for span in spans):
        turned = (range(len(span))[:: 1 if span.step > 0 else -1] for span in spans)
        source = viewed(step, source, ViewOp(INDEX, tuple(turned)))
        spans = [span if span.step > 0 else span[::-1] for span in spans]
    tests, indices = list[Node](), dict[int, Node]()
    for axis, (span, n) in enumerate(zip(spans, shape, strict=True)):
        start, end, is_strided = span[0], span[-1] + 1, len(span) > 1 and span.step > 1
        cuts = None if is_strided else [cut for cut in (start, end) if 0 < cut < n]
        at = gathers.positions(trace, shape, axis, cuts)
        limits = [("greater_equal", start)] * (start > 0) + [("less", end)] * (end < n)
        tests += (gathers.computed(trace, name, at, limit) for name, limit in limits)
        if is_strided:
            offset = gathers.computed(trace, "subtract", at, start)
            indices[axis] = gathers.computed(trace, "floor_divide", offset, span.step)
            exact = gathers.computed(trace, "multiply", indices[axis], span.step)
            tests.append(gathers.computed(trace, "equal", exact, offset))
    if not tests:
        return source
    inside = tests[0]
    for test in tests[1:]:
        inside = gathers.computed(trace, "bitwise_and", inside, test, dtype=dtypes.bool_)
    gathering = Gathering(
        tuple(None if axis in indices else axis for axis in range(len(shape))),
        tuple(0 if axis in indices else -span[0] for axis, span in enumerate(spans)),
        tuple(indices),
        is_masked=True,
    )
    operands = source.node, *indices.values(), inside
    window = step.of(trace.node("gather", operands, gathering, shape, source.node.dtype))
    placed: Expression = step.of(inside).choose(window, 0)
    return placed.derived("embedded", g, attribute=view)


@rule("same")
def _same(step: BackwardStep, g: Any) -> Any:
    return [g] * len(step.operands)


@rule("view")
def _view(step: BackwardStep, g: Any) -> Any:
    return [_unviewed(step, g, step.attribute, step.node.sources[0].shape)]


@rule("embedded")
def _taken_back(step: BackwardStep, g: Any) -> Any:
    return [viewed(step, g, step.attribute)]


@rule("updated")
def _updated(step: BackwardStep, g: Any) -> Any:
    """An array in which some views lead to a part that has been written."""
    part, shapes = g, []
    for view in step.attribute:
        shapes.append(part.node.shape)
        part = viewed(step, part, view)
    is_written = step.filled(1, part.node.shape)
    for view, shape in zip(step.attribute[::-1], shapes[::-1], strict=True):
        is_written = _unviewed(step, is_written, view, shape)
    return (is_written > 0).choose(0, g), part

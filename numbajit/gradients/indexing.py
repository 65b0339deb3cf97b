"""The rules of gathers and scatters.

The transpose of a gather is a scatter that adds. That ends a kernel, so wherever the transpose is
also a gather, a sum or a comparison, the rule is that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import INDEX, TRANSPOSE, Shape, StridedLayout, ViewOp
from numbajit.dtypes import DType
from numbajit.gradients.rules import BackwardStep, rule
from numbajit.gradients.views import embedded, viewed
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node, offset_type
from numbajit.tracing.ops import gathers, operations, rearranging, scatters
from numbajit.tracing.ops.formulas import Expression
from numbajit.tracing.ops.gathers import computed
from numbajit.tracing.ops.rearranging import with_extent


def _along(shape: Shape, axis: int, span: range) -> ViewOp:
    return ViewOp(INDEX, tuple(span if a == axis else range(n) for a, n in enumerate(shape)))


def _of_window(step: BackwardStep, g: Expression, shape: Shape) -> Expression:
    """For a gather with no index, which only moves its source and may crop it."""
    sizes = list(zip(step.attribute.starts, g.node.shape, shape, strict=True))
    read = tuple(range(max(start, 0), min(start + n, own)) for start, n, own in sizes)
    written = tuple(range(max(-start, 0), min(own - start, n)) for start, n, own in sizes)
    return embedded(step, viewed(step, g, ViewOp(INDEX, written)), ViewOp(INDEX, read), shape)


def _counted_axis(index: Node) -> int | None:
    """The axis along which an index is each element's own coordinate, as `arange` is."""
    views: list[ViewOp] = []
    while index.kind == "view" or (index.kind == "map" and index.attribute.name == "cast"):
        if index.kind == "view":
            views.insert(0, index.attribute)
        elif not (index.dtype and index.dtype.is_integer and index.dtype.itemsize >= 4):
            return None
        index = index.operands[0]
    layout = index.layout if index.kind == "index" else None
    for view in views:
        layout = layout and layout.viewed(view)
    if layout is None or 1 not in layout.strides:
        return None
    axis = layout.strides.index(1)
    return axis if layout == StridedLayout.counting(layout.shape, [axis]) else None


def _by_comparison(step: BackwardStep, g: Expression, shape: Shape) -> Expression | None:
    """For a gather that reads one element from each row: `g` where the position is the index."""
    trace, places, own = step.trace, list(step.attribute.places), g.node.shape
    indices = dict(zip(step.attribute.axes, step.operands[1:], strict=True))
    for axis, index in list(indices.items()):
        if (counted := _counted_axis(index.node)) is not None:
            places[axis] = counted
            del indices[axis]
    followed = [place for place in places if place is not None and own[place] > 1]
    if followed != [axis for axis, n in enumerate(own) if n > 1]:
        return None
    rows = tuple(1 if place is None else own[place] for place in places)
    reached = tuple(shape[axis] if axis in indices else n for axis, n in enumerate(rows))
    g = g.reshaped(*rows)
    for axis, index in indices.items():
        wanted = step.spread(index.reshaped(*rows), reached).node
        is_read = computed(trace, "equal", gathers.positions(trace, reached, axis), wanted)
        g = step.of(is_read).choose(g, 0)
    return embedded(step, g, ViewOp(INDEX, tuple(map(range, reached))), shape)


def _scattered(
    step: BackwardStep,
    op: str,
    values: Expression,
    indices: Sequence[Expression],
    places: Sequence[int | None],
    filling: tuple[Shape, DType, int],
) -> Expression:
    """A new array of some shape, type and value, into which some values have been combined."""
    trace, (shape, dtype, _) = step.trace, filling
    given, *held = (step.array(each) for each in (values.rounded(dtype), *indices))
    made = operations.filled(trace, *filling, tuple(range(len(shape))))
    try:
        scatters.scatter(
            trace, made, op, given, given._shape, places, lambda: [*map(trace.array_node, held)]
        )
    except Unfusable:
        if op != "add" or trace.dialect.module_name != "torch":
            raise
        # PyTorch's own can be recorded for a second derivative, and can give results that repeat.
        rest = iter(held)
        at = tuple(
            next(rest) if axis is None else trace.new(gathers.positions(trace, given._shape, axis))
            for axis in places
        )
        put = trace.dialect.module.index_put
        made = breakpoints.library_call(trace, "index_put", put, (made, at, given, True), {})
    node = trace.array_node(made)
    # A rule may scatter twice, and the second one's flush must not free this array.
    trace.memory.protected += (node,)
    return step.of(node)


@rule("gather")
def _gather(step: BackwardStep, g: Expression) -> list[Expression | None]:
    gathering, shape = step.attribute, step.node.sources[0].shape
    if not gathering.axes:
        found = _of_window(step, g, shape)
    elif gathering.is_masked or any(gathering.places[axis] is not None for axis in gathering.axes):
        raise step.refusal(f"this {gathering} has no derivative.")
    else:
        found = _by_comparison(step, g, shape) or _scattered(
            step, "add", g, step.operands[1:], gathering.places, (shape, step.formula.wide, 0)
        )
    return [found, *[None] * (len(step.operands) - 1)]


@rule("roll")
def _roll(step: BackwardStep, g: Expression) -> list[Expression | None]:
    trace, shape, (axis, back) = step.trace, g.node.shape, step.attribute
    if back is None:
        given = operations.cast_node(trace, step.operands[1].node, dtypes.int64, shape)
        rest = computed(trace, "subtract", shape[axis], given)
        return [step.of(rearranging.rolled_node(trace, g.node, axis, rest)), None]
    return [step.of(rearranging.rolled_node(trace, g.node, axis, shape[axis] - back))]


@rule("copies")
def _copies(step: BackwardStep, g: Expression) -> list[Expression]:
    """For `repeat`, whose copies are adjacent, and for `tile`."""
    shape, (axis, are_adjacent) = step.node.sources[0].shape, step.attribute
    count = g.node.shape[axis] // shape[axis]
    pair = (shape[axis], count) if are_adjacent else (count, shape[axis])
    apart = *shape[:axis], *pair, *shape[axis + 1 :]
    return [g.reshaped(*apart).total("sum", step.rows(apart, axis + are_adjacent)).reshaped(*shape)]


@rule("pad")
def _pad(step: BackwardStep, g: Any) -> list[Expression]:
    """Each margin goes back to the elements that it repeats."""
    shape, whole, (axis, before, after, mode) = (
        step.node.sources[0].shape,
        g.node.shape,
        step.attribute,
    )
    n, skipped = shape[axis], int(mode == "reflect")
    total: Any = viewed(step, g, _along(whole, axis, range(before, before + n)))
    for is_first, span in ((True, range(before)), (False, range(before + n, before + n + after))):
        if not span:
            continue
        margin = viewed(step, g, _along(whole, axis, span))
        if mode == "edge":
            margin = margin.total("sum", step.rows(with_extent(shape, axis, len(span)), axis))
        count = margin.node.shape[axis]
        start = skipped if is_first != (mode == "wrap") else n - skipped - count
        sources = range(start, start + count)[:: 1 if mode == "wrap" else -1]
        total = total + embedded(step, margin, _along(shape, axis, sources), shape)
    return [total]


@rule("scatter")
def _scatter(step: BackwardStep, g: Expression) -> list[Expression | None]:
    """Of several values for one place, the last is set, and equal extremes share the gradient."""
    trace, (layout, (op, _)), (before, values, offsets) = step.trace, step.attribute, step.operands
    if layout != StridedLayout.dense(layout.shape, layout.order):
        raise step.refusal("it writes at indices to an array with gaps. Copy that first.")
    order, shape, flat = layout.order, step.node.sources[1].shape, (layout.size,)

    def flattened(array: Expression) -> Expression:
        return viewed(step, array, ViewOp(TRANSPOSE, order)).reshaped(*flat)

    def restored(array: Expression) -> Expression:
        back = ViewOp(TRANSPOSE, tuple(map(order.index, range(len(order)))))
        return viewed(step, array.reshaped(*(layout.shape[axis] for axis in order)), back)

    def read(array: Expression) -> Expression:
        return step.of(gathers.gathered(trace, array.node, shape, [None], [offsets.node]))

    if op == "add":
        return [g, read(flattened(g)), None]
    if op == "set":
        turns = step.of(gathers.counted(trace, StridedLayout.dense(shape)))
        filling = flat, offset_type(math.prod(shape)), -1
        last = _scattered(step, "max", turns, [offsets], [None], filling)
        is_kept = step.of(computed(trace, "less", restored(last).node, 0))
        is_last = step.of(computed(trace, "equal", read(last).node, turns.node))
        return [is_kept.choose(g, 0), is_last.choose(read(flattened(g)), 0), None]
    is_kept, wins = (
        before.apply("equal", step.result),
        values.apply("equal", read(flattened(step.result))),
    )
    count = _scattered(step, "add", wins, [offsets], [None], (flat, dtypes.int32, 0))
    share = g / (restored(count) + is_kept)
    return [is_kept.choose(share, 0), wins.choose(read(flattened(share)), 0), None]

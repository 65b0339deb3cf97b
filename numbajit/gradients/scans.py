"""The reverse rules for scans, and for reductions with any combiner.

A scan is the recurrence `total[i] = op(total[i - 1], x[i])`. So the cotangent that reaches a total
from the later ones follows a linear recurrence, which is a scan of affine maps in the other
direction. A reduction is a scan of which only the last total is used. Nothing is divided by, and
where elements tie, the gradient is that of a loop from the first to the last.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import BROADCAST, Shape, StridedLayout
from numbajit.gradients.calls import called, dot, gradient_type, remembered
from numbajit.gradients.rules import BackwardStep, rule
from numbajit.primitives.derivatives import jacobian
from numbajit.primitives.internal import assign_as, tuple_map
from numbajit.schedules.combiner import Combiner, converted, named_combiner
from numbajit.schedules.indexing import Values, as_tuple, upto
from numbajit.schedules.program import Callee, picked
from numbajit.tracing.graph import Scanning
from numbajit.tracing.maps import COSTLY, Meaning
from numbajit.tracing.ops import gathers
from numbajit.tracing.ops.formulas import Expression

Cotangents = Mapping[int, Expression]


def scanned(
    step: BackwardStep, scanning: Scanning, operands: Sequence[Expression], parts: Sequence[int]
) -> list[Expression]:
    shape = step.node.operands[0].shape
    nodes = [each.viewed(BROADCAST, shape).node for each in operands]
    types = scanning.combiner.types
    return [
        step.of(step.trace.node("scan", nodes, scanning._replace(part=part), shape, types[part]))
        for part in parts
    ]


@rule("scan sum")
def _running_sum(step: BackwardStep, g: Expression) -> list[Expression]:
    scanning = step.attribute
    combiner = named_combiner("sum", dtypes.sum_accumulator(scanning.combiner.types[0]))
    back = scanning._replace(combiner=combiner, is_reverse=not scanning.is_reverse)
    return scanned(step, back, [g], [0])


def _is_at(step: BackwardStep, axes: Shape, position: int) -> Expression:
    """Whether each of the operands' elements has this position along some axes."""
    counting = StridedLayout.counting(step.node.operands[0].shape, axes)
    at = gathers.counted(step.trace, counting)
    return step.of(gathers.computed(step.trace, "equal", at, position))


def _last(step: BackwardStep, axes: Shape) -> int:
    shape = step.node.operands[0].shape
    return StridedLayout.dense(tuple(shape[axis] for axis in axes)).size - 1


def _rows(flat: Values, count: int) -> Values:
    return tuple_map(lambda row: flat[row * count : (row + 1) * count], upto(count))


@remembered
def _composing(count: int, dtype: dtypes.DType) -> Combiner:
    """The combiner of affine maps: a square matrix, row after row, and then a vector."""
    size = count * count

    def composed(first: Values, second: Values) -> Values:
        matrix: Values = ()
        for row in _rows(second, count):
            for column in upto(count):
                matrix += (dot(row, first[column:size:count]),)
        moved = tuple_map(lambda row: dot(row, first[size:]), _rows(second, count))
        return matrix + tuple_map(lambda x, y: x + y, moved, second[size:])

    identity = [float(row == column) for row in range(count) for column in range(count)]
    neutral = *identity, *[0.0] * count
    return Combiner("affine map", composed, (dtype,) * len(neutral), neutral, is_tuple=True)


def _partials(combiner: Combiner, floats: Shape, by: Shape, values: Values) -> Values:
    """For some of the items of two accumulators, the derivatives of their total's floats."""
    count = len(combiner.types)

    def joined(*items: Any) -> Values:
        first, second = items[:count], items[count:]
        both = combiner.op(first, second) if combiner.is_tuple else combiner.op(*items)
        return picked(converted(as_tuple(both), combiner.types), floats)

    return jacobian(joined, converted(values, combiner.types * 2), by)


@remembered
def _to_earlier_total(combiner: Combiner, floats: Shape, is_exclusive: bool) -> Callee:
    """An element's affine map, from the cotangent of its total to that of the one before."""
    count, size = 2 * len(combiner.types), len(floats) * (len(floats) + 1)

    def affine_map(is_first: Any, *values: Any) -> Values:
        if is_first:
            return (0.0,) * size
        rows, g = _partials(combiner, floats, floats, values[:count]), values[count:]
        matrix: Values = ()
        for row in rows:
            matrix += tuple_map(lambda entry: 0.0 if entry is None else entry, row)
        return matrix + (g if is_exclusive else tuple_map(lambda row: dot(row, g), rows))

    return Callee(affine_map)


@remembered
def _to_element(combiner: Combiner, floats: Shape) -> Callee:
    """An element's cotangent, from that of its total."""
    count = len(combiner.types)
    own = tuple(count + position for position in floats)

    def pulled_back(is_first: Any, *values: Any) -> Values:
        g = values[2 * count :]
        if is_first:
            return g
        rows = _partials(combiner, floats, own, values[: 2 * count])
        return tuple_map(lambda row, like: assign_as(dot(row, g), like.dtype), rows, g)

    return Callee(pulled_back)


def _through_totals(
    step: BackwardStep, scanning: Scanning, given: Cotangents
) -> list[Expression | None]:
    combiner, axes, _, is_exclusive, is_reverse = scanning
    shape, types, name = step.node.operands[0].shape, combiner.types, combiner.name
    if any(dtype.kind == "c" for dtype in types):
        raise step.refusal("it combines complex numbers")
    floats = tuple(part for part, dtype in enumerate(types) if dtype.kind == "f")
    dtype = gradient_type(max((types[part] for part in floats), key=lambda t: t.itemsize))
    zero = step.filled(0, shape)
    g = [given.get(part, zero).rounded(dtype) for part in floats]
    before = scanned(step, scanning._replace(is_exclusive=True), step.operands, range(len(types)))
    state = _is_at(step, axes, _last(step, axes) if is_reverse else 0), *before, *step.operands
    composing, count = _composing(len(floats), dtype), len(floats)
    meaning = Meaning(
        f"Jacobian of {name}", _to_earlier_total(combiner, floats, is_exclusive), COSTLY
    )
    maps = called(step, meaning, [*state, *g], shape, composing.types)
    back = Scanning(composing, axes, 0, is_exclusive=True, is_reverse=not is_reverse)
    totals = scanned(step, back, maps, range(count * count, len(maps)))
    if not is_exclusive:
        totals = [(later + own).rounded(dtype) for later, own in zip(totals, g, strict=True)]
    meaning = Meaning(f"backward of {name}", _to_element(combiner, floats), COSTLY)
    found = iter(called(step, meaning, [*state, *totals], shape, [dtype] * count))
    return [next(found) if part in floats else None for part in range(len(types))]


@rule("scan", takes_all_parts=True)
def _scan(step: BackwardStep, cotangents: Cotangents) -> list[Expression | None]:
    return _through_totals(step, step.attribute, cotangents)


@rule("reduce", takes_all_parts=True)
def _reduce(step: BackwardStep, cotangents: Cotangents) -> list[Expression | None]:
    combiner, axes, _ = step.attribute
    is_last = _is_at(step, axes, _last(step, axes))
    at_the_end = {part: is_last.choose(g, 0) for part, g in cotangents.items()}
    return _through_totals(step, Scanning(combiner, axes, 0), at_the_end)

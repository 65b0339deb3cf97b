"""Subscripts of arrays and tiles, by NumPy's rules, and the loads and stores that they lead to."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.calls import require_known
from numbajit.compiler.frontend.values import (
    NONE,
    Array,
    Constant,
    Tuple,
    Value,
    describe,
    is_integer,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Operand, Variable
from numbajit.compiler.ir.instructions import WIDEST_ACCESS
from numbajit.errors import error
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import is_checked
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.frontend.values import TileRef, Window, WindowAxis, WindowForm, is_tile_like
from numbajit.tile.ir import IN_TILE, kind_of
from numbajit.tile.setting import ArrayFacts

WHOLE = Tuple((NONE, NONE, NONE), slice)


def whole_window(context: TileContext, array: Array | Constant) -> Window:
    if isinstance(array, Array):
        number, dtype, lengths = context.add_argument(array), array.dtype, array.shape
    else:
        table = array.value
        numbers = [n for n, each in enumerate(context.arrays) if known(each) is table]
        if (number := numbers[0] if numbers else len(context.arrays)) == len(context.arrays):
            context.arrays.append(array)
            context.facts.append(ArrayFacts(table.ndim - 1 if table.ndim else None, 1))
        dtype, lengths = dtypes.resolve(table.dtype), tuple(map(Constant, table.shape))
    form = WindowForm(number, dtype, tuple(map(WindowAxis, range(len(lengths)))))
    return Window(form, (Constant(0),) * len(lengths), lengths)


def tile_window(tile: TileRef) -> Window:
    """A computed tile as an array, to be subscripted like one."""
    axes = tuple(WindowAxis(at, 1, size) for at, size in enumerate(tile.sizes))
    return Window(WindowForm(IN_TILE, tile.dtype, axes), (Constant(0),) * len(axes), tile.lengths)


def is_table(value: Value) -> bool:
    return isinstance(value, Constant) and type(value.value) is np.ndarray


def is_slice(value: Value) -> bool:
    return type(value) is Tuple and value.kind is slice


def items_of(index: Value, rank: int) -> list[Value]:
    """An index's items, with `:` for each axis that it leaves out. `...` stays, for no axis."""
    items = list(index.items) if is_tuple(index) else [index]
    dots = [at for at, item in enumerate(items) if known(item) is ...]
    used = sum(known(item) is not None for item in items) - len(dots)
    if used > rank or len(dots) > 1:
        raise error(IndexError, f"Too many indices for a {rank}-d array.")
    at = dots[0] if dots else len(items)
    return items[:at] + [WHOLE] * (rank - used) + items[at:]


def subscripted(
    context: TileContext, window: Window, items: Sequence[Value]
) -> tuple[Window, list[tuple[int, Value]]]:
    """The view that slices and integers give, and each index tile with the axis that it is for."""
    starts, axes, indices = list(window.starts), list[tuple[WindowAxis, Value]](), []
    remaining = iter(zip(window.form.axes, window.lengths, strict=True))
    for item in items:
        if known(item) is None:
            axes.append((WindowAxis(None, 1, 1), Constant(1)))
        if known(item) is None or known(item) is ...:
            continue
        axis, extent = next(remaining)
        if is_tile_like(item) or is_table(item):
            indices.append((len(axes), item))
            axes.append((axis, extent))
            continue
        if is_slice(item):
            start, step, size, length = _sliced(context, item, extent, axis.size)
            axes.append((WindowAxis(axis.source, axis.step * step, size), length))
        elif is_integer(item):
            start = _position(context, context.integer(item, "An index"), extent)
        else:
            message = f"An index must be an integer, a slice or a tile, got {describe(item)}."
            raise error(IndexError, message)
        if axis.source is not None:
            moved = context.compute(operator.mul, start, axis.step)
            starts[axis.source] = context.compute(operator.add, starts[axis.source], moved)
    return window._replace(starts=tuple(starts)).with_axes(axes), indices


def from_start(index: int, extent: int) -> Any:
    """An index from the data. Like those of any kernel, it is checked only on request."""
    if is_checked() and not -extent <= index < extent:
        raise IndexError(f"Index {index} is out of bounds for an axis of length {extent}.")
    return _wrapped(int(index), extent)


def _wrapped(index: int, extent: int) -> Any:
    return if_then_else(index < 0, index + extent, index)


def _checked(index: int, extent: int) -> Any:
    if not -extent <= index < extent:
        raise IndexError(f"Index {index} is out of bounds for an axis of length {extent}.")
    return _wrapped(index, extent)


def _position(context: TileContext, index: Value, extent: Value) -> Value:
    if context.formula(context.operand(index)) is None:
        return context.compute(from_start, index, extent)
    last = context.compute(operator.sub, extent, 1)
    if context.are_ordered(0, index, last):
        return index
    if context.are_ordered(context.compute(operator.neg, extent), index, last):
        return context.compute(_wrapped, index, extent)
    if type(known(index)) is int or context.loop_axis(context.operand(index)):
        _doom(
            context,
            IndexError,
            "Index {} is out of bounds for an axis of length {}.",
            index,
            extent,
        )
    return context.compute(_checked, index, extent)


def _doom(context: TileContext, kind: type[Exception], text: str, reach: Value, end: Value) -> None:
    """Note an access that some turn is sure to get wrong, so that no turn starts."""
    reaches, ends = context.bounds(reach), context.bounds(end)
    turns = [
        step for step in context.builder.graph.definitions().values() if kind_of(step) == "turn"
    ]
    extents = (context.builder.integer(x) for step in turns for x in step.operands[1:])
    if reaches and ends and ends[0] == ends[1] and all(context.are_ordered(1, x) for x in extents):
        problem = error(kind, text.format(reaches[1], ends[0]), context.evaluator.locations())
        context.emit("doomed", problem, [])


def _clipped(end: int, extent: int) -> int:
    return min(max(_wrapped(end, extent), 0), extent)


def _require_within(stop: int, extent: int) -> None:
    if stop > extent:
        raise ValueError(f"A slice ends at {stop}, but this axis has the length {extent}.")


def _from_the_end(context: TileContext, end: Value, extent: Value) -> Value:
    if type(known(end)) is not int or known(end) >= 0:
        return end
    place = context.compute(operator.add, extent, end)
    return place if context.are_ordered(0, place) else end


def _sliced(
    context: TileContext, item: Any, extent: Value, size: int | None
) -> tuple[Value, int, int | None, Value]:
    """A slice's start, step, size and length."""
    low, high, stride = item.items
    step = require_known(stride, "The step of a tile's slice")
    step = 1 if step is None else step
    is_whole = known(low) is None and known(high) is None
    if is_whole and step in (1, -1):
        return (
            context.compute(operator.sub, extent, 1) if step < 0 else Constant(0),
            step,
            size,
            extent,
        )
    if type(step) is not int or step < 1:
        raise error(TypeError, f"A tile's slice takes a positive step or ::-1, got {step!r}.")
    start = Constant(0) if known(low) is None else context.integer(low, "A slice's start")
    stop = extent if known(high) is None else context.integer(high, "A slice's stop")
    start, stop = (_from_the_end(context, end, extent) for end in (start, stop))
    span = context.compute(operator.sub, stop, start)
    # Constant ends may count from the other end, and then say nothing of the length.
    is_fixed = type(known(start)) is int and type(known(stop)) is int
    found = None if is_fixed else context.sized(span)
    if context.are_ordered(0, start) and context.are_ordered(0, stop, extent):
        length = found[1] if found else context.compute(max, span, 0)
    elif found and _is_a_turn(context, context.operand(start), found):
        text = "The slices reach {}, but this axis has the length {}. Check the arrays' shapes."
        _doom(context, ValueError, text, stop, extent)
        context.compute(_require_within, stop, extent)
        length = found[1]
    else:
        start, stop = (context.compute(_clipped, end, extent) for end in (start, stop))
        length = context.compute(max, context.compute(operator.sub, stop, start), 0)
        if found and not context.are_ordered(0, span):  # the stop alone may count from the end
            context.compute(_require_within, length, found[0])
    if step > 1:
        length = context.compute(
            operator.floordiv, context.compute(operator.add, length, step - 1), step
        )
    return start, step, found and -(-found[0] // step), length


def _is_a_turn(context: TileContext, start: Operand, sized: tuple[int, Value]) -> bool:
    """Whether it is a slice as `tiles` gave it."""
    axis, length = context.loop_axis(start), context.operand(sized[1])
    is_own = context.loop_axis(length) is axis or known(sized[1]) == sized[0]
    is_start = (context.formula(start) or ["start"])[0] == "start" if axis else False
    return bool(axis and is_start and is_own and axis.size == sized[0])


def with_sizes(context: TileContext, window: Window, skipped: Sequence[int] = ()) -> Window:
    """The same view, with a size for each axis but the skipped."""
    axes = list(zip(window.form.axes, window.lengths, strict=True))
    for at, (axis, length) in enumerate(axes):
        if axis.size is None and at not in skipped:
            size, length = context.size_for(length)
            axes[at] = axis._replace(size=size), length
    return window.with_axes(axes)


def start_operands(context: TileContext, window: Window) -> list[Operand]:
    """Along the contiguous axis, the start's divisor decides how wide the accesses are."""
    starts, array = [*map(context.operand, window.starts)], window.form.array
    unit = len(starts) - 1 if array == IN_TILE else context.facts[array].unit_axis
    is_along = bool(starts) and any(axis.source == unit for axis in window.form.axes)
    start = starts[unit] if unit is not None and is_along else None
    if isinstance(start, Variable) and context.loop_axis(start) is None:
        start.multiple = max(start.multiple, context.divisor(start, WIDEST_ACCESS))
    return starts

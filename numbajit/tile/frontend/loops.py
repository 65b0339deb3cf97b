"""`tiles`, as the sequence that a `for` loop counts through."""

from __future__ import annotations

import json
import math
import operator
from typing import Any

from numbajit.compiler.frontend.calls import require_known
from numbajit.compiler.frontend.values import NONE, Constant, Tuple, Value, is_tuple, known
from numbajit.compiler.ir.graph import GREATEST_MULTIPLE, Operand
from numbajit.dtypes import int64
from numbajit.primitives.tiles import sizes_for
from numbajit.tile.frontend.context import PROVISIONAL_SIZE, LoopAxis, TileContext
from numbajit.tile.frontend.values import TileRange

_NO_SIZE = Constant(...)


def tiles(context: TileContext, extent: Value, size: Value = _NO_SIZE) -> Value:
    given = extent.items if is_tuple(extent) else (extent,)
    extents = tuple(context.integer(each, "An extent of tiles()") for each in given)
    sizes = sizes_for(len(given), is_tuple(extent), require_known(size, "The size of tiles()"))
    parts = Tuple(extents), Tuple(tuple(map(Constant, sizes))), Constant(is_tuple(extent))
    return Tuple(parts, TileRange)


def _axes(context: TileContext, span: Any) -> tuple[list[Operand], tuple[LoopAxis, ...]]:
    extents, axes = [*map(context.operand, span.items[0].items)], []
    for extent, size in zip(extents, known(span.items[1]), strict=True):
        formula, text = context.formula(extent), None
        if size is ...:  # loops over one extent get one size, so that their tiles can meet
            size = context.ask("size", formula, provisional=PROVISIONAL_SIZE)
            text = json.dumps(["size", formula])
        axes.append(LoopAxis(size or 1, text, formula))
    return extents, tuple(axes)


def count(context: TileContext, span: Value) -> Value:
    extents, axes = _axes(context, span)
    return context.builder.integer(*context.emit("count", axes, extents, [int64]))


def turn(context: TileContext, span: Any, position: Value) -> Value:
    extents, axes = _axes(context, span)
    operands = [context.operand(position), *extents]
    results = context.emit("turn", axes, operands, [int64] * 3 * len(axes))
    items = []
    for at, (axis, given) in enumerate(zip(axes, known(span.items[1]), strict=True)):
        start, stop, length = results[3 * at : 3 * at + 3]
        common = context.divisor(extents[at], axis.size)
        start.multiple = math.gcd(axis.size, GREATEST_MULTIPLE)
        stop.multiple = length.multiple = math.gcd(common, GREATEST_MULTIPLE)
        first, end = map(context.builder.integer, (start, stop))
        # A size that a rule has yet to pick must stay known as this loop's.
        if common == axis.size and (axis.question or "") not in context.unanswered:
            end = context.compute(operator.add, first, axis.size)
        items.append(first if given is None else Tuple((first, end, NONE), slice))
    return Tuple(tuple(items)) if known(span.items[2]) else items[0]

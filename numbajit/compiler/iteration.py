"""`for` loops. An iterator's position is a cursor: an immutable value, replaced at each step."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numbajit.compiler.builder import Builder
from numbajit.compiler.graph import Literal, Operand, Variable
from numbajit.compiler.values import (
    NONE,
    UNKNOWN,
    Array,
    Cell,
    Constant,
    Number,
    Tuple,
    Value,
    describe,
    is_tuple,
    known,
)
from numbajit.dtypes import bool_
from numbajit.errors import error

if TYPE_CHECKING:
    from numbajit.compiler.evaluator import Evaluator


@dataclass(slots=True, eq=False)
class Iterator(Value):
    cell: Cell


@dataclass(slots=True, eq=False)
class OneShot(Value):
    """What `zip`, `enumerate` and `reversed` give. `unused` has a value until it is looped over."""

    cursor: Tuple
    unused: Cell


class Zipped:
    """The kind of a `Tuple` of cursors that advance together."""


class Counting:
    """The kind of the cursor (position, stop, step, sequence). With no sequence it is a range."""


_NO = Literal(bool_, False)


def one_shot(evaluator: Evaluator, cursor: Tuple) -> OneShot:
    evaluator.cells[unused := Cell("iterator")] = NONE
    return OneShot(cursor, unused)


def start(evaluator: Evaluator, iterable: Value) -> Tuple:
    if isinstance(iterable, OneShot):
        if evaluator.cells.pop(iterable.unused, None) is None:
            raise error(
                TypeError,
                "This iterator may be used up already. Call zip(), enumerate() or reversed() "
                "again for each loop.",
            )
        return iterable.cursor
    iterable = evaluator.table_as_array(iterable)
    if isinstance(iterable, Tuple) and iterable.kind is range:
        return Tuple((*iterable.items, NONE), Counting)
    if isinstance(iterable, Tuple) and is_tuple(iterable):
        return Tuple((Constant(0), Constant(len(iterable.items)), Constant(1), iterable), Counting)
    if isinstance(iterable, Array) and iterable.shape:
        return Tuple((Constant(0), iterable.shape[0], Constant(1), iterable), Counting)
    message = f"Cannot loop over {describe(iterable)}. Loop over a range, a tuple or an array."
    raise error(TypeError, message)


def _counters(cursor: Value) -> list[Tuple]:
    assert isinstance(cursor, Tuple)
    if cursor.kind is Counting:
        return [cursor]
    return [counter for part in cursor.items for counter in _counters(part)]


def steps_left(cursor: Value) -> int | None:
    spans = [[known(value) for value in counter.items[:3]] for counter in _counters(cursor)]
    if any(value is UNKNOWN for span in spans for value in span):
        return None
    return min(max(0, -((first - stop) // step)) for first, stop, step in spans)


def walks_a_tuple(cursor: Value) -> bool:
    return any(isinstance(counter.items[3], Tuple) for counter in _counters(cursor))


def has_next(builder: Builder, cursor: Value) -> Operand:
    answer: Operand = Literal(bool_, True)
    for counter in _counters(cursor):
        position, stop, step = (builder.number(value).operand for value in counter.items[:3])
        rising = builder.compute("lt", Literal(step.type, 0), step)
        more = builder.select(
            rising, builder.compute("lt", position, stop), builder.compute("lt", stop, position)
        )
        answer = builder.select(answer, more, answer) if more != _NO else more
    return answer


def item(evaluator: Evaluator, cursor: Value) -> Value:
    assert isinstance(cursor, Tuple)
    if cursor.kind is Zipped:
        return Tuple(tuple(item(evaluator, part) for part in cursor.items))
    position, _, _, sequence = cursor.items
    return position if sequence is NONE else evaluator.apply(operator.getitem, sequence, position)


def advance(builder: Builder, cursor: Value) -> Tuple:
    assert isinstance(cursor, Tuple)
    if cursor.kind is Zipped:
        return Tuple(tuple(advance(builder, part) for part in cursor.items), Zipped)
    position, stop, step, sequence = cursor.items
    operands = builder.number(position).operand, builder.number(step).operand
    following = builder.integer(builder.compute("add", *operands, exact=True))
    return Tuple((following, stop, step, sequence), Counting)


def anywhere(builder: Builder, cursor: Value) -> Tuple:
    """The same cursor at an unknown position."""
    assert isinstance(cursor, Tuple)
    if cursor.kind is Zipped:
        return Tuple(tuple(anywhere(builder, part) for part in cursor.items), Zipped)
    dtype = builder.weak_type("i")
    return Tuple((Number(dtype, (Variable(dtype),), weak=True), *cursor.items[1:]), Counting)

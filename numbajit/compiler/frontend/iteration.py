"""`for` loops. An iterator's position is a cursor: an immutable value, replaced at each step."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numbajit.compiler.frontend import dialects, records
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Array,
    Cell,
    Constant,
    Tuple,
    TypedRange,
    UnrolledRange,
    Value,
    describe,
    is_integer,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Literal, Operand, Variable
from numbajit.dtypes import DType, bool_
from numbajit.errors import error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


@dataclass(slots=True, eq=False)
class Iterator(Value):
    cell: Cell


@dataclass(slots=True, eq=False)
class OneShot(Value):
    """An iterator from `zip`, `enumerate` or `reversed`. `unused` has a value until a loop."""

    cursor: Tuple
    unused: Cell


class Zipped:
    """The kind of a `Tuple` of cursors that advance together."""


class Counting:
    """The kind of the cursor (position, stop, step, sequence, more).

    A range has None or its items' dtype as the sequence. If its last step might overflow, the
    position cannot tell whether the range has ended, so `more` does. A range that counts its turns
    has the number left there. Otherwise `more` is None.
    """


_NO, _YES = Literal(bool_, False), Literal(bool_, True)


def one_shot(evaluator: Evaluator, cursor: Tuple) -> OneShot:
    evaluator.cells[unused := Cell("iterator")] = NONE
    return OneShot(cursor, unused)


def start(evaluator: Evaluator, iterable: Value) -> Tuple:
    if isinstance(iterable, OneShot):
        if evaluator.cells.pop(iterable.unused, None) is None:
            raise error(
                TypeError,
                "This iterator may be used up already. Call zip(), enumerate() or reversed() "
                "again for each loop, or make a new generator.",
            )
        return iterable.cursor
    iterable = dialects.iterable(evaluator, iterable)
    iterable = records.try_method(evaluator, "_sequence", iterable) or iterable
    iterable = evaluator.table_as_array(iterable)
    if isinstance(iterable, Tuple) and iterable.kind is range:
        return _range_cursor(evaluator, iterable)
    if is_tuple(iterable):
        return _sequence_cursor(iterable, Constant(len(iterable.items)))
    if isinstance(iterable, Array) and iterable.shape:
        return _sequence_cursor(iterable, iterable.shape[0])
    if sequence := records.sequence_of(evaluator, iterable):
        return _sequence_cursor(sequence, evaluator.apply(len, sequence))
    message = f"Cannot loop over {describe(iterable)}. Loop over a range, a tuple or an array."
    raise error(TypeError, message)


def _sequence_cursor(sequence: Value, length: Value) -> Tuple:
    return Tuple((Constant(0), length, Constant(1), sequence, NONE), Counting)


def _range_cursor(evaluator: Evaluator, span: Tuple) -> Tuple:
    builder = evaluator.builder
    more: Value = NONE
    # With a run-time step, NVVM overlaps the loads of several turns only if it is given their
    # number. That takes a division, which Numba's ranges have too.
    is_unrolled = span.count > 1 if isinstance(span, UnrolledRange) else evaluator.follows_numba
    if is_unrolled and known(span.items[2]) is UNKNOWN:
        more = builder.python_number(_turns(evaluator, span))
    # As in C, mode="cuda" assumes that the counter does not overflow.
    elif not builder.like_cuda and known(span.items[2]) not in (1, -1):
        position, stop, step = _operands(builder, span)
        if _has_room(builder, stop, step) != _YES:
            more = builder.python_number(_is_before(builder, position, stop, step))
    typed = Constant(span.dtype) if isinstance(span, TypedRange) else NONE
    return Tuple((*span.items, typed, more), Counting)


def _turns(evaluator: Evaluator, span: Tuple) -> Operand:
    """A range's length, saturated."""
    builder = evaluator.builder
    length = builder.number(evaluator.apply(len, span)).operand
    has_wrapped = builder.compute("lt", length, Literal(length.type, 0))
    return builder.select(has_wrapped, Literal(length.type, length.type.limits[1]), length)


def _turns_left(builder: Builder, counter: Tuple) -> Operand | None:
    more = counter.items[4]
    return builder.number(more).operand if is_integer(more) else None


def _operands(builder: Builder, span: Tuple) -> list[Operand]:
    return [builder.number(value).operand for value in span.items[:3]]


def _is_before(builder: Builder, position: Operand, stop: Operand, step: Operand) -> Operand:
    rising = builder.compute("lt", Literal(step.type, 0), step)
    return builder.select(
        rising, builder.compute("lt", position, stop), builder.compute("lt", stop, position)
    )


def _movable(builder: Builder, step: Operand, move: str) -> list[Operand]:
    """The least and the greatest integer to which `move`, "add" or "sub", can apply `step`."""
    zero, undo = Literal(step.type, 0), "sub" if move == "add" else "add"
    sides = ("min", "max") if move == "add" else ("max", "min")
    return [
        builder.compute(undo, Literal(step.type, limit), builder.compute(side, step, zero))
        for limit, side in zip(step.type.limits, sides, strict=True)
    ]


def _has_room(builder: Builder, stop: Operand, step: Operand) -> Operand:
    least, greatest = _movable(builder, step, "add")
    fits = builder.compute("le", least, stop), builder.compute("le", stop, greatest)
    return builder.compute("and", *fits)


def _step_before(builder: Builder, stop: Operand, step: Operand) -> Operand:
    """`stop - step`, saturated. It is the same on every pass, so the loop does not pay for it."""
    least, greatest = _movable(builder, step, "sub")
    clamped = builder.compute("min", builder.compute("max", stop, least), greatest)
    return builder.compute("sub", clamped, step)


def is_cursor(value: Value) -> bool:
    return isinstance(value, Tuple) and value.kind in (Counting, Zipped)


def _counters(cursor: Value) -> list[Tuple]:
    assert isinstance(cursor, Tuple)
    if cursor.kind is Counting:
        return [cursor]
    return [counter for part in cursor.items for counter in _counters(part)]


def _known_span(counter: Tuple) -> range | None:
    span = [*map(known, counter.items[:3])]
    return None if UNKNOWN in span else range(*span)


def steps_left(cursor: Value) -> int | None:
    spans = [span for span in map(_known_span, _counters(cursor)) if span is not None]
    if len(spans) < len(_counters(cursor)):
        return None
    return min(max(0, -((span.start - span.stop) // span.step)) for span in spans)


def walks_a_tuple(cursor: Value) -> bool:
    return any(is_tuple(counter.items[3]) for counter in _counters(cursor))


def has_next(builder: Builder, cursor: Value) -> Operand:
    answer: Operand = _YES
    for counter in _counters(cursor):
        if counter.items[4] is NONE and (span := _known_span(counter)) is not None:
            answer = answer if span else _NO
            continue
        position, stop, step = _operands(builder, counter)
        more = _is_before(builder, position, stop, step)
        if (left := _turns_left(builder, counter)) is not None:
            # The position's test never runs, but gives the range analysis its bounds.
            has_turns = builder.compute("lt", Literal(left.type, 0), left)
            [more] = builder.emit("if_proven", [_NO, more, has_turns], [bool_])
        elif (carried := counter.items[4]) is not NONE:
            has_room = _has_room(builder, stop, step)
            more = builder.if_proven(has_room, more, builder.number(carried).operand)
        answer = builder.select(answer, more, answer) if more != _NO else more
    return answer


def item(evaluator: Evaluator, cursor: Value) -> Value:
    assert isinstance(cursor, Tuple)
    if cursor.kind is Zipped:
        return Tuple(tuple(item(evaluator, part) for part in cursor.items))
    position, _, _, sequence, _ = cursor.items
    if isinstance(sequence, Constant) and isinstance(sequence.value, DType):
        return evaluator.builder.convert(evaluator.builder.number(position), sequence.value)
    return position if sequence is NONE else evaluator.apply(operator.getitem, sequence, position)


def advance(builder: Builder, cursor: Value) -> Tuple:
    assert isinstance(cursor, Tuple)
    if cursor.kind is Zipped:
        return Tuple(tuple(advance(builder, part) for part in cursor.items), Zipped)
    if cursor.items[4] is NONE and (span := _known_span(cursor)):
        return Tuple((Constant(span.start + span.step), *cursor.items[1:]), Counting)
    position, stop, step = _operands(builder, cursor)
    # If this overflows, `more` ends the loop before anything reads it.
    following = builder.integer(builder.compute("add", position, step, exact=True))
    more = cursor.items[4]
    if (left := _turns_left(builder, cursor)) is not None:
        more = builder.python_number(builder.compute("sub", left, Literal(left.type, 1)))
    elif more is not NONE:
        last = _step_before(builder, stop, step)
        more = builder.python_number(_is_before(builder, position, last, step))
    return Tuple((following, *cursor.items[1:4], more), Counting)


def anywhere(builder: Builder, cursor: Value) -> Tuple:
    """The same cursor at an unknown position."""
    assert isinstance(cursor, Tuple)
    if cursor.kind is Zipped:
        return Tuple(tuple(anywhere(builder, part) for part in cursor.items), Zipped)
    position = builder.python_number(Variable(builder.weak_type("i")))
    if (more := cursor.items[4]) is not NONE:
        more = builder.python_number(Variable(builder.number(more).dtype))
    return Tuple((position, *cursor.items[1:4], more), Counting)

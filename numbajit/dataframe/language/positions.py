"""Finds the rows of a group by their positions among those that its mask keeps."""

from __future__ import annotations

import operator
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import lists, nulls, terms
from numbajit.dataframe.language.terms import PlacedTerm, Selection, Term
from numbajit.errors import error
from numbajit.primitives.internal import dtype_of, reject
from numbajit.primitives.memory import local_memory
from numbajit.primitives.records import Record, emit, staged


@staged
def narrowed(rows: Selection, mask: Term) -> Selection:
    return rows.where(mask if rows.mask is None else Term(operator.and_, (rows.mask, mask)))


@staged
def _position(value: Any) -> Any:
    value = value._required() if nulls.may_be_null(value) else value
    if not nulls.is_number(value) or not emit(dtype_of, value).is_integer:
        raise error(TypeError, "In a group, .iloc takes one integer.")
    return emit(int, value)


def place_of(rows: Selection, position: int) -> int:
    length, position = terms.length(rows), _position(position)
    if not -length <= position < length:
        raise IndexError(f"Position {position} is out of range for a group of {length} rows.")
    wanted = position + (length if position < 0 else 0)
    if rows.mask is None:
        return rows.first + wanted
    step = lambda seen, row, place: (seen[0] + 1, place if seen[0] == wanted else seen[1])  # noqa: E731
    return terms.in_turn(rows, step, (0, 0))[1]


def _is_within(row: int, place: int, first: int, last: int) -> bool:
    return first <= place < last


def within(rows: Selection, first: int, last: int) -> Selection:
    return narrowed(rows, PlacedTerm(_is_within, (first, last)))


def sliced(rows: Selection, span: slice) -> Selection:
    if span.step is not None:
        reject(NotImplementedError, "In a udf, a slice of a group's rows cannot have a step.")
    start, count, _ = lists.span(span, terms.length(rows))
    first = place_of(rows, start) if count else 0
    return within(rows, first, place_of(rows, start + count - 1) + 1 if count else 0)


def end_of(owner: Any, name: str, n: int = 5) -> Any:
    """`head` or `tail` of a group or a column."""
    return owner.iloc[:n] if name == "head" else owner.iloc[-n if n else len(owner) :]


class _FilteredSequence(Record):
    """A filtered column in a loop. It looks for each row from the last, and not from the start."""

    _rows: Selection
    _term: Term
    _length: int
    # An array with the position that was last asked for, and its place.
    _cursor: Any

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        rows, reached, place = self._rows, int(self._cursor[0]), int(self._cursor[1])
        step = 1 if position > reached else -1
        while reached != position and rows.first <= place + step < rows.last:
            place += step
            reached += step if terms.holds(rows.mask, terms.row_at(rows, place), place) else 0
        self._cursor[0], self._cursor[1] = reached, place
        return terms.value_at(rows, self._term, place)


def walk(rows: Selection, term: Term) -> _FilteredSequence:
    cursor = local_memory(2, dtypes.int64)
    cursor[0], cursor[1] = -1, rows.first - 1
    return _FilteredSequence(rows, term, terms.length(rows), cursor)

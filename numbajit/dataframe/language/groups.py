"""A group of a frame's rows, as a function sees it."""

from __future__ import annotations

import itertools
import operator
import sys
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import group_series, nulls, terms
from numbajit.dataframe.language.group_series import GroupColumn, filtered
from numbajit.dataframe.language.readers import item
from numbajit.dataframe.language.rows import KEYS, ROW_NAME, Labelled, Unreadable
from numbajit.dataframe.language.strings import refusal
from numbajit.dataframe.language.terms import ColumnTerm, PlacedTerm, Selection, Term
from numbajit.primitives.casts import int64
from numbajit.primitives.internal import ambient, give_up
from numbajit.primitives.records import Record, emit
from numbajit.request import Static


class Groups(Record):
    """A frame's columns, its rows in the order of their groups, and where each group starts."""

    sources: tuple[Any, ...]
    # These are None if the function needs only totals.
    order: Any
    starts: Any

    def group(self, position: int, columns: Static, number: int) -> Group:
        if self.starts is None:
            first, last = 0, emit(int, emit(item, emit(ambient, "totals").integers, 0))
        else:
            first, last = (emit(int, emit(self.starts.get, number + step)) for step in (0, 1))
        rows = Selection(self.order, first, last, Static(itertools.count()))
        return Group(position, columns, self.sources, rows)


def _row_itself(row: int, place: int) -> Any:
    return int64(row)


def _place_of_label(rows: Selection, labels: Term, label: Any) -> int:
    matches = Term(terms.filled, (Term(operator.eq, (labels, label)), False))
    ambient(terms.NEEDS_ORDER)
    if (count := terms.total(rows, matches, dtypes.int64)) == 0:
        raise KeyError("The group has no row with this label.")
    if count > 1:
        give_up(ValueError, "Several rows have this label. Call reset_index(drop=True) first.")
    return terms.best_place(rows, matches, operator.gt)


class Group(Labelled):
    _sources: tuple[Any, ...]
    _rows: Selection

    def _term_of(self, number: int) -> Term:
        kind = Static((self._columns.value[number][1], number))
        return ColumnTerm(kind, (self._sources[number],))

    def _column(self, number: int) -> GroupColumn:
        return GroupColumn(self._term_of(number), self._rows, self._with(self._rows.where(None)))

    def _with(self, rows: Selection) -> Group:
        return Group(self._position, self._columns, self._sources, rows)

    def _has_index(self) -> bool:
        return bool(self._find(KEYS)[0][1].labels[0])

    def _key(self) -> Any:
        _, *labels = self._find(KEYS)[0][1].labels
        columns = (Labelled.__getitem__(self, label) for label in labels)
        keys = (emit(terms.value_at, self._rows, x._term, self._rows.first) for x in columns)
        found = tuple(map(terms.plain, keys))
        return found if len(found) > 1 else found[0]

    def _broadcast(self, value: Any) -> GroupColumn:
        return GroupColumn(Term(nulls.either, (True, value, value)), self._rows, self)

    def _labels_term(self) -> Term:
        """Where a frame has no index, a row's label is its position."""
        [(number, kind)] = self._find(ROW_NAME)
        if isinstance(kind, Unreadable):
            return PlacedTerm(_row_itself, ()) if kind.exception is KeyError else self._refuse(kind)
        return self._term_of(number)

    def _align(self, other: Any) -> None:
        if not isinstance(other, Group):
            raise refusal("A udf cannot align a group's column with a Series from outside.")

    def _locator(self, owner: Any) -> _Locator:
        return _Locator(owner, self, True)

    def __getitem__(self, label: Any) -> Any:
        if isinstance(label, GroupColumn):
            return self._with(filtered(self._rows, label))
        return super().__getitem__(label)

    def __getattr__(self, name: str) -> Any:
        if name in ("loc", "at", "iloc", "iat"):
            return _Locator(self, self, not name.startswith("i"))
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "name" and self._has_index():  # pandas' own, whatever the columns are
            return self._key()
        kind = self._find(name)[0][1]
        if not (isinstance(kind, Unreadable) and kind.exception is KeyError):
            return self[name]
        if name in ("empty", "shape"):
            return self.__len__() == 0 if name == "empty" else _GroupShape(self.__len__())
        if name in ("name", "index"):
            return (
                self._key()
                if name == "name"
                else emit(getattr, GroupColumn(self._labels_term(), self._rows, self), "values")
            )
        if hasattr(getattr(sys.modules.get("pandas"), "DataFrame", None), name):
            advice = " Sort the frame first: its groups keep that order." * name.startswith("sort")
            raise refusal(f"In a udf, a group does not have pandas' .{name}.{advice}")
        return self[name]

    def __len__(self) -> int:
        return emit(terms.length, self._rows)


class _GroupShape(Record):
    _is_staged = True
    _length: int

    def __getitem__(self, axis: Any) -> Any:
        if type(axis) is not int or axis:
            raise refusal("In a udf, a group's shape has only the number of its rows.")
        return self._length


class _Locator(Record):
    """`loc` of a group or of one of its columns, or `iloc` of a group."""

    _is_staged = True
    _owner: Any
    _group: Group
    _by_label: bool

    def __getitem__(self, key: Any) -> Any:
        owner, rows = self._owner, self._owner._rows
        if isinstance(key, tuple) and len(key) == 2 and isinstance(owner, Group) and self._by_label:
            return _Locator(owner[key[1]], self._group, True)[key[0]]
        if isinstance(key, GroupColumn) or (isinstance(key, slice) and key == slice(None)):
            return emit(operator.getitem, owner, key) if isinstance(key, GroupColumn) else owner
        if self._by_label:
            label = key._required() if nulls.may_be_null(key) else key
            place = emit(_place_of_label, rows, self._group._labels_term(), label)
        else:
            place = emit(group_series.place_of, rows, key)
        if isinstance(owner, Group):
            return _GroupRow(owner, place)
        return emit(terms.value_at, rows, owner._term, place)


class _GroupRow(Record):
    _is_staged = True
    _group: Group
    _place: int

    def __getitem__(self, label: Any) -> Any:
        column = Labelled.__getitem__(self._group, label)
        return emit(terms.value_at, column._rows, column._term, self._place)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

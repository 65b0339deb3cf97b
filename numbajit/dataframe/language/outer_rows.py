"""The rows of a Series or a frame from outside, which a kernel goes through like a group."""

from __future__ import annotations

import operator
from typing import Any

from numbajit.cache import tables as families
from numbajit.dataframe.language import group_series, lists, positions, terms
from numbajit.dataframe.language.group_series import GroupColumn
from numbajit.dataframe.language.strings import refusal
from numbajit.dataframe.language.tables import held
from numbajit.dataframe.language.terms import PlacedTerm, Selection
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import Record, emit


class _InOrder(Record):
    def get(self, place: int) -> int:
        return place


def _item(row: int, place: int, items: Any) -> Any:
    return items[row]


def _require_one_index(is_same: bool) -> None:
    if not is_same:
        give_up(ValueError, "Two Series from outside have different indices. Align them first.")


class OuterRows(Record):
    _is_staged = True
    _table: Any
    _selection: Selection
    _is_sliced: bool = False

    @classmethod
    def of(cls, table: Any, length: Any) -> OuterRows:
        return cls(table, Selection(_InOrder(), 0, length, held(None)))

    def column(self, series: Any) -> GroupColumn:
        return GroupColumn(PlacedTerm(_item, (series._items(),)), self._selection, self)

    def _with(self, rows: Selection, is_sliced: bool) -> Any:
        found = OuterRows(self._table, rows, is_sliced)
        return found.column(self._table) if self._table._family.value == families.SERIES else found

    def selected(self, mask: Any) -> Any:
        mask = mask._as_column() if hasattr(type(mask), "_as_column") else mask
        self._align(mask._group)
        return self._with(group_series.filtered(self._selection, mask), self._is_sliced)

    def sliced(self, span: slice) -> Any:
        rows = self._selection
        first, count, _ = emit(lists.span, span, rows.last)
        return self._with(Selection(rows.order, first, first + count, rows.sites), True)

    def _align(self, other: Any) -> None:
        if not isinstance(other, OuterRows) or (
            (self._is_sliced or other._is_sliced)
            and not terms.is_same(self._selection.where(None), other._selection.where(None))
        ):
            raise refusal("A udf cannot align columns that have different rows.")
        if self._table._expression is not other._table._expression:
            emit(_require_one_index, self._table._has_index_of(other._table))

    def _has_index(self) -> bool:
        return True

    def _labels_term(self) -> PlacedTerm:
        return PlacedTerm(_item, (self._table._labels(),))

    def _locator(self, owner: Any) -> Any:
        raise refusal("In a udf, what is computed from an outer Series has no loc. Use [] or iloc.")

    def __len__(self) -> Any:
        return emit(terms.length, self._selection)

    def __bool__(self) -> Any:
        raise refusal("A frame is neither true nor false. Use .empty.")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str | int):
            return self.column(emit(operator.getitem, self._table, key))
        if not isinstance(key, GroupColumn) and not hasattr(type(key), "_as_column"):
            raise refusal("Of the rows that a udf has selected, it can take one column at a time.")
        return self.selected(key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("empty", "shape"):
            width = emit(getattr, self._table, "shape")[1]
            return self.__len__() == 0 if name == "empty" else (self.__len__(), width)
        if name == "iloc":
            return _SelectedRows(self)
        if name == "index":
            return emit(getattr, GroupColumn(self._labels_term(), self._selection, self), "values")
        found = emit(getattr, self._table, name)
        if getattr(type(found), "_items", None) is None or found._family.value != families.SERIES:
            raise refusal(f"In a udf, the rows that a condition selects have no '{name}'.")
        return self.column(found)


class _SelectedRows(Record):
    """`iloc`, and then one of its rows."""

    _is_staged = True
    _rows: OuterRows
    _place: Any = None

    def __getitem__(self, key: Any) -> Any:
        rows = self._rows
        if self._place is None:
            return _SelectedRows(rows, emit(positions.place_of, rows._selection, key))
        term = rows.column(rows._table._as_in_a_row(key))._term
        return emit(terms.value_at, rows._selection, term, self._place)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

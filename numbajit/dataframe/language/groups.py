"""A group of a frame's rows, as a function sees it."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import containers, nulls, positions, terms
from numbajit.dataframe.language.group_series import GroupColumn, filtered
from numbajit.dataframe.language.readers import item
from numbajit.dataframe.language.rows import KEYS, LABELS, ROW_NAME, Labelled, Unreadable, is_label
from numbajit.dataframe.language.series import Series
from numbajit.dataframe.language.strings import refusal
from numbajit.dataframe.language.terms import ColumnTerm, PlacedTerm, Selection, Term
from numbajit.dataframe.schema import ColumnType
from numbajit.primitives.casts import int64
from numbajit.primitives.internal import ambient, give_up
from numbajit.primitives.records import Changed, Record, emit
from numbajit.request import Static


class Groups(Record):
    """A frame's columns, its rows in the order of their groups, and where each group starts."""

    sources: tuple[Any, ...]
    # These are None if the function needs only totals.
    order: Any
    starts: Any

    def group(self, position: int, columns: Static, number: int) -> Group:
        if self.starts is None:
            first, last = 0, emit(int, emit(item, emit(ambient, "totals").arrays[0], 0))
        else:
            first, last = (emit(int, emit(self.starts.get, number + step)) for step in (0, 1))
        rows = Selection(self.order, first, last, Static(itertools.count()))
        return Group(position, columns, self.sources, rows)


_SINGLE_VALUES = nulls.Nullable, nulls.NonNumeric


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
    _if_paths_differ = (
        "{} is a group that is filtered, or assigned a column, under a condition or in a loop. "
        "Do it on every path, as in g[name] = g[name].mask(condition, value)."
    )
    _sources: tuple[Any, ...]
    _rows: Selection
    # The label and the term of each column that the function has assigned.
    _assigned: tuple[tuple[Any, Term], ...] = ()
    _identity: int = 0

    def _term_of(self, number: int) -> Term:
        kind = Static((self._columns.value[number][1], number))
        return ColumnTerm(kind, (self._sources[number],))

    def _column(self, number: int) -> GroupColumn:
        return self._column_of(self._term_of(number))

    def _column_of(self, term: Term) -> GroupColumn:
        return GroupColumn(term, self._rows, self._with(self._rows.where(None)))

    def _with(self, rows: Selection) -> Group:
        parts = self._position, self._columns, self._sources, rows, self._assigned
        return Group(*parts, containers.new_identity())

    def _all_labels(self) -> tuple[Any, ...]:
        """As in pandas, a group does not list its keys among its columns."""
        [(_, found), (_, keys)] = self._find(LABELS, KEYS)
        labels = self._refuse(found) if isinstance(found, Unreadable) else found.labels
        self._find(*(own := [label for label in labels if label not in keys.labels[1:]]))
        return tuple(dict.fromkeys([*own, *dict(self._assigned)]))

    def _series(self) -> Any:
        raise refusal("A udf cannot return a group. Return one column, and assign it to the frame.")

    def _has_index(self) -> bool:
        return bool(self._find(KEYS)[0][1].labels[0])

    def _key(self) -> Any:
        _, *labels = self._find(KEYS)[0][1].labels
        columns = (Labelled.__getitem__(self, label) for label in labels)
        keys = (emit(terms.value_at, self._rows, x._term, self._rows.first) for x in columns)
        found = tuple(map(terms.plain, keys))
        return found if len(found) > 1 else found[0]

    def _broadcast(self, value: Any) -> GroupColumn:
        return self._column_of(Term(nulls.either, (True, value, value)))

    def _labels_term(self) -> Term:
        """Where a frame has no index, a row's label is its position."""
        [(number, kind)] = self._find(ROW_NAME)
        if isinstance(kind, ColumnType):
            return self._term_of(number)
        if not self._has_index():
            return PlacedTerm(_row_itself, ())
        if kind is None or kind.exception is KeyError:
            raise refusal("A udf cannot read cuDF's index. Use argmin(), argmax() and iloc.")
        return self._refuse(kind)

    def _align(self, other: Any) -> None:
        if not isinstance(other, Group):
            raise refusal("A udf cannot align a group's column with a Series from outside.")

    def _locator(self, owner: Any) -> _Locator:
        return _Locator(owner, self, True)

    def __getitem__(self, label: Any) -> Any:
        if isinstance(label, GroupColumn):
            return self._with(filtered(self._rows, label))
        if isinstance(label, slice):
            return self._with(emit(positions.sliced, self._rows, label))
        if getattr(type(label), "_is_list", False):
            raise refusal("In a udf, a group gives one column at a time, and not a list of them.")
        if is_label(label) and label in dict(self._assigned):
            return self._column_of(dict(self._assigned)[label])
        return super().__getitem__(label)

    def __setitem__(self, label: Any, value: Any) -> Changed:
        is_single = not isinstance(value, Record | tuple) or isinstance(value, _SINGLE_VALUES)
        column = self._broadcast(value) if is_single else value
        if not (is_label(label) and isinstance(column, GroupColumn)):
            raise refusal("In a udf, assign a group a column or one value, under a constant name.")
        column._refuse_scalar_functions()
        self._align(column._group)
        if not (column._rows.mask is None or terms.is_same(column._rows.mask, self._rows.mask)):
            raise refusal("In a udf, a group cannot be assigned a filtered column. Use where().")
        assigned = tuple((dict(self._assigned) | {label: column._term}).items())
        parts = self._position, self._columns, self._sources, self._rows
        return Changed(Group(*parts, assigned, self._identity))

    def __getattr__(self, name: str) -> Any:
        if name in ("loc", "at", "iloc", "iat"):
            return _Locator(self, self, not name.startswith("i"))
        if name.startswith("__"):
            raise AttributeError(name)
        pandas_own = getattr(getattr(sys.modules.get("pandas"), "DataFrame", None), name, None)
        # These hide a column of their name. A method does too, but is of no use as a column.
        is_property = name == "name" or not (pandas_own is None or callable(pandas_own))
        is_column = name in dict(self._assigned) or not (
            isinstance(kind := self._find(name)[0][1], Unreadable) and kind.exception is KeyError
        )
        if is_column and not (is_property and self._has_index()):
            return self[name]
        if name in ("head", "tail"):
            return functools.partial(positions.end_of, self, name)
        if name == "copy":
            return functools.partial(Group._with, self, self._rows)
        if name in ("empty", "shape"):
            return self.__len__() == 0 if name == "empty" else _GroupShape(self.__len__())
        if name in ("name", "index"):
            return (
                self._key()
                if name == "name"
                else emit(getattr, GroupColumn(self._labels_term(), self._rows, self), "values")
            )
        if pandas_own is not None:
            advice = " Sort the frame first: its groups keep that order." * name.startswith("sort")
            advice += f" For the column, write group['{name}']." * is_column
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

    def __setitem__(self, key: Any, value: Any) -> Any:
        raise refusal("In a udf, assign a whole column: g[name] = g[name].mask(condition, value).")

    def __getitem__(self, key: Any) -> Any:
        owner, rows = self._owner, self._owner._rows
        if isinstance(key, tuple) and len(key) == 2 and isinstance(owner, Group) and self._by_label:
            if getattr(type(key[1]), "_is_list", False):
                return self[key[0]][key[1]]
            return _Locator(owner[key[1]], self._group, True)[key[0]]
        if isinstance(key, GroupColumn) or (isinstance(key, slice) and key == slice(None)):
            return emit(operator.getitem, owner, key) if isinstance(key, GroupColumn) else owner
        if isinstance(key, slice):
            if self._by_label:
                raise refusal("In a udf, a group's loc takes no slice. Use a condition, or iloc.")
            return owner[key]
        if self._by_label:
            label = key._required() if nulls.may_be_null(key) else key
            place = emit(_place_of_label, rows, self._group._labels_term(), label)
        else:
            place = emit(positions.place_of, rows, key)
        if isinstance(owner, Group):
            return _GroupRow(owner, place)
        return emit(terms.value_at, rows, owner._term, place)


class _GroupRow(Record):
    _is_staged = True
    _group: Group
    _place: int

    def __getitem__(self, label: Any) -> Any:
        if getattr(type(label), "_is_list", False):
            return self._series(containers.to_tuple(label))
        column = self._group[label] if is_label(label) else Labelled.__getitem__(self._group, label)
        return emit(terms.value_at, column._rows, column._term, self._place)

    def _series(self, labels: Any = None) -> Series:
        labels = labels or self._group._all_labels()
        values = tuple(self[label] for label in labels)
        return Series(labels, values, (True,) * len(values), containers.new_identity())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        pandas_own = getattr(getattr(sys.modules.get("pandas"), "Series", None), name, None)
        if pandas_own is None or callable(pandas_own) or not self._group._has_index():
            return self[name]
        if name == "name":
            return emit(terms.value_at, self._group._rows, self._group._labels_term(), self._place)
        raise refusal(f"In a udf, a group's row has no .{name}. For a column, write row['{name}'].")

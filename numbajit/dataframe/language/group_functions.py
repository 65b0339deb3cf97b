"""NumPy's functions of a group's column, its `values`, and its `dt` and `str`."""

from __future__ import annotations

import functools
import math
import operator
import re
from typing import Any

import numpy as np

from numbajit.dataframe.language import containers, group_statistics, group_windows, nulls, terms  # noqa: F401
from numbajit.dataframe.language.group_series import ColumnByPosition, GroupColumn
from numbajit.dataframe.language.strings import extends, refusal
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import dtype_of, give_up
from numbajit.primitives.records import Record, emit, staged

_PREDICATES = re.compile(r"startswith|endswith|contains|is\w+")


def _unless_missing(column: GroupColumn, result: Any) -> Any:
    """NumPy skips nothing."""
    if not column.isna().any():
        return result
    if isinstance(column._sample, Record) or dtype_of(result).kind != "f":
        give_up(TypeError, "NumPy cannot reduce a column with nulls. Use the column's own method.")
    return result * math.nan


def _average(column: GroupColumn, *, weights: Any = None) -> Any:
    if weights is None:
        return _unless_missing(column, column.mean())
    weights = _column_of(weights)
    if (total := weights.sum()) == 0 and not weights.isna().any():
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    products = column * weights
    return _unless_missing(products, products.sum() / total)


def _dot(column: Any, other: Any) -> Any:
    products = column * _column_of(other)
    if dtype_of(terms.plain(products._sample)).kind == "b":
        return products.any()
    return _unless_missing(products, cast(products.sum(), dtype_of(terms.plain(products._sample))))


def _set_of(column: GroupColumn) -> Any:
    """A set is searched item by item, so it is quicker to hash the column. Each NaN is an item."""
    sample = terms.plain(column._sample)
    if column._rows.sites.value is None or nulls.is_float(sample):
        return containers.to_set(column)
    return containers.Set(column.unique()._items, containers.new_identity())


@staged
def _column_of(values: Any) -> GroupColumn:
    column = values._series if isinstance(values, _ColumnValues) else values
    if not isinstance(column, GroupColumn):
        raise refusal("In a udf, a group's column is weighted only by another of its columns.")
    return column


# These call a Series' own method, which skips what is missing.
_METHODS: dict[Any, Any] = {
    getattr(np, name): getattr(GroupColumn, name)
    for name in ("sum", "prod", "mean", "min", "max", "any", "all")
}
_METHODS[np.std] = lambda column, *, ddof=0: column.std(ddof)
_METHODS[np.var] = lambda column, *, ddof=0: column.var(ddof)
_ON_VALUES: dict[Any, Any] = {
    np.median: lambda column: column.median(),
    np.quantile: lambda column, q: column.quantile(q),
    np.percentile: lambda column, q: column.quantile(group_statistics.one_quantile(q) / 100),
}
_SKIPPING = {
    getattr(np, "nan" + f.__name__, None): method for f, method in (_METHODS | _ON_VALUES).items()
}


@staged
def _on_values(method: Any, column: GroupColumn, /, *arguments: Any, **keywords: Any) -> Any:
    return emit(_unless_missing, column, emit(method, column, *arguments, **keywords))


@staged
def _of_the_column(function: Any, values: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return emit(function, values._series, *arguments, **keywords)


def chosen(target: Any, first: Any) -> Any:
    """What to call in place of one of NumPy's reductions of a column, or None."""
    is_array = isinstance(first, _ColumnValues)
    if not (is_array or isinstance(first, GroupColumn)):
        return None
    found = {np.average: _average, np.dot: _dot, set: _set_of}.get(target) or _SKIPPING.get(target)
    if method := _ON_VALUES.get(target) or (is_array and _METHODS.get(target)):
        found = functools.partial(_on_values, method)
    found = found or _METHODS.get(target)
    return functools.partial(_of_the_column, found) if found and is_array else found


class _ColumnValues(ColumnByPosition):
    """A column as a NumPy array."""

    def _like(self, column: GroupColumn) -> _ColumnValues:
        return _ColumnValues(column)

    def tolist(self) -> Any:
        return containers.to_list(self)

    @staged
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if getattr(np, name, None) not in _METHODS:
            raise refusal(f"In a udf, a column's values have no '{name}'. Use the column itself.")
        return functools.partial(_on_values, _METHODS[getattr(np, name)], self._series)


def _called(value: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    if name == "contains":
        return arguments[0] in value
    return len(value) if name == "len" else getattr(value, name)(*arguments)


class _Accessor(Record):
    """`dt` or `str`."""

    _is_staged = True
    _column: GroupColumn
    _name: str | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        column = self._column
        kind = type(terms.plain(emit(getattr, column, "_sample")))
        if isinstance(getattr(kind, name, None), property) or name == "weekday":
            return column._of(getattr, column, "day_of_week" if name == "weekday" else name)
        if name == "date":
            return column._of(_called, column, name, ())
        if name in ("contains", "len") or (hasattr(kind, name) and name not in ("count", "join")):
            return _Accessor(column, name)
        raise refusal(f"In a udf, a column's dt and str have no '{name}'.")

    def __call__(self, /, *arguments: Any, regex: bool = True, na: Any = None) -> Any:
        column, name = self._column, self._name or ""
        is_plain = (
            arguments
            and isinstance(arguments[0], str)
            and not {*arguments[0]} & {*".^$*+?{}[]\\|()"}
        )
        if name == "contains" and (len(arguments) != 1 or (regex and not is_plain)):
            raise refusal("A udf cannot use regular expressions. Pass regex=False.")
        found = column._of(_called, column, name, arguments)
        if not _PREDICATES.fullmatch(name):
            return found
        # A comparison gives each library's answer for a blank.
        return emit(operator.eq, found, True) if na is None else found._of(terms.filled, found, na)


@extends
class _Views(GroupColumn):
    @property
    def values(self) -> _ColumnValues:
        return _ColumnValues(self)

    def to_numpy(self) -> _ColumnValues:
        return _ColumnValues(self)

    def tolist(self) -> Any:
        return containers.to_list(self)

    to_list = tolist

    def unique(self) -> Any:
        if self._rows.sites.value is not None:
            return containers.to_list(self.drop_duplicates())
        # The rows of an outer Series have no memory for a hash table.
        return containers.to_list(containers.to_set(self)._items)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def dt(self) -> _Accessor:
        return _Accessor(self)

    str = dt

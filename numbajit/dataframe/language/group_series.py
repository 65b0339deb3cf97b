"""One column of a group, with the methods of a pandas Series."""

from __future__ import annotations

import functools
import importlib
import math
import operator
from typing import Any

from numbajit.dataframe.language import nulls, positions, readers, terms
from numbajit.dataframe.language.formatting import computed, to_string
from numbajit.dataframe.language.group_reductions import Reductions, comparable, or_missing
from numbajit.dataframe.language.terms import (
    ColumnTerm,
    ScalarTerm,
    Selection,
    Term,
    at,
    plain,
    value_at,
)
from numbajit.dataframe.language.times import Timestamp
from numbajit.errors import error
from numbajit.primitives.casts import cast, float64
from numbajit.primitives.internal import (
    ambient,
    dtype_of,
    give_up,
)
from numbajit.primitives.records import PROPAGATING_FUNCTIONS, Record, emit, fields_of, staged
from numbajit.request import Static

_ORDERINGS = operator.lt, operator.le, operator.gt, operator.ge
_OF_SCALARS = int, float, complex, min, max
_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
# The methods that stand for operators.
_OPERATORS = {name: getattr(operator, name) for name in _ARITHMETIC}
_OPERATORS |= {each.__name__: each for each in nulls.COMPARISONS} | {"div": operator.truediv}


@staged
def filtered(rows: Selection, mask: Any) -> Selection:
    if not isinstance(mask, GroupColumn):
        raise error(TypeError, terms.NOT_A_CONDITION)
    return positions.narrowed(rows, mask._term)


class ColumnByPosition(Record):
    _series: GroupColumn

    def __len__(self) -> int:
        return len(self._series)

    def __contains__(self, item: Any) -> bool:
        return self._series._of(_is_among, self._series, (item,)).any()

    def __getitem__(self, position: int) -> Any:
        column, rows = self._series, self._series._rows
        if isinstance(position, slice):
            return self._like(
                GroupColumn(column._term, positions.sliced(rows, position), column._group)
            )
        return value_at(rows, column._term, positions.place_of(rows, position))

    def _sequence(self) -> Any:
        rows = self._series._rows
        return self if rows.mask is None else positions.walk(rows, self._series._term)

    def _like(self, column: GroupColumn) -> Any:
        return column


def _divided(function: Any, first: Any, second: Any) -> Any:
    """pandas gives floats for integers if any divisor is zero, which no row can tell."""
    exact = function(first, second)
    if abs(float(exact)) > 2.0**53:
        give_up(
            OverflowError,
            "In a group, // and % of two columns give float64, which this result does not fit.",
        )
    return float64(exact) if second else function(float64(first), float64(second))


def _divisor(number: Any) -> Any:
    if number == 0:
        give_up(ZeroDivisionError, "A group's column of integers is divided by zero.")
    return number


def _code_of(source: Any, kind: Any, category: Any) -> int:
    for code in range(kind.value.categories):
        if plain(_category(source, kind, code)) == category:
            return code
    raise TypeError("An ordered categorical is compared with a value that is not a category.")


@staged
def _category(source: Any, kind: Static, code: int) -> Any:
    return readers.read(source.categories, kind.value, code)


def _unless(value: Any, condition: Any, other: Any, keeps: bool) -> Any:
    is_kept = terms.filled(condition, False) == keeps
    return or_missing(value, is_kept) if other is None else value if is_kept else other


def _clipped(value: Any, lower: Any, upper: Any) -> Any:
    value = value if lower is None else nulls.choose(value < lower, lower, value)
    return value if upper is None else nulls.choose(value > upper, upper, value)


def _converted(value: Any, dtype: Any) -> Any:
    converted = cast(value, dtype)
    if _drops_a_fraction(plain(value), plain(converted)) and not terms.filled(
        math.isfinite(value), True
    ):
        raise ValueError("Cannot convert NaN or inf to an integer. Use fillna() first.")
    return converted


@staged
def _drops_a_fraction(value: Any, converted: Any) -> bool:
    return nulls.is_float(value) and emit(dtype_of, converted).is_integer


def _is_among(value: Any, values: Any) -> bool:
    return nulls.is_present(value) and bool(plain(value) in values)


class GroupColumn(Reductions):
    @staged
    def _of(self, function: Any, /, *arguments: Any) -> GroupColumn:
        for other in (x._group for x in arguments if isinstance(x, GroupColumn)):
            self._group._align(other)
        masks = [each._rows.mask for each in arguments if isinstance(each, GroupColumn)]
        if not all(terms.is_same(mask, self._rows.mask) for mask in masks):
            message = "These columns are filtered differently. Filter the group: g[condition]."
            raise error(ValueError, message)
        operands = tuple(
            each._term if isinstance(each, GroupColumn) else each for each in arguments
        )
        return GroupColumn(Term(function, operands), self._rows, self._group)

    @staged
    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if function in (min, max) and len(arguments) == 1 and not keywords:
            return emit(getattr(GroupColumn, function.__name__), self)
        if getattr(function, "__name__", "") == "join":
            return emit(function, arguments[0], emit(self._sequence))
        arguments = tuple(
            x._as_column() if hasattr(type(x), "_as_column") else x for x in arguments
        )
        if function in nulls.COMPARISONS:
            arguments = tuple(map(self._as_a_time, arguments))
        if (
            function in _ORDERINGS
            and isinstance(column := self._term, ColumnTerm)
            and column.kind.categories
        ):
            source, kind = column.operands[0], Static(column.kind)
            arguments = tuple(
                GroupColumn(comparable(x._term), x._rows, x._group)
                if isinstance(x, GroupColumn)
                else emit(_code_of, source, kind, x)
                for x in arguments
            )
        elif function in (operator.floordiv, operator.mod):
            samples = [
                emit(getattr, x, "_sample") if isinstance(x, GroupColumn) else x for x in arguments
            ]
            if all(nulls.is_number(x) and emit(dtype_of, x).is_integer for x in samples):
                if isinstance(arguments[1], GroupColumn):
                    return self._of(_divided, function, *arguments)
                arguments = arguments[0], emit(_divisor, arguments[1])
        found = self._of(
            functools.partial(function, **keywords) if keywords else function, *arguments
        )
        if (
            function in _OF_SCALARS
            or function in PROPAGATING_FUNCTIONS
            or getattr(function, "__module__", "") == "math"
        ):
            return GroupColumn(ScalarTerm(*fields_of(found._term)), self._rows, self._group)
        parts = terms.parts_of(found._term) + terms.parts_of(self._term)
        kinds = [part.kind for part in parts if isinstance(part, ColumnTerm)]
        has_na = any(kind.nullable and not kind.compares_as_nan for kind in kinds)
        if (
            function in nulls.COMPARISONS
            and any(kind.compares_as_nan for kind in kinds)
            and not has_na
        ):
            return found._of(terms.filled, found, function is operator.ne)
        return found

    @staged
    def _as_a_time(self, value: Any) -> Any:
        """pandas reads a string that it compares with timestamps."""
        if not isinstance(value, str) or not isinstance(
            sample := plain(emit(getattr, self, "_sample")), Timestamp
        ):
            return value
        return computed(importlib.import_module("pandas").Timestamp, value, tz=sample._clock.zone)

    @staged
    def __contains__(self, item: Any) -> Any:
        """As in pandas, this looks in the index, if there is one."""
        labels = self._group._labels_term() if self._group._has_index() else self._term
        return emit(
            operator.contains, ColumnByPosition(GroupColumn(labels, self._rows, self._group)), item
        )

    @staged
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _OPERATORS:
            return functools.partial(_OPERATORS[name], self)
        if name in ("head", "tail"):
            return functools.partial(positions.end_of, self, name)
        message = f"In a udf, a column of a group or of an outer frame has no '{name}'."
        raise error(AttributeError, f"{message} See the manual's page on groups for what it has.")

    @staged
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return emit(operator.getitem, ColumnByPosition(self), key)
        # A constant integer is more often meant as a position, for which the error has advice.
        is_label = not isinstance(key, GroupColumn | int) and hasattr(type(self._group), "_key")
        if is_label and self._group._has_index():
            return self._group._locator(self)[key]
        return GroupColumn(self._term, filtered(self._rows, key), self._group)

    @property
    def loc(self) -> Any:
        return self._group._locator(self)

    @staged
    def __bool__(self) -> bool:
        raise error(TypeError, "A group's column is neither true nor false. Use .any() or .all().")

    def isna(self) -> GroupColumn:
        return self._of(nulls.is_missing, self)

    def notna(self) -> GroupColumn:
        return self._of(nulls.is_present, self)

    isnull, notnull = isna, notna

    def dropna(self) -> GroupColumn:
        return self[self.notna()]

    def fillna(self, value: Any) -> GroupColumn:
        return self._of(terms.filled, self, value)

    def where(self, cond: GroupColumn, other: Any = None) -> GroupColumn:
        return self._of(_unless, self, cond, other, True)

    def mask(self, cond: GroupColumn, other: Any = None) -> GroupColumn:
        return self._of(_unless, self, cond, other, False)

    def clip(self, lower: Any = None, upper: Any = None) -> GroupColumn:
        return self._of(_clipped, self, lower, upper)

    def between(self, left: Any, right: Any) -> Any:
        return (self >= left) & (self <= right)

    def isin(self, values: Any) -> GroupColumn:
        return self._of(_is_among, self, values)

    def abs(self) -> Any:
        return abs(self)

    def astype(self, dtype: Any) -> Any:
        return self._of(to_string, self) if dtype is str else self._of(_converted, self, dtype)

    def __len__(self) -> int:
        return terms.length(self._rows)

    @property
    def size(self) -> int:
        return len(self)

    @property
    def empty(self) -> bool:
        return len(self) == 0

    @property
    def iloc(self) -> ColumnByPosition:
        return ColumnByPosition(self)

    iat = iloc

    def item(self) -> Any:
        if len(self) != 1:
            raise ValueError("item() needs exactly one value.")
        return self.iloc[0]

    def _sequence(self) -> Any:
        return ColumnByPosition(self)._sequence()

    @staged
    def _refuse_scalar_functions(self) -> None:
        for part in terms.parts_of(self._term):
            if isinstance(part, ScalarTerm):
                message = "A column is used where one value is needed, as in float() or a format."
                raise error(TypeError, f"{message} Reduce it, or use .iloc[0] or .astype().")

    def _for_each_row(self, use: Any) -> None:
        """Give `use` the calling thread's share of the rows, each with its value."""
        ambient(terms.NEEDS_ORDER)

        def step(state: int, row: int, place: int) -> int:
            use(row, at(self._term, row, place))
            return state

        terms.shared_out(self._rows, step, 0)

"""An argument of a `udf`: its role, and the columns that have been read from it."""

from __future__ import annotations

import difflib
import enum
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.cache.tables import family_of
from numbajit.dataframe import columns, libraries, schema
from numbajit.dataframe.columns import Column
from numbajit.dataframe.data import Data, is_a
from numbajit.dataframe.language import (
    nulls,
    outputs,
    readers,
    rows,
    strings,
    unions,
)
from numbajit.dataframe.language.dialect import DIALECT
from numbajit.dataframe.language.groups import Groups
from numbajit.dataframe.language.readers import ChunkReader, OneString, Placeholder, Same
from numbajit.dataframe.language.rows import Labels, UdfParameter, Unreadable
from numbajit.dataframe.results import CallOptions
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import Error, error
from numbajit.request import ScalarSpec, Static
from numbajit.runtime import operands
from numbajit.runtime.plan import Scalar

_MOST_LISTED = 20
NO_COLUMN = "There is no column"


class Argument:
    """One argument: what the compiler knows of it, and what a probe or a launch passes."""

    def __init__(
        self, value: Any, subject: str, keyword: str | None, is_constant: bool, may_be_data: bool
    ) -> None:
        self.value, self.subject, self.keyword = value, subject, keyword
        self.is_constant = is_constant
        self.data = libraries.data_of(value) if may_be_data and not is_constant else None
        self.columns: dict[Any, Column | Unreadable | Labels] = {}

    def read(self, label: Any, options: CallOptions, is_python: bool) -> None:
        """Add a column to `columns`. If a frame cannot give it, add the reason."""
        assert self.data is not None
        try:
            self.columns[label] = self._found(self.data, label, options, is_python)
        except Error as refusal:
            if not self.data.is_frame:
                raise
            self.columns[label] = Unreadable(type(refusal).__bases__[-1], refusal.args[0])

    def _found(self, data: Data, label: Any, options: CallOptions, is_python: bool) -> Any:
        if label == rows.KEYS:
            return Labels((data.index is not None, *(options.keys or ())))
        if data.is_frame and (found := _other_than_a_column(data, label)):
            return found
        if label == rows.ROW_NAME:
            return data.row_names(is_python) or absence(data, "name")
        subject = f"The column {label!r}" if data.is_frame else self.subject
        if is_python:
            column = data.python_column(label, subject)
        else:
            column = data.column(label, subject, options.keys is not None)
        if options.expects_nulls and data.may_have_nulls(label):
            return column._replace(kind=column.kind._replace(nullable=True))
        return column

    def parameter(self, role: str, strings_are_constant: bool, is_python: bool) -> UdfParameter:
        def made(role: str, about: Any = None) -> UdfParameter:
            return UdfParameter(role, about, self.keyword)

        if self.data is not None:
            found = tuple(
                (n, c.kind if isinstance(c, Column) else c) for n, c in self.columns.items()
            )
            return made(role, found) if self.data.is_frame else made(rows.VALUE, found[0][1])
        value = self.value
        if is_python and isinstance(value, enum.Enum):
            return made(rows.CONSTANT, Static(value))
        if family := family_of(value):
            return made(rows.TABLE, family)
        if isinstance(value, str) and not (self.is_constant or strings_are_constant):
            return made(rows.VALUE, schema.STRINGS)
        if isinstance(time := DIALECT.adopted(value), nulls.NonNumeric) and not self.is_constant:
            has_class = is_python and "_clock" in time._fields
            seen_as = schema.TIMES_SEEN_AS.get(type(value).__module__) if has_class else None
            return made(rows.VALUE, outputs.kind_of(time)._replace(seen_as=seen_as))
        if is_python and (time is nulls.NA or value is np.nan):
            blank = unions.name_of_blank(value)
            return made(rows.VALUE, ColumnType(schema.UNTYPED, dtypes.float64, blank=blank))
        if not self.is_constant and (spec := operands.scalar_spec(value, self.subject)):
            return made(rows.NUMBER, (spec.dtype, spec.weak))
        is_static = isinstance(value, str | tuple | frozenset) or operands.is_always_static(value)
        if self.is_constant or is_static or nulls.is_null(time):
            return made(
                rows.CONSTANT, operands.static(time if time is nulls.NA else value, self.subject)
            )
        advice = "Pass a column, a frame, a number, a string, a time, a table, or a tuple."
        if is_a(value, "polars", "LazyFrame", "Expr"):
            advice = "Collect it first, or call the udf from map_batches()."
        message = f"{self.subject} has the type {type(value).__name__}, which a udf cannot take."
        raise error(TypeError, f"{message} {advice}")

    def example(self, parameter: UdfParameter) -> Any:
        """What a probe passes, which has nothing but types."""
        if parameter.role == rows.VALUE:
            return readers.placeholder(parameter.about)
        if parameter.role == rows.NUMBER:
            return Scalar(0, ScalarSpec(*parameter.about))
        if parameter.role in (rows.CONSTANT, rows.TABLE):
            return None
        sources = tuple(
            readers.placeholder(kind) if isinstance(kind, ColumnType) else None
            for _, kind in parameter.about
        )
        numbers = Placeholder(dtypes.int64)
        return sources if parameter.role == rows.ROW else Groups(sources, numbers, numbers)

    def scalar(self, parameter: UdfParameter, device: int) -> Any:
        """What a launch passes for an argument that is the same in every row."""
        if parameter.role != rows.VALUE:
            return self.value if parameter.role == rows.NUMBER else None
        if isinstance(self.value, str):
            encoded = columns.placed(strings.encoded(self.value), device)
            return ChunkReader(OneString(columns.start_of(encoded), len(encoded) - 1))
        if parameter.about.family == schema.UNTYPED:
            return None
        time = DIALECT.adopted(self.value)
        return ChunkReader(Same(np.int64(getattr(time, time._fields[0]))))


def _other_than_a_column(frame: Data, label: Any) -> Unreadable | Labels | None:
    if label in (rows.ROW_NAME, rows.VARYING_NAMES):
        return None if label == rows.ROW_NAME else Labels(())
    if label == rows.LABELS:
        if all(map(rows.is_label, labels := tuple(frame.labels()))):
            return Labels(labels)
        return Unreadable(TypeError, "To use a whole row, label its columns with strings or ints.")
    if (problem := absence(frame, label)) and problem.exception is KeyError:
        start = label if isinstance(label, tuple) else (label,)
        labels = tuple(
            x for x in frame.labels() if isinstance(x, tuple) and x[: len(start)] == start
        )
        return Labels(labels) if labels else problem
    return problem


def absence(frame: Data, label: Any) -> Unreadable | None:
    if (count := frame.count(label)) == 1:
        return None
    if count:
        return Unreadable(
            ValueError, f"The frame has {count} columns named {label!r}. Rename some."
        )
    labels = list(frame.labels())
    close = difflib.get_close_matches(str(label), list(map(str, labels)), n=1)
    listed = ", ".join(map(repr, labels[:_MOST_LISTED])) or "none"
    more = f" and {len(labels) - _MOST_LISTED} more" * (len(labels) > _MOST_LISTED)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return Unreadable(KeyError, f"{NO_COLUMN} {label!r}. The frame has {listed}{more}.{hint}")

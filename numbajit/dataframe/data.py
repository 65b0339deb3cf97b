"""The base of each library's adapter, which reads its columns through pyarrow by default."""

from __future__ import annotations

import datetime
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit.arrays.view import HOST
from numbajit.dataframe import arrow_c, columns, grouping, schema
from numbajit.dataframe.arrow_c import ArrowArray
from numbajit.dataframe.columns import Column
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.language import modes, unions
from numbajit.dataframe.language.outputs import LIST, UNION, VALUE
from numbajit.dataframe.results import CallOptions, Computed, ResultColumn


class Data:
    """A column or a frame. `None` is the label of a column's only self."""

    # What names its rows, if anything does.
    index: Any = None
    # For mode="python": whose values a function gets, and the name of its blank.
    library, blank = modes.ARROW, unions.NONE

    @property
    def row_blank(self) -> str | None:
        """As `modes.row_blank` gives it."""
        return None

    def __init__(self, value: Any, is_frame: bool = False) -> None:
        self.value, self.is_frame = value, is_frame
        # The dtypes of the columns that have been read, if the result's depends on them.
        self.dtypes: list[Any] = []

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return True

    @property
    def device(self) -> int:
        return HOST

    @property
    def needs_long_offsets(self) -> bool:
        """Whether it would have to convert a result's strings if their offsets had 32 bits."""
        return False

    def labels(self) -> Sequence[Any]:
        raise NotImplementedError

    def count(self, label: Any) -> int:
        """How many columns have this label."""
        return list(self.labels()).count(label)

    def column(self, label: Any, subject: str, in_one_chunk: bool) -> Column:
        return column_of_arrow(self.as_arrow(label, subject), subject, in_one_chunk)

    def python_column(self, label: Any, subject: str) -> Column:
        """A column as mode="python" gives it."""
        return columns.seen(self.column(label, subject, False), self.blank)

    def row_names(self, is_python: bool) -> Column | None:
        """The index as a column, if there is one."""
        return None

    def item(self, position: int, options: CallOptions) -> Any:
        """A value or a row, as a plain function would get it."""
        raise NotImplementedError

    def as_arrow(self, label: Any, subject: str) -> Any:
        raise NotImplementedError

    def may_have_nulls(self, label: Any) -> bool:
        """Whether a column's type allows nulls."""
        values = self.value[label] if self.is_frame else self.value
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
        return not is_plain or isinstance(values, np.ma.MaskedArray)

    def answer(
        self, result: Computed, name: str, inputs: Sequence[Data], options: CallOptions
    ) -> Any:
        """What a call returns."""
        if result.form is None:  # the function always raises, and there are no rows
            return self.wrapped(schema.pyarrow().chunked_array([[]]), name, inputs)
        if result.form[0] == VALUE and not result.infers_types:
            return self.finished(result.columns[result.form[1]], name, inputs)
        is_frame = options.expands and result.form[0] not in (VALUE, LIST, UNION)
        return self.wrapped(result.to_table() if is_frame else result.to_arrow(), name, inputs)

    def wrapped(self, arrow: Any, name: str, inputs: Sequence[Data]) -> Any:
        """A pyarrow `ChunkedArray` or `Table` as this library's."""
        return arrow

    def finished(self, result: ResultColumn, name: str, inputs: Sequence[Data]) -> Any:
        """The result as this library's column. `name` is the udf's, and `inputs` its data."""
        return self.wrapped(result.to_arrow(), name, inputs)

    def grouped(self, keys: list[Any]) -> Grouping:
        return grouping.of_arrow({key: self.as_arrow(key, f"The key {key!r}") for key in keys})

    def grouped_rows(self, keys: list[Any], rows: Any) -> Grouping:
        """The groups of some rows."""
        arrays = {key: grouping.comparable(self.as_arrow(key, f"The key {key!r}")) for key in keys}
        return grouping.of_arrow({key: array.take(rows) for key, array in arrays.items()})

    def finished_groups(self, result: Computed, forms: dict[str, Any], groups: Grouping) -> Any:
        """The keys' columns, and one for each of the result's `forms`."""
        keys = groups.keys
        if isinstance(keys, dict):
            keys = schema.pyarrow().table({key: x.to_arrow() for key, x in keys.items()})
        for name, form in forms.items():
            keys = keys.append_column(name, result.to_arrow(form))
        return keys

    def whole(self) -> Any:
        """The column or frame as one pyarrow array."""
        arrow = schema.pyarrow()
        labels = list(self.labels()) if self.is_frame else [None]
        arrays = [self.as_arrow(label, f"The column {label!r}") for label in labels]
        arrays = [a.combine_chunks() if isinstance(a, arrow.ChunkedArray) else a for a in arrays]
        if not self.is_frame:
            return arrays[0]
        return arrow.StructArray.from_arrays(arrays, list(map(str, labels)))


def column_of_arrow(array: Any, subject: str, in_one_chunk: bool) -> Column:
    chunks = getattr(array, "chunks", [array])
    if len(chunks) != 1 and (in_one_chunk or not chunks):
        chunks = [array.combine_chunks()]
    return columns.of_nodes(list(map(arrow_c.read, chunks)), subject, array.type)


def converted(values: Any, subject: str, from_pandas: bool) -> Any:
    arrow = schema.pyarrow()
    try:
        array = arrow.array(values, from_pandas=from_pandas)
        if values.dtype == object and arrow.types.is_temporal(array.type):
            return _exact_times(np.asarray(values), array)
        return array
    except (arrow.ArrowException, TypeError, OverflowError, UnicodeError):
        mixed = " with mixed or unusual values" if values.dtype == object else ""
        raise columns.unsupported(subject, f"{values.dtype}{mixed}") from None


def _exact_times(objects: Any, array: Any) -> Any:
    """pyarrow forces every object into the type of the first, and drops nanoseconds."""
    arrow, present = schema.pyarrow(), objects[np.asarray(array.is_valid())]
    forms = {(type(each), str(getattr(each, "tzinfo", ""))) for each in present}
    classes = datetime.datetime, datetime.date, datetime.timedelta, np.generic
    if len({(zone, *(issubclass(kind, c) for c in classes)) for kind, zone in forms}) > 1:
        raise TypeError
    if any(hasattr(kind, "asm8") for kind, _ in forms) and any(map(_has_nanoseconds, present)):
        finer = schema.of_format(arrow_c.read(array).format)._replace(unit="ns")  # type: ignore[union-attr]
        return arrow.array(objects, schema.arrow_type(finer), from_pandas=True)
    return array


def _has_nanoseconds(time: Any) -> bool:
    return bool(getattr(time, "nanosecond", 0) or getattr(time, "nanoseconds", 0))


def is_a(value: Any, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, n) for n in names))


def read_on_device(producer: Any) -> ArrowArray:
    """cuDF exports a slice with the nulls and text of the first rows, so a slice is copied."""
    if is_a(producer, "pylibcudf", "Column", "Table"):
        parts = producer.columns() if is_a(producer, "pylibcudf", "Table") else [producer]
        producer = producer.copy() if any(map(_is_sliced, parts)) else producer
    return arrow_c.read(producer)


def _is_sliced(column: Any) -> bool:
    return bool(column.offset()) or any(map(_is_sliced, column.children()))

"""pandas and cuDF, whose rows have an index."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit.dataframe import answers, columns, device_arrays, grouping, python_columns, schema
from numbajit.dataframe.arrow_c import ArrowArray
from numbajit.dataframe.columns import Column
from numbajit.dataframe.data import Data, column_of_arrow, converted, read_on_device
from numbajit.dataframe.device_arrays import ArrowDeviceArray
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.language import modes, outputs, unions
from numbajit.dataframe.results import CallOptions, Computed, ResultColumn
from numbajit.driver import devices
from numbajit.errors import error


class _Indexed(Data):
    def __init__(self, value: Any, is_frame: bool) -> None:
        super().__init__(value, is_frame)
        self.index = value.index

    def labels(self) -> Sequence[Any]:
        return self.value.columns

    def _series(self, label: Any) -> Any:
        series = self.value[label] if self.is_frame else self.value
        self.dtypes.append(series.dtype)
        return series

    def _name(self, inputs: Sequence[Data]) -> Any:
        """The result's name, which as for an operator is the one that all the inputs share."""
        names = [None if x.is_frame else x.value.name for x in inputs if isinstance(x, _Indexed)]
        return names[0] if len({*names}) == 1 else None

    def _series_of(
        self, result: ResultColumn, index: Any, name: Any, inputs: Sequence[Data]
    ) -> Any:
        raise NotImplementedError

    def finished(self, result: ResultColumn, name: str, inputs: Sequence[Data]) -> Any:
        return self._series_of(result, self.index, self._name(inputs), inputs)


class Pandas(_Indexed):
    library = modes.PANDAS

    @functools.cached_property
    def row_dtype(self) -> Any:
        """What `apply` converts each row to."""
        return self.value.iloc[0].dtype if self.is_frame and len(self.value) else None

    @property
    def row_blank(self) -> str | None:
        dtype = self.row_dtype
        is_plain = dtype is None or (isinstance(dtype, np.dtype) and dtype.kind not in "mM")
        return None if is_plain else python_columns.blank_of(dtype)

    def python_column(self, label: Any, subject: str) -> Column:
        series = self._series(label)
        return self._python_column(series if self.is_frame else _as_mapped(series), subject)

    def _python_column(self, series: Any, subject: str) -> Column:
        if series.dtype == object:
            return python_columns.of_objects(series.to_numpy(), subject)
        column, blank = self._column(series, subject, False), python_columns.blank_of(series.dtype)
        return columns.seen(
            column, blank, self.row_dtype if column.kind.family == schema.NUMBER else None
        )

    def row_names(self, is_python: bool) -> Column:
        def level(number: int) -> Column:
            values = Pandas(self.index.get_level_values(number).to_series(), False)
            if is_python:
                return values._python_column(values.value, "The index")
            return values.column(None, "The index", True)

        levels = [*map(level, range(self.index.nlevels))]
        is_single = not isinstance(self.index, sys.modules["pandas"].MultiIndex)
        return levels[0] if is_single else python_columns.of_levels(levels, len(self))

    def item(self, position: int, options: CallOptions) -> Any:
        if not self.is_frame:
            return _as_mapped(self.value).iloc[position : position + 1].astype(object).iloc[0]
        row = self.value.iloc[position : position + 1]
        seen: list[Any] = []
        row.apply(lambda each: seen.append(each.copy()), axis=1, raw=options.is_raw)
        return seen[0]

    def answer(
        self, result: Computed, name: str, inputs: Sequence[Data], options: CallOptions
    ) -> Any:
        pandas, form, index = sys.modules["pandas"], result.form, self.index
        if form is None:  # the function always raises, and there are no rows
            return pandas.Series([], index, object, self._name(inputs))
        if options.gives_objects:
            return answers.objects(result, form)
        if not result.has_nulls:
            is_mapped = len(inputs) == 1 and not self.is_frame
            keeps_kind = is_mapped and _has_na(self.value.dtype) and _maps_extension_arrays()
            like = self.value.dtype if keeps_kind else None
            if is_mapped and not (result.length or options.expects_nulls):
                return self.value.map(id)
            expands = options.is_raw or options.expands
            found = answers.applied(result, index, self._name(inputs), like, expands)
            if options.is_raw:
                return answers.as_the_first(result, found)
            if found.ndim == 2 and self.is_frame and result.length and self._has_special_rows():
                return answers.like_the_row(result, found)
            return found
        if form[0] == outputs.VALUE:
            return self.finished(result.columns[0], name, inputs)
        if form[0] == outputs.LIST or not (options.expands or form[0] == outputs.SERIES):
            return pandas.Series(answers.objects(result, form), index, object, self._name(inputs))
        read = [dtype for each in inputs for dtype in each.dtypes]
        arrays = [
            _array_like(result.columns[each[1]], read)
            if each[0] == outputs.VALUE
            else answers.objects(result, each)
            for each in form[3:]
        ]
        return answers.framed(arrays, form, index)

    def _has_special_rows(self) -> bool:
        """Whether a row has what a new Series would not: an extension dtype, or named labels."""
        is_inferred = isinstance(self.row_dtype, np.dtype) or self.row_dtype == "str"
        return not is_inferred or any(name is not None for name in self.value.columns.names)

    def column(self, label: Any, subject: str, in_one_chunk: bool) -> Column:
        return self._column(self._series(label), subject, in_one_chunk)

    def _column(self, series: Any, subject: str, in_one_chunk: bool) -> Column:
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
            column = columns.of_array(series.to_numpy(), subject)
        else:
            column = column_of_arrow(_series_as_arrow(series, subject), subject, in_one_chunk)
        if in_one_chunk and not _has_na(series.dtype):
            return column._replace(kind=column.kind._replace(compares_as_nan=True))
        return column

    @property
    def needs_long_offsets(self) -> bool:
        return not any(map(_is_arrows, self.dtypes))

    def as_arrow(self, label: Any, subject: str) -> Any:
        return _series_as_arrow(self._series(label), subject)

    def grouped(self, keys: list[Any]) -> Grouping:
        return grouping.of_pandas({key: self.value[key] for key in keys})

    def finished_groups(self, result: Computed, forms: dict[str, Any], groups: Grouping) -> Any:
        self.index = groups.keys
        return self.answer(result, "", [self], CallOptions())

    def _series_of(
        self, result: ResultColumn, index: Any, name: Any, inputs: Sequence[Data]
    ) -> Any:
        read = [dtype for each in inputs for dtype in each.dtypes]
        return sys.modules["pandas"].Series(_array_like(result, read), index, name=name, copy=False)


def _maps_extension_arrays() -> bool:
    """Before 3.1, `map` goes through NumPy for masked and Arrow numbers, and for every result."""
    return not sys.modules["pandas"].__version__.startswith("3.0.")


def _as_mapped(series: Any) -> Any:
    """A Series with the values that `map` gives to a function."""
    pandas = sys.modules["pandas"]
    is_converted = _has_na(series.dtype) and pandas.api.types.is_numeric_dtype(series.dtype)
    if _maps_extension_arrays() or not is_converted:
        return series
    return pandas.Series(values := series.to_numpy(), dtype=values.dtype, copy=False)


def _series_as_arrow(series: Any, subject: str) -> Any:
    # NaN stands for a missing object or category, but is a value among floats.
    is_float = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
    return converted(series, subject, from_pandas=not is_float)


def _is_arrows(dtype: Any) -> bool:
    return isinstance(dtype, sys.modules["pandas"].ArrowDtype)


def _has_na(dtype: Any) -> bool:
    """Whether its null is `pd.NA`, and not NaN, NaT or None."""
    return getattr(dtype, "na_value", None) is sys.modules["pandas"].NA


def _array_like(result: ResultColumn, read: list[Any]) -> Any:
    """Backed by Arrow if an input is, else masked if an input is or the result may be null."""
    pandas, kind = sys.modules["pandas"], result.kind
    if any(map(_is_arrows, read)) or kind.family == schema.DAY:
        return pandas.arrays.ArrowExtensionArray(result.to_arrow())
    is_masked = any(map(_has_na, read))
    if kind.family == schema.TEXT:
        dtype = pandas.StringDtype("pyarrow", pandas.NA if is_masked else np.nan)
        return dtype.__from_arrow__(result.to_arrow())
    if kind.family != schema.NUMBER:
        return result.to_arrow().to_pandas().array
    numbers = result.numbers()
    if not (is_masked or kind.nullable):
        return numbers
    if numbers.dtype.kind == "f":
        wide_enough = numbers.astype(np.promote_types(numbers.dtype, "float32"), copy=False)
        return pandas.arrays.FloatingArray(wide_enough, result.nulls())
    masked = pandas.arrays.BooleanArray if numbers.dtype == bool else pandas.arrays.IntegerArray
    return masked(numbers, result.nulls())


def _node_of(values: Any) -> ArrowArray:
    """The Arrow array under cuDF's Series or Index."""
    return read_on_device(values.to_pylibcudf()[0])


def _on_host(series: Any) -> Any:
    """Integers with nulls would become floats, in which large keys fall together."""
    return series.to_pandas(index=False, nullable=series.dtype.kind in "biu" and series.has_nulls)


class CuDF(_Indexed):
    blank = unions.PANDAS_NA

    def wrapped(self, arrow: Any, name: str, inputs: Sequence[Data]) -> Any:
        return sys.modules["cudf"].Series([], index=self.index)

    def answer(
        self, result: Computed, name: str, inputs: Sequence[Data], options: CallOptions
    ) -> Any:
        if result.form is None or result.form[0] == outputs.VALUE:
            return super().answer(result, name, inputs, options)
        tag, labels, _, *items = result.form
        if (
            not (options.expands or tag == outputs.SERIES)
            or not items
            or any(x[0] != outputs.VALUE for x in items)
        ):
            message = "For cuDF, return a Series of single values, or pass result_type='expand'."
            raise error(TypeError, message)
        parts = (self._series_of(result.columns[x[1]], self.index, None, inputs) for x in items)
        return sys.modules["cudf"].DataFrame(
            dict(zip(labels or range(len(items)), parts, strict=True))
        )

    @property
    def device(self) -> int:
        return devices.current_ordinal()

    def column(self, label: Any, subject: str, in_one_chunk: bool) -> Column:
        series = self._series(label)
        if (categories := getattr(series.dtype, "categories", None)) is None:
            node, dtype = _node_of(series), series.dtype
        else:
            node = _node_of(series.cat.codes)._replace(dictionary=_node_of(categories))
            dtype = categories.dtype
        column = columns.of_nodes([node], subject, series.dtype)
        if zone := getattr(dtype, "tz", None):  # which only cuDF's Python side knows
            column = column._replace(kind=column.kind._replace(zone=str(zone)))
        return column

    def grouped(self, keys: list[Any]) -> Grouping:
        return grouping.of_pandas({key: _on_host(self.value[key]) for key in keys})

    def finished_groups(self, result: Computed, forms: dict[str, Any], groups: Grouping) -> Any:
        self.index = sys.modules["cudf"].from_pandas(groups.keys)
        return self.answer(result, "", [self], CallOptions())

    def _series_of(
        self, result: ResultColumn, index: Any, name: Any, inputs: Sequence[Data]
    ) -> Any:
        zone, naive = result.kind.zone, result._replace(kind=result.kind._replace(zone=None))
        array = ArrowDeviceArray(device_arrays.node_of(naive))
        column = importlib.import_module("pylibcudf").Column.from_arrow(array)
        series = sys.modules["cudf"].Series.from_pylibcudf(column, {"index": index, "name": name})
        return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series

"""pandas and cuDF, whose rows have an index."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit.dataframe import columns, device_arrays, grouping, schema
from numbajit.dataframe.arrow_c import ArrowArray
from numbajit.dataframe.columns import Column
from numbajit.dataframe.data import Data, column_of_arrow, converted, read_on_device
from numbajit.dataframe.device_arrays import ArrowDeviceArray
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.results import ResultColumn
from numbajit.driver import devices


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
    def column(self, label: Any, subject: str, in_one_chunk: bool) -> Column:
        series = self._series(label)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
            return columns.of_array(series.to_numpy(), subject)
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

    def finished_groups(self, result: ResultColumn, name: str, groups: Grouping) -> Any:
        return self._series_of(result, groups.keys, None, [self])

    def _series_of(
        self, result: ResultColumn, index: Any, name: Any, inputs: Sequence[Data]
    ) -> Any:
        read = [dtype for each in inputs for dtype in each.dtypes]
        return sys.modules["pandas"].Series(_array_like(result, read), index, name=name, copy=False)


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

    def finished_groups(self, result: ResultColumn, name: str, groups: Grouping) -> Any:
        return self._series_of(result, sys.modules["cudf"].from_pandas(groups.keys), None, [self])

    def _series_of(
        self, result: ResultColumn, index: Any, name: Any, inputs: Sequence[Data]
    ) -> Any:
        zone, naive = result.kind.zone, result._replace(kind=result.kind._replace(zone=None))
        array = ArrowDeviceArray(device_arrays.node_of(naive))
        column = importlib.import_module("pylibcudf").Column.from_arrow(array)
        series = sys.modules["cudf"].Series.from_pylibcudf(column, {"index": index, "name": name})
        return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series

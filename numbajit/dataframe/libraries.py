"""Each dataframe library's columns and frames, and results of the same kind. None is imported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import HOST
from numbajit.dataframe import columns, device_arrays, gpu_grouping, grouping, schema
from numbajit.dataframe.arrow_c import STRUCT, ArrowArray
from numbajit.dataframe.columns import Column
from numbajit.dataframe.data import Data, converted, is_a, read_on_device
from numbajit.dataframe.device_arrays import ArrowDeviceArray
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.language import modes
from numbajit.dataframe.language.outputs import TUPLE
from numbajit.dataframe.pandas_like import CuDF, Pandas
from numbajit.dataframe.results import CallOptions, Computed, ResultColumn
from numbajit.errors import error


class PyArrow(Data):
    def labels(self) -> Sequence[Any]:
        return self.value.column_names

    def as_arrow(self, label: Any, subject: str) -> Any:
        return self.value.column(label) if self.is_frame else self.value

    def item(self, position: int, options: CallOptions) -> Any:
        return self.value.slice(position, 1).to_pylist()[0]

    def wrapped(self, arrow: Any, name: str, inputs: Sequence[Data]) -> Any:
        library = schema.pyarrow()
        is_chunked = any(isinstance(x.value, library.ChunkedArray | library.Table) for x in inputs)
        return arrow if is_chunked or getattr(arrow, "num_chunks", 0) != 1 else arrow.chunk(0)


class Polars(Data):
    library = modes.POLARS

    def __init__(self, value: Any, is_frame: bool) -> None:
        is_struct = not is_frame and isinstance(value.dtype, sys.modules["polars"].Struct)
        super().__init__(value.struct.unnest() if is_struct else value, is_frame or is_struct)
        self._name = None if is_frame else value.name
        self._has_null_rows = is_struct and value.has_nulls()

    def labels(self) -> Sequence[Any]:
        return self.value.columns

    def as_arrow(self, label: Any, subject: str) -> Any:
        series, arrow = (
            self.value.get_column(label) if self.is_frame else self.value,
            schema.pyarrow(),
        )
        if series.dtype.is_object():
            raise columns.unsupported(subject, series.dtype)
        try:
            return arrow.chunked_array(series)  # `to_arrow` would copy strings
        except arrow.ArrowException:
            raise columns.unsupported(subject, series.dtype) from None

    def python_column(self, label: Any, subject: str) -> Column:
        if self._has_null_rows:
            message = "The struct has null rows, which map_elements would skip. Drop them first."
            raise error(ValueError, message)
        series = self.value.get_column(label) if self.is_frame else self.value
        if getattr(series.dtype, "time_unit", "us") == "us":
            return super().python_column(label, subject)
        # Python's own times have microseconds.
        return Polars(series.dt.cast_time_unit("us"), False).python_column(None, subject)

    def item(self, position: int, options: CallOptions) -> Any:
        return self.value.row(position, named=True) if self.is_frame else self.value[position]

    def answer(
        self, result: Computed, name: str, inputs: Sequence[Data], options: CallOptions
    ) -> Any:
        if not result.has_nulls and result.length:
            result = result._replace(infers_types=True)
        return super().answer(result, name, inputs, options)

    def wrapped(self, arrow: Any, name: str, inputs: Sequence[Data]) -> Any:
        found = sys.modules["polars"].from_arrow(arrow, rechunk=False)
        is_frame = hasattr(arrow, "column_names")
        return found if is_frame else found.alias(name if self._name is None else self._name)

    def finished_groups(self, result: Computed, forms: dict[str, Any], groups: Grouping) -> Any:
        keys = self.value.select(groups.keys.column_names)[groups.first_rows]
        return keys.with_columns(
            self.wrapped(result.to_arrow(form), name, ()) for name, form in forms.items()
        )


class PlainArray(Data):
    """Any library's 1-d array."""

    @property
    def device(self) -> int:
        return HOST if isinstance(self.value, np.ndarray) else self.column(None, "An array").device

    def column(self, label: Any, subject: str, in_one_chunk: bool = True) -> Column:
        if len(shape := tuple(self.value.shape)) != 1:
            raise error(ValueError, f"{subject} has the shape {shape}, but a column has one axis.")
        is_special = isinstance(self.value, np.ndarray) and self.value.dtype.kind not in "biufc"
        if is_special or isinstance(self.value, np.ma.MaskedArray):
            return super().column(label, subject, in_one_chunk)
        return columns.of_array(self.value, subject)

    def as_arrow(self, label: Any, subject: str) -> Any:
        return converted(self.value, subject, from_pandas=False)

    def item(self, position: int, options: CallOptions) -> Any:
        if not isinstance(self.value, np.ndarray):
            raise NotImplementedError
        return self.value[position : position + 1].tolist()[0]

    def answer(
        self, result: Computed, name: str, inputs: Sequence[Data], options: CallOptions
    ) -> Any:
        if result.columns and result.columns[0].device != HOST:
            return ArrowDeviceArray(device_arrays.node_of_all(result))
        if result.form and result.form[0] == TUPLE:
            parts = (result._replace(form=form) for form in result.form[3:])
            return tuple(self.answer(part, name, inputs, options) for part in parts)
        return super().answer(result, name, inputs, options)

    def finished(self, result: ResultColumn, name: str, inputs: Sequence[Data]) -> Any:
        if result.kind.family != schema.NUMBER:
            return result.to_arrow().to_numpy()
        numbers = result.numbers()
        return np.ma.MaskedArray(numbers, result.nulls()) if result.kind.nullable else numbers


class OnDevice(Data):
    """A producer of `__arrow_c_device_array__`."""

    def __init__(self, node: ArrowArray) -> None:
        super().__init__(node, node.format == STRUCT)
        if self.is_frame and node.null_count and node.buffers[0]:
            raise error(ValueError, "A frame cannot have null rows. Put the nulls in its columns.")

    def __len__(self) -> int:
        return self.value.length

    @property
    def device(self) -> int:
        return self.value.device

    def labels(self) -> Sequence[Any]:
        return [child.name for child in self.value.children]

    def _node(self, label: Any) -> ArrowArray:
        if not self.is_frame:
            return self.value
        child = self.value.children[self.labels().index(label)]
        return child._replace(offset=child.offset + self.value.offset, length=len(self))

    def column(self, label: Any, subject: str, in_one_chunk: bool) -> Column:
        return columns.of_nodes([self._node(label)], subject)

    def as_arrow(self, label: Any, subject: str) -> Any:
        return device_arrays.download(self._node(label))

    def answer(
        self, result: Computed, name: str, inputs: Sequence[Data], options: CallOptions
    ) -> Any:
        if self.device == HOST or result.form is None:
            return super().answer(result, name, inputs, options).combine_chunks()
        return ArrowDeviceArray(device_arrays.node_of_all(result))

    def grouped_rows(self, keys: list[Any], rows: Any) -> Grouping:
        taken = {key: gpu_grouping.taken(self.column(key, "A key", True), rows) for key in keys}
        if self.device == HOST:
            return grouping.of_arrow({key: each.to_arrow() for key, each in taken.items()})
        nodes = {key: device_arrays.node_of(each) for key, each in taken.items()}
        return grouping.of_arrow({key: device_arrays.download(x) for key, x in nodes.items()})

    def finished_groups(self, result: Computed, forms: dict[str, Any], groups: Grouping) -> Any:
        if self.device == HOST:
            return super().finished_groups(result, forms, groups)
        if isinstance(groups.keys, dict):
            keys = [device_arrays.node_of(column, key) for key, column in groups.keys.items()]
        else:
            keys = [*device_arrays.upload(PyArrow(groups.keys, True).whole(), self.device).children]
        children = *keys, *(device_arrays.node_of_all(result, x, name) for name, x in forms.items())
        node = ArrowArray(STRUCT, groups.length, (0,), self.device, None, 0, 0, "", children)
        return ArrowDeviceArray(node)


def data_of(value: Any) -> Data | None:
    """The adapter for a column or a frame, or None for anything else."""
    if isinstance(value, ArrowDeviceArray):
        return OnDevice(value._node)
    for module, kind in (("pandas", Pandas), ("polars", Polars), ("cudf", CuDF)):
        if is_a(value, module, "Series", "DataFrame"):
            return kind(value, is_a(value, module, "DataFrame"))
    is_pyarrows = is_a(value, "pyarrow", "Array", "ChunkedArray", "RecordBatch", "Table")
    if hasattr(value, "__arrow_c_device_array__") and not (is_pyarrows and value.is_cpu):
        return OnDevice(read_on_device(value))
    if not is_pyarrows and hasattr(value, "__arrow_c_array__"):
        value, is_pyarrows = schema.pyarrow().array(value), True
    elif not is_pyarrows and hasattr(value, "__arrow_c_stream__"):
        value, is_pyarrows = schema.pyarrow().chunked_array(value), True
    if is_pyarrows:
        arrow = schema.pyarrow()
        if isinstance(getattr(value, "type", None), arrow.StructType):
            frame = arrow.RecordBatch if isinstance(value, arrow.Array) else arrow.Table
            names = [field.name for field in value.type]
            value = frame.from_arrays(value.flatten(), names)
        return PyArrow(value, hasattr(value, "column_names"))
    return PlainArray(value) if library_of(value) else None

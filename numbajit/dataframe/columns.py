"""A column, as the readers that a kernel takes for each of its chunks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.arrays import view_of
from numbajit.arrays.device_array import DeviceArray
from numbajit.arrays.transfer import to_device
from numbajit.arrays.view import HOST, Borrowed, View
from numbajit.dataframe import schema
from numbajit.dataframe.arrow_c import ArrowArray
from numbajit.dataframe.language.readers import (
    Bits,
    ChunkReader,
    Same,
    Strings,
    StringViews,
    Values,
)
from numbajit.dataframe.language.strings import String
from numbajit.dataframe.schema import ColumnType
from numbajit.driver import devices, streams
from numbajit.dtypes import DType
from numbajit.errors import Error, error


class Column(NamedTuple):
    kind: ColumnType
    device: int
    # Each chunk's length and source.
    chunks: list[tuple[int, ChunkReader]]
    # Whether its strings have 64-bit offsets.
    is_large: bool = False


def address(pointer: int, dtype: DType, device: int, owner: Any) -> Borrowed:
    stream = None if device == HOST else streams.LEGACY
    return Borrowed(View(pointer, dtype, (), (), device, False, stream, owner))


def start_of(array: Any, dtype: DType | None = None, offset: int = 0) -> Borrowed:
    """The address `offset` elements into a contiguous NumPy array or `DeviceArray` of ours."""
    if isinstance(array, DeviceArray):
        pointer, own, device = array._pointer, array._dtype, array._device.ordinal
    else:
        pointer, own, device = array.ctypes.data, dtypes.BY_NAME[array.dtype.name], HOST
    return address(pointer + offset * (dtype or own).itemsize, dtype or own, device, array)


def allocate(count: int, dtype: DType, device: int) -> Any:
    return np.empty(count, dtype.name) if device == HOST else DeviceArray((count,), dtype, device)


def placed(array: Any, device: int) -> Any:
    """A NumPy array, or a copy of it on a GPU."""
    if device == HOST:
        return array
    with devices.get(device).current():
        return to_device(array)


def unsupported(subject: str, type_name: object) -> Error:
    message = f"{subject} has the type {type_name}, which a udf cannot read. It takes"
    return error(TypeError, f"{message} {schema.SUPPORTED}.")


def _has_nulls(node: ArrowArray) -> bool:
    return node.format == "n" or bool(node.null_count and node.length and node.buffers[0])


def _source(
    node: ArrowArray, stored: ColumnType, with_validity: bool, listed: ColumnType | None = None
) -> ChunkReader:
    """A chunk's reader. `listed` is the type of the categories, if the chunk has any."""

    def buffer(number: int, dtype: DType) -> Borrowed:
        return address(node.buffers[number], dtype, node.device, node.owner)

    values: Any
    if node.format == "n" or not node.length:  # the codes of nulls lead to an empty dictionary too
        blank = String(0, 0) if stored.family == schema.TEXT else stored.dtype.to_numpy().type(0)
        return ChunkReader(Same(blank), Same(False) if with_validity else None)
    if node.format == "vu":
        addresses = placed(np.array([*node.buffers[2:-1], 0], "int64"), node.device)
        values = StringViews(buffer(1, dtypes.int32), start_of(addresses), len(node.buffers) - 3)
    elif stored.family == schema.TEXT:
        offsets = buffer(1, dtypes.int64 if node.format == "U" else dtypes.int32)
        values = Strings(offsets, buffer(2, dtypes.uint8))
    else:
        values = (
            Bits(buffer(1, dtypes.uint8)) if node.format == "b" else Values(buffer(1, stored.dtype))
        )
    validity: Any = None
    if _has_nulls(node):
        validity = Bits(buffer(0, dtypes.uint8))
    elif with_validity:
        validity = Same(True)
    categories = None
    if node.dictionary and listed:
        categories = _source(node.dictionary, listed, listed.nullable)
    return ChunkReader(values, validity, node.offset, categories)


def of_nodes(nodes: Sequence[ArrowArray], subject: str, type_name: object = None) -> Column:
    """The column that one or more Arrow chunks of one type make up."""
    first = nodes[0]
    holder = first.dictionary or first
    stored, kind = schema.of_format(first.format), schema.of_format(holder.format)
    if stored is None or kind is None or holder.dictionary:
        raise unsupported(subject, type_name or f"'{holder.format.strip()}' of Arrow")
    has_nulls = any(map(_has_nulls, nodes))
    lists_nulls = any(node.dictionary and _has_nulls(node.dictionary) for node in nodes)
    listed = kind._replace(nullable=lists_nulls)
    chunks = [
        (node.length, _source(node, stored, has_nulls, listed)) for node in nodes if node.length
    ]
    kind = kind._replace(
        nullable=has_nulls or lists_nulls, categories=holder.length * first.is_ordered
    )
    return Column(kind, first.device, chunks, holder.format in ("U", "vu"))


def of_array(array: Any, subject: str) -> Column:
    """The column over any library's 1-d array of numbers."""
    found = view_of(array, subject)
    assert found is not None
    view = found[1]
    if not schema.is_storable(view.dtype):
        raise unsupported(subject, view.dtype)
    values = Borrowed(
        view._replace(shape=(), strides=(), readonly=False, owner=(array, view.owner))
    )
    source = ChunkReader(Values(values, None if view.strides[0] == 1 else view.strides[0]))
    chunks = [(view.shape[0], source)] if view.shape[0] else []
    return Column(ColumnType(schema.NUMBER, view.dtype), view.device, chunks)


def seen(column: Column, blank: str, row_dtype: Any = None) -> Column:
    """A column for mode="python". pandas converts all of a row to `row_dtype`."""
    kind = column.kind._replace(blank=blank)
    if kind.family == schema.NUMBER and not kind.seen_as:
        own = getattr(row_dtype, "numpy_dtype", row_dtype)
        if not isinstance(own, np.dtype) or own.kind not in "biuf":
            kind = kind._replace(seen_as=(kind.dtype, True))
        else:
            is_pythons = hasattr(row_dtype, "pyarrow_dtype")
            kind = kind._replace(seen_as=(dtypes.BY_NAME[own.name], is_pythons))
    return column._replace(kind=kind)

"""Arrow arrays on a GPU, for those who have no dataframe library there."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.transfer import read_view, to_host
from numbajit.arrays.view import HOST, Borrowed
from numbajit.dataframe import arrow_c, columns, schema
from numbajit.dataframe.arrow_c import STRUCT, ArrowArray
from numbajit.dataframe.language.outputs import LIST, VALUE
from numbajit.dataframe.results import Computed, ResultColumn, field_names
from numbajit.driver import api, devices, streams
from numbajit.errors import error
from numbajit.kernels.reduction import reduction
from numbajit.schedules.loop_nest import ceiling


class ArrowDeviceArray:
    """A column, or a frame as a struct array, on a GPU.

    Pass it to a `udf`, or to anything that takes `__arrow_c_device_array__`, such as pylibcudf.
    """

    def __init__(self, node: ArrowArray) -> None:
        self._node = node

    @property
    def type(self) -> Any:
        """Its pyarrow type."""
        return _type_of(self._node)

    def to_host(self) -> Any:
        """A copy as a pyarrow `Array`, or for a frame a `Table`."""
        array = download(self._node)
        is_frame = self._node.children and not array.null_count
        return schema.pyarrow().Table.from_struct_array(array) if is_frame else array

    def __len__(self) -> int:
        return self._node.length

    def __repr__(self) -> str:
        return f"<Arrow array of {len(self)} {self.type} on GPU {self._node.device}>"

    def __arrow_c_device_array__(self, requested_schema: Any = None, **options: Any) -> Any:
        if unknown := [name for name, value in options.items() if value is not None]:
            raise error(NotImplementedError, f"An export does not take {unknown[0]}=.")
        self._node = _counted(self._node)
        with devices.get(self._node.device).current():
            api.call("cuStreamSynchronize", streams.LEGACY)
        return arrow_c.export(self._node, _empty_like(self._node))


def _type_of(node: ArrowArray) -> Any:
    arrow = schema.pyarrow()
    if node.format == STRUCT:
        return arrow.struct([(child.name, _type_of(child)) for child in node.children])
    if node.format == "n":
        return arrow.null()
    if (kind := schema.of_format(node.format)) is None or node.format == "vu":
        message = f"Cannot copy '{node.name}', of the Arrow type '{node.format.strip()}'."
        raise error(TypeError, f"{message} A udf takes {schema.SUPPORTED}.")
    own = schema.arrow_type(kind, node.format == "U")
    return (
        arrow.dictionary(own, _type_of(node.dictionary), node.is_ordered)
        if node.dictionary
        else own
    )


def _assembled(node: ArrowArray, buffers: list[Any], part: Any, length: int, offset: int) -> Any:
    arrow, own = schema.pyarrow(), _type_of(node)
    if node.format == "n":
        return arrow.nulls(length)
    if node.dictionary:
        listed = part(node.dictionary)
        return arrow.DictionaryArray.from_buffers(own, length, buffers, listed, offset=offset)
    children = list(map(part, node.children)) or None
    return arrow.Array.from_buffers(own, length, buffers, offset=offset, children=children)


def _empty_like(node: ArrowArray) -> Any:
    zeros = np.zeros(1, "int64")
    holding = schema.pyarrow().foreign_buffer(zeros.ctypes.data, 8, base=(zeros, node.owner))
    return _assembled(node, [None] + [holding] * (len(node.buffers) - 1), _empty_like, 0, 0)


def _view(node: ArrowArray, number: int, dtype: dtypes.DType, count: int) -> Any:
    start = columns.address(node.buffers[number], dtype, node.device, node.owner)
    return start.view._replace(shape=(count,), strides=(1,))


def download(node: ArrowArray) -> Any:
    """A copy on the host, as a pyarrow array."""
    kind, end = schema.of_format(node.format), node.offset + node.length
    _type_of(node)

    def copied(number: int, dtype: dtypes.DType, count: int) -> Any:
        if node.buffers[number] and count:
            return read_view(_view(node, number, dtype, count))
        return np.zeros(count, dtype.name) if number else None

    arrays = [copied(0, dtypes.uint8, ceiling(end, 8))] if node.buffers else []
    if kind == schema.STRINGS:
        arrays.append(copied(1, dtypes.int64 if node.format == "U" else dtypes.int32, end + 1))
        arrays.append(copied(2, dtypes.uint8, int(arrays[1][-1])))
    elif node.format == "b":
        arrays.append(copied(1, dtypes.uint8, ceiling(end, 8)))
    elif kind and node.format != "n":
        arrays.append(copied(1, kind.dtype, end))
    buffers = [None if each is None else schema.pyarrow().py_buffer(each) for each in arrays]
    return _assembled(node, buffers, download, node.length, node.offset)


def upload(array: Any, device: int, name: str = "") -> ArrowArray:
    """A copy of a pyarrow array on a GPU."""
    arrow = schema.pyarrow()
    if arrow.types.is_string_view(array.type):
        array = array.cast(arrow.large_string())
    node = arrow_c.read(array)._replace(name=name, device=device)
    if node.format == STRUCT:
        if array.null_count:
            raise error(ValueError, "A frame cannot have null rows. Put the nulls in its columns.")
        parts = [
            upload(array.field(n), device, child.name) for n, child in enumerate(node.children)
        ]
        return ArrowArray(STRUCT, len(array), (0,), device, None, 0, 0, name, tuple(parts))
    if node.dictionary:
        node = node._replace(dictionary=upload(array.dictionary, device))
    _type_of(node)
    copies = [
        columns.placed(np.frombuffer(each, "uint8"), device) if each is not None else None
        for each in array.buffers()[: len(node.buffers)]
    ]
    return node._replace(buffers=_addresses(copies), owner=copies)


def _addresses(arrays: Any) -> tuple[int, ...]:
    return tuple(0 if each is None else each._pointer for each in arrays)


def node_of(result: ResultColumn, name: str = "") -> ArrowArray:
    assert result.device != HOST
    [(length, *arrays)] = result.pieces
    arrays = arrays[: 2 + (result.kind.family == schema.TEXT)]
    text = schema.format_of(result.kind, arrays[1]._dtype is dtypes.int64)
    nulls = -1 if result.kind.nullable and length else 0
    return ArrowArray(text, length, _addresses(arrays), result.device, arrays, 0, nulls, name)


def node_of_all(result: Computed, form: Any = None, name: str = "") -> ArrowArray:
    """A whole result. The items of a tuple, a dict or a Series are the fields of a struct."""
    tag, first, flags, *items = form = form or result.form
    if tag == VALUE:
        return node_of(result.columns[first], name)
    if tag == LIST or not items:
        raise error(
            TypeError, "On a GPU, a udf cannot return an empty list, or one whose length varies."
        )
    pairs = zip(items, field_names(form), strict=True)
    children = tuple(node_of_all(result, *pair) for pair in pairs)
    valid = [None if flags is None else result.columns[flags].pieces[0].values]
    nulls = -1 if valid[0] is not None and result.length else 0
    return ArrowArray(
        STRUCT,
        result.length,
        _addresses(valid),
        children[0].device,
        valid,
        0,
        nulls,
        name,
        children,
    )


@reduction
def _count_ones(word: Any) -> Any:
    return np.bitwise_count(word)


def _counted(node: ArrowArray) -> ArrowArray:
    """An array with its nulls counted. Some consumers take our results' -1 for a real count."""
    if node.null_count < 0:
        words = Borrowed(_view(node, 0, dtypes.uint32, ceiling(node.length, 32)))
        node = node._replace(null_count=node.length - int(to_host(_count_ones(words))))
    return node._replace(children=tuple(map(_counted, node.children)))

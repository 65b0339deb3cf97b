"""The warm path: a call like an earlier one goes from its columns' addresses straight to a launch.

It serves a call that is one launch on columns in one chunk, and whose results are not strings.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.arrays.device_array import DeviceArray
from numbajit.arrays.view import HOST
from numbajit.dataframe import columns, libraries, schema
from numbajit.dataframe.arrow_c import ArrowArray
from numbajit.dataframe.calls import UdfCall
from numbajit.dataframe.columns import Column
from numbajit.dataframe.data import is_a
from numbajit.dataframe.device_arrays import ArrowDeviceArray
from numbajit.dataframe.kernel import Launched, is_ours_to_free
from numbajit.dataframe.language.outputs import VALUE
from numbajit.dataframe.language.schedules import THREADS, WORD_BITS
from numbajit.dataframe.results import CallOptions, Computed, Piece, ResultColumn
from numbajit.driver import streams
from numbajit.errors import Error
from numbajit.memo import remember
from numbajit.request import SMALL
from numbajit.runtime.generated import Stale

_MOST_REPLAYS, _BUFFER_ALIGNMENT = 256, 256
# Counts that round up to one multiple of this get one grid.
_ROWS_OF_A_GRID = {True: 4096, False: THREADS}
# Takes an argument, adds to a key and to the kernel's values, and returns how many rows it has.
Reader = Callable[[Any, list[Any], list[Any]], int | None]


def _number(value: Any, key: list[Any], values: list[Any]) -> None:
    is_int = type(value) is int
    key.append((0 <= value < SMALL or 2 * (value >> 63)) if is_int else value is np.nan)
    values.append(value)


def _arrow_array(array: Any, key: list[Any], values: list[Any]) -> int:
    validity, *buffers = array.buffers()
    values += [buffer.address for buffer in buffers]
    if has_nulls := array.null_count > 0:
        values.append(validity.address)
    values.append(offset := array.offset)
    key += array.type, has_nulls, array.is_cpu, offset < SMALL
    return len(array)


def _arrow_column(column: Any, key: list[Any], values: list[Any]) -> int:
    [array] = getattr(column, "chunks", [column])
    return _arrow_array(array, key, values)


def _arrow_frame(labels: list[Any], frame: Any, key: list[Any], values: list[Any]) -> int:
    for label in labels:
        _arrow_column(frame.column(label), key, values)
    return len(frame)


def _numpy_array(array: Any, key: list[Any], values: list[Any]) -> int:
    key += array.dtype, array.strides
    values += array.ctypes.data, 0
    return len(array)


def _pandas_series(series: Any, key: list[Any], values: list[Any]) -> int:
    key.append(dtype := series.dtype)
    if isinstance(dtype, np.dtype):
        return _numpy_array(series.values, key, values)
    return _arrow_column(series.array.__arrow_array__(), key, values)


def _polars_series(series: Any, key: list[Any], values: list[Any]) -> int:
    if series.n_chunks() != 1 or not series.dtype.is_numeric():  # `to_arrow` would copy it
        raise ValueError
    return _arrow_array(series.to_arrow(), key, values)


def _device_array(labels: list[Any], array: Any, key: list[Any], values: list[Any]) -> int:
    whole = array._node
    key += whole.device, whole.format, whole.null_count != 0
    for label in labels:
        [node] = [whole] if label is None else [x for x in whole.children if x.name == label]
        offset = node.offset + (0 if label is None else whole.offset)
        has_nulls = bool(node.null_count and node.buffers[0])
        values += (
            (*node.buffers[1:], node.buffers[0], offset)
            if has_nulls
            else (*node.buffers[1:], offset)
        )
        # How wide a pack can be depends on where the rows start.
        key += node.format, has_nulls, node.dictionary, is_ours_to_free(node.owner)
        key += offset < SMALL, offset & 15, node.buffers[0] & 15, node.buffers[1] & 15
    return whole.length


def _reader(value: Any, labels: list[Any]) -> Reader | None:
    if type(value) in (bool, int, float):
        return _number
    if type(value) is ArrowDeviceArray:
        return functools.partial(_device_array, labels)
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return functools.partial(_arrow_frame, labels)
    if is_a(value, "pyarrow", "Array", "ChunkedArray") and labels == [None]:
        return _arrow_array if is_a(value, "pyarrow", "Array") else _arrow_column
    if is_a(value, "polars", "Series"):
        return _polars_series
    if is_a(value, "pandas", "Series"):
        is_plain = isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf"
        return _pandas_series if is_plain or hasattr(value.dtype, "pyarrow_dtype") else None
    return _numpy_array if type(value) is np.ndarray and value.dtype.kind in "biuf" else None


class _Replay(NamedTuple):
    run: Any
    form: Any
    kinds: tuple[schema.ColumnType, ...]
    device: int
    is_typed: bool
    # What launches and gives the result without an adapter, if that is one column.
    shortcut: Callable[[_Replay, list[Any], int], Any] | None
    # What makes a Series of that column, given the Series that is the first argument.
    as_series: Callable[[_Replay, Any, Any], Any] | None


class WarmCalls:
    """The replays for one list of argument types and options."""

    def __init__(
        self, readers: list[Reader], name: str, options: CallOptions, on_host: bool
    ) -> None:
        self._readers, self._name, self._options = readers, name, options
        self._rows = _ROWS_OF_A_GRID[on_host]
        self.replays: dict[Any, _Replay] = {}

    def describe(self, args: tuple[Any, ...]) -> tuple[Any, list[Any], int]:
        key, values = list[Any](), list[Any]()
        counts = {read(each, key, values) for read, each in zip(self._readers, args, strict=True)}
        [count] = counts - {None}
        assert count is not None
        return (-count // self._rows, count < SMALL, *key), values, count

    def __call__(self, args: tuple[Any, ...]) -> Any:
        """The result, or None if the call needs the full path, which will also explain errors."""
        try:
            key, values, count = self.describe(args)
            replay = self.replays[key]
        except Exception:
            return None
        try:
            if replay.shortcut:
                found = replay.shortcut(replay, values, count)
                return replay.as_series(replay, args[0], found) if replay.as_series else found
            made = [_allocated(kind, replay.device, count, values) for kind in replay.kinds]
            replay.run(0 if replay.device == HOST else streams.LEGACY, (), *values, 0, count)
        except (Stale, Error):
            return None
        inputs = [
            libraries.data_of(x)
            for x, read in zip(args, self._readers, strict=True)
            if read is not _number
        ]
        data: Any = inputs[0]
        if data.index is not None:
            data.dtypes += [each.dtype for each in args if hasattr(each, "index")]
        result = Computed(replay.form, made, count, replay.is_typed)
        return data.answer(result, self._name, inputs, self._options)


def _sizes(kind: schema.ColumnType, count: int) -> tuple[int, int]:
    """The bytes of a column's values, and of its validity."""
    bitmap = -(-count // WORD_BITS) * (WORD_BITS // 8)
    size = bitmap if kind.dtype is dtypes.bool_ else count * kind.dtype.itemsize
    return size, bitmap * kind.nullable


def _as_arrow_array(
    arrow_type: Any, is_chunked: bool, replay: _Replay, values: list[Any], count: int
) -> Any:
    arrow, (size, bitmap) = schema.pyarrow(), _sizes(replay.kinds[0], count)
    buffers = [arrow.allocate_buffer(bitmap) if bitmap else None, arrow.allocate_buffer(size)]
    values += [each.address for each in buffers[::-1] if each is not None]
    replay.run(0, (), *values, 0, count)
    array = arrow.Array.from_buffers(arrow_type, count, buffers)
    return arrow.chunked_array([array], arrow_type) if is_chunked else array


def _as_numpy_array(replay: _Replay, values: list[Any], count: int) -> Any:
    column = _allocated(replay.kinds[0], HOST, count, values)
    replay.run(0, (), *values, 0, count)
    return column.numbers()


def _as_pandas(replay: _Replay, given: Any, array: Any) -> Any:
    return sys.modules["pandas"].Series(array, given.index, name=given.name, copy=False)


def _as_polars(replay: _Replay, given: Any, array: Any) -> Any:
    is_untyped = not replay.is_typed and array.null_count == len(array)
    array = schema.pyarrow().nulls(len(array)) if is_untyped else array
    return sys.modules["polars"].Series(given.name, array)


def _series_shortcut(call: UdfCall, args: tuple[Any, ...]) -> tuple[Any, Any] | None:
    """For one Series, and a column of numbers whose dtype its library would leave as it is."""
    form, kinds = call.outcome.form, call.outcome.kinds
    is_plain = form and form[0] == VALUE and kinds[0].family == schema.NUMBER
    if not (is_plain and len(call.data) == 1) or call.options.gives_objects:
        return None
    if is_a(args[0], "polars", "Series"):
        return functools.partial(_as_arrow_array, schema.arrow_type(kinds[0]), False), _as_polars
    is_numpys = is_a(args[0], "pandas", "Series") and isinstance(args[0].dtype, np.dtype)
    is_kept = not call.library or kinds[0].dtype in (dtypes.bool_, dtypes.int64, dtypes.float64)
    return (
        (_as_numpy_array, _as_pandas) if is_numpys and is_kept and not kinds[0].nullable else None
    )


def _as_device_array(arrow_format: str, replay: _Replay, values: list[Any], count: int) -> Any:
    """Both buffers are one allocation, since each costs more than the launch."""
    size, bitmap = _sizes(replay.kinds[0], count)
    size += -size % _BUFFER_ALIGNMENT
    memory = DeviceArray((size + bitmap,), dtypes.uint8, replay.device)
    start = memory._pointer
    values += (start, start + size) if bitmap else (start,)
    replay.run(streams.LEGACY, (), *values, 0, count)
    buffers, nulls = ((start + size, start), -1) if bitmap else ((0, start), 0)
    node = ArrowArray(arrow_format, count, buffers, replay.device, memory, 0, nulls)
    return ArrowDeviceArray(node)


def _shortcut(call: UdfCall, args: tuple[Any, ...]) -> Any:
    if not call.outcome.form or call.outcome.form[0] != VALUE:
        return None
    if call.device != HOST:
        return functools.partial(_as_device_array, schema.format_of(call.outcome.kinds[0], False))
    if type(call.chief) is not libraries.PyArrow:
        return None
    is_chunked = any(is_a(each, "pyarrow", "ChunkedArray", "Table") for each in args)
    return functools.partial(_as_arrow_array, schema.arrow_type(call.outcome.kinds[0]), is_chunked)


def _allocated(kind: schema.ColumnType, device: int, count: int, values: list[Any]) -> ResultColumn:
    words, is_flag = -(-count // WORD_BITS), kind.dtype is dtypes.bool_
    arrays = [
        columns.allocate(*((words, dtypes.uint64) if is_flag else (count, kind.dtype)), device)
    ]
    arrays += [columns.allocate(words, dtypes.uint64, device)] if kind.nullable else []
    values += [each.ctypes.data if device == HOST else each._pointer for each in arrays]
    piece = Piece(count, arrays[1] if kind.nullable else None, arrays[0])
    return ResultColumn(kind, device, [piece], None if is_flag else arrays[0])


def record(call: UdfCall, launched: Launched, key: Any) -> None:
    """Keep a call's one launch, if the readers here find exactly the values that it was given."""
    outcome, args = call.outcome, tuple(each.value for each in call.arguments)
    readers: list[Any] = [_reader(x.value, [*x.columns]) for x in call.arguments]
    is_plain = all(isinstance(c, Column) for each in call.arguments for c in each.columns.values())
    # Several arguments with an index, or of several libraries, need a closer look.
    is_alone = len(call.data) == 1 or (
        call.chief.index is None and len({*map(type, call.data)}) == 1
    )
    has_constants = call.outside.reads or any(x.is_constant or x.keyword for x in call.arguments)
    if None in readers or has_constants or outcome.needs_room or not (is_plain and is_alone):
        return
    fresh = WarmCalls(readers, call.udf.__name__, call.options, call.device == HOST)
    calls = call.udf._warm.get(key)
    if calls is None or [getattr(x, "args", x) for x in calls._readers] != [
        getattr(x, "args", x) for x in readers
    ]:
        calls = fresh
    try:
        found, values, count = calls.describe(args)
        hash(found)
    except Exception:  # a column that these readers do not know
        return
    outputs = sum(1 + kind.nullable for kind in outcome.kinds)
    if [*map(repr, values)] != [
        *map(repr, launched.values[: -outputs - 2])
    ] or count != launched.values[-1]:
        return
    about = outcome.form, outcome.kinds, call.device, not call.library
    replay = _Replay(
        launched.run, *about, *_series_shortcut(call, args) or (_shortcut(call, args), None)
    )
    remember(calls.replays, found, replay, _MOST_REPLAYS)
    remember(call.udf._warm, key, calls, _MOST_REPLAYS)

"""Forms groups with a GPU's kernels. Only the distinct keys, if even those, reach the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.transfer import read_view
from numbajit.arrays.view import HOST
from numbajit.config import Options
from numbajit.dataframe import columns, schema
from numbajit.dataframe.columns import Column, allocate, start_of
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.language import group_schedules as kernels
from numbajit.dataframe.language.readers import Values
from numbajit.dataframe.language.schedules import THREADS, OutputBuffers
from numbajit.dataframe.offsets import offsets_of
from numbajit.dataframe.results import Piece, ResultColumn
from numbajit.kernels.raw import RawKernel
from numbajit.kernels.scan import scan
from numbajit.schedules.loop_nest import ceiling

# Rows and slots are counted in 32 bits, and the hash table has up to four places for each row.
MOST_ROWS = 1 << 29
# Enough to fill the largest GPU. A sort has fewer, so that the runs that it writes stay in L2.
_MOST_BLOCKS, _SORTING_BLOCKS = 2048, 528
# Integer keys may have this many slots, or one for each row if that is more.
_FEW_SLOTS = 1 << 16
_kernel: Callable[[Any], Any] = functools.cache(lambda function: RawKernel(function, Options()))
_sums_before = scan(exclusive=True)(lambda count: count)


def _run(function: Any, *arguments: Any, rows_a_thread: int = 4) -> None:
    """The last argument is the number of elements."""
    blocks = min(ceiling(max(arguments[-1], 1), rows_a_thread * THREADS), _MOST_BLOCKS)
    _kernel(function)[blocks, THREADS](*arguments)


def filled(count: int, value: Any, dtype: dtypes.DType, device: int) -> Any:
    return fill(allocate(count, dtype, device), value, device)


def fill(array: Any, value: Any, device: int) -> Any:
    if device == HOST:
        array.fill(value)
    else:
        _run(kernels.fill, start_of(array), value, len(array))
    return array


def _read(array: Any, first: int, count: int = 1) -> Any:
    if isinstance(array, np.ndarray):
        return array[first : first + count]
    view = start_of(array, None, first).view._replace(shape=(count,), strides=(1,))
    return read_view(view) if count else np.empty(0, array.dtype)


def taken(column: Column, rows: Any) -> ResultColumn:
    """A column's values at some rows, none of which is null."""
    device, count, kind = column.device, len(rows), column.kind._replace(nullable=False)
    given = column.chunks[0][1], column.kind, start_of(columns.placed(rows, device))
    if kind.family != schema.TEXT:
        kind = schema.DAYS if kind.family == schema.DAY else kind
        stored = dtypes.uint8 if kind.dtype is dtypes.bool_ else kind.dtype
        values = allocate(count, stored, device)
        _run(kernels.take, *given, (OutputBuffers(start_of(values)),), count)
        if stored is not kind.dtype:
            values = columns.placed(np.packbits(_read(values, 0, count), bitorder="little"), device)
        return ResultColumn(kind, device, [Piece(count, None, values)])
    sizes = allocate(count + 1, dtypes.int32, device)
    _run(kernels.take, *given, (OutputBuffers(start_of(sizes)),), count)
    offsets, total = offsets_of(sizes, device)
    data = allocate(total, dtypes.uint8, device)
    _run(kernels.take, *given, (OutputBuffers(start_of(offsets), data=start_of(data)),), count)
    return ResultColumn(kind, device, [Piece(count, None, offsets, data)])


def large_groups(starts: Any, count: int, rows: int, device: int) -> tuple[Any, int] | None:
    if rows <= kernels.LARGE_GROUP:
        return None
    listed = filled(rows // kernels.LARGE_GROUP + 1, 0, dtypes.int32, device)
    _run(kernels.list_large, starts, start_of(listed), count)
    found = int(_read(listed, 0)[0])
    return (start_of(listed, None, 1), found) if found else None


class GpuGrouping:
    """`at_rows` takes some rows, and groups them by their keys as the host does."""

    def __init__(
        self, keys: dict[Any, Column], rows: int, at_rows: Callable[[Any], Grouping]
    ) -> None:
        self._keys, self._rows = keys, rows
        self._device = next(iter(keys.values())).device
        self._sources = tuple(column.chunks[0][1] for column in keys.values())
        self._table: Any = None
        self._slots, self._size = self._by_ranges() or self._by_leaders(at_rows)

    def _new(self, count: int, dtype: dtypes.DType = dtypes.int32) -> Any:
        return allocate(count, dtype, self._device)

    def _by_ranges(self) -> tuple[Any, int] | None:
        for column, source in zip(self._keys.values(), self._sources, strict=True):
            kind = column.kind
            is_plain = isinstance(source.values, Values) and source.categories is None
            is_odd = kind.dtype is dtypes.uint64 or (kind.family == schema.DAY and kind.unit)
            if is_odd or not (is_plain and kind.dtype.is_integer):
                return None
        bounds = filled(2 * len(self._sources), (1 << 63) - 1, dtypes.int64, self._device)
        for at, source in enumerate(self._sources):
            _run(kernels.find_range, source, start_of(bounds, None, 2 * at), self._rows)
        found = _read(bounds, 0, len(bounds)).tolist()
        sizes = tuple(
            max(~high - low + 1, 1) for low, high in zip(found[::2], found[1::2], strict=True)
        )
        if (size := math.prod(sizes)) > max(self._rows, _FEW_SLOTS):
            return None
        return kernels.Ranges(self._sources, tuple(found[::2]), sizes), size

    def _by_leaders(self, at_rows: Callable[[Any], Grouping]) -> tuple[Any, int]:
        places, device = 2 << self._rows.bit_length(), self._device
        table, leaders = filled(places, -1, dtypes.int32, device), self._new(self._rows)
        listed = self._new(self._rows + 1)
        _run(kernels.fill, start_of(listed), 0, 1)
        kinds = tuple(column.kind for column in self._keys.values())
        arrays = start_of(table), places - 1, start_of(leaders), start_of(listed)
        _run(kernels.find_leaders, self._sources, kinds, *arrays, self._rows)
        rows = _read(listed, 1, count := int(_read(listed, 0)[0]))
        found = at_rows(rows)
        self._table, in_order = found.keys, columns.placed(rows[found.order], device)
        numbers = columns.placed(np.arange(count, dtype="int32"), device)
        _run(kernels.scatter, start_of(in_order), start_of(numbers), start_of(table), count)
        return kernels.Leaders(start_of(leaders), start_of(table)), count

    def with_totals(self, keys: tuple[str, ...], about: Any, sources: Any) -> Grouping:
        """The groups, with some totals of each in place of the order of their rows."""
        size, widths = self._size, kernels.widths(keys)
        totals = tuple(
            start_of(
                filled(size * width + 1, first, dtype, self._device)
                if width
                else self._new(1, dtype)
            )
            for width, (dtype, first, *_) in zip(widths, kernels.TOTALS, strict=True)
        )
        integers, width = totals[0], widths[0]
        copies = min(kernels.SHARED_WORDS // max(size * max(widths), 1), THREADS // 2) or None
        given = keys, about, sources, totals, copies, size, self._rows
        _run(kernels.add_up, self._slots, *given, rows_a_thread=64 if copies else 4)
        marks = self._new(size + 1)
        _run(kernels.mark_used, integers, width, start_of(marks), size)
        count = int(_read(_sums_before(marks, out=marks), size)[0])
        slots, self._lengths = self._new(count + 1), self._new(count + 1, dtypes.int64)
        arrays = map(start_of, (marks, slots, self._lengths))
        _run(kernels.list_used, integers, width, *arrays, size)
        found = self._table if self._table is not None else self._key_columns(slots, count)
        return Grouping(found, None, None, count, 0, (totals, start_of(slots)))

    def _key_columns(self, slots: Any, count: int) -> dict[Any, ResultColumn]:
        found, below = {}, self._size
        for (name, column), low, size in zip(
            self._keys.items(), self._slots.lows, self._slots.sizes, strict=True
        ):
            values, below = self._new(count, column.kind.dtype), below // size
            _run(kernels.write_keys, start_of(slots), low, below, size, start_of(values), count)
            kind = column.kind._replace(nullable=False)
            found[name] = ResultColumn(kind, self._device, [Piece(count, None, values)], values)
        return found

    def with_order(self) -> Grouping:
        groups = self.with_totals((), (), ())
        blocks = min(ceiling(self._rows, 16 * THREADS), _SORTING_BLOCKS)
        offsets = self._new(kernels.RADIX * kernels.WARPS * blocks)
        sort = _kernel(kernels.sort_pass)[blocks, THREADS]
        words: Any = kernels.Unsorted(self._slots, self._size)
        shifts = range(32, 32 + max(self._size.bit_length(), 1), kernels.RADIX_BITS)
        for shift in shifts:
            target = self._new(self._rows, dtypes.int32 if shift == shifts[-1] else dtypes.int64)
            sort(words, shift, start_of(offsets), None, self._rows)
            sort(
                words,
                shift,
                start_of(_sums_before(offsets, out=offsets)),
                start_of(target),
                self._rows,
            )
            words = Values(start_of(target))
        starts = _sums_before(self._lengths, out=self._lengths)
        rows = int(_read(starts, groups.length)[0])
        return groups._replace(order=target, starts=starts, rows=rows, totals=None)

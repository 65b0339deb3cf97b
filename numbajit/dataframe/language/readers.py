"""How a kernel reads each of Arrow's layouts. An array here is 0-d, and stands for its address."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.dataframe import schema
from numbajit.dataframe.language.nulls import nullable
from numbajit.dataframe.language.strings import String
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp, clock
from numbajit.dataframe.schema import ColumnType
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import address_of, advance, at_address
from numbajit.primitives.records import Record, emit, staged

_INLINE_BYTES = 12
_DAY_MILLISECONDS = 86_400_000


def item(array: Any, position: int) -> Any:
    return advance(array, position)[()]


class Values(Record):
    data: Any
    # In elements, or None for 1.
    step: int | None = None

    def get(self, row: int) -> Any:
        return item(self.data, row if self.step is None else row * self.step)


class Bits(Record):
    data: Any

    def get(self, row: int) -> Any:
        return int(item(self.data, row >> 3)) >> (row & 7) & 1 != 0


class Same(Record):
    """One value for every row."""

    value: Any

    def get(self, row: int) -> Any:
        return self.value


class OneString(Record):
    data: Any
    size: int

    def get(self, row: int) -> String:
        return String(address_of(self.data), self.size)


class Strings(Record):
    offsets: Any
    data: Any

    def get(self, row: int) -> String:
        start = int(item(self.offsets, row))
        return String(address_of(self.data) + start, int(item(self.offsets, row + 1)) - start)


class StringViews(Record):
    """Four int32 a row: the size, and then the bytes themselves or their buffer and offset."""

    views: Any
    addresses: Any
    buffers: int

    def get(self, row: int) -> String:
        size, start = int(item(self.views, 4 * row)), address_of(self.views) + 16 * row + 4
        buffer = int(item(self.views, 4 * row + 2))
        if size > _INLINE_BYTES and 0 <= buffer < self.buffers:  # a null may hold anything
            start = int(item(self.addresses, buffer)) + int(item(self.views, 4 * row + 3))
        return String(start, size)


class Placeholder(Record):
    """A reader that has only a type, for probing a function."""

    dtype: Any

    def get(self, row: int) -> Any:
        if self.dtype is None:
            return String(int(at_address(row, dtypes.int64)[()]), int(row))
        return at_address(row, self.dtype)[()]


class ChunkReader(Record):
    values: Any
    validity: Any = None
    first: int = 0
    # For a categorical, whose values are then codes: the `ChunkReader` of its categories.
    categories: Any = None

    def get(self, row: int) -> tuple[Any, Any]:
        """The stored value, and whether it is valid."""
        row += self.first
        value, valid = self.values.get(row), self.validity is None or self.validity.get(row)
        if self.categories is None:
            return value, valid
        value, is_listed = self.categories.get(int(if_then_else(valid, value, 0)))
        return value, valid if self.categories.validity is None else valid & is_listed


def placeholder(kind: ColumnType) -> ChunkReader:
    validity = Placeholder(dtypes.bool_) if kind.nullable else None
    return ChunkReader(Placeholder(None if kind.family == schema.TEXT else kind.dtype), validity)


@staged
def read(source: ChunkReader, kind: ColumnType, row: int) -> Any:
    """A row's value, as the function sees it."""
    value, valid = emit(source.get, row)
    if kind.family == schema.NUMBER and kind.dtype is dtypes.bool_:
        value = emit(dtypes.bool_, value)
    elif kind.family == schema.DAY:
        value = Date(emit(int, value) // (_DAY_MILLISECONDS if kind.unit else 1))
    elif kind.family in (schema.MOMENT, schema.SPAN):
        record = Timestamp if kind.family == schema.MOMENT else Timedelta
        value = record(emit(int, value), clock(kind.unit, kind.zone))
    return nullable(value, valid)

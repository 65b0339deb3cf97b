"""How a kernel reads each of Arrow's layouts. An array here is 0-d, and stands for its address."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.dataframe import schema
from numbajit.dataframe.language import unions
from numbajit.dataframe.language.lists import FrozenList
from numbajit.dataframe.language.nulls import NA, NAType, nullable, parts
from numbajit.dataframe.language.strings import String
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp, clock
from numbajit.dataframe.schema import ColumnType
from numbajit.primitives.casts import uint32
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import (
    address_of,
    advance,
    at_address,
    dtype_of,
    give_up,
    load_vector,
    with_weakness,
)
from numbajit.primitives.records import Record, emit, staged
from numbajit.request import Static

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
            return String(unknown := int(at_address(row, dtypes.int64)[()]), unknown)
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


class Parts(Record):
    """The readers of a column of mixed values, one for each type; or of each item of a tuple."""

    readers: tuple[Any, ...]


class Lists(Record):
    offsets: Any
    items: ChunkReader

    def get(self, row: int) -> tuple[int, int]:
        return int(self.offsets.get(row)), int(self.offsets.get(row + 1))


class ListInColumn(FrozenList):
    _items: ChunkReader
    _kind: Static
    _first: int
    _count: int
    _step: int = 1

    def __len__(self) -> int:
        return self._count

    @staged
    def _item(self, position: int) -> Any:
        kind = self._kind.value
        return as_seen(read(self._items, kind, self._first + position * self._step), kind)

    def _slice(self, first: int, count: int, step: int) -> Any:
        start = self._first + first * self._step
        return ListInColumn(self._items, self._kind, start, count, step * self._step)


def placeholder(kind: ColumnType) -> ChunkReader:
    validity = Placeholder(dtypes.bool_) if kind.nullable else None
    if kind.family == schema.LISTS:
        return ChunkReader(Lists(Placeholder(dtypes.int64), placeholder(*kind.parts)), validity)
    if kind.parts:
        return ChunkReader(Parts(tuple(map(placeholder, kind.parts))))
    values = Placeholder(None if kind.family == schema.TEXT else kind.dtype)
    if kind.categories:
        return ChunkReader(Placeholder(dtypes.int32), validity, 0, ChunkReader(values))
    return ChunkReader(values, validity)


@staged
def read(source: ChunkReader, kind: ColumnType, row: int) -> Any:
    """A row's value, in the column's own type."""
    if kind.family == schema.LISTS:
        (start, stop), valid = emit(source.get, row)
        return nullable(
            ListInColumn(source.values.items, Static(*kind.parts), start, stop - start), valid
        )
    if kind.parts:
        pairs = zip(source.values.readers, kind.parts, strict=True)
        return tuple(read(*pair, row + source.first) for pair in pairs)
    if kind.family == schema.UNTYPED:
        return NA
    value, valid = emit(source.get, row)
    if kind.family == schema.NUMBER and kind.dtype is dtypes.bool_:
        value = emit(dtypes.bool_, value)
    elif kind.family == schema.DAY:
        value = Date(emit(int, value) // (_DAY_MILLISECONDS if kind.unit else 1))
    elif kind.family in (schema.MOMENT, schema.SPAN):
        record = Timestamp if kind.family == schema.MOMENT else Timedelta
        value = record(emit(int, value), clock(kind.unit, kind.zone))
    return nullable(value, valid)


def _python_number(number: Any, valid: bool) -> Any:
    if dtype_of(number) is dtypes.uint64 and valid and number >= 1 << 63:
        give_up(OverflowError, "An integer does not fit 64 bits with a sign.")
    return int(number) if dtype_of(number).is_integer else with_weakness(number, True)


def as_seen(value: Any, kind: ColumnType) -> Any:
    """From a staged function: what has been read, as mode="python" gives it to the function."""
    if kind.family == schema.TUPLES:
        return tuple(map(as_seen, value, kind.parts))
    if kind.family == schema.MIXED:
        pairs = [
            (item, as_seen(NA, part))
            if part.family == schema.NUMBER and part.blank and not part.nullable
            else (parts(item)[1], as_seen(parts(item)[0], part))
            for item, part in zip(value, kind.parts, strict=True)
        ]
        return unions.one_of(pairs)
    if value is NA or isinstance(value, NAType):
        return unions.blank_named(kind.blank) if kind.blank else NA
    inner, valid = parts(value)
    if kind.seen_as and isinstance(inner, Timestamp | Timedelta):
        package = "datetime" if kind.seen_as[1] else "numpy"
        inner = type(inner)(inner._ticks, clock(kind.unit, kind.zone, package))
    elif kind.seen_as:
        dtype, is_pythons = kind.seen_as
        inner = emit(dtype, inner)
        inner = emit(_python_number, inner, valid) if is_pythons else inner
    if isinstance(inner, Timestamp | Timedelta) and valid is not True and kind.blank:
        # What lies under a blank must not overflow where it meets a finer unit.
        inner = type(inner)(emit(int, inner._ticks * valid), inner._clock)
    if valid is True or not kind.blank:
        return nullable(inner, valid)
    return unions.one_of([(valid, inner), (valid ^ True, unions.blank_named(kind.blank))])


def _pack(reader: Any, first: int, width: int) -> tuple[Any, ...]:
    """A reader for each of `width` rows from `first`, which is a multiple of it."""
    if isinstance(reader, Values) and reader.step is None:
        return tuple(map(Same, emit(load_vector, emit(advance, reader.data, first), width)))
    if isinstance(reader, Bits):
        word = emit(_bits_from, reader.data, first, width)
        return tuple(Same(word & 1 << place != 0) for place in range(width))
    return (reader,) * width


def _bits_from(data: Any, first: int, width: int) -> Any:
    unit = dtypes.uint16 if width == 16 else dtypes.uint8
    word = uint32(at_address(address_of(data) + (first >> 3), unit)[()])
    return word if width >= 8 else word >> uint32(first & 7)


@staged
def loaded_ahead(inputs: Any, row: int, width: int) -> tuple[Any, ...]:
    """The inputs for each of `width` adjacent rows, with those rows' numbers and bits loaded."""
    if width == 1 or not isinstance(inputs, tuple | ChunkReader):
        return (inputs,) * width
    if isinstance(inputs, tuple):
        columns = [loaded_ahead(each, row, width) for each in inputs]
        return tuple(tuple(column[place] for column in columns) for place in range(width))
    packs = (_pack(each, row + inputs.first, width) for each in (inputs.values, inputs.validity))
    return tuple(
        ChunkReader(values, validity, inputs.first, inputs.categories)
        for values, validity in zip(*packs, strict=True)
    )

"""Packs Python's values, and those of NumPy and pandas, as `language/tables` reads them."""

from __future__ import annotations

import collections
import datetime
import enum
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.arrays.view import HOST
from numbajit.cache import tables as families
from numbajit.config import Options
from numbajit.dataframe import columns
from numbajit.dataframe.language import tables, times, unions
from numbajit.dataframe.language.tables import WORD, Shape
from numbajit.kernels.raw import RawKernel

_FILL_SLOTS = RawKernel(tables.fill_slots, Options())  # type: ignore[arg-type]
# A table of up to this many keys can afford slots that are nearly all empty.
_SMALL_TABLE = 1 << 12
# A longer tuple is read as a list.
_LONGEST_TUPLE = 32
_DEEPEST = 8
_PLAIN_NUMBERS = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}
_PURE_FACTORIES = None, bool, int, float, str, list, set, dict, tuple


class PackedValues(NamedTuple):
    shape: Shape
    # What each word of the directory is for: a contiguous array, or a number.
    entries: tuple[Any, ...] = ()


class Unpackable(Exception):
    """Says what a table holds that a kernel cannot."""


class Raising(NamedTuple):
    """Stands for a value whose computation raises."""

    kind: type[Exception]
    message: str


def _made_of(
    kind: str, about: Any, own: tuple[Any, ...], parts: Sequence[PackedValues]
) -> PackedValues:
    entries = itertools.chain(own, *(part.entries for part in parts))
    return PackedValues(Shape(kind, about, tuple(part.shape for part in parts)), tuple(entries))


def _offsets(sized: Sequence[Any]) -> Any:
    return np.fromiter(itertools.accumulate(map(len, sized), initial=0), "int64", len(sized) + 1)


def numbers(array: Any, is_weak: bool = False) -> PackedValues:
    if (dtype := dtypes.find(array.dtype)) is None:
        raise Unpackable(f"numbers of the type {array.dtype}")
    return PackedValues(Shape(tables.NUMBER, (dtype, is_weak)), (np.require(array, None, "CA"),))


def whole_array(array: Any) -> PackedValues:
    shape, [data] = numbers(array)
    return PackedValues(Shape(tables.ARRAY, (shape.about[0], array.ndim)), (data, *array.shape))


def _strings(values: Sequence[str]) -> PackedValues:
    text = "".join(values)
    try:
        data, sized = text.encode(), values if text.isascii() else [*map(str.encode, values)]
    except UnicodeEncodeError:
        raise Unpackable("a string that is not valid Unicode") from None
    # The last byte keeps a string of the table from touching one in the arena.
    return PackedValues(
        Shape(tables.STRING), (_offsets(sized), np.frombuffer(data + b"\0", "uint8"))
    )


def _sort_of(value: Any) -> Any:
    """A key that values share if one column can hold them."""
    if (kind := type(value)) in _PLAIN_NUMBERS and value == value:
        return kind
    if (blank := unions.exact_name_of_blank(value)) and kind is not np.float64:
        return tables.BLANK, blank
    if isinstance(value, Raising):
        return tables.RAISES, value
    if isinstance(value, tuple):
        return (tables.TUPLE, type(value), len(value)) if len(value) <= _LONGEST_TUPLE else list
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        time = times.from_python(value)
        if not isinstance(time, times.Date | times.Timestamp | times.Timedelta):
            return tables.BLANK, unions.PANDAS_NAT
        own = getattr(time, "_clock", None)
        return (
            tables.TIME,
            type(time).__name__,
            *((own.unit, own.zone, own.package) if own else ()),
        )
    return str if isinstance(value, str) and not isinstance(value, enum.Enum) else kind


def column(values: Sequence[Any], depth: int = 0) -> PackedValues:
    """Any values, of which a kernel reads one by its position."""
    if depth > _DEEPEST:
        raise Unpackable(f"containers that are nested over {_DEEPEST} deep")
    is_plain = len(kinds := set(map(type, values))) == 1 and kinds <= {str, *_PLAIN_NUMBERS}
    if is_plain and not (float in kinds and math.isnan(sum(values))):
        return _of_one_sort(kinds.pop(), values, depth)
    sorts = [*map(_sort_of, values)]
    members: dict[Any, list[Any]] = {sort: [] for sort in sorted(set(sorts), key=repr)}
    tags, positions = {sort: tag for tag, sort in enumerate(members)}, []
    for sort, value in zip(sorts, values, strict=True):
        positions.append(len(members[sort]))
        members[sort].append(value)
    parts = [_of_one_sort(sort, alike, depth) for sort, alike in members.items()]
    if len(parts) < 2:
        return parts[0] if parts else PackedValues(Shape(tables.NOTHING))
    own = np.array([*map(tags.get, sorts)], "int64"), np.array(positions, "int64")
    return _made_of(tables.UNION, None, own, parts)


def _of_one_sort(sort: Any, values: Sequence[Any], depth: int) -> PackedValues:
    if sort is str:
        return _strings(values)
    if isinstance(sort, tuple) and sort[0] == tables.TUPLE:
        parts = [column(items, depth + 1) for items in zip(*values, strict=True)]
        return _made_of(tables.TUPLE, sort[1] if hasattr(sort[1], "_fields") else None, (), parts)
    if isinstance(sort, tuple) and sort[0] == tables.TIME:
        records = map(times.from_python, values)
        ticks = np.array([getattr(time, time._fields[0]) for time in records], "int64")
        return PackedValues(Shape(tables.TIME, sort[1:]), (ticks,))
    if isinstance(sort, tuple):
        return PackedValues(Shape(sort[0], sort[1] if sort[0] == tables.BLANK else tuple(sort[1])))
    if sort is range:
        bounds = column([(each.start, each.stop, each.step) for each in values])
        return bounds._replace(shape=bounds.shape._replace(kind=tables.RANGE))
    if sort in _PLAIN_NUMBERS:
        try:
            return numbers(np.fromiter(values, _PLAIN_NUMBERS[sort].name, len(values)), True)
        except OverflowError:
            raise Unpackable("an integer that does not fit 64 bits") from None
    if issubclass(sort, np.number | np.bool_):
        return numbers(np.array(values, sort))
    family = families.SET if sort is frozenset else families.family_of(values[0])
    if family == families.MAPPING:
        return _mappings(values, depth)
    if family not in (families.SET, families.LIST, families.ARRAY) and sort is not list:
        raise Unpackable("a function" if callable(values[0]) else f"a {sort.__name__}")
    items = column([*itertools.chain.from_iterable(values)], depth + 1)
    if family == families.SET:
        return hashed(tables.SET, None, _offsets(values), [items])
    return _made_of(tables.LIST, None, (_offsets(values),), [items])


def _default_of(mapping: Any) -> list[Any]:
    """What `mapping[key]` gives for a key that it lacks, if anything."""
    if (make := getattr(mapping, "default_factory", None)) is None:
        return [0] if isinstance(mapping, collections.Counter) else []
    code = getattr(make, "__code__", None)
    if not (
        make in _PURE_FACTORIES
        or (code and not {*code.co_names, *code.co_freevars} - {"np", "nan"})
    ):
        raise Unpackable("a defaultdict whose factory is not a constant")
    return [make()]


def _mappings(values: Sequence[Any], depth: int) -> PackedValues:
    default, *others = map(_default_of, values)
    if any(repr(other) != repr(default) for other in others):
        raise Unpackable("defaultdicts with different defaults")
    keys = [*itertools.chain.from_iterable(values)]
    items = [*itertools.chain.from_iterable(each.values() for each in values)]
    parts = [column(part, depth + 1) for part in (keys, items, *[default] * len(default))]
    about = tables.DEFAULT_DICT if getattr(values[0], "default_factory", None) else tables.DICT
    return hashed(tables.MAPPING, about, _offsets(values), parts)


def hashed(kind: str, about: Any, offsets: Any, parts: Sequence[PackedValues]) -> PackedValues:
    """Sets or mappings, whose keys are the first part."""
    keys, count = parts[0], int(offsets[-1])
    if keys.shape.has(tables.SET) or keys.shape.has(tables.LIST):
        raise Unpackable("a set or a long tuple as a key")
    size = 1 << (count * (8 if count <= _SMALL_TABLE else 2)).bit_length()
    own = offsets, np.zeros(size, "int32"), size - 1
    if count:
        _FILL_SLOTS[1, 1](directory((*own, *keys.entries), HOST), keys.shape, len(offsets) - 1)
    return _made_of(kind, about, own, parts)


def fixed(value: Any) -> PackedValues:
    """A small table as a tuple, in which each string is a constant that can name a column."""
    if isinstance(value, str):
        return PackedValues(Shape(tables.CONSTANT, str(value)))
    if isinstance(value, tuple) or families.family_of(value) in (families.LIST, families.SET):
        about = type(value) if hasattr(value, "_fields") else None
        return _made_of(tables.TUPLE, about, (), [*map(fixed, value)])
    return column([value])


def directory(entries: Sequence[Any], device: int) -> Any:
    """The address of a directory. On the host the arrays stay where they are."""
    arrays = [each for each in entries if not isinstance(each, int)]
    room = 0 if device == HOST else sum(-(-each.nbytes // 16) * 16 for each in arrays)
    end = WORD * (len(entries) + len(entries) % 2 + 2)
    words = np.empty((end + room) // WORD, "int64")
    start = words.ctypes.data
    for at, entry in enumerate(entries):
        if isinstance(entry, int):
            words[at] = entry
        elif device == HOST:
            words[at] = entry.ctypes.data - start - WORD * at
        else:
            words.view("uint8")[end : end + entry.nbytes] = entry.reshape(-1).view("uint8")
            words[at], end = end - WORD * at, end + -(-entry.nbytes // 16) * 16
    if device == HOST:
        return columns.address(start, dtypes.int64, HOST, (words, arrays))
    return columns.start_of(columns.placed(words, device))

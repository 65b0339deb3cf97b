"""How a kernel reads the values that the host has packed: scalars, lists, sets and dicts of them.

Values of one `Shape` lie in columns, as in Arrow. A shape has some words of a *directory*, and
after them come those of its parts. Such a word holds a number, or its distance to an array.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dataframe.language import identity, lists, times, unions, utf8
from numbajit.dataframe.language.containers import Set, to_set
from numbajit.dataframe.language.lists import FrozenList
from numbajit.dataframe.language.nulls import Nullable, is_number, only_if
from numbajit.dataframe.language.strings import String, as_string, fail, refusal
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp
from numbajit.primitives.base import Constexpr
from numbajit.primitives.casts import int64, uint64
from numbajit.primitives.internal import (
    address_of,
    array_at,
    at_address,
    dtype_of,
    give_up,
    reinterpret,
    with_weakness,
)
from numbajit.primitives.records import Record, emit, staged
from numbajit.request import Static

NUMBER, STRING, TIME, TUPLE, UNION = "number", "string", "time", "tuple", "union"
LIST, SET, MAPPING, ARRAY, RANGE = "list", "set", "mapping", "array", "range"
# These have no columns. `NOTHING` is the shape of an empty column.
CONSTANT, BLANK, RAISES, REFUSED, NOTHING = "constant", "blank", "raises", "refused", "nothing"
# What a mapping is: a Series differs from a dict in what a loop gives, and in matching NaN.
DICT, DEFAULT_DICT, SERIES = "dict", "defaultdict", "series"
WORD = 8
_WORDS = {NUMBER: 1, TIME: 1, STRING: 2, UNION: 2, LIST: 1, SET: 3, MAPPING: 3}
_TIMES: dict[str, Any] = {kind.__name__: kind for kind in (Timestamp, Timedelta)}
_MIXER = 0x9E3779B97F4A7C15 - (1 << 64)


class Shape(NamedTuple):
    kind: str
    # A number's dtype and weakness, a time's class and clock, an array's dtype and dimensions, a
    # tuple's class, a blank's name, an exception's class and message, or what a mapping is.
    about: Any = None
    # A mapping has its keys, its values, and then the value of a missing key, if there is one.
    parts: tuple[Shape, ...] = ()

    @property
    def width(self) -> int:
        return self.offset_of(len(self.parts))

    def offset_of(self, part: int) -> int:
        own = 1 + self.about[1] if self.kind == ARRAY else _WORDS.get(self.kind, 0)
        return WORD * own + sum(each.width for each in self.parts[:part])

    def has(self, kind: str) -> bool:
        return self.kind == kind or any(part.has(kind) for part in self.parts)


# The compiler takes one object for one constant, which it does not try to blend with another.
held = functools.cache(Static)


def _word(address: int) -> int:
    return int(at_address(address, dtypes.int64)[()])


def _element(word: int, position: int, dtype: Any = dtypes.int64) -> Any:
    return at_address(word + _word(word) + position * dtype.itemsize, dtype)[()]


def _span(word: int, position: int) -> tuple[int, int]:
    start = int(_element(word, position))
    return start, int(_element(word, position + 1)) - start


def _string(word: int, position: int) -> String:
    start, size = _span(word, position)
    return String(word + WORD + _word(word + WORD) + start, size)


def _by_member(shape: Shape, word: Any, position: Any, use: Callable[..., Any]) -> Any:
    """`use(shape, word, position)` for the member of a union that lies at a position."""
    tag, inner = emit(_element, word, position), emit(int, emit(_element, word + WORD, position))
    ways = [
        functools.partial(use, part, word + shape.offset_of(at), inner)
        for at, part in enumerate(shape.parts)
    ]
    chain = ways.pop()
    for number, way in enumerate(ways):
        chain = functools.partial(unions.branch, tag == number, way, chain)
    return chain()


def _parts(shape: Shape, word: Any) -> list[tuple[Shape, Any]]:
    return [(part, word + shape.offset_of(at)) for at, part in enumerate(shape.parts)]


def read(shape: Shape, word: Any, position: Any) -> Any:
    """From a staged function: the value at a position of a shape's columns."""
    kind, about = shape.kind, shape.about
    if kind == NUMBER:
        return emit(with_weakness, emit(_element, word, position, about[0]), about[1])
    if kind == STRING:
        return emit(_string, word, position)
    if kind == TIME:
        ticks = emit(int, emit(_element, word, position))
        return _TIMES[about[0]](ticks, times.clock(*about[1:])) if about[1:] else Date(ticks)
    if kind == TUPLE:
        items = (read(*part, position) for part in _parts(shape, word))
        return getattr(about, "_make", tuple)(items)
    if kind == RANGE:
        return emit(range, *(read(*part, position) for part in _parts(shape, word)))
    if kind == UNION:
        return _by_member(shape, word, position, read)
    if kind == LIST:
        first, count = emit(_span, word, position)
        return TableList(held(shape.parts[0]), word + WORD, first, count, 1)
    if kind in (SET, MAPPING):
        made = TableSet if kind == SET else TableDict
        return made(held(shape), word, *emit(_span, word, position))
    if kind == ARRAY:
        extents = tuple(emit(_word, word + WORD * (axis + 1)) for axis in range(about[1]))
        return emit(array_at, word + emit(_word, word), about[0], extents)
    if kind in (CONSTANT, BLANK):
        return about if kind == CONSTANT else unions.blank_named(about)
    if kind == REFUSED:
        raise refusal(about)
    if kind == RAISES:
        return emit(_raise, *about)
    return emit(give_up, IndexError, "The table is empty.")


def _raise(kind: type[Exception], message: str) -> None:
    raise kind(message)


def mixed(state: int, word: int) -> int:
    product = (state ^ word) * _MIXER
    return product ^ int(uint64(product) >> 32)


def _hash_of_string(text: String) -> int:
    if text._size <= 0:
        return 0
    first, last = utf8.ends(text._start, text._size)
    state = mixed(text._size, int(first))
    for at in utf8.between(text._size):
        state = mixed(state, int(utf8.word(text._start + at, 8)))
    return state ^ int(last)


def _hash_of_number(number: Any) -> int:
    """Equal numbers of any types have one hash."""
    if dtype_of(number).kind != "f":
        return int(int64(number))
    if math.isnan(wide := float(number)):
        return 0
    is_whole = abs(wide) <= 2.0**63 and wide != 2.0**63 and wide == int(wide)
    return int(wide) if is_whole else int(reinterpret(wide, dtypes.int64))


def _combined(hashes: Any) -> Any:
    return functools.reduce(functools.partial(emit, mixed), hashes, 0)


def hash_of(key: Any) -> Any:
    if unions.name_of_blank(key):
        return 0
    if isinstance(key, tuple):
        return _combined(unions.for_each(item, hash_of) for item in key)
    if isinstance(key, str | String):
        return emit(_hash_of_string, as_string(key))
    if isinstance(key, Timestamp | Timedelta):
        return key._ticks // key._clock.per_second
    if isinstance(key, Date):
        return key._days
    if is_number(key):
        return emit(_hash_of_number, key)
    if isinstance(key, Nullable):
        return unions.branch(key._valid, lambda: hash_of(key._value), lambda: 0)
    if isinstance(key, Record):
        fail(TypeError, f"A {type(key).__name__} cannot be a key.")
    return 0


def _hash_at(shape: Shape, word: Any, position: Any) -> Any:
    if shape.kind == UNION:
        return _by_member(shape, word, position, _hash_at)
    if shape.kind == TUPLE:
        return _combined(_hash_at(*part, position) for part in _parts(shape, word))
    return 0 if shape.kind == BLANK else hash_of(read(shape, word, position))


def _are_equal_numbers(first: Any, second: Any, matches_nan: bool) -> bool:
    if (dtype_of(first).kind == "f") != (dtype_of(second).kind == "f"):  # no rounding may decide
        return float(first) == float(second) and _hash_of_number(first) == _hash_of_number(second)
    if dtype_of(first).kind != "f":
        return bool(first == second)
    return float(first) == float(second) or (matches_nan and first != first and second != second)


def _is_at(key: Any, matches_nan: bool, shape: Shape, word: Any, position: Any) -> Any:
    """Whether a key equals the one at a position."""
    again = functools.partial(_is_at, matches_nan=matches_nan, position=position)
    if shape.kind == UNION:
        return _by_member(shape, word, position, functools.partial(_is_at, key, matches_nan))
    if isinstance(key, Nullable):
        present = functools.partial(again, key._value, shape=shape, word=word)
        return unions.branch(key._valid, present, lambda: shape.kind == BLANK)
    if shape.kind == TUPLE:
        if not (isinstance(key, tuple) and len(key) == len(shape.parts)):
            return False
        answers = (
            unions.for_each(item, functools.partial(again, shape=part, word=its_word))
            for item, (part, its_word) in zip(key, _parts(shape, word), strict=True)
        )
        return functools.reduce(operator.and_, answers, True)
    if shape.kind == BLANK:
        own = unions.blank_named(shape.about)
        if matches_nan and isinstance(own, float) and is_number(key):
            return emit(math.isnan, key)
        return identity.are_equal_keys(own, key)
    if shape.kind not in (NUMBER, STRING, TIME):
        return False
    found = read(shape, word, position)
    if is_number(key) and is_number(found):
        if not (matches_nan or unions.number_type(found)[1]):  # the key may be the table's own
            identity.is_same_blank(found, key)
        return emit(_are_equal_numbers, found, key, matches_nan)
    key = as_string(key) if isinstance(key, str) else key
    if type(key) is not type(found) or is_number(found):
        return False
    if isinstance(key, Timestamp) and (key._clock.zone is None) != (found._clock.zone is None):
        return False
    return emit(_is_same_text if isinstance(key, String) else operator.eq, found, key)


def _is_same_text(first: String, second: String) -> bool:
    return first._size == second._size and utf8.are_equal(first._start, second._start, first._size)


def _first_slot(word: int, start: int, hashed: int) -> int:
    return mixed(start, hashed) >> 20 & _word(word + 2 * WORD)


class TableList(FrozenList):
    _shape: Static
    _word: int
    _first: int
    _count: int
    _step: int

    def __len__(self) -> int:
        return self._count

    @staged
    def _item(self, position: int) -> Any:
        return read(self._shape.value, self._word, self._first + position * self._step)

    @staged
    def _is_item(self, position: int, wanted: Any) -> Any:
        if self._shape.value.has(LIST):
            return emit(lists.are_equal, self._item(position), wanted)
        position = self._first + position * self._step
        return _is_at(wanted, False, self._shape.value, self._word, position)

    def _slice(self, first: int, count: int, step: int) -> TableList:
        start = self._first + first * self._step
        return TableList(self._shape, self._word, start, count, step * self._step)


class _Hashed(Record):
    """Keys, with slots that hold their positions plus one. A full slot leads on to the next."""

    _shape: Static
    _word: int
    _start: int
    _count: int

    def __len__(self) -> int:
        return self._count

    @staged
    def _column(self, part: int | None) -> TableList:
        """The keys, the values, or with None both."""
        shape = self._shape.value
        items = Shape(TUPLE, None, shape.parts[:2]) if part is None else shape.parts[part]
        word = self._word + shape.offset_of(part or 0)
        return TableList(held(items), word, self._start, self._count, 1)

    @staged
    def _hash(self, key: Any) -> Any:
        keys = self._shape.value.parts[0]
        is_partial = keys.kind == TUPLE and not (
            isinstance(key, tuple) and len(key) == len(keys.parts)
        )
        is_text = isinstance(key, str | String) and keys.has(TIME)
        if self._shape.value.about == SERIES and (is_partial or is_text):
            raise refusal(
                "In a udf, a label needs every level of its index, and a time is no string."
            )
        return hash_of(key)

    @staged
    def _has_at(self, position: int, key: Any) -> Any:
        keys = self._column(0)
        return _is_at(
            key, self._shape.value.about == SERIES, keys._shape.value, keys._word, position
        )

    def _find(self, key: Any) -> int:
        slot = _first_slot(self._word, self._start, self._hash(key))
        while (position := int(_element(self._word + WORD, slot, dtypes.int32)) - 1) >= 0:
            if 0 <= position - self._start < self._count and self._has_at(position, key):
                break
            slot = slot + 1 & _word(self._word + 2 * WORD)
        return position

    def _has(self, key: Any) -> bool:
        return self._find(key) >= 0

    @staged
    def __contains__(self, key: Any) -> Any:
        return _unless_null(self._has, key)

    def _sequence(self) -> TableList:
        return self._column(0)

    @staged
    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Record) and not isinstance(other, String):
            raise refusal("A udf cannot compare a set or a dict from outside as a whole.")
        return False


def _unless_null(function: Any, key: Any) -> Any:
    if isinstance(key, Nullable):
        return only_if(key._valid, lambda: emit(function, key._value))
    return emit(function, key)


class TableSet(_Hashed):
    @staged
    def intersection(self, others: Any) -> Any:
        return emit(Set.intersection, emit(to_set, others), self)

    @staged
    def isdisjoint(self, others: Any) -> Any:
        return emit(Set.isdisjoint, emit(to_set, others), self)

    @staged
    def issuperset(self, others: Any) -> Any:
        return emit(Set.issubset, emit(to_set, others), self)


class TableDict(_Hashed):
    @staged
    def _value(self, position: int) -> Any:
        return read(*_parts(self._shape.value, self._word)[1], position)

    @staged
    def _missing(self) -> Any:
        if parts := _parts(self._shape.value, self._word)[2:]:
            return read(*parts[0], 0)
        return emit(_raise, KeyError, "The key is not in the table.")

    @staged
    def _either(self, key: Any, otherwise: Any) -> Any:
        position = emit(self._find, key)
        if self._shape.value.parts[1].kind == NOTHING and otherwise:
            return otherwise[0]
        absent = (lambda: otherwise[0]) if otherwise else self._missing
        return unions.branch(position >= 0, lambda: self._value(position), absent)

    @staged
    def __getitem__(self, key: Any) -> Any:
        return _unless_null(functools.partial(TableDict._either, self, otherwise=()), key)

    @staged
    def get(self, key: Any, default: Any = None) -> Any:
        return self._either(key, (default,))

    def keys(self) -> TableList:
        return self._column(0)

    def values(self) -> TableList:
        return self._column(1)

    def items(self) -> TableList:
        return self._column(None)


@staged
def _key_hash(shape: Shape, word: int, position: int) -> Any:
    return _hash_at(shape, word, position)


def fill_slots(directory: Any, keys: Constexpr, tables: int) -> None:
    """The kernel that hashes the keys of some sets or dicts, on one thread of the host."""
    word = address_of(directory)
    slots, mask = word + WORD + _word(word + WORD), _word(word + 2 * WORD)
    for table in range(tables):
        start, count = _span(word, table)
        for position in range(start, start + count):
            slot = _first_slot(word, start, _key_hash(keys, word + 3 * WORD, position))
            while at_address(slots + 4 * slot, dtypes.int32)[()]:
                slot = slot + 1 & mask
            at_address(slots + 4 * slot, dtypes.int32)[()] = position + 1

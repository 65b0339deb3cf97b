"""Strings in kernels, with the methods of `str`. Positions count code points, as in Python."""

from __future__ import annotations

import importlib
import operator
from typing import Any, NoReturn

from numbajit.dataframe.language import unicode, utf8
from numbajit.dataframe.language.nulls import (
    Nullable,
    Ordered,
    is_number,
    nullable_slice,
)
from numbajit.errors import error
from numbajit.primitives.casts import uint64
from numbajit.primitives.internal import address_of, dtype_of, reject
from numbajit.primitives.records import emit, propagating, staged

_MOST_DIGITS = 20


class String(Ordered):
    """UTF-8 bytes in a column, in a constant or in the thread's arena."""

    _start: int
    _size: int

    @property
    def _end(self) -> int:
        return self._start + self._size

    def _between(self, start: int, end: int) -> String:
        return String(start, end - start)

    def _letters(self, first: int, last: int) -> String:
        start = utf8.skip(self._start, self._end, first)
        return self._between(start, utf8.skip(start, self._end, last - first))

    def _window(self, start: Any, end: Any) -> tuple[String, int, bool]:
        """What a search covers, the position of that, and whether it exists."""
        if start is None and end is None:
            return self, 0, True
        length = len(self)
        first = 0 if start is None else _from_start(start, length)
        last = length if end is None else min(_from_start(end, length), length)
        return self._letters(first, last), first, first <= last

    def _compared(self, compare: Any, other: Any) -> Any:
        if not _is_string(other):
            return NotImplemented
        other = as_string(other)
        gap, shared = self._size - other._size, min(self._size, other._size)
        if compare in (operator.eq, operator.ne) and gap:
            return compare is operator.ne
        return compare(utf8.difference(self._start, other._start, shared) or gap, 0)

    def _printed(self) -> NoReturn:
        raise error(TypeError, "A column's string cannot be printed or formatted. Join with +.")

    def _is_in(self, container: Any) -> Any:
        return self in as_string(container) if isinstance(container, str) else NotImplemented

    def __len__(self) -> int:
        return utf8.count(self._start, self._size)

    def __bool__(self) -> bool:
        return self._size > 0

    def __contains__(self, part: Any) -> bool:
        part = as_string(part)
        return not part._size or utf8.search(self._start, self._end, part._start, part._size) >= 0

    def __add__(self, other: Any) -> Any:
        if not _is_string(other):
            return NotImplemented
        other = as_string(other)
        start = target = utf8.reserve(self._size + other._size)
        if self._end == target:  # it is the newest string, so it can grow where it is
            start = self._start
        else:
            target = utf8.copy(target, self._start, self._size)
        return _kept(start, utf8.copy(target, other._start, other._size))

    def __radd__(self, other: Any) -> Any:
        return as_string(other) + self if _is_string(other) else NotImplemented

    def __mul__(self, times: Any) -> String:
        times = max(_whole(times), 0) if self._size else 0
        start = target = utf8.reserve(self._size * min(times, 1 << 31))
        for _ in range(times):
            target = utf8.copy(target, self._start, self._size)
        return _kept(start, target)

    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> String:
        if not isinstance(index, slice):
            at = _whole(index) + (len(self) if index < 0 else 0)
            letter = self._letters(at, at + 1)
            if at < 0 or not letter:
                raise IndexError(f"Index {index} is out of range for a string.")
            return letter
        if isinstance(whole := nullable_slice(index), Nullable):
            return self[whole]
        if index.step is not None:
            return self._stepped(index.start, index.stop, _whole(index.step))
        first = 0 if index.start is None else self._clipped(index.start)
        return self._letters(first, self._size if index.stop is None else self._clipped(index.stop))

    def _clipped(self, bound: Any) -> int:
        return _from_start(bound, len(self)) if bound < 0 else _whole(bound)

    def _stepped(self, start: Any, stop: Any, step: int) -> String:
        length, least = len(self), -1 if step < 0 else 0

        def clipped(bound: Any, default: int) -> int:
            if bound is None:
                return default
            return max(least, min(_whole(bound) + (length if bound < 0 else 0), length + least))

        first = clipped(start, length - 1 if step < 0 else 0)
        begin = target = utf8.reserve(self._size)
        address = utf8.skip(self._start, self._end, first)
        for _ in range(first, clipped(stop, -1 if step < 0 else length), step):
            target = utf8.copy(target, address, utf8.skip(address, self._end, 1) - address)
            address = utf8.skip(address, self._end, step)
            for _ in range(min(-step, length)):
                address = utf8.back(address, self._start) if address > self._start else address
        return _kept(begin, target)

    def _find(self, search: Any, part: Any, start: Any, end: Any) -> int:
        part, (window, first, exists) = as_string(part), self._window(start, end)
        found = search(window._start, window._end, part._start, part._size)
        return first + len(self._between(window._start, found)) if exists and found >= 0 else -1

    def find(self, sub: Any, start: Any = None, end: Any = None) -> int:
        return self._find(utf8.search, sub, start, end)

    def rfind(self, sub: Any, start: Any = None, end: Any = None) -> int:
        return self._find(utf8.search_backwards, sub, start, end)

    def count(self, sub: Any, start: Any = None, end: Any = None) -> int:
        part, (window, _, exists) = as_string(sub), self._window(start, end)
        if not (exists and part):
            return len(window) + 1 if exists else 0
        total, address = 0, window._start
        while (address := utf8.search(address, window._end, part._start, part._size)) >= 0:
            total, address = total + 1, address + part._size
        return total

    def _has_affix(self, at_end: bool, affixes: Any, start: Any, end: Any) -> bool:
        window, _, exists = self._window(start, end)
        for affix in affixes if isinstance(affixes, tuple) else (affixes,):
            part = as_string(affix)
            address = window._end - part._size if at_end else window._start
            fits = exists and part._size <= window._size
            if fits and not utf8.difference(address, part._start, part._size):
                return True
        return False

    def startswith(self, prefix: Any, start: Any = None, end: Any = None) -> bool:
        return self._has_affix(False, prefix, start, end)

    def endswith(self, suffix: Any, start: Any = None, end: Any = None) -> bool:
        return self._has_affix(True, suffix, start, end)

    def removeprefix(self, prefix: Any) -> String:
        size = as_string(prefix)._size if self.startswith(prefix) else 0
        return self._between(self._start + size, self._end)

    def removesuffix(self, suffix: Any) -> String:
        return String(self._start, self._size - as_string(suffix)._size * self.endswith(suffix))

    def _is_stripped(self, chars: Any) -> bool:
        """Whether `strip(chars)` removes this string of one letter."""
        if chars is None:
            return unicode.is_in_class("isspace", utf8.decode(self._start, self._end)[0])
        return self in as_string(chars)

    def lstrip(self, chars: Any = None) -> String:
        start = self._start
        while start < self._end:
            if not self._between(start, after := utf8.skip(start, self._end, 1))._is_stripped(
                chars
            ):
                break
            start = after
        return self._between(start, self._end)

    def rstrip(self, chars: Any = None) -> String:
        end = self._end
        while end > self._start:
            if not self._between(before := utf8.back(end, self._start), end)._is_stripped(chars):
                break
            end = before
        return self._between(self._start, end)

    def strip(self, chars: Any = None) -> String:
        return self.lstrip(chars).rstrip(chars)

    def _in_case(self, name: str) -> String:
        start = utf8.reserve(unicode.GROWTH * self._size)
        return _kept(start, unicode.change_case(name, self._start, self._end, start))

    def upper(self) -> String:
        return self._in_case("upper")

    def lower(self) -> String:
        return self._in_case("lower")

    def replace(self, old: Any, new: Any, count: Any = -1) -> String:
        old, new = as_string(old), as_string(new)
        times = self.count(old) if count < 0 else min(self.count(old), _whole(count))
        start = target = utf8.reserve(self._size + times * (new._size - old._size))
        address = self._start
        for turn in range(times):
            if old:
                found = utf8.search(address, self._end, old._start, old._size)
            else:
                found = utf8.skip(address, self._end, min(turn, 1))
            target = utf8.copy(utf8.copy(target, address, found - address), new._start, new._size)
            address = found + old._size
        return _kept(start, utf8.copy(target, address, self._end - address))

    def _is_all(self, name: str) -> bool:
        address = self._start
        while address < self._end:
            code, address = utf8.decode(address, self._end)
            if not unicode.is_in_class(name, code):
                return False
        return self._size > 0

    def isalnum(self) -> bool:
        return self._is_all("isalnum")

    def isalpha(self) -> bool:
        return self._is_all("isalpha")

    def isdigit(self) -> bool:
        return self._is_all("isdigit")

    def isspace(self) -> bool:
        return self._is_all("isspace")


def _kept(start: int, end: int) -> String:
    utf8.commit(end)
    return String(start, end - start)


def _whole(number: Any) -> int:
    if dtype_of(number).kind not in "biu":
        reject(TypeError, "A position or a count in a string must be an integer. Use // or int().")
    return int(number)


def _from_start(position: Any, length: int) -> int:
    return max(_whole(position) + length, 0) if position < 0 else _whole(position)


@staged
def _is_string(value: Any) -> bool:
    return isinstance(value, str | String)


def encoded(text: str) -> Any:
    """A string's bytes as an array, with one more, so that no two strings touch."""
    try:
        return importlib.import_module("numpy").frombuffer(text.encode() + b"\0", "uint8")
    except UnicodeEncodeError:
        raise error(ValueError, f"The string {text!a} is not valid Unicode.") from None


@staged
def as_string(value: Any) -> String:
    if isinstance(value, str):
        return String(emit(address_of, table := encoded(value)), len(table) - 1)
    if not isinstance(value, String):
        shown = "a number" if is_number(value) else type(value).__name__
        raise error(TypeError, f"Expected a string, got {shown}.")
    return value


def _decimal(number: int) -> String:
    start = end = utf8.reserve(_MOST_DIGITS + 1) + _MOST_DIGITS + 1
    rest = uint64(0) - uint64(number) if number < 0 else uint64(number)
    while rest or start == end:
        utf8.put(start := start - 1, 0x30 + int(rest % 10))
        rest //= 10
    if number < 0:
        utf8.put(start := start - 1, 0x2D)
    return _kept(start, end)


@propagating
@staged
def to_string(value: Any) -> Any:
    """The meaning of `str(value)` in a udf."""
    if isinstance(value, String):
        return value
    return (
        emit(_decimal, value) if getattr(value, "is_integer", None) is True else emit(_str, value)
    )


def _str(value: Any) -> str:
    return str(value)

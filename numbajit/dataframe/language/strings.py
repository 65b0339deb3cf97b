"""Strings in kernels, with the methods of `str`. Positions count code points, as in Python."""

from __future__ import annotations

import importlib
import inspect
import operator
from types import FunctionType
from typing import Any

from numbajit.dataframe.language import modes, unicode, utf8
from numbajit.dataframe.language.nulls import Nullable, Ordered, is_number, nullable_slice
from numbajit.errors import Error, error
from numbajit.primitives.internal import address_of, dtype_of, give_up, reject
from numbajit.primitives.records import Record, Symbol, emit, staged

_LAST_CODE_POINT = 0x10FFFF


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
        if not is_string(other):
            return NotImplemented
        other = as_string(other)
        gap, shared = self._size - other._size, min(self._size, other._size)
        if compare in (operator.eq, operator.ne) and gap:
            return compare is operator.ne
        return compare(utf8.difference(self._start, other._start, shared) or gap, 0)

    def _printed(self) -> Any:
        raise error(TypeError, "A udf cannot print a column's string. Return it instead.")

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
        if not is_string(other):
            return NotImplemented
        other = as_string(other)
        start = target = utf8.reserve(self._size + other._size)
        if self._end == target:  # it is the newest string, so it can grow where it is
            start = self._start
        else:
            target = utf8.copy(target, self._start, self._size)
        return kept(start, utf8.copy(target, other._start, other._size))

    def __radd__(self, other: Any) -> Any:
        return as_string(other) + self if is_string(other) else NotImplemented

    def __mul__(self, times: Any) -> String:
        times = max(whole(times), 0) if self._size else 0
        start = target = utf8.reserve(self._size * min(times, 1 << 31))
        for _ in range(times):
            target = utf8.copy(target, self._start, self._size)
        return kept(start, target)

    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> String:
        if not isinstance(index, slice):
            at = whole(index) + (len(self) if index < 0 else 0)
            letter = self._letters(at, at + 1)
            if at < 0 or not letter:
                raise IndexError(f"Index {index} is out of range for a string.")
            return letter
        if isinstance(span := nullable_slice(index), Nullable):
            return self[span]
        if index.step is not None:
            return self._stepped(index.start, index.stop, whole(index.step))
        first = 0 if index.start is None else self._clipped(index.start)
        return self._letters(first, self._size if index.stop is None else self._clipped(index.stop))

    def _clipped(self, bound: Any) -> int:
        return _from_start(bound, len(self)) if bound < 0 else whole(bound)

    def _stepped(self, start: Any, stop: Any, step: int) -> String:
        length, least = len(self), -1 if step < 0 else 0

        def clipped(bound: Any, default: int) -> int:
            if bound is None:
                return default
            return max(least, min(whole(bound) + (length if bound < 0 else 0), length + least))

        first = clipped(start, length - 1 if step < 0 else 0)
        begin = target = utf8.reserve(self._size)
        address = utf8.skip(self._start, self._end, first)
        for _ in range(first, clipped(stop, -1 if step < 0 else length), step):
            target = utf8.copy(target, address, utf8.skip(address, self._end, 1) - address)
            address = utf8.skip(address, self._end, step)
            for _ in range(min(-step, length)):
                address = utf8.back(address, self._start) if address > self._start else address
        return kept(begin, target)

    def _find(self, search: Any, part: Any, start: Any, end: Any) -> int:
        part, (window, first, exists) = as_string(part), self._window(start, end)
        found = search(window._start, window._end, part._start, part._size)
        return first + len(self._between(window._start, found)) if exists and found >= 0 else -1

    def find(self, sub: Any, start: Any = None, end: Any = None) -> int:
        return self._find(utf8.search, sub, start, end)

    def rfind(self, sub: Any, start: Any = None, end: Any = None) -> int:
        return self._find(utf8.search_backwards, sub, start, end)

    def index(self, sub: Any, start: Any = None, end: Any = None) -> int:
        return _found(self.find(sub, start, end))

    def rindex(self, sub: Any, start: Any = None, end: Any = None) -> int:
        return _found(self.rfind(sub, start, end))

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

    def replace(self, old: Any, new: Any, count: Any = -1) -> String:
        old, new = as_string(old), as_string(new)
        times = self.count(old) if count < 0 else min(self.count(old), whole(count))
        start = target = utf8.reserve(self._size + times * (new._size - old._size))
        address = self._start
        for turn in range(times):
            if old:
                found = utf8.search(address, self._end, old._start, old._size)
            else:
                found = utf8.skip(address, self._end, min(turn, 1))
            target = utf8.copy(utf8.copy(target, address, found - address), new._start, new._size)
            address = found + old._size
        return kept(start, utf8.copy(target, address, self._end - address))

    def _filled(self, fill: Any, before: int, after: int, lead: int = 0) -> String:
        """With a letter so many times at each end. The first `lead` bytes stay in front."""
        fill = as_string(fill)
        if len(fill) != 1:
            raise TypeError("The fill must be one character.")
        start = utf8.reserve(self._size + min(before + after, 1 << 31) * fill._size)
        target = utf8.copy(start, self._start, lead)
        for _ in range(before):
            target = utf8.copy(target, fill._start, fill._size)
        target = utf8.copy(target, self._start + lead, self._size - lead)
        for _ in range(after):
            target = utf8.copy(target, fill._start, fill._size)
        return kept(start, target)

    def _missing(self, width: Any) -> int:
        return max(whole(width) - len(self), 0)

    def ljust(self, width: Any, fillchar: Any = " ") -> String:
        return self._filled(fillchar, 0, self._missing(width))

    def rjust(self, width: Any, fillchar: Any = " ") -> String:
        return self._filled(fillchar, self._missing(width), 0)

    def center(self, width: Any, fillchar: Any = " ") -> String:
        missing = self._missing(width)
        before = missing // 2 + (missing & whole(width) & 1)
        return self._filled(fillchar, before, missing - before)

    def zfill(self, width: Any) -> String:
        return self._filled("0", self._missing(width), 0, int(self.startswith(("+", "-"))))


def _found(position: int) -> int:
    if position < 0:
        raise ValueError("The substring is not found.")
    return position


def kept(start: int, end: int) -> String:
    utf8.commit(end)
    return String(start, end - start)


def whole(number: Any) -> int:
    if dtype_of(number).kind not in "biu":
        reject(TypeError, "A position or a count must be an integer. Use // or int().")
    return int(number)


def _from_start(position: Any, length: int) -> int:
    return max(whole(position) + length, 0) if position < 0 else whole(position)


@staged
def is_string(value: Any) -> bool:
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
        size = len(encoded(value)) - 1  # `utf8.word` reads whole words, from any byte
        return String(emit(address_of, encoded(value + "\0" * (15 - size % 8))), size)
    if not isinstance(value, String):
        shown = "a number" if is_number(value) else type(value).__name__
        raise error(TypeError, f"Expected a string, got {shown}.")
    return value


def letter_of(code: Any, if_too_large: type[Exception]) -> String:
    if not 0 <= whole(code) <= _LAST_CODE_POINT:
        raise if_too_large(f"{code} is not a code point.")
    if 0xD800 <= code < 0xE000:
        give_up(ValueError, "A column's string cannot hold a surrogate.")
    start = utf8.reserve(4)
    return kept(start, utf8.encode(start, whole(code)))


def extends(members: type[Record]) -> None:
    """Add a class's methods to its base, whose module cannot import what they need."""
    for name, member in vars(members).items():
        function = inspect.unwrap(getattr(member, "fget", member))
        if isinstance(function, FunctionType) and function.__code__.co_filename.endswith(".py"):
            setattr(members.__bases__[0], name, member)


def is_constant(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return not isinstance(value, Symbol | Record)


def refusal(message: str) -> Error:
    """The error for what Python can do and a udf cannot."""
    return error(NotImplementedError, message)


def _raise(kind: type[Exception], message: str) -> None:
    raise kind(message)


def fail(kind: type[Exception], message: str) -> Any:
    """From a staged function: raise as Python would here. The typed rules do so when compiling."""
    if emit(modes.library) is None:
        raise error(kind, message)
    emit(_raise, kind, message)

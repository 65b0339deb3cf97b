"""The methods that take a string apart, and `join`."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import unicode, utf8
from numbajit.dataframe.language.containers import List, new_identity, to_list
from numbajit.dataframe.language.lists import FrozenList
from numbajit.dataframe.language.nulls import NonNumeric
from numbajit.dataframe.language.strings import String, as_string, extends, kept, whole
from numbajit.primitives.internal import at_address
from numbajit.primitives.records import emit, propagating, staged

# A part is its address and its size.
_PART = 16
# A constant of up to so many letters is written without a loop.
_SHORT = 8
_RETURN, _NEWLINE = b"\r\n"


class StringList(FrozenList, NonNumeric):
    """A list of strings in the arena."""

    _first: int
    _count: int
    # In bytes.
    _step: int
    _identity: int

    def __len__(self) -> int:
        return self._count

    def _item(self, position: int) -> String:
        address = self._first + position * self._step
        start, size = at_address(address, dtypes.int64), at_address(address + 8, dtypes.int64)
        return String(int(start[()]), int(size[()]))

    def _slice(self, first: int, count: int, step: int) -> StringList:
        start = self._first + first * self._step
        return StringList(start, count, step * self._step, new_identity())

    def copy(self) -> Any:
        return to_list(self)

    def __add__(self, other: Any) -> Any:
        return to_list(self) + other

    def __setitem__(self, index: int, item: Any) -> Any:
        return List.__setitem__(to_list(self), index, item)

    @staged
    def __getattr__(self, name: str) -> Any:
        """To change, it becomes one of the function's own lists."""
        if name.startswith("_"):
            raise AttributeError(name)
        return emit(getattr, emit(to_list, self), name)


def _begin() -> int:
    """Where a list starts. Nothing else may use the arena until `_listed`."""
    return utf8.reserve(7) + 7 & -8


def _append(target: int, start: int, end: int) -> int:
    utf8.reach(target + _PART)
    at_address(target, dtypes.int64)[()] = start
    at_address(target + 8, dtypes.int64)[()] = end - start
    return target + _PART


def _listed(first: int, end: int, is_reversed: bool = False) -> StringList:
    utf8.commit(end)
    start, step = (end - _PART, -_PART) if is_reversed else (first, _PART)
    return StringList(start, (end - first) // _PART, step, new_identity())


def listed(*items: Any) -> StringList:
    first = target = _begin()
    for item in items:
        target = _append(target, as_string(item)._start, as_string(item)._end)
    return _listed(first, target)


def _separator(given: Any) -> String:
    if not (separator := as_string(given)):
        raise ValueError("The separator is empty.")
    return separator


def _past(spaces: bool, start: int, end: int) -> int:
    """The end of the leading run of spaces, or of other letters."""
    while start < end:
        code, after = utf8.decode(start, end)
        if unicode.is_in_class("isspace", code) != spaces:
            break
        start = after
    return start


def _before(spaces: bool, start: int, end: int) -> int:
    """The start of the last run of spaces, or of other letters."""
    while start < end:
        last = utf8.back(end, start)
        if unicode.is_in_class("isspace", utf8.decode(last, end)[0]) != spaces:
            break
        end = last
    return end


@extends
class _Splitting(String):
    def split(self, sep: Any = None, maxsplit: Any = -1) -> StringList:
        start, end, left = self._start, self._end, whole(maxsplit)
        first = target = _begin()
        if sep is None:
            while (start := _past(True, start, end)) < end:
                stop = _past(False, start, end) if left else end
                target, start, left = _append(target, start, stop), stop, left - 1
            return _listed(first, target)
        sep = _separator(sep)
        while left and (found := utf8.search(start, end, sep._start, sep._size)) >= 0:
            target, start, left = _append(target, start, found), found + sep._size, left - 1
        return _listed(first, _append(target, start, end))

    def rsplit(self, sep: Any = None, maxsplit: Any = -1) -> StringList:
        start, end, left = self._start, self._end, whole(maxsplit)
        first = target = _begin()
        if sep is None:
            while (end := _before(True, start, end)) > start:
                stop = _before(False, start, end) if left else start
                target, end, left = _append(target, stop, end), stop, left - 1
            return _listed(first, target, True)
        sep = _separator(sep)
        while left and (found := utf8.search_backwards(start, end, sep._start, sep._size)) >= 0:
            target, end, left = _append(target, found + sep._size, end), found, left - 1
        return _listed(first, _append(target, start, end), True)

    def splitlines(self, keepends: Any = False) -> StringList:
        first = target = _begin()
        start = address = self._start
        while address < self._end:
            code, after = utf8.decode(address, self._end)
            if unicode.is_in_class("ends a line", code):
                after += code == _RETURN and after < self._end and utf8.byte(after) == _NEWLINE
                target, start = _append(target, start, after if keepends else address), after
            address = after
        return _listed(first, _append(target, start, address) if start < address else target)

    def _around(self, search: Any, sep: Any, if_absent: int) -> tuple[String, String, String]:
        sep = _separator(sep)
        found = search(self._start, self._end, sep._start, sep._size)
        start, end = (found, found + sep._size) if found >= 0 else (if_absent, if_absent)
        before, after = self._between(self._start, start), self._between(end, self._end)
        return before, self._between(start, end), after

    def partition(self, sep: Any) -> tuple[String, String, String]:
        return self._around(utf8.search, sep, self._end)

    def rpartition(self, sep: Any) -> tuple[String, String, String]:
        return self._around(utf8.search_backwards, sep, self._start)

    @staged
    def join(self, iterable: Any) -> Any:
        if not isinstance(iterable, tuple):
            return emit(_joined, self, iterable)
        pieces = [piece for item in iterable for piece in (self, item)][1:]
        return emit(concatenated, *pieces)


@propagating
def concatenated(*pieces: Any) -> String:
    size = 0
    for piece in pieces:
        size += as_string(piece)._size
    start = target = utf8.reserve(size)
    for piece in pieces:
        target = _written(target, piece)
    return kept(start, target)


@staged
def _written(target: int, piece: Any) -> Any:
    if not isinstance(piece, str) or len(piece) > _SHORT or not piece.isascii():
        return emit(utf8.copy, target, (text := as_string(piece))._start, text._size)
    for at, code in enumerate(piece.encode()):
        emit(utf8.put, target + at, code)
    return target + len(piece)


def _joined(separator: String, iterable: Any) -> String:
    """The items may be made in the arena as they come, so the text doubles its room as needed."""
    start = end = limit = 0
    gap = 0
    for item in iterable:
        piece = as_string(_valid(item))
        if (needed := end - start + gap + piece._size) > limit - start:
            moved = utf8.reserve((room := 2 * needed + 16) + utf8.SLACK)
            start, end, limit = moved, utf8.copy(moved, start, end - start), moved + room
            utf8.commit(limit + utf8.SLACK)
        end = utf8.copy(utf8.copy(end, separator._start, gap), piece._start, piece._size)
        gap = separator._size
    return String(start, end - start)


@staged
def _valid(item: Any) -> Any:
    return item._required("a string") if hasattr(type(item), "_required") else item

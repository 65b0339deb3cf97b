"""Unicode's classes and case mappings, as tables that are read off this Python's own `str`."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from numbajit.dataframe.language import utf8
from numbajit.primitives.internal import address_of, compile_time

# The most bytes that changing the case makes of one.
GROWTH = 3
_SIGMA, _FINAL_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"
_SIGMA_CODE, (_FINAL_HIGH, _FINAL_LOW) = ord(_SIGMA), _FINAL_SIGMA.encode()


def _ends_a_word(before: str) -> bool:
    return (before + _SIGMA).lower()[-1] == _FINAL_SIGMA


_CLASSES: dict[str, Callable[[str], bool]] = {
    "cased": _ends_a_word,
    "ignorable": lambda letter: _ends_a_word("A" + letter) and not _ends_a_word(letter),
}


def _letters() -> Iterator[str]:
    """The characters of Unicode's planes that have any letters."""
    return map(chr, itertools.chain(range(0x40000), range(0xE0000, 0xE0200)))


def _table(numbers: Any, dtype: str = "int32") -> Any:
    return importlib.import_module("numpy").array(list(numbers), dtype)


@compile_time
def _cached(make: Callable[[str], Any], name: str) -> Any:
    return make(name)


@functools.cache
def _edges(name: str) -> Any:
    """The code points at which a class starts and stops."""
    runs = itertools.groupby(_letters(), _CLASSES.get(name) or getattr(str, name))
    return _table([ord(next(run)) for _, run in runs][1:])


@functools.cache
def _mapping(name: str) -> tuple[Any, Any, Any]:
    """The code points that change, where their replacements start, and the bytes of those."""
    change = getattr(str, name)
    changed = {ord(old): new.encode() for old in _letters() if (new := change(old)) != old}
    starts = itertools.accumulate(map(len, changed.values()), initial=0)
    return _table(changed), _table(starts), _table(b"".join(changed.values()), "uint8")


def how_many_up_to(table: Any, value: int) -> int:
    low, high = 0, len(table)
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if table[middle] <= value else (low, middle)
    return low


def is_in_class(name: str, code: int) -> bool:
    """Whether a code point passes a test of `str`, such as "isdigit"."""
    return how_many_up_to(_cached(_edges, name), code) & 1 == 1


def _is_final(start: int, address: int, after: int, end: int) -> bool:
    """Whether a sigma has a cased letter before it and none after, not counting marks."""
    before = following = 0
    while address > start:
        address = utf8.back(address, start)
        if not is_in_class("ignorable", before := utf8.decode(address, end)[0]):
            break
    while after < end:
        following, after = utf8.decode(after, end)
        if not is_in_class("ignorable", following):
            break
    return is_in_class("cased", before) and not is_in_class("cased", following)


def change_case(name: str, start: int, end: int, target: int) -> int:
    """Write the "upper" or "lower" form of some bytes, and return the address after it."""
    codes, starts, replacements = _cached(_mapping, name)
    first = 0x61 if name == "upper" else 0x41
    address = start
    while address < end:
        code, after = utf8.decode(address, end)
        if code < 0x80:
            utf8.put(target, code ^ 0x20 if first <= code < first + 26 else code)
            target += 1
        elif name == "lower" and code == _SIGMA_CODE and _is_final(start, address, after, end):
            utf8.put(target, _FINAL_HIGH)
            utf8.put(target + 1, _FINAL_LOW)
            target += 2
        elif codes[at := max(how_many_up_to(codes, code) - 1, 0)] == code:
            source = address_of(replacements) + int(starts[at])
            target = utf8.copy(target, source, int(starts[at + 1] - starts[at]))
        else:
            target = utf8.copy(target, address, after - address)
        address = after
    return target

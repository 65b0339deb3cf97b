"""Unicode's classes and case mappings, as tables that are read off this Python's own `str`."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from numbajit.dataframe.language import utf8
from numbajit.primitives.casts import uint64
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
    "continues a title": lambda letter: (letter + "a").title()[-1] == "a",
    "fits isupper": lambda letter: (letter + "A").isupper(),
    "fits islower": lambda letter: (letter + "a").islower(),
    "is a foreign digit": lambda letter: letter.isdecimal() and not letter.isascii(),
    "ends a line": lambda letter: len((letter + "a").splitlines()) == 2,
}


def _letters() -> Iterator[str]:
    """The characters of Unicode's planes that have any letters."""
    return map(chr, itertools.chain(range(0x40000), range(0xE0000, 0xE0200)))


def _table(numbers: Any, dtype: str = "int32") -> Any:
    return importlib.import_module("numpy").array(list(numbers), dtype)


def computed_once(make: Callable[..., Any]) -> Callable[..., Any]:
    """A compile-time function whose results, such as tables, are kept."""
    cached = functools.cache(make)
    return compile_time(lambda *arguments: cached(*arguments))


@computed_once
def _edges(name: str) -> Any:
    """The code points at which a class starts and stops."""
    runs = itertools.groupby(_letters(), _CLASSES.get(name) or getattr(str, name))
    return _table(code for is_in, run in runs if (code := ord(next(run))) or is_in)


@computed_once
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


@computed_once
def _ascii_masks(name: str) -> tuple[Any, ...]:
    test, word = _CLASSES.get(name) or getattr(str, name), importlib.import_module("numpy").uint64
    return tuple(word(sum(test(chr(first + at)) << at for at in range(64))) for first in (0, 64))


def is_in_class(name: str, code: int) -> bool:
    """Whether a code point passes a test of `str`, such as "isdigit"."""
    if code < 0x80:
        low, high = _ascii_masks(name)
        return bool((low if code < 64 else high) >> uint64(code & 63) & 1)
    return how_many_up_to(_edges(name), code) & 1 == 1


def decimal_value(code: int, default: int) -> int:
    """Each script's digits are a run from 0 to 9."""
    edges = _edges("isdecimal")
    at = how_many_up_to(edges, code)
    return (code - int(edges[at - 1])) % 10 if at & 1 else default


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


def _changed(name: str, start: int, address: int, end: int, target: int) -> tuple[int, int]:
    """Write one letter in another case. Return the addresses after it, and after the copy."""
    code, after = utf8.decode(address, end)
    if code < 0x80:
        is_upper, is_lower = 0x41 <= code <= 0x5A, 0x61 <= code <= 0x7A
        flips = is_lower if name in ("upper", "title") else is_upper
        flips |= name == "swapcase" and is_lower
        return after, utf8.append(target, code ^ 0x20 * flips)
    is_sigma = name in ("lower", "swapcase") and code == _SIGMA_CODE
    if is_sigma and _is_final(start, address, after, end):
        return after, utf8.append(utf8.append(target, _FINAL_HIGH), _FINAL_LOW)
    codes, starts, replacements = _mapping(name)
    if codes[at := max(how_many_up_to(codes, code) - 1, 0)] != code:
        return after, utf8.copy(target, address, after - address)
    source = address_of(replacements) + int(starts[at])
    return after, utf8.copy(target, source, int(starts[at + 1] - starts[at]))


def change_case(name: str, start: int, end: int, target: int) -> int:
    """Write what a method such as "upper" makes of some bytes, and return the address after it."""
    address, in_word = start, False
    while address < end:
        if name not in ("title", "capitalize"):
            address, target = _changed(name, start, address, end, target)
            continue
        code = utf8.decode(address, end)[0]
        if in_word:
            address, target = _changed("lower", start, address, end, target)
        else:
            address, target = _changed("title", start, address, end, target)
        in_word = name == "capitalize" or is_in_class("continues a title", code)
    return target

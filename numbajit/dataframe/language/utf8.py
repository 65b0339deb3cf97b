"""UTF-8 bytes at an address, in the kernel language, and the room in which strings are built."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.primitives import control
from numbajit.primitives.casts import uint64
from numbajit.primitives.internal import ambient, at_address, give_up

SLACK = 8
# The ambient name that the CPU's schedule sets, as it can load and store a word at any address.
UNALIGNED = "unaligned"
_ONES, _PAGE = 0x0101010101010101, 4096


class ArenaFull(MemoryError):
    """A row's new strings do not fit its thread's arena, so the launch must be repeated."""


class Arena(NamedTuple):
    """A thread's memory for the strings that it makes. Each row starts it afresh."""

    # An array that holds the first free address.
    cursor: Any
    end: int


def reserve(size: int) -> int:
    """Where so many bytes can go. `commit` then keeps those that were used."""
    arena = ambient("arena")
    if size > arena.end - int(arena.cursor[0]):
        give_up(ArenaFull)
    return int(arena.cursor[0])


def reach(address: int) -> None:
    """Make sure that what is being written, and is not yet committed, can go up to here."""
    if address > ambient("arena").end:
        give_up(ArenaFull)


def commit(end: int) -> None:
    ambient("arena").cursor[0] = end


def byte(address: int) -> int:
    return int(at_address(address, dtypes.uint8)[()])


def word(address: int, size: int) -> Any:
    """Up to eight bytes, of which there is at least one, as a uint64.

    No load leaves the pages that hold those bytes. A GPU's loads must be aligned.
    """
    size, shift = min(size, 8), uint64(8 * (address & 7))
    unused = uint64(64 - 8 * size & 63)
    if ambient(UNALIGNED) and address % _PAGE <= _PAGE - 8:
        return at_address(address, dtypes.uint64)[()] << unused >> unused
    low = at_address(address & -8, dtypes.uint64)[()]
    high = at_address(address + size - 1 & -8, dtypes.uint64)[()]
    return (low >> shift | high << 1 << 63 - shift) << unused >> unused


def put(address: int, value: int) -> None:
    at_address(address, dtypes.uint8)[()] = value & 0xFF


def append(target: int, value: int) -> int:
    put(target, value)
    return target + 1


def encode(target: int, code: int) -> int:
    """Write a code point, and return the address after it."""
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    put(target, code >> 6 * more | (0xFF80 >> more if more else 0))
    for at in range(more):
        put(target + more - at, 0x80 | code >> 6 * at & 0x3F)
    return target + more + 1


def ends(address: int, size: int) -> tuple[Any, Any]:
    """The first and the last word of some bytes, which may overlap. `between` has the others.

    So up to 16 bytes take the same path, whose branches the CPU can predict.
    """
    return word(address, size), word(address + max(size - 8, 0), size)


def between(size: int) -> Any:
    return control.range(8, size - 8, 8, unroll=1)


def copy(target: int, source: int, size: int) -> int:
    """Copy bytes, and return the address after the copy.

    The CPU's schedule copies whole words, and so may spoil up to `SLACK` bytes after that address.
    """
    if not ambient(UNALIGNED):
        for at in control.range(size, unroll=1):
            put(target + at, byte(source + at))
    elif size > 0:
        first, last = ends(source, size)
        at_address(target, dtypes.uint64)[()] = first
        for at in between(size):
            at_address(target + at, dtypes.uint64)[()] = word(source + at, 8)
        at_address(target + max(size - 8, 0), dtypes.uint64)[()] = last
    return target + size


def are_equal(first: int, second: int, size: int) -> bool:
    if size <= 0:
        return True
    # LLVM vectorises a loop that cannot end early, at a cost to every short string.
    for at in between(size):
        if word(first + at, 8) != word(second + at, 8):
            return False
    one, other = ends(first, size), ends(second, size)
    return not one[0] ^ other[0] | one[1] ^ other[1]


def continues(address: int) -> bool:
    return byte(address) & 0xC0 == 0x80


def count(address: int, size: int) -> int:
    """The number of code points in some bytes."""
    total = 0
    for at in range(size):
        total += not continues(address + at)
    return total


def skip(address: int, end: int, letters: int) -> int:
    """The address so many code points further on, or `end`."""
    while letters > 0 and address < end:
        address += 1
        while address < end and continues(address):
            address += 1
        letters -= 1
    return address


def back(address: int, start: int) -> int:
    """The address of the code point before this one."""
    address -= 1
    while address > start and continues(address):
        address -= 1
    return address


def decode(address: int, end: int) -> tuple[int, int]:
    """A code point, and the address of the next."""
    code, after = byte(address), address + 1
    if code >= 0x80:
        code &= 0x1F if code < 0xE0 else 0x0F if code < 0xF0 else 0x07
        while after < end and continues(after):
            code, after = code << 6 | byte(after) & 0x3F, after + 1
    return code, after


def difference(first: int, second: int, size: int) -> int:
    """The difference of the first two bytes that differ, or 0."""
    for at in range(size):
        if gap := byte(first + at) - byte(second + at):
            return gap
    return 0


def search(start: int, end: int, pattern: int, size: int) -> int:
    """The address of the first match, or -1. A match always starts a code point."""
    if not size:
        return start if start <= end else -1
    wanted, stop = uint64(byte(pattern)) * uint64(_ONES), end - size + 1
    while start < stop:  # eight bytes at a time, for the pattern's first
        gaps = word(start, stop - start) ^ wanted
        if zeros := gaps - uint64(_ONES) & ~gaps & uint64(_ONES) << 7:
            start += int(np.bitwise_count(zeros - 1 & ~zeros)) >> 3
            if start < stop and not difference(start + 1, pattern + 1, size - 1):
                return start
        start += 1 if zeros else 8
    return -1


def search_backwards(start: int, end: int, pattern: int, size: int) -> int:
    for address in range(end - size, start - 1, -1):
        if not difference(address, pattern, size):
            return address
    return -1

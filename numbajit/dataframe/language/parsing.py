"""`int` and `float` of a string."""

from __future__ import annotations

import math
from typing import Any

from numbajit.dataframe.language import digits, unicode, utf8
from numbajit.dataframe.language.digits import ZERO
from numbajit.dataframe.language.strings import String, as_string, extends
from numbajit.primitives.casts import uint64
from numbajit.primitives.internal import give_up

_PLUS, _MINUS, _DOT, _UNDERSCORE, _LOWER_CASE = *b"+-._", 0x20
# One more digit would not fit a uint64 of at least this.
_FULL, _HUGE_EXPONENT = 10**18, 10**9
_NO_DIGIT = 99


def _is_blank(code: int) -> bool:
    """ASCII's four separators are spaces to `strip`, but not to `int`."""
    return not 0x1C <= code <= 0x1F and unicode.is_in_class("isspace", code)


def _unsigned(text: String) -> tuple[int, int, bool]:
    """Where a number starts and ends, without spaces or a sign, and whether it is negative."""
    start, end = text._start, text._end
    while start < end and _is_blank((letter := utf8.decode(start, end))[0]):
        start = letter[1]
    while start < end and _is_blank(utf8.decode(last := utf8.back(end, start), end)[0]):
        end = last
    sign = utf8.byte(start) if start < end else 0
    return start + (sign in (_PLUS, _MINUS)), end, sign == _MINUS


def _digit(code: int) -> int:
    """The value of a digit of any script, or of a letter as a digit."""
    if code >= 0x80:
        return unicode.decimal_value(code, _NO_DIGIT)
    if ZERO <= code <= ZERO + 9:
        return code - ZERO
    return (code | _LOWER_CASE) - 0x57 if 0x61 <= code | _LOWER_CASE <= 0x7A else _NO_DIGIT


def integer(text: String, base: int = 10) -> int:
    if not 2 <= base <= 36:
        give_up(ValueError, "In a udf, the base of int() must be from 2 to 36.")
    address, end, is_negative = _unsigned(text)
    total, is_large, after_digit, is_valid = uint64(0), False, False, True
    if base in (2, 8, 16) and end - address > 2 and utf8.byte(address) == ZERO:
        mark = 0x62 if base == 2 else 0x6F if base == 8 else 0x78
        after_digit = utf8.byte(address + 1) | _LOWER_CASE == mark
        address += 2 * after_digit
    while address < end and is_valid:
        code, address = utf8.decode(address, end)
        if (digit := _digit(code)) < base:
            is_large |= total > uint64((1 << 63) - 1) // uint64(base) + 1
            total, after_digit = total * uint64(base) + uint64(digit), True
        else:
            is_valid, after_digit = after_digit and code == _UNDERSCORE, False
    if not after_digit:
        raise ValueError("The string in int() is not an integer.")
    if is_large or total > uint64((1 << 63) - 1) + uint64(is_negative):
        give_up(OverflowError, "The integer in a string does not fit 64 bits.")
    return int(uint64(0) - total if is_negative else total)


def _spells(start: int, end: int, word: str) -> bool:
    wanted = as_string(word)
    for at in range(min(end - start, wanted._size)):
        if utf8.byte(start + at) | _LOWER_CASE != utf8.byte(wanted._start + at):
            return False
    return end - start == wanted._size


def _special(start: int, end: int) -> float:
    if _spells(start, end, "nan"):
        return math.nan
    if not (_spells(start, end, "inf") or _spells(start, end, "infinity")):
        raise ValueError("The string in float() is not a number.")
    return math.inf


def real(text: String) -> float:
    start, end, is_negative = _unsigned(text)
    address, whole, power, exponent, direction = start, uint64(0), 0, 0, 0
    # `direction` is the exponent's sign, once that has begun. `last` is 0 after a digit.
    last, has_dot, has_digits, is_cut, is_valid, is_ascii = -1, False, False, False, True, True
    while address < end and is_valid:
        code, address = utf8.decode(address, end)
        if (digit := _digit(code)) < 10:
            last, has_digits, is_ascii = 0, True, is_ascii & (code < 0x80)
            if direction:
                exponent = min(10 * exponent + digit, _HUGE_EXPONENT)
            elif whole < _FULL:
                whole, power = 10 * whole + uint64(digit), power - has_dot
            else:
                is_cut, power = is_cut | (digit > 0), power + (not has_dot)
            continue
        if code == _DOT:
            is_valid, has_dot = not (has_dot or direction or last == _UNDERSCORE), True
        elif code | _LOWER_CASE == 0x65:
            is_valid, direction = has_digits and not direction and last != _UNDERSCORE, 1
        elif code in (_PLUS, _MINUS):
            is_valid, direction = last | _LOWER_CASE == 0x65, -1 if code == _MINUS else 1
        else:
            is_valid = code == _UNDERSCORE and last == 0
        is_valid, last = is_valid and last != _UNDERSCORE, code or -1
    if is_valid and has_digits and last in (0, _DOT):
        number, is_close = digits.nearest(whole, power + direction * exponent, is_cut)
        if is_close:
            if not is_ascii:
                give_up(ValueError, "In a udf, a float of over 19 digits must be in ASCII.")
            number = digits.settled(number, String(start, end - start))
    else:
        number = _special(start, end)
    return -number if is_negative else number


@extends
class _Numbers(String):
    def __int__(self, base: Any = 10) -> int:
        return integer(self, int(base))

    def __float__(self) -> float:
        return real(self)

"""Exact conversions between binary and decimal numbers, in the kernel language.

Digits are ASCII in the arena. With a `point` they stand for 0.digits * 10**point.
"""

from __future__ import annotations

import importlib
import math
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import utf8
from numbajit.dataframe.language.strings import String, kept
from numbajit.dataframe.language.unicode import computed_once
from numbajit.primitives import control
from numbajit.primitives.casts import uint64
from numbajit.primitives.internal import (
    compile_time,
    dtype_of,
    multiply_add,
    multiply_high,
    reinterpret,
)

ZERO = 0x30
# Ten to this power, and to no greater one, is a float64.
_EXACT_POWER = 22
# The powers of ten that `_powers` has.
_LEAST_POWER, _GREATEST_POWER = -342, 324
# A digit times this many fives, or twos, fits an int64.
_FACTORS_AT_ONCE = 25
# By a float's size: the bits of its fraction, and the exponent of its least subnormal.
_FORMATS = {2: (10, -24), 4: (23, -149), 8: (52, -1074)}


@computed_once
def _tens() -> Any:
    return importlib.import_module("numpy").array([float(10**n) for n in range(_EXACT_POWER + 1)])


@computed_once
def _powers(purpose: str) -> Any:
    """The two words that lead each power of ten, rounded as each algorithm's proof requires."""
    rows = []
    for power in range(_LEAST_POWER, _GREATEST_POWER + 1):
        shift = 127 - _log2_of_ten_to(power)
        above = 10 ** max(power, 0) << max(shift, 0)
        leading, rest = divmod(above, 10 ** max(-power, 0) << max(-shift, 0))
        rounds_up = rest > 0 and (purpose == "printing" or -27 <= power < 0)
        rows.append(divmod(leading + rounds_up, 1 << 64))
    return importlib.import_module("numpy").array(rows, "uint64")


@compile_time
def _format_of(dtype: Any) -> tuple[int, int]:
    return _FORMATS[dtype.itemsize]


def _log2_of_ten_to(power: int) -> int:
    return power * 1741647 >> 19


def magnitude(number: Any) -> Any:
    return uint64(0) - uint64(number) if number < 0 else uint64(number)


def of_integer(number: Any, base: int = 10, letter_a: int = 0x61) -> String:
    """The digits of a uint64. One free byte lies before them, for a sign."""
    room = 21 if base >= 10 else 65
    start = end = utf8.reserve(room) + room
    while True:
        digit, start = int(number % base), start - 1
        utf8.put(start, digit + (letter_a - 10 if base > 10 and digit > 9 else ZERO))
        if not (number := number // base):
            return kept(start, end)


def _binary(number: Any) -> tuple[int, int]:
    """The integer and the power of two whose product is a finite float's magnitude."""
    size, (width, least) = dtype_of(number).itemsize, _format_of(dtype_of(number))
    signed = dtypes.int64 if size == 8 else dtypes.int32 if size == 4 else dtypes.int16
    bits = int(reinterpret(number, signed)) & (1 << 8 * size - 1) - 1
    above = max((bits >> width) - 1, 0)
    return bits - (above << width), least + above


def _rounded_to_odd(high: Any, low: Any, factor: Any) -> int:
    carried = multiply_high(low, factor)
    middle = high * factor + carried
    return int(multiply_high(high, factor) + uint64(middle < carried)) | int(middle > 1)


def _schubfach(number: Any) -> tuple[int, int]:
    """Giulietti's method: the shortest integer that reads back as a float, and its power of ten."""
    (whole, exponent), (width, least) = _binary(number), _format_of(dtype_of(number))
    is_lopsided = (whole == 1 << width) & (exponent > least)
    power = exponent * 1262611 - 524031 * is_lopsided >> 22
    shift = exponent + _log2_of_ten_to(-power) + 1
    high, low = _powers("printing")[-power - _LEAST_POWER]
    lower = _rounded_to_odd(high, low, uint64(4 * whole - 2 + is_lopsided << shift)) + (whole & 1)
    upper = _rounded_to_odd(high, low, uint64(4 * whole + 2 << shift)) - (whole & 1)
    scaled = _rounded_to_odd(high, low, uint64(4 * whole << shift))
    down, tens = scaled >> 2, scaled // 40
    if down >= 10 and (lower <= 40 * tens) != (40 * tens + 40 <= upper):
        return tens + (40 * tens + 40 <= upper), power + 1
    if (lower <= 4 * down) != (4 * down + 4 <= upper):
        return down + (4 * down + 4 <= upper), power
    return down + ((scaled & 3) + (down & 1) > 2), power


def shortest(number: Any) -> tuple[String, int]:
    """The digits and the point of `repr`, for a finite float."""
    whole, power = _schubfach(number) if number else (0, 0)
    while whole and whole % 10000 == 0:
        whole, power = whole // 10000, power + 4
    found = of_integer(uint64(whole))
    return without_zeros(found), found._size + power


def without_zeros(found: String) -> String:
    size = found._size
    while size and utf8.byte(found._start + size - 1) == ZERO:
        size -= 1
    return String(found._start, size)


def expanded(whole: int, exponent: int) -> tuple[String, int]:
    """Every digit of `whole * 2**exponent`, and the point. A free byte lies before them."""
    left, room = abs(exponent), 22 + abs(exponent) * 7 // 10
    start = end = utf8.reserve(room) + room
    carry, factor = whole, 1
    while True:
        at = end
        while at > start or carry:
            at -= 1
            carry += (utf8.byte(at) - ZERO) * factor if at >= start else 0
            utf8.put(at, ZERO + carry % 10)
            carry //= 10
        if not left:
            return kept(at, end), end - at + min(exponent, 0)
        start, factor = at, 1
        for _ in range(min(left, _FACTORS_AT_ONCE)):
            factor, left = factor * (2 if exponent > 0 else 5), left - 1


def _cut(found: String, point: int, keep: int) -> tuple[String, int]:
    """Round exact digits to so many, with ties to even."""
    start, size = found._start, without_zeros(found)._size
    if keep < 0 or keep >= size:
        return String(start, size if keep >= 0 else 0), point
    is_odd = keep > 0 and utf8.byte(start + keep - 1) & 1 == 1
    if utf8.byte(start + keep) + (is_odd or size > keep + 1) <= ZERO + 5:
        return String(start, keep), point
    while keep and utf8.byte(start + keep - 1) == ZERO + 9:
        keep -= 1
    utf8.put(last := start + keep - 1, (utf8.byte(last) if keep else ZERO) + 1)
    return (String(start, keep), point) if keep else (String(last, 1), point + 1)


def significant(number: float, count: int) -> tuple[String, int]:
    """A finite float's digits and point, rounded to so many digits."""
    if not number:
        return String(0, 0), 1
    return _cut(*expanded(*_binary(number)), count)


def to_places(number: float, places: int) -> tuple[String, int]:
    """A finite float's digits and point, rounded to so many decimal places."""
    if places <= _EXACT_POWER and (scaled := abs(number) * 10.0**places) < 2.0**52:
        # Only a product that looks like a tie needs the error of its rounding.
        whole, lost = int(scaled), multiply_add(abs(number), 10.0**places, -scaled)
        whole += scaled - whole > 0.5 or (
            scaled - whole == 0.5 and (lost > 0 or (lost == 0 and whole & 1 == 1))
        )
        found = of_integer(uint64(whole))
        return found, found._size - places
    found, point = expanded(*_binary(number))
    return _cut(found, point, point + places)


def _eisel_lemire(whole: Any, power: int) -> int:
    """The bits of the float64 nearest to `whole * 10**power`, for a uint64 that is not zero."""
    zeros = 0
    for step in (32, 16, 8, 4, 2, 1):
        if whole >> 64 - step == 0:
            whole, zeros = whole << step, zeros + step
    first, second = _powers("reading")[power - _LEAST_POWER]
    high, low = multiply_high(first, whole), first * whole
    if high & 0x1FF == 0x1FF:
        low += (carried := multiply_high(second, whole))
        high += uint64(low < carried)
    top = int(high >> 63)
    bits, exponent = int(high >> uint64(top + 9)), _log2_of_ten_to(power) + 1086 + top - zeros
    if exponent <= 0:
        bits >>= min(1 - exponent, 63)
        return bits + (bits & 1) >> 1
    if low <= 1 and -4 <= power <= 23 and bits & 3 == 1 and uint64(bits) << uint64(top + 9) == high:
        bits -= 1  # a tie, which goes to the even neighbour
    if exponent >= 0x7FF:
        return 0x7FF << 52
    return (bits + (bits & 1) >> 1) + (exponent - 1 << 52)


def nearest(whole: Any, power: int, is_cut: bool) -> tuple[float, bool]:
    """The float of `whole * 10**power`, and whether digits that were cut off could raise it."""
    if whole <= 1 << 53 and abs(power) <= _EXACT_POWER:
        scale = float(_tens()[abs(power)])
        return float(whole) * scale if power >= 0 else float(whole) / scale, False
    if whole == 0 or power < _LEAST_POWER or power > 308:
        return 0.0 if whole == 0 or power < 0 else math.inf, False
    bits = above = 0
    for more in control.range(1 + is_cut, unroll=1):
        above = _eisel_lemire(whole + uint64(more), power)
        bits = bits if more else above
    return float(reinterpret(bits, dtypes.float64)), above != bits


def settled(below: float, text: String) -> float:
    """A float or the next, by all the digits of a text that lies close to halfway between them."""
    whole, exponent = _binary(below)
    halfway, seen, gap = expanded(2 * whole + 1, exponent - 1)[0], 0, 0
    for address in range(text._start, text._end):
        code = utf8.byte(address)
        if gap or code | 0x20 == 0x65:
            break
        if ZERO + (seen == 0) <= code <= ZERO + 9:
            gap = code - (utf8.byte(halfway._start + seen) if seen < halfway._size else ZERO)
            seen += 1
    gap = gap or min(seen - without_zeros(halfway)._size, 0)
    bits = int(reinterpret(below, dtypes.int64)) + (gap > 0 or (gap == 0 and whole & 1 == 1))
    return float(reinterpret(bits, dtypes.float64))

"""Times from text: `strptime`, which follows the patterns of Python's own, and ISO 8601."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from numbajit.dataframe.language import calendars, outer, times, utf8
from numbajit.dataframe.language.calendars import DAY_SECONDS
from numbajit.dataframe.language.digits import ZERO
from numbajit.dataframe.language.strings import String, as_string, refusal
from numbajit.dataframe.language.time_text import local_names
from numbajit.dataframe.language.times import Timestamp
from numbajit.primitives import control
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import emit, staged

_YEAR, _MONTH, _DAY, _HOUR, _MINUTE, _SECOND, _FRACTION, _HALF, _UNUSED = range(9)
_DEFAULTS = 1900, 1, 1, 0, 0, 0, 0, 0, 0
# Each number's field, its least and most digits, and its least and greatest value.
_NUMBERS = {
    "Y": (_YEAR, 4, 4, 0, 9999),
    "y": (_YEAR, 2, 2, 0, 99),
    "m": (_MONTH, 1, 2, 1, 12),
    "d": (_DAY, 1, 2, 1, 31),
    "j": (_DAY, 1, 3, 1, 366),
    "H": (_HOUR, 1, 2, 0, 23),
    "I": (_HOUR, 1, 2, 1, 12),
    "M": (_MINUTE, 1, 2, 0, 59),
    "S": (_SECOND, 1, 2, 0, 61),
    "f": (_FRACTION, 1, 6, 0, 999999),
}
_NAMES = {"b": _MONTH, "B": _MONTH, "p": _HALF, "a": _UNUSED, "A": _UNUSED}
_SPACES, _TEXT = " ", ""


class _Step(NamedTuple):
    letter: str
    # A number's row of `_NUMBERS`, a list of names, or the text itself.
    about: Any
    # For a number that another follows at once: what a try's number is divided by, to tell how
    # many digits this leaves to the next.
    stride: int = 0


def _number(step: _Step, address: int, end: int, attempt: int) -> tuple[int, int]:
    """The longest run of digits whose value is in range, and the address after it or -1."""
    _, fewest, most, least, greatest = step.about
    if step.stride:
        most -= attempt // step.stride % (most - fewest + 1)
    if step.letter == "d" and address < end and utf8.byte(address) == 0x20:
        address, most = address + 1, 1
    value, found, after = 0, 0, -1
    for count in control.range(1, min(most, end - address) + 1, unroll=1):
        if not 0 <= (digit := utf8.byte(address + count - 1) - ZERO) <= 9:
            break
        value = 10 * value + digit
        if count >= fewest and least <= value <= greatest:
            found, after = value, address + count
    if step.letter == "f":
        for _ in control.range(6 - (after - address) if after >= 0 else 0, unroll=1):
            found *= 10
    return found + (1900 + 100 * (found < 69) if step.letter == "y" else 0), after


def _folded(code: int) -> int:
    return code | 0x20 if 0x41 <= code <= 0x5A else code


def _word(word: String, address: int, end: int) -> int:
    """The address after a word in either case, or -1."""
    for at in control.range(min(word._size, end - address), unroll=1):
        if _folded(utf8.byte(address + at)) != _folded(utf8.byte(word._start + at)):
            return -1
    return address + word._size if word._size <= end - address else -1


def _taken(step: _Step, address: int, end: int, attempt: int) -> tuple[int, int]:
    if step.letter == _TEXT:
        return 0, _word(as_string(step.about), address, end)
    if step.letter == _SPACES:
        after = String(address, end - address).lstrip()._start
        return 0, after if after > address else -1
    if isinstance(step.about, tuple):
        return _number(step, address, end, attempt)
    found, longest = 0, -1
    for position, name in enumerate(step.about):
        if (after := _word(name, address, end)) > longest:
            found, longest = position + (step.letter != "p"), after
    return found, longest


@staged
def _with_field(fields: tuple[Any, ...], step: _Step, value: Any) -> tuple[Any, ...]:
    at = _NUMBERS[step.letter][0] if step.letter in _NUMBERS else _NAMES.get(step.letter, _UNUSED)
    return *fields[:at], value, *fields[at + 1 :]


def _matched(steps: tuple[_Step, ...], text: String, attempt: int) -> tuple[Any, int]:
    fields, address = _DEFAULTS, text._start
    for step in steps:
        value, address = _taken(step, address, text._end, attempt) if address >= 0 else (0, -1)
        fields = _with_field(fields, step, value)
    return fields, address


def _parsed(text: String, steps: Any, attempts: int, letters: str) -> tuple[int, int, bool]:
    """The seconds and the nanoseconds, and whether the text is such a time."""
    fields, address = _DEFAULTS, -1
    for attempt in control.range(attempts, unroll=1):  # as a regular expression backtracks
        fields, address = _matched(steps, text, attempt)
        if address >= 0:
            break
    year, month, day, hour, minute, second, fraction, half, _ = fields
    if address != text._end and text._has("is a foreign digit", True):  # type: ignore[attr-defined]
        give_up(ValueError, "In a udf, the digits of a time must be ASCII.")
    hour = hour % 12 + 12 * half if "I" in letters else hour
    is_valid = address == text._end and year > 0 and second < 60
    is_valid &= "j" in letters or day <= calendars.month_length(year, month)
    seconds = calendars.days_of(year, month, day) * DAY_SECONDS + (60 * hour + minute) * 60 + second
    return seconds, 1000 * fraction, is_valid


@staged
def by_format(text: Any, template: Any) -> Any:
    """What `_parsed` gives."""
    if not isinstance(template, str):
        raise refusal("In a udf, the format of a time must be a constant.")
    steps, letters = list[_Step](), ""
    for directive, spaces, plain in re.findall(r"(%.?)|(\s+)|([^%\s]+)", template, re.DOTALL):
        letter = directive[1:]
        if letter in _NUMBERS or letter in _NAMES:
            about = _NUMBERS.get(letter) or outer.on_host(local_names, letter)._sequence()
            steps, letters = [*steps, _Step(letter, about)], letters + letter
        elif directive and letter != "%":
            raise refusal(f"In a udf, strptime() does not take {directive}.")
        else:
            steps.append(_Step(_SPACES if spaces else _TEXT, plain or letter))
    fields = [_NUMBERS[x][0] if x in _NUMBERS else _NAMES[x] for x in letters]
    if len({*fields}) < len(fields) or ("j" in letters and _MONTH in fields):
        raise refusal(f"The format {template!r} gives some field twice.")
    attempts = 1
    for at, following in reversed(list(enumerate(steps[1:]))):
        if steps[at].letter in _NUMBERS and (following.letter in _NUMBERS or _is_digit(following)):
            steps[at] = steps[at]._replace(stride=attempts)
            attempts *= steps[at].about[2] - steps[at].about[1] + 1
    return emit(_parsed, as_string(text), tuple(steps), attempts, letters)


def _is_digit(step: _Step) -> bool:
    return step.letter == _TEXT and step.about[0].isdigit()


def strptime(text: Any, template: str) -> Timestamp:
    seconds, nanoseconds, is_valid = by_format(text, template)
    if not is_valid:
        raise ValueError("The string is not a time in the format " + template + ".")
    return times.on_the_wall(seconds, nanoseconds, times.plain_clock(None))


def _digits_at(text: String, first: int, count: int) -> int:
    value = 0
    for at in control.range(first, min(first + count, text._size), unroll=1):
        value = 10 * value + utf8.byte(text._start + at) - ZERO
    return value


def iso(text: String, has_time: bool = True) -> tuple[int, int, bool]:
    """As `by_format` gives, for YYYY-MM-DD, perhaps with HH:MM, seconds and a fraction."""
    pattern, size = as_string("0000-00-00T00:00:00.000000"), text._size
    is_iso = size == 10 or (has_time and (size in (16, 19) or 21 <= size <= pattern._size))
    for at in control.range(size if is_iso else 0, unroll=1):
        found, wanted = utf8.byte(text._start + at), utf8.byte(pattern._start + at)
        is_iso &= found == wanted or (
            0 <= found - ZERO <= 9 if wanted == ZERO else at == 10 and found == 0x20
        )
    year, month, day = _digits_at(text, 0, 4), _digits_at(text, 5, 2), _digits_at(text, 8, 2)
    hour, minute, second = _digits_at(text, 11, 2), _digits_at(text, 14, 2), _digits_at(text, 17, 2)
    is_iso &= year > 0 and 1 <= month <= 12 and 1 <= day <= calendars.month_length(year, month)
    fraction = _digits_at(text, 20, 6)
    for _ in control.range(29 - size if is_iso else 0, unroll=1):
        fraction *= 10
    seconds = calendars.days_of(year, month, day) * DAY_SECONDS + (60 * hour + minute) * 60 + second
    return seconds, fraction, is_iso and hour < 24 and minute < 60 and second < 60

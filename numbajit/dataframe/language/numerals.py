"""Numbers and strings as text, by a specification of `format`'s mini-language."""

from __future__ import annotations

import importlib
import math
import re
from typing import Any, NamedTuple

from numbajit.dataframe.language import digits, utf8
from numbajit.dataframe.language.digits import ZERO
from numbajit.dataframe.language.splitting import concatenated
from numbajit.dataframe.language.strings import String, as_string, kept, letter_of
from numbajit.dataframe.language.unicode import computed_once
from numbajit.primitives.internal import compile_time, dtype_of, is_weak

_SPEC = re.compile(
    r"(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?(.)?", flags=re.DOTALL
)
_BASES = {"b": 2, "o": 8, "x": 16, "X": 16}
_DOT, _PLUS, _MINUS = b".+-"


class Spec(NamedTuple):
    fill: str = " "
    align: str = ">"
    sign: str = "-"
    # Whether a negative zero loses its sign.
    coerces_zero: bool = False
    is_alternate: bool = False
    width: int = 0
    grouping: str = ""
    precision: int | None = None
    kind: str = ""


def parsed(text: str, is_number: bool) -> Spec:
    """The fields of a specification that Python has accepted."""
    fill, align, sign, z, alternate, zero, width, grouping, precision, kind = _SPEC.fullmatch(  # type: ignore[union-attr]
        text
    ).groups("")
    align = align or ("<" if not is_number else "=" if zero else ">")
    flags = sign or "-", bool(z), bool(alternate)
    places = int(precision) if precision else None
    return Spec(fill or zero or " ", align, *flags, int(width or 0), grouping, places, kind)


class _Style(NamedTuple):
    """What follows from a `Spec`."""

    base: int
    prefix: str
    # The digits between two separators, and the separator's byte, or 0.
    group: int
    separator: int
    is_upper: bool
    kind: str


@compile_time
def _style(spec: Spec) -> _Style:
    base = _BASES.get(spec.kind, 10)
    prefix = "0" + spec.kind if spec.is_alternate and base != 10 else ""
    grouping = 3 if base == 10 else 4, ord(spec.grouping or "\0")
    return _Style(base, prefix, *grouping, spec.kind.isupper(), spec.kind.lower())


@computed_once
def _repr_limit(name: str, is_pythons: bool) -> int:
    """The most digits that `str` puts before a float's point. It varies with NumPy's version."""
    make = float if is_pythons else getattr(importlib.import_module("numpy"), name)
    most = 5 if name == "float16" else 16
    return next((power for power in range(most) if "e" in str(make(1.5 * 10**power))), most)


def padded(spec: Spec, text: String, lead: int = 0) -> String:
    """Text filled to the width. Under "=", the fill comes after `lead` bytes."""
    if not spec.width:
        return text
    missing = max(spec.width - len(text), 0)
    before = 0 if spec.align == "<" else missing // 2 if spec.align == "^" else missing
    return text._filled(spec.fill, before, missing - before, lead if spec.align == "=" else 0)


def of_string(spec: Spec, text: String) -> String:
    return padded(spec, text if spec.precision is None else text[: spec.precision])


def _signed(spec: Spec, is_negative: bool, target: int) -> int:
    utf8.put(target, _MINUS if is_negative else _PLUS if spec.sign == "+" else 0x20)
    return target + (is_negative or spec.sign != "-")


def _written(
    spec: Spec, is_negative: bool, found: String, point: int, places: int, exponent: Any = None
) -> String:
    """Lay out digits with so many decimal places. An integer has -1."""
    style, prefix = _style(spec), as_string(_style(spec).prefix)
    has_dot = places > 0 or (spec.is_alternate and places == 0)
    places, before = max(places, 0), max(point, 1)
    if spec.kind in ("d", "o", "x", "X") and spec.precision is not None:  # as only % has it
        before = max(before, spec.precision)
    after = has_dot + places + (spec.kind == "%")
    if exponent is not None:
        after += 0 if exponent[1] < 0 else 4 + (exponent[1] > 99)
    if style.separator and spec.fill == "0" and spec.align == "=":  # the zeros are grouped too
        wanted = spec.width - after - prefix._size - (is_negative or spec.sign != "-")
        before = max(before, wanted - (wanted - 1) // (style.group + 1))
    start = utf8.reserve(2 * before + after + 4)
    target = utf8.copy(_signed(spec, is_negative, start), prefix._start, prefix._size)
    lead = target - start
    for at in range(point - before, point + places):
        if at == point:
            target = utf8.append(target, _DOT)
        elif style.separator and point - before < at < point and (point - at) % style.group == 0:
            target = utf8.append(target, style.separator)
        target = utf8.append(
            target, utf8.byte(found._start + at) if 0 <= at < found._size else ZERO
        )
    if has_dot and not places:
        target = utf8.append(target, _DOT)
    if exponent is not None and exponent[1] >= 0:
        target = utf8.append(utf8.append(target, 0x45 if style.is_upper else 0x65), exponent[0])
        for unit in (100, 10, 1):
            if unit < 100 or exponent[1] > 99:
                target = utf8.append(target, ZERO + exponent[1] // unit % 10)
    if spec.kind == "%":
        target = utf8.append(target, 0x25)
    return padded(spec, kept(start, target), lead)


def _exponent(power: int, is_shown: bool = True) -> tuple[int, int]:
    """The byte of an exponent's sign, and its magnitude or else -1."""
    return _MINUS if power < 0 else _PLUS, abs(power) if is_shown else -1


def of_integer(spec: Spec, number: Any) -> String:
    style = _style(spec)
    if spec.kind == "c":
        return padded(spec, letter_of(number, OverflowError))
    found = digits.of_integer(
        digits.magnitude(number), style.base, 0x41 if style.is_upper else 0x61
    )
    if style.separator or style.prefix or spec.sign != "-" or spec.precision is not None:
        return _written(spec, number < 0, found, found._size, -1)
    utf8.put(found._start - 1, _MINUS)
    sign = int(number < 0)
    return padded(spec, String(found._start - sign, found._size + sign), sign)


def _not_finite(spec: Spec, number: float) -> String:
    if _style(spec).is_upper:
        word = as_string("NAN") if math.isnan(number) else as_string("INF")
    else:
        word = as_string("nan") if math.isnan(number) else as_string("inf")
    start = utf8.reserve(1)
    sign = kept(start, _signed(spec, number < 0, start))
    return padded(spec, concatenated(sign, word, "%" if spec.kind == "%" else ""), sign._size)


def of_float(spec: Spec, given: Any) -> String:
    """Only the shortest form depends on the width of `given`."""
    kind, number = _style(spec).kind, float(given) * 100 if spec.kind == "%" else float(given)
    if not math.isfinite(number):
        return _not_finite(spec, number)
    is_negative = math.copysign(1.0, number) < 0 and not (spec.coerces_zero and number == 0)
    precision = 6 if spec.precision is None else spec.precision
    if kind in ("f", "%"):
        found, point = digits.to_places(number, precision)
        is_negative &= not spec.coerces_zero or digits.without_zeros(found)._size > 0
        return _written(spec, is_negative, found, point, precision)
    if kind == "e":
        found, point = digits.significant(number, precision + 1)
        return _written(spec, is_negative, found, 1, precision, _exponent(point - 1))
    if not kind and spec.precision is None:
        found, point = digits.shortest(given)
        limit, shown = _repr_limit(dtype_of(given).name, is_weak(given)), found._size
        # NumPy goes by the value, which may lie just under the 0.0001 that it prints as.
        is_scientific = point > limit or 0 < abs(number) < 1e-4
    else:
        found, point = digits.significant(number, max(precision, 1))
        shown = max(precision, 1) if spec.is_alternate else digits.without_zeros(found)._size
        is_scientific = point <= -4 or point > max(precision, 1) - (not kind)
    places = max(shown - 1, 0) if is_scientific else max(shown - point, 0 if kind else 1)
    exponent = _exponent(point - 1, is_scientific)
    return _written(spec, is_negative, found, 1 if is_scientific else point, places, exponent)

"""`format`, `str`, `repr`, `str.format` and `%`. Templates are read at compile time."""

from __future__ import annotations

import enum
import math
import operator
import re
import string
from collections.abc import Iterator
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import lost_classes, nulls, numerals, unicode, utf8
from numbajit.dataframe.language.numerals import Spec
from numbajit.dataframe.language.splitting import concatenated
from numbajit.dataframe.language.strings import (
    String,
    as_string,
    extends,
    fail,
    is_constant,
    kept,
    letter_of,
    refusal,
)
from numbajit.errors import error
from numbajit.primitives.internal import dtype_of, give_up, is_weak
from numbajit.primitives.records import Record, Symbol, emit, propagating, staged

_DIRECTIVE = re.compile(r"%(?:\(([^)]*)\))?([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?[hlL]?(.?)", re.DOTALL)
_QUOTE, _DOUBLE_QUOTE, _BACKSLASH = b"'\"\\"
_TEMPLATE = (
    "In a udf, a format must be a constant, so its width and precision cannot vary. Use ljust(), "
    "rjust(), zfill() or round()."
)


def computed(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """From a staged function: Python's own result of a call on constants, or its exception."""
    try:
        return function(*arguments, **keywords)
    except (TypeError, ValueError, OverflowError, LookupError) as problem:
        kind = next(k for k in type(problem).__mro__ if k.__module__ == "builtins")
        return fail(kind, f"{function.__name__}(): {problem}.".replace("..", "."))


def _example(number: Symbol) -> Any:
    """A number of the same class, for Python to try a format on."""
    value = emit(dtype_of, number).to_numpy().type(0.1)
    return value.item() if emit(is_weak, number) else value


def _spelled(flag: bool) -> String:
    return as_string("True") if flag else as_string("False")


def _of_number(number: Symbol, spec: str, is_shortest: bool = False) -> Any:
    kind, example = emit(dtype_of, number).kind, _example(number)
    shown = computed(format, example, spec)
    fields = numerals.parsed(spec, True)
    if kind == "c" or fields.kind == "n":
        raise refusal("A udf cannot format a complex number, or by the locale.")
    if kind == "b" and not spec:
        return emit(_spelled, number)
    if kind != "f" and fields.kind in "dbcoxX":
        return emit(numerals.of_integer, fields, emit(int, number) if kind == "b" else number)
    # NumPy formats a narrow float as a Python one, except with `str` and in later versions.
    keeps_width = is_shortest or (not spec and shown == str(example))
    return emit(numerals.of_float, fields, number if keeps_width else emit(float, number))


@propagating
@staged
def formatted(value: Any, spec: Any = "", /) -> Any:
    """The meaning of `format(value, spec)`, and of a field of an f-string."""
    if not isinstance(spec, str):
        raise refusal(_TEMPLATE)
    if is_constant(value):
        return computed(format, value, spec)
    if nulls.is_number(value):
        return _of_number(value, spec)
    if isinstance(value, String):
        computed(format, "", spec)
        return emit(numerals.of_string, numerals.parsed(spec, False), value)
    if spec and hasattr(type(value), "strftime"):
        return emit(value.strftime, spec)
    if spec:
        raise error(TypeError, f"A {type(value).__name__} takes no format specification.")
    return to_string(value)


@propagating
@staged
def to_string(value: Any = "", /) -> Any:
    """The meaning of `str(value)`."""
    if is_constant(value):
        return str(value)
    if nulls.is_number(value):
        return _of_number(value, "", is_shortest=True)
    if hasattr(type(value), "_as_text"):
        lost_classes.require_class(value, "write")
        return emit(value._as_text)
    return value if isinstance(value, String) else to_repr(value)


@propagating
@staged
def to_repr(value: Any, /) -> Any:
    if not isinstance(value, enum.Enum):
        lost_classes.require_class(value, "take the repr() of")
    if is_constant(value):
        return repr(value)
    if isinstance(value, String):
        return emit(_quoted, value)
    if nulls.is_number(value):
        name, call, _ = repr(_example(value)).partition("(")
        if name.startswith("np.") and not call:  # np.True_
            return joined("np.", to_string(value), "_")
        return joined(name, call, to_string(value), ")") if call else to_string(value)
    if type(value) is tuple:
        items = [piece for item in value for piece in (", ", emit(to_repr, item))][1:]
        return joined("(", *items, ",)" if len(value) == 1 else ")")
    if getattr(type(value), "_is_list", False) is True:
        return emit(_listed, value)
    what = f"a {type(value).__name__}" if isinstance(value, Record) else repr(value)
    raise refusal(f"A udf cannot turn {what} into text in this way. Format its parts.")


def _listed(items: Any) -> String:
    text, count = as_string("["), 0
    for item in items:
        text, count = text + as_string(", ") * min(count, 1) + to_repr(item), count + 1
    return text + "]"


def _quoted(text: String) -> String:
    quote = _DOUBLE_QUOTE if "'" in text and '"' not in text else _QUOTE
    start = utf8.reserve(2 * text._size + 2)
    address, target = text._start, utf8.append(start, quote)
    while address < text._end:
        code, after = utf8.decode(address, text._end)
        if code in (quote, _BACKSLASH, 9, 10, 13):
            escape = 0x74 if code == 9 else 0x6E if code == 10 else 0x72 if code == 13 else code
            target = utf8.append(utf8.append(target, _BACKSLASH), escape)
        elif unicode.is_in_class("isprintable", code):
            target = utf8.copy(target, address, after - address)
        else:
            give_up(ValueError, "In a udf, repr() takes only strings that can be printed.")
        address = after
    return kept(start, utf8.append(target, quote))


def joined(*pieces: Any) -> Any:
    """From a staged function: constant and run-time strings, end to end."""
    merged: list[Any] = []
    for piece in pieces:
        if merged and isinstance(piece, str) and isinstance(merged[-1], str):
            merged[-1] += piece
        elif not isinstance(piece, str) or piece:
            merged.append(piece)
    if len(merged) == 1 and isinstance(merged[0], str | String):
        return merged[0]
    return emit(concatenated, *merged) if merged else ""


def _converted(value: Any, conversion: str | None) -> Any:
    if conversion == "a" and not is_constant(value):
        raise refusal("A udf has no ascii(). Use !r or !s.")
    if conversion == "a":
        return ascii(value)
    return emit({"s": to_string, "r": to_repr}[conversion], value) if conversion else value


def _field(name: str, positions: Iterator[int], arguments: Any, keywords: Any) -> Any:
    """What a field such as "0.year" or "row[city]" names."""
    first, rest = re.fullmatch(r"([^.[]*)(.*)", name, re.DOTALL).groups()  # type: ignore[union-attr]
    if first and not first.isdigit():
        value = emit(operator.getitem, keywords, first) if not isinstance(keywords, dict) else None
        value = computed(keywords.__getitem__, first) if value is None else value
    else:
        value = computed(arguments.__getitem__, int(first) if first else next(positions))
    for attribute, key in re.findall(r"\.([^.[]+)|\[([^]]+)\]", rest):
        if attribute:
            value = emit(getattr, value, attribute)
        else:
            value = emit(operator.getitem, value, int(key) if key.isdigit() else key)
    return value


def filled_in(template: str, arguments: Any, keywords: Any, positions: Any = None) -> Any:
    """From a staged function: `template.format(*arguments, **keywords)`."""
    pieces, fields = [], computed(list, string.Formatter().parse(template))
    numbering = {re.split(r"[.[]", name)[0] for _, name, _, _ in fields if name is not None}
    if "" in numbering and any(map(str.isdigit, numbering)):
        fail(ValueError, "A format cannot number some of its fields and not others.")
    positions = positions or iter(range(len(template)))
    for text, name, spec, conversion in fields:
        pieces.append(text)
        if name is not None:
            value = _converted(_field(name, positions, arguments, keywords), conversion)
            pieces.append(emit(formatted, value, filled_in(spec, arguments, keywords, positions)))
    return joined(*pieces)


def _truncated(number: Any) -> int:
    if math.isnan(number):
        raise ValueError("NaN is not an integer.")
    if math.isinf(number):
        raise OverflowError("Infinity is not an integer.")
    if abs(number) >= 2.0**63:
        give_up(OverflowError, "The integer does not fit 64 bits.")
    return int(number)


@propagating
@staged
def _by_directive(value: Any, flags: str, width: str, precision: str | None, kind: str) -> Any:
    directive = f"%{flags}{width}{'' if precision is None else '.' + precision}{kind}"
    if is_constant(value):
        return computed(operator.mod, directive, (value,))
    is_number, is_zero = nulls.is_number(value), "0" in flags and "-" not in flags
    computed(operator.mod, directive, _example(value) if is_number else "x")
    spec = Spec(align="<" if "-" in flags else ">", width=int(width or 0))
    places = None if precision is None else int(precision or 0)
    if kind == "c":
        letter = emit(letter_of, value, OverflowError) if is_number else emit(_one_letter, value)
        return emit(numerals.of_string, spec, letter)
    if kind in "sra":
        text = as_string(_converted(value, kind))
        return emit(numerals.of_string, spec._replace(precision=places), text)
    spec = spec._replace(
        **({"fill": "0", "align": "="} if is_zero else {}),  # type: ignore[arg-type]
        sign="+" if "+" in flags else " " if " " in flags else "-",
        is_alternate="#" in flags,
        precision=places,
        kind="d" if kind in "iu" else kind,
    )
    if kind in "eEfFgG":
        return emit(numerals.of_float, spec, emit(float, value))
    if (dtype := emit(dtype_of, value)) is not dtypes.uint64:
        value = emit(_truncated if dtype.kind == "f" else int, value)
    return emit(numerals.of_integer, spec, value)


def _one_letter(text: String) -> String:
    if len(text) != 1:
        raise TypeError("%c needs one character.")
    return text


def interpolated(template: str, given: Any) -> Any:
    """From a staged function: `template % given`."""
    values = list(given) if isinstance(given, tuple) else [given]
    pieces, end = [], 0
    for match in _DIRECTIVE.finditer(template):
        key, flags, width, precision, kind = match.groups()
        pieces.append(template[end : match.start()])
        end = match.end()
        if match[0] == "%%":
            pieces.append("%")
            continue
        if "*" in (width, precision):
            raise refusal(_TEMPLATE)
        if key is None and not values:
            fail(TypeError, "The format has more fields than there are values.")
        value = values.pop(0) if key is None else emit(operator.getitem, given, key)
        values = values if key is None else []
        pieces.append(emit(_by_directive, value, flags, width, precision, kind))
    if values:
        fail(TypeError, "The format has fewer fields than there are values.")
    return joined(*pieces, template[end:])


@extends
class _Templates(String):
    @staged
    def format(self, /, *arguments: Any, **keywords: Any) -> Any:
        raise refusal("In a udf, the string before .format() or % must be a constant.")

    format_map = __mod__ = format

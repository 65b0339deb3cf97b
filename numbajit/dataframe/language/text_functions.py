"""What Python's text functions, and the methods and operators of constant strings, mean."""

from __future__ import annotations

import functools
import operator
import re
from types import BuiltinMethodType, MethodDescriptorType
from typing import Any

from numbajit.dataframe.language import (  # noqa: F401
    expressions,
    formatting,
    letters,
    nulls,
    outer,
    parsing,
    utf8,
)
from numbajit.dataframe.language.formatting import computed, formatted
from numbajit.dataframe.language.splitting import listed
from numbajit.dataframe.language.strings import (
    String,
    as_string,
    extends,
    is_constant,
    letter_of,
    refusal,
    whole,
)
from numbajit.primitives.records import Record, branch, emit, propagating, staged


class ConstantString(Record):
    """A constant string, while an operator acts on it."""

    _is_staged = True
    _text: str

    def __mod__(self, given: Any) -> Any:
        if is_constant(given):
            return computed(operator.mod, self._text, given)
        return formatting.interpolated(self._text, given)

    def __mul__(self, times: Any) -> Any:
        return self._operate(operator.mul, times)

    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> Any:
        return self._operate(operator.getitem, index)

    def _operate(self, function: Any, operand: Any) -> Any:
        if is_constant(operand):
            return computed(function, self._text, operand)
        return emit(function, as_string(self._text), operand)

    def _sequence(self) -> Any:
        return as_string(self._text)


@staged
def _call_on_constant(owner: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    if is_constant((*arguments, *keywords.values())):
        found = computed(getattr(owner, name), *arguments, **keywords)
        return emit(listed, *found) if isinstance(found, list) else found
    if name == "format":
        return formatting.filled_in(owner, arguments, keywords)
    if name == "format_map":
        return formatting.filled_in(owner, (), *arguments)
    if name == "join" and isinstance(items := arguments[0], tuple):
        return formatting.joined(*[piece for item in items for piece in (owner, item)][1:])
    return emit(emit(getattr, as_string(owner), name), *arguments, **keywords)


@staged
def _call_method(name: str, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a method of `str` through its class, as in `str.upper(s)`."""
    if isinstance(owner, str):
        return _call_on_constant(owner, name, *arguments, **keywords)
    return emit(emit(getattr, owner, name), *arguments, **keywords)


@propagating
def _ord(letter: Any) -> int:
    text = as_string(letter)
    if len(text) != 1:
        raise TypeError("ord() needs a string of one character.")
    return utf8.decode(text._start, text._end)[0]


@propagating
def _chr(code: Any) -> Any:
    return letter_of(code, ValueError)


@propagating
def _in_base(spec: str, number: Any) -> Any:
    return formatted(whole(number), spec)


@staged
def _translation(*arguments: Any) -> Any:
    return outer.on_host(expressions.named("builtins", "str.maketrans"), *arguments)


@staged
def _replaced(found: Any) -> Any:
    if nulls.is_number(found):
        return emit(letter_of, found, ValueError)
    if isinstance(found, nulls.Nullable):
        return branch(found._valid, lambda: _replaced(found._value), lambda: as_string(""))
    return as_string("" if nulls.is_null(found) else found)


@extends
class _Translating(String):
    def translate(self, table: Any) -> String:
        text, address = as_string(""), self._start
        while address < self._end:
            code, after = utf8.decode(address, self._end)
            is_listed = code in table
            text += _replaced(table[code]) if is_listed else self._between(address, after)
            address = after
        return text


@staged
def _regular_expression(*arguments: Any, **keywords: Any) -> Any:
    raise refusal(
        "A udf cannot use regular expressions. Use the methods of str, or the library's own "
        "functions for them, such as Series.str.extract()."
    )


_REPLACEMENTS: dict[Any, Any] = {
    str: formatting.to_string,
    repr: formatting.to_repr,
    format: formatted,
    str.maketrans: _translation,
    ord: _ord,
    chr: _chr,
    hex: functools.partial(_in_base, "#x"),
    oct: functools.partial(_in_base, "#o"),
    bin: functools.partial(_in_base, "#b"),
}


def replacement(target: Any) -> Any:
    """What stands for a function of Python's in a udf, or None if it is not about text."""
    owner = getattr(target, "__self__", None) if isinstance(target, BuiltinMethodType) else None
    if isinstance(target, MethodDescriptorType) and target.__objclass__ is str:
        return functools.partial(_call_method, target.__name__)
    if isinstance(owner, str):
        return functools.partial(_call_on_constant, owner, target.__name__)
    if isinstance(owner, re.Pattern) or getattr(target, "__module__", None) in ("re", "regex"):
        return _regular_expression
    return _REPLACEMENTS.get(target)

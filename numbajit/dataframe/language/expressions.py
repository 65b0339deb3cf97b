"""Expressions for what a function computes from outside tables alone, and the scope that has them.

An expression is the text of a tuple: an operation, and its operands' texts. The host evaluates it.
"""

from __future__ import annotations

import ast
import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from numbajit.dataframe.language import times, unions
from numbajit.dataframe.language.containers import List
from numbajit.dataframe.language.reach import tables_of
from numbajit.dataframe.language.strings import is_constant
from numbajit.dataframe.language.tables import Shape
from numbajit.primitives.records import Record, Symbol
from numbajit.request import Static

ROOT, ARGUMENT, LITERAL, BLANK, NAME = "root", "argument", "literal", "blank", "name"
ITEMS, CALL, SELECTION = "items", "call", "selection"
# What an expression is read for: itself, look-ups, `in`, a loop, or a loop over columns' names.
VALUE, CONTENTS, MEMBERS, LOOP, FIXED = "value", "contents", "members", "loop", "fixed"
# Or it is a length or a shape, which is compiled in if it is small.
EXTENTS = "extents"
# Or the function can tell which keys this defaultdict has.
WATCHED = "watched"
# The kind of shape that says only what family of table a value is, and the family of any other.
LAZY, OTHER = "lazy", "other"
# What a probe concludes.
READS = "reads from outside"


class OuterReads(NamedTuple):
    """What a job knows of the outside."""

    # Each expression, its use and its shape, in the order of the directory.
    shapes: tuple[tuple[str, str, Shape], ...] = ()
    # Whether strings must be constants, since they name columns.
    names_columns: bool = False


class _Scope(NamedTuple):
    reads: OuterReads
    directory: Any
    # By `id`: the number of each table that the function reaches.
    roots: dict[int, int]
    # The expression behind each run-time number that has one.
    origins: dict[Any, str]


SCOPE: contextvars.ContextVar[_Scope | None] = contextvars.ContextVar("outside", default=None)


@contextlib.contextmanager
def scope(meaning: Any, reads: OuterReads, directory: Any) -> Iterator[None]:
    """While a function is compiled. `meaning` is that function, and its constant arguments."""
    roots = {id(table): number for number, table in enumerate(tables_of(meaning)[0])}
    outer = SCOPE.set(_Scope(reads, directory, roots, {}))
    try:
        yield
    finally:
        SCOPE.reset(outer)


def text_of(*parts: Any) -> str:
    return repr(parts)


def named(module: str, name: str) -> str:
    return text_of(NAME, module, name)


def _name(function: Any) -> str:
    module = "numpy" if type(function).__name__ == "ufunc" else function.__module__
    return named(module, getattr(function, "__qualname__", function.__name__))


def call_of(callee: Any, *arguments: str, **keywords: str) -> str:
    pairs = (text_of(ITEMS, text_of(LITERAL, name), value) for name, value in keywords.items())
    callee = callee if isinstance(callee, str) else _name(callee)
    return text_of(CALL, callee, text_of(ITEMS, *arguments), text_of(ITEMS, *pairs))


def is_part_of(part: str, text: str) -> bool:
    operation, *operands = ast.literal_eval(text)
    inner = operands if operation in (ITEMS, CALL, SELECTION) else ()
    return part == text or any(is_part_of(part, each) for each in inner)


def selection_in(expression: tuple[Any, ...]) -> str | None:
    """The part of an expression that selects rows by a run-time key, if there is one."""
    if expression[0] == SELECTION:
        return repr(expression)
    inner = expression[1:] if expression[0] in (ITEMS, CALL) else ()
    return next(filter(None, (selection_in(ast.literal_eval(text)) for text in inner)), None)


class Expressed(Record):
    """A value that is known only by its expression."""

    _is_staged = True
    _expression: Static
    _family: Static
    # If the expression selects rows: the values that they must have.
    _keys: tuple[Any, ...] = ()


class Varies(Exception):
    pass


def spelled(value: Any, keys: list[Any]) -> str:
    """The expression of a value. The key of a selection in it is added to `keys`."""
    if isinstance(value, Expressed):
        if value._keys and not any(_is_same(value._keys, other) for other in keys):
            keys.append(value._keys)
        return str(value._expression.value)
    if blank := unions.exact_name_of_blank(value):
        return text_of(BLANK, blank)
    if type(value) is float and math.isinf(value):
        return call_of(float, text_of(LITERAL, repr(value)))
    if type(value) in (bool, int, float, str):
        return text_of(LITERAL, value)
    if isinstance(value, List) and isinstance(value._items, tuple):
        return call_of(list, spelled(value._items, keys))
    if isinstance(value, slice):
        return call_of(slice, *(spelled(x, keys) for x in (value.start, value.stop, value.step)))
    if isinstance(value, tuple):
        return text_of(ITEMS, *(spelled(item, keys) for item in value))
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return _name(value)
    if isinstance(value, times.Timestamp | times.Timedelta) and is_constant(value._ticks):
        zone = {"tz": text_of(LITERAL, value._clock.zone)} if value._clock.zone else {}
        made, unit = named("pandas", type(value).__name__), text_of(LITERAL, value._clock.unit)
        return call_of(made, text_of(LITERAL, value._ticks), unit=unit, **zone)
    if isinstance(value, Symbol) and (origin := current().origins.get(vars(value)["value"])):
        return origin
    raise Varies


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Record | tuple) and type(first) is type(second):
        pairs = (x if isinstance(x, tuple) else tuple(vars(x).values()) for x in (first, second))
        return all(map(_is_same, *pairs))
    if isinstance(first, Symbol) and isinstance(second, Symbol):
        return vars(first)["value"] is vars(second)["value"]
    return first is second


def current() -> _Scope:
    found = SCOPE.get()
    assert found is not None
    return found

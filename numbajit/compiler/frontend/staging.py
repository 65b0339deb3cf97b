"""Runs a staged function as Python, on symbols whose operators add to the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Array,
    Constant,
    Number,
    Tuple,
    Unusable,
    Value,
    constant,
    describe,
    is_time,
    known,
)
from numbajit.compiler.ir.graph import multiple_of
from numbajit.errors import error
from numbajit.primitives.records import STAGE, Record, Symbol, emit, with_operators

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


@with_operators
class _Symbol(Symbol):
    def __init__(self, value: Value) -> None:
        self.value = value
        self.is_array = isinstance(value, Array)
        self.is_number = isinstance(value, Number)
        self.is_integer = isinstance(value, Number) and value.dtype.is_integer
        held = value.pointer if isinstance(value, Array) else value
        self.multiple = multiple_of(held.operand) if hasattr(held, "operand") else 1

    def _operate(self, function: Any, *operands: Any) -> Any:
        if isinstance(operands[-1], Record):
            return NotImplemented
        return emit(function, *operands)

    def __getitem__(self, index: Any) -> Any:
        return emit(operator.getitem, self, index)

    def __bool__(self) -> bool:
        raise error(TypeError, "This needs a value that is known at compile time.")

    def __repr__(self) -> str:
        return "?" if self.is_integer else describe(self.value)


def to_python(value: Value) -> Any:
    """The inverse of `constant`, with a symbol for each part that depends on the run."""
    if isinstance(value, Constant):
        return value.value
    if is_time(value) and (time := known(value)) is not UNKNOWN:
        return time
    if not isinstance(value, Tuple):
        return _Symbol(value)
    items = [to_python(item) for item in value.items]
    if hasattr(value.kind, "_make"):
        return value.kind._make(items)
    if value.kind is tuple or value.kind is slice:
        return tuple(items) if value.kind is tuple else slice(*items)
    return _Symbol(value)


class _Stage:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        named = {name: constant(value) for name, value in keywords.items()}
        result = self.evaluator.call(constant(function), [*map(constant, arguments)], named)
        if isinstance(result, Unusable):
            raise error(TypeError, result.advice.replace("{}", "This value", 1))
        return to_python(result)


def run(
    evaluator: Evaluator,
    function: Callable[..., Any],
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    keeps_symbols: bool = True,
) -> Value:
    evaluator.has_symbols |= keeps_symbols
    outer = STAGE.set(_Stage(evaluator))
    try:
        named = {name: to_python(value) for name, value in keywords.items()}
        return constant(function(*map(to_python, arguments), **named))
    finally:
        STAGE.reset(outer)

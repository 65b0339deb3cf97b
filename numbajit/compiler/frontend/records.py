"""The constructors, attributes and special methods of `Record`s.

Our own records may have more methods:

    _elementwise(function, *arguments)   any operator or math function with no special method
    _is(other), _is_in(container)        `is`, and `in` with the record on the left
    _element(index)                      the array and position that an atomic acts on
    _required()                          the plain value, for what takes nothing else
    _type_text(spell)                    its type in a listing, given that of any field
    _updated(index, value)               what its variable holds after `record[index] = value`
    _sequence()                          what a loop goes over
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.values import (
    Constant,
    Partial,
    Tuple,
    Value,
    constant,
    describe,
    is_array_like,
    is_record,
)
from numbajit.errors import error
from numbajit.primitives import casts, control
from numbajit.primitives import math as functions
from numbajit.primitives.base import Primitive
from numbajit.primitives.records import BINARY, OF_FIRST, PROPAGATING_FUNCTIONS, UNARY

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

_ELEMENTWISE = {
    *(*BINARY, *UNARY, operator.not_, abs, complex, divmod, float, int, max, min, pow, round),
    *(np.where, np.clip, np.round, np.around, casts.cast, control.if_then_else),
}
_ON_ARRAYS = {*BINARY, *UNARY, abs, pow, np.where, np.clip, np.round, np.around, np.real, np.imag}


def is_elementwise(function: Any) -> bool:
    if isinstance(function, Primitive) and function.__module__ == functions.__name__:
        return True
    return bool(
        function in _ELEMENTWISE
        or function in PROPAGATING_FUNCTIONS
        or type(function).__name__ in ("ufunc", "Elementwise")
        or getattr(function, "__module__", None) in ("math", "cmath")
        or (function is not bool and dtypes.find(function))
    )


def is_array_operation(function: Any, arguments: Sequence[Value]) -> bool:
    """Whether a call applies an operator or a ufunc to arrays. Other records have the first say."""
    if not any(map(is_array_like, arguments)):
        return False
    if any(is_record(each) and not is_array_like(each) for each in arguments):
        return False
    if isinstance(function, Primitive):
        return function.__module__ == functions.__name__
    return function in _ON_ARRAYS or type(function).__name__ == "ufunc"


def _declared(value: Value, name: str) -> Any:
    """What a record's class, or one of its bases but `object`, holds under a name."""
    classes = value.kind.__mro__[:-1] if is_record(value) else ()
    return next((vars(each)[name] for each in classes if name in vars(each)), None)


def try_method(evaluator: Evaluator, name: str, owner: Value, *arguments: Value) -> Value | None:
    if (method := _declared(owner, name)) is None:
        return None
    result = evaluator.apply(method, owner, *arguments)
    return None if isinstance(result, Constant) and result.value is NotImplemented else result


def call_on(
    evaluator: Evaluator, function: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value | None:
    """An operator or a builtin with a record among its arguments. None if no record takes it."""
    if function in (operator.is_, operator.is_not):
        same = try_method(evaluator, "_is", *arguments)
        same = same or try_method(evaluator, "_is", *arguments[::-1])
        is_negated = function is operator.is_not
        return evaluator.apply(operator.not_, same) if same and is_negated else same
    if function in BINARY and len(arguments) == 2:
        if result := _binary(evaluator, function, *arguments):
            return result
    elif function in OF_FIRST:
        result = try_method(evaluator, OF_FIRST[function], *arguments)
        if function is operator.contains:
            result = result or try_method(evaluator, "_is_in", *arguments[::-1])
        if result:
            return result
    if is_elementwise(function):
        for argument in arguments:
            if method := _declared(argument, "_elementwise"):
                given = [argument, Constant(function), *arguments]
                return evaluator.call(Constant(method), given, keywords)
    if function is bool:
        return _truth(evaluator, arguments[0])
    return None


def _binary(evaluator: Evaluator, function: Any, x: Value, y: Value) -> Value | None:
    is_equality = function in (operator.eq, operator.ne)
    records = [each for each in (x, y) if is_record(each)]
    if is_equality and all(record.kind._compares_fields for record in records):  # type: ignore[attr-defined]
        if any(_declared(record, "_elementwise") for record in records):
            return None
        if len(records) == 1 or records[0].kind is not records[1].kind:
            return Constant(function is operator.ne)
        return evaluator.apply(function, *(Tuple(record.items) for record in records))
    name, reflected = BINARY[function]
    result = _operate(evaluator, name, x, y) or _operate(evaluator, reflected, y, x)
    if result is None and function is operator.ne:
        equal = _operate(evaluator, "__eq__", x, y) or _operate(evaluator, "__eq__", y, x)
        return equal and evaluator.apply(operator.not_, equal)
    return result


def _operate(evaluator: Evaluator, name: str, owner: Value, other: Value) -> Value | None:
    if (method := _declared(owner, name)) is None:
        return None
    if name == "__eq__" and cast(Any, owner).kind._compares_fields:  # which `dataclass` wrote
        return None
    # `_elementwise` must get the operator, for the method may turn out not to take what is inside.
    if method in PROPAGATING_FUNCTIONS and _declared(other, "_elementwise"):
        return None
    return try_method(evaluator, name, owner, other)


def _truth(evaluator: Evaluator, record: Value) -> Value:
    length = try_method(evaluator, "__len__", record)
    return evaluator.apply(bool, length) if length else Constant(True)


def call(
    evaluator: Evaluator, record: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    if (method := _declared(record, "__call__")) is None:
        raise error(TypeError, f"Cannot call {describe(record)}: it has no __call__.")
    return evaluator.call(Constant(method), [record, *arguments], keywords)


def attribute(evaluator: Evaluator, record: Tuple, name: str) -> Value | None:
    """A record's property, method or class attribute: anything but a field."""
    member = _declared(record, name)
    if member is None and hasattr(record.kind, name):
        return constant(None)
    if member is None:
        return try_method(evaluator, "__getattr__", record, Constant(name))
    if isinstance(member, property):
        return evaluator.apply(member.fget, record)
    if isinstance(member, FunctionType):
        return Partial(Constant(member), (record,))
    return constant(getattr(record.kind, name))


def public_names(kind: Any) -> list[str]:
    return [name for name in sorted({*kind._fields, *dir(kind)}) if not name.startswith("_")]


def make(kind: Any, bound: inspect.BoundArguments) -> Value:
    given = bound.arguments
    defaults = kind.__dataclass_fields__
    if missing := [name for name in kind._fields if name not in given and not hasattr(kind, name)]:
        raise error(TypeError, f"In a kernel, {kind.__name__}() needs a value for '{missing[0]}'.")
    return Tuple(tuple(given.get(n) or constant(defaults[n].default) for n in kind._fields), kind)


def element_of(evaluator: Evaluator, record: Value, index: Value) -> Value | None:
    """The memory that an atomic on `record[index]` acts on: a 1-d array and a position in it."""
    return try_method(evaluator, "_element", record, index)


def sequence_of(evaluator: Evaluator, record: Value) -> Value | None:
    """What a loop over a record counts through."""
    record = try_method(evaluator, "_sequence", record) or record
    return record if _declared(record, "__len__") and _declared(record, "__getitem__") else None

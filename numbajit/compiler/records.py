"""The constructors, attributes and special methods of `Record`s.

Our own records may have more methods:

    _elementwise(function, *arguments)   any operator or math function with no special method
    _is(other), _is_in(container)        `is`, and `in` with the record on the left
    _element(index)                      the array and position that an atomic acts on
    _required()                          the plain value, for what takes nothing else
    _sequence()                          what a loop goes over
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbajit import dtypes
from numbajit.compiler import foreign, staging
from numbajit.compiler.values import (
    Array,
    Constant,
    Number,
    Partial,
    Tuple,
    Value,
    constant,
    describe,
    is_number,
    is_record,
    known,
)
from numbajit.errors import error
from numbajit.primitives import casts, control, internal
from numbajit.primitives import math as functions
from numbajit.primitives.base import OVERLOADS, Primitive
from numbajit.primitives.records import BINARY, OF_FIRST, PROPAGATING_FUNCTIONS, UNARY, Dialect

if TYPE_CHECKING:
    from numbajit.compiler.evaluator import Evaluator

_ELEMENTWISE = {
    *(*BINARY, *UNARY, operator.not_, abs, complex, divmod, float, int, max, min, pow, round),
    *(np.where, np.clip, np.round, np.around, casts.cast, control.if_then_else),
}


def _is_elementwise(function: Any) -> bool:
    if isinstance(function, Primitive) and function.__module__ == functions.__name__:
        return True
    return bool(
        function in _ELEMENTWISE
        or function in PROPAGATING_FUNCTIONS
        or type(function).__name__ in ("ufunc", "Elementwise")
        or getattr(function, "__module__", None) in ("math", "cmath")
        or (function is not bool and dtypes.find(function))
    )


def _declared(value: Value, name: str) -> Any:
    """What a record's class, or one of its bases but `object`, holds under a name."""
    classes = cast(Tuple, value).kind.__mro__[:-1] if is_record(value) else ()
    return next((vars(each)[name] for each in classes if name in vars(each)), None)


def _try(evaluator: Evaluator, name: str, owner: Value, *arguments: Value) -> Value | None:
    if (method := _declared(owner, name)) is None:
        return None
    result = evaluator.apply(method, owner, *arguments)
    return None if isinstance(result, Constant) and result.value is NotImplemented else result


def call_on(
    evaluator: Evaluator, function: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value | None:
    """An operator or a builtin with a record among its arguments. None if no record takes it."""
    if function in (operator.is_, operator.is_not):
        same = _try(evaluator, "_is", *arguments) or _try(evaluator, "_is", *arguments[::-1])
        return (
            evaluator.apply(operator.not_, same) if same and function is operator.is_not else same
        )
    if function in BINARY and len(arguments) == 2:
        if result := _binary(evaluator, function, *arguments):
            return result
    elif function in OF_FIRST:
        result = _try(evaluator, OF_FIRST[function], *arguments)
        if function is operator.contains:
            result = result or _try(evaluator, "_is_in", *arguments[::-1])
        if result:
            return result
    if _is_elementwise(function):
        for argument in arguments:
            if method := _declared(argument, "_elementwise"):
                given = [argument, Constant(function), *arguments]
                return evaluator.call(Constant(method), given, keywords)
    if function is bool:
        return _truth(evaluator, arguments[0])
    return None


def _binary(evaluator: Evaluator, function: Any, x: Value, y: Value) -> Value | None:
    is_equality = function in (operator.eq, operator.ne)
    records = [cast(Tuple, each) for each in (x, y) if is_record(each)]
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
    return _try(evaluator, name, owner, other)


def _truth(evaluator: Evaluator, record: Value) -> Value:
    length = _try(evaluator, "__len__", record)
    return evaluator.apply(bool, length) if length else Constant(True)


def call(
    evaluator: Evaluator, record: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    if (method := _declared(record, "__call__")) is None:
        raise error(TypeError, f"Cannot call {describe(record)}: it has no __call__.")
    return evaluator.call(Constant(method), [record, *arguments], keywords)


def attribute(evaluator: Evaluator, record: Tuple, name: str) -> Value | None:
    """Of what is not a field."""
    member = _declared(record, name)
    if member is None:
        return constant(None) if hasattr(record.kind, name) else _fallback(evaluator, record, name)
    if isinstance(member, property):
        return evaluator.apply(member.fget, record)
    if isinstance(member, FunctionType):
        return Partial(Constant(member), (record,))
    return constant(getattr(record.kind, name))


def _fallback(evaluator: Evaluator, record: Value, name: str) -> Value | None:
    return _try(evaluator, "__getattr__", record, Constant(name))


def public_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if not name.startswith("_")]


def make(kind: Any, bound: inspect.BoundArguments) -> Value:
    given = bound.arguments
    defaults = kind.__dataclass_fields__
    if missing := [name for name in kind._fields if name not in given and not hasattr(kind, name)]:
        raise error(TypeError, f"In a kernel, {kind.__name__}() needs a value for '{missing[0]}'.")
    return Tuple(tuple(given.get(n) or constant(defaults[n].default) for n in kind._fields), kind)


def element_of(evaluator: Evaluator, record: Value, index: Value) -> Value | None:
    """The memory that an atomic on `record[index]` acts on: a 1-d array and a position in it."""
    return _try(evaluator, "_element", record, index)


def sequence_of(evaluator: Evaluator, record: Value) -> Value | None:
    """What a loop over a record counts through."""
    record = _try(evaluator, "_sequence", record) or record
    return record if _declared(record, "__len__") and _declared(record, "__getitem__") else None


def adopted(dialect: Dialect, value: Value) -> Value:
    if isinstance(value, Constant) and (found := dialect.adopted(value.value)) is not value.value:
        return constant(found)
    return value


def widened(evaluator: Evaluator, value: Value, like: Value) -> Value:
    """In a form that can meet `like`, if the dialect knows of one."""
    if (dialect := evaluator.dialect) is None:
        return value
    found = staging.run(evaluator, dialect.widened, [value, like], {})
    return value if known(found) is NotImplemented else found


def _in_one_form(evaluator: Evaluator, choices: Value) -> Value:
    """A tuple whose items a run-time index can choose among."""
    if (
        type(choices) is not Tuple
        or choices.kind is not tuple
        or all(map(is_number, choices.items))
    ):
        return choices
    widen = functools.partial(widened, evaluator)
    like = functools.reduce(lambda first, second: widen(second, first), choices.items)
    return choices.with_members([widen(item, like) for item in choices.items])


def _check_position(position: int, size: int) -> None:
    if not -size <= position < size:
        raise IndexError(f"Index {position} is out of range for a size of {size}.")


def _check_index(evaluator: Evaluator, owner: Value, index: Value) -> None:
    """A dialect's indices come from data, so they are checked even without `check=True`."""
    if isinstance(owner, Array) or isinstance(known(owner), np.ndarray):
        sizes = cast(Tuple, evaluator.apply(getattr, owner, Constant("shape"))).items
    elif type(owner) is Tuple and owner.kind is tuple:
        sizes = (Constant(len(owner.items)),)
    else:
        return
    given = index.items if type(index) is Tuple and index.kind is tuple else (index,)
    positions = [each for each in given if not (isinstance(each, Constant) and each.value is None)]
    for axis, position in enumerate(positions):
        if known(position) is ...:
            positions[axis : axis + 1] = [position] * (len(sizes) - len(positions) + 1)
            break
    for position, size in zip(positions, sizes, strict=False):
        if isinstance(position, Number) and position.dtype.is_integer:
            evaluator.apply(_check_position, position, size)


def as_needed_by(
    evaluator: Evaluator, function: Any, arguments: Sequence[Value]
) -> Sequence[Value]:
    """Indexing, ranges, primitives and extensions get the plain values that records hold."""

    def plain(value: Value) -> Value:
        if type(value) is Tuple and value.kind in (tuple, slice):
            return value.with_members([*map(plain, value.items)])
        return _try(evaluator, "_required", value) or value

    if function in (operator.getitem, operator.setitem):
        owner, rest = arguments[0], [*map(plain, arguments[1:])]
        if rest and evaluator.in_user_code:
            _check_index(evaluator, owner, rest[0])
        is_choice = bool(rest) and isinstance(rest[0], Number)
        return [_in_one_form(evaluator, owner) if is_choice else owner, *rest]
    if isinstance(function, Primitive) and function.__module__ == internal.__name__:
        return arguments
    is_extension = function in OVERLOADS or isinstance(function, foreign.Intrinsic | Primitive)
    return [*map(plain, arguments)] if is_extension or function is range else arguments

"""Run-time choices: among an enum's members, and under Numba's rules between a number and None."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeGuard

from numbajit.compiler.frontend import records
from numbajit.compiler.frontend.values import (
    Constant,
    Number,
    Tuple,
    Value,
    constant,
    is_number,
    is_record,
    is_tuple,
    known,
    literal,
)
from numbajit.primitives.base import OVERLOADS, DeviceFunction
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import dtype_of
from numbajit.primitives.numba_calls import njit_parts
from numbajit.primitives.records import Record

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

_COMPARISONS = operator.is_, operator.is_not, operator.eq, operator.ne
_TAKE_NONE = *_COMPARISONS, operator.contains, operator.not_, bool, slice, print


class RunTimeMember(Record):
    """A member of an enum whose values are integers."""

    _enum: Any
    value: Any

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, self._enum) and bool(self.value == other.value)

    _is = __eq__


class NumberOrNone(Record):
    """A number, a tuple of them, or None. Using None as a number raises, as in Numba."""

    _is_present: bool
    _value: Any

    def _is(self, other: Any) -> Any:
        return not self._is_present if other is None else NotImplemented

    def __eq__(self, other: Any) -> bool:
        if other is None:
            return not self._is_present
        own = cast(self._value, dtype_of(self._value))  # to Numba, no number is weak
        return self._is_present and bool(own == cast(other, dtype_of(other)))

    def __bool__(self) -> bool:
        return self._is_present and bool(self._value)

    def _required(self) -> Any:
        if not self._is_present:
            raise TypeError("This value is None.")
        return self._value


def is_optional(value: Value) -> TypeGuard[Tuple]:
    return type(value) is Tuple and value.kind is NumberOrNone


def is_variant(value: Value) -> bool:
    return type(value) is Tuple and value.kind in (RunTimeMember, NumberOrNone)


def _is_none(value: Value) -> bool:
    return isinstance(value, Constant) and value.value is None


def enum_of(value: Value) -> Any:
    """The enum of a member that compares and tests as a plain one does, or else None."""
    if is_record(value) and value.kind is RunTimeMember:
        return known(value.items[0])
    kind: Any = type(value.value) if isinstance(value, Constant) else object
    if not issubclass(kind, enum.Enum) or kind.__eq__ is not object.__eq__:
        return None
    has_truth = any({"__bool__", "__len__"} & vars(base).keys() for base in kind.__mro__)
    return kind if not has_truth and all(type(each.value) is int for each in kind) else None


def _zero(like: Value) -> Value | None:
    """What stands in for a missing number or tuple of them. None for any other value."""
    if is_tuple(like):
        items = [zero for item in like.items if (zero := _zero(item))]
        return like.with_members(items) if len(items) == len(like.items) else None
    if isinstance(like, Number):
        return literal(like.dtype, 0, like.weak)
    return Constant(type(known(like))()) if is_number(like) else None


def widened(value: Value, like: Value, takes_none: bool) -> Value:
    """A value in a form that can meet `like`, if there is one."""
    if isinstance(value, Constant) and (kind := enum_of(value)) and kind is enum_of(like):
        return Tuple((Constant(kind), constant(value.value.value)), RunTimeMember)
    if not (takes_none or is_optional(like)):
        return value
    if _is_none(value):
        zero = _zero(like.items[1] if is_optional(like) else like)
        return Tuple((Constant(False), zero), NumberOrNone) if zero else value
    if (is_optional(like) or _is_none(like)) and _zero(value):
        return Tuple((Constant(True), value), NumberOrNone)
    return value


def required(evaluator: Evaluator, value: Value) -> Value:
    """The value of an optional, which raises at run time if it is None."""
    return (is_optional(value) and records.try_method(evaluator, "_required", value)) or value


def as_needed_by(evaluator: Evaluator, target: Any, arguments: Sequence[Value]) -> Sequence[Value]:
    """An optional goes whole to whatever could take None. Anything else gets its value."""
    if not any(map(is_optional, arguments)):
        return arguments
    is_python = isinstance(target, FunctionType | DeviceFunction) and target not in OVERLOADS
    is_field = target is getattr and known(arguments[1]) in NumberOrNone._fields
    is_named_tuple = isinstance(target, type) and issubclass(target, tuple) and target is not tuple
    takes_none = target in _TAKE_NONE or (target is isinstance and evaluator.in_user_code)
    if is_python or is_field or is_named_tuple or takes_none or njit_parts(target):
        return arguments
    return [required(evaluator, each) for each in arguments]

"""Values that may be null, and how nulls pass through operators and functions."""

from __future__ import annotations

import functools
import math
import operator
from types import FunctionType, MethodType
from typing import Any

from numbajit.errors import error
from numbajit.primitives.internal import ambient, dtype_of
from numbajit.primitives.records import (
    BINARY,
    STAGE,
    UNARY,
    Record,
    Symbol,
    branch,
    emit,
    propagating,
    staged,
)

COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge

# On numbers these cannot fail, so they run whatever lies under a null, and need no branch.
_HARMLESS = {*BINARY, *UNARY, abs} - {operator.pow}
# The public methods and properties of strings and times.
_MEMBERS: dict[str, Any] = {}


class NonNumeric(Record):
    """The base of a string or a time. Its methods give a null if any argument is one."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in vars(cls).items():
            function = getattr(member, "fget", member)
            if isinstance(function, FunctionType) and name not in ("__bool__", "_is_in"):
                propagating(function)
                if not name.startswith("_"):
                    _MEMBERS[name] = member


class Ordered(NonNumeric):
    def _compared(self, compare: Any, other: Any) -> Any:
        raise NotImplementedError

    def __eq__(self, other: Any) -> Any:
        return self._compared(operator.eq, other)

    def __ne__(self, other: Any) -> Any:
        return self._compared(operator.ne, other)

    def __lt__(self, other: Any) -> Any:
        return self._compared(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._compared(operator.le, other)

    def __gt__(self, other: Any) -> Any:
        return self._compared(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._compared(operator.ge, other)


def _refuse_null(valid: bool, use: str) -> None:
    if not valid:
        raise TypeError(f"has a null where {use} is needed. Test 'x is NA' first.")


class _MayBeNull(Record):
    _is_staged = True

    def __bool__(self) -> bool:
        if STAGE.get() is None:
            raise error(TypeError, "NA is neither true nor false. Test 'x is NA' instead.")
        return emit(bool, self._required("a condition"))

    def __len__(self) -> Any:
        return lifted(len, self)

    def __getitem__(self, index: Any) -> Any:
        return lifted(operator.getitem, self, index)

    def __contains__(self, item: Any) -> Any:
        return lifted(operator.contains, self, item)

    def _is_in(self, container: Any) -> Any:
        if isinstance(container, str):
            return lifted(operator.contains, container, self)
        if isinstance(container, tuple | frozenset) and not any(map(may_be_null, container)):
            return lifted(operator.contains, container, self)
        return NotImplemented

    def _is(self, other: Any) -> Any:
        return parts(self)[1] ^ True if is_null(other) else NotImplemented

    def _required(self, use: str = "a value") -> Any:
        value, valid = parts(self)
        # A function that is seen to raise for every row would have no type of result.
        emit(_refuse_null, emit(ambient, "index") < 0 if valid is False else valid, use)
        return value

    _sequence = _required

    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if (column := _column_among(arguments)) is not None:
            return column._elementwise(function, *arguments, **keywords)
        return lifted(function, *arguments, **keywords)


class NAType(_MayBeNull):
    """The type of `NA`, the missing value. In a `udf`, `pd.NA`, `pd.NaT` and None are the same."""

    def _is(self, other: Any) -> Any:
        return parts(other)[1] ^ True

    def __getattr__(self, name: str) -> Any:
        """A column of nothing but nulls may have no type, so this stands for a string or a time."""
        if STAGE.get() is None or name not in _MEMBERS:
            raise AttributeError(name)
        return _null_result if isinstance(_MEMBERS[name], FunctionType) else NA

    def _type_text(self, spell: Any) -> str:
        return "NA"

    def __repr__(self) -> str:
        return "<NA>"

    def __reduce__(self) -> str:
        return "NA"


NA = NAType()
"""The missing value. In a `udf`, test for it with `is`, and return it to give a null."""


@staged
def _null_result(*arguments: Any, **keywords: Any) -> NAType:
    return NA


class Nullable(_MayBeNull):
    _value: Any
    _valid: bool

    def _type_text(self, spell: Any) -> str:
        return f"{spell(self._value)} | NA"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = (
            getattr(type(self._value), name, None) if isinstance(self._value, NonNumeric) else None
        )
        if isinstance(member, FunctionType):
            return MethodType(member, self)
        if name in ("astype", "conjugate"):
            return MethodType(MethodType(_call_method, name), self)
        return lifted(getattr, self, name) if name != "dtype" else emit(getattr, self._value, name)


@propagating
def _call_method(name: str, owner: Any, *arguments: Any) -> Any:
    return getattr(owner, name)(*arguments)


def is_null(value: Any) -> bool:
    return value is None or isinstance(value, NAType)


def may_be_null(value: Any) -> bool:
    return isinstance(value, _MayBeNull)


def _column_among(arguments: Any) -> Any:
    """A group's column, which takes a null as it takes a number. None if there is none."""
    found = (x for x in arguments if not may_be_null(x) and hasattr(type(x), "_elementwise"))
    return next(found, None)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, Symbol) and value.is_number)


def parts(value: Any) -> tuple[Any, Any]:
    """The value, or whatever lies under a null, and whether it is valid."""
    if isinstance(value, Nullable):
        return value._value, value._valid
    # False takes the type of any number that it meets.
    return (False, False) if is_null(value) else (value, True)


@staged
def nullable(value: Any, valid: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(nullable(item, valid) for item in value)
    value, own = parts(value)
    valid = valid if own is True else own & valid
    return value if valid is True else Nullable(value, valid)


@staged
def nullable_slice(span: slice) -> Any:
    """A slice that is null if one of its bounds is."""
    bounds, (*_, valid) = _apart((span.start, span.stop, span.step))
    return nullable(slice(*bounds), valid)


def _apart(arguments: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The values; and each one's validity, and then that of all. None is a value here."""
    values, flags = zip(*((x, True) if x is None else parts(x) for x in arguments), strict=True)
    unsure = [flag for flag in flags if flag is not True]
    return values, (*flags, functools.reduce(operator.and_, unsure or [True]))


def either(condition: bool, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


def only_if(valid: Any, compute: Any) -> Any:
    """From a staged function: what `compute` gives where `valid` holds, and elsewhere a null."""
    own_nulls = []

    def noted() -> Any:
        own_nulls.append(may_be_null(result := compute()))
        return result

    result = branch(valid, noted, lambda: NA)
    if any(own_nulls) or not isinstance(result, Nullable):
        return result
    # With the flag that came in, the compiler sees that a test of the input covers the result.
    return Nullable(result._value, valid)


def is_flag(value: Any) -> bool:
    return is_number(value) and emit(dtype_of, value).kind == "b"


@staged
def is_float(value: Any) -> bool:
    return is_number(value) and emit(dtype_of, value).kind == "f"


def lifted(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A call that gives a null if an argument is one, unless the others settle its result."""
    values, (*flags, valid) = _apart(arguments)
    if function in (operator.and_, operator.or_) and all(map(is_flag, values)):
        # False & NA is False, and True | NA is True.
        flip = function is operator.and_
        decisive = [flag & (value ^ flip) for value, flag in zip(values, flags, strict=True)]
        settled = decisive[0] | decisive[1]
        return nullable(settled ^ flip, valid | settled)
    if function is operator.pow and all(map(is_number, values)):
        settled = flags[0] & (values[0] == 1) | flags[1] & (values[1] == 0)
        values = tuple(emit(either, f, v, True) for v, f in zip(values, flags, strict=True))
        valid = valid | settled
    if valid is False:
        return NA
    if function in _HARMLESS and all(map(is_number, values)):
        return nullable(emit(function, *values), valid)
    return only_if(valid, lambda: emit(function, *values, **keywords))


@staged
def is_missing(value: Any) -> Any:
    """Whether a value is a null or NaN, as `pd.isna` says."""
    if hasattr(type(value), "isna"):
        return value.isna()
    inner, valid = parts(value)
    return valid ^ True | emit(math.isnan, inner) if is_float(inner) else valid ^ True


@staged
def is_present(value: Any) -> Any:
    """Whether a value is neither a null nor NaN, as `pd.notna` says."""
    return emit(operator.xor, is_missing(value), True)


@staged
def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_then_else`, for which only the chosen value's null counts."""
    if (column := _column_among((condition, if_true, if_false))) is not None:
        return column._elementwise(choose, condition, if_true, if_false)
    flag, valid = parts(condition)
    chosen = emit(either, flag, if_true, if_false)
    return chosen if valid is True else emit(either, valid, chosen, NA)

"""mode="python": the dialect in which values, blanks and errors are Python's own."""

from __future__ import annotations

import enum
import functools
import operator
import sys
from types import FunctionType
from typing import Any

from numbajit.dataframe.language import (
    containers,
    identity,
    iterables,
    lost_classes,
    nulls,
    outer,
    python_numbers,
    samples,
    series,
    statistics,
    unions,
    zero_dim,
)
from numbajit.dataframe.language.dialect import TypedDialect
from numbajit.dataframe.language.nulls import NAType, is_number
from numbajit.dataframe.language.strings import is_constant, refusal
from numbajit.errors import Error, error, is_ours
from numbajit.primitives import internal
from numbajit.primitives.base import DeviceFunction, Primitive
from numbajit.primitives.records import STAGED_FUNCTIONS, Deferred, Record, Symbol, emit, staged


@staged
def _is(is_negated: bool, first: Any, second: Any) -> Any:
    for one, other in ((first, second), (second, first)):
        if isinstance(one, NAType):
            return bool(unions.name_of_blank(other)) != is_negated
        if isinstance(one, bool) and isinstance(other, Symbol) and samples.class_of(other) is bool:
            return emit(operator.ne if is_negated else operator.eq, other, one)
    if unions.name_of_blank(first) or unions.name_of_blank(second):
        return identity.is_same_blank(first, second) != is_negated
    if is_constant((first, second)):
        return (first is second) != is_negated
    if not any(isinstance(x, bool) or callable(x) for x in (first, second)):
        raise error(
            TypeError, "In a udf, 'is' compares with None, a blank, a bool or a class. Use ==."
        )
    return is_negated


@staged
def _is_instance(value: Any, classes: Any, /) -> bool:
    if not is_constant(classes):
        raise error(TypeError, "The class in isinstance() must be known at compile time.")
    return issubclass(samples.class_of(value), classes)


@staged
def _type(value: Any, /) -> type:
    return samples.class_of(value)


@staged
def _has_attribute(value: Any, name: str, /) -> bool:
    return hasattr(samples.class_of(value), name)


@staged
def _is_missing(is_negated: bool, value: Any) -> Any:
    if isinstance(value, containers.List):
        value = series.to_array(value)
    if hasattr(type(value), "_series") or isinstance(value, series.Series):
        return emit(emit(getattr, value, "notna" if is_negated else "isna"))
    return emit(bool, statistics.is_missing(value) ^ is_negated)


_REPLACEMENTS: dict[Any, Any] = {isinstance: _is_instance, type: _type, hasattr: _has_attribute}
_REPLACEMENTS[operator.is_] = functools.partial(_is, False)
_REPLACEMENTS[operator.is_not] = functools.partial(_is, True)


class PythonDialect(TypedDialect):
    is_dynamic = True

    def function(self, target: Any) -> Any:
        if (pandas := sys.modules.get("pandas")) and target in (pandas.isna, pandas.notna):
            return functools.partial(_is_missing, target is pandas.notna)
        return _REPLACEMENTS.get(target) or super().function(target)

    def chosen(self, target: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if found := lost_classes.chosen(target, arguments):
            return found
        if found := outer.chosen(target, arguments, dict(keywords)) or samples.folded(
            target, arguments, keywords
        ):
            return found
        if found := zero_dim.chosen(target, arguments) or samples.absent(target, arguments):
            return found
        if target is round and keywords:
            keywords = ()
        are_numbers = arguments and not keywords and all(map(is_number, arguments))
        if are_numbers and (found := python_numbers.meaning(target, arguments)):
            return found
        if arguments and isinstance(arguments[0], tuple):
            if target is operator.contains:
                return identity.search
            if target in nulls.COMPARISONS and isinstance(arguments[1], tuple):
                return functools.partial(identity.compare_tuples, target)
            if target is operator.getitem and isinstance(arguments[1], Symbol):
                return (
                    containers.item_at
                    if arguments[1].is_integer or nulls.is_flag(arguments[1])
                    else target
                )
        return iterables.GENERALISED.get(target) or super().chosen(target, arguments, keywords)

    def recovered(
        self, target: Any, problem: Error, is_split: bool, arguments: tuple[Any, ...], keywords: Any
    ) -> Any:
        return samples.recovered(target, problem, is_split, arguments, keywords)

    def takes_unions(self, target: Any, is_users_call: bool) -> bool:
        target = target.func if isinstance(target, functools.partial) else target
        if isinstance(target, type):
            return issubclass(target, Record | BaseException) or hasattr(target, "_fields")
        if isinstance(target, Primitive):
            return target in (internal.call_with, internal.tuple_map, internal.give_up)
        if target in STAGED_FUNCTIONS:
            return target in unions.TAKING_UNIONS
        if not isinstance(target, FunctionType):
            return isinstance(target, Deferred | DeviceFunction)
        if is_ours(target.__code__.co_filename):
            return not is_users_call or "FOLLOWS_DIALECT" in target.__globals__
        return self.function(target) is target and not samples.is_a_librarys(target)

    def adopted(self, constant: Any) -> Any:
        return constant if unions.name_of_blank(constant) else super().adopted(constant)

    def widened(self, value: Any, like: Any) -> Any:
        if isinstance(value, enum.Enum) and not isinstance(value, enum.ReprEnum):
            raise refusal(f"A udf cannot choose {value} by the row. Use its .value or its .name.")
        original, value, like = value, self.adopted(value), self.adopted(like)
        if (found := unions.widened(value, like)) is NotImplemented:
            is_blank = unions.name_of_blank(value) or unions.name_of_blank(like)
            found = NotImplemented if is_blank else super().widened(value, like)
        found = value if found is NotImplemented else found
        return NotImplemented if found is original else found


PYTHON_DIALECT = PythonDialect()

"""Asks Python itself what a call does, on a sample of each run-time value.

That settles what a blank does in an operation, and which mistakes of type are Python's own errors.
"""

from __future__ import annotations

import datetime
import functools
import operator
import sys
import warnings
from types import FunctionType
from typing import Any

from numbajit.dataframe.language import identity, times, unions
from numbajit.dataframe.language.containers import List, Set
from numbajit.dataframe.language.dicts import Dict
from numbajit.dataframe.language.nulls import NonNumeric, is_number
from numbajit.dataframe.language.strings import String
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp, is_numpys_time
from numbajit.errors import Error
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import Record, Symbol, emit, staged

_PURE_PACKAGES = {"builtins", "_operator", "math", "numpy", "pandas", "datetime"}
_IMPURE = {"print", "input", "open", "exec", "eval", "id", "hash", "breakpoint", "setattr"}
_SCALARS = bool, int, float, str, type, datetime.tzinfo
# 0 and 1 are the numbers that can settle an operation with `pd.NA`, and 3 stands for the others.
_TELLING = 0, 1, 3


class NoSample(Exception):
    pass


def sample_of(value: Any, number: int = 3) -> Any:
    """A Python object of the class that the library would have in a value's place."""
    if isinstance(value, Symbol) and value.is_number:
        dtype, weak = unions.number_type(value)
        sample = dtype.to_numpy().type(number)
        return sample.item() if weak else sample
    if isinstance(value, tuple):
        return tuple(sample_of(item, number) for item in value)
    if isinstance(value, slice):
        return slice(*sample_of((value.start, value.stop, value.step), number))
    if isinstance(value, String):
        return "1"
    if isinstance(value, Date):
        return datetime.date(2001, 2, 3)
    if is_numpys_time(value):
        name = "timedelta64" if isinstance(value, Timedelta) else "datetime64"
        return getattr(sys.modules["numpy"], name)(1, value._clock.unit)
    if isinstance(value, Timestamp | Timedelta):
        zone = datetime.UTC if value._clock.zone else None
        time: Any = datetime.datetime(2001, 2, 3, tzinfo=zone)
        time = datetime.timedelta(days=1) if isinstance(value, Timedelta) else time
        is_pandas = not emit(times.is_plain, value) and "pandas" in sys.modules
        return getattr(sys.modules["pandas"], type(value).__name__)(time) if is_pandas else time
    if isinstance(value, Symbol | Record) or not (_is_scalar(value) or callable(value)):
        raise NoSample
    return value


def class_of(value: Any) -> type:
    if getattr(type(value), "_is_list", False):
        return list
    try:
        return {List: list, Set: set, Dict: dict}.get(type(value)) or type(sample_of(value))
    except NoSample:
        return sys.modules["pandas"].Series if hasattr(type(value), "idxmax") else type(value)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_scalar, value))
    is_blank = bool(unions.name_of_blank(value)) and not isinstance(value, Record)
    return is_blank or isinstance(value, (*_SCALARS, sys.modules["numpy"].generic))


def is_a_librarys(target: Any) -> bool:
    return (getattr(target, "__module__", None) or "").partition(".")[0] in _PURE_PACKAGES


def _python_function(target: Any, arguments: tuple[Any, ...]) -> Any:
    """What Python would call, if it is safe to call it here."""
    name, owner = getattr(target, "__name__", ""), getattr(target, "__self__", None)
    is_method = (
        arguments and isinstance(arguments[0], NonNumeric) and isinstance(target, FunctionType)
    )
    if is_method and getattr(type(arguments[0]), name, None) is target:
        return getattr(class_of(arguments[0]), name, None)
    home = getattr(
        target, "__objclass__", type(owner) if _is_scalar(owner) and owner is not None else target
    )
    is_pure = is_a_librarys(home) and "random" not in home.__module__
    return target if is_pure and name not in _IMPURE else None


def _outcome(function: Any, arguments: Any, keywords: Any, number: int = 3) -> Any:
    """The result of a call on samples, or the exception."""
    given, named = sample_of(arguments, number), dict(sample_of(keywords, number))
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*given, **named)
    except Exception as problem:
        return problem


def _raise(kind: type[Exception], message: str) -> None:
    raise kind(message)


@staged
def _raising(problem: Exception, is_ours: bool, /, *arguments: Any, **keywords: Any) -> Any:
    kind = next(each for each in type(problem).__mro__ if each.__module__ == "builtins")
    return emit(give_up if is_ours else _raise, kind, str(problem.args[0] if is_ours else problem))


@staged
def _giving(results: tuple[Any, ...], /, *arguments: Any, **keywords: Any) -> Any:
    """The one result, or that for the value of the call's one run-time number."""
    number: Any = next((each for each in arguments if isinstance(each, Symbol)), None)
    chosen = results[-1]
    for value, result in zip(_TELLING, results[:-1], strict=False):
        chosen = emit(unions.either, number == value, result, chosen)
    return chosen


def folded(target: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
    """A stand-in for a call on constants alone, which gives Python's answer. None if it is not."""
    is_pythons = getattr(target, "__module__", None) in ("builtins", "_operator", "math")
    has_blank = any(map(unions.name_of_blank, arguments))
    if not (arguments and _is_scalar((arguments, keywords)) and (is_pythons or has_blank)):
        return None
    is_by_identity = target in (operator.is_, operator.is_not) or any(
        isinstance(each, tuple) for each in arguments
    )
    if is_by_identity and identity.has_other_nan(arguments):
        return None
    if (function := _python_function(target, arguments)) is None or _is_huge(target, arguments):
        return None
    if isinstance(outcome := _outcome(function, arguments, keywords), Exception):
        return functools.partial(_raising, outcome, False)
    is_plain = _is_scalar(outcome) and not isinstance(outcome, frozenset)
    return functools.partial(_giving, (outcome,)) if is_plain else None


def absent(target: Any, arguments: tuple[Any, ...]) -> Any:
    """A stand-in for `getattr`, if a value's own class lacks what the language would find."""
    if target is not getattr or len(arguments) != 2 or not isinstance(name := arguments[1], str):
        return None
    owner = arguments[0]
    is_time = isinstance(owner, Date | Timestamp | Timedelta) and hasattr(type(owner), name)
    if not (is_time or is_number(owner)) or hasattr(class_of(owner), name):
        return None
    # A time's class is not tracked through every operation, so no handler may rely on it.
    return functools.partial(_raising, _outcome(getattr, arguments, ()), is_time)


def _is_huge(target: Any, arguments: tuple[Any, ...]) -> bool:
    is_growing = target in (operator.pow, pow, operator.lshift)
    return is_growing and type(arguments[-1]) is int and arguments[-1] > 4096


def recovered(
    target: Any, problem: Error, is_split: bool, arguments: tuple[Any, ...], keywords: Any
) -> Any:
    """A stand-in for a call that could not be compiled, or None if it must be refused."""
    has_blank = any(map(unions.name_of_blank, arguments))
    # What `%` makes of its operand depends on the text.
    is_formatting = target is operator.mod and isinstance(arguments[0], String)
    function = None if is_formatting else _python_function(target, arguments)
    try:
        outcomes = [_outcome(function, arguments, keywords, n) for n in _TELLING if function]
    except NoSample:
        outcomes = []
    if outcomes and all(isinstance(each, TypeError | AttributeError) for each in outcomes):
        return functools.partial(_raising, outcomes[-1], False)
    if outcomes and getattr(target, "__module__", None) == "_operator":
        is_equality = target in (operator.eq, operator.ne) and len({*map(class_of, arguments)}) > 1
        is_settled = all(_is_scalar(each) for each in outcomes)
        if is_settled and len({*map(repr, outcomes)}) == 1 and (has_blank or is_equality):
            return functools.partial(_giving, (outcomes[0],))
        if is_settled and has_blank and target in (operator.and_, operator.or_, operator.pow):
            return functools.partial(_giving, tuple(outcomes))
    elif outcomes and has_blank and all(map(unions.name_of_blank, outcomes)):
        return functools.partial(_giving, (outcomes[0],))
    # No row may ever get here with a blank.
    return functools.partial(_raising, problem, True) if has_blank and is_split else None

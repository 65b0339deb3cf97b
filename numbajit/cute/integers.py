"""The integers that layouts are made of.

A plain `int` is *static*: kernels are compiled for its value. A `Symbol` is known only once the
kernel runs. An `Extent` is in between: the host knows it, and hands it to kernels at run time.
"""

from __future__ import annotations

import contextlib
import math
import operator
from typing import Any

from numbajit.errors import error
from numbajit.primitives.base import StandIn
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import is_checked
from numbajit.primitives.records import Symbol, emit, with_operators


@with_operators
class Extent(int):
    """An array's length or stride, or an integer that is computed from one."""

    def _operate(self, function: Any, *operands: Any) -> Any:
        if not all(type(operand) in (Extent, int, bool, float) for operand in operands):
            return NotImplemented
        result = function(*(int(x) if type(x) is Extent else x for x in operands))
        return Extent(result) if type(result) is int else result


def is_static(number: Any) -> bool:
    return type(number) is int


def is_known(number: Any) -> bool:
    return isinstance(number, int)


def surely(condition: Any) -> bool:
    """Whether a condition is known to hold already."""
    return condition is True


def integer(value: Any, what: str) -> Any:
    """One of our integers, from any integer."""
    if type(value) in (int, Extent):
        return value
    if isinstance(value, Symbol):
        if value.is_integer:
            return emit(int, value)  # a narrow type would overflow
    elif not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return (Extent if isinstance(value, StandIn) else int)(operator.index(value))
    found = f"{value!r}. Use // to divide" if isinstance(value, float) else repr(value)
    if hasattr(type(value), "__dlpack__"):
        found = "an array. Make a tensor of it with cute.from_dlpack"
    raise error(TypeError, f"{what} must be made of integers and tuples, got {found}.")


def multiple_of(number: Any, most: int) -> int:
    """The greatest power of two, up to `most`, that is known to divide a number."""
    return math.gcd(number if is_known(number) else number.multiple, most)


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, Symbol):
        return emit(if_then_else, condition, if_true, if_false)
    return if_true if condition else if_false


def _raise_unless(condition: bool, kind: type[Exception], message: str) -> None:
    if not condition:
        raise kind(message)


def require(condition: Any, message: str, kind: type[Exception] = ValueError) -> None:
    """Raise now, or when the kernel runs if only then can it be known."""
    if isinstance(condition, Symbol):
        emit(_raise_unless, condition, kind, message)
    elif not condition:
        raise error(kind, message)


def _check_at_run_time(index: int, count: int, whole: str) -> None:
    if not 0 <= index < count:
        raise IndexError(f"Index {index} is out of bounds for a mode of size {count} in {whole}")


def check_index(index: Any, count: Any, whole: object) -> None:
    """Check an index now if that is possible, and otherwise in a kernel that has its checks on."""
    if is_known(index) and (is_known(count) or index < 0):
        if index < 0 or index >= count:
            message = f"Index {index} is out of bounds for a mode of size {count} in {whole}."
            raise error(IndexError, message)
    elif emit(is_checked):
        emit(_check_at_run_time, index, count, str(whole))

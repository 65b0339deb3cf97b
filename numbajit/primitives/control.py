"""Control flow as functions."""

from __future__ import annotations

import builtins
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from numbajit.errors import error
from numbajit.primitives.base import anywhere
from numbajit.primitives.math import are_python_numbers

F = TypeVar("F", bound=Callable[..., Any])


@anywhere
def if_then_else(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two values that are both evaluated, like `np.where`."""
    values = condition, if_true, if_false
    chosen = importlib.import_module("numpy").where(*values)[()]
    return chosen.item() if are_python_numbers(*values) else chosen


@anywhere
def while_loop(condition: Callable[[], Any], body: Callable[[], Any]) -> None:
    """Call `body()` for as long as `condition()` is true."""
    while condition():
        body()


@anywhere
def for_loop(start: int, stop: int, step: int, body: Callable[[int], Any]) -> None:
    """Call `body(i)` for each `i` in `range(start, stop, step)`."""
    for i in builtins.range(start, stop, step):
        body(i)


@anywhere
def unroll(n: int) -> Callable[[F], F]:
    """Decorate a function, or a body of `for_loop` or `while_loop`, to unroll its loops `n` times.

    `unroll(1)` keeps them rolled.
    """
    count = unroll_count(n)

    def decorate(function: F) -> F:
        getattr(function, "py_func", function).__dict__[UNROLL_ATTRIBUTE] = count
        return function

    return decorate


@anywhere
def range(*bounds: int, unroll: int | None = None) -> builtins.range:
    """Python's `range`. A loop over it is unrolled `unroll` times, or fully for True."""
    return builtins.range(*bounds[:])  # given `*bounds` itself, Jedi shows a wrong signature


UNROLL_ATTRIBUTE = "_numbajit_unroll"


def unroll_count(n: object) -> int:
    if type(n) is not int or n < 1:
        raise error(ValueError, f"unroll() takes a constant count of 1 or more, got {n!r}.")
    return n

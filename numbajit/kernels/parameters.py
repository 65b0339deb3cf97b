"""What a decorated function's parameters allow."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from numbajit.errors import caller, error


def check_kinds(function: FunctionType) -> None:
    """Arguments reach a kernel as one flat list, which must say which parameter gets each."""
    code, name = function.__code__, function.__name__
    if code.co_flags & inspect.CO_VARKEYWORDS:
        message = f"{name} takes **keywords, which a kernel cannot. Name each parameter."
        raise error(TypeError, message, caller())
    if code.co_flags & inspect.CO_VARARGS and code.co_kwonlyargcount:
        message = f"{name} has parameters after *args. Put them before it."
        raise error(TypeError, message, caller())


def positional_names(function: FunctionType) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def positional_counts(function: FunctionType) -> tuple[int, int | None]:
    """The least and the most arguments that a function takes by position."""
    code = function.__code__
    most = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount
    return code.co_argcount - len(function.__defaults__ or ()), most


def accepts(function: Callable[..., Any], count: int, keywords: Sequence[str] = ()) -> bool:
    """Whether a call could bind. A builtin that does not say gets the benefit of the doubt."""
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except ValueError:
        return True
    except TypeError:
        return False
    return True

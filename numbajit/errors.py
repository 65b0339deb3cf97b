"""The errors and warnings that users see."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_MOST_LOCATIONS = 3
DEEPEST_CALL = 48
# All that `exec` compiles has this name, under which Python 3.13 keeps the text of `python -c`.
ANONYMOUS_SOURCE = "<string>"
# In the message of an error that a udf's kernel raises, the row's position stands between two.
ROW_MARK = "\x1e"


def _cell_of(filename: str) -> str:
    """A notebook's cell as IPython's tracebacks name it, since its file is a temporary one."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name = getattr(getattr(shell, "compile", None), "format_code_name", None)
    return " ".join(name(filename) or ()) if name else ""


class Location(NamedTuple):
    """A line of the user's program."""

    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        place = _cell_of(self.filename) or f'File "{self.filename}"'
        heading = f"  {place}, line {self.line}, in {self.function}"
        is_known = self.filename != ANONYMOUS_SOURCE
        source = linecache.getline(self.filename, self.line).strip() if is_known else ""
        return f"{heading}\n    {source}" if source else heading


class Error(Exception):
    """The base of every error that numbajit raises.

    Each is also the fitting builtin, so both of these catch a call with shapes (2,) and (3,)::

        except numbajit.Error: ...
        except ValueError: ...
    """

    __module__ = "numbajit"
    locations: tuple[Location, ...] = ()

    def __str__(self) -> str:
        return describe(str(self.args[0]) if self.args else "", self.locations)

    def __reduce__(self) -> tuple[Any, ...]:
        if kind := vars(type(self)).get("_kind"):  # its class has no name to be found by
            return error, (kind, ""), self.__dict__ | {"args": self.args}
        return type(self), self.args, self.__dict__


class AxisError(ValueError, IndexError):
    """An axis that the array does not have. NumPy's error derives from the same two builtins."""


_ERROR_CLASSES: dict[type[BaseException], type[Error]] = {}


def _error_class(kind: type[BaseException]) -> type[Error]:
    if issubclass(kind, Error):
        return kind
    if kind in _ERROR_CLASSES:
        return _ERROR_CLASSES[kind]
    members = {"__module__": "numbajit", "__init__": Exception.__init__, "_kind": kind}
    return _ERROR_CLASSES.setdefault(kind, type(kind.__name__, (Error, kind), members))


def error(kind: type[BaseException], message: str, locations: Sequence[Location] = ()) -> Error:
    """An error that is both a `numbajit.Error` and a `kind`."""
    made = _error_class(kind)(message)
    made.locations = tuple(locations)
    return made


def too_deep(locations: Sequence[Location] = ()) -> Error:
    """The error for code that uses up Python's stack, or nests more calls than a kernel may."""
    message = (
        f"This code nests too deeply. A kernel's calls go at most {DEEPEST_CALL} deep, and must "
        f"fit Python's recursion limit of {sys.getrecursionlimit()}. Merge some of the functions."
    )
    return error(RecursionError, message, locations)


def describe(message: str, locations: Sequence[Location]) -> str:
    """A message, then the innermost lines that led to it."""
    return "\n".join([message, *map(str, locations[-_MOST_LOCATIONS:])])


def is_ours(filename: str) -> bool:
    return filename.startswith((PACKAGE_FOLDER, "<numbajit"))


def caller() -> tuple[Location, ...]:
    """The line that called into this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return ()
    return (Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name),)


def for_user(problem: Error) -> Error:
    """Drop our own frames from an error, and name the calling line if it names no other."""
    problem.locations = problem.locations or caller()
    return problem.with_traceback(None)


def user_facing(function: F) -> F:
    """Pass a function's errors through `for_user`. A launch does that itself, to spare the call."""

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Error as problem:
            raise for_user(problem) from None

    return cast(F, guarded)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"

"""Classes whose methods and operators kernels run, and functions that the compiler runs."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar, Protocol, Self, TypeVar, dataclass_transform

from numbajit.errors import caller, error

F = TypeVar("F", bound=Callable[..., Any])

STAGED_FUNCTIONS: set[Callable[..., Any]] = set()


def staged(function: F) -> F:
    """Have the compiler run `function` as ordinary Python, instead of compiling it.

    It gets a `Symbol` for each value that is not known until the kernel runs.
    """
    STAGED_FUNCTIONS.add(function)
    return function


@dataclass_transform(frozen_default=True)
class Record:
    """The base of a class of immutable values that kernels can make, pass and compute with.

    Annotations declare its fields, as in a dataclass. Kernels compile its methods, properties and
    special methods, such as `__add__`, `__getitem__` and `__call__`.
    """

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, *, is_staged: bool = False) -> None:
        own = dict(vars(cls))
        dataclasses.dataclass(cls, frozen=True, repr="__repr__" not in own, eq="__eq__" not in own)
        cls._fields = tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        for member in own.values() if is_staged else ():
            if isinstance(function := getattr(member, "fget", member), FunctionType):
                staged(function)

    @classmethod
    def _make(cls, values: Any) -> Self:
        made = object.__new__(cls)
        vars(made).update(zip(cls._fields, values, strict=True))
        return made


def fields_of(record: Record) -> tuple[Any, ...]:
    return tuple(getattr(record, name) for name in record._fields)


class Symbol:
    """A run-time value, as a staged function sees it. Its operators add to the kernel."""

    @property
    def multiple(self) -> int:
        """A power of two that is known to divide this integer."""
        raise NotImplementedError


class Stage(Protocol):
    def call(self, function: Any, *arguments: Any) -> Any:
        """Add a call to the kernel that is being compiled."""


STAGE: contextvars.ContextVar[Stage | None] = contextvars.ContextVar("stage", default=None)


class Deferred:
    """Lets compiled code call back into a staged function's closure."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def emit(function: Any, *arguments: Any) -> Any:
    """From a staged function, call a function of the kernel language."""
    if (stage := STAGE.get()) is None:
        message = "This works only inside a kernel. Decorate the function with @cute.kernel."
        raise error(RuntimeError, message, caller())
    return stage.call(function, *arguments)

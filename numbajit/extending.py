"""Declare new functions for kernels, with Numba's conventions. Importing this imports Numba."""

from __future__ import annotations

import typing
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from numbajit.compiler.frontend.members import BUILT_IN
from numbajit.compiler.numba_bridge import boundary
from numbajit.compiler.numba_bridge.device_function import register_overload
from numbajit.compiler.numba_bridge.foreign import Intrinsic
from numbajit.errors import caller, error
from numbajit.primitives.base import OVERLOADS, Primitive
from numbajit.primitives.external import inline_ptx
from numbajit.primitives.overloads import Member, declare
from numbajit.primitives.records import Record

__all__ = [
    "Record",
    "inline_ptx",
    "intrinsic",
    "overload",
    "overload_attribute",
    "overload_method",
    "types",
]

F = TypeVar("F", bound=Callable[..., Any])

types: Any = boundary.types
"""Numba's types, as an overload is shown them, with `float16` and `bfloat16`."""


def overload(
    function: Any, *, prefer_literal: bool = False, target: str = "cuda"
) -> Callable[[F], F]:
    """Define what `function` does in a kernel.

    The decorated function gets the Numba types of the arguments. It returns a Python function
    that implements the call, or None if it does not cover those types. Later overloads come first.
    """
    _check_target(target)

    def register(definition: F) -> F:
        # A new tuple each time, so that compiled kernels notice the change.
        OVERLOADS[function] = (*OVERLOADS.get(function, ()), _plain_function(definition))
        key = function.__wrapped__ if isinstance(function, Primitive) else function
        register_overload(key, definition, prefer_literal)
        return definition

    return register


def overload_method(
    typ: Any, attr: str, *, prefer_literal: bool = False, target: str = "cuda"
) -> Callable[[F], F]:
    """Give values of the type `typ`, such as `types.Array`, a method. Only our kernels see it.

    The decorated function is an overload whose first argument is the value.
    """
    _check_target(target)
    return _declaring(typ, attr, True, prefer_literal)


def overload_attribute(typ: Any, attr: str, *, target: str = "cuda") -> Callable[[F], F]:
    """Give values of the type `typ`, such as `types.Array`, an attribute. Only our kernels see it.

    The decorated function is an overload whose one argument is the value.
    """
    _check_target(target)
    return _declaring(typ, attr, False, False)


@typing.overload
def intrinsic(definition: Callable[..., Any], /) -> Callable[..., Any]: ...
@typing.overload
def intrinsic(
    *, prefer_literal: bool = False, pure: bool = False, target: str = "cuda"
) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def intrinsic(
    definition: Callable[..., Any] | None = None,
    *,
    prefer_literal: bool = False,
    pure: bool = False,
    target: str = "cuda",
) -> Any:
    """Define a function by the LLVM IR that it emits.

    The decorated function gets the typing context and the arguments' types, and returns
    `(signature, codegen)` or None. A call of a `pure` intrinsic is dropped if nothing uses it.
    """
    _check_target(target)
    if definition is None:
        return lambda decorated: Intrinsic(decorated, prefer_literal, pure)
    return Intrinsic(definition, prefer_literal, pure)


def _check_target(target: str) -> None:
    if target not in ("cuda", "gpu", "generic"):
        message = f"One definition serves the GPU and the CPU, so leave out target={target!r}."
        raise error(ValueError, message, caller())


def _plain_function(definition: Any) -> FunctionType:
    if not isinstance(definition, FunctionType):
        message = f"Expected a Python function to decorate, got {type(definition).__name__}."
        raise error(TypeError, message, caller())
    return definition


def _declaring(owner: Any, name: str, is_method: bool, prefer_literal: bool) -> Callable[[F], F]:
    kind = owner if isinstance(owner, type) else type(owner)
    if not (issubclass(kind, types.Type) and isinstance(name, str)):
        message = (
            "Expected a type from numbajit.extending.types, such as types.Array, and a name; "
            f"got {owner!r} and {name!r}."
        )
        raise error(TypeError, message, caller())
    for family, names in BUILT_IN.items():
        if name in names and (issubclass(kind, family) or issubclass(family, kind)):
            message = f"'{name}' is built into kernels, and cannot be replaced. Use another name."
            raise error(ValueError, message, caller())

    def register(definition: F) -> F:
        declare(Member(owner, name, _plain_function(definition), is_method, prefer_literal))
        return definition

    return register

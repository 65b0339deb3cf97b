"""Declare new functions for kernels, with Numba's conventions. Importing this imports Numba."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from numbajit.compiler.device_function import register_overload
from numbajit.compiler.foreign import Intrinsic
from numbajit.compiler.numba_cuda import types
from numbajit.primitives.base import OVERLOADS, Primitive

__all__ = ["intrinsic", "overload", "types"]

F = TypeVar("F", bound=Callable[..., Any])


def overload(function: Any, *, prefer_literal: bool = False) -> Callable[[F], F]:
    """Define what `function` does in a kernel.

    The decorated function gets the Numba types of the arguments. It returns a Python function
    that implements the call, or None if it does not cover those types. Later overloads come first.
    """

    def register(definition: F) -> F:
        assert isinstance(definition, FunctionType)
        # A new tuple each time, so that compiled kernels notice the change.
        OVERLOADS[function] = (*OVERLOADS.get(function, ()), definition)
        key = function.__wrapped__ if isinstance(function, Primitive) else function
        register_overload(key, definition, prefer_literal)
        return definition

    return register


def intrinsic(
    definition: Callable[..., Any] | None = None,
    *,
    prefer_literal: bool = False,
    pure: bool = False,
) -> Any:
    """Define a function by the LLVM IR that it emits.

    The decorated function gets the typing context and the arguments' types, and returns
    `(signature, codegen)` or None. A call of a `pure` intrinsic is dropped if nothing uses it.
    """
    if definition is None:
        return lambda decorated: Intrinsic(decorated, prefer_literal, pure)
    return Intrinsic(definition, prefer_literal, pure)

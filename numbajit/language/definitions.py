"""Declares the overloads whose one implementation serves arguments of every type."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numbajit.extending import F, overload


def for_any_types(implementation: Callable[..., Any]) -> Callable[..., Any]:
    """An overload's definition. It takes the implementation's parameters, and always gives that."""
    return functools.wraps(implementation)(lambda *types, **named: implementation)


def implements(stub: Any, prefer_literal: bool = False) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        overload(stub, prefer_literal=prefer_literal)(for_any_types(implementation))
        return implementation

    return register

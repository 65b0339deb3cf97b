"""What the user has declared with `numbajit.extending`, read without importing Numba."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any, NamedTuple

from numbajit.errors import is_ours
from numbajit.primitives.base import OVERLOADS


class Member(NamedTuple):
    """The definition of a method or an attribute."""

    # A Numba type, or a class of them.
    owner: Any
    name: str
    definition: FunctionType
    is_method: bool
    prefer_literal: bool


# By name, oldest first. The language's own are apart, since no cache key needs them.
USERS_MEMBERS: dict[str, tuple[Member, ...]] = {}
OWN_MEMBERS: dict[str, tuple[Member, ...]] = {}
# The names in `OWN_MEMBERS`, for a process that has not loaded the language.
ARRAY_METHODS = frozenset({"sum", "mean", "min", "max", "any", "all", "fill", "nbytes"}) | {
    *("argmin", "argmax", "reshape", "ravel", "flatten", "copy", "astype", "conj", "dot"),
    *("prod", "searchsorted", "view"),
}


def declare(member: Member) -> None:
    table = OWN_MEMBERS if is_ours(member.definition.__code__.co_filename) else USERS_MEMBERS
    # A new tuple each time, so that compiled kernels notice the change.
    table[member.name] = (*table.get(member.name, ()), member)


def users_overloads(target: Any) -> tuple[tuple[FunctionType, bool], ...]:
    """The user's overloads of a function, oldest first, each with its `prefer_literal`."""
    try:
        definitions = [f for f in OVERLOADS.get(target, ()) if not is_ours(f.__code__.co_filename)]
    except TypeError:  # what has no hash has no overload
        return ()
    # Declaring an overload has imported this module.
    foreign = "numbajit.compiler.numba_bridge.foreign"
    return tuple((f, f in sys.modules[foreign].PREFER_LITERAL) for f in definitions)


def is_intrinsic(value: Any) -> bool:
    foreign = sys.modules.get("numbajit.compiler.numba_bridge.foreign")
    return isinstance(value, getattr(foreign, "Intrinsic", ()))

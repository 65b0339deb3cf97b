"""What the user has declared with `extending.overload`, read without importing Numba."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from numbajit.errors import is_ours
from numbajit.primitives.base import OVERLOADS


def users_overloads(target: Any) -> tuple[tuple[FunctionType, bool], ...]:
    """Each definition, oldest first, with its `prefer_literal`."""
    try:
        definitions = [f for f in OVERLOADS.get(target, ()) if not is_ours(f.__code__.co_filename)]
    except TypeError:  # what has no hash has no overload
        return ()
    # Declaring an overload has imported this module.
    foreign = "numbajit.compiler.foreign"
    return tuple((f, f in sys.modules[foreign].PREFER_LITERAL) for f in definitions)


def is_intrinsic(value: Any) -> bool:
    foreign = sys.modules.get("numbajit.compiler.foreign")
    return isinstance(value, getattr(foreign, "Intrinsic", ()))

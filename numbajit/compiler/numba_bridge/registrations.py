"""Looks into Numba's registry of extensions, without importing Numba."""

import sys
from typing import Any

from numbajit.primitives.base import OVERLOADS


def has_numba_overload(function: Any) -> bool:
    """Whether a function was given a meaning through Numba's own extension API."""
    if function in OVERLOADS:
        return False
    modules = map(sys.modules.get, ("numba.cuda.typing.templates", "numba.core.typing.templates"))
    registries = (getattr(module, "builtin_registry", None) for module in modules)
    return any(key is function for found in registries if found for key, _ in found.globals)

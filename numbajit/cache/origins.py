"""Whose code a function, a class or a module is."""

from __future__ import annotations

import datetime
import sys
from types import FunctionType, ModuleType
from typing import Any

# Their members are identified by name: the toolchain's versions cover what they do.
STABLE = frozenset(
    {"numbajit", "numpy", "cupy", "ml_dtypes", "numba", "llvmlite", "torch", "jax"}
    | {"builtins", "math", "cmath", "operator", "_operator", "functools", "bisect", "_bisect"}
)
# Their members are identified by name too, and their values, which never change, by their text.
CALENDARS = frozenset({"pandas", "datetime", "zoneinfo"})


def package_of(value: Any) -> str:
    """The top-level package that defines a module, a function or a class."""
    if isinstance(value, FunctionType):  # `functools.wraps` disguises its `__module__`
        name = value.__globals__.get("__name__")
    else:
        name = getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_installed(value: Any) -> bool:
    package = package_of(
        value if isinstance(value, ModuleType | FunctionType | type) else type(value)
    )
    if package in STABLE:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names or is_installed_file(path)


def is_installed_file(filename: str) -> bool:
    return "site-packages" in filename or "dist-packages" in filename


def is_calendar_value(value: Any) -> bool:
    kinds = datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo
    is_one = isinstance(value, kinds) or type(value).__name__ == "NAType"
    return is_one and package_of(type(value)) in CALENDARS

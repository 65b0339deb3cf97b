"""The attributes that code could read on an object that it handles whole."""

from __future__ import annotations

import enum
import sys
from typing import Any

from numbajit.cache.origins import package_of
from numbajit.primitives.records import SPECIAL_METHODS

# Python calls these for code that runs on the host: a `cute.jit` function, an overload, a property.
IMPLICIT_METHODS = frozenset(SPECIAL_METHODS) | {
    f"__{name}__"
    for name in ("init", "new", "post_init", "get", "getattribute", "iter", "index", "enter")
}


def users_classes(kind: type) -> list[type]:
    """A class and its bases, but for those of the standard library."""
    return [each for each in kind.__mro__ if package_of(each) not in sys.stdlib_module_names]


def member_names(holder: Any) -> set[str]:
    """The attributes of an object or a class, with those that it has from the user's classes."""
    kind = holder if isinstance(holder, type) else type(holder)
    owners = holder, *users_classes(kind)
    names = {name for owner in owners for name in getattr(owner, "__dict__", ())}
    if isinstance(kind, enum.EnumType):  # no member can be rebound, and the class describes all
        names -= kind.__members__.keys() - (set() if holder is kind else vars(holder).keys())
    if holder is not kind:
        names -= {"__init__", "__new__", "__post_init__"}
        if "__getattr__" in names:  # which usually looks in some dict
            tables = holder, *getattr(holder, "__dict__", {}).values()
            keys = (key for table in tables if isinstance(table, dict) for key in dict.keys(table))
            names.update(key for key in keys if isinstance(key, str))
    elif issubclass(kind, tuple):
        names.difference_update(getattr(kind, "_fields", ()))
    if getattr(getattr(kind, "__dataclass_params__", None), "eq", False):  # it is generated
        names.discard("__eq__")
    return names

"""Guards, which tell when a name that some code has read is rebound."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from numbajit.cache.origins import CALENDARS, STABLE, package_of
from numbajit.request import constant_key

MISSING: Any = object()
# Their objects' attributes are not the user's to rebind. A layer of PyTorch's has some that are.
_SEALED = (STABLE | CALENDARS) - {"builtins", "torch"}
_IMMUTABLE = frozenset({bool, int, float, complex, str, bytes, range, slice, type(None)})


def item_of(namespace: Any, name: Any) -> Any:
    return namespace.get(name, MISSING)


def attribute_of(holder: Any, path: str) -> Any:
    """An attribute, or MISSING. `path` is a name, or several with dots between them."""
    try:
        return functools.reduce(getattr, path.split("."), holder)
    except Exception:  # an empty cell, or a property that fails: the compiler will report it
        return MISSING


def own_attribute_of(holder: Any, name: str) -> Any:
    """What a class or an object itself has under a name. No descriptor runs."""
    return getattr(holder, "__dict__", {}).get(name, MISSING)


def length_of(container: Any, _: None) -> int:
    return len(container)


class Guard(NamedTuple):
    """A test that `read(holder, name)` still gives the same object."""

    holder: Any
    name: Any
    value: Any
    read: Callable[[Any, Any], Any] = item_of
    # Each read makes a new object, such as a bound method, so an equal one will do.
    is_computed: bool = False

    @property
    def key(self) -> Any:
        return id(self.holder), self.name, self.read

    def holds(self) -> bool:
        found = self.read(self.holder, self.name)
        return found is self.value or (self.is_computed and _are_equal(found, self.value))


def _are_equal(first: Any, second: Any) -> bool:
    kind = type(first)
    if kind is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    is_scalar = package_of(kind) == "numpy" and getattr(first, "shape", None) == ()
    has_a_value = kind is MethodType or kind in _IMMUTABLE or is_scalar
    return first is second or (has_a_value and constant_key(first) == constant_key(second))


def has_rebindable_attributes(holder: Any) -> bool:
    kind = type(holder)
    is_constant = holder is MISSING or kind in _IMMUTABLE or isinstance(holder, tuple)
    return not is_constant and package_of(kind) not in _SEALED


def attribute_guard(holder: Any, path: str) -> Guard | None:
    """A guard on `holder.path`, or None if no two reads of that agree."""
    if isinstance(holder, ModuleType) and path in vars(holder):
        return Guard(vars(holder), path, vars(holder)[path])
    first, second = attribute_of(holder, path), attribute_of(holder, path)
    if not _are_equal(first, second):
        return None
    return Guard(holder, path, first, attribute_of, is_computed=first is not second)


def all_hold(guards: Iterable[Guard]) -> bool:
    return all(guard.holds() for guard in guards)


def without_own_writes(guards: Iterable[Guard], before: Iterable[Guard]) -> tuple[Guard, ...]:
    """Drop the guards on what some code has just changed itself, such as a count of its calls.

    `before` were taken before it ran. Guards on those names would fail after each run.
    """
    changed = {guard.key for guard in before if not guard.holds()}
    return tuple(guard for guard in guards if guard.key not in changed)

"""Guards, which tell when a name that some code has read is rebound."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

MISSING: Any = object()


class Guard(NamedTuple):
    """Holds while a dict's item, or else an object's attribute, is still the same object."""

    holder: Any
    name: Any
    value: Any

    def holds(self) -> bool:
        return current_value(self.holder, self.name) is self.value


def current_value(holder: Any, name: Any) -> Any:
    return holder.get(name, MISSING) if isinstance(holder, dict) else attribute_of(holder, name)


def attribute_of(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name)
    except Exception:  # an empty cell, or a property that fails: the compiler will report it
        return MISSING


def all_hold(guards: Iterable[Guard]) -> bool:
    return all(guard.holds() for guard in guards)

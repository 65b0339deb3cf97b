"""Digests a function and all that it reaches, and notes which names must not be rebound."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from numbajit.cache.guards import (
    Guard,
)
from numbajit.cache.walk import Walk


class Fingerprint(NamedTuple):
    # None if some value cannot be described, so that nothing may be cached.
    digest: str | None
    # Where the code is. It matters only to kernels that report lines.
    places: str
    guards: tuple[Guard, ...]
    # The names that the code assigns, on any object.
    assigned: frozenset[str]


def fingerprint(value: Any, is_opaque: Callable[[FunctionType], bool]) -> Fingerprint:
    """The digest and the guards of a value. An opaque function does not mean what its code says."""
    walk = Walk(is_opaque=is_opaque).over(value)
    digest = walk.contents.hexdigest() if walk.complete else None
    guards = tuple(walk.guards.values())
    return Fingerprint(digest, walk.places.hexdigest(), guards, frozenset(walk.assigned))


def guards_of(value: Any) -> tuple[Guard, ...]:
    return tuple(Walk(digests=False).over(value).guards.values())


def attributes_read(value: Any) -> set[str]:
    """The names that any code which a value reaches may look up, on any object."""
    return Walk(digests=False).over(value).attributes

"""The tables and the enums that a `udf` reaches through its globals and its closure."""

from __future__ import annotations

import enum
from typing import Any

from numbajit.cache.guards import Guard
from numbajit.cache.walk import Walk

# A `udf` has its own versions of these packages' functions, so it never meets the enums in them.
_REPLACED = "calendar", "dateutil"


def tables_of(meaning: Any) -> tuple[list[Any], tuple[Guard, ...]]:
    """The tables, in an order that the digest decides, and the guards under which that holds."""
    walk = Walk(skips_tables=True).over(meaning)
    return [table for _, table in walk.tables.values()], tuple(walk.guards.values())


def enums_of(meaning: Any) -> tuple[type, ...]:
    """The enums, whether it names their classes or their members."""
    walk = Walk(skips_tables=True, unread=_REPLACED).over(meaning)
    return tuple(each for _, each in walk.seen.values() if isinstance(each, enum.EnumType))

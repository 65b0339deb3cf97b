"""Which rules the function that is being compiled follows."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.internal import ambient

# In mode="python": whose values the function gets. Polars and Arrow give plain Python objects.
PANDAS, POLARS, ARROW = "pandas", "polars", "arrow"


def library() -> str | None:
    """In a kernel: one of the names above in mode="python", and None under the typed rules."""
    return ambient("library")


def row_blank() -> str | None:
    """In a kernel: the name of a row's own blank, if its dtype is of strings, times or masked."""
    return ambient("row blank")


def enums() -> Any:
    """A `Static` of the enums that the function reaches."""
    return ambient("enums")

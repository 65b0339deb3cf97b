"""Memory that is private to a thread."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.memory import local_memory


def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """An uninitialised array of a constant shape. It is always aligned to 16 bytes."""
    return local_memory(shape, dtype)

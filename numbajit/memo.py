"""Tables of a bounded size."""

from __future__ import annotations

from typing import Any


def remember(memory: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    """Add to a table that forgets everything when it is full. Refilling one costs little."""
    if len(memory) >= most:
        memory.clear()
    memory[key] = value

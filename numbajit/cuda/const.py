"""Arrays that are compiled into a kernel."""

from __future__ import annotations

from typing import Any


def array_like(ndarray: Any) -> Any:
    """A read-only array with the contents that a global NumPy array has at compile time."""
    return ndarray[...] if ndarray.ndim else ndarray

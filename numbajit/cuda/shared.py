"""Memory that the threads of a block share."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.internal import compile_time
from numbajit.primitives.memory import shared_memory


@compile_time
def _is_dynamic(shape: Any) -> bool:
    return shape in (0, (0,))


def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """An uninitialised array of a constant shape. With shape 0, the launch's dynamic memory."""
    return shared_memory(None if _is_dynamic(shape) else shape, dtype, alignment)

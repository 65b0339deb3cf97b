"""The primitive under `numbajit.cuda.libdevice`."""

from typing import Any

from numbajit.primitives.base import in_kernel


@in_kernel
def call_libdevice(name: str, parameters: str, result: str, values: tuple[Any, ...]) -> Any:
    """Call one of libdevice's functions. Each letter of `parameters` and `result` is a type."""

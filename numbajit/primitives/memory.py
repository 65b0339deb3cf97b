"""Arrays that a kernel allocates."""

from typing import Any

from numbajit.primitives.base import in_kernel


@in_kernel
def shared_memory(
    shape: Any = ..., dtype: Any = ..., alignment: int | None = None, *, size: Any = ...
) -> Any:
    """An uninitialised array that the threads of a block share.

    The shape must be known at compile time. With `shape=None` this is the launch's dynamic shared
    memory (`shared_mem` bytes), as a 1-D array. The dtype may also come first, and `size` is
    another name for the shape. `alignment` counts bytes.
    """


@in_kernel
def local_memory(shape: Any, dtype: Any) -> Any:
    """An uninitialised array that is private to the thread, with a compile-time shape."""

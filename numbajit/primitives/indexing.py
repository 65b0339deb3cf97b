"""Where a thread is in the launch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from numbajit.primitives.base import in_kernel


class Dim3(NamedTuple):
    """A position or a size along the three axes of a launch."""

    x: int
    y: int
    z: int


if TYPE_CHECKING:

    class _Axes:
        """Kernels read both `threadIdx().x` and `threadIdx.x`."""

        x: int
        y: int
        z: int

        def __call__(self) -> Dim3: ...


def _with_axes(function: Callable[[], Dim3]) -> _Axes:
    return function  # type: ignore[return-value]


@_with_axes
@in_kernel
def threadIdx() -> Dim3:
    """The thread's index within its block."""


@_with_axes
@in_kernel
def blockIdx() -> Dim3:
    """The block's index within the grid."""


@_with_axes
@in_kernel
def blockDim() -> Dim3:
    """The block's size, in threads."""


@_with_axes
@in_kernel
def gridDim() -> Dim3:
    """The grid's size, in blocks."""


@in_kernel
def thread_id() -> int:
    """The thread's number, counted from 0 over the whole grid without gaps."""


@in_kernel
def warp_id() -> int:
    """The number of the thread's warp within its block."""


@in_kernel
def lane_id() -> int:
    """The thread's number within its warp, from 0 to 31."""


@in_kernel
def grid(ndim: int) -> Any:
    """The thread's position in the whole grid: `x` for `ndim=1`, and otherwise `(x, y[, z])`."""


@in_kernel
def gridsize(ndim: int) -> Any:
    """The whole grid's size in threads: `x` for `ndim=1`, and otherwise `(x, y[, z])`."""


laneid = lane_id
"""Another name for `lane_id`."""
warpsize = 32
"""The number of threads in a warp."""


@in_kernel
def index() -> int:
    """The element's flat index in C order; in a reduction, along the reduced axes only."""


def linear(position: Dim3, size: Dim3) -> int:
    return position.x + size.x * (position.y + size.y * position.z)


def thread_in_block() -> int:
    return linear(threadIdx(), blockDim())


def threads_in_block() -> int:
    return blockDim().x * blockDim().y * blockDim().z

"""Barriers."""

from numbajit.primitives.base import in_kernel


@in_kernel
def syncthreads() -> None:
    """Wait for every thread of the block, and see what they have written."""


@in_kernel
def syncwarp(mask: int = 0xFFFFFFFF) -> None:
    """Wait for the warp's lanes whose bits are set in `mask`."""


__syncthreads = syncthreads
__syncwarp = syncwarp

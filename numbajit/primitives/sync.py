"""Barriers, fences and the clock."""

from numbajit.primitives.base import in_kernel


@in_kernel
def syncthreads() -> None:
    """Wait for every thread of the block, and see what they have written."""


@in_kernel
def syncwarp(mask: int = 0xFFFFFFFF) -> None:
    """Wait for the warp's lanes whose bits are set in `mask`."""


@in_kernel
def threadfence() -> None:
    """Let no thread see this one's later writes before its earlier ones. It does not wait."""


@in_kernel
def clock64() -> int:
    """An int64 that counts the processor's cycles. Only one thread's differences mean anything."""


__syncthreads = syncthreads
"""Another name for `syncthreads`."""
__syncwarp = syncwarp
"""Another name for `syncwarp`."""

"""Asynchronous copies, and the barriers that wait for them: a stub for each instruction.

These are not public; `cute`'s atoms are built on them. A *place* is a flat array and a position
in it. The CPU keeps each operation pending until it is waited for.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from numbajit.primitives.base import in_kernel

Place: TypeAlias = tuple[Any, Any]


@in_kernel
def elect_lane() -> bool:
    """True in a warp's first lane, which acts for the others. The CPU sees that it comes too."""


@in_kernel
def copy_async(target: Place, source: Place, count: int, keeps_in_l1: bool) -> None:
    """`cp.async`: start copying 4, 8 or 16 aligned bytes from global to shared memory."""


@in_kernel
def commit_copies() -> None:
    """Close the group of the thread's `copy_async` calls since the last one."""


@in_kernel
def wait_copies(pending: int) -> None:
    """Wait for all but the thread's latest `pending` groups of copies."""


@in_kernel
def await_copies_at(barrier: Place) -> None:
    """Keep an mbarrier's phase from completing before the thread's earlier copies have."""


@in_kernel
def load_box(
    target: Place,
    count: int,
    array: Any,
    tensor_map: int,
    corner: tuple[Any, ...],
    barrier: Place,
    blocks: Any,
) -> None:
    """Start a TMA load of `count` elements of `array`. `blocks` is a multicast's mask, or None."""


@in_kernel
def store_box(
    source: Place, count: int, array: Any, tensor_map: int, corner: tuple[Any, ...]
) -> None:
    """Start a TMA store of `count` elements to `array`."""


@in_kernel
def commit_stores() -> None:
    """Close the group of the thread's `store_box` calls since the last one."""


@in_kernel
def wait_stores(pending: int, only_reads: bool) -> None:
    """Wait until all but the latest `pending` groups have ended, or have read their sources."""


@in_kernel
def prefetch_tensor_map(tensor_map: int) -> None:
    """Bring a tensor map into its cache."""


@in_kernel
def fence_proxy(space: str) -> None:
    """Let TMA and `wgmma` see the thread's writes. `space` ends the instruction's name."""


@in_kernel
def mbarrier_init(barrier: Place, count: int) -> None:
    """Make an int64 of shared memory an mbarrier, whose phases each await `count` arrivals."""


@in_kernel
def mbarrier_init_fence() -> None:
    """Let the cluster's barrier publish the thread's new mbarriers."""


@in_kernel
def mbarrier_signal(barrier: Place, arrives: bool, size: Any, block: Any) -> None:
    """Expect `size` more bytes, arrive, or both. `block` is a rank in the cluster, or None."""


@in_kernel
def mbarrier_wait(barrier: Place, parity: int, may_give_up: bool) -> Any:
    """Wait for the phase of this parity to complete. With `may_give_up`, return whether it has."""


@in_kernel
def named_barrier(number: int, threads: int, waits: bool) -> None:
    """Arrive, as a whole warp, at one of the block's 16 barriers."""

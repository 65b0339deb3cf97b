"""Clusters: blocks that run at once, wait for one another, and see each other's shared memory.

These are not public. A kernel that calls them is launched by a `Step` with a `cluster`.
"""

from __future__ import annotations

from typing import Any

from numbajit.primitives.base import in_kernel


@in_kernel
def cluster_shape() -> tuple[int, ...]:
    """The blocks of a cluster along x, y and z, which are constants."""


@in_kernel
def cluster_memory(count: int, dtype: Any) -> Any:
    """Shared memory that other blocks may use too, which the checker does not watch."""


@in_kernel
def in_cluster_block(array: Any, rank: Any) -> Any:
    """The same `cluster_memory` in another block, which must have started and not yet ended."""


@in_kernel
def cluster_arrive(publishes: bool) -> None:
    """Come to the cluster's barrier. With `publishes`, those that pass it see earlier writes."""


@in_kernel
def cluster_wait() -> None:
    """Wait until every thread of the cluster has arrived. Each arrives and waits in turn."""

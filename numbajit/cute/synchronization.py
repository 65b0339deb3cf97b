"""The barriers, fences and cluster functions of `cute.arch`."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.cute import pointers, shapes
from numbajit.cute.integers import is_known
from numbajit.cute.pointers import Pointer
from numbajit.errors import error
from numbajit.primitives import asynchronous, clusters
from numbajit.primitives.indexing import blockDim, blockIdx, gridDim, warpsize
from numbajit.primitives.records import branch, emit, staged
from numbajit.primitives.sync import syncthreads
from numbajit.primitives.warp import ALL_LANES, shfl_sync


def barrier_place(pointer: Any) -> asynchronous.Place:
    is_shared = isinstance(pointer, Pointer) and pointer.space == pointers.SHARED
    if not (is_shared and dtypes.resolve(pointer.dtype) in (dtypes.int64, dtypes.uint64)):
        raise error(
            TypeError,
            f"An mbarrier is a pointer to an int64 in shared memory, got {pointer!r}. Use "
            "cute.make_shared_tensor(count, jit.int64).iterator + number.",
        )
    return pointers.kernel_memory(pointer), pointer._position(pointer.offset)


@staged
def elect_one() -> Any:
    """True in the warp's first lane only. Under `with`, only that lane runs the body."""
    return emit(asynchronous.elect_lane)


@staged
def make_warp_uniform(value: Any) -> Any:
    """The first lane's value. It tells the GPU's compiler that a warp branches as one."""
    return emit(shfl_sync, ALL_LANES, value, 0)


def _named_barrier(number: Any, threads: Any, waits: bool) -> None:
    if threads is None:
        threads = shapes.ceil_div(shapes.product(tuple(emit(blockDim))), warpsize) * warpsize
    if is_known(threads) and threads % warpsize:
        message = f"A barrier counts whole warps, so its threads must be a multiple of {warpsize}"
        raise error(ValueError, f"{message}, got {threads}.")
    emit(asynchronous.named_barrier, 0 if number is None else number, threads, waits)


@staged
def barrier(*, barrier_id: Any = None, number_of_threads: Any = None) -> None:
    """Wait until `number_of_threads` have come to the barrier `barrier_id`, from 0 to 15.

    By default it is `sync_threads()`, which uses barrier 0.
    """
    if number_of_threads is None and (barrier_id is None or shapes.are_same(barrier_id, 0)):
        emit(syncthreads)
    else:
        _named_barrier(barrier_id, number_of_threads, True)


@staged
def barrier_arrive(*, barrier_id: Any = None, number_of_threads: Any = None) -> None:
    """Count the warp in at a named barrier, and go on without waiting."""
    _named_barrier(barrier_id, number_of_threads, False)


@staged
def mbarrier_init(mbar_ptr: Pointer, cnt: Any) -> None:
    """Set up an mbarrier, whose phases each complete after `cnt` arrivals and their bytes."""
    emit(asynchronous.mbarrier_init, barrier_place(mbar_ptr), cnt)


@staged
def mbarrier_init_fence() -> None:
    """Goes between `mbarrier_init` and the barrier after which others use the mbarrier."""
    emit(asynchronous.mbarrier_init_fence)


@staged
def mbarrier_arrive(mbar_ptr: Pointer, peer_cta_rank_in_cluster: Any = None) -> None:
    """Arrive at an mbarrier, or at the one in the same place in another block of the cluster."""
    place = barrier_place(mbar_ptr)
    emit(asynchronous.mbarrier_signal, place, True, None, peer_cta_rank_in_cluster)


@staged
def mbarrier_expect_tx(mbar_ptr: Pointer, bytes: Any, peer_cta_rank_in_cluster: Any = None) -> None:
    """Make the current phase wait for this many more bytes from TMA loads."""
    place = barrier_place(mbar_ptr)
    emit(asynchronous.mbarrier_signal, place, False, bytes, peer_cta_rank_in_cluster)


@staged
def mbarrier_arrive_and_expect_tx(
    mbar_ptr: Pointer, bytes: Any, peer_cta_rank_in_cluster: Any = None
) -> None:
    """`mbarrier_expect_tx`, and then `mbarrier_arrive`."""
    place = barrier_place(mbar_ptr)
    emit(asynchronous.mbarrier_signal, place, True, bytes, peer_cta_rank_in_cluster)


@staged
def mbarrier_wait(mbar_ptr: Pointer, phase: Any) -> None:
    """Wait until the phase of this parity has completed. The first phase has the parity 0."""
    emit(asynchronous.mbarrier_wait, barrier_place(mbar_ptr), phase, False)


@staged
def mbarrier_try_wait(mbar_ptr: Pointer, phase: Any) -> Any:
    """Like `mbarrier_wait`, but it may give up. It returns whether the phase has completed."""
    return emit(asynchronous.mbarrier_wait, barrier_place(mbar_ptr), phase, True)


@staged
def mbarrier_conditional_try_wait(cond: Any, mbar_ptr: Pointer, phase: Any) -> Any:
    """`mbarrier_try_wait` if `cond` holds, and otherwise True."""
    return branch(cond, lambda: mbarrier_try_wait(mbar_ptr, phase), lambda: True)


@staged
def cp_async_commit_group() -> None:
    """Make a group of the `cp.async` copies that the thread has started since its last one."""
    emit(asynchronous.commit_copies)


@staged
def cp_async_wait_group(n: int) -> None:
    """Wait for all but the thread's latest `n` groups. Other threads need a barrier as well."""
    emit(asynchronous.wait_copies, n)


@staged
def cp_async_bulk_commit_group() -> None:
    """Make a group of the TMA stores that the thread has started since its last one."""
    emit(asynchronous.commit_stores)


@staged
def cp_async_bulk_wait_group(group: int, *, read: bool = False) -> None:
    """Wait for all but the latest `group` groups of stores, or with `read`, for their reads."""
    emit(asynchronous.wait_stores, group, read)


@staged
def fence_proxy(kind: str = "async.shared", *, space: str = "cta") -> None:
    """Let TMA and `wgmma` see what the thread has written to shared memory.

    The kind "async.global" is for global memory instead, and "async" for both.
    """
    spaces = {"async.shared": f".shared::{space}", "async.global": ".global", "async": ""}
    if kind not in spaces or space not in ("cta", "cluster"):
        message = f"kind must be among {tuple(spaces)}, and space 'cta' or 'cluster'"
        raise error(ValueError, f"{message}; got {kind!r} and {space!r}.")
    emit(asynchronous.fence_proxy, spaces[kind])


@staged
def fence_view_async_shared() -> None:
    """Another name for `fence_proxy()`."""
    fence_proxy()


@staged
def cluster_arrive() -> None:
    """Come to the cluster's barrier. Those that pass it see the thread's earlier writes."""
    emit(clusters.cluster_arrive, True)


@staged
def cluster_arrive_relaxed() -> None:
    """Come to the cluster's barrier, and publish only what `mbarrier_init_fence` has."""
    emit(clusters.cluster_arrive, False)


@staged
def cluster_wait() -> None:
    """Wait until every thread of the cluster has arrived."""
    emit(clusters.cluster_wait)


@staged
def block_in_cluster_dim() -> tuple[int, ...]:
    """The launch's `cluster`, as constants (x, y, z)."""
    return emit(clusters.cluster_shape)


@staged
def block_in_cluster_idx() -> tuple[Any, ...]:
    """The block's place (x, y, z) in its cluster."""
    pairs = zip(emit(blockIdx), block_in_cluster_dim(), strict=True)
    return tuple(index % extent if extent > 1 else 0 for index, extent in pairs)


@staged
def block_idx_in_cluster() -> Any:
    """The block's rank in its cluster, in which x counts fastest."""
    return shapes.offset_of(block_in_cluster_idx(), shapes.compact_strides(block_in_cluster_dim()))


@staged
def cluster_idx() -> tuple[Any, ...]:
    """The cluster's place (x, y, z) among the grid's."""
    return tuple(at // n for at, n in zip(emit(blockIdx), block_in_cluster_dim(), strict=True))


@staged
def cluster_dim() -> tuple[Any, ...]:
    """How many clusters the grid has along (x, y, z)."""
    # Rounding up tells the compiler that it is never 0, so a loop that steps by it needs no check.
    pairs = zip(emit(gridDim), block_in_cluster_dim(), strict=True)
    return tuple((at - 1) // n + 1 for at, n in pairs)

"""Where a thread is, and barriers, under CuTe's names."""

from numbajit.cute.lanes import (
    fmax,
    shuffle_sync,
    shuffle_sync_bfly,
    shuffle_sync_down,
    shuffle_sync_up,
    warp_reduction_max,
    warp_reduction_sum,
)
from numbajit.cute.synchronization import (
    barrier,
    barrier_arrive,
    block_idx_in_cluster,
    block_in_cluster_dim,
    block_in_cluster_idx,
    cluster_arrive,
    cluster_arrive_relaxed,
    cluster_dim,
    cluster_idx,
    cluster_wait,
    cp_async_bulk_commit_group,
    cp_async_bulk_wait_group,
    cp_async_commit_group,
    cp_async_wait_group,
    elect_one,
    fence_proxy,
    fence_view_async_shared,
    make_warp_uniform,
    mbarrier_arrive,
    mbarrier_arrive_and_expect_tx,
    mbarrier_conditional_try_wait,
    mbarrier_expect_tx,
    mbarrier_init,
    mbarrier_init_fence,
    mbarrier_try_wait,
    mbarrier_wait,
)
from numbajit.primitives.indexing import blockDim as block_dim
from numbajit.primitives.indexing import blockIdx as block_idx
from numbajit.primitives.indexing import gridDim as grid_dim
from numbajit.primitives.indexing import lane_id as lane_idx
from numbajit.primitives.indexing import threadIdx as thread_idx
from numbajit.primitives.indexing import warp_id as warp_idx
from numbajit.primitives.indexing import warpsize as WARP_SIZE
from numbajit.primitives.matrices import setmaxregister_decrease, setmaxregister_increase
from numbajit.primitives.matrices import setmaxregister_decrease as warpgroup_reg_dealloc
from numbajit.primitives.matrices import setmaxregister_increase as warpgroup_reg_alloc
from numbajit.primitives.sync import syncthreads as sync_threads
from numbajit.primitives.sync import syncwarp as sync_warp

__all__ = [
    "WARP_SIZE",
    "barrier",
    "barrier_arrive",
    "block_dim",
    "block_idx",
    "block_idx_in_cluster",
    "block_in_cluster_dim",
    "block_in_cluster_idx",
    "cluster_arrive",
    "cluster_arrive_relaxed",
    "cluster_dim",
    "cluster_idx",
    "cluster_wait",
    "cp_async_bulk_commit_group",
    "cp_async_bulk_wait_group",
    "cp_async_commit_group",
    "cp_async_wait_group",
    "elect_one",
    "fence_proxy",
    "fence_view_async_shared",
    "fmax",
    "grid_dim",
    "lane_idx",
    "make_warp_uniform",
    "mbarrier_arrive",
    "mbarrier_arrive_and_expect_tx",
    "mbarrier_conditional_try_wait",
    "mbarrier_expect_tx",
    "mbarrier_init",
    "mbarrier_init_fence",
    "mbarrier_try_wait",
    "mbarrier_wait",
    "setmaxregister_decrease",
    "setmaxregister_increase",
    "shuffle_sync",
    "shuffle_sync_bfly",
    "shuffle_sync_down",
    "shuffle_sync_up",
    "sync_threads",
    "sync_warp",
    "thread_idx",
    "warp_idx",
    "warp_reduction_max",
    "warp_reduction_sum",
    "warpgroup_reg_alloc",
    "warpgroup_reg_dealloc",
]

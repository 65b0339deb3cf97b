"""Where a thread is, and barriers, under CuTe's names."""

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
from numbajit.primitives.sync import syncthreads as barrier
from numbajit.primitives.sync import syncthreads as sync_threads
from numbajit.primitives.sync import syncwarp as sync_warp

__all__ = [
    "WARP_SIZE",
    "barrier",
    "block_dim",
    "block_idx",
    "grid_dim",
    "lane_idx",
    "setmaxregister_decrease",
    "setmaxregister_increase",
    "sync_threads",
    "sync_warp",
    "thread_idx",
    "warp_idx",
    "warpgroup_reg_alloc",
    "warpgroup_reg_dealloc",
]

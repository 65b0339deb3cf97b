"""Where a thread is, and barriers, under CuTe's names."""

from numbajit.primitives import indexing as _indexing
from numbajit.primitives import sync as _sync

thread_idx = _indexing.threadIdx
block_idx = _indexing.blockIdx
block_dim = _indexing.blockDim
grid_dim = _indexing.gridDim
warp_idx = _indexing.warp_id
lane_idx = _indexing.lane_id
barrier = sync_threads = _sync.syncthreads
sync_warp = _sync.syncwarp
WARP_SIZE = _indexing.warpsize

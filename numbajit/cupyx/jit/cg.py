"""Cooperative groups: the thread's block, and the whole grid. Kernels inline these methods."""

from __future__ import annotations

from typing import Any

from numbajit.primitives.indexing import (
    Dim3,
    blockDim,
    blockIdx,
    gridDim,
    linear,
    thread_in_block,
    threadIdx,
    threads_in_block,
)
from numbajit.primitives.internal import reject, sync_grid
from numbajit.primitives.sync import syncthreads

__all__ = ["memcpy_async", "sync", "this_grid", "this_thread_block", "wait", "wait_prior"]


class ThreadBlock:
    """The threads of the caller's block."""

    def sync(self) -> None:
        """Wait for every thread of the block."""
        syncthreads()

    def thread_rank(self) -> int:
        """The thread's number in the block, `x` fastest."""
        return thread_in_block()

    def group_index(self) -> Dim3:
        """The block's index within the grid."""
        return blockIdx()

    def thread_index(self) -> Dim3:
        """The thread's index within the block."""
        return threadIdx()

    def dim_threads(self) -> Dim3:
        """The block's size along each axis."""
        return blockDim()

    def num_threads(self) -> int:
        """How many threads the block has."""
        return threads_in_block()

    size, group_dim = num_threads, dim_threads


class Grid:
    """All the threads of the launch."""

    def sync(self) -> None:
        """Wait for the whole grid. The kernel is launched so that all its blocks run at once."""
        sync_grid()

    def is_valid(self) -> bool:
        """Whether `sync` may be called, which is always so."""
        return True

    def thread_rank(self) -> int:
        """The thread's number in the grid, block by block."""
        return self.block_rank() * threads_in_block() + thread_in_block()

    def block_rank(self) -> int:
        """The block's number in the grid, `x` fastest."""
        return linear(blockIdx(), gridDim())

    def block_index(self) -> Dim3:
        """The block's index within the grid."""
        return blockIdx()

    def dim_blocks(self) -> Dim3:
        """The grid's size along each axis, in blocks."""
        return gridDim()

    def num_blocks(self) -> int:
        """How many blocks the grid has."""
        return gridDim().x * gridDim().y * gridDim().z

    def num_threads(self) -> int:
        """How many threads the grid has."""
        return self.num_blocks() * threads_in_block()

    size, group_dim = num_threads, dim_blocks


_BLOCK, _GRID = ThreadBlock(), Grid()


def this_thread_block() -> ThreadBlock:
    """The group of the caller's block."""
    return _BLOCK


def this_grid() -> Grid:
    """The group of all the launch's threads."""
    return _GRID


def sync(group: ThreadBlock | Grid) -> None:
    """Wait for every thread of the group."""
    group.sync()


def _later(array: Any, index: Any, count: int) -> tuple[int, ...]:
    """The index that comes `count` elements after another, in C order."""
    index = index if isinstance(index, tuple) else (index,)
    if len(index) == 1:
        return (index[0] + count,)
    carry, last = divmod(index[-1] + count, array.shape[len(index) - 1])
    return *_later(array, index[:-1], carry), last


def memcpy_async(
    group: ThreadBlock | Grid,
    dst: Any,
    dst_idx: Any,
    src: Any,
    src_idx: Any,
    size: int,
    *,
    aligned_size: int | None = None,
) -> None:
    """The group copies `size` bytes from `src[src_idx]` on. Call `wait` before reading them."""
    if dst.dtype != src.dtype:
        reject(
            TypeError, "memcpy_async() needs one dtype, got ", dst.dtype, " and ", src.dtype, "."
        )
    for i in range(group.thread_rank(), size // dst.itemsize, max(group.num_threads(), 1)):
        dst[_later(dst, dst_idx, i)] = src[_later(src, src_idx, i)]


def wait(group: ThreadBlock | Grid) -> None:
    """Wait until the group's copies have arrived."""
    group.sync()


def wait_prior(group: ThreadBlock | Grid, step: int) -> None:
    """The copies are not really asynchronous, so this waits for them all."""
    group.sync()

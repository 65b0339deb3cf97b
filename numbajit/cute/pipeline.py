"""Rings of stages in shared memory, which producers fill and consumers drain.

Each stage has two mbarriers, *full* and *empty*. A `PipelineState` knows their phases.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from numbajit import dtypes
from numbajit.cute import shapes
from numbajit.cute import synchronization as sync
from numbajit.cute.algebra import right_inverse
from numbajit.cute.integers import choose, integer, is_static
from numbajit.cute.layouts import Layout, make_layout, plain, size
from numbajit.cute.pointers import Pointer
from numbajit.cute.shapes import Printable
from numbajit.errors import error
from numbajit.primitives.indexing import lane_id, thread_in_block
from numbajit.primitives.internal import load_at, local_zeros, store_at
from numbajit.primitives.records import branch, emit, staged
from numbajit.primitives.sync import syncthreads, syncwarp

__all__ = [
    "Agent",
    "CooperativeGroup",
    "NamedBarrier",
    "PipelineAsync",
    "PipelineState",
    "PipelineTmaAsync",
    "PipelineTmaStore",
    "PipelineUserType",
    "make_pipeline_state",
]

_COUNT, _INDEX, _PHASE = range(3)


class Agent(enum.Enum):
    """What a `CooperativeGroup` counts."""

    Thread = 1


class PipelineUserType(enum.Enum):
    """The two ends of a pipeline."""

    Producer = 1
    Consumer = 2


def _when(condition: Any, action: Any) -> None:
    branch(condition, action, lambda: None)


def _stages(count: Any) -> int:
    if not is_static(count) or count < 1:
        raise error(
            ValueError, f"The number of stages must be a constant from 1 up, got {count!r}."
        )
    return count


class CooperativeGroup(Printable):
    """One end of a pipeline. `size` is how many arrivals it makes at each stage."""

    agent: Agent
    size: int = 1

    def _printed(self) -> Iterator[Any]:
        yield from ("CooperativeGroup(", self.size, ")")


class NamedBarrier(Printable):
    """One of the block's barriers, from 1 to 15, for some of its warps."""

    barrier_id: Any
    num_threads: Any

    def arrive(self) -> None:
        """Count the warp in, and go on."""
        sync.barrier_arrive(barrier_id=self.barrier_id, number_of_threads=self.num_threads)

    def arrive_and_wait(self) -> None:
        """Count the warp in, and wait for the others."""
        sync.barrier(barrier_id=self.barrier_id, number_of_threads=self.num_threads)

    def _printed(self) -> Iterator[Any]:
        yield from ("NamedBarrier(", self.barrier_id, ", ", self.num_threads, ")")


class PipelineState(Printable):
    """A thread's place in a pipeline. Make it with `make_pipeline_state`."""

    stages: int
    # The numbers are in the thread's memory, so that `advance` can change them in place.
    _numbers: Any

    def _get(self, position: int) -> Any:
        return integer(emit(load_at, self._numbers, position, 1)[0], "A pipeline's state")

    def _set(self, *numbers: Any) -> None:
        for position, number in enumerate(numbers):
            emit(store_at, self._numbers, position, (number,))

    @property
    def count(self) -> Any:
        """How often it has advanced."""
        return self._get(_COUNT)

    @property
    def index(self) -> Any:
        """The current stage."""
        # The mask changes nothing, but lets the stage's offsets be computed in 32 bits.
        return self._get(_INDEX) & (1 << (self.stages - 1).bit_length()) - 1

    @property
    def phase(self) -> Any:
        """The parity to wait for at the current stage."""
        return self._get(_PHASE)

    def advance(self) -> None:
        """Move on to the next stage."""
        following = self._get(_INDEX) + 1
        wraps = following == self.stages
        self._set(self.count + 1, choose(wraps, 0, following), self.phase ^ wraps)

    def reset_count(self) -> None:
        """Set `count` to 0, and stay at the same stage."""
        self._set(0)

    def clone(self) -> PipelineState:
        """A copy that advances by itself."""
        copy = PipelineState(self.stages, emit(local_zeros, 3, dtypes.int32))
        copy._set(*map(self._get, range(3)))
        return copy

    def _printed(self) -> Iterator[Any]:
        yield f"state of {self.stages} stages"


@staged
def make_pipeline_state(type: PipelineUserType, stages: int) -> PipelineState:
    """The state at the first stage. A producer finds every stage empty in its first round."""
    if not isinstance(type, PipelineUserType):
        raise error(TypeError, f"Expected PipelineUserType.Producer or .Consumer, got {type!r}.")
    state = PipelineState(_stages(stages), emit(local_zeros, 3, dtypes.int32))
    state._set(0, 0, int(type is PipelineUserType.Producer))
    return state


def _set_up(storage: Pointer, stages: int, *groups: CooperativeGroup) -> None:
    sync.barrier_place(storage)
    if not all(isinstance(group, CooperativeGroup) for group in groups):
        raise error(TypeError, f"A pipeline's ends must be CooperativeGroups, got {groups}.")

    def initialise() -> None:
        for at in range(2 * _stages(stages)):
            sync.mbarrier_init(storage + at, groups[at // stages].size)
        sync.mbarrier_init_fence()

    _when(emit(thread_in_block) == 0, initialise)
    emit(syncthreads)
    if size(sync.block_in_cluster_dim()) > 1:
        sync.cluster_arrive_relaxed()
        sync.cluster_wait()


class PipelineAsync(Printable):
    """A pipeline that threads fill. Every thread of each end commits, or releases, each stage."""

    _storage: Pointer
    num_stages: int

    @staticmethod
    @staged
    def create(
        *,
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        barrier_storage: Pointer,
    ) -> PipelineAsync:
        """All threads call this. `barrier_storage` has two int64s for each stage."""
        _set_up(barrier_storage, num_stages, producer_group, consumer_group)
        return PipelineAsync(barrier_storage, num_stages)

    def _full(self, state: PipelineState) -> Pointer:
        if not isinstance(state, PipelineState) or state.stages != self.num_stages:
            raise error(TypeError, f"Expected a state of {self.num_stages} stages, got {state!r}.")
        return self._storage + state.index

    def _empty(self, state: PipelineState) -> Pointer:
        return self._full(state) + self.num_stages

    def _wait(self, barrier: Pointer, state: PipelineState, token: Any) -> None:
        must_wait = token is None or emit(bool, token) ^ True
        _when(must_wait, lambda: sync.mbarrier_wait(barrier, state.phase))

    def producer_try_acquire(self, state: PipelineState) -> Any:
        """Whether the stage is empty already. Pass the answer to `producer_acquire`."""
        return sync.mbarrier_try_wait(self._empty(state), state.phase)

    def producer_acquire(self, state: PipelineState, try_acquire_token: Any = None) -> None:
        """Wait until the consumers have released the stage."""
        self._wait(self._empty(state), state, try_acquire_token)

    def producer_get_barrier(self, state: PipelineState) -> Pointer:
        """The stage's full barrier, for a TMA load."""
        return self._full(state)

    def producer_commit(self, state: PipelineState) -> None:
        """Say that the thread has written its part of the stage."""
        sync.mbarrier_arrive(self._full(state))

    def producer_tail(self, state: PipelineState) -> None:
        """Wait for every stage's release, so that the block outlasts its peers' arrivals."""
        state = state.clone()
        for _ in range(self.num_stages):
            self._wait(self._empty(state), state, None)
            state.advance()

    def consumer_try_wait(self, state: PipelineState) -> Any:
        """Whether the stage is full already. Pass the answer to `consumer_wait`."""
        return sync.mbarrier_try_wait(self._full(state), state.phase)

    def consumer_wait(self, state: PipelineState, try_wait_token: Any = None) -> None:
        """Wait until the stage is full."""
        self._wait(self._full(state), state, try_wait_token)

    def consumer_release(self, state: PipelineState) -> None:
        """Say that the thread has done with the stage."""
        sync.mbarrier_arrive(self._empty(state))

    def _printed(self) -> Iterator[Any]:
        yield f"pipeline of {self.num_stages} stages"


class PipelineTmaAsync(PipelineAsync):
    """A pipeline that TMA loads fill. Its ends are whole warps, which each arrive once."""

    tx_count: Any
    # Whether this lane releases a stage for its warp, and in which block, if not its own.
    _releases: Any
    _peer: Any

    @staticmethod
    @staged
    def create(  # type: ignore[override]
        *,
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        tx_count: Any,
        barrier_storage: Pointer,
        cta_layout_vmnk: Layout | None = None,
    ) -> PipelineTmaAsync:
        """All threads call this. `tx_count` is the bytes of a stage.

        With multicasts, `cta_layout_vmnk` lays out the cluster as (1, m, n, 1). Each consuming
        warp then arrives at the m + n - 1 blocks of its row and its column.
        """
        layout = make_layout((1, 1, 1, 1)) if cta_layout_vmnk is None else cta_layout_vmnk
        sizes, lane = shapes.sizes_of(plain(layout, "cta_layout_vmnk").shape), emit(lane_id)
        numbering = right_inverse(layout)
        fills = size(layout) == size(numbering) in (1, size(sync.block_in_cluster_dim()))
        if not (fills and len(sizes) == 4 and sizes[0] == sizes[3] == 1):
            raise error(
                ValueError,
                f"cta_layout_vmnk must have a shape (1, m, n, 1) that numbers the blocks of the "
                f"cluster {sync.block_in_cluster_dim()}, got {layout}.",
            )
        _set_up(barrier_storage, num_stages, producer_group, consumer_group)
        (_, rows, columns, _), peer = sizes, None
        if size(layout) > 1:
            _, m, n, _ = shapes.unravelled(numbering(sync.block_idx_in_cluster()), list(sizes))
            across = (n + 1 + lane - rows) % columns
            peer = layout(0, choose(lane < rows, lane, m), choose(lane < rows, n, across), 0)
        releases = lane < rows + columns - 1
        return PipelineTmaAsync(barrier_storage, num_stages, tx_count, releases, peer)

    def producer_acquire(self, state: PipelineState, try_acquire_token: Any = None) -> None:
        """Wait until the consumers have released the stage, and make it expect its bytes."""
        self._wait(self._empty(state), state, try_acquire_token)
        full = self._full(state)
        _when(sync.elect_one(), lambda: sync.mbarrier_arrive_and_expect_tx(full, self.tx_count))

    def producer_commit(self, state: PipelineState) -> None:
        """Does nothing, as the loads themselves complete the stage."""

    def consumer_release(self, state: PipelineState) -> None:
        """Say that the whole warp has done with the stage."""
        emit(syncwarp)
        _when(self._releases, lambda: sync.mbarrier_arrive(self._empty(state), self._peer))


class PipelineTmaStore(Printable):
    """A ring of stages that TMA stores drain."""

    num_stages: int

    @staticmethod
    @staged
    def create(*, num_stages: int, producer_group: Any = None) -> PipelineTmaStore:
        """It needs no barriers. The warp that starts the stores calls its methods."""
        return PipelineTmaStore(_stages(num_stages))

    def producer_commit(self) -> None:
        """Close the stage whose stores have just been started."""
        sync.cp_async_bulk_commit_group()

    def producer_acquire(self) -> None:
        """Wait until the next stage has been read."""
        sync.cp_async_bulk_wait_group(self.num_stages - 1, read=True)

    def producer_tail(self) -> None:
        """Wait until every stage has been read."""
        sync.cp_async_bulk_wait_group(0, read=True)

    def _printed(self) -> Iterator[Any]:
        yield f"pipeline of {self.num_stages} stages for stores"

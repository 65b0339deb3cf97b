"""What the GPU's reductions share: how much a thread loads at once, and how a team combines.

None uses atomics, and the order of combination depends only on the layout, so results repeat.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.internal import shuffle_xor
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.runtime.plan import ALIGNMENT
from numbajit.schedules.combiner import allocate, combine, get, put
from numbajit.schedules.indexing import THREADS, Values
from numbajit.schedules.loop_nest import (
    LoopNest,
    ReductionSchedule,
    Table,
    ceiling,
    power_of_two_from,
    size,
)
from numbajit.schedules.program import Sweep

WARP = 32
_MOST_COPIES = 64
_FEW_LOOKUPS = 1 << 18
WANTED_BLOCKS = 4096
LEAST_BLOCK_BYTES = 32 << 10
# A thread loads up to this much before it uses any.
BYTES_IN_FLIGHT = 128
MOST_LOADS_IN_FLIGHT = 32
# Left alone, ptxas saves registers by keeping only a few loads in flight. Asking for this many
# blocks on a multiprocessor frees it to use 64, which is also a cap, so only light work asks.
RESIDENT_BLOCKS = 4
LIGHT_COPIES = 32
LIGHT_ACCUMULATOR_BYTES = 16


class Batches(NamedTuple):
    """A thread takes `whole` steps at once while it can, and then `last` at once, with tests."""

    whole: int
    last: int


def among_lanes(sweep: Sweep, total: Values, lanes: Any) -> Values:
    distance = lanes >> 1
    while distance > 0:
        total = combine(sweep.combiners, total, shuffle_xor(total, distance))
        distance >>= 1
    return total


def team_total(sweep: Sweep, total: Values, thread: Any, members: Any, block: int) -> Values:
    """Combine a block's threads in teams of a power of two. Every member gets its team's total."""
    total = among_lanes(sweep, total, min(members, WARP))
    if members > WARP:
        slots = allocate(shared_memory, block // WARP, total)
        warp, warps = thread // WARP, members // WARP
        if thread % WARP == 0:
            put(slots, warp, total)
        syncthreads()
        # Masks, since the size of a team may be known only at run time.
        own = get(slots, (warp & block // WARP - warps) | (thread & warps - 1))
        total = among_lanes(sweep, own, warps)
    return total


class GpuSchedule(ReductionSchedule):
    def __init__(self, nest: LoopNest) -> None:
        self.wanted_blocks, self.least_block_bytes = WANTED_BLOCKS, LEAST_BLOCK_BYTES
        sizes = nest.itemsizes
        self.element_bytes = sum(sizes) or 1
        self.most_copies = min(nest.most_copies, _MOST_COPIES)
        self.widest = min(self.most_copies, ALIGNMENT // max(sizes, default=ALIGNMENT))
        # Scattered lookups each wait long, so a few of them are spread over as many threads.
        has_tables = any(isinstance(operand.value, Table) for operand in nest.operands)
        if has_tables and size(nest.dimensions) <= _FEW_LOOKUPS:
            self.most_copies = self.widest = 1
            self.least_block_bytes = THREADS * self.element_bytes
        is_light = (
            nest.most_copies >= LIGHT_COPIES and nest.accumulator_bytes <= LIGHT_ACCUMULATOR_BYTES
        )
        self.resident_blocks = RESIDENT_BLOCKS if is_light else 0

    def batch_for(self, loads: int, width: int) -> int:
        """How many steps to take at once, if each makes `loads` loads of `width` elements."""
        wanted = power_of_two_from(ceiling(BYTES_IN_FLIGHT, loads * width * self.element_bytes))
        most = min(MOST_LOADS_IN_FLIGHT // loads, self.most_copies // (loads * width))
        return max(1, min(wanted, most))

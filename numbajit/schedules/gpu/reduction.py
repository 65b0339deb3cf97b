"""What the two GPU reduction schedules share: how much a thread loads at once.

Neither uses atomics, and the order of combination depends only on the layout, so results repeat.
"""

from __future__ import annotations

from typing import NamedTuple

from numbajit.runtime.plan import ALIGNMENT
from numbajit.schedules.loop_nest import ceiling, power_of_two_from
from numbajit.schedules.reducing import Reduction, Schedule

WARP = 32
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


class GpuSchedule(Schedule):
    def __init__(self, work: Reduction) -> None:
        self.wanted_blocks, self.least_block_bytes = WANTED_BLOCKS, LEAST_BLOCK_BYTES
        sizes = [work.operands[k].itemsize for k in work.leaders]
        self.element_bytes = sum(sizes) or 1
        self.widest = min(work.most_copies, ALIGNMENT // max(sizes, default=ALIGNMENT))
        self.most_copies = work.most_copies
        is_light = (
            work.most_copies >= LIGHT_COPIES and work.accumulator_bytes <= LIGHT_ACCUMULATOR_BYTES
        )
        self.resident_blocks = RESIDENT_BLOCKS if is_light else 0

    def batch_for(self, loads: int, width: int) -> int:
        """How many steps to take at once, if each makes `loads` loads of `width` elements."""
        wanted = power_of_two_from(ceiling(BYTES_IN_FLIGHT, loads * width * self.element_bytes))
        most = min(MOST_LOADS_IN_FLIGHT // loads, self.most_copies // (loads * width))
        return max(1, min(wanted, most))

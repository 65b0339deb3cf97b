"""How many threads go over a row that is swept several times, and how they combine their totals."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.clusters import (
    cluster_arrive,
    cluster_memory,
    cluster_wait,
    in_cluster_block,
)
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import compile_time, tuple_map
from numbajit.request import MOST_THREADS_PER_BLOCK
from numbajit.schedules.combiner import allocate, get, put
from numbajit.schedules.gpu.reduction import among_lanes
from numbajit.schedules.indexing import THREADS, Values
from numbajit.schedules.loop_nest import ceiling, power_of_two_from
from numbajit.schedules.program import Sweep, empty

# A thread holds about this many bytes of a row, or up to twice as many if the row is long.
_USUAL_BYTES, _MOST_HELD_BYTES = 64, 128
_PACK_COUNTS = 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32


class Team(NamedTuple):
    """The threads that share a row. Several small teams share a block."""

    # A large team is a cluster of `blocks` blocks of `threads` each.
    threads: int
    blocks: int
    # Each thread takes this many packs at once, of `width` adjacent elements.
    packs: int
    width: int
    holds_row: bool
    # If rows start or end off alignment: the number of an operand whose packs say where.
    anchor: int | None = None


def team_for(
    length: int, width: int, most_elements: int, element_bytes: int, most_blocks: int
) -> Team:
    """`element_bytes` is how much of a thread's registers it takes to hold an element."""
    packs = length // width
    usual, most = (
        max(1, min(size // element_bytes, most_elements) // width)
        for size in (_USUAL_BYTES, _MOST_HELD_BYTES)
    )
    # Short rows still get several threads, so that neighbours read from the same sectors.
    members = max(power_of_two_from(ceiling(packs, usual)), min(8, power_of_two_from(packs // 2)))
    if members > THREADS:
        members = max(power_of_two_from(ceiling(packs, most)), THREADS)
    threads, blocks = members, 1
    # A cluster's barrier is slow, so it pays only if threads hold much or one block cannot do.
    if members > (2 * THREADS if most > usual else MOST_THREADS_PER_BLOCK):
        threads = min(max(members // most_blocks, THREADS), MOST_THREADS_PER_BLOCK)
        blocks = min(ceiling(packs, threads * most), most_blocks)
    each = rounded_packs(ceiling(packs, threads * blocks))
    return Team(threads, blocks, each if each <= most else usual, width, each <= most)


def rounded_packs(packs: int) -> int:
    """Few counts are used, so that rows of many lengths share a kernel."""
    return next((count for count in _PACK_COUNTS if count >= packs), packs)


@compile_time
def fewer_packs(packs: int) -> int:
    """A team that holds its row has as few packs as will do, so this many are full."""
    return max(count for count in (0, *_PACK_COUNTS) if count < packs)


@compile_time
def _power_of_two_from(blocks: int) -> int:
    return power_of_two_from(blocks)


def join_cluster(team: Team) -> None:
    """Tell the team's other blocks that this one has started, and so has shared memory."""
    if team.blocks > 1:
        cluster_arrive(False)


def cluster_total(
    sweep: Sweep, total: Values, thread: Any, rank: Any, team: Team, is_first: bool
) -> Values:
    """Combine the totals of a team's blocks. Each writes its own to all, so none need linger."""
    if team.blocks == 1:
        return total
    slots = allocate(cluster_memory, team.blocks, total)
    if is_first:
        cluster_wait()
    if thread < team.blocks:
        put(tuple_map(lambda own: in_cluster_block(own, thread), slots), rank, total)
    cluster_arrive(True)
    cluster_wait()
    lanes = _power_of_two_from(team.blocks)
    own = get(slots, min(thread % lanes, team.blocks - 1))
    return among_lanes(sweep, if_then_else(thread % lanes < team.blocks, own, empty(sweep)), lanes)

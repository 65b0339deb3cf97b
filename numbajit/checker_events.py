"""What a checked kernel tells the CPU's checker, and what that answers."""

from __future__ import annotations

from typing import NamedTuple

# The function that a kernel calls with an event and four integers. It returns 0 or a finding.
OBSERVE = "numbajit_observe"
(
    BEGIN_LAUNCH,  # the number of blocks, and the fault record's address
    ENTER_BLOCK,  # whether it is starting, and if so the bytes of static shared memory
    PASS_GRID,
    PASS_BARRIER,
    PASS_WARP,  # the mask
    FENCE,
    ACCESS,  # the address, the element's size, the kind and site, and flags
    ALLOCATE,  # a local array's address, its element's size, and its length
    ARRIVE,  # the site of a barrier, or of a warp's operation
    COUNT_ARRIVALS,  # whether threads may have ended instead
    STUCK,  # the first thread of a warp that cannot go on
    # The rest come from the routines that run a cluster.
    ENTER_CLUSTER,
    LEAVE_CLUSTER,
    JOIN_BLOCK,
    JOIN_LANES,  # of the warp that starts at the thread
    RELEASE,  # the barrier, and the site or -1
    COMPLETE_PHASE,  # the barrier
    ACQUIRE,  # the barrier
    START_ACCESS,  # a pending operation, the kind, the address and the bytes
    END_ACCESS,  # likewise
    FENCE_PROXY,
    FENCE_PRODUCTS,
) = range(22)

# The kinds of access. A COMPARING atomic is one that kernels commonly precede with a plain read.
# A REPEATED write is one that another thread has made too, with the same value.
READ, WRITE, ATOMIC, COMPARING, REPEATED = range(5)
VERBS = "reads", "writes", "atomically updates", "atomically updates"
# An access's flags: a write leaves the bits as they were; an atomic needs no earlier value; some
# of the kernel's accesses are made by code that the checker cannot see.
UNCHANGED, INITIALISES, PARTLY_HIDDEN = 1, 2, 4

RACE, UNINITIALISED, OTHER_BARRIER, MISSED_BARRIER, MISSING_FENCE, BROKEN_RULE = range(1, 7)
# The rules of barriers and asynchronous operations. The finding is followed by one, and by numbers.
(
    WRONG_BYTES,  # those that are expected, and those that come
    NEVER_COMPLETES,  # the arrivals that have come, and those that are needed
    ARRIVES_EARLY,
    NOT_INITIALISED,
    OTHER_COUNT,  # the threads that this warp gives, and that another has given
    MISALIGNED_BOX,  # the coordinate
    NEGATIVE_BOX,  # the coordinate
    NO_FIRST_LANE,
    STILL_IN_FLIGHT,
    PEER_HAS_ENDED,  # its rank
) = range(10)

# An access and a finding both hold a thread's number in their lowest bits, then a site's, then
# their kind. Above those, an access has its time and a finding the other thread's block.
SITE_SHIFT, KIND_SHIFT, TOP_SHIFT = 10, 24, 27
MOST_SITES = 1 << KIND_SHIFT - SITE_SHIFT
# From here on, the times of accesses that have not been waited for, and so come before nothing.
IN_FLIGHT = 1 << 62 - TOP_SHIFT


class Finding(RuntimeError):
    """The kind of a site that is watched. Its first value is a finding, and the rest an index."""


class AsyncRead(Finding):
    """The kind of a site whose operation reads memory until it is waited for."""


class AsyncWrite(Finding):
    """The kind of a site whose operation writes memory until it is waited for."""


class BarrierUse(Finding):
    """The kind of a site that acts on an mbarrier, or on a named barrier or a cluster's."""


class Fields(NamedTuple):
    top: int
    kind: int
    site: int
    thread: int


def packed(top: int, kind: int, site: int, thread: int) -> int:
    return top << TOP_SHIFT | kind << KIND_SHIFT | site << SITE_SHIFT | thread


def unpacked(word: int) -> Fields:
    site, thread = word >> SITE_SHIFT & MOST_SITES - 1, word & (1 << SITE_SHIFT) - 1
    return Fields(word >> TOP_SHIFT, word >> KIND_SHIFT & 7, site, thread)

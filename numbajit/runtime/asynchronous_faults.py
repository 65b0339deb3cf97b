"""The messages for what the CPU finds wrong with asynchronous operations and their barriers."""

from __future__ import annotations

from collections.abc import Sequence

from numbajit import checker_events as events
from numbajit.artifact import Site
from numbajit.checker_events import AsyncRead, AsyncWrite, BarrierUse

_RULES = {
    events.WRONG_BYTES: "Wrong byte count: {what}, whose phase expects {0} bytes, but its TMA "
    "loads bring {1}.\nExpect the bytes of every whole tile that signals it, with those that other "
    "blocks multicast.",
    events.NEVER_COMPLETES: "Deadlock: {what}, which can never complete{counts}.{also}\n"
    "Compare its count with the threads that arrive, and its phase with the turn.",
    events.ARRIVES_EARLY: "Refilled too early: {what} for a new phase, while nothing has waited "
    "for the last one's loads.\nWait until the stage is empty first, or correct the count.",
    events.NOT_INITIALISED: "Uninitialised mbarrier: {what} before mbarrier_init().\n"
    "Initialise it, and then sync the block, or the cluster if other blocks use it.",
    events.OTHER_COUNT: "Mismatched barrier: {what} for {0} threads, and it is in use for {1}.\n"
    "Give every warp the same multiple of 32, or use another barrier_id.",
    events.MISALIGNED_BOX: "Misaligned box: {what} at the coordinate {0} of the contiguous axis.\n"
    "A box must start at a multiple of 16 bytes.",
    events.NEGATIVE_BOX: "Negative coordinate: {what} at {0}.\n"
    "Only a load may start before the array.",
    events.NO_FIRST_LANE: "Missing lane: {what}, but that lane does not.\n"
    "Make TMA copies and elect_one() in a whole warp, or in its lane 0.",
    events.STILL_IN_FLIGHT: "Still in flight: {what}, and the block ends without a wait for it.\n"
    "Wait at a load's mbarrier, or commit a store and call cp_async_bulk_wait_group().",
    events.PEER_HAS_ENDED: "Ended too early: {what} of the cluster's block {0}, which may have "
    "ended.\nEnd the kernel with producer_tail(), or with cluster_arrive() and cluster_wait().",
}
_WAIT = "Wait for it first. Unless that is at an mbarrier, other threads then need a barrier."
_RELEASE = "Release a stage only once its reads have ended, and refill it only after the release."


def _writes(site: Site) -> bool:
    return site.kind is AsyncWrite or site.message.startswith(("writes", "atomically"))


def explained(kind: int, what: str, site: Site, other: Site, values: Sequence[int]) -> str | None:
    """The message for a finding at `site`, or None if it is one that any kernel could have."""
    if kind == events.BROKEN_RULE:
        rule, x, y = values
        counts = f": it has {x} of its {y} arrivals" if y else ""
        also = f" Another thread {other.message}." if other != site else ""
        return _RULES[rule].format(x, y, what=what, counts=counts, also=also)
    if kind == events.MISSING_FENCE and site.kind is AsyncWrite:
        return (
            f"Missing fence: {what}, and has written these registers since its last fence.\n"
            "Call warpgroup.fence() between the write and the product."
        )
    if kind == events.MISSING_FENCE:
        return (
            f"Missing proxy fence: {what}, and may not see what a thread has written there.\n"
            "Call cute.arch.fence_proxy() after the writes, and before the barrier."
        )
    if kind != events.RACE or site.kind is other.kind is events.Finding:
        return None
    if any(each.message.startswith("initialises") for each in (site, other)):
        return _RULES[events.NOT_INITIALISED].format(what=f"{what}, and it may be used")
    if BarrierUse in (site.kind, other.kind):
        return f"Data race: {what}, in memory that is both an mbarrier and data."
    operation = other.message.partition("starts ")[2].partition(" into ")[0].partition(" from ")[0]
    if other.kind is AsyncWrite and site.kind is not AsyncWrite:
        title = "Write" if _writes(site) else "Read"
        return f"{title} before the wait: {what}, which {operation} may still be writing.\n{_WAIT}"
    if other.kind is AsyncRead or (site.kind is AsyncWrite and not _writes(other)):
        reader = operation or "another thread"
        return f"Refilled too early: {what}, which {reader} may still be reading.\n{_RELEASE}"
    if other.kind is AsyncWrite:
        return f"Refilled too early: {what}, which {operation} may still be writing.\n{_WAIT}"
    return (
        f"Data race: {what}, which another thread writes, with nothing to order them.\n"
        "Put a barrier between them."
    )

"""Matrix instructions, and the trading of registers between warpgroups."""

from __future__ import annotations

from numbajit.primitives.base import in_kernel


@in_kernel
def setmaxregister_increase(reg_count: int) -> None:
    """Wait until each thread of this warpgroup can have `reg_count` registers, on sm_90."""


@in_kernel
def setmaxregister_decrease(reg_count: int) -> None:
    """Give up all but `reg_count` of each thread's registers to other warpgroups, on sm_90."""

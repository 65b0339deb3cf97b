"""Exchanging values between the lanes of a warp.

Every lane whose bit is set in `mask` must make the same call. A value is a number or a tuple of
them. `width` divides the warp into groups that exchange apart, and is a power of two up to 32.
"""

from typing import Any

from numbajit.primitives.base import in_kernel

ALL_LANES = 0xFFFFFFFF


@in_kernel
def shfl_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    """The `var` of lane `val_id`."""


@in_kernel
def shfl_up_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    """The `var` of the lane that is `val_id` lower, or the caller's own if there is none."""


@in_kernel
def shfl_down_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    """The `var` of the lane that is `val_id` higher, or the caller's own if there is none."""


@in_kernel
def shfl_xor_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    """The `var` of lane `lane_id() ^ val_id`."""


@in_kernel
def ballot_sync(mask: int, predicate: Any) -> Any:
    """A uint32 with a bit set for each lane whose `predicate` is true."""


@in_kernel
def any_sync(mask: int, predicate: Any) -> bool:
    """Whether `predicate` is true in some lane."""


@in_kernel
def all_sync(mask: int, predicate: Any) -> bool:
    """Whether `predicate` is true in every lane."""

"""Exchanges within a warp, under CuTe's names. All of its lanes must make the same call."""

from __future__ import annotations

import operator
from typing import Any

from numbajit.errors import error
from numbajit.primitives import control, warp
from numbajit.primitives.indexing import warpsize
from numbajit.primitives.internal import compile_time
from numbajit.primitives.math import max as maximum


def shuffle_sync(value: Any, offset: int, mask: int = warp.ALL_LANES) -> Any:
    """The `value` of lane `offset`."""
    return warp.shfl_sync(mask, value, offset)


def shuffle_sync_up(value: Any, offset: int, mask: int = warp.ALL_LANES) -> Any:
    """The `value` of the lane that is `offset` lower, or the caller's own if there is none."""
    return warp.shfl_up_sync(mask, value, offset)


def shuffle_sync_down(value: Any, offset: int, mask: int = warp.ALL_LANES) -> Any:
    """The `value` of the lane that is `offset` higher, or the caller's own if there is none."""
    return warp.shfl_down_sync(mask, value, offset)


def shuffle_sync_bfly(value: Any, offset: int, mask: int = warp.ALL_LANES) -> Any:
    """The `value` of lane `lane_idx() ^ offset`."""
    return warp.shfl_xor_sync(mask, value, offset)


def fmax(a: Any, b: Any) -> Any:
    """The larger of two numbers. A NaN loses."""
    return control.if_then_else((a > b) | (b != b), a, b)


@compile_time
def _distances(lanes: int) -> tuple[int, ...]:
    if type(lanes) is not int or lanes < 1 or warpsize % lanes:
        raise error(ValueError, f"threads_in_group must be a power of two up to 32, got {lanes}.")
    return tuple(1 << step for step in range(lanes.bit_length() - 1))


def _across_lanes(combine: Any, value: Any, lanes: int) -> Any:
    for distance in _distances(lanes):
        value = combine(value, shuffle_sync_bfly(value, distance))
    return value


def warp_reduction_sum(val: Any, threads_in_group: int = warpsize) -> Any:
    """The sum over each group of adjacent lanes. Every lane gets its group's."""
    return _across_lanes(operator.add, val, threads_in_group)


def warp_reduction_max(val: Any, threads_in_group: int = warpsize) -> Any:
    """The maximum over each group of adjacent lanes. Every lane gets its group's."""
    return _across_lanes(maximum, val, threads_in_group)

"""Checks grids and blocks against CUDA's limits, which hold on the CPU too."""

from __future__ import annotations

import math
import numbers
import operator
import reprlib
from collections.abc import Hashable
from typing import Any

from numbajit.backends.contract import Dimensions, Geometry
from numbajit.errors import error
from numbajit.request import MOST_BLOCKS_PER_CLUSTER, MOST_THREADS_PER_BLOCK

LARGEST = {"grid": ((1 << 31) - 1, 65535, 65535), "block": (1024, 1024, 64)}


def integers(name: str, given: Any) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    items = given if isinstance(given, tuple | list) else (given,)
    try:
        return tuple(map(_integer, items))
    except TypeError:
        hint = ""
        if any(isinstance(item, float) for item in items):
            hint = " Use // to divide."
        elif any(getattr(item, "shape", None) == () for item in items):
            hint = " Convert it with int(...)."
        shown = reprlib.repr(given)
        message = f"{name} must be an integer or a tuple of integers, got {shown}.{hint}"
        raise error(TypeError, message) from None


def _integer(item: Any) -> int:
    # A tensor hashes by identity, so a warm call would not notice that its value has changed.
    can_go_stale = isinstance(item, Hashable) and not isinstance(item, numbers.Integral)
    if can_go_stale or isinstance(item, bool):
        raise TypeError
    return operator.index(item)


def dimensions(name: str, given: Any, least: int) -> Dimensions:
    sizes = integers(name, given)
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise error(
            ValueError, f"{name} must be one to three sizes of {least} or more, got {given!r}."
        )
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def checked_cluster(cluster: Any, grid: Dimensions) -> Dimensions:
    sizes = dimensions("cluster", 1 if cluster is None else cluster, 1)
    if (blocks := math.prod(sizes)) > MOST_BLOCKS_PER_CLUSTER:
        message = f"The cluster {cluster} has {blocks} blocks"
        raise error(ValueError, f"{message}, and the limit is {MOST_BLOCKS_PER_CLUSTER}.")
    if any(map(operator.mod, grid, sizes)):
        message = f"The grid {grid} is not a whole number of clusters of {sizes}."
        raise error(ValueError, f"{message} Round it up.")
    return sizes


def checked(grid: Any, block: Any, shared_mem: Any) -> Geometry:
    """A launch's geometry, checked. An empty grid is allowed, and launches nothing."""
    shared = integers("shared_mem", 0 if shared_mem is None else shared_mem)
    if len(shared) != 1 or shared[0] < 0:
        raise error(
            ValueError, f"shared_mem must be a number of bytes from 0 up, got {shared_mem!r}."
        )
    geometry = Geometry(dimensions("grid", grid, 0), dimensions("block", block, 1), shared[0])
    if (threads := math.prod(geometry.block)) > MOST_THREADS_PER_BLOCK:
        raise error(
            ValueError,
            f"The block {block} has {threads} threads, and the limit is {MOST_THREADS_PER_BLOCK}. "
            "Use a smaller block and a larger grid.",
        )
    for name, sizes in (("grid", geometry.grid), ("block", geometry.block)):
        for axis, size, largest in zip("xyz", sizes, LARGEST[name], strict=True):
            if size > largest:
                raise error(
                    ValueError,
                    f"The {name} is {size} along {axis}, and the limit is {largest}. "
                    "Put the longest extent first, or loop inside the kernel.",
                )
    return geometry

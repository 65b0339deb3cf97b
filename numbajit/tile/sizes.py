"""The rules that pick a tile's size where the function names none."""

from __future__ import annotations

import json
import math
from typing import Any

from numbajit import dtypes
from numbajit.schedules.loop_nest import power_of_two_from
from numbajit.tile import formulas
from numbajit.tile.setting import TileFindings

# The bytes of the largest tile of an array. A GPU's then takes four wide loads in each thread.
_TILE_BYTES = 16384
_PRODUCT_SIZE, _PRODUCT_DEPTH_BYTES = 128, 128


def pick(
    findings: TileFindings, shapes: formulas.Shapes, has_warps: bool, multiprocessors: int
) -> dict[str, int]:
    """The answer to each question for a size."""
    largest = {}
    for text in findings.questions:
        name, formula, *_ = json.loads(text)
        if name == "size":
            extent = 1 << 30 if formula is None else formulas.bounds(formula, shapes)[1]
            largest[text] = power_of_two_from(max(extent, 1))
    sizes: dict[Any, int] = {}
    for (m, n, k), dtype, _ in findings.products:
        depth = _PRODUCT_DEPTH_BYTES // dtypes.BY_NAME[dtype].itemsize
        for axis, size in ((m, _PRODUCT_SIZE), (n, _PRODUCT_SIZE), (k, depth)):
            if axis in largest:
                sizes.setdefault(axis, min(size, max(largest[axis], 16)))
    return _grown(findings, sizes, largest)


def _grown(
    findings: TileFindings, fixed: dict[Any, int], largest: dict[str, int]
) -> dict[str, int]:
    """Double the other sizes in turn while the tiles have room, those of contiguous axes first."""
    sizes = dict.fromkeys(largest, 1) | fixed

    def has_room(axis: str) -> bool:
        tiles = [(axes, size) for axes, _, size, _ in findings.accesses if axis in axes]
        return sizes[axis] < min(largest[axis], _TILE_BYTES) and all(
            2 * size * math.prod(sizes.get(each, each) for each in axes) <= _TILE_BYTES
            for axes, size in tiles
        )

    free = [axis for axis in largest if axis not in fixed]
    contiguous = {axes[unit] for axes, unit, *_ in findings.accesses if unit is not None}
    for group in [axis for axis in free if axis in contiguous], free:
        while growing := [axis for axis in group if has_room(axis)]:
            sizes[min(reversed(growing), key=sizes.__getitem__)] *= 2
    return sizes

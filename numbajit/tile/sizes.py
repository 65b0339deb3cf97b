"""The rules that pick a tile's size where the function names none."""

from __future__ import annotations

import itertools
import json
import math
from typing import Any

from numbajit import dtypes
from numbajit.reports.occupancy import most_shared_bytes
from numbajit.schedules.loop_nest import ceiling, power_of_two_from
from numbajit.tile import formulas
from numbajit.tile.setting import TileFindings, TileSetting

# The bytes of the largest tile of an array. A GPU's then takes four wide loads in each thread.
_TILE_BYTES = 16384
_PRODUCT_SIZE, _PRODUCT_DEPTH_BYTES = 128, 128
# What a GPU's product may have. The depths are in bytes.
_ROWS, _COLUMNS, _PRODUCT_DEPTHS = (16, 32, 64, 128), (32, 64, 128, 256), (64, 128, 256)
# The accumulators of a block, with 64 registers in each of 256 threads, and the stages it needs.
_SUM_BYTES, _STAGES = 64 << 10, 3
# In multiplications: reading an operand's element, and a pass of a loop.
_READING, _PASS = 48, 1 << 14


def pick(
    findings: TileFindings, shapes: formulas.Shapes, setting: TileSetting, multiprocessors: int
) -> dict[str, int]:
    """The answer to each question for a size."""
    largest = {}
    for text in findings.questions:
        name, formula, *_ = json.loads(text)
        if name == "size":
            largest[text] = power_of_two_from(_greatest(formula, shapes))
    if findings.products and setting.has_warps:
        fixed = _for_products(findings, shapes, setting, multiprocessors, largest)
        return _grown(findings, fixed, largest)
    sizes: dict[Any, int] = {}
    for (m, n, k), dtype, _ in findings.products:
        depth = _PRODUCT_DEPTH_BYTES // dtypes.BY_NAME[dtype].itemsize
        for axis, size in ((m, _PRODUCT_SIZE), (n, _PRODUCT_SIZE), (k, depth)):
            if axis in largest:
                sizes.setdefault(axis, min(size, max(largest[axis], 16)))
    return _grown(findings, sizes, largest)


def _for_products(
    findings: TileFindings,
    shapes: formulas.Shapes,
    setting: TileSetting,
    multiprocessors: int,
    largest: dict[str, int],
) -> dict[str, int]:
    """Of the sizes that fit a GPU's block, those with which the last block should end soonest."""
    products = [(axes, dtypes.BY_NAME[name].itemsize) for axes, name, _ in findings.products]
    choices: dict[str, list[int]] = {}
    for axes, itemsize in products:
        depths = [size // itemsize for size in _PRODUCT_DEPTHS]
        for axis, sizes in zip(axes, (_ROWS, _COLUMNS, depths), strict=True):
            if axis in largest and axis not in choices:
                choices[axis] = sorted({min(x, max(largest[axis], _ROWS[0])) for x in sizes})
    # Only a producer that has nothing to do but start TMA leaves the others many registers.
    matrices = (x for x, shape in zip(setting.arrays, shapes, strict=True) if len(shape) > 1)
    is_lean = setting.arch.startswith("sm_90") and all(x.can_be_mapped for x in matrices)
    most_sums = _SUM_BYTES * (2 if is_lean and {size for _, size in products} == {2} else 1)
    if [is_apart for *_, is_apart in findings.products] == [True]:
        most_sums //= 2  # a tile as large probably passes around its loop
    room = most_shared_bytes(setting.arch) // _STAGES
    sides = {axis for axes, _ in products for axis in axes[:2]}
    steps = [(k, itemsize) for (_, _, k), itemsize in products if k in choices.keys() - sides]
    grid = {axis for _, axis in findings.grid}

    def cost(sizes: dict[Any, int]) -> tuple[float, ...]:
        found = [([sizes.get(x, x) for x in axes], itemsize) for axes, itemsize in products]
        sums = sum(m * n * max(itemsize, 4) for (m, n, _), itemsize in found)
        stage = max((m + n) * k * itemsize for (m, n, k), itemsize in found)
        turns = math.prod(
            ceiling(_greatest(extent, shapes), sizes.get(axis, axis))
            for extent, axis in findings.grid
            if axis in sizes or axis not in largest
        )
        passes = math.prod(ceiling(largest[axis], sizes[axis]) for axis in sizes.keys() - grid)
        work = sum(k * (m * n + _READING * (m + n)) for (m, n, k), _ in found) + _PASS
        # Only thin tiles gain from long steps. The others need more stages.
        is_deep = any(sizes[k] * itemsize > _PRODUCT_DEPTH_BYTES for k, itemsize in steps)
        excess = max(sums / most_sums, stage * (1 + is_deep) / room, 1)
        return excess, ceiling(turns, multiprocessors) * passes * work

    trials = (dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values()))
    return min(trials, key=cost)


def _greatest(extent: formulas.Formula, shapes: formulas.Shapes) -> int:
    return 1 << 30 if extent is None else max(formulas.bounds(extent, shapes)[1], 1)


def _grown(
    findings: TileFindings, fixed: dict[Any, int], largest: dict[str, int]
) -> dict[str, int]:
    """Double the other sizes in turn while the tiles have room, those of contiguous axes first."""
    sizes = dict.fromkeys(largest, 1) | fixed

    def has_room(axis: str) -> bool:
        tiles = [(axes, size) for axes, _, size in findings.accesses if axis in axes]
        return sizes[axis] < min(largest[axis], _TILE_BYTES) and all(
            2 * size * math.prod(sizes.get(each, each) for each in axes) <= _TILE_BYTES
            for axes, size in tiles
        )

    free = [axis for axis in largest if axis not in fixed]
    contiguous = {axes[unit] for axes, unit, _ in findings.accesses if unit is not None}
    for group in [axis for axis in free if axis in contiguous], free:
        while growing := [axis for axis in group if has_room(axis)]:
            sizes[min(reversed(growing), key=sizes.__getitem__)] *= 2
    return sizes

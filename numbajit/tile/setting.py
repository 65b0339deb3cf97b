"""What the planner tells the compiler about a call, and what it hears back."""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

from numbajit.driver.tensor_maps import LONGEST_AXIS, LONGEST_STRIDE, MOST_AXES
from numbajit.runtime.plan import ALIGNMENT, Buffer

# A tensor map's limit, less some room for a box to start past the end.
_LONGEST_AXIS = LONGEST_AXIS - 2**16


class ArrayFacts(NamedTuple):
    # The axis whose stride is 1, if there is one.
    unit_axis: int | None
    # In elements, and at most 16 bytes: a divisor of its address and of each other stride.
    alignment: int
    # Whether a tensor map can describe it.
    can_be_mapped: bool = False

    @classmethod
    def of(cls, array: Buffer) -> ArrayFacts:
        units = [axis for axis, stride in enumerate(array.strides) if stride == 1]
        unit = max(units, key=lambda axis: (array.shape[axis] > 1, axis), default=None)
        axes = enumerate(zip(array.shape, array.strides, strict=True))
        steps = [stride for axis, (extent, stride) in axes if axis != unit and extent > 1]
        size = array.dtype.itemsize
        in_bytes = math.gcd(ALIGNMENT, array.remainder, *(step * size for step in steps))
        can_be_mapped = (
            in_bytes == ALIGNMENT > size
            and 2 <= len(array.shape) <= MOST_AXES
            and all(0 < extent < _LONGEST_AXIS for extent in array.shape)
            and all(0 < step * size < LONGEST_STRIDE for step in steps)
        )
        return cls(unit, max(in_bytes // size, 1), can_be_mapped)


class TileSetting(NamedTuple):
    """It is compiled in as text."""

    has_warps: bool
    # That of the GPU, or of the one that the CPU stands in for.
    arch: str
    # Whether no array that is written overlaps another.
    is_disjoint: bool
    # For each array among the arguments, in order.
    arrays: list[ArrayFacts]
    # By a question's text.
    answers: dict[str, Any]
    # Whether the launch has a block for each turn of the grid.
    has_one_turn: bool = False
    # Whether the grid's turns can be counted in 31 bits.
    has_few_turns: bool = False
    # Whether NumPy gives float32 where a bfloat16 meets a Python float, as before ml_dtypes 0.7.
    has_old_ml_dtypes: bool = False

    def text(self) -> str:
        return json.dumps(self, sort_keys=True)

    @classmethod
    def parse(cls, text: str) -> TileSetting:
        has_warps, arch, is_disjoint, arrays, *rest = json.loads(text)
        return cls(has_warps, arch, is_disjoint, [ArrayFacts(*each) for each in arrays], *rest)


class TileFindings(NamedTuple):
    """What a probe concludes. An *axis* is a fixed size, or the text of a question for a size."""

    # The texts of all the questions that it met.
    questions: list[str]
    # The rest is known only once it has got to the function's end.
    # For each axis of the grid: its extent as a formula or None, and the axis.
    grid: Any = ()
    # For each load and store: its axes, the number of the contiguous one or None, and the bytes of
    # an element.
    accesses: Any = ()
    # For each product: its axes (m, n, k), the operands' dtype, and whether it is in an inner
    # loop but adds to no variable of it.
    products: Any = ()
    # The block's threads, which are known once every question has its answer.
    threads: int = 1
    # For each TMA load: the array, its axes in the map's order, and the box's first two sides.
    tensor_maps: Any = ()
    # If blocks should stay for many turns: how many a multiprocessor holds.
    resident_blocks: int = 0
    cluster_blocks: int = 1

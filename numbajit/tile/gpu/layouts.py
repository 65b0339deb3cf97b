"""Which thread holds which elements of a tile.

Sizes count as the next powers of two. A *layout* gives each bit of a thread's number one bit of one
coordinate, or None where threads hold copies. A thread holds, in registers, all the elements that
differ in the remaining bits. It is a CuTe thread layout whose modes all have the extent 2.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from numbajit.compiler.frontend.values import Number
from numbajit.tile.ir import Sizes

# An axis, and a bit of the coordinate along it.
Bit = tuple[int, int]
BitLayout = tuple[Bit | None, ...]
Offset = tuple[int, ...]
# A thread's elements, by their offsets from its first.
Fragment = dict[Offset, Number]

LANE_BITS = 5


def bits_in(size: int) -> int:
    return (size - 1).bit_length()


def bits_of(sizes: Sizes, axis: int) -> list[Bit]:
    return [(axis, bit) for bit in range(bits_in(sizes[axis]))]


def padded(sizes: Sequence[int]) -> Sizes:
    return tuple(1 << bits_in(size) for size in sizes)


def padded_size(sizes: Sizes) -> int:
    return 1 << sum(map(bits_in, sizes))


def blocked(sizes: Sizes, fastest: int | None, vector: int, thread_bits: int) -> BitLayout:
    """Runs of `vector` elements along one axis, and lanes along it too.

    Warps take other axes first, so that a reduction of rows can stay inside a warp.
    """
    axes = [axis for axis in reversed(range(len(sizes))) if sizes[axis] > 1]
    axes.sort(key=lambda axis: axis != fastest)
    along = bits_of(sizes, axes[0])[bits_in(vector) :] if axes else []
    others = [bit for axis in axes[1:] for bit in bits_of(sizes, axis)]
    order = [*along[:LANE_BITS], *others, *along[LANE_BITS:], *[None] * thread_bits]
    return tuple(order[:thread_bits])


def projected(layout: BitLayout, sizes: Sizes) -> BitLayout:
    """The layout of a tile that broadcasts to one with this layout."""
    return tuple(bit if bit and bit[1] < bits_in(sizes[bit[0]]) else None for bit in layout)


def renamed(layout: BitLayout, axes: dict[int, int]) -> BitLayout:
    return tuple(bit and (axes[bit[0]], bit[1]) for bit in layout)


def thread_span(layout: BitLayout, axis: int) -> int:
    """The greatest coordinate of any thread's first element."""
    return sum(1 << bit[1] for bit in layout if bit and bit[0] == axis)


def run_length(layout: BitLayout, sizes: Sizes, axis: int) -> int:
    """How many adjacent elements along an axis a thread holds."""
    return 1 << min([bit[1] for bit in layout if bit and bit[0] == axis] + [bits_in(sizes[axis])])


@functools.lru_cache(maxsize=256)
def offsets(layout: BitLayout, sizes: Sizes) -> Sequence[Offset]:
    """Those of a thread's elements, but for any that are padding in every thread."""
    spans = [thread_span(layout, axis) for axis in range(len(sizes))]
    along = (
        [at for at in range(size) if not at & span] for size, span in zip(sizes, spans, strict=True)
    )
    return list(itertools.product(*along))


def moved(offset: Offset, axis: int, coordinate: int) -> Offset:
    return *offset[:axis], coordinate, *offset[axis + 1 :]


def run_from(offset: Offset, axis: int, count: int) -> list[Offset]:
    """Adjacent elements along an axis, which for a single one need not exist."""
    return [offset, *(moved(offset, axis, offset[axis] + n) for n in range(1, count))]


def broadcast_offset(offset: Offset, sizes: Sizes) -> Offset:
    return tuple(at if size > 1 else 0 for at, size in zip(offset, sizes, strict=True))


def text(layout: BitLayout, sizes: Sizes) -> str:
    """Such as "1×32 lanes, 4×1 warps, 2×8 each"."""

    def counts(bits: Sequence[Bit | None]) -> list[int]:
        return [1 << sum(bool(b) and b[0] == axis for b in bits if b) for axis in range(len(sizes))]

    each = [len({offset[axis] for offset in offsets(layout, sizes)}) for axis in range(len(sizes))]
    parts = counts(layout[:LANE_BITS]), counts(layout[LANE_BITS:]), each
    shapes = ("×".join(map(str, part)) or "1" for part in parts)
    return "{} lanes, {} warps, {} each".format(*shapes)

"""Stores of a product's result by TMA, during which the threads go on to their next turn."""

from __future__ import annotations

import functools

from numbajit.compiler.frontend.values import Value
from numbajit.compiler.ir.graph import Operand, Operation
from numbajit.primitives import asynchronous, internal, sync
from numbajit.primitives.matrices import WARP_ROWS
from numbajit.tile.gpu import pipeline
from numbajit.tile.gpu.layouts import LANE_BITS, BitLayout, Fragment, thread_span
from numbajit.tile.gpu.lowering import needs_barriers
from numbajit.tile.gpu.products import RESULT_LANES
from numbajit.tile.gpu.shared_tiles import SWIZZLE_PERIOD, WIDEST_SWIZZLE, SharedLayout, SharedTile
from numbajit.tile.gpu.threads import ThreadCode
from numbajit.tile.ir import Sizes
from numbajit.tile.program import TileProgram

# Each warp fills one buffer while another empties.
_BUFFERS = 2
BYTES_A_WARP = _BUFFERS * WARP_ROWS * WIDEST_SWIZZLE
_LANE_MASK = (1 << LANE_BITS) - 1


def box_of(step: Operation) -> SharedLayout:
    dtype = step.operands[-1].type.dtype
    return SharedLayout(dtype, (WARP_ROWS, WIDEST_SWIZZLE // dtype.itemsize), 1)


def can_store(program: TileProgram, step: Operation, layout: BitLayout, arch: str) -> bool:
    """Whether each warp holds whole boxes."""
    access, box, warps = step.attribute.detail, box_of(step).sizes, layout[LANE_BITS:]
    if (
        layout[:LANE_BITS] != RESULT_LANES
        or len(access.sizes) != 2
        or step.operands[-1].type.sizes != access.sizes
        or any(term.is_gathered for term in access.terms)
        or not all(bit and 1 << bit[1] >= box[bit[0]] for bit in warps)
    ):
        return False
    covered = [max(box[axis], 1 << thread_span(layout, axis).bit_length()) for axis in (0, 1)]
    return (
        all(size % unit == 0 for size, unit in zip(access.sizes, covered, strict=True))
        and program.unit_axis(access) == 1
        and pipeline.can_use_tma(program, step, arch)
        and not needs_barriers(program, step)
    )


def tensor_map_of(step: Operation) -> tuple[int, list[int], Sizes]:
    access = step.attribute.detail
    return access.array, pipeline.map_axes(access, 1), box_of(step).sizes[::-1]


def store(
    code: ThreadCode, step: Operation, fragment: Fragment, layout: BitLayout, tensor_map: Value
) -> None:
    """For a tile that has no padding."""
    box, access, warps = box_of(step), step.attribute.detail, layout[LANE_BITS:]
    count = _BUFFERS * box.elements
    memory = code.call(internal.reserve_shared, count << len(warps), box.dtype, SWIZZLE_PERIOD)
    own = code.integer("mul", code.integer("shr", code.thread(), LANE_BITS), count)
    origin, starts = code.corner((None,) * LANE_BITS + warps), code.operands(step)
    corners = [at for at in fragment if at[0] % WARP_ROWS == at[1] % box.run == 0]
    is_first = code.has_bits(_LANE_MASK)

    def start(first: Operand, row: int, column: int) -> None:
        corner = [starts[source] for source in pipeline.map_axes(access, 1)]
        corner[:2] = code.total(corner[0], origin[1], column), code.total(corner[1], origin[0], row)
        array = code.array(access.array)[0]
        code.call(asynchronous.store_box, (memory, first), box.elements, array, tensor_map, corner)
        code.call(asynchronous.commit_stores)

    for number, (row, column) in enumerate(corners):
        first = code.integer("add", own, number % _BUFFERS * box.elements)
        pending = _BUFFERS - 1 if number or len(corners) % _BUFFERS == 0 else 0
        code.only_if(
            is_first, functools.partial(code.call, asynchronous.wait_stores, pending, True)
        )
        code.call(sync.syncwarp)
        part: Fragment = {(i - row, j - column): value for (i, j), value in fragment.items()}
        SharedTile(code, box, memory, first).write(part, RESULT_LANES, (None, None))
        code.call(asynchronous.fence_proxy, ".shared::cta")
        code.call(sync.syncwarp)
        code.only_if(is_first, functools.partial(start, first, row, column))

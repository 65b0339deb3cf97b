"""Chooses the instruction for each product, and the layout of its result."""

from __future__ import annotations

import enum
from typing import NamedTuple

from numbajit import dtypes
from numbajit.compiler.ir.graph import Operand, Operation
from numbajit.compiler.ir.instructions import WIDEST_ACCESS
from numbajit.dtypes import DType
from numbajit.primitives.matrices import DEPTH_BYTES, REGISTER_BYTES, WARP_ROWS, WARPGROUP_ROWS
from numbajit.request import WARPGROUP
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.layouts import LANE_BITS, Bit, BitLayout
from numbajit.tile.ir import Sizes, kind_of
from numbajit.tile.program import TileProgram, at_line
from numbajit.toolkit import compute_capability

_MOST_ACCUMULATOR_REGISTERS = 192
# The lanes of a tensor core's result.
RESULT_LANES: BitLayout = (1, 1), (1, 2), (0, 0), (0, 1), (0, 2)


class Multiplier(enum.Enum):
    WARPGROUP = "wgmma"
    WARP = "mma.sync"
    THREAD = "FMAs"


class TileProduct(NamedTuple):
    multiplier: Multiplier
    layout: BitLayout
    # The (m, n, k) that the instructions cover, which may be more than the tiles' sizes.
    sizes: Sizes

    def rows_of(self, operand: int) -> BitLayout:
        """Which of A's rows, or of B's columns, a thread needs. They count as the first axis."""
        return tuple((0, bit[1]) if bit and bit[0] == operand else None for bit in self.layout)

    def fragments_of(self, operand: int, dtype: DType) -> BitLayout:
        """The layout in which tensor cores take an operand from registers, as (rows, K)."""
        word = layouts.bits_in(REGISTER_BYTES // dtype.itemsize)
        return (1, word), (1, word + 1), *RESULT_LANES[2:], *self.rows_of(operand)[LANE_BITS:]


def sizes_of(step: Operation) -> Sizes:
    (m, k), (_, n) = (operand.type.sizes for operand in step.operands[:2])
    return m, n, k


def source_of(program: TileProgram, tile: Operand) -> tuple[Operand, bool]:
    """The matrix behind any transpositions, and whether their number is odd."""
    step = program.definitions.get(tile)
    is_swap = step and kind_of(step) == "view" and step.attribute.detail == (1, 0)
    if step and is_swap and len(step.operands[0].type.sizes) == 2:
        source, is_transposed = source_of(program, step.operands[0])
        return source, not is_transposed
    return tile, False


def threads_for(steps: list[Operation]) -> int:
    """One warpgroup, or two."""
    results = [step.results[0].type for step in steps]
    is_large = any(
        tile.sizes[0] > WARPGROUP_ROWS
        or layouts.padded_size(tile.sizes) * tile.dtype.itemsize > WARPGROUP * 64 * REGISTER_BYTES
        for tile in results
    )
    threads = WARPGROUP * (1 + is_large)
    for step, tile in zip(steps, results, strict=True):
        most = threads * _MOST_ACCUMULATOR_REGISTERS * REGISTER_BYTES // max(tile.dtype.itemsize, 4)
        if (1 << layouts.bits_in(tile.sizes[0])) * tile.sizes[1] > most:
            message = (
                f"This {tile} product is too large for a block, whose registers hold {most} "
                "such sums. Use smaller slices."
            )
            raise at_line(step, ValueError, message)
    return threads


def _multiplier(step: Operation, arch: str, is_k_major: tuple[bool, bool]) -> Multiplier:
    dtype, capability = step.operands[0].type.dtype, compute_capability(arch)
    m, n, _ = sizes_of(step)
    if isinstance(dtype, dtypes.Float8Type):
        has_cores = capability >= (8, 9)
    else:
        is_tf32 = dtype is dtypes.float32 and step.attribute.detail == "tf32"
        is_narrow = dtype.is_narrow_float or dtype in (dtypes.int8, dtypes.uint8)
        has_cores = capability >= (8, 0) and (is_tf32 or is_narrow)
    # The lanes need eight rows and eight columns.
    if not has_cores or min(m, n) <= 4:
        return Multiplier.THREAD
    can_read = dtype.itemsize == 2 or all(is_k_major)
    if capability == (9, 0) and can_read and m > WARPGROUP_ROWS // 2:
        return Multiplier.WARPGROUP
    return Multiplier.WARP


def _dealt(rows: list[Bit], columns: list[Bit], count: int, rows_first: int) -> list[Bit | None]:
    """Bits for warps. After the first rows, each halves the longer side of a warp's part."""
    found: list[Bit | None] = []
    while len(found) < count:
        takes_row = rows and (len(found) < rows_first or len(rows) >= len(columns))
        found.append(rows.pop(0) if takes_row else columns.pop() if columns else None)
    return found


def plan(
    step: Operation, arch: str, threads: int, is_k_major: tuple[bool, bool], keeps_rows: bool
) -> TileProduct:
    """With `keeps_rows`, a row stays in one warp if there are enough of them."""
    multiplier, sizes = _multiplier(step, arch, is_k_major), sizes_of(step)
    itemsize, warps = step.operands[0].type.dtype.itemsize, layouts.bits_in(threads) - LANE_BITS
    rows, columns = (layouts.bits_of(sizes, axis) for axis in (0, 1))
    if multiplier is Multiplier.THREAD:
        # A thread reads runs of B along its major axis.
        run = 0 if is_k_major[1] else layouts.bits_in(min(WIDEST_ACCESS // itemsize, 4))
        run = max(min(run, len(rows) + len(columns) - warps - LANE_BITS), 0)
        lanes = [*columns[run : run + 3], *rows, *columns[run + 3 :]][:LANE_BITS]
        rows, columns = ([bit for bit in x if bit not in lanes] for x in (rows, columns[run:]))
        layout = (*lanes, *_dealt(rows, columns, warps + LANE_BITS - len(lanes), 0))
    else:
        first = warps if keeps_rows or multiplier is Multiplier.WARPGROUP else 0
        layout = (*RESULT_LANES, *_dealt(rows[4:], columns[4:], warps, first))
    least = max(WARP_ROWS, DEPTH_BYTES // itemsize)
    units = [max(least, 1 << layouts.thread_span(layout, axis).bit_length()) for axis in (0, 1)]
    units.append(max(8, DEPTH_BYTES // itemsize))
    padded = tuple(size + -size % unit for size, unit in zip(sizes, units, strict=True))
    return TileProduct(multiplier, layout, padded)

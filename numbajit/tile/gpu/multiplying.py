"""The instructions of one product. Both operands have the axes (rows, K), so B is transposed."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from numbajit.compiler.frontend.values import Array, Number, constant
from numbajit.compiler.ir.graph import Literal, Operand
from numbajit.dtypes import DType, int64, uint32
from numbajit.language import arrays
from numbajit.primitives import internal, matrices
from numbajit.primitives.external import Snippet
from numbajit.primitives.matrices import (
    CORE_BYTES,
    CORE_ROWS,
    DEPTH_BYTES,
    MOST_COLUMNS,
    REGISTER_BYTES,
    WARP_ROWS,
    WARPGROUP_ROWS,
    MatrixProduct,
)
from numbajit.primitives.memory import local_memory
from numbajit.request import WARPGROUP
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.layouts import LANE_BITS, Fragment, Offset
from numbajit.tile.gpu.products import TileProduct
from numbajit.tile.gpu.shared_tiles import SharedTile
from numbajit.tile.gpu.threads import ThreadCode, parts_of

_WARPGROUP_BITS = layouts.bits_in(WARPGROUP)
# How far along K one pass of the loop of FMAs goes.
_FMA_DEPTH = 4


def _starts(product: TileProduct, axis: int, step: int) -> list[int]:
    """Where a thread's pieces of `step` rows or columns start."""
    span = layouts.thread_span(product.layout, axis)
    return [at for at in range(0, product.sizes[axis], step) if not at & span]


def _of_result(row: int, column: int) -> list[Offset]:
    """A thread's elements of 16×8 sums, in the order of its registers."""
    return [(row + down, column + across) for down in (0, CORE_ROWS) for across in (0, 1)]


def _of_operand(rows: Sequence[int], k: int, dtype: DType) -> list[Offset]:
    """A thread's elements of one instruction's operand, in the order of its registers."""
    halves, word = (0, CORE_BYTES // dtype.itemsize), range(REGISTER_BYTES // dtype.itemsize)
    return [(row, k + half + at) for half in halves for row in rows for at in word]


def by_threads(
    code: ThreadCode, product: TileProduct, a: SharedTile, b: SharedTile, total: Fragment
) -> Fragment:
    dtype = next(iter(total.values())).dtype

    def read(operand: int, tile: SharedTile, k: Operand) -> Fragment:
        rows = product.rows_of(operand)
        width = layouts.run_length(rows, product.sizes[operand:], 0)
        own = sorted({offset[operand] for offset in total})
        offsets = list(itertools.product(own, range(_FMA_DEPTH)))
        width = _FMA_DEPTH if tile.layout.major else min(width, _FMA_DEPTH)
        found = tile.read([code.coordinate(rows, 0), k], offsets, width)
        return {at: code.builder.convert(found[at], dtype) for at in offsets}

    def add(x: Number, y: Number, z: Number) -> Number:
        if dtype.kind == "f":
            return Number(dtype, code.call(internal.multiply_add, x, y, z).parts)
        return code.builder.convert(
            code.call(operator.add, code.call(operator.mul, x, y), z), dtype
        )

    def body(position: Operand, sums: Sequence[Number]) -> Sequence[Number]:
        k = code.integer("mul", position, _FMA_DEPTH)
        left, right = read(0, a, k), read(1, b, k)
        for at in range(_FMA_DEPTH):
            pairs = zip(total, sums, strict=True)
            sums = [add(left[row, at], right[column, at], x) for (row, column), x in pairs]
        return sums

    sums = code.repeated(product.sizes[2] // _FMA_DEPTH, list(total.values()), body)
    return dict(zip(total, sums, strict=True))


def _loaded(product: TileProduct, operand: int, tile: SharedTile, k: int) -> Fragment:
    """A warp's fragments of one step along K."""
    code, (dtype, _, major) = tile.code, tile.layout
    layout, starts = product.fragments_of(operand, dtype), _starts(product, operand, WARP_ROWS)

    def sixteen(row: int) -> list[Offset]:
        if operand == 0:
            return _of_operand((row, row + CORE_ROWS), k, dtype)
        return _of_operand((row,), k, dtype) + _of_operand((row + CORE_ROWS,), k, dtype)

    if major == 0 and dtype.itemsize != 2:  # which ldmatrix cannot transpose
        return tile.read(code.corner(layout), [at for row in starts for at in sixteen(row)], 1)
    quarters = (0, 3), (1, layouts.bits_in(CORE_BYTES // dtype.itemsize))
    lanes = *((1 - major, bit) for bit in range(3)), *quarters[:: -1 if operand else 1]
    place, found = tile.places(code.corner((*lanes, *layout[LANE_BITS:]))), Fragment()
    for row in starts:
        values = code.call(matrices.load_matrices, tile.memory, place((row, k)), 4, major == 0)
        found.update(zip(sixteen(row), values.items, strict=True))
    return found


def by_warps(
    code: ThreadCode, product: TileProduct, a: Any, b: SharedTile, total: Fragment
) -> Fragment:
    """`a` is a `SharedTile` or a fragment."""
    dtype, result = b.layout.dtype, next(iter(total.values())).dtype
    depth, zero, sums = DEPTH_BYTES // dtype.itemsize, code.zero(result), dict(total)
    shape = constant(MatrixProduct(WARP_ROWS, CORE_ROWS, depth, dtype, dtype, result))
    pieces = _starts(product, 0, WARP_ROWS), _starts(product, 1, CORE_ROWS)
    for k in range(0, product.sizes[2], depth):
        left = _loaded(product, 0, a, k) if isinstance(a, SharedTile) else a
        right = _loaded(product, 1, b, k)
        for row, column in filter(total.__contains__, itertools.product(*pieces)):
            given = (
                [left.get(at, code.zero(dtype)) for at in _of_operand((row, row + 8), k, dtype)],
                [right[at] for at in _of_operand((column,), k, dtype)],
                [sums.get(at, zero) for at in _of_result(row, column)],
            )
            made = code.call(matrices.warp_product, shape, *given)
            sums.update(zip(_of_result(row, column), made.items, strict=True))
    return {offset: sums[offset] for offset in total}


class Accumulators:
    """The sums of `wgmma`, which works on them in place while the threads go on."""

    def __init__(self, code: ThreadCode, product: TileProduct, dtype: DType) -> None:
        self.code, self.product, self.dtype = code, product, dtype
        rows, columns = _starts(product, 0, WARPGROUP_ROWS), _starts(product, 1, CORE_ROWS)
        self.offsets = [at for row in rows for column in columns for at in _of_result(row, column)]
        self.columns = CORE_ROWS * len(columns)
        if self.columns > MOST_COLUMNS:
            self.columns = math.gcd(self.columns, MOST_COLUMNS)
        self.memory: Array = code.call(local_memory, len(self.offsets), dtype)

    def _pinned(self, values: Sequence[Any]) -> list[Number]:
        """Keeps the compiler from moving their arithmetic in between a fence and its wait."""
        if self.code.evaluator.arch == "cpu":
            return list(values)
        emit, dtype, found = self.code.builder.emit, values[0].dtype, list[Number]()
        each = REGISTER_BYTES // dtype.itemsize
        for first in range(0, len(values), each):
            parts = parts_of(values[first : first + each])
            word = emit("pack", parts, [uint32]) if each > 1 else parts
            word = emit("ptx", word, [word[0].type], Snippet("", pure=False, tied=1))
            parts = emit("unpack", word, [dtype] * each) if each > 1 else word
            found += (Number(dtype, (part,)) for part in parts)
        return found

    def set(self, total: Fragment) -> None:
        values = [total.get(offset, self.code.zero(self.dtype)) for offset in self.offsets]
        arrays.store(self.code.evaluator, self.memory, tuple(self._pinned(values)), False)

    def get(self, offsets: Sequence[Offset]) -> Fragment:
        """Wait for all the products."""
        self.code.call(matrices.wait_group, 0)
        values = arrays.load(self.code.evaluator, self.memory, len(self.offsets), False)
        found = dict(zip(self.offsets, self._pinned(values), strict=True))
        return {offset: found[offset] for offset in offsets}

    def add_product(self, a: Any, b: SharedTile, group: Operand, accumulates: bool) -> None:
        """Start it. `a` is a `SharedTile` or a fragment, and `group` the warpgroup's number."""
        code, product, dtype = self.code, self.product, b.layout.dtype
        depth, each = DEPTH_BYTES // dtype.itemsize, self.columns // 2
        sizes = WARPGROUP_ROWS, self.columns, depth
        shape = constant(MatrixProduct(*sizes, dtype, dtype, self.dtype))

        def first_row(axis: int) -> Operand:
            for bit in product.layout[_WARPGROUP_BITS:]:
                if bit and bit[0] == axis:
                    return code.integer("shl", group, bit[1])
            return Literal(int64, 0)

        def in_registers(offset: Offset) -> list[Number]:
            rows = offset[0], offset[0] + CORE_ROWS
            offsets = _of_operand(rows, offset[1], dtype)
            return self._pinned([a.get(at, code.zero(dtype)) for at in offsets])

        left = a.matrices(first_row(0)) if isinstance(a, SharedTile) else in_registers
        right = b.matrices(first_row(1))
        steps = range(0, product.sizes[2], depth)
        lefts = {at: left(at) for at in itertools.product(_starts(product, 0, sizes[0]), steps)}
        code.call(matrices.fence)
        for k in steps:
            for position in range(0, len(self.offsets), each):
                (row, column), sums = self.offsets[position], (self.memory, position)
                operands = lefts[row, k], right((column, k))
                code.call(
                    matrices.warpgroup_product, shape, sums, *operands, sums, accumulates or k > 0
                )
        code.call(matrices.commit_group)

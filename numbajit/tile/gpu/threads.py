"""What a thread can work out about its own elements of a tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbajit.compiler.frontend.values import Array, Constant, Number, Opaque
from numbajit.compiler.ir.graph import Block, Jump, Literal, Operand, Operation, Variable
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import DType, int64
from numbajit.errors import error
from numbajit.primitives import indexing, sync
from numbajit.primitives.internal import reserve_shared
from numbajit.tile.frontend.operations import unknown_number
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.layouts import BitLayout, Offset
from numbajit.tile.ir import Sizes
from numbajit.tile.lowering import NO, YES, TileLowering
from numbajit.tile.program import TileProgram

_MOST_SCRATCH_BYTES = 128 << 10


class ThreadCode(TileLowering):
    def __init__(self, program: TileProgram) -> None:
        super().__init__(program)
        # For each dtype: a pointer that is defined last, when the most elements are known.
        self._scratch: dict[DType, tuple[Variable, int]] = {}

    def run(self) -> None:
        builder, entry = self.builder, self.builder.block
        super().run()
        end, builder.block = builder.block, entry
        for dtype, (pointer, count) in self._scratch.items():
            start = self.call(reserve_shared, count, dtype).pointer.operand
            entry.operations.append(
                Operation("advance", [start, Literal(int64, 0)], [pointer], dtype)
            )
        builder.block = end

    def scratch(self, count: int, dtype: DType) -> Array:
        """Shared memory that all exchanges take turns in, so a barrier must precede a write."""
        if count * dtype.itemsize > _MOST_SCRATCH_BYTES:
            message = "This tile is too large to pass through shared memory. Use smaller slices."
            raise error(ValueError, message, self.evaluator.locations())
        pointer, most = self._scratch.get(dtype) or (Variable(PointerType.SHARED), 0)
        self._scratch[dtype] = pointer, max(most, count)
        return Array(dtype, Opaque(pointer), (Constant(count),), (Constant(1),), small=True)

    def thread(self) -> Operand:
        """Its number among the threads that hold tiles."""
        return self.context.operand(self.call(indexing.threadIdx).items[0])

    def barrier(self) -> None:
        """Wait for the threads that hold tiles."""
        self.call(sync.syncthreads)

    def gathered_bits(self, places: Sequence[int | None]) -> Operand:
        """The number that has each bit of the thread's number at its place, if it has one."""
        masks: dict[int, int] = {}
        for bit, place in enumerate(places):
            if place is not None:
                masks[place - bit] = masks.get(place - bit, 0) | 1 << bit
        total: Operand = Literal(int64, 0)
        for shift, mask in masks.items():
            bits = self.integer("and", self.thread(), mask)
            total = self.integer(
                "add", total, self.integer("shl" if shift > 0 else "shr", bits, abs(shift))
            )
        return total

    def coordinate(self, layout: BitLayout, axis: int) -> Operand:
        """That of the thread's first element."""
        return self.gathered_bits([bit[1] if bit and bit[0] == axis else None for bit in layout])

    def corner(self, layout: BitLayout) -> list[Operand]:
        """The coordinates of the thread's first element of a matrix."""
        return [self.coordinate(layout, axis) for axis in (0, 1)]

    def total(self, first: Operand, *others: Operand | int) -> Operand:
        for other in others:
            first = self.integer("add", first, other)
        return first

    def only_if(self, condition: Operand, emit: Callable[[], object]) -> None:
        def side() -> list[Number]:
            emit()
            return []

        self.either(condition, side)

    def repeated(
        self,
        count: int,
        initial: Sequence[Number],
        body: Callable[[Operand, Sequence[Number]], Sequence[Number]],
    ) -> Sequence[Number]:
        """A loop of at least one pass. Its body gets the position and the numbers that it gave."""
        builder, position = self.builder, Variable(int64, (0, count - 1))
        carried = [unknown_number(x.dtype) for x in initial]
        header = Block([position, *parts_of(carried)])
        builder.block.terminator = Jump(header, [Literal(int64, 0), *parts_of(initial)])
        builder.graph.blocks.append(header)
        builder.block = header
        results, following = body(position, carried), self.integer("add", position, 1)
        again, builder.block = builder.branch(self.integer("lt", following, count))
        again.terminator = Jump(header, [following, *parts_of(results)])
        return results

    def has_bits(self, mask: int, wanted: int = 0) -> Operand:
        """Whether the thread's number has these values under a mask."""
        return self.integer("eq", self.integer("and", self.thread(), mask), wanted) if mask else YES

    def is_original(self, layout: BitLayout) -> Operand:
        """Of the threads that hold the same elements, it is true in one."""
        return self.has_bits(sum(1 << at for at, bit in enumerate(layout) if bit is None))

    def existence(
        self, layout: BitLayout, lengths: Sequence[Operand | None]
    ) -> Callable[[Offset], Operand]:
        """A test of whether an element is no padding, along the axes that have a length."""
        room = {
            axis: self.integer("sub", length, self.coordinate(layout, axis))
            for axis, length in enumerate(lengths)
            if length is not None
        }

        def along(axis: int, at: int) -> Operand:
            length, last = lengths[axis], at + layouts.thread_span(layout, axis)
            if isinstance(length, Literal) and not at < length.value <= last:
                return NO if at >= length.value else YES
            return self.integer("lt", at, room[axis])

        return lambda offset: self.both(*(along(axis, offset[axis]) for axis in room))

    def whole_or_edge(
        self,
        sizes: Sizes,
        lengths: Sequence[Operand | None],
        emit: Callable[[Sequence[Operand | None]], Sequence[Number]],
    ) -> list[Number]:
        """Emit code twice, so that a tile with no short axis runs it with fixed lengths."""
        pairs = list(zip(lengths, sizes, strict=True))
        varying = [(x, size) for x, size in pairs if x is not None and not isinstance(x, Literal)]
        is_whole = self.both(*(self.integer("eq", *pair) for pair in varying))
        fixed = [Literal(int64, size) if (x, size) in varying else x for x, size in pairs]
        return self.either(is_whole, lambda: emit(fixed), lambda: emit(lengths))


def parts_of(numbers: Iterable[Number]) -> list[Any]:
    return [part for number in numbers for part in number.parts]


def divisor_of(length: Operand | None, most: int) -> int:
    if length is None:
        return most
    return math.gcd(length.value if isinstance(length, Literal) else length.multiple, most)

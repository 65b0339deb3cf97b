"""A product's operands in shared memory, in the swizzled layouts that TMA and tensor cores know."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit.compiler.frontend.values import Array, Tuple, Value, constant
from numbajit.compiler.ir.graph import Operand
from numbajit.dtypes import DType
from numbajit.primitives import control, internal
from numbajit.primitives.control import if_then_else
from numbajit.primitives.matrices import CORE_BYTES, CORE_ROWS, SharedMatrix
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.layouts import BitLayout, Fragment, Offset
from numbajit.tile.gpu.threads import ThreadCode
from numbajit.tile.ir import Sizes

WIDEST_SWIZZLE = 128
SWIZZLE_PERIOD = CORE_ROWS * WIDEST_SWIZZLE


class SharedLayout(NamedTuple):
    """*Panels* side by side, each as wide as the swizzle along the `major` axis."""

    dtype: DType
    sizes: Sizes
    major: int

    @property
    def width(self) -> int:
        """The bytes in a panel's row."""
        return math.gcd(self.sizes[self.major] * self.dtype.itemsize, WIDEST_SWIZZLE)

    @property
    def run(self) -> int:
        """The elements in a panel's row."""
        return self.width // self.dtype.itemsize

    @property
    def rows(self) -> int:
        return self.sizes[1 - self.major]

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def size_in_bytes(self) -> int:
        return self.elements * self.dtype.itemsize

    @property
    def pattern(self) -> tuple[int, int, int, int]:
        """What `position_of` needs."""
        flipped = (self.width - CORE_BYTES) // self.dtype.itemsize
        return self.major, layouts.bits_in(self.run), self.rows, flipped

    def transposed(self) -> SharedLayout:
        return SharedLayout(self.dtype, self.sizes[::-1], 1 - self.major)


def unswizzled(at: Any, pattern: tuple[int, int, int, int]) -> Any:
    major, bits, rows, _ = pattern
    return ((at[major] >> bits) * rows + at[1 - major] << bits) + (at[major] & (1 << bits) - 1)


def position_of(at: Any, pattern: tuple[int, int, int, int]) -> Any:
    position = unswizzled(at, pattern)
    return position ^ position >> 3 & pattern[3]


def _clear(
    memory: Any, first: int, sizes: Any, pattern: Any, lengths: Any, thread: int, threads: int
) -> None:
    for number in control.range(thread, sizes[0] * sizes[1], threads, unroll=False):
        at = number // sizes[1], number % sizes[1]
        if at[0] >= lengths[0] or at[1] >= lengths[1]:
            internal.store_at(memory, first + position_of(at, pattern), (0,))


class SharedTile(NamedTuple):
    """A tile at the position `first` of some memory, which may have other stages."""

    code: ThreadCode
    layout: SharedLayout
    memory: Array
    first: Operand

    def transposed(self) -> SharedTile:
        return self._replace(layout=self.layout.transposed())

    def places(self, corner: Sequence[Operand]) -> Callable[[Offset], Operand]:
        """The positions at offsets from a corner, with whose coordinates they share no bit."""
        code, pattern = self.code, self.layout.pattern
        own = code.context.operand(code.call(position_of, list(corner), pattern))
        period = CORE_ROWS * self.layout.run

        def place(offset: Offset) -> Operand:
            periods, within = divmod(position_of(offset, pattern), period)
            near = code.integer("add", self.first, code.integer("xor", own, within))
            return code.integer("add", near, periods * period)

        return place

    def read(self, corner: Sequence[Operand], offsets: Sequence[Offset], width: int) -> Fragment:
        """Elements that come in runs of at least `width` along the major axis."""
        place, major, found = self.places(corner), self.layout.major, Fragment()
        width = min(width, CORE_BYTES // self.layout.dtype.itemsize)
        for offset in offsets:
            if offset[major] % width == 0:
                values = self.code.call(internal.load_at, self.memory, place(offset), width)
                found.update(zip(layouts.run_from(offset, major, width), values.items, strict=True))
        return found

    def write(
        self, fragment: Fragment, layout: BitLayout, lengths: Sequence[Operand | None]
    ) -> None:
        """Zeros go past the lengths. The sizes here are powers of two."""
        code, (dtype, sizes, major) = self.code, self.layout
        width = min(layouts.run_length(layout, sizes, major), CORE_BYTES // dtype.itemsize)
        zero, exists = code.zero(dtype), code.existence(layout, lengths)

        def emit() -> None:
            place = self.places(code.corner(layout))
            for offset in layouts.offsets(layout, sizes):
                if offset[major] % width == 0:
                    values = [
                        code.call(if_then_else, exists(at), fragment.get(at, zero), zero)
                        for at in layouts.run_from(offset, major, width)
                    ]
                    code.call(internal.store_at, self.memory, place(offset), values)

        code.only_if(code.is_original(layout), emit)

    def clear(self, lengths: Sequence[Operand], threads: int) -> None:
        """Write zeros past the lengths."""
        shape, thread = (self.layout.sizes, self.layout.pattern), self.code.thread()
        self.code.call(_clear, self.memory, self.first, *shape, list(lengths), thread, threads)

    def matrices(self, row: Operand) -> Callable[[Offset], Value]:
        """What `wgmma` reads at offsets from a row. The axes are the rows and K."""
        code, layout = self.code, self.layout
        own = code.context.operand(code.call(unswizzled, [row, 0], layout.pattern))
        first = code.builder.python_number(code.integer("add", self.first, own))
        is_k_major = layout.major == 1
        leading = CORE_BYTES if is_k_major else layout.rows * layout.width
        rest = [*map(constant, (layout.width, leading, CORE_ROWS * layout.width, is_k_major))]

        def matrix(offset: Offset) -> Value:
            shift = constant(unswizzled(offset, layout.pattern))
            return Tuple((self.memory, first, *rest, shift), SharedMatrix)

        return matrix

"""Copies whose threads hold their elements as a tiled MMA does, and the atoms made for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numbajit import dtypes
from numbajit.cute import pointers
from numbajit.cute.algebra import coalesce, compose, right_inverse
from numbajit.cute.copying import CopyAtom, TiledCopy, for_each, make_tiled_copy
from numbajit.cute.integers import is_static
from numbajit.cute.layouts import Layout, cosize, joined, size
from numbajit.cute.mma import TiledMma
from numbajit.cute.shapes import text
from numbajit.cute.tensors import Tensor
from numbajit.cute.tiling import zipped_divide
from numbajit.errors import error
from numbajit.primitives.indexing import warpsize
from numbajit.primitives.matrices import CORE_BYTES, CORE_ROWS, load_matrices, store_matrices
from numbajit.primitives.records import emit, staged


class MatrixCopyAtom(CopyAtom):
    """`ldmatrix` or `stmatrix`. A lane names one row in shared memory, and holds a part of each."""

    _loads: int
    _transposes: int

    @property
    def _instruction(self) -> str:
        return "ldmatrix" if self._loads else "stmatrix"

    @property
    def _row_length(self) -> int:
        return CORE_BYTES // dtypes.resolve(self.value_type).itemsize

    def _as_moved(self, layout_tv: Layout, is_source: bool) -> Layout:
        if size(layout_tv, 0) % warpsize:
            message = f"{self._instruction} needs whole warps, got {size(layout_tv, 0)} threads."
            raise error(ValueError, message)
        if is_source != self._loads:
            return layout_tv
        # Both map a lane and a value to an element's number, counted through all the rows.
        length, count = self._row_length, self._most_bytes // 4
        lanes, word = Layout(warpsize, length // 4), Layout(length // 4, 1)
        if self._transposes:
            lanes, word = Layout((4, 8), (2 * length, 1)), Layout(2, length)
        held = joined([lanes, word, Layout(count, CORE_ROWS * length)])
        named = Layout(((CORE_ROWS * count, 4 // count), length), ((length, 0), 1))
        atom, rest = zipped_divide(layout_tv, (warpsize, self._values))._modes
        moved = compose(atom, compose(right_inverse(held), named))
        return joined(map(joined, zip(moved._modes, rest._modes, strict=True)))

    def _copy(self, src: Tensor, dst: Tensor, pred: Any) -> None:
        shared, held = (src, dst) if self._loads else (dst, src)
        name, length = self._instruction, self._row_length
        if pred is not None:
            raise error(TypeError, f"{name} takes no pred. Put a whole warp's copy under an if.")
        if shared._pointer.space != pointers.SHARED:
            side = "src" if self._loads else "dst"
            raise error(TypeError, f"{name} needs {side} in shared memory, got {shared}.")
        if shared.element_type is not self.value_type:
            message = f"The atom is for {self.value_type.name}, got {shared.element_type.name}."
            raise error(TypeError, message)
        rows, sizes = size(shared) // length, (size(shared), size(held))
        if not all(map(is_static, sizes)) or sizes != (rows * length, rows * self._values):
            raise error(
                ValueError,
                f"The shapes {text(src.shape)} and {text(dst.shape)} do not match for {name}. "
                "Partition the shared tensor, and retile the fragment, with the same tiled copy.",
            )
        rows_of = zipped_divide(coalesce(shared), length)
        parts_of = zipped_divide(coalesce(held), self._values)

        def move(at: Any) -> None:
            row, part = rows_of[None, at], parts_of[None, at]
            position, elements = next(pointers.runs(row._pointer, row._plain, CORE_BYTES))
            if elements != list(range(length)):
                raise error(
                    ValueError,
                    f"{name} needs each lane's {length} elements side by side at a multiple of 16 "
                    f"bytes, but they are {row}. Check the shared layout, and transpose=.",
                )
            place, transposes = (pointers.kernel_memory(row._pointer), position), self._transposes
            if self._loads:
                part._write(emit(load_matrices, *place, self._most_bytes // 4, transposes), None)
            else:
                emit(store_matrices, *place, part.load()._items, transposes)

        for_each(rows, move)

    def _printed(self) -> Iterator[Any]:
        options = f"x{self._most_bytes // 4}{'.trans' * self._transposes}"
        yield f"{self._instruction}.{options} of {self.value_type.name}"


def _like_operand(atom: CopyAtom, tiled_mma: Any, operand: str) -> TiledCopy:
    if not isinstance(tiled_mma, TiledMma):
        raise error(TypeError, f"Expected what make_tiled_mma() gives, got {tiled_mma!r}.")
    layout = tiled_mma._tiled_layout(operand)
    if isinstance(atom, CopyAtom) and size(layout, 1) % atom._values:
        raise error(
            ValueError,
            f"The atom moves {atom._values} elements, but a thread has {size(layout, 1)} of "
            f"{operand} in the tile. Move fewer, or widen the tile with permutation_mnk.",
        )
    return make_tiled_copy(atom, layout, layout.tiler)


@staged
def make_tiled_copy_A(atom: CopyAtom, tiled_mma: TiledMma) -> TiledCopy:
    """A tiled copy in which each thread holds its own elements of a tiled MMA's A."""
    return _like_operand(atom, tiled_mma, "A")


@staged
def make_tiled_copy_B(atom: CopyAtom, tiled_mma: TiledMma) -> TiledCopy:
    """A tiled copy in which each thread holds its own elements of a tiled MMA's B."""
    return _like_operand(atom, tiled_mma, "B")


@staged
def make_tiled_copy_C(atom: CopyAtom, tiled_mma: TiledMma) -> TiledCopy:
    """A tiled copy in which each thread holds its own elements of a tiled MMA's C."""
    return _like_operand(atom, tiled_mma, "C")


@staged
def make_tiled_copy_C_atom(atom: CopyAtom, mma: TiledMma) -> TiledCopy:
    """Like `make_tiled_copy_C`, but over only the columns that one use of the atom moves."""
    whole = _like_operand(atom, mma, "C")
    threads, values = whole.layout_tv._modes
    layout, rows = joined([threads, compose(values, Layout(atom._values, 1))]), whole.tiler_mn[0]
    if cosize(layout) != size(layout) or size(layout) % rows:
        message = (
            f"{atom._values} of each thread's accumulators do not fill the tile's first columns."
        )
        raise error(ValueError, f"{message} Use make_tiled_copy_C.")
    return make_tiled_copy(atom, layout, (rows, size(layout) // rows))

"""Reads and assigns parts of a computed tile, which for that passes through shared memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from numbajit.arrays.view import contiguous_strides
from numbajit.compiler.frontend.values import Number
from numbajit.compiler.ir.graph import Literal, Operand, Operation, multiple_of
from numbajit.compiler.ir.instructions import WIDEST_ACCESS
from numbajit.dtypes import int64
from numbajit.primitives import internal
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.layouts import BitLayout, Fragment, Offset
from numbajit.tile.gpu.threads import ThreadCode, divisor_of
from numbajit.tile.ir import IN_TILE, Access, AccessTerm, TileType


class StagedTile:
    """A tile in C order, with its sizes padded to powers of two."""

    def __init__(self, code: ThreadCode, tile: TileType) -> None:
        self.code, self.tile = code, tile
        self.strides = contiguous_strides(layouts.padded(tile.sizes))
        self.memory = code.scratch(layouts.padded_size(tile.sizes), tile.dtype)

    def _runs(
        self, step: Operation | None, layout: BitLayout, indices: Sequence[Fragment]
    ) -> Iterator[tuple[list[Offset], Operand, Operand]]:
        """Each run of a thread's adjacent elements, whether it exists, and its place.

        They are those of a step's access, or with no step those of the whole tile.
        """
        code, rank = self.code, len(self.tile.sizes)
        if step:
            access = step.attribute.detail
            starts, lengths, tiles = access.split(code.operands(step))
        else:
            access = Access(IN_TILE, self.tile.sizes, tuple(map(AccessTerm, range(rank))))
            starts, lengths, tiles = [Literal(int64, 0)] * rank, [None] * rank, []
        last, width = access.terms[-1].axis, 1
        is_plain = last is not None and all(x.type.sizes[last] == 1 for x in tiles)
        if is_plain and access.terms[-1].step == 1:
            run = layouts.run_length(layout, access.sizes, last)
            width = math.gcd(run, WIDEST_ACCESS // self.tile.dtype.itemsize)
            width = math.gcd(divisor_of(lengths[last], width), multiple_of(starts[-1]))
        exists = code.existence(layout, lengths)
        first: Operand = Literal(int64, 0)
        for start, (axis, by, _), stride in zip(starts, access.terms, self.strides, strict=True):
            own = 0 if axis is None else code.integer("mul", code.coordinate(layout, axis), by)
            along = code.integer("mul", code.integer("add", start, own), stride)
            first = code.integer("add", first, along)
        for offset in layouts.offsets(layout, access.sizes):
            if width > 1 and offset[last] % width:
                continue
            place, gathered = first, zip(indices, tiles, strict=True)
            for (axis, by, is_gathered), stride in zip(access.terms, self.strides, strict=True):
                at: Operand | int = 0 if axis is None else offset[axis]
                if is_gathered:
                    fragment, tile = next(gathered)
                    at = fragment[layouts.broadcast_offset(offset, tile.type.sizes)].operand
                place = code.integer("add", place, code.integer("mul", at, by * stride))
            yield layouts.run_from(offset, last, width), exists(offset), place

    def write(
        self,
        fragment: Fragment,
        layout: BitLayout,
        step: Operation | None = None,
        indices: Sequence[Fragment] = (),
    ) -> None:
        code, zero = self.code, self.code.zero(self.tile.dtype)

        def write_all() -> None:
            for run, exists, place in self._runs(step, layout, indices):
                given = self.memory, place, [fragment.get(offset, zero) for offset in run]
                code.only_if(exists, functools.partial(code.call, internal.store_at, *given))

        code.barrier()
        code.only_if(code.is_original(layout), write_all)

    def read(
        self, layout: BitLayout, step: Operation | None = None, indices: Sequence[Fragment] = ()
    ) -> Fragment:
        """A barrier must stand between the last write and this."""
        code, found, zero = self.code, dict[Offset, Number](), self.code.zero(self.tile.dtype)
        for run, exists, place in self._runs(step, layout, indices):
            values = code.either(
                exists,
                lambda: code.call(internal.load_at, self.memory, place, len(run)).items,  # noqa: B023
                lambda: [zero] * len(run),  # noqa: B023
            )
            found.update(zip(run, values, strict=True))
        sizes = step.attribute.detail.sizes if step else self.tile.sizes
        return {offset: found[offset] for offset in layouts.offsets(layout, sizes)}

"""Loads, stores and atomic additions of a thread's elements, in packs as wide as can be."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numbajit.compiler.frontend.values import Array, Number
from numbajit.compiler.ir.graph import Literal, Operand, Operation
from numbajit.dtypes import int64
from numbajit.language import arrays
from numbajit.primitives.atomics import atomic_add
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.layouts import BitLayout, Fragment, Offset
from numbajit.tile.gpu.threads import ThreadCode, divisor_of
from numbajit.tile.ir import kind_of, moved_tile


class Pack(NamedTuple):
    offsets: list[Offset]
    exists: Operand
    # Its first element, and for the checker's reports that element's index in the array.
    first: Array
    position: list[Operand]


class ThreadAccess:
    """`indices` has the fragments of the step's index tiles."""

    def __init__(
        self, code: ThreadCode, step: Operation, layout: BitLayout, indices: Sequence[Fragment]
    ) -> None:
        self.code, self.step, self.layout = code, step, layout
        self.access = access = step.attribute.detail
        self.starts, self.lengths, tiles = access.split(code.operands(step))
        self._indices = list(zip(indices, tiles, strict=True))
        self.offsets = layouts.offsets(layout, access.sizes)

    def _width(self, lengths: Sequence[Operand | None]) -> int:
        axis = self.code.program.unit_axis(self.access)
        if axis is None or kind_of(self.step) == "add":
            return 1
        run = layouts.run_length(self.layout, self.access.sizes, axis)
        return divisor_of(lengths[axis], math.gcd(run, self.code.program.alignment(self.step)))

    def packs(self, lengths: Sequence[Operand | None]) -> Iterator[Pack]:
        code, access = self.code, self.access
        array, strides = code.array(access.array)
        origin = [
            start
            if axis is None
            else code.integer(
                "add", start, code.integer("mul", code.coordinate(self.layout, axis), step)
            )
            for start, (axis, step, _) in zip(self.starts, access.terms, strict=True)
        ]
        base = code.moved(array, origin, strides)
        exists, width = code.existence(self.layout, lengths), self._width(lengths)
        unit = code.program.unit_axis(access) or 0
        for offset in self.offsets:
            if width > 1 and offset[unit] % width:
                continue
            distances = self._distances(offset)
            run = layouts.run_from(offset, unit, width)
            pairs = zip(origin, distances, strict=True) if code.evaluator.watches else ()
            index = [code.integer("add", *pair) for pair in pairs]
            yield Pack(run, exists(offset), code.moved(base, distances, strides), index)

    def _distances(self, offset: Offset) -> list[Operand]:
        """From the thread's first element, along each of the array's axes."""
        found, indices = [], iter(self._indices)
        for axis, step, is_gathered in self.access.terms:
            distance: Operand = Literal(int64, 0 if axis is None else offset[axis])
            if is_gathered:
                fragment, tile = next(indices)
                distance = fragment[layouts.broadcast_offset(offset, tile.type.sizes)].operand
            found.append(self.code.integer("mul", distance, step))
        return found

    def read(self, pack: Pack) -> list[Number]:
        """Padding is read as zeros."""
        code, count = self.code, len(pack.offsets)
        given = code.evaluator, pack.first, count, count > 1, pack.position
        load: Any = functools.partial(arrays.load, *given)
        zeros = [code.zero(moved_tile(self.step).dtype)] * count
        return code.either(pack.exists, load, zeros.copy)

    def load(self) -> Fragment:
        def emit(lengths: Sequence[Operand | None]) -> list[Number]:
            fragment: Fragment = {}
            for pack in self.packs(lengths):
                fragment.update(zip(pack.offsets, self.read(pack), strict=True))
            return [fragment[offset] for offset in self.offsets]

        values = self.code.whole_or_edge(self.access.sizes, self.lengths, emit)
        return dict(zip(self.offsets, values, strict=True))

    def store(self, fragment: Fragment) -> None:
        code, sizes = self.code, self.step.operands[-1].type.sizes

        def write(pack: Pack) -> None:
            values = tuple(fragment[layouts.broadcast_offset(at, sizes)] for at in pack.offsets)
            if kind_of(self.step) == "add":
                code.call(atomic_add, pack.first, (), *values)
            else:
                arrays.store(code.evaluator, pack.first, values, len(values) > 1, pack.position)

        def emit(lengths: Sequence[Operand | None]) -> list[Number]:
            for pack in self.packs(lengths):
                code.only_if(pack.exists, functools.partial(write, pack))
            return []

        is_original = code.is_original(self.layout)
        code.only_if(is_original, lambda: code.whole_or_edge(self.access.sizes, self.lengths, emit))

"""What moves elements between threads: conversions of layout, reductions and scans."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numbajit.compiler.frontend.values import Number
from numbajit.compiler.ir.graph import Operand
from numbajit.compiler.ir.instructions import WIDEST_ACCESS
from numbajit.primitives import internal
from numbajit.primitives.control import if_then_else
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.layouts import LANE_BITS, Bit, BitLayout, Fragment, Offset
from numbajit.tile.gpu.threads import ThreadCode
from numbajit.tile.ir import Sizes, TileFold, TileType

_BYTES_IN_BANKS = 128
_BYTES_A_ROUND = 16384
Combine = Callable[[Number, Number], Number]


class ExchangePlaces:
    """A tile's places in shared memory, such that neither side's lanes meet in a bank.

    The writer's runs and lanes take the lowest bits of a place. Each of the reader's lanes that
    would stay in one bank flips a bit that tells banks apart.
    """

    def __init__(self, tile: TileType, source: BitLayout, target: BitLayout) -> None:
        sizes, itemsize = tile.sizes, tile.dtype.itemsize
        runs = {axis: layouts.run_length(source, sizes, axis) for axis in range(len(sizes))}
        self.axis = max(reversed(runs), key=runs.__getitem__)
        self.width = min(runs[self.axis], WIDEST_ACCESS // itemsize)
        run = layouts.bits_of(sizes, self.axis)[: layouts.bits_in(self.width)]
        everything = (bit for axis in runs for bit in layouts.bits_of(sizes, axis))
        order = list(dict.fromkeys([*run, *filter(None, source[:LANE_BITS]), *everything]))
        # A large tile goes in several rounds, by the bits that are registers on both sides.
        common = [bit for bit in order[len(run) :] if bit not in (*source, *target)]
        excess = len(order) - layouts.bits_in(_BYTES_A_ROUND // itemsize)
        self.round_bits = common[::-1][: max(excess, 0)]
        order = [bit for bit in order if bit not in self.round_bits]
        self.count = 1 << len(order)
        self.places = {bit: 1 << at for at, bit in enumerate(order)}
        banks, lanes = order[: layouts.bits_in(_BYTES_IN_BANKS // itemsize)], target[:LANE_BITS]
        unused = [bit for bit in banks[len(run) :] if bit not in lanes]
        for lane, bank in zip(
            [bit for bit in lanes if bit and bit not in banks], unused, strict=False
        ):
            self.places[lane] |= self.places[bank]

    def place(self, bits: Sequence[Bit]) -> int:
        return functools.reduce(operator.xor, (self.places[bit] for bit in bits), 0)

    def runs(
        self, code: ThreadCode, layout: BitLayout, sizes: Sizes, width: int, round_: int
    ) -> Any:
        """Each run of a thread's elements in one round, with its place."""
        own = [self.places[bit] if bit else 0 for bit in layout]
        first = code.gathered_bits([mask.bit_length() - 1 if mask else None for mask in own])
        flips = [(mask & -mask).bit_length() - 1 if mask & mask - 1 else None for mask in own]
        first = code.integer("xor", first, code.gathered_bits(flips))
        for offset in layouts.offsets(layout, sizes):
            bits_of_round = (offset[axis] >> bit & 1 for axis, bit in self.round_bits)
            is_due = sum(bit << at for at, bit in enumerate(bits_of_round)) == round_
            if is_due and offset[self.axis] % width == 0:
                bits = [bit for bit in self.places if offset[bit[0]] >> bit[1] & 1]
                run = layouts.run_from(offset, self.axis, width)
                yield run, code.integer("xor", first, self.place(bits))


def converted(
    code: ThreadCode, tile: TileType, fragment: Fragment, source: BitLayout, target: BitLayout
) -> Fragment:
    staging, zero = ExchangePlaces(tile, source, target), code.zero(tile.dtype)
    memory = code.scratch(staging.count, tile.dtype)
    padded = layouts.padded(tile.sizes)

    def write(round_: int) -> None:
        for run, place in staging.runs(code, source, padded, staging.width, round_):
            code.call(internal.store_at, memory, place, [fragment.get(at, zero) for at in run])

    found: Fragment = {}
    width = min(staging.width, layouts.run_length(target, tile.sizes, staging.axis))
    for round_ in range(1 << len(staging.round_bits)):
        code.barrier()  # for those that still read what was there
        code.only_if(code.is_original(source), functools.partial(write, round_))
        code.barrier()
        for run, place in staging.runs(code, target, tile.sizes, width, round_):
            values = code.call(internal.load_at, memory, place, width).items
            found.update(zip(run, values, strict=True))
    return {offset: found[offset] for offset in layouts.offsets(target, tile.sizes)}


def _of_other_warps(
    code: ThreadCode, values: Sequence[Number], layout: BitLayout, bits: Sequence[int]
) -> list[list[Number]]:
    """For each value, those of all the threads that differ only in these bits, in their order."""
    kept = [at for at, bit in enumerate(layout) if bit and at not in bits]
    places = {at: place for place, at in enumerate([*bits, *kept])}
    count, dtype = 1 << len(places), values[0].dtype
    memory = code.scratch(count * len(values), dtype)
    own = code.gathered_bits([places.get(at) for at in range(len(layout))])
    first = code.gathered_bits([places[at] if at in kept else None for at in range(len(layout))])
    copies = sum(1 << at for at in range(len(layout)) if at not in places)

    def write() -> None:
        for number, value in enumerate(values):
            code.call(internal.store_at, memory, code.integer("add", own, number * count), [value])

    def read(number: int) -> list[Number]:
        width = min(1 << len(bits), WIDEST_ACCESS // dtype.itemsize)
        starts = range(number * count, number * count + (1 << len(bits)), width)
        runs = (
            code.call(internal.load_at, memory, code.integer("add", first, at), width)
            for at in starts
        )
        return [value for run in runs for value in run.items]

    code.barrier()
    code.only_if(code.has_bits(copies), write)
    code.barrier()
    return [*map(read, range(len(values)))]


def _pairwise(combine: Combine, values: Sequence[Number]) -> Number:
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(_pairwise(combine, values[:half]), _pairwise(combine, values[half:]))


def reduced(
    code: ThreadCode,
    fold: TileFold,
    tile: TileType,
    fragment: Fragment,
    layout: BitLayout,
    lengths: Sequence[Operand],
) -> Fragment:
    combine, neutral = code.combining(fold.name, tile.dtype)
    groups: dict[Offset, list[Offset]] = {}
    for offset in fragment:
        kept = tuple(0 if axis in fold.axes else at for axis, at in enumerate(offset))
        groups.setdefault(kept, []).append(offset)

    def in_thread(lengths: Sequence[Operand | None]) -> list[Number]:
        exists = code.existence(layout, lengths)
        counted = {
            at: code.call(if_then_else, exists(at), x, neutral) for at, x in fragment.items()
        }
        return [_pairwise(combine, [counted[at] for at in group]) for group in groups.values()]

    along = [length if axis in fold.axes else None for axis, length in enumerate(lengths)]
    totals = code.whole_or_edge(tile.sizes, along, in_thread)
    bits = [at for at, bit in enumerate(layout) if bit and bit[0] in fold.axes]
    lanes = [at for at in bits if at < LANE_BITS]
    for at in lanes:
        totals = [combine(x, code.call(internal.shuffle_xor, x, 1 << at)) for x in totals]
    if warps := bits[len(lanes) :]:
        rest = tuple(None if at in lanes else bit for at, bit in enumerate(layout))
        totals = [_pairwise(combine, each) for each in _of_other_warps(code, totals, rest, warps)]
    return dict(zip(groups, totals, strict=True))


def scanned(
    code: ThreadCode, fold: TileFold, tile: TileType, fragment: Fragment, layout: BitLayout
) -> Fragment:
    """Join runs in pairs, one bit of the coordinate at a time. Padding comes last, harmlessly."""
    combine, neutral = code.combining(fold.name, tile.dtype)
    [axis] = fold.axes
    running = dict(fragment)
    # By a run's first offset: its total, and what precedes it that its elements still lack.
    totals, lacking = dict(fragment), dict[Offset, Number]()

    def run_of(offset: Offset, bit: int) -> Offset:
        return layouts.moved(offset, axis, offset[axis] >> bit << bit)

    def settle(bit: int) -> None:
        for offset in running:
            if before := lacking.get(run_of(offset, bit)):
                running[offset] = combine(before, running[offset])
        lacking.clear()

    bits = layouts.bits_of(tile.sizes, axis)
    for is_threads, group in itertools.groupby(bits, layout.__contains__):
        for _, bit in (taken := list(group)):
            if not is_threads:
                for first in [run for run in totals if run[axis] >> bit & 1]:
                    lacking[first] = totals[run_of(first, bit + 1)]
                    totals[run_of(first, bit + 1)] = combine(lacking[first], totals.pop(first))
                settle(bit)
                continue
            at = layout.index((axis, bit))
            is_later = code.has_bits(1 << at, 1 << at)
            if at < LANE_BITS:
                others = [code.call(internal.shuffle_xor, x, 1 << at) for x in totals.values()]
            else:
                pairs = _of_other_warps(code, list(totals.values()), layout, [at])
                others = [code.call(if_then_else, is_later, *pair) for pair in pairs]
            for (run, own), other in zip(list(totals.items()), others, strict=True):
                earlier = code.call(if_then_else, is_later, other, neutral)
                lacking[run] = combine(earlier, lacking[run]) if run in lacking else earlier
                totals[run] = combine(own, other)
        settle(taken[0][1])
    return running

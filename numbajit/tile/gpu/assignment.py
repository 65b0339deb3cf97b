"""Chooses the block's threads, and the layouts in which each tile is computed.

A forward pass gives a tile a *home*: the layout of the product, reduction or load behind it.
A backward pass then asks for each tile in the layout that its user needs. What is cheap to have in
any layout, such as `arange` or a row of weights, is computed again. Only the rest is converted.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from typing import Any, NamedTuple

from numbajit.compiler.ir.graph import Operand, Operation
from numbajit.compiler.ir.instructions import WIDEST_ACCESS
from numbajit.request import MOST_THREADS_PER_BLOCK
from numbajit.tile.gpu import layouts
from numbajit.tile.gpu.exchanges import ExchangePlaces
from numbajit.tile.gpu.layouts import LANE_BITS, BitLayout
from numbajit.tile.ir import Sizes, is_tile, kind_of, moved_tile
from numbajit.tile.program import ACCESSES, TileProgram, at_line

_SECTOR = 32
_ACCESSES_IN_FLIGHT = 4
_USUAL_THREADS, _MANY_THREADS = 128, 512
_MOST_ELEMENTS_A_THREAD = 256
_MOST_SWEEPS = 8


class Claim(enum.IntEnum):
    """Where tiles with two homes meet, the stronger claim wins."""

    LOAD = 1
    FOLD = 2
    PRODUCT = 3


class Home(NamedTuple):
    claim: Claim
    layout: BitLayout


# For each product: its result's layout, and the operands that it takes from registers.
Products = dict[Operation, tuple[BitLayout, list[Operand]]]


class LayoutAssignment:
    def __init__(
        self, program: TileProgram, threads: int = 0, products: Products | None = None
    ) -> None:
        self.program, self.products = program, products or {}
        self.vector = self._vector()
        self.threads = threads or self._threads()
        self._homes: dict[Operand, Home] = {}
        # For each tile: the layouts in which its step gives it, and those that it is converted to.
        self.computed: dict[Operand, list[BitLayout]] = defaultdict(list)
        self.converted: dict[Operand, list[BitLayout]] = defaultdict(list)
        self.stores: dict[Operation, BitLayout] = {}
        self._is_free: dict[tuple[Operand, BitLayout], bool] = {}
        self._incoming: dict[Operand, list[Operand]] = {
            parameter: program.incoming(block, position)
            for block in program.graph.blocks
            for position, parameter in enumerate(block.parameters)
            if is_tile(parameter)
        }
        for _ in range(_MOST_SWEEPS):
            before = dict(self._homes)
            self._find_homes()
            if self._homes == before:
                break
        self._demand_all()
        self._check_sizes()

    def _vector(self) -> int:
        """One run length for the whole kernel, so that tiles of different dtypes line up."""
        steps = list(self.program.steps(*ACCESSES))
        sizes = [layouts.padded_size(step.attribute.detail.sizes) for step in steps]
        largest = [step for step, size in zip(steps, sizes, strict=True) if size == max(sizes)]
        widest = max((moved_tile(step).dtype.itemsize for step in largest), default=1)
        alignment = max(map(self.program.alignment, largest), default=1)
        return min(alignment, 2 * WIDEST_ACCESS // widest)

    def _threads(self) -> int:
        largest = max((layouts.padded_size(x.type.sizes) for x in self.program.tiles()), default=1)
        threads = largest // max(self.vector * _ACCESSES_IN_FLIGHT, 8)
        if threads < _USUAL_THREADS:
            return max(min(largest // self.vector, _USUAL_THREADS), 1 << LANE_BITS)
        return min(
            threads, _MANY_THREADS if threads <= 2 * _MANY_THREADS else MOST_THREADS_PER_BLOCK
        )

    def _check_sizes(self) -> None:
        most = self.threads * _MOST_ELEMENTS_A_THREAD
        for tile in self.program.tiles():
            step = self.program.definitions.get(tile)
            if step and self.computed[tile] and layouts.padded_size(tile.type.sizes) > most:
                message = (
                    f"This {tile.type} tile is too large for a block, whose {self.threads} threads "
                    f"hold {most} elements. Use smaller slices, or loop with jit.tiles()."
                )
                raise at_line(step, ValueError, message)

    def _blocked(self, sizes: Sizes, fastest: int | None = None) -> BitLayout:
        return layouts.blocked(sizes, fastest, self.vector, layouts.bits_in(self.threads))

    def _coalesced(self, step: Operation) -> BitLayout:
        access = step.attribute.detail
        return self._blocked(access.sizes, self.program.unit_axis(access))

    def home(self, tile: Operand) -> BitLayout:
        found = self._homes.get(tile)
        return found.layout if found else self._blocked(tile.type.sizes)

    def _strongest(self, tiles: list[Operand]) -> Home | None:
        homes = [self._homes[tile] for tile in tiles if tile in self._homes]
        return max(homes, key=lambda home: home.claim, default=None)

    def _find_homes(self) -> None:
        for tile in self.program.tiles():
            step = self.program.definitions.get(tile)
            home = self._home_of(step) if step else self._strongest(self._incoming[tile])
            if home:
                self._homes[tile] = home

    def _home_of(self, step: Operation) -> Home | None:
        kind, sizes = kind_of(step), step.results[0].type.sizes
        if kind == "load":
            return Home(Claim.LOAD, self._coalesced(step))
        if kind == "map":
            return self._strongest(_of_full_size(step))
        if kind == "dot":
            return Home(Claim.PRODUCT, self.products[step][0])
        if kind in ("iota", "take", "put"):
            return None
        source = step.operands[0]
        found = self._homes.get(source)
        if kind == "view":
            axes = {old: new for new, old in enumerate(step.attribute.detail) if old is not None}
            return found and found._replace(layout=layouts.renamed(found.layout, axes))
        claim = max(found.claim, Claim.FOLD) if found else Claim.FOLD
        return Home(claim, layouts.projected(self.home(source), sizes))

    def _is_efficient(self, step: Operation, layout: BitLayout) -> bool:
        """Whether a warp's accesses in this layout use most of the memory that they touch."""
        access = step.attribute.detail
        axis = self.program.unit_axis(access)
        if axis is None or layouts.padded_size(access.sizes) <= self.threads:
            return True
        if any(layout == own for own, _ in self.products.values()):
            return True  # the cache has the rest, and the stages need the shared memory
        run = layouts.bits_in(layouts.run_length(layout, access.sizes, axis))
        while (axis, run) in layout[:LANE_BITS]:
            run += 1
        itemsize = moved_tile(step).dtype.itemsize
        is_replicated = None in layout[:LANE_BITS]  # then few lanes read anything new
        return is_replicated or 1 << run >= min(_SECTOR // itemsize, access.sizes[axis])

    def operand_layout(self, step: Operation, operand: Operand, layout: BitLayout) -> BitLayout:
        """The layout in which a step takes an operand, to give its result in `layout`."""
        kind = kind_of(step)
        if kind == "view":
            return layouts.renamed(layout, dict(enumerate(step.attribute.detail)))
        if kind in ("reduce", "scan", "item"):
            return self.home(operand)
        if kind in ("take", "put") and operand in step.operands[-1 if kind == "take" else -2 :]:
            return self.home(operand)
        layout = self.home(step.operands[-1]) if kind == "put" else layout
        return layouts.projected(layout, operand.type.sizes)

    def _can_give(self, tile: Operand, layout: BitLayout) -> bool:
        """Whether a tile can be had in a layout without converting one as large."""
        if (tile, layout) not in self._is_free:
            step = self.program.definitions.get(tile)
            kind, is_free = kind_of(step), layout == self.home(tile)
            if step and kind == "load":
                is_free = is_free or self._is_efficient(step, layout)
            elif kind in ("take", "put"):
                is_free = True
            elif step and kind in ("iota", "map", "view"):
                sources = step.operands if kind == "view" else _of_full_size(step)
                wanted = ((x, self.operand_layout(step, x, layout)) for x in sources)
                is_free = all(self._can_give(*pair) for pair in wanted)
            self._is_free[tile, layout] = is_free
        return self._is_free[tile, layout]

    def demand(self, tile: Operand, layout: BitLayout) -> None:
        if layout in self.computed[tile] or layout in self.converted[tile]:
            return
        step = self.program.definitions.get(tile)
        if (
            layout != self.home(tile)
            and kind_of(step) != "view"
            and not self._can_give(tile, layout)
        ):
            self.converted[tile].append(layout)
            self.demand(tile, self.home(tile))
            return
        for result in step.results if step else [tile]:
            self.computed[result].append(layout)
        if step:
            self._demand_operands(step, layout)
        for given in self._incoming.get(tile, ()):
            self.demand(given, layout)

    def _demand_operands(self, step: Operation, layout: BitLayout) -> None:
        if step in self.products:
            self.demand(step.operands[2], layout)
            for operand in self.products[step][1]:
                self.demand(operand, self.home(operand))
            return
        for operand in filter(is_tile, step.operands):
            self.demand(operand, self.operand_layout(step, operand, layout))

    def _demand_all(self) -> None:
        for step in self.program.steps("item"):
            self.demand(step.operands[0], self.home(step.operands[0]))
        for step in self.program.steps("store", "add"):
            self.stores[step] = self._store_layout(step)
            self._demand_operands(step, self.stores[step])

    def _store_layout(self, step: Operation) -> BitLayout:
        value, coalesced = step.operands[-1], self._coalesced(step)
        if value.type.sizes != step.attribute.detail.sizes or self._can_give(value, coalesced):
            return coalesced
        return self.home(value) if self._is_efficient(step, self.home(value)) else coalesced

    def shared_bytes(self) -> int:
        """No less than what the steps take of shared memory. A dtype has one pool."""
        needs = [
            (tile.type.dtype, ExchangePlaces(tile.type, self.home(tile), target).count)
            for tile, targets in self.converted.items()
            for target in targets
        ]
        for step in self.program.steps("take", "put"):
            tile = step.operands[-1 if kind_of(step) == "take" else -2].type
            needs.append((tile.dtype, layouts.padded_size(tile.sizes)))
        for step in self.program.steps("reduce", "scan"):
            tile, axes = step.results[0].type, step.attribute.detail.axes
            if any(bit and bit[0] in axes for bit in self.home(step.operands[0])[LANE_BITS:]):
                copies = self.threads >> LANE_BITS if kind_of(step) == "reduce" else 1
                needs.append((tile.dtype, copies * layouts.padded_size(tile.sizes)))
        pools = dict(sorted(needs, key=lambda need: need[1]))
        return sum(count * dtype.itemsize for dtype, count in pools.items())


def _of_full_size(step: Operation) -> list[Any]:
    sizes = step.results[0].type.sizes
    return [x for x in step.operands if is_tile(x) and x.type.sizes == sizes]

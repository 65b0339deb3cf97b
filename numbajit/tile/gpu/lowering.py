"""Each step of a tiled program, as the code of one thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbajit.compiler.frontend.values import Number
from numbajit.compiler.ir.graph import Block, Operand, Operation, Variable
from numbajit.dtypes import int64
from numbajit.tile.frontend.operations import unknown_number
from numbajit.tile.gpu import exchanges, layouts
from numbajit.tile.gpu.accesses import ThreadAccess
from numbajit.tile.gpu.assignment import LayoutAssignment
from numbajit.tile.gpu.layouts import BitLayout, Fragment, Offset
from numbajit.tile.gpu.parts import StagedTile
from numbajit.tile.gpu.threads import ThreadCode, parts_of
from numbajit.tile.ir import is_tile, kind_of
from numbajit.tile.lowering import YES
from numbajit.tile.program import ACCESSES, TileProgram


class GpuLowering(ThreadCode):
    def __init__(self, program: TileProgram, assignment: LayoutAssignment | None = None) -> None:
        super().__init__(program)
        self.assignment = assignment or LayoutAssignment(program)
        self.threads = self.assignment.threads
        self.fragments: dict[tuple[Operand, BitLayout], Fragment] = {}

    def described(self, tile: Operand) -> str:
        computed, converted = (
            x.get(tile, []) for x in (self.assignment.computed, self.assignment.converted)
        )
        texts = [layouts.text(layout, tile.type.sizes) for layout in computed]
        texts += (
            f"by shared memory {layouts.text(layout, tile.type.sizes)}" for layout in converted
        )
        return f"{tile.type} ({'; '.join(texts)})" if texts else str(tile.type)

    def parameters(self, tile: Variable) -> list[Variable]:
        layout = self.assignment.home(tile)
        fragment = {
            at: unknown_number(tile.type.dtype) for at in layouts.offsets(layout, tile.type.sizes)
        }
        self.fragments[tile, layout] = fragment
        return parts_of(fragment.values())

    def passed(self, pairs: Sequence[tuple[Variable, Operand]]) -> list[list[Operand]]:
        return [
            parts_of(self.fragments[given, self.assignment.home(tile)].values())
            for tile, given in pairs
        ]

    def entered(self, block: Block) -> None:
        for parameter in filter(is_tile, block.parameters):
            self.convert(parameter)

    def lower(self, step: Operation) -> None:
        super().lower(step)
        for result in filter(is_tile, step.results):
            with self.at_line_of(step):
                self.convert(result)

    def convert(self, tile: Operand) -> None:
        home = self.assignment.home(tile)
        for layout in self.assignment.converted.get(tile, ()):
            given = tile.type, self.fragments[tile, home], home, layout
            self.fragments[tile, layout] = exchanges.converted(self, *given)

    def _layouts(self, step: Operation) -> list[BitLayout]:
        return self.assignment.computed[step.results[0]]

    def _taken(self, step: Operation, operand: Operand, layout: BitLayout) -> Fragment:
        return self.fragments[operand, self.assignment.operand_layout(step, operand, layout)]

    def lower_iota(self, step: Operation) -> None:
        [tile] = step.results
        for layout in self._layouts(step):
            first, offsets = self.coordinate(layout, 0), layouts.offsets(layout, tile.type.sizes)
            numbers = {at: Number(int64, (self.integer("add", first, *at),)) for at in offsets}
            self.fragments[tile, layout] = numbers

    def lower_view(self, step: Operation) -> None:
        [source], [tile], axes = step.operands, step.results, step.attribute.detail
        for layout in self._layouts(step):
            fragment = self._taken(step, source, layout)
            moved = {
                tuple(0 if x is None else at[x] for x in axes): v for at, v in fragment.items()
            }
            self.fragments[tile, layout] = dict(sorted(moved.items()))

    def lower_map(self, step: Operation) -> None:
        for layout in self._layouts(step):
            self._map(step, layout)

    def _map(self, step: Operation, layout: BitLayout) -> None:
        detail, operands = step.attribute.detail, self.operands(step)
        sizes = step.results[0].type.sizes
        taken = {x: self._taken(step, x, layout) for x in operands if is_tile(x)}
        exists = self.existence(layout, operands[: len(sizes)] if detail.is_guarded else ())
        dtypes = [result.type.dtype for result in step.results]
        # Elements with the same operands, as along a broadcast axis, are computed once.
        known: dict[Any, list[Number]] = {}

        def element(offset: Offset) -> list[Number]:
            found = {x: taken[x][layouts.broadcast_offset(offset, x.type.sizes)] for x in taken}

            def compute() -> list[Number]:
                results = detail.call(self.evaluator, [found.get(x, x) for x in operands])
                return [*map(self.builder.convert, results, dtypes)]

            if (is_there := exists(offset)) != YES:
                return self.either(is_there, compute, lambda: [*map(self.zero, dtypes)])
            if (key := tuple(found.values())) not in known:
                known[key] = compute()
            return known[key]

        elements = {offset: element(offset) for offset in layouts.offsets(layout, sizes)}
        for number, result in enumerate(step.results):
            self.fragments[result, layout] = {at: each[number] for at, each in elements.items()}

    def lower_item(self, step: Operation) -> None:
        [tile] = step.operands
        number = self.fragments[tile, self.assignment.home(tile)][()]
        self.copies.update(zip(step.results, number.parts, strict=True))

    def lower_reduce(self, step: Operation) -> None:
        (tile, *lengths), [result] = self.operands(step), step.results
        given = tile.type, self.fragments[tile, layout := self.assignment.home(tile)], layout
        totals = exchanges.reduced(self, step.attribute.detail, *given, lengths)
        self.fragments[result, self.assignment.home(result)] = totals

    def lower_scan(self, step: Operation) -> None:
        [tile], [result] = step.operands, step.results
        given = tile.type, self.fragments[tile, layout := self.assignment.home(tile)], layout
        self.fragments[result, layout] = exchanges.scanned(self, step.attribute.detail, *given)

    def _indices(self, step: Operation, layout: BitLayout) -> list[Fragment]:
        return [self._taken(step, x, layout) for x in step.attribute.detail.split(step.operands)[2]]

    def _access(self, step: Operation, layout: BitLayout) -> ThreadAccess:
        return ThreadAccess(self, step, layout, self._indices(step, layout))

    def _staged(self, tile: Operand) -> StagedTile:
        staged, home = StagedTile(self, tile.type), self.assignment.home(tile)
        staged.write(self.fragments[tile, home], home)
        return staged

    def lower_take(self, step: Operation) -> None:
        staged = self._staged(step.operands[-1])
        self.barrier()
        for layout in self._layouts(step):
            found = staged.read(layout, step, self._indices(step, layout))
            self.fragments[step.results[0], layout] = found

    def lower_put(self, step: Operation) -> None:
        *_, tile, value = step.operands
        staged, home = self._staged(tile), self.assignment.home(value)
        staged.write(self.fragments[value, home], home, step, self._indices(step, home))
        self.barrier()
        for layout in self._layouts(step):
            self.fragments[step.results[0], layout] = staged.read(layout)

    def lower_load(self, step: Operation) -> None:
        for layout in self._layouts(step):
            self.fragments[step.results[0], layout] = self._access(step, layout).load()

    def lower_store(self, step: Operation) -> None:
        layout, is_ordered = self.assignment.stores[step], needs_barriers(self.program, step)
        if is_ordered:
            self.barrier()
        self._access(step, layout).store(self._taken(step, step.operands[-1], layout))
        if is_ordered:
            self.barrier()

    lower_add = lower_store


def needs_barriers(program: TileProgram, store: Operation) -> bool:
    """Whether another thread of the block may use the same memory before or after."""
    array = store.attribute.detail.array
    return any(
        program.context.may_alias(array, other.attribute.detail.array)
        and (other is not store or program.depth(store) > 1)
        and not kind_of(store) == kind_of(other) == "add"
        for other in program.steps(*ACCESSES)
    )

"""All that is decided for a program with products before any code is made."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple, cast

from numbajit import dtypes
from numbajit.compiler.ir.graph import Block, Literal, Operand, Operation, Raise
from numbajit.primitives.matrices import CORE_ROWS
from numbajit.reports.occupancy import most_shared_bytes
from numbajit.request import WARPGROUP
from numbajit.tile.gpu import box_stores, layouts, pipeline, products
from numbajit.tile.gpu.assignment import LayoutAssignment
from numbajit.tile.gpu.layouts import LANE_BITS
from numbajit.tile.gpu.products import Multiplier, TileProduct
from numbajit.tile.gpu.shared_tiles import SWIZZLE_PERIOD, SharedLayout
from numbajit.tile.program import TileLoop, TileProgram, at_line
from numbajit.toolkit import compute_capability

_MOST_STAGES, _ENOUGH_STAGES = 8, 4
# The rows of the result that are walked together, column by column, and so stay in the L2 cache.
_BAND_ROWS = 2048


class StoredOperand(NamedTuple):
    """One that the threads write to shared memory from their registers."""

    layout: SharedLayout
    # The step that gives it, if that is outside the product's loop.
    after: Operation | None


class ProductPlan:
    def __init__(self, program: TileProgram) -> None:
        self.program, self.arch = program, program.context.setting.arch
        self._turn = cast(Operation, program.grid.turn)
        steps = list(program.steps("dot"))
        self.consumers = products.threads_for(steps)
        self.unknown = pipeline.unknown_to_producer(program)
        self.loads = pipeline.pipelined_loads(program, self.arch, self.unknown)
        keeps_rows = len(steps) > 1 or any(program.steps("reduce", "scan"))
        self.products = {step: self._product(step, keeps_rows) for step in steps}
        for load in self.loads.values():
            load.lay_out(self.products)
        in_registers = {
            step: [x for x in step.operands[:2] if self.load_behind(x) is None] for step in steps
        }
        homes = {step: (self.products[step].layout, in_registers[step]) for step in steps}
        self.assignment = LayoutAssignment(program, self.consumers, homes)
        self.stored = {
            (step, number): stored
            for step in steps
            for number in (0, 1)
            if (stored := self._stored(step, number))
        }
        self.box_stores = [
            step
            for step in program.steps("store")
            if box_stores.can_store(program, step, self.assignment.stores[step], self.arch)
        ]
        self.resident_blocks = self._deal_stages()
        self.cluster_blocks = self._pair_blocks()
        # The loads whose stages are free after a product, or at the start of a block.
        self.released: dict[Operation | Block, list[Operand]] = defaultdict(list)
        for tile, load in self.loads.items():
            for place in pipeline.last_uses(program, load):
                self.released[place].append(tile)
        # The products that run on into their loop's next pass: by the loop's parameter that they
        # add to, and by the block after the loop.
        self.running_sums: dict[Operand, Operation] = {}
        self.awaited: dict[Block, list[Operation]] = {}
        for loop in program.loops:
            self._find_running_sums(loop)

    @property
    def has_only_tma(self) -> bool:
        return all(load.uses_tma for load in self.loads.values())

    @property
    def trades_registers(self) -> bool:
        is_hopper = compute_capability(self.arch) == (9, 0)
        return is_hopper and bool(self.loads) and self.has_only_tma and self.consumers > WARPGROUP

    @property
    def threads(self) -> int:
        is_one_warp = self.has_only_tma and self.consumers == WARPGROUP
        return self.consumers + bool(self.loads) * (1 << LANE_BITS if is_one_warp else WARPGROUP)

    @property
    def band(self) -> int:
        *_, rows, columns = 1, *(axis.size for axis in self._turn.attribute.detail)
        return max(_BAND_ROWS // rows, 1) if min(rows, columns) > 1 else 1

    @property
    def is_uneven(self) -> bool:
        """Whether some turns of the grid are longer than others, as under a causal mask."""
        inner = (x for x in self.program.steps("turn") if x is not self._turn)
        return any(_varies(axis.extent) for step in inner for axis in step.attribute.detail)

    @property
    def tensor_maps(self) -> list[Any]:
        return [
            (x.step.attribute.detail.array, x.sources, (x.layout.run, x.box_rows))
            for x in self.loads.values()
            if x.uses_tma
        ] + [*map(box_stores.tensor_map_of, self.box_stores)]

    def load_behind(self, operand: Operand) -> pipeline.PipelinedLoad | None:
        return self.loads.get(products.source_of(self.program, operand)[0])

    def _product(self, step: Operation, keeps_rows: bool) -> TileProduct:
        def is_k_major(number: int) -> bool:
            source, is_transposed = products.source_of(self.program, step.operands[number])
            return source not in self.loads or self.loads[source].major ^ is_transposed != number

        majors = is_k_major(0), is_k_major(1)
        return products.plan(step, self.arch, self.consumers, majors, keeps_rows)

    def _stored(self, step: Operation, number: int) -> StoredOperand | None:
        product, operand, program = self.products[step], step.operands[number], self.program
        (dtype, sizes), home = operand.type, self.assignment.home(operand)
        has_cores, depth = product.multiplier is not Multiplier.THREAD, 1 - number
        is_in_place = has_cores and number == 0 and home == product.fragments_of(0, dtype)
        if is_in_place or self.load_behind(operand):
            return None
        runs = [layouts.run_length(home, sizes, axis) for axis in (0, 1)]
        can_transpose = has_cores and dtype.itemsize == 2
        major = number if can_transpose and runs[number] > runs[depth] else depth
        covered = (product.sizes[number], product.sizes[2])[:: -1 if number else 1]
        layout = SharedLayout(dtype, layouts.padded(covered), major)
        source = program.definitions.get(operand)
        is_early = source and program.depth(source) < program.depth(step)
        is_early = is_early and isinstance(step.operands[5], Literal)
        return StoredOperand(layout, source if is_early else None)

    def _deal_stages(self) -> int:
        """Return how many blocks a multiprocessor is meant to hold."""
        loads, limit = list(self.loads.values()), most_shared_bytes(self.arch)
        depths = [self.program.depth(load.step) for load in loads]
        # Each allocation may be padded, and the barriers take a little.
        taken = self.assignment.shared_bytes() + 2 * SWIZZLE_PERIOD
        taken += sum(x.layout.size_in_bytes + SWIZZLE_PERIOD for x in self.stored.values())
        one_each = sum(load.layout.size_in_bytes for load in loads)
        if taken + one_each > limit:
            message = (
                f"This product's tiles need {taken + one_each >> 10} KiB of shared memory, and a "
                f"block of {self.arch} has {limit >> 10}. Use smaller slices."
            )
            raise at_line(next(iter(self.products)), ValueError, message)
        buffers = box_stores.BYTES_A_WARP * (self.consumers >> LANE_BITS)
        while self.box_stores and taken + len(self.box_stores) * buffers + 2 * one_each > limit:
            self.box_stores.pop()
        taken += len(self.box_stores) * buffers
        half = (limit - SWIZZLE_PERIOD) // 2
        is_small = self.consumers == WARPGROUP and taken + _ENOUGH_STAGES * one_each <= half
        pipeline.deal_stages(loads, depths, (half if is_small else limit) - taken, _MOST_STAGES)
        return 1 + is_small

    def _pair_blocks(self) -> int:
        """Neighbours in a band load their common tiles once, if they take the same path."""
        program, turn = self.program, self._turn
        axes, ends = turn.attribute.detail, [block.terminator for block in program.graph.blocks]
        if (
            not self.trades_registers
            or self.band % 2
            or self.is_uneven
            or any(axis.extent is None for axis in axes)
            or any(isinstance(end, Raise) for end in ends)
        ):
            return 1
        own = program.dependents(turn.results[-6:-3])  # the slice of the rows
        common = [
            load
            for load in self.loads.values()
            if own.isdisjoint(load.step.operands) and load.layout.rows % (2 * CORE_ROWS) == 0
        ]
        if not common or pipeline.steers(program, own):
            return 1
        rows = ["floordiv", ["add", axes[-2].extent, axes[-2].size - 1], axes[-2].size]
        blocks: int = program.context.ask("divisor", rows, 2, provisional=1)
        for load in common:
            load.blocks = blocks
        return blocks

    def _find_running_sums(self, loop: TileLoop) -> None:
        """All of a loop's products run on, or none does."""
        program, header = self.program, loop.header
        steps = [step for step in self.products if program.homes[step] in loop.blocks]
        exits = {to for block in loop.blocks for to in block.successors()} - loop.blocks
        exits &= program.grid.blocks  # the others raise
        inside = [x for block in loop.blocks for x in (*block.operations, block.terminator)]
        latches = [block for block in program.predecessors[header] if block in loop.blocks]

        def stays_in_place(step: Operation, number: int) -> bool:
            """Whether the next pass leaves this one's operand alone."""
            if load := self.load_behind(step.operands[number]):
                return load.stages > 1 or program.homes[load.step] not in loop.blocks
            stored = self.stored.get((step, number))
            return bool(stored and stored.after)

        def can_run_on(step: Operation) -> bool:
            total, [result], product = step.operands[2], step.results, self.products[step]
            if product.multiplier is not Multiplier.WARPGROUP or total not in header.parameters:
                return False
            position = header.parameters.index(total)
            uses = [sum(x.operands.count(tile) for x in inside) for tile in (total, result)]
            return (
                not isinstance(step.operands[0].type.dtype, dtypes.Float8Type)
                and uses == [1, len(latches)]
                and all(block.terminator.operands[position] is result for block in latches)
                and self.assignment.home(total) == product.layout
                and all(stays_in_place(step, number) for number in (0, 1))
            )

        is_innermost = not any(other.blocks < loop.blocks for other in program.loops)
        has_one_exit = len(exits) == 1 and exits <= {*header.successors()}
        if steps and is_innermost and has_one_exit and all(map(can_run_on, steps)):
            self.running_sums |= {step.operands[2]: step for step in steps}
            self.awaited[exits.pop()] = steps


def _varies(formula: Any) -> bool:
    if not isinstance(formula, list):
        return formula is None
    return formula[0] in ("start", "stop", "length") or any(map(_varies, formula[1:]))

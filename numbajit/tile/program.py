"""A tiled function's graph, checked and tidied, with what every lowering needs to know of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from numbajit.compiler.frontend.values import operand_key
from numbajit.compiler.ir.graph import (
    Block,
    Branch,
    Graph,
    Jump,
    Operand,
    Operation,
    Return,
    multiple_of,
)
from numbajit.compiler.ir.passes import remove_dead_code
from numbajit.errors import Error, Location, error
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.ir import Access, is_tile, kind_of

ACCESSES = "load", "store", "add"


class TileLoop(NamedTuple):
    header: Block
    # The header too.
    blocks: set[Block]
    # Its "turn", if it is a loop over tiles.
    turn: Operation | None


def at_line(step: Operation, kind: type[Exception], message: str) -> Error:
    frames = [frame for frame in step.attribute.frames if frame.is_users]
    places = [(frame.function.code, frame.line) for frame in frames]
    return error(kind, message, [Location(c.co_filename, line, c.co_name) for c, line in places])


def _is_same_access(load: Operation, store: Operation) -> bool:
    keys = ([*map(operand_key, operands)] for operands in (load.operands, store.operands[:-1]))
    return bool(load.attribute.detail == store.attribute.detail and operator.eq(*keys))


class TileProgram:
    def __init__(self, context: TileContext, graph: Graph) -> None:
        self.context, self.graph = context, graph
        self._positions = {block: number for number, block in enumerate(graph.blocks)}
        self.predecessors: dict[Block, list[Block]] = {block: [] for block in graph.blocks}
        for block in graph.blocks:
            for target in block.successors():
                self.predecessors[target].append(block)
        self.loops = self._find_loops()
        self.written = self._written_arrays()
        self._merge_loads()
        remove_dead_code(graph)
        self.definitions = graph.definitions()
        self.homes = {step: block for block in graph.blocks for step in block.operations}
        self.grid = self._find_grid()

    def steps(self, *kinds: str) -> Iterator[Operation]:
        for block in self.graph.blocks:
            yield from (step for step in block.operations if kind_of(step) in kinds)

    def depth(self, step: Operation) -> int:
        """How many loops it is in."""
        return sum(self.homes[step] in loop.blocks for loop in self.loops)

    def tiles(self) -> Iterator[Operand]:
        for block in self.graph.blocks:
            results = (result for step in block.operations for result in step.results)
            yield from filter(is_tile, (*block.parameters, *results))

    def incoming(self, block: Block, position: int) -> list[Operand]:
        """What the jumps to a block pass for one of its parameters."""
        return [each.terminator.operands[position] for each in self.predecessors[block]]

    def unit_axis(self, access: Access) -> int | None:
        """The tile's axis along which the elements are adjacent in memory."""
        if (source := self.context.facts[access.array].unit_axis) is None:
            return None
        axis, step, _ = access.terms[source]
        return axis if axis is not None and abs(step) == 1 and access.sizes[axis] > 1 else None

    def alignment(self, step: Operation) -> int:
        """How many elements along the unit axis one access can take, if all of them exist."""
        access = step.attribute.detail
        source, alignment, _ = self.context.facts[access.array]
        if (axis := self.unit_axis(access)) is None or access.terms[source].step != 1:
            return 1
        indices = access.split(step.operands)[2]
        if any(index.type.sizes[axis] > 1 for index in indices):
            return 1
        return math.gcd(alignment, multiple_of(step.operands[source]), access.sizes[axis])

    def _written_arrays(self) -> set[int]:
        """Those whose contents may change while the kernel runs."""
        stored = {step.attribute.detail.array for step in self.steps("store", "add")}
        numbers = range(len(self.context.arrays))
        return {n for n in numbers if any(self.context.may_alias(n, each) for each in stored)}

    def _find_loops(self) -> list[TileLoop]:
        turns = {step.operands[0]: step for step in self.steps("turn")}
        loops = []
        for header in self.graph.blocks:
            position = self._positions[header]
            waiting = [
                each for each in self.predecessors[header] if self._positions[each] >= position
            ]
            blocks = {header} if waiting else set()
            while waiting:
                if (block := waiting.pop()) not in blocks:
                    blocks.add(block)
                    waiting += self.predecessors[block]
            if blocks:
                own = [turns.pop(each) for each in header.parameters if each in turns]
                loops.append(TileLoop(header, blocks, own[0] if own else None))
        for step in turns.values():
            if not any(step in block.operations for loop in loops for block in loop.blocks):
                for doomed in self.steps("doomed"):  # then it is an error that ends the first turn
                    raise doomed.attribute.detail
                raise at_line(step, TypeError, _EARLY_END)
        return loops

    def _merge_loads(self) -> None:
        """Read a view of an unchanging array once, however often it is used."""
        available: dict[Block, dict[Any, Operand]] = {}
        same: dict[Operand, Operand] = {}
        for block in self.graph.blocks:
            earlier = [available[each] for each in self.predecessors[block] if each in available]
            known = available[block] = {
                key: value
                for key, value in (earlier[0] if earlier else {}).items()
                if all(other.get(key) is value for other in earlier)
            }
            for step in (*block.operations, block.terminator):
                step.operands = [same.get(operand, operand) for operand in step.operands]
                if isinstance(step, Operation) and kind_of(step) == "load":
                    key = step.attribute.detail, *map(operand_key, step.operands)
                    if step.attribute.detail.array not in self.written:
                        same[step.results[0]] = known.setdefault(key, step.results[0])

    def _find_grid(self) -> TileLoop:
        outermost = [
            loop
            for loop in self.loops
            if loop.turn and sum(loop.header in other.blocks for other in self.loops) == 1
        ]
        if len(outermost) > 1:
            raise at_line(outermost[1].turn, TypeError, _SECOND_GRID)  # type: ignore[arg-type]
        inside = outermost[0].blocks if outermost else set()
        if outermost:
            self._check_independence(outermost[0])
        for step in self.steps(*ACCESSES):
            if self.homes[step] not in inside and step.attribute.detail.array in self.written:
                raise at_line(step, TypeError, _OUTSIDE_THE_GRID)
        if not outermost:
            raise error(TypeError, "A tiled function needs a loop over jit.tiles(), as its grid.")
        if not self._has_choices():
            for step in self.steps("doomed"):
                raise step.attribute.detail
        return outermost[0]

    def _check_independence(self, grid: TileLoop) -> None:
        assert grid.turn is not None
        exits = {to for block in grid.blocks - {grid.header} for to in block.successors()}
        if not all(map(self._only_raises, exits - grid.blocks)):
            raise at_line(grid.turn, TypeError, _EARLY_END)
        if len(grid.header.parameters) > 1:
            raise at_line(grid.turn, TypeError, _CARRIED)
        for at, axis in enumerate(grid.turn.attribute.detail):
            for step in self._common_stores(grid, grid.turn.results[3 * at : 3 * at + 3]):
                if axis.extent is not None and not self.context.ask(
                    "ordered", axis.extent, axis.size, provisional=True
                ):
                    raise at_line(step, TypeError, _SAME_PLACE)

    def dependents(self, sources: Iterable[Operand]) -> set[Operand]:
        """These values and all that are computed from them."""
        found, count = set(sources), 0
        while count < (count := len(found)):
            for block in self.graph.blocks:
                for step in block.operations:
                    found.update(step.results if found.intersection(step.operands) else ())
                if isinstance(end := block.terminator, Jump):
                    pairs = zip(end.target.parameters, end.operands, strict=True)
                    found.update(own for own, given in pairs if given in found)
        return found

    def _common_stores(self, grid: TileLoop, axis: Sequence[Operand]) -> Iterator[Operation]:
        """Those by which all turns along an axis of the grid give one place values of their own."""
        varying = self.dependents(axis)
        for block in grid.blocks:
            is_choice = not any(map(self._only_raises, block.successors()))
            if (
                is_choice
                and isinstance(end := block.terminator, Branch)
                and varying & {*end.operands}
            ):
                return
        for step in self.steps("store"):
            *place, value = step.operands
            if self.homes[step] in grid.blocks and varying.isdisjoint(place):
                # As in `count[0] += 1`.
                own = [x for x in self.steps("load") if _is_same_access(x, step)]
                if value in varying or value in self.dependents(x.results[0] for x in own):
                    yield step

    def _only_raises(self, block: Block) -> bool:
        reached, waiting = set(), [block]
        while waiting:
            if (each := waiting.pop()) not in reached:
                reached.add(each)
                waiting += each.successors()
        return not any(isinstance(each.terminator, Return) for each in reached)

    def _has_choices(self) -> bool:
        """Whether some code may be skipped, other than by an error."""
        headers = {loop.header for loop in self.loops if loop.turn}
        return any(
            isinstance(block.terminator, Branch)
            and block not in headers
            and not any(map(self._only_raises, block.successors()))
            for block in self.graph.blocks
        )


_EARLY_END = (
    "The turns of the outermost loop run at once, so none can break or return. Use continue."
)
_CARRIED = (
    "The turns of the outermost loop run at once, but a variable passes from one to the next. "
    "Start it inside the loop, or add to an array with jit.atomic_add()."
)
_SAME_PLACE = (
    "The turns of the outermost loop run at once, but several write these same elements. Add to "
    "them with jit.atomic_add(), or make that axis an inner loop."
)
_SECOND_GRID = "A tiled function has one outermost loop, its grid. Make this one another function."
_OUTSIDE_THE_GRID = (
    "An array that is written may be used only inside the outermost loop, which must be over "
    "jit.tiles()."
)

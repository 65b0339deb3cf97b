"""Writes a tiled function's graph again as a kernel's, with scalar code for each tile's step."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbajit.compiler.frontend.values import Array, Constant, Number, Tuple, Value, constant
from numbajit.compiler.ir.graph import (
    Block,
    Branch,
    Jump,
    Literal,
    Operand,
    Operation,
    Return,
    Variable,
)
from numbajit.dtypes import DType, bool_, int64
from numbajit.language import arrays
from numbajit.primitives import casts, indexing
from numbajit.primitives.internal import tuple_map
from numbajit.schedules.combiner import named_combiner
from numbajit.tile.ir import is_tile, kind_of
from numbajit.tile.program import TileLoop, TileProgram

YES, NO = Literal(bool_, True), Literal(bool_, False)


def _counts(extents: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple_map(lambda extent, size: (max(extent, 0) + size - 1) // size, extents, sizes)


def _count(extents: tuple[int, ...], sizes: tuple[int, ...], is_grid: bool) -> int:
    count = 1
    for each in _counts(extents, sizes):
        count *= each
    if not is_grid:
        return count
    blocks = int(indexing.gridDim.x)
    return (count + blocks - 1 - int(indexing.blockIdx.x)) // max(blocks, 1)


def _coordinates(number: int, counts: tuple[int, ...], band: int) -> tuple[int, ...]:
    """In C order, but for bands of rows of the last two axes, which go column by column."""
    if len(counts) < 2:
        return (number,)
    if band == 1:
        return *_coordinates(number // counts[-1], counts[:-1], 1), number % counts[-1]
    rows, columns = counts[-2:]
    band = min(band, rows)
    outer, inner = divmod(number, rows * columns) if len(counts) > 2 else (0, number)
    first, within = inner // (band * columns) * band, inner % (band * columns)
    height = min(band, rows - first)
    leading = _coordinates(outer, counts[:-2], 1) if len(counts) > 2 else ()
    return *leading, first + within % height, within // height


def _turn(
    position: int,
    extents: Any,
    sizes: Any,
    is_grid: bool,
    band: int,
    is_backwards: bool,
    index: Any,
) -> tuple[int, ...]:
    if is_grid:
        position = int(indexing.blockIdx.x) + position * int(indexing.gridDim.x)
    if is_backwards:
        position = max(_count(extents, sizes, False) - 1 - position, 0)
    parts: tuple[int, ...] = ()
    places = _coordinates(index(position), tuple_map(index, _counts(extents, sizes)), band)
    for place, extent, size in zip(places, extents, sizes):  # noqa: B905  (kernels have no strict)
        # The clamp changes nothing, but lets the offsets be narrowed to 32 bits.
        start = max(min(int(place) * size, extent), 0)
        length = min(size, extent - start)
        parts += start, start + length, length
    return parts


class TileLowering:
    """A subclass has a method for each kind of step, which gets the step, and says how tiles pass
    from block to block."""

    # How many rows of the grid are walked together, so that they share what they read.
    band = 1
    # Whether the grid's last turns go first, as where they are the longest.
    is_backwards = False
    threads = 1
    # The kernel's parameters for those that `findings` has asked for.
    tensor_maps: Sequence[Value] = ()

    def __init__(self, program: TileProgram) -> None:
        self.program, self.context = program, program.context
        self.evaluator, self.builder = self.context.evaluator, self.context.builder
        # For each number, block and operation of the program.
        self.copies: dict[Any, Any] = {}

    def parameters(self, tile: Variable) -> list[Variable]:
        """The parameters that stand for a tile which is one of a block's."""
        raise NotImplementedError

    def passed(self, pairs: Sequence[tuple[Variable, Operand]]) -> list[list[Operand]]:
        """At a jump: the operands for each such parameter, given the tile that it gets."""
        raise NotImplementedError

    def entered(self, block: Block) -> None:
        """Called at the start of each block's copy."""

    def findings(self) -> dict[str, Any]:
        """What the launch needs, as fields of `TileFindings`."""
        return {"threads": self.threads}

    def described(self, tile: Operand) -> str:
        """A tile's type in a listing."""
        return str(tile.type)

    def run(self) -> None:
        builder, blocks, end = self.builder, self.program.graph.blocks, Block()
        self.copies |= {block: Block() for block in blocks}
        for block in blocks:
            for parameter in block.parameters:
                made = (
                    self.parameters(parameter) if is_tile(parameter) else self._fresh([parameter])
                )
                self.copies[block].parameters += made
        builder.block.terminator = Jump(self.copies[blocks[0]])
        for block in blocks:
            builder.block = self.copies[block]
            builder.graph.blocks.append(builder.block)
            self.entered(block)
            for step in block.operations:
                self.lower(step)
            terminator = self._terminator(block, end)
            builder.block.terminator = terminator
        builder.graph.blocks.append(end)
        builder.block = end

    def lower(self, step: Operation) -> None:
        if (kind := kind_of(step)) is None:
            made = Operation(
                step.name, self.operands(step), self._fresh(step.results), step.attribute
            )
            self.builder.block.operations.append(made)
            self.copies[step] = made
        elif kind != "doomed":
            with self.at_line_of(step):
                getattr(self, f"lower_{kind}")(step)

    @contextlib.contextmanager
    def at_line_of(self, step: Operation) -> Iterator[None]:
        outer, self.evaluator.frames = self.evaluator.frames, list(step.attribute.frames)
        try:
            yield
        finally:
            self.evaluator.frames = outer

    def _fresh(self, variables: Sequence[Variable]) -> list[Variable]:
        for variable in variables:
            self.copies[variable] = copy.copy(variable)
        return [self.copies[variable] for variable in variables]

    def operands(self, step: Any) -> list[Operand]:
        """Each number's copy. A tile stays as it is."""
        return [self.copies.get(operand, operand) for operand in step.operands]

    def _terminator(self, block: Block, end: Block) -> Any:
        made = copy.copy(block.terminator)
        made.operands = self.operands(made)
        if isinstance(made, Branch):
            made.if_true, made.if_false = self.copies[made.if_true], self.copies[made.if_false]
        elif isinstance(made, Jump):
            pairs = list(zip(made.target.parameters, made.operands, strict=True))
            tiles = iter(self.passed([pair for pair in pairs if is_tile(pair[0])]))
            made.operands = [
                x for p, given in pairs for x in (next(tiles) if is_tile(p) else [given])
            ]
            if any(made.target is x.header and block in x.blocks for x in self._rolled_loops()):
                made.unroll = 1
            made.target = self.copies[made.target]
        return Jump(end) if isinstance(made, Return) else made

    def _rolled_loops(self) -> list[TileLoop]:
        """The grid and the loops with products, whose passes are long enough as they are."""
        homes = {self.program.homes[step] for step in self.program.steps("dot")}
        return [x for x in self.program.loops if x is self.program.grid or x.blocks & homes]

    def call(self, function: Any, *arguments: Any) -> Any:
        """Call a function of the kernel language on values, integer operands and constants."""
        return self.evaluator.apply(function, *map(self._value, arguments))

    def _value(self, given: Any) -> Value:
        if isinstance(given, Variable | Literal):
            return self.builder.python_number(given)
        if type(given) in (tuple, list):
            return Tuple(tuple(map(self._value, given)))
        return given if isinstance(given, Value) else constant(given)

    def integer(self, name: str, *operands: Operand | int) -> Operand:
        """An operation on int64, which does not overflow."""
        given = (Literal(int64, x) if isinstance(x, int) else x for x in operands)
        return self.builder.compute(name, *given, exact=name in ("add", "sub", "mul"))

    def both(self, *conditions: Operand) -> Operand:
        found: Operand = NO if NO in conditions else YES
        for condition in conditions if found == YES else ():
            if condition != YES:
                found = condition if found == YES else self.builder.compute("and", found, condition)
        return found

    def either(
        self,
        condition: Operand,
        if_true: Callable[[], Sequence[Number]],
        if_false: Callable[[], Sequence[Number]] = tuple,
    ) -> list[Number]:
        """Branch. The two sides give numbers of the same types."""
        if isinstance(condition, Literal):
            return list(if_true() if condition.value else if_false())
        builder, join = self.builder, Block()
        sides = Block(), Block()
        builder.block.terminator = Branch([condition], *sides)
        for block, side in zip(sides, (if_true, if_false), strict=True):
            builder.graph.blocks.append(block)
            builder.block = block
            numbers = side()
            builder.block.terminator = Jump(join, [part for x in numbers for part in x.parts])
        merged = [Number(x.dtype, tuple(Variable(p.type) for p in x.parts)) for x in numbers]
        join.parameters = [part for x in merged for part in x.parts]  # type: ignore[misc]
        builder.graph.blocks.append(join)
        builder.block = join
        return merged

    def array(self, number: int) -> tuple[Array, list[Operand]]:
        """One of the program's arrays, and its strides."""
        array: Any = self.evaluator.table_as_array(self.context.arrays[number])
        strides = [*map(self.context.operand, array.strides)]
        if (unit := self.context.facts[number].unit_axis) is not None:
            strides[unit] = Literal(int64, 1)
        return array, strides

    def moved(self, array: Array, index: Sequence[Operand], strides: Sequence[Operand]) -> Array:
        """The element at an index."""
        total: Operand = Literal(int64, 0)
        for pair in zip(index, strides, strict=True):
            total = self.integer("add", total, self.integer("mul", *pair))
        pointer = arrays.advanced(self.builder, array, total)
        return array.replace(pointer=pointer, shape=(), strides=())

    def combining(
        self, name: str, dtype: DType
    ) -> tuple[Callable[[Number, Number], Number], Number]:
        """A reduction's operator, and its neutral value."""
        _, op, _, neutral, *_ = named_combiner(name, dtype)
        assert neutral is not None

        def combine(first: Number, second: Number) -> Number:
            return self.builder.convert(self.call(op, first, second), dtype)

        return combine, self.builder.convert(Constant(neutral[0]), dtype)

    def _is_grid(self, step: Operation) -> bool:
        return step is self.program.grid.turn or (
            kind_of(step) == "count" and step.results[0] in self._grid_test().operands
        )

    def _grid_test(self) -> Operation:
        """The comparison of the grid's position with its count."""
        header = self.program.grid.header
        return next(
            step
            for step in header.operations
            if step.name == "lt" and step.operands[0] is header.parameters[0]
        )

    def lower_count(self, step: Operation) -> None:
        sizes = tuple(axis.size for axis in step.attribute.detail)
        is_single = (is_grid := self._is_grid(step)) and self.context.setting.has_one_turn
        count = Constant(1) if is_single else self.call(_count, self.operands(step), sizes, is_grid)
        self.copies[step.results[0]] = self.context.operand(count)

    def lower_turn(self, step: Operation) -> None:
        sizes, is_grid = tuple(axis.size for axis in step.attribute.detail), self._is_grid(step)
        position, *extents = self.operands(step)
        order = (self.band, self.is_backwards) if is_grid else (1, False)
        # Divisions of 64 bits take a GPU long.
        index = casts.uint32 if is_grid and self.context.setting.has_few_turns else int
        parts = self.call(_turn, position, extents, sizes, is_grid, *order, index)
        for result, part in zip(step.results, parts.items, strict=True):
            self.copies[result] = made = self.context.operand(part)
            if isinstance(made, Variable):
                made.multiple = math.lcm(made.multiple, result.multiple)

    def zero(self, dtype: Any) -> Number:
        return self.builder.convert(Constant(0), dtype)

"""Each step of a tiled program, as loops over the elements that exist."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from numbajit.arrays.view import contiguous_strides
from numbajit.compiler.frontend.values import Array, Constant, Number, Opaque
from numbajit.compiler.ir.graph import Block, Branch, Jump, Literal, Operand, Operation, Variable
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import DType, int64
from numbajit.language import arrays
from numbajit.primitives.atomics import atomic_add
from numbajit.tile.cpu import products
from numbajit.tile.cpu.storage import stored_tiles
from numbajit.tile.ir import Sizes, is_tile, kind_of
from numbajit.tile.lowering import TileLowering
from numbajit.tile.program import TileProgram, at_line

Index = tuple[Operand, ...]

_ZERO = Literal(int64, 0)
# A reduction along the last axis keeps this many totals, side by side in vectors.
_PARTIAL_TOTALS = 32
# They lie on a thread's stack.
_MOST_BYTES = 3 << 20


class CpuLowering(TileLowering):
    threads = 1

    def __init__(self, program: TileProgram) -> None:
        super().__init__(program)
        self._stored = stored_tiles(program)
        self._memory: dict[Operand, Array] = {}
        self._lengths: dict[Operand, Sequence[Operand]] = {}
        # The elements that the innermost loop's body has computed.
        self._known: dict[tuple[Operand, Index], Number] = {}
        self._bytes = 0
        self._step: Operation = program.grid.turn  # type: ignore[assignment]

    def described(self, tile: Operand) -> str:
        return f"{tile.type} ({'in local memory' if tile in self._stored else 'fused'})"

    def _allocate(self, dtype: DType, sizes: Sizes) -> Array:
        self._bytes += math.prod(sizes) * dtype.itemsize
        if self._bytes > _MOST_BYTES:
            message = (
                f"The tiles of one turn take over {_MOST_BYTES >> 20} MiB, which is too large. "
                "Use smaller slices, or loop with jit.tiles()."
            )
            raise at_line(self._step, ValueError, message)
        detail = dtype, math.prod(sizes), 1
        [pointer] = self.builder.emit("allocate", [], [PointerType.LOCAL], detail)
        shape, strides = (tuple(map(Constant, x)) for x in (sizes, contiguous_strides(sizes)))
        return Array(dtype, Opaque(pointer), shape, strides, small=True, hidden=True)

    def _read(self, memory: Array, index: Index) -> Any:
        strides = [*map(self.context.operand, memory.strides)]
        return arrays.load(self.evaluator, self.moved(memory, index, strides), 1, False)[0]

    def _write(self, memory: Array, index: Index, value: Number) -> None:
        strides = [*map(self.context.operand, memory.strides)]
        arrays.store(self.evaluator, self.moved(memory, index, strides), (value,), False)

    def _loop(self, count: Operand, body: Callable[[Operand], None]) -> None:
        if count == Literal(int64, 1):
            body(_ZERO)
            return
        builder, at = self.builder, Variable(int64)
        header, inside, after = Block([at]), Block(), Block()
        builder.block.terminator = Jump(header, [_ZERO])
        builder.graph.blocks += header, inside
        builder.block = header
        header.terminator = Branch([self.integer("lt", at, count)], inside, after)
        builder.block = inside
        body(at)
        following = self.integer("add", at, 1)
        builder.block.terminator = Jump(header, [following])
        builder.graph.blocks.append(after)
        builder.block = after

    def _for_each(
        self, lengths: Sequence[Operand], body: Callable[[Index], None], inner: int | None = None
    ) -> None:
        """`inner` is the axis of the innermost loop, if that is not the last."""
        order = sorted(range(len(lengths)), key=lambda axis: axis == inner)

        def nest(index: dict[int, Operand]) -> None:
            if len(index) == len(order):
                self._known = {}
                body(tuple(index[axis] for axis in range(len(order))))
            else:
                axis = order[len(index)]
                self._loop(lengths[axis], lambda at: nest(index | {axis: at}))

        nest({})

    def _element(self, tile: Operand, index: Index) -> Number:
        sizes = tile.type.sizes
        index = tuple(at if size > 1 else _ZERO for at, size in zip(index, sizes, strict=True))
        if (tile, index) not in self._known:
            if tile in self._memory:
                self._known[tile, index] = self._read(self._memory[tile], index)
            else:
                self._known[tile, index] = self._computed(self.program.definitions[tile], index)[0]
        return self._known[tile, index]

    def _computed(self, step: Operation, index: Index) -> Sequence[Any]:
        kind, detail = kind_of(step), step.attribute.detail
        if kind == "iota":
            return [Number(int64, index)]
        if kind == "take":
            return [self._element(step.operands[-1], self._position(step, index))]
        if kind == "view":
            places = dict(zip(detail, index, strict=True))
            rank = len(step.operands[0].type.sizes)
            source = tuple(places.get(axis, _ZERO) for axis in range(rank))
            return [self._element(step.operands[0], source)]
        with self.at_line_of(step):
            if kind == "load":
                element, position = self._place(step, index)
                return arrays.load(self.evaluator, element, 1, False, position)
            given = [self._element(x, index) if is_tile(x) else x for x in self.operands(step)]
            results = detail.call(self.evaluator, given)
            return [*map(self.builder.convert, results, (x.type.dtype for x in step.results))]

    def _position(self, step: Operation, index: Index) -> Index:
        """That of the element that an access takes at an index."""
        access = step.attribute.detail
        starts, _, tiles = access.split(self.operands(step))
        position, indices = [], iter(tiles)
        for start, (axis, stride, is_gathered) in zip(starts, access.terms, strict=True):
            at = _ZERO if axis is None else index[axis]
            at = self._element(next(indices), index).operand if is_gathered else at
            position.append(self.integer("add", start, self.integer("mul", at, stride)))
        return tuple(position)

    def _place(self, step: Operation, index: Index) -> tuple[Array, list[Operand]]:
        """The array's element that an access takes at an index, and its position."""
        array, strides = self.array(step.attribute.detail.array)
        position = list(self._position(step, index))
        return self.moved(array, position, strides), position

    def _fill(self, memory: Array, tile: Operand, lengths: Sequence[Operand]) -> Array:
        self._for_each(lengths, lambda at: self._write(memory, at, self._element(tile, at)))
        return memory

    def parameters(self, tile: Variable) -> list[Variable]:
        """Its memory stays in one place, so only its lengths are passed."""
        self._memory[tile] = self._allocate(*tile.type)
        lengths = self._lengths[tile] = [Variable(int64) for _ in tile.type.sizes]
        return lengths

    def passed(self, pairs: Sequence[tuple[Variable, Operand]]) -> list[list[Operand]]:
        changed = {tile: given for tile, given in pairs if given is not tile}
        # What reads a tile that is about to be overwritten must be computed first.
        copies = {
            tile: self._fill(self._allocate(*tile.type), given, self._lengths[given])
            for tile, given in changed.items()
            if self._reads(given, changed.keys() - {tile}, tile)
        }
        for tile, given in changed.items():

            def copy(at: Index, tile: Operand = tile, given: Operand = given) -> None:
                value = self._read(copies[tile], at) if tile in copies else self._element(given, at)
                self._write(self._memory[tile], at, value)

            self._for_each(self._lengths[given], copy)
        return [list(self._lengths[given]) for _, given in pairs]

    def _reads(self, tile: Operand, others: Any, own: Operand) -> bool:
        """Whether a tile's elements come from `others`, or from other places in `own`."""
        if tile in self._memory:
            return tile in others
        step = self.program.definitions[tile]
        others = {*others, own} if kind_of(step) in ("view", "take") else others
        return any(self._reads(each, others, own) for each in filter(is_tile, step.operands))

    def lower(self, step: Operation) -> None:
        self._step = step if kind_of(step) else self._step
        super().lower(step)

    def _define(self, step: Operation, lengths: Sequence[Operand]) -> None:
        self._lengths |= dict.fromkeys(step.results, lengths)
        if step.results[0] in self._stored:
            memories = [self._allocate(*tile.type) for tile in step.results]

            def compute(at: Index) -> None:
                for memory, value in zip(memories, self._computed(step, at), strict=True):
                    self._write(memory, at, value)

            self._for_each(lengths, compute)
            self._memory.update(zip(step.results, memories, strict=True))

    def lower_iota(self, step: Operation) -> None:
        self._define(step, [Literal(int64, *step.results[0].type.sizes)])

    def lower_view(self, step: Operation) -> None:
        lengths, one = self._lengths[step.operands[0]], Literal(int64, 1)
        self._define(
            step, [one if axis is None else lengths[axis] for axis in step.attribute.detail]
        )

    def lower_map(self, step: Operation) -> None:
        self._define(step, self.operands(step)[: len(step.results[0].type.sizes)])

    def lower_load(self, step: Operation) -> None:
        self._define(step, step.attribute.detail.split(self.operands(step))[1])

    lower_take = lower_load

    def lower_put(self, step: Operation) -> None:
        (*_, tile, value), [result] = step.operands, step.results
        lengths = self._lengths[result] = self._lengths[tile]
        memory = self._memory[result] = self._fill(self._allocate(*tile.type), tile, lengths)
        self._for_each(
            self._lengths[value],
            lambda at: self._write(memory, self._position(step, at), self._element(value, at)),
        )

    def lower_item(self, step: Operation) -> None:
        self._known = {}
        self.copies.update(
            zip(step.results, self._element(step.operands[0], ()).parts, strict=True)
        )

    def lower_store(self, step: Operation) -> None:
        def write(index: Index) -> None:
            value = self._element(step.operands[-1], index)
            element, position = self._place(step, index)
            if kind_of(step) == "add":
                self.call(atomic_add, element, (), value)
            else:
                arrays.store(self.evaluator, element, (value,), False, position)

        access = step.attribute.detail
        self._for_each(access.split(self.operands(step))[1], write, self.program.unit_axis(access))

    lower_add = lower_store

    def lower_reduce(self, step: Operation) -> None:
        (tile, *lengths), [result] = self.operands(step), step.results
        name, axes = step.attribute.detail
        (dtype, sizes), one = result.type, Literal(int64, 1)
        combine, neutral = self.combining(name, dtype)
        last = max((axis for axis, size in enumerate(tile.type.sizes) if size > 1), default=None)
        width = 1
        if last is not None and last in axes:
            width = min(1 << (tile.type.sizes[last] - 1).bit_length(), _PARTIAL_TOTALS)
        kept = [one if axis in axes else length for axis, length in enumerate(lengths)]
        totals = self._allocate(dtype, (*sizes, width))
        self._for_each([*kept, Literal(int64, width)], lambda at: self._write(totals, at, neutral))

        def add(index: Index, lane: Operand) -> None:
            place = *(_ZERO if axis in axes else at for axis, at in enumerate(index)), lane
            self._write(
                totals, place, combine(self._read(totals, place), self._element(tile, index))
            )

        def add_run(index: Index) -> None:
            first = self.integer("mul", index[last or 0], width)

            def add_lane(lane: Index) -> None:
                along = self.integer("add", first, *lane)
                add(tuple(along if axis == last else at for axis, at in enumerate(index)), *lane)

            def add_lanes(count: Operand) -> list[Number]:
                self._for_each([count], add_lane)
                return []

            # A whole run has a fixed count, and so becomes a few vectors with no remainder.
            room, whole = self.integer("sub", lengths[last or 0], first), Literal(int64, width)
            is_whole = self.integer("le", whole, room)
            self.either(is_whole, lambda: add_lanes(whole), lambda: add_lanes(room))

        if last is None or width == 1:
            self._for_each(lengths, lambda index: add(index, _ZERO))
        else:
            runs = self.integer("floordiv", self.integer("add", lengths[last], width - 1), width)
            self._for_each([*lengths[:last], runs, *lengths[last + 1 :]], add_run)
        memory = self._memory[result] = self._allocate(dtype, sizes)

        def finish(index: Index) -> None:
            lanes = [self._read(totals, (*index, Literal(int64, lane))) for lane in range(width)]
            while half := len(lanes) // 2:
                lanes = [*map(combine, lanes[:half], lanes[half:])]
            self._write(memory, index, *lanes)

        self._for_each(kept, finish)
        self._lengths[result] = kept

    def lower_scan(self, step: Operation) -> None:
        [tile], [result], (name, [axis]) = step.operands, step.results, step.attribute.detail
        combine, _ = self.combining(name, tile.type.dtype)
        lengths = self._lengths[result] = self._lengths[tile]
        memory = self._memory[result] = self._fill(self._allocate(*tile.type), tile, lengths)

        def add(index: Index) -> None:
            following = *index[:axis], self.integer("add", index[axis], 1), *index[axis + 1 :]
            total = combine(self._read(memory, index), self._read(memory, following))
            self._write(memory, following, total)

        self._for_each(
            [*lengths[:axis], self.integer("sub", lengths[axis], 1), *lengths[axis + 1 :]], add
        )

    def lower_dot(self, step: Operation) -> None:
        (a, b, total, rows, columns, depth), [result] = self.operands(step), step.results
        dtype, (height, width) = result.type
        height, deep = height + -height % products.ROWS, a.type.sizes[1]
        left = self._fill(self._allocate(dtype, (height, deep)), a, (rows, depth))
        right = self._fill(self._allocate(dtype, (deep, width)), b, (depth, columns))
        memory = self._fill(self._allocate(dtype, (height, width)), total, (rows, columns))
        self.call(products.add_product, memory, left, right, rows, columns, depth)
        self._memory[result], self._lengths[result] = memory, (rows, columns)

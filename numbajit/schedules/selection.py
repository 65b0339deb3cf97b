"""Selection by a mask, on both back ends: first the marks, and then what is marked.

Marking stores a bit for each element and a count for each *tile* of 32 words of bits. A scan of
the counts tells where each tile's elements go, and how long the result is. Selecting trusts only
the bits, so it stays inside the result whatever has become of the mask's own inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.strided import Shape
from numbajit.primitives.casts import cast, uint32
from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import advance, dtype_of, tuple_map
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncwarp
from numbajit.primitives.warp import ALL_LANES, ballot_sync, shfl_sync
from numbajit.request import Static
from numbajit.runtime.plan import Buffer, Step
from numbajit.schedules import loop_nest, scatter
from numbajit.schedules.combiner import named_combiner
from numbajit.schedules.indexing import (
    THREADS,
    Axes,
    Values,
    block_coordinates,
    coordinates,
    moved,
    read_all,
    share_of,
    thread_number,
    upto,
)
from numbajit.schedules.loop_nest import LoopNest, Operand, StepWriter, ceiling
from numbajit.schedules.planner import Planner
from numbajit.schedules.program import Program, outputs_for
from numbajit.schedules.scan_program import ScanBuilder

_WORD = 32
_TILE = _WORD * _WORD
_WARPS = THREADS // _WORD
_TILES_FOR_A_CPU_BLOCK = 32
_BYTES_IN_FLIGHT = 128
# The groups of strides that each cursor has: every dimension, and the last alone.
ALL, LAST = range(2)


def _ones(word: Any, like: Any) -> Any:
    return cast(np.bitwise_count(word), dtype_of(like))


def _start(ends: Any, tile: Any) -> Any:
    """Where a tile's elements go."""
    return advance(ends, tile - 1)[()] if tile > 0 else cast(0, dtype_of(ends))


def _inputs_at(sources: Values, axes: Axes, position: Any) -> Values:
    return read_all(sources, ALL, coordinates(axes, position))


def _word_of(program: Program, sources: Values, axes: Axes, first: int) -> Any:
    place, word = coordinates(axes, first), uint32(0)
    row = axes.divisors[-1].extent if len(axes.divisors) > 0 else axes.size
    if place[-1] + _WORD <= row:  # a loop that LLVM vectorises
        inputs = moved(sources, ALL, place)
        for bit in range(_WORD):
            word |= uint32(outputs_for(program, read_all(inputs, LAST, (bit,)))[0]) << uint32(bit)
        return word
    for bit in range(min(_WORD, axes.size - first)):
        [is_kept] = outputs_for(program, _inputs_at(sources, axes, first + bit))
        word |= uint32(is_kept) << uint32(bit)
    return word


def mark_in_runs(
    program: Program, sources: Values, _: Values, blocks: Axes, axes: Axes, bits: Any, counts: Any
) -> None:
    tiles = ceiling(axes.size, _TILE)
    for tile in share_of(block_coordinates(blocks)[0], _TILES_FOR_A_CPU_BLOCK, tiles):
        count = 0
        for number in share_of(tile, _WORD, ceiling(axes.size, _WORD)):
            advance(bits, number)[()] = word = _word_of(program, sources, axes, number * _WORD)
            count += _ones(word, count)
        advance(counts, tile)[()] = count


def select_in_runs(
    program: Program,
    sources: Values,
    _: Values,
    blocks: Axes,
    axes: Axes,
    bits: Any,
    ends: Any,
    result: Any,
) -> None:
    [block] = block_coordinates(blocks)
    place = int(_start(ends, block * _TILES_FOR_A_CPU_BLOCK))
    for number in share_of(block, _TILES_FOR_A_CPU_BLOCK * _WORD, ceiling(axes.size, _WORD)):
        word = uint32(advance(bits, number)[()])
        while word:
            position = number * _WORD + _ones(~word & word - 1, number)
            advance(result, place)[()] = outputs_for(program, _inputs_at(sources, axes, position))[
                0
            ]
            word, place = word & word - 1, place + 1


def _tile_and_lane(blocks: Axes) -> Values:
    warp, lane = divmod(thread_number(blocks.size), _WORD)
    return block_coordinates(blocks)[0] * _WARPS + warp, lane


def _numbers(turn: int, batch: int, like: Any) -> Values:
    return tuple_map(lambda step: cast(turn * batch + step, dtype_of(like)), upto(batch))


@unroll(1)
def mark_in_warps(
    program: Program,
    sources: Values,
    _: Values,
    blocks: Axes,
    axes: Axes,
    bits: Any,
    counts: Any,
    batch: int,
) -> None:
    """A warp has a tile, and loads `batch` words' elements before it uses any."""
    tile, lane = _tile_and_lane(blocks)
    if tile * _TILE >= axes.size:
        return
    own, count = uint32(0), lane * 0
    for turn in range(_WORD // batch):
        words = _numbers(turn, batch, lane)
        positions = tuple_map(lambda word: tile * _TILE + word * _WORD + lane, words)
        # Past the end the last element is read again, as a branch would delay the load.
        loaded = tuple_map(lambda at: _inputs_at(sources, axes, min(at, axes.size - 1)), positions)
        for number, position, inputs in zip(words, positions, loaded):
            word = ballot_sync(ALL_LANES, outputs_for(program, inputs)[0] & (position < axes.size))
            own, count = if_then_else(lane == number, word, own), count + _ones(word, count)
    advance(bits, tile * _WORD + lane)[()] = own
    if lane == 0:
        advance(counts, tile)[()] = count


@unroll(1)
def select_in_warps(
    program: Program,
    sources: Values,
    _: Values,
    blocks: Axes,
    axes: Axes,
    bits: Any,
    ends: Any,
    result: Any,
    batch: int,
) -> None:
    """A warp packs `batch` words' elements in shared memory, and stores them side by side."""
    tile, lane = _tile_and_lane(blocks)
    if tile * _TILE >= axes.size:
        return
    own, mine = uint32(advance(bits, tile * _WORD + lane)[()]), uint32(1) << uint32(lane)
    result, spare = advance(result, _start(ends, tile)), batch * _WORD + lane
    staged = shared_memory((_WARPS, (batch + 1) * _WORD), result.dtype)[tile % _WARPS]

    def load(number: Any) -> Values:
        # What is not kept reads the tile's first element instead, which is in the cache.
        word = shfl_sync(ALL_LANES, own, number)
        within = if_then_else(word & mine, number * _WORD + lane, 0)
        return _inputs_at(sources, axes, tile * _TILE + within)

    for turn in range(_WORD // batch):
        words, count = _numbers(turn, batch, lane), lane * 0
        for number, inputs in zip(words, tuple_map(load, words)):
            # What is not kept goes to a spare place. The compiler would move a load into a branch.
            word = shfl_sync(ALL_LANES, own, number)
            at = if_then_else(word & mine, count + _ones(word & mine - 1, lane), spare)
            [staged[at]] = outputs_for(program, inputs)
            count += _ones(word, count)
        syncwarp()
        for at in range(lane, count, _WORD):
            advance(result, at)[()] = staged[at]
        syncwarp()
        result = advance(result, count)


def _step(nest: LoopNest, functions: Values, arrays: Sequence[Buffer], has_warps: bool) -> Step:
    writer, tiles = StepWriter(nest, dtypes.int32 if has_warps else dtypes.int64), _tiles(nest)
    cursors = writer.cursors([nest.kept, nest.kept[-1:]], [ALL, LAST])
    blocks = writer.axes([ceiling(tiles, _WARPS if has_warps else _TILES_FOR_A_CPU_BLOCK)])
    pointers = (array._replace(shape=(), strides=()) for array in arrays)
    rest = blocks, writer.axes_of(nest.kept), *pointers
    if not has_warps:
        return writer.step(functions[0], cursors, rest, blocks.size)
    held = sum(max(4, operand.itemsize) for operand in nest.operands if operand.itemsize)
    held = max(held, arrays[-1].dtype.itemsize, 4)
    batch = min(nest.most_copies, loop_nest.power_of_two_from(_BYTES_IN_FLIGHT // held + 1) // 2)
    step = writer.step(functions[1], cursors, (*rest, Static(max(batch, 1))), blocks.size, THREADS)
    return step._replace(resident_blocks=4 if nest.most_copies >= _WORD else 0)


def _tiles(nest: LoopNest) -> int:
    return ceiling(loop_nest.size(nest.kept), _TILE)


def plan_marks(
    planner: Planner, program: Program, operations: int, shape: Shape, sources: list[Operand]
) -> None:
    """The results are the bits, and for each tile how many elements are kept through its end."""
    nest, plan = scatter.nest_of(program, operations, shape, sources), planner.plan
    bits = plan.add_result(dtypes.int32, (_tiles(nest) * _WORD,), (0,))
    fits = dtypes.int32.holds(loop_nest.size(nest.kept))
    ends = plan.add_result(dtypes.int32 if fits else dtypes.int64, (_tiles(nest),), (0,))
    plan.steps.append(_step(nest, (mark_in_runs, mark_in_warps), [bits, ends], planner.has_warps))
    builder = ScanBuilder()
    counts = builder.source(Operand(ends), is_fixed=False)
    totals = builder.reduce(named_combiner("sum", ends.dtype), [counts], [ends.dtype])
    planner.add(builder.build_scan(totals), 1, (0,), [Operand(ends)], [ends])


def plan_selection(
    planner: Planner,
    program: Program,
    operations: int,
    shape: Shape,
    sources: list[Operand],
    arrays: Sequence[Buffer],
) -> None:
    """`arrays` are the two results of marking, and the start of the array to fill."""
    nest = scatter.nest_of(program, operations, shape, sources)
    functions = select_in_runs, select_in_warps
    planner.plan.steps.append(_step(nest, functions, arrays, planner.has_warps))

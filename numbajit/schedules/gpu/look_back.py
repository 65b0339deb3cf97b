"""How the tiles of a long scan learn the total before them, within the one launch.

Each tile publishes its total. The last of every `radix` tiles also publishes theirs, one *level*
up, and so on. A tile's number has a digit for each level, and what lies before the tile is that
many totals of each. So the order of combining is fixed, where the usual look-back takes whichever
prefix is ready. No total waits for more than one of each level, so there is no long chain either.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.backends.contract import Geometry
from numbajit.primitives.atomics import atomic_add, atomic_exch
from numbajit.primitives.casts import cast, int64, uint8, uint16, uint32, uint64
from numbajit.primitives.indexing import blockIdx, threadIdx
from numbajit.primitives.internal import (
    advance,
    at_address,
    compile_time,
    dtype_of,
    fault_record,
    load_fresh,
    reinterpret,
    tuple_map,
)
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.primitives.warp import ALL_LANES, all_sync, any_sync
from numbajit.runtime.plan import Plan, Step
from numbajit.schedules.indexing import THREADS, Axes, Values, coordinates, upto
from numbajit.schedules.loop_nest import LoopNest, ceiling

# The counter of tickets has a cache line to itself.
_TICKET_WORDS = 16


class Board(NamedTuple):
    """Where totals are published. Each word has 32 of their bits and a flag, so needs no fence."""

    words: Any
    tiles: int
    levels: int
    # How many rows are scanned, each with totals of its own.
    rows: int


@compile_time
def _word_count(types: tuple[dtypes.DType, ...]) -> int:
    return sum(ceiling(dtype.itemsize, 4) for dtype in types)


@compile_time
def _part_type(dtype: dtypes.DType) -> dtypes.DType:
    return dtype.real


def _as_words(value: Any) -> Values:
    dtype = dtype_of(value)
    if dtype.kind == "c":
        return _as_words(value.real) + _as_words(value.imag)
    if dtype.itemsize == 8:
        bits = reinterpret(value, uint64)
        return uint32(bits), uint32(bits >> 32)
    if dtype.itemsize == 4:
        return (reinterpret(value, uint32),)
    if dtype.itemsize == 1 and dtype.kind == "f":
        return _as_words(reinterpret(value, uint8))
    return (uint32(reinterpret(value, uint16) if dtype.itemsize == 2 else value),)


def _from_words(words: Values, dtype: Any) -> Any:
    if dtype.kind == "c":
        half, part = len(words) // 2, _part_type(dtype)
        return cast(
            complex(_from_words(words[:half], part), _from_words(words[half:], part)), dtype
        )
    if dtype.itemsize == 8:
        return reinterpret(words[1] << 32 | uint32(words[0]), dtype)
    if dtype.itemsize == 4:
        return reinterpret(uint32(words[0]), dtype)
    if dtype.itemsize == 1 and dtype.kind == "f":
        return reinterpret(uint8(words[0]), dtype)
    return (
        reinterpret(uint16(words[0]), dtype) if dtype.itemsize == 2 else cast(words[0] & 255, dtype)
    )


def _place(board: Board, entry: Any, count: int, word: int, row: Any) -> Any:
    return _TICKET_WORDS + (int64(entry) * count + word) * board.rows + row


def entry_of(board: Board, bits: int, level: Any, number: Any) -> Any:
    """Where the total of that number and level lies, if the radix is `1 << bits`."""
    for below in range(level):
        number += board.tiles >> bits * cast(below, dtype_of(number))
    return number


def publish(board: Board, entry: Any, row: Any, total: Values) -> None:
    words: Values = ()
    for item in total:
        words += _as_words(item)
    for number, word in enumerate(words):
        place = _place(board, entry, len(words), number, row)
        atomic_exch(board.words, place, uint64(1 << 32) | word)


def peek(board: Board, entry: Any, row: Any, types: Values) -> tuple[Any, Values]:
    """Whether a total has been published, and what it is if so."""
    count = _word_count(types)
    places = tuple_map(lambda number: _place(board, entry, count, number, row), upto(count))
    words = tuple_map(lambda place: load_fresh(advance(board.words, place)), places)
    flags = words[0]
    for word in words[1:]:
        flags &= word
    total: Values = ()
    for dtype in types:
        own = _word_count((dtype,))
        total, words = (*total, _from_words(words[:own], dtype)), words[own:]
    return flags >> 32 != 0, total


def warp_waits(is_done: Any) -> Any:
    """Whether a warp must look again. A thread that has raised will never publish."""
    if all_sync(ALL_LANES, is_done):
        return False
    record = fault_record()
    return not (record and any_sync(ALL_LANES, load_fresh(at_address(record, dtypes.uint64))))


def block_place(blocks: Axes, board: Board | None) -> Values:
    """The block's coordinates. With tickets, it waits only for blocks that have started."""
    if board is None:
        return coordinates(blocks, cast(blockIdx().x, dtype_of(blocks.size)))
    ticket = shared_memory(1, dtype_of(blocks.size))
    if threadIdx().x == 0:
        ticket[0] = atomic_add(board.words, 0, 1)
    syncthreads()
    return coordinates(blocks, ticket[0])


def clear(words: Any) -> None:
    if (at := blockIdx().x * THREADS + threadIdx().x) < len(words):
        words[at] = 0


def new_board(nest: LoopNest, plan: Plan, tiles: int, rows: int, bits: int) -> tuple[Board, Step]:
    """A board, and the launch that clears it. Being part of every call, that suits a graph too."""
    levels = ceiling((tiles - 1).bit_length(), bits)
    entries = sum(tiles >> bits * level for level in range(levels + 1))
    count = _TICKET_WORDS + entries * rows * _word_count(nest.program.reducing[0].types)
    words = plan.add_scratch(dtypes.uint64, (count,))
    geometry = Geometry((ceiling(count, THREADS), 1, 1), (THREADS, 1, 1))
    return Board(words, tiles, levels, rows), Step(clear, (words,), geometry, small_grid=False)

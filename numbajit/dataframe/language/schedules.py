"""The kernels that run a function over rows. Flags are gathered into whole words of bits."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dataframe.language import rows, utf8
from numbajit.dataframe.language.readers import item
from numbajit.dataframe.language.rows import UdfSpec
from numbajit.dataframe.language.strings import String
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp
from numbajit.primitives import control
from numbajit.primitives.casts import uint64
from numbajit.primitives.control import if_then_else
from numbajit.primitives.indexing import blockIdx, gridDim, lane_id, threadIdx, warp_id, warpsize
from numbajit.primitives.internal import address_of, advance, at_address, conclude
from numbajit.primitives.memory import local_memory
from numbajit.primitives.warp import ballot_sync
from numbajit.schedules.indexing import upto
from numbajit.schedules.loop_nest import ceiling

THREADS, WORD_BITS = 256, 64


class OutputBuffers(NamedTuple):
    """Strings take two launches: one for their sizes, and then, given offsets, one for `data`."""

    values: Any = None
    # A bit for each row: a bool result, and whether a result is valid.
    flags: Any = None
    validity: Any = None
    data: Any = None


class ArenaPool(NamedTuple):
    """Memory with an arena of `size` bytes for each thread."""

    memory: Any
    size: int


def _arena(room: ArenaPool | None, thread: int) -> utf8.Arena | None:
    if room is None:
        return None
    start, cursor = address_of(room.memory) + thread * room.size, local_memory(1, dtypes.int64)
    cursor[0] = start
    return utf8.Arena(cursor, start + room.size)


def probe(job: UdfSpec, inputs: tuple[Any, ...]) -> None:
    row = int(at_address(0, dtypes.int64)[()])
    arena = utf8.Arena(local_memory(1, dtypes.int64), row)
    result = rows.evaluate(job, rows.fetch(job, inputs, row), row, arena)
    conclude((rows.RETURNS, *rows.kind_of(job, *result)))


def _store(output: OutputBuffers, row: int, value: Any, valid: Any) -> Any:
    """Write a row's result, but return a bool result for the caller to pack."""
    if output.flags is not None:
        return value & valid
    if isinstance(value, String):
        size = if_then_else(valid, value._size, 0)
        if output.data is None:
            advance(output.values, row + 1)[()] = size
        else:
            utf8.copy(address_of(output.data) + int(item(output.values, row)), value._start, size)
    elif isinstance(value, (Timestamp, Timedelta)):
        advance(output.values, row)[()] = if_then_else(valid, value._ticks, 0)
    else:
        value = value._days if isinstance(value, Date) else value
        advance(output.values, row)[()] = if_then_else(valid, value, False)
    return False


def _store_words(output: OutputBuffers, word: int, flags: Any, validity: Any) -> None:
    for array, bits in ((output.flags, flags), (output.validity, validity)):
        if array is not None:
            advance(array, word)[()] = bits


def in_runs(
    job: UdfSpec,
    inputs: tuple[Any, ...],
    output: OutputBuffers,
    room: ArenaPool | None,
    before: int,
    count: int,
) -> None:
    """The CPU's schedule: each block is one thread, with a run of rows."""
    block, words = blockIdx().x, ceiling(count, WORD_BITS)
    share = ceiling(words, gridDim().x)
    for word in range(block * share, min((block + 1) * share, words)):
        flags = validity = uint64(0)
        for bit in range(min(WORD_BITS, count - word * WORD_BITS)):
            row = word * WORD_BITS + bit
            arguments = rows.fetch(job, inputs, row)
            value, valid = rows.evaluate(job, arguments, before + row, _arena(room, block))
            flags |= uint64(_store(output, row, value, valid)) << uint64(bit)
            validity |= uint64(valid) << uint64(bit)
        _store_words(output, word, flags, validity)


def in_warps(
    depth: int,
    job: UdfSpec,
    inputs: tuple[Any, ...],
    output: OutputBuffers,
    room: ArenaPool | None,
    before: int,
    count: int,
) -> None:
    """The GPU's schedule: a warp has `depth` words of rows, and loads all before it uses any."""
    lane, thread = lane_id(), blockIdx().x * THREADS + threadIdx().x

    def finish(row: int, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        value, valid = rows.evaluate(job, arguments, before + row, _arena(room, thread))
        return _store(output, row, value, valid), valid

    def gathered(flag: Any, valid: Any) -> tuple[Any, Any]:
        flags = 0 if output.flags is None else ballot_sync(-1, flag)
        return flags, 0 if output.validity is None else ballot_sync(-1, valid)

    for tile in range(blockIdx().x, ceiling(count, depth * THREADS), gridDim().x):
        word = (tile * THREADS // warpsize + warp_id()) * depth
        first = word * warpsize + lane
        if depth > 1 and (word + depth) * warpsize <= count:
            fetched: tuple[Any, ...] = ()
            for step in upto(depth):
                fetched += (rows.fetch(job, inputs, first + step * warpsize),)
            own = 0, 0
            for step, arguments in enumerate(fetched):
                words = gathered(*finish(first + step * warpsize, arguments))
                own = if_then_else(lane == step, words, own)
            if lane < depth:
                _store_words(output, word + lane, *own)
            continue
        for step in control.range(depth, unroll=1):
            row, results = first + step * warpsize, (False, False)
            if row < count:
                results = finish(row, rows.fetch(job, inputs, row))
            words = gathered(*results)
            if lane == 0 and row < count:
                _store_words(output, word + step, *words)

"""The kernels that run a function over rows. Flags are gathered into whole words of bits."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dataframe.language import readers, rows, utf8
from numbajit.dataframe.language.readers import item
from numbajit.dataframe.language.rows import UdfSpec
from numbajit.dataframe.language.strings import String
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp
from numbajit.primitives import control
from numbajit.primitives.casts import cast, uint32, uint64
from numbajit.primitives.control import if_then_else
from numbajit.primitives.indexing import blockIdx, gridDim, lane_id, threadIdx, warp_id, warpsize
from numbajit.primitives.internal import (
    address_of,
    advance,
    at_address,
    call_with,
    conclude,
    dtype_of,
    shuffle_xor,
    store_vector,
    tuple_map,
)
from numbajit.primitives.memory import local_memory
from numbajit.primitives.warp import ballot_sync
from numbajit.schedules.indexing import upto
from numbajit.schedules.loop_nest import ceiling

THREADS, WORD_BITS = 256, 64


class Staging(NamedTuple):
    """Where each of the CPU's blocks puts its strings, until it is known where they belong."""

    memory: Any
    bytes_per_row: int
    # The bytes of each block, whether they fit or not.
    used: Any


class OutputBuffers(NamedTuple):
    """Without `staging`, strings take two launches: for their sizes, and then for `data`."""

    values: Any = None
    # A bit for each row: a bool result, and whether a result is valid.
    flags: Any = None
    validity: Any = None
    data: Any = None
    staging: Staging | None = None


class ArenaPool(NamedTuple):
    """Memory with an arena of `size` bytes for each thread."""

    memory: Any
    size: int


def arena_of(room: ArenaPool | None, thread: int) -> utf8.Arena | None:
    if room is None:
        return None
    start, cursor = address_of(room.memory) + thread * room.size, local_memory(1, dtypes.int64)
    cursor[0] = start
    return utf8.Arena(cursor, start + room.size - utf8.SLACK)


def probe(job: UdfSpec, inputs: tuple[Any, ...]) -> None:
    row = int(at_address(0, dtypes.int64)[()])
    arena = utf8.Arena(local_memory(1, dtypes.int64), row)
    if row >= 0:
        rows.evaluate(job, rows.fetch(job, inputs, row), row, arena, True)
    conclude((rows.RETURNS, None))  # the function raises on every path


def _number(output: OutputBuffers, value: Any, valid: Any) -> Any:
    """What is stored for a number or a time."""
    if isinstance(value, (Timestamp, Timedelta, Date)):
        value = value._days if isinstance(value, Date) else value._ticks
    return cast(if_then_else(valid, value, False), dtype_of(output.values))


def bitmaps_of(outputs: tuple[OutputBuffers, ...]) -> tuple[Any, ...]:
    found: tuple[Any, ...] = ()
    for output in outputs:
        for array in (output.flags, output.validity):
            found += () if array is None else (array,)
    return found


def _bits(outputs: tuple[OutputBuffers, ...], leaves: tuple[Any, ...]) -> tuple[Any, ...]:
    """A row's bit for each of the `bitmaps_of`."""
    found: tuple[Any, ...] = ()
    for output, (value, valid) in zip(outputs, leaves):  # noqa: B905
        found += () if output.flags is None else (bool(value),)
        found += () if output.validity is None else (bool(valid),)
    return found


def store(outputs: tuple[OutputBuffers, ...], row: int, leaves: tuple[Any, ...]) -> Any:
    """Write a row's results, but return its bits for the caller to pack."""
    for output, (value, valid) in zip(outputs, leaves):  # noqa: B905
        if output.values is None:
            continue
        if not isinstance(value, String):
            advance(output.values, row)[()] = _number(output, value, valid)
        elif output.data is None:
            advance(output.values, row + 1)[()] = if_then_else(valid, value._size, 0)
        elif valid:
            start = address_of(output.data) + int(item(output.values, row))
            utf8.copy(start, value._start, value._size)
    return _bits(outputs, leaves)


def _with_bits(words: tuple[Any, ...], bits: tuple[Any, ...], place: int) -> tuple[Any, ...]:
    def with_bit(word: Any, bit: bool) -> Any:
        return word | cast(bit, dtype_of(word)) << cast(place, dtype_of(word))

    return tuple_map(with_bit, words, bits)


def in_runs(
    job: UdfSpec,
    inputs: tuple[Any, ...],
    outputs: tuple[OutputBuffers, ...],
    room: ArenaPool | None,
    before: int,
    count: int,
) -> None:
    """The CPU's schedule: each block is one thread, with a run of rows."""
    block, all_words, bitmaps = blockIdx().x, ceiling(count, WORD_BITS), bitmaps_of(outputs)
    share, used = ceiling(all_words, gridDim().x), (0,) * len(outputs)

    def staged(output: OutputBuffers, leaf: Any, so_far: int) -> int:
        if output.staging is None or not leaf[1]:
            return so_far
        size, capacity = leaf[0]._size, share * WORD_BITS * output.staging.bytes_per_row
        if so_far + size + utf8.SLACK <= capacity:
            start = address_of(output.staging.memory) + block * capacity + so_far
            call_with(utf8.UNALIGNED, True, utf8.copy, (start, leaf[0]._start, size))
        return so_far + size

    for word in range(block * share, min((block + 1) * share, all_words)):
        words = (uint64(0),) * len(bitmaps)
        for bit in range(min(WORD_BITS, count - word * WORD_BITS)):
            row = word * WORD_BITS + bit
            fetched = rows.fetch(job, inputs, row)
            given = job, fetched, before + row, arena_of(room, block)
            leaves = call_with(utf8.UNALIGNED, True, rows.evaluate, (*given, False))
            used = tuple_map(staged, outputs, leaves, used)
            words = _with_bits(words, store(outputs, row, leaves), bit)
        for array, bits in zip(bitmaps, words):  # noqa: B905
            advance(array, word)[()] = bits
    for output, size in zip(outputs, used):  # noqa: B905
        if output.staging is not None:
            advance(output.staging.used, block)[()] = size


def gather_strings(sizes: Any, staging: Staging, offsets: Any, data: Any, count: int) -> None:
    """After `in_runs`, with its grid. `staging.used` now says where each block's strings end."""
    block, share = blockIdx().x, ceiling(ceiling(count, WORD_BITS), gridDim().x) * WORD_BITS
    start = end = int(item(staging.used, block - 1)) if block else 0
    for row in range(block * share, min((block + 1) * share, count)):
        end += int(item(sizes, row + 1))
        advance(offsets, row + 1)[()] = cast(end, dtype_of(offsets))
    source = advance(staging.memory, block * share * staging.bytes_per_row)
    for at in range(end - start):
        advance(data, start + at)[()] = item(source, at)


def _store_pack(outputs: tuple[OutputBuffers, ...], row: int, results: tuple[Any, ...]) -> None:
    """Write a thread's adjacent rows. Threads that share a byte of bits put it together first."""
    width, words = len(results), (uint32(0),) * len(bitmaps_of(outputs))
    for column, output in enumerate(outputs):
        if output.values is not None:
            numbers: tuple[Any, ...] = ()
            for leaves in results:
                numbers += (_number(output, *leaves[column]),)
            store_vector(advance(output.values, row), numbers)
    for place, leaves in enumerate(results):
        words = _with_bits(words, _bits(outputs, leaves), place)
    for array, bits in zip(bitmaps_of(outputs), words):  # noqa: B905
        for span in (1, 2, 4):
            if span >= width:
                bits |= shuffle_xor(bits, span // width) << uint32(span)
        if width >= 8 or row & 7 == 0:
            unit = dtypes.uint16 if width == 16 else dtypes.uint8
            at_address(address_of(array) + (row >> 3), unit)[()] = cast(bits, unit)


def in_warps(
    width: int,
    depth: int,
    job: UdfSpec,
    inputs: tuple[Any, ...],
    outputs: tuple[OutputBuffers, ...],
    room: ArenaPool | None,
    before: int,
    count: int,
) -> None:
    """The GPU's schedule: a thread loads `depth` packs of `width` rows before it uses any."""
    lane, thread = lane_id(), blockIdx().x * THREADS + threadIdx().x
    bitmaps, words = bitmaps_of(outputs), width * depth

    def evaluated(row: int, fetched: tuple[Any, ...]) -> tuple[Any, ...]:
        return rows.evaluate(job, fetched, before + row, arena_of(room, thread))

    for tile in range(blockIdx().x, ceiling(count, words * THREADS), gridDim().x):
        word = (tile * THREADS // warpsize + warp_id()) * words
        if words > 1 and (word + words) * warpsize <= count:
            packs: tuple[Any, ...] = ()
            for step in upto(depth):
                first = word * warpsize + (step * warpsize + lane) * width
                pack: tuple[Any, ...] = ()
                for place, loaded in enumerate(readers.loaded_ahead(inputs, first, width)):
                    pack += (rows.fetch(job, loaded, first + place),)
                packs += ((first, pack),)
            for first, pack in packs:
                results: tuple[Any, ...] = ()
                for place, fetched in enumerate(pack):
                    results += (evaluated(first + place, fetched),)
                _store_pack(outputs, first, results)
            continue
        for step in control.range(words, unroll=1):
            row, bits = (word + step) * warpsize + lane, (False,) * len(bitmaps)
            if row < count:
                bits = store(outputs, row, evaluated(row, rows.fetch(job, inputs, row)))
            for array, bit in zip(bitmaps, bits):  # noqa: B905
                ballot = ballot_sync(-1, bit)
                if lane == 0 and row < count:
                    advance(array, word + step)[()] = ballot

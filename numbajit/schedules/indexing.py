"""Moving through operands, in the kernel language. Loops over tuples unroll at compile time."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.casts import cast
from numbajit.primitives.control import if_then_else
from numbajit.primitives.indexing import blockIdx, threadIdx
from numbajit.primitives.internal import (
    advance,
    dtype_of,
    load_vector,
    multiply_high,
    store_vector,
    tuple_map,
)

# How an operand is read: an element at a time; several in one access; through shared memory; as
# the value of index(); or as it is, for a number or a raw array.
SCALAR, VECTOR, STAGED, INDEX, FIXED = "scalar", "vector", "staged", "index", "fixed"
# Ways to read positions in a pack or a stretch: as the first one throughout; as parts of one wide
# lookup; or as the first one and a step from it.
STEADY, LANES, STEPS = "steady", "lanes", "steps"
# The threads in a block of a GPU schedule.
THREADS = 256

Values = tuple[Any, ...]


class Divisor(NamedTuple):
    """Divides by `extent` with a multiplication (Granlund and Montgomery's method)."""

    extent: int
    multiplier: int
    shift: int


class Axes(NamedTuple):
    """Some dimensions, counted together in C order. The first needs no divisor."""

    size: int
    divisors: tuple[Divisor, ...]


class Cursor(NamedTuple):
    """An operand in a kernel: where it starts, and how it moves."""

    data: Any
    # A tuple of strides for each group of dimensions.
    strides: tuple[tuple[Any, ...], ...]
    kind: str


def upto(count: int) -> tuple[int, ...]:
    """A range that always unrolls."""
    return tuple(range(count))


def share_of(number: int, each: int, total: int) -> range:
    """One of the stretches of length `each` into which `range(total)` is cut."""
    return range(number * each, min((number + 1) * each, total))


def block_coordinates(blocks: Axes) -> Values:
    return coordinates(blocks, cast(blockIdx().x, dtype_of(blocks.size)))


def thread_number(like: Any) -> Any:
    return cast(threadIdx().x, dtype_of(like))


def coordinates(axes: Axes, position: Any) -> Values:
    found: Values = ()
    for extent, multiplier, shift in reversed(axes.divisors):
        # The mask costs nothing, and tells the compiler that the shift is not too long.
        above = multiply_high(position, multiplier) + position >> (shift & dtype_of(shift).bits - 1)
        found = (position - above * extent, *found)
        position = above
    return position, *found


def offset(cursor: Cursor, group: int, place: Values) -> Any:
    if cursor.kind == FIXED:
        return 0
    total = 0
    for coordinate, stride in zip(place, cursor.strides[group]):
        total += coordinate * stride
    return total


def moved(cursors: tuple[Cursor, ...], group: int, place: Values) -> tuple[Cursor, ...]:
    """The operands, starting from a place in one of their groups of dimensions."""

    def one_moved(cursor: Cursor) -> Cursor:
        if cursor.kind == FIXED:
            return cursor
        distance = offset(cursor, group, place)
        is_position = cursor.kind in (INDEX, STEADY, LANES, STEPS)
        data = cursor.data + distance if is_position else advance(cursor.data, distance)
        return Cursor(data, cursor.strides, cursor.kind)

    return tuple_map(one_moved, cursors)


def advanced(cursors: tuple[Cursor, ...], distance: Any) -> tuple[Cursor, ...]:
    """Some arrays, starting so many elements further on."""
    return tuple_map(lambda each: Cursor(advance(each.data, distance), *each[1:]), cursors)


def with_targets(sources: Values, targets: tuple[Cursor, ...]) -> tuple[Cursor, ...]:
    """The sources' cursors, of which `StepWriter.step` gave some as the numbers of targets."""
    return tuple_map(lambda each: each if isinstance(each, tuple) else targets[each], sources)


def read(cursor: Cursor, start: Any, further: Any = 0) -> Any:
    """Apart from `start`, a constant `further` becomes part of the instruction."""
    if cursor.kind == FIXED:
        return cursor.data
    if cursor.kind == STEPS:
        return cursor.data[0], start + further - cursor.data[1]
    if cursor.kind in (INDEX, STEADY, LANES):
        return cursor.data + start + further
    return advance(advance(cursor.data, start), further)[()]


def read_all(cursors: tuple[Cursor, ...], group: int, place: Values) -> Values:
    return tuple_map(lambda cursor: read(cursor, offset(cursor, group, place)), cursors)


def write_all(cursors: tuple[Cursor, ...], group: int, place: Values, values: Values) -> None:
    for cursor, value in zip(cursors, values):
        advance(cursor.data, offset(cursor, group, place))[()] = value


def read_run(cursor: Cursor, group: int, start: Any, width: int) -> Values:
    """`width` consecutive elements along the last dimension of a group."""
    if cursor.kind == FIXED:
        return (cursor.data,) * width
    if cursor.kind == STEADY:
        return (read(cursor, start),) * width
    if cursor.kind == LANES:
        return tuple_map(lambda number: (read(cursor, start), number, width), upto(width))
    stride = cursor.strides[group][-1]
    if cursor.kind == VECTOR:
        return load_vector(advance(cursor.data, start + min(stride, 0) * (width - 1)), width)[
            ::stride
        ]
    return tuple_map(lambda number: read(cursor, start, number * stride), upto(width))


def look_up(table: Any, lane: Any, shift: Any, is_inside: Any = True) -> Any:
    """The element of a table at `lane + shift`. Unless it `is_inside`, any value."""
    if isinstance(lane, tuple) and len(lane) == 2:
        # A start and a step from it. A branch would keep the loop over the steps from vectorising.
        return advance(advance(table, if_then_else(is_inside, lane[0] + shift, 0)), lane[1])[()]
    if isinstance(lane, tuple):
        # A pack's elements all ask for the same load, and LLVM keeps one. It would not merge
        # branches, so what lies outside reads the table's first pack.
        start, number, width = lane
        return load_vector(advance(table, if_then_else(is_inside, start + shift, 0)), width)[number]
    return advance(table, lane + shift)[()] if is_inside else cast(0, dtype_of(table))


def read_pack(cursors: tuple[Cursor, ...], group: int, starts: Values, width: int) -> Values:
    """The operands' values at each of `width` consecutive places."""
    runs = tuple_map(lambda cursor, start: read_run(cursor, group, start, width), cursors, starts)
    return tuple_map(lambda number: column(runs, number), upto(width))


def offsets(cursors: tuple[Cursor, ...], group: int, place: Values) -> Values:
    return tuple_map(lambda cursor: offset(cursor, group, place), cursors)


def write_pack(cursors: tuple[Cursor, ...], group: int, starts: Values, pack: Values) -> None:
    """Store the operands' values at each of some consecutive places."""
    for number, (cursor, start) in enumerate(zip(cursors, starts)):
        if cursor.kind == VECTOR:
            store_vector(advance(cursor.data, start), column(pack, number))
            continue
        for step, value in enumerate(column(pack, number)):
            advance(advance(cursor.data, start), step * cursor.strides[group][-1])[()] = value


def column(rows: tuple[Values, ...], number: int) -> Values:
    return tuple_map(lambda row: row[number], rows)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)

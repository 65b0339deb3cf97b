"""Moving through operands, in the kernel language. Loops over tuples unroll at compile time."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.primitives.casts import cast
from numbajit.primitives.indexing import blockIdx, threadIdx
from numbajit.primitives.internal import (
    advance,
    call_with,
    dtype_of,
    load_vector,
    multiply_high,
    store_vector,
)

# How an operand is read: an element at a time; several in one access; through shared memory; as
# the value of index(); or as it is, for a number or a raw array.
SCALAR, VECTOR, STAGED, INDEX, FIXED = "scalar", "vector", "staged", "index", "fixed"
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


class Walker(NamedTuple):
    data: Any
    # A tuple of strides for each group of dimensions.
    strides: tuple[tuple[Any, ...], ...]
    kind: str


class Body(NamedTuple):
    """The user's function. If it uses index(), that is the last of the values read for it."""

    function: Any
    uses_index: bool


def evaluate(body: Body, values: Values) -> Any:
    if body.uses_index:
        return call_with("index", int(values[-1]), body.function, values[:-1])
    return call_with("index", None, body.function, values)


def upto(count: int) -> tuple[int, ...]:
    """A range that always unrolls."""
    return tuple(range(count))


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


def offset(walker: Walker, group: int, place: Values) -> Any:
    if walker.kind == FIXED:
        return 0
    total = 0
    for coordinate, stride in zip(place, walker.strides[group]):
        total += coordinate * stride
    return total


def moved(walkers: tuple[Walker, ...], group: int, place: Values) -> tuple[Walker, ...]:
    """The operands, starting from a place in one of their groups of dimensions."""
    result: Values = ()
    for walker in walkers:
        distance = offset(walker, group, place)
        if walker.kind == INDEX:
            walker = Walker(walker.data + distance, walker.strides, INDEX)
        elif walker.kind != FIXED:
            walker = Walker(advance(walker.data, distance), walker.strides, walker.kind)
        result += (walker,)
    return result


def read(walker: Walker, start: Any, further: Any = 0) -> Any:
    """Apart from `start`, a constant `further` becomes part of the instruction."""
    if walker.kind == FIXED:
        return walker.data
    if walker.kind == INDEX:
        return walker.data + start + further
    return advance(advance(walker.data, start), further)[()]


def read_all(walkers: tuple[Walker, ...], group: int, place: Values) -> Values:
    values: Values = ()
    for walker in walkers:
        values += (read(walker, offset(walker, group, place)),)
    return values


def write_all(walkers: tuple[Walker, ...], group: int, place: Values, values: Values) -> None:
    for walker, value in zip(walkers, values):
        advance(walker.data, offset(walker, group, place))[()] = value


def read_run(walker: Walker, group: int, start: Any, width: int) -> Values:
    """`width` consecutive elements along the last dimension of a group."""
    if walker.kind == FIXED:
        return (walker.data,) * width
    stride = walker.strides[group][-1]
    if walker.kind == VECTOR:
        return load_vector(advance(walker.data, start + min(stride, 0) * (width - 1)), width)[
            ::stride
        ]
    values: Values = ()
    for number in upto(width):
        values += (read(walker, start, number * stride),)
    return values


def read_pack(walkers: tuple[Walker, ...], group: int, starts: Values, width: int) -> Values:
    """The operands' values at each of `width` consecutive places."""
    runs: Values = ()
    for walker, start in zip(walkers, starts):
        runs += (read_run(walker, group, start, width),)
    pack: Values = ()
    for number in upto(width):
        pack += (column(runs, number),)
    return pack


def offsets(walkers: tuple[Walker, ...], group: int, place: Values) -> Values:
    found: Values = ()
    for walker in walkers:
        found += (offset(walker, group, place),)
    return found


def write_pack(walkers: tuple[Walker, ...], group: int, starts: Values, pack: Values) -> None:
    """Store the operands' values at each of some consecutive places."""
    for number, (walker, start) in enumerate(zip(walkers, starts)):
        if walker.kind == VECTOR:
            store_vector(advance(walker.data, start), column(pack, number))
            continue
        for step, value in enumerate(column(pack, number)):
            advance(advance(walker.data, start), step * walker.strides[group][-1])[()] = value


def column(rows: tuple[Values, ...], number: int) -> Values:
    items: Values = ()
    for row in rows:
        items += (row[number],)
    return items


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)

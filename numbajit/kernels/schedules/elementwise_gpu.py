"""Elementwise work on a GPU: in packs of adjacent elements, or in tiles if an input lies crosswise."""

from __future__ import annotations

from typing import Any

from numbajit.arrays.view import contiguous_strides
from numbajit.artifact import Static
from numbajit.kernels.schedules import space
from numbajit.kernels.schedules.space import Dimension, Group, Operand, Writer
from numbajit.kernels.schedules.walking import (
    FIXED,
    SCALAR,
    STAGED,
    THREADS,
    VECTOR,
    Axes,
    Body,
    Values,
    Walker,
    block_coordinates,
    column,
    coordinates,
    evaluate,
    moved,
    offset,
    read,
    read_run,
    thread_number,
    upto,
    write_all,
    write_vector,
)
from numbajit.kernels.signature import as_tuple
from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import advance, dtype_of
from numbajit.primitives.memory import shared_memory
from numbajit.primitives.sync import syncthreads
from numbajit.runtime.plan import ALIGNMENT, Step

# A thread needs about this many bytes in flight for the memory system to stay busy.
BYTES_IN_FLIGHT = 32
MOST_ELEMENTS_PER_THREAD = 16
# Wider packs that are read element by element touch too many cache lines in each instruction.
WIDEST_GATHER = 4
# Past this many operations in a thread, more copies of the function only slow the compiler.
_MOST_OPERATIONS = 2000
_MOST_TILE_BYTES = 40 << 10
TILE_ELEMENTS = 2048
# How often a pack crosses from one row into the next.
NEVER, ONCE, OFTEN = "never", "once", "often"


def _places(axes: Axes, position: Any, width: int, crossing: str) -> tuple[Values, ...]:
    """The coordinates of a pack's first element, of its first and last, or of each."""
    places: Values = ()
    for number in (
        (0,) if crossing == NEVER else (0, width - 1) if crossing == ONCE else upto(width)
    ):
        places += (coordinates(axes, position + number),)
    return places


def _start(walker: Walker, position: Any, place: Values) -> Any:
    # An operand with a single stride is laid out as the loop is, and needs no coordinates.
    return offset(
        walker, 0, (position,) if walker.kind != FIXED and len(walker.strides[0]) == 1 else place
    )


def _read_pack(
    walker: Walker, axes: Axes, position: Any, places: tuple[Values, ...], width: int
) -> Values:
    first = _start(walker, position, places[0])
    if len(places) == 1 or walker.kind == FIXED or len(walker.strides[0]) == 1:
        return read_run(walker, 0, first, width)
    stride, values = walker.strides[0][-1], ()
    for number in upto(width):
        if len(places) == width:
            at = offset(walker, 0, places[number])
        else:
            next_row = offset(walker, 0, places[1]) - (width - 1) * stride
            in_first_row = number < axes.divisors[-1].extent - places[0][-1]
            at = if_then_else(in_first_row, first, next_row) + number * stride
        values += (read(walker, at),)  # type: ignore[assignment]
    return values


def _compute_packs(
    body: Body,
    sources: Values,
    targets: Values,
    axes: Axes,
    positions: Values,
    width: int,
    crossing: str,
) -> None:
    # Every load comes before any store, so that all are in flight together.
    loaded: Values = ()
    for position in positions:
        places, packs = _places(axes, position, width, crossing), ()
        for source in sources:
            packs += (_read_pack(source, axes, position, places, width),)  # type: ignore[assignment]
        loaded += ((places[0], packs),)
    for position, (place, packs) in zip(positions, loaded):
        results: Values = ()
        for number in upto(width):
            results += (as_tuple(evaluate(body, column(packs, number))),)
        for number, target in enumerate(targets):
            if width == 1:
                advance(target.data, _start(target, position, place))[()] = results[0][number]
            else:
                write_vector(target, _start(target, position, place), column(results, number))


@unroll(1)
def _compute_rest(body: Body, sources: Values, targets: Values, axes: Axes, position: Any) -> None:
    while position < axes.size:
        _compute_packs(body, sources, targets, axes, (position,), 1, NEVER)
        position += THREADS


def in_packs(
    body: Body,
    sources: Values,
    targets: Values,
    blocks: Axes,
    axes: Axes,
    width: int,
    packs: int,
    crossing: str,
) -> None:
    start, thread = (
        block_coordinates(blocks)[0] * (THREADS * packs * width),
        thread_number(axes.size),
    )
    if start + THREADS * packs * width > axes.size:
        _compute_rest(body, sources, targets, axes, start + thread)
        return
    positions: Values = ()
    for pack in upto(packs):
        positions += (start + (pack * THREADS + thread) * width,)
    _compute_packs(body, sources, targets, axes, positions, width, crossing)


def _spots(thread: Any, fast: int, slow: int) -> tuple[Values, ...]:
    """A thread's places in a tile, such that neighbouring threads are neighbours along `fast`."""
    spots: Values = ()
    for step in upto(fast * slow // THREADS):
        spots += ((thread % fast + step * THREADS % fast, thread // fast + step * THREADS // fast),)
    return spots


def in_tiles(
    body: Body,
    sources: Values,
    targets: Values,
    blocks: Axes,
    across: Axes,
    down: Axes,
    wide: int,
    high: int,
) -> None:
    """The targets lie along `across`, and the staged sources along `down`."""
    block, thread = block_coordinates(blocks), thread_number(blocks.size)
    sources, targets = moved(sources, 0, block[:-2]), moved(targets, 0, block[:-2])
    top, left = block[-2] * high, block[-1] * wide

    def fetch(source: Walker, x: Any, y: Any) -> Any:
        # Clamping rather than branching at the edges keeps all the loads in flight together.
        along = offset(source, 1, coordinates(across, min(left + x, across.size - 1)))
        return read(
            source, along + offset(source, 2, coordinates(down, min(top + y, down.size - 1)))
        )

    spots, held = _spots(thread, wide, high), ()
    for source in sources:
        values: Any = ()
        if source.kind == STAGED:
            # The padding puts each row in different banks.
            dtype = dtype_of(source.data)
            values = shared_memory((high, wide + max(1, 4 // dtype.itemsize)), dtype)
            for y, x in _spots(thread, high, wide):
                values[y, x] = fetch(source, x, y)
        else:
            for x, y in spots:
                values += (fetch(source, x, y),)
        held += (values,)  # type: ignore[assignment]
    syncthreads()
    for number, (x, y) in enumerate(spots):
        if (left + x < across.size) & (top + y < down.size):
            inputs: Values = ()
            for source, values in zip(sources, held):
                inputs += (values[y, x] if source.kind == STAGED else values[number],)
            row = moved(targets, 2, coordinates(down, top + y))
            write_all(row, 1, coordinates(across, left + x), as_tuple(evaluate(body, inputs)))


def schedule(
    body: Body, dimensions: Group, operands: list[Operand], targets: int, operations: int
) -> Step:
    """The last `targets` operands are the outputs."""
    sources = len(operands) - targets
    most = max(
        1,
        min(
            MOST_ELEMENTS_PER_THREAD,
            space.power_of_two_from(_MOST_OPERATIONS // (2 * operations + 2)),
        ),
    )
    by_size = sorted(
        range(len(operands)), key=lambda k: -space.footprint(dimensions, k) * operands[k].itemsize
    )
    for number in (k for k in by_size if k < sources and operands[k].kind == SCALAR):
        if groups := _crosswise_groups(dimensions, number, operands[number].itemsize):
            return _tiles(body, *groups, operands, sources, number, most)
    return _packs(body, dimensions, operands, sources, most)


def _packs(body: Body, dimensions: Group, operands: list[Operand], sources: int, most: int) -> Step:
    inner, arrays = (
        dimensions[-1],
        [k for k, operand in enumerate(operands) if operand.kind == SCALAR],
    )
    dense = contiguous_strides([dimension.extent for dimension in dimensions])

    def is_flat(k: int) -> bool:
        return all(
            d.strides[k] == inner.strides[k] * stride
            for d, stride in zip(dimensions, dense, strict=True)
        )

    def is_vector(k: int, width: int) -> bool:
        stride = inner.strides[k]
        rows_align = inner.extent % width == 0 and all(
            d.strides[k] % width == 0 for d in dimensions[:-1]
        )
        starts_aligned = not operands[k].misalignment(width, min(stride, 0) * (width - 1))
        return (
            stride in ((1, -1) if k < sources else (1,))
            and starts_aligned
            and (is_flat(k) or rows_align)
        )

    def gathers(k: int, width: int) -> bool:
        repeats = inner.strides[k] == 0 and (is_flat(k) or inner.extent % width == 0)
        return not (repeats or is_vector(k, width))

    width = min(most, ALIGNMENT // max(operands[k].itemsize for k in arrays))
    while width > WIDEST_GATHER and any(gathers(k, width) for k in arrays):
        width //= 2
    while width > 1 and not all(is_vector(k, width) for k in range(sources, len(operands))):
        width //= 2
    is_whole = len(dimensions) == 1 or inner.extent % width == 0
    crossing = NEVER if is_whole else ONCE if inner.extent >= width else OFTEN
    count = space.size(dimensions)
    streamed = [k for k in arrays if k < sources and space.footprint(dimensions, k) == count]
    read_bytes = width * (sum(operands[k].itemsize for k in streamed) or operands[-1].itemsize)
    packs = min(most // width, space.power_of_two_from(space.ceiling(BYTES_IN_FLIGHT, read_bytes)))

    writer = Writer(dimensions, operands)
    walkers = tuple(
        writer.walker(
            k,
            [[inner] if is_flat(k) else dimensions],
            VECTOR if k in arrays and width > 1 and is_vector(k, width) else None,
            fast=[0],
        )
        for k in range(len(operands))
    )
    blocks = space.ceiling(count, THREADS * packs * width)
    layout = (
        writer.axes([blocks]),
        writer.axes_of(dimensions),
        Static(width),
        Static(packs),
        crossing,
    )
    return writer.step(
        in_packs, (body, walkers[:sources], walkers[sources:], *layout), blocks, THREADS
    )


def _crosswise_groups(
    dimensions: Group, operand: int, itemsize: int
) -> tuple[Group, Group, Group] | None:
    """The (batch, across, down) of a tiling, if walking the output in order would scatter an input."""

    def pace(dimension: Dimension) -> float:
        return space.pace(dimension, [operand])

    fastest = min(dimensions, key=pace)
    if fastest is dimensions[-1] and fastest.extent * itemsize >= 64:
        return None
    rest = list(dimensions)
    across = [rest.pop()]
    # Stop short of the input's fastest dimension, once a row of the tile is of some length.
    while rest and space.size(across) < (8 if rest[-1] is fastest else 32):
        across.insert(0, rest.pop())
    longest = max(abs(dimension.strides[operand]) for dimension in across)
    down: Group = []
    for dimension in sorted(rest, key=pace):
        if space.size(down) >= 32 or pace(dimension) >= (float("inf") if down else longest):
            break
        down.insert(0, dimension)
    batch = [dimension for dimension in rest if not any(dimension is chosen for chosen in down)]
    return (
        (batch, across, down) if down and space.size(across) * space.size(down) >= THREADS else None
    )


def _tiles(
    body: Body,
    batch: Group,
    across: Group,
    down: Group,
    operands: list[Operand],
    sources: int,
    leader: int,
    most: int,
) -> Step:
    def lies_down(k: int) -> bool:
        return operands[k].kind == SCALAR and 0 < abs(down[-1].strides[k]) < max(
            abs(d.strides[k]) for d in across
        )

    staged = [k for k in range(sources) if k == leader or lies_down(k)]
    elements = min(THREADS * most, TILE_ELEMENTS * max(1, 4 // operands[leader].itemsize))
    # Twice, because a narrow tile's padding can be as wide as the tile.
    while 2 * elements * sum(operands[k].itemsize for k in staged) > _MOST_TILE_BYTES:
        if elements > THREADS:
            elements //= 2
        else:
            staged.pop()
    wide, high = _tile_shape(space.size(across), space.size(down), elements)
    writer = Writer(batch + across + down, operands)
    counts = [
        *(d.extent for d in batch),
        space.ceiling(space.size(down), high),
        space.ceiling(space.size(across), wide),
    ]
    walkers = tuple(
        writer.walker(k, [batch, across, down], STAGED if k in staged else None, fast=[1, 2])
        for k in range(len(operands))
    )
    blocks = writer.axes(counts)
    layout = blocks, writer.axes_of(across), writer.axes_of(down), Static(wide), Static(high)
    return writer.step(
        in_tiles, (body, walkers[:sources], walkers[sources:], *layout), blocks.size, THREADS
    )


def _tile_shape(width: int, height: int, elements: int) -> tuple[int, int]:
    """As square as the extents allow."""
    wide = min(space.power_of_two_from(width), 1 << elements.bit_length() // 2)
    high = min(space.power_of_two_from(height), elements // wide)
    return max(min(space.power_of_two_from(width), elements // high), THREADS // high), high

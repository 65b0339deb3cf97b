"""Elementwise work on a GPU: each thread takes packs of adjacent elements."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.arrays.view import contiguous_strides
from numbajit.primitives.casts import cast
from numbajit.primitives.control import if_then_else, unroll
from numbajit.primitives.internal import dtype_of, tuple_map
from numbajit.request import Static
from numbajit.runtime.plan import ALIGNMENT, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.gpu import transpose
from numbajit.schedules.indexing import (
    FIXED,
    SCALAR,
    THREADS,
    VECTOR,
    Axes,
    Cursor,
    Values,
    block_coordinates,
    coordinates,
    offset,
    read,
    read_run,
    thread_number,
    upto,
    write_pack,
)
from numbajit.schedules.loop_nest import Group, LoopNest, Operand, StepWriter, ceiling
from numbajit.schedules.program import Program, outputs_for_pack

# A thread needs about this many bytes in flight for the memory system to stay busy.
BYTES_IN_FLIGHT = 32
MOST_ELEMENTS_PER_THREAD = 16
# Wider packs that are read element by element touch too many cache lines in each instruction.
WIDEST_GATHER = 4
# Rows of a multiple of this length are whole packs, whose elements share their row's values.
_SHARING_WIDTH = 8
# Most of a stencil's loads are off alignment, and narrow packs make each touch few cache lines.
_STENCIL_WIDTH, _STENCIL_PACKS = 2, 4
# A stencil's packs lie a multiple of this many elements apart, so that stores fill whole sectors.
_STENCIL_ROUNDING = 32
# How often a pack crosses from one row into the next. With PAIRS it holds whole rows of two, as
# where arrays are interleaved, and only the last two coordinates differ.
NEVER, ONCE, OFTEN, PAIRS = "never", "once", "often", "pairs"


def _places(axes: Axes, position: Any, width: int, crossing: str) -> tuple[Values, ...]:
    """The coordinates of a pack's first element, of its first and last, or of each."""
    if crossing == PAIRS:
        first = coordinates(axes, position)
        return tuple_map(lambda n: (*first[:-2], first[-2] + n // 2, n % 2), upto(width))
    numbers = (0,) if crossing == NEVER else (0, width - 1) if crossing == ONCE else upto(width)
    return tuple_map(lambda number: coordinates(axes, position + number), numbers)


def _start(cursor: Cursor, position: Any, place: Values) -> Any:
    # An operand with a single stride is laid out as the loop is, and needs no coordinates.
    return offset(
        cursor, 0, (position,) if cursor.kind != FIXED and len(cursor.strides[0]) == 1 else place
    )


def _read_pack(
    cursor: Cursor, axes: Axes, position: Any, places: tuple[Values, ...], width: int
) -> Values:
    first = _start(cursor, position, places[0])
    if len(places) == 1 or cursor.kind == FIXED or len(cursor.strides[0]) == 1:
        return read_run(cursor, 0, first, width)
    stride, values = cursor.strides[0][-1], ()
    for number in upto(width):
        if len(places) == width:
            at = offset(cursor, 0, places[number])
        else:
            next_row = offset(cursor, 0, places[1]) - (width - 1) * stride
            in_first_row = number < axes.divisors[-1].extent - places[0][-1]
            at = if_then_else(in_first_row, first, next_row) + number * stride
        values += (read(cursor, at),)  # type: ignore[assignment]
    return values


def computed_packs(
    program: Program, sources: Values, axes: Axes, positions: Values, width: int, crossing: str
) -> Values:
    """For each pack: its position, its coordinates, and its elements' outputs."""

    def load(position: Any) -> Values:
        places = _places(axes, position, width, crossing)
        runs = tuple_map(lambda source: _read_pack(source, axes, position, places, width), sources)
        return position, places[0], runs

    def compute(loaded: Values) -> Values:
        return loaded[0], loaded[1], outputs_for_pack(program, loaded[2], width)

    return tuple_map(compute, tuple_map(load, positions))


def _compute_packs(
    program: Program,
    sources: Values,
    targets: Values,
    axes: Axes,
    positions: Values,
    width: int,
    crossing: str,
) -> None:
    def store(position: Any, place: Values, results: Values) -> None:
        starts = tuple_map(lambda target: _start(target, position, place), targets)
        write_pack(targets, 0, starts, results)

    # Every load comes before any store, so that all are in flight together.
    for computed in computed_packs(program, sources, axes, positions, width, crossing):
        store(*computed)


@unroll(1)
def _compute_rest(
    program: Program, sources: Values, targets: Values, axes: Axes, position: Any
) -> None:
    while position < axes.size:
        _compute_packs(program, sources, targets, axes, (position,), 1, NEVER)
        position += THREADS


def in_packs(
    program: Program,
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
        _compute_rest(program, sources, targets, axes, start + thread)
        return
    positions = tuple_map(lambda pack: start + (pack * THREADS + thread) * width, upto(packs))
    _compute_packs(program, sources, targets, axes, positions, width, crossing)


@unroll(1)
def in_bands(
    program: Program,
    sources: Values,
    targets: Values,
    blocks: Axes,
    axes: Axes,
    width: int,
    packs: int,
    crossing: str,
    apart: int,
) -> None:
    """A thread's packs lie about a row apart, so that a stencil finds its inputs in the cache."""
    band, part = block_coordinates(blocks)
    column = (part * THREADS + thread_number(apart)) * width
    if column >= apart:
        return
    first = band * packs * apart + column
    if first + (packs - 1) * apart + width <= axes.size:
        positions = tuple_map(lambda pack: first + pack * apart, upto(packs))
        _compute_packs(program, sources, targets, axes, positions, width, crossing)
        return
    for number in range(packs * width):
        position = first + cast(number // width, dtype_of(apart)) * apart + number % width
        if position < axes.size:
            _compute_packs(program, sources, targets, axes, (position,), 1, NEVER)


def _is_stencil(dimensions: Group, sources: list[Operand]) -> bool:
    """Whether an array is also read one row further on."""
    if len(dimensions) < 2 or dimensions[-1].extent < THREADS:
        return False
    starts = {(o.value.slot, o.value.offset): k for k, o in enumerate(sources) if o.kind == SCALAR}
    steps = dimensions[-2].strides
    return any(steps[k] and (slot, at + steps[k]) in starts for (slot, at), k in starts.items())


def schedule(nest: LoopNest) -> Step:
    most = min(MOST_ELEMENTS_PER_THREAD, nest.most_copies)
    for number in nest.leaders:
        if axes := transpose.tile_axes_for(nest.kept, number, nest.operands[number].itemsize):
            return transpose.schedule(nest, axes, most)
    return _packs(nest, most)


class Packs(NamedTuple):
    """How many elements a pack has, and how many packs each thread takes."""

    width: int
    each: int
    crossing: str
    is_stencil: bool
    cursors: list[Cursor]


def packs_for(writer: StepWriter, most: int, widest: int = ALIGNMENT) -> Packs:
    nest = writer.nest
    dimensions, operands, sources = nest.kept, nest.operands, nest.sources
    inner = dimensions[-1]
    arrays = [k for k, operand in enumerate(operands) if operand.kind == SCALAR]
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

    def has_narrow_lookups(width: int) -> bool:
        wide = loop_nest.wide_lookups(operands, dimensions, width)
        return any(inner.strides[k] and k not in wide for k in lanes)

    # Indices and other values that a whole pack shares do not limit its width.
    lanes = {k: operands[o.lane.table].value.dtype for k, o in enumerate(operands) if o.lane}
    are_shared = lanes or not inner.extent % _SHARING_WIDTH
    sizes = [operands[k].itemsize for k in arrays if inner.strides[k] or not are_shared]
    sizes += (dtype.itemsize for dtype in lanes.values())
    width = min(most, widest, ALIGNMENT // max(sizes, default=4))
    while width > WIDEST_GATHER and (
        any(gathers(k, width) for k in arrays) or has_narrow_lookups(width)
    ):
        width //= 2
    while width > 1 and not all(is_vector(k, width) for k in range(sources, len(operands))):
        width //= 2
    if is_stencil := _is_stencil(dimensions, operands[:sources]):
        width = min(width, _STENCIL_WIDTH)
    is_whole = len(dimensions) == 1 or inner.extent % width == 0
    crossing = NEVER if is_whole else ONCE if inner.extent >= width else OFTEN
    if not is_whole and inner.extent == 2 and not dimensions[-2].extent % (width // 2):
        crossing = PAIRS
    count = loop_nest.size(dimensions)
    streamed = [k for k in arrays if k < sources and loop_nest.footprint(dimensions, k) == count]
    read_bytes = width * (sum(operands[k].itemsize for k in streamed) or (4, *sizes)[-1])
    packs = min(most // width, loop_nest.power_of_two_from(ceiling(BYTES_IN_FLIGHT, read_bytes)))
    kinds = {k: VECTOR for k in arrays if width > 1 and is_vector(k, width)}
    kinds |= loop_nest.wide_lookups(operands, dimensions, width)
    cursors = [
        writer.cursor(k, [[inner] if is_flat(k) else dimensions], kinds.get(k), [0])
        for k in range(len(operands))
    ]
    return Packs(width, packs, crossing, is_stencil, cursors)


def _packs(nest: LoopNest, most: int) -> Step:
    writer = StepWriter(nest)
    width, packs, crossing, is_stencil, cursors = packs_for(writer, most)
    axes, inner = writer.axes_of(nest.kept), nest.kept[-1]
    if is_stencil:
        packs = min(_STENCIL_PACKS, most // width)
        apart = inner.extent + -inner.extent % _STENCIL_ROUNDING
        bands = writer.axes([ceiling(axes.size, packs * apart), ceiling(apart, THREADS * width)])
        grid = bands, axes, Static(width), Static(packs), crossing, apart
        return writer.step(in_bands, cursors, grid, bands.size, THREADS)
    blocks = writer.axes([ceiling(axes.size, THREADS * packs * width)])
    shares = Static(width), Static(packs), crossing
    return writer.step(in_packs, cursors, (blocks, axes, *shares), blocks.size, THREADS)

"""Adds the operations on tiles to the graph, with NumPy's broadcasting and result types."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.values import (
    Constant,
    Number,
    Tuple,
    Value,
    describe,
    is_number,
    known,
)
from numbajit.compiler.ir.graph import Graph, Jump, Operand, Raise, Variable
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import assign_as
from numbajit.primitives.records import INTERCEPTOR
from numbajit.tile.frontend import indexing
from numbajit.tile.frontend.context import TileContext
from numbajit.tile.frontend.values import (
    TileRef,
    Window,
    as_window,
    is_tile_like,
    is_vector,
    is_window,
    lengths_of,
)
from numbajit.tile.ir import Access, AccessTerm, MapOperand, Sizes, TileMap, TileType

Shape = tuple[Sizes, tuple[Value, ...]]


def tile_of(context: TileContext, value: Value) -> TileRef:
    """A view is read here, and a number becomes a tile of no axes."""
    if indexing.is_table(value):
        value = indexing.whole_window(context, value).packed()  # type: ignore[arg-type]
    if is_window(value):
        return load(context, as_window(value))
    if is_vector(value):
        items = value.items[0].items  # type: ignore[attr-defined]
        places = iota(context, len(items), Constant(len(items))).packed()
        return mapped(context, _chosen, [places, *items])[0]
    if is_tile_like(value):
        return TileRef(value.items[0].operand, lengths_of(value))  # type: ignore[attr-defined]
    if not is_number(value):
        raise error(TypeError, f"Expected a tile, got {describe(value)}.")
    return filled(context, value, context.builder.type_of(value)[0], ((), ()))


def _chosen(place: int, first: Any, *rest: Any) -> Any:
    for at, item in enumerate(rest):
        first = if_then_else(place == at + 1, item, first)
    return first


def iota(context: TileContext, size: int, length: Value) -> TileRef:
    [handle] = context.emit("iota", None, [], [TileType(dtypes.int64, (size,))])
    return TileRef(handle, (length,))


def finished(context: TileContext, tile: TileRef) -> Value:
    """As in NumPy, a result with no axes is a number."""
    if tile.sizes:
        return tile.packed()
    parts = [tile.dtype.real] * (2 if tile.dtype.kind == "c" else 1)
    return Number(tile.dtype, tuple(context.emit("item", None, [tile.handle], parts)))


def viewed(context: TileContext, tile: TileRef, axes: Sequence[int | None]) -> TileRef:
    """None is a new axis. An axis that is left out has the size 1."""
    if list(axes) == list(range(len(tile.sizes))):
        return tile
    sizes = tuple(1 if axis is None else tile.sizes[axis] for axis in axes)
    [handle] = context.emit("view", tuple(axes), [tile.handle], [TileType(tile.dtype, sizes)])
    return TileRef(
        handle, tuple(Constant(1) if axis is None else tile.lengths[axis] for axis in axes)
    )


def with_rank(context: TileContext, tile: TileRef, rank: int, after: int = 0) -> TileRef:
    own = range(len(tile.sizes))
    return viewed(context, tile, [*[None] * (rank - len(own) - after), *own, *[None] * after])


def require_match(context: TileContext, first: tuple[int, Value], other: tuple[int, Value]) -> None:
    """Two axes, as a size and a length, must be equally long."""
    if first[0] != other[0]:
        if any(context.formula(context.operand(length)) is None for _, length in (first, other)):
            raise error(
                ValueError,
                f"Axes of the sizes {first[0]} and {other[0]} meet, and a length is known only at "
                "run time. Check the slices, or cut both with one loop over jit.tiles().",
            )
        raise error(
            ValueError,
            f"The shapes do not match: an axis of size {first[0]} meets one of size {other[0]}. "
            "Check the order of the slices, and the arrays' shapes.",
        )
    context.require_equal(first[1], other[1])


def broadcast(context: TileContext, shapes: Sequence[Shape]) -> Shape:
    axes = []
    for at in range(-max((len(sizes) for sizes, _ in shapes), default=0), 0):
        given = [(sizes[at], lengths[at]) for sizes, lengths in shapes if len(sizes) >= -at]
        first, *others = [x for x in given if (x[0], known(x[1])) != (1, 1)] or [given[0]]
        for other in others:
            require_match(context, first, other)
        axes.append(first)
    return tuple(size for size, _ in axes), tuple(length for _, length in axes)


def fitted(context: TileContext, tile: TileRef, shape: Shape) -> TileRef:
    """A tile with the rank of a shape, to which it must broadcast."""
    rank, extra = len(shape[0]), max(len(tile.sizes) - len(shape[0]), 0)
    if all(known(length) == 1 for length in tile.lengths[:extra]):
        tile = viewed(context, tile, range(extra, len(tile.sizes)))
    if broadcast(context, [shape, (tile.sizes, tile.lengths)])[0] != shape[0]:
        raise error(ValueError, f"A tile of sizes {tile.sizes} does not fit sizes {shape[0]}.")
    return with_rank(context, tile, rank)


@contextlib.contextmanager
def _on_the_side(context: TileContext) -> Iterator[Graph]:
    """Evaluate scalar code into a graph that is thrown away."""
    evaluator, builder = context.evaluator, context.builder
    outer = builder.graph, builder.block, evaluator.ambient
    builder.graph = Graph()
    builder.block = builder.graph.blocks[0]
    evaluator.ambient = {k: v for k, v in evaluator.ambient.items() if k != INTERCEPTOR}
    try:
        yield builder.graph
    finally:
        builder.graph, builder.block, evaluator.ambient = outer


def unknown_number(dtype: DType) -> Number:
    return Number(dtype, tuple(Variable(dtype.real) for _ in range(1 + (dtype.kind == "c"))))


def mapped(
    context: TileContext,
    function: Any,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] | None = None,
    shape: Shape | None = None,
) -> list[TileRef]:
    """A scalar function's results at each element of its broadcast arguments, or of `shape`."""
    tiles: dict[Value, TileRef] = {}

    def read(value: Value) -> None:
        if is_tile_like(value) or indexing.is_table(value) or is_vector(value):
            tiles[value] = tiles.get(value) or tile_of(context, value)
        elif type(value) is Tuple:
            for item in value.items:
                read(item)

    read(given := Tuple((*arguments, *(keywords or {}).values())))
    sizes, lengths = shape or broadcast(context, [(x.sizes, x.lengths) for x in tiles.values()])
    operands = [*map(context.operand, lengths)]

    def template(value: Value) -> Value:
        first = len(operands)
        if value in tiles:
            operands.append(fitted(context, tiles[value], (sizes, lengths)).handle)
            return MapOperand(first)
        if isinstance(value, Number) and any(isinstance(x, Variable) for x in value.parts):
            operands.extend(value.parts)
            return MapOperand(first, value)
        return value.with_members([*map(template, value.items)]) if type(value) is Tuple else value

    detail = TileMap(Constant(function), template(given), tuple(keywords or ()), False)  # type: ignore[arg-type]
    with _on_the_side(context) as graph:
        samples = [
            unknown_number(x.type.dtype) if type(x.type) is TileType else x for x in operands
        ]
        results = detail.call(context.evaluator, samples)
    types = [TileType(context.builder.type_of(result)[0], sizes) for result in results]
    detail = detail._replace(is_guarded=_is_unsafe(graph))
    return [TileRef(handle, lengths) for handle in context.emit("map", detail, operands, types)]


def _is_unsafe(graph: Graph) -> bool:
    """Whether scalar code may fail, loop or read memory."""
    seen = set()
    for block in graph.blocks:
        seen.add(block)
        end = block.terminator
        if isinstance(end, Raise) or (isinstance(end, Jump) and end.target in seen):
            return True
        if any(step.name == "load" or step.has_effect for step in block.operations):
            return True
    return False


def filled(context: TileContext, value: Value, dtype: DType, shape: Shape) -> TileRef:
    """A number or a tile, converted as by an assignment, and broadcast."""
    return mapped(context, assign_as, [value, Constant(dtype)], shape=shape)[0]


def converted(context: TileContext, tile: TileRef, dtype: DType) -> TileRef:
    if tile.dtype is dtype:
        return tile
    return filled(context, tile.packed(), dtype, (tile.sizes, tile.lengths))


def access_to(
    context: TileContext, window: Window, indices: Sequence[tuple[int, Value]], is_adjacent: bool
) -> tuple[Access, list[Operand], Shape]:
    window = indexing.with_sizes(context, window, [at for at, _ in indices])
    tiles = {}
    for at, index in indices:
        tile = tile_of(context, index)
        if not tile.dtype.is_integer or window.form.axes[at].source is None:
            raise error(
                IndexError,
                f"An index tile must hold integers, got {tile.dtype}. For a mask, use np.where().",
            )
        [tiles[at]] = mapped(context, indexing.from_start, [tile.packed(), window.lengths[at]])
    own = broadcast(context, [(tile.sizes, tile.lengths) for tile in tiles.values()])
    plain = [at for at in range(len(window.lengths)) if at not in tiles]
    # The indices' axes stand where the indices do, or in front if something separates those.
    first = min(tiles) if tiles and is_adjacent else 0
    sizes, lengths = (
        [window.form.axes[at].size or 1 for at in plain],
        [window.lengths[at] for at in plain],
    )
    sizes[first:first], lengths[first:first] = own
    terms, handles = [AccessTerm(None)] * len(window.starts), {}
    for at, (source, step, _) in enumerate(window.form.axes):
        if at in tiles and source is not None:
            terms[source] = AccessTerm(None, step, is_gathered=True)
            handles[source] = with_rank(context, tiles[at], len(sizes), len(plain) - first).handle
        elif source is not None:
            place = plain.index(at)
            terms[source] = AccessTerm(place + len(own[0]) * (place >= first), step)
    operands = [*indexing.start_operands(context, window), *map(context.operand, lengths)]
    operands += [handles[source] for source in sorted(handles)]
    return (
        Access(window.form.array, tuple(sizes), tuple(terms)),
        operands,
        (tuple(sizes), tuple(lengths)),
    )


def load(
    context: TileContext, window: Window, indices: Sequence[Any] = (), is_adjacent: bool = True
) -> TileRef:
    access, operands, (sizes, lengths) = access_to(context, window, indices, is_adjacent)
    [handle] = context.emit("load", access, operands, [TileType(window.form.dtype, sizes)])
    return TileRef(handle, lengths)

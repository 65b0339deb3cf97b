"""Cutting layouts into tiles, repeating tiles, and sharing them among threads."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.cute import drawing, shapes
from numbajit.cute.algebra import A, by_mode, compose, fill_in, right_inverse
from numbajit.cute.integers import integer
from numbajit.cute.layouts import (
    ComposedLayout,
    Layout,
    arranged,
    cosize,
    joined,
    offsets_of,
    plain,
    size,
)
from numbajit.cute.shapes import Shape, are_same, text, top_level
from numbajit.errors import error
from numbajit.primitives.records import staged

_MOST_DRAWN = 1 << 16


def _divide(layout: Layout, tile: Layout) -> Layout:
    return compose(layout, joined([tile, fill_in(tile, size(layout), exactly=True)]))


def _repeat(tile: Layout, places: Layout) -> Layout:
    room = fill_in(tile, size(tile) * cosize(places), exactly=False)
    return joined([tile, compose(room, places)])


def _unzipped(layout: Layout, tiler: Any) -> tuple[Layout, Layout]:
    """All the first halves of the modes that a tiler has split, and all the second ones."""
    if tiler is None:
        return layout, Layout(1, 0)
    if not isinstance(tiler, tuple | list):
        first, second = layout._modes
        return first, second
    halves = list(map(_unzipped, modes := layout._modes, tiler))
    return joined(h[0] for h in halves), joined([*(h[1] for h in halves), *modes[len(tiler) :]])


def _divided(layout: Any, tiler: Any, name: str) -> tuple[Layout, Layout]:
    return _unzipped(by_mode(_divide, arranged(layout, name)._plain, tiler), tiler)


@staged
def logical_divide(layout: A, tiler: Any) -> A:
    """Split into (tile, rest), or with a tuple for a tiler, split each mode in that way.

    The rest rounds up, so the last tiles overhang a shape that the tiler does not divide.
    """
    whole = arranged(layout, "logical_divide")._plain
    return layout._around(by_mode(_divide, whole, tiler))


@staged
def zipped_divide(layout: A, tiler: Any) -> A:
    """Like `logical_divide`, gathered as ((tile modes), (rest modes))."""
    halves = _divided(layout, tiler, "zipped_divide")
    return layout._around(joined(halves))


@staged
def tiled_divide(layout: A, tiler: Any) -> A:
    """Like `logical_divide`, gathered as ((tile modes), rest modes...)."""
    tile, rest = _divided(layout, tiler, "tiled_divide")
    return layout._around(joined([tile, *rest._modes]))


@staged
def flat_divide(layout: A, tiler: Any) -> A:
    """Like `logical_divide`, gathered as (tile modes..., rest modes...)."""
    tile, rest = _divided(layout, tiler, "flat_divide")
    return layout._around(joined([*tile._modes, *rest._modes]))


@staged
def logical_product(block: A, tiler: Any) -> A:
    """(block, copies): `block`, repeated in the pattern of `tiler`."""
    whole = arranged(block, "logical_product")._plain
    return block._around(by_mode(_repeat, whole, tiler))


def _paired_modes(block: Any, tiler: Any, name: str) -> list[tuple[Layout, Layout]]:
    given = arranged(block, name)._plain._modes, plain(tiler, f"The tiler of {name}()")._modes
    count = max(map(len, given))
    tile, places = (joined([*modes, *[Layout(1, 0)] * (count - len(modes))]) for modes in given)
    return list(zip(tile._modes, _repeat(tile, places)[1]._modes, strict=True))


@staged
def blocked_product(block: A, tiler: Layout) -> A:
    """Copies of `block` side by side along each mode, in the pattern of `tiler`."""
    pairs = _paired_modes(block, tiler, "blocked_product")
    return block._around(joined(map(joined, pairs)))


@staged
def raked_product(block: A, tiler: Layout) -> A:
    """Copies of `block` interleaved along each mode, in the pattern of `tiler`."""
    pairs = _paired_modes(block, tiler, "raked_product")
    return block._around(joined(joined(pair[::-1]) for pair in pairs))


class ThreadValueLayout(Layout):
    """Maps (thread, value) to an index into a tile. It knows the tile, so that it can draw it."""

    tiler: Shape

    def __eq__(self, other: object) -> Any:
        # Equal constants share their kernels, which would then have the other's tile.
        if isinstance(other, ThreadValueLayout) and not are_same(self.tiler, other.tiler):
            return False
        return super().__eq__(other)

    def __hash__(self) -> int:
        return super().__hash__()

    def _drawn(self, title: str) -> str | None:
        """The tile as a grid, with the thread and the value that own each element."""
        threads, (height, *others) = size(self, 0), shapes.sizes_of(self.tiler)
        if size(self) > _MOST_DRAWN:
            return None
        owners = {at: divmod(n, threads) for n, at in reversed(list(enumerate(offsets_of(self))))}
        height, width = (height, size(tuple(others))) if others else (1, height)

        def cell(row: int, column: int) -> drawing.Cell:
            if (owner := owners.get(row + column * height)) is None:
                return "", None
            return f"T{owner[1]}<br>V{owner[0]}", owner[1] * 7  # neighbours get distant colours

        return drawing.grid(f"{self} over a tile of {text(self.tiler)}", height, width, cell)


class Tiling(NamedTuple):
    tiler: Shape
    layout_tv: ThreadValueLayout

    def _repr_html_(self) -> str | None:
        return self.layout_tv._repr_html_()


def numbering(layout: Any, what: str) -> Layout:
    """The inverse of a layout that must number its elements from 0 without gaps."""
    inverse = right_inverse(plain(layout, what))
    if not are_same(size(inverse), size(layout)):
        raise error(
            ValueError,
            f"{what}, {layout}, must be constant, and give each number from 0 to its size once. "
            "Make it with make_ordered_layout.",
        )
    return inverse


@staged
def make_layout_tv(thr_layout: Layout, val_layout: Layout) -> Tiling:
    """The tile that threads cover with a patch of values each, and its thread-value layout."""
    numbering(thr_layout, "The thread layout")
    numbering(val_layout, "The value layout")
    owners = raked_product(thr_layout, val_layout)
    threads, values = size(thr_layout), size(val_layout)
    layout = compose(right_inverse(owners), Layout((threads, values), (1, threads)))
    tiler = shapes.sizes_of(owners.shape)
    return Tiling(tiler, ThreadValueLayout(layout.shape, layout.stride, tiler))


def _projected(items: Any, projection: Any) -> Any:
    if projection is None:
        return items
    if len(top_level(projection)) != len(top_level(items)):
        raise error(ValueError, f"proj={text(projection)} needs an item for each of {text(items)}.")
    pairs = zip(top_level(items), top_level(projection), strict=True)
    return tuple(item for item, kept in pairs if kept is not None)


@staged
def local_tile(tensor: A, tiler: Any, coord: Any, proj: Any = None) -> A:
    """The tile at `coord`. A None in `coord` keeps that mode of tiles, after the tile's own.

    Where `proj` has None, that item of `tiler` and of `coord` is left out. Items of `coord` past
    those of `proj` select in the tensor's further modes, such as a batch.
    """
    further = () if proj is None else top_level(coord)[len(top_level(proj)) :]
    coord = (
        (*_projected(coord[: -len(further)], proj), *further)
        if further
        else _projected(coord, proj)
    )
    tiler = _projected(tiler, proj)
    tile, rest = _divided(tensor, tiler, "local_tile")
    if isinstance(coord, tuple):
        coord += (None,) * (len(rest._modes) - len(coord))
    within = (None,) * len(tile.shape) if isinstance(tile.shape, tuple) else None
    tiles = joined([tile, rest])
    # A grid of whole clusters has blocks past the last tile, whose coordinates TMA clips.
    if all(isinstance(step, shapes.Basis) for step in shapes.leaves(rest.stride)):
        part = ComposedLayout(None, 0, tiles)._part((within, coord))
        return tensor._around(part.outer, part.offset)
    return tensor._around(tiles)._part((within, coord))


@staged
def local_partition(tensor: A, thr_layout: Layout, index: Any, proj: Any = None) -> A:
    """The elements of thread `index`, when copies of `thr_layout` are laid over the tensor."""
    inverse = numbering(thr_layout, "The thread layout")
    sizes = shapes.sizes_of(thr_layout.shape)
    places = shapes.unravelled(inverse(integer(index, "A thread's index")), list(sizes))
    arranged(tensor, "local_partition")._check_index(index, size(thr_layout))
    if not isinstance(thr_layout.shape, tuple):
        tile, rest = _divided(tensor, sizes[0], "local_partition")
        return tensor._around(joined([tile, rest]))._part((places[0], None))
    tile, rest = _divided(tensor, _projected(sizes, proj), "local_partition")
    coord = _projected(tuple(places), proj), (None,) * len(rest._modes)
    return tensor._around(joined([tile, rest]))._part(coord)

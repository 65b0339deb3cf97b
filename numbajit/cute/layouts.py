"""Layouts: functions from coordinates to offsets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from numbajit.cute import drawing, shapes
from numbajit.cute.integers import choose, integer, is_known, is_static, surely
from numbajit.cute.shapes import Basis, Mode, Printable, Shape, leaves, printed, text, top_level
from numbajit.errors import error
from numbajit.primitives.records import staged


class LayoutLike(Printable):
    """What the algebra works on: a plain layout, perhaps with a swizzle or a tensor around it."""

    @property
    def _plain(self) -> Layout:
        raise NotImplementedError

    def _around(self, layout: Layout, offset: Any = 0) -> Self:
        """The same thing around another plain layout, which starts `offset` further on."""
        raise NotImplementedError

    def _sliced(self, coordinate: Any) -> tuple[Self, bool]:
        """What a coordinate selects, and whether that is one element."""
        whole, kept, offsets = self._plain, [], []

        def visit(place: Any, layout: Layout) -> None:
            if _keeps_mode(place):
                kept.append(layout)
            elif isinstance(place, tuple):
                if len(place) != len(modes := layout._modes):
                    raise _misfit(coordinate, whole)
                for pair in zip(place, modes, strict=True):
                    visit(*pair)
            else:
                index, extents = integer(place, "A coordinate"), leaves(layout.shape)
                self._check_index(index, shapes.product(layout.shape))
                places = shapes.unravelled(index, extents)
                offsets.append(shapes.offset_of(places, leaves(layout.stride)))

        visit(coordinate, whole)
        layout = kept[0] if kept and not isinstance(coordinate, tuple) else joined(kept)
        return self._moved(layout, offsets), not kept

    def _moved(self, layout: Layout, offsets: list[Any]) -> Self:
        return self._around(layout, sum(offsets[1:], offsets[0]) if offsets else 0)

    def _check_index(self, index: Any, count: Any) -> None:
        """A layout goes on past its end, so only a tensor has anything to check."""

    def _part(self, coordinate: Any) -> Self:
        return self._sliced(coordinate)[0]

    def _type_text(self, spell: Any) -> str:
        return text(self)

    def _repr_html_(self) -> str | None:
        if not all(map(is_known, leaves((self._plain.shape, self._plain.stride)))):
            return None
        return getattr(self, "layout", self)._drawn(text(self))

    def _drawn(self, title: str) -> str | None:
        """A layout's offsets as a grid."""
        first, *others = self._plain._modes or [self._plain]
        # One mode reads best as a row, and further ones go along the columns.
        rows, columns = (first, joined(others)) if others else (joined([]), first)
        start, permute = getattr(self, "offset", 0), getattr(self, "inner", int)

        def cell(row: int, column: int) -> drawing.Cell:
            offset = permute(start + rows(row) + columns(column))
            return str(offset), offset

        return drawing.grid(title, size(rows), size(columns), cell)


class Layout(LayoutLike):
    """A shape and a stride of the same nesting. Call it on an index or a coordinate."""

    shape: Shape
    stride: Shape

    @property
    def _plain(self) -> Layout:
        return self

    def _around(self, layout: Layout, offset: Any = 0) -> Any:
        return layout

    @property
    def _modes(self) -> list[Layout]:
        return list(map(Layout, top_level(self.shape), top_level(self.stride)))

    @property
    def _flat(self) -> list[Mode]:
        return list(zip(leaves(self.shape), leaves(self.stride), strict=True))

    def __call__(self, *coordinate: Any) -> Any:
        """The offset of a coordinate. With None in it, the layout of the modes that are kept."""
        part, is_element = ComposedLayout(None, 0, self)._sliced(_as_one(coordinate))
        return part.offset if is_element else part.outer

    def get_flat_coord(self, idx: Any) -> Any:
        """The coordinate at which a layout without gaps has this offset, one integer a mode."""

        def place(mode: Layout) -> Any:
            places = (0 if shapes.are_same(d, 0) else idx // d % n for n, d in mode._flat)
            return shapes.offset_of(places, shapes.compact_strides(leaves(mode.shape)))

        return tuple(map(place, self._modes)) if isinstance(self.shape, tuple) else place(self)

    def __getitem__(self, mode: int) -> Layout:
        return _mode_of(self, [mode])

    def __eq__(self, other: object) -> Any:
        if not (isinstance(other, Layout) and shapes.are_congruent(self.shape, other.shape)):
            return False
        pairs = zip(*(leaves((each.shape, each.stride)) for each in (self, other)), strict=True)
        return shapes.all_of(
            shapes.are_same(a, b) or (Basis not in (type(a), type(b)) and a == b) for a, b in pairs
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.stride))

    def _printed(self) -> Iterator[Any]:
        yield from (*printed(self.shape), ":", *printed(self.stride))


class Swizzle(Printable):
    """Permutes offsets, so that the threads of a warp meet different banks of shared memory.

    It flips `bits` bits of an offset, starting at bit `base`, where the bits `shift` places above
    them are set. With a negative `shift`, the low bits flip the high ones.
    """

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        numbers = self.bits, self.base, self.shift
        if not all(map(is_static, numbers)) or min(numbers[:2]) < 0 or abs(self.shift) < self.bits:
            raise error(
                ValueError,
                f"A swizzle takes constant bits and base from 0 up, and a shift of at least bits "
                f"places; got {numbers}.",
            )

    @property
    def _period(self) -> int:
        return 1 << self.bits + self.base + abs(self.shift)

    def __call__(self, offset: Any) -> Any:
        offset = integer(offset, "An offset")
        source = offset & (1 << self.bits) - 1 << self.base + max(self.shift, 0)
        return offset ^ (source >> self.shift if self.shift >= 0 else source << -self.shift)

    def _printed(self) -> Iterator[Any]:
        yield f"S<{self.bits},{self.base},{self.shift}>"


class ComposedLayout(LayoutLike):
    """A swizzled layout: it maps a coordinate `c` to `inner(offset + outer(c))`."""

    inner: Any
    offset: Any
    outer: Layout

    @property
    def shape(self) -> Shape:
        """The shape of `outer`."""
        return self.outer.shape

    @property
    def _plain(self) -> Layout:
        return self.outer

    def _around(self, layout: Layout, offset: Any = 0) -> ComposedLayout:
        return ComposedLayout(self.inner, offset + self.offset, layout)

    def __call__(self, *coordinate: Any) -> Any:
        part, is_element = self._sliced(_as_one(coordinate))
        return self.inner(part.offset) if is_element else part

    def _printed(self) -> Iterator[Any]:
        yield from (*printed(self.inner), " o ", self.offset, " o ", *printed(self.outer))


def _keeps_mode(place: Any) -> bool:
    if type(place) is not slice:
        return place is None
    if not (place.start is place.stop is place.step is None):
        message = "A slice keeps a whole mode, so it cannot have bounds or a step."
        raise error(TypeError, f"{message} Take a part of one with cute.local_tile.")
    return True


def _misfit(coordinate: Any, layout: Layout) -> Exception:
    advice = "Give each mode an integer, None, or a tuple with an item for each of its own."
    if depth(layout) < depth(shapes.mapped(lambda _: 1, coordinate)) > 1:
        advice += " To select a tile, first cut the tensor with cute.zipped_divide."
    message = f"The coordinate {text(coordinate)} does not fit the layout {layout}."
    return error(IndexError, f"{message} {advice}")


def _as_one(coordinate: tuple[Any, ...]) -> Any:
    return coordinate[0] if len(coordinate) == 1 else coordinate


def joined(modes: Iterable[Layout]) -> Layout:
    """The layout that has these as its modes."""
    listed = list(modes)
    return Layout(tuple(mode.shape for mode in listed), tuple(mode.stride for mode in listed))


def from_flat(modes: Sequence[Mode]) -> Layout:
    if len(modes) > 1:
        return Layout(*zip(*modes, strict=True))
    return Layout(*modes[0]) if modes else Layout(1, 0)


def plain(value: Any, what: str) -> Layout:
    if not isinstance(value, Layout):
        raise error(TypeError, f"{what} must be a plain layout, got {value!r}.")
    return value


def arranged(value: Any, name: str) -> LayoutLike:
    if not isinstance(value, LayoutLike):
        message = f"{name}() takes a layout or a tensor, got {value!r}."
        raise error(TypeError, message + " Make one with cute.make_layout or cute.from_dlpack.")
    return value


def _mode_of(layout: Layout, path: Any) -> Layout:
    whole = layout
    for number in top_level(tuple(path) if isinstance(path, list) else path):
        if not (is_static(number) and -len(layout._modes) <= number < len(layout._modes)):
            message = f"The layout {whole} has no mode {number}. A mode is a constant from 0 up."
            raise error(IndexError, message)
        layout = layout._modes[number]
    return layout


def checked_shape(shape: Shape) -> Shape:
    shape = shapes.mapped(lambda extent: integer(extent, "A shape"), shape)
    if any(is_known(extent) and extent < 0 for extent in leaves(shape)):
        raise error(ValueError, f"The shape {text(shape)} has a negative extent.")
    return shape


@staged
def make_layout(shape: Shape, stride: Shape = None) -> Layout:
    """A layout. Without `stride` it is compact, and the first mode counts fastest.

    Given a tuple of layouts, it makes them the modes of one.
    """
    modes = top_level(shape)
    if stride is None and modes and all(isinstance(mode, Layout) for mode in modes):
        return joined(modes)
    shape = checked_shape(shape)
    if stride is None:
        return Layout(shape, shapes.nested_like(shape, shapes.compact_strides(leaves(shape))))
    if not shapes.are_congruent(shape, stride := shapes.integers(stride, "A stride")):
        raise error(
            ValueError,
            f"The shape {text(shape)} and the stride {text(stride)} do not match. Give one stride "
            "for each extent, nested in the same way.",
        )
    return Layout(shape, stride)


@staged
def make_ordered_layout(shape: Shape, order: Shape) -> Layout:
    """A compact layout whose modes count in `order`, the least fastest: (1, 0) is row-major."""
    shape, order = checked_shape(shape), shapes.integers(order, "An order")

    def spread(part: Shape, rank: Any) -> list[int]:
        if is_known(rank):
            return [rank] * len(leaves(part))
        if not (isinstance(rank, tuple) and len(rank) == len(top_level(part))):
            message = f"The order {text(order)} does not match the shape {text(shape)}."
            raise error(ValueError, f"{message} Give a constant for each mode.")
        return [each for pair in zip(top_level(part), rank, strict=True) for each in spread(*pair)]

    extents, ranks = leaves(shape), spread(shape, order)
    ordered = sorted(range(len(extents)), key=ranks.__getitem__)
    strides = dict(zip(ordered, shapes.compact_strides(extents[at] for at in ordered), strict=True))
    return Layout(shape, shapes.nested_like(shape, (strides[at] for at in range(len(extents)))))


@staged
def make_swizzle(bits: int, base: int, shift: int) -> Swizzle:
    """A `Swizzle`. Put it around a layout with `composition` or `make_composed_layout`."""
    return Swizzle(bits, base, shift)


@staged
def make_composed_layout(inner: Swizzle, offset: Any, outer: Layout) -> ComposedLayout:
    """The layout that maps a coordinate `c` to `inner(offset + outer(c))`."""
    if not isinstance(inner, Swizzle):
        raise error(TypeError, f"inner must be a swizzle, got {inner!r}. Use composition().")
    return ComposedLayout(inner, integer(offset, "An offset"), plain(outer, "outer"))


def shape_of(value: Any, mode: Any = ()) -> Shape:
    shape = value.shape if isinstance(value, Printable) and hasattr(value, "shape") else value
    shape = shapes.mapped(
        lambda leaf: leaf.shape if isinstance(leaf, Layout) else integer(leaf, "A shape"), shape
    )
    return _mode_of(Layout(shape, shape), mode).shape


@staged
def size(value: Any, mode: Any = ()) -> Any:
    """How many elements a shape, layout or tensor has, or the mode at a path such as (0, 1)."""
    return shapes.product(shape_of(value, mode))


@staged
def rank(value: Any, mode: Any = ()) -> int:
    """How many modes a shape, layout or tensor has."""
    return len(top_level(shape_of(value, mode)))


@staged
def depth(value: Any, mode: Any = ()) -> int:
    """How deeply the shape nests: 0 for an integer, 1 for a tuple of them, and so on."""
    shape = shape_of(value, mode)
    return 1 + max(map(depth, shape), default=0) if isinstance(shape, tuple) else 0


@staged
def cosize(layout: Any) -> Any:
    """How many elements of memory a layout spans."""
    layout = getattr(arranged(layout, "cosize"), "layout", layout)
    count = size(layout)
    if isinstance(layout, ComposedLayout):
        if not all(map(is_known, leaves((layout.offset, layout.shape, layout.outer.stride)))):
            raise error(TypeError, f"cosize() of the swizzled {layout} needs constant extents.")
        return 1 + max(map(layout.inner, offsets_of(layout.outer, layout.offset)), default=-1)
    if any(isinstance(stride, Basis) for stride in leaves(layout.stride)):
        raise error(TypeError, f"The layout {layout} gives coordinates, so it has no cosize.")
    span = 1 + sum((extent - 1) * abs(stride) for extent, stride in layout._flat)
    return span if surely(count > 0) else choose(count > 0, span, 0)


def offsets_of(layout: Layout, start: Any = 0) -> list[Any]:
    """The offset of every element in turn. The extents must be known."""
    offsets = [start]
    for extent, stride in layout._flat:
        offsets = [offset + place * stride for place in range(extent) for offset in offsets]
    return offsets

"""What a variable holds in a tiled function, beside numbers and slices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard, cast

from numbajit.compiler.frontend.values import (
    Constant,
    Opaque,
    Tuple,
    Value,
    describe,
    is_number,
    is_tuple,
)
from numbajit.compiler.ir.graph import Operand
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.language.vectors import Vector
from numbajit.primitives.control import if_then_else
from numbajit.primitives.records import Record
from numbajit.tile.ir import Sizes


def assigned(tile: Any, index: Any, value: Any) -> Any:
    """A computed tile after `tile[index] = value`."""
    return if_then_else(index, value, tile)


class TileValue(Record):
    """A computed tile."""

    _is_array = True
    _if_paths_differ = (
        "{} is a tile of another dtype or size on each path. Start it with the dtype that the loop "
        "gives it, or convert it with .astype()."
    )
    _handle: Any
    _lengths: Any

    def _updated(self, index: Any, value: Any) -> Any:
        return assigned(self, index, value)

    def _type_text(self, spell: Any) -> str:
        return str(spell(self._handle))


class WindowAxis(NamedTuple):
    # The array's axis, or None for a new one.
    source: int | None
    step: int = 1
    # None until something needs it, since that compiles the length in.
    size: int | None = None


@dataclass(frozen=True)
class WindowForm:
    array: int
    dtype: DType
    axes: tuple[WindowAxis, ...]


class ArrayWindow(Record):
    """A view of an array. As in NumPy, it is read each time that it is used."""

    _is_array = True
    _if_paths_differ = "{} is another view on each path. Take a .copy() of each."
    _form: Any
    _starts: Any
    _lengths: Any

    def _type_text(self, spell: Any) -> str:
        sizes = ", ".join(str(axis.size or ":") for axis in self._form.axes)
        return f"view of {self._form.dtype}[{sizes}]"


class TileRange(Record):
    """What `tiles` gives. The tracer answers for its two methods."""

    _extents: Any
    _sizes: Any
    _is_shape: bool

    def __len__(self) -> int:
        return len(self)

    def __getitem__(self, position: int) -> Any:
        return self[position]


class TileRef(NamedTuple):
    """A `TileValue`, unpacked."""

    handle: Operand
    lengths: tuple[Value, ...]

    @property
    def dtype(self) -> DType:
        return cast(DType, self.handle.type.dtype)

    @property
    def sizes(self) -> Sizes:
        return cast(Sizes, self.handle.type.sizes)

    def packed(self) -> Tuple:
        return Tuple((Opaque(self.handle), Tuple(self.lengths)), TileValue)


class Window(NamedTuple):
    """An `ArrayWindow`, unpacked. It has a start for each of the array's axes."""

    form: WindowForm
    starts: tuple[Value, ...]
    lengths: tuple[Value, ...]

    def packed(self) -> Tuple:
        parts = Constant(_interned(self.form)), Tuple(self.starts), Tuple(self.lengths)
        return Tuple(parts, ArrayWindow)

    def with_axes(self, axes: Sequence[tuple[WindowAxis, Value]]) -> Window:
        form = WindowForm(self.form.array, self.form.dtype, tuple(axis for axis, _ in axes))
        return Window(form, self.starts, tuple(length for _, length in axes))


@functools.lru_cache(maxsize=4096)
def _interned(form: WindowForm) -> WindowForm:
    """Where paths meet, constants are compared by identity."""
    return form


def is_window(value: Value) -> TypeGuard[Tuple]:
    return type(value) is Tuple and value.kind is ArrayWindow


def is_tile_like(value: Value) -> TypeGuard[Tuple]:
    return type(value) is Tuple and value.kind in (TileValue, ArrayWindow)


def is_vector(value: Value) -> bool:
    """Whether it is a small array of one axis, as `np.array([1, 2])` gives."""
    is_small = type(value) is Tuple and value.kind is Vector
    return is_small and is_number(value.items[0].items[0])  # type: ignore[attr-defined]


def parts_of(value: Value) -> tuple[Value, ...]:
    """The items of a tuple or a list."""
    if not is_tuple(value):
        raise error(TypeError, f"Expected a tuple or a list of tiles, got {describe(value)}.")
    return value.items


def holds_tiles(value: Value) -> bool:
    return is_tile_like(value) or (type(value) is Tuple and any(map(holds_tiles, value.items)))


def as_window(value: Any) -> Window:
    form, starts, lengths = value.items
    return Window(form.value, starts.items, lengths.items)


def lengths_of(value: Any) -> tuple[Value, ...]:
    return cast(tuple[Value, ...], value.items[-1].items)


def dtype_of_tile(value: Any) -> DType:
    held = value.items[0]
    return cast(DType, (held.value if is_window(value) else held.operand.type).dtype)

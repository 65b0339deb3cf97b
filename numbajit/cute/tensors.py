"""Tensors: a pointer and a layout."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numbajit.arrays import view_of
from numbajit.arrays.view import offset_range
from numbajit.cute import pointers, shapes
from numbajit.cute.integers import Extent, check_index, is_known, is_static, multiple_of, require
from numbajit.cute.layouts import (
    ComposedLayout,
    Layout,
    LayoutLike,
    checked_shape,
    make_layout,
    offsets_of,
    size,
)
from numbajit.cute.pointers import Counter, HostMemory, Pointer
from numbajit.cute.shapes import Basis, Shape, leaves, printed, text
from numbajit.cute.values import TensorSSA, require_same_shape, scalar_type
from numbajit.errors import error
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.control import for_loop
from numbajit.primitives.internal import load_at, store_at
from numbajit.primitives.records import STAGE, Deferred, Symbol, emit, staged
from numbajit.runtime.plan import ALIGNMENT, Buffer

# More values than this would not fit a thread's registers, and would take long to compile.
MOST_VALUES = 1024


class Tensor(LayoutLike):
    """Elements that a layout arranges. Index it with a coordinate; None in one keeps a mode."""

    iterator: Any
    """Where it starts. Add an offset to it, and pass that to `make_tensor`."""
    _layout: Layout
    _refusal = "is a cute tensor. Pass it to a @cute.kernel."

    @property
    def layout(self) -> Layout | ComposedLayout:
        """The map from coordinates to offsets, with the swizzle if there is one."""
        if swizzle := getattr(self.iterator, "swizzle", None):
            return ComposedLayout(swizzle, self.iterator.offset, self._layout)
        return self._layout

    @property
    def shape(self) -> Shape:
        """The extents of its modes."""
        return self._layout.shape

    @property
    def stride(self) -> Shape:
        """The strides of its modes, in elements."""
        return self._layout.stride

    @property
    def element_type(self) -> ScalarType:
        """A type such as `jit.float32`."""
        return self._pointer.dtype

    def mark_layout_dynamic(self, leading_dim: int | None = None) -> Tensor:
        """The same tensor, but kernels get its extents and strides at run time.

        One kernel then serves every size. Strides of 0 and 1 stay constants. `leading_dim`
        checks which mode has the stride of 1.
        """
        if STAGE.get() is not None:
            raise error(TypeError, "Call mark_layout_dynamic() on the host.")
        if leading_dim is not None and self._layout[leading_dim]._flat[0][1] != 1:
            raise error(ValueError, f"Mode {leading_dim} of {self.layout} has no stride of 1.")
        old = self._pointer
        origin, offset = (n and Extent(n) for n in (old.origin, old.offset))
        start = replace(old, origin=origin, offset=offset)
        strides = shapes.mapped(lambda n: n if n in (0, 1) else Extent(n), self.stride)
        return Tensor(start, Layout(shapes.mapped(Extent, self.shape), strides))

    def mark_compact_shape_dynamic(
        self, mode: int, stride_order: Any = None, divisibility: int = 1
    ) -> Tensor:
        """The same tensor, but kernels get one mode's extent at run time, and the strides past it.

        `divisibility` is checked. So is `stride_order`, which lists the modes from the slowest.
        """
        if STAGE.get() is not None:
            raise error(TypeError, "Call mark_compact_shape_dynamic() on the host.")
        modes = self._layout._flat
        if len(modes) != len(self._layout._modes) or not 0 <= mode < len(modes):
            raise error(ValueError, f"{self.layout} must be flat, and have a mode {mode}.")
        order = stride_order or sorted(range(len(modes)), key=lambda at: -abs(modes[at][1]))
        steps = [abs(modes[at][1]) for at in order if 0 <= at < len(modes) and modes[at][0] > 1]
        if sorted(order) != [*range(len(modes))] or steps != sorted(steps, reverse=True):
            raise error(ValueError, f"{order} is not the order of the strides of {self.layout}.")
        if modes[mode][0] % divisibility:
            message = f"Mode {mode} of {self.layout} is no multiple of {divisibility}."
            raise error(ValueError, message)
        slower = order[: list(order).index(mode)]
        shape = [Extent(n) if at == mode else n for at, (n, _) in enumerate(modes)]
        stride = [Extent(n) if at in slower else n for at, (_, n) in enumerate(modes)]
        parts = (shapes.nested_like(self.shape, part) for part in (shape, stride))
        return Tensor(self.iterator, Layout(*parts))

    def load(self) -> TensorSSA:
        """Read all the elements, in the widest accesses that the layout allows."""
        return self._read(None)

    def store(self, values: TensorSSA) -> None:
        """Write all the elements, in the widest accesses that the layout allows."""
        if not isinstance(values, TensorSSA):
            advice = "Call .load() on it." if isinstance(values, Tensor) else "Use fill()."
            raise error(TypeError, f"store() takes what load() gives, got {values!r}. {advice}")
        require_same_shape(self.shape, values.shape, (self.layout, values.shape))
        self._write(values._items, None)

    def fill(self, value: Any) -> None:
        """Set every element to one number."""
        if is_static(count := size(self)) and count <= MOST_VALUES:
            self._write((value,) * count, None)
        else:
            pointers.kernel_memory(self._pointer)
            emit(for_loop, 0, count, 1, Deferred(lambda at: self.__setitem__(at, value)))

    def __getitem__(self, coordinate: Any) -> Any:
        part, is_element = self._sliced(coordinate)
        if not is_element:
            return part
        if isinstance(start := part.iterator, Counter):
            return start.start
        if STAGE.get() is None and (array := start.memory.array) is not None:
            return pointers.read_on_host(start, _view(array))
        return emit(load_at, pointers.kernel_memory(start), start._position(start.offset), 1)[0]

    def __setitem__(self, coordinate: Any, value: Any) -> None:
        part, is_element = self._sliced(coordinate)
        if is_element:
            emit(store_at, *part._element(0), (value,))
        elif isinstance(value, TensorSSA | Tensor):
            part.store(value)  # type: ignore[arg-type]
        else:
            part.fill(value)

    def __len__(self) -> int:
        if len(self._layout._modes) != 1:
            raise error(TypeError, f"len() of {self.layout} is ambiguous. Use cute.size(tensor).")
        return size(self)

    def _element(self, coordinate: Any) -> tuple[Symbol, Any]:
        part, is_element = self._sliced(coordinate)
        if not is_element:
            raise error(IndexError, f"The coordinate {text(coordinate)} selects several elements.")
        start = part._pointer
        return pointers.kernel_memory(start), start._position(start.offset)

    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        message = "Cannot compute with a tensor. Index it, or call .load() for all its values."
        raise error(TypeError, message)

    @property
    def _plain(self) -> Layout:
        return self._layout

    def _around(self, layout: Layout, offset: Any = 0) -> Tensor:
        return Tensor(self.iterator + offset, layout)

    def _moved(self, layout: Layout, offsets: list[Any]) -> Tensor:
        # A swizzled pointer looks at each mode's offset for whole periods.
        if getattr(self.iterator, "swizzle", None):
            return Tensor(sum(offsets, self.iterator), layout)
        return super()._moved(layout, offsets)

    def _check_index(self, index: Any, count: Any) -> None:
        check_index(index, count, self.layout)

    @property
    def _pointer(self) -> Pointer:
        if not isinstance(self.iterator, Pointer):
            raise error(TypeError, "An identity tensor holds coordinates, and has no memory.")
        return self.iterator

    def _static_size(self) -> int:
        if not is_static(count := size(self)) or count > MOST_VALUES:
            raise error(
                TypeError,
                f"The layout {self.layout} must have a constant size of at most {MOST_VALUES}, to "
                "be held in registers. Cut it into tiles of a constant shape first.",
            )
        return count

    def _read(self, wanted: Any, most_bytes: int = ALIGNMENT) -> TensorSSA:
        wanted = wanted or (True,) * self._static_size()
        if isinstance(self.iterator, Counter):
            items = [(self.iterator + offset).start for offset in offsets_of(self._layout)]
        else:
            items = pointers.read(self.iterator, self._layout, wanted, most_bytes)
        return TensorSSA(self.shape, tuple(items))

    def _write(self, items: Any, wanted: Any, most_bytes: int = ALIGNMENT) -> None:
        wanted = wanted or (True,) * self._static_size()
        pointers.write(self._pointer, self._layout, items, wanted, most_bytes)

    def _type_text(self, spell: Any) -> str:
        has_data = isinstance(self.iterator, Pointer)
        return f"{self.element_type.name if has_data else 'coordinates'}[{self.layout}]"

    def _printed(self) -> Iterator[Any]:
        yield from ("tensor<", *printed(self.iterator), " o ", *printed(self.layout), ">")


def _view(array: Any) -> Any:
    if (found := view_of(array, "The array")) is None:
        message = f"Expected an array of NumPy, CuPy, PyTorch or JAX, got {type(array).__name__}."
        raise error(TypeError, message)
    return found[1]


def tensor_over(memory: HostMemory) -> Tensor:
    """The tensor over an array, with the array's own shape and strides as constants."""
    buffer = memory.buffer
    low, itemsize = pointers.flat(buffer).offset, buffer.dtype.itemsize
    alignment = max(1, multiple_of(buffer.remainder + low * itemsize, ALIGNMENT) // itemsize)
    pointer = Pointer(memory, scalar_type(buffer.dtype), pointers.GLOBAL, alignment, -low)
    return Tensor(pointer, Layout(buffer.shape, buffer.strides))


@staged
def from_dlpack(array: Any, assumed_align: int = 1) -> Tensor:
    """A tensor over any library's array, without a copy.

    Its layout is constant, so each new shape compiles kernels anew. An array that is passed
    straight to a `@cute.jit` function or a kernel gets `mark_layout_dynamic()` instead.
    Kernels are compiled for the array's real alignment, so `assumed_align` is only checked.
    """
    if isinstance(array, Tensor):
        return array
    if STAGE.get() is not None:
        raise error(TypeError, "Call from_dlpack() on the host, or use make_tensor(array, layout).")
    view = _view(array)
    if view.pointer % assumed_align:
        raise error(ValueError, f"The array's address is not a multiple of {assumed_align}.")
    remainder = view.pointer % ALIGNMENT
    buffer = Buffer(0, view.dtype, tuple(view.shape), view.strides, remainder, view.readonly)
    return tensor_over(HostMemory(buffer, array))


def as_layout(layout: Any) -> Layout | ComposedLayout:
    return layout if isinstance(layout, Layout | ComposedLayout) else make_layout(layout)


def _pointer_into(array: Symbol, space: str) -> Pointer:
    shape, strides, itemsize, dtype = (
        emit(getattr, array, name) for name in ("shape", "strides", "itemsize", "dtype")
    )
    if len(shape) != 1 or not shapes.are_same(strides[0], itemsize):
        message = f"make_tensor() needs a flat array with no gaps, got {array!r}."
        raise error(TypeError, f"{message} Allocate cosize(layout) elements.")
    return Pointer(array, scalar_type(dtype), space, max(1, array.multiple // itemsize), 0)


def _require_room(layout: Layout | ComposedLayout, first: int, count: Any) -> None:
    whole = layout._plain
    numbers = leaves((count, whole.shape, whole.stride, getattr(layout, "offset", 0)))
    if not all(map(is_known, numbers)) or not size(whole):
        return
    if isinstance(layout, ComposedLayout):
        offsets = list(map(layout.inner, offsets_of(whole, layout.offset)))
    else:
        offsets = list(offset_range(leaves(whole.shape), leaves(whole.stride)))
    require(
        first + min(offsets) >= 0 and first + max(offsets) < count,
        f"The layout {layout} reaches offsets {min(offsets)} to {max(offsets)}, but the array has "
        f"{count} elements.",
    )


def over_array(array: Symbol, layout: Layout | ComposedLayout, space: str) -> Tensor:
    pointer = _pointer_into(array, space)
    _require_room(layout, 0, emit(len, array))
    return make_tensor(pointer, layout)


@staged
def make_tensor(iterator: Any, layout: Any) -> Tensor:
    """A tensor with any layout or shape over another's `iterator`, or over an array's memory."""
    layout = as_layout(layout)
    if isinstance(iterator, Symbol) and iterator.is_array:
        return over_array(iterator, layout, pointers.SHARED)
    if not isinstance(iterator, Pointer | Counter):
        if isinstance(iterator, Tensor | Symbol):
            message = f"make_tensor() takes a tensor's .iterator or an array, got {iterator!r}."
            raise error(TypeError, message)
        iterator = from_dlpack(iterator).iterator
        _require_room(layout, iterator.origin, pointers.flat(iterator.memory.buffer).size)
    gives_coordinates = any(isinstance(step, Basis) for step in leaves(layout._plain.stride))
    if gives_coordinates != isinstance(iterator, Counter):
        raise error(TypeError, f"The layout {layout} does not go with the iterator {iterator}.")
    if not isinstance(layout, ComposedLayout):
        return Tensor(iterator, layout)
    if not isinstance(iterator, Pointer):
        raise error(TypeError, f"Cannot put the swizzle of {layout} on coordinates.")
    return Tensor(iterator._swizzled(layout.inner, layout.offset), layout.outer)


@staged
def make_identity_tensor(shape: Shape) -> Tensor:
    """A tensor whose elements are their own coordinates. Tile it as the data, to find the edges."""
    shape = checked_shape(shape)

    def steps(part: Shape, path: tuple[int, ...]) -> Any:
        if not isinstance(part, tuple):
            return Basis(((path, 1),))
        return tuple(steps(item, (*path, axis)) for axis, item in enumerate(part))

    return Tensor(Counter(shapes.mapped(lambda _: 0, shape)), Layout(shape, steps(shape, ())))


@staged
def elem_less(coordinate: Any, shape: Shape) -> Any:
    """Whether a coordinate lies inside a shape, or each one in a part of an identity tensor."""
    shape = shapes.integers(shape, "A shape")
    if isinstance(coordinate, Tensor):
        if not isinstance(coordinate.iterator, Counter):
            raise error(TypeError, f"elem_less() takes an identity tensor, got {coordinate}.")
        coordinate = coordinate.load()
    if isinstance(coordinate, TensorSSA):
        places = coordinate._items
        return TensorSSA(coordinate.shape, tuple(shapes.is_inside(at, shape) for at in places))
    return shapes.is_inside(shapes.integers(coordinate, "A coordinate"), shape)

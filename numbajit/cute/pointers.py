"""Where a tensor's elements come from, and how few accesses can move them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.arrays.transfer import read_view
from numbajit.arrays.view import View
from numbajit.cute import shapes
from numbajit.cute.integers import integer, is_static, multiple_of, require
from numbajit.cute.layouts import Layout, Swizzle
from numbajit.cute.shapes import Basis, Printable, printed
from numbajit.errors import error
from numbajit.primitives.casts import ScalarType, view_flat
from numbajit.primitives.internal import load_at, store_at
from numbajit.primitives.records import STAGE, Symbol, branch, emit
from numbajit.runtime.plan import ALIGNMENT, Buffer

GLOBAL, SHARED, REGISTERS = "gmem", "smem", "rmem"
_REGISTER_BYTES = 4
# The bytes that TMA needs a box in shared memory to be aligned to.
BOX_ALIGNMENT = 128


class HostMemory:
    """An array, as the host holds it: itself, or while a call is recorded, only its slot."""

    def __init__(self, buffer: Buffer, array: Any = None, recording: object = None) -> None:
        self.buffer, self.array, self.recording = buffer, array, recording


class Pointer(Printable):
    """A place in a flat array. Add an integer to move it by that many elements."""

    memory: Any
    dtype: ScalarType
    space: str
    # How many elements the start of the memory is aligned to.
    alignment: int
    # The place is `origin + offset`, or `origin + swizzle(offset)`.
    origin: Any
    offset: Any = 0
    swizzle: Swizzle | None = None
    # Where paths meet, the compiler keeps what divides its integers, as wide accesses need that.
    _keeps_multiples = True

    def __add__(self, offset: Any) -> Pointer:
        offset = integer(offset, "An offset")
        if not (self.swizzle and isinstance(self.offset, Symbol)):
            return replace(self, offset=self.offset + offset)
        # Whole periods pass through a swizzle, so accesses that far apart share its arithmetic.
        if multiple_of(offset, period := self.swizzle._period) == period:
            return replace(self, origin=self.origin + offset)
        periods = offset - offset % period if is_static(offset) else 0
        return replace(self, origin=self.origin + periods, offset=self.offset + (offset - periods))

    def align(self, min_align: int) -> Pointer:
        """The same pointer, which must be at a multiple of this many bytes, up to 16.

        Kernels know how their pointers are aligned, so this only checks. It never moves one.
        """
        unit = max(1, min(min_align, ALIGNMENT) * 8 // self.dtype.width)
        problem = f"{self} is not aligned to {min_align} bytes."
        for number in (self.alignment, self.origin + self.offset):
            if multiple_of(number, unit) < unit:
                require(number % unit == 0, problem)
        return self

    def _swizzled(self, swizzle: Swizzle, offset: Any = 0) -> Pointer:
        """The same place, as the start of a swizzle's pattern."""
        if self.swizzle and not shapes.are_same(self.offset, 0):
            message = f"Cannot put {swizzle} on a pointer that is partway through {self.swizzle}."
            raise error(TypeError, f"{message} Take the iterator of the whole tensor.")
        return replace(self, origin=self.origin + self.offset, offset=offset, swizzle=swizzle)

    def _position(self, offset: Any) -> Any:
        return self.origin + (self.swizzle(offset) if self.swizzle else offset)

    def _printed(self) -> Iterator[Any]:
        yield from (f"{self.space}<{self.dtype.name}> + ", self.origin)
        if self.swizzle is None:
            yield from () if shapes.are_same(self.offset, 0) else (" + ", self.offset)


class Counter(Printable):
    """What an identity tensor has in place of a pointer: the coordinate of its first element."""

    start: Any

    def __add__(self, offset: Any) -> Counter:
        def moved(nest: Any, path: tuple[int, ...], step: Any) -> Any:
            if not path:
                return nest + step
            return (*nest[: path[0]], moved(nest[path[0]], path[1:], step), *nest[path[0] + 1 :])

        start = self.start
        for path, step in offset.terms if isinstance(offset, Basis) else ():
            start = moved(start, path, step)
        return Counter(start)

    def _printed(self) -> Iterator[Any]:
        return printed(self.start)


class _Access(NamedTuple):
    """Neighbours in memory, which one access moves."""

    position: Any
    elements: list[int]


def flat(buffer: Buffer) -> Buffer:
    """All the memory that an array spans, from its lowest address."""
    low, high = (end // buffer.dtype.itemsize for end in buffer.byte_range)
    low, high = (low, high) if buffer.size else (0, 0)
    return buffer._replace(shape=(high - low,), strides=(1,), offset=low)


def kernel_memory(pointer: Pointer) -> Symbol:
    if isinstance(memory := pointer.memory, Symbol):
        is_recast = emit(getattr, memory, "dtype") is not dtypes.resolve(pointer.dtype)
        return emit(view_flat, memory, pointer.dtype) if is_recast else memory
    if STAGE.get() is not None:
        message = "This tensor comes from outside the kernel. Pass it as an argument."
    else:
        message = "Only a kernel can do this with a tensor's elements. Move it into a @cute.kernel."
    raise error(TypeError, message)


def read_on_host(pointer: Pointer, view: View) -> Any:
    """One element of the array that `view` describes, for looking at a tensor in a notebook."""
    span, dtype = flat(pointer.memory.buffer), dtypes.resolve(pointer.dtype)
    count = span.size * view.dtype.itemsize // dtype.itemsize
    if not 0 <= (position := pointer._position(pointer.offset)) < count:
        raise error(IndexError, f"Offset {position} is outside the array's {count} elements.")
    address = int(view.pointer + span.offset * view.dtype.itemsize + position * dtype.itemsize)
    return read_view(view._replace(pointer=address, dtype=dtype, shape=(), strides=()))[()]


def runs(pointer: Pointer, layout: Layout, most_bytes: int) -> Iterator[_Access]:
    """Cover a layout of static extents with the widest accesses that are sure to be aligned."""
    widest = max(1, min(most_bytes, ALIGNMENT) // dtypes.resolve(pointer.dtype).itemsize)
    if pointer.space == REGISTERS:  # narrow elements then stay packed, as tensor cores take them
        widest = min(widest, -(-_REGISTER_BYTES // dtypes.resolve(pointer.dtype).itemsize))
    alignment = pointer.alignment if is_static(pointer.alignment) else 1
    widest = multiple_of(pointer.origin, min(widest, alignment))
    widest = min(widest, 1 << pointer.swizzle.base) if pointer.swizzle else widest
    extents, strides = zip(*layout._flat[::-1] or [(1, 0)], strict=True)
    unknown = [stride for stride in strides if not is_static(stride)]
    # The elements that lie a static distance apart, by that distance.
    groups: dict[Any, dict[int, int]] = collections.defaultdict(dict)
    seen: collections.Counter[Any] = collections.Counter()
    for element, places in enumerate(itertools.product(*map(range, extents))):
        pairs = list(zip(places, strides, strict=True))
        distance = sum(place * stride for place, stride in pairs if is_static(stride))
        others = tuple(place for place, stride in pairs if not is_static(stride))
        groups[others, seen[others, distance]][distance] = element
        seen[others, distance] += 1
    for (others, _), waiting in groups.items():
        base = pointer.offset + shapes.offset_of(others, unknown)
        for first in sorted(waiting):
            if first not in waiting:
                continue
            width = multiple_of(offset := base + first, widest)
            while not all(first + step in waiting for step in range(width)):
                width //= 2
            elements = [waiting.pop(first + step) for step in range(width)]
            start = pointer
            if pointer.swizzle:
                offset = (start := replace(pointer, offset=base) + first).offset
            yield _Access(start._position(offset), elements)


def read(pointer: Pointer, layout: Layout, wanted: Sequence[Any], most_bytes: int) -> list[Any]:
    """The elements in index order. Those that are not wanted are not touched, and count as 0."""
    memory, zero = kernel_memory(pointer), emit(pointer.dtype, 0)

    def load(position: Any, flags: list[Any]) -> Any:
        def singly() -> tuple[Any, ...]:
            if len(flags) == 1:
                return (zero,)
            return tuple(load(position + step, [flag])[0] for step, flag in enumerate(flags))

        whole = lambda: emit(load_at, memory, position, len(flags))  # noqa: E731
        return branch(shapes.all_of(flags), whole, singly)

    values = [zero] * len(wanted)
    for position, elements in runs(pointer, layout, most_bytes):
        for element, value in zip(
            elements, load(position, [wanted[element] for element in elements]), strict=True
        ):
            values[element] = value
    return values


def write(
    pointer: Pointer, layout: Layout, values: Sequence[Any], wanted: Sequence[Any], most_bytes: int
) -> None:
    memory = kernel_memory(pointer)

    def store(position: Any, elements: list[int]) -> None:
        def singly() -> None:
            for step, element in enumerate(elements if len(elements) > 1 else ()):
                store(position + step, [element])

        whole = lambda: emit(store_at, memory, position, tuple(values[e] for e in elements))  # noqa: E731
        branch(shapes.all_of(wanted[element] for element in elements), whole, singly)

    for run in runs(pointer, layout, most_bytes):
        store(*run)

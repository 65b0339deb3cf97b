"""`@cute.struct`: the shared arrays of a kernel, declared as a class."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numbajit.cute.integers import integer, require
from numbajit.cute.layouts import cosize
from numbajit.cute.pointers import BOX_ALIGNMENT
from numbajit.cute.recasting import recast_ptr
from numbajit.cute.shapes import Printable, round_up
from numbajit.cute.tensors import Tensor, as_layout, make_tensor
from numbajit.cute.values import scalar_type
from numbajit.errors import caller, error
from numbajit.runtime.plan import ALIGNMENT


class _Range(Printable):
    dtype: Any
    count: int
    alignment: int = 1
    # Set once it is allocated.
    pointer: Any = None

    def data_ptr(self) -> Any:
        return self.pointer

    def get_tensor(self, layout: Any, swizzle: Any = None, dtype: Any = None) -> Tensor:
        tensor = make_tensor(recast_ptr(self.pointer, swizzle, dtype), as_layout(layout))
        fits = cosize(tensor) * tensor.element_type.width <= self.count * self.dtype.width
        require(fits, f"The layout {tensor.layout} does not fit {self}.")
        return tensor

    def _printed(self) -> Iterator[Any]:
        yield f"MemRange[{self.dtype.name}, {self.count}]"


class StructLayout(Printable):
    """What `@cute.struct` makes of a class, and what `SmemAllocator.allocate` makes of that."""

    # Separated by spaces, as a string is a constant only in a field of its own.
    _names: str
    _ranges: tuple[_Range, ...]

    def size_in_bytes(self) -> int:
        """Bytes that are sure to hold it, with the padding that TMA would need."""
        end = 0
        for each in self._ranges:
            start = round_up(end, max(each.alignment, BOX_ALIGNMENT))
            end = start + round_up(each.count * each.dtype.width // 8, ALIGNMENT)
        return end

    def __getattr__(self, name: str) -> _Range:
        names = vars(self).get("_names", "").split()
        if name not in names:
            raise error(AttributeError, f"A struct of {', '.join(names)} has no '{name}'.")
        return self._ranges[names.index(name)]

    def _printed(self) -> Iterator[Any]:
        yield f"struct({', '.join(self._names.split())})"


class struct:
    """Decorate a class whose annotations are `struct.MemRange[dtype, count]`, perhaps inside
    `struct.Align[..., bytes]`. Once allocated, each has `data_ptr()` and `get_tensor(layout)`.
    """

    class MemRange:
        def __class_getitem__(cls, given: tuple[Any, int]) -> _Range:
            return _Range(scalar_type(given[0]), int(integer(given[1], "A count")))

    class Align:
        def __class_getitem__(cls, given: tuple[Any, int]) -> _Range:
            return replace(_as_range(given[0]), alignment=given[1])

    def __new__(cls, declaration: type) -> StructLayout:  # type: ignore[misc]
        members = inspect.get_annotations(declaration)
        return StructLayout(" ".join(members), tuple(map(_as_range, members.values())))


def _as_range(annotation: Any) -> _Range:
    if isinstance(annotation, _Range):
        return annotation
    advice = "Write cute.struct.MemRange[dtype, count]."
    if isinstance(annotation, str):
        advice = "Remove 'from __future__ import annotations', which keeps it from being evaluated."
    raise error(TypeError, f"A struct cannot hold {annotation!r}. {advice}", caller())

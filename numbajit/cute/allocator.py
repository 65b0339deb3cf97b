"""`SmemAllocator`, which is CuTe DSL's way to shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numbajit.cute.allocation import make_shared_tensor
from numbajit.cute.layouts import make_composed_layout
from numbajit.cute.shapes import Printable
from numbajit.cute.tensors import Tensor, as_layout


class SmemAllocator(Printable):
    """Hands out a kernel's shared memory. The launch is given as much as that comes to."""

    def allocate_tensor(
        self, element_type: Any, layout: Any, byte_alignment: int = 1, swizzle: Any = None
    ) -> Tensor:
        """A shared tensor. `swizzle` goes around a plain layout."""
        if swizzle is not None:
            layout = make_composed_layout(swizzle, 0, as_layout(layout))
        return make_shared_tensor(layout, element_type)

    def allocate_array(self, element_type: Any, num_elems: int = 1, byte_alignment: int = 1) -> Any:
        """The `iterator` of this many shared elements."""
        return self.allocate_tensor(element_type, num_elems, byte_alignment).iterator

    def _printed(self) -> Iterator[Any]:
        yield "SmemAllocator()"

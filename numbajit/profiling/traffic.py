"""The arrays that go into a call and come out of it: where they are, and their bytes."""

from __future__ import annotations

import math
from typing import Any

from numbajit import pytree
from numbajit.arrays import view_of
from numbajit.arrays.view import HOST, View, offset_range
from numbajit.driver import streams
from numbajit.errors import Error


class Traffic:
    """The bytes and places of arrays. It keeps none alive, so it must get them all at once."""

    def __init__(self, values: Any) -> None:
        # The size of each distinct piece of memory.
        self._sizes: dict[object, int] = {}
        self._devices: dict[int, None] = {}
        # As for a launch, the current stream of CuPy or PyTorch comes before any other array's.
        self._current_streams: list[int] = []
        self._other_streams: list[int] = []
        self.has_unknown_places = False
        self.has_jax_arrays = False
        for value in pytree.leaves(values):
            self._add(value)

    @property
    def bytes(self) -> int:
        return sum(self._sizes.values())

    @property
    def has_arrays(self) -> bool:
        return bool(self._sizes)

    @property
    def gpus(self) -> list[int]:
        return [device for device in self._devices if device != HOST]

    @property
    def stream(self) -> int:
        return [*self._current_streams, *self._other_streams, streams.DEFAULT][0]

    def _add(self, value: Any) -> None:
        self.has_jax_arrays |= hasattr(value, "block_until_ready")
        needs_detaching = getattr(value, "requires_grad", None) is True and hasattr(value, "detach")
        try:
            found = view_of(value.detach() if needs_detaching else value, "An array", True)
        except Error:  # kernels cannot take it, but what is being timed may
            self.has_unknown_places = True
            self._sizes[id(value)] = getattr(value, "nbytes", 0)
            return
        if found is None:
            return
        library, view = found
        self._devices[view.device] = None
        size = _distinct_elements(view) * view.dtype.itemsize
        # A transpose or a reshape of an array covers the same memory.
        ends = offset_range(view.shape, view.strides) if size else (0, 0)
        start, last = (view.pointer + end * view.dtype.itemsize for end in ends)
        self._sizes[view.device, start, last + view.dtype.itemsize, size] = size
        if view.stream is not None:
            chosen = self._current_streams if library.follows_streams else self._other_streams
            chosen.append(view.stream)


def _distinct_elements(view: View) -> int:
    """Broadcast axes, and windows that overlap, read the same elements again."""
    if not all(view.shape):
        return 0
    low, high = offset_range(view.shape, view.strides)
    axes = zip(view.shape, view.strides, strict=True)
    return min(math.prod(extent for extent, stride in axes if stride), high - low + 1)

"""Tensor maps: the 128 bytes by which a kernel's TMA copies find an array."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit.driver import api, devices

BYTES, MOST_AXES = 128, 5
_ALIGNMENT = 64
# An array's address, its strides and a box's rows are all multiples of this many bytes.
CHUNK = 16
LONGEST_AXIS, LONGEST_STRIDE, LONGEST_BOX = 1 << 31, 1 << 40, 256
# TMA only moves the bits, so each element counts as the driver's unsigned integer of its size.
_DATA_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_NOT_INTERLEAVED, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0


class TensorMap(NamedTuple):
    """All that a map holds but the pointer. The axes go from the one that is contiguous."""

    # The bytes from the pointer to the first element.
    offset: int
    itemsize: int
    extents: tuple[int, ...]
    # In bytes, for each axis but the first.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    # The bytes in a row of the swizzle's pattern, or 0.
    swizzle: int

    @classmethod
    def of(
        cls, offset: int, itemsize: int, axes: Sequence[tuple[int, int, int]], swizzle: int
    ) -> TensorMap:
        """Each axis is an extent, a stride in elements, and the box's side."""
        extents, _, box = zip(*axes, strict=True)
        # The stride of an axis of one element means nothing, but must still be one that TMA takes.
        strides = tuple(step * itemsize if extent > 1 else CHUNK for extent, step, _ in axes[1:])
        return cls(offset, itemsize, extents, strides, box, swizzle)


@functools.cache
def _encode_tiled() -> Any:
    """The driver's function through ctypes, as the bindings would convert each list every time."""
    api.driver()
    return ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled


def encoder(device: devices.Device, layout: TensorMap) -> Callable[[int], bytes]:
    """A function from an array's pointer to its map."""
    longs, words = ctypes.c_uint64 * MOST_AXES, ctypes.c_uint32 * MOST_AXES
    head, area = (_DATA_TYPES[layout.itemsize], len(layout.box)), ctypes.c_char * (2 * BYTES)
    sizes = longs(*layout.extents), longs(*layout.strides), words(*layout.box)
    modes = _NOT_INTERLEAVED, _SWIZZLES[layout.swizzle], _PROMOTE_128_BYTES, _FILL_WITH_ZEROS
    tail, function = (*sizes, words(*[1] * MOST_AXES), *modes), _encode_tiled()

    def encode(pointer: int) -> bytes:
        start = -ctypes.addressof(made := area()) % _ALIGNMENT
        given = ctypes.byref(made, start), *head, ctypes.c_void_p(pointer + layout.offset), *tail
        if function(*given):  # as in a thread that has not yet made its context current
            with device.current():
                if status := function(*given):
                    raise api.failure(api.driver().CUresult(status), f"Encoding {layout}")
        return made.raw[start : start + BYTES]

    return encode

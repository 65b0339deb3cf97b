"""Copies by the Tensor Memory Accelerator, which moves a *box* of an array in one instruction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from numbajit import dtypes
from numbajit.cute import pointers, shapes
from numbajit.cute.algebra import by_mode, coalesce, compose, right_inverse
from numbajit.cute.copying import CopyAtom, CopyOp
from numbajit.cute.integers import integer, is_known, is_static, multiple_of
from numbajit.cute.layouts import ComposedLayout, Layout, Swizzle, joined, plain, size
from numbajit.cute.pointers import BOX_ALIGNMENT, Counter, HostMemory, Pointer
from numbajit.cute.shapes import Basis, are_same, leaves, text
from numbajit.cute.synchronization import barrier_place, elect_one
from numbajit.cute.tensors import Tensor, make_identity_tensor
from numbajit.driver.tensor_maps import (
    CHUNK,
    LONGEST_AXIS,
    LONGEST_BOX,
    LONGEST_STRIDE,
    MOST_AXES,
    TensorMap,
)
from numbajit.errors import error
from numbajit.primitives import asynchronous
from numbajit.primitives.internal import aligns_shared
from numbajit.primitives.records import branch, emit, staged
from numbajit.request import MOST_BLOCKS_PER_CLUSTER
from numbajit.runtime.plan import Mapped


class _TmaOp(CopyOp):
    def _atom(self, dtype: Any, bits: Any) -> CopyAtom:
        raise error(TypeError, f"Make the atom of {self} with cpasync.make_tiled_tma_atom().")

    def _printed(self) -> Iterator[Any]:
        yield f"{type(self).__name__}()"


class CopyBulkTensorTileG2SOp(_TmaOp):
    """A TMA load of a tile into shared memory, with zeros for what lies outside the array."""


class CopyBulkTensorTileG2SMulticastOp(_TmaOp):
    """A TMA load that goes to several blocks of a cluster."""


class CopyBulkTensorTileS2GOp(_TmaOp):
    """A TMA store of a tile from shared memory, which leaves out what lies outside the array."""


class TmaAtom(CopyAtom):
    """Make it with `make_tiled_tma_atom`."""

    _operation: Any
    _array: Any
    # For the host a `Mapped`, and in a kernel the tensor map's address.
    _map: Any
    # The leaf of the array's shape that each of the map's axes is, and the box's extent along it.
    _axes: tuple[int, ...]
    _box: tuple[int, ...]
    _swizzle: Swizzle | None
    _blocks: int
    _is_tma = True

    def _printed(self) -> Iterator[Any]:
        yield f"{self._operation} of {self.value_type.name} in boxes of {text(self._box)}"

    def _copy(
        self, src: Tensor, dst: Tensor, pred: Any, tma_bar_ptr: Any = None, mcast_mask: Any = None
    ) -> None:
        is_store = isinstance(self._operation, CopyBulkTensorTileS2GOp)
        shared, places = (src, dst) if is_store else (dst, src)
        if pred is not None:
            raise error(TypeError, "A TMA copy takes no pred=, as it stops at the array's edges.")
        if (tma_bar_ptr is None) != is_store:
            message = "A TMA load needs tma_bar_ptr=, the mbarrier that counts its bytes"
            raise error(TypeError, f"{message}, and a store takes none.")
        if type(self._operation) is not CopyBulkTensorTileG2SMulticastOp:
            if not (mcast_mask is None or are_same(mcast_mask, 0)):
                raise error(TypeError, "mcast_mask= needs a CopyBulkTensorTileG2SMulticastOp.")
            mcast_mask = None
        elif mcast_mask is None and self._blocks > 1:
            raise error(TypeError, "A multicast needs mcast_mask=, the blocks that it goes to.")
        self._require_operands(shared, places)
        count, start = math.prod(self._box), shared._pointer

        def issue() -> None:
            for first in range(0, size(shared), count):
                place = self._place(start + shared._plain(first))
                corner = leaves((places.iterator + places._plain(first)).start)
                box = place, count, self._array, self._map, tuple(corner[a] for a in self._axes)
                if is_store:
                    emit(asynchronous.store_box, *box)
                else:
                    emit(asynchronous.load_box, *box, barrier_place(tma_bar_ptr), mcast_mask)

        branch(elect_one(), issue, lambda: None)

    def _require_operands(self, shared: Tensor, places: Tensor) -> None:
        start = shared.iterator
        is_shared = isinstance(start, Pointer) and start.space == pointers.SHARED
        has_places = isinstance(places.iterator, Counter)
        if not (is_shared and has_places and len(leaves(places.iterator.start)) == len(self._axes)):
            raise error(
                TypeError,
                f"{self._operation} needs a shared tensor, and a part of the tensor that came with "
                f"its atom. It got {shared} for the first, and {places}.",
            )
        if start.dtype is not self.value_type or _effective(start.swizzle) != self._swizzle:
            raise error(
                TypeError,
                f"This TMA atom was made for {self.value_type.name} with the swizzle "
                f"{self._swizzle}, but the shared tensor is {shared}.",
            )
        count, (run, step) = math.prod(self._box), coalesce(shared._plain)._flat[0]
        sides = [(n, axis, 1) for n, axis in zip(self._box, self._axes, strict=True) if n > 1]
        fits = is_static(size(shared)) and are_same(size(shared), size(places))
        fits = fits and are_same(step, 1) and run % count == 0
        if not (fits and _steps(compose(places._plain, Layout(count, 1)), places) == sides):
            raise error(
                ValueError,
                f"The layouts {shared.layout} and {places.layout} are not whole boxes for {self}. "
                "Take both tensors from tma_partition().",
            )

    def _place(self, pointer: Pointer) -> asynchronous.Place:
        """TMA swizzles addresses, and a tensor its offsets, so the pattern must start with them."""
        emit(aligns_shared, True)
        itemsize, bits = dtypes.resolve(self.value_type).itemsize, getattr(self._swizzle, "bits", 0)
        period, unit = (BOX_ALIGNMENT << bits) // itemsize, BOX_ALIGNMENT // itemsize
        is_aligned = multiple_of(pointer.origin, min(period, pointer.alignment)) == period
        if not is_aligned or multiple_of(pointer.offset, unit) < unit:
            raise error(
                ValueError,
                f"For TMA, a shared tensor must start at a multiple of {period * itemsize} bytes, "
                f"and each box in it at one of {BOX_ALIGNMENT}. Allocate it with "
                "cute.make_shared_tensor, and pad its stages.",
            )
        return pointers.kernel_memory(pointer), pointer.origin + pointer.offset


def _effective(swizzle: Swizzle | None) -> Swizzle | None:
    return swizzle if swizzle and swizzle.bits else None


def _steps(layout: Layout, places: Tensor) -> list[tuple[int, int, Any]]:
    """For each mode of a layout of coordinates: its extent, and the axis and size of its step."""
    zero, found = shapes.mapped(lambda _: 0, places.iterator.start), []
    for extent, stride in coalesce(layout)._flat if size(layout) > 1 else ():
        moved = leaves((Counter(zero) + stride).start) if isinstance(stride, Basis) else []
        steps = [(axis, step) for axis, step in enumerate(moved) if not are_same(step, 0)]
        axis, step = steps[0] if len(steps) == 1 else (0, 0)
        found.append((int(extent), axis, step))
    return found


def _in_memory_order(layout: Layout) -> Layout:
    """The index of the element at each offset of a tile in shared memory."""
    if not all(map(is_static, leaves(layout.shape))) or size(right_inverse(layout)) != size(layout):
        message = f"TMA fills shared memory without gaps, so it cannot move a tile of {layout}."
        raise error(ValueError, f"{message} Use a constant, compact layout, and a swizzle.")
    return right_inverse(layout)


def _swizzle_bytes(swizzle: Swizzle | None, itemsize: int) -> int:
    if swizzle is None:
        return 0
    base = (CHUNK // itemsize).bit_length() - 1
    if (swizzle.base, swizzle.shift) != (base, 3):
        raise error(
            ValueError,
            f"TMA has no swizzle {swizzle}. For elements of {itemsize} bytes it has S<1,{base},3>, "
            f"S<2,{base},3> and S<3,{base},3>, over rows of 32, 64 and 128 bytes.",
        )
    return CHUNK << swizzle.bits


def _largest_box(steps: list[tuple[int, int, Any]], count: int) -> dict[int, int]:
    """The extent along each axis of the largest box that `count` elements are whole copies of."""
    box: dict[int, int] = {}
    for extent, axis, step in steps:
        if axis in box or not are_same(step, 1):
            break
        whole = math.gcd(extent, count)
        box[axis] = max(side for side in range(1, LONGEST_BOX + 1) if whole % side == 0)
        if box[axis] < extent:
            break
        count //= extent
    return box


def _mapped(tensor: Tensor, box: dict[int, int], swizzle_bytes: int, is_stored: bool) -> Mapped:
    """Check an array against what TMA can address."""
    start, modes = tensor._pointer, tensor._plain._flat
    buffer, itemsize = pointers.flat(start.memory.buffer), dtypes.resolve(start.dtype).itemsize
    offset = buffer.offset * buffer.dtype.itemsize + int(start.origin + start.offset) * itemsize
    axes = [(int(modes[axis][0]), int(modes[axis][1]), side) for axis, side in box.items()]
    layout = TensorMap.of(offset, itemsize, axes, swizzle_bytes)
    extents = layout.extents
    problem = f"TMA cannot move the array of the layout {tensor.layout}:"
    if not all(0 < extent <= LONGEST_AXIS for extent in extents):
        raise error(ValueError, f"{problem} each extent must be from 1 to {LONGEST_AXIS}.")
    if extents[0] > 1 and axes[0][1] != 1:
        raise error(
            ValueError,
            f"{problem} the shared layout runs along its axis {next(iter(box))}, which does not "
            "have the stride 1. Give both layouts the same fastest mode.",
        )
    advice = "Pad or copy the array, or load it with cp.async or plain copies."
    for stride in layout.strides:
        if stride % CHUNK or not 0 <= stride < LONGEST_STRIDE:
            message = f"{problem} a stride of {stride} bytes is not a positive multiple of {CHUNK}."
            raise error(ValueError, f"{message} {advice}")
    if past := (buffer.remainder + offset) % CHUNK:
        message = f"{problem} it starts {past} bytes past a multiple of {CHUNK}."
        raise error(ValueError, f"{message} {advice}")
    if is_stored and (row := extents[0] * itemsize) % CHUNK:
        raise error(
            ValueError,
            f"{problem} a store writes {CHUNK} bytes at a time, so it would write past rows of "
            f"{row} bytes. Pad the array, or store it with plain copies.",
        )
    return Mapped(buffer.slot, layout)


@staged
def make_tiled_tma_atom(
    op: Any, gmem_tensor: Tensor, smem_layout: Any, cta_tiler: Any, num_multicast: int = 1
) -> tuple[TmaAtom, Tensor]:
    """An atom that moves tiles of an array, and the tensor of coordinates that stands for it.

    `smem_layout` is one stage's. With `num_multicast`, that many blocks each load a part of a tile.
    """
    if not isinstance(op, _TmaOp):
        raise error(TypeError, f"op must be one of the CopyBulkTensorTile operations, got {op!r}.")
    start: Any = getattr(gmem_tensor, "iterator", None)
    memory = getattr(start, "memory", None)
    if not (isinstance(memory, HostMemory) and memory.recording and start.swizzle is None):
        message = "Call make_tiled_tma_atom() in a @cute.jit function, on one of its tensors."
        raise error(TypeError, message)
    if not 1 <= (rank := len(leaves(gmem_tensor.shape))) <= MOST_AXES:
        raise error(ValueError, f"TMA moves arrays of 1 to {MOST_AXES} axes, and this has {rank}.")
    is_swizzled = isinstance(smem_layout, ComposedLayout) and are_same(smem_layout.offset, 0)
    swizzle = _effective(smem_layout.inner) if is_swizzled else None
    layout = plain(smem_layout.outer if is_swizzled else smem_layout, "smem_layout")
    places = make_identity_tensor(gmem_tensor.shape)
    tiler = tuple(cta_tiler) if isinstance(cta_tiler, tuple | list) else (cta_tiler,)
    tile = joined(by_mode(compose, places._plain, tiler)._modes[: len(tiler)])
    if len(layout._modes) == len(tiler) + 1 and size(layout) != size(tile):  # it has its stages
        layout = joined(layout._modes[:-1])
    if size(layout) != size(tile):
        raise error(ValueError, f"smem_layout, {layout}, is not one tile of {text(tiler)}.")
    most = MOST_BLOCKS_PER_CLUSTER if type(op) is CopyBulkTensorTileG2SMulticastOp else 1
    if not (is_static(num_multicast) and 0 < num_multicast <= most) or size(tile) % num_multicast:
        message = f"For {op}, num_multicast must be at most {most}, and divide the tile"
        raise error(ValueError, f"{message}; got {num_multicast!r}.")
    steps = _steps(compose(tile, _in_memory_order(layout)), places)
    box = _largest_box(steps, size(tile) // num_multicast)
    itemsize = dtypes.resolve(start.dtype).itemsize
    row, span = next(iter(box.values()), 1) * itemsize, _swizzle_bytes(swizzle, itemsize)
    is_whole = math.prod(box.values()) == size(tile)
    if itemsize > 8 or row % CHUNK or span not in (0, row):
        wanted = f"the {span} bytes that its swizzle spans" if span else f"a multiple of {CHUNK}"
        message = f"TMA cannot move a tile of {smem_layout}: its rows have {row} bytes, and must"
        raise error(ValueError, f"{message} have {wanted}, in elements of at most 8.")
    if not is_whole and math.prod(box.values()) * itemsize % BOX_ALIGNMENT:
        raise error(
            ValueError,
            f"TMA would move a tile of {smem_layout} in boxes of {text(tuple(box.values()))}, but "
            f"each must start at a multiple of {BOX_ALIGNMENT} bytes. Use a larger tile.",
        )
    box |= {axis: 1 for axis in range(rank) if axis not in box}
    mapped = _mapped(gmem_tensor, box, span, isinstance(op, CopyBulkTensorTileS2GOp))
    own = op, memory, mapped, tuple(box), tuple(box.values()), swizzle
    return TmaAtom(start.dtype, math.prod(box.values()), CHUNK, *own, num_multicast), places


@staged
def tma_partition(
    atom: TmaAtom, cta_coord: Any, cta_layout: Layout, smem_tensor: Tensor, gmem_tensor: Tensor
) -> tuple[Tensor, Tensor]:
    """The block's share of each tensor's first mode, which is a tile, as (box, boxes).

    `cta_layout` numbers the blocks of a multicast, and `cta_coord` is this block's place in it.
    """
    if not isinstance(atom, TmaAtom):
        raise error(TypeError, f"atom must come from make_tiled_tma_atom(), got {atom!r}.")
    tensors, count = (smem_tensor, gmem_tensor), math.prod(atom._box)
    if not all(isinstance(each, Tensor) for each in tensors):
        raise error(TypeError, f"tma_partition() takes two tensors, got {tensors}.")
    if size(plain(cta_layout, "cta_layout")) != atom._blocks:
        message = f"The atom has num_multicast={atom._blocks}, but cta_layout is {cta_layout}."
        raise error(ValueError, message)
    total = size(smem_tensor, 0)
    if not are_same(total, size(gmem_tensor, 0)) or total % (count * atom._blocks):
        raise error(
            ValueError,
            f"The first modes of {smem_tensor.layout} and {gmem_tensor.layout} must each be one "
            "tile. Gather the tile's modes with cute.group_modes(tensor, 0, 2).",
        )
    order, share = _in_memory_order(smem_tensor._plain._modes[0]), total // atom._blocks
    parts = Layout(((count, share // count), atom._blocks), ((1, count), share))

    def part(tensor: Tensor) -> Tensor:
        tile, *rest = tensor._plain._modes
        own, others = compose(compose(tile, order), parts)._modes
        return tensor._around(joined([own, *rest]), others(cta_layout(cta_coord)))

    return part(smem_tensor), part(gmem_tensor)


@staged
def make_layout_image_mask(lay: Layout, coord: Any, mode: int) -> Any:
    """`create_tma_multicast_mask`, under the name that it has outside `cpasync`."""
    return create_tma_multicast_mask(lay, coord, mode)


@staged
def create_tma_multicast_mask(cta_layout_vmnk: Layout, cta_coord_vmnk: Any, mcast_mode: int) -> Any:
    """A bit for each block whose coordinate differs from this one only in the mode `mcast_mode`."""
    layout, place = plain(cta_layout_vmnk, "The cluster's layout"), cta_coord_vmnk
    if not isinstance(place, tuple):
        place = tuple(
            shapes.unravelled(integer(place, "A place"), [*shapes.sizes_of(layout.shape)])
        )
    if not is_known(count := size(layout, mcast_mode)):
        raise error(TypeError, f"The cluster's layout must be constant, got {layout}.")
    before, after = place[:mcast_mode], place[mcast_mode:][1:]
    return sum(1 << layout((*before, along, *after)) for along in range(count))


@staged
def prefetch_descriptor(tma_atom: TmaAtom) -> None:
    """Fetch the atom's tensor map early, so that its first copy starts sooner."""
    if not isinstance(tma_atom, TmaAtom):
        raise error(TypeError, f"Expected an atom from make_tiled_tma_atom(), got {tma_atom!r}.")
    emit(asynchronous.prefetch_tensor_map, tma_atom._map)

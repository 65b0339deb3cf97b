"""Copies between tensors, and how a block's threads share one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from numbajit import dtypes
from numbajit.cute import shapes
from numbajit.cute.algebra import coalesce, compose
from numbajit.cute.integers import integer, is_static, surely
from numbajit.cute.layouts import Layout, arranged, cosize, joined, offsets_of, plain, size
from numbajit.cute.shapes import Printable, Shape, are_same, printed, text
from numbajit.cute.tensors import Tensor
from numbajit.cute.tiling import (
    ThreadValueLayout,
    logical_divide,
    make_layout_tv,
    zipped_divide,
)
from numbajit.cute.values import TensorSSA, require_same_shape, scalar_type
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.control import for_loop
from numbajit.primitives.internal import is_on_cpu
from numbajit.primitives.records import Deferred, emit, staged
from numbajit.runtime.plan import ALIGNMENT

# A larger copy is a loop over parts.
_MOST_UNROLLED = 128
_PART = 16


class CopyAtom(Printable):
    """How one thread moves elements. Make it with `make_copy_atom`."""

    value_type: ScalarType
    # How many elements go together, and the most bytes in one access.
    _values: int
    _most_bytes: int
    _is_tma = False

    def _printed(self) -> Iterator[Any]:
        yield f"copy of {self.value_type.name}, up to {8 * self._most_bytes} bits at once"

    def _copy(self, src: Tensor, dst: Tensor, pred: Any) -> None:
        require_same_shape(src.shape, dst.shape, (src.layout, dst.layout))
        _copy(self, src, dst, pred)

    def _as_moved(self, layout_tv: Layout, is_source: bool) -> Layout:
        """The elements that each thread names on one side, where threads pass them to others."""
        return layout_tv


class CopyOp(Printable):
    """An instruction that copies."""

    def _atom(self, dtype: DType, bits: int | None) -> CopyAtom:
        raise NotImplementedError


class CopyUniversalOp(CopyOp):
    """Plain loads and stores, which work between any kinds of memory."""

    def _atom(self, dtype: DType, bits: int | None) -> CopyAtom:
        if bits is None:
            return CopyAtom(scalar_type(dtype), 1, ALIGNMENT)
        return CopyAtom(scalar_type(dtype), bits // dtype.bits, bits // 8)

    def _printed(self) -> Iterator[Any]:
        yield "CopyUniversalOp()"


class TiledCopy(Printable):
    """Says which thread copies which elements of a tile."""

    atom: CopyAtom
    layout_tv: ThreadValueLayout

    @property
    def tiler_mn(self) -> Shape:
        """The tile's shape."""
        return self.layout_tv.tiler

    @property
    def size(self) -> int:
        """How many threads take part."""
        return size(self.layout_tv, 0)

    def get_slice(self, thread: Any) -> ThrCopy:
        """One thread's share."""
        return ThrCopy(self.atom, self.layout_tv, integer(thread, "A thread's index"))

    def retile(self, src: Tensor) -> Tensor:
        """A tiled MMA's fragment, with the modes that this copy's partitions have."""
        own, *rest = arranged(src, "retile")._plain._modes
        values, rows = self.layout_tv._modes[1], shapes.sizes_of(self.tiler_mn)[0]
        # Where in the tile each of the MMA's atoms starts. They come first along the rows.
        starts = [divmod(at, rows) for at in offsets_of(values)[:: size(own)]]
        columns, rows = (list(dict.fromkeys(places)) for places in zip(*starts, strict=True))
        counts = len(rows), len(columns)
        fits = len(rest) > 1 and starts == list(itertools.product(columns, rows))
        fits &= max(size(own), size(values)) % min(size(own), size(values)) == 0
        if not fits or any(size(mode) % n for mode, n in zip(rest, counts, strict=False)):
            message = f"A fragment of the shape {text(src.shape)} is not made of whole tiles of"
            raise error(ValueError, f"{message} {self}.")
        within, tiles = zipped_divide(joined(rest), counts)._modes
        held = logical_divide(joined([own, within]), self.atom._values)
        return src._around(joined([held, *tiles._modes]))

    def _printed(self) -> Iterator[Any]:
        yield from (
            *printed(self.atom),
            f", tile {text(self.tiler_mn)}, ",
            *printed(self.layout_tv),
        )

    def _repr_html_(self) -> str | None:
        return self.layout_tv._repr_html_()


class ThrCopy(TiledCopy):
    """One thread's share of a `TiledCopy`."""

    thread: Any

    def partition_S(self, tensor: Tensor) -> Tensor:
        """The thread's elements of a source: ((atom, atoms in a tile), tiles along modes...)."""
        return self._partition(arranged(tensor, "partition_S"), True)

    def partition_D(self, tensor: Tensor) -> Tensor:
        """The thread's elements of a destination, in the same order as those of a source."""
        return self._partition(arranged(tensor, "partition_D"), False)

    def _partition(self, tensor: Any, is_source: bool) -> Tensor:
        tile, rest = zipped_divide(tensor._plain, self.tiler_mn)._modes
        threads, values = compose(tile, self.atom._as_moved(self.layout_tv, is_source))._modes
        count = self.atom._values * size(values) // size(self.layout_tv, 1)
        values = joined([Layout(1, 0), values]) if count == 1 else logical_divide(values, count)
        shared = tensor._around(joined([threads, values, *rest._modes]))
        return shared._part((self.thread, *[None] * (1 + len(rest._modes))))


@staged
def make_copy_atom(op: Any, dtype: Any, num_bits_per_copy: int | None = None) -> CopyAtom:
    """How one thread copies elements of `dtype`. `op` is an operation from `cute.nvgpu`.

    Copies use the widest accesses that they can, or with `num_bits_per_copy`, none that is wider.
    """
    if not isinstance(op, CopyOp):
        message = f"op must be cute.nvgpu.CopyUniversalOp() or another copy operation, got {op!r}."
        raise error(TypeError, message)
    element, bits = dtypes.resolve(dtype), num_bits_per_copy
    if bits is None or are_same(bits, 0):
        return op._atom(element, None)
    if not is_static(bits) or bits < element.bits or bits & bits - 1:
        message = f"num_bits_per_copy must be a power of two from {element.bits} up, got {bits!r}."
        raise error(ValueError, message)
    return op._atom(element, bits)


@staged
def make_tiled_copy(atom: CopyAtom, layout_tv: Layout, tiler_mn: Shape) -> TiledCopy:
    """A tiled copy whose `layout_tv` maps (thread, value) into a tile of the shape `tiler_mn`."""
    if not isinstance(atom, CopyAtom):
        raise error(TypeError, f"atom must come from make_copy_atom(), got {atom!r}.")
    if len(plain(layout_tv, "layout_tv")._modes) != 2:
        raise error(ValueError, f"layout_tv must have two modes, (thread, value), got {layout_tv}.")
    if not are_same(size(layout_tv, 1) % atom._values, 0):
        message = f"The atom moves {atom._values} elements, which does not divide the values of"
        raise error(ValueError, f"{message} {layout_tv}.")
    tiler = shapes.integers(tiler_mn, "A tiler")
    if surely(cosize(layout_tv) > size(tiler)):
        raise error(ValueError, f"The layout {layout_tv} reaches past a tile of {text(tiler)}.")
    return TiledCopy(atom, ThreadValueLayout(layout_tv.shape, layout_tv.stride, tiler))


@staged
def make_tiled_copy_tv(atom: CopyAtom, thr_layout: Layout, val_layout: Layout) -> TiledCopy:
    """Threads lie over a tile as `thr_layout` says, and each takes a patch of `val_layout`."""
    tiler, layout_tv = make_layout_tv(thr_layout, val_layout)
    return make_tiled_copy(atom, layout_tv, tiler)


@staged
def make_tiled_copy_S(atom: CopyAtom, tiled_copy: TiledCopy) -> TiledCopy:
    """A tiled copy whose threads hold the elements that they name in another's source."""
    layout = tiled_copy.atom._as_moved(tiled_copy.layout_tv, True)
    return make_tiled_copy(atom, layout, tiled_copy.tiler_mn)


@staged
def make_tiled_copy_D(atom: CopyAtom, tiled_copy: TiledCopy) -> TiledCopy:
    """A tiled copy whose threads hold the elements that they name in another's destination."""
    layout = tiled_copy.atom._as_moved(tiled_copy.layout_tv, False)
    return make_tiled_copy(atom, layout, tiled_copy.tiler_mn)


def element_flags(pred: Any, source: Tensor, atom: CopyAtom) -> tuple[Any, ...] | None:
    """A flag for each element, from a predicate that has one for each element or for each atom."""
    if pred is None:
        return None
    if not isinstance(pred, Tensor | TensorSSA):
        return (emit(bool, pred),) * size(source)
    values = pred.load() if isinstance(pred, Tensor) else pred
    flags = tuple(emit(bool, value) for value in values._items)
    if atom._values > 1 and len(flags) * atom._values == size(source):
        return tuple(flag for flag in flags for _ in range(atom._values))
    require_same_shape(source.shape, pred.shape, (source.layout, pred.shape))
    return flags


def _loop(start: Any, stop: Any, body: Callable[[Any], None]) -> None:
    emit(for_loop, start, stop, 1, Deferred(body))


def for_each(count: int, body: Callable[[Any], None]) -> None:
    """Unrolled on a GPU, whose registers have no index. A loop on the CPU compiles sooner."""
    if count > 1 and emit(is_on_cpu):
        _loop(0, count, body)
        return
    for turn in range(count):
        body(turn)


def _copy(atom: CopyAtom, source: Tensor, target: Tensor, pred: Any) -> None:
    count = size(source) if is_static(size(source)) else size(target)
    is_short = all(is_static(size(each)) for each in (source, target)) and count <= _MOST_UNROLLED
    if is_short or isinstance(pred, TensorSSA):
        source._static_size(), target._static_size()
        flags = element_flags(pred, source, atom)
        target._write(source._read(flags, atom._most_bytes)._items, flags, atom._most_bytes)
        return
    tensors = [source, target, pred] if isinstance(pred, Tensor) else [source, target]

    def copy_part(cut: Callable[[Tensor], Tensor]) -> None:
        parts = list(map(cut, tensors))
        _copy(atom, parts[0], parts[1], parts[2] if len(parts) == 3 else pred)

    ranks = {len(each._plain._modes) for each in tensors}
    if len(ranks) == 1 and (rank := ranks.pop()) > 1:
        kept = (None,) * (rank - 1)
        _loop(0, size(source, rank - 1), lambda at: copy_part(lambda t: t._part((*kept, at))))
        return
    if len(tensors) == 3:
        require_same_shape(source.shape, pred.shape, (source.layout, pred.shape))
    tensors = [coalesce(each) for each in tensors]
    width = _PART if all(not isinstance(each.shape, tuple) for each in tensors) else 1

    def run(tensor: Tensor, first: Any, length: int) -> Tensor:
        layout = Layout(length, tensor.stride if length > 1 else 0)
        return tensor._around(layout, tensor._plain(first))

    _loop(0, count // width, lambda at: copy_part(lambda t: run(t, at * width, width)))
    if width > 1:
        _loop(count // width * width, count, lambda at: copy_part(lambda t: run(t, at, 1)))


@staged
def copy(
    atom: CopyAtom | TiledCopy,
    src: Tensor,
    dst: Tensor,
    *,
    pred: Any = None,
    tma_bar_ptr: Any = None,
    mcast_mask: Any = None,
) -> None:
    """Copy element by element, in the widest accesses that each side allows.

    Where `pred` is false, neither tensor is touched, except that `cp.async` writes zeros. It is a
    tensor or values of the same shape, such as `elem_less` gives, or one bool for all. A TMA load
    counts its bytes at the mbarrier `tma_bar_ptr`, in each block whose bit is set in `mcast_mask`.
    """
    atom = atom.atom if isinstance(atom, TiledCopy) else atom
    if not isinstance(atom, CopyAtom):
        raise error(TypeError, f"copy() takes a copy atom or a tiled copy first, got {atom!r}.")
    for name, tensor in (("src", src), ("dst", dst)):
        if not isinstance(tensor, Tensor):
            raise error(TypeError, f"{name} must be a tensor, got {tensor!r}.")
    if isinstance(pred, tuple | list | Printable) and not isinstance(pred, Tensor | TensorSSA):
        raise error(TypeError, f"pred must be a tensor, loaded values or one bool, got {pred!r}.")
    if atom._is_tma:
        atom._copy(src, dst, pred, tma_bar_ptr, mcast_mask)  # type: ignore[call-arg]
        return
    if tma_bar_ptr is not None or mcast_mask is not None:
        raise error(TypeError, f"tma_bar_ptr= and mcast_mask= are for TMA atoms, not for a {atom}.")
    if src.element_type is not dst.element_type:
        raise error(
            TypeError,
            f"copy() does not convert {src.element_type.name} to {dst.element_type.name}. Use "
            "dst.store(src.load().to(dtype)), or copy through a fragment.",
        )
    atom._copy(src, dst, pred)


@staged
def autovec_copy(src: Tensor, dst: Tensor, *, pred: Any = None) -> None:
    """`copy`, with an atom of the source's element type."""
    dtype = src.element_type if isinstance(src, Tensor) else bool
    copy(make_copy_atom(CopyUniversalOp(), dtype), src, dst, pred=pred)

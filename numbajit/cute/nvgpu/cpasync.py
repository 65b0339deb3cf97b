"""Asynchronous copies between global and shared memory: `cp.async` and TMA."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from numbajit.cute import pointers, shapes
from numbajit.cute.copying import CopyAtom, CopyOp, element_flags
from numbajit.cute.tensors import Tensor
from numbajit.cute.tma import (
    CopyBulkTensorTileG2SMulticastOp,
    CopyBulkTensorTileG2SOp,
    CopyBulkTensorTileS2GOp,
    create_tma_multicast_mask,
    make_tiled_tma_atom,
    prefetch_descriptor,
    tma_partition,
)
from numbajit.cute.values import require_same_shape, scalar_type
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives import asynchronous
from numbajit.primitives.internal import load_at, store_at
from numbajit.primitives.records import branch, emit

__all__ = [
    "CopyBulkTensorTileG2SMulticastOp",
    "CopyBulkTensorTileG2SOp",
    "CopyBulkTensorTileS2GOp",
    "CopyG2SOp",
    "LoadCacheMode",
    "create_tma_multicast_mask",
    "make_tiled_tma_atom",
    "prefetch_descriptor",
    "tma_partition",
]


class LoadCacheMode(enum.Enum):
    """Where `cp.async` caches what it reads: at every level, or only in L2."""

    ALWAYS = "ca"
    GLOBAL = "cg"


class CopyG2SOp(CopyOp):
    """`cp.async`, which copies 32, 64 or 128 bits from global to shared memory."""

    cache_mode: LoadCacheMode = LoadCacheMode.ALWAYS

    def _atom(self, dtype: DType, bits: int | None) -> CopyAtom:
        if not isinstance(self.cache_mode, LoadCacheMode):
            raise error(TypeError, f"cache_mode must be a LoadCacheMode, got {self.cache_mode!r}.")
        widths = (128,) if self.cache_mode is LoadCacheMode.GLOBAL else (32, 64, 128)
        if bits is None or bits not in widths:
            message = f"For {self}, num_bits_per_copy must be among {widths}"
            raise error(ValueError, f"{message}, got {bits!r}.")
        return AsyncCopyAtom(scalar_type(dtype), bits // dtype.bits, bits // 8, self)

    def _printed(self) -> Iterator[Any]:
        yield f"CopyG2SOp({self.cache_mode})"


class AsyncCopyAtom(CopyAtom):
    _operation: CopyG2SOp

    def _runs(self, tensor: Tensor, space: str) -> dict[tuple[int, ...], Any]:
        """The position of each atom's elements."""
        if (start := tensor._pointer).space != space or start.dtype is not self.value_type:
            message = f"This atom copies {self.value_type.name} from global to shared memory"
            raise error(TypeError, f"{message}, got {tensor}.")
        tensor._static_size()
        runs = pointers.runs(start, tensor._plain, self._most_bytes)
        found = {tuple(elements): position for position, elements in runs}
        if any(len(elements) < self._values for elements in found):
            raise error(
                ValueError,
                f"cp.async needs runs of {self._most_bytes} adjacent, aligned bytes, which "
                f"{tensor} may lack. Use fewer bits, pad the array's rows, or use a plain copy.",
            )
        return found

    def _copy(self, src: Tensor, dst: Tensor, pred: Any) -> None:
        require_same_shape(src.shape, dst.shape, (src.layout, dst.layout))
        sources, targets = self._runs(src, pointers.GLOBAL), self._runs(dst, pointers.SHARED)
        if sources.keys() != targets.keys():
            message = f"cp.async cannot reorder elements, and {src.layout} and {dst.layout} are"
            raise error(ValueError, f"{message} adjacent along different modes.")
        flags = element_flags(pred, src, self) or (True,) * src._static_size()
        source, target = (pointers.kernel_memory(each._pointer) for each in (src, dst))
        keeps_in_l1 = self._operation.cache_mode is LoadCacheMode.ALWAYS

        def move(elements: tuple[int, ...]) -> None:
            own, to, at = [flags[each] for each in elements], targets[elements], sources[elements]
            distinct = list({id(flag): flag for flag in own}.values())

            def one(step: int) -> None:
                emit(store_at, target, to + step, emit(load_at, source, at + step, 1))

            def singly() -> None:  # an atom that crosses the array's edge is copied at once
                emit(store_at, target, to, (emit(self.value_type, 0),) * len(own))
                for step, flag in enumerate(own if len(distinct) > 1 else ()):
                    branch(flag, lambda step=step: one(step), lambda: None)  # type: ignore[misc]

            whole = (target, to), (source, at), self._values, keeps_in_l1
            branch(shapes.all_of(distinct), lambda: emit(asynchronous.copy_async, *whole), singly)

        for elements in sources:
            move(elements)

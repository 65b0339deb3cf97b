"""`wgmma`, the asynchronous matrix product of a warpgroup's 128 threads. Only sm_90 has it."""

from __future__ import annotations

import enum
import functools
import itertools
from typing import Any

from numbajit import dtypes
from numbajit.cute import pointers, shapes
from numbajit.cute.algebra import coalesce
from numbajit.cute.integers import is_static, multiple_of, require
from numbajit.cute.layouts import ComposedLayout, Layout, Swizzle, offsets_of, size
from numbajit.cute.mma_ops import TensorCoreOp
from numbajit.cute.shapes import Shape, are_same, text
from numbajit.cute.tensors import Tensor
from numbajit.errors import error
from numbajit.primitives import casts
from numbajit.primitives.internal import aligns_shared
from numbajit.primitives.matrices import (
    CORE_BYTES,
    CORE_ROWS,
    DEPTH_BYTES,
    MOST_COLUMNS,
    REGISTER_BYTES,
    WARPGROUP_ROWS,
    SharedMatrix,
    commit_group,
    fence,
    operand_offset,
    wait_group,
    warpgroup_product,
    watched_operand,
)
from numbajit.primitives.records import emit, staged
from numbajit.request import WARPGROUP

__all__ = [
    "Field",
    "MmaF8Op",
    "MmaF16BF16Op",
    "OperandMajorMode",
    "OperandSource",
    "SmemLayoutAtomKind",
    "commit_group",
    "fence",
    "make_smem_layout_atom",
    "wait_group",
]

_WIDTHS = 16, 32, 64, 128


class OperandMajorMode(enum.Enum):
    """Whether an operand's neighbours in shared memory lie along K, or along its M or N."""

    K = "k"
    MN = "mn"


class OperandSource(enum.Enum):
    """Whether A is read from shared memory or from registers."""

    SMEM = "smem"
    RMEM = "rmem"


class Field(enum.Enum):
    """What an atom's `set` can change."""

    ACCUMULATE = "accum_c"


class SmemLayoutAtomKind(enum.Enum):
    """The layouts that `wgmma` reads: by the major mode, and the bytes that are swizzled."""

    K_INTER = OperandMajorMode.K, 16
    K_SW32 = OperandMajorMode.K, 32
    K_SW64 = OperandMajorMode.K, 64
    K_SW128 = OperandMajorMode.K, 128
    MN_INTER = OperandMajorMode.MN, 16
    MN_SW32 = OperandMajorMode.MN, 32
    MN_SW64 = OperandMajorMode.MN, 64
    MN_SW128 = OperandMajorMode.MN, 128


def _swizzle(width: int, itemsize: int) -> Swizzle:
    return Swizzle(_WIDTHS.index(width), (CORE_BYTES // itemsize).bit_length() - 1, 3)


@staged
def make_smem_layout_atom(kind: SmemLayoutAtomKind, element_type: Any) -> ComposedLayout:
    """The least (M or N, K) layout of a kind. Repeat it over a tile with `cute.tile_to_shape`."""
    if not isinstance(kind, SmemLayoutAtomKind):
        raise error(TypeError, f"kind must be a member of SmemLayoutAtomKind, got {kind!r}.")
    (major, width), itemsize = kind.value, dtypes.resolve(element_type).itemsize
    order, run = 1 if major is OperandMajorMode.K else -1, width // itemsize
    layout = Layout((CORE_ROWS, run)[::order], (run, 1)[::order])
    return ComposedLayout(_swizzle(width, itemsize), 0, layout)


@functools.lru_cache(maxsize=256)
def _byte_offsets(
    layout: Layout, depth: int, itemsize: int, width: int, is_k_major: bool
) -> tuple[int, int] | None:
    """The leading and the stride offset of a descriptor that gives this layout, if there is one."""
    rows, found = size(layout) // depth, [offset * itemsize for offset in offsets_of(layout)]
    places = [(row, k) for k, row in itertools.product(range(depth), range(rows))]

    def predicted(place: tuple[int, int], leading: int, stride: int) -> int:
        return operand_offset(*place, itemsize, width, leading, stride, is_k_major)

    def solved(*unit: int) -> int:
        """The offset of the first element that lies one such step from the start, and no more."""
        pairs = zip(places, found, strict=True)
        steps = (at for place, at in pairs if predicted(place, *unit) > predicted(place, 0, 0))
        return next(steps, CORE_BYTES)

    offsets = solved(1, 0), solved(0, 1)
    fits = all(offset >= 0 and offset % CORE_BYTES == 0 for offset in offsets)
    return offsets if fits and found == [predicted(place, *offsets) for place in places] else None


def _held(a: Tensor) -> tuple[Any, ...]:
    """The values of a fragment of A."""
    is_whole = are_same(coalesce(a._plain).stride, 1) and not a._pointer.swizzle
    if is_whole and a._pointer.space == pointers.REGISTERS:
        return emit(watched_operand, *a._element(0), size(a)) or a.load()._items
    return a.load()._items


class _WarpgroupOp(TensorCoreOp):
    @property
    def _shape(self) -> tuple[int, int, int]:
        return vars(self)["instruction_shape"]

    def _is_shared(self, operand: str) -> bool:
        return operand == "B" or (operand == "A" and vars(self)["a_src"] is OperandSource.SMEM)

    def _major(self, operand: str) -> OperandMajorMode:
        return vars(self)[f"{operand.lower()}_major_mode"]

    def _check(self) -> None:
        super()._check()
        m, n, k, dtype, _, _ = self._product
        depth = DEPTH_BYTES // dtype.itemsize
        if (m, k) != (WARPGROUP_ROWS, depth) or n not in range(8, MOST_COLUMNS + 1, 8):
            raise error(
                ValueError,
                f"instruction_shape must be ({WARPGROUP_ROWS}, n, {depth}), where n is a multiple "
                f"of 8 up to {MOST_COLUMNS}, got {text(self._shape)}.",
            )
        if not isinstance(source := vars(self)["a_src"], OperandSource):
            raise error(TypeError, f"a_src must be a member of OperandSource, got {source!r}.")
        for operand in "AB":
            if not isinstance(major := self._major(operand), OperandMajorMode):
                raise error(TypeError, f"Expected a member of OperandMajorMode, got {major!r}.")
            can_transpose = dtype.itemsize == 2 and self._is_shared(operand)
            if major is OperandMajorMode.MN and not can_transpose:
                message = "Only 16-bit elements in shared memory can be MN-major"
                raise error(ValueError, f"{message}, so {operand} must be K-major.")

    def _check_field(self, field: Any) -> None:
        if field is not Field.ACCUMULATE:
            raise error(ValueError, f"set() takes warpgroup.Field.ACCUMULATE, got {field!r}.")

    def _layout_tv(self, operand: str) -> Layout:
        if not self._is_shared(operand):
            return super()._layout_tv(operand)
        rows, depth = self._shape["AB".index(operand)], self._shape[2]
        return Layout((WARPGROUP, (rows, depth)), (0, (1, rows)))

    def _fragment(self, operand: str, like: Any) -> Tensor:
        if not self._is_shared(operand):
            return super()._fragment(operand, like)
        if not isinstance(like, Tensor):
            message = f"wgmma reads {operand} from shared memory, so this takes a partition of it"
            raise error(TypeError, f"{message}, got {like!r}.")
        self._described(operand, like._around(like._plain._modes[0]))
        return like

    def _described(self, operand: str, tensor: Tensor) -> SharedMatrix:
        """What a descriptor says of one atom's elements."""
        start, layout, major = tensor._pointer, tensor._plain, self._major(operand)
        if start.space != pointers.SHARED:
            raise error(TypeError, f"wgmma reads {operand} from shared memory, got {tensor}.")
        itemsize, is_k_major = dtypes.resolve(start.dtype).itemsize, major is OperandMajorMode.K
        bits = start.swizzle.bits if start.swizzle else 0
        width = _WIDTHS[min(bits, len(_WIDTHS) - 1)]
        count = self._shape["AB".index(operand)] * self._shape[2]
        is_plausible = all(map(is_static, shapes.leaves((layout.shape, layout.stride))))
        is_plausible &= not bits or start.swizzle == _swizzle(width, itemsize)
        offsets = None
        if is_plausible and size(layout) == count:
            offsets = _byte_offsets(layout, self._shape[2], itemsize, width, is_k_major)
        if offsets is None:
            raise error(
                ValueError,
                f"wgmma cannot read {operand} as {major.name}-major from a layout in which one "
                f"atom's elements are {tensor.layout}. Make the shared tensor's layout with "
                f"tile_to_shape, from make_smem_layout_atom(SmemLayoutAtomKind.{major.name}_...).",
            )
        # The hardware swizzles addresses, so the pattern must start where the tensor's does.
        emit(aligns_shared, True)
        run = CORE_BYTES // itemsize
        period = CORE_ROWS * width // itemsize if bits else run
        for number, unit in (
            (start.alignment, period),
            (start.origin, period),
            (start.offset, run),
        ):
            if multiple_of(number, unit) < unit:
                message = (
                    f"wgmma needs {operand} to start at a multiple of {unit * itemsize} bytes."
                )
                require(number % unit == 0, f"{message} Allocate it with make_shared_tensor.")
        memory = pointers.kernel_memory(start)
        return SharedMatrix(memory, start.origin + start.offset, width, *offsets, is_k_major)

    def _multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor, accumulates: Any) -> None:
        for tensor in (d, c):
            start, run = tensor._pointer, REGISTER_BYTES // self._product.c.itemsize
            is_whole = are_same(coalesce(tensor._plain).stride, 1) and not start.swizzle
            is_whole &= multiple_of(start.origin + start.offset, run) == run
            if start.space != pointers.REGISTERS or not is_whole:
                message = f"wgmma needs its accumulators side by side in registers, got {tensor}."
                raise error(ValueError, f"{message} Make them with make_fragment_C.")
        first = self._described("A", a) if self._is_shared("A") else _held(a)
        operands = first, self._described("B", b)
        emit(warpgroup_product, self._product, d._element(0), *operands, c._element(0), accumulates)


class MmaF16BF16Op(_WarpgroupOp):
    """`wgmma` on float16 or bfloat16. Its shape is (64, n, 16), for a multiple of 8 up to 256."""

    ab_dtype: Any
    acc_dtype: Any
    instruction_shape: Shape
    a_src: OperandSource
    a_major_mode: OperandMajorMode
    b_major_mode: OperandMajorMode
    _operand_types = casts.float16, casts.bfloat16


class MmaF8Op(_WarpgroupOp):
    """`wgmma` on 8-bit floats, for a shape of (64, n, 32). Both operands must be K-major."""

    a_dtype: Any
    b_dtype: Any
    acc_dtype: Any
    instruction_shape: Shape
    a_src: OperandSource
    a_major_mode: OperandMajorMode
    b_major_mode: OperandMajorMode
    _operand_types = casts.float8_e4m3fn, casts.float8_e5m2

"""The operations that a warp's 32 threads do together: `mma.sync`, `ldmatrix` and `stmatrix`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numbajit.cute.copying import CopyAtom, CopyOp
from numbajit.cute.matrix_copies import MatrixCopyAtom
from numbajit.cute.mma_ops import TensorCoreOp
from numbajit.cute.shapes import Shape, text
from numbajit.cute.tensors import Tensor
from numbajit.cute.values import scalar_type
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives import casts
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.matrices import DEPTH_BYTES, warp_product
from numbajit.primitives.records import emit

__all__ = ["LdMatrix8x8x16bOp", "MmaF16BF16Op", "MmaI8Op", "MmaTF32Op", "StMatrix8x8x16bOp"]


class _WarpOp(TensorCoreOp):
    @property
    def _shape(self) -> tuple[int, int, int]:
        return vars(self)["shape_mnk"]

    def _check(self) -> None:
        super()._check()
        deepest = DEPTH_BYTES // self._product.a.itemsize
        if self._shape not in (shapes := ((16, 8, deepest // 2), (16, 8, deepest))):
            message = f"shape_mnk must be {text(shapes[0])} or {text(shapes[1])}"
            raise error(ValueError, f"{message}, got {text(self._shape)}.")

    def _multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor, accumulates: Any) -> None:
        d._write(emit(warp_product, self._product, *(x.load()._items for x in (a, b, c))), None)


class MmaF16BF16Op(_WarpOp):
    """`mma.sync` on float16 or bfloat16, for a shape of (16, 8, 8) or (16, 8, 16). From sm_80."""

    ab_dtype: Any
    acc_dtype: Any
    shape_mnk: Shape
    _operand_types = casts.float16, casts.bfloat16


class MmaTF32Op(_WarpOp):
    """`mma.sync` on the upper 19 bits of float32, for (16, 8, 4) or (16, 8, 8). From sm_80."""

    shape_mnk: Shape
    _operand_types = (casts.float32,)

    @property
    def _types(self) -> tuple[ScalarType, ScalarType, ScalarType]:
        return (casts.float32,) * 3


class MmaI8Op(_WarpOp):
    """`mma.sync` on int8 or uint8 into int32, for (16, 8, 16) or (16, 8, 32). From sm_80."""

    a_dtype: Any
    b_dtype: Any
    acc_dtype: Any
    shape_mnk: Shape
    _operand_types = casts.int8, casts.uint8


class _MatrixCopyOp(CopyOp):
    transpose: bool = False
    num_matrices: int = 1

    def __post_init__(self) -> None:
        if self.num_matrices not in (1, 2, 4) or self.transpose not in (False, True):
            message = "transpose must be True or False, and num_matrices 1, 2 or 4, got"
            raise error(ValueError, f"{message} {self.transpose!r} and {self.num_matrices!r}.")
        vars(self)["transpose"] = int(self.transpose)  # kernels would get a bool at run time

    def _atom(self, dtype: DType, bits: int | None) -> CopyAtom:
        if dtype.itemsize not in ((2,) if self.transpose else (1, 2, 4)):
            raise error(TypeError, f"{self} cannot move elements of {dtype}.")
        size, loads = 4 * self.num_matrices, int(isinstance(self, LdMatrix8x8x16bOp))
        return MatrixCopyAtom(
            scalar_type(dtype), size // dtype.itemsize, size, loads, self.transpose
        )

    def _printed(self) -> Iterator[Any]:
        yield f"{type(self).__name__}({bool(self.transpose)}, {self.num_matrices})"


class LdMatrix8x8x16bOp(_MatrixCopyOp):
    """`ldmatrix`: 1, 2 or 4 matrices of eight 16-byte rows, from shared memory into fragments."""


class StMatrix8x8x16bOp(_MatrixCopyOp):
    """`stmatrix`: the same matrices, from fragments into shared memory. From sm_90."""

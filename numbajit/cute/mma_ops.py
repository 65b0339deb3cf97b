"""What matrix operations have in common, and the one that needs no tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from numbajit import dtypes
from numbajit.cute.allocation import make_fragment
from numbajit.cute.layouts import Layout, from_flat, joined, shape_of
from numbajit.cute.shapes import Printable, integers, text
from numbajit.cute.tensors import Tensor
from numbajit.cute.values import scalar_type
from numbajit.errors import error
from numbajit.primitives import casts
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.internal import multiply_add
from numbajit.primitives.matrices import REGISTER_BYTES, MatrixProduct
from numbajit.primitives.records import emit


class MmaOp(Printable):
    """An instruction that multiplies matrices and adds a third."""

    def __post_init__(self) -> None:
        # Kernels get a record field by field, so each must be something that they compile in.
        for name in self._fields:
            if name.endswith("dtype"):
                vars(self)[name] = scalar_type(getattr(self, name))
            elif "shape" in name:
                vars(self)[name] = integers(getattr(self, name), name)
        self._check()

    def _check(self) -> None:
        """Refuse what the hardware lacks."""

    @property
    def _shape(self) -> tuple[int, int, int]:
        raise NotImplementedError

    @property
    def _types(self) -> tuple[ScalarType, ScalarType, ScalarType]:
        raise NotImplementedError

    def _layout_tv(self, operand: str) -> Layout:
        """Maps a thread and one of its values to an index into the operand."""
        raise NotImplementedError

    def _fragment(self, operand: str, like: Any) -> Tensor:
        return make_fragment(shape_of(like), self._types["ABC".index(operand)])

    def _multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor, accumulates: Any) -> None:
        """Run the instruction once, on a thread's values."""
        raise NotImplementedError

    def _check_field(self, field: Any) -> None:
        raise error(TypeError, f"{self} has no field to set. It always adds to c.")

    def _printed(self) -> Iterator[Any]:
        fields = (getattr(self, name) for name in self._fields)
        yield f"{type(self).__name__}({', '.join(getattr(x, 'name', text(x)) for x in fields)})"


class MmaUniversalOp(MmaOp):
    """One thread's multiply-add of single numbers, which any GPU has for any type."""

    abacc_dtype: Any

    @property
    def _shape(self) -> tuple[int, int, int]:
        return 1, 1, 1

    @property
    def _types(self) -> tuple[ScalarType, ScalarType, ScalarType]:
        return (self.abacc_dtype,) * 3

    def _layout_tv(self, operand: str) -> Layout:
        return Layout((1, 1), (0, 0))

    def _multiply(self, d: Tensor, a: Tensor, b: Tensor, c: Tensor, accumulates: Any) -> None:
        is_float = dtypes.resolve(self.abacc_dtype).kind == "f"
        d[0] = emit(multiply_add, a[0], b[0], c[0]) if is_float else a[0] * b[0] + c[0]


class TensorCoreOp(MmaOp):
    """An operation of tensor cores, which keep a warp's 16 rows in one pattern of registers."""

    _operand_types: ClassVar[tuple[ScalarType, ...]]

    @property
    def _types(self) -> tuple[ScalarType, ScalarType, ScalarType]:
        fields = vars(self)
        a, b = (fields.get(name) or fields["ab_dtype"] for name in ("a_dtype", "b_dtype"))
        return a, b, fields["acc_dtype"]

    @property
    def _product(self) -> MatrixProduct:
        a, b, c = map(dtypes.resolve, self._types)
        return MatrixProduct(*self._shape, a, b, c)

    def _check(self) -> None:
        a, b, c = self._types
        if not (isinstance(self._shape, tuple) and len(self._shape) == 3):
            raise error(ValueError, f"The shape must be (m, n, k), got {text(self._shape)}.")
        sums = (casts.int32,) if dtypes.resolve(a).is_integer else (casts.float32, casts.float16)
        sums = sums[:1] if a in (casts.bfloat16, casts.float32) else sums
        operands = self._operand_types
        for given, allowed, role in ((a, operands, "A"), (b, operands, "B"), (c, sums, "its sums")):
            if given not in allowed:
                names = " or ".join(each.name for each in allowed)
                message = f"{type(self).__name__} takes {names} for {role} here"
                raise error(TypeError, f"{message}, got {given.name}.")

    def _layout_tv(self, operand: str) -> Layout:
        m, n, k, dtype, _, _ = self._product
        # Four lanes hold neighbouring runs of a row, which are words of A and B, and pairs of C.
        run = 2 if operand == "C" else REGISTER_BYTES // dtype.itemsize
        rows, columns = {"A": (m, k), "B": (n, k), "C": (m, n)}[operand]
        threads = (4, run * rows), (8, 1), (rows // 16, 16)
        values = (run, rows), (min(rows // 8, 2), 8), (columns // (4 * run), 4 * run * rows)
        kept = ([mode for mode in modes if mode[0] > 1] for modes in (threads, values))
        return joined(map(from_flat, kept))

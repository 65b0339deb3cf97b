"""Asks NVRTC for the types of a C++ function's parameters, which even `extern "C"` ones have."""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.toolkit import nvrtc
from numbajit.toolkit.sources import Source, read

# In the order of the enum in `reflection.cuh`.
_KINDS = "", "b", "i", "u", "f", "bfloat16", "c", "char"


class CType(NamedTuple):
    """A parameter. For a pointer, the first three fields describe what it points to."""

    # Of each lane. None for a struct, or for anything else that is no number.
    dtype: DType | None
    size: int
    alignment: int = 1
    # None where PTX leaves it open.
    is_pointer: bool | None = False
    # None likewise.
    is_const: bool | None = None
    # Whether an integer's sign is open, as in PTX and for `char`.
    has_any_sign: bool = False

    @property
    def lanes(self) -> int:
        return self.size // self.dtype.itemsize if self.dtype else 0

    def __str__(self) -> str:
        if self.is_pointer:
            return f"a pointer to {self.dtype}" if self.dtype else "a pointer"
        if self.dtype is None:
            return f"a struct of {self.size} bytes" if self.size else "void"
        return f"a vector of {self.lanes} {self.dtype}" if self.lanes > 1 else self.dtype.name

    def holds_elements_of(self, dtype: DType) -> bool:
        """Whether an array of them is what a pointer of this type expects."""
        if self.dtype in (None, dtype) or (self.has_any_sign and dtype.itemsize == 1):
            return True
        if self.is_pointer and isinstance(self.dtype, dtypes.Float8Type):
            return dtype.is_integer  # as bytes, alone or packed in words
        if self.is_pointer and isinstance(dtype, dtypes.Float8Type):
            return self.dtype is dtypes.uint8  # which is CUDA's __nv_fp8_storage_t
        return dtype.real is self.dtype and self.lanes % 2 == 0  # float2 is CUDA's complex


@functools.cache
def _appendix() -> str:
    return read(os.path.join(os.path.dirname(__file__), "reflection.cuh"))


def types_of(
    source: Source, name: str, arch: str, *kernels: str
) -> tuple[list[CType], nvrtc.Output]:
    """The result's type and then each parameter's. It raises `nvrtc.NvrtcFailure`.

    The output has the symbols of `kernels`.
    """
    names = *kernels, f"nj_marker<decltype(nj_probe({name}))>"
    output = nvrtc.attempt(nvrtc.Job(source, arch, "ptx", names, _appendix()))
    return [_decoded(int(code)) for code in re.findall(r"Lx(\d+)E", output.symbols[-1])], output


def _decoded(code: int) -> CType:
    code, how = divmod(code, 4)
    code, lane = divmod(code, 256)
    kind, width, (size, alignment) = _KINDS[lane % 8], lane // 8, divmod(code, 4096)
    second = dtypes.bfloat16 if width == 2 else dtypes.float8_e4m3fn
    dtype = {"": None, "char": dtypes.int8, "bfloat16": second}.get(kind)
    if len(kind) == 1:
        dtype = dtypes.of_kind(kind, width)
    return CType(dtype, size, alignment, how > 0, how == 2, kind == "char")

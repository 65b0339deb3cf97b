"""The scalar types, and conversion between them."""

from __future__ import annotations

import importlib
import math
from typing import Any

from numbajit import dtypes
from numbajit.primitives.base import anywhere, call_on_host, in_kernel, numba_type


class ScalarType:
    """An element type. Calling it converts a value; NumPy and CuPy accept it as a dtype.

    It is an instance rather than a class because Numba ignores `_numba_type_` on classes.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.__doc__ = (
            f"{name}(value=0)\n\nConvert a number to this type. It also serves as a dtype, "
            "in kernels, NumPy and CuPy."
        )

    def __call__(self, value: Any = 0) -> Any:
        return call_on_host(self, self.dtype.type, (value,), {})

    def __repr__(self) -> str:
        return f"numbajit.{self.name}"

    def __reduce__(self) -> str:
        return self.name

    @property
    def dtype(self) -> Any:
        return dtypes.BY_NAME[self.name].to_numpy()

    @property
    def width(self) -> int:
        """The bits that an element takes in memory."""
        return dtypes.BY_NAME[self.name].bits

    @property
    def zero(self) -> Any:
        """The number 0, of this type."""
        return self.dtype.type(0)

    @property
    def inf(self) -> Any:
        """Positive infinity, of a real type that has it."""
        if dtypes.BY_NAME[self.name].kind != "f" or self is float8_e4m3fn:
            raise AttributeError(f"{self.name} has no infinity.")
        return self.dtype.type(math.inf)

    @property
    def _numba_type_(self) -> Any:
        return numba_type(self)


bool = ScalarType("bool")
int8 = ScalarType("int8")
int16 = ScalarType("int16")
int32 = ScalarType("int32")
int64 = ScalarType("int64")
uint8 = ScalarType("uint8")
uint16 = ScalarType("uint16")
uint32 = ScalarType("uint32")
uint64 = ScalarType("uint64")
float8_e4m3fn = ScalarType("float8_e4m3fn")
float8_e5m2 = ScalarType("float8_e5m2")
float16 = ScalarType("float16")
bfloat16 = ScalarType("bfloat16")
float32 = ScalarType("float32")
float64 = ScalarType("float64")
complex64 = ScalarType("complex64")
complex128 = ScalarType("complex128")


@in_kernel
def view_flat(array: Any, dtype: Any) -> Any:
    """A contiguous 1-d array as another type, without any part of an element at its end."""


@anywhere
def cast(value: Any, dtype: Any) -> Any:
    """Convert like `astype`. In a kernel, an array gives a read-only view that converts on load."""
    array = importlib.import_module("numpy").asarray(value)
    return array.astype(dtypes.resolve(dtype).to_numpy())[()]

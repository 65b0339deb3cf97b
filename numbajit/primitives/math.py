"""Math functions. Outside a kernel they work on numbers and NumPy arrays."""

from __future__ import annotations

import builtins
import importlib
from typing import Any

from numbajit import dtypes
from numbajit.primitives.base import anywhere, in_kernel

# Python's own, since NumPy holds no integer beyond 64 bits.
_ON_INTEGERS: dict[str, Any] = {
    "power": builtins.pow,
    "absolute": builtins.abs,
    "minimum": builtins.min,
    "maximum": builtins.max,
}


def are_python_numbers(*values: Any) -> bool:
    return all(type(value) in dtypes.OF_PYTHON for value in values)


def _on_host(ufunc: str, *values: Any) -> Any:
    function = getattr(importlib.import_module("numpy"), ufunc)
    if not are_python_numbers(*values):
        return function(*values)
    # Python numbers stay weak, as in a kernel, and a bool counts as an int.
    if ufunc in _ON_INTEGERS and all(isinstance(value, int) for value in values):
        return _ON_INTEGERS[ufunc](*map(int, values))
    return function(*(float(value) if isinstance(value, int) else value for value in values)).item()


@anywhere
def sqrt(x: Any) -> Any:
    """The square root."""
    return _on_host("sqrt", x)


@anywhere
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`, which a GPU computes in one step."""
    root = _on_host("sqrt", x)
    return _on_host("reciprocal", root) if are_python_numbers(root) else 1 / root


@in_kernel
def fma(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z` as floats, rounded once."""


@anywhere
def exp(x: Any) -> Any:
    """e to the power `x`."""
    return _on_host("exp", x)


@anywhere
def log(x: Any) -> Any:
    """The natural logarithm."""
    return _on_host("log", x)


@anywhere
def sin(x: Any) -> Any:
    """The sine of an angle in radians."""
    return _on_host("sin", x)


@anywhere
def cos(x: Any) -> Any:
    """The cosine of an angle in radians."""
    return _on_host("cos", x)


@anywhere
def tan(x: Any) -> Any:
    """The tangent of an angle in radians."""
    return _on_host("tan", x)


@anywhere
def pow(x: Any, y: Any) -> Any:
    """`x ** y`."""
    if are_python_numbers(x, y) and type(y) is int and y < 0:
        y = float(y)  # as in Python, where NumPy refuses
    return _on_host("power", x, y)


@anywhere
def abs(x: Any) -> Any:
    """The absolute value."""
    return _on_host("absolute", x)


@anywhere
def min(x: Any, y: Any) -> Any:
    """The smaller value; NaN if either is NaN."""
    return _on_host("minimum", x, y)


@anywhere
def max(x: Any, y: Any) -> Any:
    """The larger value; NaN if either is NaN."""
    return _on_host("maximum", x, y)


@anywhere
def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
    return _on_host("isnan", x)


@anywhere
def isinf(x: Any) -> Any:
    """Whether `x` is infinite."""
    return _on_host("isinf", x)

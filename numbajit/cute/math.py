"""Math functions under CuTe's names. Each takes a number, or the values that `load` gives.

`fastmath=` permits an approximation, but only a kernel's own option asks for one.
"""

from __future__ import annotations

import math
from typing import Any

from numbajit.primitives import math as primitives

__all__ = [
    *("acos", "asin", "atan", "atan2", "cos", "erf", "exp", "exp2"),
    *("log", "log2", "log10", "rsqrt", "sin", "sqrt", "tan", "tanh"),
]


def acos(x: Any, fastmath: bool = False) -> Any:
    """The arc cosine."""
    return math.acos(x)


def asin(x: Any, fastmath: bool = False) -> Any:
    """The arc sine."""
    return math.asin(x)


def atan(x: Any, fastmath: bool = False) -> Any:
    """The arc tangent."""
    return math.atan(x)


def cos(x: Any, fastmath: bool = False) -> Any:
    """The cosine."""
    return math.cos(x)


def erf(x: Any, fastmath: bool = False) -> Any:
    """The error function."""
    return math.erf(x)


def exp(x: Any, fastmath: bool = False) -> Any:
    """e to the power `x`."""
    return math.exp(x)


def exp2(x: Any, fastmath: bool = False) -> Any:
    """2 to the power `x`."""
    return math.exp2(x)


def log(x: Any, fastmath: bool = False) -> Any:
    """The natural logarithm."""
    return math.log(x)


def log2(x: Any, fastmath: bool = False) -> Any:
    """The logarithm to base 2."""
    return math.log2(x)


def log10(x: Any, fastmath: bool = False) -> Any:
    """The logarithm to base 10."""
    return math.log10(x)


def rsqrt(x: Any, fastmath: bool = False) -> Any:
    """1 over the square root."""
    return primitives.rsqrt(x)


def sin(x: Any, fastmath: bool = False) -> Any:
    """The sine."""
    return math.sin(x)


def sqrt(x: Any, fastmath: bool = False) -> Any:
    """The square root."""
    return math.sqrt(x)


def tan(x: Any, fastmath: bool = False) -> Any:
    """The tangent."""
    return math.tan(x)


def tanh(x: Any, fastmath: bool = False) -> Any:
    """The hyperbolic tangent."""
    return math.tanh(x)


def atan2(y: Any, x: Any, fastmath: bool = False) -> Any:
    """The angle of the point (x, y), for numbers or for each pair of values."""
    return math.atan2(y, x)

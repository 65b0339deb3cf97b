"""Math functions under CuTe's names. Each takes a number, or the values that `load` gives.

With `fastmath=True`, a GPU approximates a float32's function, where it has an instruction for that.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from numbajit import dtypes
from numbajit.cute.values import TensorSSA
from numbajit.primitives import math as primitives
from numbajit.primitives.external import inline_ptx
from numbajit.primitives.internal import dtype_of, exp2_ftz
from numbajit.primitives.libdevice import call_libdevice
from numbajit.primitives.records import STAGE, emit, staged

__all__ = [
    *("acos", "asin", "atan", "atan2", "cos", "erf", "exp", "exp2"),
    *("log", "log2", "log10", "rsqrt", "sin", "sqrt", "tan", "tanh"),
]


@functools.cache
def _instruction(function: Any) -> Any:
    name = function.__name__
    text = f"{name}.approx{'.ftz' * (name != 'tanh')}.f32 $0, $1;"
    arch = "sm_75" if name == "tanh" else None
    return inline_ptx(text, "float32(float32)", cpu=lambda x: function(x), pure=True, arch=arch)


@staged
def _approximate(x: Any, function: Any) -> Any:
    if STAGE.get() is None:
        return function(x)
    if isinstance(x, TensorSSA):
        return x._elementwise(_approximate, x, function)
    if emit(dtype_of, x) is not dtypes.float32:
        return emit(function, x)
    if function in (math.sqrt, math.tanh, primitives.rsqrt):
        return emit(_instruction(function), x)
    if function is math.exp2:
        return emit(exp2_ftz, x)
    return emit(call_libdevice, f"fast_{function.__name__}f", "f", "f", (x,))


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
    return _approximate(x, math.cos) if fastmath else math.cos(x)


def erf(x: Any, fastmath: bool = False) -> Any:
    """The error function."""
    return math.erf(x)


def exp(x: Any, fastmath: bool = False) -> Any:
    """e to the power `x`."""
    return _approximate(x, math.exp) if fastmath else math.exp(x)


def exp2(x: Any, fastmath: bool = False) -> Any:
    """2 to the power `x`."""
    return _approximate(x, math.exp2) if fastmath else math.exp2(x)


def log(x: Any, fastmath: bool = False) -> Any:
    """The natural logarithm."""
    return _approximate(x, math.log) if fastmath else math.log(x)


def log2(x: Any, fastmath: bool = False) -> Any:
    """The logarithm to base 2."""
    return _approximate(x, math.log2) if fastmath else math.log2(x)


def log10(x: Any, fastmath: bool = False) -> Any:
    """The logarithm to base 10."""
    return _approximate(x, math.log10) if fastmath else math.log10(x)


def rsqrt(x: Any, fastmath: bool = False) -> Any:
    """1 over the square root."""
    return _approximate(x, primitives.rsqrt) if fastmath else primitives.rsqrt(x)


def sin(x: Any, fastmath: bool = False) -> Any:
    """The sine."""
    return _approximate(x, math.sin) if fastmath else math.sin(x)


def sqrt(x: Any, fastmath: bool = False) -> Any:
    """The square root."""
    return _approximate(x, math.sqrt) if fastmath else math.sqrt(x)


def tan(x: Any, fastmath: bool = False) -> Any:
    """The tangent."""
    return _approximate(x, math.tan) if fastmath else math.tan(x)


def tanh(x: Any, fastmath: bool = False) -> Any:
    """The hyperbolic tangent."""
    return _approximate(x, math.tanh) if fastmath else math.tanh(x)


def atan2(y: Any, x: Any, fastmath: bool = False) -> Any:
    """The angle of the point (x, y), for numbers or for each pair of values."""
    return math.atan2(y, x)

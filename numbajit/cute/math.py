"""Math functions under CuTe's names. Each takes a number, or the values that `load` gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numbajit.primitives import math as primitives

__all__ = [
    *("acos", "asin", "atan", "atan2", "cos", "erf", "exp", "exp2"),
    *("log", "log2", "log10", "rsqrt", "sin", "sqrt", "tan", "tanh"),
]


def _unary(function: Any) -> Callable[..., Any]:
    # `fastmath` permits an approximation, and only a kernel's own option asks for one.
    def apply(x: Any, fastmath: bool = False) -> Any:
        """The function of a number, or of each value."""
        return function(x)

    apply.__name__ = apply.__qualname__ = function.__name__
    apply.__doc__ = f"`{function.__name__}` of a number, or of each value."
    return apply


acos, asin, atan = map(_unary, (math.acos, math.asin, math.atan))
cos, sin, tan, tanh = map(_unary, (math.cos, math.sin, math.tan, math.tanh))
erf, exp, exp2 = map(_unary, (math.erf, math.exp, math.exp2))
log, log2, log10 = map(_unary, (math.log, math.log2, math.log10))
rsqrt, sqrt = map(_unary, (primitives.rsqrt, math.sqrt))


def atan2(y: Any, x: Any, fastmath: bool = False) -> Any:
    """The angle of the point (x, y), for numbers or for each pair of values."""
    return math.atan2(y, x)

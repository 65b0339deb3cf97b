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


acos = _unary(math.acos)
asin = _unary(math.asin)
atan = _unary(math.atan)
cos = _unary(math.cos)
erf = _unary(math.erf)
exp = _unary(math.exp)
exp2 = _unary(math.exp2)
log = _unary(math.log)
log2 = _unary(math.log2)
log10 = _unary(math.log10)
rsqrt = _unary(primitives.rsqrt)
sin = _unary(math.sin)
sqrt = _unary(math.sqrt)
tan = _unary(math.tan)
tanh = _unary(math.tanh)


def atan2(y: Any, x: Any, fastmath: bool = False) -> Any:
    """The angle of the point (x, y), for numbers or for each pair of values."""
    return math.atan2(y, x)

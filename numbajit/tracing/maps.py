"""The functions of elements that a graph's maps apply, as one table from name to meaning.

A pass matches a map by its name, which is NumPy's where NumPy has the function.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.primitives import math as primitives
from numbajit.primitives.base import unchanged
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import fail_assertion, multiply_add

# The one name that is not in the table: a map of the user's own function.
CALL = "call"
# The cost of a transcendental function.
COSTLY = 10


class Meaning(NamedTuple):
    # How a listing shows the map.
    title: str
    # A function in the kernel language, and about how many instructions it takes.
    function: Any
    cost: int = 1
    # The function of a CALL is a `Callee`, and this is which of its results the map gives.
    part: int = 0


class Map(NamedTuple):
    name: str
    # The type that each operand is first converted to. None leaves an operand as it is.
    casts: tuple[DType | None, ...]
    # What a CALL calls, or a variant of what the name means.
    callee: Meaning | None = None

    @property
    def meaning(self) -> Meaning:
        return self.callee or MEANINGS[self.name]

    def __str__(self) -> str:
        return self.meaning.title


def _reciprocal_root(x: Any) -> Any:
    return 1 / math.sqrt(x)


def _logistic(x: Any) -> Any:
    return 1 / (1 + math.exp(-x))


def _sigmoid_unit(x: Any) -> Any:
    return x / (1 + math.exp(-x))


def _signed_remainder(x: Any, y: Any) -> Any:
    """PyTorch's `%`. A zero has the sign of `x`, where NumPy's has that of `y`."""
    rest = np.fmod(x, y)
    return if_then_else((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _power_or_root(x: Any, y: Any) -> Any:
    """NumPy's power to one exponent. A root differs at -0.0 and -inf."""
    return math.sqrt(x) if y == 0.5 else x**y


def _root_as_power(x: Any, y: Any) -> Any:
    """A true power to 0.5, at the price of a root."""
    return if_then_else(x == -math.inf, math.inf, math.sqrt(x) + 0.0)


def _gaussian_unit(x: Any) -> Any:
    return x * 0.5 * (1 + math.erf(x * 0.5**0.5))


def _below(x: Any, limit: Any) -> Any:
    return if_then_else(x < limit, x, -limit)


def _from_end(index: Any, extent: Any) -> Any:
    return if_then_else(index < 0, index + extent, index)


def _asserted(index: Any, extent: Any) -> Any:
    if (index < 0) | (index >= extent):
        fail_assertion()
    return index


def _viewer(dtype: DType) -> Any:
    return lambda x: x.view(dtype)


OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": operator.ne,
    "negative": operator.neg,
    "positive": operator.pos,
    "invert": operator.invert,
}
# Functions of one float, which keep its type.
SPECIAL_FUNCTIONS: dict[str, Any] = {
    "erf": math.erf,
    "erfc": math.erfc,
    "rsqrt": _reciprocal_root,
    "sigmoid": _logistic,
    "silu": _sigmoid_unit,
    "gelu": _gaussian_unit,
}
TRANSCENDENTAL_UFUNCS = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan"),
    *("arcsinh", "arccosh", "arctanh", "arctan2", "hypot", "fmod", "logaddexp", "logaddexp2"),
)
_FUNCTIONS = {
    **{ufunc.__name__: ufunc for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc)},
    **OPERATORS,
    **SPECIAL_FUNCTIONS,
    "minimum": primitives.min,
    "maximum": primitives.max,
    "fma": multiply_add,
    "signed_remainder": _signed_remainder,
    "below": _below,
    "from_end": _from_end,
    "asserted": _asserted,
    "where": if_then_else,
    "real": np.real,
    "imag": np.imag,
    **{f"view as {dtype}": _viewer(dtype) for dtype in dtypes.ALL if dtype.kind in "iuf"},
    # A map converts its result to its node's type, so a cast has nothing else to do.
    "cast": unchanged,
}
_COSTS = dict.fromkeys((*TRANSCENDENTAL_UFUNCS, *SPECIAL_FUNCTIONS), COSTLY)
_COSTS |= dict.fromkeys(("divide", "power", "remainder", "signed_remainder"), 4)
MEANINGS = {
    name: Meaning(name, function, _COSTS.get(name, 1)) for name, function in _FUNCTIONS.items()
}
POWER_OR_ROOT = MEANINGS["power"]._replace(function=_power_or_root)
ROOT_AS_POWER = MEANINGS["power"]._replace(function=_root_as_power)

"""Reductions and scans over the threads of a warp or a block, all of which must make the call.

`op` is "sum", "prod", "min", "max", or an associative function of two values. A value is a number
or a tuple of them.
"""

import operator
from typing import Any

from numbajit.errors import Location, error
from numbajit.primitives import math
from numbajit.primitives.base import in_kernel

NAMED_OPS: dict[str, Any] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": math.min,
    "max": math.max,
}


def function_of(op: Any, where: tuple[Location, ...] = (), shown: str | None = None) -> Any:
    """The function of two values that an `op` is or names. An error calls `op` by `shown`."""
    if not callable(function := NAMED_OPS.get(op) if isinstance(op, str) else op):
        message = f"op must be 'sum', 'prod', 'min', 'max' or a function, got {shown or repr(op)}."
        raise error(ValueError, message, where)
    return function


@in_kernel
def warp_reduce(v: Any, op: Any = "sum") -> Any:
    """Combine the `v` of the warp's lanes, in their order. Every lane gets the result."""


@in_kernel
def block_reduce(v: Any, op: Any = "sum") -> Any:
    """Combine the `v` of the block's threads, in their order. Every thread gets the result."""


@in_kernel
def warp_scan(v: Any, op: Any = "sum") -> Any:
    """Combine the `v` of the warp's lanes up to and including the caller's."""


@in_kernel
def block_scan(v: Any, op: Any = "sum") -> Any:
    """Combine the `v` of the block's threads up to and including the caller's."""

"""The kernel language: each stub's typing and lowering, and Python's own operators and builtins.

Importing this package registers them all.
"""

from __future__ import annotations

import functools
from typing import Any

from numbajit import dtypes
from numbajit.compiler.numba_bridge import device_function
from numbajit.compiler.numba_bridge.scalar_class import scalar_class
from numbajit.language import (  # noqa: F401
    array_functions,
    array_methods,
    arrays,
    assignment,
    asynchronous,
    atomics,
    attributes,
    builtins,
    casts,
    clusters,
    cmath_module,
    collectives,
    control,
    derivatives,
    external,
    indexing,
    internal,
    libdevice,
    math,
    math_module,
    matrices,
    memory,
    nulls,
    numba_calls,
    numba_rules,
    operators,
    printing,
    random,
    rounding,
    sync,
    ufuncs,
    warp,
)
from numbajit.primitives.base import DeviceFunction, Primitive

_dispatcher = functools.cache(device_function.Dispatcher)


def numba_type(value: Any) -> Any:
    """How a plain `numba.cuda` kernel sees a stub, a scalar type or a device function."""
    if isinstance(value, Primitive):
        return device_function.type_of_global(memory.INTRINSICS.get(value, value.__wrapped__))
    if isinstance(value, DeviceFunction):
        function = value.in_kernel()
        return function and _dispatcher(function)._numba_type_
    return scalar_class(dtypes.resolve(value))

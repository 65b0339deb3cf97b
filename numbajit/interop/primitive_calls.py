"""Our math functions and casts on arrays that NumPy cannot read, and random numbers on any.

They fuse under `jit`, so they must also work once that has left a function undecorated.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
from typing import Any

from numbajit import dtypes
from numbajit.arrays.libraries import is_jax_tracer
from numbajit.arrays.transfer import to_host
from numbajit.kernels.elementwise import elementwise
from numbajit.primitives.base import Constexpr
from numbajit.primitives.casts import ScalarType
from numbajit.tracing.function import jit

_JAX_NAMES = {"min": "minimum", "max": "maximum", "if_then_else": "where"}
_traced = functools.cache(jit)
# What does not fuse is called on real arrays, and would come here again.
_IS_RETRYING = contextvars.ContextVar("is_retrying", default=False)


def _in_jax(function: Any, args: tuple[Any, ...], kwargs: Any, problem: Exception) -> Any:
    """JAX's own function, which XLA fuses with its neighbours."""
    jnp = sys.modules["jax.numpy"]
    if isinstance(function, ScalarType):
        return jnp.astype(*args, function.dtype)
    name, values = function.__name__, inspect.signature(function).bind(*args, **kwargs).args
    if name == "cast":
        return jnp.astype(values[0], dtypes.resolve(values[1]).to_numpy())
    if name == "rsqrt":
        return 1 / jnp.sqrt(*values)
    if found := getattr(jnp, _JAX_NAMES.get(name, name), None):
        return found(*values)
    raise problem


def retried(function: Any, args: tuple[Any, ...], kwargs: Any, problem: Exception) -> Any:
    if any(map(is_jax_tracer, args)):
        return _in_jax(function, args, kwargs, problem)
    if _IS_RETRYING.get():
        raise problem
    token = _IS_RETRYING.set(True)
    try:
        return _traced(function)(*args, **kwargs)
    finally:
        _IS_RETRYING.reset(token)


@elementwise
def _draw(function: Constexpr, dtype: Constexpr, seed: Any, *counter: Any) -> Any:
    return function(seed, counter[0] if len(counter) == 1 else counter, dtype)


def drawn(function: Any, seed: Any, counter: Any, dtype: Any) -> Any:
    """The random numbers that a kernel would get."""
    given = seed, *(counter if isinstance(counter, tuple) else (counter,))
    numbers = _draw(function, dtypes.resolve(dtype), *given)
    return numbers if any(getattr(each, "ndim", 0) for each in given) else to_host(numbers)[()]

"""Our math functions and casts on arrays that NumPy cannot read, such as a GPU's.

They fuse under `jit`, so they must also work once that has left a function undecorated.
"""

from __future__ import annotations

import contextvars
import functools
from typing import Any

from numbajit.tracing.function import jit

_traced = functools.cache(jit)
# What does not fuse is called on real arrays, and would come here again.
_IS_RETRYING = contextvars.ContextVar("is_retrying", default=False)


def retried(function: Any, args: tuple[Any, ...], kwargs: Any, problem: TypeError) -> Any:
    if _IS_RETRYING.get():
        raise problem
    token = _IS_RETRYING.set(True)
    try:
        return _traced(function)(*args, **kwargs)
    finally:
        _IS_RETRYING.reset(token)

"""Imports numba-cuda, also under NumPy 2.5 and with nothing of NVIDIA's installed.

Much of this is private to Numba, so import-linter keeps it from all but this package.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import runtime

_MISSING = object()


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = vars(owner).get(name, _MISSING)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is _MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@contextlib.contextmanager
def _importable() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", DeprecationWarning)
        if "row_stack" not in vars(np):
            # numba-cuda declares an overload of this function, which NumPy 2.5 removed.
            stack.enter_context(replaced(np, "row_stack", lambda tup: None))
        try:
            runtime.getLocalRuntimeVersion()
        except RuntimeError:
            # numba-cuda asks only to choose a format of debug information.
            stack.enter_context(replaced(runtime, "getLocalRuntimeVersion", lambda: (0, 12000)))
        yield


# numba-cuda takes the place of Numba's own `numba.cuda` through a .pth file, which has not run
# after `%pip install` in a notebook, or where the packages are on PYTHONPATH.
with contextlib.suppress(ImportError):
    import _numba_cuda_redirector

with _importable():
    from numba import cuda
    from numba.core.errors import NumbaError as CoreNumbaError
    from numba.cuda import cgutils, compiler, dispatcher, extending, lowering, types, typing, utils
    from numba.cuda.core import (
        bytecode,
        callconv,
        compiler_machinery,
        controlflow,
        errors,
        funcdesc,
        ir,
    )
    from numba.cuda.core.compiler_lock import global_compiler_lock
    from numba.cuda.core.targetconfig import ConfigStack
    from numba.cuda.cudadrv import nvvm
    from numba.cuda.datamodel import models
    from numba.cuda.descriptor import cuda_target
    from numba.cuda.flags import CUDAFlags
    from numba.cuda.np import arrayobj  # must load while row_stack exists
    from numba.cuda.typing import templates


# Numba and numba-cuda each have a hierarchy of their own.
NUMBA_ERRORS = (errors.NumbaError, CoreNumbaError)

"""`elementwise`, `reduction` and `scan` on Dask's collections. Loaded when a call is given one."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from dask.delayed import Delayed

from numbajit.errors import error
from numbajit.interop.dask import arrays
from numbajit.kernels.mapped import MappedKernel


def call(kernel: MappedKernel, settings: Any, stream: int | None, arguments: Any) -> Any:
    """The lazy result of a call whose arguments are bound."""
    if settings[0]:
        raise error(
            TypeError,
            f"{kernel.__name__} cannot take out= together with Dask data, whose results are lazy. "
            "Use the value that it returns, and dask.array.store to write that to an array.",
        )
    if stream is not None:
        raise error(
            TypeError,
            f"{kernel.__name__} cannot take stream= together with Dask data. Leave it out: each "
            "chunk runs on its worker's current stream.",
        )
    if any(isinstance(value, Delayed) for value in arguments):
        message = "A Delayed has no shape or dtype. Give it those with dask.array.from_delayed."
        raise error(TypeError, message)
    settings = kernel._validated(settings)
    if "dask.dataframe" in sys.modules:  # it needs pandas, which users of arrays may not have
        frames = importlib.import_module("numbajit.interop.dask.frames")
        return frames.call(kernel, settings, arguments)
    return arrays.call(kernel, settings, arguments)

"""The names of `cupyx.jit`. Any other is numbajit's own."""

from typing import Any

import numbajit
from numbajit.cupyx.jit import cg, cub, thrust
from numbajit.cupyx.jit.kernels import rawkernel

__all__ = ["cg", "cub", "rawkernel", "thrust"]
__all__ += [name for name in numbajit.__all__ if name not in ("jit", "rawkernel")]


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name not in __all__:
        raise AttributeError(name)
    return getattr(numbajit, name)


def __dir__() -> list[str]:
    return [*__all__, "abs", "bool", "max", "min", "pow", "range"]

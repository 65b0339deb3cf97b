"""CUB's `WarpReduce` and `BlockReduce`, on `warp_reduce` and `block_reduce`."""

from __future__ import annotations

import functools
import operator
from typing import Any

from numbajit import dtypes
from numbajit.errors import error
from numbajit.primitives import math
from numbajit.primitives.casts import cast
from numbajit.primitives.collectives import block_reduce, warp_reduce
from numbajit.primitives.internal import Template, compile_time, dtype_of

__all__ = ["BlockReduce", "Max", "Min", "Sum", "WarpReduce"]


class _TempStorage(Template):
    """The reductions allocate for themselves, so this is an array of nothing but itself."""

    def __getitem__(self, key: Any) -> _TempStorage:
        return self


class _Reducer:
    def __init__(self, collective: Any, dtype: dtypes.DType) -> None:
        self.collective, self.dtype = collective, dtype

    def Sum(self, input: Any) -> Any:
        """The sum of every thread's `input`."""
        return self.Reduce(input, operator.add)

    def Reduce(self, input: Any, reduction_op: Any) -> Any:
        """Every thread's `input`, combined by `reduction_op`."""
        return self.collective(cast(input, self.dtype), reduction_op)


@compile_time
def _construct(collective: Any, dtype: dtypes.DType, temp_storage: Any = None) -> _Reducer:
    return _Reducer(collective, dtype)


class _ReducerTemplate(Template):
    def __init__(self, collective: Any, usage: str) -> None:
        self.collective, self.usage = collective, usage
        self.__doc__ = f"`{usage}(storage)` has `Sum(value)` and `Reduce(value, op)`."

    def __getitem__(self, key: Any) -> Any:
        parameters = key if isinstance(key, tuple) else (key,)
        if len(parameters) != self.usage.count(",") + 1 or not dtypes.find(parameters[0]):
            raise error(TypeError, f"Write cub.{self.usage}, with values known at compile time.")
        # The cache can describe a partial, so one that is a global does not defeat it.
        made = functools.partial(_construct, self.collective, dtypes.resolve(parameters[0]))
        vars(made)["TempStorage"] = _TEMP_STORAGE
        return made


_TEMP_STORAGE = _TempStorage()
WarpReduce = _ReducerTemplate(warp_reduce, "WarpReduce[dtype]")
"""`WarpReduce[dtype](storage)` has `Sum(value)` and `Reduce(value, op)`."""
BlockReduce = _ReducerTemplate(block_reduce, "BlockReduce[dtype, threads]")
"""`BlockReduce[dtype, threads](storage)` has `Sum(value)` and `Reduce(value, op)`."""


def Sum() -> Any:
    """The operator for `Reduce` that adds."""
    return operator.add


def _first_wins(compare: Any, x: Any, y: Any) -> Any:
    """NumPy's order of complex numbers: by real part, then imaginary. The first NaN wins."""
    is_ahead = compare(x.imag, y.imag) if x.real == y.real else compare(x.real, y.real)
    return x != x or (y == y and is_ahead)


def _larger(x: Any, y: Any) -> Any:
    if dtype_of(x).kind == "c":
        return x if _first_wins(operator.ge, x, y) else y
    return math.max(x, y)


def _smaller(x: Any, y: Any) -> Any:
    if dtype_of(x).kind == "c":
        return x if _first_wins(operator.le, x, y) else y
    return math.min(x, y)


def Max() -> Any:
    """The operator for `Reduce` that keeps the larger value, as `np.maximum` does."""
    return _larger


def Min() -> Any:
    """The operator for `Reduce` that keeps the smaller value, as `np.minimum` does."""
    return _smaller

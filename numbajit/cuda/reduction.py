"""`cuda.reduce`, on our reduction's schedules."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

import numpy as np

from numbajit.cuda.calling import under_numbas_rules
from numbajit.cuda.devicearray import DeviceNDArray
from numbajit.cuda.dispatcher import jit, plain_function
from numbajit.cuda.memory import device_array, to_device
from numbajit.cuda.streams import handle_of
from numbajit.errors import caller, error
from numbajit.kernels.reduction import Reduction
from numbajit.primitives.base import unchanged
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import dtype_of


def reduction_by(function: FunctionType) -> Reduction:
    """A reduction that stays in the type of its elements, though `function` may widen them."""

    def combine(a: Any, b: Any) -> Any:
        return cast(function(a, b), dtype_of(a))

    return Reduction(unchanged, op=combine)  # type: ignore[arg-type]


def _finish(function: Any, total: Any, init: Any, result: Any) -> None:
    result[0] = function(total[0], init)


class Reduce:
    """Makes a reduction of 1-D arrays from an associative and commutative function of two."""

    def __init__(self, functor: Any) -> None:
        functools.update_wrapper(self, functor, updated=())
        self._function = under_numbas_rules(plain_function(functor), ())
        self._reduce = reduction_by(self._function)
        self._finish: Any = jit(_finish)

    def __call__(
        self,
        arr: Any,
        size: int | None = None,
        res: DeviceNDArray | None = None,
        init: Any = 0,
        stream: Any = 0,
    ) -> Any:
        """Combine `init` and the first `size` elements. With `res`, the result goes to `res[0]`."""
        if getattr(arr, "ndim", None) != 1:
            raise error(TypeError, "cuda.reduce takes only a 1-D array.", caller())
        values = to_device(arr if size is None else arr[:size], stream)
        start = np.asarray(init).astype(values.dtype)[()]
        if not values.size:
            return start
        total = device_array(1, values.dtype, stream=stream)
        self._reduce(values, keepdims=True, out=total, stream=handle_of(stream) or None)
        self._finish[1, 1, stream](self._function, total, start, total if res is None else res)
        return total[0] if res is None else None

"""The globals that only Numba's kernels read as arrays: bytes, and arrays on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from numbajit.arrays import describe_place, view_of
from numbajit.arrays.view import HOST
from numbajit.compiler.frontend.values import Array, Constant, Opaque, Value
from numbajit.compiler.ir.graph import Literal
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import int64
from numbajit.errors import error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


def as_array(evaluator: Evaluator, value: Constant) -> Value:
    """A device array's address is compiled in. The guard on its name keeps it alive."""
    if type(held := value.value) is bytes:
        return Constant(np.frombuffer(held, np.uint8))
    is_on_device = hasattr(type(held), "__cuda_array_interface__") and not isinstance(
        held, np.ndarray
    )
    if not (is_on_device and (found := view_of(held, "A global array", any_dtype=True))):
        return value
    view = found[1]
    if evaluator.arch and (evaluator.arch == "cpu") != (view.device == HOST):
        message = f"This global array is on {describe_place(view.device)}, and the kernel is not."
        raise error(ValueError, f"{message} Pass it as an argument.")
    evaluator.captures_arrays = evaluator.used_foreign_code = True  # which the cache cannot keep
    address = Literal(int64, view.pointer)
    [pointer] = evaluator.builder.emit("from_address", [address], [PointerType.GENERIC])
    shape, strides = (tuple(map(Constant, part)) for part in (view.shape, view.strides))
    readonly = "it is a read-only global." if view.readonly else None
    return Array(
        view.dtype, Opaque(pointer), shape, strides, readonly=readonly, name="a global array"
    )

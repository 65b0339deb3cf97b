"""A float as an integer that cannot hold it, which Numba leaves to the GPU's own instruction."""

from __future__ import annotations

import functools
from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Number, Value
from numbajit.dtypes import DType
from numbajit.primitives.casts import cast
from numbajit.primitives.external import inline_ptx


@functools.cache
def saturating(source: DType, target: DType) -> Any:
    least, greatest = target.limits
    of_nan = target.wrap(1 << target.bits - 1) if 8 in (source.itemsize, target.itemsize) else 0

    def on_cpu(x: Any) -> Any:
        if x != x:
            return cast(of_nan, target)
        if x <= least:
            return cast(least, target)
        return cast(greatest, target) if x >= greatest else cast(x, target)

    text = f"cvt.rzi.{'s' if target.kind == 'i' else 'u'}{target.bits}.f{source.bits} $0, $1"
    return inline_ptx(text, f"{target}({source})", cpu=on_cpu, pure=True)


def before_storing(evaluator: Evaluator, value: Value, dtype: DType) -> Value:
    """So -1.5 becomes the uint8 0. A byte comes from 16 bits, and so 300.0 becomes 44."""
    is_float = isinstance(value, Number) and value.dtype in (dtypes.float32, dtypes.float64)
    if not (is_float and dtype.is_integer):
        return value
    source = evaluator.builder.type_of(value)[0]
    if (source, dtype) == (dtypes.float32, dtypes.int32):  # where NaN is 0, as in a plain cast
        return value
    target = dtypes.of_kind(dtype.kind, max(dtype.itemsize, 2))
    return evaluator.apply(saturating(source, target), value)

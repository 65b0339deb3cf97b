"""`cast`, and calling a scalar type."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.compiler.calls import CALL_DTYPE, builtin, macro, require_known
from numbajit.compiler.evaluator import Evaluator
from numbajit.compiler.values import Array, Constant, Value, is_python_number
from numbajit.extending import overload
from numbajit.primitives import casts as stubs


@builtin
def _convert(evaluator: Evaluator, value: Value, dtype: Value) -> Value:
    target = dtypes.resolve(require_known(dtype, "The dtype"))
    value = evaluator.table_as_array(value)
    if isinstance(value, Array):
        return value.replace(casts=(*value.casts, target), readonly="it is a view made by cast().")
    if isinstance(value, Constant) and is_python_number(value) and target.is_integer:
        # Like astype, and unlike calling the type, a cast wraps a constant that does not fit.
        value = evaluator.builder.convert(value, _widest_for(value.value))
    return evaluator.builder.convert(value, target)


def _widest_for(number: Any) -> dtypes.DType:
    is_huge = type(number) is int and not dtypes.int64.holds(number)
    return dtypes.uint64 if is_huge else dtypes.OF_PYTHON[type(number)]


@overload(stubs.cast)
def _cast(value: Any, dtype: Any) -> Any:
    return lambda value, dtype: _convert(value, dtype)


@macro(CALL_DTYPE)
def _call_dtype(evaluator: Evaluator, dtype: Constant, value: Value | None = None) -> Value:
    return evaluator.builder.convert(value or Constant(0), dtype.value)

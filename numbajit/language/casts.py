"""`cast`, and calling a scalar type."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.calls import CALL_DTYPE, builtin, macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    Array,
    Constant,
    Value,
    is_array_like,
    is_python_number,
    is_time,
    literal,
)
from numbajit.errors import error
from numbajit.language.definitions import implements
from numbajit.language.times import cast_time
from numbajit.primitives import casts as stubs


@builtin
def convert(evaluator: Evaluator, value: Value, dtype: Value) -> Value:
    target = dtypes.resolve_element(require_known(dtype, "The dtype"))
    value = evaluator.table_as_array(value)
    if isinstance(value, Array) and value.stored.kind == "V":
        if target is not value.stored:
            raise error(TypeError, "Cannot cast a structured array. Take a field, as in x['name'].")
        return value
    if isinstance(value, Array):
        return value.replace(casts=(*value.casts, target), readonly="it is a view made by cast().")
    if is_array_like(value):
        return evaluator.call(evaluator.apply(getattr, value, Constant("astype")), [dtype])
    source, _ = evaluator.builder.type_of(value)
    if source.kind != target.kind and (
        is_time(value) or (source.kind == "f" and target.kind in "mM")
    ):
        return evaluator.apply(cast_time, value, Constant(target))
    if isinstance(value, Constant) and is_python_number(value) and target.is_integer:
        # Like astype, and unlike calling the type, a cast wraps a constant that does not fit.
        if isinstance(value.value, int):
            return literal(target, target.wrap(value.value))
        value = evaluator.builder.convert(value, dtypes.OF_PYTHON[type(value.value)])
    return evaluator.builder.convert(value, target)


@implements(stubs.cast)
def _cast(value: Any, dtype: Any) -> Any:
    return convert(value, dtype)


@macro(CALL_DTYPE)
def _call_dtype(evaluator: Evaluator, dtype: Constant, *values: Value, **keywords: Value) -> Value:
    if len(values) > 1 or keywords:
        raise error(TypeError, f"{dtype.value}() takes one number and nothing else.")
    value = values[0] if values else Constant(0)
    if isinstance(value, Array):
        message = f"{dtype.value}() takes a number. For an array, use jit.cast(array, dtype)."
        raise error(TypeError, message)
    if is_time(value):
        return convert(evaluator, value, dtype)
    if evaluator.in_user_code:
        evaluator.check_fits(value, dtype.value)
    return evaluator.builder.convert(value, dtype.value)

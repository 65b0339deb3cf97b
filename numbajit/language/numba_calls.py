"""Calls under Numba's rules and signatures, and what `numbajit.cuda` needs of the compiler."""

from __future__ import annotations

import functools
import math
import zlib
from typing import Any

from llvmlite import ir

from numbajit import dtypes
from numbajit.compiler.frontend import variants
from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    Array,
    Constant,
    Number,
    Tuple,
    Value,
    is_number,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Call
from numbajit.compiler.ir.instructions import call_external
from numbajit.errors import error
from numbajit.language.numba_casts import before_storing
from numbajit.language.numba_rules import numbas_type, strong
from numbajit.language.scalars import operation
from numbajit.primitives import numba_calls
from numbajit.primitives.casts import cast
from numbajit.primitives.numba_calls import NUMBA_RULES, ValueType


@macro(numba_calls.call_as_numba)
def _call_as_numba(
    evaluator: Evaluator,
    function: Value,
    signatures: Value,
    arguments: Tuple,
    is_inlined: Value,
    **named: Value,
) -> Value:
    values, result = list(arguments.items), None
    if choices := known(signatures):
        if named:
            raise error(TypeError, f"Pass the arguments of {known(function).__name__} by position.")
        values = [variants.required(evaluator, value) for value in values]
        given = [_value_type(evaluator, value) for value in values]
        if (chosen := numba_calls.best_signature(choices, given)) is None:
            raise error(TypeError, numba_calls.mismatch(known(function).__name__, choices, given))
        values = [*map(functools.partial(_typed, evaluator), values, chosen.parameters)]
        result = chosen.result
    outer = evaluator.ambient
    inlined = known(function).__code__ if known(is_inlined) else None
    evaluator.ambient = {**outer, NUMBA_RULES: Constant(inlined)}
    try:
        returned = evaluator.call(function, values, named)
    finally:
        evaluator.ambient = outer
    return _typed(evaluator, returned, result) if result else returned


def _value_type(evaluator: Evaluator, value: Value) -> ValueType:
    if isinstance(value := evaluator.table_as_array(value), Array):
        return ValueType(value.dtype if value.dtype in dtypes.ALL else None, len(value.shape))
    if is_tuple(value):
        return ValueType(None, items=tuple(_value_type(evaluator, item) for item in value.items))
    return ValueType(numbas_type(evaluator, value) if is_number(value) else None)


def _typed(evaluator: Evaluator, value: Value, wanted: ValueType) -> Value:
    if wanted.dtype or wanted.items:
        value = variants.required(evaluator, value)
    if is_tuple(value) and len(value.items) == len(items := wanted.items or ()):
        return value.with_members([*map(functools.partial(_typed, evaluator), value.items, items)])
    if wanted.dtype is None or wanted.ndim is not None or not is_number(value):
        return value
    value = before_storing(evaluator, strong(evaluator, value), wanted.dtype)
    return evaluator.apply(cast, value, Constant(wanted.dtype))


@macro(numba_calls.call_site)
def _call_site(evaluator: Evaluator) -> Value:
    return Constant(zlib.crc32(repr([place[1:] for place in evaluator.locations()]).encode()))


@macro(numba_calls.lanes_at_hand)
def _lanes_at_hand(evaluator: Evaluator) -> Value:
    return operation(evaluator, Constant("ballot"), Constant(0), Constant(True))


@macro(numba_calls.sine_and_cosine)
def _sine_and_cosine(evaluator: Evaluator, x: Number) -> Value:
    if evaluator.arch in ("cpu", None):
        return Tuple(tuple(evaluator.apply(function, x) for function in (math.sin, math.cos)))
    name = "__nv_sincosf" if x.dtype is dtypes.float32 else "__nv_sincos"

    def emit(context: Any, builder: Any, values: list[Any]) -> list[Any]:
        with builder.goto_entry_block():
            slots = [builder.alloca(values[0].type) for _ in range(2)]
        call_external(builder, name, ir.VoidType(), [*values, *slots])
        return [builder.load(slot) for slot in slots]

    results = evaluator.builder.emit("call", x.parts, [x.dtype] * 2, Call(emit, True, name))
    return Tuple(tuple(Number(x.dtype, (result,)) for result in results))

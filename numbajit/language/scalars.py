"""Small steps on numbers that the operators, math functions and builtins share."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Array,
    Constant,
    Number,
    Tuple,
    Value,
    describe,
    is_number,
    known,
)
from numbajit.compiler.frontend.variants import enum_of
from numbajit.compiler.ir.graph import Operand
from numbajit.compiler.ir.operations import SIGNATURES
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.primitives.internal import dtype_of, promoted


def finished(builder: Builder, value: Value, dtype: DType, weak: bool) -> Value:
    """A result in its final type. A weak one that is known becomes a Python constant again."""
    number = builder.convert(value, dtype, weak)
    return Constant(held) if weak and (held := known(number)) is not UNKNOWN else number


def of_operand(builder: Builder, operand: Operand, weak: bool) -> Value:
    return finished(builder, Number(operand.type, (operand,)), operand.type, weak)


def working(builder: Builder, value: Value, dtype: DType) -> Number:
    """A number converted to `dtype`, then widened if that is a narrow float, to compute with."""
    number = builder.convert(value, dtype)
    return builder.convert(number, dtypes.float32) if dtype.is_narrow_float else number


def promote(builder: Builder, *values: Value) -> list[Value]:
    """Numbers, or tuples of one structure, converted to their common types."""
    tuples = [value for value in values if isinstance(value, Tuple)]
    if len(tuples) == len(values) and len({value.form for value in tuples}) == 1:
        columns = [
            promote(builder, *items) for items in zip(*(t.items for t in tuples), strict=True)
        ]
        return [t.with_members([column[row] for column in columns]) for row, t in enumerate(tuples)]
    if not all(map(is_number, values)):
        kinds = " and ".join(dict.fromkeys(map(describe, values)))
        raise error(TypeError, f"Expected numbers, or tuples of the same length, got {kinds}.")
    dtype, weak = builder.common_type(*values)
    return [builder.convert(value, dtype, weak) for value in values]


def choose(evaluator: Evaluator, condition: Operand, if_true: Value, if_false: Value) -> Value:
    """Select without branching, in the common type."""
    are_arrays = (
        isinstance(if_true, Array) and isinstance(if_false, Array) and if_true.form == if_false.form
    )
    if are_arrays or ((kind := enum_of(if_true)) and kind is enum_of(if_false)):
        # Where paths meet, two arrays' facts are merged too, and members become a run-time one.
        test = Number(dtypes.bool_, (condition,))
        return evaluator.apply(lambda test, a, b: a if test else b, test, if_true, if_false)
    if isinstance(if_true, Tuple) and isinstance(if_false, Tuple) and if_true.form == if_false.form:
        pairs = zip(if_true.items, if_false.items, strict=True)
        return if_true.with_members([choose(evaluator, condition, *pair) for pair in pairs])
    builder = evaluator.builder
    first, second = promote(builder, if_true, if_false)
    assert isinstance(first, Number) and isinstance(second, Number)
    if evaluator.options.check:
        evaluator.check_fits(if_true, first.dtype, unless=builder.negate(condition))
        evaluator.check_fits(if_false, first.dtype, unless=condition)
    parts = (
        builder.select(condition, *pair) for pair in zip(first.parts, second.parts, strict=True)
    )
    return finished(builder, Number(first.dtype, tuple(parts)), first.dtype, first.weak)


@builtin
def select(evaluator: Evaluator, condition: Value, if_true: Value, if_false: Value) -> Value:
    return choose(evaluator, evaluator.truth(condition), if_true, if_false)


@builtin
def operation(evaluator: Evaluator, name: Constant, *values: Value) -> Value:
    """One of the graph's operations. Numbers are converted where its signature names a dtype."""
    builder = evaluator.builder
    operands = [
        value.pointer.operand
        if isinstance(value, Array)
        else builder.convert(value, dtypes.BY_NAME.get(word) or builder.type_of(value)[0]).operand
        for word, value in zip(SIGNATURES[name.value].operands, values, strict=True)
    ]
    results = builder.apply(name.value, *operands)
    return Number(results[0].type, tuple(results)) if results else NONE


@builtin
def checked(evaluator: Evaluator, value: Value, dtype: Constant) -> Value:
    """The same value. If checks are on, a weak integer must fit `dtype`."""
    evaluator.check_fits(value, dtype.value)
    return value


def in_common_type(x: Any, y: Any) -> tuple[Any, ...]:
    common = dtype_of(promoted(x, y)[0])
    return promoted(checked(x, common), checked(y, common))


@builtin
def make_complex(evaluator: Evaluator, real: Value, imag: Value) -> Value:
    """A complex number whose parts keep their precision."""
    builder = evaluator.builder
    dtype = dtypes.promote(builder.common_type(real, imag)[0], dtypes.complex64)
    return Number(dtype, tuple(builder.convert(part, dtype.real).operand for part in (real, imag)))

"""Python's operators, with NumPy 2's types and results."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Constant,
    Number,
    Tuple,
    Value,
    constant,
    describe,
    indexing_advice,
    is_number,
    is_python_number,
    is_time,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Literal, Operand
from numbajit.dtypes import DType, bool_
from numbajit.errors import Error, error
from numbajit.language import arithmetic, complex_math, times
from numbajit.language.scalars import finished, of_operand, working
from numbajit.primitives.casts import ScalarType


class _Rule(NamedTuple):
    """An operator, for each kind of operand: an operation's name, a function, or None to refuse."""

    symbol: str
    on_integers: Any = None
    on_floats: Any = None
    on_complex: Any = None
    on_bools: Any = None


_RULES = {
    operator.add: _Rule("+", "add", "add", arithmetic.complex_add, "or"),
    operator.sub: _Rule("-", "sub", "sub", arithmetic.complex_subtract),
    operator.mul: _Rule("*", "mul", "mul", arithmetic.complex_multiply, "and"),
    operator.truediv: _Rule("/", None, "div", arithmetic.complex_divide),
    operator.floordiv: _Rule("//", "floordiv", arithmetic.float_floor_divide),
    operator.mod: _Rule("%", "mod", arithmetic.float_remainder),
    operator.pow: _Rule("**", arithmetic.integer_power, math.pow, complex_math.power),
    operator.lshift: _Rule("<<", "shl"),
    operator.rshift: _Rule(">>", "shr"),
    operator.and_: _Rule("&", "and", on_bools="and"),
    operator.or_: _Rule("|", "or", on_bools="or"),
    operator.xor: _Rule("^", "xor", on_bools="xor"),
    operator.matmul: _Rule("@"),
}
# Each comparison as a graph operation, and whether it takes its operands in reverse.
_COMPARISONS = {
    operator.lt: ("<", "lt", False),
    operator.le: ("<=", "le", False),
    operator.gt: (">", "lt", True),
    operator.ge: (">=", "le", True),
    operator.eq: ("==", "eq", False),
    operator.ne: ("!=", "ne", False),
}
_BITWISE = (operator.and_, operator.or_, operator.xor)
# The greatest constant exponent that is multiplied out. For floats, more would lose accuracy.
_MOST_MULTIPLIED = {"i": 1 << 16, "u": 1 << 16, "f": 4, "c": complex_math.MOST_MULTIPLICATIONS}
_LONGEST_FOLDED_POWER = 4096


def _refuse(symbol: str, *operands: Value) -> Error:
    message = f"Cannot apply {symbol} to {' and '.join(map(describe, operands))}."
    if advice := indexing_advice(*operands):
        message += advice
    elif any(isinstance(known(operand), str) for operand in operands):
        message += " To print or raise with run-time values, write one f-string."
    elif symbol in ("==", "!=") and None in map(known, operands):
        message += " Test for None with 'is'."
    elif symbol == "-" and all(map(is_number, operands)):
        message += " Use ^ or ~ on bools, or convert them with int()."
    return error(TypeError, message)


def _fold(function: Callable[..., Any], *operands: Value) -> Value | None:
    """Python's own result, for Python constants. None if it needs NumPy's rules instead."""
    values = [known(operand) for operand in operands]
    if any(
        isinstance(o, Number) or value is UNKNOWN for o, value in zip(operands, values, strict=True)
    ):
        return None
    try:
        if function in (operator.pow, operator.lshift) and abs(values[1]) > _LONGEST_FOLDED_POWER:
            return None
        result = function(*values)
    except (ArithmeticError, ValueError, TypeError):
        return None
    became_complex = type(result) is complex and complex not in map(type, values)
    return None if became_complex else constant(result)


def _operation_type(builder: Builder, function: Any, x: Value, y: Value) -> tuple[DType, bool]:
    dtype, weak = builder.common_type(x, y)
    if function is operator.truediv and dtype.kind in "biu":
        return builder.weak_type("f") if weak else dtypes.float64, weak
    if function is operator.pow and weak and dtype.kind in "bi" and _is_negative_constant(y):
        return builder.weak_type("f"), weak
    if dtype is bool_ and function not in _BITWISE:
        if weak:
            return builder.weak_type("i"), weak
        if function not in (operator.add, operator.sub, operator.mul):
            return dtypes.int8, weak
    return dtype, weak


def _is_negative_constant(value: Value) -> bool:
    return type(exponent := known(value)) is int and exponent < 0


def _binary(function: Any, evaluator: Evaluator, x: Value, y: Value) -> Value:
    rule, builder = _RULES[function], evaluator.builder
    if isinstance(x, Tuple) or isinstance(y, Tuple):
        return _on_tuples(function, x, y)
    if is_time(x) or is_time(y):
        return _on_times(evaluator, function, rule.symbol, x, y)
    if folded := _fold(function, x, y):
        return folded
    if not (is_number(x) and is_number(y)):
        raise _refuse(rule.symbol, x, y)
    dtype, weak = _operation_type(builder, function, x, y)
    how = rule[{"i": 1, "u": 1, "f": 2, "c": 3, "b": 4}[dtype.kind]]
    if how is None:
        raise _refuse(rule.symbol, x, y)
    for operand in (x, y):
        evaluator.check_fits(operand, dtype)
    left, right = working(builder, x, dtype), working(builder, y, dtype)
    result: Value
    if isinstance(how, str):
        # As in C, mode="cuda" assumes that arithmetic on ints does not overflow.
        exact = builder.like_cuda and weak and how in ("add", "sub", "mul") and dtype.kind == "i"
        result = Number(
            left.dtype, (builder.compute(how, left.operand, right.operand, exact=exact),)
        )
    elif function is operator.pow:
        result = _power(evaluator, how, left, right)
    else:
        result = evaluator.apply(how, left, right)
    return finished(builder, result, dtype, weak)


def _on_times(evaluator: Evaluator, function: Any, symbol: str, x: Value, y: Value) -> Value:
    if result := times.operate(evaluator, function, x, y):
        return result
    raise error(TypeError, f"Cannot apply {symbol} to {describe(x)} and {describe(y)}.")


def _power(evaluator: Evaluator, general: Any, base: Number, exponent: Number) -> Value:
    power = known(exponent)
    if power is not UNKNOWN and power.imag == 0:
        power = power.real
        if 0 <= power <= _MOST_MULTIPLIED[base.dtype.kind] and power == int(power):
            return evaluator.apply(arithmetic.constant_power, base, Constant(int(power)))
        if base.dtype.kind == "f" and power == -1:
            return evaluator.apply(operator.truediv, Constant(1), base)
        if base.dtype.kind == "f" and power == 0.5:
            return evaluator.apply(math.sqrt, base)
    return evaluator.apply(general, base, exponent)


def _on_tuples(function: Any, x: Value, y: Value) -> Value:
    if function is operator.add and is_tuple(x) and is_tuple(y):
        return Tuple(x.items + y.items)
    for items, count in ((x, known(y)), (y, known(x))):
        if function is operator.mul and is_tuple(items) and type(count) is int:
            return Tuple(items.items * count)
    raise _refuse(_RULES[function].symbol, x, y)


def _compare(function: Any, evaluator: Evaluator, x: Value, y: Value) -> Value:
    symbol, name, reverse = _COMPARISONS[function]
    builder = evaluator.builder
    if is_tuple(x) and is_tuple(y):
        return evaluator.apply(_compare_tuples, Constant(function), x, y)
    if is_time(x) or is_time(y):
        return _on_times(evaluator, function, symbol, x, y)
    if folded := _fold(function, _as_dtype(x, y), _as_dtype(y, x)):
        return folded
    if not (is_number(x) and is_number(y)):
        raise _refuse(symbol, x, y)
    dtype, weak = builder.common_type(x, y)
    if dtype.kind == "c" and name not in ("eq", "ne"):
        raise error(
            TypeError, f"Complex numbers have no order for {symbol}. Compare abs() or .real."
        )
    return of_operand(
        builder, _compare_numbers(builder, name, *((y, x) if reverse else (x, y))), weak
    )


def _compare_tuples(compare: Any, x: tuple[Any, ...], y: tuple[Any, ...]) -> Any:
    if not x or not y:
        return compare(len(x), len(y))
    if x[0] != y[0]:
        return bool(compare(x[0], y[0]))
    return _compare_tuples(compare, x[1:], y[1:])


def _as_dtype(value: Value, other: Value) -> Value:
    """Let `x.dtype == np.float32` hold, whichever way each type is spelled."""
    if isinstance(value, Constant) and any(
        isinstance(known(either), DType | ScalarType) for either in (value, other)
    ):
        held = value.value
        if isinstance(held, str):
            with contextlib.suppress(TypeError, ValueError, SyntaxError):
                held = np.dtype(held)  # it may be a code, such as "f4"
        return Constant(dtypes.find_element(held) or value.value)
    return value


def _compare_numbers(builder: Builder, name: str, x: Value, y: Value) -> Operand:
    if all(builder.type_of(value)[0].kind in "biu" for value in (x, y)):
        return _compare_integers(builder, name, x, y)
    dtype, _ = builder.common_type(x, y)
    pairs = zip(working(builder, x, dtype).parts, working(builder, y, dtype).parts, strict=True)
    answers = [builder.compute(name, *pair) for pair in pairs]
    return functools.reduce(
        functools.partial(builder.compute, "and" if name == "eq" else "or"), answers
    )


def _compare_integers(builder: Builder, name: str, x: Value, y: Value) -> Operand:
    """Compare two integers exactly, whatever their widths and signs."""
    for fixed, other in ((x, y), (y, x)):
        if is_python_number(fixed):
            dtype, _ = builder.type_of(other)
            if dtype.holds(known(fixed)):
                return builder.compute(name, *(builder.convert(v, dtype).operand for v in (x, y)))
            # Every value of the other operand compares with this constant as 0 does.
            stand_ins = (known(fixed), 0) if fixed is x else (0, known(fixed))
            return Literal(bool_, getattr(operator, name)(*stand_ins))
    left, right = builder.number(x), builder.number(y)
    dtype = dtypes.promote(left.dtype, right.dtype)
    if dtype.kind != "f":
        return builder.compute(name, *(builder.convert(v, dtype).operand for v in (left, right)))
    signed = left if left.dtype.kind == "i" else right
    negative = builder.compute("lt", signed.operand, Literal(signed.dtype, 0))
    if_negative = getattr(operator, name)(*((-1, 0) if signed is left else (0, -1)))
    unsigned = (builder.convert(value, dtypes.uint64).operand for value in (left, right))
    return builder.select(negative, Literal(bool_, if_negative), builder.compute(name, *unsigned))


for _function in _RULES:
    macro(_function)(functools.partial(_binary, _function))
for _function in _COMPARISONS:
    macro(_function)(functools.partial(_compare, _function))


def _unary_operand(evaluator: Evaluator, symbol: str, x: Value, kinds: str) -> Number:
    builder = evaluator.builder
    if is_number(x):
        dtype, weak = builder.type_of(x)
        dtype = builder.weak_type("i") if weak and dtype is bool_ else dtype
        if dtype.kind in kinds:
            return builder.convert(x, dtype, weak)
    raise _refuse(symbol, x)


@macro(operator.neg)
def _negative(evaluator: Evaluator, x: Value) -> Value:
    if folded := _fold(operator.neg, x):
        return folded
    builder, number = evaluator.builder, _unary_operand(evaluator, "-", x, "iufcm")
    if is_time(number):
        return evaluator.apply(times.negated, number)
    wide = working(builder, number, number.dtype)
    negated = Number(wide.dtype, tuple(builder.compute("neg", part) for part in wide.parts))
    return finished(builder, negated, number.dtype, number.weak)


@macro(operator.pos)
def _positive(evaluator: Evaluator, x: Value) -> Value:
    return _fold(operator.pos, x) or _unary_operand(evaluator, "+", x, "iufcm")


@macro(operator.invert)
def _invert(evaluator: Evaluator, x: Value) -> Value:
    if is_python_number(x) and isinstance(known(x), int):
        return Constant(-known(x) - 1)
    number = _unary_operand(evaluator, "~", x, "biu")
    ones = Literal(number.dtype, -1 if number.dtype.kind == "i" else number.dtype.limits[1])
    return of_operand(
        evaluator.builder, evaluator.builder.compute("xor", number.operand, ones), number.weak
    )


@macro(operator.not_)
def _not(evaluator: Evaluator, x: Value) -> Value:
    return evaluator.builder.python_number(evaluator.builder.negate(evaluator.truth(x)))


@macro(operator.is_)
def _is(evaluator: Evaluator, x: Value, y: Value) -> Value:
    if isinstance(x, Constant) and isinstance(y, Constant):
        if type(x.value) is type(y.value) is int:  # as the members of an IntEnum are here
            return Constant(x.value == y.value)
        return Constant(known(_as_dtype(x, y)) is known(_as_dtype(y, x)))
    if known(x) is None or known(y) is None:
        return Constant(False)
    raise error(TypeError, "In a kernel, 'is' compares only with None. Use == for numbers.")


@macro(operator.is_not)
def _is_not(evaluator: Evaluator, x: Value, y: Value) -> Value:
    return Constant(not known(_is(evaluator, x, y)))


@macro(operator.contains)
def _contains(evaluator: Evaluator, container: Value, item: Value) -> Value:
    if isinstance(container, Constant) and (folded := _fold(operator.contains, container, item)):
        return folded
    if isinstance(container, Constant) and isinstance(container.value, frozenset):
        container = constant(tuple(container.value))
    return evaluator.apply(_search, container, item)


def _search(container: Any, item: Any) -> bool:
    for candidate in container:  # noqa: SIM110  (kernels have no generators)
        if candidate == item:
            return True
    return False

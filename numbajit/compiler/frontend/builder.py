"""Appends operations to a graph, and knows how numbers convert and promote."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend.values import (
    Constant,
    Number,
    Value,
    describe,
    indexing_advice,
    is_python_number,
    literal,
)
from numbajit.compiler.ir.graph import (
    GREATEST_MULTIPLE,
    Block,
    Branch,
    Graph,
    Literal,
    Operand,
    Operation,
    Variable,
    multiple_of,
)
from numbajit.compiler.ir.operations import SIGNATURES, PointerType
from numbajit.dtypes import DType, bool_
from numbajit.errors import error

_COMPARISONS = ("lt", "le", "eq", "ne")
FOLDS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "xor", "mod")},
    **{name: getattr(operator, name) for name in (*_COMPARISONS, "floordiv")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
}
_INTEGER_IDENTITIES = {"add": 0, "mul": 1}
# The power of two that divides a result, from those that divide its operands.
_MULTIPLES: dict[str, Any] = {"mul": math.prod, "and": max}
_MULTIPLES |= dict.fromkeys(("add", "sub", "neg", "or", "xor", "min", "max", "mod"), min)
_CUDA_WEAK_TYPES = {"b": bool_, "i": dtypes.int32, "f": dtypes.float32, "c": dtypes.complex64}


class Builder:
    def __init__(self, mode: str) -> None:
        self.graph = Graph()
        self.block = self.graph.blocks[0]
        self.like_cuda = mode == "cuda"
        # Converts to or from a time, in code of the kernel language. The evaluator supplies it.
        self.convert_time: Callable[[Value, Value], Value]

    def new_block(self) -> Block:
        self.graph.blocks.append(Block())
        return self.graph.blocks[-1]

    def branch(self, condition: Operand) -> tuple[Block, Block]:
        targets = self.new_block(), self.new_block()
        self.block.terminator = Branch([condition], *targets)
        return targets

    def emit(
        self, name: str, operands: Sequence[Operand], types: Sequence[Any], attribute: Any = None
    ) -> list[Variable]:
        results = [Variable(type_) for type_ in types]
        self.block.operations.append(Operation(name, list(operands), results, attribute))
        return results

    def apply(self, name: str, *operands: Operand, attribute: Any = None) -> list[Variable]:
        """An operation whose results' types follow from its signature and its operands."""
        signature = SIGNATURES[name]
        chosen = dict(zip(signature.operands, (each.type for each in operands), strict=True))
        types = [chosen.get(word) or dtypes.BY_NAME[word] for word in signature.results]
        return self.emit(name, operands, types, attribute)

    def generic(self, pointer: Operand) -> Operand:
        """The same address, without its address space."""
        if pointer.type is PointerType.GENERIC:
            return pointer
        return self.emit("to_generic", [pointer], [PointerType.GENERIC])[0]

    def compute(self, name: str, *operands: Operand, exact: bool = False) -> Operand:
        """An arithmetic operation or a comparison on operands of one type, folded if it can be.

        `exact` promises that a signed integer result does not overflow.
        """
        dtype = operands[0].type
        result = bool_ if name in _COMPARISONS else dtype
        known = [operand.value for operand in operands if isinstance(operand, Literal)]
        if len(known) == len(operands):
            with np.errstate(all="ignore"):
                folded = FOLDS[name](*map(np.dtype(dtype.name).type, known))
            return Literal(result, folded.item())
        if dtype.is_integer and known == [_INTEGER_IDENTITIES.get(name)]:
            return next(operand for operand in operands if isinstance(operand, Variable))
        if dtype.is_integer and name == "mul" and known == [0]:
            return Literal(dtype, 0)
        [made] = self.emit(name, operands, [result], exact)
        if dtype.is_integer and name in _MULTIPLES:
            made.multiple = min(_MULTIPLES[name](map(multiple_of, operands)), GREATEST_MULTIPLE)
        elif name == "shl" and isinstance(count := operands[1], Literal) and 0 <= count.value < 64:
            made.multiple = min(multiple_of(operands[0]) << count.value, GREATEST_MULTIPLE)
        return made

    def select(self, condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
        if isinstance(condition, Literal):
            return if_true if condition.value else if_false
        return self.emit("select", [condition, if_true, if_false], [if_true.type])[0]

    def if_proven(self, condition: Operand, shortcut: Operand, general: Operand) -> Operand:
        """`general`, or `shortcut` where the range analysis shows that `condition` always holds.

        The two must be equal under that condition. As bools, `general` must imply `shortcut`.
        """
        if isinstance(condition, Literal):
            return shortcut if condition.value else general
        return self.emit("if_proven", [condition, shortcut, general], [general.type])[0]

    def negate(self, condition: Operand) -> Operand:
        return self.compute("xor", condition, Literal(bool_, True))

    def weak_type(self, kind: str) -> DType:
        """How Python numbers of a kind are held."""
        if self.like_cuda:
            return _CUDA_WEAK_TYPES[kind]
        return dtypes.of_kind(kind, {"b": 1, "c": 16}.get(kind, 8))

    def type_of(self, value: Value) -> tuple[DType, bool]:
        """The type of a number, and whether it is weak."""
        if isinstance(value, Number):
            return value.dtype, value.weak
        if isinstance(value, Constant) and is_python_number(value):
            return self.weak_type(dtypes.OF_PYTHON[type(value.value)].kind), True
        raise error(TypeError, f"Expected a number, got {describe(value)}.{indexing_advice(value)}")

    def common_type(self, *values: Value) -> tuple[DType, bool]:
        """The type in which numbers meet, and whether the result is weak."""
        types = [self.type_of(value) for value in values]
        strong = [dtype for dtype, weak in types if not weak]
        weak = [dtype for dtype, weak in types if weak]
        common = dtypes.result_type(strong, weak)
        if self.like_cuda and strong:
            # As in C, a narrow operand widens to the int or float that it meets.
            wider = (w for w in weak if w.itemsize > common.itemsize and w.kind != "b")
            common = next((w for w in wider if (w.kind == "f") == (common.kind == "f")), common)
        if self.like_cuda and common.is_integer:
            # And a literal that is too large for an int is a long.
            literals = [v.value for v in values if isinstance(v, Constant)]
            if not all(map(common.holds, literals)) and common.itemsize < 8:
                return dtypes.int64 if dtypes.int64.holds(max(literals)) else dtypes.uint64, False
        return common, not strong

    def number(self, value: Value) -> Number:
        """A number in its own type."""
        return value if isinstance(value, Number) else self.convert(value, *self.type_of(value))

    def convert(self, value: Value, dtype: DType, weak: bool = False) -> Number:
        """Convert a number. A Python integer that `dtype` cannot hold is an error."""
        source, _ = self.type_of(value)
        if dtype.kind == "V":
            raise error(TypeError, f"Cannot convert {describe(value)} to a structured dtype.")
        if source is not dtype and (source.kind in "mM" or dtype.kind in "mM"):
            return self.number(self.convert_time(value, Constant(dtype)))
        if source.kind == "c" and dtype.kind not in "cb":
            raise error(TypeError, f"Cannot convert a complex number to {dtype}. Take its .real.")
        if isinstance(value, Constant):
            return literal(dtype, _convert_python(value.value, dtype), weak)
        assert isinstance(value, Number)
        parts = [self.convert_operand(part, dtype.real) for part in value.parts]
        if dtype.kind == "c" and len(parts) == 1:
            parts.append(Literal(dtype.real, 0.0))
        elif dtype.kind == "b" and len(parts) == 2:
            parts = [self.compute("or", *parts)]
        return Number(dtype, tuple(parts), weak)

    def convert_operand(self, operand: Operand, dtype: DType) -> Operand:
        source = operand.type
        if source is dtype:
            return operand
        if isinstance(operand, Literal) and dtype.kind in "fb":
            return Literal(dtype, _convert_python(operand.value, dtype))
        if isinstance(operand, Literal) and source.kind != "f":
            return Literal(dtype, dtype.wrap(int(operand.value)))
        [converted] = self.emit("convert", [operand], [dtype])
        if source.is_integer and dtype.is_integer:
            converted.multiple = multiple_of(operand)
        return converted

    def integer(self, operand: Operand) -> Value:
        """An integer operand as a Python int."""
        return self.python_number(self.convert_operand(operand, self.weak_type("i")))

    def python_number(self, operand: Operand) -> Value:
        if isinstance(operand, Literal):
            return Constant(operand.value)
        return Number(operand.type, (operand,), weak=True)


def _convert_python(number: Any, dtype: DType) -> Any:
    if dtype.kind == "b":
        return bool(number)
    try:
        if dtype.kind == "c":
            return complex(*(_round(part, dtype.real) for part in (number.real, number.imag)))
        if dtype.kind == "f":
            return _round(number, dtype)
        if dtype.holds(int(number)):
            return int(number)
    except (OverflowError, ValueError):
        pass
    wider = "float64"
    if type(number) is int:
        wider = next((t.name for t in (dtypes.int64, dtypes.uint64) if t.holds(number)), wider)
    raise error(
        OverflowError,
        f"The constant {number} does not fit {dtype}. "
        f"Convert the other value to a type that holds it, as in jit.{wider}(x).",
    )


def _round(number: float, dtype: DType) -> float:
    if isinstance(dtype, dtypes.Float8Type):
        return dtype.value_of(dtype.bits_of(number))
    with np.errstate(all="ignore"):
        if dtype is not dtypes.bfloat16:
            return float(np.dtype(dtype.name).type(number))
        single = np.float32(number)
    if np.isnan(single):
        return float(single)
    bits = int(single.view(np.uint32))
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(np.uint32(nearest_even).view(np.float32))

"""Writes a graph as LLVM IR, in 32 bits wherever its ranges allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from numbajit import dtypes
from numbajit.compiler.ir import instructions, intrinsics
from numbajit.compiler.ir.graph import (
    Block,
    Bounds,
    Branch,
    Graph,
    Jump,
    Literal,
    Operand,
    Operation,
    Raise,
    Return,
    Variable,
)
from numbajit.compiler.ir.instructions import I32, llvm_type
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import DType

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_BITWISE = {"and": "and_", "or": "or_", "xor": "xor"}


class _LoopHint(ir.MDValue):
    """Loop metadata, which refers to itself and so must compare by identity."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def _narrowed(type_: Any, bounds: Bounds | None) -> Any:
    is_wide = type_ is dtypes.int64 or type_ is dtypes.uint64
    fits = bounds is not None and all(map(dtypes.int32.holds, bounds))
    # An unsigned result that would be negative wraps at 64 bits, not at 32.
    return dtypes.int32 if is_wide and fits and bounds and type_.holds(bounds[0]) else type_


def _constant(type_: DType, value: Any) -> ir.Constant:
    if type_ is dtypes.float16:
        value = np.float16(value).view(np.int16).item()
    elif type_ is dtypes.bfloat16:
        value = np.float32(value).view(np.int32).item() >> 16
    elif isinstance(type_, dtypes.Float8Type):
        value = dtypes.int8.wrap(type_.bits_of(value))
    elif type_.is_integer:
        value = dtypes.of_kind("i", type_.itemsize).wrap(value)
    return llvm_type(type_)(value)


class Emitter:
    """Writes a graph as LLVM IR. `finish` gets each `Return` or `Raise`, and its operands."""

    def __init__(
        self, context: Any, builder: Any, finish: Callable[[Return | Raise, list[Any]], None]
    ) -> None:
        self.context = context
        self.builder = builder
        self.finish = finish
        # A 64-bit integer whose bounds fit may be held in 32 bits.
        self.values: dict[Variable, Any] = {}
        self.blocks: dict[Block, Any] = {}
        self.hints: dict[Block, Any] = {}
        self.begun: set[Block] = set()
        # Sums with a constant so large that a few times it overflows. ptxas ignores that when it
        # unrolls a loop, and then ends the loop early.
        self.leaps: set[Variable] = set()

    def emit(self, graph: Graph, arguments: Sequence[Any]) -> None:
        builder = self.builder
        self.values.update(zip(graph.parameters, arguments, strict=True))
        self.blocks[graph.blocks[0]] = builder.block
        for block in graph.blocks[1:]:
            self.blocks[block] = builder.append_basic_block()
            builder.position_at_end(self.blocks[block])
            for parameter in block.parameters:
                held = _narrowed(parameter.type, parameter.bounds)
                is_ours = isinstance(held, DType | PointerType)
                type_ = llvm_type(held) if is_ours else self.context.get_value_type(held)
                self.values[parameter] = builder.phi(type_)
        for block in graph.blocks:
            builder.position_at_end(self.blocks[block])
            self.begun.add(block)
            for step in block.operations:
                self.values.update(zip(step.results, self._operation(step), strict=True))
            self._terminate(block)

    def _get(self, operand: Operand, as_type: Any = None) -> Any:
        type_ = as_type or operand.type
        if isinstance(operand, Literal):
            return _constant(type_, operand.value)
        value = self.values[operand]
        if type_ in (dtypes.int32, dtypes.int64, dtypes.uint64):
            return instructions.resize(self.builder, value, llvm_type(type_), signed=True)
        return value

    def _terminate(self, block: Block) -> None:
        end, builder = block.terminator, self.builder
        if isinstance(end, Jump):
            for parameter, operand in zip(end.target.parameters, end.operands, strict=True):
                value = self._get(operand, _narrowed(parameter.type, parameter.bounds))
                self.values[parameter].add_incoming(value, builder.block)
            branch = builder.branch(self.blocks[end.target])
            takes_long_steps = end.target in self.begun and not self.leaps.isdisjoint(end.operands)
            if unroll := 1 if takes_long_steps else end.unroll:
                branch.set_metadata("llvm.loop", self._unroll_hint(end.target, unroll))
        elif isinstance(end, Branch):
            targets = self.blocks[end.if_true], self.blocks[end.if_false]
            builder.cbranch(self._get(end.operands[0]), *targets)
        else:
            self.finish(end, [self._get(operand) for operand in end.operands])

    def _unroll_hint(self, header: Block, count: int) -> Any:
        if header not in self.hints:
            module = self.builder.module
            words = (
                ["llvm.loop.unroll.count", I32(count)]
                if count > 1
                else ["llvm.loop.unroll.disable"]
            )
            request = module.add_metadata(words)
            self.hints[header] = hint = _LoopHint(module, [request], name=str(len(module.metadata)))
            hint.operands = hint, request
        return self.hints[header]

    def _operation(self, step: Operation) -> list[Any]:
        builder, name, operands = self.builder, step.name, step.operands
        if lowering := intrinsics.LOWERINGS.get(name):
            result = lowering(self.context, builder, step, *map(self._get, operands))
            return result if isinstance(result, list) else [result] * len(step.results)
        match name:
            case "call":
                return list(step.attribute.emit(self.context, builder, [*map(self._get, operands)]))
            case "load":
                dtype, count = step.results[0].type, len(step.results)
                return instructions.load(
                    builder, self._get(operands[0]), dtype, count, step.attribute
                )
            case "store":
                pointer, *values = map(self._get, operands)
                instructions.store(builder, pointer, operands[1].type, values, step.attribute)
                return []
            case "advance":
                offset = self._get(operands[1], _narrowed(operands[1].type, step.span))
                return [
                    instructions.advance(builder, self._get(operands[0]), offset, step.attribute)
                ]
            case "reinterpret":
                return [builder.bitcast(self._get(operands[0]), llvm_type(step.results[0].type))]
            case "convert":
                source = _narrowed(operands[0].type, step.span)
                target = _narrowed(step.results[0].type, step.span)
                return [
                    instructions.convert(builder, self._get(operands[0], source), source, target)
                ]
            case "select":
                type_ = _narrowed(step.results[0].type, step.results[0].bounds)
                choices = (self._get(operand, type_) for operand in operands[1:])
                return [builder.select(self._get(operands[0]), *choices)]
        if operands[0].type.kind == "f":
            return [self._float_operation(name, *map(self._get, operands))]
        return [self._integer_operation(step)]

    def _float_operation(self, name: str, x: Any, y: Any = None) -> Any:
        builder = self.builder
        if name == "neg":
            return builder.fsub(x.type(-0.0), x)
        if name in _COMPARISONS:
            compare = builder.fcmp_unordered if name == "ne" else builder.fcmp_ordered
            return compare(_COMPARISONS[name], x, y)
        return getattr(builder, f"f{name}")(x, y)

    def _integer_operation(self, step: Operation) -> Any:
        builder, name, span = self.builder, step.name, step.span
        assert span is not None
        dtype = _narrowed(step.operands[0].type, span)
        x, y = ([self._get(operand, dtype) for operand in step.operands] * 2)[:2]
        signed = dtype.kind == "i"
        compare = builder.icmp_signed if signed else builder.icmp_unsigned
        if name in _COMPARISONS:
            return compare(_COMPARISONS[name], x, y)
        if name in _BITWISE:
            return getattr(builder, _BITWISE[name])(x, y)
        if name in ("min", "max"):
            return builder.select(compare("<" if name == "min" else ">", x, y), x, y)
        if name in ("floordiv", "mod"):
            return instructions.divide(builder, name, x, y, signed and span[0] < 0)
        if name in ("shl", "shr"):
            return instructions.shift(builder, name, x, y, signed)
        flags = ["nsw"] if signed and all(map(dtype.holds, span)) else []
        steps = (abs(operand.value) for operand in step.operands if isinstance(operand, Literal))
        if signed and name in ("add", "sub") and max(steps, default=0) >> max(dtype.bits, 32) - 6:
            self.leaps.update(step.results)
        if name == "neg":
            return builder.sub(x.type(0), x, flags=flags)
        return getattr(builder, name)(x, y, flags=flags)

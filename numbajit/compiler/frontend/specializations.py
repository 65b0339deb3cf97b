"""Evaluates a function once for each signature. Later calls get a copy of its graph."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numbajit.compiler.frontend.annotations import Note
from numbajit.compiler.frontend.values import Composite, Function, Number, Opaque, Value
from numbajit.compiler.ir.graph import Block, Branch, Jump, Operand, Operation, Variable

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


class _Specialization(NamedTuple):
    inputs: tuple[Any, ...]
    # What the call put into each block. The first is the caller's, which held more before.
    contents: dict[Block, Block]
    last: Block
    notes: list[Note]
    result: Value


class Specializations:
    """The graphs of one compilation's calls, by signature.

    What else a call tells the evaluator, such as which arrays it writes, only ever accumulates.
    So a copy need not tell it again.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.builder = evaluator.builder
        self.signatures = evaluator.signatures
        self._known: dict[Any, _Specialization] = {}

    def call(
        self,
        function: Function,
        arguments: Sequence[Value],
        evaluate: Callable[[Function, Sequence[Value]], Value],
    ) -> Value:
        evaluator = self.evaluator
        given = evaluator.signature(None, (function, *arguments))
        if evaluator.has_symbols or not given.is_closed:
            return evaluate(function, arguments)
        if known := self._known.get(key := given.exact_key):
            return self._copy(known, given.variables)

        builder, first = self.builder, self.builder.block
        blocks, operations = len(builder.graph.blocks), len(first.operations)
        notes, allocations = len(builder.notes), len(evaluator.allocations)
        # The callee cannot reach the caller's cells, so its paths need not carry them.
        cells, evaluator.cells = evaluator.cells, {}
        evaluator.callers_cells.append(cells)
        try:
            result = evaluate(function, arguments)
            is_data = self.signatures.of(result).is_data and not evaluator.has_symbols
            cells = cells if is_data else cells | evaluator.cells
        finally:
            evaluator.cells = cells
            evaluator.callers_cells.pop()
        if is_data and len(evaluator.allocations) == allocations:
            contents = {first: Block([], first.operations[operations:], first.terminator)}
            for block in builder.graph.blocks[blocks:]:
                contents[block] = Block(block.parameters, block.operations[:], block.terminator)
            self._known[key] = _Specialization(
                given.variables, contents, builder.block, builder.notes[notes:], result
            )
        return result

    def _copy(self, known: _Specialization, inputs: tuple[Any, ...]) -> Value:
        builder = self.builder
        first, *others = known.contents
        # For each variable, block and operation of the original.
        copies: dict[Any, Any] = dict(zip(known.inputs, inputs, strict=True))
        copies |= {first: builder.block} | {block: builder.new_block() for block in others}

        def defined(variables: list[Variable]) -> list[Variable]:
            for variable in variables:
                made = copies[variable] = Variable(variable.type, variable.bounds)
                made.multiple = variable.multiple
            return [copies[variable] for variable in variables]

        def used(operands: Sequence[Operand]) -> list[Operand]:
            return [copies.get(operand, operand) for operand in operands]

        def rebuilt(value: Value) -> Value:
            if not self.signatures.of(value).variables:
                return value
            if isinstance(value, Number):
                return Number(value.dtype, tuple(used(value.parts)), value.weak)
            if isinstance(value, Opaque):
                return Opaque(*used([value.operand]))
            assert isinstance(value, Composite)
            return value.with_members([*map(rebuilt, value.members)])

        for original, contents in known.contents.items():
            block = copies[original]
            block.parameters += defined(contents.parameters)
            for step in contents.operations:
                operands, results = used(step.operands), defined(step.results)
                copies[step] = Operation(step.name, operands, results, step.attribute)
                block.operations.append(copies[step])
            if original is not known.last:
                end = block.terminator = copy.copy(contents.terminator)
                end.operands = used(end.operands)
                if isinstance(end, Jump):
                    end.target = copies[end.target]
                elif isinstance(end, Branch):
                    end.if_true, end.if_false = copies[end.if_true], copies[end.if_false]
        builder.notes += [(copies[place], fact) for place, fact in known.notes if place in copies]
        builder.block = copies[known.last]
        return rebuilt(known.result)

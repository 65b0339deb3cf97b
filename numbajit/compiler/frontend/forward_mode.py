"""Forward-mode differentiation: a pass that puts a *tangent* beside each active value of a call.

A block's parameter gets a second parameter, and a local array a second array, so that branches and
loops need no tape. What the pass adds is ordinary code, which an outer pass can differentiate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numbajit import dtypes
from numbajit.compiler.frontend.values import Number, Tuple, Value, is_number, known
from numbajit.compiler.ir import activity
from numbajit.compiler.ir.activity import is_float, is_pointer
from numbajit.compiler.ir.graph import Block, Jump, Literal, Operand, Operation, Variable
from numbajit.compiler.ir.operations import PointerType
from numbajit.errors import Error, error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

# A rule, in the kernel language, takes an operation's result and its operands. It gives the
# derivative by each operand, None for one that is 0, and no tuple around a single one.
Rules = Mapping[str, Callable[..., Any]]


def tangent_type(type_: Any) -> Any:
    """Floats narrower than a float32 have tangents of that."""
    is_narrow = isinstance(type_, dtypes.DType) and type_.is_narrow_float
    return dtypes.float32 if is_narrow else type_


class Region:
    """The blocks of one call, which starts with a variable of its own for each input."""

    def __init__(self, evaluator: Evaluator, given: Sequence[Number]) -> None:
        self.evaluator, self.builder = evaluator, evaluator.builder
        self._first = len(self.builder.graph.blocks)
        entry = self.builder.new_block()
        entry.parameters = [Variable(number.dtype) for number in given]
        self.builder.block.terminator = Jump(entry, [number.operand for number in given])
        self.builder.block = entry
        pairs = zip(given, entry.parameters, strict=True)
        self.inputs = [Number(number.dtype, (own,), number.weak) for number, own in pairs]

    @property
    def blocks(self) -> list[Block]:
        return self.builder.graph.blocks[self._first :]

    def tangents(
        self, by: Number, outputs: Sequence[Operand], rules: Rules
    ) -> list[Operand | None]:
        """The derivatives of some of the region's values by one of its inputs."""
        builder, blocks = self.builder, self.blocks
        # The open block may be one that a loop's exit made, and so not the last.
        end = builder.block
        rewriter = _TangentWriter(self.evaluator, activity.active(blocks, by.parts, outputs), rules)
        rewriter.tangents[by.operand] = Literal(tangent_type(by.dtype), 1.0)
        for block in blocks[1:]:
            rewriter.add_parameters(block)
        del builder.graph.blocks[self._first :]
        ends = {block: rewriter.rewrite(block) for block in blocks}
        builder.block = ends[end]
        return [rewriter.tangents.get(output) for output in outputs]


class _TangentWriter:
    """Adds the tangents for one input. It edits no list or jump, as copies of calls share those."""

    def __init__(self, evaluator: Evaluator, active: set[Operand], rules: Rules) -> None:
        self.evaluator, self.builder = evaluator, evaluator.builder
        self.active, self.rules = active, rules
        self.tangents: dict[Operand, Operand] = {}
        # The tangents that are 0 on a path where their value does not depend on the input.
        self.may_vanish: set[Operand] = set()

    def add_parameters(self, block: Block) -> None:
        added = {x: Variable(tangent_type(x.type)) for x in block.parameters if x in self.active}
        self.tangents.update(added.items())
        self.may_vanish.update(added.values())
        block.parameters = [*block.parameters, *added.values()]

    def rewrite(self, block: Block) -> Block:
        """Returns the block that now has its end, since a rule may branch."""
        builder, steps, end = self.builder, block.operations, block.terminator
        builder.graph.blocks.append(block)
        builder.block, block.operations = block, []
        for step in steps:
            builder.block.operations.append(step)
            concerned = *step.results, *filter(is_pointer, step.operands)
            if not (self.active.isdisjoint(concerned) or activity.is_onlooker(step)):
                self._differentiate(step)
        if isinstance(end, Jump):
            pairs = zip(end.operands, end.target.parameters, strict=False)
            added = [self._tangent(given) for given, parameter in pairs if parameter in self.active]
            end = Jump(end.target, [*end.operands, *added], end.unroll)
        builder.block.terminator = end
        return builder.block

    def _tangent(self, operand: Operand, step: Operation | None = None) -> Operand:
        if operand in self.tangents:
            return self.tangents[operand]
        if not isinstance(operand.type, dtypes.DType):
            raise self._refusal("An array that is not the function's own local_memory", step)
        return Literal(tangent_type(operand.type), 0.0 if is_float(operand) else 0)

    def _differentiate(self, step: Operation) -> None:
        builder, name, operands = self.builder, step.name, step.operands
        types = [result.type for result in step.results]
        if name == "allocate" and types == [PointerType.LOCAL]:
            made: Sequence[Operand] = builder.emit(name, [], types, step.attribute)
        elif name in ("advance", "to_generic"):
            pointer = self._tangent(operands[0], step)
            made = builder.emit(name, [pointer, *operands[1:]], types, step.attribute)
        elif name == "store":
            stored = [builder.convert_operand(self._tangent(x), x.type) for x in operands[1:]]
            made = builder.emit(
                name, [self._tangent(operands[0], step), *stored], [], step.attribute
            )
        elif name == "load" and (is_float(step.results[0]) or step.results[0] not in self.active):
            loaded = builder.emit(name, [self._tangent(operands[0], step)], types, step.attribute)
            made = [builder.convert_operand(x, tangent_type(x.type)) for x in loaded]
            self.may_vanish.update(made)
        elif name == "select":
            made = [builder.select(operands[0], *map(self._tangent, operands[1:]))]
            self.may_vanish.update(made)
        elif rule := step.attribute if name == "derived" else self.rules.get(name):
            made = [self._by_chain_rule(step, rule)]
        else:
            raise self._refusal(_subject(step), step)
        self.tangents.update(zip(step.results, made, strict=True))

    def _by_chain_rule(self, step: Operation, rule: Callable[..., Any]) -> Operand:
        builder, dtype = self.builder, tangent_type(step.results[0].type)
        operands = step.operands[step.name == "derived" :]
        given = (
            builder.convert(Number(x.type, (x,)), tangent_type(x.type))
            for x in (*step.results, *operands)
        )
        found = self.evaluator.apply(rule, *given)
        partials = found.items if isinstance(found, Tuple) else (found,)
        total: Operand | None = None
        # A rule for a kink is 0 on one side of it.
        always_counts = False
        for operand, partial in zip(operands, partials, strict=False):
            if operand in self.tangents and is_number(partial):
                term = self._term(self.tangents[operand], partial, dtype)
                total = term if total is None else builder.compute("add", total, term)
                always_counts |= self.tangents[operand] not in self.may_vanish
        total = total or Literal(dtype, 0.0)
        if step.name == "derived" or not always_counts:
            self.may_vanish.add(total)
        return total

    def _term(self, given: Operand, partial: Value, dtype: dtypes.DType) -> Operand:
        builder, zero = self.builder, Literal(dtype, 0.0)
        tangent = builder.convert_operand(given, dtype)
        factor = builder.convert(partial, dtype).operand
        if known(partial) == 1 or tangent == zero:
            return tangent
        if tangent == Literal(dtype, 1.0):
            return factor
        if given in self.may_vanish and not (
            isinstance(factor, Literal) and math.isfinite(factor.value)
        ):
            # 0 * inf must be 0. A finite factor stays, since second derivatives need it.
            is_finite = builder.compute(
                "lt", *builder.apply("fabs", factor), Literal(dtype, math.inf)
            )
            counts = builder.compute("or", is_finite, builder.compute("ne", tangent, zero))
            factor = builder.select(counts, factor, zero)
        return builder.compute("mul", tangent, factor)

    def _refusal(self, subject: str, step: Operation | None) -> Error:
        lines = self.builder.origins().get(step, ()) if step else ()
        message = (
            f"{subject} has no derivative, and a gradient passes through it. Put it in a function "
            "of numbers, and give that one with jit.custom_vjp."
        )
        return error(TypeError, message, lines)


def _subject(step: Operation) -> str:
    if step.name == "call":
        return f"The call of {step.attribute.name}"
    if step.name == "ptx":
        return f"The call of inline_ptx({step.attribute.text.strip('{ }')[:40]!r})"
    if step.name in ("reinterpret", "load"):
        return "Reading a float's bits as an integer"
    if any(map(is_pointer, step.results)):
        return "An array that is not the function's own local_memory"
    return f"The operation {step.name}"

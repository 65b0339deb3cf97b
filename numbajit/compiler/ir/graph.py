"""The typed SSA graph that a kernel becomes once every call in it is inlined.

`operations.py` lists the operations. `str(graph)` prints it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numbajit.artifact import Site
from numbajit.compiler.ir.operations import SIGNATURES

Bounds = tuple[int, int]


class Variable:
    """An SSA value. Its type is a `DType`, a `PointerType`, or for a foreign value a Numba type."""

    __slots__ = ("bounds", "multiple", "type")

    def __init__(self, type: Any, bounds: Bounds | None = None) -> None:
        self.type = type
        self.bounds = bounds
        # A power of two that divides it, if it is an integer or an address.
        self.multiple = 1


class Literal(NamedTuple):
    type: Any
    value: Any


Operand = Variable | Literal
# No access is wider, so a greater divisor would tell nothing more.
GREATEST_MULTIPLE = 1024


def multiple_of(operand: Operand) -> int:
    if isinstance(operand, Variable):
        return operand.multiple
    return math.gcd(operand.value, GREATEST_MULTIPLE) if type(operand.value) is int else 1


class Call(NamedTuple):
    """What a "call" runs: an intrinsic, a Numba or C function, or a hook of the run time."""

    # Takes Numba's target context, an IR builder and the operands, and returns the results.
    emit: Callable[[Any, Any, list[Any]], Any]
    pure: bool
    name: str


@dataclass(slots=True, eq=False)
class Operation:
    name: str
    operands: list[Operand]
    results: list[Variable]
    attribute: Any = None
    # Set by the range analysis: the bounds of all the integer operands and results together.
    span: Bounds | None = None

    @property
    def has_effect(self) -> bool:
        declared = SIGNATURES[self.name].has_effect
        return not self.attribute.pure if declared is None else declared


@dataclass(slots=True, eq=False)
class Jump:
    target: Block
    operands: list[Operand] = field(default_factory=list)
    # On a loop's back edge: how many times to unroll the loop.
    unroll: int | None = None


@dataclass(slots=True, eq=False)
class Branch:
    """A conditional jump. Its targets have no other predecessor, and no parameters."""

    operands: list[Operand]
    if_true: Block
    if_false: Block


@dataclass(slots=True, eq=False)
class Return:
    operands: list[Operand] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Raise:
    site: Site
    operands: list[Operand] = field(default_factory=list)


Terminator = Jump | Branch | Return | Raise


@dataclass(slots=True, eq=False)
class Block:
    parameters: list[Variable] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    terminator: Terminator = field(default_factory=Return)

    def successors(self) -> Iterator[Block]:
        if isinstance(self.terminator, Jump):
            yield self.terminator.target
        elif isinstance(self.terminator, Branch):
            yield self.terminator.if_true
            yield self.terminator.if_false


@dataclass(eq=False)
class Graph:
    """A function's blocks, each after all that lead to it other than by a back edge."""

    blocks: list[Block] = field(default_factory=lambda: [Block()])

    @property
    def parameters(self) -> list[Variable]:
        return self.blocks[0].parameters

    def definitions(self) -> dict[Operand, Operation]:
        steps = (step for block in self.blocks for step in block.operations)
        return {result: step for step in steps for result in step.results}

    def count_operations(self, first_block: int = 0) -> int:
        return sum(len(block.operations) for block in self.blocks[first_block:])

    def __str__(self) -> str:
        labels = {block: f"block{number}" for number, block in enumerate(self.blocks)}
        names: dict[Operand, str] = {}

        def show(operand: Operand) -> str:
            if isinstance(operand, Literal):
                return f"{operand.type}({operand.value})"
            return names.setdefault(operand, f"%{len(names)}")

        def declare(variables: list[Variable]) -> str:
            return ", ".join(f"{show(variable)}: {variable.type}" for variable in variables)

        lines = []
        for block in self.blocks:
            lines.append(f"{labels[block]}({declare(block.parameters)}):")
            for step in block.operations:
                detail = step.attribute.name if step.name == "call" else step.attribute
                call = f"{step.name}[{detail!s:.60}]" if detail else step.name
                call += f"({', '.join(map(show, step.operands))})"
                lines.append(f"  {declare(step.results)} = {call}" if step.results else f"  {call}")
            end, targets = block.terminator, (labels.get(to, "?") for to in block.successors())
            parts = ", ".join([*targets, *map(show, end.operands)])
            lines.append(f"  {type(end).__name__.lower()} {parts}".rstrip())
        return "\n".join(lines)

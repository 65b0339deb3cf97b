"""The typed SSA graph that a kernel becomes once every call in it is inlined.

Operations, with `T` the type of their operands:

    add sub mul neg        wrapping on integers; the attribute True promises no overflow
    div                    floats
    floordiv mod shl shr   integers, with NumPy's results for zero divisors and long shifts
    and or xor min max     integers and bools
    lt le eq ne            -> bool
    select                 (bool, T, T) -> T
    convert, reinterpret   to the result's type
    advance                (pointer, offset) -> pointer; the attribute is the element type
    load, store            one or several adjacent elements
    call                   an intrinsic or a Numba function; the attribute is a `Call`

16-bit floats are only loaded, stored, selected and converted. A complex number is two floats.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numbajit.artifact import Site

Bounds = tuple[int, int]


class Variable:
    """An SSA value. Its type is a `DType` for a number and a Numba type for anything else."""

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
GREATEST_MULTIPLE = 128


def multiple_of(operand: Operand) -> int:
    if isinstance(operand, Variable):
        return operand.multiple
    return math.gcd(operand.value, GREATEST_MULTIPLE) if type(operand.value) is int else 1


class Call(NamedTuple):
    # Takes Numba's target context, an IR builder and the operands; returns the result, if any.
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
        return self.name == "store" or (self.name == "call" and not self.attribute.pure)


@dataclass(slots=True, eq=False)
class Jump:
    target: Block
    operands: list[Operand] = field(default_factory=list)
    # On a loop's back edge: how many times to unroll the loop.
    unroll: int | None = None


@dataclass(slots=True, eq=False)
class Branch:
    """Both targets have this as their only predecessor, and no parameters."""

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
    """Each block comes after all that lead to it other than by a back edge."""

    blocks: list[Block] = field(default_factory=lambda: [Block()])

    @property
    def parameters(self) -> list[Variable]:
        return self.blocks[0].parameters

    def count_operations(self, first_block: int = 0) -> int:
        return sum(len(block.operations) for block in self.blocks[first_block:])

    def __str__(self) -> str:
        numbers: dict[Any, int] = {}

        def show(*items: Any) -> str:
            return ", ".join(
                repr(item.value)
                if isinstance(item, Literal)
                else f"{'block' if isinstance(item, Block) else '%'}"
                f"{numbers.setdefault(item, len(numbers))}"
                for item in items
            )

        def declare(variables: list[Variable]) -> str:
            return ", ".join(f"{show(variable)}: {variable.type}" for variable in variables)

        lines = []
        for block in self.blocks:
            lines.append(f"{show(block)}({declare(block.parameters)}):")
            for step in block.operations:
                name = step.attribute.name if step.name == "call" else step.name
                lines.append(f"  {declare(step.results) or '_'} = {name} {show(*step.operands)}")
            end = block.terminator
            lines.append(f"  {type(end).__name__} {show(*block.successors(), *end.operands)}")
        return "\n".join(lines)


def remove_dead_code(graph: Graph) -> None:
    """Drop the operations and block parameters that no effect or branch depends on."""
    sources: dict[Variable, list[Operand]] = {}
    needed: list[Operand] = list(graph.parameters)
    for block in graph.blocks:
        for operation in block.operations:
            sources.update(dict.fromkeys(operation.results, operation.operands))
            if operation.has_effect:
                needed += operation.operands
        end = block.terminator
        if isinstance(end, Jump):
            for parameter, operand in zip(end.target.parameters, end.operands, strict=True):
                sources.setdefault(parameter, []).append(operand)
        else:
            needed += end.operands
    live: set[Variable] = set()
    while needed:
        operand = needed.pop()
        if isinstance(operand, Variable) and operand not in live:
            live.add(operand)
            needed += sources.get(operand, ())
    for block in graph.blocks:
        block.operations = [
            step for step in block.operations if step.has_effect or live.intersection(step.results)
        ]
        if isinstance(end := block.terminator, Jump):
            pairs = zip(end.target.parameters, end.operands, strict=True)
            end.operands = [operand for parameter, operand in pairs if parameter in live]
    for block in graph.blocks:
        block.parameters = [parameter for parameter in block.parameters if parameter in live]

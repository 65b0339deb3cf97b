"""Makes a checked kernel raise where it uses a variable that its thread has not assigned.

Such a value may be copied, computed with and shuffled. Each variable that it can reach gets a
*shadow*: a bool that says whether this thread's value is missing. A branch, an address and any
operation with an effect test the shadows of their operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numbajit.artifact import Site
from numbajit.compiler.ir.graph import (
    Block,
    Branch,
    Graph,
    Jump,
    Literal,
    Operand,
    Operation,
    Raise,
    Variable,
)
from numbajit.compiler.ir.operations import SHUFFLES
from numbajit.dtypes import bool_, int32
from numbajit.errors import Location

_ASSIGNED = Literal(bool_, False)
# The user's lines that an operation, or the branch that ends a block, comes from.
Lines = Callable[[Operation | Block], tuple[Location, ...]]


def _passed_on(step: Operation) -> Sequence[Operand]:
    """The operands whose being missing makes the results missing, and is no error."""
    if step.name in SHUFFLES:
        return step.operands[1:2]
    return () if step.has_effect or step.name == "load" else step.operands


def _reached(graph: Graph) -> dict[Operand, frozenset[str]]:
    """For each variable that may be missing, the user's variables that it may come from."""
    users: dict[Operand, list[Variable]] = {}
    waiting: list[tuple[Variable, str]] = []
    for block in graph.blocks:
        for step in block.operations:
            if step.name == "unassigned":
                waiting.append((step.results[0], step.attribute))
            for operand in _passed_on(step):
                users.setdefault(operand, []).extend(step.results)
        if isinstance(end := block.terminator, Jump):
            for operand, parameter in zip(end.operands, end.target.parameters, strict=True):
                users.setdefault(operand, []).append(parameter)
    names: dict[Operand, frozenset[str]] = {}
    while waiting:
        variable, name = waiting.pop()
        if name not in (known := names.get(variable, frozenset())):
            names[variable] = known | {name}
            waiting += [(user, name) for user in users.get(variable, ())]
    return names


def _is_overflow_check(end: Branch) -> bool:
    raised = end.if_false.terminator
    return isinstance(raised, Raise) and raised.site.kind is OverflowError


class _Instrumenter:
    def __init__(self, names: dict[Operand, frozenset[str]], lines: Lines) -> None:
        self.names, self.lines = names, lines
        self.shadows: dict[Operand, Operand] = {}
        self.blocks: list[Block] = []

    def emit(self, name: str, *operands: Operand, type_: object = bool_) -> Operand:
        result = Variable(type_)
        self.blocks[-1].operations.append(Operation(name, list(operands), [result]))
        return result

    def shadow(self, *operands: Operand) -> Operand:
        first, *others = [self.shadows[o] for o in operands if o in self.names] or [_ASSIGNED]
        for other in others:
            first = self.emit("or", first, other)
        return first

    def test(self, operands: Sequence[Operand], place: Operation | Block) -> None:
        if names := sorted({name for each in operands for name in self.names.get(each, ())}):
            subject = " or ".join(f"'{name}'" for name in names)
            message = f"This uses {subject}, which the thread that it comes from never assigned."
            missing, rest = Block(), Block()
            missing.terminator = Raise(Site(UnboundLocalError, message, self.lines(place)))
            self.blocks[-1].terminator = Branch([self.shadow(*operands)], missing, rest)
            self.blocks += missing, rest

    def result_shadow(self, step: Operation) -> Operand:
        if step.name == "unassigned":
            return Literal(bool_, True)
        if step.name == "select":
            condition, *choices = step.operands
            chosen = self.emit("select", condition, *map(self.shadow, choices))
            return self.emit("or", chosen, self.shadow(condition))
        if step.name in SHUFFLES:
            mask, value, *rest = step.operands
            word = self.emit("convert", self.shadow(value), type_=int32)
            return self.emit("convert", self.emit(step.name, mask, word, *rest, type_=int32))
        return self.shadow(*step.operands)

    def add(self, block: Block) -> None:
        steps, end, block.operations = block.operations, block.terminator, []
        self.blocks.append(block)
        for step in steps:
            passed = _passed_on(step)
            self.test([each for each in step.operands if each not in passed], step)
            self.blocks[-1].operations.append(step)
            if step.results and step.results[0] in self.names:
                self.shadows |= dict.fromkeys(step.results, self.result_shadow(step))
        if isinstance(end, Jump):
            pairs = zip(end.operands, end.target.parameters, strict=False)
            shadows = [self.shadow(given) for given, parameter in pairs if parameter in self.names]
            end.operands = [*end.operands, *shadows]
        elif isinstance(end, Branch) and not _is_overflow_check(end):
            self.test(end.operands, block)
        self.blocks[-1].terminator = end


def check_uses(graph: Graph, lines: Lines) -> None:
    if names := _reached(graph):
        instrumenter = _Instrumenter(names, lines)
        for block in graph.blocks:
            added = {each: Variable(bool_) for each in block.parameters if each in names}
            instrumenter.shadows.update(added.items())
            block.parameters = [*block.parameters, *added.values()]
        for block in graph.blocks:
            instrumenter.add(block)
        graph.blocks = instrumenter.blocks

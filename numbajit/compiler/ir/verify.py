"""Checks that a graph is well typed and in SSA form. The tests run it; users' compiles do not."""

from __future__ import annotations

from collections import Counter
from typing import Any

from numbajit import dtypes
from numbajit.compiler.ir.graph import Block, Branch, Graph, Jump, Operand, Operation, Variable
from numbajit.compiler.ir.operations import SIGNATURES, TYPE_CLASSES


def verify(graph: Graph) -> None:
    """Raise an AssertionError, which shows the graph, at the first rule that is broken."""

    def require(holds: Any, fault: str) -> None:
        if not holds:
            raise AssertionError(f"In block{number}, {fault}:\n{graph}")

    positions = {block: number for number, block in enumerate(graph.blocks)}
    entries = Counter(target for block in graph.blocks for target in block.successors())
    # Sets of blocks are bit masks. The order of the blocks lets one pass find the dominators.
    dominators: dict[Block, int] = {graph.blocks[0]: 0}
    homes: dict[Variable, int] = {}
    for number, block in enumerate(graph.blocks):
        # Every block dominates one that nothing leads to.
        above, end = dominators.get(block, -1) | 1 << number, block.terminator
        steps = [(step.operands, step.results) for step in block.operations]
        for used, defined in (([], block.parameters), *steps, (end.operands, [])):
            for variable in (operand for operand in used if isinstance(operand, Variable)):
                require(homes.get(variable, 0) & above, "a definition does not dominate its use")
            for variable in defined:
                require(variable not in homes, "a variable is defined twice")
                homes[variable] = 1 << number
        for step in block.operations:
            require(_is_well_typed(step), f"{step.name} does not fit its signature")
        for target in block.successors():
            require(target in positions, "a target is not in the graph")
            if positions[target] > number:
                dominators[target] = dominators.get(target, -1) & above
            else:
                require(above >> positions[target] & 1, "a back edge does not close a loop")
        if isinstance(end, Jump):
            fits = _types(end.operands) == _types(end.target.parameters)
            require(fits, "a jump does not fit its target's parameters")
        elif isinstance(end, Branch):
            require(_types(end.operands) == [dtypes.bool_], "a condition is not a bool")
            is_own = all(entries[to] == 1 and not to.parameters for to in block.successors())
            require(is_own, "a branch's target has parameters or another predecessor")


def _types(operands: list[Operand] | list[Variable]) -> list[Any]:
    return [operand.type for operand in operands]


def _is_well_typed(step: Operation) -> bool:
    if (signature := SIGNATURES.get(step.name)) is None:
        return False
    chosen: dict[str, Any] = {}
    given = _types(step.operands), _types(step.results)
    for words, types in zip((signature.operands, signature.results), given, strict=True):
        if words and words[-1].endswith("..."):
            words = words[:-1] + [words[-1].rstrip(".")] * (len(types) - len(words) + 1)
        if len(words) != len(types):
            return False
        for word, type_ in zip(words, types, strict=True):
            if word != "any":
                allowed = TYPE_CLASSES.get(word) or {dtypes.BY_NAME[word]}
                if type_ not in allowed or chosen.setdefault(word, type_) is not type_:
                    return False
    return True

"""The passes that run on a graph between evaluation and emission."""

from __future__ import annotations

from numbajit.compiler.ir import ranges
from numbajit.compiler.ir.graph import Graph, Jump, Operand, Variable


def optimize(graph: Graph) -> None:
    remove_dead_code(graph)
    ranges.narrow(graph)
    remove_dead_code(graph)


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

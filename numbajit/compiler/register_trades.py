"""Budgets the registers that warpgroups trade with `setmaxnreg`, which waits if it gets too few."""

from __future__ import annotations

import re
from typing import Any

from numbajit.compiler.frontend.builder import FOLDS, Builder
from numbajit.compiler.ir.graph import Branch, Graph, Literal, Operand, Operation, Return
from numbajit.errors import error
from numbajit.request import WARPGROUP, LaunchFacts

_MOST_TRADED_REGISTERS = 248
_TRADE = re.compile(r"setmaxnreg\.(inc|dec)\S* (\d+);")


def starting_registers(graph: Graph, facts: LaunchFacts) -> int | None:
    """The registers that each thread starts with, if the kernel's warpgroups trade them."""
    snippets = (step for block in graph.blocks for step in block.operations if step.name == "ptx")
    found = {step: match for step in snippets if (match := _TRADE.fullmatch(step.attribute.text))}
    if not (trades := {step: int(match[2]) for step, match in found.items()}):
        return None
    most = max((trades[step] for step, match in found.items() if match[1] == "inc"), default=0)
    start = min(facts.most_registers, most or _MOST_TRADED_REGISTERS)
    firsts = range(0, facts.most_threads, WARPGROUP)
    # One warpgroup gets the most, even if the code does not show which.
    needed = most + (len(firsts) - 1) * min(start, *trades.values())
    if facts.one_dimensional:
        needed = max(needed, sum(_least_held(graph, trades, start, first) for first in firsts))
    if needed > len(firsts) * start:
        raise error(
            ValueError,
            f"A warpgroup would wait for ever for {most} registers a thread. Each of "
            f"{facts.most_threads} threads starts with {start}, and the others give up too few.",
        )
    return start


def _least_held(graph: Graph, trades: dict[Operation, int], start: int, thread: int) -> int:
    """The fewest registers that a warpgroup may be left with, by its first thread's paths."""
    values: dict[Operand, Literal] = {}
    held, ends, builder = {graph.blocks[0]: start}, [], Builder("numpy")
    for block in graph.blocks:
        if (count := held.get(block)) is None:
            continue
        for step in block.operations:
            if step in trades:
                ends += [trades[step]] * (trades[step] <= start)
                count = trades[step]
            operands = [values.get(operand, operand) for operand in step.operands]
            if isinstance(value := _folded(builder, step, operands, thread), Literal):
                values[step.results[0]] = value
        end, targets = block.terminator, [*block.successors()]
        if isinstance(end, Branch) and (test := values.get(end.operands[0])):
            targets = [end.if_true if test.value else end.if_false]
        held |= {target: min(count, held.get(target, count)) for target in targets}
        ends += [count] * isinstance(end, Return)
    return min(ends, default=0)


def _folded(builder: Builder, step: Operation, operands: list[Any], thread: int) -> Operand | None:
    """An integer result, where the thread's number decides it."""
    if step.name == "register" and step.attribute == "tid.x":
        return Literal(step.results[0].type, thread)
    if not all(isinstance(x, Literal) and x.type.kind in "biu" for x in operands):
        return None
    match step.name:
        case "convert" | "reinterpret" if step.results[0].type.kind in "biu":
            return builder.convert_operand(operands[0], step.results[0].type)
        case "select" | "if_proven":
            return builder.select(*operands)
        case "shuffle_index":  # as in `make_warp_uniform`
            return operands[1] if operands[2].value == 0 else None
    return builder.compute(step.name, *operands) if step.name in FOLDS else None

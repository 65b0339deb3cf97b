"""Finds which values of a region of blocks carry a derivative from its inputs to its outputs.

A pointer stands for the memory behind it, so all the pointers into one array are alike. An integer
carries a derivative only if it holds a float's bits, which no rule can then differentiate.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numbajit.compiler.ir.graph import Block, Jump, Literal, Operand, Operation
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import DType, bool_

# These are constant between their steps.
_STEPPED = frozenset({"floor", "ceil", "trunc", "rint", "logb"})
# The calls that only look at their operands.
_ONLOOKERS = "print", "observe"

Edge = tuple[Operand, Operand]


def is_float(operand: Operand) -> bool:
    return isinstance(operand.type, DType) and operand.type.kind == "f"


def is_pointer(operand: Operand) -> bool:
    return isinstance(operand.type, PointerType)


def is_onlooker(step: Operation) -> bool:
    return step.name == "call" and step.attribute.name in _ONLOOKERS


def given_partials(result: Any, *terms: Any) -> Any:
    """The rule of a "derived" whose operands are its inputs, and then its derivative by each."""
    return terms[len(terms) // 2 :]


def _carriers(step: Operation) -> Sequence[Operand]:
    """The operands of which a small change can change the results."""
    operands = step.operands
    if step.name in _STEPPED or is_onlooker(step):
        return ()
    if step.name == "convert" and is_float(operands[0]) and not is_float(step.results[0]):
        return ()
    if step.name == "advance":
        return operands[:1]
    if step.attribute is given_partials:
        return operands[1 : 1 + len(operands) // 2]
    return operands[1:] if step.name == "derived" else operands


def _edges(blocks: Sequence[Block]) -> Iterator[Edge]:
    for block in blocks:
        for step in block.operations:
            carriers = _carriers(step)
            written = [*filter(is_pointer, carriers)] if step.has_effect else []
            changed = [result for result in step.results if result.type is not bool_]
            yield from ((source, target) for source in carriers for target in (*changed, *written))
        if isinstance(end := block.terminator, Jump):
            yield from zip(end.operands, end.target.parameters, strict=True)


def _reached(starts: Iterable[Operand], edges: Iterable[Edge]) -> set[Operand]:
    following: dict[Operand, list[Operand]] = {}
    for source, target in edges:
        following.setdefault(source, []).append(target)
    found: set[Operand] = set()
    waiting = list(starts)
    while waiting:
        if (operand := waiting.pop()) not in found and not isinstance(operand, Literal):
            found.add(operand)
            waiting += following.get(operand, ())
    return found


def active(
    blocks: Sequence[Block], inputs: Iterable[Operand], outputs: Iterable[Operand]
) -> set[Operand]:
    """The variables that vary with some input, and with which some output varies."""
    edges = list(_edges(blocks))
    edges += [(second, first) for first, second in edges if is_pointer(first) & is_pointer(second)]
    return _reached(inputs, edges) & _reached(outputs, ((to, source) for source, to in edges))


def is_linear(
    blocks: Sequence[Block], inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> bool:
    """Whether the outputs are sums of the inputs, times factors that do not depend on those."""
    varied = _reached(inputs, _edges(blocks))

    def are_terms(operands: Iterable[Operand]) -> bool:
        return all(x in varied or (isinstance(x, Literal) and not x.value) for x in operands)

    def keeps_it_linear(step: Operation) -> bool:
        name, operands = step.name, step.operands
        if name in ("mul", "fma"):
            return (operands[0] in varied) != (operands[1] in varied) and are_terms(operands[2:])
        if name == "div":
            return operands[1] not in varied
        is_sum = name in ("add", "sub", "neg", "convert", "select") and is_float(step.results[0])
        return is_onlooker(step) or (is_sum and are_terms(operands[name == "select" :]))

    steps = (step for block in blocks for step in block.operations)
    jumps = (end for block in blocks if isinstance(end := block.terminator, Jump))
    pairs = (
        pair for end in jumps for pair in zip(end.operands, end.target.parameters, strict=True)
    )
    return (
        all(keeps_it_linear(step) for step in steps if not varied.isdisjoint(step.operands))
        and are_terms(given for given, parameter in pairs if parameter in varied)
        and are_terms(outputs)
    )

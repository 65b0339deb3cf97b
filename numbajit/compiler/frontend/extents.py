"""Asks for the arguments' short extents as constants, once some code turns out to need them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numbajit.compiler.frontend.values import Number, Value
from numbajit.compiler.ir.graph import Operand, Variable
from numbajit.request import WantsExtents

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


def make_constant(evaluator: Evaluator, extents: Sequence[Value]) -> None:
    """End this compile if another, which knows more shapes, would find some of these constant."""
    operands = [each.operand for each in extents if isinstance(each, Number)]
    if not (evaluator.open_extents and operands):
        return
    definitions, wanted = evaluator.builder.graph.definitions(), set[tuple[int, int]]()
    for operand in operands:
        sources, waiting = set[Operand](), [operand]
        seen: set[Operand] = set()
        while waiting:
            if isinstance(variable := waiting.pop(), Variable) and variable not in seen:
                seen.add(variable)
                if (step := definitions.get(variable)) and step.operands:
                    waiting += step.operands
                else:
                    sources.add(variable)
        if sources <= evaluator.open_extents.keys():
            wanted |= {evaluator.open_extents[source] for source in sources}
    if wanted:
        raise WantsExtents(sorted(wanted))

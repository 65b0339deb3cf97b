"""The table of rules. Each gives the cotangents of a node's operands from the node's own.

A rule adds ordinary nodes to a trace, so a backward fuses, and can be differentiated in its turn.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import BROADCAST, Shape, StridedLayout
from numbajit.errors import Error, Location
from numbajit.request import Static
from numbajit.schedules.combiner import named_combiner
from numbajit.tracing.capture.history import no_gradient
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.graph import Node
from numbajit.tracing.ops.formulas import Expression, Formula
from numbajit.tracing.ops.operations import cast_node
from numbajit.tracing.ops.reductions import ReducedAxes

_NAMED_COMBINERS = "sum", "prod", "min", "max"


class BackwardStep:
    """What a rule is told. `node` may be another trace's, so its values are the expressions."""

    # The nodes whose own gradients are asked for, and which a rule must not skip.
    variables: Collection[Node] = ()

    def __init__(
        self,
        trace: Trace,
        node: Node,
        value_of: Callable[[Node], Node],
        wanted: Sequence[bool],
        locations: Sequence[Location],
    ) -> None:
        self.trace, self.node, self.wanted, self._locations = trace, node, wanted, locations
        self.attribute = (node.derivation or node).attribute
        self.formula = Formula(trace, wide_type(node))
        self.operands: list[Any] = [self.of(value_of(source)) for source in node.sources]
        self.result: Any = self.of(value_of(node))

    def of(self, node: Node) -> Expression:
        return Expression(self.formula, node)

    def array(self, expression: Expression) -> ArrayTracer:
        return self.trace.array_for(expression.node)

    def expression(self, array: ArrayTracer) -> Expression:
        return self.of(self.trace.array_node(array))

    def filled(self, number: float, shape: Shape) -> Expression:
        constant = Node("constant", (), Static(number))
        return self.of(cast_node(self.trace, constant, self.formula.wide, shape))

    def spread(self, value: Expression, shape: Shape) -> Expression:
        return value.viewed(BROADCAST, shape)

    def rows(self, shape: Shape, axes: Any) -> ReducedAxes:
        return ReducedAxes(self.trace, StridedLayout.dense(shape), axes)

    def refusal(self, reason: str) -> Error:
        return no_gradient(reason, self._locations)


# A cotangent is None for zero, or has a shape that broadcasts to its operand's.
Rule = Callable[[BackwardStep, Any], Sequence[Expression | None]]
RULES: dict[str, Rule] = {}
# These rules get a cotangent for each result of an operation that has one, by its part.
OF_ALL_PARTS: set[str] = set()


def rule(*names: str, takes_all_parts: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        OF_ALL_PARTS.update(names if takes_all_parts else ())
        return function

    return register


def rule_name(node: Node) -> str:
    if node.derivation:
        return node.derivation.name
    if node.kind in ("reduce", "scan"):
        combiner = node.attribute.combiner
        is_named = combiner.name in _NAMED_COMBINERS
        if is_named and combiner == named_combiner(combiner.name, combiner.types[0]):
            name = f"{node.kind} {combiner.name}"
            return name if name in RULES else node.kind
    return node.attribute.name if node.kind == "map" else node.kind


def wide_type(node: Node) -> dtypes.DType:
    """The type in which a node's cotangent is computed."""
    return dtypes.float64 if node.dtype is dtypes.float64 else dtypes.float32

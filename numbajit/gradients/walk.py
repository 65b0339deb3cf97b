"""The walk from some results back to the variables, which adds the backward to a trace."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.arrays.strided import BROADCAST, Shape
from numbajit.dtypes import DType
from numbajit.errors import Location
from numbajit.gradients import calls, indexing, library, maps, reductions, scans, torch_calls, views  # noqa: F401  (they fill the tables)
from numbajit.gradients.rules import OF_ALL_PARTS, RULES, BackwardStep, rule_name
from numbajit.tracing.capture.history import no_gradient
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.dialects import Unfusable
from numbajit.tracing.graph import Node
from numbajit.tracing.ops import operations
from numbajit.tracing.ops.formulas import Expression, Formula

# It yields a custom_vjp's number with its results' cotangents, is sent those of its arguments, and
# returns those of the variables.
Walking = Generator[tuple[int, tuple[Any, ...]], Sequence[Any], list[ArrayTracer | None]]


class Primal(NamedTuple):
    """All that a cotangent must know of the array that it belongs to."""

    shape: Shape
    dtype: DType
    order: Shape


@dataclass(eq=False)
class Pullback:
    """The part of a graph that lies between some variables and some results."""

    # The nodes that depend on a variable, latest first.
    active: dict[Node, None]
    results: Sequence[Node]
    variables: Sequence[Primal]
    # The number of the variable that each of some nodes is.
    numbers: Mapping[Node, int]
    lines: Mapping[Node, Sequence[Location]] = field(default_factory=dict)
    # The nodes whose values a walk in another trace is given.
    saved: Sequence[Node] = ()


def ancestry(ends: Iterable[Node], earlier: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Some nodes and all that they lead to, each after those that it leads to."""
    found: dict[Node, None] = {}
    waiting = [(end, False) for end in ends][::-1]
    entered: set[Node] = set()
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            found[node] = None
        elif node not in entered:
            entered.add(node)
            before = sorted(earlier(node), key=lambda each: -each.number)
            waiting += [(node, True), *((each, False) for each in before)]
    return list(found)


def latest_first(nodes: Iterable[Node]) -> dict[Node, None]:
    """A derivation may name a later node, but only one that takes no gradient."""
    return dict.fromkeys(sorted(nodes, key=lambda node: -node.number))


def rebuilt(trace: Trace, pullback: Pullback, saved: Sequence[Any]) -> dict[Node, Node]:
    """The forward's nodes in a trace, computed anew from the saved values as far as they can be."""
    stand_ins = list(map(trace.own, saved))
    made = dict(zip(pullback.saved, operations.nodes_of(trace, stand_ins, ()), strict=True))
    for node, value in zip(pullback.saved, stand_ins, strict=True):
        if node.kind == "scalar" and not isinstance(value, NumberTracer):
            made[node] = Node("scalar", (), trace.constant_slot(value))

    def earlier(node: Node) -> Iterable[Node]:
        return () if node in made or node.kind == "array" else (*node.operands, *node.sources)

    needed = (source for node in pullback.active for source in (node, *node.sources))
    for node in ancestry(needed, earlier):
        is_missing = node.kind in ("array", "scalar", "call", "custom")
        if node in made or is_missing or not all(each in made for each in node.operands):
            continue
        operands = [made[each] for each in node.operands]
        copy = trace.node(node.kind, operands, node.attribute, node.shape, node.dtype, node.layout)
        if node.derivation and all(each in made for each in node.sources):
            copy.derivation = node.derivation._replace(
                operands=tuple(map(made.__getitem__, node.sources))
            )
        made[node] = copy
    return made


def unsaved(node: Node) -> Node:
    """It stands for a value that no rule reads."""
    return Node("unsaved", (), None, node.shape, node.dtype)


def applied(
    trace: Trace,
    pullback: Pullback,
    node: Node,
    g: Node,
    value_of: Callable[[Node], Node],
    siblings: Sequence[tuple[Node, Node]] = (),
) -> list[tuple[Node, Node]]:
    """The cotangents that a node's rule gives to its active operands.

    `siblings` are other results of the same operation, each with its cotangent.
    """
    lines, name = pullback.lines.get(node, ()), rule_name(node)
    if any(each.dtype and each.dtype.kind == "c" for each in (node, *node.sources)):
        raise no_gradient("it passes through complex numbers. Use pairs of real ones.", lines)
    if name not in RULES:
        raise no_gradient(f"{node.attribute} has no derivative.", lines)
    wanted = [source in pullback.active for source in node.sources]
    step = BackwardStep(trace, node, value_of, wanted, lines)
    step.variables = pullback.numbers
    given: Any = step.of(g)
    if name in OF_ALL_PARTS:
        parts = {_part_of(each)[1]: step.of(own) for each, own in ((node, g), *siblings)}
        given = dict(sorted(parts.items()))
    try:
        found = RULES[name](step, given)
    except Unfusable:
        raise step.refusal(f"the backward of this {name} has no kernel.") from None
    return [
        (source, _widened(step, each, source.shape))
        for source, each, wants in zip(node.sources, found, wanted, strict=True)
        if wants and each is not None
    ]


def _part_of(node: Node) -> tuple[Any, int]:
    """The operation of which a node is one result, and which one."""
    attribute = node.attribute.meaning if node.kind == "map" else node.attribute
    return (attribute._replace(part=0), node.operands), attribute.part


def _families(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each node whose rule takes all its operation's results at once, those results."""
    by_operation: dict[Any, list[list[Node]]] = {}
    for node in nodes:
        if node.kind in ("map", "reduce", "scan") and rule_name(node) in OF_ALL_PARTS:
            operation, part = _part_of(node)
            families = by_operation.setdefault(operation, [])
            if not families or any(_part_of(each)[1] == part for each in families[-1]):
                families.append([])
            families[-1].append(node)
    return {node: each for found in by_operation.values() for each in found for node in each}


def _widened(step: BackwardStep, value: Expression, shape: Shape) -> Node:
    if value.node.is_number:
        return operations.cast_node(step.trace, value.node, step.formula.wide, shape)
    return value.viewed(BROADCAST, shape).node


class _Sums:
    """The cotangents so far. As stand-ins, they stay valid when a library's call flushes."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._held: dict[Any, dict[int, ArrayTracer]] = {}

    def add(self, owner: Any, g: Node, part: int = 0) -> None:
        trace, parts = self._trace, self._held.setdefault(owner, {})
        if part in parts:
            earlier = trace.array_node(parts[part])
            is_double = dtypes.float64 in (g.dtype, earlier.dtype)
            formula = Formula(trace, dtypes.float64 if is_double else dtypes.float32)
            g = (Expression(formula, earlier) + Expression(formula, g)).node
        parts[part] = trace.array_for(g)

    def take(self, owner: Any) -> dict[int, ArrayTracer]:
        return self._held.pop(owner, {})


def walk(
    trace: Trace, pullback: Pullback, seeds: Sequence[Any], value_of: Callable[[Node], Node]
) -> Walking:
    """`seeds` has a stand-in or None for each result. A variable that none reaches gets None."""
    sums, families = (
        _Sums(trace),
        _families(x for x in pullback.active if x not in pullback.numbers),
    )

    def add(source: Node, gradient: Any) -> None:
        if gradient is not None and source in pullback.active:
            sums.add(source, trace.array_node(gradient))

    for result, seed in zip(pullback.results, seeds, strict=True):
        add(result, seed)
    for node in pullback.active:
        if not (parts := sums.take(node)):
            continue
        if node.kind == "custom":
            given = yield node.attribute.number, _padded(trace, node.attribute.results, parts)
            for source, gradient in zip(node.operands, given, strict=True):
                add(source, gradient)
        elif node.kind == "call":
            wanted = [source in pullback.active for source in node.operands]
            call = library.LibraryCall(trace, node, value_of, wanted, pullback.lines.get(node, ()))
            for position, gradient in library.cotangents_of(call, node.attribute, parts):
                add(node.operands[position], gradient)
        elif math.prod(node.shape):
            g, family = trace.array_node(parts.pop(0)), families.get(node, ())
            _pass_on(trace, pullback, node, g, value_of, sums, family)
        parts = call = given = gradient = None  # type: ignore[assignment]
    return [sums.take(number).get(0) for number in range(len(pullback.variables))]


def _pass_on(
    trace: Trace,
    pullback: Pullback,
    node: Node,
    g: Node,
    value_of: Callable[[Node], Node],
    sums: _Sums,
    family: Sequence[Node],
) -> None:
    if node in pullback.numbers:
        sums.add(pullback.numbers[node], g)
    elif node.derivation and node.derivation.name == "result":
        for source in filter(pullback.active.__contains__, node.sources):
            sums.add(source, g, node.derivation.attribute if source is node.sources[0] else 0)
    else:
        siblings = [(x, trace.array_node(own)) for x in family for own in sums.take(x).values()]
        trace.memory.protected = g, *(own for _, own in siblings)
        try:
            found = applied(trace, pullback, node, g, value_of, siblings)
        finally:
            trace.memory.protected = ()
        for source, cotangent in found:
            sums.add(source, cotangent)


def _padded(
    trace: Trace, results: Sequence[Primal], parts: dict[int, ArrayTracer]
) -> tuple[Any, ...]:
    return tuple(as_variable(trace, parts.get(n), result) for n, result in enumerate(results))


def as_variable(trace: Trace, gradient: ArrayTracer | None, like: Primal) -> ArrayTracer:
    """A cotangent with a variable's type, and zeros for None. It may be a view, and read-only."""
    if gradient is None:
        return operations.filled(trace, like.shape, like.dtype, 0, like.order)
    if gradient._storage.exists and gradient._dtype is like.dtype and gradient._shape:
        return gradient
    return trace.new(
        operations.cast_node(trace, trace.array_node(gradient), like.dtype), like.order
    )

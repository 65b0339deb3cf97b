"""Finds the range of every integer, so that 64-bit arithmetic narrows only where it cannot matter.

The same ranges settle comparisons, which removes tests for negative indices and checks that
cannot fail.
"""

from __future__ import annotations

from numbajit.compiler.ir.graph import (
    Block,
    Bounds,
    Branch,
    Graph,
    Jump,
    Literal,
    Operand,
    Operation,
    Variable,
)
from numbajit.dtypes import DType, bool_
from numbajit.request import SMALL

# What the branches that lead to a block have shown.
Facts = dict[Variable, Bounds]

# A loop variable that keeps growing jumps to the next of these, so the analysis ends.
_CEILINGS = (-1, 0, SMALL - 1, 2 * SMALL - 1, 1 << 62)
_FLOORS = (1, 0, -1, -SMALL, -2 * SMALL, -(1 << 62))
_TRUE, _FALSE, _EITHER = (1, 1), (0, 0), (0, 1)


def _is_tracked(type_: object) -> bool:
    return isinstance(type_, DType) and type_.kind in "biu"


def _hull(*ranges: Bounds) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def narrow(graph: Graph) -> None:
    """Set every variable's `bounds` and operation's `span`, and drop what they rule out."""
    analysis = _Analysis(graph)
    while analysis.sweep():
        pass
    graph.blocks = [block for block in graph.blocks if block in analysis.entries]
    for block in graph.blocks:
        for variable in block.parameters + [r for step in block.operations for r in step.results]:
            variable.bounds = analysis.bounds.get(variable)
        for step in (*block.operations, block.terminator):
            step.operands = [_settled(operand) for operand in step.operands]
        for step in block.operations:
            if (chosen := analysis.choices[step]) is not None:
                step.name, step.operands = "convert", [step.operands[chosen]]
        if isinstance(end := block.terminator, Branch):
            reached = [target for target in block.successors() if target in analysis.entries]
            block.terminator = end if len(reached) == 2 else Jump(reached[0])


def _settled(operand: Operand) -> Operand:
    if isinstance(operand, Variable) and operand.bounds and operand.bounds[0] == operand.bounds[1]:
        value = operand.bounds[0]
        return Literal(operand.type, bool(value) if operand.type is bool_ else value)
    return operand


class _Analysis:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.position = {block: number for number, block in enumerate(graph.blocks)}
        self.definitions = graph.definitions()
        self.bounds: Facts = {}
        self.entries: dict[Block, Facts] = {}
        # What back edges have added to the parameters of loop headers.
        self.widened: Facts = {}
        # For each operation, the position of the operand that it always gives, if there is one.
        self.choices: dict[Operation, int | None] = {}

    def sweep(self) -> bool:
        """Go through the graph once. Return whether a back edge showed something new."""
        self.bounds = {
            v: v.bounds or v.type.limits for v in self.graph.parameters if _is_tracked(v.type)
        }
        self.entries = {self.graph.blocks[0]: {}}
        grew, number = False, 0
        while number < len(self.graph.blocks):
            block, number = self.graph.blocks[number], number + 1
            if (facts := self.entries.get(block)) is None:
                continue
            for step in block.operations:
                self._evaluate(step, facts)
            end = block.terminator
            if isinstance(end, Jump):
                if self._jump(block, end, facts):
                    # Each loop settles before the next, or each would cost a sweep of them all.
                    grew, number = True, self.position[end.target]
            elif isinstance(end, Branch):
                condition = end.operands[0]
                for outcome, target in ((True, end.if_true), (False, end.if_false)):
                    if self._of(condition, facts) != (_FALSE if outcome else _TRUE):
                        self.entries[target] = refined = dict(facts)
                        self._assume(condition, outcome, refined)
        return grew

    def _of(self, operand: Operand, facts: Facts) -> Bounds:
        if isinstance(operand, Literal):
            return int(operand.value), int(operand.value)
        return facts.get(operand) or self.bounds[operand]

    def _jump(self, source: Block, jump: Jump, facts: Facts) -> bool:
        target = jump.target
        pairs = zip(target.parameters, jump.operands, strict=True)
        given = [(p, self._of(operand, facts)) for p, operand in pairs if _is_tracked(p.type)]
        if self.position[target] <= self.position[source]:
            return sum(self._widen(parameter, bounds) for parameter, bounds in given) > 0
        for parameter, bounds in given:
            earlier = self.bounds.get(parameter) or self.widened.get(parameter) or bounds
            self.bounds[parameter] = _hull(earlier, bounds)
        if (others := self.entries.get(target)) is not None:
            facts = {v: _hull(bounds, others[v]) for v, bounds in facts.items() if v in others}
        self.entries[target] = facts
        return False

    def _widen(self, parameter: Variable, bounds: Bounds) -> bool:
        low, high = self.bounds[parameter]
        least, greatest = parameter.type.limits
        if bounds[0] < low:
            low = max(least, next((floor for floor in _FLOORS if floor <= bounds[0]), least))
        if bounds[1] > high:
            high = min(greatest, next((top for top in _CEILINGS if top >= bounds[1]), greatest))
        if (low, high) == self.bounds[parameter]:
            return False
        self.widened[parameter] = self.bounds[parameter] = low, high
        return True

    def _evaluate(self, step: Operation, facts: Facts) -> None:
        inputs = [
            self._of(operand, facts) for operand in step.operands if _is_tracked(operand.type)
        ]
        outputs = []
        for result in step.results:
            if _is_tracked(result.type):
                least, greatest = result.type.limits
                exact = result.bounds
                if len(inputs) == len(step.operands):
                    exact = _exact_result(step.name, inputs, result.type) or exact
                if exact and step.attribute is True:  # overflow is promised not to happen
                    exact = min(max(exact[0], least), greatest), max(min(exact[1], greatest), least)
                fits = exact is not None and least <= exact[0] and exact[1] <= greatest
                self.bounds[result] = exact if exact and fits else (least, greatest)
                outputs.append(exact or (least, greatest))
        self.choices[step] = _certain_choice(step.name, inputs)
        step.span = _hull(*inputs, *outputs) if inputs or outputs else None

    def _assume(self, condition: Operand, outcome: bool, facts: Facts) -> None:
        if not isinstance(condition, Variable):
            return
        facts[condition] = _TRUE if outcome else _FALSE
        if (step := self.definitions.get(condition)) is None:
            return
        name, operands = step.name, step.operands
        if name == "xor" and operands[1] == Literal(bool_, True):
            self._assume(operands[0], not outcome, facts)
        elif name == ("and" if outcome else "or"):
            for operand in operands:
                self._assume(operand, outcome, facts)
        elif name == "select" and (chosen := self._of(operands[0], facts)) != _EITHER:
            self._assume(operands[1 if chosen == _TRUE else 2], outcome, facts)
        elif name == "if_proven" and (outcome or self._of(operands[0], facts) == _TRUE):
            self._assume(operands[1], outcome, facts)
        elif name in ("lt", "le", "eq", "ne") and _is_tracked(operands[0].type):
            self._assume_comparison(name, operands, outcome, facts)

    def _assume_comparison(
        self, name: str, operands: list[Operand], outcome: bool, facts: Facts
    ) -> None:
        left, right = operands
        if name in ("eq", "ne"):
            if outcome == (name == "eq"):
                self._assume_order(left, right, 0, facts)
                self._assume_order(right, left, 0, facts)
        elif outcome:
            self._assume_order(left, right, int(name == "lt"), facts)
        else:
            self._assume_order(right, left, int(name == "le"), facts)

    def _assume_order(self, left: Operand, right: Operand, gap: int, facts: Facts) -> None:
        """Record that `left + gap <= right`."""
        (left_low, left_high), (right_low, right_high) = (
            self._of(left, facts),
            self._of(right, facts),
        )
        self._restrict(left, (left_low, min(left_high, right_high - gap)), facts)
        self._restrict(right, (max(right_low, left_low + gap), right_high), facts)

    def _restrict(self, operand: Operand, bounds: Bounds, facts: Facts) -> None:
        if not isinstance(operand, Variable) or bounds[0] > bounds[1]:
            return
        facts[operand] = bounds
        step = self.definitions.get(operand)
        if step and step.name == "convert" and _is_tracked((source := step.operands[0]).type):
            low, high = self._of(source, facts)
            if operand.type.holds(low) and operand.type.holds(high):
                self._restrict(source, (max(low, bounds[0]), min(high, bounds[1])), facts)


def _certain_choice(name: str, inputs: list[Bounds]) -> int | None:
    if name == "select":
        return {_TRUE: 1, _FALSE: 2}.get(inputs[0])
    if name == "if_proven":
        return 1 if inputs[0] == _TRUE else 2
    if name in ("min", "max"):
        for lower, upper in ((0, 1), (1, 0)):
            if inputs[lower][1] <= inputs[upper][0]:
                return lower if name == "min" else upper
    return None


def _exact_result(name: str, inputs: list[Bounds], dtype: DType) -> Bounds | None:
    """The range of a result before any wrapping, or None if nothing is known."""
    if name == "convert":
        return inputs[0] if dtype is not bool_ or inputs[0] in (_TRUE, _FALSE) else None
    if name == "neg":
        return -inputs[0][1], -inputs[0][0]
    if name == "select":
        return {_TRUE: inputs[1], _FALSE: inputs[2]}.get(inputs[0]) or _hull(*inputs[1:])
    if name == "if_proven":
        return inputs[1 if inputs[0] == _TRUE else 2]
    if len(inputs) != 2:
        return None
    (a, b), (c, d) = inputs
    match name:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "mul":
            return _extremes(a * c, a * d, b * c, b * d)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "floordiv" if c > 0:
            return _extremes(a // c, a // d, b // c, b // d)
        case "floordiv" if c == 0:  # a zero divisor gives 0
            return min(a, 0), max(b, 0)
        case "mod" if c >= 0:
            return 0, max(0, d - 1 if a < 0 else min(b, d - 1))
        case "shl" if c >= 0 and d < dtype.bits:
            return _extremes(a << c, a << d, b << c, b << d)
        case "shr" if c >= 0:
            c, d = min(c, dtype.bits), min(d, dtype.bits)
            return _extremes(a >> c, a >> d, b >> c, b >> d)
        case "and" | "or" | "xor" if a == b and c == d:
            return _extremes({"and": a & c, "or": a | c, "xor": a ^ c}[name])
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in inputs if low >= 0)
        case "or" | "xor" if a >= 0 and c >= 0:
            return max(a, c) if name == "or" else 0, (1 << max(b, d).bit_length()) - 1
        case "lt":
            return int(b < c), int(a < d)
        case "le":
            return int(b <= c), int(a <= d)
        case "eq":
            return int(a == b == c == d), int(a <= d and c <= b)
        case "ne":
            return int(d < a or b < c), int(not a == b == c == d)
    return None


def _extremes(*values: int) -> Bounds:
    return min(values), max(values)

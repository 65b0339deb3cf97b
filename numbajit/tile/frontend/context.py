"""The state of one evaluation, and what it can tell about integers."""

from __future__ import annotations

import copy
import itertools
import json
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    Array,
    Constant,
    Value,
    describe,
    is_integer,
    known,
)
from numbajit.compiler.ir.graph import Literal, Operand, Operation, Variable, multiple_of
from numbajit.dtypes import bool_, int64
from numbajit.errors import error
from numbajit.tile import formulas
from numbajit.tile.formulas import Formula
from numbajit.tile.ir import TileStep, kind_of
from numbajit.tile.setting import ArrayFacts, TileSetting

# A sum of variables times integers. The key None has the constant.
LinearForm = dict[Variable | None, int]
# What a probe assumes until it is told. Its errors then count for nothing.
PROVISIONAL_SIZE = 64
# A slice that the data cuts gets the size of its whole axis, all of which a GPU goes over.
_LONGEST_RAGGED_AXIS = 1 << 15
_WITH_FORMULAS = formulas.OPERATIONS | {"neg"}


class LoopAxis(NamedTuple):
    size: int
    # The text of the question, if a rule has picked the size.
    question: str | None
    extent: Formula


class TileContext:
    def __init__(self, evaluator: Evaluator, setting: TileSetting) -> None:
        self.evaluator, self.builder, self.setting = evaluator, evaluator.builder, setting
        # The arguments' arrays, and after them the constant tables that are met.
        self.arrays: list[Array | Constant] = []
        self.facts: list[ArrayFacts] = list(setting.arrays)
        self.questions: dict[str, None] = {}
        self._extents: dict[Operand, Formula] = {}
        self._definitions: dict[Operand, Operation] = {}

    def add_argument(self, array: Array) -> int:
        for axis, extent in enumerate(array.shape):
            self._extents[self.operand(extent)] = ["extent", len(self.arrays), axis]
        self.arrays.append(array)
        return len(self.arrays) - 1

    def emit(
        self, kind: str, detail: Any, operands: Sequence[Operand], types: Sequence[Any] = ()
    ) -> list[Variable]:
        step = TileStep(kind, detail, [*map(copy.copy, self.evaluator.frames)])
        return self.builder.emit("tile", operands, types, step)

    def ask(self, *question: Any, provisional: Any) -> Any:
        self.questions[text := json.dumps(question)] = None
        return self.setting.answers.get(text, provisional)

    @property
    def unanswered(self) -> list[str]:
        return [text for text in self.questions if text not in self.setting.answers]

    def operand(self, value: Value) -> Operand:
        return self.builder.convert(value, int64).operand

    def integer(self, value: Value, what: str) -> Value:
        if not is_integer(value):
            raise error(TypeError, f"{what} must be an integer, got {describe(value)}.")
        return self.builder.integer(self.operand(value))

    def compute(self, function: Any, *values: Value | int) -> Value:
        given = (Constant(value) if isinstance(value, int) else value for value in values)
        return self.evaluator.apply(function, *given)

    def product(self, factors: Sequence[Value]) -> Value:
        total: Value = Constant(1)
        for factor in factors:
            total = self.compute(operator.mul, total, factor)
        return total

    def definition(self, operand: Operand) -> Operation | None:
        if isinstance(operand, Variable) and operand not in self._definitions:
            self._definitions = self.builder.graph.definitions()
        return self._definitions.get(operand)

    def _turn_part(self, operand: Operand) -> tuple[Operation, int, int] | None:
        """The turn that gives an integer, the axis, and which of that axis's three it is."""
        if (step := self.definition(operand)) is None or kind_of(step) != "turn":
            return None
        return step, *divmod(step.results.index(operand), 3)  # type: ignore[arg-type]

    def formula(self, operand: Operand, unknown: Formula = None) -> Formula:
        """`unknown` stands for what depends on more than shapes and positions."""
        if isinstance(operand, Literal):
            return int(operand.value) if operand.type.kind in "biu" else unknown
        if operand in self._extents:
            return self._extents[operand]
        if found := self._turn_part(operand):
            size, _, extent = found[0].attribute.detail[found[1]]
            extent = unknown if extent is None else extent
            return None if extent is None else [("start", "stop", "length")[found[2]], extent, size]
        step = self.definition(operand)
        if step and kind_of(step) == "count" and len(step.operands) == 1:
            [(size, _, extent)] = step.attribute.detail
            turns = ["floordiv", ["add", ["max", extent, 0], size - 1], size]
            return unknown if extent is None else turns
        is_test = step is not None and step.name in ("lt", "le")
        if step and (is_test or operand.type is int64) and step.name in _WITH_FORMULAS:
            parts = [self.formula(each, unknown) for each in step.operands]
            if None not in parts:
                return ["sub", 0, *parts] if step.name == "neg" else [step.name, *parts]
        return unknown and ["lt", unknown, unknown] if operand.type is bool_ else unknown

    def are_ordered(self, *chain: Value | int) -> bool:
        """Whether each integer is sure to be at most the next."""
        operands = [Literal(int64, x) if isinstance(x, int) else self.operand(x) for x in chain]
        pairs = [pair for pair in itertools.pairwise(operands) if not self._is_at_most(*pair)]
        chains: Any = [operands] if len(pairs) == len(operands) - 1 else pairs
        return all(self._are_ordered([*map(self.formula, each)]) for each in chains)

    def _are_ordered(self, parts: list[Formula]) -> bool:
        if all(isinstance(part, int) for part in parts):
            return parts == sorted(parts)
        return None not in parts and bool(self.ask("ordered", *parts, provisional=True))

    def _is_at_most(self, low: Operand, high: Operand) -> bool:
        """Whether their difference shows it, which the bounds of each might not."""
        form = _sum([(1, self.linear(high)), (-1, self.linear(low))])
        constant = form.pop(None, 0)
        found = self._multiple_of_slice(form)
        return (not form or found is not None) and constant + (found[0] if found else 0) >= 0

    def decided(self, condition: Operand) -> Operand:
        """A condition, as a constant if the shapes decide it."""
        formula = self.formula(condition)
        for outcome, chain in ((True, [1, formula]), (False, [formula, 0])):
            if self._are_ordered(chain):
                return Literal(bool_, outcome)
        return condition

    def bounds(self, value: Value, unknown: Formula = None) -> tuple[int, int] | None:
        """Asking compiles them in."""
        if (formula := self.formula(self.operand(value), unknown)) is None:
            return None
        if isinstance(formula, int):
            return formula, formula
        low, high = self.ask("bounds", formula, provisional=[PROVISIONAL_SIZE] * 2)
        return low, high

    @property
    def is_in_grid(self) -> bool:
        blocks = self.builder.graph.blocks
        return any(kind_of(step) == "turn" for block in blocks for step in block.operations)

    def may_alias(self, first: int, second: int) -> bool:
        if not all(isinstance(self.arrays[number], Array) for number in (first, second)):
            return False
        return first == second or not self.setting.is_disjoint

    def divisor(self, operand: Operand, size: int) -> int:
        """A divisor of both, which is `size` whenever that can be shown."""
        if isinstance(operand, Literal):
            return math.gcd(operand.value, size)
        if (found := math.gcd(multiple_of(operand), size)) == size:
            return found
        formula = self.formula(operand)
        return found if formula is None else self.ask("divisor", formula, size, provisional=size)

    def linear(self, operand: Operand) -> LinearForm:
        if isinstance(operand, Literal):
            return _sum([(operand.value, {None: 1})])
        if (found := self._turn_part(operand)) and found[2] == 2:
            start, stop, _ = found[0].results[3 * found[1] : 3 * found[1] + 3]
            return {stop: 1, start: -1}
        step = self.definition(operand)
        if step is None or step.name not in ("add", "sub", "mul"):
            return {operand: 1}
        first, second = map(self.linear, step.operands)
        if step.name != "mul":
            return _sum([(1, first), (1 if step.name == "add" else -1, second)])
        for factor, other in ((first, second), (second, first)):
            if factor.keys() <= {None}:
                return _sum([(factor.get(None, 0), other)])
        return {operand: 1}

    def loop_axis(self, operand: Operand) -> LoopAxis | None:
        """That of which an integer is a slice's start, stop or length."""
        found = self._turn_part(operand)
        return found and found[0].attribute.detail[found[1]]

    def _multiple_of_slice(self, form: LinearForm) -> tuple[int, Variable, int] | None:
        """If a form is a positive factor times a slice's length: those two, and its size."""
        stop, factor = max(form.items(), key=operator.itemgetter(1), default=(None, 0))
        if stop is None or (found := self._turn_part(stop)) is None or factor < 0:
            return None
        step, axis, _ = found
        if form != _sum([(factor, self.linear(own := step.results[3 * axis + 2]))]):
            return None
        return factor, own, step.attribute.detail[axis].size

    def _limit(self, form: LinearForm) -> int | None:
        """The constant that bounds a form such as `min(k + 32, end) - k`."""
        for variable, factor in form.items():
            step = variable and self.definition(variable)
            for side in step.operands if step and step.name == "min" and factor > 0 else ():
                rest = _sum([(1, form), (-factor, {variable: 1}), (factor, self.linear(side))])
                if rest.keys() <= {None}:
                    return rest.get(None, 0)
        return None

    def sized(self, length: Value) -> tuple[int, Value] | None:
        """If a length is fixed, follows a slice's or has a limit: its size, and the length."""
        form = self.linear(operand := self.operand(length))
        constant = form.pop(None, 0)
        if not form:
            return max(constant, 1), Constant(max(constant, 0))
        if found := self._multiple_of_slice(form):
            factor, own, size = found
            if (factor, constant) == (1, 0):  # the same variable then stays the same around a loop
                length = self.builder.integer(own)
            length = self.compute(max, length, 0) if factor + constant < 0 else length
            return max(factor * size + constant, 1), length
        if (limit := self._limit(form)) is None or formulas.is_fixed(self.formula(operand)):
            return None
        return max(limit + constant, 1), self.compute(max, length, 0)

    def size_for(self, length: Value) -> tuple[int, Value]:
        """The size of a tile's axis, and its length."""
        if found := self.sized(length):
            return found
        if (ends := self.bounds(length)) is None:
            ends = self.bounds(length, ["any"])
            if ends is None or ends[1] > _LONGEST_RAGGED_AXIS:
                raise error(
                    TypeError,
                    "A tile needs a size, and this length depends on data or on a run-time number. "
                    "Loop over it with jit.tiles(), or make the number a jit.Constexpr.",
                )
        low, high = max(ends[0], 0), max(ends[1], 0)
        return max(high, 1), Constant(high) if low == high else self.compute(max, length, 0)

    def require_equal(self, first: Value, second: Value) -> None:
        forms = [self.linear(self.operand(length)) for length in (first, second)]
        if forms[0] == forms[1] or (self.are_ordered(first, second, first)):
            return
        if type(known(first)) is int and type(known(second)) is int:
            raise error(ValueError, f"The lengths {known(first)} and {known(second)} do not match.")
        are_equal = self.evaluator.truth(self.compute(operator.eq, first, second))
        message = "The slices do not match: one has length", first, "and the other", second
        self.evaluator.require(are_equal, ValueError, *message)


def _sum(terms: Sequence[tuple[int, LinearForm]]) -> LinearForm:
    total: LinearForm = {}
    for factor, form in terms:
        for variable, coefficient in form.items():
            total[variable] = total.get(variable, 0) + factor * coefficient
    return {variable: coefficient for variable, coefficient in total.items() if coefficient}

"""The state of one evaluation, and what it can tell about integers."""

from __future__ import annotations

import copy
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
from numbajit.dtypes import int64
from numbajit.errors import error
from numbajit.tile import formulas
from numbajit.tile.formulas import Formula
from numbajit.tile.ir import TileStep, kind_of
from numbajit.tile.setting import ArrayFacts, TileSetting

# A sum of variables times integers. The key None has the constant.
LinearForm = dict[Variable | None, int]
# What a probe assumes until it is told. Its errors then count for nothing.
PROVISIONAL_SIZE = 64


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

    def formula(self, operand: Operand) -> Formula:
        """None if it depends on more than shapes and positions."""
        if isinstance(operand, Literal):
            return int(operand.value) if operand.type.kind in "biu" else None
        if operand in self._extents:
            return self._extents[operand]
        if found := self._turn_part(operand):
            size, _, extent = found[0].attribute.detail[found[1]]
            return None if extent is None else [("start", "stop", "length")[found[2]], extent, size]
        step = self.definition(operand)
        if step is None or not (operand.type is int64 or step.name in ("lt", "le")):
            return None
        parts = [*map(self.formula, step.operands)]
        if None in parts:
            return None
        if step.name == "neg":
            return ["sub", 0, *parts]
        return [step.name, *parts] if step.name in formulas.OPERATIONS else None

    def are_ordered(self, *chain: Value | int) -> bool:
        """Whether each integer is sure to be at most the next."""
        operands = [Literal(int64, x) if isinstance(x, int) else self.operand(x) for x in chain]
        parts = [*map(self.formula, operands)]
        if all(isinstance(part, int) for part in parts):
            return parts == sorted(parts)
        return None not in parts and bool(self.ask("ordered", *parts, provisional=True))

    def bounds(self, value: Value) -> tuple[int, int] | None:
        """Asking compiles them in."""
        if (formula := self.formula(self.operand(value))) is None:
            return None
        if isinstance(formula, int):
            return formula, formula
        low, high = self.ask("bounds", formula, provisional=[PROVISIONAL_SIZE] * 2)
        return low, high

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

    def sized(self, length: Value) -> tuple[int, Value] | None:
        """If a length is fixed or follows a slice's: the size that it needs, and the length."""
        form = self.linear(self.operand(length))
        constant = form.pop(None, 0)
        if not form:
            return max(constant, 1), Constant(max(constant, 0))
        stop, factor = max(form.items(), key=operator.itemgetter(1))
        if stop is None or (found := self._turn_part(stop)) is None or factor < 0:
            return None
        step, axis, _ = found
        if form != _sum([(factor, self.linear(own := step.results[3 * axis + 2]))]):
            return None
        if (factor, constant) == (1, 0):  # the same variable then stays the same around a loop
            length = self.builder.integer(own)
        size = max(factor * step.attribute.detail[axis].size + constant, 1)
        return size, self.compute(max, length, 0) if constant < 0 else length

    def size_for(self, length: Value) -> tuple[int, Value]:
        """The size of a tile's axis, and its length."""
        if found := self.sized(length):
            return found
        if (ends := self.bounds(length)) is None:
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

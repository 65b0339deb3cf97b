"""Values whose type is decided at run time. What uses one is compiled for each alternative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from numbajit.compiler.frontend.dialects import holds_values
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.merging import Edge, merge
from numbajit.compiler.frontend.values import (
    Cell,
    Constant,
    Environment,
    Number,
    Tuple,
    Value,
    known,
)
from numbajit.compiler.ir.graph import Operand, Variable
from numbajit.primitives.records import OneOf

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

_RESULT = "$result"


def is_union(value: Value) -> TypeGuard[Tuple]:
    return type(value) is Tuple and value.kind is OneOf


def _alternatives(union: Any) -> list[tuple[Value, Value]]:
    pairs = zip(union.items[0].items, union.items[1].items, strict=True)
    return [(flag, value) for flag, value in pairs if known(flag) is not False]


def split(
    evaluator: Evaluator, values: Sequence[Value], use: Callable[[Sequence[Value]], Value]
) -> Value:
    """`use(values)`, in a branch for each alternative of each union among them."""
    if (union := next(filter(is_union, values), None)) is None:
        return use(values)
    builder, cells, edges = evaluator.builder, evaluator.cells, []
    alternatives, answers = _alternatives(union), {}
    for number, (flag, chosen) in enumerate(alternatives, start=1):
        others = builder.block
        if number < len(alternatives):
            builder.block, others = builder.branch(builder.number(flag).operand)
        evaluator.cells = dict(cells)
        try:
            result = split(evaluator, [chosen if x is union else x for x in values], use)
            environment: Environment = {_RESULT: result}
            edges.append(Edge(builder.block, environment | evaluator.cells))
            answers[builder.number(flag).operand] = known(result)
        except NeverReturns:
            pass
        builder.block = others
    if not edges:
        raise NeverReturns
    merged = merge(evaluator, edges, keeps_types=True).environment
    evaluator.cells = {key: value for key, value in merged.items() if isinstance(key, Cell)}
    if isinstance(result := merged[_RESULT], Number) and isinstance(result.operand, Variable):
        for taken in (True, False):
            ruled_out = {flag for flag, answer in answers.items() if answer is (not taken)}
            evaluator.ruled_out.setdefault((result.operand, taken), set()).update(ruled_out)
    return result


class Unassigned:
    """In a dynamic dialect, the alternative of a variable that a path has given no value."""


def assigned(evaluator: Evaluator, name: str, value: Value) -> Value:
    """A variable's value, after raising on the paths where it has none."""

    def checked(values: Sequence[Value]) -> Value:
        if known(values[0]) is Unassigned:
            evaluator.raise_(UnboundLocalError, Constant(f"'{name}' has no value here."))
            raise NeverReturns
        return values[0]

    options = [item for _, item in _alternatives(value)] if is_union(value) else [value]
    is_in_doubt = any(isinstance(each, Constant) and each.value is Unassigned for each in options)
    return split(evaluator, [value], checked) if is_in_doubt else value


def narrowed(value: Value, ruled_out: set[Operand]) -> Value:
    """A value without the alternatives whose flags a branch has shown to be false."""
    if is_union(value):
        pairs = _alternatives(value)
        kept = [pair for pair in pairs if getattr(pair[0], "operand", None) not in ruled_out]
        if len(kept) in (0, len(pairs)):
            return value
        flags, values = zip(*kept, strict=True)
        return values[0] if len(kept) == 1 else Tuple((Tuple(flags), Tuple(values)), OneOf)
    if isinstance(value, Tuple) and holds_values(value):
        items = tuple(narrowed(item, ruled_out) for item in value.items)
        return value if items == value.items else value.with_members(items)
    return value

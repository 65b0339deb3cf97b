"""A call in a dialect: what it means there, and what happens if it cannot be compiled."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numbajit.compiler.frontend import dialects, staging, unions
from numbajit.compiler.frontend.values import Constant, Tuple, Value, constant, known
from numbajit.errors import Error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

Keywords = Mapping[str, Value]


def call(
    evaluator: Evaluator,
    target: Any,
    arguments: Sequence[Value],
    keywords: Keywords,
    plain: Callable[[Evaluator, Any, Sequence[Value], Keywords], Value],
) -> Value:
    """`plain` makes a call as the language does without a dialect."""
    dialect, is_users = evaluator.dialect, evaluator.in_dialect_code
    assert dialect is not None
    values = [dialects.adopted(dialect, value) for value in (*arguments, *keywords.values())]
    has_union = any(map(unions.is_union, values))

    def apart(values: Sequence[Value]) -> tuple[Sequence[Value], Keywords]:
        return values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True))

    def ask(question: Any, values: Sequence[Value], *more: Any) -> Any:
        given, named = apart(values)
        leading = [*map(Constant, (target, *more)), Tuple(tuple(given))]
        pairs = Tuple(tuple(Tuple((constant(name), value)) for name, value in named.items()))
        return known(staging.run(evaluator, question, [*leading, pairs], {}))

    def attempt(values: Sequence[Value]) -> Value:
        builder, cells = evaluator.builder, dict(evaluator.cells)
        block, blocks = builder.block, len(builder.graph.blocks)
        operations = len(block.operations)
        try:
            meant = ask(dialect.chosen, values) if is_users else None
            return plain(evaluator, meant or target, *apart(values))
        except RecursionError:
            raise
        except Error as problem:
            if not (dialect.is_dynamic and (is_users or has_union)):
                raise
            builder.block, evaluator.cells = block, cells
            del builder.graph.blocks[blocks:], block.operations[operations:]
            if (instead := ask(dialect.recovered, values, problem, has_union)) is None:
                raise
        return plain(evaluator, instead, *apart(values))

    if type(target).__hash__ is None or not (is_users or has_union):
        return plain(evaluator, target, *apart(values))
    if has_union and not dialect.takes_unions(target, is_users):
        return unions.split(evaluator, values, attempt)
    return attempt(values) if is_users else plain(evaluator, target, *apart(values))

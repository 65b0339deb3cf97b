"""The reverse rule for a user's function of numbers: a call of its derivative, in forward mode."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import BROADCAST, Shape
from numbajit.dtypes import DType
from numbajit.gradients.rules import BackwardStep, rule
from numbajit.primitives.derivatives import jacobian
from numbajit.primitives.internal import tuple_map
from numbajit.schedules.indexing import Values
from numbajit.schedules.program import Callee, call
from numbajit.tracing.maps import CALL, Meaning
from numbajit.tracing.ops.formulas import Expression
from numbajit.tracing.ops.own_kernels import call_nodes

# Equal functions must be one object, so that equal graphs share their nodes and their kernels.
remembered = functools.lru_cache(maxsize=1024)


def gradient_type(dtype: DType | None) -> DType:
    assert dtype is not None
    return dtypes.float64 if dtype is dtypes.float64 else dtypes.float32


def dot(factors: Values, values: Values) -> Any:
    """A sum of products, without those whose factor is None."""
    total = None
    for factor, value in zip(factors, values):  # noqa: B905  (kernels have no strict=)
        if factor is not None:
            total = factor * value if total is None else total + factor * value
    return 0.0 if total is None else total


def called(
    step: BackwardStep, meaning: Meaning, operands: Sequence[Expression], shape: Shape, types: Any
) -> list[Expression]:
    nodes = [each.viewed(BROADCAST, shape).node for each in operands]
    return list(map(step.of, call_nodes(step.trace, meaning, nodes, shape, types)))


@remembered
def _pullback(callee: Callee, positions: Shape, parts: Shape) -> Callee:
    """It takes the callee's operands, and then a cotangent for each of some of its results."""

    def pulled_back(*values: Any) -> Values:
        inputs, cotangents = values[: -len(parts)], values[-len(parts) :]
        columns = jacobian(lambda *given: call(callee, *given), inputs, positions)
        return tuple_map(
            lambda column: dot(tuple_map(lambda part: column[part], parts), cotangents), columns
        )

    return Callee(pulled_back)


@rule(CALL, takes_all_parts=True)
def _call(step: BackwardStep, cotangents: Mapping[int, Expression]) -> list[Expression | None]:
    meaning, operands = step.attribute.meaning, step.node.operands
    positions = tuple(position for position, is_wanted in enumerate(step.wanted) if is_wanted)
    callee = _pullback(meaning.function, positions, tuple(cotangents))
    backward = Meaning(f"backward of {meaning.title}", callee, meaning.cost * (1 + len(positions)))
    types = [gradient_type(operands[position].dtype) for position in positions]
    found = iter(
        called(step, backward, [*step.operands, *cotangents.values()], step.node.shape, types)
    )
    return [next(found) if is_wanted else None for is_wanted in step.wanted]

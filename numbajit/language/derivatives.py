"""`jacobian`, and the derivative that a user gives with `custom_vjp`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.forward_mode import Region, tangent_type
from numbajit.compiler.frontend.values import (
    NONE,
    Constant,
    Number,
    Partial,
    Tuple,
    Value,
    describe,
    is_number,
    known,
    literal,
)
from numbajit.compiler.ir import activity
from numbajit.errors import error
from numbajit.language.derivative_rules import RULES, at_depth, derived
from numbajit.primitives import derivatives as stubs
from numbajit.primitives.derivatives import DIFFERENTIATING


def _depth(evaluator: Evaluator) -> int:
    return int(known(evaluator.ambient.get(DIFFERENTIATING, Constant(0))))


def _leaves(value: Value) -> list[Value]:
    if isinstance(value, Tuple):
        return [leaf for item in value.items for leaf in _leaves(item)]
    return [value]


def _with_leaves(value: Value, leaves: Any) -> Value:
    if isinstance(value, Tuple):
        return value.with_members([_with_leaves(item, leaves) for item in value.items])
    return next(leaves)


def _is_float(evaluator: Evaluator, value: Value) -> bool:
    kind = evaluator.builder.type_of(value)[0].kind if is_number(value) else None
    if kind == "c":
        message = "Complex numbers have no derivatives here. Pass and return their parts as floats."
        raise error(TypeError, message)
    return kind == "f"


@macro(stubs.jacobian)
def _jacobian(evaluator: Evaluator, function: Value, arguments: Tuple, positions: Tuple) -> Value:
    builder, given, wanted = evaluator.builder, list(arguments.items), known(positions)
    if not all(_is_float(evaluator, given[position]) for position in wanted):
        raise error(TypeError, "Only a float has a derivative taken by it.")
    region = Region(evaluator, [builder.number(given[position]) for position in wanted])
    for position, own in zip(wanted, region.inputs, strict=True):
        given[position] = own
    # An error names the line of the operation that has no derivative.
    noted, builder.notes_origins = builder.notes_origins, True
    try:
        results = _leaves(at_depth(evaluator, Constant(_depth(evaluator) + 1), function, *given))
    finally:
        builder.notes_origins = noted
    floats = {x: builder.number(x).operand for x in results if _is_float(evaluator, x)}
    columns = []
    for own in region.inputs:
        tangents = region.tangents(own, [*floats.values()], RULES)
        found = {x: Number(t.type, (t,)) for x, t in zip(floats, tangents, strict=True) if t}
        columns.append(Tuple(tuple(found.get(result, NONE) for result in results)))
    return Tuple(tuple(columns))


@macro(stubs.call_with_vjp)
def _call_with_vjp(
    evaluator: Evaluator, name: Value, function: Value, fixed: Value, rules: Value, arguments: Tuple
) -> Value:
    if not (depth := _depth(evaluator)):
        return evaluator.call(function, arguments.items)
    if not isinstance(rules, Tuple):
        message = f"{known(name)} has no derivative yet. Call its defvjp(forward, backward)."
        raise error(TypeError, message)
    (forward, backward), given = rules.items, arguments.items
    backward = Partial(backward, tuple(given[position] for position in known(fixed)))
    free = Tuple(tuple(x for position, x in enumerate(given) if position not in known(fixed)))
    # Only an outer `jacobian` looks into the two functions. `forward` often calls this one again.
    outer = Constant(depth - 1)
    both = at_depth(evaluator, outer, forward, *given)
    if not (isinstance(both, Tuple) and len(both.items) == 2):
        message = (
            f"The forward of {known(name)} must return (result, residuals), got {describe(both)}."
        )
        raise error(TypeError, message)
    result, residuals = both.items
    outputs = _leaves(result)
    for number, output in enumerate(outputs):
        if _is_float(evaluator, output):
            terms = _row(evaluator, outer, backward, residuals, result, number, free)
            outputs[number] = derived(evaluator, output, Constant(activity.given_partials), *terms)
    return _with_leaves(result, iter(outputs))


def _row(
    evaluator: Evaluator,
    depth: Constant,
    backward: Value,
    residuals: Value,
    result: Value,
    number: int,
    arguments: Tuple,
) -> list[Value]:
    """The arguments that one of the results varies with, and then its derivative by each."""
    builder, outputs = evaluator.builder, _leaves(result)
    units = {
        position: literal(tangent_type(builder.type_of(output)[0]), float(position == number))
        for position, output in enumerate(outputs)
        if _is_float(evaluator, output)
    }
    region = Region(evaluator, list(units.values()))
    own = dict(zip(units, region.inputs, strict=True))
    cotangent = _with_leaves(result, (own.get(n, NONE) for n in range(len(outputs))))
    pairs = _paired(arguments, at_depth(evaluator, depth, backward, residuals, cotangent))
    pairs = [(x, builder.number(partial)) for x, partial in pairs if _is_float(evaluator, x)]
    partials = [builder.number(partial).operand for _, partial in pairs]
    if not activity.is_linear(region.blocks, [x.operand for x in region.inputs], partials):
        raise error(
            TypeError,
            "Inside a kernel, a custom_vjp's backward must multiply its cotangent by something "
            "that does not depend on it, or give None. Apply any other to whole arrays.",
        )
    return [x for x, _ in pairs] + [partial for _, partial in pairs]


def _paired(value: Value, cotangent: Value) -> Sequence[tuple[Value, Value]]:
    """Each number among some arguments that has a cotangent, and that."""
    if known(cotangent) is None:
        return []
    if is_number(value) and is_number(cotangent):
        return [(value, cotangent)]
    if not (isinstance(value, Tuple) and isinstance(cotangent, Tuple)) or (
        len(value.items) != len(cotangent.items)
    ):
        raise error(
            TypeError,
            "A custom_vjp's backward must return a tuple with a cotangent or None for each "
            f"argument. It gave {describe(cotangent)} for {describe(value)}.",
        )
    return [
        pair for both in zip(value.items, cotangent.items, strict=True) for pair in _paired(*both)
    ]

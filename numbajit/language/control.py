"""`if_then_else`, and the loop forms, which the compiler expands in place."""

from __future__ import annotations

import dataclasses
from types import FunctionType
from typing import Any

from numbajit.compiler.frontend.calls import builtin, function_value, macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    Constant,
    Function,
    Partial,
    Tuple,
    UnrolledRange,
    Value,
    describe,
    known,
)
from numbajit.errors import error
from numbajit.language.definitions import implements
from numbajit.language.scalars import select
from numbajit.primitives import base, tiles
from numbajit.primitives import control as stubs
from numbajit.primitives.base import DeviceFunction, Primitive


@implements(stubs.if_then_else)
def _if_then_else(condition: Any, if_true: Any, if_false: Any) -> Any:
    return select(condition, if_true, if_false)


@macro(base.const_expr)
def _const_expr(evaluator: Evaluator, x: Value) -> Value:
    if not isinstance(x, Function):
        require_known(x, "The argument of const_expr()")
    return x


def _as_function(value: Value) -> Function | None:
    held = known(value)
    held = held.in_kernel() if isinstance(held, DeviceFunction) else held
    if isinstance(held, FunctionType):
        return function_value(held)
    return value if isinstance(value, Function) else None


@macro(stubs.unroll)
def _unroll(evaluator: Evaluator, n: Value) -> Value:
    count = stubs.unroll_count(require_known(n, "The count of unroll()"))
    return Partial(Constant(_unrolled), (Constant(count),))


@macro(stubs.range)
def _range(evaluator: Evaluator, *bounds: Value, unroll: Value = NONE) -> Value:
    steps = evaluator.apply(range, *bounds)
    assert isinstance(steps, Tuple)
    count = require_known(unroll, "The unroll count of range()")
    if count is True:
        whole = known(steps)
        count = len(whole) if isinstance(whole, range) and whole else None
    if count is None:
        return steps
    return UnrolledRange(steps.items, range, 1 if count is False else stubs.unroll_count(count))


@builtin
def _unrolled(evaluator: Evaluator, count: Constant, function: Value) -> Value:
    if (found := _as_function(function)) is None:
        raise error(TypeError, f"unroll(n) decorates a function, got {describe(function)}.")
    return dataclasses.replace(found, unroll=count.value)


def _loop(evaluator: Evaluator, stub: Primitive[..., None], body: Value, *control: Value) -> Value:
    """Inline a loop form's Python. The body's unroll count goes to the loop that calls it."""
    count = evaluator.frames[-1].function.unroll
    if (function := _as_function(body)) and function.unroll:
        count, body = function.unroll, dataclasses.replace(function, unroll=None)
    return evaluator.call(dataclasses.replace(function_value(stub), unroll=count), [*control, body])


@macro(stubs.for_loop)
def _for_loop(evaluator: Evaluator, start: Value, stop: Value, step: Value, body: Value) -> Value:
    return _loop(evaluator, stubs.for_loop, body, start, stop, step)


@macro(stubs.while_loop)
def _while_loop(evaluator: Evaluator, condition: Value, body: Value) -> Value:
    return _loop(evaluator, stubs.while_loop, body, condition)


@macro(tiles.tiles, tiles.dot)
def _outside_tiled(evaluator: Evaluator, *arguments: Value, **keywords: Value) -> Value:
    message = (
        "jit.tiles() and jit.dot() work on whole tiles. Decorate the function with @jit.tiled."
    )
    raise error(TypeError, message)

"""Runs as Python a call that makes a device function, as `cupyx.jit` does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from numbajit import dtypes
from numbajit.compiler.frontend.values import UNKNOWN, Number, Value, constant, known
from numbajit.errors import Error
from numbajit.primitives.base import DeviceFunction

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


def _on_host(value: Value) -> Any:
    held = known(value)
    if isinstance(value, Number) and not value.weak:
        return value.dtype.to_numpy().type(held)
    return held.to_numpy() if isinstance(held, dtypes.DType) else held


def _is_functions(made: Any) -> bool:
    if isinstance(made, tuple):
        return bool(made) and all(map(_is_functions, made))
    return isinstance(made, DeviceFunction | FunctionType)


def compiled_or_run(
    evaluator: Evaluator,
    compile_call: Callable[[], Value],
    target: Any,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    """Compile a call. If that fails, on constants, Python may still get functions from it."""
    if any(known(value) is UNKNOWN for value in (*arguments, *keywords.values())):
        return compile_call()
    builder, block, cells = evaluator.builder, evaluator.builder.block, dict(evaluator.cells)
    blocks, operations = len(builder.graph.blocks), len(block.operations)
    try:
        return compile_call()
    except Error:
        made = None
        with contextlib.suppress(Exception):  # the compiler's complaint says more
            named = {name: _on_host(value) for name, value in keywords.items()}
            made = target(*map(_on_host, arguments), **named)
        if not _is_functions(made):
            raise
    del builder.graph.blocks[blocks:], block.operations[operations:]
    builder.block, evaluator.cells = block, cells
    return constant(made)

"""Statements that change an array in place. A vector is a value, so its variable gets a new one."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from numbajit.compiler.frontend import records
from numbajit.compiler.frontend.values import Cell, Constant, Tuple, Value, is_array_like
from numbajit.errors import error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

# What `x op= y` and `a, b = x` mean for an array; `language` says.
IN_PLACE, UNPACK = object(), object()


def origins_of(evaluator: Evaluator, value: Value) -> set[Value]:
    """A value, and all that would be the same array in NumPy on some path."""
    found, waiting = set(), [value]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += evaluator.aliases.get(each, ())
    return found


def _results_in(value: Value) -> Iterator[Value]:
    if isinstance(value, Tuple) and is_array_like(value):
        yield value
    elif isinstance(value, Tuple):
        for item in value.items:
            yield from _results_in(item)


def holders(evaluator: Evaluator, value: Value) -> list[str]:
    """The user's variables that may hold a computed array, or a view of it."""
    variables: list[tuple[str | Cell, Value]] = [
        pair for cells in (*evaluator.callers_cells, evaluator.cells) for pair in cells.items()
    ]
    variables += [
        pair for frame in evaluator.frames if frame.is_users for pair in frame.locals.items()
    ]
    origins = origins_of(evaluator, value)
    return [
        name.partition(".")[0]
        for key, held in variables
        if not (name := key if isinstance(key, str) else key.name).startswith("$")
        and any(origins & origins_of(evaluator, each) for each in _results_in(held))
    ]


def _require_sole_holder(evaluator: Evaluator, value: Value) -> None:
    if len(found := holders(evaluator, value)) > 1:
        raise error(
            TypeError,
            f"Cannot change this computed array in place, as '{found[0]}' and '{found[1]}' both "
            "hold it. Give one a .copy(), write x = x + y, or use jit.local_memory().",
        )


def in_place(evaluator: Evaluator, function: Any, target: Value, value: Value) -> Value:
    """The result of `target op= value`."""
    if not is_array_like(target) or evaluator.dialect:
        return evaluator.apply(function, target, value)
    if isinstance(target, Tuple):
        _require_sole_holder(evaluator, target)
    return evaluator.apply(IN_PLACE, Constant(function), evaluator.table_as_array(target), value)


def set_item(evaluator: Evaluator, target: Value, index: Value, value: Value) -> None:
    """`target[index] = value`, in the current frame."""
    variables: Any
    if isinstance(target, Tuple) and is_array_like(target):
        _require_sole_holder(evaluator, target)
        for variables in (evaluator.frames[-1].locals, evaluator.cells):
            for key, held in variables.items():
                is_named = held is target and not str(key).startswith("$")
                if is_named and (
                    new := records.try_method(evaluator, "_updated", held, index, value)
                ):
                    (evaluator.cells if isinstance(key, Cell) else variables)[key] = new
                    return
    evaluator.apply(operator.setitem, target, index, value)


def rebind(evaluator: Evaluator, old: Value, new: Value, refusal: str) -> None:
    """Change a record in place, as far as the innermost of the user's functions can tell."""

    def holds(value: Value) -> bool:
        return value is old or (isinstance(value, Tuple) and any(map(holds, value.items)))

    frames = [frame for frame in evaluator.frames if frame.is_users]
    own_cells = {frames[-1].cells[name] for name in frames[-1].function.code.co_cellvars}
    tables: list[dict[Any, Value]] = [frame.locals for frame in frames]
    found = [
        (table, key)
        for table in (*tables, evaluator.cells, *evaluator.callers_cells)
        for key, held in table.items()
        if not str(key).startswith("$") and holds(held)
    ]
    for table, key in found:
        if table[key] is not old or not (table is tables[-1] or key in own_cells):
            raise error(TypeError, refusal)
        table[key] = new
    if not found:
        raise error(TypeError, refusal)

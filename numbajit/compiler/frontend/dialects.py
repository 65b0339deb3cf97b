"""What a dialect changes: constants become records, values widen, and indices are checked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from numbajit.compiler.frontend import staging
from numbajit.compiler.frontend.records import try_method
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Array,
    Constant,
    Number,
    Tuple,
    Value,
    constant,
    is_number,
    is_time,
    known,
)
from numbajit.compiler.numba_bridge import foreign
from numbajit.primitives import internal
from numbajit.primitives.base import OVERLOADS, Primitive
from numbajit.primitives.records import LanguageDialect

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


def adopted(dialect: LanguageDialect, value: Value) -> Value:
    if is_time(value) and (time := known(value)) is not UNKNOWN:
        value = Constant(time)
    if isinstance(value, Constant) and (found := dialect.adopted(value.value)) is not value.value:
        return constant(found)
    return value


def _literal(dialect: LanguageDialect, value: Value) -> Value:
    is_text = isinstance(value, Constant) and type(value.value) is str
    return constant(dialect.literal(known(value))) if is_text else value


def with_literals(evaluator: Evaluator, function: Any, arguments: Sequence[Value]) -> list[Value]:
    """A constant string as a record, for the operators that take one and some other value."""
    count = 2 if function is operator.mul else function in (operator.mod, operator.getitem)
    assert evaluator.dialect
    return [*(_literal(evaluator.dialect, x) for x in arguments[:count]), *arguments[count:]]


def iterable(evaluator: Evaluator, value: Value) -> Value:
    dialect = evaluator.dialect
    return _literal(dialect, adopted(dialect, value)) if dialect else value


def widened(evaluator: Evaluator, value: Value, like: Value) -> Value:
    """A value in a form that can meet `like`, if the dialect knows of one."""
    if (dialect := evaluator.dialect) is None:
        return value
    found = staging.run(evaluator, dialect.widened, [value, like], {}, keeps_symbols=False)
    return value if known(found) is NotImplemented else found


def holds_values(value: Value) -> bool:
    """Whether a composite's members are values that the user sees, and not its own parts."""
    kind = value.kind if type(value) is Tuple else object
    return issubclass(kind, tuple) or hasattr(kind, "_holds_values")


def _in_one_form(evaluator: Evaluator, choices: Value) -> Value:
    """A tuple whose items a run-time index can choose among."""
    if (
        type(choices) is not Tuple
        or choices.kind is not tuple
        or all(map(is_number, choices.items))
    ):
        return choices
    widen = functools.partial(widened, evaluator)
    like = functools.reduce(lambda first, second: widen(second, first), choices.items)
    return choices.with_members([widen(item, like) for item in choices.items])


def _check_position(position: int, size: int) -> None:
    if not -size <= position < size:
        raise IndexError(f"Index {position} is out of range for a size of {size}.")


def _check_index(evaluator: Evaluator, owner: Value, index: Value) -> None:
    """A dialect's indices come from data, so they are checked even without `check=True`."""
    if isinstance(owner, Array) or isinstance(known(owner), np.ndarray):
        sizes = cast(Tuple, evaluator.apply(getattr, owner, Constant("shape"))).items
    elif type(owner) is Tuple and owner.kind is tuple:
        sizes = (Constant(len(owner.items)),)
    else:
        return
    given = index.items if type(index) is Tuple and index.kind is tuple else (index,)
    positions = [each for each in given if not (isinstance(each, Constant) and each.value is None)]
    for axis, position in enumerate(positions):
        if known(position) is ...:
            positions[axis : axis + 1] = [position] * (len(sizes) - len(positions) + 1)
            break
    for position, size in zip(positions, sizes, strict=False):
        if isinstance(position, Number) and position.dtype.is_integer:
            evaluator.apply(_check_position, position, size)


def as_needed_by(
    evaluator: Evaluator, function: Any, arguments: Sequence[Value]
) -> Sequence[Value]:
    """Indexing, ranges, primitives and extensions get the plain values that records hold."""

    def plain(value: Value) -> Value:
        if type(value) is Tuple and value.kind in (tuple, slice):
            return value.with_members([*map(plain, value.items)])
        return try_method(evaluator, "_required", value) or value

    if function in (operator.getitem, operator.setitem):
        owner, rest = arguments[0], [*map(plain, arguments[1:])]
        if rest and evaluator.in_dialect_code:
            _check_index(evaluator, owner, rest[0])
        is_choice = bool(rest) and isinstance(rest[0], Number)
        return [_in_one_form(evaluator, owner) if is_choice else owner, *rest]
    if isinstance(function, Primitive) and function.__module__ == internal.__name__:
        return arguments
    is_extension = function in OVERLOADS or isinstance(function, foreign.Intrinsic | Primitive)
    return [*map(plain, arguments)] if is_extension or function is range else arguments

"""Python's builtins."""

from __future__ import annotations

import builtins
import functools
import operator
from types import UnionType
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.compiler.frontend import extents, iteration, variants
from numbajit.compiler.frontend.calls import builtin, macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.loops import becomes_narrow, typed_starts
from numbajit.compiler.frontend.values import (
    NONE,
    UNKNOWN,
    Array,
    Constant,
    Function,
    Number,
    Partial,
    StubResult,
    Tuple,
    Value,
    constant,
    describe,
    indexing_advice,
    is_array_like,
    is_integer,
    is_number,
    is_python_number,
    is_tuple,
    known,
)
from numbajit.dtypes import DType, bool_
from numbajit.errors import error
from numbajit.language.math import absolute, extreme
from numbajit.language.scalars import finished, select
from numbajit.language.views import field_names
from numbajit.primitives.casts import ScalarType, cast, int64, uint64
from numbajit.primitives.internal import compile_time, dtype_of, is_weak, with_weakness
from numbajit.primitives.records import Record

_ZERO, _ONE = Constant(0), Constant(1)
_LONGEST_TUPLE = 4096
_FAR = 1 << 62


def _number(name: str, value: Value) -> Value:
    if not is_number(value):
        hint = indexing_advice(value)
        raise error(TypeError, f"{name} needs a number, got {describe(value)}.{hint}")
    return value


def _to_python(kind: type, evaluator: Evaluator, value: Value = _ZERO) -> Value:
    if isinstance(value, Constant | Number) and (held := known(value)) is not UNKNOWN:
        try:
            return Constant(kind(held))
        except (TypeError, ValueError, OverflowError) as problem:
            raise error(type(problem), f"{problem}.") from None
    dtype = evaluator.builder.weak_type(dtypes.OF_PYTHON[kind].kind)
    number = _number(f"{kind.__name__}()", value)
    if kind is int and evaluator.options.check:
        _check_holds(evaluator, number, dtype)
    return finished(evaluator.builder, number, dtype, weak=True)


def _check_holds(evaluator: Evaluator, value: Value, dtype: DType) -> None:
    source, _ = evaluator.builder.type_of(value)
    if source.is_integer and not all(map(dtype.holds, source.limits)):
        fits = evaluator.apply(operator.eq, value, evaluator.builder.convert(value, dtype))
        message = f"This {source} does not fit {dtype}, which holds a kernel's Python integers."
        evaluator.require(evaluator.truth(fits), OverflowError, f"{message} Keep it as {source}.")


macro(int)(functools.partial(_to_python, int))
macro(float)(functools.partial(_to_python, float))


@macro(bool)
def _bool(evaluator: Evaluator, value: Value = _ZERO) -> Value:
    if isinstance(value, StubResult):
        message = f"{value.function}() has an empty body, so its result is no condition."
        raise error(TypeError, f"{message} Return True or False from it, or give it an overload.")
    if is_tuple(value):
        return Constant(bool(value.items))
    if isinstance(value, Tuple) and value.kind is range:
        return _bool(evaluator, _len(evaluator, value))
    if isinstance(value, Function | Partial):
        return Constant(True)
    if isinstance(value, Constant):
        return _to_python(bool, evaluator, value)
    return finished(evaluator.builder, _number("A condition", value), bool_, weak=True)


@macro(complex)
def _complex(evaluator: Evaluator, real: Value = _ZERO, imag: Value | None = None) -> Value:
    if imag is None:
        return _to_python(complex, evaluator, real)
    builder = evaluator.builder
    dtype = builder.weak_type("c")
    parts = tuple(builder.convert(part, dtype.real).operand for part in (real, imag))
    return finished(builder, Number(dtype, parts), dtype, weak=True)


@macro(str)
def _str(evaluator: Evaluator, value: Value) -> Value:
    if (held := known(value)) is UNKNOWN:
        raise error(
            TypeError,
            "Kernels cannot build strings from run-time values. To print one or raise with it, "
            "write an f-string.",
        )
    return Constant(str(held))


@macro(ord)
def _ord(evaluator: Evaluator, c: Value) -> Value:
    if not (isinstance(text := known(c), str | bytes) and len(text) == 1):
        raise error(TypeError, f"ord() takes one constant character, got {describe(c)}.")
    return Constant(ord(text))


@macro(len)
def _len(evaluator: Evaluator, value: Value) -> Value:
    value = evaluator.table_as_array(value)
    if isinstance(value, Array) and value.shape:
        return value.shape[0]
    if isinstance(value, Tuple) and value.kind is range:
        if (span := known(value)) is not UNKNOWN:
            return Constant(max(0, -((span.start - span.stop) // span.step)))
        return evaluator.apply(_range_length, *value.items)
    if is_tuple(value):
        return Constant(len(value.items))
    if isinstance(text := known(value), str):
        return Constant(len(text))
    raise error(TypeError, f"len() needs an array or a tuple, got {describe(value)}.")


@builtin
def _if_proven(evaluator: Evaluator, condition: Value, shortcut: Value, general: Value) -> Value:
    builder = evaluator.builder
    choices = (builder.number(value).operand for value in (shortcut, general))
    return builder.python_number(builder.if_proven(evaluator.truth(condition), *choices))


def _range_length(start: int, stop: int, step: int) -> int:
    # The ends may be further apart than a signed integer counts.
    low, high = select(step > 0, (start, stop), (stop, start))
    steps = (cast(high, uint64) - cast(low, uint64) - 1) // cast(abs(step), uint64) + 1
    length = with_weakness(cast(select(low < high, steps, 0), int64), True)
    is_near = (min(start, stop) > -_FAR) & (max(start, stop) < _FAR)
    gap = with_weakness(cast(start, int64) - stop, True)  # two constants would not wrap
    return _if_proven(is_near, max(0, -(gap // step)), length)


def python_integer(evaluator: Evaluator, value: Value, what: str) -> Value:
    if not is_integer(value, or_bool=True):
        message = f"{what} must be an integer, got {describe(value)}. Use // or int()."
        raise error(TypeError, message)
    return _to_python(int, evaluator, value)


@macro(range)
def _range(
    evaluator: Evaluator, first: Value, stop: Value | None = None, step: Value = _ONE
) -> Value:
    given = (_ZERO, first, step) if stop is None else (first, stop, step)
    bounds = tuple(python_integer(evaluator, value, "An argument of range()") for value in given)
    if known(step) == 0:
        raise error(ValueError, "The step of range() must not be zero.")
    moves = evaluator.truth(evaluator.apply(operator.ne, bounds[2], _ZERO))
    evaluator.require(moves, ValueError, "The step of range() must not be zero.")
    return Tuple(bounds, range)


@macro(slice)
def _slice(evaluator: Evaluator, *given: Value) -> Value:
    return Tuple((NONE, given[0], NONE) if len(given) == 1 else (*given, NONE)[:3], slice)


@macro(tuple)
def _tuple(evaluator: Evaluator, iterable: Value | None = None) -> Value:
    if iterable is None or (is_tuple(iterable)):
        return Tuple(iterable.items if isinstance(iterable, Tuple) else ())
    if names := field_names(iterable) if not getattr(iterable, "shape", 1) else ():
        return Tuple(tuple(evaluator.apply(operator.getitem, iterable, Constant(n)) for n in names))
    if isinstance(iterable, Array):
        extents.make_constant(evaluator, iterable.shape[:1])
    cursor, items = iteration.start(evaluator, iterable), []
    steps = iteration.steps_left(cursor)
    if steps is None or steps > _LONGEST_TUPLE:
        message = f"Cannot unpack {describe(iterable)}, as its length is not a small constant."
        raise error(TypeError, f"{message} Index it instead.")
    for _ in range(steps):
        items.append(iteration.item(evaluator, cursor))
        cursor = iteration.advance(evaluator.builder, cursor)
    return Tuple(tuple(items))


@macro(zip)
def _zip(evaluator: Evaluator, first: Value, *others: Value) -> Value:
    cursors = tuple(iteration.start(evaluator, iterable) for iterable in (first, *others))
    return iteration.one_shot(evaluator, Tuple(cursors, iteration.Zipped))


@macro(enumerate)
def _enumerate(evaluator: Evaluator, iterable: Value, start: Value = _ZERO) -> Value:
    endless = Constant(evaluator.builder.weak_type("i").limits[1])
    return _zip(evaluator, _range(evaluator, start, endless), iterable)


@macro(reversed)
def _reversed(evaluator: Evaluator, sequence: Value) -> Value:
    if isinstance(sequence, Tuple) and sequence.kind is range:
        backwards = evaluator.apply(_reversed_range, *sequence.items)
    else:
        backwards = evaluator.apply(operator.getitem, sequence, constant(slice(None, None, -1)))
    return iteration.one_shot(evaluator, iteration.start(evaluator, backwards))


def _reversed_range(start: int, stop: int, step: int) -> range:
    return range(start + (len(range(start, stop, step)) - 1) * step, start - step, -step)


@macro(isinstance)
def _isinstance(evaluator: Evaluator, value: Value, kinds: Value) -> Value:
    if isinstance(value, Number):
        python = {"b": bool, "i": int, "f": float, "c": complex}
        actual = python[value.dtype.kind] if value.weak else value.dtype.to_numpy().type
    elif kind := variants.enum_of(value):
        actual = kind
    elif isinstance(value, Tuple | Constant) and not variants.is_optional(value):
        actual = value.kind if isinstance(value, Tuple) else type(value.value)
    elif isinstance(value, Array):
        actual = np.void if field_names(value) and not value.shape else np.ndarray
    else:
        raise error(TypeError, f"isinstance() in a kernel cannot test {describe(value)}.")
    return Constant(issubclass(actual, _classes(require_known(kinds, "The class in isinstance()"))))


def _classes(given: Any) -> Any:
    if isinstance(given, tuple):
        return tuple(map(_classes, given))
    if isinstance(given, type | UnionType):
        return given
    if isinstance(given, DType | ScalarType):
        return dtypes.resolve(given).to_numpy().type
    raise error(TypeError, f"isinstance() takes a class or a tuple of classes, got {given!r}.")


def _extreme(name: str, evaluator: Evaluator, first: Value, *others: Value) -> Value:
    if is_array_like(first) and not others:
        return evaluator.apply(_extreme_item, Constant(name), first)
    values = (first, *others) if others else evaluator.apply(tuple, first).members  # type: ignore[attr-defined]
    if not values:
        raise error(ValueError, f"{name}() needs at least one value.")
    if all(is_python_number(value) and type(known(value)) is not complex for value in values):
        return Constant(getattr(builtins, name)(map(known, values)))
    return evaluator.apply(_first_extreme, Constant(name), *values)


def _first_extreme(name: str, best: Any, *others: Any) -> Any:
    for other in others:
        if isinstance(best, (tuple, str, Record)):
            best = other if (other < best if name == "min" else other > best) else best
        else:
            best, other = _clamped(name, best, other), _clamped(name, other, best)
            best = extreme(name, best, other, False)
    return best


def _extreme_item(name: str, array: Any) -> Any:
    if len(array) == 0:
        raise ValueError(name + "() needs at least one value.")
    best = array[0]
    for position in range(1, len(array)):
        best = _first_extreme(name, best, array[position])
    return best


@compile_time
def _losing_limit(name: str, weak: DType, strong: DType) -> int | None:
    """The value past which a weak integer always loses, if its own type reaches past it."""
    limit = strong.limits[name == "min"] if weak.is_integer and strong.is_integer else None
    return limit if limit is not None and weak.limits[0] < limit < weak.limits[1] else None


def _clamped(name: str, value: Any, rival: Any) -> Any:
    """Keep a Python integer that loses from wrapping into its rival's type, and so winning."""
    if is_weak(value) and not is_weak(rival):
        limit = _losing_limit(name, dtype_of(value), dtype_of(rival))
        if limit is not None:
            return extreme(name, value, limit, False)
    return value


def _accumulate(combine: Any, iterable: Any, total: Any) -> Any:
    for item in iterable:
        total = combine(total, item)
    return total


def accumulated(
    evaluator: Evaluator, name: str, combine: Any, iterable: Value, start: Value
) -> Value:
    builder = evaluator.builder
    total = evaluator.apply(_accumulate, Constant(combine), iterable, start)
    if becomes_narrow(builder, start, total):
        evaluator.warn(
            f"{name}() works in {describe(total)} here, as in NumPy, so it may overflow. "
            f"Give start= {typed_starts(builder, total)}"
        )
    return total


@macro(sum)
def _sum(evaluator: Evaluator, iterable: Value, start: Value = _ZERO) -> Value:
    return accumulated(evaluator, "sum", operator.add, iterable, start)


def _any(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110  (this is what any() compiles to)
        if item:
            return True
    return False


def _all(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


macro(min)(functools.partial(_extreme, "min"))
macro(max)(functools.partial(_extreme, "max"))
macro(abs, operator.abs)(lambda evaluator, x: evaluator.apply(absolute, _number("abs()", x)))
macro(pow)(lambda evaluator, base, exp: evaluator.apply(operator.pow, base, exp))
macro(divmod)(lambda evaluator, x, y: evaluator.apply(lambda x, y: (x // y, x % y), x, y))
macro(any)(lambda evaluator, iterable: evaluator.apply(_any, iterable))
macro(all)(lambda evaluator, iterable: evaluator.apply(_all, iterable))

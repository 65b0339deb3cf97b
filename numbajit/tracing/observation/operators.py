"""The hooks for operators, truth, iteration and `with`."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from numbajit.tracing.capture.values import ArrayTracer, Held, NumberTracer, RaggedTracer
from numbajit.tracing.observation import containers
from numbajit.tracing.observation.attributes import bound, member, special
from numbajit.tracing.observation.categories import (
    ATOM,
    CONTAINER,
    DATA,
    ITERATOR,
    NAMED,
    OBJECT,
    TRACED,
    TUPLE,
    category_of,
)
from numbajit.tracing.observation.escapes import call_unseen
from numbajit.tracing.observation.observer import Observer, outside_form
from numbajit.tracing.observation.tripwire import natively
from numbajit.tracing.ops import dispatch

_BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_UNARY = "neg pos invert abs index getitem setitem delitem contains".split()  # noqa: SIM905
# For each function, the special methods that it tries: on its first operand, and on its second.
SPECIAL_METHODS: dict[Any, tuple[tuple[str, ...], str | None]] = {
    **{getattr(operator, f"__{name}__"): ((name,), f"r{name}") for name in _BINARY},
    **{getattr(operator, f"__i{name}__"): ((f"i{name}", name), f"r{name}") for name in _BINARY},
    **{getattr(operator, name): ((name,), other) for name, other in _MIRRORED.items()},
    **{getattr(operator, name): ((name,), None) for name in _UNARY},
    **{
        function: ((function.__name__,), None)
        for function in (abs, len, iter, next, reversed, hash, repr, str, format, round)
    },
    **{function: ((function.__name__,), None) for function in (int, float, complex)},
    **{function: ((function.__name__,), None) for function in (math.floor, math.ceil, math.trunc)},
    divmod: (("divmod",), "rdivmod"),
    pow: (("pow",), "rpow"),
    ascii: ((), None),
}
# For an object whose class has no method of its own for them, these read none of its state.
_BY_IDENTITY = operator.eq, operator.ne, hash


def operate(observer: Observer, operands: tuple[Any, ...], function: Any) -> Any:
    has_data = False
    for operand in operands:
        if (category := category_of(operand)) > TRACED:
            if category != DATA:
                return _operate_on_objects(observer, operands, function)
            has_data = True
    if function is len and isinstance(operands[0], RaggedTracer):  # as a number that may vary
        return dispatch.call(operands[0]._trace, "len", None, len, operands, {})
    if function is pow and operands[2:] and TRACED in map(category_of, operands):  # with a modulus
        return dispatch.call(observer.trace, "pow()", None, pow, operands, {})
    if not has_data or function is hash:
        return function(*operands)
    return outside_form(function(*map(observer.seen, operands)))


def _operate_on_objects(observer: Observer, operands: tuple[Any, ...], function: Any) -> Any:
    if observer.trace is None:
        return function(*operands)
    first, kinds = operands[0], list(map(category_of, operands))
    if kinds[0] not in (TRACED, DATA):
        if (result := _by_special_method(observer, operands, function)) is not NotImplemented:
            return result
        if kinds[0] in (TUPLE, CONTAINER) and function in containers.OPERATIONS:
            return containers.OPERATIONS[function](observer, function, *operands)
    if TRACED in kinds or DATA in kinds:
        is_number = any(isinstance(operand, NumberTracer) for operand in operands)
        if is_number and not {TUPLE, CONTAINER}.isdisjoint(kinds) and kinds[0] != DATA:
            operands = tuple(containers.as_key(observer, x) if _is_held(x) else x for x in operands)
            return containers.natively_made(observer, function, *operands)
        if all(map(observer.is_plain, operands)):
            if kinds[0] == NAMED:  # such as a linear operator, whose method would come first
                return dispatch.call_function(observer.trace, function, operands, {})
            return outside_form(function(*map(observer.seen, operands)))
    elif all(kind in (ATOM, NAMED, TUPLE, CONTAINER) for kind in kinds):
        return containers.natively_made(observer, function, *map(observer.inspected, operands))
    elif function in _BY_IDENTITY and {*kinds} <= {ATOM, NAMED, OBJECT}:
        return natively(function, *operands)
    elif kinds[0] == ITERATOR and id(first) in observer.fresh:
        return containers.natively_made(observer, function, first, *operands[1:])
    elif kinds[0] == ITERATOR and type(first).__name__.endswith(("count", "_iterator")):
        observer.go_live(f"steps a {type(first).__name__} from outside")
        return function(*operands)
    reason = f"applies {function.__name__}() to a {type(max(operands, key=category_of)).__name__}"
    return call_unseen(observer, function, operands, {}, reason)


def _is_held(value: Any) -> bool:
    return category_of(value) == TRACED and isinstance(value, Held)


def _by_special_method(observer: Observer, operands: tuple[Any, ...], function: Any) -> Any:
    """The result of the methods that are written in Python, or NotImplemented."""
    names, mirrored = SPECIAL_METHODS[function]
    first, *others = operands
    if function in (next, iter) and others:  # the default is not the method's business
        return NotImplemented
    tries = [(first, name, others or [""] * (function is format)) for name in names]
    if mirrored and len(others) == 1:
        [second], kind = others, type(first)
        is_subclass = type(second) is not kind and isinstance(second, kind)
        tries.insert(
            0 if is_subclass and len(names) == 1 else len(tries), (second, mirrored, [first])
        )
    for owner, name, arguments in tries:
        if method := special(observer, owner, f"__{name}__"):
            if (result := observer.call(method, owner, *arguments)) is not NotImplemented:
                return result
        elif owner is first and category_of(first) != ATOM and _has_compiled(first, name):
            break
    return NotImplemented


def _has_compiled(value: Any, name: str) -> bool:
    return getattr(type(value), f"__{name}__", None) not in (None, vars(object).get(f"__{name}__"))


def truth(observer: Observer, value: Any, _: None = None) -> bool:
    category = category_of(value)
    if category <= NAMED or category == DATA or observer.trace is None:
        return bool(observer.seen(value))
    for name in ("__bool__", "__len__"):
        if method := special(observer, value, name):
            return bool(observer.call(method, value))
    if category == CONTAINER:
        observer.read_length(value)
    elif category > OBJECT and (hasattr(value, "__bool__") or hasattr(value, "__len__")):
        observer.inspected(value)
    return natively(bool, value)


def identical(observer: Observer, operands: tuple[Any, Any], is_negated: bool) -> bool:
    first, second = operands
    if all(map(_is_numpy_bool, operands)):  # there are only two
        return (bool(first) == bool(second)) != is_negated
    if first is not second and {category_of(first), category_of(second)} == {TRACED, DATA}:
        stand_in, real = sorted(operands, key=category_of)
        if stand_in._is_argument:
            observer.go_live("asks whether an argument is an array from outside")
        return (stand_in._real is real) != is_negated
    if first is not second and all(isinstance(x, ArrayTracer) and not x._views for x in operands):
        # A library call, such as `.base`, may have given an array that the body already holds.
        is_aliased = first._storage.is_aliased or second._storage.is_aliased
        if is_aliased and first._layout == second._layout:
            return (
                dispatch.call(observer.trace, "is", None, operator.is_, operands, {}) != is_negated
            )
    return (first is second) != is_negated


def _is_numpy_bool(value: Any) -> bool:
    if isinstance(value, ArrayTracer):
        return value._is_scalar and value._dtype.kind == "b"
    return type(value) is sys.modules["numpy"].bool_


def iterable(observer: Observer, value: Any, _: None = None) -> Any:
    """What to iterate over in place of a value, so that each step is seen."""
    category = category_of(value)
    if category <= TRACED or category == DATA or observer.trace is None:
        return observer.seen(value)
    if category in (TUPLE, CONTAINER) and not special(observer, value, "__iter__"):
        return unpacked(observer, value)
    if category == ITERATOR and id(value) in observer.fresh:
        return value
    if category == NAMED or not (hasattr(type(value), "__iter__") or hasattr(value, "__getitem__")):
        return value  # an enumeration, or Python's own error
    iterator = value if hasattr(type(value), "__next__") and category == ITERATOR else None
    iterator = iterator or operate(observer, (value,), iter)
    is_ours = category_of(iterator) == ITERATOR and id(iterator) in observer.fresh
    return iterator if is_ours else _steps(observer, iterator)


def _steps(observer: Observer, iterator: Any) -> Iterator[Any]:
    while True:
        try:
            yield next(iterator) if observer.trace is None else operate(observer, (iterator,), next)
        except StopIteration:
            return


def unpacked(observer: Observer, value: Any, _: None = None) -> Any:
    """Python is about to take a value's items out, without looking at them."""
    category = category_of(value)
    if category == CONTAINER:
        observer.read_contents(value)
    elif category > OBJECT:
        observer.inspected(value)
    return value


def entered(observer: Observer, manager: Any, _: None) -> tuple[Any, Callable[..., Any]]:
    """What `with` binds, and the function that ends it."""
    kind = type(manager)
    if not (hasattr(kind, "__enter__") and hasattr(kind, "__exit__")):
        raise TypeError(f"'{kind.__name__}' object does not support the context manager protocol")
    start, end = (
        functools.partial(
            _in_context,
            observer,
            bound(observer, member(observer, kind, name), manager, kind, name),
            manager,
        )
        for name in ("__enter__", "__exit__")
    )
    observer.fresh.add(id(end))
    return start(), end


def _in_context(observer: Observer, method: Any, manager: Any, *args: Any) -> Any:
    if observer.trace is None:
        return method(*args)
    if category_of(manager) == OBJECT or id(manager) in observer.modes:
        return observer.call(method, *args)
    # Each operation notes the error state that it meets, so nothing need be computed first.
    if type(manager) is sys.modules["numpy"].errstate and id(manager) in observer.fresh:
        try:
            return method(*args)
        finally:
            observer.trace.resume(False)
    reason = f"enters a {type(manager).__name__}"
    return call_unseen(observer, method, args, {}, reason)

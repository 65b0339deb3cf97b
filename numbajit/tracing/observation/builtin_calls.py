"""Calls of Python's own compiled functions and methods."""

from __future__ import annotations

import builtins
import collections
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

from numbajit.cache.guards import MISSING
from numbajit.tracing.capture import breakpoints
from numbajit.tracing.capture.values import Held
from numbajit.tracing.observation import attributes, containers, operators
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
from numbajit.tracing.observation.containers import natively_made
from numbajit.tracing.observation.escapes import call_unseen
from numbajit.tracing.observation.observer import Observer, outside_form
from numbajit.tracing.observation.operators import iterable, operate
from numbajit.tracing.observation.tripwire import natively
from numbajit.tracing.ops import dispatch, scalar_math

# Each takes the observer, the function, and then the call's own arguments.
Handler = Callable[..., Any]


def _as_operator(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not args:
        return looking(observer, function, *args, **kwargs)
    if function is next and len(args) == 2:
        return next(iter(iterable(observer, args[0])), args[1])
    return operate(observer, args, function)


def on_numbers(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Such as `float` or `math.sqrt`, whose result for a stand-in is a run-time number."""
    if any(category_of(x) in (TRACED, DATA) for x in args) and observer.is_plain(args):
        if observer.trace.open_gradients and (fusing := scalar_math.SPELLINGS.get(function)):
            return dispatch.call(observer.trace, function.__name__, fusing, function, args, kwargs)
        return dispatch.call_function(observer.trace, function, args, kwargs)
    handler = _as_operator if function in operators.SPECIAL_METHODS else looking
    return handler(observer, function, *args, **kwargs)


def looking(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of nothing but its arguments, which it may look all through."""

    def prepared(value: Any) -> Any:
        is_lazy = category_of(value) == ITERATOR
        return map(observer.inspected, iterable(observer, value)) if is_lazy else value

    if any(
        category_of(x) >= OBJECT and category_of(x) != ITERATOR for x in (*args, *kwargs.values())
    ):
        return call_unseen(observer, function, args, kwargs)
    named = {name: prepared(observer.inspected(value)) for name, value in kwargs.items()}
    return natively_made(observer, function, *map(prepared, map(observer.inspected, args)), **named)


def holding(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function that only keeps its arguments."""
    return natively_made(observer, function, *args, **kwargs)


def _iterating(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function that hands on the items of its arguments."""
    return natively_made(observer, function, *(iterable(observer, x) for x in args), **kwargs)


def _dict(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    def pairs(given: Any) -> Any:
        if isinstance(given, dict):
            return operators.unpacked(observer, given)
        if hasattr(type(given), "keys"):
            keys = iterable(observer, observer.call(attributes.load(observer, given, "keys")))
            return ((key, operate(observer, (given, key), operator.getitem)) for key in keys)
        return (iterable(observer, pair) for pair in iterable(observer, given))

    return natively_made(observer, function, *map(pairs, args), **kwargs)


def _calling_back(observer: Observer, function: Any, callback: Any, /, *args: Any) -> Any:
    """Such as `map`. The last argument of `reduce` is not iterated over."""
    followed: Any = functools.partial(observer.call, callback or bool)
    if function is not map and function is not functools.reduce:
        followed = functools.partial(_composed, operators.truth, observer, followed)
    count = 1 if function is functools.reduce else len(args)
    given = (iterable(observer, x) for x in args[:count])
    return natively_made(observer, function, followed, *given, *args[count:])


def _composed(then: Callable[..., Any], observer: Observer, first: Any, *args: Any) -> Any:
    return then(observer, first(*args))


def _with_followed_key(observer: Observer, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Through a key, items are compared as stand-ins and yet stay themselves."""
    key = kwargs.get("key")
    first = (lambda item: item) if key is None else functools.partial(observer.call, key)
    return kwargs | {"key": functools.partial(_composed, Observer.inspected, observer, first)}


def _ordering(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args = (iterable(observer, *args),) if len(args) == 1 else args
    return natively_made(observer, function, *args, **_with_followed_key(observer, kwargs))


def _testing(observer: Observer, function: Any, items: Any, /) -> Any:
    return function(operators.truth(observer, item) for item in iterable(observer, items))


def _sum(observer: Observer, function: Any, items: Any, /, start: Any = 0) -> Any:
    """Python's own adds floats more exactly than `+` does, so it gets the leading numbers."""
    numbers, rest = list[Any](), iter(iterable(observer, items))
    for item in rest:
        if category_of(item) != ATOM or category_of(start) != ATOM:
            start = operate(observer, (sum(numbers, start), item), operator.add)
            for item in rest:
                start = operate(observer, (start, item), operator.add)
            return start
        numbers.append(item)
    return sum(numbers, start)


def _on_types(observer: Observer, function: Any, value: Any, /, *others: Any) -> Any:
    if function is type and others:
        return call_unseen(observer, function, (value, *others), {})
    if category_of(value) > TRACED:
        attributes.class_of(observer, value)
    return natively(function, attributes.example_of(observer, value), *others)


def _getattr(observer: Observer, function: Any, owner: Any, name: str, /, *default: Any) -> Any:
    is_stand_in = category_of(owner) == TRACED
    if function is hasattr and is_stand_in and not attributes.may_have_own(owner, name):
        return hasattr(attributes.example_of(observer, owner), name)
    try:
        found = attributes.load(observer, owner, name)
    except AttributeError:
        if function is getattr and not default:
            raise
        return False if function is hasattr else default[0]
    return function is hasattr or found


def _setattr(observer: Observer, _: Any, owner: Any, name: str, value: Any = MISSING, /) -> None:
    attributes.store(observer, owner, name, value)


def _id(observer: Observer, function: Any, value: Any, /) -> int:
    if category_of(value) == TRACED and value._is_argument:
        observer.go_live("takes the id of an argument")
        return id(value._real)
    return id(outside_form(value))


def _print(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> None:
    is_plain = all(category_of(x) in (ATOM, TRACED, DATA) for x in args)
    if not is_plain or observer.trace.is_live or category_of(kwargs.get("file")) == OBJECT:
        call_unseen(observer, function, args, kwargs)
    else:
        observer.trace.perform(
            breakpoints.effect, (function,), tuple(map(observer.seen, args)), kwargs
        )


def _getter(observer: Observer, getter: Any, value: Any, /) -> Any:
    """A call of an `itemgetter` or an `attrgetter`."""

    def get(part: Any) -> Any:
        if isinstance(getter, operator.itemgetter):
            return operate(observer, (value, part), operator.getitem)
        return functools.reduce(
            functools.partial(attributes.load, observer), part.split("."), value
        )

    found = tuple(map(get, getter.__reduce__()[1]))
    return found if found[1:] else found[0]


def _each(handler: Handler, *functions: Any) -> dict[Any, Handler]:
    return dict.fromkeys(functions, handler)


HANDLERS: dict[Any, Handler] = {
    **_each(_as_operator, *operators.SPECIAL_METHODS),
    **_each(on_numbers, int, float, complex, math.floor, math.ceil, math.trunc),
    **_each(looking, range, set, frozenset, chr, ord, bin, hex, oct, issubclass, math.prod),
    **_each(looking, itertools.count, operator.itemgetter, operator.attrgetter),
    **_each(holding, slice, object, functools.partial, types.SimpleNamespace, itertools.repeat),
    **_each(holding, types.MethodType, staticmethod, classmethod, property),
    **_each(_iterating, list, tuple, zip, enumerate, collections.deque, itertools.chain),
    **_each(_iterating, itertools.islice, itertools.product, itertools.zip_longest),
    **_each(_iterating, itertools.pairwise, itertools.cycle, itertools.combinations),
    **_each(_iterating, itertools.permutations),
    **_each(_dict, dict, collections.OrderedDict),
    **_each(_calling_back, map, filter, functools.reduce, itertools.takewhile, itertools.dropwhile),
    **_each(_ordering, min, max, sorted),
    **_each(_testing, any, all),
    **_each(_on_types, isinstance, type, callable),
    **_each(_getattr, getattr, hasattr),
    **_each(_setattr, setattr, delattr),
    **_each(
        lambda observer, _, value=False, /: operators.truth(observer, value), bool, operator.truth
    ),
    vars: lambda observer, _, owner, /: attributes.load(observer, owner, "__dict__"),
    sum: _sum,
    id: _id,
    builtins.print: _print,
}
# For a callable of one of these types.
BY_TYPE: dict[type, Handler] = _each(_getter, operator.itemgetter, operator.attrgetter)


def call_method(observer: Observer, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`method` is compiled and unbound."""
    name, category = method.__name__, category_of(owner)
    if name == "__getattribute__" and category in (OBJECT, CONTAINER, TUPLE):
        return attributes.of_instance(observer, owner, *args)
    if name in ("__setattr__", "__delattr__") and category in (OBJECT, CONTAINER, NAMED):
        return attributes.assign(observer, owner, args[0], (*args, MISSING)[1], method)
    if category in (CONTAINER, TUPLE) and method.__objclass__ is not object:
        kwargs = _with_followed_key(observer, kwargs) if name == "sort" else kwargs
        return containers.call_method(observer, method, name, (owner, *args), kwargs)
    if category == ATOM or (category == TRACED and isinstance(owner, Held)):
        return looking(observer, method, containers.as_key(observer, owner), *args, **kwargs)
    if not observer.is_outside(owner) and (category == ITERATOR or name == "__init__"):
        return natively_made(observer, method, owner, *args, **kwargs)
    return call_unseen(observer, method, (owner, *args), kwargs)

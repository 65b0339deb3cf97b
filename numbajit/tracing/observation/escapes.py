"""Gives real values to whatever leaves the trace: a result, a stored value, an unseen call."""

from __future__ import annotations

import functools
import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, GeneratorType
from typing import Any

from numbajit import pytree
from numbajit.errors import caller, error
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.observation.categories import (
    ATOM,
    CONTAINER,
    DATA,
    ITERATOR,
    TRACED,
    TUPLE,
    base_of,
    category_of,
    items_of,
    refill,
    wrapped_by,
)
from numbajit.tracing.observation.observer import Call, Observer, are_same, parts_of
from numbajit.tracing.ops.stand_ins import BoundMethod

# A container from outside gets stand-ins only through a store, which is noted. Only a short one may
# be the body's own without our knowing, as the list of `a, *rest = ...` is.
_MOST_SEARCHED = 256


class _Replacement:
    """Replaces the stand-ins that some values lead to, in place wherever that is possible."""

    def __init__(
        self, observer: Observer, replace: Callable[[Any], Any], originals: dict[int, Any]
    ) -> None:
        self._observer, self._replace, self._originals = observer, replace, originals
        self.visited: dict[int, Any] = {}

    def everywhere(self, value: Any) -> Any:
        for container in self._observer.changed.values():
            self._in_container(container)
        for (holder, name, stored, read, _), put in self._observer.stores.values():
            if read(holder, name) is stored and (new := self.of(stored)) is not stored:
                put(holder, name, new)
        return self.of(value)

    def of(self, value: Any) -> Any:
        category, kind = category_of(value), type(value)
        if kind is BoundMethod:
            return functools.partial(value.real, *self.of(value.leading))
        if kind is not frozenset:
            for wrapped in wrapped_by(value):
                self.of(wrapped)
        elif len(value) <= _MOST_SEARCHED:
            new = tuple(map(self.of, old := wrapped_by(value)))
            return value if are_same(old, new) else frozenset(new)
        if category <= TRACED or category == DATA:
            return self._replace(value) if category == TRACED else value
        if category == TUPLE:
            if are_same(old := parts_of(value), new := tuple(map(self.of, old))):
                return value
            return slice(*new) if kind is slice else pytree.like(value, new)
        is_fresh = id(value) in self._observer.fresh
        if category == ITERATOR and is_fresh and id(value) not in self.visited:
            self.visited[id(value)] = value
            return self._iterator(value)
        if id(value) not in self.visited and (is_fresh or category == CONTAINER):
            self.visited[id(value)] = value
            if category == CONTAINER and (
                is_fresh or base_of(value).__len__(value) <= _MOST_SEARCHED
            ):
                self._in_container(value)
            if is_fresh and kind not in (list, dict):
                self._in_object(value)
        return self._originals.get(id(value), value)

    def _iterator(self, value: Any) -> Any:
        """One that holds stand-ins in a tuple is made anew, as pickle would make it."""
        if type(value) is GeneratorType:  # its variables cannot be set
            self.of(tuple(inspect.getgeneratorlocals(value).values()))
            return value
        # What it steps through is the body's too: an iterator from outside would have been wrapped.
        for each in gc.get_referents(value):
            parts = each if type(each) is tuple else (each,)
            self._observer.fresh.update(id(part) for part in parts if category_of(part) == ITERATOR)
        if type(value).__module__ != "builtins" or "dict" in type(value).__name__:
            self.of(tuple(gc.get_referents(value)))
        elif (parts := self.of(old := value.__reduce__())) is not old:
            value = parts[0](*parts[1])
            if parts[2:]:
                value.__setstate__(parts[2])
        return value

    def _in_container(self, container: Any) -> None:
        old, base = items_of(container), base_of(container)
        if are_same(old, new := tuple(map(self.of, old))):
            return
        count = len(old) // 2 if issubclass(base, dict) else 0
        if base is set or not are_same(old[:count], new[:count]):
            refill(container, new)
            return
        # One item at a time, as the body may be iterating over it.
        for key, item in zip(old[:count] or range(len(old)), new[count:], strict=True):
            base.__setitem__(container, key, item)

    def _in_object(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self.of(value.__closure__)
            self.of(value.__kwdefaults__)
            value.__defaults__ = self.of(value.__defaults__)
        elif kind is functools.partial:
            value.__setstate__(self.of(value.__reduce__()[2]))
        elif kind.__dictoffset__:
            self._in_container(object.__getattribute__(value, "__dict__"))
        for slot in slots_of(kind):
            try:
                old = slot.__get__(value)
            except (AttributeError, ValueError):  # it is empty
                continue
            if (new := self.of(old)) is not old:
                slot.__set__(value, new)


def slots_of(kind: type) -> list[Any]:
    """The descriptors of what a class's objects hold outside their dicts."""
    if kind is CellType or issubclass(kind, BaseException):
        return [vars(kind)["cell_contents"] if kind is CellType else vars(BaseException)["args"]]
    members = (vars(base).values() for base in kind.__mro__ if "__slots__" in vars(base))
    return [each for own in members for each in own if type(each).__name__ == "member_descriptor"]


def settled(observer: Observer, value: Any, is_last: bool = False) -> Any:
    """`value`, with real values for the stand-ins in it and in all that the body has stored."""
    trace, found = observer.trace, dict[int, Any]()
    fetch = trace.finished if is_last else trace.exposed
    if not (observer.stores or observer.changed) and category_of(value) == TRACED:
        return fetch((value,))[0]
    search = _Replacement(observer, lambda leaf: found.setdefault(id(leaf), leaf), {})
    search.everywhere(value)
    if observer.futile and not is_last:
        fetch = functools.partial(map, trace.real)
    real = dict(zip(found, fetch(tuple(found.values())), strict=True))
    if (originals := observer.originals if is_last else {}) or real:
        value = _Replacement(observer, lambda leaf: real[id(leaf)], originals).everywhere(value)
    observer.fresh -= search.visited.keys() - observer.originals.keys()
    observer.stores.clear()
    observer.changed.clear()
    return value


def unseen(observer: Observer, function: Any, args: Any, kwargs: Any, what: str = "") -> Call:
    """Prepare a call of code that cannot be followed: all is as the plain function would have it.

    The body's own frame makes the call, as a logger or `DataFrame.query` looks at its caller.
    """
    if observer.trace is None:
        return function, args, kwargs
    observer.go_live(what or f"calls {described(function)}, which cannot be seen through")
    arrays = [x for x in args if category_of(x) == TRACED and isinstance(x, ArrayTracer)]
    given = function, tuple(_yielding_real_values(observer, x) for x in args), kwargs
    observer.fresh.add(id(kwargs))
    call = settled(observer, given)
    if not observer.futile:
        observer.on_return = functools.partial(_returned, observer, function, arrays)
    return call


def call_unseen(observer: Observer, function: Any, args: Any, kwargs: Any, what: str = "") -> Any:
    function, args, kwargs = unseen(observer, function, args, kwargs, what)
    return observer.returned(function(*args, **kwargs))


def call_reshaping(
    observer: Observer, function: Any, args: Any, kwargs: Any, arrays: Sequence[Any], means: str
) -> Any:
    """Call something that may give some arrays among its arguments other shapes or other memory."""
    stand_ins = tuple(map(observer.seen, arrays))
    observer.go_live(f"changes an array by {means}")
    real, args, keywords = settled(observer, (stand_ins, args, tuple(kwargs.items())))
    for stand_in in stand_ins:
        observer.trace.forget(stand_in)
    try:
        return call_unseen(observer, function, args, dict(keywords))
    finally:
        for stand_in, array in zip(stand_ins, real, strict=True):
            observer.trace.renew(stand_in, array)


def _returned(observer: Observer, function: Any, arrays: list[ArrayTracer], result: Any) -> None:
    if any(tuple(x._real.shape) != x._shape for x in arrays if x._real is not None):
        message = f"{described(function)} changes an array's shape in place, which jit cannot"
        raise error(TypeError, f"{message} follow. Make a new array.", caller())
    parts = parts_of(result) if category_of(result) in (TUPLE, CONTAINER) else (result,)
    observer.trace.resume(any(category_of(part) == DATA for part in parts[:_MOST_SEARCHED]))


def _yielding_real_values(observer: Observer, value: Any) -> Any:
    """An iterator that the body has made may compute its items as it goes."""
    if category_of(value) != ITERATOR or observer.is_outside(value):
        return value
    if type(value) is not GeneratorType and not hasattr(value, "__next__"):
        return value if all(category_of(item) == ATOM for item in value) else list(value)
    return _settled_items(observer, value)


def _settled_items(observer: Observer, items: Any) -> Iterator[Any]:
    on_return = observer.on_return
    for item in items:
        item, observer.on_return = settled(observer, item), on_return  # its own calls have ended
        yield item
    observer.on_return = on_return


def described(function: Any) -> str:
    name = getattr(function, "__qualname__", None)
    return f"{name}()" if isinstance(name, str) else f"a {type(function).__name__}"

"""Operations on tuples, lists, dicts, sets and deques, each with the least guard that covers it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from numbajit.cache.guards import MISSING, Guard, item_of
from numbajit.tracing.capture.values import ArrayTracer, NumberTracer
from numbajit.tracing.observation.categories import (
    ATOM,
    CONTAINER,
    TRACED,
    TUPLE,
    base_of,
    category_of,
)
from numbajit.tracing.observation.observer import Observer, Store, outside_form, parts_of
from numbajit.tracing.observation.tripwire import natively

_CHANGING = {"append", "appendleft", "extend", "extendleft", "insert", "pop", "popleft", "popitem"}
_CHANGING |= {"remove", "discard", "add", "clear", "sort", "reverse", "rotate", "update"}
_CHANGING |= {"setdefault", "move_to_end", "__init__", "__setitem__", "__delitem__"}
_CHANGING |= {"__iadd__", "__imul__", "__ior__", "__iand__", "__isub__", "__ixor__"}
# These move items about without looking at them.
_BLIND = {"append", "appendleft", "extend", "extendleft", "insert", "pop", "popleft", "popitem"}
_BLIND |= {"clear", "reverse", "rotate", "copy", "keys", "values", "items", "update", "setdefault"}
_BLIND |= {"get", "move_to_end", "__init__", "__setitem__", "__delitem__", "__getitem__"}
_BLIND |= {"__len__", "__iter__", "__reversed__"}
_BY_KEY = "get", "pop", "setdefault", "move_to_end", "__getitem__", "__setitem__", "__delitem__"


def natively_made(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of Python's own functions. A result that nothing else refers to is the body's."""
    result = natively(function, *args, **kwargs)
    if category_of(result) > TUPLE and sys.getrefcount(result) <= 2:  # the name, and the argument
        observer.fresh.add(id(result))
    return result


def as_key(observer: Observer, key: Any) -> Any:
    """A key, an index or a count as the plain function has it."""
    category = category_of(key)
    if category == TRACED and isinstance(key, NumberTracer):
        return observer.trace.value_of("index", key)
    if category == TUPLE and type(key) in (tuple, slice):
        parts = [as_key(observer, part) for part in parts_of(key)]
        return slice(*parts) if type(key) is slice else tuple(parts)
    return outside_form(key)


def _key_for(observer: Observer, container: Any, key: Any) -> Any:
    key = as_key(observer, key)
    if not isinstance(container, dict | set):
        return observer.inspected(key)
    if isinstance(key, ArrayTracer) and key._is_scalar:
        return key._trace.value_of("key", key)
    if category_of(key) == TRACED and key._real is not None and observer.is_outside(container):
        observer.go_live("looks an argument up by its identity")
        return key._real
    return key


def _entry(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return dict.get(container, key, MISSING)
    base = base_of(container)
    size = base.__len__(container)
    return base.__getitem__(container, key) if -size <= key < size else MISSING


def _put(container: Any, key: Any, value: Any) -> None:
    base = base_of(container)
    if value is not MISSING:
        base.__setitem__(container, key, value)
    elif _entry(container, key) is not MISSING:
        base.__delitem__(container, key)


def _reader(observer: Observer, container: Any, key: Any) -> Callable[[Any, Any], Any] | None:
    """What reads one item by itself, if anything does."""
    if isinstance(container, dict):
        is_usable = observer.is_constant(key) and type(key).__hash__ is not None
        return (item_of if type(container) is dict else _entry) if is_usable else None
    is_position = type(key) is int and not isinstance(container, set)
    return _entry if is_position and not observer.is_log(container) else None


def _read_item(observer: Observer, container: Any, key: Any) -> None:
    if observer.is_watched(container) and category_of(container) == CONTAINER:
        if read := _reader(observer, container, key):
            observer.read(container, key, read)
        else:
            observer.read_contents(container)


def _get_item(observer: Observer, function: Any, container: Any, key: Any) -> Any:
    _read_item(observer, container, key := _key_for(observer, container, key))
    if hasattr(type(container), "__missing__") and _entry(container, key) is MISSING:
        _changing(observer, container)
    return natively_made(observer, function, container, key)


def _set_item(observer: Observer, function: Any, container: Any, key: Any, *value: Any) -> None:
    """Without a value, it deletes."""
    key, value = _key_for(observer, container, key), tuple(map(outside_form, value))
    if type(key) is slice and value:
        value = (observer.call(list, *value),)
    if category_of(container) == CONTAINER and observer.is_outside(container):
        read = _reader(observer, container, key)
        if read and (isinstance(container, dict) or value):
            place = Guard(container, key, (*value, MISSING)[0], read)
            observer.write(place, _put, f"an item of a {type(container).__name__}")
        else:
            _changing(observer, container)
    natively(function, container, key, *value)


def _changing(observer: Observer, container: Any) -> None:
    if observer.is_outside(container):
        observer.change(container)
        observer.changed[id(container)] = container


def _contains(observer: Observer, function: Any, container: Any, item: Any) -> Any:
    if not isinstance(container, dict | set):
        return natively(function, observer.inspected(container), observer.inspected(item))
    _read_item(observer, container, key := _key_for(observer, container, item))
    return natively(function, container, key)


def _length(observer: Observer, function: Any, container: Any) -> int:
    if category_of(container) == CONTAINER:
        observer.read_length(container)
    return len(container)


def _blindly(observer: Observer, function: Any, container: Any, *others: Any) -> Any:
    """An operation that takes items out of containers, or joins some."""
    is_in_place = function in _IN_PLACE and category_of(container) == CONTAINER
    if is_in_place and function is operator.iadd:
        others = (observer.call(list, *others),)
    operands = container, *(as_key(observer, other) for other in others)
    for operand in operands:
        if category_of(operand) == CONTAINER:
            observer.read_contents(operand)
    if is_in_place:
        _changing(observer, container)
    if any(category_of(x) not in (ATOM, TUPLE, CONTAINER) for x in operands):
        operands = tuple(map(observer.inspected, operands))
    return natively_made(observer, function, *operands)


_IN_PLACE = operator.iadd, operator.imul, operator.ior, operator.iand, operator.isub, operator.ixor
OPERATIONS: dict[Any, Callable[..., Any]] = {
    operator.getitem: _get_item,
    operator.setitem: _set_item,
    operator.delitem: _set_item,
    operator.contains: _contains,
    len: _length,
    **dict.fromkeys((iter, reversed, operator.add, operator.mul, operator.or_), _blindly),
    **dict.fromkeys(_IN_PLACE, _blindly),
}


def call_method(observer: Observer, method: Any, name: str, args: Any, kwargs: Any) -> Any:
    """`method` is compiled and unbound, so the container is the first argument."""
    container, *args = args
    is_dict = isinstance(container, dict)
    if name in ("__setitem__", "__delitem__") and len(args) == 1 + (name == "__setitem__"):
        return _set_item(observer, method, container, *args)
    if args and (name in _BY_KEY or name == "__contains__") and is_dict:
        _read_item(observer, container, key := _key_for(observer, container, args[0]))
        is_absent = _entry(container, key) is MISSING
        if name in ("get", "__contains__", "pop" if is_absent else "setdefault"):
            return natively(method, container, key, *args[1:], **kwargs)
        args[0] = key
    if name == "append" and observer.is_outside(container) and len(args) == 1:
        return _append(observer, container, outside_form(args[0]))
    if name in ("extend", "extendleft", "update", "__init__"):
        args = [observer.call(dict if is_dict else list, each) for each in args[:1]] + args[1:]
    if name not in _BLIND:
        observer.inspected(container)
        args = [observer.inspected(as_key(observer, each)) for each in args]
    if category_of(container) == CONTAINER:
        observer.read_contents(container)
        if name in _CHANGING or name.endswith("_update"):
            _changing(observer, container)
    return natively_made(observer, method, container, *args, **kwargs)


def _append(observer: Observer, container: Any, value: Any) -> None:
    """A list that gets constants, and is never read, is a log, which a replay may leave out."""
    observer.change(container, is_log_entry=observer.is_constant(value))
    base_of(container).append(container, value)
    if category_of(value) == ATOM:
        return
    if isinstance(container, list):
        place = Guard(container, list.__len__(container) - 1, value, _entry)
        observer.stores[place.key] = Store(place, _put)
    else:
        observer.changed[id(container)] = container

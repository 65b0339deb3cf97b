"""Python's builtins that take an iterable, for lists, generators and values of several types."""

from __future__ import annotations

import math
import operator
from typing import Any

from numbajit.dataframe.language import containers, dicts
from numbajit.dataframe.language.containers import ABSENT, Set, each, is_a, is_absent
from numbajit.errors import error
from numbajit.primitives.records import staged

FOLLOWS_DIALECT = True


def _any(iterable: Any) -> bool:
    found = False

    def take(item: Any) -> bool:
        nonlocal found
        found = bool(item)
        return found

    each(iterable, take)
    return found


def _all(iterable: Any) -> bool:
    holds = True

    def take(item: Any) -> bool:
        nonlocal holds
        holds = bool(item)
        return not holds

    each(iterable, take)
    return holds


def _folded(combine: Any, iterable: Any, total: Any) -> Any:
    def take(item: Any) -> bool:
        nonlocal total
        total = combine(total, item)
        return False

    each(iterable, take)
    return total


def _sum(iterable: Any, start: Any = 0) -> Any:
    return _folded(operator.add, iterable, start)


def _product(iterable: Any, *, start: Any = 1) -> Any:
    return _folded(operator.mul, iterable, start)


def _extreme(beats: Any, given: tuple[Any, ...], key: Any, default: Any) -> Any:
    items = given
    if len(given) == 1:
        items = (given[0] if is_a(given[0], Set) else containers.to_list(given[0]))._items
    if len(items) == 0:
        if is_absent(default):
            raise ValueError("min() and max() need at least one value.")
        return default
    best = items[0]
    record = None if key is None else key(best)
    for item in items[1:]:
        if key is None:
            best = item if beats(item, best) else best
        elif beats(score := key(item), record):
            best, record = item, score
    return best


def _min(*given: Any, key: Any = None, default: Any = ABSENT) -> Any:
    return _extreme(operator.lt, given, key, default)


def _max(*given: Any, key: Any = None, default: Any = ABSENT) -> Any:
    return _extreme(operator.gt, given, key, default)


@staged
def _require_generator(value: Any) -> None:
    if not isinstance(value, containers.Generator):
        raise error(TypeError, "In a udf, next() takes a generator or an iter() that it has made.")


def _next(generator: Any, default: Any = ABSENT) -> Any:
    _require_generator(generator)
    found = []

    def take(item: Any) -> bool:
        found.append(item)
        return True

    generator._produce(take)
    if found:
        return found[0]
    if is_absent(default):
        raise StopIteration
    return default


def _iter(iterable: Any) -> Any:
    return (item for item in iterable)


def _map(function: Any, *iterables: Any) -> Any:
    return (function(*items) for items in zip(*iterables))  # noqa: B905


def _filter(function: Any, iterable: Any) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


def _reversed(sequence: Any) -> Any:
    return _iter(containers.to_list(sequence)[::-1])


# The language has these too, for tuples of numbers of one type.
GENERALISED: dict[Any, Any] = {any: _any, all: _all, sum: _sum, min: _min, max: _max}
GENERALISED |= {math.prod: _product, reversed: _reversed, tuple: containers.to_tuple}
ADDED: dict[Any, Any] = {next: _next, iter: _iter, map: _map, filter: _filter}
ADDED |= {list: containers.to_list, set: containers.to_set, frozenset: containers.to_set}
ADDED |= {dict: dicts.to_dict, sorted: containers.to_sorted}

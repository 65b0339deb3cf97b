"""Values nested in lists, tuples, dicts and slices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from numbajit.request import constant_key


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same nest, with a function applied to each leaf."""
    kind: Any = type(value)  # a proxy passes `isinstance`, and is a leaf
    if issubclass(kind, tuple | list):
        items = [mapped(function, item) for item in value]
        return tuple.__new__(kind, items) if hasattr(kind, "_make") else kind(items)
    if issubclass(kind, dict):
        copy = value.copy()
        copy.update((key, mapped(function, item)) for key, item in value.items())
        return copy
    if kind is slice:
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves(value: Any) -> Iterator[Any]:
    if issubclass(type(value), tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif type(value) is slice:
        yield from leaves((value.start, value.stop, value.step))
    else:
        yield value


class Describers(dict[type, Callable[[Any], Any] | None]):
    """For each type of leaf that varies between calls, a function that gives its part of a key."""

    def __init__(self, describer_for: Callable[[Any], Callable[[Any], Any] | None]) -> None:
        self._describer_for = describer_for

    def key(self, value: Any, found: list[Any]) -> Any:
        """Equal for two nests that differ only in such leaves' contents. They go into `found`."""
        kind = type(value)
        if describe := self.get(kind):
            found.append(value)
            return describe(value)
        if isinstance(value, tuple | list):
            return kind, *[self.key(item, found) for item in value]
        if isinstance(value, dict):
            return kind, *[(name, self.key(item, found)) for name, item in value.items()]
        if kind is slice:
            return kind, self.key((value.start, value.stop, value.step), found)
        if kind not in self:
            self[kind] = self._describer_for(value)
            return self.key(value, found)
        return constant_key(value)


class Hole:
    """A place in a nest that is filled from the slots of a call."""

    __slots__ = ("fetch",)

    def __init__(self, fetch: Callable[[dict[int, Any]], Any]) -> None:
        self.fetch = fetch


def filler(template: Any) -> Callable[[dict[int, Any]], Any]:
    """A function from a call's slots to the nest with its holes filled."""
    if isinstance(template, Hole):
        return template.fetch
    if type(template) in (tuple, list):
        kind, parts = type(template), list(map(filler, template))
        return lambda values: kind([part(values) for part in parts])
    if not isinstance(template, tuple | list | dict | slice):
        return lambda values: template
    return lambda values: mapped(lambda x: x.fetch(values) if isinstance(x, Hole) else x, template)

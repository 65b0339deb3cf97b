"""Values nested in lists, tuples, dicts and slices."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numbajit.memo import remember
from numbajit.request import constant_key

# These packages' objects are equal only if they act alike.
_OF_VALUES = "numbajit", "numpy", "jax", "jaxlib", "fractions", "pathlib"
# A list of this many arrays is worth one test of them all. So many such tests are kept.
_LONG, _MOST_LONG, _MOST_ALIKE = 16, 64, 8


def is_node(value: Any) -> bool:
    """A subclass's object that has attributes of its own is a leaf, as a copy would lose them."""
    kind = type(value)
    if kind is tuple or kind is list or kind is dict:
        return True
    return issubclass(kind, (tuple, list, dict)) and not (kind.__dictoffset__ and vars(value))


def like(value: Any, items: Iterable[Any]) -> Any:
    """A tuple or list of the same class, with other items."""
    kind: Any = type(value)
    return tuple.__new__(kind, items) if hasattr(kind, "_make") else kind(list(items))


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same pytree, with a function applied to each leaf."""
    if not is_node(value):
        if type(value) is slice:
            return slice(*mapped(function, (value.start, value.stop, value.step)))
        return function(value)
    if not issubclass(type(value), dict):
        return like(value, [mapped(function, item) for item in value])
    made = value.copy() if type(value) is dict else copy.copy(value)
    made.update((key, mapped(function, item)) for key, item in value.items())
    return made


def leaves(value: Any) -> Iterator[Any]:
    if is_node(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif type(value) is slice:
        yield from leaves((value.start, value.stop, value.step))
    else:
        yield value


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each of `leaves`, after an expression for it, such as `layers[0]['bias']`."""
    if is_node(value):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for position, (key, item) in enumerate(items):
            # Another kind of key, such as a tensor, may be long or slow to print.
            label = key if type(key) in (str, int) else position
            yield from named_leaves(f"{name}[{label!r}]", item)
    else:
        yield from ((name, leaf) for leaf in leaves(value))


class Describers(dict[type, Callable[[Any], Any] | None]):
    """For each type of leaf that varies between calls, a function that gives its part of a key."""

    def __init__(
        self,
        describer_for: Callable[[Any], Callable[[Any], Any] | None],
        matcher_for: Callable[[Sequence[Any]], Callable[..., bool] | None] = lambda leaves: None,
    ) -> None:
        """`matcher_for` may give a quick test that other leaves are described as these are."""
        self._describer_for, self._matcher_for = describer_for, matcher_for
        # By their lengths and first leaves: long lists' tests and keys.
        self._long: dict[Any, list[tuple[Callable[..., bool], Any]]] = {}

    def key(self, value: Any, found: list[Any]) -> Any:
        """Equal for pytrees that differ only in such leaves' contents. They go into `found`."""
        kind = type(value)
        if kind is tuple and len(value) < _LONG:  # a call's arguments: this saves a call for each
            parts: list[Any] = [kind]
            for item in value:
                if describe := self.get(type(item)):
                    found.append(item)
                parts.append(describe(item) if describe else self.key(item, found))
            return tuple(parts)
        if describe := self.get(kind):
            found.append(value)
            return describe(value)
        if is_node(value):
            if isinstance(value, dict):
                if len(value) >= _LONG and (key := self._long_key([*value.values()], found)):
                    return kind, (*value,), (*map(type, value),), key
                items = value.items()
                return kind, *[(k, type(k), self.key(item, found)) for k, item in items]
            if len(value) >= _LONG and (key := self._long_key(value, found)):
                return kind, key
            return kind, *[self.key(item, found) for item in value]
        if kind is slice:
            return kind, self.key((value.start, value.stop, value.step), found)
        if kind not in self:
            self[kind] = self._describer_for(value)
            return self.key(value, found)
        return (kind, id(value)) if is_keyed_by_id(value) else _leaf_key(value)

    def _long_key(self, items: Sequence[Any], found: list[Any]) -> Any:
        """For a model's parameters, say. None unless the first item is a leaf that varies."""
        if type(items[0]) not in self and not is_node(items[0]):
            self.key(items[0], [])
        if not (describe := self.get(type(items[0]))):
            return None
        alike = self._long.get(rough := (len(items), describe(items[0])), [])
        for matches, key in alike:
            if matches(*items):
                found += items
                return key
        key = frozenset([tuple([self.key(item, found) for item in items])])  # it keeps its hash
        # Making a test takes longer than making a key, so none takes another's place.
        if len(alike) < _MOST_ALIKE and (test := self._matcher_for(items)):
            remember(self._long, rough, [(test, key), *alike], _MOST_LONG)
        return key


def is_keyed_by_id(value: Any) -> bool:
    """Equal objects may differ in what is read of them, so most count only as themselves.

    Whoever keeps such a key must drop it before the object goes.
    """
    return _has_state(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _has_state(kind: Any) -> bool:
    is_librarys = kind.__module__.partition(".")[0] in _OF_VALUES
    if is_librarys or _is_frozen(kind) or issubclass(kind, type | enum.Enum):
        return False
    return kind.__hash__ is None or bool(kind.__dictoffset__) or hasattr(kind, "__slots__")


def _is_frozen(kind: Any) -> bool:
    return getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def _leaf_key(value: Any) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return kind, value
    if kind is tuple:
        return kind, *map(_leaf_key, value)
    if _is_frozen(kind):
        fields = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)
        }
        parts = fields | getattr(value, "__dict__", {})
        return kind, *[(name, _leaf_key(part)) for name, part in parts.items()]
    return (
        _Identity(value) if kind.__hash__ is None or is_keyed_by_id(value) else constant_key(value)
    )


class _Identity:
    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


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
        if kind is tuple and len(parts) == 1:  # the usual calls, in a third of the time
            [only] = parts
            return lambda values: (only(values),)
        if kind is tuple and len(parts) == 2:
            first, second = parts
            return lambda values: (first(values), second(values))
        return lambda values: kind([part(values) for part in parts])
    if not is_node(template) and type(template) is not slice:
        return lambda values: template
    return lambda values: mapped(lambda x: x.fetch(values) if isinstance(x, Hole) else x, template)

"""The lists, sets and generators that a function makes. They are written in the dialect."""

from __future__ import annotations

import itertools
from typing import Any

from numbajit.cache.tables import SERIES
from numbajit.dataframe.language import storage
from numbajit.dataframe.language.identity import are_equal_keys, has_other_nan, is_same_item, search
from numbajit.dataframe.language.nulls import is_number
from numbajit.dataframe.language.storage import Stored
from numbajit.dataframe.language.strings import String, is_constant
from numbajit.dataframe.language.unions import name_of_blank, takes_unions
from numbajit.errors import error
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import Changed, Record, Symbol, emit, staged

FOLLOWS_DIALECT = True
_IDENTITIES = itertools.count(1)


class _NotGiven:
    """The default of a parameter for which None is a value like any other."""


ABSENT: Any = _NotGiven()


@takes_unions
@staged
def is_a(value: Any, kinds: Any) -> bool:
    """Whether a value is one of our records, which the dialect's `isinstance` does not tell."""
    return isinstance(value, kinds)


@takes_unions
@staged
def is_absent(value: Any) -> bool:
    return value is ABSENT


@staged
def new_identity() -> int:
    return next(_IDENTITIES)


def call(function: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
    """Call a function as the user's code would, so that a builtin has its meaning here."""
    return function(*arguments, **keywords)


class Generator(Record):
    # Takes a consumer, and calls that with each item until it returns True.
    _produce: Any

    def _sequence(self) -> Any:
        return to_list(self)._items

    def __contains__(self, item: Any) -> bool:
        return any(is_same_item(candidate, item) for candidate in self)  # type: ignore[attr-defined]


def each(iterable: Any, consumer: Any) -> None:
    """Call `consumer` with each item until it returns True. A generator needs no memory so."""
    if is_a(iterable, Generator):
        iterable._produce(consumer)
        return
    for item in iterable._items if is_a(iterable, Set) else iterable:
        if consumer(item):
            return


def item_at(items: tuple[Any, ...], index: Any) -> Any:
    """An item of a tuple at a run-time index, which keeps its type."""
    for position, item in enumerate(items):
        if index == position or index == position - len(items):
            return item
    raise IndexError(f"Index {index} is out of range for a size of {len(items)}.")


def _appended(items: Any, item: Any) -> Any:
    return items.appended(item) if is_a(items, Stored) else items + (item,)  # noqa: RUF005


def _extended(items: Any, iterable: Any) -> Any:
    def take(item: Any) -> bool:
        nonlocal items
        items = List(_appended(items._items, item), 0)
        return False

    if is_a(items, tuple) and is_a(iterable, tuple):
        return items + iterable
    if is_a(iterable, Set):
        iterable._sequence()
    items = List(items, 0)  # as a tuple, it could not change its length in a loop
    each(iterable, take)
    return items._items


def _shared(items: Any) -> Any:
    return items.shared() if is_a(items, Stored) else items


class _Items(Record):
    _holds_values = True
    # A tuple, or a `Stored` once the length depends on the run.
    _items: Any
    _identity: int

    def __len__(self) -> int:
        return len(self._items)

    def __bool__(self) -> bool:
        return len(self._items) > 0


class List(_Items):
    _is_list = True

    def _sequence(self) -> Any:
        return self._items

    def _with(self, items: Any, result: Any = None) -> Changed:
        return Changed(List(items, self._identity), result)

    def __getitem__(self, index: Any) -> Any:
        found = self._items[index]
        return List(found, new_identity()) if is_a(index, slice) else found

    def __setitem__(self, index: int, item: Any) -> Changed:
        self._items[index]
        rest = self._items[index:][1:]
        return self._with(_extended(_appended(self._items[:index], item), rest))

    def __contains__(self, item: Any) -> bool:
        return search(self._items, item)

    def __add__(self, other: Any) -> Any:
        if not _is_list(other):
            return NotImplemented
        return List(_extended(_shared(self._items), other), new_identity())

    def __radd__(self, other: Any) -> Any:
        return to_list(other) + self if _is_list(other) else NotImplemented

    def __mul__(self, times: int) -> Any:
        if is_a(times, Record):
            return NotImplemented
        return [item for _ in range(times) for item in self._items]

    __rmul__ = __mul__

    def __eq__(self, other: Any) -> Any:
        if not _is_list(other):
            return False
        pairs = zip(self._items, other)  # noqa: B905
        return len(self) == len(other) and all(is_same_item(a, b) for a, b in pairs)

    def append(self, item: Any) -> Changed:
        return self._with(_appended(self._items, item))

    def extend(self, iterable: Any) -> Changed:
        return self._with(_extended(self._items, iterable))

    def insert(self, index: int, item: Any) -> Changed:
        return self._with(_extended(_appended(self._items[:index], item), self._items[index:]))

    def pop(self, index: int = -1) -> Changed:
        item = self._items[index]
        return self._with(_extended(self._items[:index], self._items[index:][1:]), item)

    def remove(self, item: Any) -> Changed:
        position, items = self.index(item), storage.stored(self._items)
        return self._with(_extended(items[:position], items[position + 1 :]))

    def reverse(self) -> Changed:
        return self._with(self._items[::-1])

    def sort(self, *, key: Any = None, reverse: bool = False) -> Changed:
        return self._with(to_sorted(self, key=key, reverse=reverse)._items)

    def copy(self) -> List:
        return List(_shared(self._items), new_identity())

    def count(self, item: Any) -> int:
        return sum(is_same_item(candidate, item) for candidate in self._items)

    def index(self, item: Any) -> int:
        for position, candidate in enumerate(self._items):
            if is_same_item(candidate, item):
                return position
        raise ValueError("The value is not in the list.")


@staged
def _is_list(value: Any) -> bool:
    return getattr(type(value), "_is_list", False)


@staged
def _members(iterable: Any) -> Any:
    """What a set's methods look in. `in` would find a substring, or a row's label."""
    is_other = isinstance(iterable, str | String | Generator) or hasattr(type(iterable), "_series")
    family = vars(iterable).get("_family") if isinstance(iterable, Record) else None
    is_series = hasattr(type(iterable), "idxmax") or (family and family.value == SERIES)
    return to_set(iterable) if is_other or is_series else iterable


class Set(_Items):
    @staged
    def _sequence(self) -> Any:
        message = "A udf cannot loop over a set, whose order is Python's secret. Use sorted()."
        raise error(TypeError, message)

    def __contains__(self, item: Any) -> bool:
        return any(are_equal_keys(candidate, item) for candidate in self._items)

    def __eq__(self, other: Any) -> Any:
        return is_a(other, Set) and len(self) == len(other) and self.issubset(other)

    def add(self, item: Any) -> Changed:
        if item in self:
            return Changed(self)
        return Changed(Set(_appended(self._items, item), self._identity))

    def update(self, iterable: Any) -> Changed:
        return Changed(Set(self.union(iterable)._items, self._identity))

    def union(self, iterable: Any) -> Set:
        found = Set(_shared(self._items), new_identity())

        def take(item: Any) -> bool:
            found.add(item)
            return False

        each(iterable, take)
        return found

    def intersection(self, other: Any) -> Set:
        other = _members(other)
        return to_set(item for item in self._items if item in other)

    def difference(self, other: Any) -> Set:
        other = _members(other)
        return to_set(item for item in self._items if item not in other)

    def issubset(self, other: Any) -> bool:
        other = _members(other)
        return all(item in other for item in self._items)

    def isdisjoint(self, other: Any) -> bool:
        other = _members(other)
        return not any(item in other for item in self._items)

    __or__ = __ror__ = union
    __and__ = __rand__ = intersection
    __sub__, __le__ = difference, issubset


def to_list(iterable: Any = ()) -> List:
    return List(_extended((), iterable), new_identity())


@staged
def to_set(iterable: Any = ()) -> Any:
    is_known = isinstance(iterable, frozenset | tuple) and not has_other_nan(iterable)
    if is_known and is_constant(items := tuple(iterable)):
        return Set(tuple(dict.fromkeys(items)), new_identity())
    return emit(Set.union, Set((), 0), iterable)


@staged
def to_tuple(iterable: Any = ()) -> tuple[Any, ...]:
    if isinstance(iterable, tuple):
        return tuple(iterable)
    items = emit(to_list, iterable)._items
    if isinstance(items, Stored) and not isinstance(items.length, Symbol):
        return tuple(emit(Stored.__getitem__, items, at) for at in range(items.length))
    if isinstance(items, Stored) and isinstance(length := _known_length(iterable), int):
        return tuple(emit(Stored.__getitem__, items, at) for at in range(length))
    if isinstance(items, Stored):
        message = "A udf cannot tell the length of this tuple or dict as it compiles. Use a list."
        raise error(TypeError, message)
    return items


def _known_length(iterable: Any) -> Any:
    has_length = not isinstance(iterable, Record) or hasattr(type(iterable), "__len__")
    return emit(len, iterable) if has_length and not isinstance(iterable, Symbol) else None


def _has_nan(key: Any) -> bool:
    if is_a(key, tuple):
        return any(_has_nan(item) for item in key)
    return key != key


def to_sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> List:
    items = iterable._items if is_a(iterable, Set) else to_list(iterable)._items
    if key is None and _are_constants(items):
        return List(_sorted_constants(items, reverse), new_identity())
    pairs = storage.stored([(x if key is None else key(x), x) for x in items]._items)  # type: ignore[attr-defined]
    for placed in range(len(pairs)):
        if _has_nan(pairs[placed][0]) and len(pairs) > 1:
            give_up(ValueError, "A NaN has no place in sorted(). Leave it out first.")
        for at in range(placed, 0, -1):
            first, second = pairs[at - 1][0], pairs[at][0]
            if not (first < second if reverse else second < first):
                break
            pairs.swap(at - 1, at)
    if is_a(items, tuple):
        return [pairs[at][1] for at, _ in enumerate(items)]  # type: ignore[return-value]
    return [pair[1] for pair in pairs]  # type: ignore[return-value, attr-defined]


@staged
def _are_constants(items: Any) -> bool:
    return isinstance(items, tuple) and len({type(x) for x in items}) == 1 and is_constant(items)


@staged
def _sorted_constants(items: tuple[Any, ...], reverse: bool) -> tuple[Any, ...]:
    return tuple(sorted(items, reverse=reverse))


def _require_length(length: int, least: int, is_exact: bool) -> None:
    if length < least or (is_exact and length > least):
        raise ValueError(f"Cannot unpack {length} values into {least} variables.")


@staged
def unpack(value: Any, before: int, after: int | None = None) -> tuple[Any, ...]:
    items = value if isinstance(value, tuple) else emit(to_list, as_iterable(value))._items
    length = len(items) if isinstance(items, tuple) else items.length
    emit(_require_length, length, before + (after or 0), after is None)
    get = (
        items.__getitem__
        if isinstance(items, tuple)
        else lambda at: emit(Stored.__getitem__, items, at)
    )
    if after is None:
        return tuple(map(get, range(before)))
    rest = List(get(slice(before, -after or None)), new_identity())
    return *map(get, range(before)), rest, *map(get, range(-after, 0))


def _raise_not_iterable(name: str) -> None:
    raise TypeError(f"'{name}' object is not iterable")


@staged
def as_iterable(value: Any) -> Any:
    if (name_of_blank(value) or is_number(value)) and not isinstance(value, Record):
        emit(_raise_not_iterable, "number" if isinstance(value, Symbol) else type(value).__name__)
    return value


def widened(value: Any, like: Any) -> Any:
    """A list or a set in a form that can meet one of another length."""
    if not (isinstance(value, _Items) and type(like) is type(value)):
        return NotImplemented
    own, other = value._items, like._items
    if isinstance(own, tuple) and isinstance(other, tuple) and len(own) == len(other):
        return NotImplemented
    if isinstance(own, Stored) and storage.layouts_of(other) <= own.layouts.members:
        return NotImplemented
    return type(value)(storage.stored(own, storage.layouts_of(other)), value._identity)


CONSTRUCTS: dict[str, Any] = {
    "list": staged(lambda items: List(items, new_identity())),
    "set": to_set,
    "generator": Generator,
    "iterable": as_iterable,
    "unpack": unpack,
}

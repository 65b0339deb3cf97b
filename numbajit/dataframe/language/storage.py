"""The items of a list whose length is known only at run time. They lie in the thread's arena."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import unions, utf8
from numbajit.dataframe.language.nulls import is_number
from numbajit.dataframe.language.strings import as_string, is_constant
from numbajit.errors import error
from numbajit.primitives.casts import cast, float64, int64
from numbajit.primitives.internal import at_address, give_up, reinterpret, with_weakness
from numbajit.primitives.records import OneOf, Record, Symbol, emit, staged

_WORD, _LEAST_CAPACITY = 8, 4
# The number that marks each layout in memory.
_TAGS: dict[Any, int] = {}


class _Constant:
    """A part of a layout that is the same in every item, and may not be hashable or comparable."""

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, value if isinstance(value, tuple) else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key


class Layouts:
    """The types of a list's items. Equal sets are one object, so that they meet as a constant."""

    def __init__(self, members: frozenset[Any]) -> None:
        self.members = members


_layouts = functools.cache(Layouts)


def _laid_out(value: Any, words: list[Any]) -> Any:
    """A value's layout. Its run-time parts are added to `words`."""
    value = as_string(value) if isinstance(value, str) else value
    if is_number(value) and not unions.name_of_blank(value):
        words.append(value)
        return unions.number_type(value)
    if isinstance(value, tuple):
        return type(value), *(_laid_out(item, words) for item in value)
    if isinstance(value, Record):
        fields = ((name, getattr(value, name)) for name in value._fields)
        return type(value), *(
            _Constant(field)
            if name == "_labels" and is_constant(field)
            else _laid_out(field, words)
            for name, field in fields
        )
    if isinstance(value, Symbol):
        raise error(TypeError, f"A list whose length varies cannot hold {value}.")
    return _Constant(value)


def _rebuilt(layout: Any, addresses: Iterator[Any]) -> Any:
    if isinstance(layout, _Constant):
        return layout.value
    if isinstance(layout[0], dtypes.DType):
        return emit(_load, next(addresses), *layout)
    return getattr(layout[0], "_make", tuple)([_rebuilt(part, addresses) for part in layout[1:]])


def _word(address: int) -> int:
    return int(at_address(address, dtypes.int64)[()])


def _load(address: int, dtype: dtypes.DType, weak: bool) -> Any:
    word = int64(_word(address))
    value = cast(reinterpret(word, float64) if dtype.kind == "f" else word, dtype)
    return with_weakness(value, weak)


def _store(address: int, value: Any, is_float: bool = False) -> None:
    word = reinterpret(float64(value), int64) if is_float else cast(value, int64)
    at_address(address, dtypes.int64)[()] = word


def _allocate(words: int) -> int:
    start = utf8.reserve(_WORD * (words + 1))
    start += -start % _WORD
    utf8.commit(start + _WORD * words)
    return start


def _offset(address: int, words: int) -> int:
    return address + _WORD * words


def _node(value: Any) -> Any:
    """The address of a new copy of a value, after its layout's tag."""
    layout = _laid_out(value, words := list[Any]())
    start = emit(_allocate, len(words) + 1)
    for at, word in enumerate([_TAGS.setdefault(layout, len(_TAGS)), *words]):
        emit(_store, emit(_offset, start, at), word, unions.number_type(word)[0].kind == "f")
    return start


def layouts_of(items: Any) -> frozenset[Any]:
    if isinstance(items, Stored):
        return items.layouts.members
    values = (x for item in items for x in (item._values if isinstance(item, OneOf) else [item]))
    return frozenset(_laid_out(value, []) for value in values)


class Stored(Record):
    """An array with the address of each item. Only a longer list ever writes to it."""

    address: int
    length: int
    capacity: int
    layouts: Layouts

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._sliced(index)
        if not -self.length <= index < self.length:
            raise IndexError("list index out of range")
        return self._item(self._node_at(int(index) + (self.length if index < 0 else 0)))

    def _node_at(self, position: int) -> int:
        return _word(_offset(self.address, position))

    @staged
    def _item(self, node: Any) -> Any:
        def read(layout: Any) -> Any:
            return _rebuilt(layout, (emit(_offset, node, at) for at in range(1, 1 << 30)))

        tagged = sorted((_TAGS.setdefault(x, len(_TAGS)), x) for x in self.layouts.members)
        if not tagged:  # as in the first pass of a loop that fills the list
            return emit(give_up, IndexError, "list index out of range")
        chain = functools.partial(read, tagged[-1][1])
        for tag, layout in tagged[:-1]:
            is_this = emit(_word, node) == tag
            chain = functools.partial(
                unions.branch, is_this, functools.partial(read, layout), chain
            )
        return chain()

    def _sliced(self, span: slice) -> Stored:
        step = 1 if span.step is None else int(span.step)
        least, most = (-1, self.length - 1) if step < 0 else (0, self.length)

        def clipped(bound: Any, default: int) -> int:
            if bound is None:
                return default
            return max(least, min(int(bound) + (self.length if bound < 0 else 0), most))

        first, last = (most, least) if step < 0 else (least, most)
        chosen = Stored(0, 0, 0, self.layouts)
        for position in range(clipped(span.start, first), clipped(span.stop, last), step):
            chosen = chosen._with_node(self._node_at(position))
        return chosen

    def _with_node(self, node: int) -> Stored:
        address, capacity = self.address, self.capacity
        if self.length >= capacity:
            capacity = max(2 * self.length, _LEAST_CAPACITY)
            address = _allocate(capacity)
            for position in range(self.length):
                _store(_offset(address, position), self._node_at(position))
        _store(_offset(address, self.length), node)
        return Stored(address, self.length + 1, capacity, self.layouts)

    @unions.takes_unions
    @staged
    def appended(self, item: Any) -> Any:
        return emit(
            Stored._with_node, stored(self, layouts_of([item])), unions.for_each(item, _node)
        )

    def shared(self) -> Stored:
        """The same items, for a second list, which must not grow into the first one's room."""
        return Stored(self.address, self.length, self.length, self.layouts)

    def swap(self, first: int, second: int) -> None:
        """Swap two items of a list that nothing else has seen."""
        nodes = self._node_at(first), self._node_at(second)
        _store(_offset(self.address, first), nodes[1])
        _store(_offset(self.address, second), nodes[0])


@staged
def stored(items: Any, more: frozenset[Any] = frozenset()) -> Stored:
    """A tuple's or a `Stored`'s items, in a `Stored` that may hold `more` layouts too."""
    if not isinstance(items, Stored):
        items = functools.reduce(Stored.appended, items, Stored(0, 0, 0, _layouts(frozenset())))
    return Stored(
        items.address, items.length, items.capacity, _layouts(items.layouts.members | more)
    )

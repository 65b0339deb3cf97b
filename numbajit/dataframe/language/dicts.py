"""The dicts that a function makes. They are written in the dialect."""

from __future__ import annotations

from typing import Any

from numbajit.dataframe.language.containers import is_a, new_identity, to_tuple
from numbajit.dataframe.language.identity import are_equal_keys, is_same_item
from numbajit.dataframe.language.strings import is_constant
from numbajit.dataframe.language.unions import takes_unions
from numbajit.errors import error
from numbajit.primitives.records import Changed, Record, emit, staged

FOLLOWS_DIALECT = True


class Dict(Record):
    _holds_values = _loops_over_keys = True
    _labels: tuple[Any, ...]
    _values: tuple[Any, ...]
    _identity: int

    def _sequence(self) -> Any:
        return self.keys()

    def __len__(self) -> int:
        return len(self.keys())

    def __eq__(self, other: Any) -> Any:
        if not (is_a(other, Dict) and len(self) == len(other)):
            return False
        return all(key in other and is_same_item(x, other[key]) for key, x in self.items())

    def __contains__(self, key: Any) -> bool:
        return any(are_equal_keys(label, key) for label in self._labels)

    def __getitem__(self, key: Any) -> Any:
        for label, value in zip(self._labels[::-1], self._values[::-1]):  # noqa: B905
            if are_equal_keys(label, key):
                return value
        raise KeyError("The dict does not have this key.")

    def get(self, key: Any, default: Any = None) -> Any:
        for label, value in zip(self._labels[::-1], self._values[::-1]):  # noqa: B905
            if are_equal_keys(label, key):
                return value
        return default

    @takes_unions
    @staged
    def __setitem__(self, key: Any, value: Any) -> Changed:
        if not is_constant(key):
            message = "A udf can add only constant keys to a dict. Use a list of pairs, or a set."
            raise error(TypeError, message)
        pairs = [*zip(self._labels, self._values, strict=True), (key, value)]
        return Changed(_dict_of(pairs, self._identity))

    @staged
    def update(self, other: Any = (), /, **more: Any) -> Changed:
        pairs = [*self.items(), *_pairs_of(other), *more.items()]
        return Changed(_dict_of(pairs, self._identity))

    @staged
    def keys(self) -> tuple[Any, ...]:
        if not is_constant(self._labels) and len(self._labels) > 1:
            message = "A dict whose keys vary by row may only be looked up. Use a list of pairs."
            raise error(TypeError, message)
        return self._labels

    @staged
    def values(self) -> tuple[Any, ...]:
        return self._values[: len(self.keys())]

    @staged
    def items(self) -> tuple[Any, ...]:
        return tuple(zip(self.keys(), self._values, strict=True))

    def copy(self) -> Dict:
        return Dict(self._labels, self._values, new_identity())


def _dict_of(pairs: Any, identity: int | None = None) -> Dict:
    pairs = list(pairs)
    if all(is_constant(key) for key, _ in pairs):
        pairs = list(dict(pairs).items())
    keys, values = (tuple(pair[side] for pair in pairs) for side in (0, 1))
    return Dict(keys, values, new_identity() if identity is None else identity)


def _pairs_of(source: Any) -> Any:
    source = source._series() if hasattr(type(source), "_series") else source
    has_items = isinstance(source, Record) and hasattr(type(source), "items")
    source = emit(emit(getattr, source, "items")) if has_items else source
    return [to_tuple(pair) for pair in to_tuple(source)]


@takes_unions
@staged
def to_dict(source: Any = (), /, **more: Any) -> Dict:
    return _dict_of([*_pairs_of(source), *more.items()])


CONSTRUCTS: dict[str, Any] = {
    "map": staged(lambda items: _dict_of(zip(items[::2], items[1::2], strict=True))),
    "const_key_map": staged(lambda items: _dict_of(zip(items[-1], items[:-1], strict=True))),
    "keywords": staged(lambda mapping: tuple(zip(*_pairs_of(mapping), strict=True)) or ((), ())),
}

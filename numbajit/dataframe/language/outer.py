"""The tables that a function reads from outside itself, and what it computes from them alone.

The compiler never sees their contents. It builds an *expression* for whatever does not depend on
the row, which the host evaluates in each call. A probe ends at the first one whose shape it has
not been told.
"""

from __future__ import annotations

import ast
import functools
import operator
from types import BuiltinMethodType
from typing import Any

import numpy as np

from numbajit.cache import tables as families
from numbajit.dataframe.language import host_calls, modes, tables, unions
from numbajit.dataframe.language.containers import List, new_identity
from numbajit.dataframe.language.expressions import (
    ARGUMENT,
    CONTENTS,
    EXTENTS,
    FIXED,
    ITEMS,
    LAZY,
    LITERAL,
    LOOP,
    MEMBERS,
    OTHER,
    READS,
    ROOT,
    SCOPE,
    SELECTION,
    VALUE,
    WATCHED,
    Expressed,
    Varies,
    call_of,
    current,
    is_part_of,
    spelled,
    text_of,
)
from numbajit.dataframe.language.group_series import GroupColumn
from numbajit.dataframe.language.outer_rows import OuterRows
from numbajit.dataframe.language.series import Series
from numbajit.dataframe.language.strings import refusal
from numbajit.dataframe.language.tables import held
from numbajit.primitives.internal import conclude, give_up
from numbajit.primitives.records import Record, Symbol, emit, staged
from numbajit.request import Static

FOLLOWS_DIALECT = True
_INDEXERS = {"loc": True, "at": True, "iloc": False, "iat": False}


def _read(expression: str, use: str, keys: Any = ()) -> Any:
    reads, word, _, origins = current()
    for known, its_use, shape in reads.shapes:
        if (known, its_use) == (expression, use):
            if shape.kind == LAZY:
                return Outer(held(expression), held(shape.about), keys)
            value = tables.read(shape, word, 0)
            if keys:
                return emit(value._either, keys, ())
            if isinstance(value, Symbol) and value.is_number:
                origins[vars(value)["value"]] = expression
            return value
        word = word + shape.width if shape.width else word
    return emit(conclude, (READS, expression, use))


def _planned(callee: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[str, Any] | None:
    """The expression of a call and its selection's key, or None if the call varies by row."""
    keys: list[Any] = []
    try:
        callee = spelled(callee, keys) if isinstance(callee, Outer) else callee
        given = [spelled(value, keys) for value in arguments]
        by_name = {name: spelled(value, keys) for name, value in keywords.items()}
    except Varies:
        return None
    return (call_of(callee, *given, **by_name), keys[0] if keys else ()) if len(keys) < 2 else None


def on_host(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """From a staged function: what a call gives, computed once for all rows."""
    if (planned := _planned(function, arguments, keywords)) is None:
        raise _by_row(f"apply {getattr(function, '__name__', 'this method')} to")
    expression, keys = planned
    is_iterator = not isinstance(function, Outer) and function in host_calls.ITERATORS
    return _read(call_of(list, expression) if is_iterator else expression, VALUE, keys)


def _by_row(action: str) -> Exception:
    return refusal(
        f"A udf cannot {action} a whole table from outside together with a value that varies by "
        "row. It can look up a key, compute with a Series, select rows, and loop."
    )


def _indexed(array: Any, index: Any) -> Any:
    return array[index]


def _would_grow(table: Any) -> bool:
    return isinstance(table, tables.TableDict) and table._shape.value.about == tables.DEFAULT_DICT


def _require_key(table: Any, key: Any) -> None:
    if key not in table:
        message = "This would add a key to a defaultdict whose keys the function also looks at."
        give_up(KeyError, message + " Use get().")


def _on_columns(function: Any, arguments: Any, keywords: Any) -> Any:
    """Arithmetic on whole Series and values of the row, which waits for a reduction."""
    given = (x._as_column() if isinstance(x, Outer | Match) else x for x in arguments)
    return emit(function, *given, **keywords)


class Match(Record):
    """`frame.column == value`, or several of those joined by `&`."""

    _is_staged = True
    _columns: tuple[Static, ...]
    _keys: tuple[Any, ...]

    def __and__(self, other: Any) -> Any:
        if not isinstance(other, Match):
            return NotImplemented
        return Match(self._columns + other._columns, self._keys + other._keys)

    def _as_column(self) -> GroupColumn:
        columns = (Outer(each, held(families.SERIES))._as_column() for each in self._columns)
        masks = map(functools.partial(emit, operator.eq), columns, self._keys)
        return functools.reduce(functools.partial(emit, operator.and_), masks)

    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return _on_columns(function, arguments, keywords)

    def _selecting(self, table: Outer) -> Outer:
        if table._keys:
            raise _by_row("select twice from")
        columns = text_of(ITEMS, *(each.value for each in self._columns))
        expression = text_of(SELECTION, table._expression.value, columns)
        return Outer(held(expression), table._family, self._keys)

    def __getattr__(self, name: str) -> Any:
        """As in `(frame.key == x).sum()`."""
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in ("sum", "any") or len(self._keys) > 1:
            return emit(getattr, self._as_column(), name)
        rows = self._selecting(Outer(self._columns[0], held(families.SERIES)))
        return _Method(on_host(operator.eq, rows, rows), held(name))

    def __bool__(self) -> Any:
        raise _by_row("test")


class Outer(Expressed):
    """A table, or an object that a library has made of one."""

    def _rows(self) -> OuterRows:
        """A Series' or a frame's rows, to go through in the kernel."""
        if self._keys or self._family.value not in (families.SERIES, families.FRAME):
            raise _by_row("compute with")
        return OuterRows.of(self, on_host(len, self))

    def _as_column(self) -> GroupColumn:
        if self._family.value != families.SERIES:
            raise _by_row("compute with")
        return self._rows().column(self)

    def _items(self) -> Any:
        return on_host(host_calls.in_order, self)._as(CONTENTS)

    def _lines_up(self, labels: Any, count: int) -> Any:
        return on_host(host_calls.lines_up, self, labels, count)

    def _as_array(self) -> Any:
        return on_host(np.asarray, self)._as(CONTENTS)

    def _as_in_a_row(self, label: Any) -> Any:
        return on_host(host_calls.as_in_a_row, self, label)

    def _labels(self) -> Any:
        return on_host(getattr, self, "index")._as(CONTENTS)

    def _has_index_of(self, other: Outer) -> Any:
        return on_host(host_calls.have_one_index, self, other)

    def _as(self, use: str) -> Any:
        if self._family.value == OTHER:
            raise _by_row("index or search")
        return _read(self._expression.value, use, self._keys)

    def _searched(self, use: str) -> Any:
        """The table, for `in` or `get`."""
        if _would_grow(table := self._as(use)):
            self._as(WATCHED)
        return table

    def _looked_up(self, key: Any) -> Any:
        table, own = self._as(CONTENTS), self._expression.value
        others = (text for text, use, _ in current().reads.shapes if (text, use) != (own, CONTENTS))
        if _would_grow(table) and any(is_part_of(own, text) for text in others):
            emit(_require_key, table, key)
        return emit(_indexed, table, key)

    def _attribute(self, name: str) -> Outer:
        expression = call_of(getattr, self._expression.value, text_of(LITERAL, name))
        return Outer(held(expression), held(OTHER), self._keys)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        family = self._family.value
        if family == families.ARRAY and name in ("dtype", "ndim", "itemsize") and not self._keys:
            return emit(getattr, self._as(CONTENTS), name)
        if name in ("shape", "size"):
            return _read(
                self._attribute(name)._expression.value, self._use_of_extents(), self._keys
            )
        if family in (families.SERIES, families.FRAME) and name in _INDEXERS:
            return _Indexer(self, held(name))
        if family in (families.MAPPING, families.SET) or name in ("get", "count"):
            return _Method(self, held(name))
        found = _read(self._attribute(name)._expression.value, VALUE, self._keys)
        is_other = isinstance(found, Outer) and found._family.value == OTHER
        return _Method(self, held(name)) if is_other and name in _RUN_TIME | _OF_COLUMNS else found

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        expression = ast.literal_eval(self._expression.value)
        name = ast.literal_eval(ast.literal_eval(expression[2])[-1])[-1]
        host_calls.refuse_effects(str(name), keywords)
        return on_host(self, *arguments, **keywords)

    def __len__(self) -> Any:
        return _read(call_of(len, self._expression.value), self._use_of_extents(), self._keys)

    def _use_of_extents(self) -> str:
        """Under the typed rules a small array's shape is a constant, as `local_memory` needs."""
        is_array = self._family.value == families.ARRAY and not self._keys
        return EXTENTS if is_array and emit(modes.library) is None else VALUE

    def __bool__(self) -> Any:
        return on_host(bool, self)

    def __contains__(self, item: Any) -> Any:
        use = CONTENTS if self._family.value in (families.MAPPING, families.SET) else MEMBERS
        return emit(operator.contains, self._searched(use), item)

    def __getitem__(self, key: Any) -> Any:
        family = self._family.value
        if isinstance(key, Match):
            return key._selecting(self)
        if isinstance(key, GroupColumn):
            return self._rows().selected(key)
        is_position = type(key) is int or (family == families.ARRAY and isinstance(key, tuple))
        if family == families.LIST and is_position and current().reads.names_columns:
            return emit(operator.getitem, self._as(FIXED), key)
        is_cheaper = is_position and family in (families.LIST, families.ARRAY) and not self._keys
        if family == families.MAPPING and _planned(operator.getitem, (self, key), {}):
            # A missing key must not be added to a defaultdict.
            is_cheaper = bool(unions.name_of_blank(key))
            if not is_cheaper:
                return on_host(host_calls.item_of, self, key)
        if not is_cheaper and _planned(operator.getitem, (self, key), {}):
            return on_host(operator.getitem, self, key)
        if family == families.FRAME:
            raise refusal("The name of a column of a frame from outside must be a constant.")
        if self._keys or (isinstance(key, slice) and family == families.SERIES):
            raise _by_row("slice by label, or index a selection of,")
        return self._looked_up(key)

    def __setitem__(self, key: Any, value: Any) -> Any:
        host_calls.refuse_effects("setitem")

    def __eq__(self, other: Any) -> Any:
        if self._family.value == families.SERIES and not (
            self._keys or isinstance(other, GroupColumn)
        ):
            return Match((self._expression,), (other,))
        if self._family.value == families.LIST and getattr(type(other), "_is_list", False):
            return emit(operator.eq, self._as(CONTENTS), other)
        return self._elementwise(operator.eq, self, other)

    def __ne__(self, other: Any) -> Any:
        return self._elementwise(operator.ne, self, other)

    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if function is operator.and_ and self._family.value == families.SET:
            return self._as(CONTENTS).intersection(arguments[isinstance(arguments[0], Outer)])
        if (name := getattr(function, "__name__", "")) in ("join", "translate"):
            return emit(function, arguments[0], self._as(LOOP if name == "join" else CONTENTS))
        if rows := [x for x in arguments if isinstance(x, Series) or hasattr(type(x), "_series")]:
            return rows[0]._elementwise(function, *arguments, **keywords)
        if function in (min, max) and len(arguments) == 1:
            return emit(function, self._sequence(), **keywords)
        return _on_columns(function, arguments, keywords)

    def _sequence(self) -> Any:
        return self._as(FIXED if current().reads.names_columns else LOOP)

    def _required(self) -> Any:
        return self._as(CONTENTS)

    def _constant(self) -> Any:
        """A list of columns' names."""
        return List(self._as(FIXED), new_identity())

    def _type_text(self, spell: Any) -> str:
        return str(self._family.value)


# The methods that may take a value that varies by row.
_RUN_TIME = {"get", "index", "count", "intersection", "isdisjoint", "issuperset"}
_OF_COLUMNS = {"between", "clip", "fillna", "isin", "quantile", "where", "mask"}


class _Method(Record):
    _is_staged = True
    _owner: Outer
    _name: Static

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        owner, name = self._owner, self._name.value
        host_calls.refuse_effects(name, keywords)
        callee = owner._attribute(name)
        has_blank = any(map(unions.name_of_blank, arguments[:1]))
        is_cheaper = has_blank and name == "get" and owner._family.value == families.MAPPING
        if not is_cheaper and _planned(callee, arguments, keywords):
            return on_host(callee, *arguments, **keywords)
        if name in _OF_COLUMNS and owner._family.value == families.SERIES:
            return emit(emit(getattr, owner._as_column(), name), *arguments, **keywords)
        if name not in _RUN_TIME or owner._keys or owner._family.value == families.FRAME:
            raise _by_row(f"call {name}() on")
        return emit(emit(getattr, owner._searched(CONTENTS), name), *arguments, **keywords)


class _Indexer(Record):
    """`loc`, `iloc`, `at` or `iat`."""

    _is_staged = True
    _owner: Outer
    _name: Static

    def __getitem__(self, key: Any) -> Any:
        owner, by_label = self._owner, _INDEXERS[self._name.value]
        indexer, is_frame = (
            owner._attribute(self._name.value),
            owner._family.value == families.FRAME,
        )
        if _planned(operator.getitem, (indexer, key), {}):
            return on_host(operator.getitem, indexer, key)
        if is_frame and isinstance(key, tuple) and len(key) == 2:
            everywhere = owner._attribute("loc" if by_label else "iloc")
            if not _planned(operator.getitem, (everywhere, key[1]), {}):
                if not by_label:
                    raise refusal("The position of a column of a frame must be a constant.")
                return on_host(host_calls.cells_of, owner)[key]
            return _Indexer(
                on_host(operator.getitem, everywhere, (slice(None), key[1])), self._name
            )[key[0]]
        if isinstance(key, Match | GroupColumn):
            return owner[key]
        if isinstance(key, slice):
            if by_label or key.step is not None:
                raise _by_row("slice by label, or with a step,")
            return owner._rows().sliced(key)
        if is_frame:
            return _OuterRow(self, key)
        return (owner if by_label else on_host(host_calls.in_order, owner))[key]

    def __setitem__(self, key: Any, value: Any) -> Any:
        host_calls.refuse_effects("setitem")


class _OuterRow(Record):
    """`frame.loc[key]`, whose values pandas converts to one type."""

    _is_staged = True
    _indexer: _Indexer
    _key: Any

    def __getitem__(self, label: Any) -> Any:
        column = self._indexer._owner._as_in_a_row(label)
        return _Indexer(column, self._indexer._name)[self._key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def argument(position: int, family: str) -> Outer:
    return Outer(held(text_of(ARGUMENT, position)), held(family))


def adopted(constant: Any) -> Outer | None:
    """The record for a table that the function reaches."""
    if (found := SCOPE.get()) is None or (number := found.roots.get(id(constant))) is None:
        return None
    return Outer(held(text_of(ROOT, number)), held(families.family_of(constant)))


def chosen(target: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What to call in place of a function of tables alone, or None."""
    if isinstance(target, BuiltinMethodType) and (owner := adopted(target.__self__)) is not None:
        return functools.partial(_Method.__call__, _Method(owner, held(target.__name__)))
    if not any(isinstance(each, Outer) for each in (*arguments, *keywords.values())):
        return None
    is_own = target in (len, operator.getitem, operator.contains, operator.is_, operator.is_not)
    # `frame.key == x` must be of one kind whether x is blank or not.
    is_own |= target is operator.eq and any(map(unions.name_of_blank, arguments))
    if is_own or not host_calls.is_pure(target) or not _planned(target, arguments, keywords):
        return None
    host_calls.refuse_effects_of(target, keywords)
    return functools.partial(_on_host, target)


_on_host = staged(on_host)

"""A few labelled values, with the methods of a Series: a whole row, or what `pd.Series` makes.

Without labels it stands for a NumPy array, as `raw=True` gives. It is written in the dialect.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import containers, dicts, modes, nulls, unions
from numbajit.dataframe.language.containers import List, new_identity, to_tuple
from numbajit.dataframe.language.dicts import Dict
from numbajit.dataframe.language.series_dtypes import (
    as_python,
    kinds_of,
    of_one_type,
    stored_in,
    values_of,
    with_one_blank,
)
from numbajit.dataframe.language.series_methods import Methods
from numbajit.dataframe.language.statistics import is_missing
from numbajit.dataframe.language.strings import String, is_constant, refusal
from numbajit.dataframe.language.unions import takes_unions
from numbajit.errors import error
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import (
    PROPAGATING_FUNCTIONS,
    UNCHANGING,
    Changed,
    Record,
    Symbol,
    emit,
    staged,
)

FOLLOWS_DIALECT = True
_UNALIGNED = "A udf can combine two rows or Series only if their labels match."


@staged
def _compared(compare: Any, *operands: Any) -> Any:
    """Among a Series' objects, None and NaN are unequal to everything."""
    if any(unions.name_of_blank(each) in (unions.NONE, unions.NAN) for each in operands):
        return np.bool_(compare is operator.ne)
    result = emit(compare, *operands)
    return emit(np.bool_, result) if nulls.is_number(result) else result


def _divided(divide: Any, x: Any, y: Any) -> Any:
    """A Series of integers gives floats for a divisor of zero."""
    if isinstance(quotient := divide(x, y), np.integer) and y == 0:
        return divide(np.float64(x), 0.0)
    return quotient


def _require_aligned(first: bool, second: bool) -> None:
    if first != second:
        give_up(ValueError, _UNALIGNED)


class Series(Methods):
    _holds_values = True
    _labels: tuple[Any, ...] | None
    _values: tuple[Any, ...]
    # Whether each value is still in it, after a mask or `dropna`.
    _kept: tuple[Any, ...]
    _identity: int

    @takes_unions
    @staged
    def _with(self, values: Any, kept: Any = None) -> Series:
        return Series(self._labels, to_tuple(values), kept or self._kept, new_identity())

    @staged
    def _taken(self, positions: Any) -> Series:
        parts: Any = self._labels, self._values, self._kept
        labels, values, kept = (part and tuple(part[at] for at in positions) for part in parts)
        return Series(labels, values, kept, new_identity())

    @staged
    def _is_whole(self) -> bool:
        return all(flag is True for flag in self._kept)

    @staged
    def _dtype(self) -> Any:
        """The values' one dtype, or None if they are objects."""
        numbers = values_of(self._values)
        if not numbers or not all(map(nulls.is_number, numbers)):
            return None
        types = {unions.number_type(x) for x in numbers}
        is_typed = not emit(modes.library) or not any(weak for _, weak in types)
        return functools.reduce(dtypes.promote, (dtype for dtype, _ in types)) if is_typed else None

    @staged
    def _blank(self) -> str | None:
        """The name of its dtype's blank, unless it holds NumPy's numbers or objects."""
        blank = emit(modes.row_blank)
        present = {
            type(x) if isinstance(x, Record | str) else None for x in values_of(self._values)
        }
        is_masked = blank == unions.PANDAS_NA and self._dtype() is not None
        is_alike = len({String if x is str else x for x in present}) == 1 and None not in present
        return blank if is_masked or is_alike else None

    def _sequence(self) -> Any:
        """A Series of numbers gives Python's own to a loop."""
        if self._labels is not None and self._dtype() is not None:
            return self.tolist()._items
        return self._in_order()

    def _in_order(self) -> Any:
        pairs = zip(self._values, self._kept)  # noqa: B905
        return [value for value, is_kept in pairs if is_kept]._items  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return sum(self._kept)

    @staged
    def __bool__(self) -> bool:
        raise error(ValueError, "The truth value of a row is ambiguous. Use .any() or .all().")

    def __contains__(self, item: Any) -> bool:
        if self._labels is not None:
            return item in self.index
        return any(value == item for value in self._sequence())

    @staged
    def __getitem__(self, key: Any) -> Any:
        key = key._series() if hasattr(type(key), "_series") else key
        if isinstance(key, Series) and "b" in kinds_of(key._values):
            pairs = zip(self._kept, self._aligned(key), strict=True)
            return self._with(self._values, tuple(emit(_is_selected, *pair) for pair in pairs))
        if isinstance(key, Series):
            if not (key._is_whole() and is_constant(key._values)):
                raise refusal("A udf indexes a row by a mask, or by labels that are constant.")
            key = List(key._values, 0)
        labels = self._labels
        if (
            labels
            and isinstance(key, List)
            and is_constant(key._items)
            and {*key._items} <= {*labels}
        ):
            return self._taken([*map(labels.index, key._items)])
        if labels is None or (
            isinstance(key, slice) and not isinstance(key.start or key.stop, str)
        ):
            return ByPosition(self)[key]
        if isinstance(key, slice):
            first, last = (x if x is None else labels.index(x) for x in (key.start, key.stop))
            if (key.step or 1) < 0:
                raise refusal("In a udf, a slice of labels cannot run backwards.")
            stop = last if last is None else last + 1
            return self._taken(range(len(labels))[first : stop : key.step])
        if isinstance(key, List):
            raise error(KeyError, "In a udf, a list of labels must be constant, and all be there.")
        return emit(operator.getitem, self._as_dict(), key)

    @staged
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in (self._labels or ()):
            raise error(AttributeError, f"In a udf, a row or a Series has no attribute '{name}'.")
        return self[name]

    @takes_unions
    @staged
    def __setitem__(self, label: Any, value: Any) -> Changed:
        if self._labels is None:
            raise error(TypeError, "A udf cannot change an array.")
        is_in_place = is_constant(label) and label in self._labels
        value = stored_in(self, value, not is_in_place)
        changed = self._as_dict().__setitem__(label, value)._owner
        values = self._settled(changed._values, (kept := (True,) * len(changed._values)))
        return Changed(Series(changed.keys(), values, kept, self._identity), None, is_in_place)

    @takes_unions
    @staged
    def _set_attribute(self, name: str, value: Any) -> Changed:
        self.__getattr__(name)
        return self.__setitem__(name, value)

    @staged
    def _as_dict(self) -> Dict:
        if not self._is_whole():
            raise error(TypeError, "After a mask or dropna(), a udf cannot use a row's labels.")
        return Dict(self._labels or (), self._values, new_identity())

    @takes_unions
    @staged
    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        operands = [x._series() if hasattr(type(x), "_series") else x for x in arguments]
        if function in PROPAGATING_FUNCTIONS:  # which are for single strings and times
            if function.__name__ != "join":
                raise error(TypeError, "This takes a single value, and not a row or a Series.")
            return emit(function, operands[0], emit(containers.to_list, operands[1]))
        operands = [to_array(x) if isinstance(x, List | tuple) else x for x in operands]
        labelled = (x for x in operands if isinstance(x, Series) and x._labels is not None)
        chief = next(labelled, self)
        columns = [chief._aligned(each) for each in operands]
        leading: Any = (_compared, function) if function in nulls.COMPARISONS else (function,)
        is_numpys = emit(modes.library) and chief._dtype() and not chief._blank()
        widens = function in (operator.floordiv, operator.mod) and chief._labels and is_numpys
        leading = (_divided, function) if widens else leading
        values = tuple(emit(*leading, *each, **keywords) for each in zip(*columns, strict=True))
        return chief._with(chief._settled(values) if widens else values)

    @takes_unions
    @staged
    def _aligned(self, other: Any) -> Any:
        """What goes with each value: the other Series' own, or else a single value."""
        other = other._series() if hasattr(type(other), "_series") else other
        if isinstance(other, Dict | List):
            raise refusal("In a udf, this takes a single value or a Series, and no dict or list.")
        if hasattr(type(other), "_lines_up"):
            if not (self._is_whole() and is_constant(self._labels)):
                raise error(ValueError, _UNALIGNED)
            emit(_require_aligned, other._lines_up(self._labels, len(self._values)), True)
            return tuple(
                emit(operator.getitem, other._as_array(), at) for at in range(len(self._values))
            )
        if not isinstance(other, Series):
            return (other,) * len(self._values)
        pair = self, other
        labels = {x._labels if is_constant(x._labels) else id(x) for x in pair} - {None}
        if len(other._values) != len(self._values) or len(labels) > 1:
            raise error(ValueError, _UNALIGNED)
        for flags in zip(self._kept, other._kept, strict=True):
            emit(_require_aligned, *flags)
        return other._values

    @staged
    def _settled(self, values: tuple[Any, ...], kept: Any = None) -> Any:
        """Some new values in one dtype, unless it holds objects."""
        return of_one_type(values, kept or self._kept) if self._dtype() else values

    def get(self, key: Any, default: Any = None) -> Any:
        return self._as_dict().get(key, default)

    def keys(self) -> Any:
        return self.index

    def items(self) -> Any:
        pairs = zip(self._labels, self._values, self._kept)  # type: ignore[arg-type]  # noqa: B905
        is_typed = self._dtype() is not None
        return [(key, as_python(x) if is_typed else x) for key, x, is_kept in pairs if is_kept]

    @property
    def index(self) -> Any:
        return Series(None, self._labels, self._kept, UNCHANGING)  # type: ignore[arg-type]

    def to_numpy(self) -> Series:
        """A view. With its owner's identity, it keeps that from changing while it is held."""
        return Series(None, self._values, self._kept, self._identity)

    values = property(to_numpy)

    @property
    def iloc(self) -> ByPosition:
        return ByPosition(self)

    @property
    def loc(self) -> Series:
        return self

    at, iat = loc, iloc

    @property
    def size(self) -> int:
        return len(self)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def empty(self) -> bool:
        return len(self) == 0

    def copy(self) -> Series:
        return self._with(self._values)

    def tolist(self) -> Any:
        pairs = zip(self._values, self._kept)  # noqa: B905
        return [as_python(value) for value, is_kept in pairs if is_kept]

    to_list = tolist

    def to_dict(self) -> Any:
        return {label: as_python(value) for label, value in self._as_dict().items()}


def _comparison(compare: Any) -> Any:
    return lambda self, other: compare(self, other)


for _compare in nulls.COMPARISONS:
    setattr(Series, _compare.__name__, _comparison(_compare))


class RaggedSeries(Record):
    """A Series of a list whose length varies by row. It can only be returned."""

    _list: List


class ByPosition(Record):
    _owner: Any

    @staged
    def __getitem__(self, index: Any) -> Any:
        owner = self._owner
        index = [*index._items] if isinstance(index, List) and is_constant(index._items) else index
        if isinstance(index, list | slice) and is_constant(index) and owner._is_whole():
            positions = range(len(owner._values))
            return owner._taken(positions[index] if isinstance(index, slice) else index)
        if isinstance(index, slice) and index.step is None:
            return emit(Series._sliced, owner, index)
        if isinstance(index, list | slice):
            raise refusal("After a mask or dropna(), a udf takes one position, or a plain slice.")
        return emit(operator.getitem, emit(Series._in_order, owner), index)


def _is_selected(is_kept: bool, flag: Any) -> bool:
    return is_kept and not (modes.library() and is_missing(flag)) and bool(flag)


@staged
def to_series(data: Any = (), index: Any = None, **others: Any) -> Any:
    """The meaning of `pd.Series`."""
    if others:
        raise refusal(f"In a udf, pd.Series() takes data and index, and not {min(others)}=.")
    if getattr(type(data), "_is_list", False) and isinstance(emit(len, data), Symbol):
        if index is None:
            return RaggedSeries(emit(containers.to_list, data))
        data = containers.unpack(data, len(to_tuple(index)))
    is_mapping = isinstance(data, Record) and hasattr(type(data), "items")
    if is_mapping and index is None:
        data = dicts.to_dict(data)
        labels, values = data.keys(), data.values()
    elif is_mapping:
        labels = to_tuple(index)
        values = tuple(emit(emit(getattr, data, "get"), label, np.nan) for label in labels)
    else:
        values = to_tuple(data)
        labels = tuple(range(len(values))) if index is None else to_tuple(index)
    if len(labels) != len(values) or not is_constant(labels):
        raise error(ValueError, "In a udf, a Series needs one constant label for each value.")
    values = with_one_blank(of_one_type(values))
    return Series(labels, values, (True,) * len(values), new_identity())


@staged
def to_array(data: Any) -> Series:
    """The meaning of `np.array`."""
    if isinstance(data := data._series() if hasattr(type(data), "_series") else data, Series):
        return Series(None, data._values, data._kept, new_identity())
    values = to_tuple(data)
    items = [x for value in values for _, x in unions.alternatives(value)]
    if any(isinstance(x, str | String) for x in items) and any(map(nulls.is_number, items)):
        raise refusal("NumPy would make strings of the numbers in this array. Use a list.")
    values = of_one_type(values, None, True)
    return Series(None, values, (True,) * len(values), new_identity())

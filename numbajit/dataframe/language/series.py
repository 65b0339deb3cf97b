"""A few labelled values, with the methods of a Series: a whole row, or what `pd.Series` makes.

Without labels it stands for a NumPy array, as `raw=True` gives. It is written in the dialect.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import containers, modes, nulls, unions
from numbajit.dataframe.language.containers import Dict, List, new_identity, to_tuple
from numbajit.dataframe.language.statistics import Statistics, is_missing, plain
from numbajit.dataframe.language.strings import is_constant
from numbajit.dataframe.language.unions import takes_unions
from numbajit.errors import error
from numbajit.primitives.casts import float64
from numbajit.primitives.records import PROPAGATING_FUNCTIONS, Changed, Record, Symbol, emit, staged

FOLLOWS_DIALECT = True
_COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge


@staged
def _compared(compare: Any, *operands: Any) -> Any:
    """Among a Series' objects, None and NaN are unequal to everything."""
    if any(unions.name_of_blank(each) in (unions.NONE, unions.NAN) for each in operands):
        return np.bool_(compare is operator.ne)
    result = emit(compare, *operands)
    return emit(np.bool_, result) if nulls.is_number(result) else result


class Series(Statistics):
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
        values = [x for item in self._values for _, x in unions.alternatives(item)]
        numbers = [x for x in values if not unions.name_of_blank(x)]
        if not numbers or not all(map(nulls.is_number, numbers)):
            return None
        types = {unions.number_type(x) for x in numbers}
        is_typed = not emit(modes.library) or not any(weak for _, weak in types)
        return functools.reduce(dtypes.promote, (dtype for dtype, _ in types)) if is_typed else None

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
        return item in (self._sequence() if self._labels is None else self.index)

    @staged
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Series):
            return self._with(self._values, tuple(map(_both, self._kept, key._values)))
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
            return self._taken(range(len(labels))[first : last if last is None else last + 1])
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
        changed = self._as_dict().__setitem__(label, _stored_in(self._dtype(), value))._owner
        return Changed(
            Series(changed.keys(), changed._values, (True,) * len(changed._values), self._identity)
        )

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
        others = [each for each in operands if isinstance(each, Series)]
        labels = {x._labels if is_constant(x._labels) else id(x) for x in others} - {None}
        if any(len(x._values) != len(self._values) for x in others) or (len(labels) > 1):
            raise error(
                ValueError, "A udf can combine two rows or Series only if their labels match."
            )
        columns = [
            x._values if isinstance(x, Series) else [x] * len(self._values) for x in operands
        ]
        leading = (_compared, function) if function in _COMPARISONS else (function,)
        values = tuple(emit(*leading, *each, **keywords) for each in zip(*columns, strict=True))
        return self._with(values)

    def get(self, key: Any, default: Any = None) -> Any:
        return self._as_dict().get(key, default)

    def keys(self) -> Any:
        return self.index

    def items(self) -> Any:
        pairs = zip(self._labels, self._values, self._kept)  # type: ignore[arg-type]  # noqa: B905
        is_typed = self._dtype() is not None
        return [(key, _as_python(x) if is_typed else x) for key, x, is_kept in pairs if is_kept]

    @property
    def index(self) -> Any:
        return Series(None, self._labels, self._kept, 0)  # type: ignore[arg-type]

    def to_numpy(self) -> Series:
        return Series(None, self._values, self._kept, new_identity())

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
        return [_as_python(value) for value, is_kept in pairs if is_kept]

    to_list = tolist

    def to_dict(self) -> Any:
        return {label: _as_python(value) for label, value in self._as_dict().items()}

    def isna(self) -> Series:
        return self._with([np.bool_(is_missing(value)) for value in self._values])

    def notna(self) -> Series:
        return self._with([np.bool_(not is_missing(value)) for value in self._values])

    isnull, notnull = isna, notna

    def dropna(self) -> Any:
        return self[self.notna()]

    def fillna(self, value: Any) -> Series:
        filler = _stored_in(self._dtype(), value)
        return self._with([filler if is_missing(x) else plain(x) for x in self._values])

    def isin(self, values: Any) -> Series:
        return self._with([np.bool_(value in set(values)) for value in self._values])

    def abs(self) -> Any:
        return abs(self)

    def astype(self, kind: Any) -> Series:
        convert = _converter(kind)
        keeps_blanks = convert is str and self._labels is not None
        return self._with(
            [x if keeps_blanks and is_missing(x) else convert(x) for x in self._values]
        )

    def round(self, decimals: int = 0) -> Series:
        return self._with([x if is_missing(x) else np.round(x, decimals) for x in self._values])

    def clip(self, lower: Any = None, upper: Any = None) -> Series:
        raised = self if lower is None else self.mask(self < lower, lower)
        return raised if upper is None else raised.mask(raised > upper, upper)

    def mask(self, condition: Series, other: Any = np.nan) -> Series:
        filler, pairs = _stored_in(self._dtype(), other), zip(condition._values, self._values)  # noqa: B905
        return self._with([filler if is_hidden else value for is_hidden, value in pairs])

    def where(self, condition: Any, other: Any = np.nan) -> Series:
        return self.mask(~condition, other)

    def between(self, left: Any, right: Any) -> Any:
        return (self >= left) & (self <= right)

    def map(self, function: Any) -> Series:
        pairs = zip(self._values, self._kept)  # noqa: B905
        return self._with(
            _of_one_type([function(_as_python(x)) if kept else None for x, kept in pairs])
        )

    apply = map

    def cumsum(self) -> Series:
        total, totals = self._neutral(0), []
        for value, is_kept in zip(self._values, self._kept):  # noqa: B905
            is_skipped = not is_kept or (self._labels is not None and is_missing(value))
            total = total if is_skipped else total + plain(value)
            totals.append(value if is_skipped else total)
        return self._with(totals)

    @staged
    def drop(self, labels: Any) -> Series:
        known, dropped = (
            self._as_dict().keys(),
            labels._items if isinstance(labels, List) else (labels,),
        )
        if not (is_constant(dropped) and {*dropped} <= {*known}):
            raise error(KeyError, "In a udf, drop() takes constant labels that are all there.")
        return self._taken([at for at, label in enumerate(known) if label not in dropped])

    def sort_values(self, *, ascending: bool = True) -> Series:
        def rank(position: int) -> tuple[int, Any]:
            value = self._values[position]
            if not self._kept[position] or is_missing(value):
                return 2 - self._kept[position], float64(0)
            return 0, float64(plain(value) * (1 if ascending else -1))

        order = sorted([at for at, _ in enumerate(self._values)], key=rank)
        parts: Any = self._labels, self._values, self._kept
        labels, values, kept = (tuple(part[at] for at in order) for part in parts)
        return Series(labels, values, self._kept if self._is_whole() else kept, new_identity())

    def nlargest(self, n: int = 5) -> Any:
        return self.sort_values(ascending=False).head(n)

    def nsmallest(self, n: int = 5) -> Any:
        return self.sort_values().head(n)

    def head(self, n: int = 5) -> Series:
        return (
            self._with(
                self._values,
                tuple(kept and sum(self._kept[:at]) < n for at, kept in enumerate(self._kept)),
            )
            if not self._is_whole()
            else self.iloc[:n]
        )

    def unique(self) -> Any:
        seen, firsts = set(), []
        for value, is_kept in zip(self._values, self._kept):  # noqa: B905
            key = None if is_missing(value) else value
            firsts.append(is_kept and key not in seen)
            if is_kept:
                seen.add(key)
        return Series(None, self._values, tuple(firsts), new_identity())


def _comparison(compare: Any) -> Any:
    return lambda self, other: compare(self, other)


for _compare in _COMPARISONS:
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
        if isinstance(index, list | slice) and owner._is_whole():
            positions = range(len(owner._values))
            return owner._taken(positions[index] if isinstance(index, slice) else index)
        return emit(operator.getitem, emit(Series._in_order, owner), index)


def _both(first: Any, second: Any) -> Any:
    return emit(bool, emit(operator.and_, first, emit(bool, second)))


@staged
def _as_python(value: Any) -> Any:
    if not (nulls.is_number(value) and emit(modes.library)) or unions.number_type(value)[1]:
        return value
    return emit({"b": bool, "f": float}.get(unions.number_type(value)[0].kind, int), value)


@staged
def _converter(kind: Any) -> Any:
    return str if kind in (str, "str") else np.dtype(kind).type


@takes_unions
@staged
def _stored_in(dtype: Any, value: Any) -> Any:
    """A Series of floats makes a float of any number that is put into it."""

    def converted(item: Any) -> Any:
        is_real = nulls.is_number(item) and unions.number_type(item)[0].kind != "b"
        return emit(dtype, item) if is_real else item

    is_float = dtype and dtype.kind == "f" and emit(modes.library)
    return unions.for_each(value, converted) if is_float else value


@staged
def _of_one_type(items: Any) -> tuple[Any, ...]:
    """Numbers meet in one dtype, unless some but not all are bools."""
    values = to_tuple(items)
    if not all(map(nulls.is_number, values)):
        return values
    types = {unions.number_type(value)[0] for value in values}
    if not types or (len(types) > 1 and dtypes.bool_ in types):
        return values
    return tuple(emit(functools.reduce(dtypes.promote, types), value) for value in values)


@staged
def to_series(data: Any = (), index: Any = None) -> Any:
    """The meaning of `pd.Series`."""
    if getattr(type(data), "_is_list", False) and isinstance(emit(len, data), Symbol):
        if index is None:
            return RaggedSeries(emit(containers.to_list, data))
        data = containers.CONSTRUCTS["unpack"](data, len(to_tuple(index)))
    is_mapping = isinstance(data, Record) and hasattr(type(data), "items")
    if is_mapping and index is None:
        data = containers.to_dict(data)
        labels, values = data.keys(), data.values()
    elif is_mapping:
        labels = to_tuple(index)
        values = tuple(emit(emit(getattr, data, "get"), label, np.nan) for label in labels)
    else:
        values = to_tuple(data)
        labels = tuple(range(len(values))) if index is None else to_tuple(index)
    if len(labels) != len(values) or not is_constant(labels):
        raise error(ValueError, "In a udf, a Series needs one constant label for each value.")
    return Series(labels, _of_one_type(values), (True,) * len(values), new_identity())


@staged
def to_array(data: Any) -> Series:
    """The meaning of `np.array`."""
    if isinstance(data := data._series() if hasattr(type(data), "_series") else data, Series):
        return Series(None, data._values, data._kept, new_identity())
    values = _of_one_type(to_tuple(data))
    return Series(None, values, (True,) * len(values), new_identity())

"""A few labelled values, with the methods of a Series: a whole row, or what `pd.Series` makes.

Without labels it stands for a NumPy array, as `raw=True` gives. It is written in the dialect.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import containers, modes, nulls, unions
from numbajit.dataframe.language.containers import Dict, List, new_identity, to_tuple
from numbajit.dataframe.language.strings import is_constant
from numbajit.dataframe.language.unions import takes_unions
from numbajit.dtypes import bool_
from numbajit.errors import error
from numbajit.primitives.casts import float64
from numbajit.primitives.records import PROPAGATING_FUNCTIONS, Changed, Record, emit, staged

FOLLOWS_DIALECT = True
_COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge


@staged
def is_missing(value: Any) -> Any:
    """`pd.isna`, in either mode."""
    return bool(unions.name_of_blank(value)) or nulls.is_missing(value)


@staged
def _plain(value: Any) -> Any:
    return value._value if isinstance(value, nulls.Nullable) else value


@staged
def _nothing() -> Any:
    """What a statistic of no values is."""
    return np.nan if emit(modes.library) else nulls.NA


@staged
def _compared(compare: Any, *operands: Any) -> Any:
    """Among a Series' objects, None and NaN are unequal to everything."""
    if any(unions.name_of_blank(each) in (unions.NONE, unions.NAN) for each in operands):
        return np.bool_(compare is operator.ne)
    result = emit(compare, *operands)
    return emit(bool_, result) if nulls.is_number(result) else result


class Series(Record):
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
        parts = self._labels, self._values, self._kept
        return Series(
            *(part and tuple(part[at] for at in positions) for part in parts), new_identity()
        )  # type: ignore[arg-type, call-arg]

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
        return self._values if self._is_whole() else self.tolist()._items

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
        if any(len(x._values) != len(self._values) for x in others) or (
            len({x._labels for x in others} - {None}) > 1
        ):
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
        pairs = zip(zip(self._labels, self._values), self._kept)  # type: ignore[arg-type]  # noqa: B905
        return [pair for pair, is_kept in pairs if is_kept]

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
        return self._with([bool_(is_missing(value)) for value in self._values])

    def notna(self) -> Series:
        return self._with([bool_(not is_missing(value)) for value in self._values])

    isnull, notnull = isna, notna

    def dropna(self) -> Any:
        return self[self.notna()]

    def fillna(self, value: Any) -> Series:
        filler = _stored_in(self._dtype(), value)
        return self._with([filler if is_missing(x) else _plain(x) for x in self._values])

    def isin(self, values: Any) -> Series:
        return self._with([bool_(value in set(values)) for value in self._values])

    def abs(self) -> Any:
        return abs(self)  # type: ignore[arg-type]

    def astype(self, kind: Any) -> Series:
        convert = _converter(kind)
        return self._with(
            [x if kind is str and is_missing(x) else convert(x) for x in self._values]
        )

    def _present(self, skipna: bool = True) -> Any:
        for position, value in enumerate(self._values):
            if self._kept[position] and not (
                skipna and self._labels is not None and is_missing(value)
            ):
                yield position, _plain(value)

    def count(self) -> Any:
        return np.int64(sum(1 for _ in self._present()))

    def any(self) -> Any:
        return bool_(any(value for _, value in self._present()))

    def all(self) -> Any:
        return bool_(all(value for _, value in self._present()))

    def nunique(self) -> int:
        return len({value for _, value in self._present()})

    def sum(self, *, skipna: bool = True) -> Any:
        return sum((value for _, value in self._present(skipna)), _neutral(self, 0))

    def prod(self, *, skipna: bool = True) -> Any:
        return math.prod((value for _, value in self._present(skipna)), start=_neutral(self, 1))

    def dot(self, other: Any) -> Any:
        return (self.to_numpy() * other).sum()  # type: ignore[operator]

    __matmul__ = dot

    def _numbers(self, skipna: bool) -> Any:
        return (float64(value * 1) for _, value in self._present(skipna))

    def _statistic(self, value: Any, exists: bool) -> Any:
        if exists or modes.library():
            return _inexact(self._dtype())(value if exists else math.nan)
        return nulls.NA

    def mean(self, *, skipna: bool = True) -> Any:
        count = self._present_count(skipna)
        return self._statistic(sum(self._numbers(skipna), float64(0)) / count, count > 0)

    def var(self, *, skipna: bool = True, ddof: Any = None) -> Any:
        count = self._present_count(skipna)
        mean = sum(self._numbers(skipna), float64(0)) / count
        squares = sum(((value - mean) ** 2 for value in self._numbers(skipna)), float64(0))
        freedom = count - (int(self._labels is not None) if ddof is None else ddof)
        return self._statistic(squares / freedom, freedom > 0)

    def std(self, *, skipna: bool = True, ddof: Any = None) -> Any:
        return np.sqrt(self.var(skipna=skipna, ddof=ddof))

    def median(self, *, skipna: bool = True) -> Any:
        if not self._present_count(skipna) or any(x != x for x in self._numbers(skipna)):
            return self._statistic(math.nan, False)
        ordered = sorted(self._numbers(skipna))
        middle = len(ordered) // 2
        return self._statistic((ordered[middle] + ordered[-middle - 1]) / 2, True)

    def _present_count(self, skipna: bool) -> int:
        return sum(1 for _ in self._present(skipna))

    def _extreme(self, beats: Any, skipna: bool) -> tuple[int, Any]:
        """The first position of the best value, or -1; and that value. NaN beats all."""
        found, best = -1, None

        def take(pair: tuple[int, Any]) -> bool:
            nonlocal found, best
            if best is None or is_missing(pair[1]) or beats(pair[1], best):
                found, best = pair
            return is_missing(pair[1])

        containers.each(self._present(skipna), take)
        return found, _nothing() if best is None else best

    def max(self, *, skipna: bool = True) -> Any:
        return self._extreme(operator.gt, skipna)[1]

    def min(self, *, skipna: bool = True) -> Any:
        return self._extreme(operator.lt, skipna)[1]

    def _best_position(self, beats: Any) -> Any:
        if (found := self._extreme(beats, True)[0]) < 0:
            raise ValueError("Encountered all NA values")
        return found

    def argmax(self) -> Any:
        return np.int64(sum(List(self._kept, 0)[: self._best_position(operator.gt)]))  # type: ignore[call-overload]

    def argmin(self) -> Any:
        return np.int64(sum(List(self._kept, 0)[: self._best_position(operator.lt)]))  # type: ignore[call-overload]

    def idxmax(self) -> Any:
        return self._labels[self._best_position(operator.gt)]  # type: ignore[index]

    def idxmin(self) -> Any:
        return self._labels[self._best_position(operator.lt)]  # type: ignore[index]

    def first_valid_index(self) -> Any:
        return next((self._labels[at] for at, _ in self._present()), None)  # type: ignore[index]


def _comparison(compare: Any) -> Any:
    return lambda self, other: compare(self, other)


for _compare in _COMPARISONS:
    setattr(Series, _compare.__name__, _comparison(_compare))


class ByPosition(Record):
    _owner: Any

    @staged
    def __getitem__(self, index: Any) -> Any:
        owner = self._owner
        index = [*index._items] if isinstance(index, List) and is_constant(index._items) else index
        if isinstance(index, list | slice) and owner._is_whole():
            positions = range(len(owner._values))
            return owner._taken(positions[index] if isinstance(index, slice) else index)
        return emit(operator.getitem, emit(Series._sequence, owner), index)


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


@staged
def _inexact(dtype: Any) -> Any:
    return dtype if dtype and dtype.kind == "f" else dtypes.float64


@staged
def _neutral(series: Series, number: int) -> Any:
    """Where a sum or a product starts."""
    if dtype := series._dtype():
        return emit(dtypes.summed_as(dtype), number)
    values = (x for item in series._values for _, x in unions.alternatives(item))
    is_text = any(unions.kind_of(value) == unions.kind_of("") for value in values)
    return "" if is_text and not number else number


@takes_unions
@staged
def _stored_in(dtype: Any, value: Any) -> Any:
    """A Series of floats makes a float of any number that is put into it."""

    def converted(item: Any) -> Any:
        is_real = nulls.is_number(item) and unions.number_type(item)[0].kind != "b"
        return emit(dtype, item) if is_real else item

    is_float = dtype and dtype.kind == "f" and emit(modes.library)
    return unions.for_each(value, converted) if is_float else value


def _of_one_type(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Numbers meet in one dtype, unless some but not all are bools."""
    if not all(map(nulls.is_number, values)):
        return values
    types = {unions.number_type(value)[0] for value in values}
    if not types or (len(types) > 1 and dtypes.bool_ in types):
        return values
    return tuple(emit(functools.reduce(dtypes.promote, types), value) for value in values)


@staged
def to_series(data: Any = (), index: Any = None) -> Series:
    """The meaning of `pd.Series`."""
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


@staged
def _reduced(name: str, skips_nan: bool, data: Any, **options: Any) -> Any:
    """A function of NumPy's, which hands a Series over to its own method."""
    is_series = isinstance(data, Series) or hasattr(type(data), "_series")
    series = (
        data
        if is_series and name != "median"
        else to_array(data if not nulls.is_number(data) else (data,))
    )
    if skips_nan:
        series = to_array(series)
        series = Series(tuple(range(len(series._values))), series._values, series._kept, 0)
    options = {"ddof": 0, **options} if name in ("var", "std") else options
    return emit(emit(getattr, series, name), **options)


def _norm(data: Any) -> Any:
    return np.sqrt(np.dot(data, data))


OF_NUMPY: dict[Any, Any] = {np.array: to_array, np.asarray: to_array, np.linalg.norm: _norm}
OF_NUMPY[np.dot] = lambda first, second: to_array(first).dot(second)
for _name in "sum prod mean var std median max min argmax argmin any all".split():  # noqa: SIM905
    OF_NUMPY[getattr(np, _name)] = functools.partial(_reduced, _name, False)
    if hasattr(np, f"nan{_name}"):
        OF_NUMPY[getattr(np, f"nan{_name}")] = functools.partial(_reduced, _name, True)
OF_NUMPY |= {np.amax: OF_NUMPY[np.max], np.amin: OF_NUMPY[np.min]}

"""A group's columns in a kernel. Arithmetic on them waits until a reduction loops over them."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import nulls, readers
from numbajit.dataframe.language.nulls import NA
from numbajit.dataframe.language.rows import Labelled
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error
from numbajit.primitives.casts import cast, float64, int64
from numbajit.primitives.internal import compile_time, dtype_of, reinterpret, reject
from numbajit.primitives.records import Record, emit, staged
from numbajit.request import Static

_LARGEST = (1 << 63) - 1
_COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
_NOT_A_CONDITION = "A group is indexed by a condition. For a position, use .iloc[i]."


class Selection(Record):
    """Some of a frame's rows: `order[first:last]`, where a mask is true if there is one."""

    order: Any
    first: int
    last: int
    mask: Any = None


class Groups(Record):
    """A frame's columns, its rows in the order of their groups, and where each group starts."""

    sources: tuple[Any, ...]
    order: Any
    starts: Any

    def group(self, position: int, columns: Static, number: int) -> Group:
        first, last = (emit(int, emit(self.starts.get, number + step)) for step in (0, 1))
        return Group(position, columns, self.sources, Selection(self.order, first, last))


class Term(Record):
    """A value for each row of the frame: `function(*operands)`, with each operand's own value."""

    function: Any
    operands: tuple[Any, ...]


@staged
def _at(term: Any, row: int) -> Any:
    if not isinstance(term, Term):
        return term
    if isinstance(term.function, Static):
        return readers.read(term.operands[0], term.function.value, row)
    result = emit(term.function, *(_at(operand, row) for operand in term.operands))
    # `~` would make an integer of Python's own bool.
    return emit(dtypes.bool_, result) if nulls.is_flag(nulls.parts(result)[0]) else result


@staged
def _example(term: Term, rows: Selection) -> Any:
    """A value of a term's type. The term is not run, as it may raise on a row that is left out."""
    blank = nulls.only_if(never := rows.last < rows.first, lambda: _at(term, 0))
    return blank._value if nulls.parts(blank)[1] is never else blank


def _nullable_kinds(term: Any) -> list[ColumnType]:
    """The types of the nullable columns that a term reads."""
    if not isinstance(term, Term):
        return []
    if isinstance(term.function, Static):
        return [term.function.value] if term.function.value.nullable else []
    return [kind for operand in term.operands for kind in _nullable_kinds(operand)]


def _filled(value: Any, default: Any) -> Any:
    return default if value is NA else _plain(value)


@staged
def _holds(mask: Any, row: int) -> Any:
    if mask is None:
        return True
    value, valid = nulls.parts(_at(mask, row))
    if not nulls.is_flag(value):
        raise error(TypeError, _NOT_A_CONDITION)
    return value & valid


@staged
def _plain(value: Any) -> Any:
    return nulls.parts(value)[0]


def _filtered(rows: Selection, mask: Any) -> Selection:
    if not isinstance(mask, Series):
        raise error(TypeError, _NOT_A_CONDITION)
    both = mask._term if rows.mask is None else Term(operator.and_, (rows.mask, mask._term))
    return Selection(rows.order, rows.first, rows.last, both)


def _fold(rows: Selection, step: Any, state: Any) -> Any:
    for place in range(rows.first, rows.last):
        if _holds(rows.mask, row := int(rows.order.get(place))):
            state = step(state, row)
    return state


def _length(rows: Selection) -> int:
    return rows.last - rows.first if rows.mask is None else _fold(rows, lambda n, _: n + 1, 0)


class Group(Labelled):
    _sources: tuple[Any, ...]
    _rows: Selection

    def _column(self, number: int) -> Series:
        kind = Static(self._columns.value[number][1])
        return Series(Term(kind, (self._sources[number],)), self._rows)

    def __getitem__(self, label: Any) -> Any:
        if isinstance(label, Series):
            rows = _filtered(self._rows, label)
            return Group(self._position, self._columns, self._sources, rows)
        return super().__getitem__(label)

    def __len__(self) -> int:
        return emit(_length, self._rows)


@staged
def _position(value: Any) -> Any:
    value = value._required() if nulls.may_be_null(value) else value
    if not nulls.is_number(value) or not emit(dtype_of, value).is_integer:
        raise error(TypeError, "In a group, .iloc takes one integer.")
    return emit(int, value)


class ByPosition(Record):
    _series: Series

    def __len__(self) -> int:
        return len(self._series)

    def __getitem__(self, position: int) -> Any:
        rows, length, position = self._series._rows, len(self), _position(position)
        if not -length <= position < length:
            raise IndexError(f"Position {position} is out of range for a group of {length} rows.")
        wanted = position + (length if position < 0 else 0)
        if rows.mask is None:
            return _at(self._series._term, int(rows.order.get(rows.first + wanted)))
        step = lambda seen, row: (seen[0] + 1, row if seen[0] == wanted else seen[1])  # noqa: E731
        return _at(self._series._term, _fold(rows, step, (0, 0))[1])


@compile_time
def _sum_types(dtype: dtypes.DType) -> tuple[dtypes.DType, dtypes.DType]:
    """The types of a sum's accumulator and result. Floats add in float64, as pandas compensates."""
    wide = dtypes.sum_accumulator(dtype, dtypes.float64 if dtype.kind == "f" else None)
    return wide, dtypes.summed_as(dtype)


def _ordered_bits(bits: Any) -> int:
    """Turns a float64's bits into an integer that sorts as the float does, and back."""
    return int(bits) ^ (int(bits) >> 63 & _LARGEST)


class Series(Record):
    """One column of a group. As in pandas, reductions skip nulls and NaN."""

    _term: Term
    _rows: Selection

    @staged
    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if function in (min, max) and len(arguments) == 1 and not keywords:
            return emit(getattr(Series, function.__name__), self)
        masks = [each._rows.mask for each in arguments if isinstance(each, Series)]
        if len(masks) > 1 and not all(_is_same(mask, masks[0]) for mask in masks):
            message = "These columns are filtered differently. Filter the group: g[condition]."
            raise error(ValueError, message)
        operands = tuple(each._term if isinstance(each, Series) else each for each in arguments)
        function = functools.partial(function, **keywords) if keywords else function
        term = Term(function, operands)
        if function in _COMPARISONS and {k.compares_as_nan for k in _nullable_kinds(term)} == {
            True
        }:
            term = Term(_filled, (term, function is operator.ne))
        return Series(term, self._rows)

    @staged
    def __getitem__(self, mask: Any) -> Series:
        return Series(self._term, _filtered(self._rows, mask))

    @staged
    def __bool__(self) -> bool:
        raise error(TypeError, "A group's column is neither true nor false. Use .any() or .all().")

    @staged
    def isna(self) -> Any:
        return Series(Term(nulls.is_missing, (self._term,)), self._rows)

    def notna(self) -> Any:
        return self.isna() ^ True

    def abs(self) -> Any:
        return abs(self)  # type: ignore[arg-type]

    def astype(self, dtype: Any) -> Any:
        return cast(self, dtype)

    def __len__(self) -> int:
        return _length(self._rows)

    @property
    def size(self) -> int:
        return len(self)

    @property
    def iloc(self) -> ByPosition:
        return ByPosition(self)

    def _sequence(self) -> ByPosition:
        return ByPosition(self)

    @property
    def _sample(self) -> Any:
        return _example(self._term, self._rows)

    def _over_values(self, step: Any, state: Any) -> Any:
        def visit(state: Any, row: int) -> Any:
            value = _at(self._term, row)
            return state if nulls.is_missing(value) else step(state, _plain(value))

        return _fold(self._rows, visit, state)

    def _number_type(self, name: str) -> dtypes.DType:
        if isinstance(sample := _plain(self._sample), Record):
            reject(TypeError, "In a group, ", name, "() works on numbers only.")
        return dtype_of(sample)

    def _statistic(self, name: str, value: float, exists: bool) -> Any:
        dtype = self._number_type(name)
        value = cast(value if exists else math.nan, dtype if dtype.kind == "f" else float64)
        return nulls.nullable(value, exists) if isinstance(self._sample, nulls.Nullable) else value

    def count(self) -> int:
        return self._over_values(lambda count, _: count + 1, 0)

    def _accumulated(self, name: str, combine: Any, start: int) -> Any:
        wide, result = _sum_types(self._number_type(name))
        total = self._over_values(lambda a, b: combine(a, cast(b, wide)), cast(start, wide))
        return cast(total, result)

    def sum(self) -> Any:
        return self._accumulated("sum", operator.add, 0)

    def prod(self) -> Any:
        return self._accumulated("prod", operator.mul, 1)

    def any(self) -> bool:
        return self._over_values(lambda found, value: found or bool(value), False)

    def all(self) -> bool:
        return self._over_values(lambda holds, value: holds and bool(value), True)

    def _mean_and_count(self) -> tuple[float, int]:
        self._number_type("mean")
        total, count = self._over_values(lambda s, x: (s[0] + float(x), s[1] + 1), (0.0, 0))
        return total / count, count

    def mean(self) -> Any:
        mean, count = self._mean_and_count()
        return self._statistic("mean", mean, count > 0)

    def var(self, ddof: int = 1) -> Any:
        mean, count = self._mean_and_count()
        squares = self._over_values(lambda total, x: total + (float(x) - mean) ** 2, 0.0)
        return self._statistic("var", squares / (count - ddof), count > ddof)

    def std(self, ddof: int = 1) -> Any:
        return math.sqrt(self.var(ddof))

    def _ranked(self, rank: int) -> float:
        """The value with so many before it, found bit by bit, since a thread cannot sort."""
        low, high = -_LARGEST - 1, _LARGEST
        while low < high:
            middle = (low >> 1) + (high >> 1) + (low & high & 1)

            def step(count: int, x: Any, middle: int = middle) -> int:
                return count + (_ordered_bits(reinterpret(float64(x), int64)) <= middle)

            low, high = (low, middle) if self._over_values(step, 0) > rank else (middle + 1, high)
        return float(reinterpret(int64(_ordered_bits(low)), float64))

    def median(self) -> Any:
        self._number_type("median")
        count = self.count()
        upper = self._ranked(count // 2)
        middle = upper if count % 2 else (self._ranked(count // 2 - 1) + upper) / 2
        return self._statistic("median", middle, count > 0)

    def _extreme(self, beats: Any) -> Any:
        def step(state: Any, value: Any) -> Any:
            return value if not state[1] or beats(value, state[0]) else state[0], True

        best, exists = self._over_values(step, (_plain(sample := self._sample), False))
        if not isinstance(sample, Record) and dtype_of(sample).kind == "f":
            return best if exists else math.nan
        if self._rows.mask is None and not isinstance(sample, nulls.Nullable):
            return best
        return best if exists else NA

    def min(self) -> Any:
        return self._extreme(operator.lt)

    def max(self) -> Any:
        return self._extreme(operator.gt)


def _is_same(first: Any, second: Any) -> bool:
    """Whether two terms are sure to have the same values."""
    if isinstance(first, Record) and type(first) is type(second):
        return all(_is_same(getattr(first, n), getattr(second, n)) for n in first._fields)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    first, second = getattr(first, "value", first), getattr(second, "value", second)
    return first is second or (type(first) is type(second) and first == second) is True

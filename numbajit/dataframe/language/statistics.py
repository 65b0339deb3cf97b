"""The reductions of a row or a Series. They are written in the dialect."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe.language import containers, modes, nulls, unions
from numbajit.primitives.casts import float64
from numbajit.primitives.records import OneOf, Record, emit, staged

FOLLOWS_DIALECT = True


@staged
def is_missing(value: Any) -> Any:
    """`pd.isna`, in either mode."""
    return bool(unions.name_of_blank(value)) or nulls.is_missing(value)


@staged
def plain(value: Any) -> Any:
    return value._value if isinstance(value, nulls.Nullable) else value


@staged
def _nothing(series: Any) -> Any:
    """What a statistic of no values is."""
    if not emit(modes.library):
        return nulls.NA
    return unions.blank_named(series._blank() or unions.NAN)


@staged
def _is_nan(blank: Any) -> bool:
    return blank is np.nan


@staged
def inexact(dtype: Any) -> Any:
    return dtype if dtype and dtype.kind == "f" else dtypes.float64


class Statistics(Record):
    """As in pandas, these skip blanks, unless there are no labels, as for NumPy's array."""

    if TYPE_CHECKING:  # what `Series` has

        def __getattr__(self, name: str) -> Any: ...

    def _present(self, skipna: bool = True, axis: Any = 0) -> Any:
        if axis is not None and axis != 0 and axis != "index":
            raise ValueError("A row has only the axis 0.")
        for position, value in enumerate(self._values):
            if self._kept[position] and not (
                skipna and self._labels is not None and is_missing(value)
            ):
                yield position, plain(value)

    def count(self) -> Any:
        return np.int64(sum(1 for _ in self._present()))

    def any(self) -> Any:
        return np.bool_(any(value for _, value in self._present()))

    def all(self) -> Any:
        return np.bool_(all(value for _, value in self._present()))

    def nunique(self) -> int:
        return len({value for _, value in self._present()})

    def sum(self, axis: Any = 0, *, skipna: bool = True) -> Any:
        return sum((value for _, value in self._present(skipna, axis)), self._neutral(0))

    def prod(self, axis: Any = 0, *, skipna: bool = True) -> Any:
        values = (value for _, value in self._present(skipna, axis))
        return math.prod(values, start=self._neutral(1))

    def dot(self, other: Any) -> Any:
        return (self * other).to_numpy().sum()

    __matmul__ = dot

    def _numbers(self, skipna: bool) -> Any:
        return (float64(value * 1) for _, value in self._present(skipna))

    def _statistic(self, value: Any, exists: bool) -> Any:
        if exists or _is_nan(_nothing(self)):
            return inexact(self._dtype())(value if exists else math.nan)
        return _nothing(self)

    def mean(self, axis: Any = 0, *, skipna: bool = True) -> Any:
        count = self._present_count(skipna, axis)
        return self._statistic(sum(self._numbers(skipna), float64(0)) / count, count > 0)

    def var(self, axis: Any = 0, *, skipna: bool = True, ddof: Any = None) -> Any:
        count = self._present_count(skipna, axis)
        mean = sum(self._numbers(skipna), float64(0)) / count
        squares = sum(((value - mean) ** 2 for value in self._numbers(skipna)), float64(0))
        freedom = count - (int(self._labels is not None) if ddof is None else ddof)
        return self._statistic(squares / freedom, freedom > 0)

    def std(self, axis: Any = 0, *, skipna: bool = True, ddof: Any = None) -> Any:
        return np.sqrt(self.var(axis, skipna=skipna, ddof=ddof))

    def _quantile(self, fraction: float, skipna: bool, axis: Any = 0) -> Any:
        if not 0 <= fraction <= 1:
            raise ValueError("A quantile must be from 0 to 1.")
        if not self._present_count(skipna, axis) or any(x != x for x in self._numbers(skipna)):
            return self._statistic(math.nan, False)
        ordered = sorted(self._numbers(skipna))
        place = fraction * (len(ordered) - 1)
        low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
        return self._statistic(low if low == high else low + (high - low) * (place % 1), True)

    def median(self, axis: Any = 0, *, skipna: bool = True) -> Any:
        return self._quantile(0.5, skipna, axis)

    def quantile(self, q: float = 0.5) -> Any:
        return self._quantile(q, True)

    def _present_count(self, skipna: bool, axis: Any) -> int:
        return sum(1 for _ in self._present(skipna, axis))

    def _extreme(self, beats: Any, skipna: bool, axis: Any = 0) -> tuple[int, Any]:
        """The first position of the best value, or -1; and that value. NaN beats all."""
        found, best = -1, None

        def take(pair: tuple[int, Any]) -> bool:
            nonlocal found, best
            if best is None or is_missing(pair[1]) or beats(pair[1], best):
                found, best = pair
            return is_missing(pair[1])

        containers.each(self._present(skipna, axis), take)
        return found, _nothing(self) if best is None else best

    def max(self, axis: Any = 0, *, skipna: bool = True) -> Any:
        return self._extreme(operator.gt, skipna, axis)[1]

    def min(self, axis: Any = 0, *, skipna: bool = True) -> Any:
        return self._extreme(operator.lt, skipna, axis)[1]

    def _best_position(self, beats: Any) -> Any:
        if (found := self._extreme(beats, True)[0]) < 0:
            raise ValueError("Encountered all NA values")
        return found

    def argmax(self) -> Any:
        return self._kept_before(self._best_position(operator.gt))

    def argmin(self) -> Any:
        return self._kept_before(self._best_position(operator.lt))

    def _kept_before(self, end: int) -> Any:
        return np.int64(sum(is_kept and at < end for at, is_kept in enumerate(self._kept)))

    def idxmax(self) -> Any:
        return self._labels[self._best_position(operator.gt)]

    def idxmin(self) -> Any:
        return self._labels[self._best_position(operator.lt)]

    def first_valid_index(self) -> Any:
        return next((self._labels[at] for at, _ in self._present()), None)

    def last_valid_index(self) -> Any:
        found = [self._labels[at] for at, _ in self._present()]
        return found[-1] if found else None

    @staged
    def _neutral(self, number: int) -> Any:
        """Where a sum or a product starts."""
        if dtype := self._dtype():
            # Where the dtype varies by row, any of the values has it.
            def like(value: Any) -> Any:
                own = dtype if unions.name_of_blank(value) else unions.number_type(value)[0]
                return emit(dtypes.summed_as(own), number)

            is_dynamic = isinstance(self._values[0], OneOf)
            return unions.for_each(self._values[0], like) if is_dynamic else like(None)
        values = (x for item in self._values for _, x in unions.alternatives(item))
        is_text = any(unions.kind_of(value) == unions.kind_of("") for value in values)
        return "" if is_text and not number else number

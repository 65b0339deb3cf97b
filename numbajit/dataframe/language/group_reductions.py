"""The sums, counts and extremes of a group's column. As in pandas, they skip nulls and NaN."""

from __future__ import annotations

import math
import operator
from typing import Any

from numbajit import dtypes
from numbajit.dataframe.language import nulls, positions, readers, terms
from numbajit.dataframe.language.nulls import NA
from numbajit.dataframe.language.terms import (
    ColumnTerm,
    PlacedTerm,
    Selection,
    Term,
    at,
    plain,
    total,
    value_at,
)
from numbajit.primitives.casts import cast, float64
from numbajit.primitives.internal import ambient, compile_time, dtype_of, reject
from numbajit.primitives.records import Record, emit, staged


@compile_time
def sum_types(dtype: dtypes.DType) -> tuple[dtypes.DType, dtypes.DType]:
    """The types of a sum's accumulator and result. Floats add in float64, as pandas compensates."""
    wide = dtypes.sum_accumulator(dtype, dtypes.float64 if dtype.kind == "f" else None)
    return wide, dtypes.summed_as(dtype)


def _is_true(value: Any, wanted: bool) -> bool:
    return nulls.is_present(value) and bool(plain(value)) == wanted


def _code(row: int, place: int, source: Any) -> Any:
    """An ordered categorical's place among its categories."""
    code, valid = readers.ChunkReader(source.values, source.validity, source.first).get(row)
    return nulls.nullable(int(code), valid)


@staged
def comparable(term: Any) -> Any:
    is_ordered = isinstance(term, ColumnTerm) and term.kind.categories
    return PlacedTerm(_code, term.operands) if is_ordered else term


@staged
def or_missing(value: Any, exists: Any) -> Any:
    """pandas has NaN for a number that is missing, unless its type has a null."""
    if nulls.is_number(value) and not nulls.is_flag(value):
        number = value if nulls.is_float(value) else emit(float64, value)
        return emit(nulls.either, exists, number, math.nan)
    return nulls.nullable(value, exists)


class Reductions(Record):
    """The base of `GroupColumn`."""

    _term: Term
    _rows: Selection
    # The whole group, which has the index.
    _group: Any

    def _of(self, function: Any, /, *arguments: Any) -> Any:
        raise NotImplementedError

    @property
    def _sample(self) -> Any:
        return terms.example(self._term, self._rows)

    def _number_type(self, name: str) -> dtypes.DType:
        if isinstance(sample := plain(self._sample), Record):
            reject(TypeError, "In a group, ", name, "() works on numbers only.")
        return dtype_of(sample)

    def _statistic(self, name: str, value: float, exists: bool) -> Any:
        dtype = self._number_type(name)
        value = cast(value if exists else math.nan, dtype if dtype.kind == "f" else float64)
        return nulls.nullable(value, exists) if isinstance(self._sample, nulls.Nullable) else value

    def _total(self, dtype: dtypes.DType = dtypes.float64) -> Any:
        return total(self._rows, self._term, dtype)

    def count(self) -> int:
        return int(self._of(nulls.is_present, self)._total(dtypes.int64))

    def sum(self, *, min_count: int | None = None) -> Any:
        wide, result = sum_types(self._number_type("sum"))
        found = cast(self._total(wide), result)
        if min_count is None:
            return found
        if result.kind == "f":
            return or_missing(found, self.count() >= min_count)
        return nulls.nullable(found, self.count() >= min_count)

    def prod(self) -> Any:
        wide, result = sum_types(self._number_type("prod"))
        ambient(terms.NEEDS_ORDER)

        def step(product: Any, row: int, place: int) -> Any:
            return product * cast(terms.filled(at(self._term, row, place), True), wide)

        found = terms.shared_out(self._rows, step, cast(1, wide))
        return cast(terms.joined(found, operator.mul), result)

    def any(self) -> bool:
        return bool(self._of(_is_true, self, True)._total(dtypes.int64))

    def all(self) -> bool:
        return not self._of(_is_true, self, False)._total(dtypes.int64)

    def _mean_and_count(self) -> tuple[float, int]:
        self._number_type("mean")
        return float(self._total()) / (count := self.count()), count

    def mean(self) -> Any:
        mean, count = self._mean_and_count()
        return self._statistic("mean", mean, count > 0)

    def _extreme(self, beats: Any, sign: int) -> Any:
        term, sample = comparable(self._term), self._sample
        if (key := terms.peak(self._rows, term, sign)) is None:
            exists = (place := terms.best_place(self._rows, term, beats)) >= 0
            best = plain(value_at(self._rows, self._term, place) if exists else sample)
        else:
            dtype = dtype_of(plain(sample))
            best = cast(terms.float_of(key ^ sign) if dtype.kind == "f" else key ^ sign, dtype)
            exists = key > terms.LEAST_KEY
        if not isinstance(sample, Record) and dtype_of(sample).kind == "f":
            return best if exists else math.nan
        if self._rows.mask is None and not isinstance(sample, nulls.Nullable):
            return best
        if key is not None and dtype_of(best) is dtypes.int64:  # whose values have every key
            exists = self.count() > 0
        return best if exists else NA

    def min(self) -> Any:
        return self._extreme(operator.lt, -1)

    def max(self) -> Any:
        return self._extreme(operator.gt, 0)

    def _place_of_extreme(self, beats: Any) -> int:
        if (place := terms.best_place(self._rows, comparable(self._term), beats)) < 0:
            raise ValueError("No row has the least or the greatest value, as all are missing.")
        return place

    def idxmin(self) -> Any:
        return value_at(self._rows, self._group._labels_term(), self._place_of_extreme(operator.lt))

    def idxmax(self) -> Any:
        return value_at(self._rows, self._group._labels_term(), self._place_of_extreme(operator.gt))

    def argmin(self) -> int:
        return terms.length(positions.within(self._rows, 0, self._place_of_extreme(operator.lt)))

    def argmax(self) -> int:
        return terms.length(positions.within(self._rows, 0, self._place_of_extreme(operator.gt)))

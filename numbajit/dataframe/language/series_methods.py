"""The methods of a row or a Series that give another one. They are written in the dialect."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbajit.dataframe.language import lists, modes, nulls
from numbajit.dataframe.language.containers import List, new_identity, to_tuple
from numbajit.dataframe.language.series_dtypes import (
    as_python,
    as_type,
    of_one_type,
    stored_in,
    without_blanks,
)
from numbajit.dataframe.language.statistics import Statistics, is_missing, plain
from numbajit.dataframe.language.strings import is_constant, refusal
from numbajit.errors import error
from numbajit.primitives.casts import float64
from numbajit.primitives.internal import dtype_of, give_up
from numbajit.primitives.records import emit, staged

FOLLOWS_DIALECT = True


@staged
def _is_nan(value: Any) -> Any:
    return nulls.is_number(value) and emit(bool, value != value)


@staged
def _require_number(value: Any) -> None:
    if not nulls.is_number(value):
        raise refusal("In a udf, sort_values() and nlargest() take numbers. Use sorted().")


def _sort_key(value: Any) -> Any:
    _require_number(value)
    if dtype_of(value).is_integer and abs(float64(value)) >= 2.0**53:
        give_up(OverflowError, "In a udf, sort_values() takes integers of up to 53 bits.")
    return float64(value)


def _hides(flag: Any) -> bool:
    return bool(modes.library() and is_missing(flag)) or bool(flag)


class Methods(Statistics):
    def isna(self) -> Any:
        return self._with([np.bool_(is_missing(value)) for value in self._values])

    def notna(self) -> Any:
        return self._with([np.bool_(not is_missing(value)) for value in self._values])

    isnull, notnull = isna, notna

    def dropna(self) -> Any:
        kept = self[self.notna()]._kept  # type: ignore[index]
        return self._with([without_blanks(value) for value in self._values], kept)

    def fillna(self, value: Any) -> Any:
        pairs = zip(self._values, self._aligned(value))  # noqa: B905
        return self._with([stored_in(self, new) if is_missing(x) else plain(x) for x, new in pairs])

    def isin(self, values: Any) -> Any:
        members = {each for each in values if not _is_nan(each)}
        has_nan = any(_is_nan(each) or (self._blank() and is_missing(each)) for each in values)
        return self._with([np.bool_(has_nan if _is_nan(x) else x in members) for x in self._values])

    def abs(self) -> Any:
        return abs(self)

    def astype(self, kind: Any) -> Any:
        is_series = self._labels is not None
        keeps_blanks = (is_series or self._blank()) and (kind is str or kind == "str")
        return self._with(
            [
                as_type(x, kind, is_series)
                if is_kept and not (keeps_blanks and is_missing(x))
                else x
                if keeps_blanks
                else as_type(0, kind, False)
                for x, is_kept in zip(self._values, self._kept)  # noqa: B905
            ]
        )

    def round(self, decimals: int = 0) -> Any:
        return self._with([x if is_missing(x) else np.round(x, decimals) for x in self._values])

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        raised = self if lower is None else self.mask((self < lower) & self.notna(), lower)
        return raised if upper is None else raised.mask((raised > upper) & self.notna(), upper)

    def mask(self, condition: Any, other: Any = np.nan) -> Any:
        triples = zip(self._aligned(condition), self._aligned(other), self._values)  # noqa: B905
        values = [stored_in(self, new) if _hides(flag) else x for flag, new, x in triples]
        return self._with(self._settled(to_tuple(values)))

    def where(self, condition: Any, other: Any = np.nan) -> Any:
        return self.mask(~condition, other)

    def between(self, left: Any, right: Any) -> Any:
        return (self >= left) & (self <= right)

    def map(self, function: Any) -> Any:
        pairs = zip(self._values, self._kept)  # noqa: B905
        values = [function(as_python(x)) if is_kept else None for x, is_kept in pairs]
        return self._with(of_one_type(to_tuple(values), self._kept))

    apply = map

    def cumsum(self) -> Any:
        total, totals = self._neutral(0), []
        for value, is_kept in zip(self._values, self._kept):  # noqa: B905
            is_skipped = not is_kept or (self._labels is not None and is_missing(value))
            total = total if is_skipped else total + plain(value)
            totals.append(value if is_skipped else total)
        return self._with(totals)

    @staged
    def drop(self, labels: Any) -> Any:
        known = self._as_dict().keys()
        dropped = labels._items if isinstance(labels, List) else (labels,)
        if not (is_constant(dropped) and {*dropped} <= {*known}):
            raise error(KeyError, "In a udf, drop() takes constant labels that are all there.")
        return self._taken([at for at, label in enumerate(known) if label not in dropped])

    @staged
    def _rebuilt(self, labels: Any, values: Any, kept: Any) -> Any:
        return self._make((labels, values, kept, new_identity()))

    def sort_values(self, *, ascending: bool = True) -> Any:
        def rank(position: int) -> tuple[int, Any]:
            value = self._values[position]
            if not self._kept[position] or is_missing(value):
                return 2 - self._kept[position], float64(0)
            return 0, _sort_key(plain(value)) * (1 if ascending else -1)

        order = sorted([at for at, _ in enumerate(self._values)], key=rank)
        parts: Any = self._labels, self._values, self._kept
        labels, values, kept = (tuple(part[at] for at in order) for part in parts)
        return self._rebuilt(labels, values, self._kept if self._is_whole() else kept)

    def nlargest(self, n: int = 5) -> Any:
        return self.sort_values(ascending=False).head(n)

    def nsmallest(self, n: int = 5) -> Any:
        return self.sort_values().head(n)

    def head(self, n: int = 5) -> Any:
        return self.iloc[:n]

    def _sliced(self, index: slice) -> Any:
        """A slice by position, which counts only the values that are kept."""
        first, count, _ = lists.span(index, sum(self._kept))
        position, kept = 0, []
        for is_kept in self._kept:
            kept.append(is_kept and first <= position < first + count)
            position += is_kept
        return self._with(self._values, tuple(kept))

    def unique(self) -> Any:
        seen, firsts = set(), []
        for value, is_kept in zip(self._values, self._kept):  # noqa: B905
            key = None if is_missing(value) else value
            firsts.append(is_kept and key not in seen)
            if is_kept:
                seen.add(key)
        return self._rebuilt(None, self._values, tuple(firsts))

"""The moments and quantiles of a group's column. None needs a sort, or any memory."""

from __future__ import annotations

import math
import operator
from typing import Any

from numbajit.dataframe.language import nulls, terms
from numbajit.dataframe.language.group_series import GroupColumn
from numbajit.dataframe.language.strings import extends, refusal
from numbajit.dataframe.language.terms import LEAST_KEY, float_of, key_of, plain
from numbajit.primitives.casts import float64
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import ambient
from numbajit.primitives.records import staged

_LARGEST_KEY = ~LEAST_KEY
# Enough for any values. It ends a search whose counts are wrong, as a thread has raised.
_MOST_PASSES = 256


def _in_pairs(first: Any, second: Any) -> Any:
    return float(plain(first)) if nulls.is_present(first) & nulls.is_present(second) else math.nan


def _centred_product(first: Any, second: Any, first_mean: float, second_mean: float) -> Any:
    return (float(first) - first_mean) * (float(second) - second_mean)


def _split(column: GroupColumn, bound: int) -> tuple[int, int, int]:
    """How many keys are up to a bound, the greatest of those, and the least of the others."""
    ambient(terms.NEEDS_ORDER)

    def step(state: Any, row: int, place: int) -> Any:
        value = terms.at(column._term, row, place)
        key, is_present = key_of(float(plain(value))), nulls.is_present(value)
        is_low, is_high = is_present & (key <= bound), is_present & (key > bound)
        return (
            state[0] + int(is_low),
            max(state[1], if_then_else(is_low, key, LEAST_KEY)),
            min(state[2], if_then_else(is_high, key, _LARGEST_KEY)),
        )

    count, below, above = terms.shared_out(column._rows, step, (0, LEAST_KEY, _LARGEST_KEY))
    return terms.joined(count, operator.add), terms.joined(below, max), terms.joined(above, min)


def _around(column: GroupColumn, q: float) -> tuple[float, float, float, bool]:
    """The two values that a quantile lies between, how far along it lies, and whether it exists.

    Each pass narrows the keys from `low` to `high`, which have the ranks from `before` up to
    `through`. It interpolates; but after a pass that gained little, it halves the keys' range.
    """
    before, low = 0, _split(column, LEAST_KEY)[2]
    through, high, following = _split(column, _LARGEST_KEY)
    rank, share = divmod((through - 1) * q, 1.0)
    bisects = False
    for _ in range(_MOST_PASSES):
        if low >= high:
            break
        bound, left = (low >> 1) + (high >> 1), through - before
        width = float_of(high) - float_of(low)
        if not bisects:
            bound = key_of(float_of(low) + width * (rank - before + 0.5) / left)
        count, below, above = _split(column, max(low, min(bound, high - 1)))
        if count > rank:
            through, high, following = count, below, above
        else:
            before, low = count, above
        bisects = not bisects and 4 * (through - before) > 3 * left
    upper = low if through > rank + 1 else following
    return float_of(low), float_of(upper), share, through > 0


@staged
def one_quantile(q: Any) -> Any:
    if isinstance(q, tuple) or getattr(type(q), "_is_list", False):
        raise refusal("In a udf, a column gives one quantile at a time.")
    return q


@extends
class _Statistics(GroupColumn):
    def _products(self, other: GroupColumn, mean: float, other_mean: float) -> float:
        products = float(self._of(_centred_product, self, other, mean, other_mean)._total())
        return products if math.isfinite(mean + other_mean) else math.nan

    def var(self, ddof: int = 1) -> Any:
        mean, count = self._mean_and_count()
        squares = self._products(self, mean, mean)
        return self._statistic("var", squares / (count - ddof), count > ddof)

    def std(self, ddof: int = 1) -> Any:
        return math.sqrt(self.var(ddof))

    def _paired(self, other: GroupColumn) -> tuple[GroupColumn, GroupColumn, float, float, int]:
        """Two columns where both have a value, their means there, and the number of those rows."""
        first, second = self._of(_in_pairs, self, other), self._of(_in_pairs, other, self)
        mean, count = first._mean_and_count()
        return first, second, mean, float(second._total()) / count, count

    def cov(self, other: GroupColumn, ddof: int = 1) -> Any:
        first, second, mean, other_mean, count = self._paired(other)
        products = first._products(second, mean, other_mean)
        return float64(products / (count - ddof) if count > ddof else math.nan)

    def corr(self, other: GroupColumn) -> Any:
        first, second, mean, other_mean, _ = self._paired(other)
        spreads = (
            first._products(first, mean, mean),
            second._products(second, other_mean, other_mean),
        )
        found = (
            first._products(second, mean, other_mean)
            / math.sqrt(spreads[0])
            / math.sqrt(spreads[1])
        )
        return float64(found if math.isnan(found) else max(-1.0, min(found, 1.0)))

    def median(self) -> Any:
        self._number_type("median")
        lower, upper, share, exists = _around(self, 0.5)
        return self._statistic("median", (lower + upper) / 2 if share else lower, exists)

    def quantile(self, q: float = 0.5) -> Any:
        self._number_type("quantile")
        if not 0 <= one_quantile(q) <= 1:
            raise ValueError("A quantile must be from 0 to 1.")
        lower, upper, share, exists = _around(self, float(q))
        found = lower + (upper - lower) * share if share else lower
        return self._statistic("quantile", found, exists)

"""Searches in a sorted table: `bisect`, `np.searchsorted`, `np.digitize` and `np.interp`."""

from __future__ import annotations

import bisect
import math
from typing import Any

import numpy as np

from numbajit.primitives.casts import float64, int64
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import emit, staged

FOLLOWS_DIALECT = True


@staged
def _items(table: Any) -> Any:
    return emit(table._sequence) if hasattr(type(table), "_sequence") else table


def _first(table: Any, is_past: Any, low: int = 0, high: Any = None) -> int:
    """The first position whose item `is_past`."""
    items = _items(table)
    high = len(items) if high is None else high
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if is_past(items[middle]) else (middle + 1, high)
    return low


def _bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None) -> int:
    return _first(a, lambda item: x < item, lo, hi)


def _bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None) -> int:
    return _first(a, lambda item: not item < x, lo, hi)


def _is_less(first: Any, second: Any) -> bool:
    """NumPy sorts NaN last."""
    return bool(first < second or (second != second and first == first))


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side == "left":
        return int64(_first(a, lambda item: not _is_less(item, v)))
    if side != "right":
        raise ValueError("side must be 'left' or 'right'.")
    return int64(_first(a, lambda item: _is_less(v, item)))


def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = _items(bins)
    for position in range(1, len(edges)):
        if not edges[position - 1] <= edges[position]:
            give_up(ValueError, "In a udf, the bins of np.digitize() must rise.")
    return searchsorted(edges, x, "left") if right else searchsorted(edges, x, "right")


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    points, values = _items(xp), _items(fp)
    if len(points) != len(values) or len(points) == 0:
        raise ValueError("np.interp() needs as many values as points, and at least one.")
    at = _bisect_right(points, x) - 1
    if math.isnan(x) and len(points) > 1:
        return float64(x)
    if at < 0 or at == len(points) - 1 or points[at] == x:
        return float64(values[max(at, 0)])
    start, value = float64(points[at]), float64(values[at])
    return (float64(values[at + 1]) - value) / (float64(points[at + 1]) - start) * (
        x - start
    ) + value


REPLACEMENTS: dict[Any, Any] = {
    bisect.bisect_right: _bisect_right,
    bisect.bisect_left: _bisect_left,
}
REPLACEMENTS |= {np.searchsorted: searchsorted, np.digitize: _digitize, np.interp: _interp}

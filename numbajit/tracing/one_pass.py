"""Combiners that do in one pass over a row what the plain formula does in two.

Each gives the same bits whichever of two accumulators comes first, so that all the threads of a
team come to one total.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from numbajit.dtypes import DType
from numbajit.primitives import math as primitives
from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import compile_time, dtype_of, exp2_ftz, tuple_map
from numbajit.schedules.combiner import Combiner
from numbajit.schedules.indexing import Values, column

# A row up to this long is read once anyway, and keeps its exponentials for a softmax's result.
LONGEST_PLAIN_ROW = 1 << 14
LOG2_E = math.log2(math.e)
# An element as an accumulator has these after its value. Adding -0.0 compiles to nothing.
WEIGHT_OF_ONE, MOMENTS_OF_ONE = (1,), (1, -0.0, -0.0)
# The positions of the totals that are wanted.
LARGEST, WEIGHT, SQUARES = 0, 1, 3


def _sum(values: Values) -> Any:
    total = values[0]
    for value in values[1:]:
        total += value
    return total


def _largest(values: Values) -> Any:
    largest = values[0]
    for value in values[1:]:
        largest = primitives.max(largest, value)
    return largest


@compile_time
def _least_finite(dtype: DType) -> float:
    return float(np.finfo(dtype.name).min)


def _scale(value: Any, largest: Any) -> Any:
    """`exp(value - largest)`, but 0 if both are -inf.

    Rounding the product costs accuracy only in the terms that are too small to change a sum.
    """
    return exp2_ftz((value - primitives.max(largest, _least_finite(dtype_of(largest)))) * LOG2_E)


def _weights_of_two(first: Values, second: Values) -> Values:
    (largest, weight), (other, lesser) = if_then_else(
        first[0] < second[0], (second, first), (first, second)
    )
    return primitives.max(largest, other), weight + lesser * _scale(other, largest)


def _weights_of_many(parts: tuple[Values, ...]) -> Values:
    largest = _largest(column(parts, 0))
    return largest, _sum(tuple_map(lambda part: part[1] * _scale(part[0], largest), parts))


@functools.cache
def softmax_combiner(dtype: DType) -> Combiner:
    """The largest value and, if that is finite, the sum of `exp(value - largest)`."""
    name, neutral = "max and sum of exp", (-math.inf, 0)
    return Combiner(name, _weights_of_two, (dtype,) * 2, neutral, True, _weights_of_many)


def _moments_of_many(parts: tuple[Values, ...]) -> Values:
    largest, counts = _largest(column(parts, 0)), column(parts, 1)
    means = tuple_map(lambda part: if_then_else(part[1] > 0, part[0] - largest + part[2], 0), parts)
    count = _sum(counts)
    mean = _sum(tuple_map(lambda n, own: n * own, counts, means)) / primitives.max(count, 1)
    squares = tuple_map(lambda part, own: part[3] + part[1] * (own - mean) ** 2, parts, means)
    return largest, count, mean, _sum(squares)


def _moments_of_two(first: Values, second: Values) -> Values:
    return _moments_of_many((first, second))


@functools.cache
def variance_combiner(dtype: DType) -> Combiner:
    """Chan's update: the largest value, the count, the mean, and the sum of squared deviations.

    The mean is counted from the largest value, so it keeps its digits where all are far from 0.
    """
    name, neutral = "squared deviations", (-math.inf, 0, 0, 0)
    return Combiner(name, _moments_of_two, (dtype,) * 4, neutral, True, _moments_of_many)

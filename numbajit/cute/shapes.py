"""Shapes, strides and coordinates: integers, or tuples of them nested to any depth."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from numbajit.cute.integers import integer, is_known, is_static, surely
from numbajit.errors import error
from numbajit.primitives.base import StandIn
from numbajit.primitives.records import Record, staged

Shape: TypeAlias = Any
"""An integer, or a tuple of shapes. As an annotation it only documents."""
# An extent and its stride.
Mode: TypeAlias = tuple[Any, Any]


class Printable(Record):
    """The base of this package's records, which the compiler runs as Python."""

    _is_staged = True

    def _printed(self) -> Iterator[Any]:
        """The record's text, as strings and integers."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return text(self)


def printed(value: Any) -> Iterator[Any]:
    if isinstance(value, Printable):
        yield from value._printed()
    elif isinstance(value, tuple):
        yield "("
        for position, item in enumerate(value):
            yield "," * (position > 0)
            yield from printed(item)
        yield ")"
    else:
        yield value


def text(value: Any) -> str:
    return "".join(map(str, printed(value)))


class Basis(Printable):
    """A stride that steps along a coordinate's axes, and not through memory.

    Each term is the path to an axis, and the step along it. `4@1` is four steps along axis 1.
    """

    terms: tuple[tuple[tuple[int, ...], Any], ...]

    def __mul__(self, factor: Any) -> Any:
        if is_static(factor) and factor == 0:
            return 0
        return Basis(tuple((path, step * factor) for path, step in self.terms))

    def __add__(self, other: Any) -> Basis:
        return Basis(self.terms + other.terms) if isinstance(other, Basis) else self

    __rmul__, __radd__ = __mul__, __add__

    def _printed(self) -> Iterator[Any]:
        for position, (path, step) in enumerate(self.terms):
            yield from ("+" * (position > 0), step, "".join(f"@{axis}" for axis in path[::-1]))


def are_same(first: Any, second: Any) -> bool:
    """Whether two strides, or two nests of them, are known to be equal."""
    if isinstance(first, Basis) and isinstance(second, Basis):
        return are_same(first.terms, second.terms)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(are_same, first, second))
    return first is second or (is_known(first) and is_known(second) and first == second)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, tuple | list):
        return tuple(mapped(function, item) for item in nest)
    return function(nest)


def integers(nest: Any, what: str) -> Any:
    return mapped(lambda leaf: leaf if isinstance(leaf, Basis) else integer(leaf, what), nest)


def leaves(nest: Any) -> list[Any]:
    return [leaf for item in nest for leaf in leaves(item)] if isinstance(nest, tuple) else [nest]


def nested_like(profile: Any, items: Iterable[Any]) -> Any:
    remaining = iter(items)
    return mapped(lambda _: next(remaining), profile)


def top_level(nest: Any) -> tuple[Any, ...]:
    return nest if isinstance(nest, tuple) else (nest,)


def are_congruent(first: Any, second: Any) -> bool:
    return bool(mapped(lambda _: 0, first) == mapped(lambda _: 0, second))


def product(nest: Any) -> Any:
    return math.prod(leaves(nest))


def sizes_of(nest: Any) -> tuple[Any, ...]:
    return tuple(map(product, top_level(nest)))


def compact_strides(extents: Iterable[Any]) -> list[Any]:
    strides = [1]
    for extent in extents:
        strides.append(strides[-1] * extent)
    return strides[:-1]


def unravelled(index: Any, extents: list[Any]) -> list[Any]:
    """The first extent counts fastest. The last has no end, so that tiles may overhang."""
    places = []
    for extent in extents[:-1]:
        if is_known(extent) and (extent == 0 or (is_static(extent) and extent == 1)):
            places.append(0)
        else:
            places.append(index % extent)
            index = index // extent
    return [*places, index][: len(extents)]


def offset_of(places: Iterable[Any], strides: Iterable[Any]) -> Any:
    terms = [
        stride * place
        for place, stride in zip(places, strides, strict=True)
        if not any(is_static(factor) and factor == 0 for factor in (place, stride))
    ]
    return functools.reduce(operator.add, terms) if terms else 0


def all_of(conditions: Iterable[Any]) -> Any:
    """Like `all`, but for conditions that may be known only at run time."""
    unsure = [condition for condition in conditions if not surely(condition)]
    if any(condition is False for condition in unsure):
        return False
    return functools.reduce(operator.and_, unsure) if unsure else True


def is_inside(coordinate: Any, shape: Any) -> Any:
    if not isinstance(coordinate, tuple):
        return coordinate < product(shape)
    if len(coordinate) != len(top_level(shape)):
        message = f"The coordinate {text(coordinate)} does not fit the shape {text(shape)}."
        raise error(ValueError, message)
    return all_of(map(is_inside, coordinate, top_level(shape)))


def _widened(number: Any) -> Any:
    # A host function's run-time `int` cannot overflow, and stays as it is so as to be replayed.
    is_replayed = isinstance(number, StandIn) and isinstance(number, int)
    return number if is_replayed else integer(number, "An argument of ceil_div()")


@staged
def round_up(number: Any, multiple: Any) -> Any:
    """The least multiple of `multiple` that is at least `number`."""
    return ceil_div(number, multiple) * multiple


@staged
def ceil_div(dividend: Shape, divisor: Shape) -> Any:
    """Divide and round up, mode by mode. Modes that `divisor` lacks stay as they are."""
    dividend, divisor = mapped(_widened, (dividend, divisor))
    if not isinstance(dividend, tuple):
        if is_static(step := product(divisor)) and step <= 0:
            raise error(ValueError, f"ceil_div() needs a divisor from 1 up, got {text(divisor)}.")
        return (dividend + (step - 1)) // step
    if not isinstance(divisor, tuple) or len(divisor) > len(dividend):
        message = (
            f"Cannot divide {text(dividend)} by {text(divisor)}: give a divisor for each mode."
        )
        raise error(ValueError, message)
    return (*map(ceil_div, dividend, divisor), *dividend[len(divisor) :])

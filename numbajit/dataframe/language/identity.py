"""How containers match their items: Python takes an object for equal to itself, even a NaN.

In mode="python" a NaN from the code, a table or a column of objects is a constant, and so is known
to be `np.nan` or not. A run-time NaN is an object that has been made for the row.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from numbajit.dataframe.language import modes, unions
from numbajit.dataframe.language.nulls import NA, NonNumeric, Nullable
from numbajit.dataframe.language.unions import NONE, OTHER_NAN, name_of_blank
from numbajit.primitives.internal import give_up
from numbajit.primitives.records import Symbol, emit, staged

FOLLOWS_DIALECT = True
_CELLS: contextvars.ContextVar[frozenset[Any]] = contextvars.ContextVar("cells")


@contextlib.contextmanager
def of_cells(values: Iterable[Any]) -> Iterator[None]:
    """While a function is compiled: the values of its columns, each an object of its own."""
    numbers = (vars(value)["value"] for value in values if is_computed_float(value))
    outer = _CELLS.set(frozenset(numbers))
    try:
        yield
    finally:
        _CELLS.reset(outer)


def is_computed_float(value: Any) -> bool:
    is_number = isinstance(value, Symbol) and value.is_number
    return is_number and unions.number_type(value)[0].kind == "f"


def refuse_two_nans(first: Any, second: Any) -> bool:
    if first != first and second != second:
        give_up(
            ValueError,
            "Python matches NaN with NaN by identity, which a udf knows only of np.nan. "
            "Test with pd.isna() first.",
        )
    return False


@staged
def is_same_blank(first: Any, second: Any) -> Any:
    """Whether two values are one blank object."""
    if is_computed_float(first) and is_computed_float(second) and emit(modes.library):
        pair = {vars(each)["value"] for each in (first, second)}
        are_two = len(pair) == 2 and pair <= _CELLS.get()
        are_two |= unions.number_type(first) != unions.number_type(second)
        return False if are_two else emit(refuse_two_nans, first, second)
    if unions.exact_name_of_blank(first) == unions.exact_name_of_blank(second) == OTHER_NAN:
        return emit(refuse_two_nans, first, second)
    return bool(name_of_blank(first)) and first is second


def is_same_item(candidate: Any, item: Any) -> bool:
    """What a list or a tuple asks of each item."""
    return is_same_blank(candidate, item) or bool(candidate == item)


def search(items: Any, item: Any) -> bool:
    for candidate in items:  # noqa: SIM110  (any() is built on this)
        if is_same_item(candidate, item):
            return True
    return False


def compare_tuples(compare: Any, first: tuple[Any, ...], second: tuple[Any, ...]) -> Any:
    is_equality = compare is operator.eq or compare is operator.ne
    for own, other in zip(first, second):  # noqa: B905
        if not is_same_item(own, other):
            return compare is operator.ne if is_equality else compare(own, other)
    return compare(len(first), len(second))


@staged
def are_equal_keys(first: Any, second: Any) -> Any:
    """Whether a dict or a set takes two values for one."""
    if isinstance(first, Nullable) or isinstance(second, Nullable):
        value, other = (first, second) if isinstance(first, Nullable) else (second, first)
        present, absent = (functools.partial(are_equal_keys, x, other) for x in (value._value, NA))
        return unions.branch(value._valid, present, absent)
    if name_of_blank(first) or name_of_blank(second):
        return name_of_blank(first) == name_of_blank(second) == NONE or is_same_blank(first, second)
    if isinstance(first, str | NonNumeric) != isinstance(second, str | NonNumeric):
        return False
    return emit(is_same_item, first, second)


def has_other_nan(value: Any) -> bool:
    """Whether a constant has a NaN that may stand for another object."""
    if isinstance(value, tuple | frozenset):
        return any(map(has_other_nan, value))
    return unions.exact_name_of_blank(value) == OTHER_NAN

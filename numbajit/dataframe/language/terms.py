"""Arithmetic on a group's columns, which waits until a loop over the group's rows needs it.

A *place* is a position in the order that sorts the frame's rows by group. The schedule sets the
ambient values that are read here: "team" is the thread's number and the block's size if a whole
block has the group, and "totals" has its sums if the rows were added up and not sorted at all.
"""

from __future__ import annotations

import ast
import math
import operator
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dataframe import schema
from numbajit.dataframe.language import nulls, readers, unions
from numbajit.dataframe.language.readers import item
from numbajit.dataframe.language.strings import refusal
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error
from numbajit.primitives.casts import cast, float64, int64
from numbajit.primitives.collectives import block_reduce
from numbajit.primitives.internal import address_of, ambient, call_with, dtype_of, reinterpret
from numbajit.primitives.records import BINARY, UNARY, OneOf, Record, emit, staged
from numbajit.request import Static

# The ambient names whose reading tells a probe what a function needs.
NEEDS_ORDER, NEEDS_TOTAL, NEEDS_SCRATCH = "order", "total ", "scratch "
NOT_A_CONDITION = "A group is indexed by a condition. For a position, use .iloc[i]."
# A *key* is an integer that sorts as a number does. No float but NaN has the least.
LEAST_KEY = -1 << 63
# The arrays of totals: sums of integers, sums of floats, and greatest keys.
INTEGERS, FLOATS, PEAKS = range(3)


class Selection(Record):
    """Some of a frame's rows: `order[first:last]`, where a mask is true if there is one."""

    order: Any
    first: int
    last: int
    # What numbers the uses of scratch memory.
    sites: Static
    mask: Any = None

    def where(self, mask: Any) -> Selection:
        return Selection(self.order, self.first, self.last, self.sites, mask)


class Totals(NamedTuple):
    """One group's totals. Each of the `keys` is a description, and they lie in that order."""

    keys: tuple[str, ...]
    arrays: tuple[Any, ...]


class Term(Record):
    """A value for each row of the frame: `function(*operands)`, with each operand's own value."""

    _is_staged = True
    function: Any
    operands: tuple[Any, ...]

    def value(self, row: int, place: int) -> Any:
        result = emit(self.function, *(at(operand, row, place) for operand in self.operands))
        # `~` would make an integer of Python's own bool.
        return emit(dtypes.bool_, result) if nulls.is_flag(nulls.parts(result)[0]) else result


class ScalarTerm(Term):
    """Its function is one that pandas does not apply to each value, such as `float`."""


class ColumnTerm(Term):
    """Its function is a `Static` of its type and number, and its operand is its reader."""

    @property
    def kind(self) -> ColumnType:
        return self.function.value[0]

    def value(self, row: int, place: int) -> Any:
        return readers.read(self.operands[0], self.kind, row)


class PlacedTerm(Term):
    """Its function gets the row, the place and the operands as they are."""

    def value(self, row: int, place: int) -> Any:
        return emit(self.function, row, place, *self.operands)


@staged
def at(term: Any, row: int, place: int) -> Any:
    if isinstance(term, OneOf):  # in mode="python", where paths have built different terms
        return unions.for_each(term, lambda one: at(one, row, place))
    return term.value(row, place) if isinstance(term, Term) else term


@staged
def plain(value: Any) -> Any:
    return nulls.parts(value)[0]


@staged
def example(term: Term, rows: Selection) -> Any:
    """A value of a term's type. The term is not run, as it may raise on a row that is left out."""
    blank = nulls.only_if(never := rows.last < rows.first, lambda: at(term, 0, rows.first))
    if isinstance(blank, OneOf):  # as in mode="python"
        return next(value for value in blank._values if not unions.name_of_blank(value))
    return blank._value if nulls.parts(blank)[1] is never else blank


def parts_of(term: Any) -> list[Term]:
    """A term, and all that it is computed from."""
    term = getattr(term, "__dict__", {}).get("_term", term)
    if not isinstance(term, Term):
        return []
    return [term, *(part for each in term.operands for part in parts_of(each))]


def filled(value: Any, default: Any) -> Any:
    return default if nulls.is_missing(value) else plain(value)


@staged
def holds(mask: Any, row: int, place: int) -> Any:
    if mask is None:
        return True
    value, valid = nulls.parts(at(mask, row, place))
    if not nulls.is_flag(value):
        raise error(TypeError, NOT_A_CONDITION)
    return value & valid


def row_at(rows: Selection, place: int) -> int:
    ambient(NEEDS_ORDER)
    return int(rows.order.get(place))


def in_turn(rows: Selection, step: Any, state: Any) -> Any:
    """Fold the rows in their order, on every thread that has the group."""
    for place in range(rows.first, rows.last):
        if holds(rows.mask, row := row_at(rows, place), place):
            state = step(state, row, place)
    return state


def shared_out(rows: Selection, step: Any, state: Any) -> Any:
    """Fold the calling thread's share of the rows."""
    lane, width = ambient("team") or (0, 1)
    for place in range(rows.first + lane, rows.last, width):
        if holds(rows.mask, row := int(rows.order.get(place)), place):
            state = step(state, row, place)
    return state


def with_the_team(function: Any, *arguments: Any) -> Any:
    """Call what needs the threads, which a function of one row may not otherwise know of."""
    return call_with("sees_threads", True, lambda: function(*arguments), ())


def joined(value: Any, combine: Any) -> Any:
    """What the threads that have the group have found between them."""
    return with_the_team(block_reduce, value, combine) if ambient("team") else value


def addend(term: Any, dtype: dtypes.DType, row: int, place: int) -> Any:
    value = at(term, row, place)
    return cast(0, dtype) if nulls.is_missing(value) else cast(plain(value), dtype)


def _summed(rows: Selection, term: Any, dtype: dtypes.DType) -> Any:
    step = lambda total, row, place: total + addend(term, dtype, row, place)  # noqa: E731
    return joined(shared_out(rows, step, cast(0, dtype)), operator.add)


def _ordered(bits: Any) -> int:
    return int(bits) ^ (int(bits) >> 63 & ~LEAST_KEY)


def key_of(number: Any) -> int:
    is_float = dtype_of(number).kind == "f"
    return _ordered(reinterpret(float64(number), int64)) if is_float else int(number)


def float_of(key: int) -> float:
    return float(reinterpret(int64(_ordered(key)), float64))


def signed_key(value: Any, sign: int) -> Any:
    """A value's key, or with a sign of -1 its complement, which makes a minimum a maximum."""
    return int64(LEAST_KEY if nulls.is_missing(value) else key_of(plain(value)) ^ sign)


def _greatest(rows: Selection, term: Any) -> Any:
    step = lambda best, row, place: max(best, at(term, row, place))  # noqa: E731
    return joined(shared_out(rows, step, int64(LEAST_KEY)), max)


# These cannot raise, so a sum of them may be made for rows that the function would not get to.
_HARMLESS = {f.__name__: f for f in (*BINARY, *UNARY, nulls.is_missing, nulls.is_present, filled)}
_HARMLESS |= {"abs": abs, "signed_key": signed_key}
del _HARMLESS["pow"], _HARMLESS["matmul"]
_ON_ANY_TYPE = "eq", "ne", "is_missing", "is_present"


def _described(term: Any, of_any_type: bool = False) -> Any:
    """A term as constants. It raises `LookupError` if it depends on more than the columns."""
    if isinstance(term, ColumnTerm) and (of_any_type or term.kind.family == schema.NUMBER):
        return [term.function.value[1]]
    name = getattr(term.function, "__name__", "") if type(term) is Term else ""
    if name in _HARMLESS and _HARMLESS[name] is term.function:
        return name, *(_described(each, name in _ON_ANY_TYPE) for each in term.operands)
    if (
        type(term) in (bool, int, str)
        or term is None
        or (type(term) is float and math.isfinite(term))
    ):
        return term
    raise LookupError


def rebuilt(description: Any, sources: tuple[Any, ...], columns: Any) -> Any:
    if isinstance(description, list):
        [number] = description
        return ColumnTerm(Static((columns[number][1], number)), (sources[number],))
    if not isinstance(description, tuple):
        return description
    operands = (rebuilt(each, sources, columns) for each in description[1:])
    return Term(_HARMLESS[description[0]], tuple(operands))


def array_of(key: str) -> int:
    """Which array of totals has the one with this description."""
    return {"float64": FLOATS, "peak": PEAKS}.get(ast.literal_eval(key)[0], INTEGERS)


def _description(name: str, rows: Selection, term: Any) -> str | None:
    try:
        return repr((name, _described(term), _described(rows.mask)))
    except LookupError:
        return None


def _found_earlier(key: str | None) -> Any:
    """A total, if the schedule has made it already. A probe notes what it would take."""
    emit(ambient, NEEDS_ORDER if key is None else NEEDS_TOTAL + key)
    if key is None or (totals := emit(ambient, "totals")) is None:
        return None
    alike = [each for each in totals.keys if array_of(each) == array_of(key)]
    return emit(item, totals.arrays[array_of(key)], alike.index(key) + (array_of(key) == INTEGERS))


@staged
def total(rows: Selection, term: Any, dtype: dtypes.DType) -> Any:
    """The sum of a term's values, without nulls and NaN."""
    found = _found_earlier(_description(dtype.name, rows, term))
    return emit(_summed, rows, term, dtype) if found is None else emit(cast, found, dtype)


@staged
def peak(rows: Selection, term: Any, sign: int) -> Any:
    """The greatest `signed_key` of a term, or None if that cannot be one of the totals."""
    keys, sample = Term(signed_key, (term, sign)), plain(example(term, rows))
    key = _description("peak", rows, keys)
    if key is None or not nulls.is_number(sample) or emit(dtype_of, sample) is dtypes.uint64:
        return None
    return emit(_greatest, rows, keys) if (found := _found_earlier(key)) is None else found


def length(rows: Selection) -> int:
    return rows.last - rows.first if rows.mask is None else int(total(rows, True, dtypes.int64))


def best_place(rows: Selection, term: Term, beats: Any) -> int:
    """The first place whose value no other beats, or -1 if all are missing."""
    ambient(NEEDS_ORDER)

    def step(state: Any, row: int, place: int) -> Any:
        value = at(term, row, place)
        wins = nulls.is_present(value) and (state[1] < 0 or beats(plain(value), state[0]))
        return (plain(value), place) if wins else state

    def better(one: int, other: int) -> int:
        one, other = min(one, other), max(one, other)
        if one < rows.first or other >= rows.last:
            return other if rows.first <= other < rows.last else -1
        return (
            other
            if beats(plain(value_at(rows, term, other)), plain(value_at(rows, term, one)))
            else one
        )

    return joined(shared_out(rows, step, (plain(example(term, rows)), -1))[1], better)


def value_at(rows: Selection, term: Any, place: int) -> Any:
    return at(term, row_at(rows, place), place)


@staged
def scratch(rows: Selection) -> Any:
    """The address of new memory, which has eight bytes for each place."""
    if rows.sites.value is None:
        raise refusal("In a udf, only a group's columns have cumsum(), nunique() and their kin.")
    emit(ambient, NEEDS_ORDER)
    emit(ambient, f"{NEEDS_SCRATCH}{(site := next(rows.sites.value))}")
    if (given := emit(ambient, "scratch")) is None:  # in a probe
        return rows.first
    sites, memory, places = given
    if site >= sites:
        raise refusal("In a group, cumsum() and nunique() cannot stand in this loop.")
    return emit(address_of, memory) + 8 * site * places


def is_same(first: Any, second: Any) -> bool:
    """Whether two terms are sure to have the same values."""
    if isinstance(first, Record) and type(first) is type(second):
        return all(is_same(getattr(first, n), getattr(second, n)) for n in first._fields)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    first, second = getattr(first, "value", first), getattr(second, "value", second)
    return first is second or (type(first) is type(second) and first == second) is True

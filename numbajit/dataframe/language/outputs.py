"""A function's result as columns, and the *form* that says how to put it together again.

A form is a tuple, which the cache can keep. `number` is that of a column:

    (VALUE, number, is_pythons)             where that column is valid
    (BLANK, name, number)                   where that column of flags is set
    (LIST, number, dtype)                   a list whose length varies, packed into a string
    (LIST, number, dtype, SERIES)           a Series of such a list
    (container, labels, number, *forms)     a tuple, a list, a dict, a Series or an array
    (UNION, *forms)                         one of them

The last alternative of a union, and whatever is in no union, has None for its flags' column.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.dataframe import schema
from numbajit.dataframe.language import containers, lost_classes, modes, nulls, unions, utf8
from numbajit.dataframe.language.containers import List
from numbajit.dataframe.language.dicts import Dict
from numbajit.dataframe.language.series import RaggedSeries, Series
from numbajit.dataframe.language.series_dtypes import ZeroDim, as_python, kinds_of, values_of
from numbajit.dataframe.language.storage import Stored
from numbajit.dataframe.language.strings import String, as_string, is_constant
from numbajit.dataframe.language.time_parts import TimeOfDay
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error
from numbajit.primitives.casts import cast, float64, int64
from numbajit.primitives.internal import dtype_of, reinterpret
from numbajit.primitives.records import OneOf, Record, Symbol, emit

VALUE, BLANK, LIST, UNION = "value", "blank", "packed list", "union"
TUPLE, FIXED_LIST, DICT, SERIES, ARRAY = "tuple", "list", "dict", "series", "array"
# Only pandas keeps these as objects.
NAMED_TUPLE, ZERO_DIM = "named tuple", "0-d array"
# What ends each string of a packed list. UTF-8 has no such byte.
END_OF_ITEM = 0xFF
_ITEM_TYPES: dict[Any, Any] = {String: "string", "f": "float64", "i": "int64"}
Leaf = tuple[Any, Any]


def kind_of(value: Any, valid: Any = True) -> ColumnType:
    kind = schema.DAYS if isinstance(value, Date) else schema.STRINGS
    if isinstance(value, Timestamp | Timedelta):
        family = schema.MOMENT if isinstance(value, Timestamp) else schema.SPAN
        kind = ColumnType(family, dtypes.int64, value._clock.unit, value._clock.zone)
    elif not isinstance(value, Record):
        kind = ColumnType(schema.NUMBER, emit(dtype_of, value))
    return kind._replace(nullable=valid is not True)


def _refusal(what: Any) -> Exception:
    message = "A udf must return one real number, string or time, or a null, or a tuple, a list,"
    return error(TypeError, f"{message} a dict or a Series of them; but it returns {what}.")


class Flattening:
    """From a staged function: gathers each column's value and validity in `leaves`."""

    def __init__(self, adopted: Any) -> None:
        self.adopted, self.leaves = adopted, list[Leaf]()
        # Only pandas has columns of mixed values.
        self.library = emit(modes.library)
        self.keeps_unions = self.library == modes.PANDAS

    def _leaf(self, value: Any, valid: Any) -> int:
        self.leaves.append((value, valid))
        return len(self.leaves) - 1

    def _flags(self, flag: Any, is_needed: bool) -> int | None:
        return self._leaf(flag, True) if is_needed else None

    def form(self, value: Any, valid: Any = True, needs_flags: bool = False) -> Any:
        value = self.adopted(value)
        value = value._series() if hasattr(type(value), "_series") else value
        if isinstance(value, OneOf) and self.keeps_unions:
            if not _has_one_dtype(value):
                _require_classes(value)
            pairs = enumerate(unions.alternatives(value), start=1 - len(value._flags))
            return UNION, *(self.form(x, flag & valid, bool(left)) for left, (flag, x) in pairs)
        if self.library == modes.POLARS and len(scalars := _scalars_for_polars(value)) > 1:
            return UNION, *(self.form(x, flag & valid) for flag, x in scalars)
        if isinstance(value, OneOf | nulls.Nullable):
            value, flag = _of_one_type(value)
            return self.form(value, flag if valid is True else flag & valid, flag is not True)
        blank = unions.name_of_blank(value)
        # A categorical tells NumPy's own NaN from any other.
        if blank and self.keeps_unions and (blank != unions.NAN or value is np.nan):
            return BLANK, blank, self._flags(valid, needs_flags)
        if blank and blank != unions.NAN:
            return VALUE, self._leaf(0.0, False), True
        value = as_string(value) if isinstance(value, str) else value
        if isinstance(value, Timestamp | Timedelta):
            return VALUE, self._leaf(value, valid), self.keeps_unions and value._clock.is_plain
        if isinstance(value, String | Date):
            return VALUE, self._leaf(value, valid), True
        if nulls.is_number(value) and self.library == modes.POLARS:
            value = as_python(value)
        if nulls.is_number(value) and schema.is_storable(emit(dtype_of, value)):
            return VALUE, self._leaf(value, valid), unions.number_type(value)[1]
        if getattr(type(value), "_is_list", False) and not isinstance(value, List):
            value = _listed(value, valid)
        if isinstance(value, RaggedSeries) and self.keeps_unions:
            return *self.form(value._list, valid), SERIES
        if isinstance(value, List) and isinstance(value._items, Stored):
            packed, name = _packed(value._items, valid)
            if self.keeps_unions:
                _require_classes({"string": str, "int64": int, "float64": float}[name])
            return LIST, self._leaf(packed, valid), name
        if isinstance(value, ZeroDim) and not self.keeps_unions:
            return self.form(value._value, valid, needs_flags)
        name, labels, items = _parts(value)
        if name == TUPLE and type(value) is not tuple and self.keeps_unions:
            name = NAMED_TUPLE
        elif name == TUPLE and type(value) is not tuple and self.library == modes.POLARS:
            name, labels = DICT, value._fields
        elif name == SERIES and self.library == modes.POLARS:
            raise error(TypeError, "Polars has no dtype for pandas' Series. Return a dict.")
        for item in items if self.keeps_unions and name not in (SERIES, ARRAY, ZERO_DIM) else ():
            _require_classes(self.adopted(item))
        number = self._flags(valid, needs_flags)
        forms = [self.form(item, valid) for item in items]
        inner = (x for form in forms for x in (form[1:] if form[0] == UNION else [form]))
        if any(each[0] == NAMED_TUPLE for each in inner):
            raise _refusal("a named tuple inside another value. Convert it with tuple()")
        return name, labels, number, *forms


def _has_one_dtype(union: OneOf) -> bool:
    """Whether pandas is sure to make a column of numbers, of strings or of times of these."""
    values = values_of((union,))
    if all(isinstance(each, str | String) for each in values):
        return unions.PANDAS_NAT not in map(unions.name_of_blank, union._values)
    return kinds_of((union,)) <= {*"iufn"} or (
        len({type(each) for each in values}) == 1 and isinstance(values[0], Timestamp | Timedelta)
    )


def _require_classes(value: Any) -> None:
    for _, each in unions.alternatives(value):
        lost_classes.require_class(each, "return, among other objects,")


def _scalars_for_polars(value: Any) -> list[tuple[Any, Any]]:
    """The alternatives but None, if they are single values. Polars goes by those that turn up."""
    pairs = [(flag, x) for flag, x in unions.alternatives(value) if not nulls.is_null(x)]
    if any(unions.name_of_blank(x) in (unions.PANDAS_NA, unions.PANDAS_NAT) for _, x in pairs):
        raise error(TypeError, "Polars has no dtype for pd.NA or pd.NaT. Return None.")
    singles = str, String, Date, Timestamp, Timedelta
    return pairs if all(nulls.is_number(x) or isinstance(x, singles) for _, x in pairs) else []


def _listed(sequence: Any, valid: Any) -> Any:
    return unions.branch(valid, lambda: emit(containers.to_list, sequence), lambda: List((), 0))


def _parts(value: Any) -> tuple[str, Any, tuple[Any, ...]]:
    if isinstance(value, tuple):
        return TUPLE, None, value
    if isinstance(value, ZeroDim):
        return ZERO_DIM, None, (value._value, value._width)
    if isinstance(value, List):
        return FIXED_LIST, None, value._items
    if isinstance(value, Dict) and is_constant(value._labels):
        return DICT, value._labels, value._values
    if isinstance(value, Series) and value._is_whole() and is_constant(value._labels):
        return ARRAY if value._labels is None else SERIES, value._labels, value._values
    if isinstance(value, Dict | Series | RaggedSeries):
        raise _refusal("one whose labels vary by row")
    if isinstance(value, TimeOfDay):
        raise error(TypeError, "A udf cannot return a time of day. Return its parts, or its str().")
    raise _refusal(value if isinstance(value, Symbol) else f"a {type(value).__name__}")


def _of_one_type(union: Any) -> Leaf:
    """One value and its validity. Blanks are nulls, but NaN is a float among numbers."""
    if isinstance(union, nulls.Nullable):
        return union._value, union._valid
    pairs = unions.alternatives(union)
    kept = [(flag, value) for flag, value in pairs if not unions.name_of_blank(value)]
    if all(nulls.is_number(value) for _, value in kept):
        kept = [(flag, value) for flag, value in pairs if nulls.is_number(value)]
    elif len(kept) > 1:
        names = " or ".join(type(value).__name__.replace("_Symbol", "number") for _, value in kept)
        raise error(TypeError, f"This returns {names}, and only pandas has columns of mixed types.")
    if not kept:
        return None, True
    flags, values = zip(*kept, strict=True)
    if len(kept) > 1:
        common = functools.reduce(dtypes.promote, (emit(dtype_of, value) for value in values))
        values = tuple(emit(cast, value, common) for value in values)
    chosen = values[-1]
    for flag, value in zip(flags, values[:-1], strict=False):
        chosen = emit(nulls.either, flag, value, chosen)
    return chosen, len(kept) == len(pairs) or functools.reduce(operator.or_, flags)


def _packed(items: Stored, valid: Any) -> tuple[String, str]:
    heads = (each[0] if isinstance(each, tuple) else None for each in items.layouts.members)
    names: set[Any] = {_ITEM_TYPES.get(getattr(head, "kind", head)) for head in heads} or {"string"}
    if len(names) > 1 or None in names:
        raise _refusal(
            "a list of varying length that is not of strings, of ints or of floats alone"
        )
    return emit(_pack, items, valid), names.pop()


def _pack(items: Stored, valid: bool) -> String:
    size, count = 0, len(items) if valid else 0
    for at in range(count):
        size += items[at]._size + 1 if isinstance(items[at], String) else 8
    start = end = utf8.reserve(size)
    for at in range(count):
        if isinstance(item := items[at], String):
            utf8.put(end := utf8.copy(end, item._start, item._size), END_OF_ITEM)
            end += 1
            continue
        word = int(reinterpret(float64(item), int64) if dtype_of(item).kind == "f" else item)
        for byte in range(8):
            utf8.put(end + byte, word >> 8 * byte)
        end += 8
    utf8.commit(end)
    return String(start, size)

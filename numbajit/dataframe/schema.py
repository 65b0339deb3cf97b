"""The types of columns."""

from __future__ import annotations

import importlib
import sys
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.errors import error

NUMBER, TEXT, MOMENT, SPAN, DAY = "number", "string", "timestamp", "duration", "date"
# The family of a column that has only nulls, and no type of its own.
UNTYPED = "untyped"
# The families of a column with values of several types, and of an index with several levels.
MIXED, TUPLES = "mixed", "tuples"
# The family of a column of Python's lists. Its one part is their items' type.
LISTS = "lists"
SUPPORTED = "numbers, bools, strings, timestamps, dates, durations and categoricals of these"
_UNITS = {"s": "s", "m": "ms", "u": "us", "n": "ns"}
_NUMBERS = {"b": "bool", "e": "float16", "f": "float32", "g": "float64"}
_NUMBERS |= {"c": "int8", "s": "int16", "i": "int32", "l": "int64"}
_NUMBERS |= {"C": "uint8", "S": "uint16", "I": "uint32", "L": "uint64"}


class ColumnType(NamedTuple):
    family: str
    # How a value is stored. A string has its bytes.
    dtype: DType
    unit: str | None = None
    zone: str | None = None
    nullable: bool = False
    # Whether, in a group, its nulls are unequal to everything, as pandas' NaN and NaT are.
    compares_as_nan: bool = False
    # In mode="python": the name of its null; and a number's dtype, and whether it is Python's own.
    blank: str | None = None
    seen_as: tuple[DType, bool] | None = None
    # A mixed column's type for each class, which is valid where the value is of that class. For a
    # blank it is a column of flags. Or the type of each item of a tuple.
    parts: tuple[ColumnType, ...] = ()
    # How many categories it has, if they are ordered.
    categories: int = 0


STRINGS = ColumnType(TEXT, dtypes.uint8)
# The `seen_as` of the times whose classes are not pandas'.
TIMES_SEEN_AS = {"datetime": (dtypes.int64, True), "numpy": (dtypes.int64, False)}
DAYS = ColumnType(DAY, dtypes.int32)


def of_format(text: str) -> ColumnType | None:
    """The column type that a format string of Arrow's C interface stands for."""
    if text in _NUMBERS:
        return ColumnType(NUMBER, dtypes.BY_NAME[_NUMBERS[text]])
    if text[:2] == "ts":
        return ColumnType(MOMENT, dtypes.int64, _UNITS[text[2]], text[4:] or None)
    if text[:2] == "tD":
        return ColumnType(SPAN, dtypes.int64, _UNITS[text[2]])
    others = {
        "tdD": DAYS,
        "tdm": ColumnType(DAY, dtypes.int64, "ms"),
        "n": ColumnType(UNTYPED, dtypes.float64),
    }
    return STRINGS if text in ("u", "U", "vu") else others.get(text)


def format_of(kind: ColumnType, has_long_offsets: bool) -> str:
    """The format string of Arrow's C interface for a result's type."""
    if kind.family == NUMBER:
        return next(text for text, name in _NUMBERS.items() if name == kind.dtype.name)
    unit = next((letter for letter, name in _UNITS.items() if name == kind.unit), "")
    formats = {MOMENT: f"ts{unit}:{kind.zone or ''}", SPAN: f"tD{unit}", DAY: "tdD"}
    return formats.get(kind.family, "U" if has_long_offsets else "u")


def is_storable(dtype: DType) -> bool:
    return dtype.name in _NUMBERS.values()


def pyarrow() -> Any:
    if loaded := sys.modules.get("pyarrow"):
        return loaded
    try:
        return importlib.import_module("pyarrow")
    except ImportError:
        message = "udf needs pyarrow for columns of this type: pip install pyarrow."
        raise error(ImportError, message) from None


def arrow_type(kind: ColumnType, has_long_offsets: bool = False) -> Any:
    arrow = pyarrow()
    if kind.family == TEXT:
        return arrow.large_string() if has_long_offsets else arrow.string()
    if kind.family == MOMENT:
        return arrow.timestamp(kind.unit, kind.zone)
    if kind.family == DAY:
        return arrow.date64() if kind.unit else arrow.date32()
    if kind.family == SPAN:
        return arrow.duration(kind.unit)
    return arrow.from_numpy_dtype(kind.dtype.to_numpy())

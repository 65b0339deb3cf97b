"""A function's arguments and result, as its kernel sees them."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.dataframe import schema
from numbajit.dataframe.language import nulls, readers
from numbajit.dataframe.language.dialect import DIALECT
from numbajit.dataframe.language.strings import String, as_string
from numbajit.dataframe.language.times import Date, Timedelta, Timestamp
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error
from numbajit.primitives.internal import ambient, call_with, conclude, dtype_of
from numbajit.primitives.records import Record, Symbol, emit, staged
from numbajit.request import Static

# What a parameter gets: a value from a reader, a number as it is, a constant, a row or a group.
VALUE, NUMBER, CONSTANT, ROW, GROUP = "value", "number", "constant", "row", "group"
# What a probe of a function finds: its result's kind, a column that it reads, or that a string
# argument names a column, and so must be a constant.
RETURNS, READS, NAMES_A_COLUMN = "returns", "reads", "names a column"


class Unreadable(NamedTuple):
    """Why a column cannot be used. That matters only if the function reads it."""

    exception: type[Exception]
    message: str


class UdfParameter(NamedTuple):
    role: str
    # A value's `ColumnType`; a number's dtype, and whether that is weak; a `Static`; or a frame's
    # labels, each with a `ColumnType` or an `Unreadable`.
    about: Any = None
    keyword: str | None = None


class UdfSpec(NamedTuple):
    function: Any
    parameters: tuple[UdfParameter, ...]
    # Whether a null or NaN in the first argument gives a null, without a call.
    skips_missing: bool = False


def column_mark(position: int, label: str | int) -> str:
    """The ambient name whose reading tells a probe that a parameter's column is used."""
    return f"{position}[{label!r}]"


class Labelled(Record):
    """The base of a row or a group, which has a frame's columns as its items and attributes."""

    _is_staged = True
    # The parameter's position, and its `about`, which a `Static` keeps in one piece.
    _position: int
    _columns: Any

    def _column(self, number: int) -> Any:
        raise NotImplementedError

    def __getitem__(self, label: Any) -> Any:
        if isinstance(label, String):
            emit(conclude, (NAMES_A_COLUMN,))
        if type(label) not in (str, int):
            shown = label
            if isinstance(label, Symbol | Record):
                shown = "a run-time value. If it is an argument, annotate that jit.Constexpr"
            raise error(TypeError, f"A column's name must be a constant str or int, got {shown}.")
        for number, (known, kind) in enumerate(self._columns.value):
            if known == label:
                emit(ambient, column_mark(self._position, label))
                if isinstance(kind, Unreadable):
                    raise error(*kind)
                return self._column(number)
        return emit(conclude, (READS, self._position, label))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


class Row(Labelled):
    _values: tuple[Any, ...]

    def _column(self, number: int) -> Any:
        return self._values[number]


@staged
def fetch(job: UdfSpec, inputs: tuple[Any, ...], row: int) -> tuple[Any, ...]:
    """The arguments for one row."""

    def read(source: Any, kind: ColumnType) -> Any:
        return nulls.NA if kind.family == schema.UNTYPED else readers.read(source, kind, row)

    def argument(position: int, parameter: UdfParameter, given: Any) -> Any:
        if parameter.role == VALUE:
            return read(given, parameter.about)
        if parameter.role == GROUP:
            return given.group(position, Static(parameter.about), row)
        if parameter.role == ROW:
            pairs = zip(given, parameter.about, strict=True)
            values = tuple(source and read(source, kind) for source, (_, kind) in pairs)
            return Row(position, Static(parameter.about), values)
        return given if parameter.role == NUMBER else parameter.about.value

    return tuple(map(argument, range(len(inputs)), job.parameters, inputs))


@staged
def _call(job: UdfSpec, arguments: tuple[Any, ...]) -> Any:
    pairs = list(zip(job.parameters, arguments, strict=True))
    named = {parameter.keyword: value for parameter, value in pairs if parameter.keyword}
    given = [value for parameter, value in pairs if not parameter.keyword]
    function = DIALECT.function(job.function)
    if not job.skips_missing:
        result = emit(function, *given, **named)
    else:
        first, is_present = nulls.parts(given[0])[0], nulls.is_present(given[0])
        result = nulls.only_if(is_present, lambda: emit(function, first, *given[1:], **named))
    result = DIALECT.adopted(result)
    value, valid = (0.0, False) if nulls.is_null(result) else nulls.parts(result)
    return as_string(value) if isinstance(value, str) else value, valid


def evaluate(job: UdfSpec, arguments: tuple[Any, ...], index: int, arena: Any) -> tuple[Any, Any]:
    """The function's result, and whether that is valid."""
    in_dialect = "dialect", DIALECT, _call, (job, arguments)
    return call_with("index", index, call_with, ("arena", arena, call_with, in_dialect))


def kind_of_scalar(value: nulls.NonNumeric) -> ColumnType:
    if not isinstance(value, Timestamp | Timedelta):
        return schema.DAYS if isinstance(value, Date) else schema.STRINGS
    family = schema.MOMENT if isinstance(value, Timestamp) else schema.SPAN
    return ColumnType(family, dtypes.int64, value._clock.unit, value._clock.zone)


@staged
def kind_of(job: UdfSpec, value: Any, valid: Any) -> tuple[Any, ...]:
    """The fields of a result's `ColumnType`, in a form that the cache can keep."""
    if isinstance(value, String | Date | Timestamp | Timedelta):
        kind = kind_of_scalar(value)
    elif nulls.is_number(value) and schema.is_storable(emit(dtype_of, value)):
        kind = ColumnType(schema.NUMBER, emit(dtype_of, value))
    else:
        shown = value if isinstance(value, Symbol) else f"a {type(value).__name__}"
        raise error(
            TypeError,
            f"{job.function.__name__} must return one real number, string or time, or a null; but "
            f"it returns {shown}.",
        )
    return kind.family, kind.dtype.name, kind.unit, kind.zone, valid is not True

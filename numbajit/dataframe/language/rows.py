"""A function's arguments and result, as its kernel sees them."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
from typing import Any, NamedTuple

from numbajit.dataframe.language import (
    containers,
    dicts,
    expressions,
    identity,
    modes,
    nulls,
    outer,
    outputs,
    readers,
    series,
    statistics,
    unions,
)
from numbajit.dataframe.language.containers import List
from numbajit.dataframe.language.dialect import DIALECT
from numbajit.dataframe.language.dicts import Dict
from numbajit.dataframe.language.python_dialect import PYTHON_DIALECT
from numbajit.dataframe.language.reach import enums_of
from numbajit.dataframe.language.series import Series
from numbajit.dataframe.language.series_dtypes import ZeroDim, unboxed
from numbajit.dataframe.language.strings import String, is_constant
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error
from numbajit.primitives.internal import address_of, ambient, call_with, conclude
from numbajit.primitives.records import UNCHANGING, Changed, Deferred, Record, Symbol, emit, staged
from numbajit.request import Static

# What a parameter gets: a value from a reader, a number as it is, a constant, a row or a group.
VALUE, NUMBER, CONSTANT, ROW, GROUP = "value", "number", "constant", "row", "group"
# A table is read from outside, and its `about` is its family.
TABLE = "table"
# The form of a group's column: that of its values, and whether it leaves out some rows.
BY_ROW = "by row"
# What a probe of a function finds: its result's form, columns that it reads, or that a string
# argument names a column, and so must be a constant.
RETURNS, READS, NAMES_A_COLUMN = "returns", "reads", "names a column"
# What is read as if it were a column: the frame's labels, the row's own label, and the fact that
# no argument can make a column's name constant.
LABELS, ROW_NAME, VARYING_NAMES = "\0labels", "\0name", "\0varying"
# For a group, so are whether its frame has an index, and then the labels of its keys.
KEYS = "\0keys"


class Unreadable(NamedTuple):
    """Why a column cannot be used. That matters only if the function reads it."""

    exception: type[Exception]
    message: str


class Labels(NamedTuple):
    """Those of a frame, or those that start with a label of its upper level."""

    labels: tuple[Any, ...]


class UdfParameter(NamedTuple):
    role: str
    # A value's `ColumnType`; a number's dtype, and whether that is weak; a `Static`; or a frame's
    # labels, each with a `ColumnType`, `Labels` or an `Unreadable`.
    about: Any = None
    keyword: str | None = None


class UdfSpec(NamedTuple):
    function: Any
    parameters: tuple[UdfParameter, ...]
    # Whether a null or NaN in the first argument is the result, without a call.
    skips_missing: bool = False
    # As `modes.library` gives it.
    library: str | None = None
    # Whether a row is an array.
    is_raw: bool = False
    # If it has any shapes, their directory follows the inputs for the parameters.
    outside: expressions.OuterReads = expressions.OuterReads()
    # Whether one value for a group is given to each of its rows.
    broadcasts: bool = False
    # As `modes.row_blank` gives it.
    row_blank: str | None = None

    def reads_tables_at_run_time(self) -> None:
        """A mark, which tells a fingerprint to leave out what tables hold."""

    @property
    def meaning(self) -> tuple[Any, ...]:
        """All that may lead to a table."""
        return self.function, *(x.about for x in self.parameters if x.role == CONSTANT)


def column_mark(position: int, label: Any) -> str:
    """The ambient name whose reading tells a probe that a parameter's column is used."""
    return f"{position}[{label!r}]"


def is_label(value: Any) -> bool:
    return all(map(is_label, value)) if type(value) is tuple else type(value) in (str, int)


class Labelled(Record):
    """The base of a row or a group, which has a frame's columns as its items and attributes."""

    _is_staged = True
    # The parameter's position, and its `about`, which a `Static` keeps in one piece.
    _position: int
    _columns: Any

    def _column(self, number: int) -> Any:
        raise NotImplementedError

    def _find(self, *labels: Any) -> list[tuple[int, Any]]:
        """Each label's number and kind. A probe ends here if it has not been told of one."""
        known = {label: (at, kind) for at, (label, kind) in enumerate(self._columns.value)}
        if unread := [label for label in labels if label not in known]:
            emit(conclude, (READS, self._position, *unread))
        for label in labels:
            emit(ambient, column_mark(self._position, label))
        return [known[label] for label in labels]

    def _refuse(self, problem: Unreadable) -> Any:
        raise error(*problem)

    def __getitem__(self, label: Any) -> Any:
        if isinstance(label, String):
            emit(conclude, (NAMES_A_COLUMN,))
        if not is_label(label):
            shown = label
            if isinstance(label, Symbol | Record):
                shown = "a run-time value. If it is an argument, annotate that jit.Constexpr"
            raise error(TypeError, f"A column's name must be a constant str or int, got {shown}.")
        [(number, kind)] = self._find(label)
        if isinstance(kind, Labels):
            raise error(KeyError, f"A column of {label!r} needs both its labels, in a tuple.")
        return self._refuse(kind) if isinstance(kind, Unreadable) else self._column(number)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


def _raise(kind: type[Exception], message: str) -> None:
    raise kind(message)


class Row(Labelled):
    """It reads only the columns that it is asked for, unless it is used as a whole."""

    _holds_values = True
    _values: tuple[Any, ...]
    _identity: int = 0

    def _column(self, number: int) -> Any:
        return self._values[number]

    def _refuse(self, problem: Unreadable) -> Any:
        if problem.exception in (KeyError, AttributeError) and emit(modes.library):
            return emit(_raise, *problem)
        raise error(*problem)

    def _all_labels(self) -> tuple[Any, ...]:
        [(_, found)] = self._find(LABELS)
        return self._refuse(found) if isinstance(found, Unreadable) else found.labels

    def _series(self, labels: Any = None, shown: Any = None) -> Series:
        self._find(*(labels := self._all_labels() if labels is None else labels))
        values = tuple(self[label] for label in labels)
        return Series(shown or labels, values, (True,) * len(values), containers.new_identity())

    def _as_owner(self) -> Series:
        """The row as a Series whose views are the row's own."""
        return dataclasses.replace(self._series(), _identity=self._identity)

    def _whole(self) -> Any:
        """Polars and Arrow have a dict for a row."""
        whole = self._series()
        return whole._as_dict() if emit(modes.library) in (modes.POLARS, modes.ARROW) else whole

    def _has(self, label: Any) -> bool:
        return is_label(label) and getattr(self._find(label)[0][1], "exception", 0) is not KeyError

    def __getitem__(self, label: Any) -> Any:
        label = label._constant() if isinstance(label, outer.Outer) else label
        label = label._series() if isinstance(label, Row) else label
        if getattr(type(label), "_is_list", False):
            if not is_constant(labels := containers.to_tuple(label)):
                emit(conclude, (NAMES_A_COLUMN,))
            return self._series(labels)
        is_varying = isinstance(label, String) and VARYING_NAMES in dict(self._columns.value)
        if is_varying or isinstance(label, slice | Series):
            emit(ambient, column_mark(self._position, VARYING_NAMES))
            return self._series()[label]
        if is_label(label) and isinstance(found := self._find(label)[0][1], Labels):
            depth = len(label) if isinstance(label, tuple) else 1
            rest = tuple(x[depth] if len(x) == depth + 1 else x[depth:] for x in found.labels)
            return self._series(found.labels, rest)
        return super().__getitem__(label)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        library = emit(modes.library)
        is_pandas_own = library == modes.PANDAS and hasattr(sys.modules["pandas"].Series, name)
        if not is_pandas_own and self._has(name):
            return self[name]
        if name == "name" and library in (modes.PANDAS, None):
            return self[ROW_NAME]
        if name in ("loc", "at"):
            return self
        if name in ("iloc", "iat"):
            return _ByPosition(self)
        if name == "get":
            return _Getter(self)
        if name in ("index", "keys") and library in (modes.PANDAS, None):
            labels = self._all_labels()
            names = Series(None, labels, (True,) * len(labels), UNCHANGING)
            return (
                names if name == "index" else functools.partial(unions.either, True, names, names)
            )
        if library in (modes.POLARS, modes.ARROW) and name in vars(Dict):
            return emit(getattr, self._whole(), name)
        if name in ("values", "to_numpy"):
            return emit(getattr, self._as_owner(), name)
        if hasattr(Series, name):
            return emit(getattr, self._series(), name)
        if is_pandas_own:
            advice = f" For the column, write row['{name}']." * self._has(name)
            raise error(AttributeError, f"In a udf, a row does not have pandas' .{name}.{advice}")
        kind = AttributeError if library else KeyError
        return self._refuse(self._find(name)[0][1]._replace(exception=kind))

    def __setitem__(self, label: Any, value: Any) -> Changed:
        return self._whole().__setitem__(label, value)

    def _set_attribute(self, name: str, value: Any) -> Changed:
        if not self._has(name):
            raise error(AttributeError, f"There is no column '{name}'. Add it as row['{name}'].")
        return self.__setitem__(name, value)

    def __contains__(self, label: Any) -> Any:
        if is_constant(label):
            return self._has(label)
        return emit(operator.contains, self._all_labels(), label)

    def __len__(self) -> int:
        return len(self._all_labels())

    def __bool__(self) -> Any:
        return emit(bool, self._whole())

    def _sequence(self) -> Any:
        return emit(type(whole := self._whole())._sequence, whole)

    def _elementwise(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return self._series()._elementwise(function, *arguments, **keywords)


unions.takes_unions(Row.__setitem__)
unions.takes_unions(Row._set_attribute)


class _Getter(Record):
    _is_staged = True
    _row: Row

    def __call__(self, key: Any, default: Any = None) -> Any:
        if not is_constant(key):
            if VARYING_NAMES not in dict(self._row._columns.value):
                emit(conclude, (NAMES_A_COLUMN,))
            emit(ambient, column_mark(self._row._position, VARYING_NAMES))
            return emit(Series.get, self._row._series(), key, default)
        return self._row[key] if self._row._has(key) else default


class _ByPosition(Record):
    _is_staged = True
    _row: Row

    def __getitem__(self, index: Any) -> Any:
        labels = self._row._all_labels()
        if isinstance(index, List) and is_constant(index._items):
            return self._row._series(tuple(labels[at] for at in index._items))
        if isinstance(index, slice) and is_constant((index.start, index.stop, index.step)):
            return self._row._series(labels[index])
        if isinstance(index, int) and -len(labels) <= index < len(labels):
            return self._row[labels[index]]
        return series.ByPosition(self._row._series())[index]


@staged
def fetch(job: UdfSpec, inputs: tuple[Any, ...], row: int) -> tuple[Any, ...]:
    """What one row has in memory. Nothing here can raise, so a GPU can load it ahead."""

    def argument(position: int, parameter: UdfParameter, given: Any) -> Any:
        if parameter.role == VALUE:
            return readers.read(given, parameter.about, row)
        if parameter.role == GROUP:
            return given.group(position, Static(parameter.about), row)
        if parameter.role == ROW:
            pairs = zip(given, parameter.about, strict=True)
            return tuple(source and readers.read(source, kind, row) for source, (_, kind) in pairs)
        return parameter.about.value if parameter.role == CONSTANT else given

    count = len(job.parameters)
    return *map(argument, range(count), job.parameters, inputs), *inputs[count:]


def _argument(job: UdfSpec, position: int, fetched: Any) -> Any:
    role, about, _ = job.parameters[position]
    if role == TABLE:
        return outer.argument(position, about)
    if role == ROW:
        kinds = (kind for _, kind in about)
        values = [
            readers.as_seen(value, kind) if isinstance(kind, ColumnType) else None
            for value, kind in zip(fetched, kinds, strict=True)
        ]
        row = Row(position, Static(about), tuple(values), containers.new_identity())
        return series.to_array(row) if job.is_raw else row
    return readers.as_seen(fetched, about) if role == VALUE else fetched


@staged
def _call(job: UdfSpec, fetched: tuple[Any, ...], concludes: bool) -> Any:
    count = len(job.parameters)
    directory = emit(address_of, fetched[count]) if fetched[count:] else None
    with expressions.scope(job.meaning, job.outside, directory):
        arguments = [_argument(job, *pair) for pair in enumerate(fetched[:count])]
        with identity.of_cells(_cells(job, arguments)):
            return _call_in_scope(job, arguments, concludes)


def _cells(job: UdfSpec, arguments: list[Any]) -> list[Any]:
    cells: list[Any] = []
    for parameter, given in zip(job.parameters, arguments, strict=True) if job.library else ():
        cells += given._values if parameter.role == ROW else [given] * (parameter.role == VALUE)
    return [value for cell in cells for _, value in unions.alternatives(cell)]


def _call_in_scope(job: UdfSpec, arguments: list[Any], concludes: bool) -> Any:
    pairs = list(zip(job.parameters, arguments, strict=True))
    named = {parameter.keyword: value for parameter, value in pairs if parameter.keyword}
    given = [value for parameter, value in pairs if not parameter.keyword]

    def call(first: Any) -> Any:
        return emit(containers.call, job.function, (first, *given[1:]), dicts.to_dict(**named))

    def unless_blank(first: Any) -> Any:
        return unions.branch(statistics.is_missing(first), lambda: first, lambda: call(first))

    if not job.skips_missing:
        result = emit(containers.call, job.function, tuple(given), dicts.to_dict(**named))
    elif job.library == modes.POLARS:  # whose NaN is a value
        result = unions.for_each(given[0], lambda first: first if first is None else call(first))
    elif job.library:
        result = unions.for_each(given[0], unless_blank)
    else:
        result = nulls.only_if(nulls.is_present(given[0]), lambda: call(nulls.parts(given[0])[0]))
    if job.broadcasts and not hasattr(type(result), "_for_each_row"):
        result = given[0]._broadcast(result)
    if not hasattr(type(result), "_for_each_row"):
        return _leaves(job, result, concludes)
    result._refuse_scalar_functions()
    if concludes:
        emit(ambient, "order")
        _leaves(job, emit(getattr, result, "_sample"), True, result._rows.mask is not None)

    def store(row: int, value: Any) -> None:
        emit(emit(ambient, "store"), row, _leaves(job, value, False))

    emit(result._for_each_row, Deferred(store))
    return ()


def _leaves(job: UdfSpec, result: Any, concludes: bool, is_filtered: bool | None = None) -> Any:
    """`is_filtered` is given for a value of a group's column."""
    # Only pandas' `apply` on a frame's rows leaves an array with no axes as it is.
    keeps = job.library == modes.PANDAS and job.parameters[0].role == ROW and not job.is_raw
    if not keeps and any(isinstance(x, ZeroDim) for _, x in unions.alternatives(result)):
        if job.library == modes.POLARS:
            raise error(TypeError, "Polars takes no 0-d array as a result. Write 'a if c else b'.")
        result = unions.for_each(result, unboxed)
    columns = outputs.Flattening((PYTHON_DIALECT if job.library else DIALECT).adopted)
    form = columns.form(result)
    if concludes:
        form = form if is_filtered is None else (BY_ROW, form, is_filtered)
        kinds = (outputs.kind_of(*leaf) for leaf in columns.leaves)
        emit(conclude, (RETURNS, form, *((k.family, k.dtype.name, *k[2:5]) for k in kinds)))
    return tuple(columns.leaves)


@staged
def _enums(job: UdfSpec) -> Static:
    return Static(enums_of(job.meaning))


def evaluate(
    job: UdfSpec, fetched: tuple[Any, ...], index: int, arena: Any, concludes: bool = False
) -> tuple[Any, ...]:
    """Each column of the function's result, as a value and whether that is valid."""
    dialect = PYTHON_DIALECT if job.library else DIALECT
    in_dialect: Any = "dialect", dialect, _call, (job, fetched, concludes)
    if job.library:
        in_dialect = "enums", _enums(job), call_with, in_dialect
    in_mode = "library", job.library, call_with, ("row blank", job.row_blank, call_with, in_dialect)
    return call_with("index", index, call_with, ("arena", arena, call_with, in_mode))

"""One call of a `udf`: which columns it reads, and what it returns."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.arrays import describe_place
from numbajit.cache.guards import all_hold
from numbajit.dataframe import libraries
from numbajit.dataframe.arguments import Argument, absence
from numbajit.dataframe.columns import Column
from numbajit.dataframe.data import Data, is_a
from numbajit.dataframe.kernel import UdfKernel
from numbajit.dataframe.language import (
    expressions,
    modes,
    rows,
    schedules,
)
from numbajit.dataframe.language.readers import ChunkReader
from numbajit.dataframe.language.rows import UdfSpec
from numbajit.dataframe.outside import Outside
from numbajit.dataframe.results import CallOptions
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error
from numbajit.memo import remember
from numbajit.request import Static
from numbajit.runtime.plan import Buffer

_MOST_REMEMBERED = 256
_MOST_COLUMNS_ONE_BY_ONE = 6


class Outcome(NamedTuple):
    """What probing a function has found."""

    job: Static
    form: Any
    kinds: tuple[ColumnType, ...]
    needs_room: bool
    operations: int
    ambient_reads: frozenset[str]


class UdfCall:
    def __init__(
        self, udf: UdfKernel, args: tuple[Any, ...], kwargs: dict[str, Any], options: CallOptions
    ) -> None:
        self.udf, self.options, self.keys = udf, options, options.keys
        self.arguments = [
            Argument(*each, not (position and options.has_one_source))
            for position, each in enumerate(udf._described(args, kwargs))
        ]
        self.outside = Outside(udf, [each.value for each in self.arguments])
        self._with_data = [each for each in self.arguments if each.data is not None]
        self.data: list[Data] = [each.data for each in self._with_data]  # type: ignore[misc]
        self._require_data()
        data = self.data
        # The argument whose library the result is of.
        self.chief = next((each for each in data if each.index is not None), None) or next(
            (each for each in data if not isinstance(each, libraries.PlainArray)), data[0]
        )
        self.library = self.chief.library if udf._is_python else None
        for each, dtype in zip(data, options.row_dtypes, strict=False):
            each.row_dtype = dtype  # type: ignore[attr-defined]
        for position, argument in enumerate(self.arguments):
            if argument.data is not None and not argument.data.is_frame:
                self._read(position, None)
        self._check_data()
        self.device = self.data[0].device
        self.outcome = self._probed()

    def _require_data(self) -> None:
        name = self.udf.__name__
        if self.keys is not None and not (
            self._with_data == self.arguments[:1] and self.data[0].is_frame
        ):
            raise error(TypeError, "by_group() takes a frame, its keys, and then only scalars.")
        if not self.data:
            message = f"{name} needs a column or a frame. On scalars, call {name}.py_func(...)."
            raise error(TypeError, message)

    def _check_data(self) -> None:
        first, subject = self.data[0], self._with_data[0].subject.lower()
        indexed = next((each for each in self.data if each.index is not None), first)
        for argument, data in zip(self._with_data[1:], self.data[1:], strict=True):
            if data.device != first.device:
                places = describe_place(data.device), describe_place(first.device)
                message = f"{argument.subject} is on {places[0]}, but {subject} is on {places[1]}."
                raise error(ValueError, f"{message} Move one, as with jit.udf.to_device.")
            if len(data) != len(first):
                message = (
                    f"{argument.subject} has {len(data)} rows, but {subject} has {len(first)}."
                )
                raise error(ValueError, message)
            if (
                data.index is not None
                and data is not indexed
                and not data.index.equals(indexed.index)
            ):
                message = f"{argument.subject} has another index than the data before it."
                raise error(ValueError, f"{message} Align them, or call reset_index(drop=True).")
        for key in self.keys or ():
            if problem := absence(first, key):
                raise error(*problem)

    def _read(self, position: int, label: Any) -> None:
        self.arguments[position].read(label, self.options, bool(self.library))

    def _probed(self) -> Outcome:
        """Probe until the result's type is found. A probe stops at the first column new to it."""
        shape = (
            self.keys is None,
            self.options.is_raw,
            *((each.keyword, _hint(each)) for each in self.arguments),
        )
        if (last := self.udf._reads.get(shape)) and (found := self._as_before(*last)):
            return found
        reads: list[tuple[Any, ...]] = []
        names_columns = False
        while not isinstance(found := self._probe(job := self._job(names_columns)), Outcome):
            if found[0] == expressions.READS:
                self.outside.read(job.meaning, *found[1:])
            elif found[0] == rows.READS:
                for label in found[2:]:
                    reads.append((found[1], label))
                    self._read(*reads[-1])
                if len(reads) > _MOST_COLUMNS_ONE_BY_ONE:
                    reads += self._read_ahead(*reads[-1])
            elif names_columns or not (
                self.outside.reads or any(isinstance(x.value, str) for x in self.arguments)
            ):
                frames = [at for at, x in enumerate(self.arguments) if x.data and x.data.is_frame]
                if self.keys is not None or (frames[0], rows.VARYING_NAMES) in reads:
                    message = (
                        "A column's name must be a constant, and not a string that varies by row."
                    )
                    raise error(TypeError, message)
                for at in frames:
                    reads.append((at, rows.VARYING_NAMES))
                    self._read(*reads[-1])
            else:
                names_columns = True
                self.outside.reads.clear()
        used = tuple(read for read in reads if rows.column_mark(*read) in found.ambient_reads)
        if len(used) < len(reads):
            self._forget_columns()
            for read in used:
                self._read(*read)
            found = self._probe(self._job(names_columns))
        remember(
            self.udf._reads, shape, (used, names_columns, [*self.outside.reads]), _MOST_REMEMBERED
        )
        return found

    def _read_ahead(self, position: int, last: Any) -> list[tuple[int, Any]]:
        """Guess at the next columns, since a probe for each would take quadratic time.

        They are those that the code names, or else as many again as were read, in their order.
        """
        argument, code = self.arguments[position], self.udf.py_func.__code__
        assert argument.data is not None
        labels = [label for label in argument.data.labels() if type(label) in (str, int)]
        start = labels.index(last) if last in labels else 0
        unread = [each for each in labels[start:] + labels[:start] if each not in argument.columns]
        words = {*code.co_names, *(each for each in code.co_consts if type(each) is str)}
        guesses = [label for label in unread if label in words] or unread[: len(argument.columns)]
        for label in guesses:
            with contextlib.suppress(Exception):  # a column that is never used must do no harm
                self._read(position, label)
        return [(position, label) for label in guesses if label in argument.columns]

    def _as_before(
        self, reads: tuple[Any, ...], names_columns: bool, outside: list[Any]
    ) -> Outcome | None:
        """The outcome, if this call is known to read the columns that the last such call did."""
        for read in reads:
            self._read(*read)
        for read in outside:
            self.outside.read(self._job(names_columns).meaning, *read)
        if isinstance(found := self._recalled(self._job(names_columns)), Outcome):
            return found
        self.outside.reads.clear()
        self._forget_columns()
        return None

    def _forget_columns(self) -> None:
        for each, data in zip(self._with_data, self.data, strict=True):
            if data.is_frame:
                each.columns.clear()
                data.dtypes.clear()

    def _job(self, names_columns: bool) -> UdfSpec:
        role = rows.ROW if self.keys is None else rows.GROUP
        parameters = tuple(
            x.parameter(role, names_columns, bool(self.library)) for x in self.arguments
        )
        # Polars' own `map_elements` skips the nulls of a Series.
        is_mapped = self.library == modes.POLARS and len(self.data) == 1 and not self.chief.is_frame
        skips = self.options.skips_missing or (is_mapped and self.arguments[0].data is not None)
        outside = expressions.OuterReads(self.outside.shapes, names_columns)
        return UdfSpec(
            self.udf.py_func,
            parameters,
            skips,
            self.library,
            self.options.is_raw,
            outside,
            self.options.broadcasts,
            self.chief.row_blank if self.library else None,
        )

    def _recalled(self, job: UdfSpec) -> Any:
        finding, guards = self.udf._findings.get(job, (None, []))
        return finding if all_hold(guards) else None

    def _probe(self, job: UdfSpec) -> Any:
        if (finding := self._recalled(job)) is not None:
            return finding
        examples = tuple(map(Argument.example, self.arguments, job.parameters))
        examples += (Buffer(0, dtypes.int64, (), (), 0, False),) * bool(job.outside.shapes)
        guards: list[Any] = []
        inference = self.udf._infer(guards, schedules.probe, (Static(job), examples))
        finding, ambient = inference.result
        if (finding := _as_tuples(finding))[0] == rows.RETURNS:
            kinds = tuple(ColumnType(x[0], dtypes.BY_NAME[x[1]], *x[2:]) for x in finding[2:])
            facts = "arena" in ambient, inference.operations, frozenset(ambient)
            finding = Outcome(Static(job), finding[1], kinds, *facts)
        remember(self.udf._findings, job, (finding, guards), _MOST_REMEMBERED)
        return finding

    def plain_result(self, position: int) -> Any:
        """What the undecorated function gives for one row."""
        given = [
            (x.keyword, x.value if x.data is None else x.data.item(position, self.options))
            for x in self.arguments
        ]
        named = {keyword: value for keyword, value in given if keyword}
        with warnings.catch_warnings(action="ignore"):
            return self.udf.py_func(*(value for keyword, value in given if not keyword), **named)

    @property
    def columns(self) -> list[Column]:
        found = (column for each in self._with_data for column in each.columns.values())
        return [column for column in found if isinstance(column, Column)]

    def segments(self) -> Iterator[tuple[int, int, tuple[Any, ...]]]:
        """The first row, the length and the inputs of each run that lies in one chunk of each."""
        parameters = self.outcome.job.value.parameters
        scalars = [
            None if each.data is not None else each.scalar(parameter, self.device)
            for each, parameter in zip(self.arguments, parameters, strict=True)
        ]
        scalars += [self.outside.directory(self.device)] if self.outside.reads else []
        cursors = {id(column): _Cursor(column) for column in self.columns}
        start, total = 0, len(self.data[0])
        while start < total:
            stop = min((cursor.end_after(start) for cursor in cursors.values()), default=total)
            inputs: list[Any] = list(scalars)
            for position, each in enumerate(self.arguments):
                if each.data is not None:
                    sources = tuple(
                        cursors[id(column)].source_at(start) if id(column) in cursors else None
                        for column in each.columns.values()
                    )
                    inputs[position] = sources if each.data.is_frame else sources[0]
            yield start, stop - start, tuple(inputs)
            start = stop


class _Cursor:
    """Goes through a column's chunks once."""

    def __init__(self, column: Column) -> None:
        self._chunks = iter(column.chunks)
        self._start = self._end = 0

    def end_after(self, row: int) -> int:
        if row >= self._end:
            length, self._source = next(self._chunks)
            self._start, self._end = self._end, self._end + length
        return self._end

    def source_at(self, row: int) -> ChunkReader:
        old = self._source
        return ChunkReader(old.values, old.validity, old.first + row - self._start, old.categories)


def _hint(argument: Argument) -> Any:
    """What may decide which columns a function reads."""
    if argument.data is not None:
        return argument.data.is_frame
    return argument.value if isinstance(argument.value, str) else type(argument.value)


def maps_categories(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether a call is pandas' `map` of a categorical. Dask's partitions need one dtype."""
    if not (args and is_a(args[0], "pandas", "Series") and args[0].dtype == "category"):
        return False
    return "row_dtypes" not in options and all(libraries.data_of(x) is None for x in args[1:])


def _as_tuples(value: Any) -> Any:
    """The cache gives lists for the tuples that it kept."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value

"""Runs a function over groups: it gives a value for each group, or one for each row."""

from __future__ import annotations

import math
from typing import Any

from numbajit import backends, config, dtypes
from numbajit.backends.contract import Geometry
from numbajit.dataframe import columns, failures, gpu_grouping, schema
from numbajit.dataframe.calls import UdfCall
from numbajit.dataframe.columns import allocate, start_of
from numbajit.dataframe.execution import Execution
from numbajit.dataframe.gpu_grouping import GpuGrouping
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.language import group_schedules, outputs, rows, terms
from numbajit.dataframe.language.group_schedules import GroupMemory
from numbajit.dataframe.language.groups import Groups
from numbajit.dataframe.language.readers import Values
from numbajit.dataframe.language.schedules import THREADS, WORD_BITS
from numbajit.dataframe.results import Computed, ResultColumn, field_names
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import Error, error
from numbajit.request import SMALL_GRID, Static
from numbajit.schedules.loop_nest import ceiling

_BLOCKS_PER_CORE = 16


def _marked(call: UdfCall, prefix: str) -> tuple[str, ...]:
    names = sorted(call.outcome.ambient_reads)
    return tuple(name.removeprefix(prefix) for name in names if name.startswith(prefix))


def _grouped(call: UdfCall, sources: tuple[Any, ...]) -> Grouping:
    chief, keys = call.chief, call.keys or []
    has_warps = backends.for_device(call.device).has_warps
    if not (has_warps and chief.index is None and 0 < len(chief) <= gpu_grouping.MOST_ROWS):
        return chief.grouped(keys)
    read = {key: chief.column(key, f"The key {key!r}", True) for key in keys}
    if any(column.kind.family == schema.UNTYPED for column in read.values()):
        return chief.grouped(keys)
    found = GpuGrouping(read, len(chief), lambda at: chief.grouped_rows(keys, at))
    if terms.NEEDS_ORDER in call.outcome.ambient_reads:
        return found.with_order()
    about = call.outcome.job.value.parameters[0].about
    return found.with_totals(_marked(call, terms.NEEDS_TOTAL), about, sources)


class _GroupExecution(Execution):
    def __init__(self, call: UdfCall, groups: Grouping, inputs: Any, is_by_row: bool) -> None:
        super().__init__(call)
        self.groups, length = groups, len(call.chief)
        order, starts = (
            None if each is None else Values(start_of(self._placed(each)))
            for each in (groups.order, groups.starts)
        )
        self.inputs = Groups(inputs[0], order, starts), *inputs[1:]
        self.sites = len(_marked(call, terms.NEEDS_SCRATCH))
        scratch = start_of(allocate(self.sites * length, dtypes.int64, self.device)), length
        large = None
        if self.has_warps and starts and groups.length:
            large = gpu_grouping.large_groups(starts.data, groups.length, length, self.device)
        self.memory = GroupMemory(large, groups.totals, scratch if self.sites else None)
        launch = self.launch
        self.launch = lambda settings, given: launch(settings, (*given, self.memory))
        # A row that is in no group, or that a filter leaves out, is NaN or else null.
        self.is_by_row = is_by_row
        if is_by_row and (call.outcome.form[2] or groups.rows < length):
            self.kinds = tuple(
                k._replace(nullable=k.nullable or k.dtype.kind != "f") for k in self.kinds
            )

    def _placed(self, array: Any) -> Any:
        return columns.placed(array, self.device) if hasattr(array, "ctypes") else array

    def segments(self) -> Any:
        return [(0, len(self.call.chief) if self.is_by_row else self.groups.length, self.inputs)]

    def _bitmap(self, count: int) -> tuple[Any, Any]:
        words, start = super()._bitmap(count)
        return gpu_grouping.fill(words, 0, self.device), start

    def _room_for(self, kind: ColumnType, whole: Any, first: int, count: int) -> tuple[Any, Any]:
        piece, output = super()._room_for(kind, whole, first, count)
        if self.is_by_row and count and output.values is not None:
            gpu_grouping.fill(piece.values, math.nan if kind.dtype.kind == "f" else 0, self.device)
        return piece, output

    def _launch(self, inputs: Any, outputs: Any, first: int, count: int) -> None:
        super()._launch(inputs, outputs, first, self.groups.length if count else 0)

    def _schedule(self, count: int, inputs: Any, outputs: Any) -> tuple[tuple[Any, ...], Geometry]:
        keys = _marked(self.call, terms.NEEDS_TOTAL) if self.groups.totals else None
        statics = group_schedules.in_groups, Static(keys), Static(self.sites), self.call.outcome.job
        if self.has_warps:
            threads, large = THREADS, self.memory.large
            blocks = min(max(ceiling(count, THREADS), large[1] if large else 0), SMALL_GRID)
        else:
            threads, most = 1, _BLOCKS_PER_CORE * config.cpu_threads()
            blocks = min(count, ceiling(len(self.call.chief), WORD_BITS**2), most)
        return statics, self._geometry(blocks, threads)


def run(call: UdfCall, for_type_only: bool = False) -> Any:
    """With `for_type_only`, nothing is launched, and the result has no rows."""
    chief, name, form = call.chief, call.udf.__name__, call.outcome.form
    is_by_row = bool(form) and form[0] == rows.BY_ROW
    if (form := form[1] if is_by_row else form) is None:
        raise error(TypeError, f"{name} raises for every group.")
    if is_by_row and form[0] != outputs.VALUE:
        raise error(TypeError, f"For a row of a group, {name} must give a number, string or time.")
    inputs = next((each for *_, each in call.segments()), ((),))
    groups = _grouped(call, inputs[0])
    count = len(chief) if is_by_row else groups.length
    execution = _GroupExecution(
        call, groups._replace(rows=0) if for_type_only else groups, inputs, is_by_row
    )
    if for_type_only:
        count, chief.index = 0, None if chief.index is None else chief.index[:0]
        groups = groups._replace(keys=groups.keys[:0])
    try:
        found: list[ResultColumn] = execution.columns(count)
    except Error as problem:
        failures.explain(problem, call, groups)
        raise
    result = Computed(form, found, count, True)
    if is_by_row:
        return chief.answer(result, name, call.data, call.options)
    named = [(name, form)]
    if form[0] == outputs.SERIES:
        named = [*zip(field_names(form), form[3:], strict=True)]
    forms = {label + "_" * (label in (call.keys or ())): each for label, each in named}
    return chief.finished_groups(result, forms, groups)

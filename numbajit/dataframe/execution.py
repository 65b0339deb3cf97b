"""Launches a call's kernels, and gathers the result."""

from __future__ import annotations

import re
from typing import Any

from numbajit import backends, config, dtypes
from numbajit.backends.contract import Geometry
from numbajit.dataframe import libraries, schema
from numbajit.dataframe.calls import UdfCall
from numbajit.dataframe.columns import allocate, start_of
from numbajit.dataframe.grouping import Grouping
from numbajit.dataframe.language import schedules
from numbajit.dataframe.language.schedules import (
    THREADS,
    WORD_BITS,
    ArenaPool,
    OutputBuffers,
)
from numbajit.dataframe.language.utf8 import ArenaFull
from numbajit.dataframe.offsets import offsets_of
from numbajit.dataframe.results import Piece, ResultColumn
from numbajit.driver import devices
from numbajit.errors import Error, error
from numbajit.request import SMALL_GRID, Static
from numbajit.schedules.loop_nest import ceiling

# A thread's first arena, how it grows, the most that it may be, and the most for all threads.
_FIRST_ROOM, _GROWTH, _MOST_ROOM, _ALL_ROOM = 256, 16, 1 << 30, 64 << 20
# A CPU's block takes at least this many rows, and each core gets up to this many blocks.
_RUN, _BLOCKS_PER_CORE = 4096, 16
# A GPU's thread loads several rows at once, unless the function is long enough to hide the wait.
_DEPTH, _LONG_FUNCTION = 4, 120


class _Execution:
    def __init__(self, call: UdfCall) -> None:
        self.call, self.kind, self.device = call, call.outcome.kind, call.device
        self.has_warps = backends.for_device(call.device).has_warps
        self.launch: Any = call.udf._call_in_full
        self.room = _FIRST_ROOM if call.outcome.needs_room else 0
        self.is_text = self.kind.family == schema.TEXT
        self.is_large = any(column.is_large for column in call.columns) or any(
            each.needs_long_offsets for each in call.data
        )

    def result(self, groups: Grouping | None, count: int) -> ResultColumn:
        is_plain = not self.is_text and self.kind.dtype is not dtypes.bool_
        values = allocate(count, self.kind.dtype, self.device) if is_plain else None
        segments = list(self.call.segments(groups)) if count else [(0, 0, ())]
        pieces = [self._piece(values, *segment) for segment in segments]
        return ResultColumn(self.kind, self.device, pieces, values)

    def _piece(self, whole: Any, first: int, count: int, inputs: tuple[Any, ...]) -> Piece:
        def bitmap() -> tuple[Any, Any]:
            words = allocate(ceiling(count, WORD_BITS), dtypes.uint64, self.device)
            return words, start_of(words, dtypes.uint32 if self.has_warps else dtypes.uint64)

        validity, validity_start = bitmap() if self.kind.nullable else (None, None)
        if whole is not None:
            self._launch(
                inputs,
                OutputBuffers(start_of(whole, None, first), None, validity_start),
                first,
                count,
            )
            return Piece(
                count, validity, whole if count == len(whole) else whole[first : first + count]
            )
        if not self.is_text:
            flags, flags_start = bitmap()
            self._launch(inputs, OutputBuffers(None, flags_start, validity_start), first, count)
            return Piece(count, validity, flags)
        sizes = allocate(count + 1, dtypes.int64 if self.is_large else dtypes.int32, self.device)
        self._launch(inputs, OutputBuffers(start_of(sizes), None, validity_start), first, count)
        offsets, total = offsets_of(sizes, self.device)
        data = allocate(total, dtypes.uint8, self.device)
        self._launch(
            inputs,
            OutputBuffers(start_of(offsets), data=start_of(data)),
            first,
            count if total else 0,
        )
        return Piece(count, validity, offsets, data)

    def _launch(
        self, inputs: tuple[Any, ...], output: OutputBuffers, first: int, count: int
    ) -> None:
        while count:
            statics, geometry = self._schedule(count)
            room = None
            if self.room:
                size = self.room * geometry.grid[0] * geometry.block[0]
                room = ArenaPool(start_of(allocate(size, dtypes.uint8, self.device)), self.room)
            try:
                self.launch((statics, geometry), None, (inputs, output, room, first, count))
                return
            except ArenaFull as problem:
                if self.room * geometry.block[0] >= _MOST_ROOM:
                    message = f"The strings that one row makes take over {self.room} bytes."
                    raise error(MemoryError, message, problem.locations) from None  # type: ignore[attr-defined]
                self.room = min(self.room * _GROWTH, _MOST_ROOM // geometry.block[0])

    def _schedule(self, count: int) -> tuple[tuple[Any, ...], Geometry]:
        outcome, threads = self.call.outcome, THREADS if self.has_warps else 1
        if self.has_warps:
            is_light = outcome.operations < _LONG_FUNCTION and not self.room and not self.is_text
            depth = _DEPTH if is_light and self.call.keys is None else 1
            statics: Any = schedules.in_warps, Static(depth), outcome.job
            blocks = min(ceiling(count, depth * THREADS), SMALL_GRID)
        else:
            statics = schedules.in_runs, outcome.job
            share = _RUN if self.call.keys is None else WORD_BITS
            blocks = min(ceiling(count, share), _BLOCKS_PER_CORE * config.cpu_threads())
        if self.room:
            blocks = min(blocks, max(_ALL_ROOM // (self.room * threads), 1))
        return statics, Geometry((blocks, 1, 1), (threads, 1, 1))


class _Planned(Exception):
    pass


def first_launch(call: UdfCall, arch: str | None) -> tuple[Any, tuple[Any, ...]]:
    """The settings and the arguments of a call's first launch, which is not made."""

    def stop(settings: Any, stream: None, arguments: tuple[Any, ...]) -> None:
        raise _Planned(settings, arguments)

    planned = _Execution(call)
    planned.launch = stop
    planned.has_warps = arch != "cpu" if arch else bool(devices.count())
    try:
        planned.result(None, len(call.data[0]))
    except _Planned as launch:
        return launch.args[0], launch.args[1]
    raise error(ValueError, "Empty columns need no kernel. Give examples with some rows.")


def _name_the_row(problem: Error, labels: Any, noun: str) -> None:
    """A kernel knows only a row's position."""
    if match := re.match(r"Row (\d+) (?=has a null where)", str(problem.args[0])):
        position = int(match[1])
        if labels is None:
            label = None
        elif hasattr(labels, "to_pylist"):
            label = labels.slice(position, 1).to_pylist()[0]
        else:
            one = labels[position : position + 1]
            [label] = (one.to_pandas() if hasattr(one, "to_pandas") else one).tolist()
        known_as = "" if repr(label) in ("None", str(position)) else f" ({label!r})"
        problem.args = (f"{noun} {position}{known_as} {problem.args[0][match.end() :]}",)


def run(call: UdfCall, for_type_only: bool = False) -> Any:
    """Run a call. With `for_type_only`, nothing is launched, and the result has no rows."""
    data, name = call.data, call.udf.__name__
    chief = next((each for each in data if each.index is not None), None) or next(
        (each for each in data if not isinstance(each, libraries.PlainArray)), data[0]
    )
    groups = None if call.keys is None else chief.grouped(call.keys)
    count = len(chief) if groups is None else len(groups.starts) - 1
    if for_type_only:
        count, chief.index = 0, None if chief.index is None else chief.index[:0]
        groups = groups and groups._replace(keys=groups.keys[:0])
    try:
        result = _Execution(call).result(groups, count)
    except Error as problem:
        _name_the_row(problem, *((groups.keys, "Group") if groups else (chief.index, "Row")))
        raise
    if groups is None:
        return chief.finished(result, name, data)
    return chief.finished_groups(result, name + "_" * (name in (call.keys or ())), groups)

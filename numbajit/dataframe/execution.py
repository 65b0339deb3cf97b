"""Launches a call's kernels, and gathers the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbajit import backends, config, dtypes
from numbajit.backends.contract import Geometry
from numbajit.config import Options
from numbajit.dataframe import failures, schema, warm
from numbajit.dataframe.calls import UdfCall
from numbajit.dataframe.columns import allocate, start_of
from numbajit.dataframe.language import schedules
from numbajit.dataframe.language.readers import Bits, ChunkReader, Values
from numbajit.dataframe.language.schedules import (
    THREADS,
    WORD_BITS,
    ArenaPool,
    OutputBuffers,
    Staging,
)
from numbajit.dataframe.language.utf8 import SLACK, ArenaFull
from numbajit.dataframe.offsets import offsets_of
from numbajit.dataframe.results import Computed, Piece, ResultColumn
from numbajit.dataframe.schema import ColumnType
from numbajit.driver import devices
from numbajit.errors import Error, error
from numbajit.kernels.raw import RawKernel
from numbajit.request import SMALL_GRID, Static
from numbajit.schedules.loop_nest import ceiling

# A thread's first arena, how it grows, the most that it may be, and the most for all threads.
_FIRST_ROOM, _GROWTH, _MOST_ROOM, _ALL_ROOM = 256, 16, 1 << 30, 64 << 20
# A CPU's block takes at least this many rows, and each core gets up to this many blocks.
_RUN, _BLOCKS_PER_CORE = 4096, 16
# A GPU's thread loads several rows at once, unless the function is long enough to hide the wait.
_LONG_FUNCTION, _LEAST_ROWS, _LEAST_DEPTH, _PACK_BYTES = 160, 4, 2, 16
# The room for a CPU's strings, before they are seen to need more.
_FIRST_BYTES_PER_ROW = 64
_GATHER_STRINGS = RawKernel(schedules.gather_strings, Options())  # type: ignore[arg-type]


def _is_plain(kind: ColumnType) -> bool:
    """Whether a column has an element for each row, and not a bit or an offset."""
    return kind.family != schema.TEXT and kind.dtype is not dtypes.bool_


def _packed_arrays(inputs: Any) -> list[tuple[Any, int]]:
    """The arrays that a pack of rows is loaded from, each with its first row."""
    if isinstance(inputs, tuple):
        return [found for each in inputs for found in _packed_arrays(each)]
    if not isinstance(inputs, ChunkReader):
        return []
    readers = inputs.values, inputs.validity
    return [(x.data.view, inputs.first) for x in readers if isinstance(x, Values | Bits)]


def _width(inputs: Any, outputs: tuple[OutputBuffers, ...]) -> int:
    """How many adjacent rows one access can take from every column."""
    arrays = _packed_arrays(inputs) + [(x.values.view, 0) for x in outputs if x.values is not None]
    width = _PACK_BYTES // max((view.dtype.itemsize for view, _ in arrays), default=1)
    while any(
        first % width or view.pointer % (width * view.dtype.itemsize) for view, first in arrays
    ):
        width //= 2
    return width if width > 1 else 1


class Execution:
    def __init__(self, call: UdfCall) -> None:
        self.call, self.kinds, self.device = call, call.outcome.kinds, call.device
        self.has_warps = backends.for_device(call.device).has_warps
        self.launch: Any = call.udf._launch_rows
        self.launched: list[Any] = []
        self.room = _FIRST_ROOM if call.outcome.needs_room else 0
        self.stages_text = not self.has_warps and call.keys is None
        self.has_text = any(kind.family == schema.TEXT for kind in self.kinds)

    def segments(self) -> Any:
        return self.call.segments()

    def columns(self, count: int) -> list[ResultColumn]:
        wholes = [
            allocate(count, kind.dtype, self.device) if _is_plain(kind) else None
            for kind in self.kinds
        ]
        segments = self.segments() if count else [(0, 0, ())]
        pieces = [self._pieces(wholes, *segment) for segment in segments]
        return [
            ResultColumn(kind, self.device, [each[at] for each in pieces], wholes[at])
            for at, kind in enumerate(self.kinds)
        ]

    def _bitmap(self, count: int) -> tuple[Any, Any]:
        words = allocate(ceiling(count, WORD_BITS), dtypes.uint64, self.device)
        return words, start_of(words, dtypes.uint32 if self.has_warps else dtypes.uint64)

    def _room_for(self, kind: ColumnType, whole: Any, first: int, count: int) -> tuple[Any, Any]:
        validity, validity_start = self._bitmap(count) if kind.nullable else (None, None)
        if whole is not None:
            values = whole if count == len(whole) else whole[first : first + count]
            output = OutputBuffers(start_of(whole, kind.dtype, first), None, validity_start)
        elif kind.family != schema.TEXT:
            values, start = self._bitmap(count)
            output = OutputBuffers(None, start, validity_start)
        else:
            is_large = any(column.is_large for column in self.call.columns) or any(
                each.needs_long_offsets for each in self.call.data
            )
            values = allocate(count + 1, dtypes.int64 if is_large else dtypes.int32, self.device)
            output = OutputBuffers(start_of(values), None, validity_start)
        return Piece(count, validity, values), output

    def _pieces(self, wholes: list[Any], first: int, count: int, inputs: Any) -> list[Piece]:
        made = [
            self._room_for(*pair, first, count) for pair in zip(self.kinds, wholes, strict=True)
        ]
        pieces = [piece for piece, _ in made]
        if self.has_text and self.stages_text and count:
            return self._in_one_pass(pieces, [output for _, output in made], inputs, first)
        self._launch(inputs, tuple([output for _, output in made]), first, count)
        if not self.has_text:
            return pieces
        outputs, all_bytes = [OutputBuffers()] * len(pieces), 0
        for at, kind in enumerate(self.kinds):
            if kind.family == schema.TEXT:
                offsets, total = offsets_of(pieces[at].values, self.device)
                data, all_bytes = allocate(total, dtypes.uint8, self.device), all_bytes + total
                pieces[at] = pieces[at]._replace(values=offsets, data=data)
                outputs[at] = OutputBuffers(start_of(offsets), data=start_of(data))
        self._launch(inputs, tuple(outputs), first, count if all_bytes else 0)
        return pieces

    def _in_one_pass(
        self, pieces: list[Piece], outputs: list[Any], inputs: Any, first: int
    ) -> list[Piece]:
        """Memory that is never touched costs nothing, so each block gets plenty for its strings."""
        count = pieces[0].length
        texts = [at for at, kind in enumerate(self.kinds) if kind.family == schema.TEXT]
        most_blocks = self._schedule(count, inputs, outputs)[1].grid[0]
        used, bytes_per_row = np.zeros((len(pieces), most_blocks), "int64"), 0
        needed = _FIRST_BYTES_PER_ROW
        while needed > bytes_per_row:
            bytes_per_row, size = needed, needed * (count + WORD_BITS * (most_blocks + 1))
            for at in texts:
                # NumPy would ask for huge pages, each of which is cleared in full once touched.
                memory = start_of(np.frombuffer(schema.pyarrow().allocate_buffer(size), "uint8"))
                outputs[at] = outputs[at]._replace(
                    staging=Staging(memory, needed, start_of(used[at]))
                )
            self._launch(inputs, tuple(outputs), first, count)
            geometry = self._schedule(count, inputs, outputs)[1]
            share = ceiling(ceiling(count, WORD_BITS), blocks := geometry.grid[0]) * WORD_BITS
            needed = ceiling(int(used[:, :blocks].max()) + SLACK, share)
        for at in texts:
            sizes = offsets = pieces[at].values
            total = int(np.cumsum(used[at], out=used[at])[blocks - 1])
            if sizes.dtype == "int32" and not dtypes.int32.holds(total):
                offsets = allocate(count + 1, dtypes.int64, self.device)
            offsets[0], data = 0, allocate(total, dtypes.uint8, self.device)
            arrays = start_of(sizes), outputs[at].staging, start_of(offsets), start_of(data)
            _GATHER_STRINGS[geometry.grid, geometry.block](*arrays, count)
            pieces[at] = pieces[at]._replace(values=offsets, data=data)
        return pieces

    def _launch(self, inputs: Any, outputs: Any, first: int, count: int) -> None:
        """Of the rows that fail, the first is reported, by running the ones before it again."""
        failure = None
        while count > 0:
            statics, geometry = self._schedule(count, inputs, outputs)
            room = None
            if self.room:
                size = self.room * geometry.grid[0] * geometry.block[0]
                room = ArenaPool(start_of(allocate(size, dtypes.uint8, self.device)), self.room)
            try:
                arguments = inputs, outputs, room, first, count
                self.launched.append(self.launch((statics, geometry), arguments))
                break
            except ArenaFull as problem:
                if self.room * geometry.block[0] >= _MOST_ROOM:
                    message = f"The strings that one row makes take over {self.room} bytes."
                    raise error(MemoryError, message, problem.locations) from None  # type: ignore[attr-defined]
                self.room = min(self.room * _GROWTH, _MOST_ROOM // geometry.block[0])
            except Error as problem:
                if (row := failures.row_of(problem)) is None:
                    raise
                failure, count = problem, row - first
        if failure:
            raise failure

    def _schedule(self, count: int, inputs: Any, outputs: Any) -> tuple[tuple[Any, ...], Geometry]:
        outcome, threads = self.call.outcome, THREADS if self.has_warps else 1
        if self.has_warps:
            width = depth = 1
            is_light = outcome.operations < _LONG_FUNCTION and not self.room and not self.has_text
            if is_light:
                width = _width(inputs, outputs)
                depth = max(_LEAST_ROWS // width, _LEAST_DEPTH)
            statics: Any = schedules.in_warps, Static(width), Static(depth), outcome.job
            blocks = min(ceiling(count, width * depth * THREADS), SMALL_GRID)
        else:
            statics = schedules.in_runs, outcome.job
            blocks = ceiling(count, _RUN)
            blocks = min(blocks, _BLOCKS_PER_CORE * config.cpu_threads()) if blocks > 1 else 1
        return statics, self._geometry(blocks, threads)

    def _geometry(self, blocks: int, threads: int) -> Geometry:
        if self.room:
            blocks = min(blocks, max(_ALL_ROOM // (self.room * threads), 1))
        return Geometry((blocks, 1, 1), (threads, 1, 1))


class _Planned(Exception):
    pass


def first_launch(call: UdfCall, arch: str | None) -> tuple[Any, tuple[Any, ...]]:
    """The settings and the arguments of a call's first launch, which is not made."""

    def stop(settings: Any, arguments: tuple[Any, ...]) -> None:
        raise _Planned(settings, arguments)

    planned = Execution(call)
    planned.launch = stop
    planned.has_warps = arch != "cpu" if arch else bool(devices.count())
    planned.stages_text = not planned.has_warps
    try:
        planned.columns(len(call.data[0]))
    except _Planned as launch:
        return launch.args[0], launch.args[1]
    raise error(ValueError, "Empty columns need no kernel. Give examples with some rows.")


def run(call: UdfCall, for_type_only: bool = False, warm_key: Any = None) -> Any:
    """Run a call. With `for_type_only`, nothing is launched, and the result has no rows."""
    chief, count = call.chief, len(call.chief)
    if for_type_only:
        count, chief.index = 0, None if chief.index is None else chief.index[:0]
    try:
        columns = (work := Execution(call)).columns(count)
    except Error as problem:
        failures.explain(problem, call, None)
        raise
    result = Computed(call.outcome.form, columns, count, not call.library, call.plain_result)
    if warm_key and len(work.launched) == 1 and work.launched[0] and not work.has_text:
        warm.record(call, work.launched[0], warm_key)
    return chief.answer(result, call.udf.__name__, call.data, call.options)

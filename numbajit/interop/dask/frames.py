"""Calls on Dask Series and DataFrames, which count as arrays of one and two dimensions.

Where each partition can be handled alone, the result is made with `map_partitions`, so that Dask
knows that its rows are the input's. Any other call goes through Dask arrays.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from numbajit import dtypes
from numbajit.arrays.strided import Shape
from numbajit.errors import caller, error
from numbajit.interop.dask import arrays, partitions
from numbajit.interop.dask.alignment import whole
from numbajit.interop.dask.describing import Description
from numbajit.interop.dask.partitions import ColumnGroup, RowTask
from numbajit.interop.dask.tasks import MapChunk, Merge, ReduceChunk
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import result_types
from numbajit.kernels.reduction import CombiningKernel, Reduction, reduced_axes
from numbajit.kernels.scan import Scan
from numbajit.schedules.indexing import as_tuple


def call(kernel: MappedKernel, settings: Any, given: Sequence[Any]) -> Any:
    raws = [each.raw for each in kernel._signature.inputs] if kernel._signature else []
    arguments, frames = list(given), {}
    subjects = kernel._subjects(settings, len(given))
    for position, (value, subject) in enumerate(zip(given, subjects, strict=True)):
        if isinstance(value, dd.Scalar):
            arguments[position] = da.from_delayed(value.to_delayed(), (), value.dtype)
        elif isinstance(value, dd.Series | dd.DataFrame):
            frame = value.to_series() if isinstance(value, dd.Index) else value
            _check_columns(frame, subject)
            if raws and raws[position]:
                arguments[position] = _as_arrays([frame])[1][0]
            else:
                frames[position] = frame
    if not frames:
        return arrays.call(kernel, settings, arguments)
    return _FrameCall(kernel, settings, arguments, frames).result()


class _FrameCall:
    def __init__(
        self, kernel: MappedKernel, settings: Any, arguments: list[Any], frames: dict[int, Any]
    ) -> None:
        self.kernel, self.settings, self.arguments = kernel, settings, arguments
        self.frames = dict(zip(frames, _aligned(list(frames.values())), strict=True))
        self.first = next(iter(self.frames.values()))
        self.described = self._describe(None)
        self.shape: Shape = self.described.call.broadcast_shape() or ()
        if self.shape[1:] != _row_shape(self.first):
            raise error(
                ValueError,
                f"The other inputs of {kernel.__name__} would broadcast its Dask "
                f"{type(self.first).__name__} to more columns or axes. Convert that with "
                "to_dask_array(lengths=True).",
            )
        self.reduces = isinstance(kernel, Reduction)
        self.reduced = tuple(reduced_axes(settings[1], self.first.ndim)) if self.reduces else ()
        self.keeps_columns = self.first.ndim == 2 and 1 not in self.reduced

    def result(self) -> Any:
        others = [
            self.arguments[each.position]
            for each in self.described.binding.arrays
            if not each.is_raw and each.position not in self.frames
        ]
        spans_rows = any(a.ndim == self.first.ndim and a.shape[0] != 1 for a in others)
        if self.reduces:
            needs_other_rows = 0 in self.reduced or self.settings[2]
        elif isinstance(self.kernel, Scan):
            needs_other_rows = True
        else:
            needs_other_rows = self.described.call.callee.uses_index or self.settings[1] is not None
        if spans_rows or needs_other_rows or any(math.isnan(a.size) for a in others):
            return self._through_arrays()
        return self._by_partition()

    def _describe(self, positions: Sequence[int] | None) -> Description:
        """The call on one row of each frame, with the types of some columns or of all."""
        samples = {
            position: np.empty((1, *_row_shape(frame)), _common_type(frame, positions))
            for position, frame in self.frames.items()
        }
        arguments = [samples.get(position, each) for position, each in enumerate(self.arguments)]
        return Description(self.kernel, self.settings, arguments)

    def _column_groups(self) -> Sequence[tuple[int, ...] | None]:
        """An elementwise function treats each column in its own type, as a ufunc does."""
        if isinstance(self.kernel, CombiningKernel) or self.first.ndim == 1:
            return [None]
        groups: dict[Any, list[int]] = {}
        columns = zip(*(frame.dtypes for frame in self.frames.values()), strict=True)
        for position, types in enumerate(columns):
            groups.setdefault(types, []).append(position)
        return list(map(tuple, groups.values())) if len(groups) > 1 else [None]

    def _like(self, types: Sequence[Any]) -> Any:
        """An empty result with the frames' rows, whose columns have these types."""
        index = self.first._meta.index
        if self.keeps_columns:
            empty = pd.DataFrame({n: np.empty(0, dtype) for n, dtype in enumerate(types)}, index)
            return empty.set_axis(self.first.columns, axis=1)
        names = {frame.name if frame.ndim == 1 else None for frame in self.frames.values()}
        return pd.Series([], index, types[0], names.pop() if len(names) == 1 else None)

    def _by_partition(self) -> Any:
        width = len(self.first.columns) if self.keeps_columns else 1
        groups, types = [], {}
        for positions in self._column_groups():
            group, outputs, is_tuple = self._group(positions)
            groups.append(group)
            for output, dtype in enumerate(outputs):
                for position in positions or range(width):
                    types[output * width + position] = dtype.to_numpy()
        inputs = [each.position for each in self.described.binding.arrays]
        others = [position for position in inputs if position not in self.frames]
        order = tuple(map([*self.frames, *others].index, inputs))
        column_types = [dtype for _, dtype in sorted(types.items())]
        meta = {number: np.empty(0, dtype) for number, dtype in enumerate(column_types)}
        numbered = dd.map_partitions(
            RowTask(tuple(groups), order, len(self.frames), width),
            *self.frames.values(),
            *(whole(self.arguments[position]).to_delayed().item() for position in others),
            meta=pd.DataFrame(meta, self.first._meta.index),
            enforce_metadata=False,
            transform_divisions=False,
            token=arrays.task_prefix(self.kernel),
        )
        results = []
        for first in range(0, len(column_types), width):
            like = self._like(column_types[first : first + width])
            pick = functools.partial(partitions.labelled, first=first, like=like)
            results.append(numbered.map_partitions(pick, meta=like, enforce_metadata=False))
        return tuple(results) if is_tuple else results[0]

    def _group(
        self, positions: tuple[int, ...] | None
    ) -> tuple[ColumnGroup, Sequence[dtypes.DType], bool]:
        """A group of columns' tasks, its outputs' types, and whether those form a tuple."""
        described = self.described if positions is None else self._describe(positions)
        binding, ndim = described.binding, self.first.ndim
        if not isinstance(self.kernel, Reduction):
            group = ColumnGroup(positions, MapChunk(binding, ndim), None)
            return group, *result_types(described.call.inference, self.kernel.__name__)
        types = self.kernel._types(described.call)
        task = ReduceChunk(binding, ndim, reduced=self.reduced, types=types.totals)
        finish = Merge(binding.snapshot, types, (), binding.called_from)
        return ColumnGroup(None, task, finish), types.outputs, types.returns_tuple

    def _through_arrays(self) -> Any:
        if len(self._column_groups()) > 1:
            raise error(
                TypeError,
                f"With index(), or an array that has a value for each row, {self.kernel.__name__} "
                "needs columns of one type. Convert the DataFrame with astype, or pass a column.",
            )
        rows, converted = _as_arrays(list(self.frames.values()))
        replaced = dict(zip(self.frames, converted, strict=True))
        arguments = [replaced.get(position, each) for position, each in enumerate(self.arguments)]
        returned = arrays.call(self.kernel, self.settings, arguments)
        if (self.reduces and self.settings[2]) or len(self.reduced) == self.first.ndim:
            return returned
        results = tuple(self._labelled(result, rows) for result in as_tuple(returned))
        return results if isinstance(returned, tuple) else results[0]

    def _labelled(self, result: Any, rows: Any) -> Any:
        if 0 in self.reduced:
            labels = self.first.columns
            like = pd.Series([], labels[:0], result.dtype)
            label = functools.partial(pd.Series, index=labels)
            parts = da.blockwise(label, (), whole(result), (), meta=result._meta)
        else:
            like = self._like([result.dtype] * math.prod(result.shape[1:]))
            label = functools.partial(partitions.with_index, like=like)
            pairs = result, tuple(range(result.ndim)), rows, (0,)
            options = {"concatenate": True, "align_arrays": False, "meta": rows._meta}
            parts = da.blockwise(label, (0,), *pairs, **options)
        return dd.from_delayed(list(parts.to_delayed().flat), like, verify_meta=False)


def _row_shape(frame: Any) -> Shape:
    return () if frame.ndim == 1 else (len(frame.columns),)


def _common_type(frame: Any, positions: Sequence[int] | None = None) -> Any:
    types = [frame.dtype] if frame.ndim == 1 else list(frame.dtypes)
    return np.result_type(*(types if positions is None else (types[n] for n in positions)))


def _check_columns(frame: Any, subject: str) -> None:
    if not isinstance(frame._meta, pd.Series | pd.DataFrame):
        message = f"{subject} has partitions that are not pandas'. Convert it with to_dask_array()."
        raise error(TypeError, message)
    if _row_shape(frame) == (0,):
        raise error(ValueError, f"{subject} has no columns.")
    for name, dtype in [(frame.name, frame.dtype)] if frame.ndim == 1 else frame.dtypes.items():
        if not (isinstance(dtype, np.dtype) and dtypes.find(dtype)):
            raise error(
                TypeError,
                f"{subject} has the column {name!r} of dtype {dtype}, which is not one of NumPy's "
                "numeric types. Leave it out, or convert it with astype.",
            )


def _aligned(frames: list[Any]) -> list[Any]:
    first, *others = frames
    if any(each.ndim != first.ndim for each in others):
        raise error(
            TypeError,
            "A Dask Series beside a DataFrame could stand for a row or for a column. Pass single "
            "columns, or convert the Series with to_dask_array(lengths=True).",
        )
    if first.ndim == 2 and not all(each.columns.equals(first.columns) for each in others):
        message = "Dask DataFrames in one call must have the same columns, in the same order."
        raise error(ValueError, message)
    if all(each.divisions == first.divisions for each in others):
        return frames
    if not all(each.known_divisions for each in frames):
        if all(each.npartitions == first.npartitions for each in others):
            return frames  # each task compares its partitions' indexes
        raise error(ValueError, partitions.NOT_ALIGNED)
    bounds = sorted({bound for each in frames for bound in each.divisions})
    divisions = bounds if len(bounds) > 1 else bounds * 2
    return [each.repartition(divisions=divisions, force=True) for each in frames]


def _as_arrays(frames: Sequence[Any]) -> tuple[Any, list[Any]]:
    """An array whose blocks are the frames' joined partitions, and an array for each frame.

    They share one graph, since Dask may partition or order each frame that it optimises anew.
    """
    join = functools.partial(partitions.side_by_side, called_from=caller())
    meta = join(*(frame._meta for frame in frames))
    parts = dd.map_partitions(join, *frames, meta=meta, enforce_metadata=False).to_delayed()
    name = f"rows-{tokenize([part.key for part in parts])}"
    aliases = {(name, number): part.key for number, part in enumerate(parts)}
    graph = HighLevelGraph.from_collections(name, aliases, parts)
    rows = da.Array(graph, name, ((math.nan,) * len(parts),), dtype=object)
    converted, first = [], 0
    for frame in frames:
        count = None if frame.ndim == 1 else len(frame.columns)
        converted.append(
            da.blockwise(
                functools.partial(partitions.columns_as_array, first=first, count=count),
                tuple(range(frame.ndim)),
                rows,
                (0,),
                new_axes={1: count} if count else None,
                align_arrays=False,
                meta=np.empty((0,) * frame.ndim, _common_type(frame)),
            )
        )
        first += count or 1
    return rows, converted

"""What Dask's workers do with the pandas objects that are a frame's partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.base import tokenize

from numbajit.errors import Location, error
from numbajit.interop.dask.tasks import ChunkTask, Merge, ReportedAt

NOT_ALIGNED = (
    "Dask Series and DataFrames in one call must have the same index, in the same order. Join "
    "them into one frame first, and pass its columns."
)


def side_by_side(*partitions: Any, called_from: tuple[Location, ...]) -> Any:
    """One frame of all their columns, which are numbered."""
    _require_same_index(partitions, called_from)
    frames = (each.to_frame() if each.ndim == 1 else each for each in partitions)
    columns = [column.array for frame in frames for _, column in frame.items()]
    return pd.DataFrame(dict(enumerate(columns)), partitions[0].index, copy=False)


def _require_same_index(partitions: Sequence[Any], called_from: tuple[Location, ...]) -> None:
    if not all(each.index.equals(partitions[0].index) for each in partitions[1:]):
        raise error(ValueError, NOT_ALIGNED, called_from)


def values_of(partition: Any) -> Any:
    if partition.ndim == 1:
        return partition.to_numpy()
    # pandas would make objects of bools beside numbers.
    are_numpys = all(isinstance(dtype, np.dtype) for dtype in partition.dtypes)
    return partition.to_numpy(np.result_type(*partition.dtypes) if are_numpys else None)


def columns_as_array(partition: Any, first: int, count: int | None) -> Any:
    """`count` columns as an array. The count is None for a Series."""
    return values_of(partition.iloc[:, first if count is None else slice(first, first + count)])


def labelled(partition: Any, first: int, like: Any) -> Any:
    """Some numbered columns, as a Series or a frame with the labels of `like`."""
    if like.ndim == 1:
        return partition.iloc[:, first].rename(like.name)
    return partition.iloc[:, first : first + like.shape[1]].set_axis(like.columns, axis=1)


def with_index(values: Any, indexed: Any, like: Any) -> Any:
    if like.ndim == 1:
        return pd.Series(values, indexed.index, name=like.name, copy=False)
    return pd.DataFrame(values, indexed.index, like.columns, copy=False)


class ColumnGroup(NamedTuple):
    """Columns that have the same types, and so go through the kernel together."""

    # None for all of them.
    positions: tuple[int, ...] | None
    task: ChunkTask
    finish: Merge | None


@dataclass(frozen=True)
class RowTask:
    """A task on partitions and then other arrays. It gives each output's columns, numbered."""

    groups: tuple[ColumnGroup, ...]
    # For each of the kernel's arrays, which of the task's arguments it is.
    order: tuple[int, ...]
    partitions: int
    # How many columns each output has.
    width: int

    def __dask_tokenize__(self) -> Any:
        return tokenize(list(map(tuple, self.groups)), self.order, self.partitions, self.width)

    def __call__(self, *given: Any) -> Any:
        binding = self.groups[0].task.binding
        _require_same_index(given[: self.partitions], binding.called_from)
        columns = {}
        for positions, task, finish in self.groups:
            chunks = [
                self._chunk(given[number], None if each.is_raw else positions)
                for number, each in zip(self.order, binding.arrays, strict=True)
            ]
            with ReportedAt(binding.called_from):
                results = finish([task(*chunks)]) if finish else task(*chunks)
            for output, result in enumerate(results):
                own = [result] if result.ndim == 1 else result.T
                for position, column in zip(positions or range(self.width), own, strict=True):
                    columns[output * self.width + position] = column
        return pd.DataFrame(dict(sorted(columns.items())), given[0].index, copy=False)

    @staticmethod
    def _chunk(given: Any, positions: tuple[int, ...] | None) -> Any:
        if isinstance(given, pd.Series | pd.DataFrame):
            return values_of(given if positions is None else given.iloc[:, list(positions)])
        is_broadcast = np.shape(given)[-1:] in ((), (1,))
        return given if positions is None or is_broadcast else given[..., list(positions)]

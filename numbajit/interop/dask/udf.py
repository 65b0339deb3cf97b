"""A `udf` on Dask's collections: a task for each partition."""

from __future__ import annotations

import pickle
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbajit.arrays.libraries import is_dasks
from numbajit.dataframe import execution, group_execution
from numbajit.dataframe.calls import UdfCall
from numbajit.dataframe.data import is_a
from numbajit.dataframe.kernel import UdfKernel
from numbajit.dataframe.language import rows
from numbajit.dataframe.libraries import data_of
from numbajit.dataframe.results import CallOptions
from numbajit.errors import Location, caller, error
from numbajit.interop.dask.snapshot import Snapshot
from numbajit.interop.dask.tasks import ReportedAt, aligned

# A column that goes through a shuffle with the rows, so that they can be put in order again.
_PLACE, _MOST_ROWS = "__numbajit_place__", 1 << 40


@dataclass(frozen=True)
class _Task:
    """A task on a partition of each lazy argument. It changes none, so it may run again."""

    # The udf, and the scalar arguments by position or keyword.
    snapshot: Snapshot
    places: tuple[int | str, ...]
    options: dict[str, Any]
    # The result's type for every partition, whether that has nulls or not.
    like: Any
    called_from: tuple[Location, ...]
    # Whether a function of groups gives a value for each row, which then goes back to its place.
    is_by_row: bool

    def __dask_tokenize__(self) -> Any:
        return (
            self.snapshot.token,
            self.places,
            pickle.dumps(self.options),
            str(getattr(self.like, "dtypes", None) if self.like.ndim == 2 else self.like.dtype),
        )

    def __call__(self, *partitions: Any) -> Any:
        if not self.options.get("keys"):
            return self._applied(*partitions)
        ordered = partitions[0].sort_values(_PLACE)
        result = self._applied(ordered.drop(columns=_PLACE))
        return _with_places(result, ordered[_PLACE].to_numpy()) if self.is_by_row else result

    def _applied(self, *partitions: Any) -> Any:
        udf, scalars = self.snapshot.value
        given = scalars | dict(zip(self.places, map(aligned, partitions), strict=True))
        with ReportedAt(self.called_from):
            result = udf._apply(*_separated(given), **self.options)
            if self.like.ndim == 1:
                return _conformed(result, self.like)
            if not len(result):
                return self.like
            if result.ndim == 1 or not result.columns.equals(self.like.columns):
                message = "On Dask, every row must expand to the same columns."
                raise error(ValueError, message)
            return result.apply(lambda column: _conformed(column, self.like[column.name]))


def _conformed(result: Any, like: Any) -> Any:
    if isinstance(like, np.ma.MaskedArray):
        return np.ma.asarray(result)
    found, expected = result.dtype, like.dtype
    if found == expected:
        return result
    if hasattr(result, "isna") and result.isna().all():  # which has no type to go by
        blank = like.reset_index(drop=True).reindex(range(len(result)))
        return blank.set_axis(result.index)
    is_any = expected == np.dtype(object)
    if (
        not is_any
        and expected.kind != found.kind
        and found.kind + expected.kind not in ("if", "uf")
    ):
        raise error(
            TypeError,
            f"A partition gives {found}, but by Dask's dtypes it would give {expected}. Give "
            "the columns their true types with astype(), or categorize() unknown categories.",
        )
    return result.astype(expected)


def _separated(given: dict[Any, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    named = {place: value for place, value in given.items() if isinstance(place, str)}
    return tuple(given[at] for at in range(len(given) - len(named))), named


def _example(collection: Any) -> Any:
    """An object column shows its type only in its values."""
    return getattr(collection, "_meta_nonempty", collection._meta)


def lazily(udf: UdfKernel, args: tuple[Any, ...], kwargs: dict[str, Any], options: Any) -> Any:
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    lazy = {place: x for place, x in given.items() if is_dasks(x)}
    scalars = {place: x for place, x in given.items() if place not in lazy}
    are_arrays = all(is_a(x, "dask.array", "Array") for x in lazy.values())
    are_frames = all(is_a(x, "dask.dataframe", "Series", "DataFrame") for x in lazy.values())
    if not (are_arrays or are_frames) or any(data_of(x) is not None for x in scalars.values()):
        raise error(
            TypeError,
            f"With Dask, the columns of {udf.__name__} must all be Dask Series and DataFrames, or "
            "all Dask arrays. Convert the others, and compute any lazy scalar first.",
        )
    examples = scalars | {place: _example(x) for place, x in lazy.items()}
    call = UdfCall(udf, *_separated(examples), CallOptions(**options, expects_nulls=True))
    if call.library:  # a partition has only the columns that are read
        options = options | {"row_dtypes": tuple(getattr(x, "row_dtype", None) for x in call.data)}
    if isinstance(like := (group_execution if call.keys else execution).run(call, True), tuple):
        raise error(TypeError, f"On Dask arrays, {udf.__name__} must return one value.")
    like = like[:0]
    snapshot = Snapshot((udf, scalars), (udf, tuple(scalars.items())), bool(call.outside.reads))
    is_by_row = bool(call.keys) and call.outcome.form[0] == rows.BY_ROW
    task = _Task(snapshot, tuple(lazy), options, like, caller(), is_by_row)
    if are_arrays:
        return _on_arrays(task, list(lazy.values()), udf.__name__)
    keys, collections = options.get("keys"), []
    with_data = [each for each in call.arguments if each.data is not None]
    for collection, argument in zip(lazy.values(), with_data, strict=True):
        if collection.ndim == 2 and not _needs_all(argument):  # so that Dask loads no others
            collection = collection[list(dict.fromkeys([*(keys or ()), *_labels(argument)]))]
        collections.append(_shuffled(collection, keys) if keys else collection)
    result = sys.modules["dask.dataframe"].map_partitions(
        task,
        *_cut_alike(collections),
        meta=_with_places(like, np.arange(0)) if is_by_row else like,
        enforce_metadata=False,
        clear_divisions=bool(keys),
        token=udf.__name__,
    )
    return _unshuffled(result, like) if is_by_row else result


def _numbered(partition: Any, partition_info: Any = None) -> Any:
    first = _MOST_ROWS * (partition_info["number"] if partition_info else 0)
    return partition.assign(**{_PLACE: first + np.arange(len(partition))})


def _shuffled(frame: Any, keys: list[Any]) -> Any:
    return frame.map_partitions(_numbered, meta=_numbered(frame._meta)).shuffle(on=keys)


def _with_places(values: Any, places: Any) -> Any:
    """A frame of each row's labels, its value and its place."""
    levels = [f"level {number}" for number in range(values.index.nlevels)]
    return values.rename("value").rename_axis(levels).reset_index().assign(**{_PLACE: places})


def _without_places(partition: Any, name: Any, index_names: list[Any]) -> Any:
    values = partition.set_index([*partition.columns.drop("value")])["value"]
    return values.rename_axis(index_names).rename(name)


def _unshuffled(frame: Any, like: Any) -> Any:
    """The values of `_with_places`, each in the partition and the position that its row had."""
    firsts = [_MOST_ROWS * number for number in range(frame.npartitions + 1)]
    return frame.set_index(_PLACE, divisions=firsts).map_partitions(
        _without_places,
        like.name,
        [*like.index.names],
        meta=like,
        enforce_metadata=False,
        clear_divisions=True,
    )


def _cut_alike(collections: list[Any]) -> list[Any]:
    """Dask pairs partitions by their numbers alone."""
    first = collections[0]
    if all(each.known_divisions for each in collections):
        ends = {(each.divisions[0], each.divisions[-1]) for each in collections}
        if len(ends) == 1:
            return [
                each if each.divisions == first.divisions else each.repartition(first.divisions)
                for each in collections
            ]
    if len(counts := {each.npartitions for each in collections}) > 1:
        message = (
            f"The columns have {min(counts)} and {max(counts)} partitions, which do not align."
        )
        raise error(ValueError, f"{message} Put them in one frame first.")
    return collections


def _needs_all(argument: Any) -> bool:
    return any(isinstance(found, rows.Labels) for found in argument.columns.values())


def _labels(argument: Any) -> list[Any]:
    return [label for label in argument.columns if argument.data.count(label) == 1]


def _on_arrays(task: _Task, arrays: list[Any], name: str) -> Any:
    lengths = {array.shape[0] for array in arrays if array.shape[0] == array.shape[0]}
    if len(lengths) > 1:
        raise error(ValueError, f"The columns have {min(lengths)} and {max(lengths)} rows.")
    pairs = [part for array in arrays for part in (array, "i")]
    return sys.modules["dask.array"].blockwise(task, "i", *pairs, meta=task.like, token=name)

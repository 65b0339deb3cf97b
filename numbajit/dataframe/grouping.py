"""Sorts rows into groups, on the host. As in pandas, a row with a missing key is in none."""

from __future__ import annotations

import importlib
import sys
from typing import Any, NamedTuple

import numpy as np

from numbajit.config import Options
from numbajit.dataframe import columns, schema
from numbajit.errors import error
from numbajit.kernels.raw import RawKernel


class Grouping(NamedTuple):
    # The groups' keys in rising order, as a pandas index, a pyarrow table, or results by name.
    keys: Any
    # The rows, group by group, and where each group starts among them.
    order: Any
    starts: Any
    # How many groups there are, and how many rows are in any.
    length: int
    rows: int
    # In place of the order: the arrays of each slot's totals, and each group's slot.
    totals: Any = None

    @property
    def first_rows(self) -> Any:
        return self.order[self.starts[:-1]]


def _place_rows(numbers: Any, next_places: Any, order: Any) -> None:
    for row, number in enumerate(numbers):
        if number >= 0:
            order[next_places[number]] = row
            next_places[number] += 1


_PLACE_ROWS = RawKernel(_place_rows, Options())  # type: ignore[arg-type]


def _sorted(keys: Any, numbers: Any, groups: int) -> Grouping:
    """Sort rows by their group's number, or -1 for none. Counting far outruns `argsort`."""
    starts = np.bincount(numbers + 1, minlength=groups + 1)
    starts[0] = 0
    order = np.empty(np.cumsum(starts, out=starts)[-1], "int64")
    _PLACE_ROWS[1, 1](numbers, starts.copy(), order)
    return Grouping(keys, order, starts, groups, len(order))


def of_pandas(keys: dict[Any, Any]) -> Grouping:
    """Group by pandas Series. Their index is dropped, for it may have a key's name too."""
    plain = {name: series.reset_index(drop=True) for name, series in keys.items()}
    frame = sys.modules["pandas"].DataFrame(plain, copy=False)
    groups = frame.groupby(list(keys), sort=True, dropna=True, observed=True)
    try:
        index = groups.size().index
    except (TypeError, NotImplementedError) as problem:
        raise error(TypeError, f"Cannot group by {list(keys)}: {problem}.") from None
    return _sorted(index, groups.ngroup().fillna(-1).to_numpy("int64"), len(index))


def comparable(array: Any) -> Any:
    """A key in a type that pyarrow can hash and sort, with NaN as a null and one zero."""
    arrow, compute = schema.pyarrow(), importlib.import_module("pyarrow.compute")
    array = array.combine_chunks() if isinstance(array, arrow.ChunkedArray) else array
    if arrow.types.is_dictionary(array.type):
        return comparable(array.dictionary).take(array.indices)
    if arrow.types.is_null(array.type):
        return array.cast(arrow.int8())
    if arrow.types.is_floating(array.type):
        values = array.to_numpy(zero_copy_only=False) + 0
        return arrow.array(values, from_pandas=True)
    return compute.cast(array, arrow.large_string()) if array.type == arrow.string_view() else array


def of_arrow(keys: dict[str, Any]) -> Grouping:
    arrow, compute = schema.pyarrow(), importlib.import_module("pyarrow.compute")
    numbers, groups, arrays = None, 0, {}
    for name, given in keys.items():
        try:
            encoded = (array := comparable(given)).dictionary_encode()
            ranks = np.argsort(compute.sort_indices(encoded.dictionary).to_numpy())
        except arrow.ArrowException:
            raise columns.unsupported(f"The key {name!r}", given.type) from None
        own = np.append(ranks, -1)[encoded.indices.fill_null(len(ranks)).to_numpy()]
        arrays[name], groups = array, len(ranks)
        if numbers is not None:
            is_kept = (own >= 0) & (numbers >= 0)
            pairs = numbers[is_kept] * len(ranks) + own[is_kept]
            distinct, own[is_kept] = np.unique(pairs, return_inverse=True)
            own[~is_kept], groups = -1, len(distinct)
        numbers = own
    found = _sorted(None, numbers, groups)
    return found._replace(keys=arrow.table(arrays).take(found.first_rows))

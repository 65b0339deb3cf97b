"""A result column in Arrow's layout, before it is handed to the caller's library."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

import numpy as np

from numbajit.dataframe import schema
from numbajit.dataframe.language.outputs import END_OF_ITEM, LIST, UNION, VALUE
from numbajit.dataframe.schema import ColumnType
from numbajit.errors import error


class Piece(NamedTuple):
    """NumPy arrays or `DeviceArray`s. `values` has bits for bools, and offsets for strings."""

    length: int
    validity: Any
    values: Any
    data: Any = None


class ResultColumn(NamedTuple):
    kind: ColumnType
    device: int
    pieces: list[Piece]
    # All the values in one array, of which the pieces are parts, unless they are bits or offsets.
    values: Any = None

    def to_arrow(self) -> Any:
        """A pyarrow `ChunkedArray` over the same memory."""
        arrow, chunks = schema.pyarrow(), []
        is_large = any(piece.values.dtype == "int64" for piece in self.pieces)
        for length, *arrays in self.pieces:
            buffers = [None if each is None else arrow.py_buffer(each) for each in arrays]
            own = schema.arrow_type(self.kind, arrays[1].dtype == "int64")
            chunk = arrow.Array.from_buffers(own, length, buffers[: own.num_buffers])
            chunks.append(
                chunk.cast(arrow.large_string()) if is_large and arrays[2] is not None else chunk
            )
        return arrow.chunked_array(chunks)

    def to_lists(self, item_type: str) -> Any:
        """A pyarrow array of the lists that a kernel has packed into strings."""
        arrow, chunks = schema.pyarrow(), []
        for length, validity, offsets, data in self.pieces:
            if item_type == "string":
                ends = np.flatnonzero(data == END_OF_ITEM)
                starts = np.append(0, ends - np.arange(len(ends)))
                parts = map(arrow.py_buffer, (starts, np.delete(data, ends)))
                items = arrow.LargeStringArray.from_buffers(len(ends), *parts)
                offsets = np.searchsorted(ends, offsets)
            else:
                items, offsets = arrow.array(data.view(item_type)), offsets.astype("int64") // 8
            buffers = (None if x is None else arrow.py_buffer(x) for x in (validity, offsets))
            kind = arrow.large_list(items.type)
            chunks.append(arrow.Array.from_buffers(kind, length, [*buffers], children=[items]))
        return arrow.chunked_array(chunks)

    def _bits(self, field: str) -> Any:
        parts = [
            np.unpackbits(getattr(p, field).view("uint8"), count=p.length, bitorder="little")
            for p in self.pieces
        ]
        return (np.concatenate(parts) if len(parts) > 1 else parts[0]).view(bool)

    def numbers(self) -> Any:
        return self._bits("values") if self.values is None else self.values

    def nulls(self) -> Any:
        if not self.kind.nullable:
            return np.zeros(sum(piece.length for piece in self.pieces), bool)
        valid = self._bits("validity")
        return np.logical_not(valid, out=valid)


def _as_inferred(array: Any) -> Any:
    """An array, with the type of nulls where it has no value to tell another from."""
    arrow, compute = schema.pyarrow(), importlib.import_module("pyarrow.compute")
    if array.null_count == len(array):
        return arrow.chunked_array([arrow.nulls(len(array))])
    if arrow.types.is_large_list(array.type) and not len(compute.list_flatten(array)):
        return arrow.chunked_array([array.to_pylist()], arrow.large_list(arrow.null()))
    return array


def _of_one_type(arrays: list[Any], floats_take_ints: bool) -> list[Any]:
    """Arrays in the type of the first that has a value, for Polars, which mixes no types."""
    first, *others = [x.type for x in arrays if x.null_count < len(x)] or [arrays[0].type]
    for other in others:
        if other != first and not (floats_take_ints and (first, other) == ("double", "int64")):
            message = f"The function gives both {first} and {other}, which Polars does not mix."
            raise error(TypeError, f"{message} Give them one type, as with float().")
    nulls = schema.pyarrow().nulls
    return [
        x.cast(first, safe=False) if x.null_count < len(x) else nulls(len(x), first) for x in arrays
    ]


class Computed(NamedTuple):
    """All that a call has computed. `language/outputs.py` describes the form."""

    form: Any
    columns: list[ResultColumn]
    length: int
    # Whether an invalid value is a null, rather than the place of another alternative.
    has_nulls: bool
    # Runs the plain function on the row at a position, for the classes that no form can name.
    plain_result: Any = None
    # Whether, as in Polars' `map_elements`, the values that turn up decide a type.
    infers_types: bool = False

    def to_arrow(self, form: Any = None) -> Any:
        """A pyarrow array: of structs for labelled values, and of lists for others of one type."""
        tag, first, flags, *items = form or self.form
        arrow = schema.pyarrow()
        if tag == UNION:
            parts = _of_one_type([*map(self.to_arrow, (first, flags, *items))], False)
            return importlib.import_module("pyarrow.compute").coalesce(*parts)
        if tag in (VALUE, LIST):
            column = self.columns[first]
            found = column.to_arrow() if tag == VALUE else column.to_lists(flags)
            return _as_inferred(found) if self.infers_types else found
        parts = [self.to_arrow(item).combine_chunks() for item in items]
        if first is None and self.infers_types and parts:
            parts = _of_one_type(parts, True)
        mask = None if flags is None else arrow.array(~self.columns[flags].numbers())
        if first is None and len({part.type for part in parts}) == 1:
            order = np.arange(len(parts) * self.length).reshape(len(parts), -1).T.ravel()
            offsets = np.arange(self.length + 1) * len(parts)
            values = arrow.concat_arrays(parts).take(order)
            return arrow.chunked_array(
                [arrow.LargeListArray.from_arrays(offsets, values, mask=mask)]
            )
        return arrow.chunked_array(
            [arrow.StructArray.from_arrays(parts, field_names(form or self.form), mask=mask)]
        )

    def to_table(self) -> Any:
        """A pyarrow table, with a column for each item of the result."""
        return schema.pyarrow().table([*map(self.to_arrow, self.form[3:])], field_names(self.form))


def field_names(form: Any) -> list[str]:
    return [str(label) for label in form[1] or range(len(form) - 3)]


class CallOptions(NamedTuple):
    """What a call is told beside the function's arguments."""

    # The columns to group by.
    keys: list[Any] | None = None
    # Whether one value for a group is given to each of its rows.
    broadcasts: bool = False
    # Whether a blank in the first argument is the result, without a call.
    skips_missing: bool = False
    # Whether every column that is not of NumPy's numbers is treated as if it had nulls.
    expects_nulls: bool = False
    # Whether a tuple, a list or a dict becomes columns, as a Series does. None if nothing does.
    expands: bool | None = False
    # Whether pandas gets the function's own objects, in an array.
    gives_objects: bool = False
    # Whether a row is an array.
    is_raw: bool = False
    # Whether only the first argument has rows, so that a later array or Series is a table.
    has_one_source: bool = False
    # By the position of a frame that has lost some columns: the dtype that its rows had.
    row_dtypes: tuple[Any, ...] = ()

"""A result column in Arrow's layout, before it is handed to the caller's library."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbajit.dataframe import schema
from numbajit.dataframe.schema import ColumnType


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

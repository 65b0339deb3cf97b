"""Checks the arrays given as `out=`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from numbajit import dtypes
from numbajit.dtypes import DType
from numbajit.errors import error
from numbajit.runtime.plan import Buffer

NOT_ARRAYS = "out= must be an array, or a tuple with an array for each output."


def check(out: Any, dtype: DType, shape: tuple[int, ...]) -> None:
    if not isinstance(out, Buffer):
        raise error(TypeError, NOT_ARRAYS)
    if out.shape != shape:
        raise error(
            ValueError,
            f"out= has shape {out.shape}, but the result has shape {shape}. "
            "Pass an array of that shape.",
        )
    if out.readonly:
        raise error(ValueError, "out= is read-only. Pass a writable array, or leave out= out.")
    if out.layout.may_overlap_itself:
        raise error(
            ValueError,
            "out= is a broadcast or sliding view, whose elements share memory. Pass a copy.",
        )
    if not dtypes.can_cast_same_kind(dtype, out.dtype):
        raise error(
            TypeError,
            f"Cannot store the {dtype} result in an out= of {out.dtype} under the 'same_kind' "
            f"rule. Pass an array of {dtype}, or convert inside the function.",
        )


def check_apart(outs: Sequence[Buffer], overlaps: Mapping[tuple[int, int], bool]) -> None:
    """Refuse outputs that share memory. Views with gaps, such as two columns, may interleave."""
    for first, second in itertools.combinations(outs, 2):
        same_start = overlaps.get((first.slot, second.slot))
        if same_start or (same_start is not None and _is_dense(first) and _is_dense(second)):
            raise error(
                ValueError, "Two arrays in out= share memory. Give each output an array of its own."
            )


def _is_dense(array: Buffer) -> bool:
    start, end = array.byte_range
    return end - start == array.size * array.dtype.itemsize

"""Turns the sizes of a column's rows into Arrow's offsets."""

from __future__ import annotations

from typing import Any

from numbajit import dtypes
from numbajit.arrays.transfer import to_host
from numbajit.dataframe.columns import allocate
from numbajit.kernels.reduction import reduction
from numbajit.kernels.scan import scan
from numbajit.primitives.indexing import index


def _size(size: Any) -> Any:
    return size if index() else 0


_total, _running_total = reduction(_size), scan(_size)


def offsets_of(sizes: Any, device: int) -> tuple[Any, int]:
    """Offsets, in the same array unless that is too narrow, and the last of them.

    Row `i` has its size in `sizes[i + 1]`. The first element may hold anything.
    """
    total = int(to_host(_total(sizes)))
    is_narrow = sizes.dtype == "int32" and not dtypes.int32.holds(total)
    offsets = allocate(len(sizes), dtypes.int64, device) if is_narrow else sizes
    return _running_total(sizes, out=offsets), total

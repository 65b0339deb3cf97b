"""Walking an array in C order: `np.ndindex`, `np.ndenumerate`, and Numba's `array.flat`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbajit.compiler.frontend.calls import macro
from numbajit.primitives.records import Record


def _unravelled(position: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    if len(shape) <= 1:
        return (position,) * len(shape)
    return *_unravelled(position // shape[-1], shape[:-1]), position % shape[-1]


class IndexRange(Record):
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, position: int) -> tuple[int, ...]:
        return _unravelled(position, self.shape)


class FlatView(Record):
    array: Any

    def __len__(self) -> int:
        return self.array.size

    def __getitem__(self, position: int) -> Any:
        return self.array[_unravelled(position, self.array.shape)]

    def __setitem__(self, position: int, value: Any) -> None:
        self.array[_unravelled(position, self.array.shape)] = value


def _indices(*shape: Any) -> IndexRange:
    return IndexRange(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)


def _indexed(array: Any) -> Any:
    return zip(IndexRange(array.shape), FlatView(array))  # type: ignore[call-overload]  # noqa: B905


macro(np.ndindex)(lambda evaluator, *shape: evaluator.apply(_indices, *shape))
macro(np.ndenumerate)(lambda evaluator, array: evaluator.apply(_indexed, array))

"""The user's kernel, as it runs on one chunk and on partial results.

Each kernel here takes the usual settings, already validated, and then one more.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numbajit.dtypes import DType
from numbajit.kernels.broadcasting import Shape
from numbajit.kernels.combining import Combining
from numbajit.kernels.elementwise import Elementwise
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import Call
from numbajit.kernels.reduction import Reduction
from numbajit.schedules.accumulating import Reducer


class _OnChunk(MappedKernel):
    """The last setting is the chunk's first `index()` and its strides, or None for its own."""

    def _validated(self, settings: Any) -> Any:
        return settings

    def _numbering(self, settings: Any, strides: Shape) -> tuple[int, Shape]:
        return settings[-1] or (0, strides)


class ChunkElementwise(_OnChunk, Elementwise):
    pass


class ChunkReduction(_OnChunk, Reduction):
    """Returns the accumulator's items, as a tuple of arrays."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.merging = _Merging(self._combining, self.__name__)

    def _reducer(self, call: Call) -> tuple[Reducer, bool]:
        return _unfinished(super()._reducer(call)[0]), True


class Stage(NamedTuple):
    """A merge of partial results, whose types cannot be told from their arrays alone."""

    types: tuple[DType, ...]
    is_tuple: bool
    # None before the last stage, so that the results are accumulators again.
    outputs: tuple[DType, ...] | None


def _items(*items: Any) -> tuple[Any, ...]:
    return items


class _Merging(Reduction):
    """Its inputs are an accumulator's items, and its last setting is a `Stage`."""

    def __init__(self, combining: Combining, name: str) -> None:
        super().__init__(_items)  # type: ignore[arg-type]
        self._combining, self.__name__ = combining, name

    def _validated(self, settings: Any) -> Any:
        return settings

    def _reducer(self, call: Call) -> tuple[Reducer, bool]:
        types, is_tuple, outputs = call.situation.settings[-1]
        reducer = self._combining.assemble(call.body, types, is_tuple, outputs or ())
        return reducer if outputs else _unfinished(reducer), True


def _unfinished(reducer: Reducer) -> Reducer:
    return reducer._replace(post=None, outputs=reducer.types)

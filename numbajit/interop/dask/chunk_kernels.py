"""The user's kernel, as it runs on one chunk and on partial results.

Each kernel here takes the usual settings, already validated, and then one more.
"""

from __future__ import annotations

from typing import Any

from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.kernels.combining import Combining, ReductionTypes
from numbajit.kernels.elementwise import Elementwise
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import MappedCall
from numbajit.kernels.reduction import Reduction


class _OnChunk(MappedKernel):
    """A kernel on one chunk. Its last setting is the strides and start of `index()`, or None."""

    def _validated(self, settings: Any) -> Any:
        return settings

    def _positions(self, settings: Any, shape: Shape, axes: Shape) -> StridedLayout:
        own = super()._positions(settings, shape, axes)
        return StridedLayout(shape, *settings[-1]) if settings[-1] else own


class ChunkElementwise(_OnChunk, Elementwise):
    pass


class ChunkReduction(_OnChunk, Reduction):
    """A reduction of one chunk, which returns the totals before `post` as a tuple of arrays."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.merging = _Merging(self._combining, self.__name__)

    def _types(self, call: MappedCall) -> ReductionTypes:
        return super()._types(call).partial()


def _items(*items: Any) -> tuple[Any, ...]:
    return items


class _Merging(Reduction):
    """Combines partial results. The last setting is their types, which their arrays cannot tell."""

    def __init__(self, combining: Combining, name: str) -> None:
        super().__init__(_items)  # type: ignore[arg-type]
        self._combining, self.__name__ = combining, name

    def _validated(self, settings: Any) -> Any:
        return settings

    def _types(self, call: MappedCall) -> ReductionTypes:
        return call.situation.settings[-1]._replace(returns_tuple=True)

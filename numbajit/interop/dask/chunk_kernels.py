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
from numbajit.kernels.scan import Scan
from numbajit.primitives.base import Constexpr
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import tuple_map
from numbajit.schedules.combiner import combine, converted
from numbajit.schedules.indexing import Values, as_tuple
from numbajit.schedules.program import call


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


class ChunkScan(_OnChunk, Scan):
    """An inclusive scan of one chunk, which returns the totals before `post` as a tuple."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._is_exclusive, self._joining = False, Elementwise(_joined)  # type: ignore[arg-type]

    def _types(self, call: MappedCall) -> ReductionTypes:
        return super()._types(call).partial()

    def joined(self, types: ReductionTypes, earlier: Values, later: Values) -> Values:
        """The outputs for totals that follow `earlier`, which may be empty."""
        combiners = tuple(combiner for combiner, _ in self._combining.combiners(types))
        job = combiners, self._combining.post(types), types.totals, types.outputs
        return as_tuple(self._joining(job, *later, *earlier))


def _joined(job: Constexpr, *items: Any) -> Values:
    combiners, post, types, outputs = job
    total, earlier = items[: len(types)], items[len(types) :]
    if len(earlier) > 0:
        flag = (True,) if combiners[0].neutral is None else ()
        total = combine(combiners, flag + earlier, flag + total)[len(flag) :]
    return tuple_map(cast, call(post, *converted(total, types)), outputs)

"""Scans of Dask arrays. Each chunk is scanned alone, and then joined to the total before it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from numbajit.interop.dask.alignment import Alignment
from numbajit.interop.dask.describing import Description
from numbajit.interop.dask.tasks import Arrays, Binding, ChunkTask, ReportedAt, Span, aligned
from numbajit.kernels.combining import ReductionTypes
from numbajit.kernels.reduction import reduced_axes
from numbajit.kernels.scan import Scan


@dataclass(frozen=True)
class ScanChunk(ChunkTask):
    """A task that gives a chunk's own running totals: inclusive, and before `post`."""

    axis: int = 0

    def _run(self, chunks: list[Any], spans: dict[int, Span]) -> Arrays:
        return self.binding.run((0, self.axis, self._numbering(spans)), chunks)


@dataclass(frozen=True)
class _Joining:
    """The tasks that take the total before a chunk, or None, and that chunk's own totals."""

    binding: Binding
    types: ReductionTypes
    axis: int
    is_reverse: bool
    # The first total of an exclusive scan.
    identity: tuple[Any, ...] | None

    def _cut(self, totals: Arrays, forwards: slice, backwards: slice) -> Arrays:
        part = *[slice(None)] * self.axis, backwards if self.is_reverse else forwards
        return tuple(total[part] for total in totals)

    def _joined(self, types: ReductionTypes, before: Arrays | None, own: Arrays) -> Arrays:
        with ReportedAt(self.binding.called_from):
            earlier, later = (tuple(map(aligned, totals)) for totals in (before or (), own))
            return self.binding.snapshot.value[0].joined(types, earlier, later)

    def through(self, before: Arrays | None, own: Arrays) -> Arrays | None:
        """The total before the next chunk."""
        if not own[0].shape[self.axis]:
            return before
        return self._joined(self.types.partial(), before, self._cut(own, slice(-1, None), slice(1)))

    def results(self, before: Arrays | None, own: Arrays) -> Arrays:
        if self.identity is None or not own[0].shape[self.axis]:
            return self._joined(self.types, before, own)
        others = self._joined(
            self.types.partial(), before, self._cut(own, slice(-1), slice(1, None))
        )
        firsts = before or tuple(
            map(np.full_like, self._cut(own, slice(1), slice(1)), self.identity)
        )
        pairs = zip(*((others, firsts) if self.is_reverse else (firsts, others)), strict=True)
        return self._joined(self.types, None, tuple(np.concatenate(p, self.axis) for p in pairs))


def scanned(
    kernel: Scan, described: Description, arguments: Sequence[Any], axis: int | None, prefix: str
) -> Any:
    """An array whose blocks are tuples, with an item for each output."""
    shape, types = kernel._shape(described.call), kernel._types(described.call)
    if axis is None and len(shape) != 1:
        arguments = _flattened(described, arguments, shape)
        described, shape = Description(kernel, (0, 0), arguments), (math.prod(shape),)
    [axis] = reduced_axes((axis or 0,), len(shape))
    chunked = Alignment(described.binding.arrays, arguments, shape)
    counted = (axis,) * described.call.callee.uses_index
    places = counted, chunked.spanned(counted), chunked.unknown
    task = ScanChunk(described.binding, len(shape), *places, axis)
    own = chunked.blocks(task, f"{prefix}-chunk", described.meta(len(shape), types.totals[0]))

    combining, is_exclusive, is_reverse = kernel._combining, *kernel._decorator_arguments()[-2:]
    identity = combining.value_of_nothing(kernel.__name__, types) if is_exclusive else None
    joining = _Joining(described.binding, types, axis, is_reverse, identity)
    name, graph = own.name.replace("-chunk", ""), dict[Any, Any]()
    before: dict[Any, Any] = {}
    for place in sorted(itertools.product(*map(range, own.numblocks)), reverse=is_reverse):
        row, chunk = place[:axis] + place[axis + 1 :], (own.name, *place)
        graph[name, *place] = joining.results, before.get(row), chunk
        graph[through := (f"through-{name}", *place)] = joining.through, before.get(row), chunk
        before[row] = through
    layers = HighLevelGraph.from_collections(name, graph, [own])
    return da.Array(layers, name, chunked.chunks, meta=described.meta(len(shape), types.outputs[0]))


def _flattened(described: Description, arguments: Sequence[Any], shape: Any) -> list[Any]:
    inputs, flat = described.binding.arrays, list(arguments)
    chunked = Alignment(inputs, arguments, shape)
    chunked.require_known("axis=None")
    for each in (each for each in inputs if not each.is_raw):
        flat[each.position] = da.broadcast_to(arguments[each.position], shape).ravel()
    return flat

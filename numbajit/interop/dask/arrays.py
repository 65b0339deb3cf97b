"""Builds the task graph of a call on Dask arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from numbajit.arrays.strided import Shape
from numbajit.dtypes import DType
from numbajit.interop.dask.alignment import Alignment
from numbajit.interop.dask.describing import Description
from numbajit.interop.dask.scans import scanned
from numbajit.interop.dask.tasks import MapChunk, Merge, ReduceChunk
from numbajit.kernels.elementwise import Elementwise
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import result_types
from numbajit.kernels.reduction import Reduction, reduced_axes
from numbajit.kernels.scan import Scan

# How many partial results one task combines. It is fixed, so that float results repeat.
_FAN_IN = 16


def call(kernel: MappedKernel, settings: Any, arguments: Sequence[Any]) -> Any:
    described = Description(kernel, settings, arguments)
    if isinstance(kernel, Reduction):
        return _reduced(kernel, described, arguments, *settings[1:])
    if isinstance(kernel, Scan):
        types = kernel._types(described.call)
        blocks = scanned(kernel, described, arguments, settings[1], task_prefix(kernel))
        return _outputs(blocks, described, types.outputs, types.returns_tuple)
    assert isinstance(kernel, Elementwise)
    return _mapped(kernel, described, arguments, settings[1])


def task_prefix(kernel: MappedKernel) -> str:
    return kernel.__name__.strip("<>")


def _mapped(
    kernel: Elementwise, described: Description, arguments: Sequence[Any], size: Shape | None
) -> Any:
    types, is_tuple = result_types(described.call.inference, kernel.__name__)
    shape = kernel._shape(described.call, size)
    aligned = Alignment(described.binding.arrays, arguments, shape)
    axes, has_size = tuple(range(len(shape))), size is not None
    if has_size:
        aligned.require_known("size=")
    counted = axes if described.call.callee.uses_index else ()
    spanned = aligned.spanned(axes if has_size else counted)
    task = MapChunk(described.binding, len(shape), counted, spanned, aligned.unknown, has_size)
    blocks = aligned.blocks(task, task_prefix(kernel), described.meta(len(shape), types[0]))
    return _outputs(blocks, described, types, is_tuple)


def _reduced(
    kernel: Reduction,
    described: Description,
    arguments: Sequence[Any],
    axis: Shape | None,
    keepdims: bool,
) -> Any:
    binding, shape = described.binding, kernel._shape(described.call)
    reduced = reduced_axes(axis, len(shape))
    types = kernel._types(described.call)
    aligned = Alignment(binding.arrays, arguments, shape)
    if not all(shape[each] for each in reduced):
        kernel._combining.value_of_nothing(kernel.__name__, types)  # to raise now, if ever
    counted = reduced if described.call.callee.uses_index else ()
    places = counted, aligned.spanned(counted), aligned.unknown
    task = ReduceChunk(binding, len(shape), *places, reduced, types.totals)
    prefix, outputs = task_prefix(kernel), types.outputs
    partials = aligned.blocks(task, f"{prefix}-chunk", described.meta(len(shape), types.totals[0]))

    merge = Merge(binding.snapshot, types.partial(), (0,), binding.called_from)
    finish = Merge(binding.snapshot, types, reduced if keepdims else (), binding.called_from)
    shown = [each for each in range(len(shape)) if keepdims or each not in reduced]
    name = f"{prefix}-{tokenize(partials.name, keepdims)}"
    groups: dict[Any, list[Any]] = {}
    for place in itertools.product(*map(range, partials.numblocks)):
        key = name, *(0 if each in reduced else place[each] for each in shown)
        groups.setdefault(key, []).append((partials.name, *place))
    graph = HighLevelGraph.from_collections(name, _trees(groups, merge, finish), [partials])
    chunks = tuple((1,) if each in reduced else aligned.chunks[each] for each in shown)
    blocks = da.Array(graph, name, chunks, meta=described.meta(len(shown), outputs[0]))
    return _outputs(blocks, described, outputs, types.returns_tuple)


def _trees(groups: dict[Any, list[Any]], merge: Merge, finish: Merge) -> dict[Any, Any]:
    """The tasks that make each key from its partial results."""
    graph: dict[Any, Any] = {}
    for root, keys in groups.items():
        while len(keys) > _FAN_IN:
            batches = [keys[first : first + _FAN_IN] for first in range(0, len(keys), _FAN_IN)]
            keys = [(f"merge-{root[0]}", len(graph) + number) for number in range(len(batches))]
            graph.update((key, (merge, batch)) for key, batch in zip(keys, batches, strict=True))
        graph[root] = finish, keys
    return graph


def _outputs(blocks: Any, described: Description, types: Sequence[DType], is_tuple: bool) -> Any:
    """An array for each item of the tuples that are the blocks."""
    axes = tuple(range(blocks.ndim))
    prefix, _, token = blocks.name.rpartition("-")
    outputs = tuple(
        da.blockwise(
            operator.itemgetter(number),
            axes,
            blocks,
            axes,
            name=f"{prefix}-output-{tokenize(token, number)}",
            align_arrays=False,
            meta=described.meta(blocks.ndim, dtype),
        )
        for number, dtype in enumerate(types)
    )
    return outputs if is_tuple else outputs[0]

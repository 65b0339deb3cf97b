"""Cuts a call's arrays into matching chunks."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from numbajit.arrays.strided import Shape
from numbajit.errors import error
from numbajit.interop.dask.tasks import ArrayInput, ChunkTask
from numbajit.primitives.base import unchanged

_FIND_SIZES = "Use compute_chunk_sizes() on an array, or to_dask_array(lengths=True) on a frame."


class Alignment:
    """The chunks of a call's arrays, cut alike. In `shape`, an unknown length counts as 1."""

    def __init__(
        self, inputs: Sequence[ArrayInput], arguments: Sequence[Any], shape: Shape
    ) -> None:
        self._inputs, self._shape = inputs, shape
        self._given = [arguments[each.position] for each in inputs]
        self._unknown: list[tuple[int, Shape, Shape]] = []
        chunks = [self._chunks_along(axis) for axis in range(len(shape))]
        self.chunks: tuple[tuple[Any, ...], ...] = _with_free_axes_chunked(chunks, shape)
        self._arrays = list(map(self._aligned, inputs, self._given))

    @property
    def unknown(self) -> tuple[tuple[int, Shape, Shape], ...]:
        """The axes of unknown length, in the form of `ChunkTask.unknown`."""
        return tuple(self._unknown)

    def spanned(self, wanted: Sequence[int]) -> Shape:
        """The axes along which a task must know its place."""
        return tuple(sorted({*wanted, *(axis for axis, _, whole in self._unknown if whole)}))

    def require_known(self, reason: str) -> None:
        if self._unknown:
            raise error(ValueError, f"{reason} needs chunks of known sizes. {_FIND_SIZES}")

    def blocks(self, task: ChunkTask, prefix: str, meta: Any) -> Any:
        """An array whose blocks are what `task` returns, which are tuples."""
        axes = tuple(range(len(self.chunks)))
        pairs = [(array, axes[len(axes) - array.ndim :]) for array in self._arrays]
        pairs += [(self._spans(axis), (axis,)) for axis in task.spanned]
        name = f"{prefix}-{tokenize(task, self.chunks, [array.name for array, _ in pairs])}"
        return da.blockwise(
            task,
            axes,
            *itertools.chain.from_iterable(pairs),
            name=name,
            align_arrays=False,
            adjust_chunks=dict(enumerate(self.chunks)),
            meta=meta,
        )

    def _chunks_along(self, axis: int) -> tuple[Any, ...] | None:
        """The chunks along an axis, or None if no Dask array decides them."""
        from_end = axis - len(self._shape)
        spanning = {
            number: array
            for number, (each, array) in enumerate(zip(self._inputs, self._given, strict=True))
            if not each.is_raw and array.ndim >= -from_end and array.shape[from_end] != 1
        }
        chunks = {n: a.chunks[from_end] for n, a in spanning.items() if isinstance(a, da.Array)}
        if not chunks:
            return None
        first, *others = chunks.values()
        if any(map(_is_unknown, chunks.values())):
            if not all(_is_unknown(each) and len(each) == len(first) for each in chunks.values()):
                raise error(
                    ValueError,
                    f"The inputs are chunked differently along axis {axis}, and cannot be aligned "
                    f"because some sizes are unknown. {_FIND_SIZES}",
                )
            self._unknown.append((axis, tuple(chunks), tuple(sorted(spanning.keys() - chunks))))
            return (math.nan,) * len(first)
        if all(each == first for each in others):
            return tuple(first)
        ends = sorted({0}.union(*map(itertools.accumulate, chunks.values())))
        return tuple(end - start for start, end in itertools.pairwise(ends)) or (0,)

    def _aligned(self, described: ArrayInput, array: Any) -> Any:
        if described.is_raw:
            return whole(array)
        own = self.chunks[len(self.chunks) - array.ndim :]
        # Along an axis of unknown length, a Dask array stays as it is and another is not cut.
        wanted = {
            axis: (1,) if extent == 1 else chunks
            for axis, (extent, chunks) in enumerate(zip(array.shape, own, strict=True))
            if extent == 1 or not _is_unknown(chunks)
        }
        if isinstance(array, da.Array) and array.size == 0:  # Dask may decline to rechunk it
            array = np.empty_like(meta_from_array(array), shape=array.shape)
        if not isinstance(array, da.Array):
            chunks = tuple(wanted.get(axis, -1) for axis in range(array.ndim))
            return da.from_array(array, chunks, asarray=False)
        changed = {axis: each for axis, each in wanted.items() if each != array.chunks[axis]}
        return array.rechunk(changed) if changed else array

    def _spans(self, axis: int) -> Any:
        """An array with a block for each chunk along `axis`, which holds a `Span`'s numbers."""
        chunks, graph = self.chunks[axis], dict[Any, Any]()
        sources = [self._arrays[chunked[0]] for own, chunked, _ in self._unknown if own == axis]
        name = f"spans-{tokenize(axis - len(self.chunks), chunks, [a.name for a in sources])}"
        if not sources:
            graph.update(((name, n), span) for n, span in enumerate(_spans_of(chunks)))
        for array in sources:
            own_axis = axis - len(self.chunks) + array.ndim
            lengths = [(f"length-{name}", number) for number in range(len(chunks))]
            graph[f"all-{name}"] = _spans_of, lengths
            for number, key in enumerate(lengths):
                place = (number if each == own_axis else 0 for each in range(array.ndim))
                graph[key] = _length, (array.name, *place), own_axis
                graph[name, number] = operator.getitem, f"all-{name}", number
        layers = HighLevelGraph.from_collections(name, graph, sources)
        return da.Array(layers, name, ((1,) * len(chunks),), dtype=np.int64)


def whole(array: Any) -> Any:
    """A 0-d Dask array whose one block is all of `array`, so that every task can be given it."""
    if not isinstance(array, da.Array):
        array = da.from_array(array, -1, asarray=False)
    if not array.ndim:
        return array
    axes = tuple(range(array.ndim))
    meta = np.empty((), array.dtype)
    return da.blockwise(unchanged, (), array, axes, concatenate=True, token="whole", meta=meta)


def _length(chunk: Any, axis: int) -> int:
    return int(chunk.shape[axis])


def _spans_of(lengths: Sequence[int]) -> Any:
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.stack([ends - lengths, lengths, np.full_like(ends, ends[-1])], axis=1)


def _is_unknown(chunks: Sequence[Any]) -> bool:
    return any(map(math.isnan, chunks))


def _with_free_axes_chunked(chunks: list[Any], shape: Shape) -> Any:
    """An axis that only other arrays or `size=` span is cut as Dask would cut a new array's."""
    if all(each is not None for each in chunks):
        return tuple(chunks)
    largest = [
        extent if each is None else 1 if _is_unknown(each) else max(each)
        for each, extent in zip(chunks, shape, strict=True)
    ]
    wanted = tuple("auto" if each is None else -1 for each in chunks)
    free = da.core.normalize_chunks(wanted if all(largest) else -1, largest, dtype=np.float64)
    return tuple(own if own is not None else cut for own, cut in zip(chunks, free, strict=True))

"""What Dask's workers run. No task changes its inputs, so any of them may run again."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.array.dispatch import concatenate_lookup

from numbajit.arrays.libraries import NUMPY, library_of
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.dtypes import DType
from numbajit.errors import Error, Location, caller, error
from numbajit.interop.dask.snapshot import Snapshot
from numbajit.kernels.combining import ReductionTypes
from numbajit.schedules.indexing import as_tuple

Arrays = tuple[Any, ...]


class ArrayInput(NamedTuple):
    position: int
    subject: str
    dtype: DType
    is_raw: bool


@dataclass(frozen=True)
class Binding:
    """A call with all but its arrays. The snapshot has the kernel and the constant arguments."""

    snapshot: Snapshot
    numbers: dict[int, Any]
    arrays: tuple[ArrayInput, ...]
    called_from: tuple[Location, ...]

    def __dask_tokenize__(self) -> Any:
        # A pickle tells 1 from 1.0 and from np.float32(1), which give different results.
        numbers = [(position, pickle.dumps(number)) for position, number in self.numbers.items()]
        return self.snapshot.token, numbers, repr(self.arrays)

    def run(self, settings: Any, chunks: Sequence[Any]) -> Arrays:
        kernel, constants = self.snapshot.value
        arrays = {each.position: chunk for each, chunk in zip(self.arrays, chunks, strict=True)}
        arguments = constants | self.numbers | arrays
        return as_tuple(kernel._call(settings, None, *map(arguments.get, sorted(arguments))))


class ReportedAt(NamedTuple):
    """On a worker, the line that calls us is Dask's. In this context errors name the user's."""

    called_from: tuple[Location, ...]

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: Any, problem: Any, traceback: Any) -> None:
        if isinstance(problem, Error) and problem.locations in ((), caller()):
            problem.locations = self.called_from


def as_declared(chunk: Any, subject: str, dtype: DType) -> Any:
    """Dask never checks its dtypes, and types were settled from them."""
    declared, found = dtype.to_numpy(), getattr(chunk, "dtype", None)
    if found is not None and found == declared:
        return chunk
    if found is None or isinstance(chunk, np.ndarray | np.generic):
        found = (chunk := np.asanyarray(chunk)).dtype
        if np.can_cast(found, declared):
            return chunk.astype(declared)
    raise error(
        TypeError,
        f"{subject} has a chunk of {found}, but Dask declares it as {dtype}. Give Dask the right "
        "dtype or meta, or convert it with astype.",
    )


def aligned(chunk: Any) -> Any:
    """An array that came over the network may start at any byte of the message."""
    return chunk.copy() if isinstance(chunk, np.ndarray) and not chunk.flags.aligned else chunk


class Span(NamedTuple):
    """Where a chunk lies along one axis."""

    start: int
    length: int
    total: int


@dataclass(frozen=True)
class ChunkTask:
    """A task that takes a chunk of each array, and then a span for each of `spanned`."""

    binding: Binding
    ndim: int
    # The axes that `index()` counts along, if it is used.
    counted: Shape = ()
    spanned: Shape = ()
    # Axes of unknown length, each with the arrays that are chunked along it, and those that
    # arrive whole.
    unknown: tuple[tuple[int, Shape, Shape], ...] = ()

    def __dask_tokenize__(self) -> Any:
        own = {name: value for name, value in vars(self).items() if name != "binding"}
        return type(self).__name__, self.binding.__dask_tokenize__(), repr(own)

    def __call__(self, *given: Any) -> Arrays:
        count = len(self.binding.arrays)
        spans = {a: Span(*map(int, s)) for a, s in zip(self.spanned, given[count:], strict=True)}
        with ReportedAt(self.binding.called_from):
            return self._run(self._matched(self._as_arrays(given[:count]), spans), spans)

    def _run(self, chunks: list[Any], spans: dict[int, Span]) -> Arrays:
        raise NotImplementedError

    def _as_arrays(self, given: Sequence[Any]) -> list[Any]:
        pairs = zip(given, self.binding.arrays, strict=True)
        chunks = [aligned(as_declared(chunk, each.subject, each.dtype)) for chunk, each in pairs]
        if any(library_of(chunk) not in (None, NUMPY) for chunk in chunks):
            return [c[()] if isinstance(c, np.ndarray) and not c.ndim else c for c in chunks]
        # A 0-d chunk may be a scalar, and a call with no arrays would look for a GPU.
        return [np.asarray(c) if isinstance(c, np.generic) else c for c in chunks]

    def _matched(self, chunks: list[Any], spans: dict[int, Span]) -> list[Any]:
        """Along an axis of unknown length, a chunk of one element must not be broadcast."""
        inputs = self.binding.arrays
        for axis, chunked, whole in self.unknown:
            from_end = axis - self.ndim
            if len(lengths := {chunks[number].shape[from_end] for number in chunked}) > 1:
                raise error(
                    ValueError,
                    f"Along axis {axis}, the inputs have chunks of {min(lengths)} and "
                    f"{max(lengths)} elements in the same place. Call compute_chunk_sizes() on "
                    "them first, so that they can be aligned.",
                )
            for number in whole:
                start, length, total = spans[axis]
                if (own := chunks[number].shape[from_end]) != total:
                    raise error(
                        ValueError,
                        f"{inputs[number].subject} has {own} elements along axis {axis}, but "
                        f"{inputs[chunked[0]].subject.lower()} has {total}.",
                    )
                part = (..., slice(start, start + length), *[slice(None)] * (-from_end - 1))
                chunks[number] = chunks[number][part]
        return chunks

    def _numbering(self, spans: dict[int, Span]) -> tuple[Shape, int] | None:
        if not self.counted:
            return None
        whole = tuple(spans[axis].total if axis in self.counted else 1 for axis in range(self.ndim))
        strides = StridedLayout.dense(whole).strides
        return strides, sum(spans[axis].start * strides[axis] for axis in self.counted)


@dataclass(frozen=True)
class MapChunk(ChunkTask):
    has_size: bool = False

    def _run(self, chunks: list[Any], spans: dict[int, Span]) -> Arrays:
        size = tuple(spans[axis].length for axis in range(self.ndim)) if self.has_size else None
        return self.binding.run((0, size, self._numbering(spans)), chunks)


@dataclass(frozen=True)
class ReduceChunk(ChunkTask):
    """A task that gives a chunk's totals, with a first axis of length 1 or 0."""

    reduced: Shape = ()
    types: tuple[DType, ...] = ()

    def _run(self, chunks: list[Any], spans: dict[int, Span]) -> Arrays:
        pairs = zip(chunks, self.binding.arrays, strict=True)
        walked = [chunk for chunk, each in pairs if not each.is_raw]
        shape = np.broadcast_shapes(*(chunk.shape for chunk in walked))
        if all(shape[axis] for axis in self.reduced):
            items = self.binding.run((0, self.reduced, False, self._numbering(spans)), chunks)
            return tuple(item[None] for item in items)
        # Not the identity, which need not be neutral.
        kept = [extent for axis, extent in enumerate(shape) if axis not in self.reduced]
        like = max(walked, key=lambda chunk: chunk.ndim)
        return tuple(np.empty_like(like, t.to_numpy(), shape=(0, *kept)) for t in self.types)


@dataclass(frozen=True)
class Merge:
    """Combines partial results into another, or in the last stage into the outputs."""

    snapshot: Snapshot
    types: ReductionTypes
    # The axes of length 1 to put into the results.
    new_axes: Shape
    called_from: tuple[Location, ...]

    def __dask_tokenize__(self) -> Any:
        return self.snapshot.token, repr(self.types), self.new_axes

    def __call__(self, partials: Sequence[Arrays]) -> Arrays:
        partials = [partial for partial in partials if len(partial[0])] or partials[:1]
        if len(partials) == 1 and not self.types.is_final:
            return partials[0]
        concatenate = concatenate_lookup.dispatch(type(partials[0][0]))
        items = [concatenate(list(parts), axis=0) for parts in zip(*partials, strict=True)]
        with ReportedAt(self.called_from):
            kernel = self.snapshot.value[0].merging
            results = kernel._call((0, (0,), False, self.types), None, *items)
        shape = list(results[0].shape)
        for axis in self.new_axes:
            shape.insert(axis, 1)
        return tuple(result.reshape(tuple(shape)) for result in results)

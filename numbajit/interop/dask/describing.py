"""What is known of a lazy call before any chunk is computed: its types, and its mistakes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from numbajit.arrays.libraries import library_of
from numbajit.arrays.view import contiguous_strides
from numbajit.dtypes import DType
from numbajit.errors import caller, error
from numbajit.interop.dask.chunk_kernels import ChunkElementwise, ChunkReduction, ChunkScan
from numbajit.interop.dask.snapshot import Snapshot
from numbajit.interop.dask.tasks import ArrayInput, Binding
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.reduction import Reduction
from numbajit.kernels.scan import Scan
from numbajit.memo import remember
from numbajit.request import Static
from numbajit.runtime.plan import Buffer, Scalar
from numbajit.schedules.indexing import FIXED

_MOST_SNAPSHOTS = 64


class Description:
    """A lazy call's types. An axis of unknown length counts as 1, so it broadcasts with any."""

    def __init__(self, kernel: MappedKernel, settings: Any, arguments: Sequence[Any]) -> None:
        samples = [meta_from_array(a, ndim=1) if isinstance(a, da.Array) else a for a in arguments]
        operands = kernel._operands(settings, tuple(samples))
        for subject, library, _ in operands.arrays:
            if library.name not in ("NumPy", "CuPy"):
                message = f"{subject} is from {library.name}. With Dask, use NumPy or CuPy arrays."
                raise error(TypeError, message)
        described = tuple(map(_with_whole_shape, operands.described, arguments))
        situation = kernel._imagined(settings, described, len(operands.values))
        # Other tasks may share a chunk, or compute it again, so none is ever written to.
        self.call = kernel._mapped_call(situation, raw_is_writable=False)
        self._like = min(filter(library_of, samples), key=lambda a: isinstance(a, np.ndarray))

        inputs = list(enumerate(zip(self.call.inputs, self.call.subjects, strict=True)))
        arrays = tuple(
            ArrayInput(position, subject, value.dtype, kind == FIXED)
            for position, ((value, kind), subject) in inputs
            if isinstance(value, Buffer)
        )
        numbers = {n: arguments[n] for n, each in enumerate(described) if isinstance(each, Scalar)}
        constants = tuple((n, each) for n, each in enumerate(described) if isinstance(each, Static))
        self.binding = Binding(_snapshot(kernel, constants), numbers, arrays, caller())

    def meta(self, ndim: int, dtype: DType) -> Any:
        """An empty array of the kind that the result's chunks have."""
        # A structured array cannot be cast, even an empty one.
        return meta_from_array(np.empty_like(self._like, dtype.to_numpy()), ndim=ndim)


def _with_whole_shape(described: Any, argument: Any) -> Any:
    if not isinstance(described, Buffer):
        return described
    shape = tuple(1 if math.isnan(extent) else int(extent) for extent in argument.shape)
    return Buffer(described.slot, described.dtype, shape, contiguous_strides(shape))


def _snapshot(kernel: MappedKernel, constants: tuple[tuple[int, Static], ...]) -> Snapshot:
    # They are kept in the kernel, so as to last no longer than it.
    snapshots = vars(kernel).setdefault("_dask_snapshots", {})
    found: Snapshot | None = snapshots.get(constants)
    if found is None or not found.is_current:
        kind: Any = ChunkReduction if isinstance(kernel, Reduction) else ChunkElementwise
        kind = ChunkScan if isinstance(kernel, Scan) else kind
        options = kernel._decorator_arguments()
        values = {position: constant.value for position, constant in constants}
        plain_options = tuple(str(each) if isinstance(each, str) else each for each in options)
        meaning = kind.__name__, kernel.py_func, plain_options, values
        found = Snapshot((kind(kernel.py_func, *options), values), meaning)
        remember(snapshots, constants, found, _MOST_SNAPSHOTS)
    return found

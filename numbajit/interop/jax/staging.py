"""Arrays on which a launch is not made, but added to the program that JAX is building."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.arrays.view import Library, View, contiguous_strides, element_type
from numbajit.dtypes import DType
from numbajit.interop.jax.callbacks import Callback, callback_for
from numbajit.kernels.fused import FusedKernel
from numbajit.kernels.sequence import SequenceKernel
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.operands import Operands
from numbajit.runtime.plan import Batch, Buffer, buffers_in

# A staged array has no memory. These addresses are aligned, and too far apart to overlap.
_ADDRESSES = itertools.count(1 << 48, 1 << 48)


class _Xla(Library):
    name = "XLA"
    is_staged = True

    def view(self, array: StagedArray) -> View:
        strides, (device, _) = contiguous_strides(array.shape), array.place
        return View(array.address, array.dtype, array.shape, strides, device, array.readonly)

    def allocator(
        self, dtype: DType, shape: Shape, order: Sequence[int], device: int
    ) -> Callable[[], Any]:
        return lambda: StagedArray(jnp.empty(shape, dtype.to_numpy()), Placement(device, 0))

    def stage(self, kernel: Kernel, settings: Any, operands: Operands) -> Any:
        if isinstance(kernel, SequenceKernel):  # XLA joins launches itself
            return kernel.launch_apart(operands.arguments, self, operands.arrays[0][2].device)
        return _launch(kernel, settings, operands)


class Placement(NamedTuple):
    device: int
    # How many leading axes belong to `jax.vmap`, and are hidden from kernels.
    depth: int


class StagedArray:
    """One call's view of a JAX array. A leading axis of length 1 is shared by the batch."""

    _numbajit_library = _Xla()

    def __init__(self, value: Any, place: Placement, readonly: bool = False) -> None:
        self.value, self.place, self.readonly = value, place, readonly
        self.shape, self.dtype = value.shape[place.depth :], element_type(value.dtype)
        self.address = next(_ADDRESSES)

    @property
    def batch_shape(self) -> Shape:
        return tuple(self.value.shape[: self.place.depth])


def _launch(kernel: Kernel, settings: Any, operands: Operands) -> Any:
    arrays: list[StagedArray] = operands.given
    shape = jnp.broadcast_shapes(*(array.batch_shape for array in arrays))
    place = Placement(arrays[0].place.device, len(shape))
    fusion = kernel._fusion if isinstance(kernel, FusedKernel) else None
    outputs = fusion.outputs if fusion else ()
    updated = [operands.arguments[each.argument] for each in outputs if each.argument is not None]
    for array in updated:
        array.value, array.place = jnp.broadcast_to(array.value, shape + array.shape), place
    strides = map(functools.partial(_batch_strides, shape), buffers_in(operands.described), arrays)
    # Such a kernel combines the elements along every axis that it is given.
    must_loop = bool(shape and fusion and fusion.scatter)
    batch = Batch(shape, tuple(strides)) if shape and not must_loop else None
    aliased = tuple(map(arrays.index, updated))
    callback = callback_for(kernel, settings, operands, batch, aliased)
    found = _looped(callback, arrays, shape) if must_loop else callback([x.value for x in arrays])
    for array, value in zip(updated, found, strict=False):
        array.value = value
    results = tuple(StagedArray(value, place) for value in found[len(updated) :])
    return results if callback.returns_tuple else results[0]


def _looped(callback: Callback, arrays: list[StagedArray], shape: Shape) -> list[Any]:
    count = math.prod(shape)
    stacks = {
        number: jnp.broadcast_to(x.value, shape + x.shape).reshape(count, *x.shape)
        for number, x in enumerate(arrays)
        if math.prod(x.batch_shape) != 1 or count == 1
    }

    def once(own: dict[int, Any]) -> list[Any]:
        return callback([own.get(n, x.value).reshape(x.shape) for n, x in enumerate(arrays)])

    return [each.reshape(shape + each.shape[1:]) for each in jax.lax.map(once, stacks)]


def _batch_strides(shape: Shape, buffer: Buffer, array: StagedArray) -> tuple[int, Shape]:
    layout = StridedLayout.dense((*array.batch_shape, buffer.size))
    return buffer.slot, layout.broadcast((*shape, buffer.size)).strides[:-1]

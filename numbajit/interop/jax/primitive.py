"""The one JAX primitive behind every kernel, with its rules for batches and derivatives.

Its operands begin with `depth` axes from `jax.vmap`, of length 1 where a batch shares one.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from numbajit.arrays.view import HOST
from numbajit.driver import devices
from numbajit.errors import error
from numbajit.interop.jax.computations import Computation
from numbajit.interop.jax.staging import Place, StagedArray

_PRIMITIVE = Primitive("numbajit")
_PRIMITIVE.multiple_results = True


def apply(computation: Computation, arrays: Sequence[Any], depth: int = 0) -> list[Any]:
    # Under `shard_map`, this cast's transpose sums a shared operand's gradient over the devices.
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    lacking = (tuple(frozenset().union(*varying) - own) for own in varying)
    pairs = zip(arrays, lacking, strict=True)
    arrays = [jax.lax.pcast(array, axes, to="varying") if axes else array for array, axes in pairs]
    return list(_PRIMITIVE.bind(*arrays, computation=computation, depth=depth))


def _batch_shape(arrays: Sequence[Any], depth: int) -> tuple[int, ...]:
    return tuple(jnp.broadcast_shapes(*(array.shape[:depth] for array in arrays)))


@_PRIMITIVE.def_abstract_eval
def _result_types(*arrays: Any, computation: Computation, depth: int) -> list[Any]:
    batch, first = _batch_shape(arrays, depth), arrays[0]
    replicated = jax.NamedSharding(first.sharding.mesh, jax.sharding.PartitionSpec())
    placement = {"sharding": replicated, "manual_axis_type": first.manual_axis_type}
    return [
        jax.core.ShapedArray(batch + shape, dtype.to_numpy(), **placement)
        for shape, dtype in computation.results
    ]


def _staged(is_on_gpu: bool, *arrays: Any, computation: Computation, depth: int) -> list[Any]:
    place = Place(devices.current_ordinal() if is_on_gpu else HOST, depth)
    results = computation.function()(*(StagedArray(x, place, readonly=True) for x in arrays))
    batch = _batch_shape(arrays, depth)
    return [jnp.broadcast_to(result.value, batch + result.shape) for result in results]


@_PRIMITIVE.def_impl
def _evaluated(*arrays: Any, computation: Computation, depth: int) -> list[Any]:
    given = list(map(jnp.asarray, arrays))
    deciding = min(given, key=lambda array: not array.committed)
    [platform] = {device.platform for device in deciding.devices()}
    if platform not in ("cpu", "gpu"):
        raise error(TypeError, f"Kernels run on a CPU or an NVIDIA GPU, not on a {platform}.")
    return _staged(platform == "gpu", *given, computation=computation, depth=depth)


def _batched(
    arrays: Sequence[Any], axes: Sequence[int | None], *, computation: Computation, depth: int
) -> tuple[list[Any], list[int]]:
    leading = [
        jnp.expand_dims(array, 0) if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arrays, axes, strict=True)
    ]
    results = apply(computation, leading, depth + 1)
    return results, [0] * len(results)


batching.primitive_batchers[_PRIMITIVE] = _batched
for _platform in ("cpu", "cuda"):
    _lowering = mlir.lower_fun(functools.partial(_staged, _platform == "cuda"))
    mlir.register_lowering(_PRIMITIVE, _lowering, platform=_platform)

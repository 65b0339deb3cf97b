"""The one JAX primitive behind every kernel, with its rules for batches and derivatives.

Its operands begin with `depth` axes from `jax.vmap`, of length 1 where a batch shares one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from numbajit.arrays.view import HOST
from numbajit.driver import devices
from numbajit.errors import Error, error, for_user
from numbajit.interop.jax.computations import (
    Computation,
    JvpOf,
    VjpOf,
    called_from,
    traced,
)
from numbajit.interop.jax.staging import Placement, StagedArray

_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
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
    place = Placement(devices.current_ordinal() if is_on_gpu else HOST, depth)
    try:
        results = traced(computation)(*(StagedArray(x, place, readonly=True) for x in arrays))
    except Error as problem:  # by now the caller is JAX, and not the user's line
        own = (each for each in problem.locations if not each.filename.startswith(_JAX_FOLDER))
        problem.locations = (*called_from(computation), *own)
        raise for_user(problem) from None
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


def _with_tangents(
    arrays: Sequence[Any], tangents: Sequence[Any], *, computation: Computation, depth: int
) -> tuple[list[Any], list[Any]]:
    results = apply(computation, arrays, depth)
    moving = tuple(n for n, tangent in enumerate(tangents) if type(tangent) is not ad.Zero)
    derivative = JvpOf(computation, moving)
    given = [*arrays, *(tangents[n] for n in moving)]
    found = apply(derivative, given, depth) if derivative.active else []
    by_result = dict(zip(derivative.active, found, strict=True))
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [by_result.get(n, zero) for n, zero in enumerate(zeros)]


def _transposed(
    cotangents: Sequence[Any], *operands: Any, computation: Computation, depth: int
) -> list[Any]:
    if not isinstance(computation, JvpOf):
        raise error(TypeError, f"JAX cannot tell that {computation} is linear. Use jax.vjp.")
    count = len(computation.of.inputs)
    unknown = [n for n, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    if min(unknown, default=count) < count:
        raise error(TypeError, f"{computation} is not linear in its primal values.")
    pairs = zip(computation.active, cotangents, strict=True)
    given = {result: each for result, each in pairs if type(each) is not ad.Zero}
    found: list[Any] = [None] * len(operands)
    if given and unknown:
        moving = tuple(computation.moving[n - count] for n in unknown)
        pullback = VjpOf(computation.of, moving, tuple(given))
        gradients = apply(pullback, [*operands[:count], *given.values()], depth)
        for n, gradient in zip(unknown, gradients, strict=True):
            found[n] = _as_operand(gradient, operands[n].aval, depth)
    return found


def _as_operand(gradient: Any, operand: Any, depth: int) -> Any:
    if shared := [axis for axis in range(depth) if operand.shape[axis] == 1]:
        gradient = gradient.sum(shared, keepdims=True)
    is_sharded = any(operand.sharding.spec)
    return jax.sharding.reshard(gradient, operand.sharding) if is_sharded else gradient


batching.primitive_batchers[_PRIMITIVE] = _batched
ad.primitive_jvps[_PRIMITIVE] = _with_tangents
ad.primitive_transposes[_PRIMITIVE] = _transposed
for _platform in ("cpu", "cuda"):
    _lowering = mlir.lower_fun(functools.partial(_staged, _platform == "cuda"))
    mlir.register_lowering(_PRIMITIVE, _lowering, platform=_platform)

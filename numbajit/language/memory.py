"""Shared and local arrays.

Our kernels allocate through macros. Plain Numba calls an intrinsic, and not an overload, so that
every call there gets memory of its own.
"""

from __future__ import annotations

import math
from typing import Any, cast

from numbajit import dtypes
from numbajit.arrays.view import contiguous_strides
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import AlignsShared, Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    Allocation,
    Array,
    Constant,
    Opaque,
    Value,
    known,
    reserved_bytes,
)
from numbajit.compiler.ir import instructions
from numbajit.compiler.ir.graph import Literal, Variable
from numbajit.compiler.ir.instructions import I32, I64, WIDEST_ACCESS
from numbajit.compiler.ir.operations import PointerType
from numbajit.compiler.numba_bridge.boundary import DTYPES, pack
from numbajit.errors import error
from numbajit.extending import intrinsic, types
from numbajit.language.arrays import advanced
from numbajit.language.checks import watch_local_allocation
from numbajit.language.indexing import require_own_threads
from numbajit.primitives import control
from numbajit.primitives import memory as stubs
from numbajit.primitives.internal import Template, aligns_shared, local_zeros, reserve_shared
from numbajit.request import MOST_LOCAL_BYTES, MOST_STATIC_SHARED_BYTES

_MOST_REGISTERS = 256
_ALIGNMENTS = 1, 2, 4, 8, 16, 32, 64, 128


def _allocation(shape: Any, dtype: Any, space: PointerType) -> Any:
    given = shape, dtype
    if isinstance(shape, types.DTypeSpec):
        shape, dtype = dtype, shape
    is_dynamic = space is PointerType.SHARED and shape == types.none
    extents = [] if is_dynamic else list(shape) if isinstance(shape, types.BaseTuple) else [shape]
    if not isinstance(dtype, types.DTypeSpec) or not all(
        isinstance(e, types.IntegerLiteral) for e in extents
    ):
        return None
    sizes = tuple(extent.literal_value for extent in extents)
    array_type = types.Array(dtype.dtype, 1 if is_dynamic else len(sizes), "C")

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element, count = DTYPES[dtype.dtype], None if is_dynamic else math.prod(sizes)
        layout = [*map(I64, sizes + contiguous_strides(sizes))]
        if is_dynamic:
            length = builder.udiv(instructions.dynamic_shared_size(builder), I32(element.itemsize))
            layout = [builder.zext(length, I64), I64(1)]
        data = instructions.allocate(builder, space, element, count, 1)
        return pack(context, builder, array_type, iter([data, *layout]))

    return array_type(*given), codegen


@intrinsic(prefer_literal=True, pure=True)
def _shared_memory(typing_context: Any, shape: Any, dtype: Any) -> Any:
    return _allocation(shape, dtype, PointerType.SHARED)


@intrinsic(prefer_literal=True, pure=True)
def _local_memory(typing_context: Any, shape: Any, dtype: Any) -> Any:
    return _allocation(shape, dtype, PointerType.LOCAL)


INTRINSICS = {stubs.shared_memory: _shared_memory, stubs.local_memory: _local_memory}


def _padded(size: int) -> int:
    return size + -size % WIDEST_ACCESS


def _allocate(evaluator: Evaluator, shape: Value, dtype: Value, alignment: int = 0) -> Array:
    """Shared memory has an alignment, and local memory none."""
    shared = bool(alignment)
    name = "shared_memory" if shared else "local_memory"
    if dtypes.find_element(known(shape)):
        shape, dtype = dtype, shape
    element = dtypes.resolve_element(require_known(dtype, f"The dtype of {name}()"))
    extents = require_known(shape, f"The shape of {name}()")
    if extents is not None or not shared:
        extents = extents if isinstance(extents, tuple) else (extents,)
        if not all(type(extent) is int and extent >= 0 for extent in extents):
            message = f"The shape of {name}() must be integers from 0 up, got {known(shape)}."
            raise error(ValueError, message)
        if not shared and (size := math.prod(extents) * element.itemsize) > MOST_LOCAL_BYTES:
            raise error(
                ValueError,
                f"local_memory() of {size} bytes is over a thread's limit of {MOST_LOCAL_BYTES}. "
                "Pass a scratch array as an argument.",
            )
    taken = None if extents is None else _padded(math.prod(extents) * element.itemsize)
    evaluator.allocations.append(
        allocation := Allocation(len(evaluator.allocations), shared, taken)
    )
    builder, space = evaluator.builder, PointerType.SHARED if shared else PointerType.LOCAL
    count = None if extents is None else math.prod(extents)
    [pointer] = builder.emit("allocate", [], [space], (element, count, alignment or 1))
    pointer.multiple = max(WIDEST_ACCESS, alignment)
    if extents is None:  # every call gives the same memory
        itemsize = Literal(dtypes.uint32, element.itemsize)
        length = builder.compute("floordiv", *builder.apply("dynamic_shared_size"), itemsize)
        return Array(
            element, Opaque(pointer), (builder.integer(length),), (Constant(1),), small=True
        )
    sizes, strides = (tuple(map(Constant, part)) for part in (extents, contiguous_strides(extents)))
    allocations = frozenset([allocation])
    return Array(element, Opaque(pointer), sizes, strides, small=True, allocations=allocations)


@macro(stubs.local_memory)
def _allocate_local(evaluator: Evaluator, shape: Value, dtype: Value) -> Value:
    watch_local_allocation(evaluator, array := _allocate(evaluator, shape, dtype))
    return array


def _zero(array: Any) -> None:
    for i in control.range(len(array), unroll=len(array) <= _MOST_REGISTERS or None):
        array[i] = 0


@macro(local_zeros)
def _allocate_zeros(evaluator: Evaluator, count: Value, dtype: Value) -> Value:
    is_hidden = len(evaluator.allocations) not in evaluator.watched_fragments
    array = _allocate(evaluator, count, dtype).replace(hidden=is_hidden)
    watch_local_allocation(evaluator, array)
    evaluator.apply(_zero, array)
    return array


@macro(stubs.shared_memory)
def _allocate_shared(
    evaluator: Evaluator,
    shape: Value | None = None,
    dtype: Value | None = None,
    alignment: Value = NONE,
    *,
    size: Value | None = None,
) -> Value:
    require_own_threads(evaluator, Constant("shared arrays"))
    given = [value for value in (shape, dtype, size) if value is not None]
    if len(given) != 2:
        message = "shared_memory() takes one shape and one dtype, as in (256, jit.float32)."
        raise error(TypeError, message)
    for value in given:
        if isinstance(known(value), Template):  # CUB's TempStorage, which needs no memory
            return value
    boundary = require_known(alignment, "The alignment of shared_memory()")
    if boundary is not None and (type(boundary) is not int or boundary not in _ALIGNMENTS):
        message = f"alignment must be a power of two up to {_ALIGNMENTS[-1]}, got {boundary!r}."
        raise error(ValueError, message)
    return _allocate(evaluator, given[0], given[1], boundary or 1)


@macro(aligns_shared)
def _aligns_shared(evaluator: Evaluator, is_needed: Value) -> Value:
    if known(is_needed) and not evaluator.aligns_shared:
        raise AlignsShared
    return Constant(evaluator.aligns_shared)


@macro(reserve_shared)
def _reserve_shared(
    evaluator: Evaluator, count: Value, dtype: Value, alignment: Value = NONE
) -> Value:
    require_own_threads(evaluator, Constant("shared arrays"))
    element, earlier = dtypes.resolve(known(dtype)), evaluator.allocations
    size, boundary = _padded(known(count) * element.itemsize), known(alignment) or WIDEST_ACCESS
    fixed = sum(made.size or 0 for made in earlier if made.is_shared and not made.is_reserved)
    # An allocation's size includes the padding before it.
    if fixed + (padded := -fixed % boundary + size) <= MOST_STATIC_SHARED_BYTES:
        array = _allocate(evaluator, count, dtype, boundary)
        earlier[-1] = earlier[-1]._replace(size=padded)
        return array.replace(allocations=frozenset(earlier[-1:]))
    padding = -(taken := reserved_bytes(earlier)) % boundary
    start = Literal(dtypes.int64, (taken + padding) // element.itemsize)
    whole = _allocate(evaluator, NONE, dtype, boundary)
    earlier[-1] = earlier[-1]._replace(size=padding + size, is_reserved=True)
    pointer = advanced(evaluator.builder, whole, start)
    cast(Variable, pointer.operand).multiple = boundary
    return whole.replace(pointer=pointer, shape=(count,), allocations=frozenset(earlier[-1:]))

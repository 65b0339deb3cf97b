"""Shared and local arrays.

Each is an intrinsic, so that every call in a plain Numba kernel gets memory of its own. Our
kernels call it through a macro that checks the arguments and keeps the shape constant.
"""

from __future__ import annotations

import math
from typing import Any, cast

from llvmlite import ir

from numbajit import dtypes
from numbajit.arrays.view import contiguous_strides
from numbajit.compiler.frontend.calls import macro, require_known
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    Allocation,
    Array,
    Constant,
    Value,
    constant,
    known,
    reserved_bytes,
)
from numbajit.compiler.ir.graph import Literal, Variable
from numbajit.compiler.ir.instructions import BYTES, I8, I32, I64, WIDEST_ACCESS, call_ptx
from numbajit.compiler.numba_bridge.boundary import DTYPES, pack
from numbajit.compiler.numba_bridge.numba_cuda import nvvm
from numbajit.errors import error
from numbajit.extending import intrinsic, types
from numbajit.language.arrays import advanced
from numbajit.language.checks import watch_local_allocation
from numbajit.language.indexing import require_own_threads
from numbajit.primitives import control
from numbajit.primitives import memory as stubs
from numbajit.primitives.internal import Template, local_zeros, reserve_shared
from numbajit.request import MOST_STATIC_SHARED_BYTES

_MOST_LOCAL_BYTES = 512 << 10
_MOST_REGISTERS = 256
_ALIGNMENTS = 1, 2, 4, 8, 16, 32, 64, 128
_DYNAMIC_SYMBOL = "numbajit_dynamic_shared"


def _shared_bytes(builder: Any, size: int | None, alignment: int) -> Any:
    module = builder.module
    name = _DYNAMIC_SYMBOL if size is None else module.get_unique_name("numbajit_shared")
    if (variable := module.globals.get(name)) is None:
        type_ = ir.ArrayType(I8, 0 if size is None else size or 1)
        variable = ir.GlobalVariable(module, type_, name, nvvm.ADDRSPACE_SHARED)
        variable.align = WIDEST_ACCESS
        if size is not None:
            variable.linkage, variable.initializer = "internal", type_(ir.Undefined)
    variable.align = max(variable.align, alignment)
    return builder.addrspacecast(variable, BYTES)


def _local_bytes(builder: Any, element: Any, count: int) -> Any:
    # Numba's alloca_once would zero it in one store, on which LLVM spends quadratic time.
    with builder.goto_entry_block():
        slot = builder.alloca(ir.ArrayType(element, count))
    slot.align = WIDEST_ACCESS
    return builder.bitcast(slot, BYTES)


def _allocation(shape: Any, dtype: Any, shared: bool, *alignment: Any) -> Any:
    given = shape, dtype, *alignment
    if isinstance(shape, types.DTypeSpec):
        shape, dtype = dtype, shape
    is_dynamic = shared and shape == types.none
    extents = [] if is_dynamic else list(shape) if isinstance(shape, types.BaseTuple) else [shape]
    if not isinstance(dtype, types.DTypeSpec) or not all(
        isinstance(e, types.IntegerLiteral) for e in extents
    ):
        return None
    sizes = tuple(extent.literal_value for extent in extents)
    array_type = types.Array(dtype.dtype, 1 if is_dynamic else len(sizes), "C")

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        itemsize, count = DTYPES[dtype.dtype].itemsize, math.prod(sizes)
        layout = [*map(I64, sizes + contiguous_strides(sizes))]
        if is_dynamic:
            text = "mov.u32 $0, %dynamic_smem_size;"
            size = call_ptx(builder, "numbajit_dynamic_shared_size", text, I32, [])
            layout = [builder.zext(builder.udiv(size, I32(itemsize)), I64), I64(1)]
        if shared:
            boundary = alignment[0].literal_value if alignment else 1
            data = _shared_bytes(builder, None if is_dynamic else count * itemsize, boundary)
        else:
            data = _local_bytes(builder, context.get_data_type(dtype.dtype), count)
        return pack(context, builder, array_type, iter([data, *layout]))

    return array_type(*given), codegen


@intrinsic(prefer_literal=True, pure=True)
def _shared_memory(typing_context: Any, shape: Any, dtype: Any) -> Any:
    return _allocation(shape, dtype, shared=True)


@intrinsic(prefer_literal=True, pure=True)
def _local_memory(typing_context: Any, shape: Any, dtype: Any) -> Any:
    return _allocation(shape, dtype, shared=False)


@intrinsic(prefer_literal=True, pure=True)
def _aligned_shared_memory(typing_context: Any, shape: Any, dtype: Any, alignment: Any) -> Any:
    return _allocation(shape, dtype, True, alignment)


INTRINSICS = {stubs.shared_memory: _shared_memory, stubs.local_memory: _local_memory}


def _padded(size: int) -> int:
    return size + -size % WIDEST_ACCESS


def _allocate(evaluator: Evaluator, shape: Value, dtype: Value, *alignment: Value) -> Array:
    """Shared memory has an alignment, and local memory none."""
    shared = bool(alignment)
    name = "shared_memory" if shared else "local_memory"
    if dtypes.find(known(shape)):
        shape, dtype = dtype, shape
    element = dtypes.resolve(require_known(dtype, f"The dtype of {name}()"))
    extents = require_known(shape, f"The shape of {name}()")
    if extents is not None or not shared:
        extents = extents if isinstance(extents, tuple) else (extents,)
        if not all(type(extent) is int and extent >= 0 for extent in extents):
            message = f"The shape of {name}() must be integers from 0 up, got {known(shape)}."
            raise error(ValueError, message)
        if not shared and (size := math.prod(extents) * element.itemsize) > _MOST_LOCAL_BYTES:
            raise error(
                ValueError,
                f"local_memory() of {size} bytes is over a thread's limit of {_MOST_LOCAL_BYTES}. "
                "Pass a scratch array as an argument.",
            )
    taken = None if extents is None else _padded(math.prod(extents) * element.itemsize)
    evaluator.allocations.append(
        allocation := Allocation(len(evaluator.allocations), shared, taken)
    )
    allocator = _aligned_shared_memory if shared else _local_memory
    array = evaluator.apply(allocator, constant(extents), Constant(element), *alignment)
    assert isinstance(array, Array) and isinstance(array.pointer.operand, Variable)
    array.pointer.operand.multiple = WIDEST_ACCESS
    if extents is None:  # every call gives the same memory
        return array.replace(strides=(Constant(1),), small=True)
    sizes, strides = (tuple(map(Constant, part)) for part in (extents, contiguous_strides(extents)))
    return array.replace(
        shape=sizes, strides=strides, small=True, allocations=frozenset([allocation])
    )


@macro(stubs.local_memory)
def _allocate_local(evaluator: Evaluator, shape: Value, dtype: Value) -> Value:
    watch_local_allocation(evaluator, array := _allocate(evaluator, shape, dtype))
    return array


def _zero(array: Any) -> None:
    for i in control.range(len(array), unroll=len(array) <= _MOST_REGISTERS or None):
        array[i] = 0


@macro(local_zeros)
def _allocate_zeros(evaluator: Evaluator, count: Value, dtype: Value) -> Value:
    evaluator.apply(_zero, array := _allocate(evaluator, count, dtype).replace(hidden=True))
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
    return _allocate(evaluator, given[0], given[1], Constant(boundary or 1))


@macro(reserve_shared)
def _reserve_shared(evaluator: Evaluator, count: Value, dtype: Value) -> Value:
    element, earlier = dtypes.resolve(known(dtype)), evaluator.allocations
    size = _padded(known(count) * element.itemsize)
    fixed = sum(made.size or 0 for made in earlier if made.is_shared and not made.is_reserved)
    if fixed + size <= MOST_STATIC_SHARED_BYTES:
        return _allocate_shared(evaluator, count, dtype)
    start = Literal(dtypes.int64, reserved_bytes(earlier) // element.itemsize)
    whole = _allocate_shared(evaluator, NONE, dtype)
    earlier[-1] = earlier[-1]._replace(size=size, is_reserved=True)
    assert isinstance(whole, Array)
    pointer = advanced(evaluator.builder, whole, start)
    cast(Variable, pointer.operand).multiple = WIDEST_ACCESS
    return whole.replace(pointer=pointer, shape=(count,), allocations=frozenset(earlier[-1:]))

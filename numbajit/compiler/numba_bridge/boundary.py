"""Converts between the evaluator's values and Numba's, for calls in both directions.

A Numba value crosses as a flat list of graph operands. `flatten` and `rebuild` work on values
while the graph is built; `pack` and `unpack` are their counterparts in LLVM IR.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm

from numbajit import dtypes
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.values import (
    NONE,
    Array,
    Constant,
    Number,
    Opaque,
    Tuple,
    Value,
    constant,
    is_number,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Operand
from numbajit.compiler.ir.operations import PointerType
from numbajit.compiler.numba_bridge import cudf_masked
from numbajit.compiler.numba_bridge.numba_cuda import cgutils
from numbajit.compiler.numba_bridge.numba_cuda import types as types  # Numba's are public
from numbajit.dtypes import DType, TimeType, int64
from numbajit.errors import error

POINTER = PointerType.GENERIC
# Numba's 16-bit floats serve as labels only: their operators need C++ and cannot run on a CPU.
NUMBA_TYPES: dict[Any, Any] = {
    dtype: types.boolean if dtype is dtypes.bool_ else getattr(types, dtype.name)
    for dtype in dtypes.ALL
    if not isinstance(dtype, dtypes.Float8Type)
}
DTYPES = {numba: dtype for dtype, numba in NUMBA_TYPES.items()}
NUMBA_TYPES |= dict.fromkeys(PointerType, types.voidptr)
# The type that an overload sees for a value that Numba has no type for, such as a closure.
_COMPILE_TIME = types.Opaque("compile-time value")


def element_type(dtype: DType) -> Any:
    if isinstance(dtype, dtypes.Float8Type):
        return types.Number(dtype.name)
    if isinstance(dtype, TimeType):
        return (types.NPDatetime if dtype.kind == "M" else types.NPTimedelta)(
            dtype.unit.replace("generic", "")
        )
    return NUMBA_TYPES.get(dtype) or types.Opaque(dtype.name)


def numba_type(value: Value, literally: bool = False) -> Any:
    if isinstance(value, Number):
        if literally and value.dtype.is_integer and type(known(value)) is int:
            return numba_type(Constant(known(value)), literally)
        return element_type(value.dtype)
    if isinstance(value, Array):
        layout = (
            "C"
            if not value.shape or (len(value.shape) == 1 and known(value.strides[0]) == 1)
            else "A"
        )
        readonly = bool(value.readonly)
        return types.Array(element_type(value.dtype), len(value.shape), layout, readonly=readonly)
    if isinstance(value, Tuple) and value.kind is cudf_masked.Masked:
        return cudf_masked.masked_type(numba_type(value.items[0]))
    if is_tuple(value):
        members = [numba_type(item, literally) for item in value.items]
        return types.BaseTuple.from_types(members, None if value.kind is tuple else value.kind)
    if isinstance(value, Opaque):
        return value.operand.type
    return _constant_type(value.value, literally) if isinstance(value, Constant) else _COMPILE_TIME


def _constant_type(value: Any, literally: bool) -> Any:
    if value is None:
        return types.none
    if type(value) is int and not int64.holds(value):
        return types.uint64
    if isinstance(value, str) or (literally and type(value) in (int, bool)):
        return types.literal(value)
    if type(value) in dtypes.OF_PYTHON:
        return NUMBA_TYPES[dtypes.OF_PYTHON[type(value)]]
    if dtype := dtypes.find(value):
        return types.NumberClass(element_type(dtype))
    return _COMPILE_TIME


def _constant_of(type_: Any) -> Value | None:
    """The value of a type that has only one."""
    if isinstance(type_, types.Omitted):
        return constant(type_.value)
    if isinstance(type_, types.Literal):
        return constant(type_.literal_value)
    if isinstance(type_, types.DTypeSpec):
        return Constant(DTYPES[type_.dtype])
    if cudf_masked.is_null_type(type_):
        return cudf_masked.NULL
    return NONE if type_ in (types.none, _COMPILE_TIME) else None


def _members(type_: Any) -> tuple[Any, ...] | None:
    """The types of the items, for a type whose values cross as tuples."""
    if cudf_masked.is_masked_type(type_):
        return type_.value_type, types.boolean
    return tuple(type_) if isinstance(type_, types.BaseTuple) else None


def flat_types(type_: Any) -> list[Any]:
    if _constant_of(type_) is not None:
        return []
    if dtype := DTYPES.get(type_):
        return [dtype.real] * (2 if dtype.kind == "c" else 1)
    if (members := _members(type_)) is not None:
        return [flat for member in members for flat in flat_types(member)]
    if _is_plain_array(type_):
        return [POINTER, *[int64] * (2 * type_.ndim)]
    return [type_]


def _is_plain_array(type_: Any) -> bool:
    return isinstance(type_, types.Array) and type_.dtype in DTYPES


def flatten(builder: Builder, value: Value, type_: Any) -> list[Operand]:
    if _constant_of(type_) is not None:
        return []
    if isinstance(value, Number | Array) and (
        value.dtype not in NUMBA_TYPES or (isinstance(value, Array) and value.grain)
    ):
        raise error(
            TypeError,
            "An 8-bit float, a time, a structured array or a packed field cannot go to a Numba "
            "function. Pass it Numba's numbers, or make it a plain function.",
        )
    if is_number(value):
        return list(builder.convert(value, DTYPES[type_]).parts)
    if isinstance(value, Tuple):
        pairs = zip(value.items, _members(type_) or (), strict=True)
        return [operand for item, member in pairs for operand in flatten(builder, item, member)]
    if isinstance(value, Array):
        if value.casts:
            raise error(TypeError, "A view made by cast() cannot be passed to a Numba function.")
        numbers = (builder.convert(number, int64) for number in (*value.shape, *value.strides))
        return [builder.generic(value.pointer.operand), *(number.operand for number in numbers)]
    assert isinstance(value, Opaque)
    return [value.operand]


def rebuild(builder: Builder, type_: Any, operands: Iterator[Operand]) -> Value:
    if (fixed := _constant_of(type_)) is not None:
        return fixed
    if dtype := DTYPES.get(type_):
        return Number(dtype, tuple(next(operands) for _ in flat_types(type_)))
    if (members := _members(type_)) is not None:
        items = tuple(rebuild(builder, member, operands) for member in members)
        unnamed = cudf_masked.Masked if cudf_masked.is_masked_type(type_) else tuple
        return Tuple(items, getattr(type_, "instance_class", unnamed))
    pointer = Opaque(next(operands))
    if not _is_plain_array(type_):
        return pointer
    numbers = tuple(builder.integer(next(operands)) for _ in range(2 * type_.ndim))
    readonly = None if type_.mutable else "it is read-only."
    shape, strides = numbers[: type_.ndim], numbers[type_.ndim :]
    return Array(DTYPES[type_.dtype], pointer, shape, strides, readonly=readonly)


def pack(context: Any, builder: Any, type_: Any, values: Iterator[Any]) -> Any:
    if isinstance(type_, types.IntegerLiteral | types.BooleanLiteral):
        return context.get_constant(type_.literal_type, type_.literal_value)
    if _constant_of(type_) is not None:
        return context.get_constant_null(type_)
    if isinstance(type_, types.Complex):
        return cgutils.make_anonymous_struct(builder, [next(values), next(values)])
    if (members := _members(type_)) is not None:
        items = [pack(context, builder, member, values) for member in members]
        return context.make_tuple(builder, type_, items)
    if not _is_plain_array(type_):
        return next(values)
    array = context.make_array(type_)(context, builder)
    data, itemsize = builder.bitcast(next(values), array.data.type), _itemsize(type_)
    shape = [next(values) for _ in range(type_.ndim)]
    strides = [builder.mul(next(values), itemsize) for _ in range(type_.ndim)]
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
    )
    return array._getvalue()


def unpack(context: Any, builder: Any, type_: Any, value: Any) -> list[Any]:
    if _constant_of(type_) is not None:
        return []
    if isinstance(type_, types.Complex):
        return [builder.extract_value(value, part) for part in range(2)]
    if (members := _members(type_)) is not None:
        pairs = zip(members, cgutils.unpack_tuple(builder, value, len(members)), strict=True)
        return [flat for member, item in pairs for flat in unpack(context, builder, member, item)]
    if not _is_plain_array(type_):
        return [value]
    array = context.make_array(type_)(context, builder, value)
    strides = cgutils.unpack_tuple(builder, array.strides)
    return [
        builder.bitcast(array.data, cgutils.voidptr_t),
        *cgutils.unpack_tuple(builder, array.shape),
        *(builder.sdiv(stride, _itemsize(type_)) for stride in strides),
    ]


def _itemsize(array_type: Any) -> llvm.Constant:
    return llvm.IntType(64)(DTYPES[array_type.dtype].itemsize)

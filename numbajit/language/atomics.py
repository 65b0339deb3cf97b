"""Atomics: the hardware's own where it has one, and otherwise a compare-and-swap loop."""

from __future__ import annotations

import operator
from typing import Any

from numbajit import checker_events, dtypes
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import Constant, Value
from numbajit.compiler.ir.instructions import BYTES, I16, call_external, call_ptx
from numbajit.errors import error
from numbajit.extending import intrinsic, overload, types
from numbajit.language.arrays import element_at
from numbajit.language.checks import watch
from numbajit.language.scalars import checked, select
from numbajit.primitives import atomics as stubs
from numbajit.primitives import math
from numbajit.primitives.casts import cast
from numbajit.primitives.internal import (
    assign_as,
    compile_time,
    dtype_of,
    is_weak,
    reinterpret,
    reject,
)

_COMBINE = {
    "add": operator.add,
    "min": math.min,
    "max": math.max,
    "xchg": lambda old, value: value,
    "inc": lambda old, limit: select(old >= limit, 0, old + 1),
    "dec": lambda old, limit: select((old == 0) | (old > limit), limit, old - 1),
}
_COUNTING = "inc", "dec"
_ON_INTEGERS = "and", "or", "xor", *_COUNTING


def _address(context: Any, builder: Any, element_type: Any, element: Any, pointee: Any) -> Any:
    data = context.make_array(element_type)(context, builder, element).data
    return builder.bitcast(data, pointee.as_pointer())


@intrinsic
def _update(typing_context: Any, name: Any, element: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operation, operand = name.literal_value, arguments[2]
        address = _address(context, builder, element, arguments[1], operand.type)
        if isinstance(value, types.Float):
            function = f"llvm.nvvm.atomic.load.add.f{value.bitwidth}.p0f{value.bitwidth}"
            return call_external(builder, function, operand.type, [address, operand])
        if operation in _COUNTING:
            function = f"llvm.nvvm.atomic.load.{operation}.32.p0i32"
            return call_external(builder, function, operand.type, [address, operand])
        prefix = "u" if operation in ("min", "max") and not value.signed else ""
        return builder.atomic_rmw(prefix + operation, address, operand, "monotonic")

    return value(name, element, value), codegen


@intrinsic
def _swap_bits(typing_context: Any, element: Any, expected: Any, desired: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, element, arguments[0], arguments[1].type)
        if arguments[1].type == I16:
            operands = [builder.bitcast(address, BYTES), *arguments[1:]]
            text = "atom.cas.b16 $0, [$1], $2, $3;"
            return call_ptx(builder, "numbajit_swap_16", text, I16, operands, pure=False)
        return builder.extract_value(
            builder.cmpxchg(address, *arguments[1:], "monotonic", "monotonic"), 0
        )

    return expected(element, expected, desired), codegen


@compile_time
def _bits_type(dtype: dtypes.DType) -> dtypes.DType:
    return dtypes.of_kind("u", dtype.itemsize)


@compile_time
def _combiner(name: str) -> Any:
    return _COMBINE[name]


@compile_time
def _is_native(name: str, dtype: dtypes.DType) -> bool:
    if name in _COUNTING:
        return dtype is dtypes.uint32
    return dtype.is_integer or (name == "add" and not dtype.is_half)


@builtin
def _target(evaluator: Evaluator, operation: Constant, array: Value, index: Value) -> Value:
    element, positions = element_at(evaluator, array, index)
    if not all(made.is_shared for made in element.allocations):
        raise error(
            TypeError,
            "Atomics do not work on local_memory(), which only one thread sees. "
            "Use a plain assignment.",
        )
    kind = (
        checker_events.COMPARING
        if operation.value in ("cas", "min", "max")
        else checker_events.ATOMIC
    )
    flags = checker_events.INITIALISES * (operation.value == "xchg")
    watch(evaluator, kind, element, positions, flags=flags)
    return element.replace(hidden=True)


def _operand(name: str, operation: str, element: Any, value: Any) -> Any:
    dtype = dtype_of(element)
    if operation in _ON_INTEGERS and not (dtype.is_integer and dtype.itemsize >= 4):
        reject(TypeError, name, "() works on 32- and 64-bit integers, not ", dtype, ".")
    if dtype.kind in "bc" or dtype.itemsize < (2 if dtype.is_half or operation == "cas" else 4):
        reject(
            TypeError, name, "() works on floats and on 32- and 64-bit integers, not ", dtype, "."
        )
    if dtype.is_integer and dtype_of(value).kind == "f":
        reject(
            TypeError,
            name,
            "() would truncate a float into ",
            dtype,
            ". Use int() or a float array.",
        )
    if operation in ("min", "max") and dtype.is_integer and not is_weak(value):
        # A wider value that is past the type's end must lose, and not wrap.
        end = cast(dtype.limits[1 if operation == "min" else 0], dtype)
        return select(value > end if operation == "min" else value < end, end, cast(value, dtype))
    return assign_as(checked(value, dtype), dtype)


def _atomic(name: str, element: Any, value: Any) -> Any:
    dtype = dtype_of(element)
    if _is_native(name, dtype):
        return _update(name, element, value)
    bits = _bits_type(dtype)
    if name == "xchg" and not dtype.is_half:
        return reinterpret(_update(name, element, reinterpret(value, bits)), dtype)
    seen = reinterpret(element[()], bits)
    while True:
        old = reinterpret(seen, dtype)
        expected = seen
        seen = _swap_bits(element, expected, reinterpret(_combiner(name)(old, value), bits))
        # Comparing bits ends the loop even when the element is NaN.
        if seen == expected:
            return old


def _define(stub: Any, operation: str, negate: bool = False) -> None:
    name = stub.__name__

    def implementation(array: Any, index: Any, value: Any) -> Any:
        element = _target(operation, array, index)
        operand = _operand(name, operation, element, value)
        return _atomic(operation, element, -operand if negate else operand)

    overload(stub)(lambda array, index, value: implementation)


_define(stubs.atomic_add, "add")
_define(stubs.atomic_sub, "add", negate=True)
_define(stubs.atomic_min, "min")
_define(stubs.atomic_max, "max")
_define(stubs.atomic_exch, "xchg")
_define(stubs.atomic_and, "and")
_define(stubs.atomic_or, "or")
_define(stubs.atomic_xor, "xor")
_define(stubs.atomic_inc, "inc")
_define(stubs.atomic_dec, "dec")


@overload(stubs.atomic_cas)
def _atomic_cas(array: Any, index: Any, compare: Any, value: Any) -> Any:
    def implementation(array: Any, index: Any, compare: Any, value: Any) -> Any:
        element = _target("cas", array, index)
        expected = _operand("atomic_cas", "cas", element, compare)
        desired = _operand("atomic_cas", "cas", element, value)
        bits = _bits_type(dtype_of(element))
        old = _swap_bits(element, reinterpret(expected, bits), reinterpret(desired, bits))
        return reinterpret(old, dtype_of(element))

    return implementation

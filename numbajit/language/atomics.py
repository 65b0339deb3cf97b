"""Atomics: the hardware's own where it has one, and otherwise a compare-and-swap loop."""

from __future__ import annotations

import operator
from typing import Any

from numbajit import checker_events, dtypes
from numbajit.compiler.frontend.calls import builtin
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import NONE, Array, Constant, Tuple, Value, known
from numbajit.compiler.ir.operations import PointerType
from numbajit.errors import error
from numbajit.language.arrays import element_at, is_misaligned
from numbajit.language.checks import watch
from numbajit.language.definitions import implements
from numbajit.language.scalars import checked, make_complex, operation, select
from numbajit.primitives import atomics as stubs
from numbajit.primitives import math
from numbajit.primitives.casts import cast, uint16, uint32
from numbajit.primitives.internal import (
    advance,
    assign_as,
    compile_time,
    dtype_of,
    is_weak,
    misalignment,
    reinterpret,
    reject,
)
from numbajit.toolkit import compute_capability

_COMBINE = {
    "add": operator.add,
    "min": math.min,
    "max": math.max,
    "nanmin": lambda old, value: select((value < old) | (old != old), value, old),
    "nanmax": lambda old, value: select((value > old) | (old != old), value, old),
    "xchg": lambda old, value: value,
    "inc": lambda old, limit: select(old >= limit, 0, old + 1),
    "dec": lambda old, limit: select((old == 0) | (old > limit), limit, old - 1),
}
# Integers have no NaN to skip.
_ON_FLOATS = {"nanmin": "min", "nanmax": "max"}
_COUNTING = "inc", "dec"
_ON_INTEGERS = "and", "or", "xor", *_COUNTING


@compile_time
def _bits_type(dtype: dtypes.DType) -> dtypes.DType:
    return dtypes.of_kind("u", dtype.itemsize)


@compile_time
def _combiner(name: str) -> Any:
    return _COMBINE[name]


@compile_time
def _op_for(name: str, dtype: dtypes.DType) -> str:
    return _ON_FLOATS.get(name, name) if dtype.is_integer else name


@compile_time
def _is_native(name: str, dtype: dtypes.DType) -> bool:
    if name in _COUNTING:
        return dtype is dtypes.uint32
    return dtype.is_integer or (name == "add" and not dtype.is_half)


@compile_time
def _pair_operation(dtype: dtypes.DType) -> str:
    return "add_bf16x2" if dtype is dtypes.bfloat16 else "add_f16x2"


@builtin
def _adds_halves(evaluator: Evaluator, dtype: Constant) -> Value:
    """Whether the target has an atomic addition for this type, if it is a 16-bit float."""
    arch = evaluator.arch or "cpu"
    least = (9, 0) if dtype.value is dtypes.bfloat16 else (7, 0)
    return Constant(dtype.value.is_half and arch != "cpu" and compute_capability(arch) >= least)


@builtin
def _target(evaluator: Evaluator, op: Constant, array: Value, index: Value) -> Value:
    element, positions = element_at(evaluator, array, index)
    if element.stored.kind == "V":
        raise error(TypeError, "An atomic updates one number. Take a field, as in x['name'].")
    if is_misaligned(element):
        raise error(TypeError, "Atomics need an aligned field. Make the dtype with align=True.")
    if not all(made.is_shared for made in element.allocations):
        raise error(
            TypeError,
            "Atomics do not work on local_memory(), which only one thread sees. "
            "Use a plain assignment.",
        )
    compares = op.value in ("cas", "min", "max", *_ON_FLOATS)
    kind = checker_events.COMPARING if compares else checker_events.ATOMIC
    flags = checker_events.INITIALISES * (op.value == "xchg")
    watch(evaluator, kind, element, positions, flags=flags)
    # Where it is in its row, if that is contiguous and in global memory.
    place: Value = NONE
    is_global = element.pointer.operand.type is PointerType.GLOBAL
    if isinstance(array, Array) and is_global and [*map(known, array.strides[-1:])] == [1]:
        place = Tuple((evaluator.builder.integer(positions[-1]), array.shape[-1]))
    return Tuple((element.replace(hidden=True), NONE if element.grain else place))


def _operand(name: str, op: str, element: Any, value: Any) -> Any:
    dtype = dtype_of(element)
    if op in _ON_INTEGERS and not (dtype.is_integer and dtype.itemsize >= 4):
        reject(TypeError, name, "() works on 32- and 64-bit integers, not ", dtype, ".")
    if dtype.kind == "c" and op == "add":
        return assign_as(value, dtype)
    if dtype.is_narrow_float and not dtype.is_half:
        reject(TypeError, name, "() does not work on ", dtype, ". Use a wider float.")
    if dtype.kind not in "iuf" or dtype.itemsize < (2 if dtype.is_half or op == "cas" else 4):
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
    if op in ("min", "max") and dtype.is_integer and not is_weak(value):
        # A wider value that is past the type's end must lose, and not wrap.
        end = cast(dtype.limits[1 if op == "min" else 0], dtype)
        return select(value > end if op == "min" else value < end, end, cast(value, dtype))
    return assign_as(checked(value, dtype), dtype)


def _bits(value: Any) -> Any:
    return reinterpret(value, _bits_type(dtype_of(value)))


def _atomic(op: str, element: Any, value: Any) -> Any:
    dtype = dtype_of(element)
    if dtype.kind == "c":  # each part is updated atomically, but not both at once
        real = _atomic(op, element.real, value.real)
        return make_complex(real, _atomic(op, element.imag, value.imag))
    if _is_native(op, dtype) or (op == "add" and _adds_halves(dtype)):
        return operation("atomic_" + op, element, value)
    if op == "xchg" and not dtype.is_half:
        return reinterpret(operation("atomic_xchg", element, _bits(value)), dtype)
    seen = _bits(element[()])
    while True:
        old, expected = reinterpret(seen, dtype), seen
        seen = operation("atomic_cas", element, expected, _bits(_combiner(op)(old, value)))
        # Comparing bits ends the loop even when the element is NaN.
        if seen == expected:
            return old


def _add_in_pair(element: Any, value: Any, position: int, extent: int) -> Any:
    """Only the instruction for two 16-bit floats is no loop, so add -0.0 to the neighbour."""
    dtype, is_high = dtype_of(element), misalignment(element, 2)
    if not 0 <= position + 1 - 2 * is_high < extent:
        return _atomic("add", element, value)
    # The sum would change the bits of a NaN, which may be another type's data.
    if (neighbour := advance(element, 1 - 2 * is_high)[()]) != neighbour:
        return _atomic("add", element, value)
    shift = uint32(16 * is_high)
    terms = uint32(_bits(value)) << shift | uint32(0x8000_0000) >> shift
    old = operation(_pair_operation(dtype), advance(element, -is_high), terms)
    return reinterpret(uint16(old >> shift), dtype)


def _define(stub: Any, op: str, negate: bool = False) -> None:
    name = stub.__name__

    @implements(stub)
    def implementation(array: Any, index: Any, value: Any) -> Any:
        element, place = _target(op, array, index)
        chosen = _op_for(op, dtype_of(element))
        operand = _operand(name, chosen, element, value)
        operand = -operand if negate else operand
        if op == "add" and place is not None and _adds_halves(dtype_of(element)):
            return _add_in_pair(element, operand, *place)
        return _atomic(chosen, element, operand)


_define(stubs.atomic_add, "add")
_define(stubs.atomic_sub, "add", negate=True)
_define(stubs.atomic_min, "min")
_define(stubs.atomic_max, "max")
_define(stubs.atomic_nanmin, "nanmin")
_define(stubs.atomic_nanmax, "nanmax")
_define(stubs.atomic_exch, "xchg")
_define(stubs.atomic_and, "and")
_define(stubs.atomic_or, "or")
_define(stubs.atomic_xor, "xor")
_define(stubs.atomic_inc, "inc")
_define(stubs.atomic_dec, "dec")


@implements(stubs.atomic_cas)
def _atomic_cas(array: Any, index: Any, compare: Any, value: Any) -> Any:
    element, _ = _target("cas", array, index)
    expected = _operand("atomic_cas", "cas", element, compare)
    desired = _operand("atomic_cas", "cas", element, value)
    old = operation("atomic_cas", element, _bits(expected), _bits(desired))
    return reinterpret(old, dtype_of(element))

"""The primitives that only the package's own kernels use."""

from __future__ import annotations

import operator
from types import FunctionType
from typing import Any, cast

from numbajit import dtypes
from numbajit.compiler.frontend import iteration
from numbajit.compiler.frontend.calls import call_in_order, macro
from numbajit.compiler.frontend.evaluator import Concluded, Evaluator
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.values import (
    NONE,
    Array,
    Constant,
    Function,
    Number,
    Opaque,
    Tuple,
    Value,
    known,
)
from numbajit.compiler.ir.graph import Call, Literal, Operand
from numbajit.compiler.ir.instructions import I64, call_external, call_ptx
from numbajit.compiler.ir.operations import PointerType
from numbajit.errors import error
from numbajit.language import arrays, scalars
from numbajit.language.casts import convert
from numbajit.language.math import elementary
from numbajit.primitives import internal as stubs
from numbajit.primitives.records import STAGED_FUNCTIONS


@macro(stubs.dtype_of)
def _dtype_of(evaluator: Evaluator, value: Value) -> Value:
    return Constant(
        value.dtype if isinstance(value, Array) else evaluator.builder.type_of(value)[0]
    )


@macro(stubs.multiply_add)
def _multiply_add(evaluator: Evaluator, *values: Value) -> Value:
    return elementary(evaluator, Constant("fma"), *values)


macro(stubs.exp2_ftz)(lambda evaluator, x: scalars.operation(evaluator, Constant("exp2_ftz"), x))
macro(stubs.accumulate)(
    lambda evaluator, *operands: scalars.operation(evaluator, Constant("accumulate"), *operands)
)
macro(stubs.fail_assertion)(
    lambda evaluator: scalars.operation(evaluator, Constant("fail_assertion"))
)


@macro(stubs.is_weak)
def _is_weak(evaluator: Evaluator, value: Value) -> Value:
    return Constant(evaluator.builder.type_of(value)[1])


@macro(stubs.with_weakness)
def _with_weakness(evaluator: Evaluator, value: Value, weak: Constant) -> Value:
    builder = evaluator.builder
    dtype, _ = builder.type_of(value)
    return scalars.finished(
        builder, value, builder.weak_type(dtype.kind) if weak.value else dtype, weak.value
    )


@macro(stubs.promoted)
def _promoted(evaluator: Evaluator, *values: Value) -> Value:
    return Tuple(tuple(scalars.promote(evaluator.builder, *values)))


@macro(stubs.assign_as)
def _assign_as(evaluator: Evaluator, value: Value, dtype: Constant) -> Value:
    return evaluator.builder.convert(value, dtype.value)


@macro(stubs.reinterpret)
def _reinterpret(evaluator: Evaluator, value: Value, dtype: Constant) -> Value:
    builder, target = evaluator.builder, dtypes.resolve(dtype.value)
    return Number(target, tuple(builder.emit("reinterpret", builder.number(value).parts, [target])))


@macro(stubs.reject)
def _reject(evaluator: Evaluator, kind: Constant, *message: Value) -> Value:
    raise error(kind.value, "".join(str(known(part)) for part in message))


@macro(stubs.give_up)
def _give_up(evaluator: Evaluator, kind: Constant, *message: Value) -> Value:
    evaluator.raise_(kind.value, *message, can_be_caught=False)
    raise NeverReturns


@macro(stubs.advance)
def _advance(evaluator: Evaluator, array: Array, offset: Value) -> Value:
    builder = evaluator.builder
    pointer = arrays.advanced(builder, array, builder.number(offset).operand)
    return array.replace(pointer=pointer, shape=(), strides=())


@macro(stubs.misalignment)
def _misalignment(evaluator: Evaluator, array: Array, count: Constant) -> Value:
    builder = evaluator.builder
    [address] = builder.apply("to_address", array.pointer.operand)
    place = builder.convert_operand(address, dtypes.uint64)
    for name, divisor in (("floordiv", array.stored.itemsize), ("mod", count.value)):
        place = builder.compute(name, place, Literal(dtypes.uint64, divisor))
    return Number(dtypes.int32, (builder.convert_operand(place, dtypes.int32),))


@macro(stubs.load_vector)
def _load_vector(evaluator: Evaluator, array: Array, count: Constant) -> Value:
    return Tuple(tuple(arrays.load(evaluator, array, count.value, aligned=True)))


@macro(stubs.store_vector)
def _store_vector(evaluator: Evaluator, array: Array, values: Tuple) -> Value:
    arrays.store(evaluator, array, values.items, aligned=True)
    return NONE


def run_at(evaluator: Evaluator, array: Array, offset: Value, count: int) -> tuple[Array, Any]:
    """The first of `count` elements, and its position."""
    position = evaluator.builder.convert(offset, dtypes.int64).operand
    if evaluator.options.check:
        last = evaluator.apply(operator.add, offset, Constant(count - 1))
        for low, high in ((Constant(-1), offset), (last, array.shape[0])):
            evaluator.require(
                evaluator.truth(evaluator.apply(operator.lt, low, high)),
                IndexError,
                *("Offset", last if low is last else offset, "is outside the", array.shape[0]),
                f"elements in {array.name or 'the memory'}",
            )
    pointer = arrays.advanced(evaluator.builder, array, position)
    return array.replace(pointer=pointer, shape=(), strides=()), [position]


@macro(stubs.load_at)
def _load_at(evaluator: Evaluator, array: Array, offset: Value, count: Constant) -> Value:
    first, position = run_at(evaluator, array, offset, count.value)
    return Tuple(tuple(arrays.load(evaluator, first, count.value, count.value > 1, position)))


@macro(stubs.store_at)
def _store_at(evaluator: Evaluator, array: Array, offset: Value, values: Tuple) -> Value:
    first, position = run_at(evaluator, array, offset, len(values.items))
    arrays.store(evaluator, first, values.items, len(values.items) > 1, position)
    return NONE


@macro(stubs.address_of)
def _address_of(evaluator: Evaluator, array: Value) -> Value:
    pointer = cast(Array, evaluator.table_as_array(array)).pointer.operand
    return evaluator.builder.integer(*evaluator.builder.apply("to_address", pointer))


@macro(stubs.array_at)
def _array_at(evaluator: Evaluator, address: Value, dtype: Constant, shape: Tuple) -> Value:
    strides: list[Value] = [Constant(1)]
    for extent in shape.items[:0:-1]:
        strides.insert(0, evaluator.apply(operator.mul, extent, strides[0]))
    return cast(Array, _at_address(evaluator, address, dtype)).replace(
        shape=shape.items, strides=tuple(strides), readonly="it is a table from outside."
    )


@macro(stubs.at_address)
def _at_address(evaluator: Evaluator, address: Value, dtype: Constant) -> Value:
    number = evaluator.builder.convert(address, dtypes.int64).operand
    [pointer] = evaluator.builder.emit("from_address", [number], [PointerType.GENERIC])
    return Array(dtypes.resolve(dtype.value), Opaque(pointer), (), (), hidden=True)


def _shared_base(evaluator: Evaluator) -> Operand:
    def emit(context: Any, builder: Any, operands: list[Any]) -> list[Any]:
        return [call_external(builder, "numbajit_shared_base", I64, [])]

    return evaluator.builder.emit("call", [], [dtypes.int64], Call(emit, True, "shared_base"))[0]


@macro(stubs.shared_address)
def _shared_address(evaluator: Evaluator, array: Array) -> Value:
    builder, pointer = evaluator.builder, array.pointer.operand
    if pointer.type is not PointerType.SHARED:
        raise error(TypeError, f"{array.name or 'This array'} must be in shared memory.")
    if evaluator.arch != "cpu":
        return Number(dtypes.uint32, tuple(builder.apply("to_shared_address", pointer)))
    offset = builder.compute("sub", *builder.apply("to_address", pointer), _shared_base(evaluator))
    return Number(dtypes.uint32, (builder.convert_operand(offset, dtypes.uint32),))


@macro(stubs.shared_at)
def _shared_at(evaluator: Evaluator, address: Value, dtype: Constant) -> Value:
    offset = evaluator.builder.convert(address, dtypes.int64).operand
    place = evaluator.builder.compute("add", _shared_base(evaluator), offset)
    return _at_address(evaluator, Number(dtypes.int64, (place,)), dtype)


@macro(stubs.require_arch)
def _require_arch(evaluator: Evaluator, arch: Constant, instruction: Constant) -> Value:
    evaluator.require_arch(arch.value, instruction.value)
    return NONE


macro(stubs.is_on_cpu)(lambda evaluator: Constant(evaluator.arch == "cpu"))


@macro(stubs.load_fresh)
def _load_fresh(evaluator: Evaluator, array: Array) -> Value:
    def emit(context: Any, builder: Any, pointer: list[Any]) -> list[Any]:
        text = "ld.volatile.global.u64 $0, [$1];"
        return [call_ptx(builder, "numbajit_load_fresh", text, I64, pointer, pure=False)]

    call = Call(emit, False, "load_fresh")
    results = evaluator.builder.emit("call", [array.pointer.operand], [dtypes.uint64], call)
    return Number(dtypes.uint64, tuple(results))


@macro(stubs.fault_record)
def _fault_record(evaluator: Evaluator) -> Value:
    def emit(context: Any, builder: Any, operands: list[Any]) -> list[Any]:
        return [builder.ptrtoint(builder.function.args[-1], I64)]

    call = Call(emit, True, "fault_record")
    return evaluator.builder.integer(*evaluator.builder.emit("call", [], [dtypes.int64], call))


@macro(stubs.conclude)
def _conclude(evaluator: Evaluator, finding: Value) -> Value:
    raise Concluded(known(finding))


macro(stubs.is_checked)(lambda evaluator: Constant(evaluator.options.check))


@macro(stubs.multiply_high)
def _multiply_high(evaluator: Evaluator, x: Number, y: Value) -> Value:
    return scalars.operation(
        evaluator, Constant("multiply_high"), x, evaluator.builder.convert(y, x.dtype)
    )


@macro(stubs.tuple_map)
def _tuple_map(evaluator: Evaluator, function: Value, *tuples: Tuple) -> Value:
    rows = zip(*(each.items for each in tuples), strict=False)
    return Tuple(tuple(evaluator.call(function, row) for row in rows))


@macro(stubs.run_instructions)
def _run_instructions(
    evaluator: Evaluator, instructions: Tuple, numbers: Tuple, given: Tuple, wanted: Tuple
) -> Value:
    # A loop in the language would do the same, but take ten times as long to compile.
    values: dict[int, Value] = dict(zip(known(numbers), given.items, strict=True))

    def converted(value: Value, dtype: Value) -> Value:
        return value if known(dtype) is None else evaluator.apply(convert, value, dtype)

    def parts(number: int) -> Any:
        return cast(Tuple, instructions.items[number]).items

    needed, waiting = set(), list(known(wanted))
    while waiting:
        if (number := waiting.pop()) not in needed and number not in values:
            needed.add(number)
            waiting += known(parts(number)[1]) if len(parts(number)) > 1 else ()
    for number in sorted(needed):
        if len(parts(number)) == 1:
            values[number] = parts(number)[0]
            continue
        function, operands, casts, dtype = parts(number)
        arguments = map(converted, (values[each] for each in known(operands)), casts.items)
        values[number] = converted(evaluator.call(function, list(arguments)), dtype)
    return Tuple(tuple(values[each] for each in known(wanted)))


@macro(stubs.run_generator)
def _run_generator(
    evaluator: Evaluator, function: Function, arguments: Tuple, once: Value, consumer: Value
) -> Value:
    iteration.start(evaluator, once)
    evaluator.evaluate(function, arguments.items, consumer)
    return NONE


@macro(stubs.call_with)
def _call_with(
    evaluator: Evaluator, name: Constant, value: Value, function: Value, arguments: Tuple
) -> Value:
    outer = evaluator.ambient
    evaluator.ambient = {**outer, name.value: value}
    try:
        if isinstance(host := known(function), FunctionType) and host not in STAGED_FUNCTIONS:
            return call_in_order(evaluator, host, arguments.items)
        return evaluator.call(function, arguments.items)
    finally:
        evaluator.ambient = outer


@macro(stubs.ambient)
def _ambient(evaluator: Evaluator, name: Constant) -> Value:
    evaluator.ambient_reads.add(name.value)
    return evaluator.ambient.get(name.value, NONE)

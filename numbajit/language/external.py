"""Calls of PTX snippets and of C++ device functions."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbajit import dtypes
from numbajit.compiler.frontend.calls import macro
from numbajit.compiler.frontend.evaluator import Evaluator
from numbajit.compiler.frontend.values import (
    NONE,
    Array,
    Number,
    Tuple,
    Value,
    describe,
    is_number,
    is_tuple,
    known,
)
from numbajit.compiler.ir.graph import Call, Operand
from numbajit.compiler.ir.instructions import (
    I32,
    call_external,
    llvm_type,
    resize,
)
from numbajit.dtypes import DType
from numbajit.errors import error, plural
from numbajit.primitives.external import Snippet, call_external_code
from numbajit.primitives.prototypes import Parameter, Prototype
from numbajit.toolkit import device_functions


@macro(call_external_code)
def _call(
    evaluator: Evaluator, name: Value, prototype: Value, code: Value, cpu: Value, given: Tuple
) -> Value:
    title, parameters, types = known(name), known(prototype).parameters, known(prototype).results
    if len(given.items) != len(parameters):
        takes = plural(len(parameters), "argument")
        raise error(TypeError, f"{title} takes {takes}, got {len(given.items)}.")
    arguments = [
        _converted(evaluator, value, parameter, f"Argument {number} of {title}")
        for number, (value, parameter) in enumerate(zip(given.items, parameters, strict=True), 1)
    ]
    if evaluator.arch == "cpu":
        if known(cpu) is None:
            advice = "Pass device arrays, or give it a Python stand-in with cpu=."
            raise error(TypeError, f"{title} runs only on a GPU. {advice}")
        returned = evaluator.call(cpu, arguments)
        subject = f"The result of the cpu= of {title}"
        if len(types) < 2:
            return _converted(evaluator, returned, Parameter(*types), subject) if types else NONE
        if not (is_tuple(returned) and len(returned.items) == len(types)):
            message = f"{subject} must be {len(types)} numbers, got {describe(returned)}."
            raise error(TypeError, message)
        pairs = zip(returned.items, map(Parameter, types), strict=True)
        return Tuple(tuple(_converted(evaluator, *pair, subject) for pair in pairs))
    operands: list[Operand] = [
        value.pointer.operand if isinstance(value, Array) else value.operand for value in arguments
    ]
    if isinstance(source := known(code), Snippet):
        if source.arch:
            evaluator.require_arch(source.arch, title)
        results = evaluator.builder.emit("ptx", operands, types, source)
    else:
        call = _cpp_call(evaluator, title, known(prototype), source)
        results = evaluator.builder.emit("call", operands, types, call)
    numbers = tuple(Number(result.type, (result,)) for result in results)
    return Tuple(numbers) if len(numbers) > 1 else numbers[0] if numbers else NONE


def _converted(
    evaluator: Evaluator, value: Value, parameter: Parameter, subject: str
) -> Array | Number:
    dtype, value = parameter.dtype, evaluator.table_as_array(value)
    mismatch = f"{subject} must be {parameter}, got {describe(value)}."
    if not parameter.is_pointer:
        if not is_number(value):
            raise error(TypeError, mismatch)
        if dtypes.loses_kind(evaluator.builder.type_of(value)[0], dtype):
            raise error(TypeError, f"{mismatch} Convert it with jit.{dtype}(x).")
        evaluator.check_fits(value, dtype)
        return evaluator.builder.convert(value, dtype)
    if not isinstance(value, Array) or value.stored is not dtype or value.casts:
        raise error(TypeError, f"{mismatch} Pass an array of {dtype}, or a slice such as x[i:].")
    is_one_element = [known(extent) for extent in value.shape] == [1]
    if not is_one_element and [known(stride) for stride in value.strides] not in ([], [1]):
        raise error(
            TypeError,
            f"{subject} gets only an address, so it must be 1-d and contiguous. Pass a row or a "
            "slice of a contiguous array, as in x[i] or x[i:].",
        )
    if parameter.is_const:
        return value.replace(readonly=value.readonly or "its parameter is const.")
    evaluator.note_write(value)
    return value


def _cpp_call(evaluator: Evaluator, name: str, prototype: Prototype, code: Any) -> Call:
    """Integers that are narrower than a C `int` travel widened."""
    # Finding a result's type compiles nothing, and so has no architecture.
    symbol = ""
    if evaluator.arch:
        wrapper = device_functions.wrapper(code, name, prototype, evaluator.arch)
        evaluator.linked[symbol := wrapper.symbol] = wrapper

    def carrier(dtype: DType) -> ir.Type:
        return I32 if dtype.itemsize < 4 else llvm_type(dtype)

    def emit(context: Any, builder: Any, values: list[Any]) -> list[Any]:
        if not symbol:
            raise error(TypeError, f"Only numbajit's own kernels can call the C++ function {name}.")
        passed = [
            value
            if each.is_pointer or value.type == carrier(each.dtype)
            else resize(builder, value, I32, each.dtype.kind == "i")
            for value, each in zip(values, prototype.parameters, strict=True)
        ]
        type_ = carrier(prototype.result) if prototype.result else ir.VoidType()
        returned = call_external(builder, symbol, type_, passed, "convergent")
        return [builder.trunc(returned, llvm_type(prototype.result))] if prototype.result else []

    return Call(emit, False, name)

"""Compiles a function with C's calling convention, for a caller that is not our launcher."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from numbajit import dtypes
from numbajit.compiler import kernel
from numbajit.compiler.frontend.calls import function_value
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.values import (
    Array,
    Number,
    Opaque,
    Value,
    constant,
    describe,
    is_number,
    known,
)
from numbajit.compiler.ir import instructions
from numbajit.compiler.ir.graph import Literal, Operand, Raise, Return
from numbajit.compiler.numba_bridge import boundary
from numbajit.dtypes import DType, int64
from numbajit.errors import error
from numbajit.primitives.prototypes import Parameter
from numbajit.request import ExportRequest, LaunchFacts

_READ_ONLY = "the signature calls it const."


class _ExportUnit(kernel.CFunctionUnit):
    request: ExportRequest

    def evaluate(self) -> None:
        prototype = self.request.prototype
        by_value = [each.dtype for each in prototype.parameters if not each.is_pointer]
        if any(isinstance(dtype, dtypes.Float8Type) for dtype in (*by_value, prototype.result)):
            message = "An exported function takes 8-bit floats only in arrays. Pass a uint8, and"
            raise error(TypeError, f"{message} .view() it.")
        request, given = self.request, self._arguments()
        given |= {name: constant(value) for name, value in request.constants.items()}
        if request.prototype.result:
            self.return_type = boundary.NUMBA_TYPES[request.prototype.result]
        code = self.function.__code__
        leading = [
            given.pop(name) for name in code.co_varnames[: code.co_posonlyargcount] if name in given
        ]
        with contextlib.suppress(NeverReturns):
            result = self.evaluator.call(function_value(self.function), leading, given)
            operands = self._returned(result)
            self.evaluator.builder.block.terminator = Return(operands)

    def _arguments(self) -> dict[str, Value]:
        values: dict[str, Value] = {}
        arrays = []
        for name, parameter in zip(
            self.request.names, self.request.prototype.parameters, strict=True
        ):
            dtype, add = parameter.dtype, self.parameters.add
            if parameter.is_pointer:
                pointer = Opaque(add(boundary.POINTER))
                lengths = [
                    add(int64, (0, int64.limits[1])) if e == ":" else e for e in parameter.extents
                ]
                arrays.append((name, parameter, pointer, lengths))
            else:
                values[name] = Number(dtype, (add(dtype),))
        # A length may be a parameter that comes after its array.
        for name, parameter, pointer, lengths in arrays:
            values[name] = self._array(
                parameter, pointer, [self._length(n, values) for n in lengths]
            )
        return values

    def _length(self, length: Any, values: dict[str, Value]) -> Operand:
        if isinstance(length, str):
            return self.evaluator.builder.convert(values[length], int64).operand
        return Literal(int64, length) if isinstance(length, int) else length

    def _array(self, parameter: Parameter, pointer: Opaque, shape: list[Operand]) -> Array:
        builder = self.evaluator.builder
        strides = self.parameters.contiguous_strides(shape, int64)
        return Array(
            parameter.dtype,
            pointer,
            tuple(map(builder.integer, shape)),
            tuple(Number(int64, (stride,)) for stride in strides),
            readonly=_READ_ONLY if parameter.is_const else None,
        )

    def _returned(self, value: Value) -> list[Operand]:
        wanted, builder = self.request.prototype.result, self.evaluator.builder
        if wanted is None and known(value) is None:
            return []
        if wanted and is_number(value) and not dtypes.loses_kind(builder.type_of(value)[0], wanted):
            return list(builder.convert(value, wanted).parts)
        name, said = self.function.__name__, wanted or "void"
        raise error(TypeError, f"{name} returns {describe(value)}, but its signature says {said}.")

    def arguments(self, context: Any, builder: Any, given: Sequence[Any]) -> list[Any]:
        # C widens a narrow integer to an int, by its sign.
        places = [*builder.function.args, builder.function.return_value]
        dtypes_ = [*(each.type for each in self.graph.parameters), self.request.prototype.result]
        for place, dtype in zip(places, dtypes_, strict=True):
            if isinstance(dtype, DType) and dtype.itemsize < 4 and not self.request.is_kernel:
                place.add_attribute("signext" if dtype.kind == "i" else "zeroext")
        return list(given)

    def finish(self, context: Any, builder: Any, end: Return | Raise, operands: list[Any]) -> None:
        result = builder.function.ftype.return_type
        if isinstance(end, Raise):
            instructions.call_external(builder, "llvm.trap", ir.VoidType(), [])
            builder.unreachable()
        elif not operands:
            builder.ret_void()
        else:
            [value] = operands
            builder.ret(value if value.type == result else builder.zext(value, result))


def lower(request: ExportRequest, arch: str) -> kernel.Lowered:
    unit = _ExportUnit(request, LaunchFacts(), arch)
    return kernel.lower_unit(unit, request.name, request.is_kernel)

"""Turns a request's argument specs into graph parameters, and the values that the function gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.values import (
    Array,
    Number,
    Opaque,
    Tuple,
    Value,
    constant,
    tuple_kind,
)
from numbajit.compiler.ir.graph import Bounds, Call, Literal, Operand, Variable
from numbajit.compiler.ir.instructions import I64
from numbajit.compiler.ir.operations import PointerType
from numbajit.compiler.numba_bridge.boundary import types
from numbajit.dtypes import DType, int64
from numbajit.request import SMALL, ArraySpec, ScalarSpec, Spec, Static, TensorMapSpec, TupleSpec

_SMALL_BOUNDS = 0, SMALL - 1
_READ_ONLY = "the argument is read-only, or is a reduction's input. Pass a writable array."


class Parameters:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.pointers: dict[int, Variable] = {}
        # The (array, axis) of each extent that the request could give as a constant, and does not.
        self.open_extents: dict[Operand, tuple[int, int]] = {}
        self._arrays = 0
        # The positions of the parameters that are tensor maps.
        self.tensor_maps: list[int] = []

    def add(self, type_: Any, bounds: Bounds | None = None) -> Variable:
        self.builder.graph.parameters.append(parameter := Variable(type_, bounds))
        return parameter

    def value(self, spec: Spec) -> Value:
        if isinstance(spec, Static):
            return constant(spec.value)
        if isinstance(spec, TupleSpec):
            return Tuple(tuple(map(self.value, spec.items)), tuple_kind(spec.kind))
        if isinstance(spec, TensorMapSpec):
            return self._tensor_map(spec)
        return self._array(spec) if isinstance(spec, ArraySpec) else self._number(spec)

    def contiguous_strides(self, shape: Sequence[Operand], index_type: DType) -> list[Operand]:
        strides: list[Operand] = [Literal(index_type, 1)]
        for extent in shape[:0:-1]:
            strides.insert(0, self.builder.compute("mul", strides[0], extent, exact=True))
        return strides[: len(shape)]

    def _tensor_map(self, spec: TensorMapSpec) -> Value:
        self.tensor_maps.append(len(self.builder.graph.parameters))
        pointer = self.add(types.CPointer(types.UniTuple(types.int64, spec.words)))
        call = Call(lambda _, builder, given: [builder.ptrtoint(*given, I64)], True, "address")
        return Number(int64, tuple(self.builder.emit("call", [pointer], [int64], call)))

    def _structured(self, spec: ScalarSpec) -> Value:
        words = [self.add(carrier) for carrier in spec.carriers]
        [pointer] = self.builder.emit("allocate", [], [PointerType.LOCAL], (int64, len(words), 1))
        self.builder.emit("store", [pointer, *words], [], False)
        readonly = "a structured element is passed by value. Pass an array of one element."
        return Array(spec.dtype, Opaque(pointer), (), (), readonly=readonly, hidden=True)

    def _number(self, spec: ScalarSpec) -> Value:
        if spec.dtype.kind == "V":
            return self._structured(spec)
        dtype = self.builder.weak_type(spec.dtype.kind) if spec.weak else spec.dtype
        bounds = _SMALL_BOUNDS if spec.small else None
        carried = [self.add(carrier, bounds) for carrier in spec.carriers]
        carried[0].multiple = spec.multiple
        parts = tuple(self.builder.convert_operand(part, dtype.real) for part in carried)
        return Number(dtype, parts, spec.weak)

    def _array(self, spec: ArraySpec) -> Value:
        builder = self.builder
        if spec.buffer not in self.pointers:
            self.pointers[spec.buffer] = self.add(PointerType.GLOBAL)
        bounds = _SMALL_BOUNDS if spec.small else (0, int64.limits[1])
        shape: list[Operand] = [self.add(spec.index_type, bounds) for _ in range(spec.ndim)]
        asked = dict(spec.extents)
        for axis, parameter in enumerate(shape):
            if axis not in asked:
                self.open_extents[parameter] = self._arrays, axis
            elif asked[axis] is not None:
                shape[axis] = Literal(spec.index_type, asked[axis])
        self._arrays += 1
        strides: list[Operand] = [self.add(spec.index_type) for _ in range(spec.passed_strides)]
        strides += self.contiguous_strides(shape[len(strides) :], spec.index_type)
        return Array(
            spec.dtype,
            Opaque(self.pointers[spec.buffer]),
            tuple(map(builder.integer, shape)),
            # Strides stay 64 bits wide under mode="cuda", where Python integers do not.
            tuple(Number(spec.index_type, (stride,)) for stride in strides),
            frozenset([spec.buffer]),
            spec.small,
            _READ_ONLY if spec.readonly else None,
        )

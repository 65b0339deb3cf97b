"""A kernel of a `Module`. Its arguments are checked against its C++ parameters."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.arrays.view import HOST
from numbajit.artifact import Artifact, Compiled
from numbajit.backends.contract import Backend, Geometry, LoadedKernel
from numbajit.config import Options
from numbajit.driver import devices
from numbajit.dtypes import DType
from numbajit.errors import Error, error, plural, user_facing
from numbajit.kernels.grids import GridKernel
from numbajit.request import Static, struct_code
from numbajit.runtime.compiling import turn
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import (
    ALIGNMENT,
    Buffer,
    FromSlot,
    Limit,
    Plan,
    Precompiled,
    Scalar,
    Step,
)
from numbajit.toolkit.reflection import CType
from numbajit.toolkit.units import TranslationUnit

_ONE_THREAD = Geometry((1, 1, 1), (1, 1, 1))


class SourceKernel(GridKernel):
    """Launch it as `k[grid, block](*args)`, `k[grid, block, stream, shared_mem](*args)` or
    `k(grid, block, args)`."""

    def __init__(self, module: Any, unit: TranslationUnit, name: str) -> None:
        super().__init__(lambda: None, Options())  # type: ignore[arg-type]
        self.__name__ = self.__qualname__ = name
        self.__doc__ = SourceKernel.__doc__
        self._module, self._unit = module, unit
        self._parameters = unit.parameters_of(name)
        self._loaded: dict[tuple[Backend, tuple[str, ...]], tuple[Artifact, LoadedKernel]] = {}

    def in_kernel(self) -> None:
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._module).kernel, (self._module, self.__name__)

    @user_facing
    def compile(self, /, *example_args: Any, arch: str | None = None) -> Compiled:
        """Check that it takes arguments like these, if any are given, and compile its module."""
        if example_args:
            operands = self._operands(None, self._bind(None, example_args, {}))
            self._step(operands.described, _ONE_THREAD, [])
        with turn(compiles=False):
            return self._unit.report(self.__name__, arch)

    def _bind(
        self, settings: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, ...]:
        if keywords:
            raise error(TypeError, f"{self.__name__} takes its arguments by position only.")
        if len(arguments) != len(self._parameters):
            takes = plural(len(self._parameters), "argument")
            listed = f": {', '.join(map(str, self._parameters))}" if self._parameters else ""
            raise error(
                TypeError, f"{self.__name__} takes {takes}{listed}. It got {len(arguments)}."
            )
        return tuple(map(_with_struct_as_bytes, arguments))

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        return [f"Argument {number + 1} of {self.__name__}" for number in range(count)]

    def _launch(self, settings: Any, named_stream: int | None, arguments: tuple[Any, ...]) -> Any:
        if self._operands(settings, arguments).device() == HOST or not devices.count():
            raise error(
                TypeError,
                f"{self.__name__} is CUDA C++ or PTX, which needs a GPU. Pass device arrays, such "
                "as those of jit.to_device.",
            )
        return super()._launch(settings, named_stream, arguments)

    def _plan(self, situation: Situation) -> Plan:
        plan = Plan(situation.slots)
        plan.steps.append(self._step(situation.operands, situation.settings, plan.limits))
        return plan

    def _step(self, operands: Sequence[Any], geometry: Geometry, limits: list[Limit]) -> Step:
        codes, values, written = [], [], set()
        subjects = self._subjects(None, len(operands))
        for parameter, operand, subject in zip(self._parameters, operands, subjects, strict=True):
            is_address = isinstance(operand, Buffer) or operand == Static(None)
            if parameter.is_pointer or (parameter.is_pointer is None and is_address):
                codes.append("Q")
                values.append(_address(parameter, operand, subject))
                if isinstance(operand, Buffer) and not parameter.is_const:
                    written.add(operand.slot)
            else:
                dtype, lanes = _lanes(parameter, operand, subject)
                parts = [part for lane in lanes for part in _parts(lane, dtype, subject, limits)]
                held = dtypes.of_kind("u", dtype.itemsize) if dtype.is_narrow_float else dtype.real
                codes.append(struct_code(held) * len(parts))
                values += parts

        def load(backend: Backend) -> tuple[Artifact, LoadedKernel]:
            with turn(compiles=False):
                if (key := (backend, tuple(codes))) not in self._loaded:
                    artifact = self._unit.artifact(self.__name__, backend.arch)
                    # The launcher expects a last parameter, which this kernel ignores.
                    program = backend.load(artifact, [*codes, "Q"], self.__name__)
                    self._loaded[key] = artifact, program
                return self._loaded[key]

        return Step(Precompiled(load, values, written), (), geometry)


class _Struct(NamedTuple):
    bytes: tuple[Any, ...]


def _with_struct_as_bytes(value: Any) -> Any:
    if isinstance(value, ctypes.Structure | ctypes.Union):
        return _Struct(tuple(bytes(value)))
    numpy = sys.modules.get("numpy")
    return _Struct(tuple(value.tobytes())) if numpy and isinstance(value, numpy.void) else value


def _mismatch(parameter: CType, operand: Any, subject: str, advice: str = "") -> Error:
    if isinstance(operand, Buffer):
        found = f"an array of {operand.dtype}"
    elif isinstance(operand, Scalar):
        python = {"b": "a bool", "i": "an int", "f": "a float", "c": "a complex number"}
        dtype = operand.spec.dtype
        found = python[dtype.kind] if operand.spec.weak else f"a {dtype} number"
    elif isinstance(operand, _Struct):
        found = f"a struct of {len(operand.bytes)} bytes"
    else:
        found = repr(operand.value) if isinstance(operand, Static) else f"{len(operand)} values"
    return error(TypeError, f"{subject} must be {parameter}, got {found}. {advice}".rstrip())


def _address(parameter: CType, array: Any, subject: str) -> FromSlot | int:
    if array == Static(None):
        return 0
    if not isinstance(array, Buffer):
        raise _mismatch(parameter, array, subject, "Pass a device array, or None for null.")
    if parameter.is_pointer and not parameter.holds_elements_of(array.dtype):
        raise _mismatch(parameter, array, subject, "Convert it, or view it as that type.")
    if array.spec(0).order != "C":
        message = f"{subject} is a strided view, and the kernel gets only its address."
        raise error(ValueError, f"{message} Pass a C-contiguous copy.")
    if array.size and array.remainder % min(parameter.alignment, ALIGNMENT):
        message = f"{subject} must start at a multiple of {parameter.alignment} bytes."
        raise error(ValueError, f"{message} Pass a copy of this slice.")
    if array.readonly and parameter.is_const is False:
        message = f"{subject} is read-only, but its parameter is not a pointer to const."
        raise error(ValueError, f"{message} Declare it const, or pass a writable array.")
    return FromSlot(array.slot)


def _lanes(parameter: CType, operand: Any, subject: str) -> tuple[DType, Sequence[Scalar]]:
    """The type to pass a value's numbers in, and those numbers."""
    dtype, count = parameter.dtype, parameter.lanes
    if isinstance(operand, _Struct) and count != 1 and len(operand.bytes) == parameter.size:
        return dtypes.uint8, operand.bytes
    lanes = operand if type(operand) is tuple else (operand,)
    if not lanes or not all(isinstance(lane, Scalar) for lane in lanes):
        advice = "Pass a Python number, such as float(x)." if count == 1 else ""
        raise _mismatch(parameter, operand, subject, advice)
    first = lanes[0].spec
    is_bits = isinstance(dtype, dtypes.Float8Type) and first.dtype.is_integer and not first.weak
    if dtype is None or is_bits:
        if len(lanes) == 1 and not first.weak and first.dtype.itemsize == parameter.size:
            return first.dtype, lanes
        advice = "Pass a NumPy scalar or a ctypes.Structure of that size."
        raise _mismatch(parameter, operand, subject, advice)
    if count == 2 and len(lanes) == 1 and first.dtype.kind == "c" and dtype.itemsize >= 4:
        dtype, count = dtypes.promote(dtype, dtypes.complex64) if dtype.kind == "f" else dtype, 1
    elif parameter.has_any_sign and first.dtype.is_half and parameter.size == 2:
        dtype = first.dtype  # PTX carries it as an integer
    elif parameter.has_any_sign and first.dtype.kind == "u":
        dtype = dtypes.of_kind("u", dtype.itemsize)
    if len(lanes) != count or any(dtypes.loses_kind(lane.spec.dtype, dtype) for lane in lanes):
        advice = "Pass a tuple." if count > 1 else "Convert it first."
        raise _mismatch(parameter, operand, subject, advice)
    return dtype, lanes


def _parts(number: Scalar, dtype: DType, subject: str, limits: list[Limit]) -> list[FromSlot | int]:
    given, convert = number.spec, None
    if dtype.kind == "c":
        imaginary = FromSlot(number.slot + 1) if given.dtype.kind == "c" else 0
        return [FromSlot(number.slot), imaginary]
    if dtype.is_narrow_float:
        convert = _BITS[dtype]
    elif dtype.is_integer and given.dtype.kind == "b":
        convert = int  # NumPy's bool is no index
    elif dtype.is_integer:
        always_fits = (
            dtype.itemsize >= 4 if given.small else all(map(dtype.holds, given.dtype.limits))
        )
        limits += [] if always_fits else [Limit(number.slot, dtype, subject)]
    return [FromSlot(number.slot, convert=convert)]


def _float16_bits(value: float) -> int:
    try:
        return int.from_bytes(struct.pack("<e", float(value)), "little")
    except OverflowError:
        return 0x7C00 if value > 0 else 0xFC00


def _bfloat16_bits(value: float) -> int:
    bits = int.from_bytes(ctypes.c_float(value), sys.byteorder)
    return 0x7FC0 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


_BITS: dict[DType, Callable[[float], int]] = {
    dtypes.float16: _float16_bits,
    dtypes.bfloat16: _bfloat16_bits,
    dtypes.float8_e4m3fn: dtypes.float8_e4m3fn.bits_of,
    dtypes.float8_e5m2: dtypes.float8_e5m2.bits_of,
}

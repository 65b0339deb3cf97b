"""Splits a call's arguments into what selects a plan and what is passed at run time."""

from __future__ import annotations

import enum
import inspect
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

from numbajit import dtypes
from numbajit.arrays import describe_place, view_of
from numbajit.arrays.libraries import seen_from_gpu
from numbajit.arrays.view import HOST, Library, View
from numbajit.errors import Error, error
from numbajit.primitives.base import Constexpr, DeviceFunction, Primitive
from numbajit.primitives.derivatives import HasOwnDerivative
from numbajit.primitives.records import Record, fields_of
from numbajit.request import SMALL, ScalarSpec, Static
from numbajit.runtime.plan import ALIGNMENT, Buffer, Packed, Scalar

_NONE, _SMALL_INTEGER = Static(None), ScalarSpec(dtypes.int64, weak=True, small=True)


class _Described(tuple[Any, ...]):
    """Described arguments. Unlike in a plain tuple, the classes of named tuples must match too."""

    classes: list[type]
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        same_classes = isinstance(other, _Described) and self.classes == other.classes
        return same_classes and super().__eq__(other)


class Operands:
    """A call's arguments. `described` has a `Buffer`, `Scalar`, `Static` or tuple for each."""

    def __init__(
        self, arguments: Sequence[Any], subjects: Sequence[str], fixed: frozenset[int]
    ) -> None:
        self.arguments = arguments
        self.values: list[Any] = []
        self.arrays: list[tuple[str, Library, View]] = []
        # The array objects themselves, in the order of `arrays`.
        self.given: list[Any] = []
        self._tuple_classes: list[type] = []
        self.described = _Described(
            static(value, subject) if position in fixed else self._add(value, subject)
            for position, (value, subject) in enumerate(zip(arguments, subjects, strict=True))
        )
        self.described.classes = self._tuple_classes
        if gpus := [view.device for _, _, view in self.arrays if view.device != HOST]:
            self.arrays = [(name, *seen_from_gpu(gpus[0], a, b)) for name, a, b in self.arrays]

    def _add(self, value: Any, subject: str) -> Any:
        slot = len(self.values)
        if value is None:
            return _NONE
        if isinstance(value, Record):
            if value._refusal:
                raise error(TypeError, f"{subject} {value._refusal}")
            return Packed(type(value), tuple([self._add(x, subject) for x in fields_of(value)]))
        if spec := scalar_spec(value, subject):
            self.values += (value.real, value.imag) if spec.dtype.kind == "c" else (value,)
            return Scalar(slot, spec)
        if dtype := _type_of_element(value):
            spec = ScalarSpec(dtype)
            self.values += memoryview(value.tobytes().ljust(8 * len(spec.carriers))).cast("q")
            return Scalar(slot, spec)
        if isinstance(value, tuple):
            kind = type(value) if hasattr(value, "_fields") else tuple
            self._tuple_classes.append(kind)
            part = f"An item of {_in_sentence(subject)}"
            # A named tuple's own constructor may convert or check its items.
            return tuple.__new__(kind, [self._add(item, part) for item in value])
        if found := view_of(value, subject, any_dtype=True):
            view = found[1]
            self.values.append(view.pointer)
            self.arrays.append((subject, *found))
            self.given.append(value)
            remainder = view.pointer % ALIGNMENT
            return Buffer(slot, view.dtype, view.shape, view.strides, remainder, view.readonly)
        if is_always_static(value):
            return Static(value)
        raise unsupported(value, subject)

    def device(self) -> int | None:
        """Where all the arrays are, or None if there are none."""
        if not self.arrays:
            return None
        first_subject, _, first = self.arrays[0]
        for subject, _, view in self.arrays[1:]:
            if view.device != first.device:
                fix = "Copy one to the other's GPU."
                if HOST in (view.device, first.device):
                    fix = "Move the host array with jit.to_device, or the other with jit.to_host."
                raise error(
                    ValueError,
                    f"{subject} is on {describe_place(view.device)}, but "
                    f"{_in_sentence(first_subject)} is on {describe_place(first.device)}. {fix}",
                )
        return first.device


def _type_of_element(value: Any) -> dtypes.DType | None:
    """The type of a NumPy scalar, which may be a time or an element of a structured array."""
    is_numpys = isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))
    return dtypes.find_element(value.dtype) if is_numpys else None


def _in_sentence(subject: str) -> str:
    return subject[0].lower() + subject[1:]


def constexpr_positions(function: FunctionType) -> frozenset[int]:
    def is_constexpr(annotation: Any) -> bool:
        if isinstance(annotation, str):  # under `from __future__ import annotations`
            name = annotation.partition("[")[0].rpartition(".")[2]
            return name == "Constexpr" or function.__globals__.get(name) is Constexpr
        return annotation is Constexpr

    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return frozenset(
        n for n, parameter in enumerate(parameters) if is_constexpr(parameter.annotation)
    )


def scalar_spec(value: Any, subject: str) -> ScalarSpec | None:
    if type(value) is int and 0 <= value < SMALL:
        return _SMALL_INTEGER
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
        return ScalarSpec(dtype) if (dtype := dtypes.find(value.dtype)) else None
    if not isinstance(value, (int, float, complex)):
        return None
    if isinstance(value, int) and not isinstance(value, bool):
        if dtypes.int64.holds(value):
            return ScalarSpec(dtypes.int64, weak=True, small=0 <= value < SMALL)
        if dtypes.uint64.holds(value):
            return ScalarSpec(dtypes.uint64)
        raise error(
            OverflowError, f"{subject} is {value}, which does not fit 64 bits. Pass a float."
        )
    dtype = next(dtype for kind, dtype in dtypes.OF_PYTHON.items() if isinstance(value, kind))
    return ScalarSpec(dtype, weak=True)


def is_always_static(value: Any) -> bool:
    """Whether a value could only be meant for compile time, so that it needs no annotation."""
    callables = FunctionType, BuiltinFunctionType, DeviceFunction, Primitive, HasOwnDerivative
    return (
        value is None
        or isinstance(value, callables)
        or (isinstance(value, enum.Enum) and not isinstance(value, int | float | complex))
        or (not isinstance(value, str) and bool(dtypes.find_element(value)))
    )


def static(value: Any, subject: str) -> Static:
    try:
        hash(fixed := Static(value))
        if view_of(value, subject) is None:
            return fixed
    except TypeError:
        pass
    raise error(
        TypeError,
        f"{subject} is Constexpr, so it must be a number, a tuple, a dtype, None or a function, "
        f"got {type(value).__name__}.",
    )


def unsupported(value: Any, subject: str) -> Error:
    advice = "Pass an array, a number or a tuple of them, or annotate the parameter jit.Constexpr."
    if getattr(value, "shape", None) == ():
        advice = f"Convert it to {dtypes.SUPPORTED}."
    elif isinstance(value, list | range) or hasattr(value, "__array__"):
        advice = "Convert it with np.asarray(...) first."
    kind = type(value).__name__
    return error(TypeError, f"{subject} has the type {kind}, which kernels cannot take. {advice}")

"""The launches that one run of a host function makes, as a plan for every call like it."""

from __future__ import annotations

import contextvars
import numbers
import operator
from collections.abc import Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays import view_of
from numbajit.cache.fingerprint import guards_of
from numbajit.cache.guards import Guard, all_hold
from numbajit.cute import pointers, shapes
from numbajit.cute.integers import Extent, is_static, multiple_of
from numbajit.cute.layouts import ComposedLayout, Layout
from numbajit.cute.numbers import HostNumbers, RunTimeNumber, not_constant
from numbajit.cute.pointers import HostMemory, Pointer
from numbajit.cute.shapes import Printable
from numbajit.cute.tensors import Tensor
from numbajit.errors import Location, caller, error
from numbajit.kernels import geometry
from numbajit.primitives.casts import ScalarType
from numbajit.primitives.records import Record, fields_of
from numbajit.request import Static
from numbajit.runtime import operands
from numbajit.runtime.plan import ALIGNMENT, Given, Mapped, Packed, Step

RECORDING: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("cute", default=None)
_OFFSETS = "stride", "offset", "origin"


class Stream:
    """What a host function holds in place of the stream that it is given."""

    def __repr__(self) -> str:
        return "<this call's stream>"


class Recording:
    def __init__(self, name: str, values: Sequence[Any]) -> None:
        self.name = name
        self.numbers = HostNumbers(name, values)
        self.steps: list[Step] = []
        self.stream: Stream | None = None
        self.guards: tuple[Guard, ...] = ()
        # What the body has assigned to a method's `self`.
        self.assignments: list[Any] = []
        # What each kernel's constants were when it was launched, and where that was.
        self._constants: list[tuple[str, tuple[Guard, ...], tuple[Location, ...]]] = []

    def launch(
        self, kernel: Any, arguments: Sequence[Any], sizes: tuple[Any, ...], stream: Any
    ) -> None:
        """Record a launch. `sizes` has the grid, the block, the shared bytes and the cluster."""
        if stream is not self.stream:
            advice = f"Give {self.name} a parameter for it, and pass that on."
            if self.stream:
                advice = f"All the launches of a call go to its one stream: pass on {self.name}'s."
            raise error(ValueError, f"This launch has stream={stream!r}. {advice}")
        subjects = kernel._subjects(None, len(arguments))
        lowered = tuple(
            _fixed(value, subject) if position in kernel._fixed else self._top(value, subject)
            for position, (value, subject) in enumerate(zip(arguments, subjects, strict=True))
        )
        *dimensions, cluster = (shapes.mapped(_settled, size) for size in sizes)
        launch = geometry.checked(*dimensions)
        cluster = geometry.checked_cluster(cluster, launch.grid)
        self.steps.append(Step(kernel, lowered, launch, cluster=cluster))
        self._constants.append((kernel.__name__, guards_of((kernel.py_func, lowered)), caller()))

    def require_unchanged(self) -> None:
        """Kernels compile once the body has ended, so they would see only the last values."""
        for name, guards, place in self._constants:
            if not all_hold(guards):
                raise error(
                    ValueError,
                    f"{name}, or a function passed to it, reads a variable that {self.name} "
                    "changes after this launch. Pass its value as an argument, or bind it as a "
                    "default: lambda v, k=k: ...",
                    place,
                )

    def _top(self, value: Any, subject: str) -> Any:
        return self._lowered(Extent(value) if is_static(value) else value, subject, 1)

    def _lowered(self, value: Any, subject: str, most: int) -> Any:
        """A step's argument. Kernels are told what divides an integer, if it is at most `most`."""
        if type(value) is RunTimeNumber:
            return self.numbers.operand(value, subject)
        if type(value) is Static:
            return value
        if is_static(value):
            return Static(value)
        if isinstance(value, Mapped):
            return value
        if spec := operands.scalar_spec(value, subject):
            if type(value) is Extent:
                return Given(int(value), spec._replace(multiple=multiple_of(value, most)))
            return Given(value, spec)
        if isinstance(value, tuple | list):
            kind: Any = type(value) if hasattr(value, "_fields") else tuple
            return tuple.__new__(kind, [self._lowered(item, subject, most) for item in value])
        if isinstance(value, Record):
            return self._packed(value, subject, most)
        if isinstance(value, HostMemory) and value.recording is self:
            return pointers.flat(value.buffer)
        if operands.is_always_static(value):
            return Static(value)
        if isinstance(value, HostMemory) or view_of(value, subject):
            raise error(
                TypeError,
                f"{subject} is an array that {self.name} was not given, so later calls could not "
                f"find it. Pass it to {self.name} as an argument.",
            )
        raise operands.unsupported(value, subject)

    def _packed(self, record: Record, subject: str, most: int) -> Packed:
        if isinstance(record, Tensor):  # each divisor that cannot widen an access would compile
            is_data = isinstance(record.iterator, Pointer)
            most = ALIGNMENT // dtypes.resolve(record.element_type).itemsize if is_data else 1
        elif most == 1 and isinstance(record, Layout | ComposedLayout | Pointer):
            most = ALIGNMENT

        def field(name: str, value: Any) -> Any:
            if isinstance(record, Printable) and isinstance(value, str):
                return Static(value)
            is_offset = name in _OFFSETS or isinstance(value, Record)
            return self._lowered(value, subject, most if is_offset else 1)

        return Packed(type(record), tuple(map(field, record._fields, fields_of(record))))


def _settled(size: Any) -> Any:
    is_integer = type(size) is RunTimeNumber and isinstance(size, numbers.Integral)
    return operator.index(size) if is_integer else size


def _fixed(value: Any, subject: str) -> Static:
    for leaf in shapes.leaves(value):
        if type(leaf) is RunTimeNumber:
            raise not_constant(subject)
        if isinstance(leaf, Tensor) and isinstance(leaf.iterator, Pointer):
            raise error(TypeError, f"{subject} is Constexpr, so it cannot be a tensor.")
        if getattr(leaf, "_is_tma", False) is True:
            raise error(TypeError, f"{subject} is Constexpr, so it cannot be a TMA atom.")
    return operands.static(value, subject)


def as_annotated(value: Any, annotation: Any, subject: str) -> Any:
    """Check an argument against its parameter's annotation, and convert a number to that."""
    wanted: Any = {Layout: (Layout, ComposedLayout), Tensor: Tensor}.get(annotation)
    if annotation is int:
        wanted = numbers.Integral
    elif annotation is float or isinstance(annotation, ScalarType):
        is_whole = annotation is not float and dtypes.resolve(annotation).is_integer
        wanted = numbers.Integral if is_whole else numbers.Number
        wanted = numbers.Real if annotation is float else wanted
    if wanted is None or value is None:
        return value
    is_flag = value.__class__.__name__ == "bool" and annotation not in (Layout, Tensor)
    name = getattr(annotation, "__name__", None) or annotation.name
    if not (isinstance(value, wanted) or is_flag):
        message = f"{subject} is annotated {name}, but is of the type {value.__class__.__name__}."
        raise error(TypeError, message)
    if annotation in (Layout, Tensor) or value.__class__ in (
        annotation,
        Extent if annotation is int else None,
    ):
        return value
    try:
        if type(value) is RunTimeNumber:
            return value._numbers.compute(annotation, value)
        return annotation(value)
    except OverflowError:
        message = f"{subject} is {value}, which does not fit its annotation, {name}."
        raise error(OverflowError, message) from None

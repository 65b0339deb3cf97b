"""The gradients of the libraries' own calls. A rule is ordinary array code on stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbajit.errors import Error, Location
from numbajit.tracing.capture.called import Called, Place, filled
from numbajit.tracing.capture.history import no_gradient
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import ArrayTracer
from numbajit.tracing.graph import Node
from numbajit.tracing.ops import operations, reductions, shaping


class LibraryCall:
    """A call as it was made, with stand-ins that must not be written."""

    def __init__(
        self,
        trace: Trace,
        node: Node,
        value_of: Callable[[Node], Node],
        wanted: Sequence[bool],
        locations: Sequence[Location],
    ) -> None:
        called: Called = node.attribute
        self.trace, self.name, self.function = trace, called.name, called.function
        self.module, self._locations = trace.dialect.module_name, locations
        if called.obstacle:
            raise self.refusal(f"{self.name} {called.obstacle}, and so has no derivative.")
        self.operands = [_stand_in(trace, value_of(each)) for each in node.operands]
        self._wanted = [x for x, wants in zip(self.operands, wanted, strict=True) if wants]
        results = [_stand_in(trace, value_of(each)) for each in called.results]
        self.args, self.kwargs = filled(called.given, lambda at: _placed(self.operands, at))
        self.result = filled(called.returned, lambda at: _placed(results, at))

    @property
    def xp(self) -> Any:
        return self.trace.dialect.module

    def wants(self, argument: Any) -> bool:
        return any(argument is each for each in self._wanted)

    def refusal(self, reason: str) -> Error:
        advice = "Give the code around it a jit.custom_vjp."
        return no_gradient(f"{reason} {advice}", self._locations)


# It gets a cotangent for each float array of the result, and gives arguments with their own.
LibraryRule = Callable[[LibraryCall, Any], Iterable[tuple[Any, Any]]]
# By the name of a library's module.
LIBRARY_RULES: dict[str, LibraryRule] = {}


def _stand_in(trace: Trace, node: Node) -> Any:
    if node.kind == "scalar":
        return trace.number_class(trace, node.attribute)
    return trace.array_for(node)


def _placed(values: list[Any], place: Place) -> Any:
    if place.is_scalar:
        values[place.number]._is_scalar = True
    return values[place.number]


def cotangents_of(
    call: LibraryCall, called: Called, given: dict[int, ArrayTracer]
) -> list[tuple[int, ArrayTracer]]:
    """The cotangents of a call's operands, by their positions, from those of its results."""
    trace = call.trace

    def cotangent(place: Place) -> Any:
        result = called.results[place.number]
        if result.dtype is None or result.dtype.kind != "f":
            return None
        if (found := given.get(place.number)) is None:
            return operations.filled(trace, result.shape, result.dtype, 0, None)
        is_alike = found._dtype is result.dtype
        return found if is_alike else operations.converted(trace, found, result.dtype, None)

    if not (found := LIBRARY_RULES.get(call.module)):
        raise call.refusal(f"{call.name} has no derivative.")
    pairs = list(found(call, filled(called.returned, cotangent)))
    if not all(any(x is each for x, _ in pairs) for each in call.operands if call.wants(each)):
        raise call.refusal(f"{call.name} has no derivative for this argument.")
    return [
        (position, _summed_to(trace, trace.own(gradient), operand._shape))
        for argument, gradient in pairs
        for position, operand in enumerate(call.operands)
        if operand is argument and gradient is not None and call.wants(operand)
    ]


def _summed_to(trace: Trace, x: ArrayTracer, shape: tuple[int, ...]) -> ArrayTracer:
    if x._shape == shape:
        return x
    x = shaping.broadcast(trace, x, operations.broadcast_shapes(x._shape, shape))
    padded = (1,) * (len(x._shape) - len(shape)) + shape
    if not x._layout.size:
        return operations.filled(trace, shape, x._dtype, 0, None)
    if axes := [axis for axis, n in enumerate(x._shape) if n != padded[axis]]:
        x = reductions.reduced(trace, "sum", x, axes, keepdims=True)
    return shaping.reshaped(trace, x, shape)

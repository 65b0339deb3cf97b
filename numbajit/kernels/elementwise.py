"""`elementwise`: the function computes one element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from numbajit.artifact import Compiled
from numbajit.errors import caller, error
from numbajit.kernels import geometry
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import MappedCall, result_types
from numbajit.kernels.signature import typed
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Plan
from numbajit.schedules.indexing import FIXED
from numbajit.schedules.program_builder import ProgramBuilder

_PLAIN_CALL = 0, None
_SEQUENCES = tuple, list


class Elementwise(MappedKernel):
    """A function of arrays, like a ufunc. Kernels can call it on numbers."""

    def __init__(self, function: FunctionType, signature: str | None = None) -> None:
        super().__init__(function, signature)
        if self._signature:
            self._mapper = typed(function, self._signature, self._fixed, casts_outputs=True)

    def __call__(
        self, /, *inputs: Any, out: Any = None, size: Any = None, stream: Any = None, **unknown: Any
    ) -> Any:
        """Apply it to each element. `size` gives the shape when no input is broadcast."""
        if unknown:
            message = (
                f"{self.__name__} got {next(iter(unknown))}=, but takes only out=, size= and "
                "stream= by keyword. Pass its inputs by position."
            )
            raise error(TypeError, message, caller())
        if out is None and size is None and stream is None:
            return self._call(_PLAIN_CALL, None, *inputs)
        if stream is None and out is not None and not isinstance(out, _SEQUENCES):
            self._call((1, size), None, *inputs, out)
            return out
        return self._run((size,), inputs, out, stream)

    def compile(
        self, *example_args: Any, arch: str | None = None, out: Any = None, size: Any = None
    ) -> Compiled:
        """Compile for arguments like these. With `arch`, such as "sm_90", no GPU is needed."""
        outs = self._outs(out)
        return self._compile((len(outs), size), example_args + outs, {}, arch)

    def in_kernel(self) -> FunctionType:
        return self._mapper

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return (self._signature_text,)

    def _count_advice(self, given: int) -> str:
        return " Pass an output as out=." if given > self._counts[0] else ""

    def _validated(self, settings: Any) -> tuple[int, tuple[int, ...] | None]:
        outs, size = settings
        if size is not None and min(size := geometry.integers("size", size), default=0) < 0:
            raise error(ValueError, f"size must not be negative, got {settings[1]}.")
        return outs, size

    def _plan(self, situation: Situation) -> Plan:
        call, builder = self._mapped_call(situation, raw_is_writable=True), ProgramBuilder()
        types, call.planner.plan.returns_tuple = result_types(call.inference, self.__name__)
        shape = self._shape(call, situation.settings[1])
        axes = tuple(range(len(shape)))
        targets = call.targets(types, shape, shape, axes)
        program = builder.build(
            call.mapped(builder, self._positions(situation.settings, shape, axes))
        )
        call.planner.add(program, call.inference.operations, (), list(builder.sources), targets)
        return call.planner.plan

    def _shape(self, call: MappedCall, size: tuple[int, ...] | None) -> tuple[int, ...]:
        if size is not None:
            if call.broadcast_shape(("size", size)) != size:
                raise error(
                    ValueError, f"The inputs have shape {call.broadcast_shape()}, not size={size}."
                )
            return size
        shape = call.broadcast_shape()
        if call.outs and isinstance(out := call.outs[0], Buffer):
            # As in NumPy, the inputs may broadcast up to the output, but not the reverse.
            pairs = zip(reversed(shape or ()), reversed(out.shape), strict=False)
            if len(shape or ()) <= len(out.shape) and all(
                ours in (1, theirs) for ours, theirs in pairs
            ):
                return out.shape
        if shape is None and any(
            kind == FIXED and isinstance(value, Buffer) for value, kind in call.inputs
        ):
            raise error(
                ValueError,
                f"Every array given to {self.__name__} is raw. Give size= or out= for the shape.",
            )
        return shape or ()


@overload
def elementwise(signature: Callable[..., Any], /) -> Elementwise: ...
@overload
def elementwise(signature: str | None = None) -> Callable[[Callable[..., Any]], Elementwise]: ...
def elementwise(signature: Any = None) -> Any:
    """Make an array function, with NumPy's broadcasting, from a function of single elements.

    A signature such as `'T x, T y -> T'` casts the inputs and outputs; without one, the types are
    inferred. `raw T x` passes a whole array, and `index()` gives the element's flat index.
    """
    if callable(signature):
        return Elementwise(signature)
    return functools.partial(Elementwise, signature=signature)

"""`reduction`: the function maps each element, `op` combines them, and `post` finishes."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from numbajit.arrays.strided import Shape
from numbajit.artifact import Compiled
from numbajit.errors import AxisError, Location, caller, error, plural
from numbajit.kernels import geometry, parameters
from numbajit.kernels import signature as signatures
from numbajit.kernels.combining import Combining, ReductionTypes
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import MappedCall, result_types
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan
from numbajit.schedules.program_builder import ProgramBuilder


class _Default(str):
    """The default `op`, which equals "sum" but can be told from one that was given."""


DEFAULT_OP = _Default("sum")


class CombiningKernel(MappedKernel):
    """What `reduction` and `scan` share: their decorators' arguments, and their types."""

    _verb = "reduce"

    def __init__(
        self,
        function: FunctionType,
        signature: str | None = None,
        identity: Any = None,
        op: Any = DEFAULT_OP,
        post: Any = None,
    ) -> None:
        inputs = None if signature is None else len(signatures.parse(signature).inputs)
        is_combiner = (
            inputs == 1
            and isinstance(function, FunctionType)
            and parameters.positional_counts(function)[0] == 2
        )
        super().__init__(function, signature, maps=not is_combiner)
        self._given = signature, identity, op, post
        if is_combiner and not isinstance(op, _Default):
            message = f"{self.__name__} takes two values, so it is the combiner. Leave out op=."
            raise error(TypeError, message, caller())
        self._combining = Combining(function if is_combiner else op, identity, post)
        if self._signature:
            self._mapper = signatures.typed(
                self._mapper, self._signature, self._fixed, casts_outputs=False
            )

    def in_kernel(self) -> None:
        return None

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self._given

    def _count_advice(self, given: int) -> str:
        if given > self._counts[0]:
            return " Pass an axis as axis=, and an output as out=."
        if (given, self._counts[0], self._signature) == (1, 2, None):
            return " If it combines two values, give it a signature such as 'T x -> T'."
        return ""

    def _types(self, call: MappedCall) -> ReductionTypes:
        return self._combining.types(call)

    def _shape(self, call: MappedCall) -> Shape:
        if (shape := call.broadcast_shape()) is None:
            raise error(
                TypeError,
                f"{self.__name__} needs an array to {self._verb}, but got only numbers or raw "
                "arrays.",
            )
        return shape


class Reduction(CombiningKernel):
    """A function that maps the elements of arrays, and combines them along some axes."""

    def __call__(
        self,
        *inputs: Any,
        axis: Any = None,
        keepdims: bool = False,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """Reduce the broadcast inputs along `axis`: an integer, a tuple, or None for all."""
        if out is None and stream is None:
            return self._call((0, axis, keepdims), None, *inputs)
        return self._run((axis, keepdims), inputs, out, stream)

    def compile(
        self,
        *example_args: Any,
        arch: str | None = None,
        axis: Any = None,
        keepdims: bool = False,
        out: Any = None,
    ) -> Compiled:
        """Compile the first pass for arguments like these. With `arch`, no GPU is needed."""
        outs = self._outs(out)
        return self._compile((len(outs), axis, keepdims), example_args + outs, {}, arch)

    def _validated(self, settings: Any) -> tuple[int, Shape | None, bool]:
        outs, axis, keepdims = settings
        keeps = truth("keepdims", keepdims)
        return outs, None if axis is None else geometry.integers("axis", axis), keeps

    def _plan(self, situation: Situation) -> Plan:
        axis, keepdims = situation.settings[1:3]
        call, builder = self._mapped_call(situation), ProgramBuilder()
        shape = self._shape(call)
        reduced = reduced_axes(axis, len(shape))
        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        types, combining = self._types(call), self._combining
        shown = range(len(shape)) if keepdims else kept
        result_shape = tuple(1 if axis in reduced else shape[axis] for axis in shown)
        targets = call.targets(types.outputs, shape, result_shape, shown)

        def finished(totals: list[int]) -> list[int]:
            post = combining.post(types)
            return [builder.call(post, totals, *output) for output in enumerate(types.outputs)]

        if all(shape[axis] for axis in reduced):
            items = call.mapped(builder, self._positions(situation.settings, shape, reduced))
            given, totals = result_types(call.inference, call.name)[0], []
            for combiner, part in combining.combiners(types):
                totals += builder.reduce(combiner, items[part], given[part])
            program = builder.build((), finished(totals))
            targets = [target.laid_out(target.layout.spread(shape, kept)) for target in targets]
        else:
            identity = map(builder.constant, combining.value_of_nothing(call.name, types))
            program = builder.build(finished(list(map(builder.assigned, identity, types.totals))))
            reduced = ()
        call.planner.add(program, call.inference.operations, reduced, [*builder.sources], targets)
        call.planner.plan.returns_tuple = types.returns_tuple
        return call.planner.plan


def truth(name: str, value: Any, where: tuple[Location, ...] = ()) -> bool:
    if not isinstance(value, numbers.Integral) and type(value).__name__ != "bool":
        raise error(TypeError, f"{name} must be True or False, got {value!r}.", where)
    return bool(value)


def reduced_axes(axis: Shape | None, ndim: int) -> Shape:
    if axis is None:
        return tuple(range(ndim))
    for each in axis:
        if not -ndim <= each < ndim:
            fix = f"Use {-ndim} to {ndim - 1}." if ndim else "Leave it out."
            raise error(
                AxisError,
                f"axis {each} is out of range for inputs with {plural(ndim, 'dimension')}. {fix}",
            )
    axes = tuple(sorted({each % ndim for each in axis}))
    if len(axes) < len(axis):
        raise error(ValueError, f"axis={axis} names an axis twice. Name each once.")
    return axes


@overload
def reduction(
    signature: Callable[..., Any], /, identity: Any = None, *, op: Any = "sum", post: Any = None
) -> Reduction: ...
@overload
def reduction(
    signature: str | None = None, identity: Any = None, *, op: Any = "sum", post: Any = None
) -> Callable[[Callable[..., Any]], Reduction]: ...
def reduction(
    signature: Any = None, identity: Any = None, *, op: Any = DEFAULT_OP, post: Any = None
) -> Any:
    """Make a reduction from a function that maps each element.

    `op` is "sum", "prod", "min", "max", or an associative and commutative function of two values.
    `post` takes each final value. `identity` is the result of reducing nothing. Under a one-input
    signature, a function of two parameters is itself the `op`.
    """
    if callable(signature):
        return Reduction(signature, None, identity, op, post)
    return functools.partial(Reduction, signature=signature, identity=identity, op=op, post=post)

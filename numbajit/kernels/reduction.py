"""`reduction`: the function maps each element, `op` combines them, and `post` finishes."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from numbajit.arrays.view import contiguous_strides
from numbajit.artifact import Compiled
from numbajit.errors import AxisError, caller, error, plural
from numbajit.kernels import geometry, parameters
from numbajit.kernels import signature as signatures
from numbajit.kernels.broadcasting import Shape, dimensions_of, memory_order
from numbajit.kernels.combining import Combining
from numbajit.kernels.mapped import MappedKernel
from numbajit.kernels.mapped_call import Call
from numbajit.request import Static
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan
from numbajit.schedules import reduction_plan
from numbajit.schedules.accumulating import Reducer, converted, results
from numbajit.schedules.indexing import FIXED, SCALAR, Body
from numbajit.schedules.loop_nest import Operand


class _Default(str):
    """Equal to "sum", but can be told from an `op` that was given."""


_SUM = _Default("sum")


def _of_nothing(reducer: Reducer, identity: tuple[Any, ...]) -> Any:
    return results(reducer, converted(identity, reducer.types))


class Reduction(MappedKernel):
    """A function that maps the elements of arrays, and combines them along some axes."""

    def __init__(
        self,
        function: FunctionType,
        signature: str | None = None,
        identity: Any = None,
        op: Any = _SUM,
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

    def _validated(self, settings: Any) -> tuple[int, Shape | None, bool]:
        outs, axis, keepdims = settings
        if not isinstance(keepdims, numbers.Integral) and type(keepdims).__name__ != "bool":
            raise error(TypeError, f"keepdims must be True or False, got {keepdims!r}.")
        return outs, None if axis is None else geometry.integers("axis", axis), bool(keepdims)

    def _reducer(self, call: Call) -> tuple[Reducer, bool]:
        return self._combining.reducer(call)

    def _shape(self, call: Call) -> Shape:
        if (shape := call.broadcast_shape()) is None:
            raise error(
                TypeError,
                f"{self.__name__} needs an array to reduce, but got only numbers or raw arrays.",
            )
        return shape

    def _plan(self, situation: Situation) -> Plan:
        axis, keepdims = situation.settings[1:3]
        call = Call(self, situation, self._mapper, raw_is_writable=False)
        shape = self._shape(call)
        reduced = reduced_axes(axis, len(shape))
        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        reducer, returns_tuple = self._reducer(call)
        counting = dict(
            zip(reduced, contiguous_strides([shape[axis] for axis in reduced]), strict=True)
        )
        steps = tuple(counting.get(axis, 0) for axis in range(len(shape)))
        operands, strides = call.sources(shape, *self._numbering(situation.settings, steps))

        shown = range(len(shape)) if keepdims else kept
        result_shape = tuple(1 if axis in reduced else shape[axis] for axis in shown)
        layouts = [
            tuple(each[axis] for axis in shown)
            for each, o in zip(strides, operands, strict=True)
            if o.kind == SCALAR
        ]
        targets = call.targets(
            reducer.outputs or (),
            result_shape,
            memory_order(result_shape, layouts),
            lambda *_: False,
        )

        if not all(shape[axis] for axis in reduced):
            start = (
                Operand(reducer._replace(map=None), FIXED),
                Operand(Static(self._combining.value_of_nothing(call.name, reducer)), FIXED),
            )
            call.add_elementwise(
                Body(_of_nothing, False),
                result_shape,
                list(start),
                [(0,) * len(shown)] * 2,
                targets,
            )
        elif all(shape):
            for target in targets:
                by_axis = dict(zip(shown, target.strides, strict=True))
                strides.append(
                    tuple(by_axis[axis] if axis in kept else 0 for axis in range(len(shape)))
                )
            dimensions = dimensions_of(shape, strides)
            groups = [dimensions[axis] for axis in kept], [dimensions[axis] for axis in reduced]
            machine = situation.has_warps, call.inference.operations
            for step in reduction_plan.steps(
                reducer, *groups, operands, targets, call.plan, *machine
            ):
                call.add(step)
        return call.finished(returns_tuple)


def reduced_axes(axis: Shape | None, ndim: int) -> list[int]:
    if axis is None:
        return list(range(ndim))
    for each in axis:
        if not -ndim <= each < ndim:
            fix = f"Use {-ndim} to {ndim - 1}." if ndim else "Leave it out."
            raise error(
                AxisError,
                f"axis {each} is out of range for inputs with {plural(ndim, 'dimension')}. {fix}",
            )
    axes = sorted({each % ndim for each in axis})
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
    signature: Any = None, identity: Any = None, *, op: Any = _SUM, post: Any = None
) -> Any:
    """Make a reduction from a function that maps each element.

    `op` is "sum", "prod", "min", "max", or an associative and commutative function of two values.
    `post` takes each final value. `identity` is the result of reducing nothing. Under a one-input
    signature, a function of two parameters is itself the `op`.
    """
    if callable(signature):
        return Reduction(signature, None, identity, op, post)
    return functools.partial(Reduction, signature=signature, identity=identity, op=op, post=post)

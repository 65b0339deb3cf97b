"""`reduction`: the function maps each element, `op` combines them, and `post` finishes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from numbajit import dtypes
from numbajit.arrays.view import contiguous_strides
from numbajit.artifact import Compiled, Static
from numbajit.dtypes import DType
from numbajit.errors import AxisError, caller, error
from numbajit.kernels import geometry
from numbajit.kernels import signature as signatures
from numbajit.kernels.mapped import (
    Call,
    MappedKernel,
    Shape,
    dimensions_of,
    memory_order,
    positional_counts,
    result_types,
    stand_in,
)
from numbajit.kernels.schedules import passes
from numbajit.kernels.schedules.accumulating import Reducer, converted, results
from numbajit.kernels.schedules.space import Operand
from numbajit.kernels.schedules.walking import FIXED, SCALAR, Body
from numbajit.kernels.signature import as_tuple
from numbajit.primitives import math as primitives
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan

_NAMED_OPS: dict[str, Any] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": primitives.min,
    "max": primitives.max,
}


class _Default(str):
    """Equal to "sum", but can be told from an `op` that was given."""


_SUM = _Default("sum")


def _neutral(op: str, dtype: DType) -> Any:
    if op in ("sum", "prod"):
        return int(op == "prod")
    least, greatest = dtype.limits if dtype.kind in "biu" else (-math.inf, math.inf)
    return greatest if op == "min" else least


def _summed_as(dtype: DType) -> DType:
    """The type of `np.sum`'s result."""
    return {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}.get(dtype.kind, dtype)


def _call(function: Any, *values: Any) -> Any:
    return function(*values)


def _of_nothing(reducer: Reducer, identity: tuple[Any, ...]) -> Any:
    return results(reducer, converted(identity, reducer.types))


class Reduction(MappedKernel):
    """`f(*inputs, axis=None, keepdims=False, out=None, stream=None)`"""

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
            and positional_counts(function)[0] == 2
        )
        super().__init__(function, signature, maps=not is_combiner)
        self._given = signature, identity, op, post
        if is_combiner and not isinstance(op, _Default):
            message = f"{self.__name__} takes two values, so it is the combiner. Leave out op=."
            raise error(TypeError, message, caller())
        self._op, self._post = function if is_combiner else op, post
        if not (callable(self._op) or (isinstance(op, str) and op in _NAMED_OPS)):
            raise error(
                ValueError,
                f"op must be 'sum', 'prod', 'min', 'max' or a function, got {op!r}.",
                caller(),
            )
        if post is not None and not callable(post):
            raise error(
                TypeError, f"post must be a function of the reduced value, got {post!r}.", caller()
            )
        self._identity = (
            None if identity is None else tuple(map(_python_number, as_tuple(identity)))
        )
        if self._op in ("sum", "prod"):
            self._check_neutral([dtypes.int64] * len(self._identity or ()))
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
        if out is None and stream is None:
            return self._call((0, axis, keepdims), None, *inputs)
        return self._run((axis, keepdims), inputs, out, stream)

    def compile(
        self, *example_args: Any, arch: str | None = None, axis: Any = None, keepdims: bool = False
    ) -> Compiled:
        """Compile the first pass for arguments like these. With `arch`, no GPU is needed."""
        return self._compile((0, axis, keepdims), example_args, {}, arch)

    def in_kernel(self) -> None:
        return None

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return self._given

    def _validated(self, settings: Any) -> tuple[int, Shape | None, bool]:
        outs, axis, keepdims = settings
        return outs, None if axis is None else geometry.integers("axis", axis), bool(keepdims)

    def _plan(self, situation: Situation) -> Plan:
        _, axis, keepdims = situation.settings
        call = Call(self, situation, self._mapper, raw_is_writable=False)
        if (shape := call.broadcast_shape()) is None:
            raise error(
                TypeError,
                f"{self.__name__} needs an array to reduce, but got only numbers or raw arrays.",
            )
        reduced = _axes(axis, len(shape))
        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        reducer, returns_tuple = self._reducer(call)
        counting = dict(
            zip(reduced, contiguous_strides([shape[axis] for axis in reduced]), strict=True)
        )
        operands, strides = call.sources(
            shape, tuple(counting.get(axis, 0) for axis in range(len(shape)))
        )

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
                Operand(Static(self._value_of_nothing(reducer)), FIXED),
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
            for step in passes.steps(
                reducer, *groups, operands, targets, call.plan, situation.has_warps
            ):
                call.add(step)
        return call.finished(returns_tuple)

    def _reducer(self, call: Call) -> tuple[Reducer, bool]:
        """The types at each stage, and whether the call returns a tuple."""
        mapped, is_tuple = result_types(call.inference, self.__name__)
        if self._identity and len(self._identity) not in (1, len(mapped)):
            raise error(
                ValueError,
                f"The identity has {len(self._identity)} items, but the values have {len(mapped)}.",
            )

        def returned(function: Any, name: str, *types: list[DType]) -> tuple[list[DType], bool]:
            values = (
                tuple(map(stand_in, each)) if is_tuple else stand_in(each[0]) for each in types
            )
            return result_types(call.situation.infer(_call, (function, *values)), name)

        types, adds = mapped, self._op in ("sum", "prod")
        if adds:
            types = list(map(_summed_as, mapped))
        elif isinstance(self._op, str):
            self._check_neutral(types)
        else:
            while True:
                combined, as_tuple_too = returned(self._op, "op", types, types)
                if (len(combined), as_tuple_too) != (len(types), is_tuple):
                    raise error(
                        TypeError, "op must return a value like each of the two that it takes."
                    )
                if (wider := list(map(dtypes.promote, types, combined))) == types:
                    break
                types = wider
        outputs, returns_tuple = (
            returned(self._post, "post", types) if self._post else (types, is_tuple)
        )
        if self._signature:
            outputs = list(
                signatures.output_types(self._signature, call.input_types, outputs, self.__name__)
            )
            returns_tuple = len(outputs) > 1
        if adds:
            asked = outputs if self._signature and len(outputs) == len(types) else types
            types = [
                wide if dtypes.promote(own, wide) is wide else own
                for own, wide in zip(types, asked, strict=True)
            ]
            types = [dtypes.float32 if dtype.is_half else dtype for dtype in types]
        op, neutral = self._op, None
        if isinstance(op, str):
            op, neutral = _NAMED_OPS[op], Static(tuple(_neutral(op, dtype) for dtype in types))
        return Reducer(
            call.body, op, neutral, tuple(types), is_tuple, self._post, tuple(outputs)
        ), returns_tuple

    def _check_neutral(self, types: list[DType]) -> None:
        identity = self._identity or ()
        for value, dtype in zip(
            identity * (len(types) if len(identity) == 1 else 1), types, strict=False
        ):
            neutral = _neutral(self._op, dtype)
            beyond = {"min": operator.gt, "max": operator.lt}.get(self._op)
            if value != neutral and not (beyond and beyond(value, neutral)):
                raise error(
                    ValueError,
                    f"identity={value} is not neutral for op='{self._op}', so it would change the "
                    f"result. Use {neutral}, or leave it out.",
                    caller(),
                )

    def _value_of_nothing(self, reducer: Reducer) -> tuple[Any, ...]:
        if self._identity is None and self._op not in ("sum", "prod"):
            raise error(
                ValueError,
                f"{self.__name__} has no identity, so it cannot reduce an axis of length 0. Give it identity=.",
            )
        if reducer.neutral is not None:
            return tuple(reducer.neutral.value)
        assert self._identity is not None
        return self._identity * (len(reducer.types) // len(self._identity))


def _python_number(value: Any) -> Any:
    number = value.item() if hasattr(value, "item") else value
    if type(number) not in dtypes.OF_PYTHON:
        raise error(
            TypeError, f"identity must be a number or a tuple of numbers, got {value!r}.", caller()
        )
    return number


def _axes(axis: Shape | None, ndim: int) -> list[int]:
    if axis is None:
        return list(range(ndim))
    for each in axis:
        if not -ndim <= each < ndim:
            raise error(
                AxisError, f"axis {each} is out of range for inputs with {ndim} dimensions."
            )
    axes = sorted({each % ndim for each in axis})
    if len(axes) < len(axis):
        raise error(ValueError, f"axis={axis} names an axis twice.")
    return axes


@overload
def reduction(signature: Callable[..., Any], /) -> Reduction: ...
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

"""One call of `elementwise` or `reduction`, as it is planned: its types, inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout, memory_order
from numbajit.artifact import Inference
from numbajit.dtypes import DType
from numbajit.errors import error, plural
from numbajit.kernels import outputs
from numbajit.kernels import signature as signatures
from numbajit.primitives.internal import advance, call_with
from numbajit.request import ScalarSpec, Static
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Limit, Scalar
from numbajit.schedules import batch
from numbajit.schedules.indexing import FIXED, INDEX, SCALAR
from numbajit.schedules.loop_nest import Operand, operand_of
from numbajit.schedules.program import Callee
from numbajit.schedules.program_builder import ProgramBuilder


def _at_index(function: Any, index: Any, *values: Any) -> Any:
    return call_with("index", int(index), function, values)


class MappedCall:
    """A mapped kernel's arguments, checked and typed, with the planner for their launches."""

    def __init__(
        self,
        name: str,
        function: Any,
        signature: signatures.TypeSignature | None,
        subjects: Sequence[str],
        fixed: frozenset[int],
        situation: Situation,
        raw_is_writable: bool,
    ) -> None:
        """`subjects` names the inputs, which the `out` arrays follow among the operands."""
        self.name, self.signature, self.subjects = name, signature, subjects
        self.situation, self.planner = situation, batch.planner_for(situation)
        self.outs = situation.operands[len(subjects) :]
        raws = [p.raw for p in signature.inputs] if signature else [False] * len(subjects)
        self.inputs = [
            self._input(value, subject, raw, raw_is_writable)
            for value, subject, raw in zip(situation.operands, subjects, raws, strict=False)
        ]
        self.input_types = self._resolve_input_types(fixed)
        examples = [stand_in(o.value.dtype) if o.kind == SCALAR else o.value for o in self.inputs]
        self.inference = situation.infer(_at_index, (function, 0, *examples))
        self.callee = Callee(function, self.inference.uses_index)

    @staticmethod
    def _input(value: Any, subject: str, raw: bool, raw_is_writable: bool) -> Operand:
        if raw and isinstance(value, Buffer):
            return Operand(value._replace(readonly=value.readonly or not raw_is_writable), FIXED)
        if raw:
            raise error(TypeError, f"{subject} is raw in the signature, so it must be an array.")
        if isinstance(value, tuple) and not isinstance(value, Buffer | Scalar):
            raise error(
                TypeError,
                f"{subject} is a tuple. Pass an array or a number, or annotate it jit.Constexpr.",
            )
        return operand_of(value)

    def _resolve_input_types(self, fixed: frozenset[int]) -> tuple[DType | None, ...]:
        if self.signature is None:
            return ()
        given: list[tuple[DType, bool] | None] = []
        for position, ((value, _), subject) in enumerate(
            zip(self.inputs, self.subjects, strict=True)
        ):
            if isinstance(value, Static) and position not in fixed:
                raise error(
                    TypeError, f"{subject} must be an array or a number, got {value.value!r}."
                )
            given.append(
                None
                if isinstance(value, Static)
                else (value.dtype, False)
                if isinstance(value, Buffer)
                else value.spec[:2]
            )
        types = signatures.input_types(self.signature, given)
        for (value, _), subject, dtype in zip(self.inputs, self.subjects, types, strict=True):
            if isinstance(value, Scalar) and dtype and _may_not_fit(value.spec.dtype, dtype):
                self.planner.plan.limits.append(Limit(value.slot, dtype, subject))
        return types

    def broadcast_shape(self, *more: tuple[str, Shape]) -> Shape | None:
        """The shape that the inputs and `more` broadcast to. None if there is nothing to go by."""
        named = [
            (s, o.value.shape)
            for s, o in zip(self.subjects, self.inputs, strict=True)
            if o.kind == SCALAR
        ]
        if not (named := [*named, *more]):
            return None
        shape = [1] * max(len(each) for _, each in named)
        for _, each in named:
            for axis in range(-len(each), 0):
                if each[axis] != 1 and shape[axis] not in (1, each[axis]):
                    shapes = ", ".join(
                        f"{subject.removeprefix('Argument ')} {each}" for subject, each in named
                    )
                    raise error(
                        ValueError,
                        f"The shapes in this call of {self.name} do not broadcast: {shapes}. "
                        "Counting from the last axis, lengths must be equal or 1.",
                    )
                shape[axis] = shape[axis] if each[axis] == 1 else each[axis]
        return tuple(shape)

    def mapped(self, builder: ProgramBuilder, positions: StridedLayout) -> list[int]:
        """The function's results, for the elements whose `index()` values are `positions`."""
        operands = [
            builder.constant(value.value)
            if isinstance(value, Static)
            else batch.fixed_source(builder, value, self.situation.batch, positions.shape)
            if kind == FIXED
            else _structured_elements(builder, value.broadcast(positions.shape))
            if value.dtype.kind == "V"
            else builder.source(Operand(value.broadcast(positions.shape)), is_fixed=False)
            for value, kind in self.inputs
        ]
        if self.callee.uses_index:
            operands.append(builder.source(Operand(positions, INDEX), is_fixed=False))
        parts = range(len(result_types(self.inference, self.name)[0]))
        return [builder.call(self.callee, operands, part, None) for part in parts]

    def targets(
        self, types: Sequence[DType], whole: Shape, shape: Shape, axes: Any
    ) -> list[Buffer]:
        """The arrays to write, of `shape`. Their axes stand for `axes` of the inputs' `whole`."""
        if not self.outs:
            arrays = [o.value for o in self.inputs if o.kind == SCALAR and axes is not None]
            inputs = (array.broadcast(whole).strides for array in arrays)
            leading = [tuple(strides[axis] for axis in axes) for strides in inputs]
            order = memory_order(shape, leading if self.situation.keeps_layout else [])
            return [self.planner.plan.add_result(dtype, shape, order) for dtype in types]
        if len(self.outs) != len(types):
            raise error(
                ValueError,
                f"{self.name} has {plural(len(types), 'output')}, but out= has {len(self.outs)}. "
                "Pass a tuple with an array for each output.",
            )
        for out, dtype in zip(self.outs, types, strict=True):
            outputs.check(out, dtype, shape)
        outputs.check_apart(self.outs, self.situation.overlaps)
        return list(self.outs)


def _structured_elements(builder: ProgramBuilder, array: Buffer) -> int:
    """Schedules load numbers, so they only count out the offsets of structured elements."""
    whole = builder.source(Operand(array, FIXED), is_fixed=True)
    offsets = builder.source(Operand(array.layout._replace(offset=0), INDEX), is_fixed=False)
    return builder.call(Callee(_element_at, False), [whole, offsets], 0, None)


def _element_at(array: Any, offset: Any) -> Any:
    return advance(array, offset)


def _may_not_fit(source: DType, target: DType) -> bool:
    return source.is_integer and target.is_integer and not all(map(target.holds, source.limits))


def stand_in(dtype: DType) -> Scalar:
    """A number of some type, for finding out what a function returns."""
    return Scalar(0, ScalarSpec(dtype))


def result_types(inference: Inference, name: str) -> tuple[list[DType], bool]:
    """The types that a function returns, and whether it returns them as a tuple."""
    is_tuple = isinstance(inference.result, list)
    names = inference.result if is_tuple else [inference.result]
    if not names or not all(isinstance(each, str) for each in names):
        raise error(TypeError, f"{name} must return a number, or a flat tuple of numbers.")
    return [dtypes.BY_NAME[each] for each in names], is_tuple

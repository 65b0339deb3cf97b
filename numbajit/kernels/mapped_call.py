"""Plans one call of a mapped kernel: its types, its outputs, and arguments that overlap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numbajit import dtypes
from numbajit.artifact import Inference
from numbajit.dtypes import DType
from numbajit.errors import error, plural
from numbajit.kernels import outputs
from numbajit.kernels import signature as signatures
from numbajit.kernels.broadcasting import Shape, broadcast_strides, dimensions_of, memory_order
from numbajit.request import ScalarSpec, Static
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Limit, Plan, Scalar, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.cpu import elementwise as cpu_elementwise
from numbajit.schedules.gpu import elementwise as gpu_elementwise
from numbajit.schedules.indexing import FIXED, INDEX, SCALAR, Body, evaluate
from numbajit.schedules.loop_nest import Operand

if TYPE_CHECKING:
    from numbajit.kernels.mapped import MappedKernel


def unchanged(x: Any) -> Any:
    return x


class Call:
    """One planning of a mapped kernel."""

    def __init__(
        self, kernel: MappedKernel, situation: Situation, function: Any, raw_is_writable: bool
    ) -> None:
        self.name, self.signature, self.situation = kernel.__name__, kernel._signature, situation
        self.plan = Plan(situation.slots)
        split = len(situation.operands) - situation.settings[0]
        self.outs = situation.operands[split:]
        self.subjects = kernel._subjects(situation.settings, len(situation.operands))[:split]
        raws = [p.raw for p in self.signature.inputs] if self.signature else [False] * split
        self.inputs = [
            self._input(value, subject, raw, raw_is_writable)
            for value, subject, raw in zip(
                situation.operands[:split], self.subjects, raws, strict=True
            )
        ]
        self.input_types = self._resolve_input_types(kernel._fixed)
        examples = [stand_in(o.value.dtype) if o.kind == SCALAR else o.value for o in self.inputs]
        self.inference: Inference = situation.infer(
            evaluate, (Body(function, True), (*examples, 0))
        )
        self.body = Body(function, self.inference.uses_index)
        self._copies: list[tuple[Buffer, Buffer]] = []

    @staticmethod
    def _input(value: Any, subject: str, raw: bool, raw_is_writable: bool) -> Operand:
        if isinstance(value, Buffer):
            # Marking an input that is only read would compile a second kernel for nothing.
            readonly = raw and (value.readonly or not raw_is_writable)
            return Operand(value._replace(readonly=readonly), FIXED if raw else SCALAR)
        if raw:
            raise error(TypeError, f"{subject} is raw in the signature, so it must be an array.")
        if isinstance(value, Scalar):
            return Operand(value._replace(spec=value.spec._replace(small=False)), FIXED)
        if isinstance(value, tuple):
            raise error(
                TypeError,
                f"{subject} is a tuple. Pass an array or a number, or annotate it jit.Constexpr.",
            )
        return Operand(value, FIXED)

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
                self.plan.limits.append(Limit(value.slot, dtype, subject))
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

    def sources(
        self, shape: Shape, first_index: int, index_strides: Shape
    ) -> tuple[list[Operand], list[Shape]]:
        """What the function reads, and the strides of each over `shape`."""
        operands = list(self.inputs)
        strides = [
            broadcast_strides(o.value, shape) if o.kind == SCALAR else (0,) * len(shape)
            for o in operands
        ]
        if self.body.uses_index:
            return [*operands, Operand(first_index, INDEX)], [*strides, index_strides]
        return operands, strides

    def targets(
        self,
        types: Sequence[DType],
        shape: Shape,
        order: Shape,
        in_place: Callable[[Buffer, Buffer], bool],
    ) -> list[Buffer]:
        """The arrays to write. `in_place(input, out)` says if two with one start may be one."""
        if not self.outs:
            order = order if self.situation.keeps_layout else tuple(range(len(shape)))
            return [self.plan.add_result(dtype, shape, order) for dtype in types]
        if len(self.outs) != len(types):
            raise error(
                ValueError,
                f"{self.name} has {plural(len(types), 'output')}, but out= has {len(self.outs)}. "
                "Pass a tuple with an array for each output.",
            )
        for out, dtype in zip(self.outs, types, strict=True):
            outputs.check(out, dtype, shape)
        outputs.check_apart(self.outs, self.situation.overlaps)
        return [self._clear_of_inputs(out, in_place) for out in self.outs]

    def _clear_of_inputs(self, out: Buffer, in_place: Callable[[Buffer, Buffer], bool]) -> Buffer:
        """NumPy's rule: the result is as if every input had been read before any write."""
        overlaps = self.situation.overlaps
        given = enumerate(self.situation.operands[: len(self.inputs)])
        touching = [
            (n, o) for n, o in given if isinstance(o, Buffer) and (o.slot, out.slot) in overlaps
        ]
        if all(
            overlaps[o.slot, out.slot] and self.inputs[n].kind == SCALAR and in_place(o, out)
            for n, o in touching
        ):
            for number, _ in touching:  # one pointer for both, so that LLVM sees that they are one
                self.inputs[number] = Operand(
                    self.inputs[number].value._replace(slot=out.slot), SCALAR
                )
            return out
        staging = self.plan.add_scratch(
            out.dtype, out.shape, memory_order(out.shape, [out.strides])
        )
        self._copies.append((staging, out))
        return staging

    def add_elementwise(
        self,
        body: Body,
        shape: Shape,
        operands: list[Operand],
        strides: list[Shape],
        targets: Sequence[Buffer],
    ) -> None:
        if all(shape):
            machine = self.situation.has_warps, self.inference.operations
            self.add(elementwise_step(body, shape, operands, strides, targets, *machine))

    def add(self, step: Step) -> None:
        outs = {out.slot for out in self.outs}
        raw_write_overlaps = any(not outs.intersection(pair) for pair in self.situation.overlaps)
        self.plan.steps.append(step._replace(disjoint=not raw_write_overlaps))

    def finished(self, returns_tuple: bool) -> Plan:
        for staging, out in self._copies:
            self.add(copying(staging, out, self.situation.has_warps))
        self.plan.returns_tuple = returns_tuple
        return self.plan


def elementwise_step(
    body: Body,
    shape: Shape,
    operands: list[Operand],
    strides: list[Shape],
    targets: Sequence[Buffer],
    has_warps: bool,
    operations: int,
) -> Step:
    first_target = len(operands)
    operands = operands + [Operand(target, SCALAR) for target in targets]
    dimensions = dimensions_of(shape, strides + [target.strides for target in targets])
    dimensions, operands = loop_nest.simplified(dimensions, operands, [first_target])
    schedule = (gpu_elementwise if has_warps else cpu_elementwise).schedule
    return schedule(body, dimensions, operands, len(targets), operations)


def copying(source: Buffer, target: Buffer, has_warps: bool) -> Step:
    read = [Operand(source, SCALAR)], [source.strides]
    return elementwise_step(Body(unchanged, False), target.shape, *read, [target], has_warps, 0)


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

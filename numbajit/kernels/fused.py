"""The kernels that `jit(f)` makes: a program of several operations, on one of three schedules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numbajit.config import Options
from numbajit.dtypes import DType
from numbajit.kernels.broadcasting import Shape, dimensions_of, memory_order
from numbajit.kernels.mapped_call import copying, elementwise_step
from numbajit.primitives.internal import run_instructions
from numbajit.request import Static
from numbajit.runtime.kernel import Kernel, Situation
from numbajit.runtime.plan import Buffer, Plan, Step
from numbajit.schedules import loop_nest, programs, reduction_plan
from numbajit.schedules.accumulating import Reducer
from numbajit.schedules.cpu import multipass_rows as cpu_multipass_rows
from numbajit.schedules.gpu import multipass_rows as gpu_multipass_rows
from numbajit.schedules.indexing import FIXED, INDEX, SCALAR, Body, Values
from numbajit.schedules.loop_nest import Operand
from numbajit.schedules.programs import Program


class Source(NamedTuple):
    """An argument, or with none the elements' positions. A number has no strides."""

    argument: int | None
    strides: Shape | None
    offset: int


class Output(NamedTuple):
    """An argument, or with none a new array of `shape`, whose axes lie in `order`."""

    argument: int | None
    strides: Shape
    offset: int
    dtype: DType
    shape: Shape
    order: Shape


class Fusion(NamedTuple):
    # "elementwise", "reduction" or "rows"
    schedule: str
    # The domain, over which all strides are given, and its axes that are reduced.
    shape: Shape
    axes: Shape
    sources: tuple[Source, ...]
    outputs: tuple[Output, ...]
    program: Program
    operations: int


def _finish(totals: Values, program: Program, *numbers: Any) -> Values:
    given = program.stages[0].results + program.sources
    return run_instructions(program.instructions, (), given, totals + numbers, program.row_outputs)[
        1
    ]


class FusedKernel(Kernel):
    """It returns a tuple of its new arrays, or None."""

    def __init__(self, function: FunctionType, fusion: Fusion) -> None:
        """The function only lends its name."""
        super().__init__(function, Options())
        self._fusion = fusion

    def launcher(self) -> Callable[..., Any]:
        """The quickest way in for now, which takes the arguments."""
        return self._launchers.get(None) or functools.partial(self._call, None, None)

    def _deserves_a_launcher(self, settings: Any) -> bool:
        return True

    def _bind(self, settings: Any, arguments: tuple[Any, ...], keywords: Any) -> tuple[Any, ...]:
        return arguments

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        return [f"A value in {self.__name__}"] * count

    def _validated(self, settings: Any) -> None:
        return None

    def _plan(self, situation: Situation) -> Plan:
        fusion, plan = self._fusion, Plan(situation.slots, returns_tuple=True)
        shape, given = fusion.shape, situation.operands
        sources = [self._source(source, given) for source in fusion.sources]
        strides = [source.strides or (0,) * len(shape) for source in fusion.sources]
        targets, copies = [], []
        for output in fusion.outputs:
            if output.argument is None:
                target = plan.add_result(output.dtype, output.shape, output.order)
            else:
                target = given[output.argument]
            target = target._replace(shape=shape, strides=output.strides, offset=output.offset)
            if any(_disturbs(target, source.value, situation) for source in sources):
                own = tuple(
                    n if stride else 1 for n, stride in zip(shape, target.strides, strict=True)
                )
                staging = plan.add_scratch(target.dtype, own, memory_order(own, [target.strides]))
                copies.append(copying(staging, target._replace(shape=own), situation.has_warps))
                target = staging._replace(
                    strides=tuple(s * (n > 1) for n, s in zip(own, staging.strides, strict=True))
                )
            targets.append(target)
        if all(shape):
            steps = self._steps(plan, sources, strides, targets, situation.has_warps)
            plan.steps += steps + copies
        return plan

    def _source(self, source: Source, given: tuple[Any, ...]) -> Operand:
        if source.argument is None:
            return Operand(source.offset, INDEX)
        value = given[source.argument]
        if source.strides is None:
            return Operand(value._replace(spec=value.spec._replace(small=False)), FIXED)
        layout = {"shape": self._fusion.shape, "strides": source.strides, "offset": source.offset}
        return Operand(value._replace(readonly=False, **layout), SCALAR)

    def _steps(
        self,
        plan: Plan,
        sources: list[Operand],
        strides: list[Shape],
        targets: list[Buffer],
        has_warps: bool,
    ) -> list[Step]:
        schedule, shape, axes, _, _, program, operations = self._fusion
        if schedule != "rows":
            stage = (*program.stages, program.last)[0]
            sources = [Operand(Static(program), FIXED), Operand(Static(stage), FIXED), *sources]
            strides = [(0,) * len(shape)] * 2 + strides
        if schedule == "elementwise":
            body = Body(programs.mapped, False)
            return [elementwise_step(body, shape, sources, strides, targets, has_warps, operations)]
        dimensions = dimensions_of(shape, strides + [target.strides for target in targets])
        kept = [dimension for axis, dimension in enumerate(dimensions) if axis not in axes]
        row = [dimensions[axis] for axis in axes]
        if schedule == "reduction":
            reducer = self._reducer(sources[2:], targets)
            return reduction_plan.steps(
                reducer, kept, row, sources, targets, plan, has_warps, operations
            )
        operands = sources + [Operand(target, SCALAR) for target in targets]
        leaders = loop_nest.largest_first(dimensions, operands)
        kept, operands = loop_nest.simplified(kept, operands, leaders)
        row, operands = loop_nest.simplified(row, operands, leaders)
        rowwise = gpu_multipass_rows if has_warps else cpu_multipass_rows
        return [rowwise.schedule(program, kept, row, operands, operations)]

    def _reducer(self, sources: list[Operand], targets: list[Buffer]) -> Reducer:
        program = self._fusion.program
        [stage] = program.stages
        numbers = (value if kind == FIXED else None for value, kind in sources)
        # One function for every total lets the schedule add small integers cheaply.
        is_plain = len(set(stage.combiners)) == 1 and stage.combiners[0][1] == 1
        return Reducer(
            Body(programs.mapped, False),
            stage.combiners[0][0] if is_plain else programs.combined,
            Static(stage.neutral),
            stage.types,
            True,
            _finish,
            tuple(target.dtype for target in targets),
            None if is_plain else Static(stage.combiners),
            (Static(program), *numbers),
        )


def _disturbs(target: Buffer, source: Any, situation: Situation) -> bool:
    """Whether writing an element may change what another element reads."""
    if not isinstance(source, Buffer) or not source.size:
        return False
    if source.slot != target.slot:
        return tuple(sorted((source.slot, target.slot))) in situation.overlaps
    (start, end), (other_start, other_end) = source.byte_range, target.byte_range
    is_same = (source.strides, source.offset) == (target.strides, target.offset)
    return not is_same and start < other_end and other_start < end

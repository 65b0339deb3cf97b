"""Makes many calls of a program into one, by adding leading axes to its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Batch, Buffer
from numbajit.schedules.indexing import FIXED, INDEX, SCALAR
from numbajit.schedules.loop_nest import Operand, Positions
from numbajit.schedules.planner import Planner
from numbajit.schedules.program import Callee, Program
from numbajit.schedules.program_builder import ProgramBuilder


class _BatchPosition(Positions):
    """An operand whose value is a call's position along the batch's axis number `offset`."""


def fixed_source(builder: ProgramBuilder, value: Any, batch: Batch | None, shape: Shape) -> int:
    """The value that all of a call's elements share. A raw array may differ between the calls."""
    strides = dict(batch.strides).get(value.slot, ()) if batch else ()
    if not (batch and any(strides)):
        return builder.source(Operand(value, FIXED), is_fixed=True)
    arrays = value._replace(shape=batch.shape + value.shape, strides=strides + value.strides)
    operands = [builder.source(Operand(arrays, FIXED), is_fixed=True)]
    for axis in range(len(batch.shape)):
        position = _BatchPosition(shape, (0,) * len(shape), axis)
        operands.append(builder.source(Operand(position, INDEX), is_fixed=False))
    return builder.call(Callee(_member, False), operands, 0, None)


def _member(arrays: Any, *position: Any) -> Any:
    return arrays[(*position, ...)]


class BatchPlanner(Planner):
    """It is told of one call, and plans them all. Their results lie one after another."""

    def __init__(self, situation: Situation, returns_tuple: bool = False) -> None:
        super().__init__(situation, returns_tuple)
        assert situation.batch
        self._shape, self._strides = situation.batch.shape, dict(situation.batch.strides)

    def add(
        self,
        program: Program,
        operations: int,
        axes: Shape,
        sources: Sequence[Operand],
        targets: Sequence[Buffer],
    ) -> None:
        for each, _ in self.plan.results:
            self._strides[each.slot] = StridedLayout.dense((*self._shape, each.size)).strides[:-1]
        axes = tuple(axis + len(self._shape) for axis in axes)
        targets = [self._widened(Operand(target), sources).value for target in targets]
        super().add(
            program, operations, axes, [self._widened(x, sources) for x in sources], targets
        )

    def _widened(self, operand: Operand, sources: Sequence[Operand]) -> Operand:
        value, kind = operand
        if kind == FIXED:
            return operand
        strides = self._strides[value.slot] if kind == SCALAR else (0,) * len(self._shape)
        if isinstance(value, _BatchPosition):
            strides = StridedLayout.counting(self._shape, [value.offset]).strides
            value = Positions(value.shape, value.strides, 0)
        elif lane := operand.lane:
            strides = self._strides[sources[lane.table].value.slot]
        shape = self._shape + value.shape
        return Operand(value._replace(shape=shape, strides=strides + value.strides), kind)


def planner_for(situation: Situation, returns_tuple: bool = False) -> Planner:
    return (BatchPlanner if situation.batch else Planner)(situation, returns_tuple)

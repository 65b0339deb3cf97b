"""The kernels that `jit(f)` makes, each a program of several operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.config import Options
from numbajit.dtypes import DType
from numbajit.runtime.kernel import Kernel, Situation
from numbajit.runtime.plan import Plan
from numbajit.schedules.indexing import INDEX
from numbajit.schedules.loop_nest import Operand, operand_of
from numbajit.schedules.planner import Planner
from numbajit.schedules.program import Program


class FusedSource(NamedTuple):
    """An argument, or with none the elements' positions. A number has no layout."""

    argument: int | None
    layout: StridedLayout | None


class FusedOutput(NamedTuple):
    """An argument, or with none a new array whose own layout is `stored`."""

    argument: int | None
    layout: StridedLayout
    dtype: DType
    stored: StridedLayout


class Fusion(NamedTuple):
    program: Program
    operations: int
    # The shape of every source's and output's layout, and its axes that are reduced.
    shape: Shape
    axes: Shape
    sources: tuple[FusedSource, ...]
    outputs: tuple[FusedOutput, ...]


class FusedKernel(Kernel):
    """The kernel of one `Fusion`. A call returns a tuple of its new arrays, or None."""

    def __init__(self, function: FunctionType, fusion: Fusion) -> None:
        """The function only lends its name."""
        super().__init__(function, Options())
        self._fusion = fusion

    def launcher(self) -> Callable[..., Any]:
        """The quickest function, for now, that launches this kernel on its arguments."""
        return self._launchers.get(None) or functools.partial(self._call, None, None)

    def _deserves_a_launcher(self, settings: Any) -> bool:
        return True

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        return [f"A value in {self.__name__}"] * count

    def _plan(self, situation: Situation) -> Plan:
        fusion, given = self._fusion, situation.operands
        planner, sources, targets = Planner(situation, returns_tuple=True), [], []
        for argument, layout in fusion.sources:
            if argument is None:
                sources.append(Operand(layout, INDEX))
            else:
                value = given[argument]
                sources.append(operand_of(value.laid_out(layout) if layout else value))
        for argument, layout, dtype, stored in fusion.outputs:
            if argument is None:
                target = planner.plan.add_result(dtype, stored.shape, stored.order)
            else:
                target = given[argument]
            targets.append(target.laid_out(layout))
        planner.add(fusion.program, fusion.operations, fusion.axes, sources, targets)
        return planner.plan

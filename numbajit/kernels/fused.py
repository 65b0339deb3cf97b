"""The kernels that `jit(f)` makes, each a program of several operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.config import Options
from numbajit.dtypes import DType
from numbajit.request import ScalarSpec
from numbajit.runtime.kernel import Kernel, Situation
from numbajit.runtime.plan import Buffer, Given, Plan
from numbajit.schedules import scatter
from numbajit.schedules.batch import planner_for
from numbajit.schedules.indexing import FIXED, INDEX
from numbajit.schedules.loop_nest import Lane, Operand, Positions, Table, operand_of
from numbajit.schedules.program import Program
from numbajit.schedules.scatter import Scattering


class FusedSource(NamedTuple):
    """An argument, or with none the elements' positions. A number or a table has no layout."""

    argument: int | None
    layout: StridedLayout | None
    # As for `Positions`.
    cuts: Shape | None = None
    lane: Lane | None = None
    # In place of all those, an integer and its type.
    size: tuple[int, Any] | None = None


class FusedOutput(NamedTuple):
    """An argument, or with none a new array whose own layout is `stored`."""

    argument: int | None
    layout: StridedLayout
    dtype: DType
    stored: StridedLayout
    # The number of an earlier output, if this is another part of that one's new array.
    beside: int | None = None

    @property
    def allocates(self) -> bool:
        return self.argument is None and self.beside is None


class Fusion(NamedTuple):
    program: Program
    operations: int
    # The shape of every source's and output's layout, and its axes that are reduced.
    shape: Shape
    axes: Shape
    sources: tuple[FusedSource, ...]
    outputs: tuple[FusedOutput, ...]
    # How the one output combines, if the program gives values and their offsets in it.
    scatter: Scattering | None = None


class TracedKernel(Kernel):
    """A call returns a tuple of its new arrays, or None."""

    def __init__(self, function: FunctionType) -> None:
        """The function only lends its name."""
        super().__init__(function, Options(vector_math=True))

    def launcher(self) -> Callable[..., Any]:
        """The quickest function, for now, that launches this kernel on its arguments."""
        return self._launchers.get(None) or functools.partial(self._call, None, None)

    def _deserves_a_launcher(self, settings: Any) -> bool:
        return True

    def _subjects(self, settings: Any, count: int) -> Sequence[str]:
        return [f"A value in {self.__name__}"] * count


class FusedKernel(TracedKernel):
    def __init__(self, function: FunctionType, fusion: Fusion) -> None:
        super().__init__(function)
        self._fusion = fusion

    def _sources(self, situation: Situation) -> list[Operand]:
        return [_operand(source, situation.operands) for source in self._fusion.sources]

    def _plan(self, situation: Situation) -> Plan:
        fusion, given = self._fusion, situation.operands
        planner, targets = planner_for(situation, returns_tuple=True), list[Buffer]()
        sources = self._sources(situation)
        for argument, layout, dtype, stored, beside in fusion.outputs:
            if beside is not None:
                target = targets[beside]
            elif argument is None:
                target = planner.plan.add_result(dtype, stored.shape, stored.order)
            else:
                target = given[argument]
            targets.append(target.laid_out(layout))
        if fusion.scatter:
            work = fusion.program, fusion.operations, fusion.scatter, fusion.shape
            step = scatter.step(*work, sources, targets[0], situation.has_warps)
            planner.plan.steps.append(step)
        else:
            planner.add(fusion.program, fusion.operations, fusion.axes, sources, targets)
        return planner.plan


def _operand(source: FusedSource, given: Sequence[Any]) -> Operand:
    argument, layout, cuts, lane, size = source
    if size:
        return Operand(Given(size[0], ScalarSpec(size[1])), FIXED)
    if argument is None:
        assert layout is not None
        return Operand(Positions(*layout, cuts, lane), INDEX)
    value = given[argument]
    if layout is None and isinstance(value, Buffer):
        return Operand(Table(*value._replace(readonly=False)), FIXED)
    return operand_of(value.laid_out(layout) if layout else value)

"""The kernels with which `jit(f)` selects by a mask. Each runs an elementwise `Fusion`."""

from __future__ import annotations

from numbajit.kernels.fused import FusedKernel
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Plan
from numbajit.schedules import selection
from numbajit.schedules.planner import Planner


class MarkingKernel(FusedKernel):
    """Its program is the mask. A call returns the bits, and the running counts of their tiles."""

    def _plan(self, situation: Situation) -> Plan:
        planner, fusion = Planner(situation, returns_tuple=True), self._fusion
        sources = self._sources(situation)
        selection.plan_marks(planner, fusion.program, fusion.operations, fusion.shape, sources)
        return planner.plan


class SelectingKernel(FusedKernel):
    """Its program is the values. Its last arguments are the marks and the result's first element.

    No shape among those depends on the data, so one plan serves every length.
    """

    def _plan(self, situation: Situation) -> Plan:
        planner, fusion = Planner(situation), self._fusion
        work = fusion.program, fusion.operations, fusion.shape, self._sources(situation)
        selection.plan_selection(planner, *work, situation.operands[-3:])
        return planner.plan

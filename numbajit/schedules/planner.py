"""The planner: turns a program and its operands into launches, on the schedule that suits it."""

from __future__ import annotations

from collections.abc import Sequence

from numbajit.arrays.strided import Shape, ranges_overlap
from numbajit.runtime.kernel import Situation
from numbajit.runtime.plan import Buffer, Plan, Step
from numbajit.schedules import loop_nest, reduction_plan, scan_plan
from numbajit.schedules.cpu import elementwise as cpu_elementwise
from numbajit.schedules.cpu import multipass_rows as cpu_multipass_rows
from numbajit.schedules.gpu import elementwise as gpu_elementwise
from numbajit.schedules.gpu import multipass_rows as gpu_multipass_rows
from numbajit.schedules.gpu.rows_with_columns import TurnSchedule
from numbajit.schedules.indexing import FIXED, SCALAR
from numbajit.schedules.loop_nest import Dimension, LoopNest, Operand
from numbajit.schedules.program import ELEMENTWISE, REDUCTION, Program, Sweep
from numbajit.schedules.scan_program import REVERSE_SCANS, SCANS

_COPY = Program(ELEMENTWISE, (None,), (0,), (), (), Sweep(wanted=(0,)), ())


class Planner:
    """Makes a call's plan. As in NumPy, results are as if all reads came before any write."""

    def __init__(self, situation: Situation, returns_tuple: bool = False) -> None:
        self.plan = Plan(situation.slots, returns_tuple=returns_tuple)
        self.has_warps, self._overlaps = situation.has_warps, situation.overlaps
        self._most_cluster_blocks = situation.most_cluster_blocks
        self._multiprocessors = situation.multiprocessors

    def add(
        self,
        program: Program,
        operations: int,
        axes: Shape,
        sources: Sequence[Operand],
        targets: Sequence[Buffer],
    ) -> None:
        """Add a program's launches. Its operands have one shape, of which `axes` are reduced.

        `operations` is about how many instructions the program takes for an element.
        """
        if not targets[0].size:
            return
        if program.schedule in (ELEMENTWISE, *SCANS.values()):
            sources = [self._in_place(source, targets) for source in sources]
        written, copies = [], []
        for target in targets:
            if any(self._disturbs(target, source) for source in sources):
                own = target.layout.distinct
                staging = self.plan.add_scratch(target.dtype, own.shape, own.order)
                copies += self._steps(_COPY, 0, (), [Operand(staging)], [target.laid_out(own)])
                target = staging.broadcast(target.shape)
            written.append(target)
        # Any other overlap is of a raw array that the user's function writes.
        slots = {target.slot for target in targets}
        disjoint = all(slots.intersection(pair) for pair in self._overlaps)
        # A CPU vectorises a loop over many arrays only if it need not test them all for overlaps.
        exclusive = not self.has_warps and not any({*pair} <= slots for pair in self._overlaps)
        steps = self._steps(program, operations, axes, sources, written) + copies
        self.plan.steps += (step._replace(disjoint=disjoint, exclusive=exclusive) for step in steps)

    def _in_place(self, source: Operand, targets: Sequence[Buffer]) -> Operand:
        """Give a source that is a target the same pointer, so that LLVM sees that they are one."""
        array = source.value
        for target in targets if source.kind == SCALAR else ():
            is_alike = (array.layout, source.itemsize) == (target.layout, target.dtype.itemsize)
            if is_alike and self._overlaps.get(_pair(array, target)):
                return Operand(array._replace(slot=target.slot))
        return source

    def _disturbs(self, target: Buffer, source: Operand) -> bool:
        """Whether writing one element may change what another element reads."""
        if not isinstance(array := source.value, Buffer):
            return False
        if array.slot != target.slot:
            return _pair(array, target) in self._overlaps
        is_shifted = array.layout != target.layout
        return is_shifted and ranges_overlap([array.byte_range, target.byte_range])

    def _steps(
        self,
        program: Program,
        operations: int,
        axes: Shape,
        sources: Sequence[Operand],
        targets: Sequence[Buffer],
    ) -> list[Step]:
        operands = [*sources, *map(Operand, targets)]
        if program.schedule in REVERSE_SCANS:
            operands = [_flipped(operand, axes) for operand in operands]
        dimensions = [
            Dimension(extent, tuple(0 if o.kind == FIXED else o.value.strides[a] for o in operands))
            for a, extent in enumerate(targets[0].shape)
        ]
        # The loops follow the first target through memory, or the largest arrays if they reduce.
        leaders = [len(sources)]
        is_scan = program.schedule in SCANS.values()
        if program.schedule != ELEMENTWISE and not is_scan:
            moving = operands[: len(sources)] if program.schedule == REDUCTION else operands
            leaders = loop_nest.largest_first(dimensions, moving)
        kept = [dimension for axis, dimension in enumerate(dimensions) if axis not in axes]
        kept, operands = loop_nest.simplified(kept, operands, leaders)
        # A scan's dimensions keep their order and their direction.
        leaders = [] if is_scan else leaders
        along = [dimensions[axis] for axis in axes]
        reduced, operands = loop_nest.simplified(along, operands, leaders)
        nest = LoopNest(program, operations, kept, reduced, operands)
        if is_scan:
            return scan_plan.steps(nest, self.plan, self.has_warps)
        if program.schedule == REDUCTION:
            return reduction_plan.steps(nest, self.plan, self.has_warps)
        if program.schedule == ELEMENTWISE:
            return [(gpu_elementwise if self.has_warps else cpu_elementwise).schedule(nest)]
        if program.column_outputs:
            return self._with_columns(nest)
        if self.has_warps:
            return [gpu_multipass_rows.schedule(nest, self._most_cluster_blocks)]
        return [cpu_multipass_rows.schedule(nest)]

    def _with_columns(self, nest: LoopNest) -> list[Step]:
        """Each block totals the columns of its own rows, and a reduction then joins the blocks'."""
        turns = TurnSchedule(nest, self._multiprocessors) if self.has_warps else None
        parts = turns.parts if turns else cpu_multipass_rows.parts(nest)
        tables = loop_nest.size(nest.tables)
        first, second = reduction_plan.with_partial_columns(nest, self.plan, parts)
        step = turns.step(first) if turns else cpu_multipass_rows.schedule(first, tables)
        # A GPU's partial totals are few, and still in its cache.
        return [step, *reduction_plan.steps(second, self.plan, self.has_warps, not turns)]


def _flipped(operand: Operand, axes: Shape) -> Operand:
    if operand.kind == FIXED:
        return operand
    value = operand.value
    end = value.offset + sum((value.shape[axis] - 1) * value.strides[axis] for axis in axes)
    strides = (-stride if axis in axes else stride for axis, stride in enumerate(value.strides))
    return operand._replace(value=value._replace(strides=tuple(strides), offset=end))


def _pair(first: Buffer, second: Buffer) -> tuple[int, int]:
    return min(first.slot, second.slot), max(first.slot, second.slot)

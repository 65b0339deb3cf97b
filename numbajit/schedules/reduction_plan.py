"""Plans a reduction as one pass, or as two if its outputs are too few to occupy the machine."""

from __future__ import annotations

import math

from numbajit.arrays.view import contiguous_strides
from numbajit.runtime.plan import Plan, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.cpu import reduction as cpu_reduction
from numbajit.schedules.gpu import reduce_columns, reduce_rows
from numbajit.schedules.loop_nest import Dimension, LoopNest, Operand, ReductionSchedule
from numbajit.schedules.program_builder import finishing_columns, in_two_passes

# Partial results may take this much, or a hundredth of the input if that is more.
_FREE_SCRATCH_BYTES = 1_000_000
_SCRATCH_PADDING = 1024
# With fewer outputs than this, each one's partial results lie together.
_FEW_OUTPUTS = 32


def steps(nest: LoopNest, plan: Plan, has_warps: bool, may_split: bool = True) -> list[Step]:
    schedule_for = _gpu_schedule if has_warps else cpu_reduction.schedule
    most_parts = _most_parts(nest) if may_split else 1
    schedule = schedule_for(nest, most_parts)
    parts = _parts(nest, schedule, most_parts)
    if parts == 1:
        return [schedule.step(nest, _single_part(nest))]

    program, operations, kept, reduced, operands = nest
    outputs, types, count = loop_nest.size(kept), program.reducing[0].types, nest.sources
    partials = [Operand(plan.add_scratch(dtype, (parts * outputs,))) for dtype in types]
    between_outputs, between_parts = (parts, 1) if outputs < _FEW_OUTPUTS else (1, outputs)
    dense = contiguous_strides([dimension.extent for dimension in kept])
    in_partials = [(between_outputs * stride,) * len(types) for stride in dense]
    pairs, across_parts = list(zip(kept, in_partials, strict=True)), (between_parts,) * len(types)
    # The second pass keeps the numbers that finishing needs, and the targets.
    rest = [*program.row_sources, *range(count, len(operands))]
    storing, finishing = in_two_passes(program)
    first = LoopNest(
        storing,
        operations,
        [Dimension(d.extent, d.strides[:count] + strides) for d, strides in pairs],
        [Dimension(d.extent, d.strides[:count] + (0,) * len(types)) for d in reduced],
        operands[:count] + partials,
    )
    second = LoopNest(
        finishing,
        operations,
        [Dimension(d.extent, (*strides, *(d.strides[k] for k in rest))) for d, strides in pairs],
        [Dimension(parts, across_parts + (0,) * len(rest))],
        partials + [operands[k] for k in rest],
    )
    return [
        schedule.step(first, Dimension(parts, (0,) * count + across_parts)),
        schedule_for(second, 1).step(second, _single_part(second)),
    ]


def with_partial_columns(nest: LoopNest, plan: Plan, parts: int) -> tuple[LoopNest, LoopNest]:
    """A row program that stores `parts` rows of partial totals for each table in place of its
    column outputs, and the reduction that finishes those. The first counts rows table by table."""
    (program, _, kept, row, operands), tables = nest, nest.tables
    length, types = loop_nest.size(row), program.last.types
    shape = [*(d.extent for d in tables), parts, *(d.extent for d in row)]
    partials = [Operand(plan.add_scratch(dtype, (math.prod(shape),))) for dtype in types]
    count, items = len(operands) - len(program.column_outputs), len(types)
    dense = list(contiguous_strides(shape))
    del dense[len(tables)]
    pairs = list(zip(tables + row, dense, strict=True))
    finishing, numbers = finishing_columns(program)
    rest = [*numbers, *range(count, len(operands))]

    def storing(dimension: Dimension, stride: int = 0) -> Dimension:
        return Dimension(dimension.extent, dimension.strides[:count] + (stride,) * items)

    first = nest._replace(
        kept=[storing(d) for d in tables + [d for d in kept if d not in tables]],
        reduced=[storing(*pair) for pair in pairs[len(tables) :]],
        operands=operands[:count] + partials,
    )
    return first, LoopNest(
        finishing,
        items,
        [Dimension(d.extent, (*[own] * items, *(d.strides[k] for k in rest))) for d, own in pairs],
        [Dimension(parts, (length,) * items + (0,) * len(rest))],
        partials + [operands[k] for k in rest],
    )


def _gpu_schedule(nest: LoopNest, most_parts: int) -> ReductionSchedule:
    if reduce_rows.suits(nest):
        return reduce_rows.RowSchedule(nest)
    return reduce_columns.ColumnSchedule(nest, most_parts)


def _single_part(nest: LoopNest) -> Dimension:
    return Dimension(1, (0,) * len(nest.operands))


def _most_parts(nest: LoopNest) -> int:
    """How many sets of partial results there is room for."""
    input_bytes = sum(
        loop_nest.footprint(nest.dimensions, k) * nest.operands[k].itemsize for k in nest.leaders
    )
    scratch_bytes = max(_FREE_SCRATCH_BYTES, input_bytes // 100) - _SCRATCH_PADDING
    part_bytes = loop_nest.size(nest.kept) * nest.accumulator_bytes
    return max(1, min(scratch_bytes // part_bytes, loop_nest.size(nest.reduced)))


def _parts(nest: LoopNest, schedule: ReductionSchedule, most_parts: int) -> int:
    element_bytes = sum(nest.itemsizes)
    read_bytes = loop_nest.size(nest.dimensions) * element_bytes
    blocks = min(schedule.wanted_blocks, read_bytes // schedule.least_block_bytes)
    wanted = min(blocks // schedule.groups, most_parts)
    # A second launch costs more than it saves on a few small blocks.
    return schedule.usable_parts(wanted) if wanted >= 2 and wanted * schedule.groups > 4 else 1

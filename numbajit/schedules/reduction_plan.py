"""Plans a reduction as one pass, or as two if its outputs are too few to occupy the machine."""

from __future__ import annotations

from collections.abc import Sequence

from numbajit import dtypes
from numbajit.arrays.view import contiguous_strides
from numbajit.runtime.plan import Buffer, Plan, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.accumulating import Reducer
from numbajit.schedules.cpu import reduction as cpu_reduction
from numbajit.schedules.gpu import reduce_columns, reduce_rows
from numbajit.schedules.indexing import SCALAR
from numbajit.schedules.loop_nest import Dimension, Group, Operand
from numbajit.schedules.reducing import Reduction, Schedule

# Partial results may take this much, or a hundredth of the input if that is more.
_FREE_SCRATCH_BYTES = 1_000_000
_SCRATCH_PADDING = 1024
# With fewer outputs than this, each one's partial results lie together.
_FEW_OUTPUTS = 32
_MOST_COPIES = 64


def steps(
    reducer: Reducer,
    kept: Group,
    reduced: Group,
    sources: list[Operand],
    targets: Sequence[Buffer],
    plan: Plan,
    has_warps: bool,
    operations: int,
) -> list[Step]:
    schedule_for = _gpu_schedule if has_warps else cpu_reduction.schedule
    items = ((dtypes.bool_,) if reducer.neutral is None else ()) + reducer.types
    operands = sources + [Operand(target, SCALAR) for target in targets]
    leaders = loop_nest.largest_first(kept + reduced, sources)
    kept, operands = loop_nest.simplified(kept, operands, leaders)
    reduced, operands = loop_nest.simplified(reduced, operands, leaders)
    accumulator_bytes = sum(dtype.itemsize for dtype in items)
    copies = min(_MOST_COPIES, loop_nest.most_copies(operations))
    work = Reduction(kept, reduced, operands, len(sources), accumulator_bytes, copies)
    work = work._replace(most_parts=_most_parts(work))
    schedule = schedule_for(work)
    parts = _parts(work, schedule)
    if parts == 1:
        return [schedule.step(reducer, work, _single_part(work))]

    outputs = loop_nest.size(kept)
    partials = [Operand(plan.add_scratch(dtype, (parts * outputs,)), SCALAR) for dtype in items]
    between_outputs, between_parts = (parts, 1) if outputs < _FEW_OUTPUTS else (1, outputs)
    dense = contiguous_strides([dimension.extent for dimension in kept])
    in_partials = [(between_outputs * stride,) * len(items) for stride in dense]
    count = len(sources)
    first = work._replace(
        kept=[
            Dimension(d.extent, d.strides[:count] + s)
            for d, s in zip(kept, in_partials, strict=True)
        ],
        reduced=[Dimension(d.extent, d.strides[:count] + (0,) * len(items)) for d in reduced],
        operands=operands[:count] + partials,
    )
    second = work._replace(
        kept=[
            Dimension(d.extent, s + d.strides[count:])
            for d, s in zip(kept, in_partials, strict=True)
        ],
        reduced=[Dimension(parts, (between_parts,) * len(items) + (0,) * len(targets))],
        operands=partials + operands[count:],
        sources=len(items),
        most_parts=1,
    )
    return [
        schedule.step(
            reducer._replace(post=None, outputs=None, post_arguments=()),
            first,
            Dimension(parts, (0,) * count + (between_parts,) * len(items)),
        ),
        schedule_for(second).step(reducer._replace(map=None), second, _single_part(second)),
    ]


def _gpu_schedule(work: Reduction) -> Schedule:
    return reduce_rows.Rows(work) if reduce_rows.suits(work) else reduce_columns.Columns(work)


def _single_part(work: Reduction) -> Dimension:
    return Dimension(1, (0,) * len(work.operands))


def _most_parts(work: Reduction) -> int:
    dimensions = work.kept + work.reduced
    input_bytes = sum(
        loop_nest.footprint(dimensions, k) * work.operands[k].itemsize for k in work.leaders
    )
    scratch_bytes = max(_FREE_SCRATCH_BYTES, input_bytes // 100) - _SCRATCH_PADDING
    part_bytes = loop_nest.size(work.kept) * work.accumulator_bytes
    return max(1, min(scratch_bytes // part_bytes, loop_nest.size(work.reduced)))


def _parts(work: Reduction, schedule: Schedule) -> int:
    element_bytes = sum(work.operands[k].itemsize for k in work.leaders)
    read_bytes = loop_nest.size(work.kept + work.reduced) * element_bytes
    blocks = min(schedule.wanted_blocks, read_bytes // schedule.least_block_bytes)
    wanted = min(blocks // schedule.groups, work.most_parts)
    # A second launch costs more than it saves on a few small blocks.
    return schedule.usable_parts(wanted) if wanted >= 2 and wanted * schedule.groups > 4 else 1

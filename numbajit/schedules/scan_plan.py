"""Picks a scan's schedule, and how many elements a GPU's thread holds."""

from __future__ import annotations

from numbajit.runtime.plan import Plan, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.cpu import scan as cpu_scan
from numbajit.schedules.gpu import scan_columns, scan_rows
from numbajit.schedules.loop_nest import LoopNest

# A thread holds this many bytes of accumulators, which leaves room for four blocks at once.
_HELD_BYTES, _RESIDENT_BLOCKS = 128, 4
# A row this short is one thread's, unless it is a pack. Fewer columns do not fill a sector.
_SHORT_ROW, _PACK, _FEW_COLUMNS = 7, 4, 8


def steps(nest: LoopNest, plan: Plan, has_warps: bool) -> list[Step]:
    # Scattered writes cost more than scattered reads, so the first output decides.
    along, across = (loop_nest.pace(g[-1], [nest.sources]) for g in (nest.reduced, nest.kept))
    if not has_warps:
        return [cpu_scan.schedule(nest, along <= across)]
    held = sum(max(4, dtype.itemsize) for dtype in nest.program.reducing[0].types)
    elements = min(nest.most_copies, loop_nest.power_of_two_from(_HELD_BYTES // held + 1) // 2)
    length, columns = loop_nest.size(nest.reduced), nest.kept[-1].extent
    is_across = along > across and (columns >= _FEW_COLUMNS or length <= _SHORT_ROW)
    by_columns = columns > 1 and (is_across or (length <= _SHORT_ROW and length != _PACK))
    # The look-back of a column, or of a wider total, needs more registers.
    resident = _RESIDENT_BLOCKS - (by_columns or held > 4)
    is_light = nest.most_copies >= 32 and held <= 16
    schedule = (scan_columns if by_columns else scan_rows).schedule
    return schedule(nest, plan, max(elements, 2), resident * is_light)

"""Picks a scan's schedule, and how many elements a GPU's thread holds."""

from __future__ import annotations

from numbajit.runtime.plan import Plan, Step
from numbajit.schedules import loop_nest
from numbajit.schedules.cpu import scan as cpu_scan
from numbajit.schedules.gpu import scan_columns, scan_rows
from numbajit.schedules.loop_nest import LoopNest

# A thread holds this many bytes of accumulators, which leaves room for four blocks at once.
_HELD_BYTES, _RESIDENT_BLOCKS = 128, 4
# A row this short is one thread's. Fewer columns than this do not fill a sector.
_SHORT_ROW, _FEW_COLUMNS = 7, 8


def steps(nest: LoopNest, plan: Plan, has_warps: bool) -> list[Step]:
    # Scattered writes cost more than scattered reads, so the first output decides.
    along, across = (loop_nest.pace(g[-1], [nest.sources]) for g in (nest.reduced, nest.kept))
    if not has_warps:
        return [cpu_scan.schedule(nest, along <= across)]
    held = sum(max(4, dtype.itemsize) for dtype in nest.program.reducing[0].types)
    elements = min(nest.most_copies, loop_nest.power_of_two_from(_HELD_BYTES // held + 1) // 2)
    resident = _RESIDENT_BLOCKS if nest.most_copies >= 32 and held <= 8 else 0
    length, columns = loop_nest.size(nest.reduced), nest.kept[-1].extent
    if columns > 1 and (length <= _SHORT_ROW or (along > across and columns >= _FEW_COLUMNS)):
        return scan_columns.schedule(nest, plan, max(elements, 2), resident)
    return scan_rows.schedule(nest, plan, max(elements, 2), resident)

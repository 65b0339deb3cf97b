"""Cuts a CPU's inner loop into stretches, in each of which a lookup's shift and mask stay the same.

LLVM then vectorises a join, a pad or a roll as it would a slice.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbajit.primitives.control import if_then_else
from numbajit.primitives.internal import tuple_map
from numbajit.schedules.indexing import FIXED, STEADY, STEPS, Cursor, Values, offset
from numbajit.schedules.loop_nest import Dimension, Group, Operand, StepWriter, ceiling

# A table with less room than this would cut the loop too often.
_LEAST_ROOM = 64


def visit_stretches(visit: Any, cursors: Values, group: int, share: range, limits: Values) -> None:
    """Call `visit(cursors, stretch)` on the parts of a share of a group's one dimension."""
    if not len(limits):
        visit(cursors, share)
        return
    (longest, every, cuts), start = limits, share.start

    def held(cursor: Cursor) -> Cursor:
        if cursor.kind not in (STEADY, STEPS):
            return cursor
        if cursor.kind == STEADY:
            return Cursor(cursor.data + offset(cursor, group, (start // every,)), (), FIXED)
        first = cursor.data + offset(cursor, group, (start,))
        return Cursor((first, start), cursor.strides, STEPS)

    while start < share.stop:
        end = min(share.stop, start + longest)
        for cut in cuts:
            end = if_then_else(cut > start, min(cut, end), end)
        visit(tuple_map(held, cursors), range(start, end))
        start = end


def joined(operands: list[Operand], dimensions: Group) -> Dimension | None:
    """The last two dimensions as one, if only positions with cuts keep them apart, as they do an
    image's columns and channels. Those positions then move once for each of the short rows."""
    *outer, long, short = dimensions
    strides = list(short.strides)
    for k, operand in enumerate(operands):
        if long.strides[k] != short.extent * short.strides[k]:
            if not operand.cuts or any(d.strides[k] for d in (*outer, short)):
                return None
            strides[k] = long.strides[k]
        elif operand.cuts and short.strides[k]:
            return None
    return Dimension(long.extent * short.extent, tuple(strides))


def cursors_and_limits(
    writer: StepWriter, groups: Sequence[Group], every: int = 1
) -> tuple[list[Cursor], Values]:
    """For loops whose last group is the inner one, `joined` from rows of `every` elements. The
    limits, if there are any, are the longest stretch, that number and the cuts."""
    operands, [inner] = writer.nest.operands, groups[-1]
    outer = [dimension for group in groups[:-1] for dimension in group]
    kinds, cuts, longest = dict[int, str](), set[int](), inner.extent
    for k, operand in enumerate(operands):
        if operand.cuts and (step := inner.strides[k]) and not any(d.strides[k] for d in outer):
            kinds[k], first = STEADY, operand.value.offset
            cuts.update(
                ceiling(cut - first, step) if step > 0 else (first - cut) // -step + 1
                for cut in operand.cuts
            )
    for k, operand in enumerate(operands):
        if (lane := operand.lane) and lane.is_masked and inner.strides[k] == 1:
            # Outside its mask a lookup reads from the table's start, so a stretch must fit there.
            table = operands[lane.table].value
            room = table.byte_range[1] // table.dtype.itemsize
            is_steady = all(kinds.get(n) == STEADY or not inner.strides[n] for n in lane.deciding)
            if is_steady and room >= min(inner.extent, _LEAST_ROOM):
                kinds[k], longest = STEPS, min(longest, room)
    cursors = writer.cursors(groups, [len(groups) - 1], kinds=kinds)
    return cursors, (longest, every, tuple(every * cut for cut in sorted(cuts))) if kinds else ()

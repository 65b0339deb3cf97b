"""Gathers the stores of a folded graph into groups, each of which one kernel can compute."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Iterator

from numbajit.arrays.strided import Shape, StridedLayout, memory_order
from numbajit.schedules.scatter import Scattering
from numbajit.tracing.graph import ArrayGraph, Node, Reducing, Scanning
from numbajit.tracing.passes.folding import READS, tree_of

_MOST_OPERATIONS, _MOST_LOADS = 192, 48
# Rows can each go to one team if there are this many to occupy a GPU, or if none is longer.
_ENOUGH_ROWS, _LONG_ROW = 128, 1 << 18
# Rows that lie crosswise in memory are read well only if they are short or all fit a cache.
_SHORT_ROW, _FEW_ELEMENTS = 16, 1 << 16
# Columns are totalled on the way along the rows if there are this many, in runs of this length.
_ENOUGH_COLUMNS, _ENOUGH_ADJACENT = 32, 8
# The registers of a GPU's block hold this much of a row and its columns' totals, and a thread's
# this much of one column.
_MOST_ROW_BYTES, _MOST_COLUMN_BYTES = 160 << 10, 40
_LONGEST_ODD_ROW = 2048
# A store's *role* in its group: what it has one value for.
ELEMENT, ROW, COLUMN = range(3)


def loads_of(store: Node) -> list[Node]:
    return [node for node in tree_of(store) if node.kind in READS]


def _reducing(store: Node) -> Reducing | None:
    return store.operands[0].attribute if store.operands[0].kind == "reduce" else None


def _scanning(store: Node) -> Scanning | None:
    return store.operands[0].attribute if store.operands[0].kind == "scan" else None


def _scatter(store: Node) -> Scattering | None:
    return store.operands[0].attribute if store.operands[0].kind == "scatter" else None


def _domain(store: Node) -> Shape:
    return store.operands[0].operands[0].shape if _reducing(store) else store.shape


def _suits_rows(shape: Shape, reducing: Reducing, loads: list[Node]) -> bool:
    size, length = math.prod(shape), math.prod(shape[axis] for axis in reducing.axes)
    order = memory_order(shape, [load.attribute.strides for load in loads])
    long = [axis for axis in order if shape[axis] > 1]
    if not long or long[-1] in reducing.axes:  # neighbours in memory are combined
        return size // length >= _ENOUGH_ROWS or length <= _LONG_ROW
    return length <= _SHORT_ROW or size <= _FEW_ELEMENTS


def _row_across(store: Node, loads: list[Node]) -> Shape:
    """If a store totals columns that a row program could total too: the rows' axes, with the
    fastest in memory last."""
    reducing, shape = _reducing(store), _domain(store)
    # A combiner that joins many at once would be slow on one element at a time.
    if not reducing or reducing.combiner.op_of_many or _suits_rows(shape, reducing, loads):
        return ()
    order = memory_order(shape, [load.attribute.strides for load in loads])
    long = [axis for axis in order if shape[axis] > 1]
    row = (*itertools.takewhile(lambda axis: axis not in reducing.axes, reversed(long)),)[::-1]
    if not row or shape[row[-1]] < _ENOUGH_ADJACENT:
        return ()
    length, rows = (math.prod(shape[axis] for axis in axes) for axes in (row, reducing.axes))
    return row if length >= _ENOUGH_COLUMNS and rows >= _ENOUGH_ROWS else ()


def _streams(loads: list[Node]) -> dict[Hashable, Node]:
    """The loads that read another element of an array for each of their own."""
    arrays = (load for load in loads if load.operands[0].kind != "index")
    own = (load for load in arrays if load.kind == "address" or not load.attribute.repeats)
    return {(load.operands[0], load.attribute): load for load in own}


class FusionGroup:
    """Stores over one domain. If it reduces, a *row* is what it combines into one value."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.axes: Shape | None = None
        # Whether what follows a reduction may go over the row again, or load or store anything.
        self.revisits_rows = False
        # If it also totals columns: the rows' axes with the fastest last, and the columns' axes.
        self.across: Shape = ()
        self.down: Shape = ()
        # Each store, and its role.
        self.members: dict[Node, int] = {}
        self.operations = self.loads = 0
        # How its one store combines, if that is a scatter.
        self.scatter: Scattering | None = None
        # The slots of the arrays that it reads anywhere, and so must not write.
        self.tables: set[int] = set()
        # One of its scans, and the stores that need a running total.
        self.scanning: Scanning | None = None
        self.scanned: set[Node] = set()

    def _kept(self, role: int) -> list[int]:
        """The axes along which a row's or a column's values differ."""
        reduced = self.down if role == COLUMN else self.axes or ()
        return [axis for axis in range(len(self.shape)) if axis not in reduced]

    def spread(self, layout: StridedLayout, role: int) -> StridedLayout:
        """A layout over the whole domain."""
        return layout if role == ELEMENT else layout.spread(self.shape, self._kept(role))

    def _role(self, store: Node, loads: list[Node], in_memory: Collection[Node]) -> int | None:
        """None if the store has no part in this group's domain."""
        reducing = _reducing(store)
        if _domain(store) != self.shape:
            role = COLUMN if COLUMN in (self.members.get(x.operands[0]) for x in loads) else ROW
            kept = [self.shape[axis] for axis in self._kept(role) if self.shape[axis] != 1]
            fits = self.axes and not reducing and [n for n in store.shape if n != 1] == kept
            return role if fits else None
        if not reducing:
            return ELEMENT
        if self.axes is None:
            stores_elements = any(member in in_memory for member in self.members)
            return COLUMN if stores_elements and _row_across(store, loads) else ROW
        if reducing.axes == self.axes:
            return ROW
        row = {axis for axis in self.axes if self.shape[axis] > 1}
        has_room = self.revisits_rows and self.down in ((), reducing.axes)
        return COLUMN if has_room and row and row == {*_row_across(store, loads)} else None

    def _pays_with_columns(self, store: Node, loads: list[Node], role: int) -> bool:
        """Whether the group would still be best as one pass that totals the columns."""
        row, roles = self.across or _row_across(store, loads), {**self.members, store: role}
        whole = [x for x, own in roles.items() if own == ELEMENT or _reducing(x)]
        reads = {x: _streams(loads_of(x)) for x in whole}
        shared = (each.keys() & reads[store].keys() for x, each in reads.items() if x is not store)
        if not (self.across or any(x.operands[0] in roles for x in loads) or any(shared)):
            return False
        outer = (x for each in reads.values() for x in each.values() if x.operands[0] not in roles)
        streams = _streams(list(outer)).values()
        written = [x for x in whole if roles[x] == ELEMENT and not x.attribute.is_temporary]
        layouts = [x.attribute for x in streams] + [x.attribute.layout for x in written]
        totals = [x for x in whole if roles[x] == COLUMN]
        types = [dtype for x in totals for dtype in x.operands[0].attribute.combiner.types]
        size = sum(max(dtype.itemsize, 4) for dtype in types)
        size += sum(max(x.dtype.itemsize, 2) for x in streams if x.dtype)
        length = math.prod(self.shape[axis] for axis in row) if ROW in roles.values() else 1
        is_along = all(abs(layout.strides[row[-1]]) <= 1 for layout in layouts)
        # Off alignment, each 16-bit element takes a load and a register of its own.
        is_narrow = any(x.dtype and x.dtype.itemsize < 4 for x in streams)
        if is_narrow and length > _LONGEST_ODD_ROW and self.shape[row[-1]] % 2:
            return False
        return is_along and size <= _MOST_COLUMN_BYTES and size * length <= _MOST_ROW_BYTES

    def takes(self, store: Node, loads: list[Node], in_memory: Collection[Node]) -> bool:
        if (role := self._role(store, loads, in_memory)) is None or self.scatter or _scatter(store):
            return False
        # What the store's loads have one value for.
        seen_as = ELEMENT if _domain(store) == self.shape else role
        if store.attribute.slot in self.tables:
            return False
        inner = [load for load in loads if load.operands[0] in self.members]
        for load in inner:
            source = load.operands[0]
            own = self.spread(source.attribute.layout, self.members[source])
            if load.kind == "address" or self.spread(load.attribute, seen_as) != own:
                return False
            if (self.members[source] == COLUMN) != (seen_as == COLUMN):
                return False
        operations = self.operations + len(tree_of(store)) - len(loads)
        if operations > _MOST_OPERATIONS or self.loads + len(loads) > _MOST_LOADS:
            return False
        reducing = _reducing(store)
        if scanning := _scanning(store):
            is_alike = self.axes is None and (self.scanning or scanning).path == scanning.path
            return is_alike and not any(load.operands[0] in self.scanned for load in inner)
        if self.scanning:
            return not reducing
        if seen_as != ELEMENT:
            return bool(inner) and (
                len(inner) == len(loads) or (self.revisits_rows and role == ROW)
            )
        if role == COLUMN or self.across:
            return self._pays_with_columns(store, loads, role)
        if self.axes is None:
            if not reducing or _suits_rows(self.shape, reducing, loads):
                return True
            return not any(member in in_memory for member in self.members)
        follows_a_reduction = any(self.members[load.operands[0]] for load in inner)
        return self.revisits_rows or not (
            follows_a_reduction or (not reducing and store in in_memory)
        )

    def add(self, store: Node, loads: list[Node], in_memory: Collection[Node]) -> None:
        role = self._role(store, loads, in_memory)
        assert role is not None
        if role == COLUMN and not self.across:
            self.across, self.revisits_rows = _row_across(store, loads), True
            self.axes = self.axes or tuple(sorted(self.across))
            self.down = store.operands[0].attribute.axes
        if (reducing := _reducing(store)) and self.axes is None:
            self.axes, self.revisits_rows = reducing.axes, _suits_rows(self.shape, reducing, loads)
        self.scatter, self.scanning = _scatter(store), self.scanning or _scanning(store)
        if _scanning(store) or any(load.operands[0] in self.scanned for load in loads):
            self.scanned.add(store)
        tables = (load.operands[0] for load in loads if load.kind == "address")
        self.tables.update(table.attribute for table in tables if table.kind == "array")
        self.members[store] = role
        self.operations += len(tree_of(store)) - len(loads)
        self.loads += sum(load.operands[0] not in self.members for load in loads)
        self.loads += not store.attribute.is_temporary


def grouped(graph: ArrayGraph) -> tuple[list[FusionGroup], set[Node]]:
    """The groups in the order in which they run, and the stores that must reach memory."""
    loads = {store: loads_of(store) for store in graph.of_kind("store")}
    outputs = {store for store in loads if not store.attribute.is_temporary}
    # Which temporaries cross between groups is known only afterwards, and may rule some out.
    assumed = set(outputs)
    while True:
        groups = _gather(loads, assumed)
        in_memory = outputs | {
            source
            for group in groups
            for store in group.members
            for load in loads[store]
            if (source := load.operands[0]).kind == "store" and source not in group.members
        }
        misplaced = {
            store
            for group in groups
            if group.axes is not None and not group.revisits_rows
            for store, role in group.members.items()
            if role == ELEMENT and store in in_memory
        }
        if not misplaced:
            return groups, in_memory
        assumed |= misplaced


def _columns_last(loads: dict[Node, list[Node]]) -> Iterator[tuple[Node, list[Node]]]:
    """The stores, with columns' totals as late as may be, to meet the rows that they can join."""
    waiting: dict[Node, list[Node]] = {}
    for store, own in loads.items():
        follows = [load.operands[0] in waiting for load in own]
        is_small = any(follows) and all(follows) and not any(load.attribute.repeats for load in own)
        if store.attribute.is_new and (is_small or _row_across(store, own)):
            waiting[store] = own
            continue
        if any(follows) or not store.attribute.is_new:
            yield from waiting.items()
            waiting = {}
        yield store, own
    yield from waiting.items()


def _joined(
    group: FusionGroup,
    stores: Iterable[Node],
    loads: dict[Node, list[Node]],
    in_memory: Collection[Node],
) -> FusionGroup | None:
    """A copy of a group with more stores, if it takes them all."""
    joined = FusionGroup(group.shape)
    vars(joined).update({name: copy.copy(value) for name, value in vars(group).items()})
    for store in stores:
        if not joined.takes(store, loads[store], in_memory):
            return None
        joined.add(store, loads[store], in_memory)
    return joined


def _gather(loads: dict[Node, list[Node]], in_memory: Collection[Node]) -> list[FusionGroup]:
    groups: list[FusionGroup] = []
    # For each group, the position of the last other one that must run before it.
    waits_for: list[int] = []
    positions: dict[Node, int] = {}
    # For each array or store, some of the stores that load it, each of another group.
    readers: dict[Node, list[Node]] = {}
    last_reads: dict[int, int] = {}
    for store, own in _columns_last(loads):
        sources = [load.operands[0] for load in own]
        earlier = {positions[source] for source in sources if source in positions}
        # An array is overwritten only once all that want its old values have run.
        last_read = last_reads.get(store.attribute.slot, 0)
        siblings = {positions[each] for source in sources for each in readers.get(source, ())[-4:]}
        # Two chains that began apart become one kernel at the store that needs both.
        if len(earlier) > 1:
            *_, first, second = sorted(earlier)
            is_free = max(waits_for[second], last_read) <= first
            moved = [*groups[second].members]
            if is_free and _joined(groups[first], [*moved, store], loads, in_memory):
                groups[first] = _joined(groups[first], moved, loads, in_memory) or groups[first]
                groups[second] = FusionGroup(())
                positions |= dict.fromkeys(moved, first)
                waits_for[first] = first - 1
                earlier, siblings = earlier - {second}, set()
        earliest = max([*earlier, last_read])
        candidates = sorted((p for p in earlier | siblings if p >= earliest), reverse=True)
        position = next(
            (p for p in candidates if groups[p].takes(store, own, in_memory)), len(groups)
        )
        if position == len(groups):
            groups.append(FusionGroup(_domain(store)))
            waits_for.append(0)
        groups[position].add(store, own, in_memory)
        positions[store] = position
        # Which groups read an array before its last reader is not kept, so it may be any.
        others = (p for p in earlier if p != position)
        waits_for[position] = max(waits_for[position], *others, min(last_read, position - 1))
        for source in sources:
            if position not in map(positions.get, readers.setdefault(source, [])[-4:]):
                readers[source].append(store)
            if source.kind == "array":
                last_reads[source.attribute] = max(position, last_reads.get(source.attribute, 0))
    return [group for group in groups if group.members]

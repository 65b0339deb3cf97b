"""Gathers the stores of a folded graph into groups, each of which one kernel can compute."""

from __future__ import annotations

import math
from collections.abc import Collection

from numbajit.arrays.strided import Shape, StridedLayout, memory_order
from numbajit.schedules.scatter import Scattering
from numbajit.tracing.graph import ArrayGraph, Node, Reducing, Scanning
from numbajit.tracing.passes.folding import READS, tree_of

_MOST_OPERATIONS, _MOST_LOADS = 192, 48
# Rows can each go to one team if there are this many to occupy a GPU, or if none is longer.
_ENOUGH_ROWS, _LONG_ROW = 128, 1 << 18
# Rows that lie crosswise in memory are read well only if they are short or all fit a cache.
_SHORT_ROW, _FEW_ELEMENTS = 16, 1 << 16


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


class FusionGroup:
    """Stores over one domain. If it reduces, a *row* is what it combines into one value."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.axes: Shape | None = None
        # Whether what follows a reduction may go over the row again, or load or store anything.
        self.revisits_rows = False
        # Each store, and whether it has one value for each row.
        self.members: dict[Node, bool] = {}
        self.operations = self.loads = 0
        # How its one store combines, if that is a scatter.
        self.scatter: Scattering | None = None
        # The slots of the arrays that it reads anywhere, and so must not write.
        self.tables: set[int] = set()
        # One of its scans, and the stores that need a running total.
        self.scanning: Scanning | None = None
        self.scanned: set[Node] = set()

    def spread(self, layout: StridedLayout, is_per_row: bool) -> StridedLayout:
        """A layout over the whole domain."""
        kept = [axis for axis in range(len(self.shape)) if axis not in (self.axes or ())]
        return layout.spread(self.shape, kept) if is_per_row else layout

    def _is_per_row(self, store: Node) -> bool | None:
        """Whether a store's tree has a value for each row or each element. None for neither."""
        if _domain(store) == self.shape:
            reducing = _reducing(store)
            return False if not reducing or self.axes in (None, reducing.axes) else None
        kept = [n for axis, n in enumerate(self.shape) if n != 1 and axis not in (self.axes or ())]
        fits = self.axes and not _reducing(store) and [n for n in store.shape if n != 1] == kept
        return True if fits else None

    def takes(self, store: Node, loads: list[Node], in_memory: Collection[Node]) -> bool:
        if (is_per_row := self._is_per_row(store)) is None or self.scatter or _scatter(store):
            return False
        if store.attribute.slot in self.tables:
            return False
        inner = [load for load in loads if load.operands[0] in self.members]
        for load in inner:
            source = load.operands[0]
            own = self.spread(source.attribute.layout, self.members[source])
            if load.kind == "address" or self.spread(load.attribute, is_per_row) != own:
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
        if is_per_row:
            return bool(inner) and (self.revisits_rows or len(inner) == len(loads))
        if self.axes is None:
            if not reducing or _suits_rows(self.shape, reducing, loads):
                return True
            return not any(member in in_memory for member in self.members)
        follows_a_reduction = any(self.members[load.operands[0]] for load in inner)
        return self.revisits_rows or not (
            follows_a_reduction or (not reducing and store in in_memory)
        )

    def add(self, store: Node, loads: list[Node]) -> None:
        if (reducing := _reducing(store)) and self.axes is None:
            self.axes, self.revisits_rows = reducing.axes, _suits_rows(self.shape, reducing, loads)
        self.scatter, self.scanning = _scatter(store), self.scanning or _scanning(store)
        if _scanning(store) or any(load.operands[0] in self.scanned for load in loads):
            self.scanned.add(store)
        tables = (load.operands[0] for load in loads if load.kind == "address")
        self.tables.update(table.attribute for table in tables if table.kind == "array")
        self.members[store] = bool(reducing or self._is_per_row(store))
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
            for store, is_per_row in group.members.items()
            if not is_per_row and store in in_memory
        }
        if not misplaced:
            return groups, in_memory
        assumed |= misplaced


def _gather(loads: dict[Node, list[Node]], in_memory: Collection[Node]) -> list[FusionGroup]:
    groups: list[FusionGroup] = []
    positions: dict[Node, int] = {}
    # For each array or store, the positions of the groups that load it.
    readers: dict[Node, list[int]] = {}
    last_reads: dict[int, int] = {}
    for store, own in loads.items():
        sources = [load.operands[0] for load in own]
        earlier = [positions[source] for source in sources if source in positions]
        # An array is overwritten only once all that want its old values have run.
        earliest = max([*earlier, last_reads.get(store.attribute.slot, 0)])
        siblings = [position for source in sources for position in readers.get(source, ())[-4:]]
        candidates = sorted({p for p in earlier + siblings if p >= earliest}, reverse=True)
        position = next(
            (p for p in candidates if groups[p].takes(store, own, in_memory)), len(groups)
        )
        if position == len(groups):
            groups.append(FusionGroup(_domain(store)))
        groups[position].add(store, own)
        positions[store] = position
        for source in sources:
            if position not in readers.setdefault(source, [])[-4:]:
                readers[source].append(position)
            if source.kind == "array":
                last_reads[source.attribute] = max(position, last_reads.get(source.attribute, 0))
    return groups

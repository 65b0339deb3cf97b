"""The pass that turns a graph into kernels."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from numbajit.kernels.fused import FusedOutput, FusedSource, Fusion
from numbajit.schedules.indexing import look_up
from numbajit.schedules.loop_nest import Lane
from numbajit.schedules.scan_program import ScanBuilder
from numbajit.tracing.graph import ArrayGraph, Node
from numbajit.tracing.maps import CALL
from numbajit.tracing.passes.folding import READS, tree_of, with_views_folded
from numbajit.tracing.passes.grouping import COLUMN, ELEMENT, ROW, FusionGroup, grouped, loads_of
from numbajit.tracing.passes.joins import with_costly_joins_in_pieces


class FusedLaunch(NamedTuple):
    fusion: Fusion
    # The array, scalar or store that each argument is.
    arguments: tuple[Node, ...]
    # The store of each output.
    stores: tuple[Node, ...]
    # All that it computes.
    nodes: tuple[Node, ...]


def slot_of(node: Node) -> int:
    return int(node.attribute.slot if node.kind == "store" else node.attribute)


def fused(graph: ArrayGraph, has_warps: bool) -> list[FusedLaunch]:
    apart = with_costly_joins_in_pieces(graph)
    launches = _launches(apart, has_warps)
    # A new array is one kernel's, since not every library's can be written again.
    made = [slot for each in launches for slot in {*map(slot_of, each.stores)}]
    return launches if apart is graph or len(made) == len({*made}) else _launches(graph, has_warps)


def _launches(graph: ArrayGraph, has_warps: bool) -> list[FusedLaunch]:
    deferred: set[int] = set()
    while True:
        groups, in_memory = grouped(with_views_folded(graph, has_warps, deferred))
        if not (too_early := _overwritten_too_early(groups)):
            return [_Writer(group).launch(in_memory) for group in groups]
        deferred |= too_early


def _overwritten_too_early(groups: list[FusionGroup]) -> set[int]:
    """The slots of the arrays whose old values a kernel wants after an earlier one stores, or
    after it may itself have stored them."""
    written: set[int] = set()
    found = set()
    for group in groups:
        own = {store.attribute.slot for store in group.members}
        for load in (load for store in group.members for load in loads_of(store)):
            if (source := load.operands[0]).kind == "array":
                is_anywhere = load.kind == "address" or group.scatter
                if source.attribute in written or (is_anywhere and source.attribute in own):
                    found.add(source.attribute)
        written |= own
    return found


class _Writer:
    """Writes one group as a program."""

    def __init__(self, group: FusionGroup) -> None:
        self.group, self.builder = group, ScanBuilder()
        self.arguments: dict[int, Node] = {}
        self.stored: dict[Node, int] = {}
        self.scattered: list[int] = []
        self.cost = 0
        for store, role in group.members.items():
            tree, found = store.operands[0], dict[Node, int]()
            for node in tree_of(store):
                if node.kind not in ("address", "scatter"):
                    given = () if node.kind in READS else node.operands[node.kind == "lookup" :]
                    own = ELEMENT if tree.kind == "reduce" and node is not tree else role
                    found[node] = self._value(node, [found[each] for each in given], own)
            if group.scatter:
                self.scattered = [found[operand] for operand in tree.operands]
            else:
                self.stored[store] = found[tree]

    def _argument(self, node: Node) -> int:
        self.arguments.setdefault(slot_of(node), node)
        return list(self.arguments).index(slot_of(node))

    def _value(self, node: Node, operands: list[int], role: int) -> int:
        builder, attribute = self.builder, node.attribute
        if node.kind == "map":
            meaning = attribute.meaning
            self.cost += meaning.cost
            if attribute.name == CALL:
                return builder.call(meaning.function, operands, meaning.part, node.dtype)
            return builder.apply(meaning.function, operands, node.dtype, attribute.casts)
        if node.kind in ("reduce", "scan"):
            given = [operand.dtype for operand in node.operands]
            totals = builder.reduce(attribute.combiner, operands, given, role == COLUMN)
            return totals[attribute.part]
        if node.kind == "constant":
            return builder.constant(attribute.value)
        if node.kind == "scalar":
            return builder.source(FusedSource(self._argument(node), None), is_fixed=True)
        if node.kind == "size":
            return builder.source(FusedSource(None, None, size=(attribute, node.dtype)), True)
        if node.kind == "lookup":
            return self._looked_up(node, operands, role)
        if (source := node.operands[0]) in self.stored:
            return self.stored[source]
        layout = self.group.spread(attribute, role)
        if source.kind != "index":
            return self._moving(FusedSource(self._argument(source), layout))
        assert node.dtype is not None
        # A schedule counts in a type of its own choice.
        position = self._moving(FusedSource(None, layout, cuts=source.attribute))
        return builder.assigned(position, node.dtype)

    def _moving(self, source: FusedSource) -> int:
        assert source.layout is not None
        is_per_row = not any(source.layout.strides[axis] for axis in self.group.axes or ())
        return self.builder.source(source, is_fixed=False, is_per_row=is_per_row)

    def _looked_up(self, node: Node, operands: list[int], role: int) -> int:
        builder, address = self.builder, node.operands[0]
        table = builder.source(FusedSource(self._argument(address.operands[0]), None), True)
        number = list(builder.sources.values()).index(table)
        lane = Lane(number, builder.sources_of(operands), node.attribute, len(operands) > 1)
        layout = self.group.spread(address.attribute, role)
        self.cost += 2
        return builder.apply(
            look_up, [table, self._moving(FusedSource(None, layout, lane=lane)), *operands]
        )

    def launch(self, in_memory: Collection[Node]) -> FusedLaunch:
        group, members = self.group, self.group.members
        stores = sorted((store for store in members if store in in_memory), key=members.__getitem__)
        sources, slots = tuple(self.builder.sources), list(map(slot_of, stores))
        outputs = tuple(self._output(store, slots[:n]) for n, store in enumerate(stores))
        per_element, per_row, per_column = (
            [self.stored[store] for store in stores if members[store] == role and not group.scatter]
            for role in (ELEMENT, ROW, COLUMN)
        )
        per_element = self.scattered or per_element
        if group.scanning:
            axes, *direction = group.scanning.path
            program = self.builder.build_scan(per_element, *direction)
        else:
            axes, program = group.axes or (), self.builder.build(per_element, per_row, per_column)
        fusion = Fusion(program, self.cost, group.shape, axes, sources, outputs)
        fusion = fusion._replace(scatter=group.scatter)
        nodes = dict.fromkeys(node for store in members for node in (*tree_of(store), store))
        return FusedLaunch(fusion, tuple(self.arguments.values()), tuple(stores), tuple(nodes))

    def _output(self, store: Node, earlier: list[int]) -> FusedOutput:
        target = store.attribute
        assert store.dtype is not None and store.layout is not None
        argument = None if target.is_new else self._argument(store)
        layout = self.group.spread(target.layout, self.group.members[store])
        beside = earlier.index(target.slot) if target.is_new and target.slot in earlier else None
        return FusedOutput(argument, layout, store.dtype, store.layout, beside)

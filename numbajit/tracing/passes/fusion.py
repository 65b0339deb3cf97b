"""The pass that turns a graph into kernels."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from numbajit.kernels.fused import FusedOutput, FusedSource, Fusion
from numbajit.schedules.program_builder import ProgramBuilder
from numbajit.tracing.graph import ArrayGraph, Node
from numbajit.tracing.maps import CALL
from numbajit.tracing.passes.folding import tree_of, with_views_folded
from numbajit.tracing.passes.grouping import FusionGroup, grouped, loads_of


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


def fused(graph: ArrayGraph) -> list[FusedLaunch]:
    deferred: set[int] = set()
    while True:
        groups, in_memory = grouped(with_views_folded(graph, deferred))
        if not (too_early := _overwritten_too_early(groups)):
            return [_Writer(group).launch(in_memory) for group in groups]
        deferred |= too_early


def _overwritten_too_early(groups: list[FusionGroup]) -> set[int]:
    """The slots of the arrays whose old values a kernel wants after an earlier one stores."""
    written: set[int] = set()
    found = set()
    for group in groups:
        sources = (load.operands[0] for store in group.members for load in loads_of(store))
        found |= written & {source.attribute for source in sources if source.kind == "array"}
        written |= {store.attribute.slot for store in group.members}
    return found


class _Writer:
    """Writes one group as a program."""

    def __init__(self, group: FusionGroup) -> None:
        self.group, self.builder = group, ProgramBuilder()
        self.arguments: dict[int, Node] = {}
        self.stored: dict[Node, int] = {}
        self.cost = 0
        for store, is_per_row in group.members.items():
            tree, found = store.operands[0], dict[Node, int]()
            for node in tree_of(store):
                operands = [] if node.kind == "load" else [found[o] for o in node.operands]
                found[node] = self._value(node, operands, is_per_row and tree.kind != "reduce")
            self.stored[store] = found[tree]

    def _argument(self, node: Node) -> int:
        self.arguments.setdefault(slot_of(node), node)
        return list(self.arguments).index(slot_of(node))

    def _value(self, node: Node, operands: list[int], in_row_tree: bool) -> int:
        builder, attribute = self.builder, node.attribute
        if node.kind == "map":
            meaning = attribute.meaning
            self.cost += meaning.cost
            if attribute.name == CALL:
                return builder.call(meaning.function, operands, meaning.part, node.dtype)
            return builder.apply(meaning.function, operands, node.dtype, attribute.casts)
        if node.kind == "reduce":
            given = [operand.dtype for operand in node.operands]
            return builder.reduce(attribute.combiner, operands, given)[attribute.part]
        if node.kind == "constant":
            return builder.constant(attribute.value)
        if node.kind == "scalar":
            return builder.source(FusedSource(self._argument(node), None), is_fixed=True)
        if (source := node.operands[0]) in self.stored:
            return self.stored[source]
        layout = self.group.spread(attribute, in_row_tree)
        argument = None if source.kind == "index" else self._argument(source)
        is_per_row = not any(layout.strides[axis] for axis in self.group.axes or ())
        return builder.source(FusedSource(argument, layout), is_fixed=False, is_per_row=is_per_row)

    def launch(self, in_memory: Collection[Node]) -> FusedLaunch:
        group, members = self.group, self.group.members
        stores = sorted((store for store in members if store in in_memory), key=members.__getitem__)
        sources, outputs = tuple(self.builder.sources), tuple(map(self._output, stores))
        per_element = [self.stored[store] for store in stores if not members[store]]
        per_row = [self.stored[store] for store in stores if members[store]]
        program = self.builder.build(per_element, per_row)
        fusion = Fusion(program, self.cost, group.shape, group.axes or (), sources, outputs)
        nodes = dict.fromkeys(node for store in members for node in (*tree_of(store), store))
        return FusedLaunch(fusion, tuple(self.arguments.values()), tuple(stores), tuple(nodes))

    def _output(self, store: Node) -> FusedOutput:
        target = store.attribute
        assert store.dtype is not None
        argument = None if target.is_new else self._argument(store)
        layout = self.group.spread(target.layout, self.group.members[store])
        return FusedOutput(argument, layout, store.dtype, target.layout)

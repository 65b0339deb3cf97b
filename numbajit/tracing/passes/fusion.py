"""The pass that turns a graph into kernels."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from numbajit.arrays.strided import StridedLayout
from numbajit.kernels.fused import Fusion, Output, Source
from numbajit.request import Static
from numbajit.schedules.programs import Instruction, Program, Stage
from numbajit.tracing.graph import ArrayGraph, Combiner, Node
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

    def __str__(self) -> str:
        reads, writes = ([slot_of(node) for node in part] for part in (self.arguments, self.stores))
        return f"{self.fusion.schedule} {reads} -> {writes}"


def slot_of(node: Node) -> int:
    return int(node.attribute.slot if node.kind == "store" else node.attribute)


def fused(graph: ArrayGraph) -> ArrayGraph:
    deferred: set[int] = set()
    while True:
        groups, in_memory = grouped(with_views_folded(graph, deferred))
        if not (too_early := _overwritten_too_early(groups)):
            return ArrayGraph(
                Node("kernel", (), _Writer(group).launch(in_memory)) for group in groups
            )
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


class _Value(NamedTuple):
    """One of a program's values, before they are numbered."""

    # A `Source`, an `Instruction` whose operands are keys, or a reduction's result.
    how: Any
    is_per_row: bool
    # How many reductions must finish, one after another, before it can be computed.
    depth: int


class _Result(NamedTuple):
    combiner: Combiner
    operands: tuple[int, ...]
    part: int


class _Writer:
    """Writes one group as a program, in which equal values are computed once."""

    def __init__(self, group: FusionGroup) -> None:
        self.group = group
        self.arguments: dict[int, Node] = {}
        self.values: list[_Value] = []
        self.keys: dict[Any, int] = {}
        self.stored: dict[Node, int] = {}
        self.cost = 0
        for store, is_per_row in group.members.items():
            tree, found = store.operands[0], dict[Node, int]()
            for node in tree_of(store):
                operands = () if node.kind == "load" else tuple(found[o] for o in node.operands)
                found[node] = self._key(node, operands, is_per_row and tree.kind != "reduce")
            self.stored[store] = found[tree]

    def _argument(self, node: Node) -> int:
        self.arguments.setdefault(slot_of(node), node)
        return list(self.arguments).index(slot_of(node))

    def _add(self, how: Any, is_per_row: bool, depth: int = 0) -> int:
        if (key := (type(how), how)) not in self.keys:
            self.keys[key] = len(self.values)
            self.values.append(_Value(how, is_per_row, depth))
        return self.keys[key]

    def _key(self, node: Node, operands: tuple[int, ...], in_row_tree: bool) -> int:
        inputs = [self.values[operand] for operand in operands]
        depth = max((value.depth for value in inputs), default=0)
        if node.kind == "map":
            _, function, cost = node.attribute.meaning
            self.cost += cost
            instruction = Instruction(function, operands, node.attribute.casts, node.dtype)
            return self._add(instruction, all(value.is_per_row for value in inputs), depth)
        if node.kind == "reduce":
            result = _Result(node.attribute.combiner, operands, node.attribute.part)
            return self._add(result, True, depth + 1)
        if node.kind == "constant":
            return self._add(node.attribute, True)
        if node.kind == "scalar":
            return self._add(Source(self._argument(node), None, 0), True)
        if (source := node.operands[0]) in self.stored:
            return self.stored[source]
        _, strides, offset = self.group.spread(node.attribute, in_row_tree)
        argument = None if source.kind == "index" else self._argument(source)
        is_per_row = not any(strides[axis] for axis in self.group.axes or ())
        return self._add(Source(argument, strides, offset), is_per_row)

    def launch(self, in_memory: Collection[Node]) -> FusedLaunch:
        group, members = self.group, self.group.members
        stores = sorted((store for store in members if store in in_memory), key=members.__getitem__)
        outputs = tuple(map(self._output, stores))
        sources = [key for key, value in enumerate(self.values) if isinstance(value.how, Source)]
        per_element = [self.stored[store] for store in stores if not members[store]]
        per_row = [self.stored[store] for store in stores if members[store]]
        program = self._program(sources, per_element, per_row)
        schedule = "elementwise" if group.axes is None else "rows"
        afterwards = (self.values[key].how for key in self._needs(per_row))
        loads_more = any(isinstance(how, Source) and how.strides is not None for how in afterwards)
        if len(program.stages) == 1 and not per_element and not loads_more:
            schedule = "reduction"
        given = tuple(self.values[key].how for key in sources)
        fusion = Fusion(schedule, group.shape, group.axes or (), given, outputs, program, self.cost)
        nodes = dict.fromkeys(node for store in members for node in (*tree_of(store), store))
        return FusedLaunch(fusion, tuple(self.arguments.values()), tuple(stores), tuple(nodes))

    def _output(self, store: Node) -> Output:
        target: Any = store.attribute
        layout: StridedLayout = target.layout
        _, strides, offset = self.group.spread(layout, self.group.members[store])
        assert store.dtype is not None
        argument = None if target.is_new else self._argument(store)
        return Output(argument, strides, offset, store.dtype, layout.shape, layout.order)

    def _needs(self, keys: Collection[int], stop_at_rows: bool = False) -> list[int]:
        """Some values, and those that they are computed from, back to sources and reductions."""
        found, waiting = set(), list(keys)
        while waiting:
            value = self.values[key := waiting.pop()]
            if key not in found and not (stop_at_rows and value.is_per_row):
                found.add(key)
                waiting += value.how.operands if isinstance(value.how, Instruction) else ()
        return sorted(found)

    def _program(self, sources: list[int], per_element: list[int], per_row: list[int]) -> Program:
        def stage(depth: int, wanted: list[int], **reducing: Any) -> Stage:
            loads = [key for key in self._needs(wanted, stop_at_rows=True) if key in sources]
            ready = (
                key
                for key, value in enumerate(self.values)
                if value.is_per_row and value.depth == depth and isinstance(value.how, Instruction)
            )
            return Stage(tuple(ready), tuple(map(sources.index, loads)), tuple(wanted), **reducing)

        stages = []
        deepest = max(value.depth for value in self.values)
        for depth in range(deepest):
            wanted, results, combiners = list[int](), list[int | None](), list[Combiner]()
            reductions = dict.fromkeys(
                value.how[:2]
                for value in self.values
                if isinstance(value.how, _Result) and value.depth == depth + 1
            )
            for combiner, operands in reductions:
                wanted += operands
                combiners.append(combiner)
                parts = (_Result(combiner, operands, part) for part in range(len(operands)))
                results += (self.keys.get((_Result, part)) for part in parts)
            stages.append(
                stage(
                    depth,
                    wanted,
                    results=tuple(results),
                    combiners=tuple((each.function, len(each.types)) for each in combiners),
                    types=tuple(dtype for each in combiners for dtype in each.types),
                    neutral=tuple(value for each in combiners for value in each.neutral),
                )
            )
        hows = (value.how for value in self.values)
        instructions = tuple(
            how
            if isinstance(how, Instruction)
            else (how.value,)
            if isinstance(how, Static)
            else None
            for how in hows
        )
        row_sources = tuple(n for n, key in enumerate(sources) if self.values[key].is_per_row)
        last = stage(deepest, per_element)
        return Program(
            instructions, tuple(sources), row_sources, tuple(stages), last, tuple(per_row)
        )

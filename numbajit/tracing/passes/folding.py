"""The pass that folds views into indexing, and decides which values get a store of their own.

Afterwards each store has a tree of maps, perhaps under one reduce, whose leaves are loads and
numbers. A temporary store reaches memory only if another kernel loads it.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection

from numbajit.arrays.strided import BROADCAST, StridedLayout, ViewOp, memory_order
from numbajit.tracing.graph import ArrayGraph, Node, Target, reached
from numbajit.tracing.maps import COSTLY

# Past these, a tree is cut, which keeps the time to compile a long program linear.
_MOST_OPERATIONS, _MOST_LOADS = 96, 20
# Computing this much again for each user costs less than writing it to memory.
_CHEAP_OPERATIONS = 4
# A costly value is not computed again for each element of a result of this size.
_LARGE = 1 << 16


def tree_of(root: Node) -> list[Node]:
    return reached(root.operands, lambda node: node.kind == "load")


def with_views_folded(graph: ArrayGraph, deferred: Collection[int] = ()) -> ArrayGraph:
    """The graph with loads for views. Stores to the `deferred` slots come last, and only copy."""
    folding = _Folding(graph, deferred)
    for node in graph:
        if node.kind != "store":
            folding.add(node)
    for store in graph.of_kind("store"):
        if store.attribute.slot in deferred:
            folding.store(folding.copies[store], store.attribute)
    return ArrayGraph(reached(folding.stores))


class _Folding:
    def __init__(self, graph: ArrayGraph, deferred: Collection[int]) -> None:
        self.deferred = deferred
        self.trees: dict[Node, Node] = {}
        # How many maps and loads each tree has, counting a shared one each time.
        self.sizes: dict[Node, tuple[int, int]] = {}
        self.stores: list[Node] = []
        self.copies: dict[Node, Node] = {}
        self.temporary_slots = itertools.count(-1, -1)
        self.uses: Counter[Node] = Counter()
        self.destinations: dict[Node, list[Node]] = {}
        for node in reversed(graph.nodes):
            for operand in set(node.operands):
                self.uses[operand] += self.uses[node] if node.kind == "view" else 1
            if node.kind == "store":
                self.destinations.setdefault(node.operands[0], []).insert(0, node)

    def add(self, node: Node) -> None:
        operands = [self.trees[operand] for operand in node.operands]
        if node.kind in ("array", "index"):
            tree = self._load(node.on(()))
        elif node.kind == "view":
            tree = self._view(node, operands[0])
        elif node.kind == "reduce":
            tree = self._keep(node.on(operands))
        else:
            tree = self._measured(node.on(operands))
        for store in self.destinations.get(node, ()):
            target = store.attribute
            if target.slot in self.deferred:
                self.copies[store] = self._keep(tree)
            elif tree.kind == "map" and target.is_whole:
                tree = self._load(self.store(tree, target))
            else:
                self.store(tree, target)
        if node.kind == "map" and tree.kind == "map" and self._deserves_a_store(node, tree):
            tree = self._keep(tree)
        self.trees[node] = tree

    def _deserves_a_store(self, node: Node, tree: Node) -> bool:
        operations, loads = self.sizes[tree]
        if operations > _MOST_OPERATIONS or loads > _MOST_LOADS:
            return True
        if self.uses[node] == 1:
            return False
        if operations > _CHEAP_OPERATIONS:
            return True
        streams = {
            (load.operands[0], load.attribute)
            for load in tree_of(tree)
            if load.kind == "load" and not load.attribute.repeats
        }
        return len(streams) > 1

    def store(self, tree: Node, target: Target) -> Node:
        self.stores.append(Node("store", (tree,), target, tree.shape, tree.dtype, target.layout))
        return self.stores[-1]

    def _keep(self, tree: Node, in_c_order: bool = False) -> Node:
        layouts = [node.attribute.strides for node in tree_of(tree) if node.kind == "load"]
        order = None if in_c_order or tree.kind == "reduce" else memory_order(tree.shape, layouts)
        layout = StridedLayout.dense(tree.shape, order)
        target = Target(next(self.temporary_slots), layout, is_temporary=True)
        return self._load(self.store(tree, target))

    def _load(self, source: Node, layout: StridedLayout | None = None) -> Node:
        layout = layout or source.layout
        assert layout is not None
        load = Node("load", (source,), layout, layout.shape, source.dtype)
        self.sizes[load] = 0, 1
        return load

    def _measured(self, node: Node) -> Node:
        sizes = [self.sizes[operand] for operand in set(node.operands)]
        own = node.kind == "map"
        self.sizes[node] = own + sum(size[0] for size in sizes), sum(size[1] for size in sizes)
        return node

    def _view(self, node: Node, tree: Node) -> Node:
        view = node.attribute
        if view.kind == BROADCAST and tree.kind == "map" and _would_repeat_much(node, tree):
            tree = self._keep(tree)
        viewed = self._pushed(tree, view, node.shape, {})
        viewed = viewed or self._pushed(self._keep(tree, in_c_order=True), view, node.shape, {})
        assert viewed is not None
        return viewed

    def _pushed(
        self, tree: Node, view: ViewOp, shape: tuple[int, ...], done: dict[Node, Node | None]
    ) -> Node | None:
        """The tree with a view applied to each load, or None if one cannot take it."""
        if tree.is_number:
            return tree
        if tree not in done:
            if tree.kind == "load":
                layout = tree.attribute.viewed(view)
                done[tree] = layout and self._load(tree.operands[0], layout)
            else:
                pushed = [self._pushed(operand, view, shape, done) for operand in tree.operands]
                operands = [operand for operand in pushed if operand]
                is_whole = len(operands) == len(pushed)
                done[tree] = self._measured(tree.on(operands, shape)) if is_whole else None
        return done[tree]


def _would_repeat_much(broadcast: Node, tree: Node) -> bool:
    """Whether a broadcast repeats costly work. After a reduction, a row does it only once."""
    nodes = [tree, *tree_of(tree)]
    size = StridedLayout.dense(broadcast.shape).size
    return (
        size >= max(_LARGE, 2 * StridedLayout.dense(tree.shape).size)
        and any(node.kind == "map" and node.attribute.meaning.cost >= COSTLY for node in nodes)
        and not any(node.kind == "load" and node.operands[0].kind == "store" for node in nodes)
    )

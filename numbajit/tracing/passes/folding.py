"""The pass that folds views and gathers into indexing, and decides which values get a store.

Afterwards each store has a tree of maps and lookups, perhaps under one reduce, scan or scatter,
whose leaves are loads, addresses and numbers. A temporary store reaches memory only if another
kernel reads it.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from numbajit.arrays.strided import BROADCAST, RESHAPE, StridedLayout, ViewOp, memory_order
from numbajit.tracing.graph import ArrayGraph, Node, Target, reached
from numbajit.tracing.maps import COSTLY, MEANINGS
from numbajit.tracing.passes import lookups

# Past these, a tree is cut, which keeps the time to compile a long program linear.
_MOST_OPERATIONS, _MOST_LOADS = 96, 20
# Computing this much again for each user costs less than writing it to memory.
_CHEAP_OPERATIONS = 4
# A costly value is not computed again for each element of a result of this size.
_LARGE = 1 << 16
# A CPU's launch takes about as long as a slow map of this many elements.
_LARGE_ON_HOST = 1 << 10
_DIVISIONS = "floor_divide", "remainder", "signed_remainder"
_SLOW_ON_COMPLEX = "absolute", "divide", "reciprocal", "sign"
# Powers to these constants are a few instructions.
PLAIN_EXPONENTS = -1, 0.5, 2, 3
READS = "load", "address"
_COMPUTED = "map", "lookup"


class _Size(NamedTuple):
    """What a tree holds, counting a shared node each time."""

    operations: int
    loads: int
    # The operations that do more than find an element, which are those worth a store.
    work: int


def tree_of(root: Node) -> list[Node]:
    return reached(root.operands, lambda node: node.kind in READS)


def is_slow_on_host(node: Node) -> bool:
    """Whether a CPU takes much longer over a node than over storing and loading its result."""
    if node.kind != "map":
        return False
    name, last = node.attribute.name, node.operands[-1]
    if name == "power":
        return last.kind != "constant" or last.attribute.value not in PLAIN_EXPONENTS
    if name in _SLOW_ON_COMPLEX:
        return any(each.dtype and each.dtype.kind == "c" for each in node.operands)
    return name in _DIVISIONS or node.attribute.meaning.cost >= COSTLY


def with_views_folded(graph: ArrayGraph, has_warps: bool, deferred: Collection[int]) -> ArrayGraph:
    """The graph with loads for views. Stores to the `deferred` slots come last, and only copy."""
    folding = _Folding(graph, has_warps, deferred)
    for node in graph:
        if node.kind != "store":
            folding.add(node)
    for store in graph.of_kind("store"):
        if store.attribute.slot in deferred:
            folding.store(folding.copies[store], store.attribute)
    return ArrayGraph(reached(folding.stores))


class _Folding:
    def __init__(self, graph: ArrayGraph, has_warps: bool, deferred: Collection[int]) -> None:
        self.has_warps, self.deferred = has_warps, deferred
        self.trees: dict[Node, Node] = {}
        self.sizes: dict[Node, _Size] = {}
        # The stores that were made since no strides could express a reshape.
        self.before_reshapes: set[Node] = set()
        self.stores: list[Node] = []
        self.copies: dict[Node, Node] = {}
        self.temporary_slots = itertools.count(-1, -1)
        self.uses: Counter[Node] = Counter()
        self.destinations: dict[Node, list[Node]] = {}
        scans: dict[object, Node] = {}
        for node in reversed(graph.nodes):
            # One kernel computes all the parts of a scan, and their operands once.
            whole = node.kind == "scan" and (node.attribute._replace(part=0), node.operands)
            is_first = not whole or scans.setdefault(whole, node) is node
            for operand in set(node.operands if is_first else ()):
                self.uses[operand] += self.uses[node] if node.kind == "view" else 1
            if node.kind == "store":
                self.destinations.setdefault(node.operands[0], []).insert(0, node)

    def add(self, node: Node) -> None:
        operands = [self.trees[operand] for operand in node.operands]
        if node.kind in ("array", "index"):
            tree = self._load(node.on(()))
        elif node.kind == "view":
            tree = self._view(node, operands[0])
        elif node.kind == "gather":
            tree = self._gather(node, *operands)
        elif node.kind == "reduce":
            tree = self._keep(node.on(operands))
        elif node.kind == "scan":
            tree = self._keep(node.on(operands), in_c_order=len(node.attribute.axes) > 1)
            if len(node.attribute.axes) > 1:
                self.before_reshapes.add(tree.operands[0])
        else:
            tree = node.on(operands)
        for store in self.destinations.get(node, ()):
            target = store.attribute
            if target.slot in self.deferred:
                self.copies[store] = self._copy(tree)
            elif tree.kind in _COMPUTED and target.is_whole:
                tree = self._load(self.store(tree, target))
            else:
                self.store(tree, target, store.layout)
        is_computed = node.kind in ("map", "gather") and tree.kind in _COMPUTED
        if is_computed and self._deserves_a_store(node, tree):
            tree = self._keep(tree)
        self.trees[node] = tree

    def _deserves_a_store(self, node: Node, tree: Node) -> bool:
        operations, loads, work = self._size(tree)
        if operations > _MOST_OPERATIONS or loads > _MOST_LOADS:
            return True
        if self.uses[node] == 1:
            return False
        if work > _CHEAP_OPERATIONS or self._is_slow(node, tree):
            return True
        streams = {
            (read.operands[0], read.attribute)
            for read in tree_of(tree)
            if read.kind in READS and read.operands[0].kind != "index"
            if read.kind == "address" or not read.attribute.repeats
        }
        return len(streams) > 1

    def _is_slow(self, user: Node, tree: Node) -> bool:
        """Whether a CPU would lose by computing a tree once more for each element of a node."""
        if self.has_warps or math.prod(user.shape) < _LARGE_ON_HOST:
            return False
        # One value is computed before the loop.
        is_work = math.prod(tree.shape) > 1 and self._size(tree).work > 0
        return is_work and any(map(is_slow_on_host, [tree, *tree_of(tree)]))

    def _repeats(self, wider: Node, tree: Node, times: int = 2) -> bool:
        is_wider = math.prod(wider.shape) >= times * math.prod(tree.shape)
        return (is_wider and self._is_slow(wider, tree)) or _would_repeat_much(wider, tree, times)

    def store(self, tree: Node, target: Target, whole: StridedLayout | None = None) -> Node:
        whole = whole or target.layout
        tree, target = self._before_a_reshape(tree, target)
        self.stores.append(Node("store", (tree,), target, tree.shape, tree.dtype, whole))
        return self.stores[-1]

    def _before_a_reshape(self, tree: Node, target: Target) -> tuple[Node, Target]:
        """Go back to the shape of a value that was stored to be reshaped, so that the two fuse."""
        if not self.before_reshapes or tree.kind not in (*_COMPUTED, "load") or target.is_temporary:
            return tree, target
        dense = StridedLayout.dense(tree.shape)
        for load in reached([tree], lambda node: node.kind in READS):
            source = load.operands[0] if load.kind == "load" else None
            if source in self.before_reshapes and load.attribute == dense:
                view = ViewOp(RESHAPE, source.shape)
                layout = math.prod(source.shape) == dense.size and target.layout.viewed(view)
                if layout and (earlier := self._pushed(tree, view, source.shape, {})):
                    return earlier, target._replace(layout=layout)
        return tree, target

    def _keep(self, tree: Node, in_c_order: bool = False) -> Node:
        layouts = [node.attribute.strides for node in tree_of(tree) if node.kind in READS]
        order = None if in_c_order or tree.kind == "reduce" else memory_order(tree.shape, layouts)
        layout = StridedLayout.dense(tree.shape, order)
        target = Target(next(self.temporary_slots), layout, is_temporary=True)
        return self._load(self.store(tree, target))

    def _copy(self, tree: Node) -> Node:
        """The tree, reading none of the arrays whose stores are deferred."""
        if tree.kind != "scatter":
            return self._keep(tree)

        def is_disturbed(part: Node) -> bool:
            nodes = reached([part], lambda node: node.kind == "store")
            return any(node.kind == "array" and node.attribute in self.deferred for node in nodes)

        return tree.on(self._keep(part) if is_disturbed(part) else part for part in tree.operands)

    def _load(self, source: Node, layout: StridedLayout | None = None, kind: str = "load") -> Node:
        layout = layout or source.layout
        assert layout is not None
        return Node(kind, (source,), layout, layout.shape, source.dtype)

    def _size(self, tree: Node) -> _Size:
        if tree.kind in READS:
            return _Size(0, int(tree.operands[0].kind != "index"), 0)
        if tree not in self.sizes:
            parts = _Size(0, 0, 0), *map(self._size, set(tree.operands))
            operations, loads, work = map(sum, zip(*parts, strict=True))
            own = tree.kind in _COMPUTED
            is_work = tree.kind == "map" and tree.dtype and (loads or tree.dtype.kind in "fc")
            self.sizes[tree] = _Size(operations + own, loads, work + bool(is_work))
        return self.sizes[tree]

    def _gather(self, node: Node, tree: Node, *indices: Node) -> Node:
        # Each element of a join computes all its pieces, which pays for a few of them.
        times = 4 if node.attribute.is_masked else 2
        repeats = tree.kind in _COMPUTED and self._repeats(node, tree, times)
        if repeats or (node.attribute.is_masked and not lookups.takes_any_value(tree)):
            tree = self._keep(tree)
        return lookups.gathered(tree, node.attribute, node.shape, indices)

    def _view(self, node: Node, tree: Node) -> Node:
        view = node.attribute
        if view.kind == BROADCAST and tree.kind == "map" and self._repeats(node, tree):
            tree = self._keep(tree)
        if not (viewed := self._pushed(tree, view, node.shape, {})):
            kept = self._keep(tree, in_c_order=True)
            self.before_reshapes.add(kept.operands[0])
            viewed = self._pushed(kept, view, node.shape, {})
        assert viewed is not None
        return viewed

    def _pushed(
        self, tree: Node, view: ViewOp, shape: tuple[int, ...], done: dict[Node, Node | None]
    ) -> Node | None:
        """The tree with a view applied to each load, or None if one cannot take it."""
        if tree.is_number:
            return tree
        if tree not in done:
            if tree.kind in READS:
                layout = tree.attribute.viewed(view)
                done[tree] = layout and self._load(tree.operands[0], layout, tree.kind)
            else:
                pushed = [self._pushed(operand, view, shape, done) for operand in tree.operands]
                operands = [operand for operand in pushed if operand]
                is_whole = len(operands) == len(pushed)
                done[tree] = tree.on(operands, shape) if is_whole else None
        return done[tree]


def _would_repeat_much(wider: Node, tree: Node, times: int) -> bool:
    """Whether a wider node repeats costly work.

    A store that follows from totals alone joins their kernel, so even a division is worth one.
    """
    nodes = [tree, *tree_of(tree)]
    reads = [node for node in nodes if node.kind in READS]
    follows_stores = any(read.operands[0].kind == "store" for read in reads)
    if follows_stores and not all(map(_is_total, reads)):
        return False
    least = MEANINGS["divide"].cost if follows_stores else COSTLY
    size = StridedLayout.dense(wider.shape).size
    return size >= max(_LARGE, times * StridedLayout.dense(tree.shape).size) and any(
        node.kind == "map" and node.attribute.meaning.cost >= least for node in nodes
    )


def _is_total(read: Node) -> bool:
    source = read.operands[0]
    is_reduced = source.kind == "store" and source.operands[0].kind == "reduce"
    return is_reduced and read.kind == "load" and read.attribute.size == math.prod(source.shape)

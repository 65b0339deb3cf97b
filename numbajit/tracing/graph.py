"""The graph of pending array operations. A pass is a function from one graph to another.

    array      an array that exists                     attribute: its slot
    scalar     a number that is known at run time                  its slot
    constant   a number that is compiled in                        a `Static`
    index      each element's position                             none
    view       the operand, seen another way                       a `ViewOp`
    map        a function of elements                              a `Map`
    reduce     its operands combined, with the axes kept           a `Reducing`
    store      writes its operand to an array                      a `Target`

A map's operands have its own shape, unless they are numbers. Folding then brings in:

    load       an array, an index or a store, in place of views    a `StridedLayout`
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.dtypes import DType
from numbajit.schedules.combiner import Combiner

_NUMBERS = itertools.count()


class Reducing(NamedTuple):
    combiner: Combiner
    axes: Shape
    # Which of the combiner's values the node is.
    part: int

    def __str__(self) -> str:
        return f"{self.combiner.name} over {self.axes}"


class Target(NamedTuple):
    slot: int
    layout: StridedLayout
    # Whether the array is yet to be allocated; whether only this graph reads it; and whether the
    # layout is all of it.
    is_new: bool = True
    is_temporary: bool = False
    is_whole: bool = True

    def __str__(self) -> str:
        return f"{'new' if self.is_new else 'in place'} @{self.slot}"


@dataclass(slots=True, eq=False)
class Node:
    kind: str
    operands: tuple[Node, ...]
    attribute: Any
    shape: Shape = ()
    dtype: DType | None = None
    # An array's or an index's.
    layout: StridedLayout | None = None
    # Later than its operands'.
    number: int = field(default_factory=_NUMBERS.__next__)

    def on(self, operands: Iterable[Node], shape: Shape | None = None) -> Node:
        """The same operation on other operands."""
        shape = self.shape if shape is None else shape
        return Node(self.kind, tuple(operands), self.attribute, shape, self.dtype, self.layout)

    @property
    def is_number(self) -> bool:
        return self.kind in ("scalar", "constant")


def reached(ends: Iterable[Node], stops: Callable[[Node], bool] | None = None) -> list[Node]:
    """Some nodes and all that they depend on, operands first, but nothing behind a stop."""
    found: set[Node] = set()
    waiting = list(ends)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += () if stops and stops(node) else node.operands
    return sorted(found, key=lambda node: node.number)


class ArrayGraph:
    """Nodes in an order in which each comes after its operands."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = list(nodes)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.nodes if node.kind == kind]

    def rewritten(self, rewrite: Callable[[Node], Node]) -> ArrayGraph:
        """Replace each node, which `rewrite` gets with its operands already replaced."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = rewrite(node.on(new[operand] for operand in node.operands))
        return ArrayGraph(dict.fromkeys(new.values()))

    def __str__(self) -> str:
        return "\n".join(listing(self.nodes, lambda slot: f"@{slot}"))


def listing(nodes: Iterable[Node], name_of: Callable[[int], str]) -> list[str]:
    """A line for each node, but for the leaves, which are named where they are used."""
    names: dict[Node, str] = {}
    lines = []

    def name(node: Node) -> str:
        if node.kind == "store":
            return name_of(node.attribute.slot)
        if node.kind in ("array", "scalar"):
            return name_of(node.attribute)
        if node.kind == "constant":
            return repr(node.attribute.value)
        if node.kind == "load":
            return name(node.operands[0]) + _shown(node.attribute, node.operands[0].layout)
        return names.get(node, node.kind)

    for node in nodes:
        operands = ", ".join(map(name, node.operands))
        if node.kind == "store":
            lines.append(f"{name(node)} = {operands}")
        elif node.kind in ("view", "map", "reduce"):
            names[node] = f"%{len(names)}"
            lines.append(f"{names[node]}: {described(node)} = {node.attribute} {operands}")
    return lines


def described(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


def _shown(layout: StridedLayout, whole: StridedLayout | None) -> str:
    if layout == whole:
        return ""
    return f"[strides {layout.strides}{f' from {layout.offset}' * bool(layout.offset)}]"

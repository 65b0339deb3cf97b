"""The graph of pending array operations. A pass is a function from one graph to another.

    array      an array that exists                     attribute: its slot
    scalar     a number that is known at run time                  its slot
    constant   a number that is compiled in                        a `Static`
    size       an integer that only shapes decide                  its value
    index      each element's offset in the node's layout          its cuts, or none
    view       the operand, seen another way                       a `ViewOp`
    map        a function of elements                              a `Map`
    gather     its first operand, at the indices that follow       a `Gathering`
    reduce     its operands combined, with the axes kept           a `Reducing`
    scan       its operands' running totals                        a `Scanning`
    scatter    values, and their offsets in a store's array        a `Scattering`
    store      writes its operand to an array                      a `Target`

A map's operands and a gather's indices have its own shape, unless they are numbers. An index with
*cuts* may give any other offset that no cut separates from the true one; a cut is the first offset
of a stretch. Folding then brings in:

    load       an array, an index or a store, in place of views    a `StridedLayout`
    address    where such a load would read                        a `StridedLayout`
    lookup     reads at an address plus a shift, if a mask holds   a divisor of every shift
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.arrays.strided import Shape, StridedLayout
from numbajit.dtypes import DType
from numbajit.request import SMALL
from numbajit.schedules.combiner import Combiner

_NUMBERS = itertools.count()


class Reducing(NamedTuple):
    combiner: Combiner
    axes: Shape
    # Which of the combiner's values the node is.
    part: int

    def __str__(self) -> str:
        return f"{self.combiner.name} over {self.axes}"


class Scanning(NamedTuple):
    combiner: Combiner
    # Several axes are scanned as one, in C order.
    axes: Shape
    part: int
    is_exclusive: bool = False
    is_reverse: bool = False

    @property
    def path(self) -> tuple[Shape, bool, bool]:
        """What scans must have in common to share a kernel."""
        return self.axes, self.is_exclusive, self.is_reverse

    def __str__(self) -> str:
        return f"running {self.combiner.name} along {self.axes}"


class Gathering(NamedTuple):
    """Along each of the source's axes, an element's coordinate is the sum of up to three terms."""

    # For each of those axes: the result's axis whose coordinate is a term, and a constant.
    places: tuple[int | None, ...]
    starts: Shape
    # The axes that have an index as a term, in the operands' order.
    axes: Shape = ()
    # A divisor of every index.
    multiple: int = 1
    # Whether a last operand tells where coordinates are in range. Elsewhere the value is arbitrary.
    is_masked: bool = False

    def placed(self, layout: StridedLayout, shape: Shape) -> StridedLayout:
        """Where a source's elements would be read if every index were 0."""
        strides = [0] * len(shape)
        for place, stride in zip(self.places, layout.strides, strict=True):
            if place is not None:
                strides[place] += stride
        moved = sum(start * step for start, step in zip(self.starts, layout.strides, strict=True))
        return StridedLayout.of(shape, strides, layout.offset + moved)

    def __str__(self) -> str:
        return f"gather along {self.axes}" if self.axes else f"gather from {self.starts}"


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


class Derivation(NamedTuple):
    """For gradients, a node is the rule of this name on these operands, whatever computes it."""

    name: str
    operands: tuple[Node, ...]
    attribute: Any = None


CONSTANT = Derivation("constant", ())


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
    derivation: Derivation | None = None

    @property
    def sources(self) -> tuple[Node, ...]:
        """The nodes to which its gradient goes."""
        return (self.derivation or self).operands

    def derived(self, name: str, *operands: Node, attribute: Any = None) -> Node:
        """Give a new node a rule of `numbajit/gradients`, on its operands or on earlier nodes."""
        if self.derivation is not CONSTANT:
            self.derivation = Derivation(name, operands or self.operands, attribute)
        return self

    def on(self, operands: Iterable[Node], shape: Shape | None = None) -> Node:
        """The same operation on other operands."""
        shape = self.shape if shape is None else shape
        return Node(self.kind, tuple(operands), self.attribute, shape, self.dtype, self.layout)

    @property
    def is_number(self) -> bool:
        return self.kind in ("scalar", "constant", "size")


def size_node(value: int, dtype: DType) -> Node:
    """Unlike a constant, it is passed at run time, so that other shapes share the kernel."""
    return Node("size", (), value, (), dtype)


def offset_type(reach: int) -> DType:
    """The type for offsets up to `reach` in either direction. A GPU is quicker with 32 bits."""
    return dtypes.int32 if reach < SMALL else dtypes.int64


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
        if node.kind == "size":
            return str(node.attribute)
        if node.kind in ("load", "address"):
            return name(node.operands[0]) + _shown(node.attribute, node.operands[0].layout)
        return names.get(node, node.kind)

    for node in nodes:
        operands = ", ".join(map(name, node.operands))
        if node.kind == "store":
            lines.append(f"{name(node)} = {operands}")
        elif node.kind in ("lookup", "scatter"):
            names[node] = f"%{len(names)}"
            title = "lookup" if node.kind == "lookup" else node.attribute
            lines.append(f"{names[node]}: {described(node)} = {title} {operands}")
        elif node.kind in ("view", "map", "gather", "reduce", "scan"):
            names[node] = f"%{len(names)}"
            lines.append(f"{names[node]}: {described(node)} = {node.attribute} {operands}")
    return lines


def described(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


def _shown(layout: StridedLayout, whole: StridedLayout | None) -> str:
    if layout == whole:
        return ""
    return f"[strides {layout.strides}{f' from {layout.offset}' * bool(layout.offset)}]"

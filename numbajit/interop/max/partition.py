"""Chooses the part of a graph that MAX computes.

Each graph takes MAX long to compile, so a flush has at most one such part. Our kernels compute
what it needs beforehand, and all the rest afterwards.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from numbajit.interop.max.operations import obstacle_of
from numbajit.tape import Slots
from numbajit.tracing.graph import ArrayGraph, Node

# Fewer operations are not worth a compile: as a whole graph, and as a part of one.
_LEAST_ALONE, _LEAST_AMONG_OTHERS = 2, 3
# A compile's time grows with the graph, and an unrolled loop may have thousands.
MOST_OPERATIONS = 256


class Partition(NamedTuple):
    # The maps and reductions that MAX computes, and the views of those.
    chosen: set[Node]
    # For the nodes that it cannot take, why not.
    obstacles: dict[Node, str]


def partitioned(graph: ArrayGraph, values: Slots) -> Partition:
    """Sort the nodes into stages that alternate, ours being even, and choose MAX's largest."""
    stages: dict[Node, int] = {}
    obstacles: dict[Node, str] = {}
    # What comes from positions and numbers alone is free in a kernel, and so stays there.
    from_data: set[Node] = set()
    work = Counter[int]()
    for node in graph:
        stage = max(map(stages.__getitem__, node.operands), default=0)
        if node.kind == "array" or not from_data.isdisjoint(node.operands):
            from_data.add(node)
        is_free = node.kind in ("array", "store") or (node.kind == "view" and stage % 2 == 0)
        if node in from_data and not is_free:
            obstacle = obstacle_of(node, values)
            if not obstacle and node.kind != "view" and work[stage | 1] >= MOST_OPERATIONS:
                obstacle = f"more than {MOST_OPERATIONS} operations"
            if obstacle:
                obstacles[node] = obstacle
                stage += stage % 2
            elif node.kind != "view":
                stage |= 1
                work[stage] += node.kind == "reduce" or node.attribute.name != "cast"
        stages[node] = stage
    best, amount = max(work.items(), key=lambda pair: pair[1], default=(0, 0))
    if amount < (_LEAST_AMONG_OTHERS if obstacles else _LEAST_ALONE):
        return Partition(set(), obstacles)
    return Partition({x for x in graph if stages[x] == best and x.kind != "store"}, obstacles)

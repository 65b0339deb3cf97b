"""Chooses what a forward saves for its backward, which computes the rest again.

The choice is a minimum cut between the arrays that the forward reads and the values that the
rules read, in which each value weighs what it costs to store and load.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from numbajit.arrays.strided import StridedLayout
from numbajit.gradients import walk
from numbajit.gradients.rules import wide_type
from numbajit.gradients.walk import Pullback
from numbajit.tape import Tape
from numbajit.tracing.capture.memory import Memory
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.graph import Node, reached
from numbajit.tracing.observation.running import observer_for
from numbajit.tracing.ops.stand_ins import STAND_INS

# For each byte of a value that is in memory anyway, and of one that must be stored for this. One
# new array is then better than two old ones, so no more is kept than PyTorch would keep.
_STORED, _NEW = 2, 3
_SOURCE, _SINK = "source", "sink"


class _IdleMemory(Memory):
    """It notes what a flush would compute, and launches nothing."""

    flushed: list[Node]

    def _evaluate(self, new: list[Storage], written: list[Storage], *_: Any) -> None:
        self.flushed += (each.partial[1] if each.partial else each.value for each in new + written)


class _Rehearsal:
    """Tries each rule once, to see which values it reads and where its cotangents go."""

    def __init__(self, real: Memory, pullback: Pullback) -> None:
        tape = Tape(real.recording.name, dict(real.recording.values), ())
        self._memory = _IdleMemory(tape, real.dialect, real.kernel_for)
        self._memory.given_views = real.given_views
        self._memory.next_slot = itertools.count(1 << 40).__next__
        self._memory.autograd.is_possible = False
        self._trace, self._pullback = Trace(tape, self._memory, STAND_INS), pullback
        self._trace.costs.is_on_host = real.costs.is_on_host
        observer_for(self._trace)
        self._visited: set[Node] = set()
        self.needed: dict[Node, None] = {}

    def visit(self, starts: Iterable[Node]) -> None:
        """Add to `needed` for a backward that may start at some nodes."""
        waiting = list(starts)
        while waiting:
            node = waiting.pop()
            is_inner = node in self._pullback.active and node not in self._pullback.numbers
            if is_inner and node not in self._visited and all(node.shape):
                self._visited.add(node)
                waiting += self._tried(node)

    def _tried(self, node: Node) -> Sequence[Node]:
        if node.derivation and node.derivation.name == "result":
            return node.sources
        originals: dict[Node, Node] = {}

        def value_of(original: Node) -> Node:
            stand_in = (
                original.on(()) if original.is_number else self._array(original, original.dtype)
            )
            originals[stand_in] = original
            return stand_in

        self._memory.flushed = []
        g = self._array(node, wide_type(node))
        found = walk.applied(self._trace, self._pullback, node, g, value_of)
        read = reached([*self._memory.flushed, *(cotangent for _, cotangent in found)])
        self.needed |= dict.fromkeys(originals[each] for each in read if each in originals)
        return [source for source, _ in found]

    def _array(self, like: Node, dtype: Any) -> Node:
        slot, layout = self._memory.next_slot(), StridedLayout.dense(like.shape)
        return Node("array", (), slot, like.shape, dtype, layout)

    def close(self) -> None:
        self._trace.close()


def saved_values(
    memory: Memory, pullback: Pullback, stored: Collection[Node]
) -> tuple[list[Node], Collection[Node]]:
    """What to save, and what the rules read. `stored` is what is in memory after the forward.

    A saved value is one more result, so a second derivative may start a backward there too.
    """
    rehearsal, saved = _Rehearsal(memory, pullback), pullback.results
    try:
        for turn in itertools.count():
            count = len(rehearsal.needed)
            rehearsal.visit(saved)
            if turn and count == len(rehearsal.needed):
                break
            saved = _cut(list(rehearsal.needed), stored)
    finally:
        rehearsal.close()
    behind = reached(rehearsal.needed, set(saved).__contains__)
    return [*saved, *(node for node in behind if node.kind == "scalar")], rehearsal.needed


def _weight(node: Node, stored: Collection[Node]) -> float:
    if node.dtype is None or node.is_number or (node.kind == "view" and node not in stored):
        return math.inf
    return (
        max(math.prod(node.shape), 1) * node.dtype.itemsize * (_STORED if node in stored else _NEW)
    )


def _cut(needed: list[Node], stored: Collection[Node]) -> list[Node]:
    """Of the lightest cuts, the one that leaves the least to compute again."""
    nodes = reached(needed, lambda node: node.kind in ("reduce", "scan"))
    room: dict[Any, dict[Any, float]] = {_SOURCE: {}, _SINK: {}}

    def connect(start: Any, end: Any, capacity: float = math.inf) -> None:
        room.setdefault(start, {})[end] = capacity
        room.setdefault(end, {}).setdefault(start, 0)

    # A node is the way into its value, and a tuple of it the way out.
    for node in nodes:
        connect(node, (node,), _weight(node, stored))
        is_start = node.kind in ("array", "reduce", "scan")
        for start in [_SOURCE] if is_start else [(operand,) for operand in node.operands]:
            connect(start, node)
    for node in needed:
        connect((node,), _SINK)
    while _SOURCE in (toward := _leading_to_sink(room)):
        path = [_SOURCE]
        while path[-1] is not _SINK:
            path.append(toward[path[-1]])
        flow = min(room[start][end] for start, end in itertools.pairwise(path))
        for start, end in itertools.pairwise(path):
            room[start][end] -= flow
            room[end][start] += flow
    cut = {node for node in nodes if (node,) in toward and node not in toward}
    return [node for node in reached(needed, cut.__contains__) if node in cut]


def _leading_to_sink(room: dict[Any, dict[Any, float]]) -> dict[Any, Any]:
    """For each place from which more could flow to the sink, the next place on the way."""
    toward, waiting = {_SINK: _SINK}, deque([_SINK])
    while waiting and _SOURCE not in toward:
        end = waiting.popleft()
        for start in room[end]:
            if start not in toward and room[start][end] > 0:
                toward[start] = end
                waiting.append(start)
    return toward

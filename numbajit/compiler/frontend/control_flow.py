"""The order, the loops and the live variables of a function's blocks.

Numba's analyses recurse for each block and take quadratic time, which long functions cannot afford.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from numbajit.compiler.numba_bridge.interpreter import Statement

Blocks = dict[int, list[Statement]]


class Loop(NamedTuple):
    blocks: list[int]
    assigned: frozenset[str]
    read: frozenset[str]
    # The variable that holds a `for` loop's iterator.
    iterator: str | None


class Handler(NamedTuple):
    """Where a block goes if it raises, and the variable that then holds the exception."""

    label: int
    variable: str


class ControlFlow:
    def __init__(self, blocks: Blocks, handlers: dict[int, Handler] | None = None) -> None:
        if handlers is None:
            _join_split_headers(blocks)
        self.blocks, self.handlers = blocks, handlers or {}
        successors = {label: [*block[-1].successors] for label, block in blocks.items()}
        for label, handler in self.handlers.items():
            successors[label].append(handler.label)
        # The labels, each after all that lead to it other than by a back edge.
        self.order = _reverse_postorder(min(blocks), successors)
        self._position = {label: number for number, label in enumerate(self.order)}
        self._predecessors: dict[int, list[int]] = {label: [] for label in self.order}
        # For each block: the variables that it reads before it assigns them, and that it assigns.
        self._read: dict[int, set[str]] = {label: set() for label in self.order}
        self._assigned: dict[int, set[str]] = {label: set() for label in self.order}
        for label in self.order:
            for statement in blocks[label]:
                self._read[label].update(set(statement.reads) - self._assigned[label])
                if statement.result:
                    self._assigned[label].add(statement.result)
            for successor in successors[label]:
                self._predecessors[successor].append(label)
        self.loops = {label: loop for label in self.order if (loop := self._loop_at(label))}
        # The variables that each block, or one after it, may read.
        self.live = self._liveness()

    def _loop_at(self, header: int) -> Loop | None:
        position, iterator = self._position, _iterator_of(self.blocks[header])
        waiting = [
            each for each in self._predecessors[header] if position[each] >= position[header]
        ]
        # A `for` loop whose body always leaves it has no back edge, but still steps its iterator.
        if not waiting and not iterator:
            return None
        body = {header}
        while waiting:
            if (label := waiting.pop()) not in body:
                body.add(label)
                waiting += self._predecessors[label]
        return Loop(
            sorted(body, key=position.__getitem__),
            frozenset().union(*(self._assigned[label] for label in body)),
            frozenset().union(*(self._read[label] for label in body)),
            iterator,
        )

    def _liveness(self) -> dict[int, set[str]]:
        live = {label: set(names) for label, names in self._read.items()}
        while True:
            count = sum(map(len, live.values()))
            for label in reversed(self.order):
                for successor in self.blocks[label][-1].successors:
                    live[label] |= live[successor] - self._assigned[label]
                if handler := self.handlers.get(label):
                    live[label] |= live[handler.label] - {handler.variable}
            if count == sum(map(len, live.values())):
                return live


def _reverse_postorder(first: int, successors: dict[int, list[int]]) -> list[int]:
    finished, seen, path = [], {first}, [first]
    while path:
        unseen = (label for label in set(successors[path[-1]]) if label not in seen)
        if (label := next(unseen, None)) is None:
            finished.append(path.pop())
        else:
            seen.add(label)
            path.append(label)
    return finished[::-1]


def _join_split_headers(blocks: Blocks) -> None:
    """A long `for` loop starts with an EXTENDED_ARG, of which Numba makes a block of its own."""
    entries = Counter(label for block in blocks.values() for label in block[-1].successors)
    for label in sorted(blocks, reverse=True):
        *steps, end = blocks[label]
        if (
            end.op == "jump"
            and entries[end.target] == 1
            and _iterator_of(blocks[end.target])
            and entries[label] > 1
            and all(step.op == "var" for step in steps)
        ):
            blocks[label] = steps + blocks.pop(end.target)


def _iterator_of(block: list[Statement]) -> str | None:
    """The variable that holds the iterator when a `for` loop's header begins."""
    name = None
    for statement in reversed(block):
        if statement.op == "iternext":
            name = statement.value
        elif name and statement.result == name:
            name = statement.name
    return name

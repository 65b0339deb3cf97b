"""Follows the control flow of one call: its branches, and the places where paths meet."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from numbajit.compiler.frontend import exceptions, unions
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.merging import Edge, merge, promoted, unsigned_if_wide
from numbajit.compiler.frontend.statements import Frame
from numbajit.compiler.frontend.values import (
    Cell,
    Environment,
    Unusable,
    Value,
)
from numbajit.compiler.ir.graph import Block, Literal, Variable
from numbajit.compiler.numba_bridge.interpreter import Statement
from numbajit.errors import Error

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

_RETURN = -1
_RESULT = "$result"

# The edges that wait at each block.
Pending = dict[int, list[Edge]]


class DeadEdge(Edge):
    """A path that never runs, but that Numba types. It only widens the variables that it meets."""


class BranchingFlow(abc.ABC):
    """`loops.Flow` completes it."""

    def __init__(self, evaluator: Evaluator, frame: Frame) -> None:
        self.evaluator = evaluator
        self.builder = evaluator.builder
        self.frame = frame
        self.body = frame.body

    def run(self) -> Value:
        entry = Edge(self.builder.block, dict(self.evaluator.cells.items()))
        pending = {self.body.order[0]: [entry]}
        self._run_region(self.body.order, pending)
        if not live_edges(pending.get(_RETURN, [])):
            raise NeverReturns
        self._resume(self._merge(pending[_RETURN]).environment)
        if isinstance(result := self.frame.locals[_RESULT], Unusable):
            subject = f"The result of {self.frame.function.code.co_name}()"
            return Unusable(result.advice.replace("{}", subject, 1))
        return result

    def _run_region(self, labels: list[int], pending: Pending) -> None:
        for label in labels:
            if edges := pending.pop(label, None):
                self._run_from(label, self._merge(edges), pending)

    def _run_from(self, label: int, entry: Edge, pending: Pending) -> None:
        if isinstance(entry, DeadEdge):
            self._run_dead(label, entry.environment, pending)
        elif label in self.body.loops:
            self._run_loop(label, entry, pending)
        else:
            self._run_block(label, entry.environment, pending)

    def _run_dead(self, label: int, environment: Environment, pending: Pending) -> None:
        """Find the types with which a block or a loop ends, and keep none of its code."""
        self.builder.block = block = Block()
        rewind = self._rewinder(entry := Edge(block, environment))
        reached: Pending = {}
        # It may index a tuple past its end, or recurse for ever.
        with contextlib.suppress(Error, RecursionError):
            self._run_from(label, entry, reached)
        rewind()
        for target, edges in reached.items():
            pending.setdefault(target, []).extend(DeadEdge(Block(), e.environment) for e in edges)

    def _merge(self, edges: list[Edge]) -> Edge:
        first, *others = edges
        merged = merge(self.evaluator, live) if (live := live_edges(edges)) else first
        for edge in edges if live else others:
            if isinstance(edge, DeadEdge):
                changed = (k for k, v in merged.environment.items() if edge.environment.get(k) != v)
                self._forget_constants(merged, changed)
                merged = self._promoted(merged, edge)
        return merged

    def _forget_constants(self, edge: Edge, names: Iterable[str | Cell]) -> None:
        """To Numba, a variable is no constant once two assignments reach it."""
        if self.frame.pruning:
            self.frame.pruning.constants -= {edge.environment.get(name) for name in names}

    def _resume(self, environment: Environment) -> None:
        self.frame.locals = {k: v for k, v in environment.items() if isinstance(k, str)}
        self.evaluator.cells = {k: v for k, v in environment.items() if isinstance(k, Cell)}

    def _leave(self, target: int, pending: Pending, is_dead: bool = False) -> None:
        variables = self.frame.locals
        names = [_RESULT] if target == _RETURN else sorted(self.body.live[target])
        environment: Environment = {name: variables[name] for name in names if name in variables}
        environment.update(self.evaluator.cells)  # type: ignore[arg-type]
        if self.evaluator.follows_numba:
            environment = {key: unsigned_if_wide(value) for key, value in environment.items()}
        edge = DeadEdge(Block(), environment) if is_dead else Edge(self.builder.block, environment)
        pending.setdefault(target, []).append(edge)

    def _run_block(self, label: int, environment: Environment, pending: Pending) -> None:
        self._resume(environment)
        block, handler = self.body.blocks[label], self.body.handlers.get(label)
        thrown = self.frame.thrown = [] if handler else None
        try:
            if (loop := self.body.loops.get(label)) and loop.iterator:
                self._step_iterator(block, loop.iterator, pending)
            else:
                self.frame.execute(block[:-1])
                self._end_block(block[-1], pending)
        except NeverReturns:
            pass
        finally:
            self.frame.thrown = None
        if handler and thrown:
            kept = set(self.builder.graph.blocks)
            for self.builder.block, state in (each for each in thrown if each[0] in kept):
                self._resume({**state, handler.variable: state[exceptions.THROWN]})
                self._leave(handler.label, pending)

    def _end_block(self, end: Statement, pending: Pending) -> None:
        if end.op == "jump":
            self._leave(end.target, pending)
        elif end.op == "return":
            self.frame.locals[_RESULT] = self.frame.locals[end.value]
            self._leave(_RETURN, pending)
        elif end.op == "branch":
            condition = self.evaluator.truth(self.frame.read(end.cond))
            # Only a dialect has unions to narrow, and the copy costs time in a long function.
            state: Environment = {}
            if self.evaluator.dialect:
                state = self.frame.locals | self.evaluator.cells
            for taken, block in self._fork(condition):
                self.builder.block = block
                if (ruled_out := self.evaluator.ruled_out.get((condition, taken))) is not None:
                    self._resume({k: unions.narrowed(v, ruled_out) for k, v in state.items()})
                self._leave(end.truebr if taken else end.falsebr, pending)
            if isinstance(condition, Literal) and self._types_both_sides(end):
                self._leave(end.falsebr if condition.value else end.truebr, pending, is_dead=True)
        else:
            self.frame.execute_raise(end)

    def _types_both_sides(self, branch: Statement) -> bool:
        pruning, code = self.frame.pruning, self.frame.function.code
        if not pruning or pruning.drops_a_side(self.frame.read(branch.cond)):
            return False
        # Only a constant branch ends a recursion.
        return sum(frame.function.code is code for frame in self.evaluator.frames) == 1

    def _fork(self, condition: Variable | Literal) -> list[tuple[bool, Any]]:
        if isinstance(condition, Literal):
            return [(bool(condition.value), self.builder.block)]
        return list(zip((True, False), self.builder.branch(condition), strict=True))

    def _promoted(self, edge: Edge, like: Edge) -> Edge:
        self.builder.block, others = edge.block, like.environment
        items = edge.environment.items()
        widened = {k: promoted(self.builder, v, others.get(k, v)) for k, v in items}
        return edge._replace(environment=widened)

    def _rewinder(self, entry: Edge) -> Callable[[], None]:
        """A function that drops all the code that has followed `entry` since this call."""
        blocks, operations = len(self.builder.graph.blocks), len(entry.block.operations)

        def rewind() -> None:
            del self.builder.graph.blocks[blocks:], entry.block.operations[operations:]

        return rewind

    @abc.abstractmethod
    def _run_loop(self, header: int, entry: Edge, pending: Pending) -> None: ...

    @abc.abstractmethod
    def _step_iterator(self, block: list[Statement], iterator: str, pending: Pending) -> None: ...


def live_edges(edges: list[Edge]) -> list[Edge]:
    return [edge for edge in edges if not isinstance(edge, DeadEdge)]

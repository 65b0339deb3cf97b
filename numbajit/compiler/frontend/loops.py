"""Follows the loops of one call: unrolls them, peels them, or repeats them until types settle."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard, cast

from numbajit.compiler.frontend import iteration
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.control_flow import Loop
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.flow import BranchingFlow, DeadEdge, Pending, live_edges
from numbajit.compiler.frontend.merging import Edge, Meeting
from numbajit.compiler.frontend.values import (
    Array,
    Cell,
    Composite,
    Environment,
    Number,
    Tuple,
    Unusable,
    Value,
    describe,
    is_number,
)
from numbajit.compiler.ir.graph import Block, Variable
from numbajit.compiler.numba_bridge.interpreter import Statement
from numbajit.errors import Error
from numbajit.primitives.records import INTERCEPTOR

# Unrolling a short constant loop here lets constants fold through library calls, which NVVM
# will not do. Past these sizes it costs more compile time than it can save.
_MOST_UNROLLED_STEPS = 16
_MOST_UNROLLED_OPERATIONS = 1200


class Flow(BranchingFlow):
    # What may decide the next test of a loop, if that is for a peeled pass.
    _first_test: Callable[[Any], Any] | None = None

    def _step_iterator(self, block: list[Statement], iterator: str, pending: Pending) -> None:
        """Run a `for` loop's header. The item is read, and the cursor moves, after the test."""
        evaluator, end = self.evaluator, block[-1]
        cell = self._cursor_cell(iterator, self.frame.locals)
        cursor, cells = evaluator.cells[cell], evaluator.cells
        has_next = iteration.has_next(self.builder, cursor)
        if self._first_test:
            has_next, self._first_test = self._first_test(has_next), None
        for taken, graph_block in self._fork(has_next):
            self.builder.block, evaluator.cells = graph_block, dict(cells)
            if taken:
                try:
                    self.frame.item = iteration.item(evaluator, cursor)
                except NeverReturns:
                    continue
                evaluator.cells[cell] = iteration.advance(self.builder, cursor)
            else:
                del evaluator.cells[cell]
            self.frame.execute(block[:-1])
            self._leave(end.truebr if taken else end.falsebr, pending)

    @staticmethod
    def _cursor_cell(name: str, environment: Any) -> Cell:
        iterator = environment[name]
        assert isinstance(iterator, iteration.Iterator)
        return iterator.cell

    def _run_pass(self, header: int, entry: Edge, exits: Pending) -> list[Edge]:
        """Run a loop's body once. Return its back edges, and add the other edges to `exits`."""
        self.builder.block = entry.block
        self._forget_constants(entry, self.body.loops[header].assigned)
        reached: Pending = {}
        self._run_block(header, entry.environment, reached)
        self._run_region(self.body.loops[header].blocks[1:], reached)
        back_edges = reached.pop(header, [])
        _add(exits, reached)
        for edge in live_edges(back_edges):
            self._warn_of_narrow_accumulators(header, entry.environment, edge.environment)
        return back_edges

    def _run_loop(self, header: int, entry: Edge, pending: Pending, is_first: bool = True) -> None:
        loop, asked, steps = self.body.loops[header], self.frame.function.unroll, None
        if loop.iterator:
            cell = self._cursor_cell(loop.iterator, entry.environment)
            cursor, asked = entry.environment[cell], self.frame.unroll_counts.get(cell, asked)
            steps = iteration.steps_left(cursor)
            if steps == 0 and self.frame.pruning:  # Numba types a body that never runs
                steps = None
            if iteration.walks_a_tuple(cursor) or (steps is not None and steps <= (asked or 0)):
                self._unroll(header, entry, pending, limit=None)
                return
        # An outer loop comes here in each of its passes. Nothing is worth finding out twice.
        key = self._loop_key(header, entry.environment), asked
        is_new = key not in self.evaluator.settled_loops
        is_short = not asked and steps is not None and steps <= _MOST_UNROLLED_STEPS
        if is_new and is_short and self._try_unrolling(header, entry, pending, steps or 1):
            return
        unassigned = (self.body.live[header] & loop.assigned) - entry.environment.keys()
        # Numba's mode can read an unassigned variable, and a first pass would have its own types.
        can_peel = steps and self.evaluator.options.mode != "numba"
        if can_peel and any(not name.startswith("$") for name in unassigned):
            # The first pass is sure to happen, and assigns what is read after the loop.
            if not (back_edges := self._run_pass(header, entry, pending)):
                return
            if isinstance(entry := self._merge(back_edges), DeadEdge):
                self._run_from(header, entry, pending)
                return
        meeting = Meeting(self.evaluator, entry.environment)
        meeting.include(self._expected_changes(loop, entry.environment))
        if not is_new:
            meeting.include_types(self.evaluator.settled_loops[key])
        intercept: Any = self.evaluator.ambient.get(INTERCEPTOR)
        test = is_first and loop.iterator and intercept and intercept.value.peeling_test()
        if not test:
            self._run_rolled(header, entry, meeting, pending, asked)
        elif any(not name.startswith("$") for name in unassigned) or not self._try_rolling(
            header, entry, meeting, pending, asked
        ):
            # A total of tiles often starts as a number, and has its type only after one pass.
            self._first_test = test
            if back_edges := self._run_pass(header, entry, pending):
                self._run_loop(header, self._merge(back_edges), pending, is_first=False)
            return
        self.evaluator.settled_loops[key] = meeting

    def _try_rolling(
        self, header: int, entry: Edge, meeting: Meeting, pending: Pending, unroll: int | None
    ) -> bool:
        """Give up if the loop changes a variable into another kind of value."""

        def has_conflict() -> bool:
            return any(
                isinstance(value, Unusable) and value is not entry.environment.get(key)
                for key, value in meeting.environment.items()
            )

        rewind, exits = self._rewinder(entry), Pending()
        try:
            self._run_rolled(header, entry, meeting, exits, unroll)
        except Error:
            if not has_conflict():
                raise
        if has_conflict():
            rewind()
            return False
        _add(pending, exits)
        return True

    def _unroll(self, header: int, entry: Edge, pending: Pending, limit: int | None) -> bool:
        """Run passes until the loop ends. Give up if one takes over `limit` operations."""
        graph, allocations = self.builder.graph, len(self.evaluator.allocations)
        rewind, current = self._rewinder(entry), entry
        exits: Pending = {}
        while True:
            first, before = len(graph.blocks), len(current.block.operations)
            back_edges = self._run_pass(header, current, exits)
            if limit is not None:
                cost = graph.count_operations(first) + len(current.block.operations) - before
                made = self.evaluator.allocations[allocations:]
                if cost > limit or any(allocation.is_shared for allocation in made):
                    return False
            if not back_edges:
                _add(pending, exits)
                return True
            current = self._merge(back_edges)
            if self.evaluator.follows_numba:  # which gives a variable one type in all the passes
                trial = self._promoted(Edge(Block(), entry.environment), current)
                if trial.environment != entry.environment:
                    rewind()
                    return self._unroll(header, self._promoted(entry, current), pending, limit)
                current = self._promoted(current, entry)
            if isinstance(current, DeadEdge):
                self._run_from(header, current, exits)
                _add(pending, exits)
                return True

    def _try_unrolling(self, header: int, entry: Edge, pending: Pending, steps: int) -> bool:
        rewind = self._rewinder(entry)
        try:
            if self._unroll(header, entry, pending, _MOST_UNROLLED_OPERATIONS // steps):
                return True
        except RecursionError:
            raise  # trying again at every level would take for ever
        except Error:
            pass  # it may be an index that is out of range only on a path that never runs
        rewind()
        return False

    def _run_rolled(
        self, header: int, entry: Edge, meeting: Meeting, pending: Pending, unroll: int | None
    ) -> None:
        """Compile the body again and again, until the types at the header cover the back edges."""
        blocks, allocations = len(self.builder.graph.blocks), len(self.evaluator.allocations)
        while True:
            exits: Pending = {}
            block = meeting.open()
            back_edges = self._run_pass(header, Edge(block, dict(meeting.environment)), exits)
            header_types = Edge(Block(), dict(meeting.environment))
            dead = [self._promoted(header_types, e) for e in back_edges if isinstance(e, DeadEdge)]
            back_edges = live_edges(back_edges)
            if len(self.evaluator.allocations) > allocations:
                back_edges = [_without_arrays_since(allocations, edge) for edge in back_edges]
            if not sum(meeting.include(edge.environment) for edge in back_edges + dead):
                break
            del self.builder.graph.blocks[blocks:]
        meeting.enter(block, [entry])
        meeting.repeat(block, back_edges, unroll)
        _add(pending, exits)

    def _loop_key(self, header: int, environment: Environment) -> Any:
        """A loop's key, equal if all that it can read or assign starts with the same types."""
        loop, frame = self.body.loops[header], self.frame
        cells = [key for key in environment if type(key) is Cell]
        names = [key for key in environment if key in loop.read or key in loop.assigned]
        own = self._cursor_cell(loop.iterator, environment) if loop.iterator else None
        # Where the loops around this one stand, only their own headers can tell.
        seen = [key for key in cells if key is own or not iteration.is_cursor(environment[key])]
        values = [environment[key] for key in names] + [environment[key] for key in seen]
        frame.line = self.body.blocks[header][0].line
        visible = frame.function, *frame.cells.values(), *cells, *values
        return self.evaluator.signature((header, *names), visible).exact_key

    def _expected_changes(self, loop: Loop, environment: Environment) -> Environment:
        """Make the numbers that the loop assigns unknown, to save a pass that would find so."""
        changed = dict(environment)
        for name in loop.assigned & environment.keys():
            if is_number(value := environment[name]):
                changed[name] = self._unknown(value)
            # In our own code these are accumulators. A user's tuple may keep a constant item.
            elif not self.frame.is_users and _is_typed_tuple(value):
                changed[name] = Tuple(tuple(map(self._unknown, value.items)))
        if loop.iterator:
            cell = self._cursor_cell(loop.iterator, environment)
            changed[cell] = iteration.anywhere(self.builder, environment[cell])
        return changed

    def _unknown(self, number: Value) -> Number:
        dtype, weak = self.builder.type_of(number)
        return Number(dtype, (Variable(dtype),), weak)

    def _warn_of_narrow_accumulators(
        self, header: int, before: Environment, after: Environment
    ) -> None:
        for key, old in before.items():
            if becomes_narrow(self.builder, old, new := after.get(key, old)) and (
                isinstance(key, Cell) or self.evaluator.in_user_code
            ):
                name = key if isinstance(key, str) else key.name
                self.frame.line = self.body.blocks[header][0].line
                self.evaluator.warn(
                    f"'{name}' starts as a Python number and becomes {describe(new)} in this loop, "
                    f"as in NumPy, so it may overflow. Start it {typed_starts(self.builder, new)}"
                )


def _is_typed_tuple(value: Value) -> TypeGuard[Tuple]:
    is_plain = isinstance(value, Tuple) and value.kind is tuple
    return is_plain and all(isinstance(item, Number) for item in cast(Tuple, value).items)


def becomes_narrow(builder: Builder, old: Value, new: Value) -> bool:
    """Whether a Python number has turned into one of 8 or 16 bits."""
    if not (isinstance(new, Number) and is_number(old) and builder.type_of(old)[1]):
        return False
    return not new.weak and new.dtype.itemsize <= 2 and new.dtype.kind != "b"


def typed_starts(builder: Builder, total: Value) -> str:
    dtype, _ = builder.type_of(total)
    wide = "float32" if dtype.kind == "f" else "int32"
    return f"as jit.{wide}(...) to keep it wide, or as jit.{dtype}(...) if that is what you want."


def _without_arrays_since(first: int, edge: Edge) -> Edge:
    """A back edge without the arrays that its pass made, as each pass gets the same memory."""

    def is_recent(value: Value) -> bool:
        if isinstance(value, Array):
            return any(allocation.number >= first for allocation in value.allocations)
        return isinstance(value, Composite) and any(map(is_recent, value.members))

    expired = Unusable(
        "{} is an array that an earlier pass of a loop allocated, and each pass reuses its memory. "
        "Allocate the arrays before the loop, and swap them."
    )
    items = edge.environment.items()
    return Edge(edge.block, {key: expired if is_recent(value) else value for key, value in items})


def _add(pending: Pending, more: Pending) -> None:
    for label, edges in more.items():
        pending.setdefault(label, []).extend(edges)

"""Follows the control flow of one call: branches, the places where paths meet, and loops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeGuard, cast

from numbajit.compiler.frontend import exceptions, iteration, unions
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.control_flow import Loop
from numbajit.compiler.frontend.exceptions import NeverReturns as NeverReturns
from numbajit.compiler.frontend.merging import Edge, Meeting, merge, promoted, unsigned_if_wide
from numbajit.compiler.frontend.statements import Frame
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
from numbajit.compiler.ir.graph import Block, Literal, Variable
from numbajit.compiler.numba_bridge.interpreter import Statement
from numbajit.errors import Error
from numbajit.primitives.records import INTERCEPTOR

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

# Unrolling a short constant loop here lets constants fold through library calls, which NVVM
# will not do. Past these sizes it costs more compile time than it can save.
_MOST_UNROLLED_STEPS = 16
_MOST_UNROLLED_OPERATIONS = 1200
_RETURN = -1
_RESULT = "$result"

# The edges that wait at each block.
Pending = dict[int, list[Edge]]


class DeadEdge(Edge):
    """A path that never runs, but that Numba types. It only widens the variables that it meets."""


class Flow:
    def __init__(self, evaluator: Evaluator, frame: Frame) -> None:
        self.evaluator = evaluator
        self.builder = evaluator.builder
        self.frame = frame
        self.body = frame.body
        # What may decide the next test of a loop, if that is for a peeled pass.
        self._first_test: Callable[[Any], Any] | None = None

    def run(self) -> Value:
        entry = Edge(self.builder.block, dict(self.evaluator.cells.items()))
        pending = {self.body.order[0]: [entry]}
        self._run_region(self.body.order, pending)
        if not _live(pending.get(_RETURN, [])):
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
        merged = merge(self.evaluator, live) if (live := _live(edges)) else first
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
        for edge in _live(back_edges):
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
            back_edges = _live(back_edges)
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


def _live(edges: list[Edge]) -> list[Edge]:
    return [edge for edge in edges if not isinstance(edge, DeadEdge)]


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

"""Runs a body on stand-ins for its arguments, and finds whether its path can be replayed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit import pytree
from numbajit.arrays.libraries import library_of
from numbajit.cache.guards import Guard
from numbajit.errors import Error, Location, caller, error, for_user
from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.tape import GIVEN, Segment, Slots, Tape
from numbajit.tracing import actions
from numbajit.tracing.capture.describing import is_array, is_number, varies
from numbajit.tracing.capture.memory import Memory
from numbajit.tracing.capture.session import Session
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import Traced
from numbajit.tracing.dialects import dialect_of
from numbajit.tracing.observation.calls import resolve
from numbajit.tracing.observation.categories import (
    ATOM,
    CONTAINER,
    TRACED,
    TUPLE,
    category_of,
    items_of,
    refill,
)
from numbajit.tracing.observation.escapes import settled
from numbajit.tracing.observation.observer import (
    ACTIVE,
    FUTILE,
    Cause,
    Observer,
    are_same,
    parts_of,
)
from numbajit.tracing.ops.stand_ins import STAND_INS, TracedNumber, TracedObject


def observer_for(session: Session) -> Observer:
    session.observer = observer = Observer(session, resolve)
    return observer


class _Copy(NamedTuple):
    """The body gets a copy of each list or dict among its arguments, with stand-ins in it."""

    copy: Any
    original: Any
    # What each held at the start.
    items: tuple[Any, ...]
    original_items: tuple[Any, ...]


class Run:
    """`values` has the call's arrays and numbers in its first slots, and what `taken` has made."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        values: Slots,
        taken: Sequence[tuple[Segment, Any]],
        kernel_for: Callable[[Fusion], FusedKernel],
    ) -> None:
        self.function = function
        self.recording = Tape(name, values, taken)
        library = library_of(next(value for value in values.values() if is_array(value)))
        assert library is not None
        memory = Memory(self.recording, dialect_of(library), kernel_for)
        self.trace = Trace(self.recording, memory, STAND_INS)
        self.observer = observer_for(self.trace)
        # What must still hold for the path to be replayed.
        self.guards: list[tuple[Guard, Location | None]] = []
        self.checks: list[Callable[[], bool]] = []
        self._copies: list[_Copy] = []
        # The ids of the result's containers. A replay would build two of one that is there twice.
        self._returned: set[int] = set()
        # For the id of what the body gets as an argument: the keys to it from `(args, kwargs)`.
        self._paths: dict[int, tuple[Any, ...]] = {}

    def result(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        observer, token = self.observer, ACTIVE.set(self.observer)
        try:
            given = self._stand_ins(args, kwargs)
            self._note_arguments(given, (args, kwargs), ())
            observer.watch()
            try:
                result = observer.call(self.function, *given[0], **given[1])
            except BaseException as problem:
                observer.stop_watching()
                if not (self.recording.is_catching_up or self.recording.is_broken):
                    self._leave(problem)  # the writes so far do happen
                raise
            observer.stop_watching()
            return self._finish(result)
        finally:
            observer.stop_watching()
            ACTIVE.reset(token)
            self.trace.close()
            observer.trace = None

    @property
    def last_decision(self) -> Location | None:
        lines = (event.locations for event in reversed(self.recording.events) if event.locations)
        return next(lines, (None,))[-1]

    def _stand_ins(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, made = self.trace, list[Traced]()
        known: dict[int, Traced] = {}
        for name, value in (
            *zip(_names(self.function, len(args)), args, strict=True),
            *kwargs.items(),
        ):
            for path, leaf in pytree.named_leaves(name, value):
                if not varies(leaf):
                    continue
                slot = trace.memory.next_slot()
                trace.names[slot] = path
                if is_number(leaf) or id(leaf) not in known:
                    known[id(leaf)] = stand_in = self._argument(slot, leaf)
                    stand_in._real, stand_in._is_argument = leaf, True
                made.append(known[id(leaf)])
        remaining = iter(made)
        return pytree.mapped(lambda x: next(remaining) if varies(x) else x, (args, kwargs))

    def _note_arguments(self, given: Any, original: Any, path: tuple[Any, ...]) -> None:
        if not pytree.is_node(original):
            self._paths[id(given)] = path
            return
        if not isinstance(original, tuple) and path[1:]:
            self._copies.append(_Copy(given, original, items_of(given), items_of(original)))
            self._paths[id(given)], self.observer.originals[id(given)] = path, original
            self.observer.fresh.add(id(given))
        for key in original if isinstance(original, dict) else range(len(original)):
            self._note_arguments(given[key], original[key], (*path, key))

    def _argument(self, slot: int, leaf: Any) -> Traced:
        if not is_array(leaf):
            return (TracedNumber if is_number(leaf) else TracedObject)(self.trace, slot)
        try:
            return self.trace.given(slot, leaf, f"Argument '{self.trace.names[slot]}'")
        except Error as problem:
            raise for_user(problem) from None

    def _finish(self, result: Any) -> Any:
        observer, trace = self.observer, self.trace
        if self._changed():
            self._go_live("changes a list or dict among its arguments")
        if not self.recording.is_sound:
            self._go_live("catches an exception from an operation")
        template = self._template(result) if observer.guards is not None else None
        self.guards, self.checks = observer.concluded(), trace.checks()
        if observer.open_modes or not all(check() for check in self.checks):
            self._go_live("changes a setting of the array library")
        if observer.guards is None:
            del template
            return self._leave(result)
        del result
        result = self.recording.finish(trace.ending(template).fetch, trace.runs_last)
        for segment in self.recording.segments:
            segment.actions = actions.joined(segment.actions, trace.costs.is_on_host)
        return result

    def futility(self, earlier_tracing: float = 0, replays: int = 0) -> Cause | None:
        """Why the plain function is the quicker one, if it is, given what other paths have cost."""
        costs = self.trace.costs
        is_loss = costs.has_costly_decisions or (
            earlier_tracing and costs.is_in_debt(earlier_tracing, replays)
        )
        if is_loss and not self.trace.stays_traced:
            return Cause(FUTILE, self.observer.last_loop)
        return self.observer.futile

    @property
    def is_too_small(self) -> bool:
        """Whether the plain function is quicker than this path's replay, and may take its place."""
        is_kept = self.trace.stays_traced or self.observer.cause or self.observer.counts_traces
        return not is_kept and self.trace.costs.is_too_small

    def _go_live(self, reason: str) -> None:
        code = getattr(self.function, "__code__", None)
        where = code and Location(code.co_filename, code.co_firstlineno, code.co_name)
        self.observer.go_live(reason, where)

    def _read_by_name(self) -> set[int]:
        return {id(guard.value) for guard in (self.observer.guards or {}).values()}

    def _changed(self) -> list[_Copy]:
        return [c for c in self._copies if not are_same(items_of(c.copy), c.items)]

    def _template(self, value: Any) -> Any:
        """A result as a replay builds it."""
        observer, category = self.observer, category_of(value)
        if category == TRACED or (category == ATOM and observer.is_constant(value)):
            return self.trace.own(value)
        if (path := self._paths.get(id(value))) is not None:
            if id(value) in self._read_by_name():
                self._go_live("returns an object that it reaches both as an argument and by a name")
            return pytree.Hole(
                lambda values: functools.reduce(operator.getitem, path, values[GIVEN])
            )
        if category in (TUPLE, CONTAINER):
            parts = parts_of(value)
            is_made = id(value) in observer.fresh or TRACED in map(category_of, parts)
            is_first = id(value) not in self._returned
            self._returned.add(id(value))
            if pytree.is_node(value) and (category == TUPLE or (is_made and is_first)):
                if not isinstance(value, dict):
                    return pytree.like(value, map(self._template, value))
                if TRACED not in map(category_of, value):
                    made = pytree.mapped(lambda leaf: None, value)
                    made.update((key, self._template(item)) for key, item in value.items())
                    return made
        elif observer.is_constant(value):
            return pytree.Hole(lambda values: value)
        self._go_live(f"returns a {type(value).__name__} that a replay could not")
        return None

    def _leave(self, value: Any) -> Any:
        """Put real values wherever stand-ins have got to."""
        changed, read = self._changed(), {holder for holder, *_ in self.observer.lines}
        is_read = any(id(each.original) in read for each in changed)
        for each in self._copies:
            if is_read or not are_same(items_of(each.original), each.original_items):
                message = f"{self.trace.name} changes a list or dict that it reaches both as an"
                raise error(TypeError, f"{message} argument and by a name. Use one.", caller())
        value, *_ = settled(self.observer, (value, *(each.copy for each in changed)), is_last=True)
        for each in changed if self.trace.runs_last else ():
            refill(each.original, items_of(each.copy))
        return value


def _names(function: Any, count: int) -> list[str]:
    names = []
    with contextlib.suppress(TypeError, ValueError):  # a compiled function may not tell
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    return [*names, *(f"args[{position}]" for position in range(count))][:count]

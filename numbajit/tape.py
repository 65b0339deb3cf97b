"""The tape of what a body did, as a tree of paths that later calls replay without the body.

`jit(f)` and `cute.jit` both record on it. A call keeps its arrays and numbers under integers, which
are their *slots*.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from numbajit.errors import Location, caller, error

T = TypeVar("T")
Slots = dict[int, Any]
Action = Callable[[Slots], Any]
# This slot has what a call, or a live function's operation, was given. Temporaries count from -1.
GIVEN = -1 << 60
# This one has the context managers that a replay has entered, and not yet left.
_CONTEXTS = GIVEN + 1


@dataclass(slots=True, eq=False)
class Segment:
    """A stretch without decisions. Its last action gives an outcome, or the function's result."""

    actions: list[Action] = field(default_factory=list)
    end: Action | None = None
    # The segment that follows each outcome. None at the end of a path.
    following: dict[Any, Segment] | None = None
    # What tracing chose here by looking at the data, in order, for a later trace to choose again.
    notes: list[Any] = field(default_factory=list)
    # A digest of the operations up to its end.
    digest: int = 0
    # In a live function's record, where the body takes over: what its operation gives.
    result: Any = None


@dataclass(frozen=True)
class Failure:
    """The outcome of a call that raised."""

    kind: type[Exception]
    problem: Exception = field(compare=False)


class Detour(NamedTuple):
    """A replay that came to a new outcome: the segments that it ran, each with its outcome."""

    taken: list[tuple[Segment, Any]]


def replay(segment: Any, values: Slots) -> Any:
    taken = []
    while True:
        for action in segment.actions:
            action(values)
        outcome = segment.end(values)
        if segment.following is None:
            return outcome
        taken.append((segment, outcome))
        if (segment := segment.following.get(outcome)) is None:
            return Detour(taken)


def entering(make: Callable[[], Any]) -> Action:
    def enter(values: Slots) -> None:
        (manager := make()).__enter__()
        values.setdefault(_CONTEXTS, []).append(manager)

    return enter


def leaving(values: Slots) -> None:
    values[_CONTEXTS].pop().__exit__(None, None, None)


def leave_contexts(values: Slots) -> None:
    """For a replay that has stopped half-way."""
    while values.get(_CONTEXTS):
        leaving(values)


class Event(NamedTuple):
    """What `explain` shows of an action."""

    # "kernel", "library call", "breakpoint" or "repeat"
    kind: str
    title: str
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    locations: tuple[Location, ...] = ()
    nodes: tuple[Any, ...] = ()
    # For a repeat: how many of the events before it happen again, and how often.
    repeats: tuple[int, int] = (0, 0)


class Tape:
    """Runs actions, and writes them down as a path.

    After a detour the body runs from its start, but what the replay did is not done again.
    """

    def __init__(self, name: str, values: Slots, taken: Sequence[tuple[Segment, Any]]) -> None:
        self.name = name
        self.values = values
        self.segments = [Segment()]
        self.events: list[Event] = []
        self.digest = self.decisions = 0
        # Whether the path can be replayed: no call on it has raised.
        self.is_sound = True
        self.is_running = False
        # Whether an action has failed half-way, so that what is pending can no longer be computed.
        self.is_broken = False
        self._done = deque(taken)
        self._notes = deque(taken[0][0].notes if taken else ())

    @property
    def is_catching_up(self) -> bool:
        return bool(self._done)

    def note(self, choose: Callable[[], T]) -> T:
        """Make a choice that may depend on the data, or recall it if it was made before."""
        if not self._done:
            self.segments[-1].notes.append(choice := choose())
            return choice
        if not self._notes:
            raise self.diverged()
        return self._notes.popleft()

    def _run(self, action: Action) -> Any:
        self.is_running = True
        try:
            return action(self.values)
        except BaseException:
            self.is_sound, self.is_broken = False, True
            raise
        finally:
            self.is_running = False

    def act(self, action: Action, event: Event | None = None, runs: bool = True) -> None:
        if not self._done:
            if runs:
                self._run(action)
            self.segments[-1].actions.append(action)
            self.events += [event] if event else []

    def decide(self, action: Action | None, first_time: Action | None = None) -> Any:
        """End the segment with an action, and return its outcome."""
        self.decisions += 1
        if self._done:
            segment, outcome = self._done.popleft()
            if segment.digest != self.digest:
                raise self.diverged()
            self._notes = deque(self._done[0][0].notes if self._done else ())
        else:
            run = first_time or action
            assert run is not None
            outcome, segment = self._run(run), self.segments[-1]
            self.segments.append(Segment())
            segment.end, segment.digest = action, self.digest
            segment.following = {outcome: self.segments[-1]}
        if isinstance(outcome, Failure):
            self.is_sound = False
            raise outcome.problem
        return outcome

    def compute(
        self, slot: int, function: Callable[..., Any], fetch: Action, outcome: Callable[[Any], Any]
    ) -> Any:
        """Put `function(*fetch(values))` in a slot. The path then holds for `outcome` of that."""

        def action(values: Slots) -> Any:
            try:
                values[slot] = result = function(*fetch(values))
            except Exception as problem:  # the body must run, to catch it or to show its line
                return Failure(type(problem), problem)
            return outcome(result)

        return self.decide(action)

    def branch(self, outcome: Any) -> None:
        """End the segment with an outcome that the body has chosen."""
        self.decide(None, lambda values: outcome)

    def finish(self, action: Action, runs: bool = True) -> Any:
        if self._done:
            raise self.diverged()
        self.segments[-1].end = action
        return self._run(action) if runs else None

    def diverged(self) -> Exception:
        return error(
            RuntimeError,
            f"{self.name} did something else when it ran again to take a new path, so something "
            "that it reads changed meanwhile. Was that another thread?",
            caller(),
        )

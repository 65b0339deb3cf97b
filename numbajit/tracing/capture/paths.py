"""The tree of paths through a function, and replaying one.

A call keeps its arrays and numbers in a dict, under integers that are their *slots*.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Slots = dict[int, Any]
Action = Callable[[Slots], Any]
# This slot has what a call, or a live function's operation, was given. Temporaries count from -1.
GIVEN = -1 << 60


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


class Failure(NamedTuple):
    """The outcome of a call that raised. It never has a segment, since the body may catch it."""

    problem: Exception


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

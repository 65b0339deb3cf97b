"""The recorded paths for one kind of arguments, and the guards that they share."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from numbajit.cache.guards import Guard, attribute_of, own_attribute_of
from numbajit.errors import Location
from numbajit.memo import remember
from numbajit.runtime.generated import PythonSource
from numbajit.tape import Segment

# This many traces may go unpaid for, and this many replays pay for one.
_MOST_UNPAID, _REPLAYS_FOR_A_TRACE = 12, 8
_MOST_SIGHTINGS = 1024


class Debt:
    """Counts the traces that cost more than they saved, less what replays have made good."""

    def __init__(self) -> None:
        self._unpaid, self._replays = 0.0, 0
        self._sighted: dict[int, None] = {}

    def settle(self, trees: Iterable[PathTree]) -> None:
        replays = sum(tree.replays for tree in trees)
        self._unpaid = max(0, self._unpaid - max(0, replays - self._replays) / _REPLAYS_FOR_A_TRACE)
        self._replays = replays

    def add(self) -> None:
        self._unpaid += 1

    @property
    def is_heavy(self) -> bool:
        return self._unpaid >= _MOST_UNPAID

    def spares(self, key: Any) -> bool:
        """Whether arguments of a new kind go untraced, as they do until they come a second time."""
        if not self.is_heavy or hash(key) in self._sighted:
            return False
        remember(self._sighted, hash(key), None, _MOST_SIGHTINGS)
        return True


class PathTree:
    """`objects` are the arguments that its key knows by their ids.

    It does not keep them alive, with all their arrays. `on_death` is called when one goes.
    """

    def __init__(
        self, root: Segment, objects: Iterable[Any], on_death: Callable[[Any], None]
    ) -> None:
        self.root = root
        self.paths = self.segments = self.replays = 0
        # The estimated cost of tracing its paths, since `replays` was last 0.
        self.tracing = 0.0
        self.guards: dict[Any, tuple[Guard, Location | None]] = {}
        self._checks: list[Callable[[], bool]] = []
        self._objects = {
            id(each): weakref.proxy(each, on_death) if type(each).__weakrefoffset__ else each
            for each in objects
        }
        # Whether all that its paths have read outside the arguments is as it was.
        self.holds: Callable[[], bool] = lambda: False

    def watch(
        self, guards: list[tuple[Guard, Location | None]], checks: list[Callable[[], bool]]
    ) -> None:
        self.guards |= {
            (guard.key, id(guard.value)): (self._weakened(guard), line) for guard, line in guards
        }
        self._checks += checks
        source = PythonSource()
        tests = [source.holds(guard) for guard, _ in self.guards.values()]
        tests += (f"{source.name(check)}()" for check in self._checks)
        source.lines = [
            f"try: return {' and '.join(tests) or True}",
            "except Exception: return False",
        ]
        self.holds = source.define("holds", [])

    def _weakened(self, guard: Guard) -> Guard:
        if guard.read not in (attribute_of, own_attribute_of):
            return guard
        return guard._replace(holder=self._objects.get(id(guard.holder), guard.holder))

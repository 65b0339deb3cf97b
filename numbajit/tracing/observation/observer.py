"""What one run of a body has read and written outside itself, and whether it can be skipped."""

from __future__ import annotations

import contextvars
import functools
import operator
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

from numbajit import pytree
from numbajit.cache.guards import MISSING, Guard, item_of, length_of
from numbajit.cache.origins import is_installed_file
from numbajit.errors import Location, is_ours
from numbajit.tracing.capture.values import Traced
from numbajit.tracing.observation import categories
from numbajit.tracing.observation.categories import (
    ATOM,
    CONTAINER,
    DATA,
    FOLLOWED,
    ITERATOR,
    NAMED,
    OBJECT,
    OTHER,
    TRACED,
    TUPLE,
    category_of,
    items_of,
    origin_of,
    wrapped_by,
)
from numbajit.tracing.observation.tripwire import Tripwire

# The most items of a container that a guard compares.
MOST_ITEMS = 4096
FUTILE = "has a loop of many steps on few elements, which fused kernels would not speed up"
Call = tuple[Any, tuple[Any, ...], dict[str, Any]]


class Cause(NamedTuple):
    """Why a function is live. The reason continues a sentence that starts with "it"."""

    reason: str
    location: Location | None


class Store(NamedTuple):
    """A place outside that was given a value which may be, or hold, a stand-in."""

    place: Guard
    put: Callable[[Any, Any, Any], Any]


class Observer:
    """With no `guards`, the run is live: nothing is noted but the places that stand-ins reach.

    Values are never wrapped. An array becomes a stand-in only as an operand, and an object is
    taken to be from outside unless its id is in `fresh`.
    """

    def __init__(self, trace: Any, resolve: Callable[..., Call]) -> None:
        self.trace, self.resolve = trace, resolve
        self.guards: dict[Any, Guard] | None = None
        # The line of each place's first read or write.
        self.lines: dict[Any, Location | None] = {}
        self.cause: Cause | None = None
        # No object from before the call can have the id of one that the call made.
        self.fresh: set[int] = set()
        # The ids of the constants in the code that is running.
        self.literals: frozenset[int] = frozenset()
        self.stores: dict[Any, Store] = {}
        # Containers from outside that may have been given stand-ins anywhere, by their ids.
        self.changed: dict[int, Any] = {}
        # The caller's list or dict for the id of each copy that the body gets as an argument.
        self.originals: dict[int, Any] = {}
        # For `explain`: what takes back each write.
        self.undo: list[Callable[[], Any]] | None = None
        # What must follow the call of unseen code that is under way, or that has raised.
        self.on_return: Callable[[Any], None] | None = None
        # How many writes to the outside there have been.
        self.writes = 0
        # The line of the loop that turned last; why nothing is traced any more, once tracing has
        # been given up; and how far some loops have come, by their iterators' ids.
        self.last_loop: Location | None = None
        self.futile: Cause | None = None
        self.progress: dict[int, Any] = {}
        # By their ids: the library's modes that the body has made, each with a way to make another.
        self.modes: dict[int, tuple[Any, Callable[[], Any]]] = {}
        self.open_modes: list[int] = []
        self._tripwire: Tripwire | None = None
        self._written: dict[Any, Guard] = {}
        self._logs: set[int] = set()

    def watch(self) -> None:
        self.guards, self._tripwire = {}, Tripwire(self._on_trip)
        if not self._tripwire.is_usable:
            self.go_live("runs under both a profiler and a debugger")
        self.switch(True)

    def switch(self, is_watching: bool) -> None:
        if self._tripwire:
            self._tripwire.switch(is_watching)

    def stop_watching(self) -> None:
        if self._tripwire:
            self._tripwire.remove()

    def _on_trip(self, frame: FrameType) -> None:
        self.go_live(f"reaches {frame.f_code.co_qualname} in a way that cannot be followed")

    def go_live(self, reason: str, location: Location | None = None) -> None:
        if self.guards is not None:
            self.stop_watching()
            self.guards, self.cause = None, Cause(reason, location or _users_line())

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        function, args, kwargs = self.resolve(self, function, args, kwargs)
        return self.returned(function(*args, **kwargs))

    def returned(self, result: Any) -> Any:
        if self.on_return is not None:
            on_return, self.on_return = self.on_return, None
            on_return(result)
        return result

    def seen(self, value: Any) -> Any:
        """A stand-in for a library's data. Anything else is left as it is."""
        is_traced = self.trace and not self.futile
        return self.trace.seen(value) if is_traced and category_of(value) == DATA else value

    def count_turn(self, frame: FrameType | None) -> None:
        """Note a turn of a loop in a frame, or of a builtin's, and give up if it is time."""
        if self.futile is None and not self.trace.depth:
            self.trace.costs.turns += 1
            here = frame and Location(
                frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
            )
            self.last_loop = here or self.last_loop or _users_line()
            if self.trace.is_futile():
                self.go_live(FUTILE, self.last_loop)
                self.trace.exposed(())
                self.futile = Cause(FUTILE, here or _users_line())

    def is_outside(self, value: Any) -> bool:
        return self.trace is not None and id(value) not in self.fresh

    def is_watched(self, value: Any) -> bool:
        if self.guards is None or id(value) in self.fresh:
            return False
        # A named tuple cannot change, and a guard on one would keep its stand-ins alive.
        return not (isinstance(value, tuple) and pytree.is_node(value))

    def guard(self, guard: Guard) -> None:
        """Only a place's first read tells of the world before the call."""
        if self.guards is not None and guard.key not in self.lines:
            self.guards[guard.key], self.lines[guard.key] = guard, _users_line()

    def read(self, holder: Any, name: Any, read: Callable[[Any, Any], Any] = item_of) -> Any:
        value = read(holder, name)
        if self.is_watched(holder):
            self.guard(Guard(holder, name, value, read))
        return value

    def read_contents(self, container: Any) -> None:
        if not self.is_watched(container):
            return
        kind = type(container).__name__
        if id(container) in self._logs:
            self.go_live(f"both reads and changes a {kind}")
        elif categories.base_of(container).__len__(container) > MOST_ITEMS:
            self.go_live(f"reads all of a {kind} of over {MOST_ITEMS} items")
        elif any(category_of(item) == TRACED for item in items_of(container)):
            self.fresh.add(id(container))  # as the list of `a, *rest = ...` is
        else:
            self.guard(Guard(container, _Contents(items_of(container)), True, _still_has))

    def read_length(self, container: Any) -> None:
        if self.is_log(container) or type(container) not in categories.CONTAINERS:
            self.read_contents(container)
        elif self.is_watched(container):
            self.guard(Guard(container, None, len(container), length_of, is_computed=True))

    def inspected(self, value: Any) -> Any:
        """Prepare a value for one of Python's own functions that looks all through it."""
        category = category_of(value)
        if category == TUPLE and type(value) is tuple:
            return tuple(map(self.inspected, value))
        if category in (TUPLE, CONTAINER) and self.trace:
            if self._holds_data(value, set()):
                self.go_live("hands a container of arrays to a builtin function")
                self.trace.exposed(())
        elif category in (ITERATOR, OTHER) and self.is_watched(value):
            self.go_live(f"uses a {type(value).__name__}, whose state cannot be checked")
        return self.seen(value)

    def _holds_data(self, value: Any, visited: set[int]) -> bool:
        category = category_of(value)
        if category not in (TUPLE, CONTAINER) or id(value) in visited:
            return category in (DATA, OTHER)
        visited.add(id(value))
        if category == CONTAINER:
            self.read_contents(value)
        return any(self._holds_data(item, visited) for item in parts_of(value))

    def is_plain(self, value: Any) -> bool:
        """Whether a library's call with it can be repeated without the body."""
        category = category_of(value)
        if category <= TRACED or category == DATA:
            return True
        if category == CONTAINER:
            if type(value) not in (list, dict) or len(value) > MOST_ITEMS:
                return False
            self.read_contents(value)
        elif category == NAMED:
            module = getattr(value, "__module__", None) or type(value).__module__
            if module == "builtins":
                return all(category_of(x) in (ATOM, NAMED, DATA) for x in wrapped_by(value))
            is_librarys = origin_of(str(module)) in _OF_LIBRARIES
            return is_librarys and type(value).__hash__ is not None
        elif category != TUPLE:
            return category == OBJECT and isinstance(value, sys.modules["enum"].Enum)
        return all(map(self.is_plain, parts_of(value)))

    def is_constant(self, value: Any) -> bool:
        """Whether every call that takes this path has the same object, or an equal one."""
        category = category_of(value)
        if category == TUPLE:
            return all(map(self.is_constant, parts_of(value)))
        is_same = category == ATOM or (category != TRACED and id(value) not in self.fresh)
        return is_same and all(map(self.is_constant, wrapped_by(value)))

    def write(self, place: Guard, put: Callable[[Any, Any, Any], Any], what: str) -> None:
        """Note that `place.value`, or MISSING for a deletion, is about to be stored outside.

        The write needs no replay while a guard finds that the place has that value already.
        """
        holder, name, value, read, _ = place
        self.writes += 1
        if self.undo is not None:
            self.undo.append(functools.partial(put, holder, name, read(holder, name)))
        if category_of(value) != ATOM and value is not MISSING:
            self.stores[place.key] = Store(place, put)
        if self.guards is None:
            return
        if value is MISSING:
            self.read(holder, name, read)
        if place.key in self.guards and self.guards[place.key].value is not value:
            self.go_live(f"both reads and changes {what}")
        elif not self.is_constant(value):
            self.go_live(f"stores a new value in {what}")
        self._written[place.key] = place
        self.lines.setdefault(place.key, _users_line())

    def change(self, container: Any, is_log_entry: bool = False) -> None:
        """Note that a container from outside is about to be changed."""
        self.writes += 1
        if self.undo is not None:
            self.undo.append(functools.partial(categories.refill, container, items_of(container)))
        if self.guards is None:
            return
        if is_log_entry and not any(guard.holder is container for guard in self.guards.values()):
            self._logs.add(id(container))
        else:
            self.go_live(f"changes a {type(container).__name__} from outside")

    @property
    def counts_traces(self) -> bool:
        """Whether the body has appended to a list that a replay is known to leave alone."""
        return bool(self._logs)

    def is_log(self, container: Any) -> bool:
        return id(container) in self._logs

    def concluded(self) -> list[tuple[Guard, Location | None]]:
        """The guards of a finished run. It is live if it leaves them broken for the next."""
        guards = [*self.guards.values(), *self._written.values()] if self.guards is not None else []
        found = [(guard, self.lines[guard.key]) for guard in guards]
        if cause := broken(found):
            self.go_live(*cause)
        return found


def broken(guards: Iterable[tuple[Guard, Location | None]]) -> Cause | None:
    """What the first guard that fails is about."""
    for guard, line in guards:
        if not guard.holds():
            is_named = isinstance(guard.name, str) and guard.name != "cell_contents"
            what = repr(guard.name) if is_named else f"a {type(guard.holder).__name__}"
            return Cause(f"reads {what}, which keeps changing", line)
    return None


class _Contents:
    """As a guard's name, it makes all the guards on one container's contents the same one."""

    def __init__(self, items: tuple[Any, ...]) -> None:
        self.items = items

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Contents)

    def __hash__(self) -> int:
        return 0


def _still_has(container: Any, contents: _Contents) -> bool:
    return are_same(items_of(container), contents.items)


def are_same(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def parts_of(value: Any) -> tuple[Any, ...]:
    """The items of a tuple, a slice or a container."""
    if type(value) is slice:
        return value.start, value.stop, value.step
    return tuple(tuple.__iter__(value)) if isinstance(value, tuple) else items_of(value)


def outside_form(value: Any) -> Any:
    """For the stand-in of an array from outside, that array."""
    is_known = isinstance(value, Traced) and value._real is not None
    return value._real if is_known and not value._is_argument else value


def _users_line() -> Location | None:
    """The innermost line that is neither ours nor an installed package's."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        is_installed = module.partition(".")[0] in sys.stdlib_module_names
        is_installed |= is_installed_file(file)
        if not (is_ours(file) or is_installed) and origin_of(module) == FOLLOWED:
            return Location(file, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    return None


class _Forgetful(set[int]):
    def add(self, item: int) -> None:
        pass


_OF_LIBRARIES = categories.LIBRARY, categories.OWN
# A generator that was made in a traced call may be resumed outside any.
_IDLE = Observer(None, lambda observer, *call: call)
_IDLE.fresh = _Forgetful()
ACTIVE: contextvars.ContextVar[Observer] = contextvars.ContextVar("observer", default=_IDLE)

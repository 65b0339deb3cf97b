"""Finds that a loop's turns all do the same work, and then skips them.

If the variables come back to how they were, but for the arrays' contents, and the turns between
decided nothing and wrote nothing outside, then the next turns can only do the same again.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType, FunctionType, MethodType
from typing import Any

from numbajit.request import constant_key
from numbajit.tracing.capture.describing import is_number
from numbajit.tracing.capture.storage import Storage
from numbajit.tracing.capture.trace import Mark
from numbajit.tracing.capture.values import ArrayTracer, Held
from numbajit.tracing.observation.categories import (
    CONTAINER,
    OBJECT,
    TUPLE,
    category_of,
    wrapped_by,
)
from numbajit.tracing.observation.escapes import slots_of
from numbajit.tracing.observation.observer import MOST_ITEMS, Observer, parts_of

# The turns between two looks at the variables. Two or three arrays that trade places are then back.
_PERIOD = 6
# The first look comes after this many turns, which may set things up.
_FIRST_TURNS = 3
# A shorter loop is traced in full, so that its turns may fuse.
_LEAST_TURNS = 24
# A turn of this many maps is computed alone. Kernels would otherwise end at other places in each
# turn, and every one would have to be compiled.
_LONG_TURN = 32


class _Unknown(Exception):
    """A value whose state cannot be compared."""


@dataclass
class _Progress:
    # It is held so that its id stays its own.
    iterator: Iterator[int]
    # How many maps had been traced at the start of the last turn.
    maps: int
    turns: int = 0
    first_look: tuple[_State, Mark] | None = None


class _State:
    """What some variables lead to, apart from the contents and the slots of arrays."""

    def __init__(self, observer: Observer, variables: dict[str, Any]) -> None:
        self._observer, self._storages, self._seen = (
            observer,
            dict[Storage, int](),
            dict[int, Any](),
        )
        self.held: list[Any] = []
        self.key = observer.writes, [(name, self._of(value)) for name, value in variables.items()]
        self.slots = [storage.slot for storage in self._storages]
        del self._storages, self._seen

    def _of(self, value: Any) -> Any:
        category, is_fresh = category_of(value), id(value) in self._observer.fresh
        if is_number(value) or type(value) in (str, range):
            return constant_key(value)
        if isinstance(value, Held):
            return Held, value._slot
        if category == TUPLE:
            return type(value), *map(self._of, parts_of(value))
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, ArrayTracer):
            return self._of_array(value)
        if category == CONTAINER and (is_fresh or len(parts_of(value)) <= MOST_ITEMS):
            return type(value), is_fresh, *map(self._of, parts_of(value)), self._own(value)
        if type(value) is MethodType:
            return MethodType, self._of(wrapped_by(value))
        if not is_fresh:
            self.held.append(value)
            return None, id(value), self._of(wrapped_by(value))
        if type(value) is FunctionType:
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__code__, self._of((value.__closure__, *defaults, vars(value)))
        if category == OBJECT or type(value) is CellType:
            return type(value), self._own(value)
        raise _Unknown

    def _own(self, value: Any) -> Any:
        try:
            parts = [slot.__get__(value) for slot in slots_of(type(value))]
        except (AttributeError, ValueError):  # it is empty
            raise _Unknown from None
        has_dict = type(value).__dictoffset__
        return self._of((*parts, object.__getattribute__(value, "__dict__") if has_dict else None))

    def _of_array(self, array: ArrayTracer) -> Any:
        storage = array._storage
        if storage.parts or storage.part_of:
            raise _Unknown
        return (
            self._storages.setdefault(storage, len(self._storages)),
            (array._views, array._is_weak, array._is_scalar, id(array._real)),
            self._observer.trace.memory.describe(storage),
        )


def turn(
    observer: Observer, iterator: Iterator[int], variables: Callable[[], Any], unread: str | None
) -> None:
    """Note that a loop over a range is about to take its next item.

    `unread` is the variable that takes it, if no turn reads that.
    """
    left, trace = operator.length_hint(iterator), observer.trace
    if (progress := observer.progress.get(id(iterator))) is None:
        if left < _LEAST_TURNS:
            return
        progress = observer.progress[id(iterator)] = _Progress(iterator, trace.costs.maps)
    turns, maps = progress.turns, trace.costs.maps - progress.maps
    progress.turns, progress.maps = turns + 1, trace.costs.maps
    is_due = unread and turns == (_FIRST_TURNS + _PERIOD if progress.first_look else _FIRST_TURNS)
    if not is_due and maps < _LONG_TURN:
        return
    live, mark = variables(), trace.mark()
    if not is_due:
        return
    try:
        state = _State(observer, {name: value for name, value in live.items() if name != unread})
    except _Unknown:
        return
    if progress.first_look is None:
        progress.first_look = state, mark
        return
    (first_state, first_mark), progress.first_look = progress.first_look, None
    # The last turn always runs, and so leaves its item in the variable.
    periods = (left - 1) // _PERIOD
    pairs = zip(first_state.slots, state.slots, strict=False)
    if trace.repeat(first_mark, first_state.key == state.key, list(pairs), periods):
        deque(itertools.islice(iterator, periods * _PERIOD), maxlen=0)

"""The hook before each turn of a loop, which may skip the later turns or stop tracing them."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from numbajit.errors import Location
from numbajit.tracing.observation import repetition
from numbajit.tracing.observation.categories import ATOM, DATA, TRACED, category_of
from numbajit.tracing.observation.escapes import settled
from numbajit.tracing.observation.loop_analysis import CodeLoop
from numbajit.tracing.observation.observer import Cause, Observer, parts_of

# The body's frame is this many below a hook: its site's is between them.
_BODY = 2
_RANGE_ITERATOR = type(iter(range(0)))
FUTILE = "has a loop of many steps on few elements, which fused kernels would not speed up"


def turn(observer: Observer, iterator: Any, loop: CodeLoop) -> tuple[bool, Any]:
    """Whether the rest of the loop is to run uninstrumented, and its iterator."""
    if observer.trace is None:
        return False, iterator
    costs, frame = observer.trace.costs, sys._getframe(_BODY)
    costs.turns += 1
    if observer.futile is None:
        observer.last_loop = frame.f_code, frame.f_lineno
        if not observer.trace.is_futile():
            if type(iterator) is _RANGE_ITERATOR and observer.guards is not None:
                variables = functools.partial(_live_variables, frame, loop)
                repetition.turn(observer, iterator, variables, loop.unread)
            return False, iterator
        observer.futile = futile_cause(observer)
        observer.go_live(*observer.futile)
    _detach(observer, frame)
    is_plain = iterator is None or type(iterator) is _RANGE_ITERATOR
    return True, iterator if is_plain else _real_items(observer, iterator)


def futile_cause(observer: Observer) -> Cause:
    assert observer.last_loop is not None
    code, line = observer.last_loop
    return Cause(FUTILE, Location(code.co_filename, line, code.co_name))


def _variables(frame: FrameType) -> dict[str, Any]:
    variables = dict(frame.f_locals)
    _assign(frame, {})
    return variables


def _live_variables(frame: FrameType, loop: CodeLoop) -> dict[str, Any]:
    """Dead ones lose their stand-ins, which then need not be computed."""
    variables = _variables(frame)
    dead = {name: variables.pop(name) for name in loop.dead & variables.keys()}
    _assign(frame, {name: None for name, value in dead.items() if _is_only_traced(value)})
    return variables


def _is_only_traced(value: Any) -> bool:
    if type(value) in (list, tuple) and value:
        return all(map(_is_only_traced, parts_of(value)))
    return category_of(value) == TRACED


def _assign(frame: FrameType, variables: dict[str, Any]) -> None:
    (own := frame.f_locals).update(variables)
    if sys.version_info < (3, 13):  # where `own` is a copy, which would keep arrays alive
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        own.clear()


def _detach(observer: Observer, frame: FrameType) -> None:
    """The loop is then like any code that cannot be followed: all that it reaches is real."""
    variables = _variables(frame)
    _assign(frame, dict(zip(variables, settled(observer, (*variables.values(),)), strict=True)))
    observer.trace.resume(True)
    observer.on_return = lambda result: observer.trace.resume(True)


def _real_items(observer: Observer, items: Iterator[Any]) -> Iterator[Any]:
    """An iterator that began on stand-ins may go on giving them, and tracing what makes them."""
    for item in items:
        if not (observer.trace.is_settled and _is_real(item)):
            item = settled(observer, item)
        yield item


def _is_real(item: Any) -> bool:
    if type(item) is tuple:
        return all(map(_is_real, item))
    return category_of(item) in (ATOM, DATA)

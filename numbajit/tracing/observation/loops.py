"""The hook before each turn of a loop, which may skip the later turns or stop tracing them."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from numbajit.tracing.observation import repetition
from numbajit.tracing.observation.categories import ATOM, DATA, TRACED, category_of
from numbajit.tracing.observation.escapes import settled
from numbajit.tracing.observation.loop_analysis import CodeLoop
from numbajit.tracing.observation.observer import Observer, parts_of

# The body's frame is this many below a hook: its site's is between them.
_BODY = 2
_RANGE_ITERATOR = type(iter(range(0)))


def turn(observer: Observer, iterator: Any, loop: CodeLoop) -> tuple[bool, Any]:
    """Whether the rest of the loop is to run uninstrumented, and its iterator."""
    if observer.trace is None:  # a generator that has outlived its call
        return False, iterator
    observer.count_turn(frame := sys._getframe(_BODY))
    if observer.futile:
        variables = _variables(frame)
        real = settled(observer, (*variables.values(),))
        _assign(frame, dict(zip(variables, real, strict=True)))
        is_plain = iterator is None or type(iterator) is _RANGE_ITERATOR
        return True, iterator if is_plain else _real_items(observer, iterator)
    may_repeat = observer.guards is not None and not observer.trace.open_gradients
    if type(iterator) is _RANGE_ITERATOR and may_repeat and loop.is_closed:
        repetition.turn(
            observer, iterator, functools.partial(_live_variables, frame, loop), loop.unread
        )
    return False, iterator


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


def _real_items(observer: Observer, items: Iterator[Any]) -> Iterator[Any]:
    """An iterator that was made while tracing may hold stand-ins."""
    return (item if _is_real(item) else settled(observer, item) for item in items)


def _is_real(item: Any) -> bool:
    if type(item) is tuple:
        return all(map(_is_real, item))
    return category_of(item) in (ATOM, DATA)

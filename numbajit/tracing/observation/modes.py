"""`no_grad`, `inference_mode` and autocast in a body. A replay enters and leaves them as it did.

`enable_grad` makes a function live instead: under `no_grad`, a path does not depend on which
tensors require a gradient.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from numbajit.tape import Action, entering, leaving
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.observation.categories import ATOM, category_of
from numbajit.tracing.observation.observer import Observer


def handler_of(
    observer: Observer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[..., Any] | None:
    """What takes over a call that makes, enters or leaves one of these modes."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if (
        observer.trace.open_gradients
        and name in ("__enter__", "__exit__")
        and _stops_gradients(owner)
    ):
        observer.trace.perform(_count_pause, (1 if name == "__enter__" else -1,), (), {})
    if id(owner) in observer.modes and name in ("__enter__", "__exit__"):
        return _switched
    if observer.guards is None or observer.trace.dialect.module_name != "torch":
        return None
    torch, given = sys.modules["torch"], (*args, *kwargs.values())
    # As a decorator, a mode clones itself in each call.
    kind = type(owner) if name == "clone" else function
    if kind is torch.inference_mode:
        is_known = all(x is True for x in (*given, getattr(owner, "mode", True)))
    else:
        is_known = kind is torch.no_grad or kind is torch.autocast
    return _made if is_known and all(category_of(x) == ATOM for x in given) else None


def _stops_gradients(mode: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch and isinstance(mode, torch.set_grad_enabled):
        return not mode.mode
    kinds = (torch.no_grad, torch.inference_mode) if torch else ()
    return isinstance(mode, kinds) and getattr(mode, "mode", True)


def _count_pause(trace: Trace, change: int, *_: Any) -> None:
    if history := trace.memory.history:
        history.pauses += change


def _made(observer: Observer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    make = functools.partial(function, *args, **kwargs)
    mode = observer.trace.perform(lambda *_: make(), (), (), {})
    observer.modes[id(mode)] = mode, make
    observer.fresh.add(id(mode))
    return mode


def _switched(observer: Observer, method: Any, /, *args: Any) -> Any:
    if method.__name__ == "__enter__":
        observer.open_modes.append(id(method.__self__))
        return observer.trace.perform(
            _switch, (method, entering(observer.modes[id(method.__self__)][1])), args, {}
        )
    if observer.open_modes[-1:] != [id(method.__self__)]:
        observer.go_live("leaves a mode that is not the last that it entered")
    del observer.open_modes[-1:]
    return observer.trace.perform(_switch, (method, leaving), args, {})


def _switch(trace: Trace, method: Any, action: Action, args: Any, _: Any) -> Any:
    """The body switches modes itself, also while it catches up, so the action is only recorded."""
    try:
        # What is pending must be computed in its own mode, but has autocast's casts already.
        is_autocast = isinstance(method.__self__, sys.modules["torch"].autocast)
        if not (is_autocast or trace.recording.is_broken):
            trace.memory.flush()
    except BaseException:
        if action is leaving:
            method(*args)
        raise
    trace.recording.act(action, runs=False)
    result = method(*args)
    trace.state = trace.dialect.state()
    return result

"""Notices Python code that runs out of the hooks' sight, such as a key's `__hash__`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from numbajit.tracing.observation.categories import LIBRARY, OWN, origin_of

_ARMED = object()
# What these do for a type test, a hash, an import or a dropped object reads no user's state.
_TRUSTED = {"abc", "enum", "typing", "importlib", "_frozen_importlib", "weakref", "_weakrefset"}


def armed(code: CodeType) -> CodeType:
    """The same code, whose calls trip the wire unless their code is armed too."""
    return code.replace(co_consts=(*code.co_consts, _ARMED))


def _is_armed(frame: FrameType | None) -> bool:
    constants = frame.f_code.co_consts if frame else ()
    return bool(constants) and constants[-1] is _ARMED


def natively(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call compiled code for the body, which may call back into Python."""
    return function(*args, **kwargs)


natively.__code__ = armed(natively.__code__)


class Tripwire:
    """It is this thread's profiler, which leaves the trace function to debuggers and coverage."""

    def __init__(self, on_trip: Callable[[FrameType], None]) -> None:
        self._on_trip = on_trip
        free = [(sys.getprofile, sys.setprofile), (sys.gettrace, sys.settrace)]
        self._install: Any = next((install for get, install in free if get() is None), None)

    @property
    def is_usable(self) -> bool:
        return self._install is not None

    def switch(self, is_on: bool) -> None:
        if self._install:
            self._install(self._notice if is_on else None)

    def remove(self) -> None:
        self.switch(False)
        self._install = None

    def _notice(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call" and _is_armed(frame.f_back) and not _is_armed(frame):
            module = str(frame.f_globals.get("__name__"))
            is_ours = frame.f_code.co_filename.startswith("<numbajit")
            is_known = is_ours or origin_of(module) in (LIBRARY, OWN)
            if not is_known and module.partition(".")[0] not in _TRUSTED:
                self._on_trip(frame)

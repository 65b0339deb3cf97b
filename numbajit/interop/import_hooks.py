"""Loads our support for another library when that is imported, whether before or after us."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import threading
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _ImportWatcher:
    """A finder and loader for one module, which hands the work on to the usual ones."""

    def __init__(self, watched: str, follower: str) -> None:
        self._watched, self._follower = watched, follower
        self._thread = threading.local()
        self._loader: Any = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._watched or getattr(self._thread, "is_searching", False):
            return None
        self._thread.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._thread.is_searching = False
        if spec and spec.loader is not self:
            self._loader, spec.loader = spec.loader, self
        return spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        # A new list, as another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        # The import system would only bind this name after we return.
        package, _, name = self._watched.rpartition(".")
        setattr(sys.modules[package], name, module)
        _follow(self._watched, self._follower)


def _follow(watched: str, follower: str) -> None:
    try:
        importlib.import_module(follower)
    except (AttributeError, ImportError, TypeError) as problem:  # all else must work as before
        message = f"numbajit cannot work inside this version of {watched}: {problem!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def import_after(watched: str, follower: str) -> None:
    """Import `follower` as soon as the submodule `watched` has been imported, which may be now."""
    if watched in sys.modules:
        _follow(watched, follower)
    else:
        sys.meta_path.insert(0, _ImportWatcher(watched, follower))

"""Lets one thread at a time use the compiler, and keeps a fork from catching it halfway."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from numbajit.request import ExportRequest, Request


class _Turns:
    lock = threading.RLock()
    # The thread that holds the lock for the sake of a fork.
    forking: int | None = None


def _before_fork() -> None:
    if _Turns.forking != threading.get_ident():
        _Turns.lock.acquire()
        _Turns.forking = threading.get_ident()


def _after_fork_in_parent() -> None:
    if _Turns.forking == threading.get_ident():
        _Turns.forking = None
        _Turns.lock.release()


def _after_fork_in_child() -> None:
    _Turns.lock, _Turns.forking = threading.RLock(), None


@functools.cache
def _make_forks_wait(after_logging: bool) -> None:
    """A child would inherit the compiler's locks, held by a thread that it does not have.

    A fork runs the newest handler first. Ours must come before that of `logging`, which takes a
    lock that the compiler needs, so it is registered again once `logging` is there.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_before_fork,
            after_in_parent=_after_fork_in_parent,
            after_in_child=_after_fork_in_child,
        )


@contextlib.contextmanager
def turn(compiles: bool) -> Iterator[None]:
    """Exclude other threads, while loading code or while compiling it."""
    if compiles:
        importlib.import_module("logging")
    _make_forks_wait(compiles)
    with _Turns.lock:
        yield


class Compiler:
    """`numbajit.codegen`, which imports Numba and so is not loaded before a miss."""

    def build(self, request: Request, arch: str) -> Any:
        return _run("build", request, arch)

    def infer(self, request: Request) -> Any:
        return _run("infer", request)

    def export(self, request: ExportRequest, arch: str, output: str) -> Any:
        return _run("export", request, arch, output)


def _run(name: str, *arguments: Any) -> Any:
    with turn(compiles=True):
        # What importing and compiling allocate stays alive, so looking for cycles is wasted time.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return getattr(importlib.import_module("numbajit.codegen"), name)(*arguments)
        finally:
            if was_enabled:
                gc.enable()


# CPython keeps frames in chunks of 16 KiB, and maps and unmaps one whenever calls cross its edge.
# A frame this large gets a chunk of 1 MiB, whose other half then holds the whole compiler's.
_run.__code__ = _run.__code__.replace(co_stacksize=1 << 16)

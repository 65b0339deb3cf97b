"""Finds a request's compiled code: in this process, on disk, or by compiling it."""

from __future__ import annotations

import hashlib
import importlib
import os
import threading
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from numbajit.artifact import Artifact, Inference, Request, parameter_format
from numbajit.backends.contract import Backend, Program
from numbajit.cache import entries, store, toolchain
from numbajit.cache.fingerprint import MISSING, Fingerprint, Guard, fingerprint
from numbajit.compiler.registrations import has_numba_overload

_MOST_REMEMBERED = 256


class Loaded(NamedTuple):
    artifact: Artifact
    program: Program
    guards: tuple[Guard, ...]


class Inferred(NamedTuple):
    inference: Inference
    guards: tuple[Guard, ...]


class _Process:
    """What every kernel in the process shares. Equal code is loaded once."""

    lock = threading.RLock()
    loaded: dict[tuple[str, Backend], tuple[Artifact, Program, str]] = {}  # noqa: RUF012
    inferences: dict[str, Inference] = {}  # noqa: RUF012


if hasattr(os, "register_at_fork"):
    # A fork in the middle of another thread's compile would leave the compiler's locks held.
    os.register_at_fork(
        before=lambda: _Process.lock.acquire(),
        after_in_parent=lambda: _Process.lock.release(),
        after_in_child=lambda: setattr(_Process, "lock", threading.RLock()),
    )


def codegen() -> Any:
    """The compiler. It imports Numba, so only a miss asks for it."""
    with _Process.lock:
        return importlib.import_module("numbajit.codegen")


def all_hold(guards: Iterable[Guard]) -> bool:
    return all(guard.holds() for guard in guards)


def remember(memory: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    """Add to a table that forgets everything when it is full. Refilling one costs little."""
    if len(memory) >= most:
        memory.clear()
    memory[key] = value


class Programs:
    """One kernel's specialisations."""

    def __init__(self) -> None:
        self._known: dict[tuple[Request, Backend | None], Any] = {}

    def load(self, request: Request, backend: Backend) -> Loaded:
        return self._recall(request, backend)

    def infer(self, request: Request) -> Inferred:
        return self._recall(request, None)

    def _recall(self, request: Request, backend: Backend | None) -> Any:
        found = self._known.get((request, backend))
        if found is None or not all_hold(found.guards):
            with _Process.lock:
                found = _load(request, backend) if backend else _infer(request)
            remember(self._known, (request, backend), found, _MOST_REMEMBERED)
        return found


def _identify(request: Request, *target: str) -> tuple[str | None, Fingerprint]:
    found = fingerprint(request, has_numba_overload)
    parts = found.digest, target, toolchain.identity()
    return found.digest and hashlib.sha256(repr(parts).encode()).hexdigest(), found


def _guards(found: Fingerprint, key: str | None, provenance: Any) -> tuple[Guard, ...]:
    """A complete fingerprint has seen every read. Otherwise add those that the compiler made."""
    reads = () if key else provenance.module_reads
    return found.guards + tuple(
        Guard(vars(m), name, vars(m).get(name, MISSING)) for m, name in reads
    )


def _infer(request: Request) -> Inferred:
    key, found = _identify(request, "result types")
    if key and (inference := _Process.inferences.get(key)):
        return Inferred(inference, found.guards)
    if key and (entry := store.read(key)):
        inference, guards = Inference(*entry[0]), found.guards
    else:
        inference, provenance = codegen().infer(request)
        guards = _guards(found, key, provenance)
        key = None if provenance.used_foreign_code else key
        if key:
            store.write(key, inference, b"")
    if key:
        remember(_Process.inferences, key, inference, _MOST_REMEMBERED)
    return Inferred(inference, guards)


def _load(request: Request, backend: Backend) -> Loaded:
    key, found = _identify(request, backend.arch, *backend.identity)
    if key and (earlier := _Process.loaded.get((key, backend))):
        # Passing it through an entry checks that its lines and exception classes still stand.
        entry = entries.encode(earlier[0], earlier[2])
        if entry and entries.decode(*entry, found.places):
            return Loaded(earlier[0], earlier[1], found.guards)
    entry = store.read(key) if key else None
    artifact, guards = entry and entries.decode(*entry, found.places), found.guards
    if not artifact:
        artifact, _, provenance = codegen().build(request, backend.arch)
        guards = _guards(found, key, provenance)
        key = None if provenance.used_foreign_code else key
        if key and (entry := entries.encode(artifact, found.places)):
            store.write(key, *entry)
    assert artifact
    for kind, message, places in artifact.warnings:
        assert issubclass(kind, Warning)
        warnings.warn_explicit(message, kind, places[-1].filename, places[-1].line)
    program = backend.load(artifact, parameter_format(request.arguments), request.name)
    if key:
        _Process.loaded[key, backend] = artifact, program, found.places
    return Loaded(artifact, program, guards)

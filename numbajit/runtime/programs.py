"""Finds a request's compiled code: in this process, on disk, or by compiling it."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from numbajit.artifact import Artifact, Inference
from numbajit.backends.contract import Backend, LoadedKernel
from numbajit.cache import entries, store, toolchain
from numbajit.cache.fingerprint import Fingerprint, fingerprint
from numbajit.cache.guards import (
    Guard,
    all_hold,
    attribute_guard,
    has_rebindable_attributes,
    without_own_writes,
)
from numbajit.compiler.numba_bridge.registrations import has_numba_overload
from numbajit.memo import remember
from numbajit.primitives.base import OVERLOADS
from numbajit.request import Request, WantsExtents, parameter_format
from numbajit.runtime.compiling import Compiler, turn

_MOST_REMEMBERED = 256
# This much loaded code outlives its kernels, for a function that defines one in every call.
_MOST_SHARED = 64


class Loaded(NamedTuple):
    artifact: Artifact
    program: LoadedKernel
    guards: tuple[Guard, ...]


class Inferred(NamedTuple):
    inference: Inference
    guards: tuple[Guard, ...]


class _Process:
    """What every kernel in the process shares. Equal code that is asked for soon is loaded once."""

    loaded: dict[tuple[str, Backend], tuple[Artifact, LoadedKernel, str]] = {}  # noqa: RUF012
    inferences: dict[str, Inference] = {}  # noqa: RUF012


def codegen() -> Compiler:
    return Compiler()


class Programs:
    """One kernel's specialisations."""

    def __init__(self) -> None:
        self._known: dict[tuple[Request, Backend | None], Any] = {}
        self._wanted: dict[Request, Any] = {}

    def load(self, request: Request, backend: Backend) -> Loaded:
        return self._recall(request, backend)

    def infer(self, request: Request) -> Inferred:
        return self._recall(request, None)

    def loaded(self) -> list[tuple[Request, Backend]]:
        return [(request, backend) for request, backend in tuple(self._known) if backend]

    def written(self) -> set[int]:
        """The numbers of the arrays that any of the loaded specialisations writes."""
        found = (each for each in tuple(self._known.values()) if isinstance(each, Loaded))
        return {buffer for each in found for buffer in each.artifact.written}

    def _recall(self, request: Request, backend: Backend | None) -> Any:
        found = self._known.get((request, backend))
        if found is None or not all_hold(found.guards):
            if wanted := self._wanted.get(request):  # more extents than needed do no harm
                raise WantsExtents(wanted)
            try:
                found = _load(request, backend) if backend else _infer(request)
            except WantsExtents as wants:
                remember(self._wanted, request, wants.args[0], _MOST_REMEMBERED)
                raise
            remember(self._known, (request, backend), found, _MOST_REMEMBERED)
        return found


def _identify(request: Request, *target: str) -> tuple[str | None, Fingerprint]:
    found = fingerprint(request, has_numba_overload)
    return found.digest and toolchain.key(found.digest, target), found


def _after_compiling(
    request: Request, before: Fingerprint, provenance: Any
) -> tuple[bool, tuple[Guard, ...]]:
    """Whether the result may be kept under the key from before, and the guards that it needs."""
    after = fingerprint(request, has_numba_overload)
    if before.digest and after.digest == before.digest:
        return not provenance.used_foreign_code, after.guards
    # The key says too little, or another thread has rebound a name, or an overload has.
    reads = (read for read in provenance.attribute_reads if has_rebindable_attributes(read[0]))
    observed = filter(None, itertools.starmap(attribute_guard, reads))
    # A first compile loads the language, which declares its overloads.
    earlier = [guard for guard in before.guards if guard.holder is not OVERLOADS]
    guards = {guard.key: guard for guard in (*observed, *after.guards, *earlier)}
    assigned = (guard for guard in earlier if guard.name in after.assigned)
    return False, without_own_writes(guards.values(), assigned)


@contextlib.contextmanager
def _keeping_wants(key: str | None) -> Iterator[None]:
    """A compile that asks for extents leaves an entry that does so too, without the compiler."""
    try:
        yield
    except WantsExtents as wants:
        if key:
            store.write(key, {"wants": wants.args[0]}, b"")
        raise


def _read(key: str) -> tuple[Any, bytes] | None:
    if (entry := store.read(key)) and isinstance(entry[0], dict) and "wants" in entry[0]:
        raise WantsExtents(entry[0]["wants"])
    return entry


def _infer(request: Request) -> Inferred:
    key, found = _identify(request, "result types")
    if inference := _earlier_inference(key):
        return Inferred(inference, found.guards)
    with turn(compiles=True):
        if inference := _earlier_inference(key):  # from another thread
            return Inferred(inference, found.guards)
        with _keeping_wants(key):
            inference, provenance = codegen().infer(request)
        may_keep, guards = _after_compiling(request, found, provenance)
        if key and may_keep:
            remember(_Process.inferences, key, inference, _MOST_REMEMBERED)
            store.write(key, inference, b"")
    return Inferred(inference, guards)


def _earlier_inference(key: str | None) -> Inference | None:
    if key is None:
        return None
    if (inference := _Process.inferences.get(key)) is None and (entry := _read(key)):
        remember(_Process.inferences, key, inference := Inference(*entry[0]), _MOST_REMEMBERED)
    return inference


def _load(request: Request, backend: Backend) -> Loaded:
    key, found = _identify(request, backend.arch, *backend.identity)
    with turn(compiles=False):
        if loaded := _load_earlier(request, backend, key, found):
            return loaded
    with turn(compiles=True):
        if loaded := _load_earlier(request, backend, key, found):  # from another thread
            return loaded
        with _keeping_wants(key):
            artifact, _, provenance = codegen().build(request, backend.arch)
        may_keep, guards = _after_compiling(request, found, provenance)
        key = key if may_keep else None
        if key and (entry := entries.encode(artifact, found.places)):
            store.write(key, *entry)
        return _load_artifact(request, backend, key, found._replace(guards=guards), artifact)


def _load_earlier(
    request: Request, backend: Backend, key: str | None, found: Fingerprint
) -> Loaded | None:
    if key is None:
        return None
    if earlier := _Process.loaded.get((key, backend)):
        # Passing it through an entry checks that its lines and exception classes still stand.
        entry = entries.encode(earlier[0], earlier[2])
        if entry and entries.decode(*entry, found.places):
            return Loaded(earlier[0], earlier[1], found.guards)
    if (entry := _read(key)) and (artifact := entries.decode(*entry, found.places)):
        return _load_artifact(request, backend, key, found, artifact)
    return None


def _load_artifact(
    request: Request, backend: Backend, key: str | None, found: Fingerprint, artifact: Artifact
) -> Loaded:
    for kind, message, places, _ in artifact.warnings:
        assert issubclass(kind, Warning)
        warnings.warn_explicit(message, kind, places[-1].filename, places[-1].line)
    program = backend.load(artifact, parameter_format(request.arguments), request.name)
    if key:
        remember(_Process.loaded, (key, backend), (artifact, program, found.places), _MOST_SHARED)
    return Loaded(artifact, program, found.guards)

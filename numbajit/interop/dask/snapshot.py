"""Functions as they were at a lazy call, for tasks that run later and elsewhere."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import numpy as np
from dask.base import tokenize

from numbajit.cache.fingerprint import fingerprint, guards_of
from numbajit.cache.guards import Guard, all_hold
from numbajit.compiler.numba_bridge.registrations import has_numba_overload
from numbajit.errors import Error, error
from numbajit.memo import remember
from numbajit.primitives import pickling

_MOST_COPIES = 128
# The copies that this process has unpickled, each with the guards on what it reads.
_copies: dict[tuple[str, str], tuple[Any, tuple[Guard, ...]]] = {}


class Snapshot:
    """A `value` as it is now. `meaning` is the functions and constants that decide its results."""

    def __init__(self, value: Any, meaning: Any, is_mutable: bool = False) -> None:
        """With `is_mutable`, the original may change in ways that no guard shows."""
        found = fingerprint(meaning, has_numba_overload)
        # Equal tokens let Dask reuse results, so code that cannot be described gets a new one.
        self.token = found.digest or uuid.uuid4().hex
        self._places, self._is_mutable = found.places, is_mutable
        self._constants = _constants(found.guards)
        self._original: tuple[Any, tuple[Guard, ...]] | None = value, found.guards
        self._payload, self._pickling_failure = b"", ""
        try:
            self._payload = pickling.dumps((value, meaning))
        except Exception as problem:  # which matters only if a copy is ever needed
            self._pickling_failure = str(problem)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __getstate__(self) -> dict[str, Any]:
        if not self._payload:
            raise self._cannot_be_copied()
        return vars(self) | {"_original": None}

    @property
    def is_current(self) -> bool:
        """Whether this is the caller's process, and nothing that the code reads is rebound."""
        return self._original is not None and all_hold(self._original[1])

    @property
    def value(self) -> Any:
        key = self.token, self._places
        original = None if self._is_mutable and self._payload else self._original
        for found in (original, _copies.get(key)):
            if found and all_hold(found[1]):
                return found[0]
        if not self._payload:
            raise self._cannot_be_copied()
        with _keeping_classes(self._original[1] if self._original else ()):
            value, meaning = pickling.loads(self._payload)
        self._check_imported_values(guards := guards_of(meaning))
        remember(_copies, key, (value, guards), _MOST_COPIES)
        return value

    def _check_imported_values(self, guards: tuple[Guard, ...]) -> None:
        """What can be imported is pickled by name, and so has this process's values."""
        for name, here in _constants(guards).items():
            if self._constants.get(name, here) != here:
                what = "The code of a function" if name == "__code__" else f"'{name}'"
                raise error(
                    RuntimeError,
                    f"{what}, which belongs to an imported module or a class, is not the same "
                    "where this chunk runs as it was at the call. Pass what varies as an "
                    "argument, and give every worker the same modules.",
                )

    def _cannot_be_copied(self) -> Error:
        return error(
            TypeError,
            f"Dask needs a copy of this function, but it cannot be pickled: "
            f"{self._pickling_failure}. Read only numbers, arrays and functions from outside it.",
        )


def _constants(guards: Iterable[Guard]) -> dict[str, set[str]]:
    """By name, a token for each plain value that some code reads."""
    found: dict[str, set[str]] = {}
    for _, name, value, *_ in guards:
        plain = value.co_code if isinstance(value, CodeType) else value
        if isinstance(name, str) and _is_plain(plain):
            found.setdefault(name, set()).add(tokenize(plain))
    return found


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | complex | str | bytes | np.generic | np.ndarray | None)


@contextlib.contextmanager
def _keeping_classes(guards: Iterable[Guard]) -> Iterator[None]:
    """In the process that pickled a class, cloudpickle writes the old attributes back into it."""
    attributes = [
        (owner, name, vars(owner)[name])
        for holder, name, *_ in guards
        for owner in (holder if isinstance(holder, type) else type(holder)).__mro__
        if name in vars(owner)
    ]
    try:
        yield
    finally:
        for owner, name, value in attributes:
            if vars(owner).get(name) is not value:
                setattr(owner, name, value)

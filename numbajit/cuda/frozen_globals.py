"""Numba keeps the values that globals had when it compiled, so a later one must not show."""

from __future__ import annotations

import builtins
import dis
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from numbajit.backends.contract import Backend
from numbajit.cache.guards import MISSING, all_hold
from numbajit.cache.walk import Walk
from numbajit.errors import Error, caller, error
from numbajit.primitives.base import OVERLOADS
from numbajit.request import ArraySpec, Request, ScalarSpec, TupleSpec
from numbajit.runtime.programs import Loaded, Programs

_GUARDS = "_guards_when_frozen"


def _globals_read(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _globals_read(step.argval)


def frozen(function: FunctionType) -> FunctionType:
    """A copy with today's globals and closure, or the function if it names one that is to come."""
    space, names = function.__globals__, {*_globals_read(function.__code__)}
    if names - space.keys() - vars(builtins).keys():
        return function
    try:
        cells = tuple(CellType(_copy(cell.cell_contents)) for cell in function.__closure__ or ())
    except ValueError:  # an empty cell
        return function
    kept = {name: _copy(space[name]) for name in {"__name__", *names} & space.keys()}
    made = FunctionType(function.__code__, kept, function.__name__, function.__defaults__, cells)
    # What it reads through a helper or an attribute cannot be copied, so a change is refused.
    vars(made)[_GUARDS] = [
        guard._replace(is_computed=True)  # an equal value will do
        for guard in Walk(digests=False, only_compiled=True).over(made).guards.values()
        if guard.value is not MISSING and guard.holder is not OVERLOADS
    ]
    return made


def _copy(value: Any) -> Any:
    return value.copy("K") if type(value) is np.ndarray else value


def _is_as_defined(loaded: Loaded) -> bool:
    """Whether each frozen function in some code still reaches what it did when it was made."""
    reached = (guard.holder for guard in loaded.guards if guard.name == "__code__")
    return all(all_hold(getattr(function, _GUARDS, ())) for function in reached)


def _changed(since: str) -> Error:
    message = (
        f"A global that this kernel reads has changed since {since}, and Numba would keep the old "
        "value. Pass it as an argument, or define the kernel again."
    )
    return error(RuntimeError, message, caller())


def _numba_type(spec: Any) -> Any:
    if isinstance(spec, TupleSpec):
        return [*map(_numba_type, spec.items)]
    if isinstance(spec, ArraySpec):
        return spec.dtype, spec.ndim
    return spec.dtype if isinstance(spec, ScalarSpec) else spec


class FrozenPrograms(Programs):
    """Refuses arguments of types that it has compiled for, once that code would be different."""

    def load(self, request: Request, backend: Backend) -> Loaded:
        types = _numba_type(TupleSpec(request.arguments))
        alike = [
            (key, earlier)
            for key, earlier in tuple(self._known.items())
            if key[1] is backend and _numba_type(TupleSpec(key[0].arguments)) == types
        ]
        for key, earlier in alike:
            if all_hold(earlier.guards):
                continue
            if super().load(key[0], backend).artifact.code != earlier.artifact.code:
                self._known[key] = earlier
                raise _changed("its first launch")
        loaded = super().load(request, backend)
        if not (alike or _is_as_defined(loaded)):
            self._known.pop((request, backend), None)
            raise _changed("it or its helper was defined with a signature")
        return loaded

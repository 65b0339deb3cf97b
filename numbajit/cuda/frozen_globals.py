"""Numba keeps the values that globals had when it compiled, so a later one must not show."""

from __future__ import annotations

import builtins
import dis
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from numbajit.backends.contract import Backend
from numbajit.cache.guards import all_hold
from numbajit.errors import caller, error
from numbajit.request import ArraySpec, Request, ScalarSpec, TupleSpec
from numbajit.runtime.programs import Loaded, Programs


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
        cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    except ValueError:  # an empty cell
        return function
    kept = {name: space[name] for name in {"__name__", *names} & space.keys()}
    return FunctionType(function.__code__, kept, function.__name__, function.__defaults__, cells)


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
        for key, earlier in tuple(self._known.items()):
            is_alike = key[1] is backend and _numba_type(TupleSpec(key[0].arguments)) == types
            if not is_alike or all_hold(earlier.guards):
                continue
            if super().load(key[0], backend).artifact.code != earlier.artifact.code:
                self._known[key] = earlier
                message = (
                    "A global that this kernel reads has changed since its first launch, and "
                    "Numba would keep the old value. Pass it as an argument, or define the kernel "
                    "again."
                )
                raise error(RuntimeError, message, caller())
        return super().load(request, backend)

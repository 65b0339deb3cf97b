"""Lets a traced body reach its trace through functions that no protocol covers.

`cupy.concatenate`, `jax.numpy.exp`, `math.sqrt` and `float` give a stand-in no say. So the body
runs as a copy, whose globals and closure hand out wrappers for them. Nothing else sees those.
"""

from __future__ import annotations

import builtins
import dis
import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

from numbajit.cache.fingerprint import is_installed, package_of
from numbajit.cache.reads import reads_of
from numbajit.errors import is_ours
from numbajit.kernels.mapped import memory_order
from numbajit.tracing import breakpoints, dispatch, nests, operations
from numbajit.tracing.describing import is_array
from numbajit.tracing.trace import Trace
from numbajit.tracing.values import Array, Number, Traced

_LIBRARIES = frozenset(
    {"numpy", "cupy", "cupyx", "torch", "jax", "jaxlib", "scipy", "math", "cmath"}
)
_BUILTINS = frozenset({"float", "int", "complex", "print", "isinstance", "type"})
_FILLS = {"zeros": 0, "ones": 1, "empty": None}
# They look only at their arguments' types.
_ON_TYPES = frozenset(
    {"get_array_module", "result_type", "iscomplexobj", "isrealobj", "isscalar", "is_tensor"}
)


class Namespaces:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._seen: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, _Globals] = {}

    @property
    def is_active(self) -> bool:
        return not (self.trace.is_over or self.trace.depth or self.trace.recording.is_running)

    def seen(self, value: Any) -> Any:
        """A value from outside, as the body gets it."""
        if not self.is_active or isinstance(value, Traced | type | _Wrapper | _Module):
            return value
        if is_array(value):
            with self.trace:
                return self.trace.own(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value
            self._seen[id(value)] = value, self._wrapped(value)
        return self._seen[id(value)][1]

    def _wrapped(self, value: Any) -> Any:
        package = package_of(value) or package_of(type(value))
        if isinstance(value, ModuleType):
            is_ours_or_other = package == "numbajit" or _is_foreign(value)
            return _Module(self, value) if package in _LIBRARIES or not is_ours_or_other else value
        if package in _LIBRARIES and callable(value) and type(value).__module__ != "numpy":
            return _Wrapper(self, value)
        if type(value) is FunctionType and not (
            is_ours(value.__code__.co_filename) or _is_foreign(value)
        ):
            return self.copy_of(value)
        return value

    def copy_of(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        if id(real) not in self._globals:
            self._globals[id(real)] = real if isinstance(real, _Globals) else _Globals(self, real)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        assigned = reads_of(code).assigned_cells
        closure = tuple(cell if name in assigned else self._cell(cell) for name, cell in cells)
        copy = FunctionType(
            code, self._globals[id(real)], function.__name__, function.__defaults__, closure
        )
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        return copy

    def _cell(self, cell: CellType) -> CellType:
        try:
            seen = self.seen(cell.cell_contents)
        except ValueError:  # not assigned yet
            return cell
        return cell if seen is cell.cell_contents else CellType(seen)

    def close(self) -> None:
        """Pass on what the body assigned to globals."""
        for namespace in self._globals.values():
            namespace.real.update(dict.items(namespace))
            namespace.clear()
        self._seen.clear()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = nests.mapped(unwrapped, (args, kwargs))
        trace, name = self.trace, dispatch.name_of(function)
        if not self.is_active:
            return function(*args, **kwargs)
        if function in (isinstance, type) or name in _ON_TYPES:
            return self.seen(function(*map(self._example, args), **kwargs))
        if not any(isinstance(leaf, Traced) for leaf in nests.leaves((args, kwargs))):
            is_builtin = package_of(function) in ("builtins", "math", "cmath")
            return (
                function(*args, **kwargs)
                if is_builtin
                else self._create(name, function, args, kwargs)
            )
        if function is print:
            with trace:
                return breakpoints.effect(trace, print, args, kwargs)
        return dispatch.call_function(trace, function, args, kwargs)

    def _example(self, value: Any) -> Any:
        """A real value of the same type."""
        if isinstance(value, Number):
            return value._value
        if not isinstance(value, Array):
            return value
        dialect = self.trace.dialect
        if value._is_scalar:
            return value.dtype.type(0)  # type: ignore[attr-defined]
        device = next(iter(self.trace.memory.given_views.values())).device
        shape = (1,) * len(value._shape)
        allocate = dialect.library.allocator(value._dtype, shape, range(len(shape)), device)
        return dialect.library.finish(allocate())

    def _create(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """A new array is made anew in each call, since the body may change or return it."""
        trace, results = self.trace, []

        def examine() -> Any:
            try:
                results.append(result := function(*args, **kwargs))
            except Exception:
                trace.recording.is_sound = False
                raise
            arrays = [leaf for leaf in nests.leaves(result) if is_array(leaf)]
            if not arrays or not all(map(trace.is_like_arguments, arrays)):
                return None
            return trace.view_of(arrays[0], "It")._replace(owner=None)

        with trace:
            if (view := trace.recording.note(examine)) is None:
                return results[0] if results else function(*args, **kwargs)
            if name in _FILLS:
                order = memory_order(view.shape, [view.strides])
                return operations.filled(trace, view.shape, view.dtype, _FILLS[name], order)
            return breakpoints.library_call(trace, name, function, args, kwargs, *results)


def _is_foreign(value: Any) -> bool:
    return package_of(value) in _LIBRARIES or is_installed(value)


def unwrapped(value: Any) -> Any:
    return value._real if isinstance(value, _Wrapper | _Module) else value


class _Module:
    def __init__(self, namespaces: Namespaces, real: Any) -> None:
        vars(self).update(_namespaces=namespaces, _real=real)

    def __getattr__(self, name: str) -> Any:
        return self._namespaces.seen(getattr(self._real, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)

    def __eq__(self, other: object) -> bool:
        return bool(self._real == unwrapped(other))

    def __hash__(self) -> int:
        return hash(self._real)


class _Wrapper(_Module):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._namespaces.call(self._real, args, kwargs)


class _Globals(dict[str, Any]):
    """It holds only what the body assigns."""

    def __init__(self, namespaces: Namespaces, real: dict[str, Any]) -> None:
        super().__init__(
            {name: real[name] for name in ("__name__", "__builtins__") if name in real}
        )
        self.namespaces, self.real = namespaces, real

    def __missing__(self, name: str) -> Any:
        if name in self.real:
            return self.namespaces.seen(self.real[name])
        frame = sys._getframe(1)
        opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        # In `dtype=float` it must stay the class. The lowest bit says that it is to be called.
        if name in _BUILTINS and opcode == dis.opmap["LOAD_GLOBAL"] and argument & 1:
            return _Wrapper(self.namespaces, getattr(builtins, name))
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self, name) or name in self.real

    def get(self, name: str, default: Any = None) -> Any:
        return dict.get(self, name, self.real.get(name, default))

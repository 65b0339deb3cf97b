"""Lets a traced body reach its trace through what no protocol covers.

`cupy.concatenate`, `jax.numpy.exp`, `math.sqrt` and `float` give a stand-in no say, and
`self.w * 2` involves none. So the body runs as a copy, whose globals, closure and arguments hand
out proxies and stand-ins. Nothing else in the process sees those.
"""

from __future__ import annotations

import contextlib
import enum
import operator
import sys
from collections import Counter
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from numbajit import pytree
from numbajit.cache.origins import is_installed, package_of
from numbajit.cache.reads import reads_of
from numbajit.errors import caller, error, is_ours
from numbajit.tracing.capture import outside_calls, proxies
from numbajit.tracing.capture.describing import LIBRARIES, is_array, is_opaque, is_random
from numbajit.tracing.capture.trace import Trace
from numbajit.tracing.capture.values import Proxy, Traced, unwrapped

Check = Callable[[], bool]
# Every class that is written in Python is on the heap, and can be a base.
_PYTHON_CLASS = 1 << 9 | 1 << 10


def _is_users(value: Any) -> bool:
    """A module, function or class."""
    return package_of(value) not in (*LIBRARIES, "numbajit", "builtins") and not is_installed(value)


def _has_attributes_to_follow(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", SimpleNamespace)):
        return True
    if kind.__name__ == "cython_function_or_method":  # its flags say that it is written in Python
        return False
    is_python = all(base.__flags__ & _PYTHON_CLASS == _PYTHON_CLASS for base in kind.__mro__[:-1])
    return kind is SimpleNamespace or (
        is_python and _is_users(kind) and not isinstance(value, enum.Enum)
    )


def _leads_to_arrays(container: Any) -> bool:
    return any(
        is_array(leaf) or is_opaque(leaf) or _has_attributes_to_follow(leaf)
        for leaf in pytree.leaves(container)
    )


class Namespaces:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._seen: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, proxies.Globals] = {}
        # Each attribute that was read through a proxy, with its owner and its first value.
        self._reads: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._read_counts: Counter[tuple[int, str]] = Counter()
        self._containers: list[Any] = []
        self._assignable_cells: list[tuple[CellType, Any]] = []

    @property
    def is_active(self) -> bool:
        return not (self.trace.is_over or self.trace.depth or self.trace.recording.is_running)

    def seen(self, value: Any) -> Any:
        """A value from outside, as the body gets it."""
        if not self.is_active or issubclass(type(value), Traced | Proxy):
            return value
        if is_array(value):
            with self.trace:
                return self.trace.own(value, is_reachable=True)
        if isinstance(value, tuple):
            return pytree.mapped(self.seen, value) if _leads_to_arrays(value) else value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value
            self._seen[id(value)] = value, self._wrapped(value)
        return self._seen[id(value)][1]

    def _wrapped(self, value: Any) -> Any:
        package = package_of(value) or package_of(type(value))
        if isinstance(value, type):
            return proxies.Function(self, value) if is_random(value) else value
        if isinstance(value, ModuleType):
            return (
                proxies.Module(self, value) if package in LIBRARIES or _is_users(value) else value
            )
        if type(value) is FunctionType and _is_users(value):
            return value if is_ours(value.__code__.co_filename) else self.copy_of(value)
        if isinstance(value, MethodType) and _has_attributes_to_follow(unwrapped(value.__self__)):
            return MethodType(self.seen(value.__func__), self.seen(value.__self__))
        if _has_attributes_to_follow(value):
            return proxies.of_object(self, value)
        if isinstance(value, list | dict) and _leads_to_arrays(value):
            self._containers.append(value)
            return proxies.of_object(self, value)
        if is_opaque(value):
            return self.trace.opaque_class(self.trace, self.trace.constant_slot(value))
        is_layer = package == "torch" and ".modules." in getattr(value, "__module__", "")
        if callable(value) and (package in LIBRARIES or is_random(value)) and not is_layer:
            return proxies.Function(self, value)
        return value

    def copy_of(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        if id(real) not in self._globals:
            is_copy = isinstance(real, proxies.Globals)
            self._globals[id(real)] = real if is_copy else proxies.Globals(self, real)  # type: ignore[assignment]
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        assigned = reads_of(code).assigned_cells
        closure = tuple(self._cell(cell, name in assigned) for name, cell in cells)
        defaults = tuple(map(self.seen, function.__defaults__ or ()))
        copy = FunctionType(code, self._globals[id(real)], function.__name__, defaults, closure)
        named = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {name: self.seen(value) for name, value in named.items()}
        copy.__dict__ = function.__dict__
        return copy

    def _cell(self, cell: CellType, is_assigned: bool) -> CellType:
        with contextlib.suppress(ValueError):  # it is still empty
            if is_assigned:
                self._assignable_cells.append((cell, cell.cell_contents))
            elif (seen := self.seen(cell.cell_contents)) is not cell.cell_contents:
                return CellType(seen)
        return cell

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call of a library's function, or of a builtin."""
        if not self.is_active or outside_calls.maps_over_trees(function):
            return function(*args, **kwargs)
        args, kwargs = pytree.mapped(unwrapped, (args, kwargs))
        if outside_calls.reads_only_types(function):
            return self.seen(outside_calls.on_examples(self.trace, function, args, kwargs))
        return outside_calls.call(self.trace, function, args, kwargs)

    def note_read(self, owner: Any, name: str, value: Any) -> None:
        if self.is_active and value is getattr(owner, name):
            self._reads.setdefault((id(owner), name), (owner, value))
            self._read_counts[id(owner), name] += 1

    def assigned(self, old: Any, new: Any) -> Any:
        """What to store outside, where the body puts `new` in place of `old`."""
        if not (is_array(old) and isinstance(new, Traced)):
            return unwrapped(new)
        if self.trace.stands_for(new, old):  # as at the end of `self.w -= step`
            return old
        raise error(
            TypeError,
            f"{self.trace.recording.name} replaces an array that lives outside it, which a replay "
            "would not do. Update it in place, as in w[...] = new, or return the new one.",
            caller(),
        )

    def pass_on_assignments(self) -> None:
        for cell, old in self._assignable_cells:
            with contextlib.suppress(ValueError):
                new, cell.cell_contents = cell.cell_contents, old
                cell.cell_contents = self.assigned(old, new)
        for namespace in self._globals.values():
            for name, value in dict.items(namespace):
                namespace.real[name] = self.assigned(namespace.real.get(name), value)

    def checks(self) -> list[Check]:
        """Tests that what the body read through proxies is still as it left it."""
        found = []
        for key, (owner, first) in self._reads.items():
            # A counter that the body only increments is a side effect. One that it also uses is
            # state, and then no later call may take this path.
            value = first if self._read_counts[key] > 1 else getattr(owner, key[1], first)
            found.append(_same_attribute(owner, key[1], value))
        return found + list(map(_same_items, self._containers))

    def close(self) -> None:
        for namespace in self._globals.values():
            namespace.clear()
        self._seen.clear()


def _same_attribute(owner: Any, name: str, value: Any) -> Check:
    return lambda: getattr(owner, name, None) is value


def _same_items(container: Any) -> Check:
    items = container.values() if isinstance(container, dict) else container
    before = list(items)
    return lambda: len(items) == len(before) and all(map(operator.is_, items, before))

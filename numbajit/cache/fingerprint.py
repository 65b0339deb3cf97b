"""Digests a function and all that it reaches, and notes which names must not be rebound."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import hashlib
import struct
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from numbajit import dtypes
from numbajit.artifact import Static
from numbajit.errors import is_ours
from numbajit.primitives.base import OVERLOADS, DeviceFunction, Primitive
from numbajit.primitives.control import UNROLL_ATTRIBUTE

MISSING: Any = object()
# Their members are identified by name: the toolchain's versions cover what they do.
_STABLE_PACKAGES = frozenset(
    {"numbajit", "numpy", "cupy", "ml_dtypes", "numba", "llvmlite", "torch", "jax"}
    | {"builtins", "math", "operator", "_operator", "functools"}
)
_PLAIN = (type(None), type(...), bool, int, str, bytes, range, slice)


class Guard(NamedTuple):
    """Holds while a dict's item, or else an object's attribute, is still the same object."""

    holder: Any
    name: Any
    value: Any

    def holds(self) -> bool:
        return _current(self.holder, self.name) is self.value


def _current(holder: Any, name: Any) -> Any:
    if isinstance(holder, dict):
        return holder.get(name, MISSING)
    try:
        return getattr(holder, name)
    except ValueError:  # an empty cell
        return MISSING


class Fingerprint(NamedTuple):
    # None if some value cannot be described, so that nothing may be cached.
    digest: str | None
    # Where the code is. It matters only to kernels that report lines.
    places: str
    guards: tuple[Guard, ...]


def fingerprint(value: Any, is_opaque: Callable[[FunctionType], bool]) -> Fingerprint:
    """`is_opaque` says which functions mean something other than their code."""
    walk = _Walk(is_opaque)
    walk.add(value)
    digest = walk.contents.hexdigest() if walk.complete else None
    return Fingerprint(digest, walk.places.hexdigest(), tuple(walk.guards.values()))


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=4096)
def _reads(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """Each (opcode, name, attribute, attribute...) with which code reads from outside itself."""
    chains: list[list[str]] = []
    for part in _nested(code):
        following = False
        for step in dis.get_instructions(part):
            if step.opname in ("LOAD_GLOBAL", "IMPORT_NAME") or (
                step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
            ):
                chains.append([step.opname, step.argval])
                following = True
            elif following and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chains[-1].append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                following = False
    return tuple(dict.fromkeys(map(tuple, chains)))


class _Walk:
    def __init__(self, is_opaque: Callable[[FunctionType], bool]) -> None:
        self.is_opaque = is_opaque
        self.contents = hashlib.sha256()
        self.places = hashlib.sha256()
        self.complete = True
        self.guards: dict[tuple[int, Any], Guard] = {}
        self.functions: dict[FunctionType, int] = {}

    def write(self, *words: Any) -> None:
        self.contents.update(repr(words).encode(errors="backslashreplace"))

    def watch(self, holder: Any, name: Any) -> Any:
        self.guards[id(holder), name] = guard = Guard(holder, name, _current(holder, name))
        return guard.value

    def add(self, value: Any) -> None:
        kind = type(value)
        if value is MISSING:
            self.write("missing")
        elif kind in _PLAIN or kind is dtypes.DType:
            self.write(kind.__name__, value)
        elif kind in (float, complex):
            self.write(kind.__name__, struct.pack("dd", value.real, value.imag))
        elif isinstance(value, tuple):
            self.write("tuple", len(value), getattr(value, "_fields", None))
            for item in value:
                self.add(item)
        elif kind is Static:
            self.write("static")
            self.add(value.value)
        elif kind is FunctionType:
            self.add_function(value)
        elif kind is CodeType:
            self.add_code(value)
        else:
            self.add_object(value)

    def add_object(self, value: Any) -> None:
        numpy = sys.modules.get("numpy")
        if isinstance(value, DeviceFunction):
            self.add(value.in_kernel())
        elif isinstance(value, Primitive):
            self.write("primitive", value.__name__)
            self.add(
                tuple(f for f in OVERLOADS.get(value, ()) if not is_ours(f.__code__.co_filename))
            )
        elif type(value) is functools.partial:
            self.add(("partial", value.func, value.args, tuple(value.keywords.items())))
        elif type(value) is frozenset and all(type(item) in (*_PLAIN, float) for item in value):
            self.write("set", sorted(map(repr, value)))
        elif numpy and (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
            self.write(type(value).__name__, str(value.dtype), value.shape)
            self.contents.update(value.tobytes())
        elif isinstance(value, enum.Enum):
            self.add(("enum", type(value).__qualname__, value.name, value.value))
        elif type(value).__name__ == "Intrinsic" and _package(type(value)) == "numbajit":
            self.add(("intrinsic", value.__wrapped__, value.pure, value._prefer_literal))
        elif isinstance(value, type):
            self.add_class(value)
        elif (
            isinstance(value, ModuleType | BuiltinFunctionType)
            and _package(value) in _STABLE_PACKAGES
        ):
            self.write("named", _package(value), value.__name__)
        elif _package(type(value)) in _STABLE_PACKAGES and (
            type(value).__name__ == "ufunc" or dtypes.find(value)
        ):
            self.write("named", repr(value))
        else:
            self.complete = False

    def add_class(self, kind: type) -> None:
        self.write("class", kind.__module__, kind.__qualname__)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            self.add((kind._fields, kind.__new__.__defaults__))
        elif not issubclass(kind, BaseException) and _package(kind) not in _STABLE_PACKAGES:
            self.complete = False

    def add_code(self, code: CodeType) -> None:
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        self.write("code", code.co_name, code.co_code, code.co_exceptiontable, names, counts)
        self.places.update(
            repr((code.co_filename, code.co_firstlineno, code.co_linetable)).encode()
        )
        self.add(code.co_consts)

    def add_function(self, function: FunctionType) -> None:
        if function in self.functions:
            self.write("again", self.functions[function])
            return
        self.functions[function] = len(self.functions)
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self.add((function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))
        if is_ours(code.co_filename):
            self.write("ours", function.__module__, code.co_qualname, code.co_firstlineno)
            self.add(tuple(cell.cell_contents for cell in cells.values()))
            return
        if _package(function) in _STABLE_PACKAGES - {"builtins"}:
            self.write("named", function.__module__, function.__qualname__)
            return
        self.complete &= not self.is_opaque(function)
        self.add(self.watch(function, "__code__"))
        self.add(getattr(function, UNROLL_ATTRIBUTE, None))
        self.add(self.watch(OVERLOADS, function))
        for opcode, name, *attributes in _reads(code):
            self.add_read(self.resolve(function, cells, opcode, name), attributes)

    def resolve(
        self, function: FunctionType, cells: dict[str, CellType], opcode: str, name: str
    ) -> Any:
        if opcode == "IMPORT_NAME":  # only an overload's typing function can import
            self.complete &= name.partition(".")[0] in _STABLE_PACKAGES
            return None
        if opcode == "LOAD_DEREF":
            return self.watch(cells[name], "cell_contents")
        value = self.watch(function.__globals__, name)
        return getattr(builtins, name, MISSING) if value is MISSING else value

    def add_read(self, value: Any, attributes: list[str]) -> None:
        """Follow `value.a.b` through the user's modules, classes and objects."""
        for attribute in attributes:
            is_module = isinstance(value, ModuleType)
            is_whole = isinstance(value, tuple | DeviceFunction) or value is MISSING
            if is_whole or _package(value if is_module else type(value)) in _STABLE_PACKAGES - {
                "builtins"
            }:
                break
            if is_module:
                if _package(value) in _STABLE_PACKAGES:
                    break
                self.watch(vars(value), attribute)
            value = getattr(value, attribute, MISSING)
        self.add(value)
